// One zone: its shape on the photo, and its row in the list. Its name only ever becomes text.

import { byId } from "./common.js";
import { placeOf, screenPixel } from "./stage.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEY_STEP = 8;

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// Looks are attributes, not CSS, so that a saved picture has them too.
const shape = (tag, attributes) => setAttributes(document.createElementNS(byId("drawing").namespaceURI, tag), attributes);

// Sends "change" when it has to be counted again, and "delete".
export class Zone extends EventTarget {
  #count = null;

  constructor(name, corners, size) {
    super();
    Object.assign(this, { corners, size });
    this.row = byId("zone-row").content.firstElementChild.cloneNode(true);
    [this.nameInput, this.areaInput] = this.row.querySelectorAll("input");
    this.nameInput.value = name;
    this.nameInput.oninput = () => this.draw();
    this.areaInput.oninput = () => this.#send("change");
    this.row.querySelector(".delete").onclick = () => this.#send("delete");

    const focusable = { tabindex: 0, role: "button" };
    this.outline = shape("polygon", { fill: "white", "fill-opacity": 0.1, stroke: "white", ...focusable });
    this.label = shape("text", { fill: "white", stroke: "black", "paint-order": "stroke", "stroke-linejoin": "round" });
    this.handles = corners.map(() => shape("circle", { fill: "white", stroke: "transparent", ...focusable }));
    this.group = shape("g", { "font-family": "sans-serif" });
    this.group.append(this.outline, this.label, ...this.handles);
    this.#letMove(this.outline, corners);
    this.handles.forEach((handle, index) => this.#letMove(handle, [corners[index]]));
  }

  get name() {
    return this.nameInput.value.trim();
  }

  // As `--regions` reads it.
  toJSON() {
    const corners = this.corners.map((corner) => corner.map(Math.round));
    return this.areaInput.value ? { corners, square_metres: this.areaInput.valueAsNumber } : corners;
  }

  // The server's answer, or null while there is none.
  set count(count) {
    this.#count = count;
    const output = this.row.querySelector("output");
    const density = count?.per_square_metre == null ? "" : `, ${count.per_square_metre.toFixed(2)} per m²`;
    output.textContent = count ? (count.error ?? `${count.people.toFixed(1)} people${density}`) : "Counting…";
    output.classList.toggle("wrong", Boolean(count?.error));
    this.draw();
  }

  // `unit` is how many of the photo's pixels one of the viewer's covers.
  draw(unit = screenPixel()) {
    if (!Number.isFinite(unit)) return; // The photo is hidden.
    const keys = "Arrow keys move it.";
    setAttributes(this.outline, { points: this.corners, "stroke-width": 2 * unit, "aria-label": `${this.name}. ${keys}` });
    this.corners.forEach(([cx, cy], index) => {
      const label = `Corner ${index + 1} of ${this.name}. ${keys}`;
      setAttributes(this.handles[index], { cx, cy, r: 5 * unit, "stroke-width": 20 * unit, "aria-label": label });
    });
    const [x, y] = this.corners.reduce((best, own) => (own[0] + own[1] < best[0] + best[1] ? own : best));
    setAttributes(this.label, { x: x + 8 * unit, y: y + 22 * unit, "font-size": 16 * unit, "stroke-width": 4 * unit });
    this.label.textContent = this.name + (this.#count?.people == null ? "" : `: ${this.#count.people.toFixed(1)}`);
  }

  #send(type) {
    this.dispatchEvent(new Event(type));
  }

  #letMove(element, corners) {
    element.onpointerdown = (down) => {
      const grip = placeOf(down).map((value, axis) => value - corners[0][axis]);
      element.setPointerCapture(down.pointerId);
      element.onpointermove = (move) =>
        this.#shift(corners, placeOf(move).map((value, axis) => value - grip[axis] - corners[0][axis]));
    };
    element.onlostpointercapture = () => (element.onpointermove = null);
    element.onkeydown = (event) => {
      if (event.key === "Delete") this.#send("delete");
      if (!ARROWS[event.key]) return;
      event.preventDefault();
      this.#shift(corners, ARROWS[event.key].map((sign) => sign * (event.shiftKey ? 1 : KEY_STEP * screenPixel())));
    };
  }

  // As far as the photo's edges allow.
  #shift(corners, offsets) {
    offsets.forEach((wanted, axis) => {
      const values = corners.map((corner) => corner[axis]);
      const offset = Math.min(Math.max(wanted, -Math.min(...values)), this.size[axis] - Math.max(...values));
      for (const corner of corners) corner[axis] += offset;
    });
    this.draw();
    this.#send("change");
  }
}
