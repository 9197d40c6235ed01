// The table of runs, with the ticked ones compared below it.

import { curvesPanel, differencesPanel, parametersPanel } from "./compare.js";
import { colourOf, empty, fill, h, moment, searchBox, status } from "./dom.js";
import { link, polled, remember, state, tabs } from "./state.js";

const AT_FIRST = 5, MOST_TICKED = 20, PAGE = 100;
const LIVE = ["queued", "starting", "running", "saving"];
const mayHaveCurves = (run) => run.status !== "failed" || run.metrics.some(Boolean);

export function runsPage() {
  let limit = PAGE, answer, compared, comparedKey;
  const seen = new Map(), count = h("span.dim"), scrolls = h(".scrolls.runs"), below = h("div");
  // A run keeps its place in this list, and so its colour, when another is unticked.
  const slots = () => state().ticked?.split(",") ?? answer.runs.filter(mayHaveCurves).slice(0, AT_FIRST).map((run) => run.id);
  const ticked = () => slots().flatMap((id, slot) => (id ? { id, slot, label: seen.get(id)?.name || id, live: LIVE.includes(seen.get(id)?.status) } : []));
  const setSlots = (ids) => (remember({ ticked: ids.join() || "," }), draw());
  const change = (values) => (remember(values), (limit = PAGE), list.refresh(), compared?.current().refresh());

  function toggle(id) {
    const ids = slots(), at = ids.includes(id) ? ids.indexOf(id) : [...ids, ""].indexOf("");
    if (at < MOST_TICKED) ids[at] = ids[at] === id ? "" : id;
    setSlots(ids);
  }

  function heading(label, field, first, classes = "") {
    const [name, direction] = (state().sort ?? "started:max").split(/:(?=m..$)/), isSorted = name === field;
    const next = isSorted ? (direction === "min" ? "max" : "min") : first;
    return h(`th${classes}`, { "aria-sort": isSorted && (direction === "min" ? "ascending" : "descending") },
      h("button", { onclick: () => change({ sort: `${field}:${next}` }), title: label }, label));
  }

  function draw() {
    const { runs, metrics, params } = answer, ids = slots();
    const varies = (name) => new Set(runs.map((run) => run[name])).size > 1;
    const columns = [
      ["Status", "status", "min", (run) => status(run.status)],
      ["Started", "started", "max", (run) => moment(run.started)],
      ["Time", "time", "min", (run) => run.time, ".number"],
      runs.some((run) => run.cost) && ["Cost", "cost", "max", (run) => run.cost, ".number"],
      ...metrics.map(({ name, low }, n) => [name, `metrics.${name}`, low ? "min" : "max", (run) => run.metrics[n], ".number.metric"]),
      ...params.map((name, n) => [name, `params.${name}`, "min", (run) => run.params[n], ".number.param"]),
      ["Job", "job", "min", (run) => run.job],
      varies("provider") && ["On", "provider", "min", (run) => run.provider],
      varies("user") && ["User", "user", "min", (run) => run.user],
      runs.some((run) => run.tags.length || run.sweep_id) && ["Tags", "tags", "max", chips],
    ].filter(Boolean);
    const all = () => setSlots(ticked().length ? [] : runs.slice(0, MOST_TICKED).map((run) => run.id));
    const box = (label, checked, onchange, style) => h("input", { type: "checkbox", "aria-label": label, checked, onchange, style });
    const row = (run) => h("tr", { "data-run": run.id },
      h("td.run", {}, box(`Compare ${run.id}`, ids.includes(run.id), () => toggle(run.id), { accentColor: colourOf(Math.max(0, ids.indexOf(run.id))) }),
        h("a", { href: link({ run: run.id }), title: run.note }, run.name || h("code", {}, run.id)), run.name && h("code.dim", {}, run.id)),
      columns.map(([, , , cell, classes = ""]) => h(`td${classes}`, {}, cell(run))));
    const first = heading("Run", "name", "min", ".run");
    first.prepend(box("Compare all or none", ticked().length > 0, all));
    const focused = scrolls.contains(document.activeElement) && document.activeElement.ariaLabel;
    fill(scrolls,
      h("table", {}, h("thead", {}, h("tr", {}, first, columns.map(([label, field, order, , classes]) => heading(label, field, order, classes)))), h("tbody", {}, runs.map(row))),
      answer.matches > runs.length && h("button.more", { onclick: () => ((limit += 4 * PAGE), list.refresh()) }, "Show more"));
    if (focused) [...scrolls.querySelectorAll("input")].find((input) => input.ariaLabel === focused)?.focus({ preventScroll: true });
    compare();
  }

  function compare() {
    const key = JSON.stringify(ticked());
    if (compared && key !== comparedKey) compared.current().refresh();
    comparedKey = key;
    compared ??= below.appendChild(tabs({ Curves: () => curvesPanel(ticked), Parameters: parametersPanel, Differences: () => differencesPanel(ticked) }));
  }

  const list = polled("runs", {
    values: () => ({ filter: state().filter, sort: state().sort, limit }),
    show(latest, content) {
      answer = latest;
      for (const run of answer.runs) seen.set(run.id, run);
      fill(document.querySelector("#store"), answer.store);
      const total = `${answer.total.toLocaleString("en")} run${answer.total === 1 ? "" : "s"}`;
      fill(count, answer.matches === answer.total ? total : `${answer.matches.toLocaleString("en")} of ${total}`);
      const none = answer.total ? "No run matches." : "There are no runs yet. Start one: facejob run train.py";
      if (!answer.runs.length || !scrolls.isConnected) fill(content, trouble, answer.runs.length ? scrolls : empty(none));
      fill(trouble, answer.trouble);
      below.hidden = !answer.runs.length;
      draw();
    },
  });
  const trouble = h("p.trouble");
  const filter = searchBox("Filter, such as: accuracy>0.9 tag:baseline status:failed since:3d", state().filter, (text) => change({ filter: text }));
  return [h(".bar.filter", {}, filter, count), list, below];
}

export const chips = (run) => [
  run.tags.map((tag) => h("a.chip", { href: link({ filter: /^[\w.-]+$/.test(tag) ? `tag:${tag}` : `tag:${JSON.stringify(tag)}` }) }, tag)),
  run.sweep_id && h("a.chip.sweep", { href: link({ filter: `sweep:${run.sweep_id}`, tab: "Parameters" }) }, `sweep ${run.sweep_id.slice(0, 4)}`),
];
