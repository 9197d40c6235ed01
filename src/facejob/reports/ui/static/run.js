// One run: how it stands, its curves, its log and its files.

import { curvesPanel } from "./compare.js";
import { card, empty, fill, h, moment, pairs, searchBox, status } from "./dom.js";
import { chips } from "./runs.js";
import { ask, polled, tabs, url } from "./state.js";

const LOG_KEPT = 1_000_000, MOST_PICTURES = 48;

export function runPage(id) {
  let run = { id, live: true };
  const overview = h(".grid.overview");
  const head = polled("run", {
    values: () => ({ run: id }),
    seconds: () => (run.live ? 2 : 30),
    show(latest, content) {
      if (run.status && run.live && !latest.live) panels.current().refresh();
      run = latest;
      document.title = `${run.name || id} · facejob`;
      fill(content,
        h(".title", {}, h("h1", {}, run.name || id), status(run.status), chips(run), run.live && cancel),
        h("p.dim", {}, run.name && [h("code", {}, id), " · "], run.job, " · ", moment(run.started), run.status !== "succeeded" && run.reason && ` · ${run.reason}`),
        run.note && h("p", {}, run.note),
        run.gates.map((gate) => h(`p.gate.${gate.passed ? "good" : "bad"}`, {}, gate.passed ? "Passed " : "Missed ", gate.text)),
        run.notes.map((note) => h("p.note", {}, note)));
      const cards = [["Metrics", run.metrics], ["Parameters", run.params], ["Run", run.facts]];
      fill(overview, cards.map(([title, rows]) => rows.length && card(title, pairs(rows))));
    },
  });
  const cancel = h("button.danger", { onclick: stop }, "Cancel run");
  async function stop() {
    if (!confirm(`Cancel run ${run.name || id}? Its outputs are saved, and its host is released.`)) return;
    fill(cancel, "Cancelling…").disabled = true;
    await ask("cancel", { run: id }, { method: "POST" }).catch((error) => {
      fill(cancel, "Cancel run").disabled = false;
      alert(`The run was not cancelled: ${error.message}`);
    });
    head.refresh();
  }
  function overviewPanel() {
    const curves = curvesPanel(() => [{ id, label: run.name || id, slot: 0, live: run.live }]);
    return Object.assign(h("div", {}, overview, curves), { refresh: curves.refresh });
  }
  const panels = tabs({ Overview: overviewPanel, Log: () => logPanel(id, () => run.live), Files: () => filesPanel(id, () => run.live) });
  return [head, panels];
}

function logPanel(run, isLive) {
  let offset, text = "", isCut = false;
  const view = h("pre.log", { tabindex: 0 }), cut = h("span.dim");
  const bar = h(".bar", {}, h("a", { href: url("whole-log", { run }) }, "Download the whole log"), cut);
  return polled("log", {
    values: () => ({ run, offset }),
    seconds: () => (isLive() ? 1 : 10),
    show(answer, content) {
      if (!view.isConnected) fill(content, bar, view);
      const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 40, follows = answer.start === (offset ?? 0);
      // A progress bar writes over its line. A last \r may yet be followed by \n.
      const lines = ((follows ? text : "") + answer.text).replace(/\r+\n/g, "\n").split("\n");
      const latest = lines.map((line) => line.slice(line.lastIndexOf("\r", line.length - 2) + 1)).join("\n");
      isCut ||= !follows || latest.length > LOG_KEPT;
      [text, offset] = [latest.slice(-LOG_KEPT), answer.end];
      fill(cut, isCut && "Only its end is shown.");
      if (answer.text || !text) fill(view, text || "Nothing has been printed.");
      if (isAtEnd) view.scrollTop = view.scrollHeight;
    },
  });
}

function filesPanel(run, isLive) {
  let find = "";
  const preview = h("div"), urlOf = ({ path, sha256 }) => url("file", { run, path, sha256 });
  async function look(file) {
    const text = await ask("file", { run, path: file.path }).then((reply) => reply.text(), (error) => error.message);
    fill(preview, card(file.shown, text.includes("\0") ? empty("This is not text.") : h("pre.text", {}, text)));
    preview.scrollIntoView({ block: "nearest" });
  }
  const name = (file) => (file.small && !file.picture ? h("button.link", { onclick: () => look(file) }, file.shown) : file.shown);
  const list = polled("files", {
    values: () => ({ run, find }),
    seconds: () => (isLive() ? 5 : 0),
    show({ files, more }, content) {
      const pictures = files.filter((file) => file.picture).slice(0, MOST_PICTURES).map((file) =>
        h("a.card", { href: urlOf(file), target: "_blank", rel: "noopener" }, h("img", { src: urlOf(file), alt: file.shown, loading: "lazy" }), h("span", {}, file.shown)));
      const rows = files.map((file) => h("tr", {},
        h("td.path", {}, name(file), file.marks.map((mark) => h("span.chip", {}, mark))), h("td.number", {}, file.size),
        h("td", {}, h("code.dim", { title: file.sha256 }, file.sha256.slice(0, 16))), h("td", {}, h("a", { href: urlOf(file), download: true }, "Download"))));
      const header = h("tr", {}, h("th", {}, "Path"), h("th.number", {}, "Size"), h("th", {}, "SHA-256"), h("th"));
      fill(content, h(".stack", {},
        pictures.length && h(".gallery", {}, pictures),
        files.length ? h(".scrolls.files", {}, h("table", {}, h("thead", {}, header), h("tbody", {}, rows))) : empty("No stored file."),
        more && empty(`${more.toLocaleString("en")} more: type part of a path to find them.`), preview));
    },
  });
  const bar = h(".bar", {}, searchBox("Find a file", "", (text) => ((find = text), list.refresh())));
  return Object.assign(h("div", {}, bar, list), { refresh: list.refresh });
}
