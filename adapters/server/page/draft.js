// Shows an answer while it is being written, as plain text.

import { folded, make } from "./text.js";

export class Draft {
  #reasoning = "";
  #content = "";
  #thought = make("div", "as-written");
  #said = make("div", "answer as-written");
  #folded = folded("reasoning", "Reasoning", this.#thought);
  element = make("div", "draft", make("p", "meta", "Answering. Nothing is checked yet."), this.#folded, this.#said);

  constructor() {
    this.#folded.open = this.#folded.hidden = true;
  }

  get answer() {
    return this.#said.textContent;
  }

  add(delta) {
    this.#reasoning += delta.reasoning_content || delta.reasoning || "";
    this.#content += delta.content || delta.refusal || "";
    const inline = this.#content.match(/^\s*<think>([^]*?)(?:<\/think>|$)([^]*)/);
    this.#thought.textContent = (this.#reasoning || inline?.[1] || "").trim();
    this.#said.textContent = (inline ? inline[2] : this.#content).trim();
    this.#folded.hidden = !this.#thought.textContent;
  }
}
