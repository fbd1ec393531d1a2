// What to do next: answer questions until they no longer help, then check, then finish.

import { figure } from "./check.js";
import { number, photos } from "./dom.js";
import { isWritten } from "./finish.js";
import { store } from "./store.js";

// The view to go to, the title of a button that leads there, and the reason.
export function nextStep() {
  const { model, check, settled, recent, questions } = store.now;
  const answers = recent.answers === 1 ? "answer" : `${recent.answers} answers`;
  const effect = recent.answers ? `Your last ${answers} made ${number(recent.moved)} change${recent.moved === 1 ? "" : "s"} to the sorting.` : "";
  const toQuestions = (text) => ["questions", "Go to the questions", text];
  if (!model) return toQuestions("Start by naming a few typical photos. The rest are sorted from those.");
  if (store.pile.waiting) return toQuestions("Go on answering. You can check and finish once all photos have arrived.");
  if (isWritten() && !check?.rows.length) return ["finish", "See what was written", "The results are written. You can close the page."];
  if (check?.rows.length) return ["check", "Go on with the check", `The check has ${photos(check.rows.length)} to go.`];
  if (check?.stale.length) return ["check", "Check again", "The sorting has changed since the check. Check again, or finish."];
  if (check?.answered) return ["finish", "Write the folders", `${figure(check)} If that is enough, finish.`];
  if (!questions.length) return ["finish", "Write the folders", "No question is left."];
  if (settled) return ["check", "Check the sorting", `More answers no longer help. ${effect}`];
  return toQuestions(`Answer until this line says that more answers will not help. ${effect}`);
}
