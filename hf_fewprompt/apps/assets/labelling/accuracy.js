// Accuracy on the random rows, and whether more labels still help.

import { counted, empty, fill, h, heading, number, percent, waiting } from "./dom.js";
import { request, state, watch } from "./project.js";

const VERDICTS = {
  helps: "More labels still help",
  levelled: "More labels now help little",
  unclear: "It is not yet clear whether more labels help",
};
const points = (share) =>
  (100 * share).toLocaleString("en", { signDisplay: "exceptZero", maximumFractionDigits: 0 }).replace("-", "−");

const interval = ({ value, low, high }) =>
  h("div.interval", { "--value": value, "--low": low, "--high": high, "aria-hidden": true }, h("i"), h("b"));

function chart(curve, width) {
  const [height, left, right, top, bottom] = [230, 44, 24, 12, 44];
  const floor = Math.floor(4 * Math.min(...curve.map((point) => point.low), 0.5)) / 4;
  const x = (place) => left + 16 + ((width - left - right - 16) * place) / (curve.length - 1);
  const y = (share) => top + ((height - top - bottom) * (1 - share)) / (1 - floor);
  const path = (name) => curve.map((point, place) => `${x(place)},${y(point[name])}`);
  const level = (share) => [
    h("line", { x1: left, x2: width, y1: y(share), y2: y(share) }),
    h("text", { x: left - 8, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
  ];
  const said = curve.map((point) => `${percent(point.value)} after ${number(point.labelled)} labels`);
  const mark = (point, place) => [
    h("circle", { cx: x(place), cy: y(point.value), r: 4.5 }, h("title", {}, said[place])),
    h("text", { x: x(place), y: height - bottom + 20, "text-anchor": "middle" }, number(point.labelled)),
  ];
  return h(
    "svg.chart",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `Accuracy was ${said.join(", ")}.` },
    [0, 0.25, 0.5, 0.75, 1].filter((share) => share >= floor).map(level),
    h("polygon", { points: [...path("high"), ...path("low").reverse()].join(" ") }),
    h("polyline", { points: path("value").join(" ") }),
    curve.map(mark),
    h("text", { x: (width + left) / 2, y: height - 4, "text-anchor": "middle" }, "Rows labelled"),
  );
}

function trend(curve, width) {
  if (!curve)
    return h(
      "section.card",
      {},
      h("h2", {}, "Do more labels still help?"),
      h("p.hint", {}, "That needs at least 10 random rows."),
    );
  const { gain, changed } = curve,
    [before, now] = curve.points.slice(-2).map((point) => number(point.labelled));
  const said =
    `Going from ${before} to ${now} labels changed ${percent(changed)} of the guesses, and moved accuracy by ` +
    `${points(gain.value)} points (${points(gain.low)} to ${points(gain.high)}).`;
  return h("section.card", {}, h("h2", {}, VERDICTS[curve.verdict]), h("p.hint", {}, said), chart(curve.points, width));
}

export function show(main, signal) {
  const body = h("div.stack", {}, waiting("Measuring…"));
  const more = (kind) => h(`a.button${kind}`, { href: "#label/random" }, "Answer random rows");

  async function load() {
    const { curve } = await request("GET", "curve"),
      { accuracy } = state;
    if (!accuracy)
      return fill(
        body,
        empty(
          "No random rows yet",
          "As you label, every fifth row is one. You can also answer some now.",
          more(".primary"),
        ),
      );
    const basis = `With 95% confidence, from ${counted(accuracy.rows, "random row")}. Four times as many would halve the interval.`;
    const figure = h(
      "div.verdict",
      {},
      h("strong", {}, percent(accuracy.value)),
      h("span", {}, `${percent(accuracy.low)} to ${percent(accuracy.high)}`),
      more(""),
    );
    const strict = state.is_multi_label && " A row counts only if all its labels are right.";
    fill(
      body,
      h("section.card", {}, figure, interval(accuracy), h("p.hint", {}, basis, strict)),
      trend(curve, Math.max(280, main.clientWidth - 50)),
    );
  }

  fill(
    main,
    heading(
      "How good are the guesses?",
      "They are scored on rows that were drawn at random, and that you answered with no guess in sight.",
    ),
    body,
  );
  watch(() => [state.labelled, state.accuracy], load, signal);
}
