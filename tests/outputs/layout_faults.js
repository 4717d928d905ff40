// Runs in a report, and returns a sentence for each fault in what is shown. See browser.py.
() => {
  // The box of a text includes the room above and below its letters.
  const SLACK_PIXELS = 3;
  const SMALLEST_POINTS = 7;
  const faults = [];
  const isPaper = matchMedia("print").matches;
  const shown = (selector, within = document) => [...within.querySelectorAll(selector)].filter((each) => each.checkVisibility());
  const box = (element) => element.getBoundingClientRect();
  const overlap = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > SLACK_PIXELS;
  const sticksOut = (inner, outer) =>
    Math.max(outer.left - inner.left, inner.right - outer.right, outer.top - inner.top, inner.bottom - outer.bottom) > SLACK_PIXELS;
  const points = (element) => 0.75 * parseFloat(getComputedStyle(element).fontSize) * element.currentCSSZoom;

  const { scrollWidth, clientWidth } = document.documentElement;
  if (scrollWidth > clientWidth) faults.push(`the page is ${scrollWidth} px wide`);
  for (const table of isPaper ? shown("table") : []) {
    const name = table.tHead.innerText.trim().replace(/\s+/g, " ");
    if (box(table).right > clientWidth + 1) faults.push(`the table "${name}" is cut`);
    if (points(table) < SMALLEST_POINTS) faults.push(`the table "${name}" is set in ${points(table)} pt`);
  }
  for (const figure of shown("figure")) {
    const report = (fault) => faults.push(`"${figure.ariaLabel}": ${fault}`);
    if (!figure.querySelector(".point, .js-line, .hm image, .frames div")) report("nothing is drawn");
    const chart = figure.querySelector(".chart");
    if (!chart?.layout) continue;
    if (isPaper && chart.layout.paper_bgcolor !== "#FFFFFF") report("it prints on a dark ground");
    if (chart._fullLayout.xaxis._length < box(chart).width / 3) report("the plot has under a third of the width");
    if (chart.querySelector(".modebar-btn")) report("a toolbar lies over it");
    const texts = shown("svg text", chart).filter((text) => text.textContent.trim() && box(text).width);
    texts.forEach((text, index) => {
      const name = `"${text.textContent}"`;
      if (sticksOut(box(text), box(chart))) report(`${name} is cut`);
      if (points(text) < SMALLEST_POINTS) report(`${name} is set in ${points(text)} pt`);
      for (const other of texts.slice(0, index)) {
        if (overlap(box(text), box(other))) report(`${name} overlaps "${other.textContent}"`);
      }
    });
  }
  return faults;
}
