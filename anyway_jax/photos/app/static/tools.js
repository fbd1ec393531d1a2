// What can be done with a section of the photos. Each tool acts on the photos that were on show.

import { confirm, pick } from "./dialogs.js";
import { number, photos } from "./dom.js";
import { act, classes, fileName, store } from "./store.js";

const these = (rows) => (rows.length === 1 ? fileName(rows[0]) : photos(rows.length));
const taken = (name) => (classes().some((one) => one.name === name) ? "A class has that name. To make them one, merge them." : "");

// `others` are all the other sections, and `goTo` opens one by its id.
export function toolsFor(section, others, grid, goTo) {
  const { kind, of, name, rows } = section;
  const [isClass, isGroup, some, chosen] = [kind === "class", kind === "group", grid.selected.size, grid.chosen];
  const own = { id: of, name: store.now.names.get(of) };
  const open = rows.filter((row) => !store.now.label[row]);
  const mine = chosen.filter((row) => store.now.label[row]);
  const alike = others.filter((other) => other.kind === kind);

  function label(which, to) {
    grid.leave(which);
    act({ do: "label", rows: which, class: to.id, name: to.name }, `Labelled ${these(which)} as ${to.isNew ? "the new class " : ""}${to.name}.`);
  }

  function unlabel() {
    grid.select([]);
    act({ do: "label", rows: mine }, `Took back the label of ${these(mine)}.`);
  }

  function merge(other) {
    const action = isClass ? { do: "merge", class: of, into: other.id } : { do: "join", rows: [other.rows[0], rows[0]] };
    act(action, `Merged ${name} into ${other.name}.`);
    goTo(other.id);
  }

  function split() {
    grid.letGo();
    act({ do: isGroup ? "split" : "part", rows }, `Split ${name} in two.`);
  }

  function remove() {
    grid.letGo();
    act({ do: "remove", class: of }, `Removed the class ${name}.`);
  }

  const move = (which, title) => pick({ title, rows: which, choices: classes(), newTitle: "New class", done: (to) => label(which, to) });
  const accept = () => confirm({
    title: `Label ${photos(open.length)} as ${own.name}?`,
    text: "They become your own labels, and the sorter learns from them. Move the wrong ones out first.",
    rows: open, verb: "Label them", done: () => label(open, own),
  });
  const rename = () => pick({
    title: `Rename ${name}`, text: name, newTitle: "Rename to", objection: taken,
    done: (to) => act({ do: "rename", class: of, name: to.name }, `Renamed ${name} to ${to.name}.`),
  });
  const add = () => pick({
    title: "Add a class", newTitle: "Add", objection: taken,
    done: (added) => act({ do: "add", class: added.id, name: added.name }, `Added the class ${added.name}.`),
  });
  const askToUnlabel = () => confirm({
    title: `Take back the labels of ${photos(mine.length)}?`, text: "They will be sorted like the others.", rows: mine, verb: "Take them back", done: unlabel,
  });
  const askToRemove = () => confirm({
    title: `Remove the class ${name}?`, text: "Its photos lose their labels. No file is changed.", rows: [], verb: "Remove it", done: remove,
  });
  return [
    !isClass && { title: "Name this group", key: "Alt+N", main: !some, run: () => move(rows, `Name these ${photos(rows.length)}`) },
    { title: `Move ${some ? photos(some) : "photo"}`, key: "Alt+M", main: some > 0, disabled: !chosen.length, run: () => move(chosen, `Move ${these(chosen)} to`) },
    !isGroup && { title: some ? `Confirm ${number(some)}` : "Confirm", key: "Alt+Y", disabled: !chosen.length, run: () => label(chosen, own) },
    isClass && { title: "Unlabel", key: "Alt+U", disabled: !mine.length, run: mine.length > 1 ? askToUnlabel : unlabel },
    !isGroup && { title: `Accept all ${number(open.length)}`, key: "Alt+A", disabled: !open.length, run: accept },
    !isClass && { title: "Split", key: "Alt+S", disabled: rows.length < 2, run: split },
    isClass && { title: "Rename", key: "Alt+N", run: rename },
    kind !== "second" && { title: "Merge", key: "Alt+G", disabled: !alike.length, run: () => pick({ title: `Merge ${name} into`, choices: alike, done: merge }) },
    isClass && { title: "Remove class", key: "Alt+X", run: askToRemove },
    { title: "Add class", key: "Alt+D", run: add },
  ].filter(Boolean);
}
