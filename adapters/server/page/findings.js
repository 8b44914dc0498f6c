// Lists an attempt's doubts and citations, and ties each to its mark in the text.

import { counted, folded, fromTree, make } from "./text.js";

function quote(title, content) {
  return make("figure", "", make("figcaption", "", title), make("blockquote", "", content));
}

function doubtCard(doubt, reasoning) {
  const named = reasoning.filter((step) => doubt.steps.includes(step.number));
  const steps = named.map((step) => quote(`Step ${step.number}`, fromTree(step.prose)));
  const passage = doubt.passage && quote(`Closest is passage ${doubt.passage.number}`, doubt.passage.text);
  const title = make("span", "", make("mark", "", doubt.words), ` ${doubt.reason}.`);
  if (!passage && !doubt.trail) return make("p", "doubt", title);
  const card = folded("doubt", title, passage, doubt.trail && make("p", "", doubt.trail), ...steps);
  for (const copy of card.querySelectorAll("[data-cite]")) copy.remove();
  for (const copy of card.querySelectorAll("[data-doubt]")) delete copy.dataset.doubt;
  return card;
}

// Makes a mark open what it stands for, by pointer and by keyboard.
function tie(mark, target, root) {
  Object.assign(mark, { tabIndex: 0, role: "button" });
  target.tabIndex = -1;
  const open = (event) => {
    event.preventDefault(); // the mark may lie in a link
    for (const other of root.querySelectorAll(".opened")) other.classList.remove("opened");
    target.classList.add("opened");
    target.closest("details")?.setAttribute("open", "");
    target.focus({ preventScroll: true });
    target.scrollIntoView({ block: "nearest" });
  };
  mark.addEventListener("click", open);
  mark.addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && open(event));
}

// Gives the elements that go under the answer. `texts` are the elements that hold its marks.
export function findings({ doubts, citations, reasoning }, ...texts) {
  const cards = doubts.map((doubt) => doubtCard(doubt, reasoning));
  const sources = citations.map(({ sentence, passage }) =>
    quote(`\u201c${sentence}\u201d rests on passage ${passage.number}`, passage.text),
  );
  const list = sources.length && folded("sources", `Sources: ${counted(sources.length, "citation")}`, ...sources);
  const root = make("div", "findings", ...cards, list);
  for (const mark of texts.flatMap((text) => [...text.querySelectorAll("[data-doubt], [data-cite]")])) {
    if (mark.dataset.doubt) {
      mark.title = `This ${doubts[mark.dataset.doubt].reason}.`;
      tie(mark, cards[mark.dataset.doubt], root);
    } else {
      const { number, text } = citations[mark.dataset.cite].passage;
      Object.assign(mark, { textContent: number, ariaLabel: `Passage ${number}`, title: text });
      tie(mark, sources[mark.dataset.cite], root);
    }
  }
  return root;
}
