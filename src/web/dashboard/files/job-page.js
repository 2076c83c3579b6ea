// One job's page.

import { metricChart, sizeChart, speedChart } from "./charts.js";
import { Card, el, faint, figure, goodput, hours, metric, note, number, percent, phase, range, since, table, timeSpan, trainers } from "./parts.js";

export class JobPage {
  constructor(id) {
    this.source = `api/jobs/${id}`;
    this.cards = { state: new Card(null), failure: new Card("Latest failure"), metrics: new Card("Metrics over time"), sizes: new Card("Trainers over time"), speed: new Card("Steps per second, by trainers"), usage: new Card("Usage"), resizes: new Card("Resizes") };
    [this.cards.sizes, this.cards.speed].forEach((card) => card.node.classList.add("half"));
  }

  show(job) {
    const { cards } = this, speeds = job.progress?.speeds ?? [], sizes = sizeHistory(job);
    document.title = `${job.id} · Bellows`;
    cards.state.show(true, () => jobState(job));
    cards.failure.show(job.failure, () => failure(job));
    cards.metrics.show(Object.keys(job.metricHistory).length > 0, (width) => metrics(job, width));
    cards.usage.show(job.used?.gpuSeconds > 0, () => usage(job.used));
    cards.sizes.show(true, (width) => (sizes.length ? sizeChart(sizes, width) : note(job.ended ? "No sizes were recorded." : "It has not started.")));
    cards.speed.show(true, (width) => (speeds.length ? speedChart(speeds, width) : note("No speed yet. It is read from progress bars, and from lines such as “step 120/5000”.")));
    cards.resizes.show(job.resizes.length > 0, () => resizes(job));
  }
}

function jobState(job) {
  const { step, total, stepsPerSecond } = job.progress ?? {};
  const bar = job.percent !== null && el("div", { class: "bar" }, el("span", { style: { width: percent(job.percent, 100) } }));
  return [
    el("h1", {}, job.id),
    el("p", {}, phase(job), faint(` · ${job.reason} · ${job.kind}, ${job.runtime}${job.placedOn ? ` · ${job.placedOn}` : ""}`)),
    el("p", {}, job.message),
    el("div", { class: "figures" },
      figure("Trainers", trainers(job), faint(`of ${range(job)}`)),
      job.progress && figure("Step", number(step), total && faint(`of ${number(total)}`), bar),
      stepsPerSecond && !job.ended && figure("Steps per second", number(stepsPerSecond)),
      job.secondsLeft !== null && figure("Time left", timeSpan(job.secondsLeft)),
      figure("Restarts", job.restarts, job.restartsGivenBack > 0 && faint(`${job.restartsGivenBack} given back`)),
      figure("Submitted", `${since(job.created, job.now)} ago`)),
  ];
}

/** A job that ended before usage was counted has only its resizes to tell. */
function sizeHistory({ sizes, resizes, ended, now }) {
  const known = (sizes ?? resizes.map(({ time, to }) => ({ time, trainers: to }))).map(({ time, trainers }) => [Date.parse(time), trainers]);
  return known.length ? [...known, [Math.max(known.at(-1)[0], Date.parse(ended ?? now)), known.at(-1)[1]]] : [];
}

function metrics(job, width) {
  const all = Object.entries(job.metricHistory), columns = all.length > 1 && width > 760 ? 2 : 1;
  const one = ([name, points]) => el("div", { "data-key": name }, el("p", {}, faint(`${name} `), metric(points.at(-1)[1])), metricChart(name, points, width / columns));
  return el("div", { class: "charts", style: { gridTemplateColumns: `repeat(${columns}, minmax(0, 1fr))` } }, all.map(one));
}

function usage(used) {
  const types = Object.entries(used.byType).filter(([name]) => name !== "unknown").map(([name, seconds]) => el("div", {}, faint(`${name}: ${hours(seconds)}`)));
  const losses = ["resizes", "restarts", "bad nodes"].map((cause, at) => figure(`Lost to ${cause}`, hours(used.lost[at]), faint("GPU-hours")));
  return el("div", { class: "figures" }, figure("GPU-hours", hours(used.gpuSeconds), types), figure("Goodput", goodput(used)), losses, figure("Waited", timeSpan(used.waitSeconds)));
}

function failure({ failure: { role, index, exitCode, reason, pod, node, time, logTail }, now }) {
  const code = exitCode === undefined ? "" : ` with exit code ${exitCode}`;
  return [el("p", {}, `${role} ${index} failed first, ${since(time, now)} ago${code} (${reason}), in pod ${pod} on ${node}.`), logTail && el("pre", { tabindex: 0, role: "region", "aria-label": "The end of its log" }, logTail)];
}

function resizes(job) {
  const columns = {
    When: (resize) => `${since(resize.time, job.now)} ago`,
    Trainers: (resize) => `${resize.from} → ${resize.to}`,
    "Steps lost": (resize) => resize.lostSteps,
    Cause: (resize) => resize.cause,
    "Why+": (resize) => resize.message,
  };
  return table(columns, job.resizes.toReversed());
}
