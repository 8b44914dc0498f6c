// The second view: checks a pasted question, answer and context.

import { json, prepared } from "./api.js";
import { ANSWERS, contextField, passagesIn } from "./examples.js";
import { replyElement } from "./reply.js";
import { fill } from "./storage.js";
import { announce, button, byId, make } from "./text.js";
import { failed } from "./verdict.js";

const field = (name) => byId(`check-${name}`);
let running = null;

async function check() {
  running?.abort();
  const { signal } = (running = new AbortController());
  const place = byId("checked");
  const context = contextField(passagesIn(field("context").value));
  const record = { question: field("question").value, response: field("answer").value, ...context };
  place.replaceChildren(make("p", "meta", "Checking."));
  try {
    const verdict = await json("v1/score", record, { signal });
    place.replaceChildren(replyElement(await prepared({ guard: { ...verdict, record }, answer: record.response }, { signal })));
  } catch (error) {
    if (signal.aborted) return;
    const { message, detail } = error;
    place.replaceChildren(failed({ label: "Could not check", message, detail }), make("p", "", button("Try again", check)));
  }
  announce(place.querySelector(".verdict p").textContent);
  place.scrollIntoView({ block: "nearest" });
}

// A verdict holds only for the text that was checked.
function forget() {
  running?.abort();
  byId("checked").replaceChildren();
}

function tryExample(example) {
  for (const name of ["question", "answer", "context"]) fill(field(name), example[name] ?? "");
  check();
}

export function startCheck() {
  byId("answers").append(...ANSWERS.map((example) => button(example.title, () => tryExample(example))));
  byId("checking").addEventListener("input", forget);
  byId("checking").addEventListener("submit", (event) => {
    event.preventDefault();
    check();
  });
}
