// The chat view: asks, follows the stream, and keeps the conversation.

import { chunks, prepared } from "./api.js";
import { connect } from "./connection.js";
import { Draft } from "./draft.js";
import { QUESTIONS, contextField, passagesIn } from "./examples.js";
import { following, toEnd } from "./scrolling.js";
import { fill, keep, kept } from "./storage.js";
import { announce, button, byId, make } from "./text.js";
import { messagesOf, outcomeElement, questionElement } from "./turns.js";

const KEPT = "turns.1"; // the number is the version of a turn's shape
let turns = kept(KEPT) ?? [];
let running = null;

function save() {
  keep(KEPT, turns);
  byId("welcome").hidden = turns.length > 0;
}

function setRunning(controller) {
  running = controller;
  const hadFocus = document.activeElement === byId("stop");
  byId("stop").hidden = !running;
  byId("send").ariaDisabled = String(Boolean(running));
  if (hadFocus) byId("question").focus({ preventScroll: true });
}

// Adds a turn to the page. Gives the element for its answer, and a function that shows its outcome there.
function place(turn) {
  const article = make("article", "assistant");
  const section = make("section", "turn", questionElement(turn), article);
  byId("log").append(section);
  const onRemove = () => {
    turns = turns.filter((other) => other !== turn);
    section.remove();
    save();
    byId("question").focus({ preventScroll: true });
  };
  const onRetry = () => {
    onRemove();
    ask(turn.question, turn.passages);
  };
  return [article, () => article.replaceChildren(outcomeElement(turn, { onChange: save, onRetry, onRemove }))];
}

async function answer(request, draft, signal) {
  let guard = null;
  for await (const chunk of chunks(request, { signal, policy: byId("policy").value })) {
    following(() => draft.add(chunk.choices[0]?.delta ?? {}, chunk.guard_progress));
    guard = chunk.guard ?? guard;
  }
  return prepared(guard, draft.answer, { signal });
}

async function ask(question, passages) {
  const messages = [...turns.flatMap(messagesOf), { role: "user", content: question }];
  const turn = { question, passages, failure: "The page was left before the answer came." };
  const [controller, draft] = [new AbortController(), new Draft()];
  const [article, showOutcome] = place(turn);
  turns.push(turn);
  save();
  setRunning(controller);
  article.append(draft.element);
  toEnd();
  announce("Answering.");
  try {
    if (!byId("trouble").hidden) await connect();
    const request = { model: byId("model").value || undefined, messages, ...contextField(passages) };
    turn.reply = await answer(request, draft, controller.signal);
  } catch (error) {
    turn.failure = controller.signal.aborted ? "You stopped it." : error.message;
    turn.partial = draft.answer;
  }
  if (running !== controller) return; // a new chat has begun
  following(() => (setRunning(null), showOutcome()), article);
  announce(article.querySelector(".verdict p").textContent);
  save();
}

function send(event) {
  event.preventDefault();
  const question = byId("question").value.trim();
  if (running || !question) return;
  fill(byId("question"), "");
  ask(question, passagesIn(byId("context").value));
}

function clear() {
  running?.abort();
  setRunning(null);
  turns = [];
  byId("log").replaceChildren();
  fill(byId("context"), "");
  save();
  announce("");
  byId("question").focus();
}

function tryExample({ question, context = "" }) {
  fill(byId("context"), context);
  byId("question").focus();
  ask(question, passagesIn(context));
}

export function startChat() {
  byId("ask").addEventListener("submit", send);
  byId("question").addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) send(event);
  });
  byId("context").addEventListener("input", ({ target }) => {
    byId("count").textContent = `(${passagesIn(target.value).length || "none"})`;
  });
  // The second click of a double click elsewhere must not land here.
  byId("stop").addEventListener("click", (event) => event.detail < 2 && running?.abort());
  byId("clear").addEventListener("click", clear);
  byId("questions").append(...QUESTIONS.map((one) => button(`${one.title}: ${one.question}`, () => tryExample(one))));
  for (const turn of turns) place(turn)[1]();
  save();
}
