// Draws the diagram, and opens, closes and marks its parts.

const MARGIN = 14;
const LEGIBLE_SCALE = 0.9;
const MOST_OPENED = 1500;
/** Without a `zoom`, the diagram is as wide as its pane, as far as it stays legible. */
const diagram = { zoom: null, scale: 1, elements: new Map(), wires: [] };

function drawDiagram() {
  const focused = [...diagram.elements].find(([, each]) => handleOf(each) === document.activeElement);
  diagram.elements.clear();
  diagram.wires = [];
  const room = byId("canvas").offsetWidth - 12;
  const plan = layOutNetwork(room / LEGIBLE_SCALE - 2 * MARGIN);
  const [width, height] = [plan.left + plan.right + 2 * MARGIN, plan.height + 2 * MARGIN];
  diagram.fittingScale = Math.min(1, room / width);
  diagram.scale = diagram.zoom ?? Math.max(LEGIBLE_SCALE, diagram.fittingScale);
  const attributes = {
    viewBox: `${-plan.left - MARGIN} ${-MARGIN} ${width} ${height}`,
    width: width * diagram.scale,
    height: height * diagram.scale,
  };
  const drawn = filled(document.createDocumentFragment(), {}, drawPlan(plan));
  filled(byId("diagram"), attributes, []).replaceChildren(drawn);
  if (focused) focusOn(focused[0]);
}

/** What takes the focus for a box or a frame. */
const handleOf = (element) => element?.querySelector(":scope > .head") ?? element;
const focusOn = (subject) => handleOf(diagram.elements.get(subject))?.focus({ preventScroll: true });

/** The attributes that let the mouse and the keyboard work a part or an input. */
function controls(subject) {
  if (!subject) return {};
  const isGroup = subject.parts?.length > 0;
  const visit = (other) => {
    if (!other?.path) return;
    choose(other.parts?.length ? other : layers[other.first]);
    focusOn(other);
  };
  const step = (by) => () => {
    const shown = [...layers.slice(0, inputCount), ...parts.filter((x) => diagram.elements.has(x))];
    visit(shown[shown.indexOf(subject) + by]);
  };
  const activate = () => (isGroup ? toggle(subject) : visit(subject));
  return {
    role: "button",
    tabindex: 0,
    "aria-label": `${subject.path}, ${subject.title ?? subject.type}`,
    ...(isGroup && { "aria-expanded": subject.open }),
    onclick: activate,
    onkeydown: onKeys({
      Enter: activate,
      ArrowUp: step(-1),
      ArrowDown: step(1),
      ArrowRight: isGroup && !subject.open ? activate : step(1),
      ArrowLeft: subject.open ? activate : () => visit(subject.parent),
    }),
  };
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

function drawBox({ caption, titles, lines, part, layer, left, height }) {
  const outline = { x: -left, width: 2 * left, height, rx: caption.terminal ? 13 : 7 };
  const centred = (line) => ({ y: 18 + LINE * line, "text-anchor": "middle" });
  const kind = caption.terminal ? "terminal" : caption.family;
  return svg(
    "g",
    { class: `box ${kind}`, family: caption.family, ...controls(part ?? layer) },
    caption.times ? svg("rect", { ...outline, transform: "translate(4 -4)", opacity: 0.55 }) : [],
    svg("rect", outline),
    titles.map((title, line) => {
      const ending = line === titles.length - 1 ? drawTimes(caption) : " ";
      return svg("text", { ...centred(line), class: "title" }, title, ending);
    }),
    lines.map((text, line) => svg("text", centred(titles.length + line), text)),
    part?.parts.length ? svg("path", { class: "sign", d: `M${7 - left} 13.5h8m-4 -4v8` }) : [],
  );
}

function drawFrame({ part, inner, left, right, height }) {
  const outline = { x: -left, width: left + right, rx: 10 };
  const head = svg(
    "g",
    { class: "head", ...controls(part) },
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
  if (!box.caption || !box.after.length || spacing.hasShapesInside) return [];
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

/** Opens or closes a group, which stays under the pointer unless it would be cut off there. */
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

/** The boxes and frames that show the selection: itself, its pieces, or what hides it. */
function elementsOf(selection) {
  const own = selection.box ?? selection;
  const shown = (own.pieces ?? [own]).map((piece) =>
    [piece, ...lineage(piece).reverse()].find((each) => diagram.elements.has(each)),
  );
  return shown.map((each) => diagram.elements.get(each));
}

function markDiagram(selection) {
  const root = byId("diagram");
  const elements = elementsOf(selection);
  mark(root, "chosen", elements);
  const reads = new Set(readsOf(selection.box ?? selection));
  mark(root, "lit", diagram.wires.flatMap((wire) => (reads.has(wire.value) ? wire.elements : [])));
  return elements[0];
}

/** Redraws at another scale, around the selection if that is in sight, else around the middle. */
function zoomTo(scale) {
  const canvas = byId("canvas");
  const pane = canvas.getBoundingClientRect();
  const before = byId("diagram").getBoundingClientRect();
  const chosen = elementsOf(selected)[0].getBoundingClientRect();
  const isInSight = chosen.bottom > pane.top && chosen.top < pane.bottom;
  const around = isInSight ? chosen : pane;
  const x = clamp(around.x + around.width / 2, pane.left, pane.right);
  const y = clamp(around.y + around.height / 2, pane.top, pane.bottom);
  diagram.zoom = clamp(scale, 0.05, 4);
  drawDiagram();
  const after = byId("diagram").getBoundingClientRect();
  const growth = after.width / before.width;
  canvas.scrollBy(after.x + (x - before.x) * growth - x, after.y + (y - before.y) * growth - y);
  const element = markDiagram(selected);
  if (isInSight) bringIntoView(canvas, element);
}

/** Shows the diagram's whole width, and the whole of the selection. */
function fit() {
  const height = elementsOf(selected)[0].getBoundingClientRect().height / diagram.scale;
  zoomTo(Math.min(diagram.fittingScale, (byId("canvas").clientHeight - 16) / height));
  bringIntoView(byId("canvas"), markDiagram(selected));
}
