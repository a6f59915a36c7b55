// One row at a time, with the guess first.

import { chooser } from "./chooser.js";
import { empty, fill, h, kbd, waiting } from "./dom.js";
import { alone, answer, events, labelNames, labelsInUse, request, state, tab, undo, watch } from "./project.js";
import { content, place } from "./rows.js";

const REASONS = {
  typical: ["Typical", "It stands for many rows that have no label yet."],
  "close call": ["Close call", "The model is least sure of rows like this one."],
  random: ["Random check", "It measures accuracy, so no guess is shown."],
};

export function show(main, signal, mode) {
  const body = h("div", {}, waiting("Picking a row…")),
    spoken = h("p.unseen", { "aria-live": "polite" });
  const asking = { tab, only_random: mode === "random" };
  let row = null,
    current = null;

  const give = async (labels) => draw((await answer([row], labels, row.picked_as, asking)).row);
  const skip = alone(() => row && give(null));

  function draw(next) {
    [row, current] = [next, null];
    if (!row) {
      const skipped = state.skipped > 0 && h("a.button", { href: "#search/skipped" }, "See the skipped rows");
      const links = h("div.line", {}, skipped, h("a.button.primary", { href: "#finish" }, "Finish"));
      return fill(body, empty("No rows are left", "Every row has been labelled or skipped.", links));
    }
    const [reason, why] = REASONS[row.picked_as];
    const note =
      row.picked_as === "random"
        ? "No guess for this row: choose its label yourself."
        : labelsInUse().length < 2
          ? "Guesses begin once there are two labels."
          : "There is no guess for this row yet.";
    current = chooser({ proposed: row.guess, proposal: "Guess", chances: row.chances, note, give });
    const meta = h(
      "div.meta",
      {},
      h("span.reason", { "data-reason": row.picked_as }, reason),
      h("span.why", {}, why),
      h("span.place", {}, place(row)),
    );
    fill(body, h("article.card.question", { "data-row": row.id }, meta, content(row), current.node));
    body.querySelector(".texts[tabindex]")?.focus({ preventScroll: true }); // The arrows then scroll a long text.
    fill(spoken, `${row.text.slice(0, 1000)} ${row.text_pair.slice(0, 1000)} ${current.node.firstChild.textContent}`);
  }

  const toggle = h("input", { type: "checkbox", role: "switch", checked: asking.only_random });
  toggle.onchange = () => (location.hash = toggle.checked ? "label/random" : "label");
  const tools = h(
    "div.line.tools",
    {},
    h("button", { onclick: skip, "aria-keyshortcuts": "s" }, "Skip", kbd("S")),
    h("button", { onclick: undo, "aria-keyshortcuts": "u" }, "Undo", kbd("U")),
    h("label.switch", {}, toggle, "Only random rows"),
  );
  fill(main, h("h1.unseen", {}, "Label the rows"), body, tools, spoken);
  request("POST", "next", asking).then((reply) => draw(reply.row));
  watch(labelNames, () => current?.draw(), signal);
  watch(
    () => state.is_multi_label,
    () => row && draw({ ...row, guess: null }),
    signal,
  );
  events.addEventListener("undone", ({ detail }) => detail.row?.picked_as && draw(detail.row), { signal });
  return (key) => (key === "s" ? (skip(), true) : current?.press(key));
}
