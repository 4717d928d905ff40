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
  const body = header.closest("table").tBodies[0];
  body.append(...[...body.rows].sort((a, b) => order(keyOf(a), keyOf(b))));
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

async function drawCharts() {
  const config = { responsive: true, displaylogo: false, showSendToCloud: false, doubleClick: "reset" };
  for (const chart of document.querySelectorAll(".chart")) {
    // Let the page scroll between one chart and the next.
    await new Promise((resume) => setTimeout(resume));
    const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
    await Plotly.newPlot(chart, data, layout, config);
  }
  document.body.dataset.drawn = "all";
}

for (const header of document.querySelectorAll("th")) header.addEventListener("click", () => sortBy(header));
drawCharts();
