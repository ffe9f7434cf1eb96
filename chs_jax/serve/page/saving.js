// Makes the files that the page saves.

import { byId } from "./common.js";
import { opacity } from "./stage.js";
import { countZones, zonesOf } from "./zones.js";

function download(name, content) {
  const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(content) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function loaded(src) {
  const image = Object.assign(new Image(), { src });
  await image.decode();
  return image;
}

// Each zone's name and count. A file with a zone left out would mislead, so any fault is an error.
async function checkedZones(view) {
  const zones = zonesOf(view);
  const counts = await countZones(view, zones);
  return zones.map((zone, index) => {
    if (!zone.name || zones.some((other) => other !== zone && other.name === zone.name)) {
      throw new Error("Give each zone a name of its own, then save again.");
    }
    if (counts[index].error) throw new Error(`${zone.name}: ${counts[index].error}`);
    return { zone, ...counts[index] };
  });
}

function zonesAsImage(view, width, height) {
  const zones = zonesOf(view);
  for (const zone of zones) zone.draw(view.width / 800);
  const copy = byId("drawing").cloneNode(false);
  copy.append(byId("shapes").cloneNode(true));
  for (const zone of zones) zone.draw();
  for (const handle of copy.querySelectorAll("circle")) handle.remove();
  copy.removeAttribute("style");
  copy.setAttribute("width", width);
  copy.setAttribute("height", height);
  return loaded(`data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(copy))}`);
}

export async function savePicture({ file, view }) {
  const [picture, colours, legend] = await Promise.all([view.picture, view.colours, view.legend].map(loaded));
  const canvas = new OffscreenCanvas(legend.width, picture.height + legend.height);
  const [context, left] = [canvas.getContext("2d"), (legend.width - picture.width) >> 1];
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(picture, left, 0);
  context.globalAlpha = opacity();
  context.drawImage(colours, left, 0);
  context.globalAlpha = 1;
  context.drawImage(await zonesAsImage(view, picture.width, picture.height), left, 0);
  context.drawImage(legend, 0, picture.height);
  download(`${file.name.replace(/\.[^.]*$/, "")}.heatmap.png`, await canvas.convertToBlob());
}

export async function saveZones({ view }) {
  const entries = (await checkedZones(view)).map(({ zone }) => [zone.name, zone]);
  if (!entries.length) throw new Error("This photo has no zones yet.");
  download("regions.json", new Blob([JSON.stringify(Object.fromEntries(entries))], { type: "application/json" }));
}

// Text is quoted, and gets a leading ' where a spreadsheet would run it as a formula.
function cell(value = "") {
  if (typeof value === "number") return Number(value.toFixed(3));
  return value && `"${value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;
}

export async function saveTable(photos) {
  const rows = [];
  for (const { file, view, model, error } of photos) {
    const [interval_low, interval_high] = view?.interval ?? [];
    const row = { path: file.name, model, count: view?.count, interval_low, interval_high, ...(error && { error }) };
    for (const { zone, people, per_square_metre } of view ? await checkedZones(view) : []) {
      row[`region:${zone.name}`] = people;
      if (per_square_metre !== null) row[`per_square_metre:${zone.name}`] = per_square_metre;
    }
    rows.push(row);
  }
  const columns = [...new Set(rows.flatMap(Object.keys))];
  const lines = [columns, ...rows.map((row) => columns.map((column) => row[column]))];
  // The byte-order mark tells Excel that this is UTF-8.
  const text = `\uFEFF${lines.map((line) => `${line.map((value) => cell(value)).join(",")}\r\n`).join("")}`;
  download("counts.csv", new Blob([text], { type: "text/csv" }));
}
