// A row's text and photo, and a list of rows in which the chosen one can be labelled.

import { chooser } from "./chooser.js";
import { fill, h, kbd, number } from "./dom.js";
import { alone, answer, labelNames, pills, watch } from "./project.js";

const EXCERPT = 400,
  BEFORE_A_MATCH = 80;

function marked(text, words, isShort) {
  const pattern =
    words.length && new RegExp(`(${words.map((word) => word.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&")).join("|")})`, "i");
  if (isShort && text.length > EXCERPT) {
    const start = Math.max(0, (pattern ? text.search(pattern) : 0) - BEFORE_A_MATCH);
    text = `${start ? "… " : ""}${text.slice(start, start + EXCERPT).toWellFormed()} …`;
  }
  return pattern ? text.split(pattern).map((part, place) => (place % 2 ? h("mark", {}, part) : part)) : text;
}

export function content(row, { words = [], isShort = false } = {}) {
  const marks = [...words, row.aspect].filter(Boolean);
  const isLong = !isShort && row.text.length + row.text_pair.length > EXCERPT;
  // The language decides which forms of Han characters a font gives.
  const language = (text) => (/[\u3040-\u30ff]/.test(text) ? "ja" : /\p{sc=Han}/u.test(text) ? "zh" : null);
  const passage = (text) =>
    !!text && h("p.passage", { dir: "auto", lang: language(text) }, marked(text, marks, isShort));
  const missing = (event) => event.target.replaceWith(h("p.photo.missing", {}, "No photo to show"));
  return h(
    "div.content",
    { "data-size": isShort ? "short" : isLong ? "long" : "whole" },
    row.has_photo &&
      h("img.photo", { src: `photos/${row.id}`, alt: `The photo of row ${row.number}`, onerror: missing }),
    h(
      "div.texts",
      { tabindex: isLong ? 0 : null },
      passage(row.text),
      passage(row.text_pair),
      !!row.aspect && h("p.hint", {}, "About ", h("mark", {}, row.aspect)),
      !isShort && !!row.problem && h("p.hint", {}, `For the guess: ${row.problem}.`),
    ),
  );
}

export const place = (row) => `Row ${number(row.number)}${row.copies > 1 ? ` · ${number(row.copies)} copies` : ""}`;

// `describe(row)` gives more to show beside its labels, and `choices(row)` what its chooser proposes.
export function rowList(rows, { pickedAs, words, describe, choices, signal, start = -1 }) {
  const node = h("ol.rows");
  let chosen = start,
    current = null;

  function item(row, index) {
    const isChosen = index === chosen;
    const status = row.labels ? pills(row.labels) : row.is_skipped && h("span.pill.plain", {}, "Skipped");
    const give = async (labels) => {
      await answer([row], labels, pickedAs);
      rows[index] = { ...row, labels, is_skipped: !labels, isDone: true };
      select(index + 1 < rows.length ? index + 1 : -1);
    };
    if (isChosen) current = { ...chooser({ ...choices(row), give }), skip: alone(() => give(null)) };
    const skip =
      isChosen && h("button.quiet", { onclick: current.skip }, row.labels ? "Clear and skip" : "Skip", kbd("S"));
    const opener = h(
      "button.opener",
      { "aria-expanded": isChosen, onclick: () => select(isChosen ? -1 : index) },
      place(row),
    );
    return h(
      "li.card",
      { "data-chosen": isChosen },
      h("div.meta", {}, opener, h("span.pills", {}, status, describe(row), skip)),
      content(row, { words, isShort: !isChosen }),
      isChosen && current.node,
    );
  }

  function select(index) {
    const last = chosen;
    [chosen, current] = [index, null];
    for (const changed of new Set([last, index])) node.children[changed]?.replaceWith(item(rows[changed], changed));
    const shown = node.children[index];
    shown?.setAttribute("tabindex", -1);
    shown?.focus({ preventScroll: true });
    shown?.scrollIntoView({ block: "nearest" });
  }

  function press(key) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    if (step) select(Math.min(rows.length - 1, Math.max(0, chosen + step)));
    else if (key === "Escape") select(-1);
    else if (key === "s" && current) current.skip();
    else return current?.press(key);
    return true;
  }

  function draw() {
    fill(
      node,
      rows.map((row, index) => (index === chosen && node.children[index]) || item(row, index)),
    );
    current?.draw();
  }

  watch(labelNames, draw, signal);
  return { node, press };
}
