// The frame around the views: switching between them, the keys, the status, and the finish.

import { check, questions } from "./asking.js";
import { byId, number, photos as countPhotos } from "./dom.js";
import * as photos from "./photos.js";
import { act, finish, start, store } from "./store.js";

const OFFLINE = "The server does not answer. Run anyway-jax label again, and open its new address.";

const views = { photos, questions, check, finish: { draw() {}, enter: () => byId("write").focus(), press: () => false } };
const tabs = [...document.querySelectorAll("[data-view]")];
const shown = () => (Object.hasOwn(views, location.hash.slice(1)) ? location.hash.slice(1) : "photos");

function draw() {
  const { pile, now, pending, offline, error } = store;
  for (const tab of tabs) {
    tab.ariaCurrent = tab.dataset.view === shown() ? "page" : null;
    byId(tab.dataset.view).hidden = tab.dataset.view !== shown();
  }
  const labelled = now.label.filter((label, row) => label >= 0 && row < pile.in_pile).length;
  const skipped = pile.skipped ? `, ${number(pile.skipped)} other files skipped` : "";
  byId("counts").textContent = `${countPhotos(pile.in_pile)}, ${number(labelled)} labelled${skipped}`;
  const unsaved = (offline && pending.length) || error.startsWith("Not saved");
  byId("status").textContent = unsaved ? "Not saved" : pending.length ? "Saving…" : "Saved";
  byId("status").classList.toggle("waiting", Boolean(unsaved || pending.length));
  byId("error").textContent = offline ? OFFLINE : error;
  byId("error").hidden = !offline && !error;
  byId("undo").disabled = !now.undo && !pending.length;
  byId("undo").title = now.undo ? `Undo: ${now.undo}` : "";
  views[shown()].draw();
}

function go(name) {
  history.replaceState(null, "", `#${name}`);
  document.activeElement?.blur();
  if (name === "questions") questions.enter();
  draw();
  views[name].enter();
}

function press(event) {
  const { target } = event;
  const control = event.ctrlKey || event.metaKey;
  const ownKey = target.type === "text" || (target.matches("button, input") && [" ", "Enter"].includes(event.key));
  if (ownKey || event.altKey || document.querySelector("dialog[open]")) return;
  const key = (control ? "Ctrl+" : "") + (event.key.length === 1 ? event.key.toUpperCase() : event.key);
  // A key that is held down must not answer question after question.
  if (event.repeat && /^[\w ]$/.test(key) && !"JK".includes(key)) return event.preventDefault();
  const tab = tabs.find((one) => one.querySelector("kbd").textContent === key);
  const clicked = tab ?? { Z: byId("undo"), "Ctrl+Z": byId("undo"), "?": byId("show-help") }[key];
  clicked?.click();
  if (clicked || views[shown()].press(event, key)) event.preventDefault();
}

async function write(event) {
  event.preventDefault();
  const fields = event.target.elements;
  const path = (name) => (fields[`want-${name}`].checked ? fields[name].value : "");
  const outputs = { folders: path("folders"), table: path("table"), link: fields.link.checked, xmp: fields.xmp.checked };
  byId("written").textContent = "Writing…";
  try {
    const { lines, complete } = await finish(outputs);
    byId("written").textContent = [complete ? "Done." : "Some files were not written.", ...lines].join("\n");
  } catch (error) {
    byId("written").textContent = error instanceof TypeError ? OFFLINE : error.message;
  }
}

try {
  await start();
  for (const tab of tabs) tab.onclick = () => go(tab.dataset.view);
  for (const name of ["folders", "table"]) byId("outputs").elements[name].value = store.pile[name];
  byId("undo").onclick = () => act({ do: "undo" });
  byId("show-help").onclick = () => byId("help").showModal();
  byId("outputs").onsubmit = write;
  document.title = `${store.pile.model}: sort photos`;
  addEventListener("keydown", press);
  addEventListener("hashchange", () => go(shown()));
  store.onChange = draw;
  go(shown());
} catch (error) {
  Object.assign(byId("error"), { textContent: error instanceof TypeError ? OFFLINE : error.message, hidden: false });
  throw error;
}
