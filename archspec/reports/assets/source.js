// The spec's files. Each written layer, an entry, leads to its uses in the network, one by one.

const TOKENS = /((?<!\S)#.*)|(\$\w+)|(\b\w+(?=:(?:\s|$)))|(\b\d[\d.]*\b)/g;
const TOKEN_CLASSES = ["comment", "variable", "key", "number"];

function coloured(text) {
  // Splitting gives plain text, then one piece for each group of the pattern, and so on.
  return text.split(TOKENS).flatMap((piece, index) => {
    const kind = TOKEN_CLASSES[(index % (TOKEN_CLASSES.length + 1)) - 1];
    return !piece ? [] : kind ? html("span", { class: kind }, piece) : piece;
  });
}

const linesAt = ([file, first, last]) => data.files[file].elements.slice(first - 1, last);

function drawSource() {
  for (const file of data.files) {
    file.elements = file.lines.map(drawLine);
    byId("source").append(html("div", {}, html("h3", {}, file.name), file.elements));
  }
  for (const { place, severity } of data.problems) if (place) linesAt(place)[0]?.classList.add(severity);
  for (const place of data.unchecked?.places ?? []) linesAt(place)[0].classList.add("unchecked");
  const linked = [...byId("source").querySelectorAll(".linked")];
  const step = (by) => (event) => {
    const line = linked[linked.indexOf(event.target) + by];
    makeTabStop(byId("source"), line);
    line?.focus();
  };
  byId("source").onkeydown = onKeys({ ArrowUp: step(-1), ArrowDown: step(1) });
  makeTabStop(byId("source"), linked[0]);
}

function drawLine(pieces, index) {
  const text = pieces.map(([piece]) => piece).join("");
  const style = `--hang: ${Math.min(text.search(/\S|$/) + 4, 24)}ch`;
  const entries = pieces.map(([, number]) => data.entries[number]);
  // The line stands for the first entry that starts on it. Any others there stand for themselves.
  const starts = entries.filter((entry) => entry?.place[1] === index + 1);
  const main = starts[0] ?? entries.find(Boolean);
  const spans = pieces.map(([piece], n) => {
    const isOther = entries[n] !== main && starts.includes(entries[n]);
    return html("span", isOther ? { onclick: nextUse(entries[n]) } : {}, coloured(piece));
  });
  const line = html("div", { class: "line", "data-line": index + 1, style }, spans);
  if (!main) return line;
  const onclick = nextUse(main);
  const link = { class: "line linked", role: "button", tabindex: -1 };
  return filled(line, { ...link, onclick, onkeydown: onKeys({ Enter: onclick }) }, []);
}

const nextUse = (entry) => (event) => {
  event.stopPropagation();
  if (!entry.targets) entry.targets = entry.uses.map(([first, last]) => selectionOf(first, last));
  const next = (entry.targets.indexOf(selected) + 1) % entry.targets.length;
  choose(entry.targets[next], { entry });
};

/** The layer or the part that covers just these layers, or else a stretch of several parts. */
function selectionOf(first, last) {
  const head = layers[first];
  if (first === last || holds(head.box, last)) return head;
  const around = lineage(head.box);
  const whole = around.find((part) => part.first === first && part.last === last);
  if (whole) return whole;
  const parent = around.findLast((part) => holds(part, last)) ?? network;
  const pieces = parent.parts.filter((part) => part.last >= first && part.first <= last);
  const path = `${head.path} – ${layers[last].path}`;
  return { first, last, parent, pieces, path, title: "layers", times: "", family: "block", places: [] };
}

/** Marks where the selection is written, or the `entry` that led to it, and the calls on the way. */
function markSource(selection, entry) {
  const places = [...lineage(selection.box ?? selection), selection].flatMap((each) => each.places);
  const place = entry?.place ?? places.at(-1);
  const lines = place ? linesAt(place) : [];
  mark(byId("source"), "caller", places.map((each) => linesAt(each)[0]));
  mark(byId("source"), "chosen", lines);
  if (!entry) makeTabStop(byId("source"), lines[0]);
  return lines[0];
}

function showLine(place) {
  if (!place) return;
  mark(byId("source"), "chosen", linesAt(place));
  linesAt(place)[0]?.scrollIntoView({ block: "center" });
}
