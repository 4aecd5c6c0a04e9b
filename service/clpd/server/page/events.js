// Plate events: their list items, the detail dialog, and deletion.

import { buildUrl, fetchJson } from "./api.js";
import { createElement, createSvgElement, formatCount, getElement, joinDetails, showMessage } from "./dom.js";
import { buildDataUrl, renderCrop, renderRecognition } from "./plates.js";

const dialog = getElement("event-dialog");
const dialogStatus = dialog.querySelector(".status");
let openEvent = null;

const formatTime = (time) => new Date(time).toLocaleString();

/** Return a button that opens `event`. It is disabled if the service has no history. */
export function renderEvent(event, hasHistory = true) {
  const details = joinDetails(event.camera, event.role, event.direction, !event.arrived && "already in view", event.partial && "partly hidden");
  return createElement(
    "button",
    { className: "event", disabled: !hasHistory, onclick: () => showEvent(event) },
    createElement("span", {}, ...renderRecognition(event)),
    renderCrop(event.plate),
    createElement("strong", {}, event.label ?? ""),
    createElement("small", {}, formatTime(event.end)),
    createElement("small", {}, details),
  );
}

function renderFields(event) {
  const fields = {
    Label: event.label ?? "none",
    Camera: joinDetails(event.camera, event.role),
    "First observed": formatTime(event.start),
    "Last observed": formatTime(event.end),
    Direction: event.direction ?? "none",
    Arrived: event.arrived ? "yes" : "no, already in view",
    Frames: event.frames,
    ID: event.id,
  };
  return createElement("dl", {}, ...Object.entries(fields).flatMap(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, value)]));
}

function renderFrame({ id, frame, plate }) {
  if (!frame) return [createElement("small", {}, "No frame is stored. A camera stores them with save_frames = true.")];
  const [href, { width, height }] = [buildDataUrl(frame), frame];
  const attributes = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "The frame, with the plate outlined" };
  return [
    createSvgElement("svg", attributes, createSvgElement("image", { href, width, height }), createSvgElement("polygon", { points: plate.corners })),
    createElement("a", { href, download: `event-${id}.jpg` }, "Download the frame"),
  ];
}

async function showEvent(event) {
  openEvent = event;
  const details = getElement("event-details");
  details.replaceChildren(...renderRecognition(event), renderCrop(event.plate), renderFields(event));
  getElement("erase-event-plate").hidden = !event.text;
  showMessage(dialogStatus);
  dialog.showModal();
  try {
    const nodes = renderFrame(await fetchJson(buildUrl(`events/${event.id}`)));
    if (openEvent === event && !details.querySelector("svg, small")) details.append(...nodes);
  } catch (error) {
    if (openEvent === event) showMessage(dialogStatus, error.message, true);
  }
}

/** After confirmation, send a DELETE request. Report the outcome in `status`, and return the count. */
async function deleteEvents(url, question, status) {
  if (!confirm(`${question} This cannot be undone.`)) return 0;
  showMessage(status, "Deleting…");
  try {
    const { deleted } = await fetchJson(url, { method: "DELETE" });
    showMessage(status, deleted ? `Deleted ${formatCount(deleted, "event")}.` : "Nothing was deleted: no event has exactly that plate.", !deleted);
    dispatchEvent(new Event("eventsdeleted"));
    return deleted;
  } catch (error) {
    showMessage(status, error.message, true);
    return 0;
  }
}

export const erasePlate = (plate, status) =>
  deleteEvents(buildUrl("events", { plate }), `Erase every event of the plate ${plate}, from all cameras and dates, including low-confidence events that may show it?`, status);

getElement("close-event").addEventListener("click", () => dialog.close());
getElement("delete-event").addEventListener("click", async () => {
  const question = `Delete the event of ${openEvent.text ?? "an illegible plate"} at ${formatTime(openEvent.end)}?`;
  if (await deleteEvents(buildUrl(`events/${openEvent.id}`), question, dialogStatus)) dialog.close();
});
getElement("erase-event-plate").addEventListener("click", async () => {
  if (await erasePlate(openEvent.text, dialogStatus)) dialog.close();
});
