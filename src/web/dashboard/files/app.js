// Chooses the page from the address, and keeps it current.

import { ClusterPage, JobPage } from "./pages.js";
import { el } from "./parts.js";

const REFRESH_MS = 2000, PATIENCE_MS = 10000;
const main = document.getElementById("page"), connection = document.getElementById("connection");
const clusterPage = new ClusterPage(refresh, redraw);
let page, data, timer, latestRequest;

function redraw() {
  if (!data) return;
  const nodes = data.problem
    ? [el("section", {}, el("p", {}, data.problem), page !== clusterPage && el("a", { href: "#/" }, "All jobs"))]
    : Object.values(page.cards).map((card) => card.node);
  // Putting the same cards in again would take the focus from their controls.
  if (main.firstChild !== nodes[0]) main.replaceChildren(...nodes);
  if (!data.problem) page.show(data);
}

async function refresh() {
  clearTimeout(timer);
  const request = (latestRequest = fetch(page.source, { signal: AbortSignal.timeout(PATIENCE_MS) }).then((response) => response.json()));
  const answer = await request.catch(() => null);
  if (request !== latestRequest) return;
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
  connection.textContent = answer ? (answer.notice ?? "") : "The daemon does not answer. Trying again…";
  data = answer ?? data;
  redraw();
}

function navigate() {
  const job = location.hash.match(/^#\/jobs\/([\w-]+\/\w[\w.:-]*)$/)?.[1];
  page = job ? new JobPage(job) : clusterPage;
  data = null;
  scrollTo(0, 0);
  refresh();
}

function setUpTheme() {
  const root = document.documentElement, button = document.getElementById("theme");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
  const apply = (theme) => {
    if (theme) root.dataset.theme = theme;
    button.textContent = isDark() ? "Light theme" : "Dark theme";
  };
  button.addEventListener("click", () => {
    apply(isDark() ? "light" : "dark");
    localStorage.setItem("theme", root.dataset.theme);
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => apply());
  apply(localStorage.getItem("theme"));
}

addEventListener("hashchange", navigate);
addEventListener("resize", redraw);
document.addEventListener("visibilitychange", refresh);
navigate();
setUpTheme();
