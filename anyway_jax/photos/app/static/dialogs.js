// Choosing a name, and looking at one photo.

import { byId, make, photoAddress } from "./dom.js";
import { store } from "./store.js";

const MOST_LISTED = 100;

// Calls `done` with one of the names, or with what was typed if `newTitle` allows a new one.
export function pick({ title, names, newTitle = null, done }) {
  const [dialog, text, list] = ["picker", "picker-text", "picker-list"].map(byId);
  let options = [];
  let chosen = 0;

  function choose(option) {
    dialog.close();
    done(option.name);
  }

  function draw() {
    list.replaceChildren(...options.map((option, place) => {
      const properties = { id: `option-${place}`, role: "option", onclick: () => choose(option) };
      return make("li", { ...properties, ariaSelected: place === chosen }, option.title);
    }));
    text.setAttribute("aria-activedescendant", `option-${chosen}`);
    list.children[chosen]?.scrollIntoView({ block: "nearest" });
  }

  // What was typed in full wins, so that "owl" can be a class beside "barn owl".
  function filter() {
    const typed = text.value.trim().replace(/\s+/g, " ").normalize();
    const [lower, inLower] = [typed.toLowerCase(), (name) => name.toLowerCase()];
    const rank = (name) => [name === typed, inLower(name) === lower, inLower(name).startsWith(lower), true].indexOf(true);
    const found = names.filter((name) => inLower(name).includes(lower)).sort((a, b) => rank(a) - rank(b));
    options = found.slice(0, MOST_LISTED).map((name) => ({ name, title: name }));
    if (newTitle && typed && !names.includes(typed)) {
      const place = found.filter((name) => rank(name) < 3).length;
      options.splice(place, 0, { name: typed, title: `${newTitle} “${typed}”` });
    }
    chosen = 0;
    draw();
  }

  text.oninput = filter;
  text.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter") || !options.length) return;
    event.preventDefault();
    event.stopPropagation();
    if (!step) return choose(options[chosen]);
    chosen = (chosen + step + options.length) % options.length;
    draw();
  };
  byId("picker-cancel").onclick = () => dialog.close();
  byId("picker-title").textContent = title;
  text.placeholder = newTitle ? "Type a name" : "Type to search";
  text.value = "";
  filter();
  dialog.showModal();
}

export function pickClass(title, done) {
  pick({ title, names: store.now.classes, newTitle: "New class", done });
}

// Shows a photo. `step`, if given, returns the row before or after it.
export function view(row, step = null) {
  const [dialog, frame] = [byId("viewer"), byId("viewer-frame")];
  const zoom = () => frame.classList.toggle("full");

  function show(shown) {
    byId("viewer-image").src = photoAddress(shown, "full");
    byId("viewer-name").textContent = store.pile.names[shown];
    frame.classList.remove("full");
  }

  dialog.onkeydown = (event) => {
    const change = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (event.key === "1") zoom();
    if (change && step && !frame.classList.contains("full")) show(step(change));
  };
  byId("viewer-zoom").onclick = byId("viewer-image").onclick = zoom;
  byId("viewer-close").onclick = () => dialog.close();
  show(row);
  dialog.showModal();
  frame.focus();
}
