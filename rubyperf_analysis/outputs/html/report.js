"use strict";

function sortBy(header) {
  const numeric = header.classList.contains("n");
  const was = header.getAttribute("aria-sort");
  const descending = was ? was === "ascending" : numeric;
  const keyOf = (row) => {
    const cell = row.cells[header.cellIndex];
    return numeric ? parseFloat(cell.dataset.value) : cell.textContent;
  };
  const order = (a, b) => {
    // Unknown values go last in both directions.
    if (Number.isNaN(a) || Number.isNaN(b)) return Number.isNaN(a) - Number.isNaN(b);
    return (numeric ? a - b : a.localeCompare(b, "en", { numeric: true })) * (descending ? -1 : 1);
  };
  // Figures in different units stand in different bodies, and so do totals.
  for (const body of header.closest("table").querySelectorAll("tbody:not(.pinned)")) {
    body.append(...[...body.rows].sort((a, b) => order(keyOf(a), keyOf(b))));
  }
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

const PHONE_PIXELS = 640;
// A4 less the margins of report.css. Letter is wider.
const PAPER_PIXELS = 700;
const [CHARACTER_PIXELS, LINE_PIXELS, BAR_PIXELS, Y_AXIS_PIXELS] = [6.6, 14, 22, 70];
const DARK = matchMedia("screen and (prefers-color-scheme: dark)");
const IN_THE_DARK = {
  "#1F2328": "#E6EDF3", "#59636E": "#A5AFBA", "#E9ECEF": "#2A313C", "#FFFFFF": "#161B22", "#946200": "#E69F00",
  "rgba(255,255,255,0.85)": "rgba(22,27,34,0.85)",
};
let isPrinting = false;

function widthOf(text) {
  const plain = new DOMParser().parseFromString(text, "text/html").body.textContent;
  // A Japanese character is as wide as two others.
  return CHARACTER_PIXELS * plain.replace(/[\u2e80-\uffff]/g, "__").length;
}

function readFigure(chart, width, isDark) {
  const themed = (key, value) => (isDark && key.endsWith("color") && IN_THE_DARK[value]) || value;
  const figure = JSON.parse(chart.nextElementSibling.textContent, themed);
  const { layout } = figure;
  layout.width = width;
  if (layout.yaxis.showgrid === false) fitRows(figure);
  else if (width <= PAPER_PIXELS) Object.assign(layout.margin, { l: 8, r: 20 });
  if (width <= PAPER_PIXELS) Object.assign(layout.xaxis, { nticks: 4, tickangle: 0 });
  if (layout.xaxis.tickvals) thinTicks(layout);
  // A swipe must scroll the page.
  if (width < PHONE_PIXELS || matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
  return figure;
}

// Where names and figures would leave the bars under half the width, they go above their bar, and a rule parts the rows.
function fitRows({ data, finer = [], layout }) {
  const { yaxis, annotations = [], margin } = layout;
  const figures = annotations.filter(({ name }) => name === "figure");
  const names = yaxis.ticktext.map(widthOf);
  if (Math.max(...names) + margin.r <= layout.width / 2) return;
  Object.assign(margin, { l: 20, r: 20 });
  const lines = figures.some(({ text, y }) => names[y] + widthOf(text) > layout.width - 50) ? 2 : 1;
  const rowPixels = BAR_PIXELS + lines * LINE_PIXELS;
  const above = (line) => ({ xshift: 0, yshift: line * LINE_PIXELS, bgcolor: layout.paper_bgcolor, borderpad: 0, borderwidth: 0 });
  const atLeft = { name: "row", xref: "paper", x: 0, xanchor: "left", showarrow: false, font: { size: 11 } };
  layout.annotations = [
    ...annotations.filter((each) => !figures.includes(each)),
    ...yaxis.ticktext.map((text, y) => ({ ...atLeft, ...above(lines), y, text })).filter(({ text }) => text),
    ...figures.map((each) => ({ ...each, ...above(1), xanchor: "right" })).filter(({ text }) => text),
  ];
  const below = BAR_PIXELS / 2 / rowPixels;
  const rule = { type: "line", xref: "paper", x0: 0, x1: 1, line: { color: layout.xaxis.linecolor, width: 0.5 } };
  // A row without a name belongs to the row above it.
  layout.shapes = yaxis.ticktext.flatMap((text, y) => (text ? { ...rule, y0: y - 1 + below, y1: y - 1 + below } : []));
  Object.assign(yaxis, { showticklabels: false, range: [names.length - 1 + below, below - 1] });
  layout.height = rowPixels * names.length + margin.t + margin.b;
  const thinner = (0.75 * BAR_PIXELS) / rowPixels;
  for (const bars of [...data, ...finer].filter(({ type }) => type === "bar")) {
    bars.y = bars.y.map((y) => Math.round(y) + (y - Math.round(y)) * thinner);
    bars.width = bars.width.map((width) => width * thinner);
  }
}

// Keeps each tick whose label is clear of the last one kept.
function thinTicks({ xaxis, yaxis, width, margin }) {
  const names = yaxis.showticklabels === false ? 0 : Math.max(Y_AXIS_PIXELS, ...(yaxis.ticktext ?? []).map(widthOf));
  const room = width - margin.l - margin.r - names;
  const [low, high] = xaxis.range;
  let taken = -Infinity;
  const kept = xaxis.tickvals.map((value, index) => {
    const middle = (room * ((xaxis.type === "log" ? Math.log10(value) : value) - low)) / (high - low);
    const half = widthOf(xaxis.ticktext[index]) / 2 + CHARACTER_PIXELS / 2;
    if (middle - half < taken) return false;
    taken = middle + half;
    return true;
  });
  for (const key of ["tickvals", "ticktext"]) xaxis[key] = xaxis[key].filter((_, index) => kept[index]);
}

// Ticks that were placed for the whole axis may all lie outside a zoom, and bins can give way to finer ones.
function followZoom(chart, { data, finer }) {
  chart.on("plotly_relayout", (changed) => {
    const isZoomed = "xaxis.range[0]" in changed;
    if (!isZoomed && !("xaxis.range" in changed || "xaxis.autorange" in changed)) return;
    const { xaxis } = chart.layout;
    if (xaxis.tickformat) xaxis.tickmode = isZoomed ? "auto" : "array";
    Plotly.react(chart, (isZoomed && finer) || data, chart.layout);
  });
}

// Returns whether the chart needed drawing.
function drawChart(chart) {
  const [width, isDark] = isPrinting ? [PAPER_PIXELS, false] : [chart.clientWidth, DARK.matches];
  const look = `${width} ${isDark}`;
  if (chart.closest("details:not([open])") || chart.dataset.look === look) return false;
  chart.dataset.look = look;
  const figure = readFigure(chart, width, isDark);
  chart.style.minHeight = `${figure.layout.height}px`;
  // Plotly's toolbar would cover the figures, and a drag and a double click do its work.
  const config = { displayModeBar: false, doubleClick: "reset" };
  Plotly.newPlot(chart, figure.data, figure.layout, config).then(() => followZoom(chart, figure));
  return true;
}

async function drawCharts() {
  delete document.body.dataset.drawn;
  for (const chart of document.querySelectorAll(".chart")) {
    // Let the page scroll between one chart and the next.
    if (drawChart(chart)) await new Promise((resume) => setTimeout(resume));
  }
  document.body.dataset.drawn = "all";
}

for (const header of document.querySelectorAll("th")) header.addEventListener("click", () => sortBy(header));
document.addEventListener("toggle", drawCharts, true);
DARK.addEventListener("change", drawCharts);
addEventListener("resize", drawCharts);
// Charts are drawn anew for paper, since shrinking them would shrink their text. The browser waits for no timer here.
addEventListener("beforeprint", () => {
  isPrinting = true;
  document.querySelectorAll(".chart").forEach(drawChart);
});
addEventListener("afterprint", () => {
  isPrinting = false;
  drawCharts();
});
drawCharts();
