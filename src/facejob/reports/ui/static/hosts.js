// The hosts that are up, and the money spent.

import { card, empty, fill, h, moment, pairs, status, table } from "./dom.js";
import { link, polled } from "./state.js";

export const hostsPage = () => polled("spending", {
  seconds: 5,
  show({ totals, days, groups, hosts, others }, content) {
    const most = Math.max(...days.map((day) => day.usd));
    const bars = days.map((day) => h("div", { title: `${day.day}: ${day.shown}` }, h("i", { style: { height: `${(100 * day.usd) / most}%` } })));
    const runLink = (run) => h("a", { href: link({ run: run.id }) }, run.name || run.id);
    const runRow = (run) => [runLink(run), status(run.status), run.provider, run.user, moment(run.started), run.cost];
    const hostRow = (host) => [h("code", {}, host.lease_id), status(host.state), host.provider, host.gpu, [runLink(host), host.queued && ` and ${host.queued} queued`],
      host.rate, host.cost, host.deadline && new Date(host.deadline).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" })];
    fill(content, h(".stack", {},
      h(".totals", {}, Object.entries(totals).map(([name, usd]) => card(name, h("b", {}, usd)))),
      card("Hosts", hosts.length ? table(["Host", "State", "On", "GPU", "Run", "Price", "Cost so far", "Ends by"], hosts.map(hostRow)) : empty("No host of yours is up.")),
      others.length && card("Other runs that may have a host", table(["Run", "Status", "On", "User", "Started", "Cost so far"], others.map(runRow))),
      most && card("By the day that a run started", h(".days", {}, bars), h(".ends.dim", {}, h("span", {}, days[0].day), h("span", {}, "today"))),
      h(".grid", {}, Object.entries(groups).map(([name, rows]) => rows.length && card(`By ${name}`, pairs(rows)))),
      h("p.dim", {}, "These are facejob's estimates for the runs that the store still has.")));
  },
});
