// The tabs. The URL's fragment names the open view, which is the element "NAME-view".

import { getElement } from "./dom.js";

let availableViews = ["images"];
let currentView = null;

export const getCurrentView = () => currentView;

function renderViews() {
  const requested = location.hash.slice(1);
  const view = availableViews.includes(requested) ? requested : availableViews[0];
  document.querySelector("nav").hidden = availableViews.length === 1;
  for (const link of document.querySelectorAll("nav a")) {
    const name = link.hash.slice(1);
    link.hidden = !availableViews.includes(name);
    link.ariaCurrent = name === view ? "page" : null;
    getElement(`${name}-view`).hidden = name !== view;
  }
  if (view === currentView) return;
  currentView = view;
  dispatchEvent(new Event("viewchange"));
}

export function setAvailableViews(names) {
  availableViews = names;
  renderViews();
}

export function openView(name) {
  location.hash = name;
  renderViews();
}

addEventListener("hashchange", renderViews);
renderViews();
