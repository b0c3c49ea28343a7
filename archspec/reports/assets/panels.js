// The totals, the legend, the source, the table and the facts about the selection.

const facts = (pairs) => pairs.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);

function drawSummary() {
  byId("description").append(data.description);
  const families = new Set(layers.slice(inputCount).map((layer) => layer.family));
  if (parts.some((part) => part.parts.length)) families.add("block");
  for (const family of families) byId("legend").append(html("li", { class: "swatch", family }, family));
  if (data.fault) {
    byId("fault").append(data.fault.text);
    byId("fault").hidden = false;
    return;
  }
  const totals = [
    ["Parameters", exact(data.params)],
    ["MACs", short(data.macs)],
    ["Activations", bytes(data.memory)],
    ["Layers", exact(layers.length - inputCount)],
  ];
  filled(byId("totals"), {}, facts(totals).map((pair) => html("div", {}, pair)));
}

// Source

const TOKENS = /((?<!\S)#.*)|(\$\w+)|(\b\w+(?=:(?:\s|$)))|(\b\d[\d.]*\b)/g;
const TOKEN_CLASSES = ["comment", "variable", "key", "number"];

function coloured(line) {
  // Splitting gives plain text, then one piece for each group of the pattern, and so on.
  return line.split(TOKENS).flatMap((text, index) => {
    const kind = TOKEN_CLASSES[(index % (TOKEN_CLASSES.length + 1)) - 1];
    return !text ? [] : kind ? html("span", { class: kind }, text) : text;
  });
}

const linesAt = ([file, first, last]) => data.files[file].elements.slice(first - 1, last);

function drawSource() {
  for (const file of data.files) {
    file.elements = file.lines.map((line, index) => {
      const style = `--hang: ${Math.min(line.search(/\S|$/) + 4, 24)}ch`;
      return html("div", { class: "line", "data-line": index + 1, style }, coloured(line));
    });
    byId("source").append(html("div", {}, html("h3", {}, file.name), file.elements));
  }
  // A line leads to whatever is written most closely around it. Each click goes on to its next use.
  const uses = new Map();
  const written = [...layers.slice(0, inputCount), ...parts.filter((part) => !part.times)];
  for (const each of written) {
    const target = each.parts?.length === 0 ? layers[each.first] : each;
    for (const place of each.places) {
      if (!uses.has(`${place}`)) uses.set(`${place}`, { place, targets: [] });
      uses.get(`${place}`).targets.push(target);
    }
  }
  const length = ({ place }) => place[2] - place[1];
  for (const { place, targets } of [...uses.values()].sort((a, b) => length(b) - length(a))) {
    for (const line of linesAt(place)) {
      line.classList.add("linked");
      line.onclick = () => choose(targets[(targets.indexOf(selected) + 1) % targets.length]);
    }
  }
}

function markSource(selection) {
  const places = [...lineage(selection.box ?? selection), selection].flatMap((each) => each.places);
  const lines = places.length ? linesAt(places.at(-1)) : [];
  mark(byId("source"), "caller", places.map((place) => linesAt(place)[0]));
  mark(byId("source"), "chosen", lines);
  return lines[0];
}

// Table

function drawTable() {
  const rows = layers.map((layer) => {
    const figures = [
      layer.shape,
      layer.params ? exact(layer.params) : "",
      layer.macs ? short(layer.macs) : "",
      layer.field ? extent(layer.field) : "",
      layer.memory ? bytes(layer.memory) : "",
    ];
    layer.row = html(
      "tr",
      { class: layer.family, family: layer.family, onclick: () => choose(layer) },
      html("td", { class: "swatch" }, layer.path),
      [layer.type, ...figures].map((text) => html("td", {}, text)),
    );
    return layer.row;
  });
  filled(byId("rows"), {}, rows);
}

function markTable(selection) {
  mark(byId("rows"), "chosen", layersOf(selection).map((layer) => layer.row));
  return layers[selection.first].row;
}

// Selection

function showDetails(selection) {
  const held = layersOf(selection);
  const shapes = (values) => values.map((value) => layers[value].shape).join(", ");
  const from = shapes(selection.inputs ?? readsOf(selection));
  const to = shapes(resultsOf(selection)) || held.at(-1).shape;
  const arithmetic = [from ? `${from} → ${to}` : to, ...(selection.formulas ?? [])];
  if (selection === layers[data.fault?.layer]) arithmetic.push(data.fault.text);
  const amount = (key, format) => {
    const sum = total(held, key);
    const share = data.fault ? "" : ` (${((100 * sum) / total(layers, key)).toFixed(1)}%)`;
    return sum ? format(sum) + share : "";
  };
  const weights = Object.entries(selection.weights ?? {}).map(([key, shape]) => [
    key.startsWith(`${selection.path}.`) ? key.slice(selection.path.length + 1) : key,
    shape,
  ]);
  const pairs = [
    ["Parameters", amount("params", exact)],
    ["MACs", amount("macs", exact)],
    ["Activations", amount("memory", bytes)],
    ["Receptive field", held.at(-1).field?.join("×")],
    ["Layers", selection.parts && exact(held.length)],
    ...weights,
  ];
  const kind = selection.type ?? `${selection.title} ${selection.times}`;
  byId("details").replaceChildren(
    html("h3", {}, selection.path),
    html("p", { class: "swatch", family: selection.family }, kind),
    html("p", { class: "formula" }, arithmetic.join("\n")),
    html("dl", {}, facts(pairs.filter(([, value]) => value)).flat()),
  );
}
