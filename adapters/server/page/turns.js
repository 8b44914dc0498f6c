// A turn is a question with its outcome: `reply` if it was answered, else `failure` and any `partial` text.

import { replyElement } from "./reply.js";
import { button, counted, folded, fromTree, make } from "./text.js";
import { failed, reasoningOf } from "./verdict.js";

const WITHHELD = ["withheld", "held_back"];

// Gives the answer as the model is told of it. Null for a turn that got none: it may be what the server refused,
// and would then fail each later message too.
function answerOf({ reply, partial }) {
  if (!reply) return partial?.answer || null;
  const { headline, text, too_long: tooLong } = reply.attempts[reply.shown];
  if (!WITHHELD.includes(headline.state)) return text || "(No answer was given.)";
  return tooLong ? null : text || "(The answer was withheld.)";
}

// Gives the messages for the model. They say what the page shows.
export function messagesOf(turn) {
  const answer = answerOf(turn);
  if (answer === null) return [];
  return [
    { role: "user", content: turn.question },
    { role: "assistant", content: answer },
  ];
}

export function questionElement({ question, passages }) {
  const listed = make("ol", "", ...passages.map((passage) => make("li", "as-written", passage)));
  const given = passages.length && folded("", `With ${counted(passages.length, "passage")}`, listed);
  return make("article", "user", make("div", "as-written bounded", question), given);
}

function unfinished({ partial, rendered }) {
  if (!partial) return [];
  const answer = rendered ? fromTree(rendered.answer) : make("div", "as-written", partial.answer);
  const steps = rendered?.reasoning ?? [{ prose: ["div", { class: "as-written" }, [partial.reasoning]] }];
  const reasoning = reasoningOf(steps);
  reasoning.open = !partial.answer;
  return [partial.answer && make("div", "answer", answer), partial.reasoning && reasoning];
}

export function outcomeElement(turn, { onChange, onRetry, onRemove }) {
  const leftOut = answerOf(turn) === null && make("span", "meta", "The chat goes on without this message.");
  const remove = button("Remove", onRemove);
  if (turn.reply) {
    const element = replyElement(turn.reply, onChange);
    const advice = leftOut || make("span", "meta", "Remove this turn or start a new chat, so that the next can be checked.");
    if (turn.reply.attempts[turn.reply.chosen].too_long) element.append(make("p", "row", remove, advice));
    return element;
  }
  const retry = button("Try again", onRetry);
  retry.className = "retry";
  return make("div", "failed", failed(turn.failure), ...unfinished(turn), make("p", "row", retry, remove, leftOut));
}
