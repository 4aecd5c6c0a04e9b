// Entry point. Polls the service, and offers the views that it supports.

import { buildUrl, fetchJson } from "./api.js";
import { getElement, listenForEdits, showMessage } from "./dom.js";
import { refreshLists } from "./history.js";
import { retryFailedImages, setDefaultThreshold } from "./images.js";
import { renderCameras, renderUnknownStatus } from "./status.js";
import { setAvailableViews } from "./views.js";

const POLL_INTERVAL_MS = 2000;
const POLL_TIMEOUT_MS = 5000;
let timer;
let controller;
let isConnected = false;
let newestEventId;

async function loadHealth(signal) {
  const health = await fetchJson(buildUrl("health"), { signal });
  getElement("model").textContent = `${health.model} on ${health.device}`;
  setDefaultThreshold(health.min_confidence);
}

async function loadCameras(signal) {
  const status = await fetchJson(buildUrl("cameras"), { signal });
  const { cameras, history, passes } = status;
  renderCameras(status);
  // With a shared database, the cameras that have roles may belong to other replicas.
  const hasVisits = history && (!cameras.length || cameras.some((camera) => camera.role));
  setAvailableViews([cameras.length && "cameras", history && "history", hasVisits && "visits", "images"].filter(Boolean));
  if (!isConnected || passes[0]?.id !== newestEventId) refreshLists();
  newestEventId = passes[0]?.id;
}

async function pollService() {
  clearTimeout(timer);
  controller?.abort();
  const ownController = (controller = new AbortController());
  const timeoutError = new Error(`The service has not responded for ${POLL_TIMEOUT_MS / 1000} s.`);
  timer = setTimeout(() => ownController.abort(timeoutError), POLL_TIMEOUT_MS);
  const { signal } = ownController;
  // The model may differ after a restart. A failing health check must not hide the cameras' states.
  const [result] = await Promise.allSettled([loadCameras(signal), !isConnected && loadHealth(signal)]);
  if (controller !== ownController) return;
  const error = result.reason && (signal.reason ?? result.reason);
  showMessage(getElement("service-error"), error?.message, true);
  if (error) renderUnknownStatus();
  else if (!isConnected) retryFailedImages();
  isConnected = !error;
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(pollService, POLL_INTERVAL_MS);
}

listenForEdits(getElement("authentication"), () => {
  isConnected = false;
  pollService();
});
addEventListener("eventsdeleted", pollService);
// A hidden tab does not poll, so its statuses are stale when it is shown again.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  renderUnknownStatus();
  pollService();
});
pollService();
