// Draws the diagram, and opens, closes and marks its parts.

const MARGIN = 22;
const SMALLEST_FIT = 0.6;
const MOST_OPENED = 1500;
const diagram = { zoom: null, scale: 1, elements: new Map(), wires: [] };

function drawDiagram() {
  diagram.elements.clear();
  diagram.wires = [];
  const plan = layOutNetwork();
  const [width, height] = [plan.left + plan.right + 2 * MARGIN, plan.height + 2 * MARGIN];
  const room = byId("canvas").offsetWidth - 16;
  diagram.scale = diagram.zoom ?? Math.max(SMALLEST_FIT, Math.min(1, room / width));
  const attributes = {
    viewBox: `${-plan.left - MARGIN} ${-MARGIN} ${width} ${height}`,
    width: width * diagram.scale,
    height: height * diagram.scale,
  };
  byId("diagram").replaceChildren();
  filled(byId("diagram"), attributes, drawPlan(plan));
}

function drawPlan({ cells, wires }) {
  const shown = cells.filter((each) => each.weight);
  const drawn = shown.map((each) => {
    const element = each.inner ? drawFrame(each) : drawBox(each);
    element.setAttribute("transform", `translate(${each.x} ${each.y})`);
    const subject = each.part ?? each.layer;
    if (subject) {
      element.dataset.path = subject.path;
      diagram.elements.set(subject, element);
    }
    return element;
  });
  const labels = [...shown.flatMap((each) => shapeBelow(each, wires)), ...cells.flatMap(shapeOnLane)];
  return [...drawn, ...wires.flatMap(drawWire), ...labels];
}

function drawBox({ caption, part, layer, left, height }) {
  const outline = { x: -left, width: 2 * left, height, rx: caption.terminal ? 13 : 7 };
  const centred = (y) => ({ y, "text-anchor": "middle" });
  const isGroup = part?.parts.length > 0;
  const kind = caption.terminal ? "terminal" : caption.family;
  const onclick = () => (isGroup ? toggle(part) : choose(part ? layers[part.first] : layer));
  return svg(
    "g",
    { class: `box ${kind}`, family: caption.family, onclick },
    caption.times ? svg("rect", { ...outline, transform: "translate(4 -4)", opacity: 0.55 }) : [],
    svg("rect", outline),
    svg("text", { ...centred(18), class: "title" }, caption.title, drawTimes(caption)),
    caption.lines.map((line, number) => svg("text", centred(18 + LINE * (number + 1)), line)),
    isGroup ? svg("path", { class: "sign", d: `M${9 - left} 13.5h8m-4 -4v8` }) : [],
  );
}

function drawFrame({ part, inner, left, right, height }) {
  const outline = { x: -left, width: left + right, rx: 10 };
  const head = svg(
    "g",
    { class: "head", onclick: () => toggle(part) },
    svg("rect", { ...outline, height: HEAD }),
    svg("path", { class: "sign", d: `M${10 - left} 13.5h8` }),
    svg("text", { class: "title", x: 25 - left, y: 18 }, part.label),
    svg("text", { x: right - 10, y: 18, "text-anchor": "end" }, part.title, drawTimes(part)),
  );
  const backdrop = svg("rect", { ...outline, height });
  return svg("g", { class: "frame", family: part.family }, backdrop, head, drawPlan(inner));
}

const drawTimes = ({ times }) => (times ? svg("tspan", { class: "times" }, ` ${times}`) : []);

/** Where a wire meets a cell: at an open group's port, or on a box's edge, towards its other end. */
function portOf(each, ports, value, other) {
  if (ports) return each.x + ports.get(value);
  const room = Math.max(each.left - 16, 0);
  return each.x + Math.max(-room, Math.min(room, (other.x - each.x) * 0.3));
}

function drawWire({ from, to, value }) {
  const [x0, x1] = [portOf(from, from.exits, value, to), portOf(to, to.entries, value, from)];
  const top = from.weight ? from.y + from.height : from.y;
  const end = to.caption ? to.y - 6 : to.y;
  const middle = (from.floor + end) / 2;
  const d = `M${x0} ${top}V${from.floor}C${x0} ${middle} ${x1} ${middle} ${x1} ${end}`;
  const elements = [svg("path", { class: "wire", d })];
  if (to.caption) elements.push(svg("path", { class: "tip", d: `M${x1 - 3.5} ${end - 1}h7l-3.5 7z` }));
  diagram.wires.push({ value, elements });
  return elements;
}

/** A box's result, on the side of its first wire that no wire bends towards. */
function shapeBelow(box, wires) {
  if (!box.caption || !box.after.length) return [];
  const next = box.after.find((each) => each.x === box.x) ?? box.after[0];
  const { value } = wires.find((wire) => wire.from === box && wire.to === next);
  const neighbours = [...box.after, ...(next.x === box.x ? next.before : [])];
  const goesLeft = neighbours.some((each) => each.x > box.x) && box.after.every((c) => c.x >= box.x);
  const x = portOf(box, null, value, next) + (goesLeft ? -7 : 7);
  const place = { x, y: box.y + box.height + 13, "text-anchor": goesLeft ? "end" : "start" };
  return svg("text", { class: "shape", ...place }, layers[value].shape);
}

/** A long skip has its shape written along it. */
function shapeOnLane(each) {
  const chain = each.lane;
  if (!chain?.[0].weight || chain.length < 4 || each !== chain[chain.length >> 1]) return [];
  const transform = `translate(${each.x + 5} ${(each.y + each.floor) / 2}) rotate(90)`;
  return svg("text", { class: "shape", transform, "text-anchor": "middle" }, layers[chain.value].shape);
}

/** Opens or closes a group, which stays under the pointer. */
function toggle(part) {
  const place = () => diagram.elements.get(part).getBoundingClientRect().top;
  const before = place();
  part.open = !part.open;
  drawDiagram();
  byId("canvas").scrollTop += place() - before;
  choose(part);
}

function openLevel() {
  let room = MOST_OPENED - diagram.elements.size;
  for (const part of parts.filter((each) => diagram.elements.has(each) && !each.open)) {
    room -= part.parts.length;
    part.open = part.parts.length > 0 && room >= 0;
  }
}

/** Opens whatever hides the selection. */
function uncover(selection) {
  const closed = lineage((selection.box ?? selection).parent).filter((group) => !group.open);
  for (const group of closed) group.open = true;
  if (closed.length) drawDiagram();
}

function markDiagram(selection) {
  const root = byId("diagram");
  const visible = [selection, ...lineage(selection.box ?? selection).reverse()];
  const element = diagram.elements.get(visible.find((each) => diagram.elements.has(each)));
  mark(root, "chosen", [element]);
  const reads = new Set(readsOf(selection.box ?? selection));
  mark(root, "lit", diagram.wires.flatMap((wire) => (reads.has(wire.value) ? wire.elements : [])));
  return element;
}
