// What the server has saved, and the answers that are on their way to it.

const POLL_MS = 1500;

export const store = {
  pile: null, // What never changes: the photos' names, and how many are the pile's.
  saved: null, // The server's sorting.
  pending: [], // Actions that the server has not yet confirmed.
  previewRate: null, // The threshold's slider, while it moves.
  offline: false,
  error: "",
  now: null, // `saved`, with the pending answers applied.
  onChange: () => {},
};

let busy = Promise.resolve();

// Requests go one at a time, so that an older sorting never replaces a newer one.
function inTurn(work) {
  const result = busy.then(work);
  busy = result.catch(() => {});
  return result;
}

class Refusal extends Error {}

async function call(address, body) {
  const options = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(address, options);
  if (response.ok) return response.json();
  if (response.status === 403) throw new Error("This is another launch's server.");
  const fallback = `The server failed (${response.status}). Its terminal says why.`;
  throw new Refusal(response.status === 400 ? (await response.json()).error : fallback);
}

export async function start() {
  [store.pile, store.saved] = await Promise.all([call("pile"), call("state")]);
  refresh();
  const poll = () => inTurn(sync).then(() => setTimeout(poll, POLL_MS));
  setTimeout(poll, POLL_MS);
  addEventListener("beforeunload", (event) => store.pending.length && event.preventDefault());
}

export function act(action) {
  store.pending.push(action);
  store.error = "";
  refresh();
  inTurn(sync);
}

export function finish(outputs) {
  return inTurn(async () => {
    await sync();
    return call("finish", outputs);
  });
}

async function sync() {
  const actions = [...store.pending];
  let changed = store.offline || actions.length > 0;
  try {
    const seen = `state?seen=${store.saved.revision}`;
    const state = await (actions.length ? call("change", { actions }) : call(seen));
    changed ||= state !== null;
    store.saved = state ?? store.saved;
    store.pending.splice(0, actions.length);
    store.offline = false;
  } catch (error) {
    store.offline = !(error instanceof Refusal);
    if (!store.offline) {
      store.pending.splice(0, actions.length);
      store.error = (actions.length ? "Not saved. " : "") + error.message;
    }
    changed = true;
  }
  if (changed) refresh();
}

export function refresh() {
  const { saved } = store;
  const now = { ...saved, classes: [...saved.classes], label: [...saved.label] };
  for (const action of store.pending) {
    const named = action.do === "label" || action.do === "add";
    if (named && action.name && !now.classes.includes(action.name)) now.classes.push(action.name);
    if (action.do === "rate") now.rate = action.rate;
    if (action.do !== "label") continue;
    const label = now.classes.indexOf(action.name);
    for (const row of action.rows) now.label[row] = label;
  }
  now.rate = store.previewRate ?? now.rate;
  const model = saved.model;
  const atRate = now.rate === saved.rate ? model?.threshold : model?.thresholds[Math.round(100 * now.rate)];
  now.isUnknown = (row) => now.label[row] < 0 && (!model || model.familiarity[row] < atRate);
  now.examples = now.classes.map(() => []);
  now.label.forEach((label, row) => label >= 0 && now.examples[label].push(row));
  store.now = now;
  store.onChange();
}

// A few of a class's labelled photos, the most like it first.
export function examplesOf(label, count) {
  const { model, examples } = store.now;
  const likeness = (row) => (model?.best[row] === label ? model.familiarity[row] : -2e6);
  return [...examples[label]].sort((a, b) => likeness(b) - likeness(a)).slice(0, count);
}

export const fileName = (row) => store.pile.names[row].split(/[/\\]/).pop();
