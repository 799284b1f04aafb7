// A finding's two charts: its repeats or spikes over time, and their histogram.
const CHART_CONFIG = { ...CONFIG, doubleClick: "reset" };
const CHART_MARGIN = { l: 58, r: 18, t: 10, b: 40 };

const chartLayout = (element, axes) => ({
  ...themed(element), height: element.clientHeight, margin: { ...CHART_MARGIN }, showlegend: false, ...axes,
});

// `axis` is an Axis of axes.py.
const fixedAxis = (axis, title) => ({
  type: axis.is_log ? "log" : "linear", range: [axis.low, axis.high].map(axis.is_log ? Math.log10 : Number), fixedrange: true,
  tickvals: axis.ticks, ticktext: axis.labels, tickangle: 0, title: { text: title, standoff: 4, font: font() }, automargin: true,
  gridcolor: colour("rule"), tickcolor: colour("faint"), zeroline: false,
});

// Leaves out ticks of a horizontal axis until their labels fit beside each other.
function thinned(axis, element) {
  const labelWidth = (Math.max(...axis.labels.map((each) => each.length)) + 1) * 0.65 * font().size;
  const every = Math.ceil(axis.ticks.length * labelWidth / (element.clientWidth - CHART_MARGIN.l - CHART_MARGIN.r));
  const isKept = (_, index) => index % clamp(every, 1, Math.max(axis.ticks.length - 1, 1)) === 0;
  return { ...axis, ticks: axis.ticks.filter(isKept), labels: axis.labels.filter(isKept) };
}

function timeRange(times, isWholeRun) {
  const [low, high] = isWholeRun ? [0, data.wall] : [Math.min(...times), Math.max(...times)], pad = (high - low) / 100;
  const range = [(low - pad) / SECONDS, (high + pad) / SECONDS];
  return { ...timeAxis(range), minallowed: range[0], maxallowed: range[1], showline: true, linecolor: colour("faint") };
}

const dashed = () => ({ color: colour("ink"), width: 1.5, dash: "dash" });
const inUnits = (times) => times.map((time) => time / SECONDS);

function drawRepeats(element, { own, rest, y, window }) {
  const times = own.time.concat(rest.time), normals = own.time.length ? own : rest;
  const dots = (points, name, color, symbol) => ({
    x: inUnits(points.time), y: points.duration.map((each) => Math.max(each, y.low)), name, mode: "markers",
    marker: { color, symbol, size: times.length > 400 ? 3.5 : 5 }, hoverinfo: "text",
    text: points.rank.map((rank, index) => (data.isWholeJob ? "" : "Rank " + rank + ": ") + timeLabel(points.duration[index])),
  });
  const [least, most] = [Math.min(...normals.baseline), Math.max(...normals.baseline)];
  const normal = most < 1.15 * least
    ? { x: inUnits([Math.min(...times), Math.max(...times)]), y: [(least + most) / 2, (least + most) / 2], mode: "lines", line: dashed() }
    : { x: inUnits(normals.time), y: normals.baseline, mode: "markers", marker: { color: colour("ink"), size: 2.5 } };
  const traces = [
    dots(rest, "other repeats", colour("plain"), "diamond"),
    dots(own, "in the finding", colour("lost"), "circle"),
    { ...normal, name: "normal", hoverinfo: "skip" },
  ];
  const [x0, x1] = inUnits(window);
  Plotly.react(element, traces.filter((each) => each.x.length), chartLayout(element, {
    xaxis: timeRange(times, false), yaxis: fixedAxis(y, ""),
    shapes: [{ type: "rect", yref: "paper", x0, x1, y0: 0, y1: 1, fillcolor: colour("window"), line: { width: 0 }, layer: "below" }],
  }), CHART_CONFIG);
}

function drawSpikes(element, { spikes, y }) {
  const x = inUnits(spikes.time), lengths = spikes.duration.map((each) => Math.max(each, y.low));
  const stems = {
    x: x.flatMap((time) => [time, time, null]), y: lengths.flatMap((length) => [y.low, length, null]),
    mode: "lines", line: { color: colour("lost"), width: 1 }, opacity: 0.5, hoverinfo: "skip",
  };
  const heads = {
    x, y: lengths, mode: "markers", marker: { color: colour("lost"), size: x.length > 100 ? 4 : 6 }, hoverinfo: "text",
    text: spikes.name.map((name, index) => plain(name) + ": " + timeLabel(spikes.duration[index])),
  };
  Plotly.react(element, [stems, heads], chartLayout(element, {
    xaxis: timeRange(spikes.time, true), yaxis: fixedAxis(y, "length of the spike"),
  }), CHART_CONFIG);
}

function drawHistogram(element, { edges, own, rest, normal, x, y, x_title, y_title }) {
  const steps = (heights, name, color) => ({
    x: [edges[0], ...edges], y: [0, ...heights, 0], name, mode: "lines", line: { shape: "hv", color, width: 1.5 },
    fill: "tozeroy", fillcolor: color + "66", hoverinfo: "skip",
  });
  const traces = [steps(rest, "other repeats", colour("plain")), steps(own, "in the finding", colour("lost"))];
  Plotly.react(element, traces.filter((each) => each.y.some(Boolean)), chartLayout(element, {
    xaxis: { ...fixedAxis(thinned(x, element), x_title), showgrid: false, ticks: "outside" }, yaxis: fixedAxis(y, y_title),
    shapes: normal === null ? [] : [{ type: "line", yref: "paper", x0: normal, x1: normal, y0: 0, y1: 1, line: dashed() }],
  }), CHART_CONFIG);
}

function drawCharts(card, charts) {
  (charts.spikes ? drawSpikes : drawRepeats)(card.querySelector(".durations"), charts);
  const histogram = card.querySelector(".distribution");
  if (histogram) drawHistogram(histogram, charts.histogram);
}
