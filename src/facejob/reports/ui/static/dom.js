// Building elements. Strings only ever become text nodes, so nothing from a store is parsed as markup.

function filled(element, properties, children) {
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child));
  return element;
}

/** `h("td.number", {title}, text)` */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  return filled(element, properties, children);
}

export const svg = (tag, properties, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

const COLOURS = ["#2563eb", "#ea580c", "#059669", "#c026d3", "#ca8a04", "#0891b2", "#e11d48", "#7c3aed", "#65a30d", "#78716c"];
export const colourOf = (number) => COLOURS[number % COLOURS.length];
export const isDashed = (number) => number >= COLOURS.length;

export const number = (value) => {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e9)) return Number(value.toPrecision(4)).toExponential();
  return (size >= 1000 ? Math.round(value * 10) / 10 : Number(value.toPrecision(5))).toLocaleString("en", { maximumFractionDigits: 8 });
};

export function moment(seconds) {
  const date = new Date(seconds * 1000), minutes = Math.floor((Date.now() - date) / 60000);
  let text = date.toLocaleDateString(undefined, { dateStyle: "medium" });
  if (minutes < 48 * 60) text = minutes < 1 ? "just now" : minutes < 60 ? `${minutes} min ago` : `${Math.floor(minutes / 60)} h ago`;
  return h("time", { title: date.toLocaleString() }, text);
}

export const status = (word) => h("span.status", { "data-status": word }, word.replace("_", " "));
export const empty = (text) => h("p.empty", {}, text);
export const card = (title, ...content) => h("section.card", {}, h("h3", {}, title), content);
export const pairs = (rows) => h("dl", {}, rows.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

export const table = (header, rows) =>
  h(".scrolls", {}, h("table", {},
    h("thead", {}, h("tr", {}, header.map((name) => h("th", {}, name)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell)))))));

export function searchBox(label, value, changed) {
  let timer;
  const oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => changed(target.value), 200);
  };
  return h("input", { type: "search", placeholder: label, "aria-label": label, value, spellcheck: "false", oninput });
}
