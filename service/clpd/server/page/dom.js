// DOM helpers. Strings always become text nodes, so no data is ever parsed as HTML.

const DEBOUNCE_MS = 500;
const OBJECT_URL_LIFETIME_MS = 60_000;

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function showMessage(element, message = "", isError = false) {
  // Screen readers repeat a live region whenever its text is assigned.
  if (element.textContent !== message) element.textContent = message;
  element.classList.toggle("error", isError);
}

export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const joinDetails = (...details) => details.filter(Boolean).join(" · ");

/** Call `listener` after a pause in typing, or at once on Enter or when the field loses focus. */
export function listenForEdits(form, listener) {
  let timer = null;
  const flush = () => {
    clearTimeout(timer);
    timer = null;
    listener();
  };
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(flush, DEBOUNCE_MS);
  });
  form.addEventListener("change", () => timer !== null && flush());
  form.addEventListener("keydown", (event) => event.key === "Enter" && flush());
  form.addEventListener("submit", (event) => event.preventDefault());
}

export function downloadBlob(blob, fileName) {
  const link = createElement("a", { href: URL.createObjectURL(blob), download: fileName });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), OBJECT_URL_LIFETIME_MS);
}
