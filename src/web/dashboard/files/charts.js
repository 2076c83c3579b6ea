// Charts in SVG, drawn at their real width so that their labels stay readable.

import { metric, number, shape } from "./parts.js";

const MARGIN = { left: 52, right: 14, top: 10, bottom: 24 };

/** Round values from 0 to at least `most`. */
function ticks(most, isWhole) {
  const power = 10 ** Math.floor(Math.log10((most || 1) / 4));
  const step = Math.max(isWhole ? 1 : 0, [1, 2, 5, 10].map((times) => times * power).find((each) => each * 5 >= most));
  return Array.from({ length: Math.max(1, Math.ceil(most / step - 1e-9)) + 1 }, (_, at) => at * step);
}

/** `draw` gets the two scales. `labels` has a place and a text for each label below the chart. */
function chart({ title, width, height, from, to, most, isWhole, labels, levels = ticks(most, isWhole), format = number }, draw) {
  const x = (value) => +(MARGIN.left + ((value - from) / (to - from || 1)) * (width - MARGIN.left - MARGIN.right)).toFixed(1);
  const y = (value) => +(height - MARGIN.bottom - ((value - levels[0]) / (levels.at(-1) - levels[0])) * (height - MARGIN.bottom - MARGIN.top)).toFixed(1);
  const level = (value) => [
    shape("line", { class: "grid", x1: x(from), x2: x(to), y1: y(value), y2: y(value) }),
    shape("text", { x: MARGIN.left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ];
  const label = ([at, text]) => shape("text", { x: x(at), y: height - 6, "text-anchor": at === from ? "start" : at === to ? "end" : "middle" }, text);
  return shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title }, levels.map(level), draw(x, y), labels.map(label));
}

function timeLabels(from, to, width) {
  const parts = width < 560 ? 2 : 4, span = to - from;
  const format = { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...(span < 6e5 && { second: "2-digit" }), ...(span > 9e7 && { month: "short", day: "numeric" }) };
  const times = Array.from({ length: parts + 1 }, (_, at) => (at === parts ? to : from + (span * at) / parts));
  return times.map((time) => [time, new Date(time).toLocaleString([], format)]);
}

/** The corners of a line that holds each value until the next. */
const corners = (points) => points.flatMap(([x, y], at) => (at ? [[x, points[at - 1][1]], [x, y]] : [[x, y]]));

/** Each band has a name, a colour and amounts at even steps from `from` to `to`, as has `ceiling`. */
export function stackedChart({ title, width, from, to, most, bands, ceiling }) {
  let top = ceiling.map(() => 0);
  const layers = bands.map((band) => ({ ...band, bottom: top, top: (top = top.map((sum, at) => sum + band.amounts[at])) }));
  const frame = { title, width, height: width < 560 ? 200 : 260, from, to, most: Math.max(most, ...top, ...ceiling), isWhole: true, labels: timeLabels(from, to, width) };
  return chart(frame, (x, y) => {
    const edge = (amounts, first = 0) => corners(amounts.map((value, at) => [x(from + ((to - from) * at) / (amounts.length - 1)), y(value)]).slice(first));
    const band = ({ name, colour, bottom, top }) =>
      shape("polygon", { points: [...edge(top), ...edge(bottom).reverse()].join(" "), style: { fill: colour } }, shape("title", {}, name));
    return [layers.map(band), shape("polyline", { class: "ceiling", points: edge(ceiling, ceiling.findIndex((value) => value > 0)).join(" ") })];
  });
}

/** `sizes` has a time and the size from then on. The last only ends the line. */
export function sizeChart(sizes, width) {
  const from = sizes[0][0], to = sizes.at(-1)[0];
  const frame = { title: "Trainers over time", width, height: 200, from, to, most: Math.max(...sizes.map(([, size]) => size)), isWhole: true, labels: timeLabels(from, to, width) };
  return chart(frame, (x, y) => {
    const line = corners(sizes.map(([time, size]) => [x(time), y(size)]));
    return [shape("polygon", { class: "area", points: [[x(from), y(0)], ...line, [x(to), y(0)]].join(" ") }), shape("polyline", { class: "curve", points: line.join(" ") })];
  });
}

/** `points` has a time in seconds and a value. The scale begins near the least of them, which may be negative. */
export function metricChart(name, points, width) {
  const values = points.map(([, value]) => value), least = Math.min(...values), most = Math.max(...values);
  const step = ticks(most - least || Math.abs(most) || 1)[1], lowest = Math.floor(least / step);
  const levels = Array.from({ length: Math.min(8, Math.max(1, Math.ceil(most / step) - lowest)) + 1 }, (_, at) => (lowest + at) * step);
  const from = points[0][0] * 1000, to = Math.max(from + 1000, points.at(-1)[0] * 1000);
  return chart({ title: `${name} over time`, width, height: 200, from, to, levels, format: metric, labels: timeLabels(from, to, width) }, (x, y) => {
    const line = points.map(([time, value]) => [x(time * 1000), y(value)]), [cx, cy] = line.at(-1);
    return [shape("polyline", { class: "curve", points: line.join(" ") }), shape("circle", { class: "point", cx, cy, r: 3 })];
  });
}

export function speedChart(speeds, width) {
  const to = Math.max(...speeds.map((speed) => speed.trainers)) * 1.08;
  const labels = ticks(to, true).filter((size) => size <= to).map((size) => [size, size]);
  const frame = { title: "Steps per second by trainers", width, height: 200, from: 0, to, most: Math.max(...speeds.map((speed) => speed.stepsPerSecond)), labels };
  return chart(frame, (x, y) => {
    const point = ({ trainers, nodes, gpuType, stepsPerSecond }) =>
      shape("circle", { class: "point", cx: x(trainers), cy: y(stepsPerSecond), r: 4 }, shape("title", {}, `${stepsPerSecond} steps/s; trainers: ${trainers}, nodes: ${nodes}${gpuType ? `, ${gpuType}` : ""}`));
    const curve = (gpuType) => {
      const packed = speeds.filter((speed) => speed.gpuType === gpuType).filter((speed, at, all) => speed.trainers !== all[at - 1]?.trainers), last = packed.at(-1);
      const name = gpuType && shape("text", { x: x(last.trainers) - 8, y: y(last.stepsPerSecond) + 16, "text-anchor": "end" }, gpuType);
      return [shape("polyline", { class: "curve", points: packed.map((speed) => [x(speed.trainers), y(speed.stepsPerSecond)]).join(" ") }), name];
    };
    return [[...new Set(speeds.map((speed) => speed.gpuType))].map(curve), speeds.map(point)];
  });
}
