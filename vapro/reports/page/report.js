"use strict";
const { maps, findings, isWholeJob, scale, colours } = JSON.parse(document.getElementById("data").textContent);
const BINS = 240, UNJUDGED = 255, MOST_ROWS = 128;
const CONFIG = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };
const FONT = { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1b1f24" };
const ranks = maps.ranks.length;
const [UNIT, SECONDS] = maps.wall > 7200 ? ["h", 3600] : maps.wall > 600 ? ["min", 60] : ["s", 1];

// Plotly reads a little HTML in its labels.
const plain = (text) => text.replace(/[&<>%]/g, (sign) => "&#" + sign.charCodeAt(0) + ";");
const sequence = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const timeAxis = (range) => ({ range, ticksuffix: " " + UNIT, showgrid: false, zeroline: false, ticks: "outside" });
const hostOf = [];
maps.hostStarts.forEach((start, host) => {
  for (let row = start; row < (maps.hostStarts[host + 1] ?? ranks); row++) hostOf[row] = plain(maps.hosts[host]);
});

const whole = () => ({ time: maps.shown.map((each) => each / SECONDS), rows: [ranks - 0.5, -0.5] });
let view = whole();

function rowName(first, last) {
  if (isWholeJob) return "The job";
  const on = hostOf[first] ? " on " + hostOf[first] + (hostOf[last] === hostOf[first] ? "" : " to " + hostOf[last]) : "";
  if (first === last) return "Rank " + maps.ranks[first] + on;
  return "The slowest of ranks " + maps.ranks[first] + " to " + maps.ranks[last] + on;
}

// With more ranks than pixels, a band shows its slowest rank, so that none is lost from sight.
function bands(cells) {
  const stored = cells.length / BINS;
  const low = Math.max(Math.floor((view.rows[1] + 0.5) / maps.band), 0);
  const high = Math.min(Math.ceil((view.rows[0] + 0.5) / maps.band), stored);
  const height = Math.max(Math.ceil((high - low) / MOST_ROWS), 1), z = [], text = [], edges = [];
  for (let first = low; first < high; first += height) {
    const stop = Math.min(first + height, stored);
    const worst = sequence(BINS, (bin) => {
      let found = first;
      for (let row = first; row < stop; row++) if (cells[row * BINS + bin] < cells[found * BINS + bin]) found = row;
      return found;
    });
    z.push(worst.map((row, bin) => (cells[row * BINS + bin] === UNJUDGED ? null : cells[row * BINS + bin])));
    text.push(worst.map((row) => rowName(row * maps.band, Math.min((row + 1) * maps.band, ranks) - 1)));
    edges.push(first * maps.band - 0.5);
    if (first + height >= high) edges.push(Math.min(stop * maps.band, ranks) - 0.5);
  }
  return { z, text, edges, height: height * maps.band };
}

function rankAxis(pixels) {
  const low = Math.max(Math.ceil(view.rows[1]), 0), high = Math.min(Math.floor(view.rows[0]), ranks - 1);
  const step = 2 ** Math.max(Math.ceil(Math.log2((high - low + 1) / (pixels / 17))), 0);
  const rows = sequence(high - low + 1, (row) => low + row).filter((row) => row % step === 0);
  const name = (row, index) => {
    const host = hostOf[row] && (!index || hostOf[row] !== hostOf[rows[index - 1]]) ? hostOf[row] : "";
    const short = host.length > 18 && !host.includes("&") ? host.slice(0, 17) + "…" : host;
    return isWholeJob ? "job" : (short ? short + " · " : "") + "rank " + maps.ranks[row];
  };
  return { range: view.rows.slice(), tickvals: rows, ticktext: rows.map(name), showgrid: false, zeroline: false, ticks: "outside", ticklen: 3, ticklabeloverflow: "allow" };
}

function outlines(category, pixels) {
  const least = (3 * (view.rows[0] - view.rows[1])) / pixels, boxes = [];
  findings.forEach((finding, index) => {
    if (finding.category !== category && finding.kind !== "hang") return;
    maps.spans[index].forEach(([first, last], span) => {
      const margin = Math.max(0.5, least - (last - first) / 2);
      const x0 = finding.start_s / SECONDS, x1 = finding.end_s / SECONDS;
      boxes.push({ index, span, x0, x1, y0: first - margin, y1: last + margin });
    });
  });
  return boxes;
}

function drawMap(category, cells) {
  const element = document.getElementById("map-" + category);
  const matters = findings.length ? findings.some((each) => each.category === category) : category === "compute";
  const pixels = Math.min(Math.max(ranks * 22, 44), matters ? 384 : 192);
  const { z, text, edges, height } = bands(cells), boxes = outlines(category, pixels);
  element.parentNode.querySelector("small").textContent = height > 1 ? "each band shows the slowest of " + height + " ranks" : "";
  const starts = maps.hostStarts.filter((row) => row > view.rows[1] + 1 && row < view.rows[0]);
  const borders = (starts.length * 8 <= pixels ? starts : []).map((row) => (
    { type: "line", xref: "paper", x0: 0, x1: 1, y0: row - 0.5, y1: row - 0.5, line: { color: "#fff", width: 2 } }));
  const trace = {
    type: "heatmap", x: sequence(BINS + 1, (bin) => (bin * maps.wall) / BINS / SECONDS), y: edges, z, text,
    zmin: 0, zmax: 100, colorscale: scale, showscale: false, hoverongaps: false,
    hovertemplate: "%{text}<br>at %{x:.4~g} " + UNIT + ": <b>%{z}%</b> of its normal speed<extra></extra>",
  };
  const labelled = (box) => !box.span && box.x1 > view.time[0] && box.x0 < view.time[1] && box.y1 > view.rows[1] && box.y0 < view.rows[0];
  const layout = {
    font: FONT, height: pixels + 36, margin: { l: 140, r: 16, t: 8, b: 28 }, plot_bgcolor: "#fefefe",
    xaxis: timeAxis(view.time.slice()), yaxis: { ...rankAxis(pixels), automargin: true },
    shapes: borders.concat(boxes.map(({ x0, x1, y0, y1 }) => ({ type: "rect", x0, x1, y0, y1, line: { color: colours.outline, width: 2 } }))),
    annotations: boxes.filter(labelled).reverse().map((box) => ({
      x: Math.max(box.x0, view.time[0]), y: Math.max(box.y0, view.rows[1]), yanchor: "top", showarrow: false,
      xanchor: box.x0 > view.time[0] + (view.time[1] - view.time[0]) / 40 ? "right" : "left",
      text: String(box.index + 1), bgcolor: colours.outline, font: { color: "#fff" }, borderpad: 1, width: 14,
    })),
  };
  element.style.height = layout.height + "px";
  element.boxes = boxes;
  const isNew = !element.data;
  Plotly.react(element, [trace], layout, CONFIG);
  if (!isNew) return;
  element.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((key) => key.includes(".range"))) return;
    view = { time: element.layout.xaxis.range.slice(), rows: element.layout.yaxis.range.slice() };
    drawMaps();
  });
  let pending;
  element.on("plotly_doubleclick", () => {
    clearTimeout(pending);
    view = whole();
    drawMaps();
  });
  element.on("plotly_click", ({ points: [{ x, y }] }) => {
    const box = element.boxes.find((each) => each.x0 <= x && x <= each.x1 && each.y0 <= y && y <= each.y1);
    clearTimeout(pending);
    // A double click begins with a single one.
    if (box) pending = setTimeout(() => choose(box.index), 350);
  });
}

const decoded = Object.entries(maps.cells).map(([category, text]) => (
  [category, Uint8Array.from(atob(text), (sign) => sign.charCodeAt(0))]));
const drawMaps = () => decoded.forEach(([category, cells]) => drawMap(category, cells));

const chartLayout = (axes) => ({
  font: FONT, margin: { l: 56, r: 8, t: 22, b: 38 }, legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" }, ...axes });

function drawDurations(element, finding) {
  const { culprits, others } = finding.closeUp, all = culprits.duration.concat(others.duration);
  const usual = culprits.baseline.slice().sort((a, b) => a - b)[culprits.baseline.length >> 1];
  const longest = Math.max(...all);
  const [unit, size] = longest >= 3 ? ["s", 1] : longest >= 2e-3 ? ["ms", 1e-3] : ["µs", 1e-6];
  const trace = (points, column) => ({ x: points.time.map((t) => t / SECONDS), y: points[column].map((d) => d / size) });
  const dots = (points, name, color, symbol) => ({
    ...trace(points, "duration"), name, text: points.rank.map((rank) => (isWholeJob ? "" : "Rank " + rank + ": ")), mode: "markers",
    marker: { color, symbol, size: points.time.length > 300 ? 3.5 : 5 }, hovertemplate: "%{text}%{y:.3~g} " + unit + "<extra></extra>" });
  const isLevel = Math.max(...culprits.baseline) < 1.15 * Math.min(...culprits.baseline);
  const baseline = isLevel
    ? { x: [0, maps.wall / SECONDS], y: [usual / size, usual / size], mode: "lines", line: { color: colours.outline, width: 1.5, dash: "dash" } }
    : { ...trace(culprits, "baseline"), mode: "markers", marker: { color: colours.outline, size: 2.5 } };
  const traces = [dots(others, "other ranks", colours.other, "diamond"), dots(culprits, isWholeJob ? "steps" : "culprits", colours.compute, "circle"),
    { ...baseline, name: "baseline", hoverinfo: "skip" }];
  const isWide = longest > 12 * usual;
  Plotly.react(element, traces.filter((each) => each.x.length), chartLayout({
    xaxis: timeAxis(whole().time),
    yaxis: { title: { text: unit }, type: isWide ? "log" : "linear", rangemode: "tozero", dtick: isWide ? 1 : undefined, tickformat: ",~g" },
    shapes: [{ type: "rect", yref: "paper", x0: finding.start_s / SECONDS, x1: finding.end_s / SECONDS, y0: 0, y1: 1,
      fillcolor: "#fdf1dc", line: { width: 0 }, layer: "below" }],
  }), { ...CONFIG, doubleClick: "reset" });
}

function drawDistribution(element, { closeUp: { edges, affected, elsewhere } }) {
  const steps = (shares, name, color) => ({
    x: [edges[0], ...edges], y: [0, ...shares, 0], name, mode: "lines", line: { shape: "hv", color, width: 1.5 },
    fill: "tozeroy", fillcolor: color + "55", hovertemplate: "%{y:.1%} at %{x:.2f}×<extra></extra>" });
  const traces = [steps(elsewhere, "all other repeats", colours.other), steps(affected, "in the finding", colours.compute)];
  Plotly.react(element, traces.filter((each) => each.y.some(Boolean)), chartLayout({
    showlegend: true,
    xaxis: { title: { text: "time over baseline", standoff: 4 }, ticksuffix: "×", showgrid: false, ticks: "outside",
      ...(edges.at(-1) > 8 * edges[0] ? { type: "log", tickvals: [0.1, 0.3, 1, 3, 10, 30, 100, 1000, 10000] } : { type: "linear" }) },
    yaxis: { tickformat: ".0%", rangemode: "tozero" },
    shapes: [{ type: "line", yref: "paper", x0: 1, x1: 1, y0: 0, y1: 1, line: { color: colours.outline, width: 1.5, dash: "dash" } }],
  }), { ...CONFIG, doubleClick: "reset" });
}

const cards = Array.from(document.querySelectorAll(".finding"));

function drawFinding(index) {
  if (!cards[index].open || !findings[index].closeUp) return;
  drawDurations(cards[index].querySelector(".durations"), findings[index]);
  drawDistribution(cards[index].querySelector(".distribution"), findings[index]);
}

function choose(index) {
  cards[index].open = true;
  cards[index].scrollIntoView({ block: "start" });
}

function fitToPage(isPrinting) {
  document.body.classList.toggle("printing", isPrinting);
  cards.forEach((card, index) => {
    if (isPrinting) card.wasOpen = card.open;
    card.open = isPrinting || card.wasOpen;
    drawFinding(index);
  });
  for (const plot of document.querySelectorAll(".js-plotly-plot")) {
    if (plot.clientWidth) Plotly.relayout(plot, { width: isPrinting ? plot.clientWidth : null, autosize: true });
  }
}

cards.forEach((card, index) => {
  card.addEventListener("toggle", () => drawFinding(index));
  drawFinding(index);
});
drawMaps();
addEventListener("beforeprint", () => fitToPage(true));
addEventListener("afterprint", () => fitToPage(false));
