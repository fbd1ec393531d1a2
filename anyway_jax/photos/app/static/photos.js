// The view of all photos, by class and by group.

import { pick, pickClass, view } from "./dialogs.js";
import { button, byId, make, number, percent, photoAddress, photos, redraw } from "./dom.js";
import { Grid } from "./grid.js";
import { caption, inOrder, sections } from "./sections.js";
import { act, examplesOf, fileName, refresh, store } from "./store.js";

const NOTES = {
  class: "the least certain first",
  second: "apart from the labelled ones. They may be another class",
  group: "unknown, the least typical first",
};

const grid = new Grid({ caption, onSelect: drawTools, onOpen: (row) => view(row, (by) => grid.step(by)) });
const slider = byId("rate");
let all = [];
let current = null;
let wanted = null; // The id of the section to show, once it exists.

// While someone works through a section, a new sorting does not reshuffle it under their hands.
function steadyOrder(section) {
  const fresh = inOrder(section);
  if (section.id !== current?.id || store.previewRate !== null) return fresh;
  const [present, old] = [new Set(fresh), new Set(grid.rows)];
  return [...grid.rows.filter((row) => present.has(row)), ...fresh.filter((row) => !old.has(row))];
}

export function draw() {
  const before = all.filter(({ kind }) => kind === current?.kind).findIndex(({ id }) => id === current.id);
  all = sections();
  const alike = all.filter(({ kind }) => kind === current?.kind);
  const find = (id) => all.find((section) => section.id === id);
  const section = find(wanted) ?? find(current?.id) ?? alike[Math.min(before, alike.length - 1)] ?? all[0];
  if (section.id === wanted || !store.pending.length) wanted = null;
  const rows = steadyOrder(section);
  const isAnother = section.id !== current?.id;
  current = section;
  grid.show(rows, isAnother);
  byId("section-title").textContent = section.name + (section.kind === "second" ? ": second group" : "");
  byId("section-note").textContent = `${photos(rows.length)}, ${NOTES[section.kind]}`;
  drawSections();
  drawExamples();
  drawTools();
  drawThreshold();
  if (isAnother) byId("sections").querySelector("[aria-current]").scrollIntoView({ block: "nearest", inline: "nearest" });
}

export function enter() {
  grid.frame.focus();
}

function open(section) {
  if (!section) return;
  if (section.id === current.id) current = null; // Opening it again sorts it afresh.
  wanted = section.id;
  draw();
  enter();
}

function drawSections() {
  const entry = (section) => make(
    "button",
    {
      className: section.kind,
      tabIndex: section === current ? 0 : -1,
      ariaCurrent: section === current ? "true" : null,
      onclick: () => open(section),
    },
    make("bdi", {}, section.kind === "second" ? "second group" : section.name),
    make("small", {}, number(section.rows.length)),
  );
  const list = (title, entries) => (entries.length ? [make("h2", {}, title), ...entries.map(entry)] : []);
  redraw(byId("sections"), [current.id, all.map(({ id, rows }) => [id, rows.length])], () => [
    ...list("Classes", all.filter(({ kind }) => kind !== "group")),
    ...list(store.now.model ? "Unknown groups" : "Groups to name", all.filter(({ kind }) => kind === "group")),
  ]);
}

function drawExamples() {
  const rows = current.label < 0 ? [] : examplesOf(current.label, 8);
  byId("examples").hidden = !rows.length;
  redraw(byId("examples"), rows, () => [
    make("small", {}, "Your labels"),
    ...rows.map((row) => make("img", { src: photoAddress(row, "small"), alt: fileName(row), onclick: () => view(row) })),
  ]);
}

function label(rows, name) {
  grid.selected.clear();
  if (rows.length) act({ do: "label", rows, name });
}

function moveTo(rows, title = `Move ${photos(rows.length)} to`) {
  pickClass(title, (name) => label(rows, name));
}

function rename(name) {
  const names = store.now.classes.filter((other) => other !== name);
  pick({
    title: `Rename ${name}, or merge it into`,
    names,
    newTitle: "Rename to",
    done(to) {
      wanted = `class ${to}`;
      act({ do: "rename", name, to });
    },
  });
}

function mergeGroups(section, others) {
  pick({
    title: `Merge ${section.name} into`,
    names: others.map(({ name }) => name),
    done(name) {
      const other = others.find((one) => one.name === name);
      wanted = other.id;
      act({ do: "merge", rows: [other.rows[0], section.rows[0]] });
    },
  });
}

function tools() {
  const section = current;
  const { kind, name, rows } = section;
  const [isGroup, some] = [kind === "group", grid.selected.size];
  const open = rows.filter((row) => store.now.label[row] < 0);
  const others = all.filter((other) => other.kind === "group" && other !== section);
  const these = some ? photos(some) : "photo";
  const addClass = () => pick({ title: "Add a class", names: [], newTitle: "Add", done: (added) => act({ do: "add", name: added }) });
  return [
    kind !== "class" && { title: "Name this group", key: "N", main: !some, run: () => moveTo(rows, `Name these ${photos(rows.length)}`) },
    { title: `Move ${these}`, key: "M", main: some > 0, disabled: !rows.length, run: () => moveTo(grid.chosen) },
    !isGroup && { title: "Confirm", key: "Y", disabled: !rows.length, run: confirm },
    kind === "class" && { title: "Unlabel", key: "U", disabled: open.length === rows.length, run: () => label(grid.chosen, null) },
    !isGroup && { title: `Accept all ${number(open.length)}`, key: "A", disabled: !open.length, run: () => label(open, name) },
    isGroup && { title: "Split", key: "S", disabled: rows.length < 2, run: () => act({ do: "split", rows: rows.slice(0, 1) }) },
    isGroup && { title: "Merge", key: "G", disabled: !others.length, run: () => mergeGroups(section, others) },
    kind === "class" && { title: "Rename or merge", key: "N", run: () => rename(name) },
    kind === "class" && { title: "Remove class", key: "X", run: () => act({ do: "remove", name }) },
    { title: "Add class", key: "D", run: addClass },
  ].filter(Boolean);
}

function confirm() {
  const rows = grid.chosen;
  if (!grid.selected.size) grid.step(1);
  label(rows, current.name);
}

function drawTools() {
  const listed = tools();
  const click = (tool) => () => {
    enter();
    tools().find(({ key }) => key === tool.key).run();
  };
  redraw(byId("tools"), listed, () => listed.map((tool) => button({ ...tool, run: click(tool) })));
}

function drawThreshold() {
  const { model, rate } = store.now;
  const unknown = all.reduce((sum, { kind, rows }) => sum + (kind === "group" ? rows.length : 0), 0);
  byId("threshold").hidden = !model;
  slider.value = Math.round(100 * rate);
  const cost = model?.guessed ? "With so few labels, the threshold is a guess." : `About ${percent(rate)} of known photos are among them.`;
  byId("rate-effect").textContent = `${photos(unknown)} unknown. ${cost}`;
}

slider.oninput = () => {
  store.previewRate = slider.value / 100;
  refresh();
};
slider.onchange = () => {
  store.previewRate = null;
  act({ do: "rate", rate: slider.value / 100 });
};

export function press(event, key) {
  const tool = tools().find((one) => one.key === key && !one.disabled);
  const turn = { J: 1, K: -1 }[key];
  const nudge = store.now.model && { "+": 1, "=": 1, "-": -1 }[key];
  if (tool) tool.run();
  else if (turn) open(all[all.indexOf(current) + turn]);
  else if (key === "Ctrl+A") grid.select(grid.rows);
  else if (nudge) {
    slider.stepUp(nudge);
    slider.onchange();
  } else return event.target !== slider && grid.press(event);
  return true;
}
