"use strict";
// Names come from the model, so text only ever reaches the page as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const KIND_COLOURS = {
  fused: "#7c4dcc", unfused: "#0f8b8d", transformed: "#1f63c6", created: "#2f8f46",
  erased: "#c8453a", modified: "#b7791f", moved: "#77828f",
};
const CHUNK_LINES = 100, LINE_HEIGHT = 18, MUTATIONS_AT_ONCE = 150, MOST_DIFF_LINES = 8;

// ---- Elements

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node[key] = value;
    else node.setAttribute(key, value);
  }
  for (const child of children.flat()) if (child !== null && child !== false) node.append(child);
  return node;
}
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (text) => html("span", { class: "note" }, text);
const scroller = (extra, ...children) => html("div", { class: `scroll ${extra}` }, ...children);
const pane = (extra, caption, body) =>
  html("div", { class: `pane ${extra}` }, html("div", { class: "caption" }, caption), body);

function menu(options, onChange) {
  return html("select", { onchange: (event) => onChange(event.target.selectedIndex) },
    options.map((option) => html("option", {}, option)));
}

function scaled(value, base, units) {
  let index = 0;
  while (value >= base && index < units.length - 1) [value, index] = [value / base, index + 1];
  return `${Number(value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0))} ${units[index]}`;
}
const bytes = (count) => scaled(count, 1024, ["B", "KiB", "MiB", "GiB"]);
const macs = (count) => scaled(count, 1000, ["MAC", "kMAC", "MMAC", "GMAC"]);
const time = (seconds) => scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const shorten = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);

// ---- The model

const layers = data.manifest.layers.map((layer, index) => ({
  ...layer, index, own: data.locations[data.layers[index]], seconds: data.seconds?.[index],
  buffers: data.buffers.filter((buffer) => buffer.first === index || buffer.last === index),
  l2: data.l2_buffers.filter((buffer) => buffer.first === index || buffer.last === index),
}));
const workOf = (layer) => (data.seconds ? layer.seconds : layer.macs);
const showWork = data.seconds ? time : macs;
const sourcesOfOps = (ops) => [...new Set(ops.flatMap((op) => data.locations[data.ops[op][2]]))];
const baseName = (file) => file.split(/[\\/]/).pop();

function label(index) {
  const source = data.sources[index];
  return source.name ? `${source.op} ${source.name}` : `${baseName(source.file)}:${source.line}`;
}

// ---- Selection: one set of sources, shared by every view

let selected = new Set();
let currentView = null;
const touches = (sources) => sources.some((source) => selected.has(source));

/** Makes `node` stand for `sources`: a click selects them, and it lights up when they are. */
function linked(node, sources) {
  if (!sources?.length) return node;
  node.sources = sources;
  node.classList.add("pick");
  node.classList.toggle("lit", touches(sources));
  return node;
}

function select(sources, origin = null) {
  selected = new Set(sources);
  for (const node of currentView.querySelectorAll(".pick"))
    node.classList.toggle("lit", touches(node.sources));
  currentView.onSelect?.(origin);
}

// ---- Graph

let showsEveryChange = false;

function shortStory(layer) {
  return data.stories[layer.index].map(({ verb, text, steps }) =>
    html("p", { class: verb === "Declined" ? "warning" : "" }, html("b", {}, verb), ` ${text} `,
      note(steps.filter((step) => step !== verb).join(", "))));
}

function everyChange(layer) {
  const own = new Set(layer.own);
  const mine = (sources) => sources.some((source) => own.has(source));
  const notes = (verb, list) =>
    list.filter(([at]) => mine(data.locations[at])).map(([, text]) => `${verb}: ${text}`);
  return data.steps.flatMap((step, index) => {
    const said = data.sentences[index].filter((_, at) =>
      mine(sourcesOfOps(step.mutations[at].slice(1, 3).flat())));
    if (!said.length && step.inner.some(([at]) => mine(data.locations[at])))
      said.push("changed its loops and arithmetic");
    return [...new Set([...said, ...notes("decided", step.decisions), ...notes("declined", step.declines)])]
      .map((text) => html("p", {}, html("b", {}, step.name), ` ${text}`));
  });
}

function layerHistory(layer) {
  const lines = html("div", { class: "history" });
  const tell = () => lines.replaceChildren(...(showsEveryChange ? everyChange : shortStory)(layer));
  const toggle = html("input", { type: "checkbox", onchange: () => {
    showsEveryChange = toggle.checked;
    tell();
  } });
  toggle.checked = showsEveryChange;
  tell();
  return [html("label", { class: "note" }, toggle, " every change"), lines];
}

// What the manifest counts for a machine that cannot be timed here.
const COUNTS = Object.entries({
  least_cycles: "MMA cycles at least", vector_ops: "vector operations",
  scalar_elements: "scalar elements", copied_bytes: "copied bytes", ddr_bytes: "DDR bytes",
});
const showCount = (count) => count.toLocaleString("en-US");

function layerCounts(layer) {
  const loopOf = ({ line, ii, reason }) =>
    `loop${line ? ` at line ${line}` : ""}: ${ii ? `${ii} cycles an iteration` : reason ?? "not pipelined"}`;
  return [
    ...COUNTS.filter(([key]) => layer[key]).map(([key, title]) => `${title}: ${showCount(layer[key])}`),
    ...(layer.slow ?? []).map((form) => `Slow: ${form}`),
    ...(layer.loops ?? []).map(loopOf),
  ].map((text) => html("p", {}, text));
}

function layerDetails(layer) {
  const section = (title, items) => (items.length ? [html("h3", {}, title), ...items] : []);
  const placeOf = (buffer) => html("p", {}, `${bytes(buffer.bytes)} at offset ${buffer.offset}`,
    note(` layers ${buffer.first} to ${buffer.last}`));
  const facts = [`layer ${layer.index}`, `${layer.dtype} ${layer.kernel}`,
    layer.macs && macs(layer.macs), data.seconds && time(layer.seconds),
    layer.offloaded && "on the MMA"];
  return [
    html("h2", {}, layer.name),
    html("p", {}, facts.filter(Boolean).join(" · ")),
    html("button", { class: "link", onclick: () => show("Code") },
      `${layer.function}, ${data.c.file}:${data.functions[layer.function]}`),
    ...section("Work, counted and not timed", layerCounts(layer)),
    ...section("History", layerHistory(layer)),
    ...section("Sources", layer.own.map((index) => {
      const { file, line } = data.sources[index];
      return html("p", {}, label(index), note(file ? ` ${baseName(file)}:${line}` : ""));
    })),
    ...section("Arena", layer.buffers.map(placeOf)),
    ...section("L2", layer.l2.map(placeOf)),
  ];
}

function edgePath(points, halfHeight) {
  const path = points.map(([x, y], at) =>
    [x, y + (at === 0 ? halfHeight : at === points.length - 1 ? -halfHeight : 0)]);
  return path.map(([x, y], at) => {
    if (at === 0) return `M${x},${y}`;
    const [fromX, fromY] = path[at - 1];
    return `C${fromX},${(fromY + y) / 2} ${x},${(fromY + y) / 2} ${x},${y}`;
  }).join("");
}

function graphView(view) {
  const { size: [width, height], nodes, edges } = data.graph;
  const xs = [...nodes, ...edges.flat()].map(([x]) => x);
  const left = -largest(xs.map((x) => -x)) - width / 2 - 16;
  const size = [largest(xs) + width / 2 + 16 - left, largest(nodes.map(([, y]) => y)) + height + 32];
  const boxes = layers.map((layer) => {
    const [x, y] = nodes[layer.index];
    const work = workOf(layer) ? ` · ${showWork(workOf(layer))}` : "";
    return linked(svg("g", {
      class: layer.declined.length ? "layer declined" : "layer",
      transform: `translate(${x - width / 2},${y - height / 2})`,
    }, svg("title", {}, layer.name), svg("rect", { width, height, rx: 6 }),
    svg("text", { x: 10, y: 17, class: "name" }, shorten(layer.name, 27)),
    svg("text", { x: 10, y: 32 }, `${layer.dtype} ${layer.kernel}${work}`)), layer.own);
  });
  const most = largest(layers.map(workOf)) || 1;
  const colourings = [
    [data.seconds ? "measured time" : "MACs",
      (layer) => `hsl(22 92% ${98 - 32 * workOf(layer) / most}%)`,
      `darkest is ${showWork(most)}${data.seconds ? "" : "; -profile-layers=1 gives times"}`],
    ["offload", (layer) => (layer.offloaded ? "#a9e0b8" : "#eef1f4"), "green runs on the MMA"],
  ];
  if (layers.some((layer) => layer.offloaded) && !data.seconds) colourings.reverse();
  const legend = note("");
  const colour = (index) => {
    const [, fillOf, text] = colourings[index];
    boxes.forEach((box, at) => box.querySelector("rect").setAttribute("fill", fillOf(layers[at])));
    legend.textContent = `${text}; dashed has a declined fusion`;
  };
  colour(0);

  const details = scroller("padded");
  const ranked = [...layers].sort((a, b) => workOf(b) - workOf(a));
  view.onSelect = (origin) => {
    const layer = layers[boxes.indexOf(origin)] ?? layers.find(({ own }) => touches(own)) ?? ranked[0];
    details.replaceChildren(...(layer ? layerDetails(layer) : []));
    if (layer && selected.size && !boxes.includes(origin))
      boxes[layer.index].scrollIntoView({ block: "center", inline: "center" });
  };
  const measures = [[data.seconds ? "measured time" : "MACs", workOf, showWork],
    ...COUNTS.filter(([key]) => layers.some((layer) => layer[key]))
      .map(([key, title]) => [title, (layer) => layer[key] ?? 0, showCount])];
  const ranking = html("table", {});
  const rank = (index) => {
    const [, amountOf, showAmount] = measures[index];
    const greatest = largest(layers.map(amountOf)) || 1;
    ranking.replaceChildren(...[...layers].sort((a, b) => amountOf(b) - amountOf(a)).map((layer) =>
      linked(html("tr", {}, html("td", {}, layer.name, ...(layer.slow?.length ? [note(" slow")] : [])),
        html("td", { width: 80 },
          html("div", { class: "bar", style: `width:${100 * amountOf(layer) / greatest}%` })),
        html("td", { class: "number" }, showAmount(amountOf(layer)))), layer.own)));
  };
  rank(0);
  const titles = measures.map(([title]) => title);
  view.append(
    pane("narrow", titles.length > 1 ? ["Layers by", menu(titles, rank)] : `Layers by ${titles[0]}`,
      scroller("", ranking)),
    pane("", ["Colour", menu(colourings.map(([name]) => name), colour), legend],
      scroller("", svg("svg", {
        width: size[0], height: size[1], viewBox: `${left} ${-height / 2 - 16} ${size.join(" ")}`,
      }, edges.map((points) => svg("path", { class: "edge", d: edgePath(points, height / 2) })), boxes))),
    pane("narrow", "Layer", details));
}

// ---- Passes

const kindBadge = (kind, text = kind) =>
  html("span", { class: "kind", style: `background:${KIND_COLOURS[kind]}` }, text);

function mutationCard([kind, from, to], sentence) {
  const diff = (ops, sign, style) => [
    ...ops.slice(0, MOST_DIFF_LINES).map((op) => data.ops[op][3]),
    ...(ops.length > MOST_DIFF_LINES ? [`and ${ops.length - MOST_DIFF_LINES} more`] : []),
  ].map((text) => html("div", { class: `diff ${style}` }, `${sign} ${text}`));
  const sources = sourcesOfOps([...to, ...from]);
  return linked(html("div", { class: "mutation" },
    html("p", {}, kindBadge(kind), sentence, note(sources.length ? ` · ${label(sources[0])}` : "")),
    diff(from, "-", "removed"), diff(to, "+", "added")), sources);
}

function passesView(view) {
  const totals = data.steps.map((step) => sum(Object.values(step.counts)) || step.mutations.length);
  const body = scroller("padded");
  let onlySelected = false;
  let current = Math.max(data.steps.findIndex((step) => step.counts.fused), 0);

  function showStep(index) {
    current = index;
    const step = data.steps[index];
    const wanted = (sources) => !onlySelected || touches(sources);
    const rank = (at) => Object.keys(KIND_COLOURS).indexOf(step.mutations[at][0]);
    const waiting = [...step.mutations.keys()].sort((a, b) => rank(a) - rank(b))
      .filter((at) => wanted(sourcesOfOps(step.mutations[at].slice(1, 3).flat())));
    const notes = (list, style) => list.filter(([at]) => wanted(data.locations[at])).map(([at, text]) =>
      html("p", { class: style }, html("b", {}, data.locations[at].slice(0, 1).map(label)), ` ${text}`));
    const more = html("button", { class: "link" });
    more.onclick = () => {
      more.before(...waiting.splice(0, MUTATIONS_AT_ONCE)
        .map((at) => mutationCard(step.mutations[at], data.sentences[index][at])));
      more.textContent = waiting.length ? `Show more (${waiting.length} left)` : "";
    };
    const inner = sum(step.inner.map(([, count]) => count));
    body.replaceChildren(html("h2", {}, step.name),
      html("p", {}, Object.entries(step.counts).map(([kind, n]) => kindBadge(kind, `${n} ${kind}`)),
        note(!totals[index] ? "This step changed nothing." :
          inner ? `${inner} of these are in loops and arithmetic, and are not listed.` : "")),
      html("div", {}, notes(step.declines, "warning"), notes(step.decisions, "")), more);
    more.onclick();
    body.scrollTop = 0;
    buttons.forEach((button, at) => button.classList.toggle("current", at === index));
  }

  const buttons = data.steps.map((step, index) =>
    html("button", { class: totals[index] ? "step" : "step note", onclick: () => showStep(index) },
      html("span", {}, step.name),
      html("span", { class: "bar", style: `width:${100 * Math.sqrt(totals[index] / largest(totals))}%` },
        Object.entries(index ? step.counts : { created: 1 }).map(([kind, count]) =>
          html("span", { style: `flex:${count};background:${KIND_COLOURS[kind]}` }))),
      html("span", {}, totals[index] ? String(totals[index]) : "–")));
  const filter = menu(["of the whole model", "of the selection"], (index) => {
    onlySelected = index === 1;
    showStep(current);
  });
  view.append(pane("narrow", "Steps, and their mutations", scroller("", buttons)),
    pane("", ["Mutations", filter], body));
  showStep(current);
}

// ---- Source, IR and C

/** Rows are `{number, text, sources, style}`. Chunks out of sight cost no layout. */
function showRows(box, rows) {
  box.rows = rows;
  box.replaceChildren();
  for (let first = 0; first < rows.length; first += CHUNK_LINES) {
    const chunk = rows.slice(first, first + CHUNK_LINES);
    box.append(html("div", { class: "chunk", style: `height:${chunk.length * LINE_HEIGHT}px` },
      chunk.map(({ number = "", text, sources, style = "" }) =>
        linked(html("div", { class: `line ${style}`, "data-number": number }, text), sources))));
  }
  return box;
}

/** Scrolls to the row that is most about the selection and least about anything else. */
function reveal(box) {
  const score = ({ sources = [] }) => {
    const shared = sources.filter((source) => selected.has(source)).length;
    return shared / (sources.length + selected.size - shared || 1);
  };
  const scores = box.rows.map(score);
  if (largest(scores)) box.scrollTop = (scores.indexOf(largest(scores)) - 5) * LINE_HEIGHT;
}

function sourceRows() {
  const files = new Map();
  data.sources.forEach(({ op, file, line }, index) => {
    if (!op && !file) return;
    const lines = files.get(file) ?? files.set(file, new Map()).get(file);
    (lines.get(line) ?? lines.set(line, []).get(line)).push(index);
  });
  return [...files].flatMap(([file, lines]) => {
    const text = Object.hasOwn(data.python, file) ? data.python[file] : {};
    const numbers = new Set([...lines.keys(), ...Object.keys(text).map(Number)]);
    return [{ text: file ? baseName(file) : "graph", style: "file" },
      ...[...numbers].sort((a, b) => a - b).flatMap((number) => [
        ...(file ? [{ number, text: text[number] ?? "", sources: lines.get(number) }] : []),
        ...(lines.get(number) ?? []).map((index) =>
          ({ text: `${file ? "          " : ""}${label(index)}`, sources: [index], style: "node" })),
      ])];
  });
}

function codeView(view) {
  const isShownFirst = ({ title }) => title === "optimised graph";
  const listings = [...data.listings].reverse().sort((a, b) => isShownFirst(b) - isShownFirst(a));
  const irRows = ({ text, lines }) => text.split("\n").map((line, at) =>
    ({ number: at + 1, text: line, sources: data.locations[lines[at]] }));
  const source = showRows(scroller("source"), sourceRows());
  const ir = showRows(scroller("ir"), irRows(listings[0]));
  const c = showRows(scroller("c"), data.c.lines.map((text, at) =>
    ({ number: at + 1, text, sources: data.c.sources[at + 1] })));
  const choice = menu(listings.map(({ title }) => title), (index) =>
    reveal(showRows(ir, irRows(listings[index]))));
  view.onSelect = (origin) => [source, ir, c].filter((box) => !box.contains(origin)).forEach(reveal);
  view.append(pane("narrow", ["Source", note("click a line in any pane")], source),
    pane("", ["IR", choice], ir), pane("", data.c.file, c));
}

// ---- Arena

function memoryPane(name, buffers, capacity) {
  const [width, height, left, top] = [1200, 560, 80, 12];
  const total = capacity || 1;
  const x = (layer) => left + width * layer / (layers.length || 1);
  const y = (offset) => top + height * (1 - offset / total);
  const live = layers.map(({ index }) =>
    sum(buffers.filter((b) => b.first <= index && index <= b.last).map((b) => b.bytes)));
  const axes = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
    svg("line", { class: "grid", x1: left, x2: left + width, y1: y(share * total), y2: y(share * total) }),
    svg("text", { x: left - 8, y: y(share * total) + 4, "text-anchor": "end" }, bytes(share * total))]);
  const ticks = layers.filter(({ index }) => index % Math.ceil(layers.length / 40) === 0).map(({ index }) =>
    svg("text", { x: x(index + 0.5), y: y(0) + 16, "text-anchor": "middle" }, String(index)));
  const blocks = buffers.map(({ location, offset, bytes: size, first, last }) =>
    linked(svg("g", { class: "buffer" },
      svg("title", {}, `${layers[first].name}: ${bytes(size)} at offset ${offset}, layers ${first} to ${last}`),
      svg("rect", {
        x: x(first), y: y(offset + size), width: x(last + 1) - x(first), height: height * size / total,
        fill: first === last ? "#e2e6eb" : `hsl(${195 + first % 4 * 12} 70% 80%)`,
      })), data.locations[location]));
  const outline = live.map((size, at) => `${at ? "L" : "M"}${x(at)},${y(size)}H${x(at + 1)}`).join("");
  return pane("", [`${name} offset by layer`,
    note(`blue is a result, grey is scratch; the line is the bytes in use, at most ${bytes(largest(live))}`)],
  scroller("padded", svg("svg", { viewBox: `0 0 ${left + width + 12} ${y(0) + 24}`, height: "100%", width: "100%" },
    axes, ticks, blocks, svg("path", { class: "live", d: outline }))));
}

function arenaView(view) {
  const { arena_bytes: arena, l2_bytes: l2 } = data.manifest.memory;
  view.append(memoryPane("Arena", data.buffers, arena));
  if (data.l2_buffers.length) view.append(memoryPane("L2", data.l2_buffers, l2));
}

// ---- Costs

function costsView(view) {
  const traffic = (layer) => sum(layer.buffers.map((buffer) => buffer.bytes));
  const reasons = (layer) => [
    ...(/quantize$/.test(layer.kernel) ? [`a ${layer.kernel} that is fused into no layer`] : []),
    ...layer.declined];
  const rows = layers.filter((layer) => reasons(layer).length)
    .sort((a, b) => workOf(b) - workOf(a) || traffic(b) - traffic(a));
  const total = sum(layers.map(workOf)) || 1;
  const number = (tag, text) => html(tag, { class: "number" }, text);
  const table = html("table", {},
    html("tr", {}, ["Layer", "Kernel", "Why"].map((title) => html("th", {}, title)),
      [data.seconds ? "Time" : "MACs", "Share", "Buffers"].map((title) => number("th", title))),
    rows.map((layer) => linked(html("tr", { class: "cost" }, html("td", {}, layer.name),
      html("td", {}, `${layer.dtype} ${layer.kernel}`),
      html("td", {}, reasons(layer).map((text) => html("div", {}, text))),
      number("td", showWork(workOf(layer))), number("td", `${(100 * workOf(layer) / total).toFixed(1)}%`),
      number("td", bytes(traffic(layer)))), layer.own)));
  view.append(pane("", ["Unfused Q/DQ and declined fusions",
    note(data.seconds ? "by measured time" : "by MACs, then bytes; -profile-layers=1 gives times")],
  rows.length ? scroller("", table) : scroller("padded", "There are none.")));
}

// ---- The page

const builders = { Graph: graphView, Passes: passesView, Code: codeView, Arena: arenaView, Costs: costsView };
const views = new Map();

/** A view is built when it is first shown. */
function show(name) {
  if (currentView) currentView.hidden = true;
  if (!views.has(name)) {
    views.set(name, document.getElementById("views").appendChild(html("section", { id: `view-${name}` })));
    builders[name](views.get(name));
  }
  currentView = views.get(name);
  currentView.hidden = false;
  for (const tab of document.getElementById("tabs").children)
    tab.classList.toggle("current", tab.textContent === name);
  select(selected);
}

function start() {
  const { name, target, memory } = data.manifest;
  document.title = `${name} · Ferrule report`;
  document.getElementById("title").textContent = name;
  document.getElementById("target").textContent = target;
  const offloaded = layers.filter((layer) => layer.offloaded).length;
  const facts = {
    layers: String(layers.length), "on the MMA": offloaded && String(offloaded),
    work: macs(sum(layers.map((layer) => layer.macs))),
    "one run": data.seconds && time(sum(data.seconds)),
    weights: bytes(memory.weights_bytes), arena: bytes(memory.arena_bytes),
  };
  for (const [title, value] of Object.entries(facts))
    if (value) document.getElementById("facts").append(html("div", {}, html("dd", {}, value), html("dt", {}, title)));
  for (const tab of Object.keys(builders))
    document.getElementById("tabs").append(html("button", { onclick: () => show(tab) }, tab));
  document.getElementById("views").onclick = ({ target: clicked }) => {
    const node = clicked.closest(".pick");
    if (node) select(node.sources, node);
  };
  show("Graph");
}

start();
