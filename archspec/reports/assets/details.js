// The facts about the selection.

/** In a formula, a word names the number after it. */
const TERM = /([a-z]+) (?=\(?\d)(\d[\d.·]*)?/g;

function drawFormula(formula) {
  const pieces = formula.split(TERM);
  const terms = pieces.map((piece, index) => {
    if (index % 3 === 0) return piece;
    if (index % 3 === 2) return [];
    return html("span", { class: "term" }, html("small", {}, `${piece} `), pieces[index + 1] ?? "");
  });
  return html("div", {}, terms);
}

function showDetails(selection, entry) {
  const held = layersOf(selection);
  const shapes = (values) => values.map((value) => layers[value].shape).join(", ");
  const from = shapes(selection.inputs ?? readsOf(selection));
  const to = shapes(resultsOf(selection)) || held.at(-1).shape;
  const isTraining = held.every((layer) => layer.trainOnly);
  const share = (key, format) => {
    const own = sum(held.map((layer) => counted(layer, key)));
    const hasTotal = data.isSound && !isBound(evaluated(layers), key);
    const part = hasTotal ? ` (${((100 * own) / total(key)).toFixed(1)}%)` : "";
    const inTraining = isTraining && sumLabel(held, key, format);
    const label = countedLabel(held, key, format);
    return label ? label + part : inTraining && `${inTraining}, in training only`;
  };
  const weights = Object.entries(selection.weights ?? {}).map(([key, shape]) => [
    key.startsWith(`${selection.path}.`) ? key.slice(selection.path.length + 1) : key,
    shape,
  ]);
  const uses = entry?.targets ?? [];
  const pairs = [
    ["Use", uses.length > 1 && `${uses.indexOf(selection) + 1} of ${exact(uses.length)}`],
    ["Parameters", share("params", exact)],
    ["MACs", share("macs", exact)],
    ["Not counted", [...new Set(held.flatMap((layer) => layer.uncounted ?? []))].join(", ")],
    ["Activations", share("memory", bytes)],
    ["Receptive field", held.at(-1).field?.join("×")],
    ["Layers", held.length > 1 && exact(held.length)],
    ...weights,
  ];
  const kind = selection.type ?? `${selection.title} ${selection.times}`;
  const flow = html("div", {}, from ? `${from} → ${to}` : to);
  byId("details").replaceChildren(
    html(
      "div",
      {},
      html("h3", {}, selection.path),
      html("p", { class: "swatch", family: selection.family }, kind),
      html("div", { class: "formula" }, flow, (selection.formulas ?? []).map(drawFormula)),
    ),
    html("dl", {}, facts(pairs.filter(([, value]) => value))),
  );
  byId("details").scrollTop = 0;
}
