// One photo beside the likely classes and a name box, as the questions and the check show it.

import { view } from "./dialogs.js";
import { button, make, redraw } from "./dom.js";
import { NameBox, startsName } from "./naming.js";
import { act, catchUp, classes, examplesOf, fileName, photoAddress, say, store } from "./store.js";

const DOUBLE_CLICK_MS = 300; // Not every browser counts a click on a new button as the second of two.

// Where classes are called by numbers, a number is a name.
const hasNumbers = () => !classes().some(({ name }) => /^\d+$/.test(name));

export class Asking {
  row = null;
  #offered = [];
  #isAgain = false;
  #timer = null; // While it runs, the buttons take no click.
  #unreadable = new Set();

  // `source` tells the server in which view an answer was given.
  constructor(element, source) {
    Object.assign(this, { element, source });
    const done = (option) => this.#answer(option);
    const short = (typed) => hasNumbers() && /^[1-4]$/.test(typed) && this.#offered[typed - 1];
    this.box = new NameBox({ label: "Its class", choices: classes, newTitle: "New class", listsAll: false, short, done });
    this.box.text.placeholder = "A name or number, then Enter";
    this.reason = make("small");
    this.frame = make("div", { className: "frame" });
    this.answers = make("div", { className: "answers" });
    const skip = button({ title: "Skip", key: "→", run: () => this.#skip() });
    element.append(
      make("div", { className: "title" }, make("h1", {}, "What is this?"), this.reason),
      this.frame,
      make("div", { className: "choices" }, make("div", { className: "naming" }, this.box.element, skip), this.answers),
    );
  }

  // After an undo, the photo comes back before the server has confirmed it.
  again(row) {
    this.#show(row, "Here it is again.");
    this.#isAgain = true;
  }

  // A question and its numbered answers stay as they are until it is answered, or `stands` no more.
  draw(rows, stands, reason) {
    const { names, model, numbered, actions, gone } = store.now;
    const passed = new Set(actions.filter((action) => action.in === this.source).flatMap(({ rows }) => rows));
    const isOpen = (row) => stands(row) && !passed.has(row) && !gone.has(row) && !this.#unreadable.has(row);
    const open = rows.filter(isOpen);
    if (!store.pending.length) this.#isAgain = false;
    if (!this.#isAgain && (this.row === null || !isOpen(this.row))) {
      this.#show(open[0] ?? null, open.length ? reason(open[0], open.length) : "");
    }
    this.element.hidden = this.row === null;
    const likely = (model?.likely[this.row] ?? []).map(numbered);
    const ids = new Set([...this.#offered, ...likely, ...actions.map((action) => action.class), ...names.keys()]);
    // A class that has gone leaves its place empty, so that the others keep their numbers.
    this.#offered = [...ids].filter((id) => names.has(id) || this.#offered.includes(id)).slice(0, 4);
    const offers = this.#offered.map((id) => names.has(id) && { id, name: names.get(id), rows: examplesOf(id, 6) });
    redraw(this.answers, [offers, hasNumbers(), this.#isSeen, this.#timer], () => offers.map((offer, place) => offer && this.#button(offer, place)));
    for (const next of open.slice(0, 3)) new Image().src = photoAddress(next, "medium");
  }

  // Every character goes to the name box, since any may start a name. Only Enter answers.
  press(event, key) {
    if (this.row === null) return false;
    if (key === "ArrowRight") this.#skip();
    else if (key === "ArrowUp") view(this.row);
    else {
      if (startsName(key)) this.box.text.focus();
      return false;
    }
    return true;
  }

  get #isSeen() {
    return this.frame.firstChild?.naturalWidth > 0;
  }

  #show(row, reason) {
    [this.row, this.#offered, this.reason.textContent, this.box.text.value] = [row, [], reason, ""];
    this.box.filter();
    if (this.element.contains(document.activeElement)) document.activeElement.blur();
    if (row === null) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#timer = null;
      store.onChange();
    }, DOUBLE_CLICK_MS);
    const onerror = async () => {
      await catchUp();
      if (store.stopped) return;
      this.#unreadable.add(row);
      say(`${fileName(row)} can no longer be read, and is passed over.`);
    };
    const properties = { className: "asked", alt: fileName(row), title: fileName(row), onclick: () => view(row) };
    this.frame.replaceChildren(make("img", { ...properties, onload: store.onChange, onerror, src: photoAddress(row, "medium") }));
    this.element.closest("main").scrollTop = 0;
  }

  #button({ id, name, rows }, place) {
    const small = (row) => make("img", { src: photoAddress(row, "small"), alt: "" });
    return make(
      "button",
      { className: "answer", title: name, disabled: !this.#isSeen || this.#timer !== null, onclick: () => this.#answer({ id, name }) },
      hasNumbers() && make("kbd", {}, String(place + 1)), " ", make("bdi", {}, name),
      make("div", { className: "examples" }, ...rows.map(small)),
    );
  }

  #answer({ id, name, isNew }) {
    if (!this.#isSeen) return say("That photo has not arrived yet, so it got no label.");
    this.#act({ do: "label", class: id, name }, `Labelled ${fileName(this.row)} as ${isNew ? "the new class " : ""}${name}.`);
  }

  #skip() {
    this.#act({ do: "skip" }, `Skipped ${fileName(this.row)}.`);
  }

  #act(action, words) {
    this.#isAgain = false;
    act({ ...action, rows: [this.row], in: this.source }, words);
  }
}
