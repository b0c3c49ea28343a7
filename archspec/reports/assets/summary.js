// The title, the totals, the legend, and the spec's errors and warnings.

const facts = (pairs) => pairs.map(([name, value]) => [html("dt", {}, breakable(name)), html("dd", {}, value)]);

function drawSummary() {
  filled(byId("title"), {}, breakable(data.name));
  if (data.settings) byId("title").append(" ", html("small", {}, data.settings));
  byId("description").append(data.description);
  const families = new Set(layers.slice(inputCount).map((layer) => layer.family));
  if (parts.some((part) => part.parts.length)) families.add("block");
  for (const family of families) byId("legend").append(html("li", { class: "swatch", family }, family));
  filled(byId("problems"), {}, data.problems.map(drawProblem)).hidden = !data.problems.length;
  if (data.unchecked) {
    byId("problems").append(html("div", { class: "problem note" }, html("strong", {}, "note: "), data.unchecked.note));
  }
  if (!data.isSound) return;
  const totals = [
    ["Parameters", exact(total("params"))],
    ["MACs", countedLabel(layers, "macs", short) || "0"],
    ["Activations", bytes(total("memory"))],
    ["Layers", exact(layers.length - inputCount)],
  ];
  filled(byId("totals"), {}, facts(totals).map((pair) => html("div", {}, pair)));
}

/** Messages put code between backticks. */
const withCode = (text) => text.split("`").map((piece, n) => (n % 2 ? html("code", {}, piece) : piece));

function drawProblem({ severity, code, message, place, where, notes, fixes }) {
  const onclick = () => showLine(place);
  const drawFix = ({ title, lines }) => [
    html("p", { class: "fix" }, html("b", {}, "fix: "), withCode(title)),
    lines.map(([number, text]) => html("pre", {}, `${number} | ${text}`)),
  ];
  return html(
    "div",
    { class: `problem ${severity}` },
    html("p", {}, html("strong", {}, `${severity}[${code}]: `), withCode(message)),
    html("button", { class: "link", onclick }, where),
    notes.map((note) => html("p", { class: "note" }, withCode(note))),
    fixes.map(drawFix),
  );
}
