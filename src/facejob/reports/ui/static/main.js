import { fill } from "./dom.js";
import { hostsPage } from "./hosts.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { state } from "./state.js";

function route() {
  const { page = "runs", run } = state();
  document.title = "facejob";
  for (const entry of document.querySelectorAll("nav a")) entry.toggleAttribute("data-current", entry.dataset.page === page);
  fill(document.querySelector("main"), run ? runPage(run) : page === "hosts" ? hostsPage() : runsPage());
}

addEventListener("hashchange", route);
route();
