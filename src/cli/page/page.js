// Draws the page of `pliant inspect --html`. The graph has a row for each step, and a line down its
// left for each tensor, so it needs no layout and stays readable at any length.
// Text from the model enters the document only as text, never as markup.
"use strict";

const ROW = 22; // pixels
const LANE = 9;
const WIDEST_EDGES = 240;
const HUES = { conv: 25, matmul: 50, attention: 320, norm: 150, softmax: 170, map: 215, reduce: 265 };

const byId = (id) => document.getElementById(id);
const graph = JSON.parse(byId("graph").textContent);
const profile = JSON.parse(byId("profile").textContent);
const { tensors } = graph;

// ---- The graph

const steps = [
  ...graph.inputs.map((x) => ({ kind: "input", node: x.name, reads: [], writes: [x.tensor] })),
  ...graph.steps.map((step) => ({ ...step, ...profile[step.kernel] })),
  ...graph.outputs.map((x) => ({ kind: "output", node: x.name, reads: [x.tensor], writes: [] })),
];
const kernels = steps.filter((step) => "kernel" in step);

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const most = (items, value) => items.reduce((best, item) => Math.max(best, value(item) || 0), 0);

function connect() {
  for (const t of tensors) {
    t.bytes = t.shape.includes(null) ? null : t.shape.reduce((a, b) => a * b, t.width);
    t.writers = [];
    t.readers = [];
  }
  let depth = 0;
  steps.forEach((step, index) => {
    if (step.kind === "else" || step.kind === "end") depth--;
    Object.assign(step, { index, depth });
    if (["if", "else", "loop"].includes(step.kind)) depth++;
    step.names = [...new Set([step.node, ...(step.sources ?? [])])];
    step.reads = step.reads.map((number) => tensors[number]);
    step.writes = step.writes.map((number) => tensors[number]);
    for (const t of step.reads) t.readers.push(step);
    for (const t of step.writes) t.writers.push(step);
  });
}

// The tensors that steps make, each with the first and the last step that uses it.
function lifetimes() {
  const made = [...new Set(steps.flatMap((step) => step.writes))];
  for (const t of made) {
    t.first = t.writers[0].index;
    t.last = most([...t.writers, ...t.readers], (step) => step.index);
  }
  return made;
}

function addUpMemory(made) {
  const changes = new Array(steps.length + 1).fill(0);
  for (const t of made) {
    changes[t.first] += t.bytes;
    changes[t.last + 1] -= t.bytes;
  }
  let alive = 0;
  for (const step of steps) {
    alive += changes[step.index];
    if (profile.length && "kernel" in step) step.alive = alive;
  }
}

// ---- Text

const rounded = (value) => (value < 100 ? Number(value.toPrecision(3)) : Math.round(value));

function scaled(value, base, units) {
  const power = Math.min(Math.max(Math.floor(Math.log(value) / Math.log(base)), 0), units.length - 1);
  return `${rounded(value / base ** power)} ${units[power]}`;
}

const timeText = (seconds) => scaled(seconds * 1e6, 1000, ["\u00b5s", "ms", "s"]);
const bytesText = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
const percent = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const formulaText = (t) => `[${t.formulas.join(", ")}]`;
const shapeText = (t) => (t.bytes === null ? "" : t.shape.join("\u00d7") || "scalar");
const resultOf = (step) => step.writes[0] ?? step.reads[0];

// ---- Elements

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children.flat()) made.append(child);
  return made;
}

function draw(parent, tag, attributes) {
  const made = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return parent.appendChild(made);
}

function fillTable(id, rows, heading) {
  const line = (cells, tag) => element("tr", "", cells.map((cell) => element(tag, "", cell)));
  if (heading) byId(id).append(line(heading, "th"));
  for (const cells of rows) byId(id).append(line(cells, "td"));
}

const tint = (kind) => (kind in HUES ? `hsl(${HUES[kind]} 70% 50%)` : "var(--faint)");

function kindLabel(kind) {
  const label = element("span", "kind", kind);
  label.style.setProperty("--tint", tint(kind));
  return label;
}

function meter(value, largest, format, colour) {
  const cell = element("span", "number meter", value ? format(value) : "");
  cell.style.cssText = `--tint: var(${colour}); --share: ${percent(value || 0, largest)}`;
  return cell;
}

function link(step) {
  const anchor = element("a", "", `#${step.index} ${step.kind}`);
  anchor.onclick = () => choose(step, "center");
  return anchor;
}

// ---- The overview

function showOverview() {
  const segments = new Set(graph.steps.map((step) => step.segment)).size;
  byId("summary").textContent =
    `${counted(graph.nodes, "ONNX node")} became ${counted(kernels.length, "kernel")} in ` +
    `${counted(segments, "segment")}, on ${graph.device} in ${graph.precision}.` +
    (profile.length ? ` One after another, they take ${timeText(totalTime)}.` : "");

  const ends = steps.filter((step) => step.kind === "input" || step.kind === "output");
  const described = (t) => [t.type, shapeText(t), element("code", "", formulaText(t))];
  fillTable("interface", ends.map((end) => [element("small", "", end.kind), end.node, ...described(resultOf(end))]));
  byId("rule-count").textContent = `${counted(graph.rules.length, "rule")} on sizes`;
  fillTable("rules", graph.rules.map((r) => [r.assumed ? "assumed" : "required", element("code", "", r.text), r.node]));

  const kinds = [...new Set(kernels.map((k) => k.kind))].map((kind) => {
    const members = kernels.filter((k) => k.kind === kind);
    return { kind, count: members.length, seconds: sum(members, (k) => k.seconds ?? 0) };
  });
  kinds.sort((a, b) => b.seconds - a.seconds || b.count - a.count);
  const times = (k) => (profile.length ? [timeText(k.seconds), percent(k.seconds, totalTime)] : []);
  fillTable("kinds", kinds.map((k) => [kindLabel(k.kind), k.count, ...times(k)]));

  const bytesOf = (list) => bytesText(sum(list, (t) => t.bytes));
  const memory = [["Weights and constants", bytesOf(tensors.filter((t) => t.constant))]];
  if (peak)
    memory.push(
      ["Inputs", bytesOf(graph.inputs.map((x) => tensors[x.tensor]))],
      ["Outputs", bytesOf(graph.outputs.map((x) => tensors[x.tensor]))],
      [["Most alive at once, at ", link(kernels.find((k) => k.alive === peak))], bytesText(peak)],
    );
  fillTable("memory", memory);
}

// Returns the line that marks the chosen step.
function showChart(name, key, largest, format) {
  const chart = byId(`${name}-chart`);
  byId(`${name}-scale`).textContent = `up to ${format(largest)}`;
  chart.setAttribute("viewBox", `0 0 ${steps.length} 1`);
  const bars = kernels.map((k) => `M${k.index} 1v${-(k[key] / largest || 0)}h1V1z`);
  draw(chart, "path", { d: bars.join("") });
  chart.onclick = (event) => {
    const box = chart.getBoundingClientRect();
    choose(steps[Math.floor(((event.clientX - box.left) / box.width) * steps.length)], "center");
  };
  return draw(chart, "line", { y2: 1 });
}

// ---- The list of steps

function makeRow(step) {
  const result = resultOf(step);
  const others = step.names.slice(1).map((name) => `, ${name.split("/").pop()}`);
  const names = element("span", "", step.node, element("small", "", others.join("")));
  names.style.paddingLeft = `${step.depth * 16}px`;
  step.row = element(
    "div",
    "kernel" in step ? "row" : "row control",
    element("small", "number", step.index),
    kindLabel(step.kind),
    names,
    element("code", "", result ? formulaText(result) : ""),
    meter(step.seconds, slowest, timeText, "--time"),
    meter(step.alive, peak, bytesText, "--alive"),
  );
  step.row.title = [step.node, ...step.writes.map(formulaText)].join("\n");
  step.row.onclick = () => choose(step);
  step.words = [step.kind, ...step.names, ...step.writes.map(formulaText)].join("\n").toLowerCase();
}

// Each tensor takes the lane nearest to the rows that is free while it lives. Returns the width.
function drawEdges(made) {
  const busyUntil = [];
  for (const t of made) {
    if (t.last === t.first + 1) continue; // it goes straight down
    const free = busyUntil.findIndex((end) => end <= t.first);
    t.lane = free < 0 ? busyUntil.length : free;
    busyUntil[t.lane] = t.last;
  }
  const gap = Math.min(LANE, WIDEST_EDGES / busyUntil.length);
  const spine = busyUntil.length * gap + 8;
  const y = (step) => (step.index + 0.5) * ROW;
  const edges = byId("edges");
  for (const t of made) {
    const x = "lane" in t ? spine - 4 - (t.lane + 1) * gap : spine;
    const start = y(steps[t.first]);
    const branches = [...t.writers.slice(1), ...t.readers].map(
      (step) => `M${spine} ${y(step)}L${x} ${y(step) - ROW / 2}`,
    );
    const trunk = `M${spine} ${start}L${x} ${start + ROW / 2}V${y(steps[t.last]) - ROW / 2}`;
    if (branches.length) t.edge = draw(edges, "path", { d: trunk + branches.join("") });
  }
  for (const step of steps)
    draw(edges, "circle", { cx: spine, cy: y(step), r: 3.5 }).style.fill = tint(step.kind);
  edges.setAttribute("width", spine + 8);
  edges.setAttribute("height", steps.length * ROW);
  return spine + 8;
}

// The edges fit only the whole list, in order.
function arrange() {
  const wanted = byId("filter").value.toLowerCase();
  const key = byId("order").value;
  listed = steps.filter((step) => step.words.includes(wanted));
  if (key) listed.sort((a, b) => (b[key] ?? 0) - (a[key] ?? 0));
  const whole = !wanted && !key;
  byId("edges").toggleAttribute("hidden", !whole);
  document.body.style.setProperty("--edges", `${whole ? edgesWidth : 0}px`);
  byId("rows").replaceChildren(element("div", "", listed.map((step) => step.row)));
  const seconds = sum(listed, (step) => step.seconds ?? 0);
  byId("shown").textContent = !wanted
    ? ""
    : `${listed.length} of ${steps.length}` + (seconds ? `, ${percent(seconds, totalTime)} of the time` : "");
}

// ---- The chosen step

function tensorItem(t, word, others) {
  const size = t.bytes === null ? "" : ` ${shapeText(t)}, ${bytesText(t.bytes)}`;
  const links = others.flatMap((step, k) => [k ? ", " : `${word} `, link(step)]);
  return element(
    "li",
    "",
    t.type + size,
    t.constant ? [] : element("div", "", element("code", "", formulaText(t))),
    element("div", "", t.constant ? element("small", "", `constant ${t.node}`) : links),
  );
}

function speedText(step) {
  if (!("seconds" in step)) return "";
  if (!step.seconds) return "It did not run.";
  const rate = (amount, unit) => (amount ? [`${rounded(amount / step.seconds / 1e9)} ${unit}`] : []);
  const share = `${timeText(step.seconds)} (${percent(step.seconds, totalTime)})`;
  return [share, ...rate(step.flops, "GFLOP/s"), ...rate(step.bytes, "GB/s")].join(", ");
}

function showDetail(step) {
  const part = (title, items) => (items.length ? [element("h2", "", title), element("ul", "", items)] : []);
  byId("detail").replaceChildren(
    element("h2", "", `#${step.index} `, kindLabel(step.kind)),
    element("p", "", speedText(step)),
    ...part("ONNX nodes", step.names.map((name) => element("li", "", name))),
    ...part("Reads", step.reads.map((t) => tensorItem(t, "from", t.writers))),
    ...part("Writes", step.writes.map((t) => tensorItem(t, "to", t.readers))),
  );
}

// `block` says where to scroll it to, if at all.
function choose(step, block) {
  if (!step) return;
  for (const [one, on] of [[chosen ?? step, false], [step, true]]) {
    one.row.classList.toggle("chosen", on);
    for (const t of [...one.reads, ...one.writes]) t.edge?.classList.toggle("chosen", on);
  }
  chosen = step;
  for (const mark of marks) for (const end of ["x1", "x2"]) mark.setAttribute(end, step.index + 0.5);
  showDetail(step);
  if (block) step.row.scrollIntoView({ block });
}

// ---- Start

connect();
const made = lifetimes();
addUpMemory(made);
const totalTime = sum(profile, (k) => k.seconds);
const slowest = most(kernels, (k) => k.seconds);
const peak = most(kernels, (k) => k.alive);
let chosen, listed;

document.body.style.setProperty("--row", `${ROW}px`);
document.body.classList.toggle("untimed", !profile.length);
showOverview();
const marks = [showChart("time", "seconds", slowest, timeText), showChart("alive", "alive", peak, bytesText)];
steps.forEach(makeRow);
const edgesWidth = drawEdges(made);
arrange();
choose(kernels.find((k) => k.seconds === slowest) ?? steps[0]);

byId("filter").oninput = byId("order").onchange = arrange;
byId("list").onkeydown = (event) => {
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!move) return;
  event.preventDefault();
  choose(listed[listed.indexOf(chosen) + move], "nearest");
};
