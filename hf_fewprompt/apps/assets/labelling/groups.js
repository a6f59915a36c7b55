// Groups of like rows, each of which can become a label.

import { empty, fill, h, heading, number, percent, submitting, toast, waiting } from "./dom.js";
import {
  addLabel,
  alone,
  answer,
  events,
  labelNames,
  labelsInUse,
  named,
  pills,
  request,
  state,
  watch,
} from "./project.js";
import { content } from "./rows.js";
import { encodingBar } from "./sidebar.js";

// The first groups wait for this many rows, or for fewer if they are slow to encode.
const ENOUGH_ROWS = 600,
  FEWEST_ROWS = 40,
  LONGEST_WAIT = 8000;

let found = null; // They stay as they are until the user asks for new ones.

function card(group, index) {
  const takesRows = !state.is_multi_label; // A row in a group may have other labels too.
  const line = (row, place) => {
    const box = h("input", { type: "checkbox", name: `row${place}`, checked: true });
    const isOpen = takesRows && !row.labels;
    return h(
      "li",
      {},
      h(isOpen ? "label" : "div", {}, isOpen && box, content(row, { isShort: true })),
      row.labels && pills(row.labels),
    );
  };
  const make = alone(async (fields) => {
    const id = await addLabel(fields.name.value);
    const ticked = group.typical.filter((_, place) => fields[`row${place}`]?.checked);
    if (ticked.length) group.action = (await answer(ticked, [id], "chosen")).action;
    else toast(`Added the label ${named([id])}.`);
    for (const row of ticked) row.labels = [id];
    Object.assign(group, { name: named([id]), ticked });
    node.replaceWith(card(group, index));
  });
  const name = h("input", {
    name: "name",
    value: group.name,
    required: true,
    autocomplete: "off",
    list: "names",
    "aria-label": `A label for group ${index + 1}`,
  });
  const node = h(
    "form.card.group",
    { onsubmit: submitting(make), "data-done": !!group.ticked },
    h("div.line", {}, name, h("span.share", { title: "Its share of the rows" }, percent(group.share))),
    h("ul", {}, group.typical.map(line)),
    group.ticked ? h("p.made", {}, "✓ Now a label") : h("button", {}, "Make this a label"),
  );
  return node;
}

events.addEventListener("undone", ({ detail }) => {
  const group = found?.groups.find((group) => group.action && group.action === detail.action);
  for (const row of group?.ticked ?? []) row.labels = null;
  if (group) group.ticked = null;
});

export function show(main, signal) {
  const body = h("div"),
    note = h("p.hint.note"),
    names = h("datalist", { id: "names" }),
    opened = performance.now();
  const count = h("input.count", {
    type: "number",
    min: 2,
    max: 100,
    value: found?.groups.length,
    "aria-label": "How many groups",
  });
  let isAsking = false;

  function draw() {
    if (!found) return;
    count.value = Math.max(2, found.groups.length);
    fill(body, h("div.groups", {}, found.groups.map(card)));
  }

  async function load(wanted) {
    isAsking = true;
    fill(body, waiting("Grouping the rows…"));
    found = await request("GET", `groups${wanted ? `?count=${wanted}` : ""}`).finally(draw);
    draw();
    follow();
  }

  function follow() {
    const isSlow = performance.now() - opened > LONGEST_WAIT && state.encoded >= FEWEST_ROWS;
    const isStale = found && !found.is_final && found.encoded < state.encoded;
    fill(
      note,
      isStale && `These come from the first ${number(found.encoded)} rows to be encoded. Regroup to use more.`,
    );
    if (found || isAsking) return;
    if (isSlow || state.encoded >= Math.min(ENOUGH_ROWS, state.distinct)) load();
    else fill(body, empty("Reading your rows", "The groups appear in a few seconds.", encodingBar()));
  }

  const about = state.labelled
    ? "Regroup to see first what fits your labels worst: a category may be missing."
    : `Name each group that is a real category${state.is_multi_label ? "" : ", and untick rows that do not belong"}.`;
  const regroup = h("form.line", { onsubmit: submitting(() => load(count.value)) }, count, h("button", {}, "Regroup"));
  fill(main, heading("What is in this file?", about, regroup), note, body, names);
  watch(() => state.encoded, follow, signal);
  watch(() => state.is_multi_label, draw, signal);
  watch(
    labelNames,
    () =>
      fill(
        names,
        labelsInUse().map((label) => h("option", { value: label.name })),
      ),
    signal,
  );
  events.addEventListener("undone", draw, { signal });
}
