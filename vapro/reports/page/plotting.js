"use strict";
// What the maps and the charts share.
const data = JSON.parse(document.getElementById("data").textContent);
const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false, showAxisDragHandles: false };
const [UNIT, SECONDS] = data.wall > 7200 ? ["h", 3600] : data.wall > 600 ? ["min", 60] : ["s", 1];
const isNarrow = () => document.body.clientWidth < 600;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue("--" + name).trim();
const font = () => ({ family: getComputedStyle(document.body).fontFamily, size: isNarrow() ? 11 : 12, color: colour("ink") });
const themed = (element) => ({ font: font(), width: element.clientWidth, paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)" });

// Plotly reads a little HTML in its labels.
const plain = (text) => text.replace(/[&<>%]/g, (sign) => "&#" + sign.charCodeAt(0) + ";");
const sequence = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

const timeAxis = (range) => ({
  range, ticksuffix: " " + UNIT, exponentformat: "none", tickangle: 0, nticks: isNarrow() ? 5 : 0,
  showgrid: false, zeroline: false, ticks: "outside", tickcolor: colour("faint"),
});

function timeLabel(seconds) {
  const [unit, size] = seconds >= 1 ? ["s", 1] : seconds >= 1e-3 ? ["ms", 1e-3] : ["µs", 1e-6];
  return Number((seconds / size).toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 3 }) + " " + unit;
}

// Plotly would take a touch for a drag. It never sees one, so that a finger scrolls the page.
for (const element of document.querySelectorAll(".map, .chart")) {
  element.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
}
