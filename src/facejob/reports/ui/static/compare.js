// Runs side by side: curves, parameters against a metric, and what differs.

import { dotChart, lineChart } from "./chart.js";
import { card, colourOf, empty, fill, h, isDashed, searchBox, table } from "./dom.js";
import { link, polled, remember, state } from "./state.js";

/** `runs()` gives [{id, label, slot, live}], where the slot sets the colour. */
export function curvesPanel(runs) {
  let zoom = {}, charts = new Map(), figures = [], find = "", smoothing = Number(state().smoothing) || 0, log = Boolean(state().log);
  const redraw = () => figures.forEach((figure) => figure.redraw());
  const view = (key) => () => {
    const { lines, axis } = charts.get(key);
    const line = (run) => ({ ...lines[run.id], label: run.label, colour: colourOf(run.slot), dashed: isDashed(run.slot) });
    return { lines: runs().filter((run) => lines[run.id]).map(line), smoothing, log, range: zoom.axis === axis ? [zoom.low, zoom.high] : null };
  };
  const zoomTo = (axis, range) => {
    zoom = range ? { axis, low: range[0], high: range[1] } : {};
    reset.hidden = !range;
    hint.hidden = Boolean(range);
    redraw();
    data.refresh();
  };
  const grid = h(".grid"), keyOf = (chart) => JSON.stringify([chart.name, chart.axis]);
  const data = polled("curves", {
    values: () => ({ runs: runs().map((run) => run.id).join() || ",", find, ...zoom }),
    seconds: () => (runs().some((run) => run.live) ? 2 : 20),
    show(answer, content) {
      const before = [...charts.keys()].join();
      charts = new Map(answer.charts.map((chart) => [keyOf(chart), chart]));
      if (before === [...charts.keys()].join()) redraw();
      else fill(grid, (figures = answer.charts.map((chart) => lineChart(chart.name, chart.axis, view(keyOf(chart)), (range) => zoomTo(chart.axis, range)))));
      const none = !runs().length ? "Tick runs to see their curves." : find ? "No curve has that name." :
        "No curves yet. They come from metrics.jsonl, TensorBoard events, Trainer's state, or Lightning's or Ultralytics' CSV.";
      fill(content, answer.troubles.map((text) => h("p.trouble", {}, text)), charts.size ? grid : empty(none),
        answer.more > 0 && empty(`${answer.more} more: type part of a name to find them.`));
    },
  });
  const reset = h("button", { hidden: true, onclick: () => zoomTo() }, "Reset zoom"), hint = h("span.dim", {}, "Drag to zoom");
  const smooth = ({ target }) => (remember({ smoothing: (smoothing = Number(target.value)) || "" }), redraw());
  const toggleLog = ({ target }) => (remember({ log: (log = target.checked) }), redraw());
  const bar = h(".bar", {},
    searchBox("Find a metric", "", (text) => ((find = text), data.refresh())),
    h("label", {}, "Smoothing", h("input", { type: "range", min: 0, max: 0.99, step: 0.01, value: smoothing, oninput: smooth })),
    h("label", {}, h("input", { type: "checkbox", checked: log, onchange: toggleLog }), "Log scale"), hint, reset);
  return Object.assign(h("div", {}, bar, data), { refresh: data.refresh });
}

export function parametersPanel() {
  const panel = polled("parameters", {
    values: () => ({ filter: state().filter, metric: state().metric }),
    seconds: 5,
    show({ metrics, metric, low, params, runs }, content) {
      const best = (low ? Math.min : Math.max)(...runs.map((run) => run.value));
      const dots = (n) => runs.map((run) => ({
        x: run.params[n], y: run.value, label: run.name || run.id, href: link({ run: run.id }), best: run.value === best,
      })).sort((a, b) => a.best - b.best);
      const onchange = ({ target }) => (remember({ metric: target.value }), panel.refresh());
      const options = metrics.map((name) => h("option", { value: name, selected: name === metric }, name));
      fill(content,
        metric && h(".bar", {}, h("label", {}, "Metric", h("select", { onchange }, options)),
          h("span.dim", {}, `${runs.length} runs that match the filter. The ${low ? "lowest" : "highest"} is marked.`)),
        params.length ? h(".grid", {}, params.map((name, n) => dotChart(name, metric, dots(n)))) :
          empty("This needs runs that have a metric and differ in a parameter, such as a sweep's."));
    },
  });
  return panel;
}

const SECTIONS = { run: "Run", params: "Parameters", args: "Arguments", env: "Variables", inputs: "Inputs", packages: "Packages", metrics: "Metrics" };
const LINES = { "+": "added", "-": "removed", "@": "dim" };

export function differencesPanel(runs) {
  const panel = h("div");
  panel.refresh = () => {
    const [a, b, ...others] = runs();
    if (!b) return fill(panel, empty("Tick two runs to see what differs."));
    return fill(panel, polled("diff", {
      values: () => ({ a: a.id, b: b.id }),
      seconds: 0,
      show({ sections, code, notes }, content) {
        const header = () => ["", ...[a, b].map((run) => [h("i.swatch", { style: { background: colourOf(run.slot) } }), run.label])];
        const cards = Object.entries(sections).filter(([, rows]) => rows.length).map(([name, rows]) => card(SECTIONS[name], table(header(), rows)));
        const files = code.map((file) => card(`${file.path} (${file.change})`,
          h("pre.diff", {}, file.lines.map((line) => h("div", { class: LINES[line[0]] }, line || " ")))));
        fill(content, [others.length && "These are the first two of the ticked runs.", ...notes].map((note) => note && h("p.dim", {}, note)),
          h(".grid", {}, cards), files.length ? h(".stack", {}, files) : empty("The code is the same."));
      },
    }));
  };
  return panel.refresh();
}
