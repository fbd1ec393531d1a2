// A text box with the names that match what is typed.

import { make } from "./dom.js";
import { newId } from "./store.js";

const MOST_LISTED = 300;
let boxes = 0;

const wordsOf = (name) => name.normalize("NFKD").replace(/\p{Diacritic}/gu, "").toLowerCase().split(/[\s_.,/()-]+/).filter(Boolean);

// From 0 for the very name. At 2, each typed word begins one of its words. 4 is no match.
function rank(name, typed) {
  const [words, parts] = [wordsOf(name), wordsOf(typed)];
  const begins = (part) => words.some((word) => (/\d$/.test(part) ? word === part : word.startsWith(part)));
  const [whole, some] = [words.join(" "), parts.join(" ")];
  return [name === typed, some && whole === some, some && parts.every(begins), whole.includes(some), true].findIndex(Boolean);
}

export const startsName = (key) => /^(\S|Dead|Process|Ctrl\+V)$/u.test(key);

export class NameBox {
  #options = [];
  #chosen = -1;

  // `choices()` gives { id, name }s, and `done` gets one. With `newTitle`, it may be a new one.
  // Without `listsAll`, an empty box lists them only while it has the focus.
  // `short(typed)` may give the id of the choice that the text stands for.
  constructor({ label, choices, newTitle = null, listsAll = true, short = () => null, done }) {
    Object.assign(this, { choices, newTitle, listsAll, short, done });
    this.list = make("ul", { id: `names-${boxes++}`, className: "names", role: "listbox", ariaLabel: label });
    this.text = make("input", {
      type: "text", autocomplete: "off", spellcheck: false, maxLength: 200, role: "combobox", ariaLabel: label,
      placeholder: newTitle ? "Type a name" : "Type to search",
      oninput: () => this.filter(),
      onfocus: () => this.filter(),
      onblur: () => listsAll || this.filter(),
      onkeydown: (event) => this.#press(event),
    });
    this.text.setAttribute("aria-controls", this.list.id);
    this.list.onmousedown = (event) => event.preventDefault(); // The box keeps the focus, and so its list.
    this.hint = make("small", { role: "status" });
    this.element = make("div", { className: "name-box" }, this.text, this.hint, this.list);
    this.filter();
  }

  // Enter takes a match only if it is the one obvious match, and a new name only if there is none.
  filter() {
    const typed = this.text.value.trim().replace(/\s+/g, " ").normalize();
    const meant = this.short(typed);
    const ranked = this.choices().map((one) => ({ ...one, rank: one.id === meant ? 0.5 : rank(one.name, typed) }));
    const found = ranked.filter((one) => one.rank < 4 && (typed || this.listsAll || document.activeElement === this.text)).sort((a, b) => a.rank - b.rank);
    const near = found.filter((one) => one.rank < 3 && one.rank === found[0].rank).length;
    const isNew = this.newTitle && typed && found[0]?.rank !== 0;
    this.#options = found.slice(0, MOST_LISTED);
    const title = `${this.newTitle} “${typed}”`;
    if (isNew) this.#options.splice(near, 0, { id: newId(), name: typed, title, isNew });
    this.#chosen = near === 1 || (!near && isNew) ? 0 : -1;
    const several = near > 1 ? "Several match. Type on, or choose one. " : "";
    this.hint.textContent = several + (isNew && near ? "Shift+Enter makes a new class." : "");
    this.#draw();
  }

  #draw() {
    this.list.replaceChildren(...this.#options.map((option, place) => {
      const properties = { id: `${this.list.id}-${place}`, role: "option", onclick: () => this.done(option) };
      return make("li", { ...properties, ariaSelected: place === this.#chosen }, option.title ?? option.name);
    }));
    this.text.ariaExpanded = this.#options.length > 0;
    this.text.setAttribute("aria-activedescendant", this.list.children[this.#chosen]?.id ?? "");
  }

  #press(event) {
    const [step, count] = [{ ArrowDown: 1, ArrowUp: -1 }[event.key], this.#options.length];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    event.stopPropagation();
    if (!step) {
      const option = (event.shiftKey && this.#options.find(({ isNew }) => isNew)) || this.#options[this.#chosen];
      if (option && !event.repeat) this.done(option);
    } else if (count) {
      this.#chosen = (Math.max(this.#chosen, step < 0 ? 0 : -1) + step + count) % count;
      this.#draw();
      this.list.children[this.#chosen].scrollIntoView({ block: "nearest" });
    }
  }
}
