// What a model computed for one sample: its classes, and the selected layer's maps and values.

const { insides } = data;
const PLOT = { width: 400, height: 40 };
const rounded = (number) => `${Number(number.toPrecision(3))}`.replace("-", "−");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const rangeLabel = ([low, high]) => `${rounded(low)} to ${rounded(high)}`;

/** Signed bytes as one row of points for each curve, from −1 to 1. */
function curvesOf({ points, ranges }) {
  const values = Array.from(Int8Array.from(atob(points), (c) => c.charCodeAt(0)), (x) => x / 127);
  const length = values.length / ranges.length;
  return ranges.map((_, row) => values.slice(row * length, (row + 1) * length));
}

/** A curve fills the height from `top` on, with a faint line at 0 if it passes through that. */
function drawCurve(values, top = 0, height = PLOT.height) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const y = (value) => top + height * (high > low ? 0.92 - (0.84 * (value - low)) / (high - low) : 0.5);
  const points = values.map((value, n) => `${(PLOT.width * (n + 0.5)) / values.length},${y(value)}`);
  const zero = svg("path", { class: "zero", d: `M0 ${y(0)}h${PLOT.width}` });
  return [low <= 0 && high >= 0 ? zero : [], svg("polyline", { class: "curve", points: points.join(" ") })];
}

const plot = (height, ...children) =>
  svg("svg", { viewBox: `0 0 ${PLOT.width} ${height}`, preserveAspectRatio: "none" }, children);

/** One of the `count` pictures that stand above each other in `--sheet`. */
function drawTile(index, count, [height, width]) {
  const tile = html("div", { class: "tile" });
  tile.style.aspectRatio = `${width} / ${height}`;
  tile.style.backgroundSize = `100% ${100 * count}%`;
  tile.style.backgroundPositionY = `${(100 * index) / Math.max(count - 1, 1)}%`;
  return tile;
}

function withSheet(element, image) {
  if (image) element.style.setProperty("--sheet", `url("${image}")`);
  return element;
}

// The sample

function drawInsides() {
  document.querySelector("main").classList.add("with-insides");
  byId("sample-name").append(insides.file);
  if (insides.training !== "trained") byId("untrained").append(`The weights are ${insides.training}.`);
  const { image, points, sizes } = insides.sample;
  const stage = byId("sample");
  stage.hidden = !image && !points;
  if (image) stage.style.aspectRatio = `${sizes[1]} / ${sizes[0]}`;
  if (image) stage.style.maxWidth = `${(300 * sizes[1]) / sizes[0]}px`;
  if (!stage.hidden) {
    const input = insides.sample.cuts.slice(-2).map(({ size }) => [0, size]);
    const seen = placed(html("div", { class: "seen" }), input);
    stage.append(html("div", { id: "shown" }), seen, html("div", { id: "outline", hidden: "" }));
  }
  const buttons = insides.classes.map((each) => {
    const onclick = () => showSample(each.button.ariaPressed === "true" ? undefined : each);
    const attributes = each.image ? { onclick } : { disabled: "" };
    const label = html("span", {}, html("b", {}, each.figure), " ", each.label);
    each.button = html("button", attributes, each.image ? html("img", { src: each.image, alt: "" }) : [], label);
    each.button.style.setProperty("--share", percent(each.probability ?? 0));
    return each.button;
  });
  byId("classes").append(...buttons);
  showSample();
}

/** Shows the sample as it is, or under the heat map of one of the classes. */
function showSample(explained) {
  const { sample, classes, heatLayer, whyNoHeat } = insides;
  const image = explained?.image ?? sample.image;
  const curves = sample.points ? curvesOf(sample) : [];
  const drawn = curves.map((curve, row) => drawCurve(curve, row * PLOT.height));
  const alt = explained ? `The heat map of ${explained.label}` : insides.file;
  byId("shown")?.replaceChildren(image ? html("img", { src: image, alt }) : plot(curves.length * PLOT.height, drawn));
  for (const each of classes) each.button.setAttribute("aria-pressed", each === explained);
  const layer = layers[heatLayer];
  const link = layer && html("button", { class: "link", onclick: () => choose(layer) }, breakable(layer.path));
  const meaning = explained?.isFlat ? "No place speaks for it more than another." : "Red speaks most for it.";
  const kind = classes[0]?.probability === null ? "an output" : "a class";
  const note = explained ? ["Grad-CAM at ", link, `. ${meaning}`] : [`Choose ${kind} to see where the model finds it.`];
  byId("heat-note").replaceChildren(...(layer ? note : [`No heat map: ${whyNoHeat}.`]));
}

/** Lays `element` over these intervals of the input, which may be only a part of the sample. */
function placed(element, intervals) {
  const cuts = insides.sample.cuts.slice(-2);
  const shares = intervals.map((interval, axis) => interval.map((at) => (at + cuts[axis].start) / cuts[axis].resized));
  cover(element, shares.map((each) => each.map((share) => clamp(share, 0, 1))));
  return element;
}

/** `shares` are where it starts and ends, down and across, or only across. */
function cover(element, shares) {
  const [[top, bottom], [left, right]] = shares.length === 2 ? shares : [[0, 1], shares[0]];
  const sides = { top, left, height: bottom - top, width: right - left };
  for (const [side, share] of Object.entries(sides)) element.style[side] = `${100 * share}%`;
}

// The selected layer

/** Marks one position in every map, and outlines on the sample what it sees. */
function pointAt(layer, near) {
  const { sizes, steps, sees } = insides.layers[layer.first];
  const shown = sizes.slice(-2);
  // A volume shows its middle slice. Along a long axis, only some positions can be pointed at.
  const wanted = near.length ? [...sizes.slice(0, -2).map((size) => size >> 1), ...near] : [];
  const full = wanted.map((at, axis) => at - (at % steps[axis]));
  const position = full.slice(-2);
  insides.position = position;
  for (const cursor of byId("maps").querySelectorAll(".cursor")) {
    cover(cursor, position.map((at, axis) => [at / shown[axis], (at + 1) / shown[axis]]));
  }
  const intervals = sees?.map((along, axis) => along[along.length > 1 ? full[axis] / steps[axis] : 0]);
  if (byId("outline")) byId("outline").hidden = !intervals;
  if (byId("outline") && intervals) placed(byId("outline"), intervals.slice(-2));
  const who = position.length ? `Position ${full.join(", ")}` : "Each value";
  const names = [["steps"], ["rows", "columns"], ["slices", "rows", "columns"]][intervals?.length - 1];
  const ranges = intervals?.map(([start, end], axis) => `${names?.[axis] ?? "positions"} ${start} to ${end - 1}`);
  const isEmpty = intervals?.some(([start, end]) => start === end);
  const what = layer.isWhole ? "the whole input" : isEmpty ? "only padding" : `${ranges?.join(" and ")} of the input`;
  const besides = layer.hasStatistics && !layer.isWhole ? ", besides statistics of all of it" : "";
  const unknown = layer.trackedUpTo ? `Receptive fields are ${fieldOf(layer)}.` : "";
  byId("reading").textContent = intervals ? `${who} sees ${what}${besides}.` : unknown;
}

function drawMaps(layer, { sheet, sizes, steps }) {
  const shown = sheet.kind === "features" ? [] : sizes.slice(-2);
  const curves = sheet.points ? curvesOf(sheet) : [];
  const onpointermove = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const shares = [(event.clientY - box.top) / box.height, (event.clientX - box.left) / box.width];
    const at = (size, axis) => clamp(Math.floor(size * shares.at(axis - shown.length)), 0, size - 1);
    pointAt(layer, shown.map(at));
  };
  const step = (axis, by) => () =>
    pointAt(layer, insides.position.map((at, n) => (n === shown.length + axis ? clamp(at + by * steps.at(axis), 0, shown[n] - 1) : at)));
  const items = sheet.ranges.map((range, index) => {
    const drawn = sheet.image
      ? drawTile(index, sheet.ranges.length, shown)
      : html("div", { class: "strip" }, plot(PLOT.height, drawCurve(curves[index])));
    filled(drawn, { onpointermove, onpointerdown: onpointermove }, shown.length ? [html("i", { class: "cursor" })] : []);
    const name = sheet.channels ? html("b", {}, `${sheet.channels[index]}`) : [];
    return html("div", {}, drawn, html("small", {}, name, " ", rangeLabel(range)));
  });
  const onkeydown = onKeys({
    ArrowUp: step(-2, -1),
    ArrowDown: step(-2, 1),
    ArrowLeft: step(-1, -1),
    ArrowRight: step(-1, 1),
  });
  const label = "Feature maps; the arrows move the position whose receptive field is outlined";
  const attributes = { id: "maps", class: sheet.kind, tabindex: 0, role: "group", "aria-label": label, onkeydown };
  return withSheet(html("div", attributes, items), sheet.image);
}

function mapsCaption({ sheet, sizes, channelCount }) {
  if (sheet.kind === "features") return `${exact(channelCount)} in their order.`;
  const count = sheet.channels.length;
  const which = count < channelCount ? `The ${count} of ${exact(channelCount)} channels that vary most` : "All channels";
  const slice = sizes.length > 2 ? ", in the middle slice" : "";
  return `${which}${slice}, each on a scale of its own.${sheet.image ? " Orange is positive, black 0, blue negative." : ""}`;
}

function drawHistogram({ range, counts, zeros, notFinite, count }) {
  const [peak, width] = [largest(counts) || 1, PLOT.width / counts.length];
  const bars = counts.map((n, bin) => {
    const height = n && Math.max((PLOT.height * n) / peak, 0.7);
    return `M${bin * width} ${PLOT.height}v${-height}h${0.85 * width}v${height}z`;
  });
  const notes = [zeros && `${percent(zeros / count)} are 0, and not drawn`, notFinite && `${exact(notFinite)} aren't finite`];
  const labels = [rounded(range[0]), notes.filter(Boolean).join("; "), rounded(range[1])];
  const axis = html("small", {}, labels.map((label) => html("span", {}, label)));
  return html("div", { id: "histogram" }, plot(PLOT.height, svg("path", { d: bars.join("") })), axis);
}

function drawFilters(filters) {
  const { count, of, reads, image, sizes } = filters;
  const curves = image ? [] : curvesOf(filters);
  const items = Array.from({ length: count }, (_, index) => {
    const drawn = image ? drawTile(index, count, sizes) : plot(PLOT.height, drawCurve(curves[index]));
    return html("div", {}, drawn, html("small", {}, `${index}`));
  });
  const part = reads === 1 || (image && reads === 3) ? "" : `, for the first of ${reads} input channels`;
  const caption = `${count < of ? `The first ${count} of ${of}` : "One for each channel"}${part}.${image ? " Grey is 0." : ""}`;
  return [heading("Filters", caption), withSheet(html("div", { id: "filters" }, items), image)];
}

const heading = (title, caption) => html("p", { class: "heading" }, html("b", {}, title), " ", caption);

/** A box may hold a conv, its norm and its activation, and each has values of its own. */
function showSteps(shown) {
  const steps = shown.box ? layersOf(shown.box) : [];
  const buttons = steps.map((layer, index) => {
    const onclick = () => {
      choose(layer);
      byId("inside-steps").children[index].focus();
    };
    return html("button", { "aria-pressed": layer === shown, onclick }, layer.type.split(" ")[0]);
  });
  byId("inside-steps").replaceChildren(...(steps.length > 1 ? buttons : []));
}

/** A block shows its last layer. */
function showInsides(selection) {
  const layer = layers[selection.last];
  const facts = insides.layers[layer.first];
  byId("inside-name").replaceChildren(layer.path);
  showSteps(layer);
  if (!facts) {
    byId("values").replaceChildren(heading("No values.", "Only training runs this layer."));
    byId("reading").replaceChildren();
    if (byId("outline")) byId("outline").hidden = true;
    return;
  }
  const isFlat = facts.sheet.kind === "features";
  const content = [
    heading("Histogram", `Of all ${exact(facts.histogram.count)} values.`),
    drawHistogram(facts.histogram),
    heading(isFlat ? "Features" : "Feature maps", mapsCaption(facts)),
    drawMaps(layer, facts),
  ];
  byId("values").replaceChildren(...(facts.filters ? drawFilters(facts.filters) : []), ...content);
  byId("values").scrollTop = 0;
  pointAt(layer, isFlat ? [] : facts.sizes.slice(-2).map((size) => size >> 1));
}
