// Writes the labelled file, and trains the model.

import { counted, fill, h, heading } from "./dom.js";
import { alone, labelsInUse, pill, request, state, watch } from "./project.js";

const FEW_ROWS = 4;

function result({ state: stage, step, share, lines = [], file, model, labelled }) {
  const place = (title, path) => [h("h3", {}, title), h("pre", { tabindex: 0 }, path)];
  const commands = lines.filter((line) => line.startsWith("  fewprompt ")).map((line) => line.trim());
  const titles = {
    running: "Training the model…",
    done: "Your model is ready",
    failed: "Training failed",
    stopped: "Training was stopped",
  };
  const stop = h("button", { onclick: () => request("DELETE", "finish") }, "Stop");
  const bar = h("progress", { "aria-label": step || "Training", value: step && share < 1 ? share : null });
  const later = state.labelled - labelled;
  return h(
    "section.card.result",
    { "data-state": stage ?? "written" },
    h("h2", { role: "status" }, titles[stage] ?? "The labelled file is written"),
    stage === "running" && [
      h("div.line", {}, bar, stop),
      h("p.hint", {}, "It takes a few minutes on a CPU. You can go on labelling."),
    ],
    stage === "failed" &&
      h("p.fault", {}, lines.at(-1) ?? "It ended with no message, as happens when memory runs out."),
    later > 0 && h("p.hint", {}, `You have labelled ${counted(later, "more row")} since.`),
    place(`Your file, with ${counted(labelled, "labelled row")}`, file),
    stage === "done" && [place("The model", model), place("Use it", commands.slice(0, 2).join("\n"))],
    lines.length > 0 &&
      stage !== "running" &&
      h("details", {}, h("summary", {}, "What training said"), h("pre", { tabindex: 0 }, lines.join("\n"))),
  );
}

export function show(main, signal) {
  const summary = h("section.card"),
    outcome = h("div");
  const finish = alone(async (trains) => {
    fill(outcome, h("section.card", { "aria-busy": true }, h("h2", {}, "Writing the labelled file…")));
    await request("POST", "finish", { trains }).finally(drawOutcome);
  });
  const drawOutcome = () => fill(outcome, !!state.finished.file && result(state.finished));

  function drawSummary() {
    const labels = labelsInUse(),
      few = labels.filter((label) => label.rows < FEW_ROWS),
      isRunning = state.finished.state === "running";
    fill(
      summary,
      h("h2", {}, `${counted(state.labelled, "labelled row")}, ${counted(labels.length, "label")}`),
      few.length > 0 &&
        h(
          "p.hint.pills",
          {},
          `Fewer than ${FEW_ROWS} rows, so search for more:`,
          few.slice(0, 12).map((label) => pill(label.id)),
          few.length > 12 && `and ${few.length - 12} more`,
        ),
      h(
        "div.line",
        {},
        h("button.primary", { disabled: isRunning || !state.labelled, onclick: () => finish(true) }, "Train the model"),
        h("button", { disabled: isRunning, onclick: () => finish(false) }, "Only write the file"),
      ),
    );
  }

  const about =
    "Write a copy of your file with the labels in it, and train a model on it. You can come back and label more.";
  fill(main, heading("Finish", about), h("div.stack", {}, summary, outcome));
  watch(() => [state.labels, state.labelled, state.finished.state], drawSummary, signal);
  watch(() => [state.finished, state.labelled], drawOutcome, signal);
}
