// The cameras view: the status of the cameras, sinks, store and allow-list, and the latest events.

import { createElement, formatCount, getElement, joinDetails } from "./dom.js";
import { renderEvent } from "./events.js";

const STATE_CLASSES = { watching: "success", connecting: "warning", overloaded: "warning" };
const renderedKeys = new WeakMap();
let cameraNames = [];

/** Replace the children only if `data` changed, so that focus, selection and scrolling survive a poll. */
function renderIfChanged(element, data, renderChildren) {
  const key = JSON.stringify(data);
  if (renderedKeys.get(element) !== key) element.replaceChildren(...renderChildren());
  renderedKeys.set(element, key);
}

function renderStatus(name, state, className, ...details) {
  const text = joinDetails(...details);
  return createElement("li", {}, `${name}: `, createElement("strong", { className }, state), text && ` · ${text}`);
}

function renderCamera({ name, role, state, problem, passes, dropped_frames: droppedFrames }) {
  const counts = [formatCount(passes, "event"), droppedFrames && `${formatCount(droppedFrames, "frame")} dropped`];
  return renderStatus(name, state.replace("_", " "), STATE_CLASSES[state] ?? "error", role, ...counts, problem);
}

function renderSink({ name, problem, waiting }) {
  const state = problem ? "failing" : "no errors";
  return renderStatus(name, state, problem ? "error" : "success", waiting && `${formatCount(waiting, "event")} waiting`, problem);
}

function renderAllowList({ entries, timezone, problem, skipped_row_count: skippedCount, skipped_rows: skippedRows }) {
  if (problem) return [renderStatus("Allow-list", "gives no labels", "error", problem)];
  const details = [`${formatCount(entries, "row")} accepted`, `dates are in ${timezone}`];
  if (!skippedCount) return [renderStatus("Allow-list", "valid", "success", ...details)];
  const item = renderStatus("Allow-list", `${formatCount(skippedCount, "row")} skipped`, "error", ...details);
  item.append(createElement("ul", {}, ...skippedRows.map((row) => createElement("li", {}, `Line ${row.line}: ${row.problem}.`))));
  return [item];
}

/** Render a response of GET /cameras. */
export function renderCameras({ cameras, passes: events, history, sinks, allow_list: allowList, storage_problem: storageProblem }) {
  cameraNames = cameras.map((camera) => camera.name);
  getElement("statuses").replaceChildren(
    ...cameras.map(renderCamera),
    ...sinks.map(renderSink),
    ...(storageProblem ? [renderStatus("Storage", "failing", "error", storageProblem)] : []),
  );
  renderIfChanged(getElement("allow-list"), allowList ?? null, () => (allowList ? renderAllowList(allowList) : []));
  renderIfChanged(getElement("camera-names"), cameraNames, () => cameraNames.map((name) => new Option(name)));
  renderIfChanged(getElement("latest-events"), events.map((event) => event.id), () =>
    events.length ? events.map((event) => createElement("li", {}, renderEvent(event, history))) : [createElement("li", {}, "None yet.")],
  );
}

/** Replace the last known statuses, which are stale once the service stops responding. */
export function renderUnknownStatus() {
  getElement("statuses").replaceChildren(...cameraNames.map((name) => renderStatus(name, "unknown", "error")));
  renderIfChanged(getElement("allow-list"), null, () => []);
}
