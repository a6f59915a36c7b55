// The buttons and keys with which one row gets its labels.

import { fill, h, kbd } from "./dom.js";
import { addLabel, alone, colour, labelsInUse, pills, state } from "./project.js";

const KEYS = [..."1234567890"];
const folded = (text) => text.normalize("NFKC").toLowerCase().trim();

// `proposed` are the labels that Enter gives, under the title `proposal`. With none, `note` takes their place.
// `suggested` labels are pointed out, but not given.
export function chooser({ proposed, proposal, chances, suggested, note, give }) {
  const isInUse = (id) => labelsInUse().some((label) => label.id === id);
  const ticked = new Set(proposed?.filter(isInUse));
  const top = h("div"),
    list = h("div.choices", { role: "group", "aria-label": "Labels" });
  const placeholder = labelsInUse().length ? "Find or add a label" : "Type a name for your first label";
  const input = h("input", {
    "aria-label": placeholder,
    placeholder,
    autocomplete: "off",
    oninput: draw,
    onkeydown: type,
  });
  let options = [],
    cursor = 0,
    isChanged = false;

  const canConfirm = () => (state.is_multi_label ? labelsInUse().length > 0 : ticked.size === 1);
  const confirm = alone(() => canConfirm() && give([...ticked]));
  const choose = alone(async (option) => {
    const id = option.id ?? (await addLabel(option.name));
    if (!state.is_multi_label) return give([id]);
    if (!ticked.delete(id)) ticked.add(id);
    const hadFocus = list.contains(document.activeElement);
    [input.value, isChanged] = ["", true];
    input.blur();
    draw();
    if (hadFocus) list.children[options.findIndex((other) => other.id === id)]?.focus();
  });

  function type(event) {
    if (event.isComposing) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && options.length) draw((cursor + step + options.length) % options.length);
    else if (event.key === "Enter" && input.value.trim()) choose(options[cursor]);
    else if (event.key === "Escape") ((input.value = ""), input.blur(), draw());
    else return;
    event.preventDefault();
  }

  function matching(typed) {
    const labels = labelsInUse();
    if (!typed) {
      // A few labels keep their keys, which the hand learns. Of many, the likeliest get the keys.
      if (labels.length <= KEYS.length) return labels;
      const isSuggested = (label) => +!!suggested?.includes(label.id);
      if (!chances) return labels.toSorted((a, b) => isSuggested(b) - isSuggested(a) || a.name.localeCompare(b.name));
      const likeliest = labels.toSorted((a, b) => (chances[b.id] ?? 0) - (chances[a.id] ?? 0));
      return likeliest.filter((label, place) => place < KEYS.length || ticked.has(label.id));
    }
    const plain = (name) => folded(name).replace(/[_-]/g, " ");
    const found = labels.filter((label) =>
      plain(typed)
        .split(" ")
        .every((word) => plain(label.name).includes(word)),
    );
    const rank = (label) => (folded(label.name) === typed ? -1 : +!plain(label.name).startsWith(plain(typed)));
    found.sort((a, b) => rank(a) - rank(b));
    return found.length && rank(found[0]) < 0 ? found : [...found, { name: input.value.trim() }];
  }

  function button(option, place, isTyping) {
    const isNew = option.id === undefined,
      key = !isTyping && KEYS[place];
    const attributes = {
      ...colour(option.id ?? 1),
      title: option.description || option.name,
      "aria-keyshortcuts": key || null,
      "aria-pressed": state.is_multi_label && !isNew ? ticked.has(option.id) : null,
      "data-cursor": isTyping && place === cursor,
      onclick: () => choose(option),
    };
    const name = h("bdi", {}, isNew ? `Add “${option.name}”` : option.name);
    const hint = !!suggested?.includes(option.id) && h("small", {}, "Suggested");
    return h("button.choice", attributes, !isNew && h("i.dot"), name, hint, !!key && kbd(key));
  }

  function draw(at) {
    const typed = folded(input.value),
      ids = [...ticked];
    [options, cursor] = [matching(typed), Number.isInteger(at) ? at : 0];
    list.style.minHeight = typed ? `${list.offsetHeight}px` : ""; // Or the box would move while it is typed in.
    top.inert = !!typed;
    fill(
      list,
      options.map((option, place) => button(option, place, !!typed)),
    );
    list.querySelector("[data-cursor]")?.scrollIntoView({ block: "nearest" });
    const title = proposed && !isChanged ? proposal : "Save";
    const bar = [h("small", {}, title), h("span.pills", {}, pills(ids))];
    const accept =
      canConfirm() && h("button.proposal", { onclick: confirm, "aria-keyshortcuts": "Enter" }, bar, kbd("↵"));
    fill(top, accept || (!!note && h("p.proposal", {}, note)));
  }

  function press(key) {
    if (key === "Enter") confirm();
    else if (key === "n") input.focus();
    else if (KEYS.includes(key) && !input.value.trim() && options[KEYS.indexOf(key)])
      choose(options[KEYS.indexOf(key)]);
    else return false;
    return true;
  }

  draw();
  return { node: h("div.chooser", {}, top, list, h("div.finder", {}, input, kbd("N"))), press, draw };
}
