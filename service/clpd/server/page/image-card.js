// One uploaded image: its detections, its areas and its actions.

import { ApiError, buildCurlCommand, buildUrl, postFile } from "./api.js";
import { createElement, downloadBlob, formatCount, getElement, showMessage } from "./dom.js";
import { ImageOverlay } from "./image-overlay.js";
import { renderPlateItem } from "./plates.js";

// The slider's minimum. Requesting everything above it lets the slider filter without an upload.
const MIN_CONFIDENCE = 0.05;
// Uploads run one at a time, so that a dropped directory cannot fill the service's queue.
let uploadQueue = Promise.resolve();

export class ImageCard {
  element = getElement("image-card").content.firstElementChild.cloneNode(true);
  #file;
  #getOptions;
  #onRemove;
  #overlay;
  #areas = { region: null, ignore: [], rotate: 0 };
  #drawingMode = null;
  #controllers = new Map(); // of the pending tasks, by name
  #failure = null; // {task, error} of the last task, if it failed
  #requestedUrl;
  #response;
  #previewUrl;
  #redactedUrl;

  /** `getOptions` returns the current {threshold, width, text, formats} of the options form. */
  constructor(file, getOptions, onRemove) {
    this.#file = file;
    this.#getOptions = getOptions;
    this.#onRemove = onRemove;
    this.#select("h2").textContent = file.name;
    this.#select(".toolbar").addEventListener("click", ({ target }) => this.#handleAction(target.dataset.action));
    this.#overlay = new ImageOverlay(this.#select("svg"), (box) => {
      if (this.#drawingMode === "region") this.#areas.region = box;
      else this.#areas.ignore.push(box);
      this.#drawingMode = null;
      this.update();
    });
  }

  /** Detect again if the options or the areas changed. Resolves when the result is rendered. */
  async update() {
    const url = this.#buildDetectUrl(MIN_CONFIDENCE);
    if (url === this.#requestedUrl) return this.render();
    this.#requestedUrl = url;
    this.#showRedaction();
    await this.#enqueue("detect");
  }

  /** Repeat a detection that failed because the service was unreachable or rejected the key. */
  retryAfterRecovery() {
    const { task, error } = this.#failure ?? {};
    if (task === "detect" && error instanceof ApiError && [undefined, 401, 503].includes(error.status)) this.#enqueue(task);
  }

  render() {
    const { threshold } = this.#getOptions();
    const response = this.#response;
    const plates = response?.plates.filter((plate) => plate.confidence >= threshold) ?? [];
    const { region, ignore } = this.#areas;
    const visibility = { cancel: this.#controllers.size, retry: this.#failure, remove: true, clear: region || ignore.length };
    for (const button of this.#select(".toolbar").children) {
      const { action } = button.dataset;
      button.hidden = !(action in visibility ? visibility[action] : response);
      if (button.ariaPressed) button.ariaPressed = String(this.#drawingMode === action);
    }
    showMessage(this.#select(".status"), this.#describeStatus(plates), Boolean(this.#failure));
    this.#select(".curl").textContent = buildCurlCommand(this.#file.name, this.#buildDetectUrl(threshold));
    this.#select(".toml").textContent = this.#buildCameraSettings();
    this.#select(".detections").hidden = this.#select(".response").hidden = !response;
    if (!response) return;
    this.#select(".plates").replaceChildren(...plates.map(renderPlateItem));
    const truncateBase64 = (name, value) => (name === "base64" ? `${value.slice(0, 24)}…` : value);
    this.#select(".json").textContent = JSON.stringify({ ...response, plates }, truncateBase64, 2);
    this.#overlay.render({ previewUrl: this.#previewUrl, ...response.image, plates, ...this.#areas, drawingMode: this.#drawingMode });
  }

  #select(selector) {
    return this.element.querySelector(selector);
  }

  #describeStatus(plates) {
    if (this.#failure) return this.#failure.error.message;
    if (this.#controllers.size) return this.#controllers.has("redact") ? "Redacting…" : "Detecting…";
    if (this.#drawingMode) return "Drag on the image.";
    return this.#response && `${formatCount(plates.length, "plate")} in ${this.#response.timing_ms.total.toFixed(1)} ms`;
  }

  #getSearchParameters() {
    const { region, ignore, rotate } = this.#areas;
    return { region: region?.join(), ignore: ignore.map(String), rotate, min_plate_width: this.#getOptions().width };
  }

  #buildDetectUrl(minConfidence) {
    const { text, formats } = this.#getOptions();
    const textParameters = text ? { [text]: "true", formats: text === "read" && formats } : {};
    return buildUrl("detect", { min_confidence: minConfidence, ...this.#getSearchParameters(), ...textParameters });
  }

  #buildCameraSettings() {
    const { threshold, width, formats } = this.#getOptions();
    const { region, ignore } = this.#areas;
    const image = this.#response?.image;
    const values = {
      url: "rtsp://user:${GATE_PASSWORD}@address/path",
      frame_size: image && (region || ignore.length || width) && [image.width, image.height],
      ...this.#areas,
      min_confidence: threshold,
      min_plate_width: Number(width),
      formats,
    };
    const entries = Object.entries(values).filter(([, value]) => value && value.length !== 0);
    return ["[cameras.gate]", ...entries.map(([name, value]) => `${name} = ${JSON.stringify(value)}`)].join("\n");
  }

  #handleAction(action) {
    if (action === "region" || action === "ignore") this.#drawingMode = this.#drawingMode === action ? null : action;
    if (action === "clear") Object.assign(this.#areas, { region: null, ignore: [] });
    if (action === "rotate") this.#areas.rotate = (this.#areas.rotate + 90) % 360;
    if (action === "clear" || action === "rotate") this.update();
    if (action === "retry") this.#enqueue(this.#failure.task);
    if (action === "redact") this.#enqueue("redact");
    if (action === "cancel" || action === "remove") {
      this.#failure = { task: this.#controllers.has("detect") ? "detect" : "redact", error: new Error("Cancelled.") };
      for (const controller of this.#controllers.values()) controller.abort();
      this.#controllers.clear();
    }
    this.render();
    if (action === "remove") {
      this.#showRedaction();
      URL.revokeObjectURL(this.#previewUrl);
      this.#overlay.dispose();
      this.element.remove();
      this.#onRemove(this);
    }
  }

  /** Queue "detect" or "redact", replacing a pending task of that name. A failure keeps the last result. */
  #enqueue(task) {
    this.#controllers.get(task)?.abort();
    const controller = new AbortController();
    const { signal } = controller;
    this.#controllers.set(task, controller);
    this.#failure = null;
    this.render();
    uploadQueue = uploadQueue.then(async () => {
      try {
        signal.throwIfAborted();
        await (task === "detect" ? this.#detect(signal) : this.#redact(signal));
      } catch (error) {
        if (!signal.aborted) this.#failure = { task, error };
      }
      if (signal.aborted) return;
      this.#controllers.delete(task);
      this.render();
    });
    return uploadQueue;
  }

  async #detect(signal) {
    const response = await (await postFile(this.#requestedUrl, this.#file, signal)).json();
    this.#previewUrl ??= URL.createObjectURL(await (await postFile(buildUrl("preview"), this.#file, signal)).blob());
    this.#response = response;
  }

  async #redact(signal) {
    const parameters = this.#getSearchParameters();
    const response = await postFile(buildUrl("redact", parameters), this.#file, signal);
    const image = await response.blob();
    const fileName = `${this.#file.name.replace(/\.[^.]*$/, "")}-redacted.${image.type === "image/png" ? "png" : "jpg"}`;
    downloadBlob(image, fileName);
    const areaCount = Number(response.headers.get("x-plates-redacted"));
    const summary = areaCount ? `${formatCount(areaCount, "area")} painted over, as shown below.` : "no plate was found, so nothing is painted over.";
    const warnings = [
      parameters.region && "Only the drawn region was searched: plates outside it stay visible.",
      parameters.ignore.length && "Plates in the ignored areas stay visible.",
      parameters.min_plate_width && `Plates narrower than ${parameters.min_plate_width} px may stay visible.`,
    ];
    this.#showRedaction(
      image,
      createElement("p", {}, `${fileName}: ${summary} The confidence slider does not affect redaction.`),
      ...warnings.filter(Boolean).map((warning) => createElement("p", { className: "warning" }, warning)),
    );
  }

  /** Show a redacted image below its notes. Without arguments, remove them. */
  #showRedaction(image, ...notes) {
    URL.revokeObjectURL(this.#redactedUrl);
    this.#redactedUrl = image && URL.createObjectURL(image);
    this.#select(".redaction").replaceChildren(...notes, image ? createElement("img", { alt: "The redacted image", src: this.#redactedUrl }) : "");
  }
}
