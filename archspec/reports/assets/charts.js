// Four charts along the network, with a bar for each layer.

const amountChart = (key, format) => ({ key, format, of: (layer) => counted(layer, key) });
const charts = [
  { title: "Parameters", ...amountChart("params", short) },
  { title: "MACs", ...amountChart("macs", short) },
  { title: "Activation memory", ...amountChart("memory", bytes) },
  { title: "Receptive field", of: fieldSize, format: exact, isLevel: true },
];
const TALLEST = 0.96;

function drawChart(chart) {
  chart.values = layers.map(chart.of);
  chart.peak = largest(chart.values);
  chart.bars = layers.filter((layer) => chart.values[layer.first]);
  const paths = new Map();
  for (const { first, family } of chart.bars) {
    const colour = chart.isLevel ? "block" : family;
    const [height, width] = [(TALLEST * chart.values[first]) / chart.peak, chart.isLevel ? 1 : 0.8];
    const bar = `M${first + (1 - width) / 2} 1v${-height}h${width}v${height}z`;
    paths.set(colour, (paths.get(colour) ?? "") + bar);
  }
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${layers.length} 1`,
      preserveAspectRatio: "none",
      tabindex: 0,
      role: "group",
      "aria-label": `${chart.title} of each layer; the left and right arrows step through the bars`,
      onclick: (event) => choose(nearestBar(chart, event)),
      onmousemove: (event) => markChart(chart, nearestBar(chart, event) ?? selected),
      onmouseleave: () => markChart(chart, selected),
      onkeydown: onKeys({
        ArrowLeft: () => choose(chart.bars.findLast((layer) => layer.first < selected.first)),
        ArrowRight: () => choose(chart.bars.find((layer) => layer.first > selected.first)),
      }),
    },
    [...paths].map(([family, d]) => svg("path", { class: "bars", family, d })),
  );
  const tallest = layers[chart.isLevel ? (data.widest ?? 0) : chart.values.indexOf(chart.peak)];
  const peak = chart.isLevel ? widestLabel(tallest) : `max ${chart.format(chart.peak)}`;
  const link = { class: "link", title: tallest.path, onclick: () => choose(tallest) };
  const maximum = html("button", link, html("b", {}, peak), " ", breakable(tallest.path));
  const ends = chart.isLevel ? data.trackingEnds.slice(0, 1) : [];
  const note = ends.map((end) => html("div", { class: "note" }, breakable(`not tracked past ${layers[end].path}`)));
  chart.reading = html("p");
  chart.marker = html("div", { class: "marker" });
  const caption = html("figcaption", {}, html("h2", {}, chart.title), chart.peak ? maximum : [], note);
  byId("charts").append(html("figure", {}, caption, plot, chart.marker, chart.reading));
}

const widestLabel = (layer) => (layer.isWhole ? "the whole input" : `max ${exact(fieldSize(layer))}`);

/** Bars can be a pixel wide, so the pointer snaps to the nearest: high up, that is a tall one. */
function nearestBar(chart, event) {
  const { left, bottom, width, height } = event.currentTarget.getBoundingClientRect();
  const distance = ({ first }) => {
    const top = bottom - (height * TALLEST * chart.values[first]) / chart.peak;
    const x = left + (width * (first + 0.5)) / layers.length;
    return Math.hypot(event.clientX - x, Math.max(top - event.clientY, 0) / 2);
  };
  return chart.bars.reduce((a, b) => (distance(b) < distance(a) ? b : a), chart.bars[0]);
}

function markChart(chart, selection) {
  const values = chart.values.slice(selection.first, selection.last + 1);
  const label = chart.isLevel ? fieldLabel(layers[selection.last]) : countedLabel(layersOf(selection), chart.key, chart.format);
  const share = (count) => `${(100 * count) / layers.length}%`;
  chart.marker.style.marginLeft = share(selection.first + values.length / 2);
  chart.marker.style.width = share(values.length);
  chart.reading.replaceChildren(html("b", {}, label || "–"), ` ${selection.path}`);
}
