// What is shown lives in the URL's fragment, so that reloading and going back work. Data comes by polling.

import { fill, h } from "./dom.js";

export const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const given = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value || value === 0));
export const link = (values) => `#${given(values)}`;
export const remember = (changes) => history.replaceState(null, "", link({ ...state(), ...changes }));
export const url = (name, values = {}) => new URL(`${name}?${given(values)}`, import.meta.url).href;

export async function ask(name, values, options) {
  const reply = await fetch(url(name, values), options).catch(() => {
    throw new Error("facejob ui doesn't answer. Start it again, and open the URL that it prints.");
  });
  if (!reply.ok) throw new Error((await reply.json()).error);
  return reply;
}

/** A part of the page that asks again and again for as long as it is shown. `refresh` asks at once. */
export function polled(name, { values = () => ({}), show, seconds = 2 }) {
  const trouble = h("p.trouble", { role: "alert" }), content = h(".content", {}, h("p.empty", {}, "Loading…"));
  const element = h("div", { "aria-busy": "true" }, trouble, content);
  let timer, turn = 0, last;
  async function refresh() {
    clearTimeout(timer);
    const mine = ++turn, began = performance.now();
    try {
      const text = await (await ask(name, values())).text();
      if (mine !== turn) return;
      if (text !== last) show(JSON.parse(text), content);
      last = text;
      fill(trouble);
    } catch (error) {
      if (mine !== turn) return;
      if (last === undefined) fill(content);
      fill(trouble, error.message.replace(/^(?!facejob)./, (first) => first.toUpperCase()));
    }
    element.removeAttribute("aria-busy");
    // An answer that took long is asked for less often.
    const every = typeof seconds === "function" ? seconds() : seconds;
    const again = () => element.isConnected && (document.hidden ? (timer = setTimeout(again, 500)) : refresh());
    if (every) timer = setTimeout(again, Math.max(every * 1000, Math.min(3 * (performance.now() - began), 30000)));
  }
  refresh();
  return Object.assign(element, { refresh });
}

/** Buttons that choose which of `panels` is built and shown. */
export function tabs(panels) {
  const body = h(".panel"), names = Object.keys(panels);
  const buttons = names.map((name) => h("button", { role: "tab", onclick: () => open(name) }, name));
  function open(name) {
    remember({ tab: name === names[0] ? "" : name });
    buttons.forEach((button, n) => button.setAttribute("aria-selected", names[n] === name));
    fill(body, panels[name]());
  }
  open(names.includes(state().tab) ? state().tab : names[0]);
  return Object.assign(h("div", {}, h(".tabs", { role: "tablist" }, buttons), body), { current: () => body.firstChild });
}
