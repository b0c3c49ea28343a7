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
  {
    title: "Field",
    value: (layer) => largest(layer.field ?? []),
    text: (layer) => (layer.field ? extent(layer.field) : ""),
  },
  { title: "Memory", ...amount("memory", bytes) },
];
/** `listed` are the layers that the search finds, in the order in which they are shown. */
const table = { column: columns[0], rises: true, listed: [] };

/** Where room is short, a name breaks after a dot, and a shape after a sign. */
const breakable = (text) => text.split(/(?<=\.(?=\D)|×)/).map((piece, n) => [n ? html("wbr") : [], piece]);

function drawTable() {
  for (const column of columns) {
    column.heading = html("th", {}, html("button", { onclick: () => sortBy(column) }, column.title));
    byId("columns").append(column.heading);
  }
  for (const layer of layers) {
    layer.row = html(
      "tr",
      { class: layer.family, family: layer.family, tabindex: -1, onclick: () => choose(layer) },
      html("td", { class: "swatch", "data-type": typeOf(layer) }, breakable(layer.path)),
      columns.slice(1).map((column) => html("td", {}, breakable(column.text(layer)))),
    );
  }
  const step = (by) => (event) => {
    const layer = table.listed[table.listed.findIndex((each) => each.row === event.target) + by];
    choose(layer);
    layer?.row.focus({ preventScroll: true });
  };
  byId("rows").onkeydown = onKeys({ ArrowUp: step(-1), ArrowDown: step(1), Enter: step(0) });
  byId("search").oninput = listRows;
  byId("search").onkeydown = (event) => {
    if (event.key === "Enter") choose(table.listed[0]);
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
  table.listed = layers.filter(isFound).sort((a, b) => (table.rises ? order(a, b) : order(b, a)));
  for (const column of columns) column.heading.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", table.rises ? "ascending" : "descending");
  const isAll = table.listed.length === layers.length;
  byId("found").textContent = isAll ? "" : `${exact(table.listed.length)} of ${exact(layers.length)}`;
  byId("rows").replaceChildren();
  filled(byId("rows"), {}, table.listed.map((layer) => layer.row));
  if (data.isSound) drawSums(isAll ? "Total" : "Found");
  if (selected) markTable(selected);
  makeTabStop(byId("rows"), table.listed[0]?.row);
  byId("layers").scrollTop = 0;
}

/** The sums of the listed rows, and under them what training adds. */
function drawSums(title) {
  const row = (name, label) => {
    const cells = columns.slice(1).map(({ key, format }) => html("td", {}, key ? label(key, format) : ""));
    return html("tr", {}, html("td", {}, name), cells);
  };
  byId("sums").replaceChildren(row(title, (key, format) => countedLabel(table.listed, key, format)));
  const further = table.listed.filter((layer) => layer.trainOnly);
  if (!further.length) return;
  const more = (key, format) => (key === "params" ? "" : sumLabel(further, key, format));
  byId("sums").append(row("More in training", more));
}

function markTable(selection) {
  const rows = layersOf(selection).map((layer) => layer.row);
  mark(byId("rows"), "chosen", rows);
  const first = rows.find((row) => row.isConnected);
  makeTabStop(byId("rows"), first);
  return first;
}
