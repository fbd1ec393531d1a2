// The view of all photos, by class and by group.

import { pick, view } from "./dialogs.js";
import { button, byId, make, number, percent, photos, redraw } from "./dom.js";
import { Grid } from "./grid.js";
import { startsName } from "./naming.js";
import { caption, inOrder, sections } from "./sections.js";
import { act, examplesOf, fileName, photoAddress, refresh, store } from "./store.js";
import { toolsFor } from "./tools.js";

const NOTES = {
  class: "the least certain first",
  second: "apart from the labelled ones. They may be another class",
  group: "unknown, the least typical first",
};
const EMPTY = { kind: "group", id: "", name: "No photos", rows: [] };

const grid = new Grid({
  caption: (row) => (strays.has(row) ? [`now in ${sectionOf(row).name}`, "doubt"] : caption(row)),
  onSelect: drawTools,
  onOpen: (row) => view(row, (by) => grid.step(by)),
});
const slider = byId("rate");
let all = [];
let current = null;
let pile = null; // The one that `all` divides.
let strays = new Set(); // Photos under the cursor or selected, which a new sorting has put elsewhere.
let followed = null; // A photo to stay with after an undo, until the user does something else.

const sectionOf = (row) => all.find(({ rows }) => rows.includes(row));
const tools = () => toolsFor(current, all.filter((other) => other !== current), grid, open);

export function draw() {
  const place = all.filter(({ kind }) => kind === current?.kind).indexOf(current);
  all = sections();
  const alike = all.filter(({ kind }) => kind === current?.kind);
  // A grown pile has other groups under the old numbers, and doubtful photos that must come first.
  const hasGrown = pile !== store.pile;
  const id = hasGrown && current?.kind === "group" ? null : current?.id;
  const same = sectionOf(followed) ?? all.find((one) => one.id === id) ?? sectionOf(grid.cursor);
  pile = store.pile;
  show(same ?? alike[Math.min(place, alike.length - 1)] ?? all.find(({ rows }) => rows.length) ?? all[0] ?? EMPTY, !same || hasGrown);
  if (sectionOf(followed)) grid.goTo(followed);
}

// While someone works through a section, a new sorting does not reshuffle it under their hands.
function show(section, afresh) {
  const [fresh, present] = [inOrder(section), new Set(section.rows)];
  const held = afresh ? [] : [grid.cursor, ...grid.selected];
  strays = new Set(held.filter((row) => row !== null && !present.has(row) && !store.now.gone.has(row)));
  const keepsOrder = !afresh && section.id === current.id && store.previewRate === null;
  const old = keepsOrder ? grid.rows.filter((row) => present.has(row) || strays.has(row)) : strays;
  const isAnother = section.id !== current?.id;
  current = section;
  grid.show([...new Set([...old, ...fresh])], afresh);
  if (isAnother && grid.cursor !== null) grid.goTo(grid.cursor);
  Object.assign(byId("section-title"), { textContent: section.name, title: section.name });
  byId("section-note").textContent = `${photos(fresh.length)}, ${NOTES[section.kind]}`;
  drawSections();
  drawExamples();
  drawTools();
  drawThreshold();
  if (isAnother) byId("sections").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

export const enter = () => grid.frame.focus();

export function reveal(row) {
  grid.letGo();
  followed = row;
}

for (const kind of ["keydown", "pointerdown"]) addEventListener(kind, () => (followed = null), { capture: true });

function open(id) {
  const section = all.find((one) => one.id === id);
  if (section) show(section, true);
  enter();
}

byId("find").onclick = () => {
  const choices = all.map(({ id, name, rows }) => ({ id, name, title: `${name} (${number(rows.length)})` }));
  pick({ title: "Go to a class or group", choices, done: ({ id }) => open(id) });
};

function drawSections() {
  const entry = (section) => make(
    "button",
    {
      className: section.kind,
      title: section.name,
      tabIndex: section === current ? 0 : -1,
      ariaCurrent: section === current ? "true" : null,
      onclick: () => open(section.id),
    },
    make("bdi", {}, section.kind === "second" ? "second group" : section.name),
    make("small", {}, number(section.rows.length)),
  );
  const list = (title, entries) => (entries.length ? [make("h2", {}, title), ...entries.map(entry)] : []);
  redraw(byId("sections"), [current.id, all.map(({ id, name, rows }) => [id, name, rows.length])], () => [
    ...list("Classes", all.filter(({ kind }) => kind !== "group")),
    ...list(store.now.model ? "Unknown groups" : "Groups to name", all.filter(({ kind }) => kind === "group")),
  ]);
}

function drawExamples() {
  const rows = current.of ? examplesOf(current.of, 8) : [];
  byId("examples").hidden = !current.of;
  redraw(byId("examples"), rows, () => [
    make("small", {}, rows.length ? "Your labels" : "No photo has this label yet."),
    ...rows.map((row) => make("img", { src: photoAddress(row, "small"), alt: fileName(row), onclick: () => view(row) })),
  ]);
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
  const cost = model?.guessed ? "With so few labels, the threshold is a guess." : `A photo of a known class has about a ${percent(rate)} chance of being called so.`;
  byId("rate-effect").textContent = `${photos(unknown)} unknown. ${cost}`;
}

slider.oninput = () => {
  store.previewRate = slider.value / 100;
  grid.letGo();
  refresh();
};
slider.onchange = () => {
  const rate = slider.value / 100;
  store.previewRate = null;
  grid.letGo();
  act({ do: "rate", rate }, `Moved the unknown threshold to ${percent(rate)}.`);
};

// No letter is a shortcut without Alt: it starts the name of a class, as it does in a question.
export function press(event, key) {
  const tool = tools().find((one) => one.key === key && !one.disabled);
  const turn = { "Alt+J": 1, "Alt+K": -1 }[key];
  const nudge = store.now.model && { "+": 1, "=": 1, "-": -1 }[key];
  if (tool) tool.run();
  else if (turn) open(all[all.indexOf(current) + turn]?.id);
  else if (key === "/") byId("find").click();
  else if (key === "Ctrl+A") grid.select(current.rows);
  else if (nudge) {
    slider.stepUp(nudge);
    slider.onchange();
  } else if (startsName(key)) {
    tools().find((one) => !one.disabled && (one.main || one.key === "Alt+M"))?.run();
    return false;
  } else return event.target !== slider && grid.press(event);
  return true;
}
