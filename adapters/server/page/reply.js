// Shows a finished reply: its numbered attempts, one at a time, and what changed between them.

import { feedback } from "./feedback.js";
import { button, folded, make } from "./text.js";
import { attemptElement, forTheOperator } from "./verdict.js";

const TAGS = { kept: "span", removed: "del", added: "ins" };

function changesOf(changes, number) {
  const same = changes.every(([kind]) => kind === "kept");
  const words = same ? ["Nothing: it is the same answer."] : changes.map(([kind, text]) => make(TAGS[kind], "", text));
  const element = folded("changes", `What changed from attempt ${number}`, make("p", "as-written", ...words));
  element.open = true;
  return element;
}

// `reply.shown` follows the user's choice of attempt. `onChange` is called when there is something new to keep.
export function replyElement(reply, onChange = () => {}) {
  const body = make("div");
  const tabs = reply.attempts.map(({ headline }, index) => {
    const delivered = index === reply.chosen ? " (delivered)" : "";
    return button(`Attempt ${index + 1}: ${headline.label.toLowerCase()}${delivered}`, () => {
      reply.shown = index;
      show();
      onChange();
    });
  });

  function show() {
    const attempt = reply.attempts[reply.shown];
    tabs.forEach((tab, index) => (tab.ariaPressed = String(index === reply.shown)));
    const element = attemptElement(attempt);
    if (attempt.changes) element.querySelector(".findings").after(changesOf(attempt.changes, reply.shown));
    if (attempt.record && attempt.text && attempt.headline.state !== "unchecked") element.append(feedback(attempt, onChange));
    body.replaceChildren(element);
  }

  show();
  const failure = reply.error && make("div", "error", "A further attempt failed.", forTheOperator(reply.error));
  return make("div", "reply", tabs.length > 1 && make("div", "attempts row", ...tabs), body, failure);
}
