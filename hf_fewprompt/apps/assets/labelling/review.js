// The labels that are most likely wrong, and pairs of labels that may be one.

import { counted, empty, fill, h, heading, percent, waiting } from "./dom.js";
import { events, formerLabels, labelOf, merge, pill, pills, request, state, watch } from "./project.js";
import { rowList } from "./rows.js";

function pair([first, second, share]) {
  const [larger, smaller] = [first, second].sort((a, b) => labelOf(b).rows - labelOf(a).rows);
  const button = h("button", { onclick: () => merge(smaller, larger) }, `Merge into ${labelOf(larger).name}`);
  return h(
    "div.card.line.pair",
    {},
    h("p", {}, pill(first), " and ", pill(second), ` may be one label: ${percent(share)} of their rows are confused.`),
    button,
  );
}

export function show(main, signal) {
  const body = h("div");
  let list = null;

  async function load() {
    list = null;
    fill(body, waiting("Checking each label against the others…"));
    const { rows, total, confused } = await request("GET", "doubts");
    list = rowList(rows, {
      pickedAs: "reviewed",
      describe: (row) =>
        row.isDone ? h("span.made", {}, "✓ Reviewed") : [h("span", {}, "or is it"), pills(row.suggested)],
      choices: (row) => ({ proposed: row.labels, proposal: "Keep", suggested: row.suggested }),
      start: 0,
      signal,
    });
    const advice =
      state.labelled < 10 ? "Label some more rows first." : "Each label agrees with the others, or has been reviewed.";
    const found = h("p.hint.note", {}, `${counted(total, "row")}, the most doubtful first.`);
    fill(body, confused.map(pair), total ? [found, list.node] : empty("Nothing is in doubt", advice));
  }

  const about = "Learning from all your other answers, the model would label these rows differently.";
  fill(main, heading("Review doubtful labels", about, h("button", { onclick: load }, "Check again")), body);
  watch(formerLabels, load, signal);
  events.addEventListener("undone", ({ detail }) => detail.action && load(), { signal });
  return (key) => list?.press(key);
}
