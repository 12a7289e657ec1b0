// Draws the report. Names come from the model, so they only ever become text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const ACCENT = "var(--accent)", IDLE = "var(--idle)", LINE = "var(--line)";
const STATE_COLOURS = ["#2f9e6e", "#f0b429", "#e8743b", "#4c9be8", "#2b5fb0", "#c45ab3", "#aab4c2"];
const NOC_COLOURS = ["#1d8fe0", "#ec6a2c"];
const STAGE = "#2f9e6e", SLOWEST = "#d6336c";
const NODE_LABELS = { dram: "DRAM", ethernet: "ETH", pcie: "PCIe", arc: "ARC" };
// The programs in their table's order. If it has to scroll, the longest come first.
const listed = [...(data.programs ?? []).keys()];
if (listed.length > 10) listed.sort((a, b) => data.programs[b].device_ns - data.programs[a].device_ns);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const show = (id, ...children) => document.getElementById(id).replaceChildren(...children.flat());
const canvas = (width, height, ...shapes) => svg("svg", { viewBox: `0 0 ${width} ${height}` }, ...shapes);
const tip = (text) => svg("title", {}, text);
const label = (x, y, text, anchor = "start", style = "") => svg("text", { x, y, "text-anchor": anchor, style }, text);
const box = (x, y, width, height, colour, text, more = {}) =>
  svg("rect", { x, y, width, height, fill: colour, ...more }, text ? tip(text) : []);
const legend = (entries) =>
  html("div", { class: "legend" }, entries.map(([colour, text]) =>
    html("span", {}, colour ? html("i", { style: `background: ${colour}` }) : [], text)));

const percent = (share) => `${Math.round(100 * share)}%`;
const time = (ns) => (ns >= 1e6 ? `${(ns / 1e6).toFixed(2)} ms` : `${(ns / 1e3).toFixed(1)} \u00b5s`);
function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function drawLaunches() {
  const chips = data.chips ? [...new Set(data.order.map(([, , , chip]) => chip))].sort((a, b) => a - b) : [];
  const left = chips.length ? 56 : 0, step = chips.length > 8 ? 14 : 24;
  const total = Math.max(...data.order.map(([, , ns, , start]) => start + ns)), scale = (1200 - left) / total;
  // One path holds all the launches of a program, so that thousands of them draw at once.
  const outlines = data.programs.map(() => ""), bar = (x, y, width, height) => `M${x} ${y}h${width}v${height}h${-width}z`;
  let dispatches = "";
  for (const [number, dispatch, ns, chip, start] of data.order) {
    const x = left + start * scale, y = step * Math.max(chips.indexOf(chip), 0);
    dispatches += bar(x, y + step / 4, dispatch * scale, step / 3);
    outlines[number] += bar(x + dispatch * scale, y, (ns - dispatch) * scale, step - 4);
  }
  const bars = data.programs.map((program, number) =>
    svg("path", { class: "pick launch", d: outlines[number], fill: data.details[number].collective ? NOC_COLOURS[1] : ACCENT, onclick: () => choose(number) },
      tip(`${program.name}: ${time(program.device_ns / program.launches)} a launch`)));
  const launches = data.chips?.filter((c) => chips.includes(c.chip)).reduce((sum, c) => sum + c.launches, 0) ?? data.launches;
  const which = (data.order.length < launches ? `the first ${data.order.length} launches` : "launches") +
    (chips.length < data.chips?.length ? ` of ${chips.length} of the ${data.chips.length} chips` : "");
  const bottom = step * Math.max(chips.length, 1) + 10, names = chips.map((chip, row) => label(0, step * (row + 0.6), `chip ${chip}`));
  show("launches", canvas(1200, bottom + 8, svg("path", { d: dispatches, fill: LINE }, tip("dispatch")), bars, names,
    label(1200, bottom, time(total), "end"),
    label(0, bottom, `${which} in order, each after its dispatch${chips.length ? "; collectives are orange" : ""}`)));
}

function table(columns, items, attributes = () => ({})) {
  const rows = items.map((item, number) =>
    html("tr", attributes(number), Object.values(columns).map((cell) => html("td", {}, cell(item)))));
  const headings = html("tr", {}, Object.keys(columns).map((name) => html("th", {}, name)));
  return html("table", {}, html("thead", {}, headings), html("tbody", {}, rows));
}

function drawChips() {
  if (!data.chips) return document.querySelectorAll(".mesh").forEach((section) => section.remove());
  show("chips", table({
    chip: (c) => c.chip, launches: (c) => c.launches, time: (c) => time(c.device_ns), "in collectives": (c) => time(c.collective_ns),
    "waiting for others": (c) => time(c.waiting_ns), DRAM: (c) => size(c.dram_bytes),
  }, data.chips));
  show("links", table({
    chips: (l) => `${l.chip} to ${l.neighbour}`, link: (l) => l.link, sent: (l) => size(l.bytes), packets: (l) => l.packets,
    busy: (l) => percent(l.use),
  }, [...data.links].sort((a, b) => b.use - a.use)));
}

function drawOrigins() {
  const figures = { time: (r) => time(r.device_ns), share: (r) => percent(r.device_ns / data.device_ns),
    estimated: (r) => percent(r.estimated_share) };
  const tables = {
    changes: [data.advice, {
      change: (a) => a.flags, price: (a) => a.price, predicted: (a) => time(a.device_ns), saves: (a) => percent(a.gain),
      "on estimated costs": (a) => percent(a.estimated_share),
    }],
    modules: [data.modules, { module: (r) => "    ".repeat(r.depth) + r.own_name + (r.count > 1 ? ` (\u00d7${r.count})` : ""), ...figures }],
    source_lines: [data.source_lines, { source: (r) => r.name, ...figures }],
  };
  for (const [id, [rows, columns]] of Object.entries(tables)) {
    if (rows.length) show(id, table(columns, rows));
    else document.getElementById(id).parentNode.remove();
  }
}

function drawComparison({ old, new: fresh, ...tables }) {
  const change = (before, after) => (before && after ? `${after < before ? "" : "+"}${percent(after / before - 1)}` : "");
  const side = (p) => `${p.name} on a simulated ${p.target}, with ${p.launches} launches and ${size(p.dram_bytes)} of DRAM traffic`;
  document.title = `${old.name} and ${fresh.name}: ttc compare`;
  show("title", `${time(old.device_ns)} to ${time(fresh.device_ns)} predicted: ${change(old.device_ns, fresh.device_ns)}`);
  show("totals", `Old: ${side(old)}. New: ${side(fresh)}.`);
  const sections = Object.entries(tables).filter(([, rows]) => rows.length).map(([name, rows]) => {
    const longest = rows.reduce((most, r) => Math.max(most, r.old_ns, r.new_ns), 1);
    const bars = (r) => svg("svg", { viewBox: "0 0 200 14", style: "width: 200px; display: inline" },
      box(0, 0, (200 * r.old_ns) / longest, 6, "var(--dim)"), box(0, 8, (200 * r.new_ns) / longest, 6, ACCENT));
    const columns = {
      [name.replace("_", " ")]: (r) => r.name, old: (r) => (r.old_ns ? time(r.old_ns) : "-"), new: (r) => (r.new_ns ? time(r.new_ns) : "-"),
      change: (r) => change(r.old_ns, r.new_ns), "old above new": bars,
    };
    return html("section", { class: "wide" }, html("div", { class: "scroll names" }, table(columns, rows)));
  });
  document.querySelector("main").replaceChildren(...sections);
}

function drawTable() {
  const columns = {
    program: (p) => p.name, limit: (p) => p.limit, runs: (p) => p.launches, time: (p) => time(p.device_ns),
    "on estimated costs": (p) => percent(p.estimated_share),
    share: (p) => percent(p.device_ns / data.device_ns), cores: (p) => p.cores,
    matrix: (p) => percent(p.matrix_use), vector: (p) => percent(p.vector_use), DRAM: (p) => size(p.dram_bytes),
    NoC: (p) => size(p.noc_bytes), L1: (p) => size(p.l1_bytes), roofline: (p) => percent(p.roofline_share),
  };
  show("programs", table(columns, listed.map((number) => data.programs[number]),
    (row) => ({ tabindex: 0, onfocus: () => choose(listed[row]), onclick: () => choose(listed[row]) })));
}

function drawStages(stages, atX, atY, margin) {
  const frames = stages.map(({ cores: [x, y, columns, rows] }) =>
    [atX(x) - margin, atY(y) - margin, atX(x + columns - 1) + margin, atY(y + rows - 1) + margin]);
  return stages.flatMap((stage, number) => {
    const [left, top, right, bottom] = frames[number], colour = stage.is_slowest ? SLOWEST : STAGE;
    const steps = Object.entries(stage.steps).map(([name, count]) => `${count} x ${name}`).join(", ");
    const streams = stage.streams.flatMap(([source, bytes]) => {
      // Those that go down bend to the right of the cores, and those that go up bend further.
      const [, above, start, below] = frames[source], y1 = (above + below) / 2, y2 = (top + bottom) / 2;
      const bend = Math.max(start, right) + 14 * Math.abs(number - source) + (source < number ? 14 : 34);
      return [
        svg("path", { class: "stream", d: `M ${start} ${y1} C ${bend} ${y1}, ${bend} ${y2}, ${right + 8} ${y2}`, fill: "none", stroke: STAGE, "stroke-width": 3 },
          tip(`stage ${source} to stage ${number}: ${size(bytes)}`)),
        svg("path", { d: `M ${right} ${y2} l 10 -6 v 12 z`, fill: STAGE }),
      ];
    });
    return [
      box(left, top, right - left, bottom - top, "none", `stage ${number}, ${percent(stage.busy)} busy: ${steps}`,
        { class: "stage", rx: 6, stroke: colour, "stroke-width": 3 }),
      label(left, top - 2, `stage ${number}${stage.is_slowest ? ", the slowest" : ""}`, "start", `fill: ${colour}; font-size: 10px; font-weight: 600`),
      ...streams,
    ];
  });
}

function drawFloor(detail, chosenCore) {
  const card = data.cards[detail.card], step = 46, side = 30, margin = 38;
  const at = (index) => margin + index * step, shapes = [], ports = {};
  const width = card.nodes[0].length, height = card.nodes.length;
  for (const [noc, x, y, direction, bytes] of detail.links) {
    const use = bytes / card.link_rate / detail.kernel_ns, text = `NoC ${noc} ${direction}: ${size(bytes)}, ${percent(use)}`;
    if (direction !== "x" && direction !== "y") {
      ports[[x, y]] = `${ports[[x, y]] ?? ""}\n${text}`;
      continue;
    }
    // A link that wraps around the torus is drawn as a stub at the edge.
    const sign = noc ? -1 : 1, [dx, dy] = direction === "x" ? [sign, 0] : [0, sign];
    const reach = card.nodes[y + dy]?.[x + dx] ? step : step / 2;
    const x1 = at(x) + 6 * dy, y1 = at(y) - 6 * dx;
    shapes.push(svg("line", {
      class: "link", x1, y1, x2: x1 + reach * dx, y2: y1 + reach * dy, stroke: NOC_COLOURS[noc],
      "stroke-width": 1 + 10 * Math.min(use, 1), opacity: 0.45 + 0.55 * Math.min(use, 1),
    }, tip(`from (${x}, ${y}) on ${text}`)));
  }
  const node = (x, y, colour, text, more) =>
    box(at(x) - side / 2, at(y) - side / 2, side, side, colour, text, { rx: 4, ...more });
  card.nodes.forEach((row, y) => row.forEach((kind, x) => {
    const text = `(${x}, ${y}) ${data.kinds[kind]}${ports[[x, y]] ?? ""}`;
    const outline = { worker: { stroke: "var(--dim)" }, tensix: { stroke: LINE, "stroke-dasharray": 3 } }[kind];
    if (kind === "router") shapes.push(svg("circle", { cx: at(x), cy: at(y), r: 9, fill: IDLE }, tip(text)));
    else shapes.push(node(x, y, outline ? "var(--panel)" : IDLE, text, { class: kind, ...outline }));
    if (NODE_LABELS[kind]) shapes.push(label(at(x), at(y) + 3, NODE_LABELS[kind], "middle", "font-size: 9px"));
  }));
  detail.cores.forEach((core, number) => {
    const x = card.worker_x[core.at[0]], y = card.worker_y[core.at[1]], use = Math.max(...core.busy);
    const busy = data.processors.map((name, index) => `${name} ${percent(core.busy[index])}`).join(", ");
    const text = `core (${core.at.join(", ")}) at (${x}, ${y})\nbusy: ${busy}\n` +
      `matrix unit ${percent(core.matrix)}, vector unit ${percent(core.vector)}${ports[[x, y]] ?? ""}`;
    const pick = core.timeline ? { class: "used pick", onclick: () => drawCore(detail, number) } : { class: "used" };
    const outline = number === chosenCore ? { stroke: "var(--ink)", "stroke-width": 3 } : {};
    shapes.push(node(x, y, ACCENT, text, { "fill-opacity": 0.08 + 0.92 * use, ...pick, ...outline }));
    shapes.push(label(at(x), at(y) + 4, String(Math.round(100 * use)), "middle",
      `fill: var(--${use > 0.6 ? "panel" : "ink"})`));
  });
  shapes.push(...drawStages(detail.stages, (x) => at(card.worker_x[x]), (y) => at(card.worker_y[y]), side / 2 + 4));
  for (let x = 0; x < width; x++) shapes.push(label(at(x), 10, String(x), "middle"));
  for (let y = 0; y < height; y++) shapes.push(label(6, at(y) + 4, String(y), "middle"));
  const picture = canvas(at(width) - 20, at(height) - 20, shapes);
  picture.style.maxHeight = "560px";
  show("floor", picture, legend([
    [ACCENT, "% of the time that a core's busiest processor works"], [NOC_COLOURS[0], "NoC 0, right and down"],
    [NOC_COLOURS[1], "NoC 1, up and left"], [null, "A wider link carries more. Click a core for its timeline."],
    ...(detail.stages.length ? [[STAGE, "a stage, and its streams to others"], [SLOWEST, "the slowest stage"]] : []),
  ]));
}

function drawCore(detail, number) {
  drawFloor(detail, number);
  const core = detail.cores[number], left = 56, scale = (600 - left) / data.samples;
  if (!core) return show("timeline");
  const tracks = ["reader", "unpack", "math", "pack", "writer"].map((name, row) => [
    label(0, 24 * row + 14, name),
    [...core.timeline[data.processors.indexOf(name)].matchAll(/(.)\1*/g)].map((run) =>
      box(left + run.index * scale, 24 * row, run[0].length * scale, 20, STATE_COLOURS[run[1]],
        `${name} ${data.states[run[1]]}`, { "shape-rendering": "crispEdges" })),
  ].flat());
  show("core", `Timeline of core (${core.at.join(", ")})${number === detail.slowest ? ", the last to end" : ""}`);
  show("timeline", canvas(600, 136, tracks, label(left, 132, "0"), label(600, 132, time(detail.kernel_ns), "end")),
    legend(data.states.map((state, index) => [STATE_COLOURS[index], state])));
}

function drawRoofline(chosen) {
  const card = data.cards[data.details[chosen].card], peak = card.flop_rates.lofi;
  const within = (low, value, high) => Math.min(high, Math.max(low, value));
  const x = (intensity) => 56 + (470 * (within(-1, Math.log10(intensity), 4) + 1)) / 5;
  const y = (gflops) => 190 - 30 * within(0, Math.log10(gflops), 6);
  const line = (x1, y1, x2, y2, stroke) => svg("line", { x1, y1, x2, y2, stroke });
  const shapes = [];
  for (const value of [0.1, 1, 10, 100, 1e3, 1e4])
    shapes.push(line(x(value), 10, x(value), 190, IDLE), label(x(value), 205, String(value), "middle"));
  for (const value of [0.001, 0.1, 10, 1e3])
    shapes.push(line(56, y(1e3 * value), 526, y(1e3 * value), IDLE), label(50, y(1e3 * value) + 4, String(value), "end"));
  shapes.push(line(x(0.1), y(0.1 * card.dram_rate), x(peak / card.dram_rate), y(peak), "var(--dim)"));
  shapes.push(label(x(0.7), y(0.7 * card.dram_rate) - 28, `DRAM, ${Math.round(card.dram_rate)} GB/s`, "middle"));
  for (const name of ["lofi", "hifi2", "hifi4"]) {
    const rate = card.flop_rates[name];
    shapes.push(line(x(rate / card.dram_rate), y(rate), 526, y(rate), "var(--dim)"));
    shapes.push(label(530, y(rate) + 3, `${name} ${Math.round(rate / 1e3)}`, "start", "font-size: 10px"));
  }
  data.programs.forEach((program, number) => {
    if (!program.flops) return;
    const gflops = program.flops / program.device_ns;
    shapes.push(svg("circle", {
      class: "pick", cx: x(program.flops / program.dram_bytes), cy: y(gflops), r: number === chosen ? 7 : 5,
      fill: ACCENT, opacity: number === chosen ? 1 : 0.4, onclick: () => choose(number),
    }, tip(`${program.name}: ${(gflops / 1e3).toPrecision(3)} TFLOP/s`)));
  });
  const note = data.programs[chosen].flops ? "" : " This program does not use the matrix unit.";
  show("roofline", canvas(600, 210, shapes), legend([[null, `The matrix units' TFLOP/s against FLOPs a DRAM byte.${note}`]]));
}

function drawMemory(detail) {
  const card = data.cards[detail.card], scale = 600 / card.l1_bytes;
  const parts = [
    ["firmware and code", 0, card.l1_base, "#aab4c2"],
    ...detail.regions.map((region, index) => [...region, `hsl(${(250 + 47 * index) % 360} 55% 58%)`]),
    ["tensors", card.l1_bytes - detail.l1_tensor_bytes, detail.l1_tensor_bytes, "#2b5fb0"],
  ].filter(([, , bytes]) => bytes);
  const boxes = parts.map(([name, address, bytes, colour]) =>
    box(address * scale, 0, bytes * scale, 36, colour, `${name}: ${size(bytes)} at 0x${address.toString(16)}`));
  show("l1", canvas(600, 54, box(0, 0, 600, 36, IDLE, "free"), boxes, label(0, 51, "0"), label(600, 51, size(card.l1_bytes), "end")),
    legend(parts.map(([name, , bytes, colour]) => [colour, `${name} ${size(bytes)}`])));

  const step = 600 / detail.banks.length, capacity = (card.dram_rate / detail.banks.length) * detail.kernel_ns;
  const banks = detail.banks.map(([read, written], bank) => {
    const [low, high] = [read, written].map((bytes) => (56 * bytes) / capacity), left = bank * step + 4;
    return [
      box(left, 0, step - 8, 56, IDLE), box(left, 56 - low, step - 8, low, NOC_COLOURS[0], `read ${size(read)}`),
      box(left, 56 - low - high, step - 8, high, NOC_COLOURS[1], `written ${size(written)}`),
      label((bank + 0.5) * step, 71, percent((read + written) / capacity), "middle"),
    ];
  });
  show("banks", canvas(600, 74, banks),
    legend([[NOC_COLOURS[0], "read"], [NOC_COLOURS[1], "written"], [null, "as a share of each bank's peak rate"]]));
}

function choose(number) {
  const program = data.programs[number], detail = data.details[number];
  document.querySelectorAll("#programs tbody tr").forEach((row, index) => row.setAttribute("aria-selected", listed[index] === number));
  show("name", `${program.name} is limited by ${program.limit}`);
  show("advice", program.advice);
  show("sources", [...data.places[number], ...data.python[number], data.note ?? ""].join("\n"));
  show("kernels", Object.entries(detail.kernels).map(([role, source]) =>
    html("details", {}, html("summary", {}, role), html("pre", {}, source))));
  document.querySelectorAll(".launch").forEach((bars, index) => bars.setAttribute("opacity", index === number ? 1 : 0.35));
  drawCore(detail, detail.slowest);
  drawRoofline(number);
  drawMemory(detail);
}

if (!data.comparison) {
  document.title = `${data.name}: ttc profile`;
  show("title", `${data.name}: ${time(data.device_ns)} predicted`);
}
if (data.comparison) {
  drawComparison(data.comparison);
} else if (data.programs.length) {
  show("totals", `Simulated ${data.target}. Launches: ${data.launches}` +
    (data.untraced_launches ? ` (${data.untraced_launches} without a trace)` : "") + `. DRAM traffic: ${size(data.dram_bytes)}. ` +
    `${percent(data.estimated_share)} of the time rests on estimated costs.` +
    (data.chips ? ` Collectives take ${time(data.collective_ns)} that nothing hides.` : "") +
    (data.chips?.some(chip => chip.joined_launches) ? " That leaves out those that are steps of a pipeline." : ""));
  drawLaunches();
  drawTable();
  drawOrigins();
  drawChips();
  choose(data.programs.reduce((best, p, number) => (p.device_ns > data.programs[best].device_ns ? number : best), 0));
} else {
  show("totals", "Nothing was launched.");
  document.querySelector("main").remove();
}
