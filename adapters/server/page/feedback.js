// Lets the user label an attempt as right or wrong. A later label replaces the earlier one.

import { json } from "./api.js";
import { announce, button, make } from "./text.js";

let saving = Promise.resolve(); // labels are saved in the order of the clicks

export function feedback(attempt, onChange) {
  const outcome = make("span");
  const buttons = [true, false].map((correct) =>
    button(correct ? "Right" : "Wrong", () => (saving = saving.then(() => save(correct)))),
  );

  function show() {
    buttons.forEach((element, index) => (element.ariaPressed = String(attempt.label?.correct === !index)));
    outcome.textContent = attempt.label ? `Saved as ${attempt.label.correct ? "right" : "wrong"}.` : "";
  }

  async function save(correct) {
    try {
      await json("v1/feedback", { ...attempt.record, correct });
      if (attempt.logId) await json("page/label", { id: attempt.logId, correct });
      attempt.label = { correct };
      await onChange();
      show();
    } catch (error) {
      outcome.textContent = `Not saved. ${error.message}`;
    }
    announce(outcome.textContent);
  }

  show();
  return make("p", "feedback row", "Was this answer right?", ...buttons, outcome);
}
