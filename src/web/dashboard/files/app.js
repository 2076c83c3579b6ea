// Chooses the page from the address, and keeps it current. The address also has the page's settings and its scroll.

import { ClusterPage } from "./cluster-page.js";
import { JobPage } from "./job-page.js";
import { Card, el } from "./parts.js";

const REFRESH_MS = 2000, PATIENCE_MS = 10000, SCROLL_REST_MS = 200;
const main = document.getElementById("page"), connection = document.getElementById("connection");
const clusterPage = new ClusterPage(refresh, redraw, remember), problem = new Card(null);
let page, data, timer, scrollTimer, latestRequest, wantedScroll;

function address() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { path: path || "/", settings: new URLSearchParams(query) };
}

function remember(name, value) {
  const { path, settings } = address();
  if (value) settings.set(name, value);
  else settings.delete(name);
  history.replaceState(null, "", `#${path}${settings.size ? "?" : ""}${settings}`);
}

function rememberScroll() {
  clearTimeout(scrollTimer);
  if (wantedScroll === null) remember("top", Math.round(scrollY));
}

function redraw() {
  if (!data) return;
  const nodes = (data.problem ? [problem] : Object.values(page.cards)).map((card) => card.node);
  // Putting the same cards in again would take the focus from their controls.
  if (main.firstChild !== nodes[0]) main.replaceChildren(...nodes);
  if (data.problem) return problem.show(true, () => [el("p", {}, data.problem), page !== clusterPage && el("a", { href: "#/" }, "All jobs")]);
  page.show(data);
  if (wantedScroll !== null) scrollTo(0, wantedScroll);
  wantedScroll = null;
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
  const { path, settings } = address(), job = path.match(/^\/jobs\/([\w-]+\/\w[\w.:-]*)$/)?.[1];
  page = job ? new JobPage(job) : clusterPage;
  page.restore?.(settings);
  data = null;
  wantedScroll = Number(settings.get("top")) || 0;
  // Until the daemon answers, the last page would pass for this one.
  main.replaceChildren();
  document.title = "Bellows";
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

history.scrollRestoration = "manual";
addEventListener("hashchange", () => (navigate(), main.focus({ preventScroll: true })));
addEventListener("scroll", () => (clearTimeout(scrollTimer), (scrollTimer = setTimeout(rememberScroll, SCROLL_REST_MS))));
addEventListener("click", rememberScroll, true);
addEventListener("resize", redraw);
document.addEventListener("visibilitychange", refresh);
navigate();
setUpTheme();
