// Elements and words. Text only ever goes into text nodes and attributes, so markup in it stays text.

import { patchChildren } from "./patch.js";

function fill(node, { style, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  Object.assign(node.style, style);
  node.append(...children.flat(3).filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

export const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const faint = (...children) => el("span", { class: "faint" }, children);
export const note = (...children) => el("p", { class: "faint" }, children);
export const phase = (job) => el("span", { class: job.phase }, job.phase);
export const jobPath = (id) => `#/jobs/${id}`;
export const jobLink = (id) => el("a", { href: jobPath(id) }, id);
export const figure = (name, value, ...more) => el("div", { "data-key": name }, faint(name), el("b", {}, value), more);

/** `columns` has a name and a function for each. A name ending in "+" is of a column that may wrap. A row's `id` is its key. */
export function table(columns, rows) {
  const names = Object.keys(columns);
  const cell = (row, name) => el("td", name.endsWith("+") ? {} : { class: "short", "data-name": name }, columns[name](row));
  const head = el("thead", {}, el("tr", {}, names.map((name) => el("th", {}, name.replace("+", "")))));
  return el("table", {}, head, el("tbody", {}, rows.map((row) => el("tr", { "data-key": row.id ?? "" }, names.map((name) => cell(row, name))))));
}

export class Card {
  constructor(title, ...controls) {
    this.title = el("h2", {}, title);
    this.body = el("div", {});
    this.node = el("section", { hidden: "" }, el("div", { class: "title" }, title && this.title, controls), this.body);
  }

  /** `draw` is given the card's width. The card is hidden if it is not wanted. */
  show(isWanted, draw) {
    this.node.hidden = !isWanted;
    if (isWanted) patchChildren(this.body, el("div", {}, draw(this.body.clientWidth)));
  }
}

export function timeSpan(seconds) {
  const minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
  if (seconds < 120) return `${Math.max(0, Math.floor(seconds))} s`;
  if (hours < 1) return `${minutes} min`;
  if (hours < 10) return `${hours} h ${minutes % 60} min`;
  return hours < 72 ? `${hours} h` : `${Math.floor(hours / 24)} d`;
}

export const since = (time, now) => timeSpan((Date.parse(now) - Date.parse(time)) / 1000);
export const number = (value) => value.toLocaleString("en", value < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 1 });
export const metric = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4, notation: value && Math.abs(value) < 1e-4 ? "scientific" : "standard" });
export const hours = (seconds) => number(seconds / 3600);
export const goodput = (used) => used.goodput !== null && `${Math.round(100 * used.goodput)}%`;
export const percent = (part, whole) => `${Math.min(100, (100 * part) / whole)}%`;
export const range = ({ range: [min, max] }) => (min === max ? `${min}` : `${min}–${max}`);
export const trainers = ({ trainers: { running, desired } }) => (running === desired ? `${running}` : `${running}/${desired}`);
/** GPUs go by their resource's name where `loads` has several makes of them. */
export const resourceName = (name, loads = []) =>
  name.endsWith("/gpu") && loads.filter((load) => load.resource.endsWith("/gpu")).length < 2 ? "GPUs" : new Map([["cpu", "CPUs"], ["memory", "Memory"]]).get(name) ?? name.replace(/^gpu\.bellows\.dev\/(.+)/, "$1 GPUs");
export const amount = (resource, value) =>
  resource.includes("/") || ["cpu", "pods"].includes(resource) ? number(value) : `${Math.round(value / 2 ** 30).toLocaleString("en")} GiB`;
