// The two pages. Each has its `cards`, the `source` of its data, and `show` to draw that.

import { sizeChart, speedChart, stackedChart } from "./charts.js";
import { Card, amount, el, faint, figure, jobLink, jobPath, note, number, phase, range, resourceName, since, table, timeSpan, trainers } from "./parts.js";

const PALETTE = ["#3b7dd8", "#ee8a2f", "#35a872", "#d9548a", "#8b6bd6", "#2bb3c0", "#c9a820", "#d9583f", "#7fae35", "#a9714b"];
const OTHER_PODS = "var(--other-pods)", OTHER_JOBS = "var(--other-jobs)";
const SPANS = { "15 minutes": 900, "1 hour": 3600, "6 hours": 21600, "24 hours": 86400 };
const MOST_JOBS = 100, MOST_WAITING = 10, MOST_NAMED_NODES = 64, MOST_NODES = 1000;

const percent = (part, whole) => `${Math.min(100, (100 * part) / whole)}%`;
const more = (all, shown, what) => all.length > shown && note(`${number(all.length - shown)} more ${what}.`);

export class ClusterPage {
  constructor(refresh, redraw) {
    this.span = el("select", { "aria-label": "Time shown" }, Object.entries(SPANS).map(([name, value]) => el("option", { value }, name)));
    this.filter = el("input", { type: "search", placeholder: "Filter", "aria-label": "Filter jobs" });
    this.span.addEventListener("change", refresh);
    this.filter.addEventListener("input", redraw);
    this.colours = new Map();
    this.cards = {
      load: new Card(null), start: new Card("No jobs yet"), chart: new Card("Use over time", this.span), waiting: new Card("Waiting"),
      gpuTypes: new Card("GPU types"), nodes: new Card("Nodes"), suspects: new Card("Suspect nodes"), teams: new Card("Teams"), jobs: new Card("Jobs", this.filter), edge: new Card("Edge jobs"),
    };
  }

  get source() {
    return `api/overview/${this.span.value}`;
  }

  show({ now, loads, gpuTypes, teams, nodes, suspects, jobs, edgeJobs, history }) {
    const { cards } = this, [main] = loads, waiting = jobs.filter((job) => job.phase === "Pending");
    document.title = "Bellows";
    this.assignColours(history.jobs.map((band) => band.job));
    cards.chart.title.textContent = `${resourceName(main?.resource ?? "")} over time`;
    cards.load.show(true, () => (main ? figures(loads, jobs) : note("No node is ready.")));
    cards.start.show(jobs.length + edgeJobs.length === 0, firstSteps);
    cards.chart.show(main, (width) => this.chart(main, history, now, width));
    cards.waiting.show(waiting.length > 0, () => waitingJobs(waiting, now));
    cards.gpuTypes.show(gpuTypes.length > 0, () => gpuTypeTable(gpuTypes));
    cards.nodes.show(nodes.length > 0, () => this.nodeMap(nodes));
    cards.suspects.show(suspects.length > 0, () => suspectTable(suspects, now));
    cards.teams.show(teams.length > 0, () => teamTable(teams));
    cards.jobs.show(jobs.length > 0, () => jobTable(jobs, this.filter.value.trim().toLowerCase()));
    cards.edge.show(edgeJobs.length > 0, () => edgeTable(edgeJobs));
  }

  /** A job keeps its colour for as long as it has a band. */
  assignColours(jobs) {
    this.colours = new Map([...this.colours].filter(([job]) => jobs.includes(job)));
    const free = PALETTE.filter((colour) => ![...this.colours.values()].includes(colour));
    jobs.filter((job) => !this.colours.has(job)).forEach((job) => this.colours.set(job, free.shift()));
  }

  chart(main, history, now, width) {
    const bands = [
      { name: "Other pods", colour: OTHER_PODS, amounts: history.otherPods },
      ...history.jobs.map(({ job, amounts }) => ({ name: job, isJob: true, colour: this.colours.get(job), amounts })),
      { name: "Other jobs", colour: OTHER_JOBS, amounts: history.otherJobs },
    ].filter((band) => band.isJob || band.amounts.some((value) => value > 0));
    const key = ({ name, isJob, colour }) => el("span", {}, el("i", { style: { background: colour } }), isJob ? jobLink(name) : name);
    const title = `${resourceName(main.resource)} per job over time`;
    return [
      stackedChart({ title, width, from: Date.parse(history.from), to: Date.parse(now), most: main.allocatable, bands, ceiling: history.ceiling }),
      el("div", { class: "legend" }, bands.map(key), el("span", {}, el("i", { class: "dashed" }), "Ceiling")),
    ];
  }

  nodeMap(nodes) {
    const isCrowded = nodes.length > MOST_NAMED_NODES;
    const tile = ({ name, gpuType, trouble, capacity, held }) => {
      const used = `${number(held.reduce((sum, [, value]) => sum + value, 0))}/${number(capacity)}`;
      const part = ([job, value]) => {
        const style = { width: percent(value, capacity), background: job ? this.colours.get(job) ?? OTHER_JOBS : OTHER_PODS };
        return el("a", { title: `${job ?? "Other pods"}: ${number(value)} on ${name}`, style, ...(job && { href: jobPath(job), tabindex: -1 }) });
      };
      const label = !isCrowded && el("div", { class: "name" }, el("span", {}, name), trouble ? el("span", { class: "Failed" }, trouble) : faint(used));
      return el("div", { class: trouble ? "troubled" : "", title: `${name}${gpuType ? ` (${gpuType})` : ""}: ${trouble ?? used}` }, label, el("div", { class: "bar" }, held.map(part)));
    };
    return [el("div", { class: isCrowded ? "nodes many" : "nodes" }, nodes.slice(0, MOST_NODES).map(tile)), more(nodes, MOST_NODES, "are not drawn")];
  }
}

function figures(loads, jobs) {
  const gauge = ({ resource, requested, allocatable, ceiling }) => {
    const bar = el("div", { class: "bar" }, el("span", { style: { width: percent(requested, allocatable) } }), el("span", { class: "mark", style: { left: percent(ceiling, allocatable) } }));
    return figure(resourceName(resource), amount(resource, requested), faint(`of ${amount(resource, allocatable)}`), el("div", { title: `Ceiling: ${amount(resource, ceiling)}` }, bar));
  };
  const shown = loads.filter(({ resource }) => resource.includes("/") || ["cpu", "memory"].includes(resource)).slice(0, 5);
  const count = (...phases) => number(jobs.filter((job) => phases.includes(job.phase)).length);
  const counts = [figure("Jobs at work", count("Creating", "Running", "Scaling")), figure("Waiting", count("Pending")), figure("Failed", count("Failed"))];
  return el("div", { class: "figures" }, shown.map(gauge), counts);
}

const firstSteps = () => [
  note("Submit one, and it appears here. It will grow into whatever capacity is idle, up to the ceiling."),
  el("pre", {}, "bellows submit resnet --image IMAGE \\\n  --min 2 --max 8 --gpus 1 \\\n  -- torchrun train.py"),
];

function waitingJobs(jobs, now) {
  const start = (job) => job.waitingSince ?? job.created;
  const longestFirst = jobs.toSorted((a, b) => Date.parse(start(a)) - Date.parse(start(b)));
  const columns = { "Job+": (job) => jobLink(job.id), For: (job) => since(start(job), now), Reason: (job) => job.reason, "Why+": (job) => job.message };
  return [table(columns, longestFirst.slice(0, MOST_WAITING)), more(jobs, MOST_WAITING, "are waiting. Filter the jobs below by “pending”")];
}

function gpuTypeTable(types) {
  const columns = {
    "Type+": (type) => type.gpuType,
    Nodes: (type) => number(type.nodes),
    "In use": (type) => `${number(type.requested)} of ${number(type.allocatable)}`,
    Memory: (type) => type.memory !== null && amount("memory", type.memory),
    Speed: (type) => type.speed !== null && `${type.speed.toFixed(1)}×`,
  };
  return table(columns, types);
}

function suspectTable(suspects, now) {
  const columns = {
    "Node+": (suspect) => suspect.node,
    "Avoided by+": (suspect) => suspect.avoidedBy,
    "Retry in": (suspect) => suspect.until && since(now, suspect.until),
    "Evidence+": (suspect) => suspect.evidence.map((text) => el("div", {}, text)),
  };
  return [table(columns, suspects.slice(0, MOST_NAMED_NODES)), more(suspects, MOST_NAMED_NODES, "are not shown")];
}

function teamTable(teams) {
  const of = (key) => (team) => (team[key] === null ? null : amount(team.resource, team[key]));
  const columns = { "Team+": (team) => team.team, Resource: (team) => resourceName(team.resource), Used: of("used"), Guaranteed: of("guaranteed"), Limit: of("limit"), Weight: (team) => team.weight };
  return table(columns, teams);
}

function jobTable(jobs, filter) {
  const matching = jobs.filter((job) => `${job.id} ${job.phase} ${job.reason}`.toLowerCase().includes(filter));
  matching.sort((a, b) => b.trainers.desired - a.trainers.desired || Date.parse(b.created) - Date.parse(a.created));
  const columns = {
    "Job+": (job) => jobLink(job.id),
    Phase: phase,
    Trainers: (job) => [trainers(job), faint(` of ${range(job)}`)],
    Progress: (job) => job.percent !== null && `${job.percent}%`,
    Left: (job) => job.secondsLeft !== null && timeSpan(job.secondsLeft),
    Restarts: (job) => job.restarts,
    "Why+": (job) => faint(job.message),
  };
  return matching.length ? [table(columns, matching.slice(0, MOST_JOBS)), more(matching, MOST_JOBS, "jobs. Filter by name, phase or reason")] : note("No job matches.");
}

function edgeTable(jobs) {
  const columns = {
    "Job+": (job) => job.id,
    Round: (job) => job.round,
    Stage: (job) => job.state,
    "Nodes+": (job) => job.nodes.slice(0, 3).join(", ") + (job.nodes.length > 3 ? "…" : ""),
    "Why+": (job) => [el("div", {}, job.message), faint(job.decision)],
  };
  return [table(columns, jobs.slice(0, MOST_JOBS)), more(jobs, MOST_JOBS, "are not shown")];
}

export class JobPage {
  constructor(id) {
    this.source = `api/jobs/${id}`;
    this.cards = { state: new Card(null), failure: new Card("Latest failure"), sizes: new Card("Trainers over time"), speed: new Card("Steps per second, by trainers"), resizes: new Card("Resizes") };
    [this.cards.sizes, this.cards.speed].forEach((card) => card.node.classList.add("half"));
  }

  show(job) {
    const { cards } = this, speeds = job.progress?.speeds ?? [], sizes = sizeHistory(job);
    document.title = `${job.id} · Bellows`;
    cards.state.show(true, () => jobState(job));
    cards.failure.show(job.failure, () => failure(job));
    cards.sizes.show(true, (width) => (sizes.length ? sizeChart(sizes, width) : note("It has not started.")));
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

/** A status keeps only the latest 20 resizes, and the size before those is not known. */
function sizeHistory({ started, ended, now, resizes, trainers, finalSize, range: [min] }) {
  if (!started) return [];
  const first = resizes.length >= 20 ? [] : [[Date.parse(started), resizes[0]?.from ?? (trainers.desired || finalSize || min)]];
  const sizes = [...first, ...resizes.map((resize) => [Date.parse(resize.time), resize.to])].sort(([a], [b]) => a - b);
  return [...sizes, [Date.parse(ended ?? now), ended ? sizes.at(-1)[1] : trainers.desired]];
}

function failure({ failure: { role, index, exitCode, reason, pod, node, time, logTail }, now }) {
  const code = exitCode === undefined ? "" : ` with exit code ${exitCode}`;
  return [el("p", {}, `${role} ${index} failed first, ${since(time, now)} ago${code} (${reason}), in pod ${pod} on ${node}.`), logTail && el("pre", {}, logTail)];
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
