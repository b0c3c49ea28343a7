// The facts about the selection.

/** In a formula, a word names the number after it. */
const TERM = /([a-z]+) (?=\(?\d)(\d[\d.·]*)?/g;
const MOST_LINKS = 12;

function drawFormula(formula) {
  const pieces = formula.split(TERM);
  const terms = pieces.map((piece, index) => {
    if (index % 3 === 0) return piece;
    if (index % 3 === 2) return [];
    return html("span", { class: "term" }, html("small", {}, `${piece} `), pieces[index + 1] ?? "");
  });
  return html("div", {}, terms);
}

/** A layer's receptive field in words. */
function fieldOf(layer) {
  if (layer.isWhole) return "the whole input";
  if (layer.trackedUpTo) return `not tracked past ${layers[layer.trackedUpTo].path}`;
  if (!layer.field) return "";
  return layer.field.join("×") + (layer.hasStatistics ? ", besides statistics of the whole input" : "");
}

/** What reads the values that leave the selection: layers as the diagram shows them, and outputs. */
function readersOf(selection) {
  const values = resultsOf(selection);
  const reads = (layer) => layer.inputs.some((value) => values.includes(value));
  const around = lineage(selection.box ?? selection);
  const shownAs = (layer) =>
    lineage(layer.box).find((part) => !part.open && part.parts.length && !around.includes(part)) ?? layer;
  const readers = new Set(layers.slice(selection.last + 1).filter(reads).map(shownAs));
  const outputs = data.outputs.filter(({ value }) => values.includes(value));
  return [
    ...[...readers].map((reader) => drawLink(reader.path, () => choose(reader))),
    ...outputs.map(({ name }) => html("div", {}, `the output ${name}`)),
  ];
}

/** After a link is followed, the keyboard goes on from the panel. */
function drawLink(name, follow, note = []) {
  const onclick = () => {
    follow();
    byId("details").focus({ preventScroll: true });
  };
  return html("div", {}, html("button", { class: "link", onclick }, breakable(name)), " ", note);
}

const drawValue = (value) =>
  drawLink(sourceOf(value).path, () => chooseValue(value), html("span", {}, layers[value].shape));

function shortened(links) {
  if (links.length <= MOST_LINKS) return links.length > 0 && links;
  return [...links.slice(0, MOST_LINKS), html("div", {}, `and ${exact(links.length - MOST_LINKS)} more`)];
}

function costsOf(held) {
  const isTraining = held.every((layer) => layer.trainOnly);
  const share = (key, format) => {
    const own = sum(held.map((layer) => counted(layer, key)));
    const hasTotal = data.isSound && !isBound(evaluated(layers), key);
    const part = hasTotal ? ` (${((100 * own) / total(key)).toFixed(1)}%)` : "";
    const inTraining = isTraining && sumLabel(held, key, format);
    const label = countedLabel(held, key, format);
    return label ? label + part : inTraining && `${inTraining}, in training only`;
  };
  return [
    ["Parameters", share("params", exact)],
    ["MACs", share("macs", exact)],
    ["Not counted", [...new Set(held.flatMap((layer) => layer.uncounted ?? []))].join(", ")],
    ["Activations", share("memory", bytes)],
    ["Receptive field", fieldOf(held.at(-1))],
  ];
}

function showDetails(selection, entry) {
  const held = layersOf(selection);
  const [reads, results] = [selection.inputs ?? readsOf(selection), resultsOf(selection)];
  const shapes = (values) => values.map((value) => layers[value].shape).join(", ");
  const [from, to] = [shapes(reads), shapes(results) || held.at(-1).shape];
  const weights = Object.entries(selection.weights ?? {}).map(([key, shape]) => [
    key.startsWith(`${selection.path}.`) ? key.slice(selection.path.length + 1) : key,
    shape,
  ]);
  const uses = entry?.targets ?? [];
  const more = [
    ...(selection.attention ?? []),
    ["Use", uses.length > 1 && `${uses.indexOf(selection) + 1} of ${exact(uses.length)}`],
    ["Reads", shortened([...new Set(reads)].map(drawValue))],
    ["Gives", results.length > 1 && shortened(results.map(drawValue))],
    ["Read by", shortened(readersOf(selection))],
    ["Layers", held.length > 1 && exact(held.length)],
    ...weights,
  ];
  const list = (name, pairs) => html("dl", { class: name }, facts(pairs.filter(([, value]) => value)));
  const kind = selection.type ?? `${selection.title} ${selection.times}`;
  const flow = html("div", {}, from ? `${from} → ${to}` : to);
  byId("details").replaceChildren(
    html(
      "hgroup",
      {},
      html("h3", {}, breakable(selection.path)),
      html("p", { class: "swatch", family: selection.family }, kind),
    ),
    list("costs", costsOf(held)),
    html("div", { class: "formula" }, flow, (selection.formulas ?? []).map(drawFormula)),
    list("more", more),
  );
  byId("details").scrollTop = 0;
}
