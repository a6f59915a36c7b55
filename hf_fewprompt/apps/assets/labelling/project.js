// The project's state as the server last gave it, the requests that change it, and this tab's steps to undo.

import { $, fill, h, kbd, toast } from "./dom.js";

export const state = {};
export const tab = crypto.randomUUID();
export const events = new EventTarget();

export class Refusal extends Error {}

let changes = 0;

export async function request(method, path, body) {
  const isChange = method !== "GET";
  const asked = (changes += isChange);
  const headers = { "Content-Type": "application/json", ...(state.project && { "X-Project": state.project }) };
  const response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) }).catch(() => null);
  if (!response) {
    fill($("#trouble"), "The page cannot reach fewprompt. Run the command again to go on: every saved answer is kept.");
    throw new Refusal(isChange ? "Not saved: fewprompt cannot be reached." : "");
  }
  const reply = await response.json().catch(() => ({ error: "Something went wrong. The terminal says what." }));
  if (response.status === 409) fill($("#trouble"), reply.error);
  if (!response.ok) throw new Refusal(reply.error);
  // A question that was asked before a change may bring an older state than the change did.
  if (isChange || asked === changes) {
    changes += isChange;
    Object.assign(state, reply.state);
    fill($("#trouble"), !!state.error && `Guessing has stopped: ${state.error} Your answers are still saved.`);
    events.dispatchEvent(new Event("state"));
  }
  return reply;
}

// Draws now, and again whenever what `pick` takes from the state changes, until `signal` is aborted.
export function watch(pick, draw, signal) {
  let last;
  const check = () => last !== (last = JSON.stringify(pick() ?? null)) && draw();
  events.addEventListener("state", check, { signal });
  check();
}

export const labelOf = (id) => state.labels.find((label) => label.id === id);
export const labelsInUse = () => state.labels.filter((label) => label.merged_into === null);
export const labelNames = () => [state.is_multi_label, labelsInUse().map((label) => [label.id, label.name])];
export const named = (ids) => ids.map((id) => labelOf(id).name).join(", ") || "none of the labels";
export const formerLabels = () => state.labels.filter((label) => label.merged_into !== null);
const HUES = [265, 45, 165, 330, 95, 215, 15, 135, 300, 190];
export const colour = (id) => ({ "--hue": HUES[(id - 1) % HUES.length] });
export const pill = (id) => h("span.pill", colour(id), h("i.dot"), h("bdi", {}, labelOf(id).name));
export const pills = (ids) => (ids.length ? ids.map(pill) : h("span.pill.plain", {}, "None of the labels"));

export const addLabel = async (name) => (await request("POST", "labels", { name })).label;

const steps = [];

export function done(message, step) {
  steps.push({ ...step, message });
  toast(h("span", {}, message), h("button.quiet", { onclick: undo }, "Undo", kbd("U")));
}

// Keys that come while the last is being saved would land on a row that nobody has seen.
let isBusy = false;
export const alone =
  (action) =>
  async (...values) => {
    if (isBusy) return;
    isBusy = true;
    try {
      await action(...values);
    } finally {
      isBusy = false;
    }
  };

export const undo = alone(async () => {
  const step = steps.at(-1);
  if (!step) return toast("There is nothing to undo in this tab.");
  await (step.label
    ? request("POST", `labels/${step.label}/restore`)
    : request("POST", "undo", { action: step.action }));
  steps.pop();
  toast(`Undone: ${step.message}`);
  events.dispatchEvent(new CustomEvent("undone", { detail: step }));
});

// `labels` is null for a skip. It returns once the server has the answer on disk.
export async function answer(rows, labels, picked_as, next) {
  const reply = await request("POST", "answers", { rows: rows.map((row) => row.id), labels, picked_as, next });
  const [earlier] = reply.replaced;
  const which = rows.length > 1 ? `${rows.length} rows` : `row ${rows[0].number}`;
  const isClash = earlier && !rows[0].labels;
  const note = isClash ? ` Another tab had just labelled it ${named(earlier)}.` : "";
  const message = (labels ? `Saved ${which} as ${named(labels)}.` : `Skipped ${which}.`) + note;
  if (reply.action) done(message, { action: reply.action, row: rows[0] });
  else toast(message);
  return reply;
}

export async function merge(id, into) {
  await (into ? request("POST", `labels/${id}/merge`, { into }) : request("DELETE", `labels/${id}`));
  done(into ? `Merged ${named([id])} into ${named([into])}.` : `Removed ${named([id])}.`, { label: id });
}
