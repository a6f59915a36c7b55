// Builds the page from nodes. A string is always added as text, so nothing of a user's can become markup.

const SVG_TAGS = new Set(["svg", "line", "polyline", "polygon", "circle", "text", "title"]);

export const $ = (selector) => document.querySelector(selector);

// h("button.quiet", {onclick, "--hue": 20}, "Skip"). Children that are false, null or undefined are left out.
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElementNS(`http://www.w3.org/${SVG_TAGS.has(tag) ? "2000/svg" : "1999/xhtml"}`, tag);
  if (classes.length) node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (name.startsWith("aria-") && value != null) node.setAttribute(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return node;
}

export const kbd = (key) => h("kbd", { "aria-hidden": true }, key);
export const heading = (title, about, ...tools) =>
  h("div.heading", {}, h("div", {}, h("h1", {}, title), h("p", {}, about)), tools);
export const empty = (title, advice, ...more) => h("div.empty", {}, h("h2", {}, title), h("p", {}, advice), more);
export const waiting = (title) => h("div.empty", { "aria-busy": true }, h("i.spinner"), h("p", {}, title));
export const submitting = (action) => (event) => (event.preventDefault(), action(event.target.elements));

export const number = (value) => value.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

let hiding;
export function toast(...content) {
  clearTimeout(hiding);
  fill($("#toast"), content);
  hiding = setTimeout(() => fill($("#toast")), 6000);
}
