// The pile divided into classes, their second groups, and groups of unknown photos.

import { percent } from "./dom.js";
import { store } from "./store.js";

const SURE = 0.9e6;

export function sections() {
  const { classes, label, group, model, isUnknown } = store.now;
  const of = (kind, name, number) => ({ kind, id: `${kind} ${name}`, name, label: number, rows: [] });
  const own = classes.map((name, number) => of("class", name, number));
  const second = classes.map((name, number) => of("second", name, number));
  const [apart, groups] = [new Set(model?.second_groups), new Map()];
  for (let row = 0; row < store.pile.in_pile; row++) {
    if (label[row] >= 0) own[label[row]].rows.push(row);
    else if (!isUnknown(row)) (apart.has(row) ? second : own)[model.best[row]].rows.push(row);
    else {
      if (!groups.has(group[row])) groups.set(group[row], of("group", `Group ${group[row] + 1}`, -1));
      groups.get(group[row]).rows.push(row);
    }
  }
  return [
    ...own.flatMap((section, number) => (second[number].rows.length ? [section, second[number]] : [section])),
    ...[...groups.values()].sort((a, b) => b.rows.length - a.rows.length),
  ];
}

// The least certain first. In a group, the least typical.
export function inOrder({ kind, rows }) {
  const { label, model } = store.now;
  const { typicality } = store.pile;
  if (kind === "group" || !model) return [...rows].sort((a, b) => typicality[a] - typicality[b]);
  const doubt = (row) => (label[row] < 0 ? Math.min(model.confidence[row], 0.995e6) : looksOther(row) ? 0 : 2e6);
  return [...rows].sort((a, b) => doubt(a) - doubt(b) || model.familiarity[a] - model.familiarity[b]);
}

function looksOther(row) {
  const { label, model } = store.now;
  const saved = store.saved.label[row] === label[row];
  return saved && model && model.best[row] !== label[row] && model.confidence[row] >= SURE;
}

// A photo's caption, and its style.
export function caption(row) {
  const { classes, label, model, isUnknown } = store.now;
  if (label[row] >= 0) {
    return looksOther(row) ? [`✓ but like ${classes[model.best[row]]}`, "doubt"] : ["✓ your label", "yours"];
  }
  if (!model) return ["", ""];
  if (isUnknown(row)) return [`nearest: ${classes[model.best[row]]}`, ""];
  const sure = percent(model.confidence[row] / 1e6);
  return model.confidence[row] < SURE ? [`${sure}, or ${classes[model.second[row]]}`, "doubt"] : [sure, ""];
}
