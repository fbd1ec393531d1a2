// One photo beside the likely classes: the views of the questions and of the check.

import { pickClass, view } from "./dialogs.js";
import { button, byId, make, number, percent, photoAddress, photos, redraw } from "./dom.js";
import { act, examplesOf, fileName, store } from "./store.js";

class Asking {
  row = null;
  names = [];
  skipped = new Set();

  constructor(element, canSkip) {
    Object.assign(this, { element, canSkip });
  }

  // A question and its numbered answers stay as they are until it is answered.
  draw(rows, reason, whenDone) {
    const { classes, label, model } = store.now;
    const open = rows.filter((row) => label[row] < 0 && !this.skipped.has(row));
    const stands = this.row !== null && label[this.row] < 0 && !this.skipped.has(this.row);
    if (!stands || (!this.canSkip && this.row !== open[0])) {
      [this.row, this.names] = [open[0] ?? null, []];
      this.reason = this.row === null ? "" : reason(this.row);
    }
    const likely = (model?.likely[this.row] ?? []).map((one) => classes[one]);
    const recent = store.pending.map(({ name }) => name);
    const names = new Set([...this.names, ...likely, ...recent, ...classes]);
    this.names = [...names].filter((name) => classes.includes(name)).slice(0, 4);
    const examples = this.names.map((name) => examplesOf(classes.indexOf(name), 6));
    const content = [this.row, this.names, examples, whenDone];
    redraw(this.element, content, () => [this.row === null ? make("p", {}, whenDone) : this.#question(examples)]);
    for (const next of open.slice(0, 3)) new Image().src = photoAddress(next, "medium");
  }

  #question(examples) {
    const { row } = this;
    const small = (one) => make("img", { src: photoAddress(one, "small"), alt: "" });
    const answers = this.names.map((name, place) => make(
      "button",
      { className: "answer", onclick: () => this.#answer(row, name) },
      make("kbd", {}, String(place + 1)), " ", make("bdi", {}, name),
      make("div", { className: "examples" }, ...examples[place].map(small)),
    ));
    return make(
      "div",
      { className: "asking" },
      make("div", { className: "title" }, make("h1", {}, "What is this?"), make("small", {}, this.reason)),
      make("img", { className: "asked", src: photoAddress(row, "medium"), alt: fileName(row), onclick: () => view(row) }),
      make("div", { className: "answers" }, ...answers, make("div", { className: "buttons" }, ...this.#tools().map(button))),
    );
  }

  #tools() {
    const { row } = this;
    const other = () => pickClass("What is this?", (name) => this.#answer(row, name));
    const skip = () => {
      this.skipped.add(row);
      store.onChange();
    };
    const title = this.names.length ? "Another class, or a new one" : "Name it";
    return [{ title, key: "N", run: other, main: true }, ...(this.canSkip ? [{ title: "Skip", key: "S", run: skip }] : [])];
  }

  #answer(row, name) {
    act({ do: "label", rows: [row], name });
  }

  press(key) {
    if (this.row === null) return false;
    const tool = this.#tools().find((one) => one.key === key);
    if (tool) tool.run();
    else if (key === "Enter") view(this.row);
    else if (/^[1-4]$/.test(key) && this.names[key - 1]) this.#answer(this.row, this.names[key - 1]);
    else return false;
    return true;
  }
}

const [asked, checked] = [new Asking(byId("question"), true), new Asking(byId("check-question"), false)];

export const questions = {
  draw() {
    const listed = store.now.questions;
    const reason = (row) => {
      const size = listed.find((one) => one.row === row).stands_for;
      if (size) return `It is typical of ${photos(size)}, none of which has a label.`;
      return store.now.classes.length > 1 ? "It is a close call between classes." : "";
    };
    const whenDone = store.pending.length ? "Choosing the next question…" : "There is nothing more to ask.";
    asked.draw(listed.map(({ row }) => row), reason, whenDone);
  },
  enter: () => asked.skipped.clear(),
  press: (event, key) => asked.press(key),
};

function resultOf({ size, among, answered, right, interval, later_labels: later }) {
  if (!answered) return `A random sample of ${photos(size)}.`;
  const range = `95% interval ${percent(interval[0])} to ${percent(interval[1])}`;
  const figure = `${right} of ${answered} were sorted right: ${percent(right / answered)} (${range}).`;
  if (answered < size) return `So far, ${figure}`;
  const since = later ? ` You have given ${number(later)} more labels since.` : "";
  return `${figure} They were drawn from ${photos(among)} without a label.${since}`;
}

const startButtons = [...byId("check-start").children];
for (const start of startButtons) start.onclick = () => act({ do: "check", size: Number(start.dataset.size) });

export const check = {
  draw() {
    const { check: round, model, label } = store.now;
    const left = () => round.rows.filter((row) => label[row] < 0).length;
    byId("check-result").textContent = round ? resultOf(round) : model ? "" : "Name some classes first.";
    byId("check-summary").classList.toggle("running", round?.rows.length > 0);
    for (const start of startButtons) start.disabled = !model || store.pending.length > 0;
    checked.draw(round?.rows ?? [], () => `Photo ${round.size - left() + 1} of ${round.size}`, "");
  },
  enter() {},
  press(event, key) {
    if (key !== "S" || store.now.check?.rows.length) return checked.press(key);
    startButtons[0].click();
    return true;
  },
};
