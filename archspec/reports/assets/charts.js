// Four charts along the network, with a bar for each layer.

const charts = [
  { title: "Parameters", of: (layer) => layer.params, format: short },
  { title: "MACs", of: (layer) => layer.macs, format: short },
  { title: "Activation memory", of: (layer) => layer.memory, format: bytes },
  { title: "Receptive field", of: (layer) => largest(layer.field ?? []), format: exact, isLevel: true },
];

function drawChart(chart) {
  chart.values = layers.map((layer) => chart.of(layer) ?? 0);
  const peak = largest(chart.values);
  const bars = new Map();
  chart.values.forEach((value, index) => {
    const family = chart.isLevel ? "block" : layers[index].family;
    const [height, width] = [(96 * value) / peak, chart.isLevel ? 1 : 0.8];
    const bar = `M${index + (1 - width) / 2} 100v${-height}h${width}v${height}z`;
    if (value) bars.set(family, (bars.get(family) ?? "") + bar);
  });
  const pointedAt = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    return nearestBar(chart.values, ((event.clientX - left) / width) * layers.length);
  };
  chart.marker = svg("rect", { class: "marker", height: 100 });
  chart.reading = html("p");
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${layers.length} 100`,
      preserveAspectRatio: "none",
      onclick: (event) => choose(pointedAt(event)),
      onmousemove: (event) => markChart(chart, pointedAt(event)),
      onmouseleave: () => markChart(chart, selected),
    },
    [...bars].map(([family, d]) => svg("path", { class: "bars", family, d })),
    chart.marker,
  );
  const heading = html("h2", {}, chart.title, html("small", {}, `max ${chart.format(peak)}`));
  byId("charts").append(html("figure", {}, html("figcaption", {}, heading, chart.reading), plot));
}

/** Most layers have no parameters and no MACs, so the pointer snaps to one that has. */
function nearestBar(values, position) {
  const distance = (index) => Math.abs(index + 0.5 - position) + (values[index] ? 0 : values.length);
  return layers.reduce((a, b) => (distance(b.first) < distance(a.first) ? b : a));
}

function markChart(chart, selection) {
  const values = chart.values.slice(selection.first, selection.last + 1);
  const value = chart.isLevel ? values.at(-1) : values.reduce((a, b) => a + b);
  filled(chart.marker, { x: selection.first, width: values.length }, []);
  const amount = html("b", {}, value ? chart.format(value) : "–");
  chart.reading.replaceChildren(amount, ` ${selection.path}`);
}
