// The chat view: asks, follows the stream, and keeps the conversation.

import { chunks, json, prepared } from "./api.js";
import { loadTurns, newId, saveTurns } from "./archive.js";
import { connect, server } from "./connection.js";
import { Draft } from "./draft.js";
import { QUESTIONS, contextField, passagesIn } from "./examples.js";
import { following, toEnd } from "./scrolling.js";
import { fill, keep, kept } from "./storage.js";
import { announce, button, byId, counted, make } from "./text.js";
import { messagesOf, outcomeElement, questionElement } from "./turns.js";

const STOPPED = { label: "Stopped", message: "You stopped it, so it was not checked." };
const LEFT = { label: "Stopped", message: "The page was left before the answer was complete." };
const shows = new WeakMap(); // for each turn, the function that shows its outcome
let turns = [];
let running = null;
let restored = null;

async function save(changed) {
  byId("welcome").hidden = turns.length > 0;
  try {
    await saveTurns(turns, changed);
  } catch {
    byId("unsaved").hidden = false;
  }
}

function setRunning(controller) {
  running = controller;
  const hadFocus = document.activeElement === byId("stop");
  byId("stop").hidden = !running;
  byId("send").ariaDisabled = String(Boolean(running));
  if (hadFocus) byId("question").focus({ preventScroll: true });
}

// Adds a turn to the page, and gives the element for its answer.
function place(turn) {
  const article = make("article", "assistant");
  const section = make("section", "turn", questionElement(turn), article);
  byId("log").append(section);
  const onChange = () => save(turn);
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
  shows.set(turn, () => article.replaceChildren(outcomeElement(turn, { onChange, onRetry, onRemove })));
  return article;
}

function whyNoVerdict(policy) {
  if (policy === "shadow") return server.logged === 1 ? "logged" : "later";
  return policy === "unguarded" ? "unguarded" : "missing";
}

async function answer(request, draft, signal) {
  const policy = byId("policy").value;
  let [guard, id] = [null, null];
  for await (const chunk of chunks(request, { signal, policy })) {
    following(() => draft.add(chunk.choices[0]?.delta ?? {}, chunk.guard_progress));
    guard = chunk.guard ?? guard;
    id = chunk.id ?? id;
  }
  const reply = await prepared({ guard, ...draft.written, why_no_verdict: whyNoVerdict(policy) }, { signal });
  const [first] = reply.attempts;
  if (policy === "shadow") first.record = { ...request, response: draft.answer, reasoning: draft.reasoning || undefined };
  // The audit log has the first attempt under the reply's id. With a history, the one that is shown may be a later one.
  if (server.logged && !first.history) first.logId = id;
  return reply;
}

// Has the text of an unfinished answer rendered. While the server cannot do that, it stays as it was written.
async function render(turn) {
  if (turn.rendered || !(turn.partial?.answer || turn.partial?.reasoning)) return false;
  const view = await json("page/view", turn.partial).catch(() => null);
  turn.rendered = view?.attempts[0];
  return Boolean(view);
}

async function ask(question, passages) {
  const turn = { id: newId(), question, passages, failure: LEFT };
  const [controller, draft] = [new AbortController(), new Draft()];
  setRunning(controller);
  await restored;
  const messages = [...turns.flatMap(messagesOf), { role: "user", content: question }];
  const article = place(turn);
  turns.push(turn);
  save(turn);
  article.append(draft.element);
  toEnd();
  announce("Answering.");
  // A page that is being left cannot wait for IndexedDB.
  const keepDraft = () => keep("unfinished", { id: turn.id, partial: draft.written });
  window.addEventListener("pagehide", keepDraft);
  try {
    if (!byId("trouble").hidden) await connect();
    const request = { model: byId("model").value || undefined, messages, ...contextField(passages) };
    turn.reply = await answer(request, draft, controller.signal);
  } catch (error) {
    turn.failure = controller.signal.aborted ? STOPPED : { message: error.message, detail: error.detail };
    turn.partial = draft.written;
    await render(turn);
  }
  await save(turn);
  window.removeEventListener("pagehide", keepDraft);
  if (running !== controller) return; // a new chat has begun
  following(() => (setRunning(null), shows.get(turn)()), article);
  announce(article.querySelector(".verdict p").textContent);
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

// An example's passages go with its own question only.
function tryExample({ question, context = "" }) {
  if (running) return;
  byId("question").focus();
  ask(question, passagesIn(context));
}

function countPassages() {
  const count = passagesIn(byId("context").value).length;
  byId("count").textContent = count ? `${counted(count, "passage")} with each message` : "No passages";
  byId("count").classList.toggle("in-use", count > 0);
}

async function restore() {
  turns = await loadTurns().catch(() => []);
  const unfinished = kept("unfinished");
  keep("unfinished", null);
  const left = turns.find((turn) => turn.id === unfinished?.id && !turn.reply);
  if (left) Object.assign(left, { failure: LEFT, partial: unfinished.partial });
  for (const turn of turns) {
    place(turn);
    shows.get(turn)();
  }
  if (!byId("chat-view").hidden) toEnd();
  await save(left);
}

async function renderUnfinished() {
  await restored;
  for (const turn of turns) {
    if (!(await render(turn))) continue;
    following(shows.get(turn));
    save(turn);
  }
}

export function startChat() {
  byId("ask").addEventListener("submit", send);
  byId("question").addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) send(event);
  });
  byId("context").addEventListener("input", countPassages);
  // The second click of a double click elsewhere must not land here.
  byId("stop").addEventListener("click", (event) => event.detail < 2 && running?.abort());
  byId("clear").addEventListener("click", clear);
  byId("questions").append(...QUESTIONS.map((one) => button(`${one.title}: ${one.question}`, () => tryExample(one))));
  server.events.addEventListener("connected", renderUnfinished);
  restored = restore();
}
