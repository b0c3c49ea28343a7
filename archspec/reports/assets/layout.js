// Places the diagram anew whenever a block opens or closes, which a layout made in advance can't do.
//
// Each open group is laid out on its own, innermost first. Its cells stand in rows, and along
// straight tracks; a value that passes a row by has a cell of no width there. Positions are
// relative to the top of the group's main track, so that this runs straight through every level.

const ROW_GAP = 34;
const HEAD = 26;
const LINE = 14;
/**
 * Ever narrower boxes and gaps, so that branches side by side can fit at a legible size. One that
 * `isPacked` gives up straight tracks: it centres each group, and puts all outputs in the last row.
 */
const SPACINGS = [
  { least: 184, text: 260, inset: 12, gap: 20 },
  { least: 116, text: 130, inset: 9, gap: 14 },
  { least: 80, text: 76, inset: 6, gap: 10, hasShapesInside: true },
  { least: 80, text: 76, inset: 6, gap: 14, hasShapesInside: true, isPacked: true },
];
let spacing;

const ruler = document.createElement("canvas").getContext("2d");
const typeface = getComputedStyle(document.body).fontFamily;

function textWidth(text, bold = false) {
  ruler.font = `${bold ? "650 12.5px" : "11px"} ${typeface}`;
  return ruler.measureText(text).width;
}

/** For each value, the last layer that reads it. */
const lastUse = layers.map(() => -1);
for (const layer of layers) for (const value of layer.inputs) lastUse[value] = layer.first;
for (const output of data.outputs) lastUse[output.value] = Infinity;

function readsOf(part) {
  const values = layersOf(part).flatMap((layer) => layer.inputs);
  return [...new Set(values.filter((value) => value < part.first))];
}

function resultsOf(part) {
  const values = layersOf(part).map((layer) => layer.first);
  return values.filter((value) => lastUse[value] > part.last);
}

function cell(fields) {
  const blank = { left: 0, right: 0, height: 0, weight: 0, reads: [], gives: [] };
  return { ...blank, before: [], after: [], ...fields };
}

/** Joins words into lines that keep to the spacing's width. */
function wrapped(words, joint, bold) {
  const lines = [];
  for (const word of words) {
    const longer = lines.length && `${lines.at(-1)}${joint}${word}`;
    if (longer && textWidth(longer, bold) <= spacing.text) lines[lines.length - 1] = longer;
    else lines.push(word);
  }
  return lines;
}

function boxCell(caption, fields) {
  const titles = wrapped(caption.title.split(" "), " ", true);
  const hasShapesInside = spacing.hasShapesInside || fields.gives?.length > 1;
  const shapes = hasShapesInside ? shapeLines(fields.gives ?? []) : [];
  const lines = [...wrapped(caption.facts, " · ", false), ...shapes];
  const extra = textWidth(` ${caption.times ?? ""}`, true) + (caption.parts?.length ? 28 : 0);
  const widths = [...titles.map((x) => textWidth(x, true) + extra), ...lines.map((x) => textWidth(x))];
  const least = caption.family === "merge" || caption.terminal ? 80 : spacing.least;
  const half = Math.max(least, largest(widths) + 2 * spacing.inset) / 2;
  const height = 13 + LINE * (titles.length + lines.length);
  return cell({ caption, titles, lines, hasShapesInside, left: half, right: half, height, weight: 1, ...fields });
}

function partCell(part) {
  const weight = part.last - part.first + 1;
  const fields = { part, weight, reads: readsOf(part), gives: resultsOf(part) };
  if (!part.open) return boxCell(part, fields);
  // The latest value that its first part reads comes first, and so starts the main track.
  const latest = fields.reads.toSorted((a, b) => b - a);
  const early = readsOf(part.parts[0]);
  const entering = [...new Set([...latest.filter((value) => early.includes(value)), ...latest])];
  const entries = entering.map((value) => cell({ gives: [value], height: HEAD - 14 }));
  if (!entries.length) entries.push(cell({ height: HEAD - 14 })); // Room for the heading.
  const exits = fields.gives.map((value) => cell({ reads: [value], isLast: true }));
  const inner = arrange([...entries, ...part.parts.map(partCell), ...exits]);
  if (spacing.isPacked) centre(inner);
  // The heading stands to the left and to the right of all that enters.
  const xs = entries.map((entry) => entry.x);
  const label = textWidth(part.label, true) + 42 - Math.min(...xs);
  const kind = textWidth(`${part.title} ${part.times}`, true) + 20 + Math.max(...xs);
  return cell({
    ...fields,
    inner,
    left: Math.max(inner.left + spacing.inset, label),
    right: Math.max(inner.right + spacing.inset, kind),
    height: inner.height + (exits.length ? 0 : spacing.inset),
    entries: new Map(entries.map((entry) => [entry.gives[0], entry.x])),
    exits: new Map(exits.map((exit) => [exit.reads[0], exit.x])),
  });
}

function centre(plan) {
  const half = (plan.left + plan.right) / 2;
  for (const each of plan.cells) each.x += plan.left - half;
  plan.left = plan.right = half;
}

/** The roomiest plan that is at most `room` wide, or else the narrowest. */
function layOutNetwork(room) {
  let best;
  for (spacing of SPACINGS) {
    const plan = planNetwork();
    if (!best || plan.left + plan.right < best.left + best.right) best = plan;
    if (best.left + best.right <= room) break;
  }
  return best;
}

function planNetwork() {
  const terminal = (title, facts) => ({ title, facts, family: "input", terminal: true });
  const inputs = layers
    .slice(0, inputCount)
    .map((layer) => boxCell(terminal(layer.path, []), { layer, gives: [layer.first] }));
  const outputs = data.outputs.map(({ name, value, mode }) =>
    boxCell(terminal(name, mode ? [`in ${mode}`] : []), { reads: [value], isLast: spacing.isPacked }),
  );
  return arrange([...inputs, ...network.parts.map(partCell), ...outputs]);
}

/** Gives each cell, in the order of execution, its `x` and `y`. */
function arrange(given) {
  given.forEach((each, order) => (each.order = order));
  const { cells, wires } = connect(given);
  const rows = [];
  for (const each of cells) (rows[each.row] ??= { cells: [] }).cells.push(each);
  placeTracks(findTracks(rows), rows.length);
  for (const wire of wires) rows[wire.to.row].isBent ||= wire.from.x !== wire.to.x;
  let y = 0;
  rows.forEach((row, number) => {
    const isEdge = [row, rows[number - 1]].some((each) => each?.cells.every((c) => !c.weight));
    const isLabelled = rows[number - 1]?.cells.some((each) => each.caption);
    if (number) y += row.isBent ? ROW_GAP + 10 : isLabelled ? ROW_GAP - 6 : isEdge ? 14 : 18;
    row.top = y;
    y = row.bottom = y + largest(row.cells.map((each) => each.height));
    for (const each of row.cells) Object.assign(each, { y: row.top, floor: row.bottom });
  });
  const left = largest(cells.map((each) => each.left - each.x));
  const right = largest(cells.map((each) => each.right + each.x));
  return { cells, wires, left, right, height: y };
}

/** Puts each cell in the first row that it can have, and carries values down to their readers. */
function connect(given) {
  const cells = [];
  const wires = [];
  const carriers = new Map(); // By value: the cell that gives it, then one for each row below.
  const join = (from, to, value) => {
    from.after.push(to);
    to.before.push(from);
    wires.push({ from, to, value });
  };
  let lastRow = 0;
  for (const each of given) {
    const earliest = largest(each.reads.map((value) => carriers.get(value)[0].row + 1));
    // What reads nothing, such as a learned tensor, waits until its turn.
    const isSource = each.part && !each.reads.length;
    each.row = each.isLast ? lastRow + 1 : isSource ? Math.max(lastRow, 1) : earliest;
    if (!each.isLast) lastRow = Math.max(lastRow, each.row);
    for (const value of each.reads) {
      const chain = carriers.get(value);
      while (chain.at(-1).row < each.row - 1) {
        const lane = cell({ row: chain.at(-1).row + 1, lane: chain });
        join(chain.at(-1), lane, value);
        chain.push(lane);
        cells.push(lane);
      }
      join(chain[each.row - 1 - chain[0].row], each, value);
    }
    for (const value of each.gives) carriers.set(value, Object.assign([each], { value }));
    cells.push(each);
  }
  return { cells, wires };
}

/** Splits the cells into paths, each going on by the way that has the most layers. */
function findTracks(rows) {
  for (const row of rows.toReversed()) {
    for (const each of row.cells) each.ahead = each.weight + largest(each.after.map((c) => c.ahead));
  }
  const byAhead = (a, b) => b.ahead - a.ahead;
  // A skip keeps to a track of its own, even where it leads to more than its neighbour does.
  const keepsClear = (from, to) => !to.lane || from.lane || from.after.length === 1;
  const isPackedOutput = (from, to) => from.lane && to.isLast && to.caption;
  const mayFollow = (from, to) => !to.track && keepsClear(from, to) && !isPackedOutput(from, to);
  const tracks = [];
  for (const start of [rows[0].cells[0], ...rows.flatMap((row) => row.cells.toSorted(byAhead))]) {
    const track = [];
    for (let each = start; each && !each.track; ) {
      each.track = track;
      track.push(each);
      [each] = each.after.filter((next) => mayFollow(each, next)).sort(byAhead);
    }
    if (track.length) tracks.push(track);
  }
  return tracks;
}

/** The side of the main track on which another stands. Boxes side by side are in the spec's order. */
function sideOf(track, main) {
  const beside = (box) => main.find((each) => each.weight && each.row === box.row);
  const boxes = track.filter((each) => each.weight);
  const box = boxes.find(beside);
  const neighbour = [...track[0].before, ...track.at(-1).after].find((each) => each.track.side);
  const followsNeighbour = neighbour && !boxes.some((each) => each.part); // As a branch's output does.
  if (box && !followsNeighbour) return box.order < beside(box).order ? "left" : "right";
  if (neighbour) return neighbour.track.side;
  const isHead = !track.at(-1).after.length && track.at(-1).caption; // Skips are on the right.
  return isHead ? "left" : "right";
}

/** The tracks of one side from the middle outward: short ones first, so that skips nest, but boxes in order. */
function outward(tracks, side) {
  const outputAfter = (track) => track.at(-1).after.find((each) => each.isLast && each.caption);
  const orderOf = (track) => (track.find((each) => each.weight) ?? outputAfter(track))?.order;
  const own = tracks.filter((track) => track.side === side);
  const withBoxes = own.filter((track) => orderOf(track) !== undefined);
  const ordered = withBoxes.toSorted((a, b) => (side === "left" ? -1 : 1) * (orderOf(a) - orderOf(b)));
  return own.map((track) => ordered[withBoxes.indexOf(track)] ?? track);
}

/** The first track is the middle, and the others go beside it. */
function placeTracks([main, ...others], rowCount) {
  // Tracks with layers choose their sides first, then inputs and outputs, then bare skips.
  const rank = (track) => largest(track.map((each) => (each.part ? 2 : each.weight)));
  const tracks = others.toSorted((a, b) => a.length - b.length);
  for (const track of tracks.toSorted((a, b) => rank(b) - rank(a))) track.side = sideOf(track, main);
  for (const each of main) each.x = 0;
  for (const [side, inner, sign] of [["left", "right", -1], ["right", "left", 1]]) {
    const reach = new Array(rowCount).fill(0);
    for (const each of main) reach[each.row] = each[side];
    for (const track of outward(tracks, side)) {
      const offset = largest(track.map((each) => reach[each.row] + spacing.gap + each[inner]));
      for (const each of track) {
        each.x = sign * offset;
        reach[each.row] = offset + each[side];
      }
    }
  }
}
