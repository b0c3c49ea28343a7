// The diagram's wires, each for one value or, between two boxes, for all that pass; and their labels.

const MOST_SHAPES = 4;

/** What a value is called after: the outermost block that gives only it, or else its layer. */
function sourceOf(value) {
  const layer = layers[value];
  const isSource = (part) => part.last === value && part.places.length && resultsOf(part).length === 1;
  const isStretch = (part) => part.path.includes("–");
  return (layer.source ??= lineage(layer.box).find((part) => !isStretch(part) && isSource(part)) ?? layer);
}

const valueLabel = (value) => `${sourceOf(value).path} ${layers[value].shape}`;

/** The lines that tell what a box gives: one shape, or several. */
function shapeLines(values) {
  const shapes = values.map((value) => layers[value].shape);
  if (shapes.length <= MOST_SHAPES) return shapes;
  const kinds = [...new Set(shapes)];
  const lines = kinds.map((kind) => {
    const count = shapes.filter((shape) => shape === kind).length;
    return count > 1 ? `${count} of ${kind}` : kind;
  });
  const isLong = lines.length > 2 * MOST_SHAPES;
  return isLong ? [...lines.slice(0, MOST_SHAPES), `… ${shapes.length} in all`] : lines;
}

/** Where a wire meets a cell: at an open group's port, or on a box's edge, towards its other end. */
function portOf(each, ports, value, other) {
  if (ports) return each.x + ports.get(value);
  const room = Math.max(each.left - 16, 0);
  return each.x + clamp((other - each.x) * 0.3, -room, room);
}

function endsOf({ from, to, value }) {
  const x0 = portOf(from, from.exits, value, to.x + (to.entries?.get(value) ?? 0));
  return [x0, portOf(to, to.entries, value, from.x + (from.exits?.get(value) ?? 0))];
}

/** Wires that would lie on one path are drawn as one, which is thick. */
function drawWires(wires) {
  const paths = new Map();
  for (const wire of wires) {
    const key = [wire.from.row, wire.from.x, wire.to.x, ...endsOf(wire)].join();
    if (!paths.has(key)) paths.set(key, { ...wire, values: [] });
    paths.get(key).values.push(wire.value);
  }
  return [...paths.values()].map(drawWire);
}

function drawWire(wire) {
  const { from, to, values } = wire;
  const [x0, x1] = endsOf(wire);
  const top = from.weight ? from.y + from.height : from.y;
  const end = to.caption ? to.y - 6 : to.y;
  const middle = (from.floor + end) / 2;
  const d = `M${x0} ${top}V${from.floor}C${x0} ${middle} ${x1} ${middle} ${x1} ${end}`;
  const onclick = () => (values.length > 1 ? choose(from.part, { staysClosed: true }) : chooseValue(values[0]));
  const element = svg(
    "g",
    { class: values.length > 1 ? "wire thick" : "wire", onclick },
    svg("title", {}, values.map(valueLabel).join("\n")),
    svg("path", { class: "hit", d }),
    svg("path", { class: "path", d }),
    to.caption ? svg("path", { class: "tip", d: `M${x1 - 3.5} ${end - 1}h7l-3.5 7z` }) : [],
  );
  diagram.wires.push({ values, element });
  return element;
}

/** A box's results, on the side of its first wire that no wire bends towards. */
function shapesBelow(box, wires) {
  if (!box.caption || !box.after.length || box.hasShapesInside) return [];
  const next = box.after.find((each) => each.x === box.x) ?? box.after[0];
  const wire = wires.find((each) => each.from === box && each.to === next);
  const neighbours = [...box.after, ...(next.x === box.x ? next.before : [])];
  const goesLeft = neighbours.some((each) => each.x > box.x) && box.after.every((c) => c.x >= box.x);
  const x = endsOf(wire)[0] + (goesLeft ? -7 : 7);
  const place = { x, y: box.y + box.height + 13, "text-anchor": goesLeft ? "end" : "start" };
  return svg("text", { class: "shape", ...place }, layers[wire.value].shape);
}

/** A skip has its name written along it, and its shape if there is room. A block's one input has none. */
function labelOnLane(each, cells) {
  const chain = each.lane;
  if (!chain || each !== chain[1]) return [];
  const isEntry = (cell) => !cell.weight && cell.gives.length;
  if (isEntry(chain[0]) && cells.filter(isEntry).length < 2) return [];
  const [top, bottom] = [each.y, chain.at(-1).floor];
  const name = sourceOf(chain.value).path;
  const names = name.split(".").map((_, n, all) => (n ? "…" : "") + all.slice(n).join("."));
  const text = [valueLabel(chain.value), ...names].find((label) => textWidth(label) <= bottom - top + 30);
  const transform = `translate(${each.x + 4} ${(top + bottom) / 2}) rotate(90)`;
  const label = { class: "shape name", transform, "text-anchor": "middle" };
  return text ? svg("text", { ...label, onclick: () => chooseValue(chain.value) }, text) : [];
}

/** Lights the wires that the selection reads, and those that it gives. */
function markWires(selection) {
  const own = selection.box ?? selection;
  const carrying = (values) =>
    diagram.wires.filter((wire) => wire.values.some((x) => values.includes(x))).map((wire) => wire.element);
  mark(byId("diagram"), "read", carrying(readsOf(own)));
  mark(byId("diagram"), "given", carrying(resultsOf(own)));
}
