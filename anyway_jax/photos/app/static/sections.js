// The pile divided into classes, their second groups, and groups of unknown photos.

import { percent } from "./dom.js";
import { store } from "./store.js";

const SURE = 0.9e6;

// A section's `id` outlasts a change of its name. `of` is its class.
export function sections() {
  const { names, label, group, group_numbers: numbers, model, best, isUnknown, gone } = store.now;
  const own = new Map([...names].map(([id, name]) => [id, { kind: "class", id, of: id, name, rows: [] }]));
  const others = new Map();
  const add = (row, id, section) => (others.get(id) ?? others.set(id, { id, rows: [], ...section }).get(id)).rows.push(row);
  for (let row = 0; row < store.pile.in_pile; row++) {
    if (gone.has(row)) continue;
    const [of, part] = [label[row] ?? best(row), model?.second_groups[row]];
    if (isUnknown(row)) add(row, `group ${group[row]}`, { kind: "group", name: groupName(numbers[group[row]]) });
    else if (label[row] || part === undefined) own.get(of).rows.push(row);
    else add(row, `second ${of} ${part}`, { kind: "second", of, name: `${names.get(of)}: second group` });
  }
  const rest = [...others.values()].sort((a, b) => b.rows.length - a.rows.length);
  return [
    ...[...own.values()].flatMap((section) => [section, ...rest.filter(({ of }) => of === section.id)]),
    ...rest.filter(({ kind }) => kind === "group"),
  ];
}

// The number is that of its folder, which the server gives once it has sorted the photos anew.
const groupName = (number) => (number === undefined ? "New group" : `Group ${number}`);

// The least certain first. In a group, the least typical.
export function inOrder({ kind, rows }) {
  const { label, model } = store.now;
  const { typicality } = store.pile;
  if (kind === "group" || !model) return [...rows].sort((a, b) => typicality[a] - typicality[b]);
  const doubt = (row) => (!label[row] ? Math.min(model.confidence[row], 0.995e6) : looksOther(row) ? 0 : 2e6);
  return [...rows].sort((a, b) => doubt(a) - doubt(b) || model.familiarity[a] - model.familiarity[b]);
}

function looksOther(row) {
  const { label, model, best, numbered } = store.now;
  const saved = numbered(store.saved.label[row]) === label[row];
  return saved && best(row) && best(row) !== label[row] && model.confidence[row] >= SURE;
}

// A photo's caption, and its style.
export function caption(row) {
  const { names, label, model, best, numbered, isUnknown } = store.now;
  if (label[row]) return looksOther(row) ? [`✓ but like ${names.get(best(row))}`, "doubt"] : ["✓ your label", "yours"];
  if (!best(row)) return ["", ""];
  if (isUnknown(row)) return [`nearest: ${names.get(best(row))}`, ""];
  const [sure, second] = [percent(model.confidence[row] / 1e6), names.get(numbered(model.second[row]))];
  return model.confidence[row] < SURE && second ? [`${sure}, or ${second}`, "doubt"] : [sure, ""];
}
