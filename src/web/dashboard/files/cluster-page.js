// The overview. Like the other page, it has its `cards`, the `source` of its data, and `show` to draw that.

import { stackedChart } from "./charts.js";
import { Card, amount, el, faint, figure, goodput, hours, jobLink, metric, note, number, percent, phase, range, resourceName, since, table, timeSpan, trainers } from "./parts.js";

const PALETTE = ["#3b7dd8", "#ee8a2f", "#35a872", "#d9548a", "#8b6bd6", "#2bb3c0", "#c9a820", "#d9583f", "#7fae35", "#a9714b"];
const OTHER_PODS = "var(--other-pods)", OTHER_JOBS = "var(--other-jobs)";
const SPANS = { "15 minutes": 900, "1 hour": 3600, "6 hours": 21600, "24 hours": 86400 };
const MOST_JOBS = 100, MOST_WAITING = 10, MOST_ROWS = 64, MOST_NODES = 1000;

const more = (all, shown, what) => all.length > shown && note(`${number(all.length - shown)} more ${what}.`);

export class ClusterPage {
  /** `remember` puts a setting into the address. */
  constructor(refresh, redraw, remember) {
    this.span = el("select", { "aria-label": "Time shown" }, Object.entries(SPANS).map(([name, value]) => el("option", { value }, name)));
    this.filter = el("input", { type: "search", placeholder: "Filter", "aria-label": "Filter jobs" });
    this.span.addEventListener("change", () => (remember("span", this.span.value), refresh()));
    this.filter.addEventListener("input", () => (remember("filter", this.filter.value), redraw()));
    this.colours = new Map();
    this.cards = {
      load: new Card(null), start: new Card("No jobs yet"), chart: new Card("Use over time", this.span), waiting: new Card("Waiting"),
      jobs: new Card("Jobs", this.filter), edge: new Card("Edge jobs"), teams: new Card("Teams"), usage: new Card("Usage in the last 7 days"),
      gpuTypes: new Card("GPU types"), suspects: new Card("Suspect nodes"), nodes: new Card("Nodes"),
    };
  }

  restore(settings) {
    this.filter.value = settings.get("filter") ?? "";
    this.span.selectedIndex = Math.max(0, Object.values(SPANS).indexOf(Number(settings.get("span"))));
  }

  get source() {
    return `api/overview/${this.span.value}`;
  }

  show({ now, loads, gpuTypes, teams, nodes, suspects, jobs, edgeJobs, usage, history }) {
    const { cards } = this, [main] = loads, waiting = jobs.filter((job) => job.phase === "Pending");
    document.title = "Bellows";
    this.assignColours(history.jobs.map((band) => band.job));
    cards.chart.title.textContent = `${resourceName(main?.resource ?? "")} over time`;
    cards.load.show(true, () => (main ? figures(loads, jobs) : note("No node is ready.")));
    cards.start.show(jobs.length + edgeJobs.length === 0, firstSteps);
    cards.chart.show(main, (width) => this.chart(main, nodes, history, now, width));
    cards.waiting.show(waiting.length > 0, () => waitingJobs(waiting, now));
    cards.gpuTypes.show(gpuTypes.length > 0, () => gpuTypeTable(gpuTypes));
    cards.nodes.show(nodes.length > 0, () => this.nodeMap(nodes));
    cards.suspects.show(suspects.length > 0, () => suspectTable(suspects, now));
    cards.teams.show(teams.length > 0, () => teamTable(teams, loads));
    cards.usage.show(usage.length > 0, () => usageTable(usage));
    cards.jobs.show(jobs.length > 0, () => jobTable(jobs, this.filter.value.trim().toLowerCase()));
    cards.edge.show(edgeJobs.length > 0, () => edgeTable(edgeJobs));
  }

  /** A job keeps its colour for as long as it has a band. */
  assignColours(jobs) {
    this.colours = new Map([...this.colours].filter(([job]) => jobs.includes(job)));
    const free = PALETTE.filter((colour) => ![...this.colours.values()].includes(colour));
    jobs.filter((job) => !this.colours.has(job)).forEach((job) => this.colours.set(job, free.shift()));
  }

  chart(main, nodes, history, now, width) {
    const bands = [
      { name: "Other pods", colour: OTHER_PODS, amounts: history.otherPods },
      ...history.jobs.map(({ job, amounts }) => ({ name: job, isJob: true, colour: this.colours.get(job), amounts })),
      { name: "Other jobs", colour: OTHER_JOBS, amounts: history.otherJobs },
    ].filter((band) => band.isJob || band.amounts.some((value) => value > 0));
    const key = ({ name, isJob, colour }) => el("span", { "data-key": name }, el("i", { style: { background: colour } }), isJob ? jobLink(name) : name);
    const title = `${resourceName(main.resource)} per job over time`;
    return [
      stackedChart({ title, width, from: Date.parse(history.from), to: Date.parse(now), most: nodes.reduce((sum, node) => sum + (node.trouble === "not ready" ? 0 : node.capacity), 0), bands, ceiling: history.ceiling }),
      el("div", { class: "legend" }, bands.map(key), el("span", {}, el("i", { class: "dashed" }), "Ceiling")),
    ];
  }

  /** A job without a band gets a colour from its name. Its name stands beside it, so two may share one. */
  colour(job) {
    if (!job) return OTHER_PODS;
    return this.colours.get(job) ?? `hsl(${[...job].reduce((hue, letter) => ((hue + letter.charCodeAt(0)) * 137) % 359, 0)} 45% 60%)`;
  }

  nodeMap(nodes) {
    const tile = ({ name, gpuType, trouble, capacity, held }) => {
      const used = `${number(held.reduce((sum, [, value]) => sum + value, 0))}/${number(capacity)}`;
      const part = ([job, value]) => el("span", { style: { width: percent(value, capacity), background: this.colour(job) } });
      const holder = ([job, value]) => el("span", { "data-key": job }, el("i", { style: { background: this.colour(job) } }), job ? jobLink(job) : "Other pods", faint(` ${number(value)}`));
      const label = el("div", { class: "name" }, el("span", {}, name, gpuType && faint(` ${gpuType}`)), trouble ? el("span", { class: "Failed" }, trouble) : faint(used));
      return el("div", { "data-key": name, class: trouble ? "troubled" : "" }, label, el("div", { class: "bar" }, held.map(part)), el("div", { class: "legend" }, held.map(holder)));
    };
    return [el("div", { class: "nodes" }, nodes.slice(0, MOST_NODES).map(tile)), more(nodes, MOST_NODES, "are not drawn")];
  }
}

function figures(loads, jobs) {
  const gauge = ({ resource, requested, allocatable, ceiling }) => {
    const bar = el("div", { class: "bar" }, el("span", { style: { width: percent(requested, allocatable) } }), el("span", { class: "mark", style: { left: percent(ceiling, allocatable) } }));
    return figure(resourceName(resource, loads), amount(resource, requested), faint(`of ${amount(resource, allocatable)}, ceiling ${amount(resource, ceiling)}`), bar);
  };
  const shown = loads.filter(({ resource }) => resource.includes("/") || ["cpu", "memory"].includes(resource)).slice(0, 5);
  const count = (...phases) => number(jobs.filter((job) => phases.includes(job.phase)).length);
  const counts = [figure("Jobs at work", count("Creating", "Running", "Scaling")), figure("Waiting", count("Pending")), figure("Failed", count("Failed"))];
  return el("div", { class: "figures" }, shown.map(gauge), counts);
}

const firstSteps = () => [
  note("Submit one, and it appears here. It will grow into whatever capacity is idle, up to the ceiling."),
  el("pre", {}, "bellows submit --image IMAGE --code . \\\n  --min 2 --max 8 --gpus 1 \\\n  -- torchrun train.py"),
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
  return [table(columns, suspects.slice(0, MOST_ROWS)), more(suspects, MOST_ROWS, "are not shown")];
}

function teamTable(teams, loads) {
  const of = (key) => (team) => (team[key] === null ? null : amount(team.resource, team[key]));
  const columns = { "Team+": (team) => team.team, Resource: (team) => resourceName(team.resource, loads), Used: of("used"), Guaranteed: of("guaranteed"), Limit: of("limit"), Weight: (team) => team.weight };
  return table(columns, teams);
}

function usageTable(rows) {
  const lost = (at) => (row) => hours(row.used.lost[at]);
  const columns = {
    "Namespace+": (row) => row.namespace,
    Team: (row) => row.team,
    "GPU-hours": (row) => hours(row.used.gpuSeconds),
    Goodput: (row) => goodput(row.used),
    "Lost to resizes": lost(0),
    "To restarts": lost(1),
    "To bad nodes": lost(2),
    Waited: (row) => timeSpan(row.used.waitSeconds),
  };
  return [table(columns, rows.slice(0, MOST_ROWS)), more(rows, MOST_ROWS, "are not shown")];
}

function jobTable(jobs, filter) {
  const text = (job) => [job.id, job.phase, job.reason, job.failureReason, job.message].join(" ").toLowerCase();
  const matching = jobs.filter((job) => filter.split(/\s+/).every((word) => text(job).includes(word)));
  matching.sort((a, b) => b.trainers.desired - a.trainers.desired || Date.parse(b.created) - Date.parse(a.created));
  const columns = {
    "Job+": (job) => jobLink(job.id),
    Phase: phase,
    Trainers: (job) => [trainers(job), faint(` of ${range(job)}`)],
    Progress: (job) => job.percent !== null && `${job.percent}%`,
    Left: (job) => job.secondsLeft !== null && timeSpan(job.secondsLeft),
    Metrics: (job) => Object.entries(job.metrics).slice(0, 2).map(([name, value]) => el("div", {}, faint(`${name} `), metric(value))),
    Restarts: (job) => job.restarts,
    "Why+": (job) => faint(job.message),
  };
  return matching.length ? [table(columns, matching.slice(0, MOST_JOBS)), more(matching, MOST_JOBS, "jobs. Filter by words of their name, phase, reason or failure")] : note("No job matches.");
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
