// The view that asks about the photos that would teach most.

import { Asking } from "./asking.js";
import { byId, photos } from "./dom.js";
import { act, store } from "./store.js";

const asking = new Asking(byId("question"), "question");

byId("ask-again").onclick = () => act({ do: "skip", in: "question" }, "Brought the skipped photos back.");

export function draw() {
  const { questions, label, names, skipped } = store.now;
  const reason = (row) => {
    const size = questions.find((one) => one.row === row).stands_for;
    if (size) return `It is typical of ${photos(size)}, none of which has a label.`;
    return names.size > 1 ? "It is a close call between classes." : "";
  };
  asking.draw(questions.map(({ row }) => row), (row) => !label[row] && !skipped.includes(row), reason);
  const done = skipped.length ? `Only the ${photos(skipped.length)} that you skipped are left.` : "Every photo has a label.";
  byId("no-question").hidden = asking.row !== null;
  byId("no-question").firstElementChild.textContent = store.pending.length ? "Choosing the next question…" : done;
  byId("ask-again").hidden = !skipped.length || store.pending.length > 0;
}

export const reveal = (row) => asking.again(row);
export const press = (event, key) => asking.press(event, key);
