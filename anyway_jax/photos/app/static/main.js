// The frame around the views: switching between them, the keys, undo, and the status.

import * as check from "./check.js";
import { closer, open } from "./dialogs.js";
import { button, byId, make, number, photos as countPhotos, redraw } from "./dom.js";
import * as finish from "./finish.js";
import { nextStep } from "./guide.js";
import * as photos from "./photos.js";
import * as questions from "./questions.js";
import { act, start, store } from "./store.js";

const views = { questions, photos, check, finish };
const names = Object.keys(views);
const tabs = [...document.querySelectorAll("[data-view]")];
let shown = null;

function draw() {
  const { pile, embedded, now, pending, stopped, refused, said } = store;
  for (const tab of tabs) {
    tab.ariaCurrent = tab.dataset.view === shown ? "page" : null;
    Object.assign(byId(tab.dataset.view), { hidden: tab.dataset.view !== shown, inert: Boolean(stopped) });
  }
  const labelled = now.label.filter((label, row) => label && row < pile.in_pile).length;
  const arriving = embedded ? `. Embedding the rest: ${embedded.map(number).join(" of ")}` : "";
  byId("counts").textContent = `${countPhotos(pile.in_pile)}, ${number(labelled)} labelled${arriving}`;
  Object.assign(byId("left-out"), { hidden: !pile.skipped.length, textContent: `${number(pile.skipped.length)} left out` });
  byId("status").textContent = stopped ? (pending.length ? "Not saved" : "Stopped") : pending.length ? "Saving…" : "Saved";
  byId("status").classList.toggle("waiting", Boolean(stopped || pending.length));
  Object.assign(byId("said"), { textContent: stopped ? "" : said, title: said });
  Object.assign(byId("undo"), { disabled: !now.undo.length || stopped, title: now.undo[0]?.words ?? "" });
  const [next, title, reason] = nextStep();
  byId("guide").hidden = stopped;
  byId("guide-text").textContent = reason;
  Object.assign(byId("guide-go"), { textContent: title, hidden: next === shown, onclick: () => go(next) });
  drawTrouble(stopped ? [stopped] : refused, stopped ? pending.map(({ words }) => words) : []);
  views[shown].draw();
}

function drawTrouble(reasons, unsaved) {
  if (store.stopped) closeDialogs();
  byId("error").hidden = !reasons.length;
  const count = unsaved.length === 1 ? "this 1 action" : `these ${unsaved.length} actions`;
  const loss = unsaved.length ? `If you start again, repeat ${count}:` : "All that you did before is saved.";
  redraw(byId("error"), [reasons, unsaved], () => [
    ...reasons.map((reason) => make("p", {}, reason)),
    store.stopped && make("p", {}, `The page takes no answers meanwhile. ${loss}`),
    !store.stopped && button({ title: "OK", run: dismiss }),
    unsaved.length > 0 && make("ul", {}, ...unsaved.map((words) => make("li", {}, words))),
  ]);
}

function dismiss() {
  store.refused = [];
  draw();
}

function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
}

function go(name) {
  if (name !== shown) history.pushState(null, "", `#${name}`);
  show();
}

function show() {
  if (!names.includes(location.hash.slice(1))) history.replaceState(null, "", `#${nextStep()[0]}`);
  shown = location.hash.slice(1);
  closeDialogs();
  document.activeElement?.blur();
  draw();
  views[shown].enter?.();
}

// It goes to where the action was taken, so that nothing is taken back unseen.
function undo() {
  const [step] = store.now.undo;
  if (!step || store.stopped) return;
  const name = step.do === "check" ? "check" : ({ question: "questions", check: "check" }[step.in] ?? "photos");
  act({ do: "undo", of: step.id }, `Undone: ${step.words}`);
  go(name);
  if (step.rows?.length) views[name].reveal(step.rows[0]);
  draw();
}

function press(event) {
  const { target } = event;
  const isAltGr = event.ctrlKey && event.altKey;
  const control = (event.ctrlKey || event.metaKey) && !isAltGr;
  const isAlt = event.altKey && !isAltGr;
  // With Option, a Mac gives another character than the one on the key.
  const name = isAlt && !/^[a-z]$/i.test(event.key) ? event.code.replace("Key", "") : event.key;
  const key = (control ? "Ctrl+" : "") + (isAlt ? "Alt+" : "") + name.replace(/^[a-z]$/, (letter) => letter.toUpperCase());
  if (store.stopped || document.querySelector("dialog[open]")) return;
  if (key === "Escape" && target.role === "combobox") {
    target.value = "";
    target.oninput();
    return target.blur();
  }
  const isTyping = target.type === "text" && (key !== "Ctrl+Z" || target.value || target.role !== "combobox");
  if (isTyping || (isAlt && !/^Alt\+[A-Z]$/.test(key))) return;
  // A key that is held down must not answer question after question.
  const moves = shown === "photos" && /^(Arrow|Page|Alt\+[JK]$)/.test(key);
  if (event.repeat && !moves && key !== "Tab") return event.preventDefault();
  if (target.matches("button, input, summary") && [" ", "Enter"].includes(key)) return;
  const step = names.find((one) => key === `Alt+${one[0].toUpperCase()}`);
  if (step) go(step);
  else if (key === "?") byId("help").showModal();
  else if (key === "Ctrl+Z") undo();
  else if (!views[shown].press(event, key)) return;
  event.preventDefault();
}

// One gesture does one thing: a double click is a click, and leaves no button for Enter to repeat.
function click(event) {
  if (event.detail > 1 && !event.target.closest(".tile, input, #undo")) {
    event.stopPropagation();
    event.preventDefault();
  }
  if (event.detail) event.target.closest("button")?.blur();
}

try {
  await start();
  for (const tab of tabs) tab.onclick = () => go(tab.dataset.view);
  byId("undo").onclick = undo;
  byId("show-help").onclick = () => byId("help").showModal();
  byId("check-skip").onclick = () => go("finish");
  byId("left-out").onclick = () => open("Files that are left out", [], make("pre", { tabIndex: 0 }, store.pile.skipped.join("\n")), closer("Close"));
  document.title = `${store.pile.model}: sort photos`;
  addEventListener("keydown", press);
  addEventListener("click", click, { capture: true });
  addEventListener("popstate", show);
  finish.fill();
  store.onChange = draw;
  show();
} catch (error) {
  Object.assign(byId("error"), { textContent: error.message, hidden: false });
  throw error;
}
