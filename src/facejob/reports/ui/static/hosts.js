// The hosts that are up, and the money spent.

import { card, empty, fill, h, moment, pairs, status, table } from "./dom.js";
import { link, polled } from "./state.js";

export const hostsPage = () => polled("spending", {
  seconds: 5,
  show({ totals, days, groups, hosts }, content) {
    const most = Math.max(...days.map((day) => day.usd));
    const bars = days.map((day) => h("div", { title: `${day.day}: ${day.shown}` }, h("i", { style: { height: `${(100 * day.usd) / most}%` } })));
    const row = (run) => [h("a", { href: link({ run: run.id }) }, run.name || run.id), status(run.status), run.provider, run.user, moment(run.started), run.cost];
    fill(content, h(".stack", {},
      h(".totals", {}, Object.entries(totals).map(([name, usd]) => card(name, h("b", {}, usd)))),
      card("Hosts", hosts.length ? table(["Run", "Status", "On", "User", "Started", "Cost so far"], hosts.map(row)) : empty("No host is up.")),
      most && card("By the day that a run started", h(".days", {}, bars), h(".ends.dim", {}, h("span", {}, days[0].day), h("span", {}, "today"))),
      h(".grid", {}, Object.entries(groups).map(([name, rows]) => rows.length && card(`By ${name}`, pairs(rows)))),
      h("p.dim", {}, "These are facejob's estimates for the runs that the store still has.")));
  },
});
