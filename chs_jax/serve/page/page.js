// Takes photos, has them counted one after another, and shows the chosen one.

import { ask, byId, reporting, say } from "./common.js";
import { savePicture, saveTable, saveZones } from "./saving.js";
import { showView } from "./stage.js";
import { showZones } from "./zones.js";

// Each has its `file` and `button`. Once it has been counted, it has the `model`, and a `view` or an `error`.
const photos = [];
const modelMenu = byId("model");
let chosen = null;
let isCounting = false;

function addPhotos(files) {
  const added = [...files].map((file) => ({ file, button: document.createElement("button") }));
  for (const photo of added) {
    photo.button.onclick = () => choose(photo);
    byId("photos").appendChild(document.createElement("li")).append(photo.button);
    setResult(photo, {});
  }
  if (!added.length) return;
  photos.push(...added);
  byId("photos-panel").hidden = false;
  choose(added[0]);
  countWaiting();
}

function setResult(photo, { model, view, error }) {
  Object.assign(photo, { model, view, error });
  const outcome = view?.words[0] ?? (error ? "Not counted" : "Waiting");
  const parts = [photo.file.name, outcome].map((textContent) => Object.assign(document.createElement("span"), { textContent }));
  parts[1].classList.toggle("wrong", Boolean(error));
  photo.button.replaceChildren(...parts);
  if (photo === chosen) choose(photo);
}

function choose(photo) {
  chosen = photo;
  for (const other of photos) other.button.ariaCurrent = other === photo;
  const { view, error } = photo;
  byId("error").textContent = error ?? "";
  byId("welcome").hidden = Boolean(view);
  byId("viewer").hidden = byId("zones-panel").hidden = !view;
  byId("save-picture").disabled = byId("save-zones").disabled = !view;
  if (!view) return;
  [byId("count").textContent, byId("range").textContent] = view.words;
  showView(view);
  showZones(view);
}

async function countWaiting() {
  if (isCounting) return;
  setCounting(true);
  const waiting = () => [chosen, ...photos].find((photo) => photo.model === undefined);
  for (let photo = waiting(); photo; photo = waiting()) {
    const [model, form] = [modelMenu.value, new FormData()];
    const done = photos.filter((other) => other.model !== undefined).length;
    const isFirst = model === "accurate" && !done;
    say(`Counting ${photo.file.name}, ${done + 1} of ${photos.length}.${isFirst ? " The first use downloads 88 MB." : ""}`);
    form.append("image", photo.file);
    const result = await ask(`page/view?${new URLSearchParams({ model })}`, form).then(
      (view) => ({ view }),
      (error) => ({ error: error.message }),
    );
    if (model === modelMenu.value) setResult(photo, { model, ...result });
  }
  setCounting(false);
  const counted = photos.filter((photo) => photo.view).length;
  say(`Counted ${counted} of ${photos.length}.${counted < photos.length ? " Choose a photo that was not, to see why." : ""}`);
}

function setCounting(value) {
  isCounting = byId("save-table").disabled = value;
  byId("progress").hidden = !value;
}

async function start() {
  const offer = await ask("models");
  modelMenu.append(...Object.keys(offer.models).map((name) => new Option(name, name, false, name === offer.default)));
  byId("limits").textContent = `A photo may have up to ${offer.limits}.`;
  modelMenu.onchange = () => {
    const { terms, has_mask } = offer.models[modelMenu.value];
    byId("terms").textContent = terms + (has_mask ? " It counts only inside the mask that it was trained with." : "");
    for (const photo of photos) setResult(photo, {});
    if (photos.length) countWaiting();
  };
  modelMenu.onchange();

  byId("pick").onclick = () => byId("files").click();
  byId("files").onchange = ({ target }) => {
    addPhotos(target.files);
    target.value = ""; // So that the same file can be chosen again.
  };
  document.onpaste = (event) => addPhotos(event.clipboardData.files);
  document.ondragover = document.ondragleave = document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", event.type === "dragover");
    if (event.type === "drop") addPhotos(event.dataTransfer.files);
  };
  byId("save-picture").onclick = reporting(() => savePicture(chosen));
  byId("save-zones").onclick = reporting(() => saveZones(chosen));
  byId("save-table").onclick = reporting(() => saveTable(photos));
}

reporting(start)();
