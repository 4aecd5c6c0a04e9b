// The image view: choosing, dropping and pasting images, and the options that apply to all of them.

import { buildUrl, sendRequest } from "./api.js";
import { getElement, listenForEdits, showMessage } from "./dom.js";
import { ImageCard } from "./image-card.js";
import { openView } from "./views.js";

const MAX_DIRECTORY_IMAGES = 200;
const FORMATS_PATTERN = /^([A9X\s,·.-]|\[[\p{L}\p{N}]+\])*$/iu;
const cards = new Set();
let isThresholdEdited = false;

const showInputError = (message) => showMessage(getElement("input-error"), message, true);

function getOptions() {
  const [width, text, formats] = ["width", "text", "formats"].map((id) => getElement(id).value.trim());
  return { threshold: getElement("threshold").valueAsNumber, width, text, formats };
}

function applyOptions() {
  const formats = getElement("formats");
  formats.setCustomValidity(FORMATS_PATTERN.test(formats.value) ? "" : "Write A for a letter, 9 for a digit and X for either.");
  const invalidField = getElement("options").querySelector(":invalid");
  showInputError(invalidField ? `${invalidField.labels[0].textContent.trim()}: ${invalidField.validationMessage}` : "");
  if (!invalidField) for (const card of cards) card.update();
}

function renderThreshold() {
  getElement("threshold-text").value = `${Math.round(100 * getOptions().threshold)}%`;
  for (const card of cards) card.render();
}

export function setDefaultThreshold(threshold) {
  if (isThresholdEdited) return;
  getElement("threshold").value = threshold;
  renderThreshold();
}

export function retryFailedImages() {
  for (const card of cards) card.retryAfterRecovery();
}

async function addImages(files, message = "") {
  const newCards = [...files].map((file) => new ImageCard(file, getOptions, (card) => cards.delete(card)));
  if (!newCards.length && !message) return;
  openView("images");
  showInputError(message);
  getElement("results").prepend(...newCards.map((card) => card.element));
  for (const card of newCards) cards.add(card);
  const [firstResult] = newCards.map((card) => card.update());
  // On a phone the card is below the viewport. It grows with its result, so scroll again then,
  // unless the user has scrolled meanwhile.
  const target = message ? getElement("input-error") : newCards[0].element;
  target.scrollIntoView({ block: "nearest" });
  const scrollPosition = scrollY;
  await firstResult;
  if (scrollY === scrollPosition) target.scrollIntoView({ block: "nearest" });
}

async function* listFiles(entry) {
  if (entry.isFile) return yield await new Promise((resolve, reject) => entry.file(resolve, reject));
  const reader = entry.createReader();
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    for (const child of batch) if (!child.name.startsWith(".")) yield* listFiles(child);
  }
}

async function addDirectory(entry) {
  const images = [];
  for await (const file of listFiles(entry)) {
    if (!file.type.startsWith("image/") && !/\.hei[cf]$/i.test(file.name)) continue;
    if (images.length === MAX_DIRECTORY_IMAGES) {
      return addImages(images, `Only the first ${MAX_DIRECTORY_IMAGES} images of ${entry.name} are shown. For more, use clpd detect.`);
    }
    images.push(file);
  }
  return addImages(images, images.length ? "" : `The directory ${entry.name} contains no images.`);
}

getElement("files").addEventListener("change", ({ target }) => {
  addImages(target.files);
  target.value = "";
});
getElement("sample").addEventListener("click", () =>
  sendRequest(buildUrl("page/sample.jpg"))
    .then(async (response) => addImages([new File([await response.blob()], "sample.jpg")]))
    .catch((error) => showInputError(error.message)),
);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  const files = [];
  for (const item of event.dataTransfer.items) {
    const entry = item.webkitGetAsEntry();
    if (entry?.isDirectory) addDirectory(entry).catch(() => addImages([], `The directory ${entry.name} cannot be read.`));
    else if (item.kind === "file") files.push(item.getAsFile());
  }
  addImages(files);
});
// A spreadsheet cell pasted into a field comes with an image of that cell.
addEventListener("paste", ({ target, clipboardData }) => {
  if (!(target instanceof HTMLInputElement && clipboardData.getData("text"))) addImages(clipboardData.files);
});
getElement("threshold").addEventListener("input", () => {
  isThresholdEdited = true;
  renderThreshold();
});
listenForEdits(getElement("options"), applyOptions);
renderThreshold();
