// The zones of the photo on show: drawing them, and keeping their counts up to date.

import { ask, byId, say } from "./common.js";
import { placeOf, screenPixel } from "./stage.js";
import { Zone } from "./zone.js";

const drawing = byId("drawing");
// Photos of one size are taken to be from one camera.
const zonesBySize = new Map();
let view = null;
// The corners so far, while a zone is being drawn.
let sketch = null;
let [isCounting, isStale] = [false, false];

export function zonesOf({ width, height }) {
  const size = `${width}x${height}`;
  if (!zonesBySize.has(size)) zonesBySize.set(size, []);
  return zonesBySize.get(size);
}

// A list of the server's answers, one for each zone.
export async function countZones({ cells, rows, width, height }, zones) {
  if (!zones.length) return [];
  return ask("page/zones", JSON.stringify({ cells, rows, width, height, zones }));
}

export function showZones(next) {
  view = next;
  setSketch(null);
  const zones = zonesOf(view);
  byId("shapes").replaceChildren(...zones.map((zone) => zone.group));
  byId("zones").replaceChildren(...zones.map((zone) => zone.row));
  for (const zone of zones) zone.count = null;
  if (zones.length) recount();
}

// One request at a time, however fast a zone is dragged.
async function recount() {
  isStale = true;
  if (isCounting) return;
  byId("zones").ariaBusy = isCounting = true;
  while (isStale) {
    isStale = false;
    const [asked, zones] = [view, [...zonesOf(view)]];
    const counts = await countZones(asked, zones).catch((error) => zones.map(() => ({ error: error.message })));
    if (asked === view) zones.forEach((zone, index) => (zone.count = counts[index]));
  }
  byId("zones").ariaBusy = isCounting = false;
}

function add(corners) {
  const zones = zonesOf(view);
  let number = 1;
  while (zones.some((zone) => zone.name === `Zone ${number}`)) number += 1;
  const zone = new Zone(`Zone ${number}`, corners, [view.width, view.height]);
  zone.addEventListener("change", recount);
  zone.addEventListener("delete", () => {
    zones.splice(zones.indexOf(zone), 1);
    showZones(view);
    byId("add").focus();
    say(`Deleted ${zone.name}.`);
  });
  zones.push(zone);
  showZones(view);
  zone.outline.focus({ preventScroll: true });
  say(`Added ${zone.name}.`);
}

function setSketch(corners) {
  sketch = corners;
  drawing.classList.toggle("sketching", Boolean(sketch));
  // The first corner is given twice, so that it shows as a dot.
  byId("sketch").setAttribute("points", sketch ? [...sketch.slice(0, 1), ...sketch] : "");
  byId("draw").textContent = sketch ? "Finish the zone" : "Draw a zone";
}

function finishSketch() {
  if (sketch.length >= 3) return add(sketch);
  setSketch(null);
  say("No zone was added: it needs three corners.");
}

byId("draw").onclick = () => {
  if (sketch) return finishSketch();
  setSketch([]);
  byId("stage").scrollIntoView({ block: "nearest" });
  say("Click each corner, then the first one again. Escape cancels.");
};
byId("add").onclick = () => {
  const square = [[1, 1], [2, 1], [2, 2], [1, 2]];
  add(square.map(([x, y]) => [(x * view.width) / 3, (y * view.height) / 3]));
};
drawing.onclick = (event) => {
  if (!sketch) return;
  const [x, y] = placeOf(event);
  const isNear = (corner) => corner && Math.hypot(corner[0] - x, corner[1] - y) < 12 * screenPixel();
  if (isNear(sketch[0]) || isNear(sketch.at(-1))) finishSketch();
  else setSketch([...sketch, [x, y]]);
};
drawing.addEventListener("rescale", () => view && zonesOf(view).forEach((zone) => zone.draw()));
addEventListener("keydown", (event) => {
  if (!sketch || event.key !== "Escape") return;
  setSketch(null);
  say("");
});
