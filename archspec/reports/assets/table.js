// The table of layers, which sorts and searches.

const typeOf = (layer) => layer.type + (layer.trainOnly ? " (training)" : "");
const amount = (key, format) => ({
  key,
  format,
  value: (layer) => counted(layer, key),
  text: (layer) => countedLabel([layer], key, format),
});
/** A click sorts numbers from the largest and words from A. The first column is the network's order. */
const columns = [
  { title: "Layer", value: (layer) => layer.first, text: (layer) => layer.path, rises: true },
  { title: "Type", value: typeOf, text: typeOf, rises: true },
  { title: "Output", value: (layer) => layer.memory ?? 0, text: (layer) => layer.shape },
  { title: "Params", ...amount("params", exact) },
  { title: "MACs", ...amount("macs", short) },
  { title: "Field", value: fieldSize, text: fieldLabel },
  { title: "Memory", ...amount("memory", bytes) },
];
/** `listed` are the layers that the search finds, in the order in which they are shown. */
const table = { column: columns[0], rises: true, listed: [] };

/** Blocks have rows too, which are listed when the search names their type. */
const blocks = data.blocks.map((block) => {
  const held = layersOf(block);
  const sums = ["params", "macs", "memory"].map((key) => [key, sum(held.map((layer) => counted(layer, key)))]);
  const { shape, field, isWhole, trackedUpTo } = held.at(-1);
  const uncounted = held.flatMap((layer) => layer.uncounted ?? []);
  return { ...block, ...Object.fromEntries(sums), shape, field, isWhole, trackedUpTo, uncounted, family: "block" };
});

function chooseRow(item) {
  if (item) choose(item.family === "block" ? selectionOf(item.first, item.last) : item);
}

function rowOf(item) {
  return (item.row ??= html(
    "tr",
    { class: item.family, family: item.family, tabindex: -1, onclick: () => chooseRow(item) },
    html("td", { class: "swatch", "data-type": typeOf(item) }, breakable(item.path)),
    columns.slice(1).map((column) => html("td", {}, breakable(column.text(item)))),
  ));
}

function drawTable() {
  for (const column of columns) {
    column.heading = html("th", {}, html("button", { onclick: () => sortBy(column) }, column.title));
    byId("columns").append(column.heading);
  }
  const step = (by) => (event) => {
    const layer = table.listed[table.listed.findIndex((each) => each.row === event.target) + by];
    chooseRow(layer);
    layer?.row.focus({ preventScroll: true });
  };
  byId("rows").onkeydown = onKeys({ ArrowUp: step(-1), ArrowDown: step(1), Enter: step(0) });
  byId("search").oninput = listRows;
  byId("search").onkeydown = (event) => {
    if (event.key === "Enter") chooseRow(table.listed[0]);
  };
  listRows();
}

function sortBy(column) {
  table.rises = column === table.column ? !table.rises : Boolean(column.rises);
  table.column = column;
  listRows();
}

function listRows() {
  const words = byId("search").value.toLowerCase().replaceAll("×", "x").split(/\s+/);
  const isFound = (layer) => {
    const text = `${layer.path} ${typeOf(layer)} ${layer.shape}`.toLowerCase().replaceAll("×", "x");
    return words.every((word) => text.includes(word));
  };
  const { value, heading } = table.column;
  const order = (a, b) => (value(a) > value(b)) - (value(a) < value(b));
  const isNamed = (block) => words.some((word) => word && block.type.toLowerCase().includes(word));
  const [foundBlocks, foundLayers] = [blocks.filter(isNamed).filter(isFound), layers.filter(isFound)];
  table.listed = [...foundBlocks, ...foundLayers].sort((a, b) => (table.rises ? order(a, b) : order(b, a)));
  for (const column of columns) column.heading.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", table.rises ? "ascending" : "descending");
  const covered = [...new Set(table.listed.flatMap(layersOf))];
  const isAll = foundLayers.length === layers.length;
  const inBlocks = foundBlocks.length ? `${exact(foundBlocks.length)} block${foundBlocks.length > 1 ? "s" : ""}, ` : "";
  byId("found").textContent = isAll ? "" : `${inBlocks}${exact(covered.length)} of ${exact(layers.length)}`;
  byId("rows").replaceChildren();
  filled(byId("rows"), {}, table.listed.map(rowOf));
  if (data.isSound) drawSums(isAll ? "Total" : "Found", covered);
  if (selected) markTable(selected);
  makeTabStop(byId("rows"), table.listed[0]?.row);
  byId("layers").scrollTop = 0;
}

/** The sums of these layers, and under them what training adds. */
function drawSums(title, covered) {
  const row = (name, label) => {
    const cells = columns.slice(1).map(({ key, format }) => html("td", {}, key ? label(key, format) : ""));
    return html("tr", {}, html("td", {}, name), cells);
  };
  byId("sums").replaceChildren(row(title, (key, format) => countedLabel(covered, key, format)));
  const further = covered.filter((layer) => layer.trainOnly);
  if (!further.length) return;
  const more = (key, format) => (key === "params" ? "" : sumLabel(further, key, format));
  byId("sums").append(row("More in training", more));
}

function markTable(selection) {
  const isSame = (item) => item.first === selection.first && item.last === selection.last;
  const rows = [...blocks.filter(isSame), ...layersOf(selection)].map(rowOf);
  mark(byId("rows"), "chosen", rows);
  const first = rows.find((row) => row.isConnected);
  makeTabStop(byId("rows"), first);
  return first;
}
