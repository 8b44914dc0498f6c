// The review view: shows an audit log's answers one at a time, and saves a label for each by one key.

import { json } from "./api.js";
import { announce, button, byId, counted, make } from "./text.js";
import { attemptElement, failed } from "./verdict.js";

const ACTIONS = [
  { key: "r", name: "Right", act: () => decide(true) },
  { key: "w", name: "Wrong", act: () => decide(false) },
  { key: "s", name: "Skip", act: () => decide(null) },
  { key: "u", name: "Undo", act: undo },
];
let log = null; // its counts, and the `answers` that come next
const done = []; // each answer that was dealt with, and its label: null if it was skipped
let busy = false;

function sourceElement({ title, pieces }) {
  const text = make("blockquote", "as-written bounded", ...pieces.map(([piece, used]) => (used ? make("b", "", piece) : piece)));
  text.tabIndex = 0; // it may scroll
  return make("figure", "", make("figcaption", "", title), text);
}

function answerElements({ id, time, question, attempt, sources }) {
  const given = sources.length ? sources.map(sourceElement) : [make("p", "meta", "Nothing but the question.")];
  const judged = attemptElement(attempt);
  judged.querySelector(".claims")?.removeAttribute("open"); // the marks say as much, and the sources need the room
  return [
    make("article", "user", make("div", "as-written bounded", question)),
    make("article", "assistant", judged),
    make("section", "given", make("h2", "", "What the model was given"), ...given),
    make("p", "meta", `In the log as ${id}${time ? `, ${time}` : ""}`),
  ];
}

function nothingLeft() {
  const skipped = done.filter(({ correct }) => correct === null).length;
  const lines = [log.total ? "No answer is left to label." : "The log has no answers to label yet."];
  if (skipped) lines.push(`You skipped ${skipped}; reload the page to see ${skipped === 1 ? "it" : "them"} again.`);
  if (log.without_text) lines.push(`It keeps no text of ${counted(log.without_text, "answer")}.`);
  return [make("p", "", lines.join(" ")), make("p", "", button("Look for new answers", openReview))];
}

function show(note) {
  const [answer] = log.answers;
  byId("reviewed").replaceChildren(...(answer ? answerElements(answer) : nothingLeft()));
  byId("progress").textContent = `${note} ${log.labelled} of ${log.total} labelled.`.trim();
  for (const element of byId("actions").children) {
    element.ariaDisabled = String(element.ariaKeyShortcuts === "u" ? !done.length : !answer);
  }
  window.scrollTo(0, 0);
  announce(`${byId("progress").textContent} ${answer?.question ?? ""}`);
}

async function fetchAnswers() {
  const skipped = done.filter(({ correct }) => correct === null).map(({ answer }) => answer.id);
  log = await json("page/review", { skipped });
}

// Does one thing at a time. A key that comes meanwhile is dropped, since it would label an answer that nobody has seen.
async function perform(work) {
  if (busy) return;
  busy = true;
  byId("review-trouble").replaceChildren();
  try {
    await work();
  } catch ({ message, detail }) {
    byId("review-trouble").replaceChildren(failed({ label: "That did not work", message, detail }));
  }
  busy = false;
}

async function decide(correct) {
  const answer = log?.answers[0];
  if (!answer) return;
  let note = "Skipped.";
  if (correct !== null) {
    await json("page/label", { id: answer.id, correct });
    log.labelled += 1;
    note = `Saved as ${correct ? "right" : "wrong"}.`;
  }
  done.push({ answer: log.answers.shift(), correct });
  try {
    if (!log.answers.length) await fetchAnswers();
  } finally {
    show(note);
  }
}

async function undo() {
  const last = done.at(-1);
  if (!last) return;
  if (last.correct !== null) {
    await json("page/label", { id: last.answer.id, correct: null });
    log.labelled -= 1;
  }
  log.answers.unshift(done.pop().answer);
  show("Taken back.");
}

export function openReview() {
  if (log?.answers.length) return;
  perform(async () => {
    await fetchAnswers();
    show("");
  });
}

function onKey(event) {
  if (byId("review-view").hidden || event.target.matches("input")) return;
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = ACTIONS.find(({ key }) => key === event.key.toLowerCase());
  if (action) perform(action.act);
}

export function startReview() {
  for (const { key, name, act } of ACTIONS) {
    // The second click of a double click would land on the next answer.
    const element = button(name, (event) => event.detail < 2 && perform(act));
    element.ariaKeyShortcuts = key;
    element.append(Object.assign(make("kbd", "", key.toUpperCase()), { ariaHidden: "true" }));
    byId("actions").append(element);
  }
  document.addEventListener("keydown", onKey);
}
