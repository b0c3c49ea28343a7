// Draws the diagram, and opens, closes and marks its parts.

const MARGIN = 14;
const LEGIBLE_SCALE = 0.9;
const LARGEST_FIT = 2;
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
  diagram.scale = diagram.zoom ?? clamp(room / width, LEGIBLE_SCALE, 1);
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
    tabindex: -1,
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
  const labels = [...shown.flatMap((each) => shapesBelow(each, wires)), ...cells.flatMap((each) => labelOnLane(each, cells))];
  return [...drawn, ...drawWires(wires), ...labels];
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

/** Closes levels, the deepest first, until no input or output lies beside the pane. */
function closeUntilEndsFit() {
  const { right } = byId("canvas").getBoundingClientRect();
  const isCutOff = (end) => end.getBoundingClientRect().right > right;
  const depthOf = (part) => (part.open ? lineage(part).length : 0);
  for (let depth = largest(parts.map(depthOf)); depth > 0; depth--) {
    if (![...byId("diagram").querySelectorAll(".terminal")].some(isCutOff)) return;
    for (const part of parts) part.open &&= depthOf(part) < depth;
    drawDiagram();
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
  makeTabStop(root, handleOf(elements[0]));
  markWires(selection);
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
  diagram.zoom = clamp(scale, 0.01, 4);
  drawDiagram();
  const after = byId("diagram").getBoundingClientRect();
  const growth = after.width / before.width;
  canvas.scrollBy(after.x + (x - before.x) * growth - x, after.y + (y - before.y) * growth - y);
  const element = markDiagram(selected);
  if (isInSight) bringIntoView(canvas, element);
}

/** Shows the whole of an open block that is selected, or else the whole network. */
function fit() {
  const [canvas, isFrame] = [byId("canvas"), Boolean(selected.open)];
  const { width, height } = (isFrame ? elementsOf(selected)[0] : byId("diagram")).getBoundingClientRect();
  const growth = Math.min((canvas.offsetWidth - 16) / width, (canvas.clientHeight - 16) / height);
  zoomTo(Math.min(diagram.scale * growth, LARGEST_FIT));
  if (isFrame) bringIntoView(canvas, markDiagram(selected));
}

/** Makes a change and redraws. The selection stays where it is, or else what is amid the pane. */
function redrawInPlace(change) {
  const canvas = byId("canvas");
  const pane = canvas.getBoundingClientRect();
  const topOf = (subject) => elementsOf(subject)[0].getBoundingClientRect().top - canvas.getBoundingClientRect().top;
  const distance = (subject) => Math.abs(topOf(subject) - pane.height / 2);
  const nearest = () => {
    const distances = [...diagram.elements.keys()].map((subject) => [distance(subject), subject]);
    return distances.reduce((a, b) => (b[0] < a[0] ? b : a))[1];
  };
  const anchor = distance(selected) < pane.height / 2 ? selected : nearest();
  const before = topOf(anchor);
  change();
  drawDiagram();
  canvas.scrollTop += topOf(anchor) - before;
  markDiagram(selected);
}
