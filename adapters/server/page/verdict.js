// Shows one attempt: its state, the marked answer, the findings, and one level down the reasoning and the scores.

import { findings } from "./findings.js";
import { counted, folded, fromTree, make } from "./text.js";

function meter({ risk, threshold }) {
  const element = make("span", "meter");
  element.ariaHidden = "true"; // the words beside it say the same
  element.style.setProperty("--risk", risk);
  element.style.setProperty("--threshold", threshold);
  return element;
}

export function headline({ state, symbol, label, sentence, figures, examiner }, measured) {
  const sign = make("span", "symbol", symbol);
  sign.ariaHidden = "true";
  const words = make("p", "", make("strong", "", label), " ", make("span", "explanation", sentence));
  const small = figures && make("p", "figures", measured && meter(measured), figures);
  const asked = examiner && make("p", "meta examiner", examiner);
  return make("div", `verdict ${state}`, sign, make("div", "", words, small, asked));
}

// The headline of a reply that never got a verdict, which the server thus cannot word.
export function unchecked(sentence) {
  return headline({ state: "unchecked", symbol: "?", label: "Could not check", sentence });
}

function reasoningOf(steps) {
  const doubted = steps.filter((step) => step.doubted).length;
  const elements = steps.map(({ number, doubted, prose }) => {
    const title = make("div", "meta", `Step ${number}${doubted ? ", doubted" : ""}`);
    return make("div", doubted ? "step doubted" : "step", title, fromTree(prose));
  });
  const title = `Reasoning: ${counted(steps.length, "step")}${doubted ? `, ${doubted} doubted` : ""}`;
  return folded("reasoning", title, ...elements);
}

function scoresOf(scores) {
  const terms = scores.flatMap(({ name, value, meaning }) => [
    make("dt", "", make("strong", "", name), ` ${value}`),
    make("dd", "", meaning),
  ]);
  return folded("scores", "Scores", make("dl", "", ...terms));
}

function uncheckedClaims(claims) {
  const quotes = claims.map((claim) => make("blockquote", "", fromTree(claim)));
  return make("figure", "claims", make("figcaption", "", "Not checked"), ...quotes);
}

export function attemptElement(attempt) {
  const answer = make("div", "answer", fromTree(attempt.answer));
  const reasoning = reasoningOf(attempt.reasoning);
  return make(
    "div",
    "attempt",
    headline(attempt.headline, attempt.meter),
    attempt.text && answer,
    attempt.withheld?.length > 1 && make("p", "meta", `${attempt.withheld.join(". ")}.`),
    findings(attempt, answer, reasoning),
    attempt.unchecked?.length && uncheckedClaims(attempt.unchecked),
    attempt.headline.remedy && folded("remedy", "How to have it checked", make("p", "", attempt.headline.remedy)),
    attempt.reasoning.length && reasoning,
    attempt.scores.length && scoresOf(attempt.scores),
  );
}
