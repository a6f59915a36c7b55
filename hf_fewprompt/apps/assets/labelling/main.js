// Shows the view that the address names, hands it the keys, and keeps the state fresh.

import * as accuracy from "./accuracy.js";
import { $, fill, toast } from "./dom.js";
import * as finish from "./finish.js";
import * as groups from "./groups.js";
import * as label from "./label.js";
import { Refusal, labelsInUse, request, state, undo } from "./project.js";
import * as review from "./review.js";
import * as search from "./search.js";
import { startSidebar } from "./sidebar.js";

const VIEWS = new Map(Object.entries({ groups, label, search, review, accuracy, finish }));

let leaving = new AbortController(),
  pressInView;

// A view's `show` may return a function that takes a key, and says whether it had a use for it.
function route() {
  const [asked, detail] = location.hash.slice(1).split("/");
  const name = VIEWS.has(asked) ? asked : labelsInUse().length ? "label" : "groups";
  leaving.abort();
  leaving = new AbortController();
  for (const link of document.querySelectorAll("header a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  $("main").focus({ preventScroll: true });
  scrollTo(0, 0);
  pressInView = VIEWS.get(name).show($("main"), leaving.signal, detail);
}

function press(event) {
  const { target } = event,
    isTyping = target.matches("input:not([type=checkbox]), textarea, select");
  if (isTyping && event.key === "Escape") target.blur();
  if (
    isTyping ||
    $("dialog[open]") ||
    event.altKey ||
    (event.key === "Enter" && (target.form || target.matches("button, a, summary")))
  )
    return;
  // The row of digits gives other signs on some keyboards, but it is where the hand expects the labels.
  const digit = !event.shiftKey && event.code.match(/^Digit(\d)$/)?.[1];
  let key = digit || (event.key.length === 1 ? event.key.toLowerCase() : event.key);
  if (event.ctrlKey || event.metaKey) key = key === "z" && !event.shiftKey ? "u" : "";
  // A key that is held down would answer rows unseen.
  if (!key || (event.repeat && !key.startsWith("Arrow"))) return;
  const link = [...document.querySelectorAll("header [aria-keyshortcuts]")].find((one) => one.ariaKeyShortcuts === key);
  if (key === "u") undo();
  else if (!pressInView?.(key)) {
    if (!link) return;
    link.click();
  }
  event.preventDefault();
}

async function poll() {
  if (!document.hidden) await request("GET", "state").catch(() => {});
  setTimeout(poll, 1000);
}

addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof Refusal)) return;
  event.preventDefault();
  if (event.reason.message) toast(event.reason.message);
});

await request("GET", "state");
document.title = `${state.file} · fewprompt`;
fill($("#file"), state.file);
startSidebar();
route();
poll();
addEventListener("hashchange", route);
addEventListener("keydown", press);
// After a click, Enter should still accept the guess, and not press that button again.
addEventListener("click", (event) => event.detail && event.target.closest("button, a")?.blur(), true);
$("#open-help").onclick = () => $("#help").showModal();
