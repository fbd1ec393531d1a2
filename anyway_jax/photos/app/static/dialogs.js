// Choosing a name, confirming a large change, and looking at one photo.

import { button, byId, make } from "./dom.js";
import { NameBox } from "./naming.js";
import { fileName, photoAddress, store } from "./store.js";

const [dialog, MOST_SHOWN] = [byId("dialog"), 8];

// The dialog covers the page, so it shows the photos that it is about.
export function open(title, rows, ...content) {
  const small = (row) => make("img", { src: photoAddress(row, "small"), alt: fileName(row) });
  const photos = rows.length > 0 && make("div", { className: "examples" }, ...rows.slice(0, MOST_SHOWN).map(small));
  dialog.replaceChildren(...[make("h2", { id: "dialog-title" }, title), photos, ...content].filter(Boolean));
  dialog.showModal();
}

export const closer = (title) => button({ title, key: "Esc", run: () => dialog.close() });

// `objection` may give a reason why a name cannot be had.
export function pick({ title, rows = [], choices = [], newTitle, text = "", objection = () => "", done }) {
  function choose(option) {
    box.hint.textContent = objection(option.name);
    if (box.hint.textContent) return;
    dialog.close();
    done(option);
  }

  const box = new NameBox({ label: title, choices: () => choices, newTitle, done: choose });
  box.text.value = text;
  box.filter();
  open(title, rows, box.element, closer("Cancel"));
  box.text.select();
}

// Cancel has the focus, so that no word typed by mistake, and ended with Enter, can agree.
export function confirm({ title, rows, text, verb, done }) {
  function agree() {
    dialog.close();
    done();
  }

  const buttons = [closer("Cancel"), button({ title: verb, key: "Tab, Enter", main: true, run: agree })];
  open(title, rows, make("p", {}, text), make("div", { className: "buttons" }, ...buttons));
}

// Shows a photo. `step`, if given, returns the row before or after it.
export function view(row, step = null) {
  const [viewer, frame] = [byId("viewer"), byId("viewer-frame")];
  const zoom = () => frame.classList.toggle("full");

  function show(shown) {
    byId("viewer-image").src = photoAddress(shown, "full");
    byId("viewer-name").textContent = store.pile.names[shown];
    frame.classList.remove("full");
  }

  viewer.onkeydown = (event) => {
    const change = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (event.key === "1") zoom();
    if (change && step && !frame.classList.contains("full")) show(step(change));
  };
  byId("viewer-zoom").onclick = byId("viewer-image").onclick = zoom;
  byId("viewer-close").onclick = () => viewer.close();
  show(row);
  viewer.showModal();
  frame.focus();
}
