// The view that shows what would be written, and then writes it.

import { byId, make, number } from "./dom.js";
import { call, callSaved, store } from "./store.js";

const [form, MOST_LINES] = [byId("outputs"), 5000];
const fields = [...form.querySelectorAll("input")];
const property = (field) => (field.type === "checkbox" ? "checked" : "value");
const settings = () => Object.fromEntries(fields.map((field) => [field.name, field[property(field)]]));
let plan = null; // The one on show, with the revision of the sorting that it is for.
let written = null; // The sorting that the message of the last writing is about, and whether all went well.

function sorting() {
  const { names, label, rate, group } = store.now;
  return JSON.stringify([[...names], label, rate, group]);
}

export const isWritten = () => written?.complete && written.sorting === sorting();

export function fill() {
  const chosen = store.saved.outputs ?? store.pile.outputs;
  for (const field of fields) field[property(field)] = chosen[field.name] ?? "";
}

// A list of any length, folded, and filled when it is opened.
function folded(title, lines) {
  const more = lines.length > MOST_LINES ? [`And ${number(lines.length - MOST_LINES)} more.`] : [];
  const list = make("pre");
  const ontoggle = () => (list.textContent = [...lines.slice(0, MOST_LINES), ...more].join("\n"));
  return make("details", { ontoggle }, make("summary", {}, `${title} (${number(lines.length)})`), list);
}

async function working(text, work) {
  [plan, written, byId("written").textContent, byId("settings").disabled] = [null, null, text, true];
  draw();
  byId("written").textContent = await work().catch((error) => `Not done. ${error.message}`);
  byId("settings").disabled = false;
  store.onChange();
  byId(plan ? "write" : "written").scrollIntoView({ block: "nearest" });
}

form.oninput = () => {
  [plan, written, byId("written").textContent] = [null, null, ""];
  store.onChange();
};

form.onsubmit = (event) => {
  event.preventDefault();
  working("Looking at the files…", async () => {
    plan = { ...(await callSaved("plan", settings())), revision: store.saved.revision };
    const folders = Object.entries(plan.folders).map(([name, count]) => `${name}: ${number(count)}`);
    byId("plan-lines").replaceChildren(
      ...plan.summary.map((line) => make("p", {}, line)),
      ...(folders.length ? [folded("Folders", folders)] : []),
      ...plan.sections.map(({ title, lines }) => folded(title, lines)),
    );
    return "";
  });
};

byId("write").onclick = () => {
  const [request, shown] = [{ ...settings(), plan: plan.id }, sorting()];
  working("Writing…", async () => {
    let isWriting = true;
    const timer = setInterval(async () => {
      const [done, total] = await call("progress").catch(() => [0, 0]);
      if (total && isWriting) byId("written").textContent = `Writing… ${number(done)} of ${number(total)}`;
    }, 500);
    const { lines, complete } = await callSaved("finish", request).finally(() => {
      isWriting = false;
      clearInterval(timer);
    });
    written = { sorting: shown, complete };
    return [complete ? "Done." : "Some files were not written.", ...lines].join("\n");
  });
};

export function draw() {
  if (plan && (store.pending.length || plan.revision !== store.saved.revision)) {
    [plan, byId("written").textContent] = [null, "The sorting has changed. Show the plan again."];
  }
  if (written && written.sorting !== sorting()) {
    [written, byId("written").textContent] = [null, "The sorting has changed since it was written. Show the plan again."];
  }
  byId("plan").hidden = !plan;
  byId("show-plan").classList.toggle("main", !plan);
}

export const press = () => false;
