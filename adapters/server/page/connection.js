// Fills the model and policy menus from what the server offers, or says why it cannot.

import { failure, json } from "./api.js";
import { keep, kept } from "./storage.js";
import { byId } from "./text.js";
import { forTheOperator } from "./verdict.js";

// The share of answers that the server logs, and whether it has a review. `events` tells when it has said so.
export const server = { logged: 0, review: false, events: new EventTarget() };

function offer(menu, choices, standard) {
  menu.replaceChildren(...choices.map(([value, label]) => new Option(label, value)));
  const values = choices.map(([value]) => value);
  menu.value = [kept(menu.id), standard, values[0]].find((value) => values.includes(value));
  menu.disabled = choices.length < 2;
  menu.onchange = () => keep(menu.id, menu.value);
}

export async function connect() {
  try {
    const { policies, default: standard, logged, review } = await json("page/policies");
    byId("login").hidden = true;
    offer(byId("policy"), policies.map(({ name, description }) => [name, description ?? name]), standard);
    Object.assign(server, { logged, review });
    server.events.dispatchEvent(new Event("connected"));
    const names = (await json("v1/models")).data.map((model) => model.id);
    const models = names.filter((model) => !policies.some(({ name }) => model.endsWith(`:${name}`)));
    if (!models.length) throw failure("The model's server has no models.", "Load one there.");
    offer(byId("model"), models.map((model) => [model, model]));
    byId("trouble").hidden = true;
  } catch (error) {
    if (!byId("model").value) offer(byId("model"), [["", "none found"]]);
    byId("trouble-message").textContent = error.message;
    byId("trouble-detail").replaceChildren(forTheOperator(error.detail));
    byId("trouble").hidden = false;
  }
}
