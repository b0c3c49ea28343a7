// The selection that links the panels, and the controls.

/** A layer or a part. */
let selected;

function choose(selection) {
  if (!selection) return;
  selected = selection;
  uncover(selection);
  bringIntoView(byId("canvas"), markDiagram(selection));
  bringIntoView(byId("source"), markSource(selection));
  bringIntoView(byId("layers"), markTable(selection));
  for (const chart of charts) markChart(chart, selection);
  showDetails(selection);
}

function redrawing(change) {
  return () => {
    change();
    drawDiagram();
    markDiagram(selected);
  };
}

const zoomBy = (factor) => () => (diagram.zoom = Math.max(0.1, Math.min(4, diagram.scale * factor)));
byId("zoom-in").onclick = redrawing(zoomBy(1.25));
byId("zoom-out").onclick = redrawing(zoomBy(0.8));
byId("open-level").onclick = redrawing(openLevel);
byId("close-all").onclick = redrawing(() => parts.forEach((part) => (part.open = false)));
window.onresize = redrawing(() => {});

byId("layers").onkeydown = (event) => {
  const next = { ArrowUp: selected.first - 1, ArrowDown: selected.last + 1 }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  choose(layers[next]);
};

const darkness = matchMedia("(prefers-color-scheme: dark)");
const theme = document.documentElement.classList;
darkness.onchange = () => theme.toggle("dark", darkness.matches);
byId("theme").onclick = () => theme.toggle("dark");
darkness.onchange();

drawSummary();
drawSource();
drawTable();
charts.forEach(drawChart);
drawDiagram();
choose(layers[data.fault?.layer ?? (network.parts[0]?.parts.length === 0 ? inputCount : 0)]);
