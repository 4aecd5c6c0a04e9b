// The history and visits views: filtered lists with cursor pagination.

import { buildUrl, fetchJson, sendRequest } from "./api.js";
import { createElement, downloadBlob, formatCount, getElement, joinDetails, listenForEdits, showMessage } from "./dom.js";
import { erasePlate, renderEvent } from "./events.js";
import { renderPlateText } from "./plates.js";
import { getCurrentView } from "./views.js";

class PaginatedList {
  #name;
  #source;
  #controller;
  #query; // the filters of the listed items
  #nextCursor = null;
  #isExpanded = false;

  /** `source` has path, renderItems(page) and describe(page, itemCount). */
  constructor(name, source) {
    this.#name = name;
    this.#source = source;
    listenForEdits(this.#select("form"), () => this.reload());
    this.#select(".refresh").addEventListener("click", () => this.reload());
    this.#select(".more").addEventListener("click", () => this.#loadPage(this.#nextCursor));
    for (const type of ["viewchange", "eventsdeleted"]) addEventListener(type, () => this.reload());
  }

  /** Return the form's values as query parameters, with local times converted to UTC. */
  getFilters() {
    const form = this.#select("form");
    const incompleteField = form.querySelector(":invalid");
    if (incompleteField) throw new Error(`${incompleteField.labels[0].textContent.trim()}: enter both a date and a time.`);
    const filters = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
    for (const name of ["since", "until"]) filters[name] &&= new Date(filters[name]).toISOString();
    if (!filters.plate) delete filters.fuzzy;
    return filters;
  }

  reload() {
    if (getCurrentView() === this.#name) this.#loadPage(null);
  }

  /** Show new events, unless that would discard pages that the user has added. */
  refresh() {
    if (!this.#isExpanded) this.reload();
  }

  #select(selector) {
    return getElement(`${this.#name}-view`).querySelector(selector);
  }

  async #loadPage(cursor) {
    this.#controller?.abort();
    const { signal } = (this.#controller = new AbortController());
    const [list, status, moreButton] = ["ul", ".status", ".more"].map((selector) => this.#select(selector));
    this.#isExpanded = Boolean(cursor);
    moreButton.disabled = true;
    showMessage(status, "Loading…");
    try {
      if (!cursor) this.#query = this.getFilters();
      const page = await fetchJson(buildUrl(this.#source.path, { ...this.#query, cursor }), { signal });
      list[cursor ? "append" : "replaceChildren"](...this.#source.renderItems(page));
      this.#nextCursor = page.next_cursor;
      showMessage(status, this.#source.describe(page, list.children.length));
    } catch (error) {
      if (signal.aborted) return;
      showMessage(status, error.message, true);
      if (!cursor) {
        // The listed items belong to other filters.
        list.replaceChildren();
        this.#nextCursor = null;
      }
    }
    Object.assign(moreButton, { disabled: false, hidden: !this.#nextCursor });
  }
}

function formatDuration(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  const minutes = Math.floor(seconds / 60);
  const parts = { d: Math.floor(minutes / 1440), h: Math.floor(minutes / 60) % 24, min: minutes % 60 };
  return Object.entries(parts).filter(([, count]) => count).map(([unit, count]) => `${count} ${unit}`).join(" ");
}

const VISIT_STATUSES = {
  inside: "Inside",
  completed: "Completed",
  no_exit: "No exit recorded",
  no_entry: "No entry recorded",
  low_confidence: "Low confidence, not paired",
  stationary: "Stationary, not paired",
};

function renderVisit({ status, label, entry, exit, dwell_seconds: dwellSeconds }) {
  const className = ["inside", "completed"].includes(status) ? "" : "warning";
  const summary = createElement(
    "div",
    {},
    renderPlateText(entry ?? exit),
    createElement("p", {}, label ?? ""),
    createElement("p", { className }, joinDetails(VISIT_STATUSES[status], dwellSeconds !== null && formatDuration(dwellSeconds))),
  );
  return createElement("li", {}, summary, ...[entry, exit].map((event) => (event ? renderEvent(event) : createElement("span"))));
}

const describeCount = (page, count, noun) => `${page.next_cursor ? "The newest " : ""}${formatCount(count, noun)}`;

const eventList = new PaginatedList("history", {
  path: "events/search",
  renderItems: (page) => page.events.map((event) => createElement("li", {}, renderEvent(event))),
  describe: (page, count) => (count ? describeCount(page, count, "event") : "No stored event matches."),
});
const visitList = new PaginatedList("visits", {
  path: "visits",
  renderItems: (page) => page.visits.map(renderVisit),
  describe: (page, count) => joinDetails(`${formatCount(page.inside, "vehicle")} inside`, `${describeCount(page, count, "visit")} listed`),
});

export function refreshLists() {
  eventList.refresh();
  visitList.refresh();
}

const result = getElement("history-result");
const filterForm = getElement("history-view").querySelector("form");
filterForm.addEventListener("input", () => showMessage(result));
getElement("export").addEventListener("click", async ({ target }) => {
  target.disabled = true;
  showMessage(result, "Exporting…");
  try {
    const response = await sendRequest(buildUrl("events/search", { ...eventList.getFilters(), format: "csv" }));
    downloadBlob(await response.blob(), "events.csv");
    showMessage(result, "Exported every matching event to events.csv.");
  } catch (error) {
    showMessage(result, `The export failed. ${error.message}`, true);
  }
  target.disabled = false;
});
getElement("erase").addEventListener("click", () => {
  const plate = prompt("Enter the whole plate whose events to erase.", filterForm.elements.plate.value)?.trim();
  if (plate) erasePlate(plate, result);
});
