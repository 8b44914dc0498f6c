// Shows one attempt: its state, the marked answer, the findings and the claims. One level down are the reasoning,
// the scores, and what only the operator can use.

import { findings } from "./findings.js";
import { counted, folded, fromTree, make } from "./text.js";

const SHORT_LIST = 8; // claims

function meter({ risk, threshold }) {
  const element = make("span", "meter");
  element.ariaHidden = "true"; // the words beside it say the same
  element.style.setProperty("--risk", risk);
  element.style.setProperty("--threshold", threshold);
  return element;
}

function symbolOf(symbol) {
  const element = make("span", "symbol", symbol);
  element.ariaHidden = "true";
  return element;
}

function headline({ state, symbol, label, sentence, measure }, measured) {
  const words = make("p", "", make("strong", "", label), " ", make("span", "explanation", sentence));
  const small = measure && make("p", "figures", measured && meter(measured), measure);
  return make("div", `verdict ${state}`, symbolOf(symbol), make("div", "", words, small));
}

export function forTheOperator(...lines) {
  const paragraphs = lines.filter(Boolean).map((line) => make("p", "", line));
  return paragraphs.length ? folded("operator", "For the operator", ...paragraphs) : "";
}

// Shows a failure, which the server had no chance to word as a verdict.
export function failed({ label = "No answer", message, detail }) {
  return make("div", "", headline({ state: "unchecked", symbol: "?", label, sentence: message }), forTheOperator(detail));
}

// Reasoning without a verdict is one piece, which has no number.
export function reasoningOf(steps) {
  const doubted = steps.filter((step) => step.doubted).length;
  const elements = steps.map(({ number, doubted, prose }) => {
    const title = number && make("div", "meta", `Step ${number}${doubted ? ", doubted" : ""}`);
    return make("div", doubted ? "step doubted" : "step", title, fromTree(prose));
  });
  const counts = `: ${counted(steps.length, "step")}${doubted ? `, ${doubted} doubted` : ""}`;
  return folded("reasoning", `Reasoning${steps[0]?.number ? counts : ""}`, ...elements);
}

function scoresOf(scores) {
  const terms = scores.flatMap(({ name, value, meaning }) => [
    make("dt", "", make("strong", "", name), ` ${value}`),
    make("dd", "", meaning),
  ]);
  return folded("scores", "Scores", make("dl", "", ...terms));
}

function claimsOf(claims) {
  const counts = new Map();
  const items = claims.map(({ status, symbol, label, text, path, checks }) => {
    counts.set(label, (counts.get(label) ?? 0) + 1);
    const about = make("p", "meta", make("strong", "", label), path && make("code", "", path), checks);
    return make("li", `claim ${status}`, symbolOf(symbol), make("div", "", fromTree(text), about));
  });
  const title = `Claims: ${[...counts].map(([label, count]) => `${count} ${label}`).join(", ")}`;
  const element = folded("claims", title, make("ul", "", ...items));
  element.open = counts.size > 1 && claims.length <= SHORT_LIST; // if all fared alike, the title says it all
  return element;
}

export function attemptElement(attempt) {
  const answer = make("div", "answer", fromTree(attempt.answer));
  const reasoning = reasoningOf(attempt.reasoning);
  return make(
    "div",
    "attempt",
    headline(attempt.headline, attempt.meter),
    attempt.text && answer,
    attempt.history?.length > 1 && make("p", "meta history", `${attempt.history.join(". ")}.`),
    findings(attempt, answer, reasoning),
    attempt.claims.length && claimsOf(attempt.claims),
    attempt.reasoning.length && reasoning,
    attempt.scores.length && scoresOf(attempt.scores),
    forTheOperator(...attempt.operator),
  );
}
