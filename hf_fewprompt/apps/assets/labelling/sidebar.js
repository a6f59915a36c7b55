// What is always in sight: the progress, the accuracy, and the labels with the dialog that edits one.

import { $, counted, fill, h, number, percent, submitting } from "./dom.js";
import {
  Refusal,
  addLabel,
  colour,
  formerLabels,
  labelOf,
  labelsInUse,
  merge,
  named,
  request,
  state,
  watch,
} from "./project.js";

export function encodingBar() {
  const minutes = Math.round(state.seconds_left / 60);
  const left =
    state.seconds_left === null ? "" : minutes < 1 ? ", under a minute left" : `, about ${number(minutes)} min left`;
  return h(
    "div.encoding",
    {},
    h("progress", { max: state.distinct, value: state.encoded, "aria-label": "Rows encoded" }),
    h("p.hint", {}, `Encoded ${number(state.encoded)} of ${number(state.distinct)}${left}`),
  );
}

function drawProgress() {
  const { accuracy, labelled, skipped, rows } = state;
  const figure = (href, title, value, ...more) =>
    h("a.figure", { href }, h("h2", {}, title), h("strong", {}, value), more);
  const range = accuracy ? `${percent(accuracy.low)} to ${percent(accuracy.high)}` : "No random rows yet";
  fill(
    $("#progress"),
    h(
      "div.figures",
      {},
      figure("#search/labelled", "Labelled", number(labelled), h("p.hint", {}, `of ${counted(rows, "row")}`)),
      figure("#accuracy", "Accuracy", accuracy ? percent(accuracy.value) : "–", h("p.hint", {}, range)),
    ),
    skipped > 0 && h("a.hint", { href: "#search/skipped" }, `${number(skipped)} skipped`),
    state.encoded < state.distinct && encodingBar(),
  );
}

function drawLabels() {
  const labels = labelsInUse(),
    most = Math.max(1, ...labels.map((label) => label.rows));
  const line = (label) =>
    h(
      "li",
      { ...colour(label.id), "--share": label.rows / most },
      h(
        "a",
        { href: `#search/${label.id}`, title: label.name },
        h("i.dot"),
        h("bdi", {}, label.name),
        h("span", {}, number(label.rows)),
      ),
      h(
        "button.quiet",
        { "aria-label": `Edit ${label.name}`, title: "Rename, merge or remove", onclick: () => edit(label) },
        "⋯",
      ),
    );
  const former = formerLabels();
  const formerLine = (label) =>
    h(
      "p.line",
      {},
      h("span", {}, label.name, label.merged_into ? ` → ${named([label.merged_into])}` : ""),
      h("button.quiet", { onclick: () => request("POST", `labels/${label.id}/restore`) }, "Restore"),
    );
  const scrolled = $("#labels ul")?.scrollTop;
  fill(
    $("#labels"),
    labels.length ? h("ul", {}, labels.map(line)) : h("p.hint", {}, "None yet. Turn a group into one, or type a name."),
    former.length > 0 &&
      h("details", {}, h("summary", {}, `${former.length} merged or removed`), former.map(formerLine)),
  );
  $("#labels ul")?.scrollTo(0, scrolled);
}

function edit({ id }) {
  const dialog = $("#edit"),
    label = labelOf(id),
    fault = h("p.fault", { role: "alert" });
  const closing = (action) => (fields) =>
    action(fields).then(
      () => dialog.close(),
      (error) => (error instanceof Refusal ? fill(fault, error.message) : Promise.reject(error)),
    );
  const save = ({ name, description }) =>
    request("PUT", `labels/${id}`, { name: name.value, description: description.value });
  const others = labelsInUse().filter((other) => other.id !== id);
  const choices = [
    h("option", { value: "" }, "Another label…"),
    others.map((other) => h("option", { value: other.id }, other.name)),
  ];
  fill(
    dialog,
    h("h2", { id: "edit-title" }, "Edit the label"),
    h(
      "form",
      { onsubmit: submitting(closing(save)) },
      h(
        "label.field",
        {},
        "Name",
        h("input", { name: "name", value: label.name, required: true, autocomplete: "off" }),
      ),
      h(
        "label.field",
        {},
        "Description, which helps the guesses",
        h("textarea", { name: "description", rows: 2 }, label.description),
      ),
      fault,
      h(
        "div.line.end",
        {},
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        h("button.primary", {}, "Save"),
      ),
    ),
    h(
      "form.line.apart",
      { onsubmit: submitting(closing(({ into }) => merge(id, +into.value))) },
      others.length > 0 && [
        h("select", { name: "into", required: true, "aria-label": "The label to merge it into" }, choices),
        h("button", {}, "Merge into it"),
      ],
      h("button.danger", { type: "button", onclick: closing(() => merge(id)) }, "Remove"),
    ),
    h("p.hint", {}, `It has ${counted(label.rows, "row")}. Merging and removing can be undone at any time.`),
  );
  dialog.showModal();
}

export function startSidebar() {
  watch(() => [state.labelled, state.skipped, state.accuracy, state.encoded], drawProgress);
  // Many labels take a while to draw, and the next row should not wait for them.
  watch(
    () => state.labels,
    () => setTimeout(drawLabels, 100),
  );
  watch(
    () => state.is_multi_label,
    () => ($("#several").checked = state.is_multi_label),
  );
  $("#add-label").onsubmit = submitting(async ({ name }) => (await addLabel(name.value), (name.value = "")));
  $("#several").onchange = ({ target }) =>
    request("PUT", "settings", { is_multi_label: target.checked }).finally(
      () => (target.checked = state.is_multi_label),
    );
}
