// An image with its plates and areas drawn over it. The user adds an area by dragging.

import { createSvgElement } from "./dom.js";
import { renderOutline } from "./plates.js";

const MIN_AREA_SIDE = 4;

export class ImageOverlay {
  #svg;
  #image;
  #scene;
  #draggedBox = null;
  #resizeObserver = new ResizeObserver(() => this.#draw());

  /** `onAreaDrawn` receives [x1, y1, x2, y2] in the pixels of the unrotated image. */
  constructor(svg, onAreaDrawn) {
    this.#svg = svg;
    this.#resizeObserver.observe(svg);
    let start = null;
    svg.addEventListener("pointerdown", (event) => {
      if (!this.#scene.drawingMode) return;
      start = this.#getImagePoint(event);
      svg.setPointerCapture(event.pointerId);
    });
    svg.addEventListener("pointermove", (event) => {
      if (!start) return;
      const end = this.#getImagePoint(event);
      this.#draggedBox = [Math.min, Math.max].flatMap((select) => [0, 1].map((axis) => select(start[axis], end[axis])));
      this.#draw();
    });
    svg.addEventListener("lostpointercapture", () => {
      const box = this.#draggedBox;
      start = this.#draggedBox = null;
      if (box && Math.min(box[2] - box[0], box[3] - box[1]) >= MIN_AREA_SIDE) onAreaDrawn(box);
      this.#draw();
    });
  }

  /** `scene` has previewUrl, width, height, plates, region, ignore, rotate and drawingMode. */
  render(scene) {
    this.#scene = scene;
    this.#draw();
  }

  dispose() {
    this.#resizeObserver.disconnect();
  }

  #getImagePoint({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.#svg.firstChild.getScreenCTM().inverse());
    const { width, height } = this.#scene;
    return [Math.min(Math.max(x, 0), width), Math.min(Math.max(y, 0), height)].map(Math.round);
  }

  #draw() {
    if (!this.#scene) return;
    const svg = this.#svg;
    const { previewUrl, width, height, plates, region, ignore, rotate, drawingMode } = this.#scene;
    const [viewWidth, viewHeight] = rotate % 180 ? [height, width] : [width, height];
    svg.setAttribute("viewBox", `${-viewWidth / 2} ${-viewHeight / 2} ${viewWidth} ${viewHeight}`);
    svg.classList.toggle("drawing", Boolean(drawingMode));
    const scale = Math.max(viewWidth / (svg.clientWidth || 1), viewHeight / (svg.clientHeight || 1));
    const renderBoxes = (className, boxes) =>
      boxes.filter(Boolean).map(([x, y, right, bottom]) => createSvgElement("rect", { x, y, width: right - x, height: bottom - y, class: className }));
    this.#image ??= createSvgElement("image", { href: previewUrl, width, height, preserveAspectRatio: "none" });
    svg.firstChild.setAttribute("transform", `rotate(${rotate}) translate(${-width / 2} ${-height / 2})`);
    svg.firstChild.replaceChildren(
      this.#image,
      ...renderBoxes("region", [region]),
      ...renderBoxes("ignore", ignore),
      ...renderBoxes(drawingMode, [this.#draggedBox]),
      ...plates.flatMap((plate, index) => renderOutline(plate, index + 1, scale, rotate)),
    );
  }
}
