"use strict";
// The page's data, and what all of its panels use. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { layers, inputCount } = data;

/** Every part, outer ones first. Each layer gets the `box` that holds it. */
const parts = [];
const network = { first: inputCount, last: layers.length - 1, parts: data.parts, open: true };

function adopt(group) {
  for (const part of group.parts) {
    part.parent = group;
    parts.push(part);
    adopt(part);
    if (part.parts.length) continue;
    for (const layer of layersOf(part)) layer.box = part;
  }
}

const layersOf = (range) => layers.slice(range.first, range.last + 1);
const holds = (range, index) => range.first <= index && index <= range.last;
const lineage = (part) => (part?.parent ? [...lineage(part.parent), part] : []);
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const total = (key) => sum(layers.map((layer) => counted(layer, key)));
const clamp = (number, least, most) => Math.max(least, Math.min(most, number));

/** As in the totals, the work and the memory of a layer that only training runs don't count. */
const counted = (layer, key) => (layer.trainOnly && key !== "params" ? 0 : (layer[key] ?? 0));

/** Whether the sum over these layers is only a lower bound, since some operation's cost isn't known. */
const isBound = (some, key) => key === "macs" && some.some((layer) => layer.uncounted?.length);
const evaluated = (some) => some.filter((layer) => !layer.trainOnly);

/** The sum over these layers, as `1.2M`, `≥1.2M` or `unknown`. Empty for 0. */
function sumLabel(some, key, format) {
  const amount = sum(some.map((layer) => layer[key] ?? 0));
  if (isBound(some, key)) return amount ? `≥${format(amount)}` : "unknown";
  return amount ? format(amount) : "";
}

/** `sumLabel` of what the totals count. */
const countedLabel = (some, key, format) => sumLabel(key === "params" ? some : evaluated(some), key, format);

// A layer is a range of one, so that a layer, a part or any stretch can be the selection.
layers.forEach((layer, index) => Object.assign(layer, { first: index, last: index }));
adopt(network);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "family") element.style.setProperty("--colour", data.colours[value]);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) element.append(child);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS(byId("diagram").namespaceURI, tag), attributes, children);
}

/** Gives `className` to exactly the `elements` within `root`. */
function mark(root, className, elements) {
  for (const old of root.querySelectorAll(`.${className}`)) old.classList.remove(className);
  for (const element of elements) element?.classList.add(className);
}

/** Scrolls `pane`, and nothing around it, until it shows as much of `element` as it can. */
function bringIntoView(pane, element) {
  if (!element) return;
  const [outer, inner] = [pane, element].map((each) => each.getBoundingClientRect());
  const [head, foot] = ["thead", "tfoot"].map((tag) => pane.querySelector(tag)?.offsetHeight ?? 0);
  const [top, bottom] = [outer.top + head, outer.top + pane.clientHeight - foot];
  const room = Math.max(bottom - top - inner.height, 0);
  if (inner.top < top || inner.top > top + room) {
    const isNear = inner.bottom > top - 80 && inner.top < bottom + 80;
    const margin = isNear ? Math.min(8, room / 2) : room / 2;
    pane.scrollTop += inner.top - top - (inner.top < top ? margin : room - margin);
  }
  const right = outer.left + pane.clientWidth;
  if (element instanceof SVGElement && (inner.left < outer.left || inner.right > right)) {
    pane.scrollLeft += (inner.left + inner.right - outer.left - right) / 2;
  }
}

/** Scrolls the window until `element` is clear of its top, and of the panel at its foot. */
function bringIntoWindow(element) {
  const panel = byId("details").parentElement;
  if (!element || panel.contains(element)) return;
  const isAtFoot = getComputedStyle(panel).position === "sticky";
  const floor = (isAtFoot ? innerHeight - panel.offsetHeight : innerHeight) - 8;
  const { top, bottom } = element.getBoundingClientRect();
  scrollBy(0, Math.min(top - 8, Math.max(bottom - floor, 0)));
}

/** Where room is short, a name breaks after a dot or an underscore, and a shape after a sign. */
const breakable = (text) => text.split(/(?<=\.(?=\D)|[_×])/).map((piece, n) => [n ? html("wbr") : [], piece]);

/** A `keydown` handler from a function for each key. Space does what Enter does. */
const onKeys = (actions) => (event) => {
  const action = actions[event.key === " " ? "Enter" : event.key];
  if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  event.stopPropagation();
  action(event);
  bringIntoWindow(document.activeElement);
};

/** Of the many like elements in `root`, makes this the one at which Tab stops. */
function makeTabStop(root, element) {
  if (!element) return;
  for (const old of root.querySelectorAll('[tabindex="0"]')) old.setAttribute("tabindex", -1);
  element.setAttribute("tabindex", 0);
}

const exact = (count) => count.toLocaleString("en-US");
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const short = (count) => compact.format(count).replace("B", "G");
const bytes = (count) => short(count).replace(/[A-Z]?$/, " $&B").replace("K", "k");
const extent = (field) => (new Set(field).size === 1 ? `${field[0]}` : field.join("×"));

/** A field's longest side. The whole input counts as no less than any other. */
const widestSide = largest(layers.flatMap((layer) => layer.field ?? []));
const fieldSize = (layer) => (layer.isWhole ? widestSide : largest(layer.field ?? []));

function fieldLabel(layer) {
  if (layer.isWhole) return "whole";
  return layer.field ? extent(layer.field) : layer.trackedUpTo ? "untracked" : "";
}
