// The selection that links the panels, and the controls.

/** A layer, a part, or a stretch of parts. */
let selected;

/**
 * `entry` is the written layer whose click led here. The source then stays under the pointer.
 * With `staysClosed`, the diagram doesn't change.
 */
function choose(selection, { entry, staysClosed } = {}) {
  if (!selection) return;
  selected = selection;
  if (!staysClosed) uncover(selection);
  const element = markDiagram(selection);
  if (!staysClosed) bringIntoView(byId("canvas"), element);
  const line = markSource(selection, entry);
  if (!entry) bringIntoView(byId("source"), line);
  bringIntoView(byId("layers"), markTable(selection));
  for (const chart of charts) markChart(chart, selection);
  showDetails(selection, entry);
  if (insides) showInsides(selection);
}

/** Selects what gives a value, and so marks the value's wires. */
const chooseValue = (value) => choose(sourceOf(value), { staysClosed: true });

const redrawing = (change) => () => redrawInPlace(change);

function drawNetwork() {
  byId("zoom-in").onclick = () => zoomTo(diagram.scale * 1.25);
  byId("zoom-out").onclick = () => zoomTo(diagram.scale * 0.8);
  byId("fit").onclick = fit;
  byId("open-level").onclick = redrawing(openLevel);
  byId("close-all").onclick = redrawing(() => parts.forEach((part) => (part.open = false)));
  window.onresize = redrawing(() => {});
  document.addEventListener("keyup", (event) => event.key === "Tab" && bringIntoWindow(event.target));
  if (insides) drawInsides();
  drawTable();
  charts.forEach(drawChart);
  drawDiagram();
  if (!data.hasChosenDepth) closeUntilEndsFit();
  const faulty = layers.find((layer) => layer.family === "fault");
  const withFilters = layers.find((layer) => insides?.layers[layer.first]?.filters);
  choose(faulty ?? withFilters ?? layers[network.parts[0].parts.length ? 0 : inputCount]);
}

const darkness = matchMedia("(prefers-color-scheme: dark)");
const theme = document.documentElement.classList;
darkness.onchange = () => theme.toggle("dark", darkness.matches);
byId("theme").onclick = () => theme.toggle("dark");
darkness.onchange();

drawSummary();
drawSource();
if (parts.length) drawNetwork();
else document.querySelector("main").classList.add("bare");
