// The maps of speed by rank and time. All of them show the same view.
const { maps } = data;
const MOST_BANDS = 128, LABEL_PIXELS = 16, NUMBER_PIXELS = 22;
const MARGIN = { r: 16, b: 28 };
const topMargin = (boxes) => (boxes.length ? NUMBER_PIXELS + 2 : 6);
const rankCount = maps?.ranks.length;
const hostOf = [];
maps?.hostStarts.forEach((start, host) => {
  for (let row = start; row < (maps.hostStarts[host + 1] ?? rankCount); row++) hostOf[row] = maps.hosts[host];
});
const cellsOf = new Map(maps?.order.map((category) => (
  [category, Uint8Array.from(atob(maps.cells[category]), (sign) => sign.charCodeAt(0))])));

// Each range is [low, high]. The first row is drawn at the top.
const whole = maps && { time: maps.shown.map((each) => each / SECONDS), rows: [-0.5, rankCount - 0.5] };
let view = whole;

const sizeOf = ([low, high]) => high - low;

function within([low, high], bounds, least) {
  const size = clamp(high - low, Math.min(least, sizeOf(bounds)), sizeOf(bounds));
  if (size > 0.999 * sizeOf(bounds)) return bounds;
  const start = clamp((low + high - size) / 2, bounds[0], bounds[1] - size);
  return [start, Math.min(start + size, bounds[1])];
}

function show({ time = view.time, rows = view.rows }) {
  const column = Math.min(maps.wall / SECONDS, sizeOf(whole.time)) / maps.columns;
  view = { time: within(time, whole.time, 4 * column), rows: within(rows, whole.rows, 1) };
  drawMaps();
}

const shifted = (range, share) => range.map((each) => each + share * sizeOf(range));
const zoomed = (range, factor) => [range[0] - ((factor - 1) * sizeOf(range)) / 2, range[1] + ((factor - 1) * sizeOf(range)) / 2];
// Rows are zoomed only while they are too many to label.
const READABLE_ROWS = 16;
const MOVES = {
  in: () => ({ time: zoomed(view.time, 0.5), rows: sizeOf(view.rows) > READABLE_ROWS ? aroundCulprit(zoomed(view.rows, 0.5)) : view.rows }),
  out: () => ({ time: zoomed(view.time, 2), rows: zoomed(view.rows, 2) }),
  earlier: () => ({ time: shifted(view.time, -0.25) }),
  later: () => ({ time: shifted(view.time, 0.25) }),
  up: () => ({ rows: shifted(view.rows, -0.25) }),
  down: () => ({ rows: shifted(view.rows, 0.25) }),
  reset: () => whole,
};
const KEYS = { "+": "in", "=": "in", "-": "out", ArrowLeft: "earlier", ArrowRight: "later", ArrowUp: "up", ArrowDown: "down", 0: "reset", Escape: "reset", Home: "reset" };

// Zooming in keeps the first culprit in view, if it is in view now.
function aroundCulprit(rows) {
  const row = maps.boxes.flatMap((box) => box.spans).map(([first]) => first).find((each) => view.rows[0] < each && each < view.rows[1]);
  return row === undefined ? rows : [row - sizeOf(rows) / 2, row + sizeOf(rows) / 2];
}

function rowName(first, last) {
  if (data.isWholeJob) return "The job";
  const on = hostOf[first] ? " on " + hostOf[first] + (hostOf[last] === hostOf[first] ? "" : " to " + hostOf[last]) : "";
  if (first === last) return plain("Rank " + maps.ranks[first] + on);
  return plain("The slowest of ranks " + maps.ranks[first] + " to " + maps.ranks[last] + on);
}

function meaning(cell) {
  const { warmUp, noFinding, normal } = maps.bytes;
  if (cell === warmUp) return "<b>Warm-up</b>, which is not a fault";
  const speed = cell < warmUp ? cell : cell - noFinding;
  return "<b>" + speed + "%</b> of its normal speed" + (cell > warmUp && speed < normal ? "<br>This is in no finding" : "");
}

// With more ranks than pixels, a band shows its slowest rank, so that none is lost from sight.
function bands(cells) {
  const { columns, band } = maps, stored = cells.length / columns;
  const low = Math.max(Math.floor((view.rows[0] + 0.5) / band), 0);
  const high = Math.min(Math.ceil((view.rows[1] + 0.5) / band), stored);
  const height = Math.max(Math.ceil((high - low) / MOST_BANDS), 1), z = [], text = [], edges = [];
  for (let first = low; first < high; first += height) {
    const stop = Math.min(first + height, stored);
    const worst = sequence(columns, (column) => {
      let found = first;
      for (let row = first; row < stop; row++) if (cells[row * columns + column] < cells[found * columns + column]) found = row;
      return found;
    });
    const values = worst.map((row, column) => cells[row * columns + column]);
    z.push(values.map((cell) => (cell === maps.bytes.notJudged ? null : cell)));
    text.push(worst.map((row, column) => rowName(row * band, Math.min((row + 1) * band, rankCount) - 1) + "<br>" + meaning(values[column])));
    edges.push(first * band - 0.5);
    if (first + height >= high) edges.push(Math.min(stop * band, rankCount) - 0.5);
  }
  return { z, text, edges, height: height * band };
}

// A long name keeps the part in which the hosts begin to differ.
function shortHost(host) {
  const most = isNarrow() ? 12 : 20, name = host.length > most ? host.split(".")[0] : host;
  if (name.length <= most) return name;
  const differs = name.split("").findIndex((sign, at) => maps.hosts.some((other) => other[at] !== sign));
  const start = clamp(differs - most / 2, 0, name.length - most);
  return (start ? "…" : "") + name.slice(start, start + most) + (start + most < name.length ? "…" : "");
}

// The culprits are labelled first, and always with their host.
function rowLabels(boxes, pixels) {
  const low = Math.ceil(view.rows[0]), high = Math.floor(view.rows[1]);
  const apart = (LABEL_PIXELS * sizeOf(view.rows)) / pixels, step = 2 ** Math.max(Math.ceil(Math.log2(apart)), 0);
  const culprits = boxes.filter((box) => box.first <= high && box.last >= low).map((box) => Math.max(box.first, low));
  const regular = sequence(high - low + 1, (row) => low + row).filter((row) => row % step === 0), rows = [];
  for (const row of [...culprits, ...regular]) if (rows.every((other) => Math.abs(other - row) >= apart)) rows.push(row);
  rows.sort((a, b) => a - b);
  return rows.map((row, index) => {
    const isCulprit = boxes.some((box) => box.first <= row && row <= box.last && box.isExact);
    const hasHost = hostOf[row] && (culprits.includes(row) || hostOf[row] !== hostOf[rows[index - 1]]);
    const text = data.isWholeJob ? "job" : (hasHost ? shortHost(hostOf[row]) + " · " : "") + "rank " + maps.ranks[row];
    return { row, text, isCulprit };
  });
}

function boxesOf(category, pixels) {
  const least = (3 * sizeOf(view.rows)) / pixels;
  return maps.boxes.flatMap((box, index) => {
    if (box.category !== category && !box.isHang) return [];
    const x0 = box.start / SECONDS, x1 = box.isHang ? whole.time[1] : box.end / SECONDS;
    const isExact = box.spans.reduce((sum, [first, last]) => sum + last - first + 1, 0) === box.culprits && box.culprits < rankCount;
    // A finding whose culprit is unknown covers all ranks.
    return (box.spans.length ? box.spans : [[0, rankCount - 1]]).map(([first, last]) => {
      const margin = Math.max(0.5, least - (last - first) / 2);
      return { index, isHang: box.isHang && box.culprits > 0, isExact, first, last, x0, x1, y0: first - margin, y1: last + margin };
    });
  });
}

function shapes(boxes, pixels) {
  const starts = maps.hostStarts.filter((row) => row > view.rows[0] + 1 && row < view.rows[1]);
  const borders = (starts.length * 8 <= pixels ? starts : []).map((row) => (
    { type: "line", xref: "paper", x0: 0, x1: 1, y0: row - 0.5, y1: row - 0.5, line: { color: colour("paper"), width: 2 } }));
  const held = maps.boxes.filter((box) => box.isHang).flatMap((box) => [[colour("paper"), 1], [colour("hang"), 0.3]].map(([fillcolor, opacity]) => (
    { type: "rect", yref: "paper", x0: box.start / SECONDS, x1: whole.time[1], y0: 0, y1: 1, fillcolor, opacity, line: { width: 0 } })));
  const outlines = boxes.map(({ x0, x1, y0, y1, isHang }) => ({
    type: "rect", x0, x1, y0, y1, ...(isHang ? { name: "hang", fillcolor: colour("hang"), line: { width: 0 } } : { line: { color: colour("ink"), width: 1.5 } }) }));
  return [...held, ...borders, ...outlines];
}

// Each finding's number is a link above its start. Numbers that would overlap move to the right.
function placeNumbers(element, boxes, left, pixels) {
  const width = element.clientWidth - left - MARGIN.r;
  const seen = boxes.filter((box) => box.x1 >= view.time[0] && box.x0 <= view.time[1] && box.y1 > view.rows[0] && box.y0 < view.rows[1]);
  const numbers = seen.filter((box, place) => box.index !== seen[place - 1]?.index).sort((a, b) => a.x0 - b.x0);
  const apart = Math.min(NUMBER_PIXELS, element.clientWidth / numbers.length);
  let free = 0;
  element.nextElementSibling.replaceChildren(...numbers.map(({ index, x0, y0 }, place) => {
    const wanted = left + width * Math.max((x0 - view.time[0]) / sizeOf(view.time), 0);
    const x = Math.min(Math.max(wanted, free), element.clientWidth - apart * (numbers.length - place));
    free = x + apart;
    const link = Object.assign(document.createElement("a"), { href: "#finding-" + (index + 1), textContent: index + 1, title: "Open finding " + (index + 1) });
    // Near the top, a number goes above the map, where it hides nothing.
    const depth = (pixels * (y0 - view.rows[0])) / sizeOf(view.rows);
    Object.assign(link.style, { left: x + "px", top: (depth > 3 * NUMBER_PIXELS ? depth : 0) + 2 + "px" });
    return link;
  }));
}

function drawMap({ category, pixels, boxes, labels }, left) {
  const element = document.getElementById("map-" + category);
  const { z, text, edges, height } = bands(cellsOf.get(category));
  element.closest("figure").querySelector("small").textContent = height > 1 ? "Each band shows the slowest of " + height + " ranks." : "";
  const trace = {
    type: "heatmap", x: sequence(maps.columns + 1, (column) => (column * maps.wall) / maps.columns / SECONDS), y: edges, z, text,
    zmin: 0, zmax: maps.bytes.notJudged, colorscale: maps.scales[getComputedStyle(element).colorScheme], showscale: false, hoverongaps: false,
    hovertemplate: "At %{x:.4~r} " + UNIT + ": %{text}<extra></extra>",
  };
  const layout = {
    ...themed(element), height: pixels + topMargin(boxes) + MARGIN.b, margin: { ...MARGIN, l: left, t: topMargin(boxes) }, shapes: shapes(boxes, pixels),
    // Plotly draws no background that is transparent, and the hatching needs one.
    plot_bgcolor: "#808080",
    xaxis: timeAxis(view.time.slice()),
    yaxis: {
      range: view.rows.slice().reverse(), showgrid: false, zeroline: false, ticks: "outside", ticklen: 3, tickcolor: colour("faint"), ticklabeloverflow: "allow",
      tickvals: labels.map((label) => label.row), ticktext: labels.map((label) => (label.isCulprit ? "<b>" + plain(label.text) + "</b>" : plain(label.text))),
    },
  };
  element.style.height = layout.height + "px";
  element.boxes = boxes;
  const isNew = !element.data;
  Plotly.react(element, [trace], layout, CONFIG);
  placeNumbers(element, boxes, left, pixels);
  if (isNew) listenTo(element);
}

function listenTo(element) {
  element.on("plotly_relayout", (change) => {
    if (Object.keys(change).some((key) => key.includes(".range"))) {
      show({ time: element.layout.xaxis.range, rows: element.layout.yaxis.range.slice().reverse() });
    }
  });
  let pending;
  element.on("plotly_doubleclick", () => {
    clearTimeout(pending);
    show(whole);
  });
  element.on("plotly_click", ({ points: [{ x, y }] }) => {
    const box = element.boxes.find((each) => each.x0 <= x && x <= each.x1 && each.y0 <= y && y <= each.y1);
    clearTimeout(pending);
    // A double click begins with a single one.
    if (box) pending = setTimeout(() => openFinding("#finding-" + (box.index + 1)), 350);
  });
  element.addEventListener("keydown", (event) => {
    const move = KEYS[event.key];
    if (!move || event.ctrlKey || event.metaKey || event.altKey) return;
    // With all ranks in view, these keys scroll the page as usual.
    if ((move === "up" || move === "down") && view.rows === whole.rows) return;
    event.preventDefault();
    show(MOVES[move]());
  });
}

function textWidth(text) {
  const pen = document.createElement("canvas").getContext("2d"), { size, family } = font();
  pen.font = `bold ${size}px ${family}`;
  return pen.measureText(text).width;
}

function drawMaps() {
  if (!maps) return;
  const plans = maps.order.map((category, index) => {
    const matters = !index || maps.boxes.some((box) => box.category === category);
    const pixels = clamp(rankCount * 22, 44, matters ? 384 : 192), boxes = boxesOf(category, pixels);
    return { category, pixels, boxes, labels: rowLabels(boxes, pixels) };
  });
  // One margin for all, so that their times line up.
  const left = Math.max(...plans.flatMap((plan) => plan.labels.map((label) => textWidth(label.text))), 20) + 8;
  for (const plan of plans) drawMap(plan, Math.ceil(left));
  const isWhole = view.time === whole.time && view.rows === whole.rows;
  const isAtEnd = { out: isWhole, reset: isWhole, earlier: view.time[0] <= whole.time[0], later: view.time[1] >= whole.time[1] };
  for (const button of document.querySelectorAll("[data-move]")) button.setAttribute("aria-disabled", Boolean(isAtEnd[button.dataset.move]));
}

for (const button of document.querySelectorAll("[data-move]")) {
  button.addEventListener("click", () => show(MOVES[button.dataset.move]()));
}
