// Finds rows by their words, by meaning, or by their labels. It shows no guesses.

import { counted, empty, fill, h, heading, number, submitting, waiting } from "./dom.js";
import { events, formerLabels, labelNames, labelsInUse, request, state, watch } from "./project.js";
import { rowList } from "./rows.js";

const KINDS = { all: "All rows", unlabelled: "Unlabelled", labelled: "Labelled", skipped: "Skipped" };
const ROWS_IN_A_LIST = 30;

export function show(main, signal, kind) {
  const body = h("div"),
    among = h("select", { "aria-label": "Among which rows", onchange: () => load() });
  const query = h("input", {
    type: "search",
    maxlength: 1000,
    "aria-label": "What to look for",
    placeholder: "Words, or a description of a rare case",
  });
  const way = (value, title) =>
    h(
      "label",
      {},
      h("input", { type: "radio", name: "by", value, checked: value === "words", onchange: () => load() }),
      title,
    );
  const ways = h(
    "div.segments",
    { role: "radiogroup", "aria-label": "Search by" },
    way("words", "By words"),
    way("meaning", "By meaning"),
  );
  const form = h(
    "form.line.search",
    { role: "search", onsubmit: submitting(() => (query.blur(), load())) },
    query,
    ways,
    among,
    h("button.primary", {}, "Search"),
  );
  let list = null,
    last = [],
    asked = 0;

  async function load(like, start = 0) {
    const by = form.elements.by.value,
      turn = ++asked,
      typed = query.value.trim();
    const parameters = new URLSearchParams({
      query: typed,
      by,
      among: among.value,
      start,
      ...(like && { like: like.id }),
    });
    [last, list] = [[like, start], null];
    fill(body, waiting("Searching…"));
    const { rows, total } = await request("GET", `rows?${parameters}`).finally(() => turn === asked && fill(body));
    if (turn !== asked) return;
    const isRanked = like || (typed && by === "meaning");
    if (!total)
      return fill(
        body,
        empty(
          "No such rows",
          typed && !isRanked ? "Try fewer words, or search by meaning." : "Try another choice of rows.",
        ),
      );
    list = rowList(rows, {
      pickedAs: "chosen",
      words: isRanked ? [] : typed.split(/\s+/),
      describe: (row) =>
        h("button.quiet", { onclick: () => ((query.value = ""), (among.value = "all"), load(row)) }, "More like this"),
      choices: (row) => ({ proposed: row.labels, proposal: "Keep" }),
      signal,
    });
    const part = state.encoded < state.distinct ? `, among the ${number(state.encoded)} that are encoded so far` : "";
    const found = isRanked
      ? `The nearest rows${like ? ` to row ${number(like.number)}` : ""}${part}`
      : counted(total, "distinct row");
    const turnTo = (title, to) =>
      h("button", { disabled: to < 0 || to >= total, onclick: () => load(like, to) }, title);
    const pages =
      total > ROWS_IN_A_LIST &&
      h("div.line.end", {}, turnTo("Previous", start - ROWS_IN_A_LIST), turnTo("Next", start + ROWS_IN_A_LIST));
    fill(
      body,
      h("p.hint.note", { role: "status" }, `${found}. Choose one, or press ↓, to label it.`),
      list.node,
      pages,
    );
  }

  function drawKinds() {
    const chosen = among.value || kind,
      kinds = [...Object.entries(KINDS), ...labelsInUse().map((label) => [`${label.id}`, label.name])];
    fill(
      among,
      kinds.map(([value, title]) => h("option", { value, selected: value === chosen }, title)),
    );
  }

  fill(
    main,
    heading("Search", "Find the rare cases that picking has not reached, or look again at what you labelled."),
    form,
    body,
  );
  watch(labelNames, drawKinds, signal);
  watch(formerLabels, () => load(...last), signal);
  events.addEventListener("undone", ({ detail }) => detail.action && load(...last), { signal });
  if (!kind) query.focus();
  return (key) => (key === "/" ? (query.select(), query.focus(), true) : list?.press(key));
}
