// What the server has saved, and the actions that are on their way to it.

const POLL_MS = 1500;
const OFFLINE = "The server does not answer. Run anyway-jax label again, and open its new address.";

export const store = {
  pile: null, // The photos, which change only as more are embedded. Each of the pile's keeps its row.
  embedded: null, // Until all are, how many have been, and how many there are.
  saved: null, // The server's sorting.
  pending: [], // Actions that the server has not yet confirmed.
  previewRate: null, // The threshold's slider, while it moves.
  stopped: "", // Why nothing can be saved. No action is taken meanwhile.
  said: "", // What the last action did.
  refused: [], // The actions that the server turned down, and why, until the user has read that.
  now: null, // `saved`, with the pending actions applied. A class is known by its id.
  onChange: () => {},
};

let busy = Promise.resolve();

// Requests go one at a time, so that an older sorting never replaces a newer one.
function inTurn(work) {
  const result = busy.then(work);
  busy = result.catch(() => {});
  return result;
}

export async function call(address, body) {
  const response = await fetch(address, body && { method: "POST", body: JSON.stringify(body) }).catch(() => null);
  if (!response || response.status === 403) throw new Error(OFFLINE);
  if (response.ok) return response.json();
  const fallback = `The server failed (${response.status}). Its terminal says why.`;
  throw new Error(response.status === 400 ? (await response.json()).error : fallback);
}

export async function start() {
  await adopt(await call("state"));
  refresh();
  const poll = () => catchUp().then(() => setTimeout(poll, POLL_MS));
  setTimeout(poll, POLL_MS);
  addEventListener("beforeunload", (event) => store.pending.length && event.preventDefault());
}

export const newId = () => crypto.randomUUID();
export const catchUp = () => inTurn(sync);

// `words` say what the action does, now and when it is undone.
export function act(action, words) {
  if (store.stopped) return;
  store.pending.push({ id: newId(), words, ...action });
  store.said = words;
  refresh();
  catchUp();
}

export function say(words) {
  store.said = words;
  store.onChange();
}

// A request that must see every action so far.
export function callSaved(address, body) {
  return inTurn(async () => {
    await sync();
    if (store.stopped) throw new Error(store.stopped);
    return call(address, body);
  });
}

// A sorting and the pile that it is of are taken up together.
async function adopt(state) {
  let { pile } = store;
  while (state.waiting !== pile?.waiting) {
    pile = await call("pile");
    if (state.waiting !== pile.waiting) state = await call("state");
  }
  const embedded = pile.waiting ? await call("embedded") : null;
  if (store.pile && pile !== store.pile) store.said = pile.waiting ? "More photos have arrived." : "All photos have arrived.";
  Object.assign(store, { pile, saved: state, embedded });
}

async function sync() {
  const [actions, was] = [[...store.pending], store.stopped];
  let state = null;
  try {
    state = await (actions.length ? call("change", { actions }) : call(`state?seen=${store.saved.revision}`));
    await adopt(state ?? store.saved);
    store.pending.splice(0, actions.length);
    store.stopped = "";
    for (const [place, reason] of Object.entries(state?.refused ?? {})) {
      store.refused.push(`${actions[place].words} Not done: ${reason}`);
      if (store.said === actions[place].words) store.said = "";
    }
  } catch (error) {
    store.stopped = error.message;
  }
  if (state || store.stopped !== was || store.pile.waiting) refresh();
}

export function refresh() {
  const { saved, pending } = store;
  const { model } = saved;
  const undone = new Set(pending.map(({ of }) => of));
  const stands = (action) => action.do !== "undo" && !undone.has(action.id);
  const [actions, ids] = [pending.filter(stands), saved.classes.map(({ id }) => id)];
  const names = new Map(saved.classes.map(({ id, name }) => [id, name]));
  const [successors, given] = [new Map(), saved.label.map((number) => ids[number])];
  let { rate } = saved;
  for (const action of actions) {
    if (action.name && (action.do === "rename" || !names.has(action.class))) names.set(action.class, action.name);
    if (action.do === "label") for (const row of action.rows) given[row] = action.class;
    if (action.do === "merge" || action.do === "remove") successors.set(action.class, action.into);
    if (action.do === "rate") rate = action.rate;
  }
  for (const id of successors.keys()) names.delete(id);
  const current = (id) => (successors.has(id) ? current(successors.get(id)) : (id ?? null));
  const numbered = (number) => current(ids[number]);
  rate = store.previewRate ?? rate;
  const threshold = rate === saved.rate ? model?.threshold : model?.thresholds[Math.round(100 * rate)];
  const [label, examples] = [given.map(current), new Map([...names.keys()].map((id) => [id, []]))];
  label.forEach((id, row) => examples.get(id)?.push(row));
  const best = (row) => (model ? numbered(model.best[row]) : null);
  const isUnknown = (row) => !label[row] && (!best(row) || model.familiarity[row] < threshold);
  const undo = [...actions.toReversed(), ...saved.undo.filter(stands)];
  store.now = { ...saved, names, label, examples, rate, actions, undo, numbered, best, isUnknown, gone: new Set(saved.gone) };
  store.onChange();
}

// A few of a class's labelled photos, the most like it first.
export function examplesOf(id, count) {
  const { model, examples, best, gone } = store.now;
  const likeness = (row) => (best(row) === id ? model.familiarity[row] : -2e6);
  return examples.get(id).filter((row) => !gone.has(row)).sort((a, b) => likeness(b) - likeness(a)).slice(0, count);
}

// Examples from elsewhere follow the pile, so their rows move as it grows.
export const photoAddress = (row, size) => `photo/${row}/${size}${row < store.pile.in_pile ? "" : `?after=${store.pile.in_pile}`}`;
export const fileName = (row) => store.pile.names[row].split(/[/\\]/).pop();
export const classes = () => [...(store.now?.names ?? [])].map(([id, name]) => ({ id, name }));
