// Starts the page, and switches between its views.

import { startChat } from "./chat.js";
import { startCheck } from "./check.js";
import { connect, server } from "./connection.js";
import { openReview, startReview } from "./review.js";
import { keepFields } from "./storage.js";
import { byId } from "./text.js";

function showView() {
  byId("review-link").hidden = !server.review;
  const links = [...document.querySelectorAll("nav a")];
  const current = links.find((link) => link.hash === location.hash && !link.hidden) ?? links[0];
  for (const link of links) {
    link.ariaCurrent = link === current ? "page" : null;
    byId(`${link.hash.slice(1)}-view`).hidden = link !== current;
  }
  if (current.hash === "#review") openReview();
  byId(current.dataset.focus).focus({ preventScroll: true });
}

startChat();
startCheck();
startReview();
keepFields();
showView();
window.addEventListener("hashchange", showView);
server.events.addEventListener("connected", () => server.review && showView());
byId("trouble").querySelector("button").addEventListener("click", connect);
byId("login").addEventListener("submit", async (event) => {
  event.preventDefault();
  await connect();
  if (byId("login").hidden) showView();
});
connect();
