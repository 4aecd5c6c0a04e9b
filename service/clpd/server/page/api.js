// Requests to the service. Every failure becomes an ApiError whose message names the cause.

import { getElement } from "./dom.js";

export class ApiError extends Error {
  /** `status` is the service's HTTP status, or undefined if the service did not respond. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const getApiKey = () => getElement("api-key").value.trim();

export const requiresApiKey = () => !getElement("authentication").hidden;

/** Build an absolute URL. Empty values are omitted, and an array repeats its parameter. */
export function buildUrl(path, parameters = {}) {
  const url = new URL(path, location.href);
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values].flat()) if (value) url.searchParams.append(name, value);
  }
  return url.href.replaceAll("%2C", ",");
}

// A header holds bytes, and the service compares UTF-8.
const encodeHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/** `fetch` with the API key that is in the field now. */
export async function sendRequest(url, init = {}) {
  const key = getApiKey();
  const headers = key ? { "X-API-Key": encodeHeader(key) } : {};
  const response = await fetch(url, { ...init, headers }).catch((error) => {
    throw init.signal?.aborted ? error : new ApiError("No response from the service. Is it running?");
  });
  const contentType = response.headers.get("content-type") ?? "";
  if (response.ok && !contentType.startsWith("text/html")) return response;
  if (!contentType.includes("problem+json")) {
    const status = `${response.status} ${response.statusText}`.trim();
    throw new ApiError(`Something in front of the service, such as a proxy, returned HTTP ${status}.`);
  }
  if (response.status !== 401) throw new ApiError((await response.json()).detail, response.status);
  getElement("authentication").hidden = false;
  throw new ApiError(describeKeyError(key), 401);
}

export const fetchJson = async (url, init) => (await sendRequest(url, init)).json();

function describeKeyError(key) {
  if (!key) return "This service requires an API key. Enter it at the top of the page.";
  const unusualCharacter = key.match(/[^!-~]|["']/u)?.[0];
  return `The API key is wrong.${unusualCharacter ? ` It contains “${unusualCharacter}”, perhaps from copying.` : ""}`;
}

export async function postFile(url, file, signal) {
  const body = await file.arrayBuffer().catch(() => {
    throw new Error("This file has changed or moved since you chose it. Choose it again.");
  });
  return sendRequest(url, { method: "POST", body, signal });
}

const quoteForShell = (word) => `'${word.replaceAll("'", "'\\''")}'`;

export function buildCurlCommand(fileName, url) {
  const header = requiresApiKey() ? ' -H "X-API-Key: ${CLPD_API_KEY:?export your API key first}"' : "";
  return `curl${header} --data-binary ${quoteForShell(`@./${fileName}`)} ${quoteForShell(url)}`;
}
