// Rendering of a plate: its text, its crop and its outline on the image.

import { createElement, createSvgElement } from "./dom.js";

const HIGH_CONFIDENCE = 0.9;
const MIN_SCREEN_HEIGHT_FOR_LINES = 30;

const formatPercent = (fraction) => `${Math.floor(100 * fraction)}%`;

export const buildDataUrl = ({ media_type: mediaType, base64 }) => `data:${mediaType};base64,${base64}`;

export const renderCrop = ({ crop }) => (crop ? createElement("img", { alt: "The plate", src: buildDataUrl(crop) }) : "");

export function renderPlateText({ text, groups }) {
  if (text === null) return createElement("span", { className: "warning" }, "Illegible");
  const spaced = groups?.join(" ") ?? text;
  // Keep the characters as they are on the plate: a browser would reorder and join Arabic ones.
  const displayed = /\p{Script=Arabic}/u.test(text) ? [...spaced].join("\u200c") : spaced;
  return createElement("bdo", { dir: "ltr", className: "plate-text" }, displayed);
}

/** Return the nodes for the text and the confidence of a plate or an event. */
export function renderRecognition(result) {
  const { text, text_confidence: confidence, candidates } = result;
  if (text === undefined) return [];
  if (text === null) return [renderPlateText(result)];
  const isConfident = confidence >= HIGH_CONFIDENCE;
  const alternatives = isConfident ? [] : candidates.slice(1, 3).map((candidate) => ` · or ${candidate.text}`);
  const note = `${formatPercent(confidence)}${isConfident ? "" : ", low confidence"}`;
  return [renderPlateText(result), " ", createElement("span", { className: isConfident ? "success" : "warning" }, note, ...alternatives)];
}

export function renderPlateItem(plate) {
  const note = `${formatPercent(plate.confidence)} likely a plate${plate.truncated ? ", cut by the image's edge" : ""}`;
  return createElement("li", {}, ...renderRecognition(plate), renderCrop(plate), createElement("small", {}, note));
}

/** Return a numbered SVG outline. `scale` is image pixels per screen pixel; `rotation` is in degrees. */
export function renderOutline(plate, number, scale, rotation) {
  const [left, top, right, bottom] = plate.box;
  const [centerX, centerY] = [(left + right) / 2, (top + bottom) / 2];
  // The outline is offset outwards, so that it does not cover a small plate.
  const points = plate.corners.map(([x, y]) => [x + 2 * scale * Math.sign(x - centerX), y + 2 * scale * Math.sign(y - centerY)]);
  const [width, height] = rotation % 180 ? [bottom - top, right - left] : [right - left, bottom - top];
  const position = { x: centerX - width / 2, y: centerY - height / 2 - 6 * scale, transform: `rotate(${-rotation} ${centerX} ${centerY})` };
  const lines = height > MIN_SCREEN_HEIGHT_FOR_LINES * scale ? (plate.lines ?? []) : [];
  return [
    createSvgElement("polygon", { points, class: "plate" }),
    ...lines.map((line) => createSvgElement("polygon", { points: line.corners, class: "line" })),
    createSvgElement("text", { ...position, "font-size": 15 * scale }, number),
  ];
}
