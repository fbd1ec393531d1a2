// The view that measures the sorting on a random sample.

import { Asking } from "./asking.js";
import { byId, percent, photos } from "./dom.js";
import { act, store } from "./store.js";

const asking = new Asking(byId("check-question"), "check");
const starts = [...document.querySelectorAll("[data-size]")];

for (const start of starts) {
  start.onclick = () => {
    start.blur();
    act({ do: "check", size: Number(start.dataset.size) }, "Started a check.");
  };
}
byId("check-cancel").onclick = () => act({ do: "check" }, "Cancelled the check. The labels that you gave in it stay.");

export function figure({ answered, right, skipped, interval }) {
  if (!answered) return "";
  const range = `95% interval ${percent(interval[0])} to ${percent(interval[1])}`;
  const doubt = skipped ? `, allowing for the ${photos(skipped)} that you skipped` : "";
  return `${right} of ${answered} were sorted right: ${percent(right / answered)} (${range}${doubt}).`;
}

function resultOf(round) {
  const { among, answered, rows, stale } = round;
  if (stale.length) return `Out of date, since ${stale.join(" and ")}. ${answered ? "Before that, " : ""}${figure(round)}`;
  if (rows.length) return answered ? `So far, ${figure(round)}` : "Label each photo of this random sample.";
  return answered ? `${figure(round)} That holds for the ${photos(among)} that had no label.` : "No photo was answered.";
}

export function draw() {
  const { check, model, actions } = store.now;
  const isChanging = actions.some((action) => action.do === "check");
  const round = isChanging ? null : check;
  const rows = round?.rows ?? [];
  const size = round && rows.length + round.answered + round.skipped;
  asking.draw(rows, (row) => rows.includes(row), (row, left) => `Photo ${size - left + 1} of ${size}`);
  const idle = isChanging ? "One moment…" : store.pile.waiting ? "More photos are on their way." : model ? "" : "Name some classes first.";
  byId("check-result").textContent = round ? resultOf(round) : idle;
  byId("check-result").classList.toggle("stale", round?.stale.length > 0);
  byId("check-summary").classList.toggle("running", rows.length > 0 || asking.row !== null);
  for (const start of starts) start.disabled = !model || isChanging || store.pile.waiting > 0;
}

export const reveal = (row) => asking.again(row);
export const press = (event, key) => asking.press(event, key);
