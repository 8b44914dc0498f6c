// Shows an answer while it is being written, as plain text. In a guarded stream, bars stand for the words not sent.

import { folded, make } from "./text.js";

const LONGEST_BAR = 60; // words

function bar(tag, className, label, words) {
  return make(tag, className, make("span", "label", label), " \u2591\u2591\u2591".repeat(Math.min(words, LONGEST_BAR)));
}

export class Draft {
  #reasoning = "";
  #content = "";
  #isGuarded = false;
  #state = make("p", "meta", "Answering. Nothing is checked yet.");
  #thought = make("div", "as-written");
  #said = make("div", "answer as-written");
  #held = make("span");
  #folded = folded("reasoning", "Reasoning", this.#thought);
  element = make("div", "draft", this.#state, this.#folded, this.#said);

  constructor() {
    this.#folded.open = this.#folded.hidden = true;
  }

  get written() {
    return { answer: this.answer, reasoning: this.reasoning };
  }

  get answer() {
    const inline = this.#inline;
    return (inline ? inline[2] : this.#content).trim();
  }

  get reasoning() {
    return (this.#reasoning || this.#inline?.[1] || "").trim();
  }

  get #inline() {
    return this.#content.match(/^\s*<think>([^]*?)(?:<\/think>|$)([^]*)/);
  }

  add(delta, progress) {
    const text = delta.content || delta.refusal || "";
    this.#reasoning += delta.reasoning_content || delta.reasoning || "";
    this.#content += text;
    this.#thought.textContent = this.reasoning;
    this.#folded.hidden = !this.#thought.textContent;
    if (progress) this.#follow(progress);
    else if (!this.#isGuarded) this.#said.textContent = this.answer;
    else if (text) this.#held.before(make("span", "cleared", text));
  }

  #follow({ state, words }) {
    if (!this.#isGuarded) {
      this.#isGuarded = true;
      this.#state.textContent = "Answering. Each sentence is shown once it is cleared.";
      this.#said.append(this.#held);
    }
    this.#held.replaceChildren(state === "held" && words ? bar("span", "held", "held", words) : "");
    if (state === "struck") this.#held.before(bar("del", "struck", "struck out", words));
  }
}
