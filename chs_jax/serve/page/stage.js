// Shows a photo under its heat map, and zooms. Moving about is the browser's own scrolling.

import { byId } from "./common.js";

const MAX_ZOOM = 16;
const [stage, drawing] = [byId("stage"), byId("drawing")];
let view = null;
let zoom = 1;

export function showView(next) {
  if (next.width !== view?.width || next.height !== view?.height) zoom = 1;
  view = next;
  drawing.setAttribute("viewBox", `0 0 ${view.width} ${view.height}`);
  byId("picture").setAttribute("href", view.picture);
  byId("colours").setAttribute("href", view.colours);
  byId("legend").src = view.legend;
  resize();
}

// How many of the photo's pixels one of the screen's covers.
export const screenPixel = () => view.width / drawing.getBoundingClientRect().width;

// Where a pointer is, in the photo's pixels.
export function placeOf({ clientX, clientY }) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(drawing.getScreenCTM().inverse());
  return [x, y];
}

export const opacity = () => byId("opacity").value / 100;

function resize() {
  if (!view || !stage.offsetWidth) return;
  const tallest = parseFloat(getComputedStyle(stage).maxHeight);
  const scale = zoom * Math.min(stage.getBoundingClientRect().width / view.width, tallest / view.height);
  drawing.style.width = `${Math.floor(scale * view.width)}px`;
  drawing.style.height = `${Math.floor(scale * view.height)}px`;
  drawing.dispatchEvent(new Event("rescale"));
}

// Keeps the point under the pointer, or else the middle, where it is.
function zoomBy(factor, pointer) {
  const { x, y, width, height } = stage.getBoundingClientRect();
  const fixed = pointer ?? { clientX: x + width / 2, clientY: y + height / 2 };
  const before = placeOf(fixed);
  zoom = Math.min(Math.max(zoom * factor, 1), MAX_ZOOM);
  resize();
  stage.scrollBy(...placeOf(fixed).map((after, axis) => (before[axis] - after) / screenPixel()));
}

byId("zoom-in").onclick = () => zoomBy(1.5);
byId("zoom-out").onclick = () => zoomBy(1 / 1.5);
byId("fit").onclick = () => zoomBy(0);
byId("opacity").oninput = () => byId("colours").setAttribute("opacity", opacity());
stage.onwheel = (event) => {
  if (!event.ctrlKey) return; // A pinch on a trackpad sets it too.
  event.preventDefault();
  zoomBy(Math.exp(-event.deltaY / 200), event);
};
stage.onpointermove = (event) => {
  const dragsPhoto = event.pointerType === "mouse" && event.buttons === 1 && event.target.matches("image");
  if (dragsPhoto) stage.scrollBy(-event.movementX, -event.movementY);
};
addEventListener("resize", resize);
