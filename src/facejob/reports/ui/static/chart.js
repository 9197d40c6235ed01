// Line and dot charts, in SVG. The server has already thinned the points.

import { fill, h, number, svg } from "./dom.js";

const HEIGHT = 220, LEFT = 54, RIGHT = 16, TOP = 10, BOTTOM = 24;
const tip = document.body.appendChild(h(".tip", { hidden: true }));
const extent = (values) => values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);
addEventListener("hashchange", () => (tip.hidden = true));

function scale([low, high], from, to, { log = false, margin = 0, whole = false } = {}) {
  const forth = log ? Math.log10 : (v) => v, back = log ? (v) => 10 ** v : (v) => v;
  let [start, end] = low <= high ? [forth(low), forth(high)] : [0, 1];
  const room = end - start > Math.abs(end) * 1e-9 ? (end - start) * margin : Math.abs(end) / 10 || 1;
  [start, end] = [start - room, end + room];
  const place = (value) => from + ((forth(value) - start) / (end - start)) * (to - from);
  const most = Math.max(2, Math.abs(to - from) / (to > from ? 70 : 32));
  let ticks = roundValues(back(start), back(end), most, whole);
  if (log && end - start > 2) ticks = roundValues(start, end, most, true).map(back);
  else if (log && end - start > 0.9) {
    ticks = [0, 1, 2].flatMap((n) => [1, 2, 5].map((m) => m * 10 ** (Math.floor(start) + n)));
    ticks = ticks.filter((value) => forth(value) >= start && forth(value) <= end);
  }
  const valueAt = (pixel) => back(start + ((pixel - from) / (to - from)) * (end - start));
  return Object.assign(place, { valueAt, ticks: ticks.map((value) => [place(value), label(value)]) });
}

function roundValues(low, high, most, whole) {
  const magnitude = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = Math.max([1, 2, 5, 10].map((m) => m * magnitude).find((s) => (high - low) / s <= most * 1.001), whole ? 1 : 0);
  const first = Math.ceil(low / step), count = Math.floor(high / step) - first + 1;
  return Array.from({ length: Math.min(count, 20) || 0 }, (_, n) => (first + n) * step || 0);
}

function label(value) {
  if (value % 1e5 === 0 && Math.abs(value) >= 1e6 && Math.abs(value) < 1e9) return `${value / 1e6}M`;
  return value % 1000 === 0 && Math.abs(value) >= 1e4 && Math.abs(value) < 1e6 ? `${value / 1000}k` : number(value);
}

/** `draw(width)` gives the SVG, and is called again when the width changes or on `redraw`. */
function figure(title, axis, draw) {
  const area = h(".plot");
  const redraw = () => area.clientWidth && fill(area, draw(area.clientWidth));
  new ResizeObserver(redraw).observe(area);
  const caption = h("figcaption", {}, h("b", { title }, title), h("span", {}, axis));
  return Object.assign(h("figure.card", { onpointerleave: () => (tip.hidden = true) }, caption, area), { redraw });
}

const frame = (width, x, y, properties, ...marks) =>
  svg("svg", { width, height: HEIGHT, role: "img", ...properties },
    y.ticks.map(([at, text]) => [
      svg("line", { class: "rule", x1: LEFT, x2: width - RIGHT, y1: at, y2: at }),
      svg("text", { x: LEFT - 8, y: at + 4, "text-anchor": "end" }, text),
    ]),
    x.ticks.map(([at, text]) => svg("text", { x: at, y: HEIGHT - 6, "text-anchor": "middle" }, text)),
    svg("svg", { x: LEFT, width: width - LEFT - RIGHT, height: HEIGHT, viewBox: `${LEFT} 0 ${width - LEFT - RIGHT} ${HEIGHT}` }, marks));

function showTip(event, ...content) {
  fill(tip, content).hidden = false;
  const left = event.clientX + 16 + tip.offsetWidth < innerWidth ? event.clientX + 16 : event.clientX - 16 - tip.offsetWidth;
  Object.assign(tip.style, { left: `${left}px`, top: `${Math.min(event.clientY + 8, innerHeight - tip.offsetHeight - 8)}px` });
}

/** An exponential moving average that isn't drawn towards its first value. Few points get less, or they would lag far behind. */
function smoothed({ xs, ys }, smoothing) {
  const weight = smoothing ** Math.sqrt(Math.max(1, 400 / ys.length));
  let sum = 0, total = 0;
  return { xs, ys: ys.map((y) => (sum = sum * weight + y) / (total = total * weight + 1)) };
}

/** `view()` gives {lines: [{xs, ys, means, colour, dashed, label}], range, smoothing, log}. */
export function lineChart(title, axis, view, zoom) {
  return figure(title, axis, (width) => {
    const { lines, range, smoothing, log } = view();
    const inRange = (line) => line.ys.filter((y, n) => (!log || y > 0) && (!range || line.xs.length < 4 || (line.xs[n] >= range[0] && line.xs[n] <= range[1])));
    const xs = lines.flatMap((line) => line.xs);
    const x = scale(range ?? extent(xs), LEFT, width - RIGHT, { margin: 0.008, whole: xs.every(Number.isInteger) });
    const y = scale(extent(lines.flatMap(inRange)), HEIGHT - BOTTOM, TOP, { log, margin: 0.04 });
    const shown = lines.map((line) => ({ ...line, ...(smoothing ? smoothed(line.means ?? line, smoothing) : {}) }));
    const path = (line, kind) => {
      const points = line.xs.flatMap((at, n) => (!log || line.ys[n] > 0 ? `${x(at).toFixed(1)},${y(line.ys[n]).toFixed(1)}` : []));
      const d = points.length ? `M${points.join("L")}h0` : "";
      return svg("path", { class: kind, d, stroke: line.colour, "stroke-dasharray": line.dashed && "6 4", "stroke-width": points.length === 1 ? 7 : 1.75 });
    };
    const cursor = svg("line", { class: "cursor", y1: TOP, y2: HEIGHT - BOTTOM, x1: -9, x2: -9 });
    const brush = svg("rect", { class: "brush", y: TOP, height: HEIGHT - BOTTOM - TOP });
    const pixel = (event) => Math.max(LEFT, Math.min(width - RIGHT, event.clientX - event.currentTarget.getBoundingClientRect().left));
    let pressedAt = null;
    const events = {
      "aria-label": `${title} by ${axis}`,
      onpointerdown: (event) => {
        pressedAt = pixel(event);
        event.currentTarget.setPointerCapture(event.pointerId);
      },
      onpointerup: (event) => {
        const ends = [pressedAt ?? pixel(event), pixel(event)].sort((a, b) => a - b);
        pressedAt = null;
        brush.setAttribute("width", 0);
        if (ends[1] - ends[0] > 5) zoom(ends.map(x.valueAt));
      },
      ondblclick: () => zoom(null),
      onpointerleave: () => ["x1", "x2"].forEach((end) => cursor.setAttribute(end, -9)),
      onpointermove: (event) => {
        const at = pixel(event), wanted = x.valueAt(at);
        ["x1", "x2"].forEach((end) => cursor.setAttribute(end, at));
        if (pressedAt !== null) {
          brush.setAttribute("x", Math.min(at, pressedAt));
          brush.setAttribute("width", Math.abs(at - pressedAt));
        }
        const nearest = (line) => line.xs.reduce((best, v, n) => (Math.abs(v - wanted) < Math.abs(line.xs[best] - wanted) ? n : best), 0);
        const rows = shown.map((line) => [line, nearest(line)]).sort(([a, n], [b, m]) => b.ys[m] - a.ys[n]);
        showTip(event, h("table", {}, rows.map(([line, n]) =>
          h("tr", {}, h("td", {}, h("i.swatch", { style: { background: line.colour } }), line.label),
            h("td.number", {}, h("b", {}, number(line.ys[n]))), h("td.dim", {}, `${axis} ${number(line.xs[n])}`)))));
      },
    };
    const faint = smoothing ? lines.map((line) => path(line, "raw")) : [];
    return frame(width, x, y, events, faint, shown.map((line) => path(line, "curve")), cursor, brush);
  });
}

/** Each dot is {x, y, label, href, best}. Numbers that span orders of magnitude get a log scale, and text a column each. */
export function dotChart(title, axis, dots) {
  return figure(title, axis, (width) => {
    const values = [...new Set(dots.map((dot) => dot.x))].sort((a, b) => (a > b) - (a < b));
    let x;
    if (values.every((value) => typeof value === "number")) {
      const log = values[0] > 0 && values.at(-1) / values[0] >= 30;
      x = scale(extent(values), LEFT, width - RIGHT, { log, margin: 0.08, whole: values.every(Number.isInteger) });
      const places = values.map(x);
      if (places.every((at, n) => !n || at - places[n - 1] > 40)) x.ticks = values.map((value) => [x(value), label(value)]);
    } else {
      const room = (width - LEFT - RIGHT) / values.length, letters = Math.floor(room / 7);
      x = (value) => LEFT + room * (values.indexOf(value) + 0.5);
      const short = (text) => (text.length > letters ? `${text.slice(0, letters - 1)}…` : text);
      x.ticks = letters < 2 ? [] : values.map((value) => [x(value), short(`${value}` || "not set")]);
    }
    const y = scale(extent(dots.map((dot) => dot.y)), HEIGHT - BOTTOM, TOP, { margin: 0.08 });
    return frame(width, x, y, { "aria-label": `${axis} by ${title}` }, dots.map((dot) =>
      svg("a", { href: dot.href }, svg("circle", {
        class: dot.best ? "dot best" : "dot", cx: x(dot.x), cy: y(dot.y), r: dot.best ? 6 : 4.5,
        onpointermove: (event) => showTip(event, h("b", {}, dot.label), h("div", {}, `${title} ${dot.x}, ${axis} ${number(dot.y)}`)),
        onpointerleave: () => (tip.hidden = true),
      }))));
  });
}
