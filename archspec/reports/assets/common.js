"use strict";
// The page's data, and what all of its panels use. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const layers = data.layers;
const inputCount = layers.filter((layer) => !layer.inputs.length).length;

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
const total = (some, key) => some.reduce((sum, layer) => sum + (layer[key] ?? 0), 0);

// A layer is a range of one, so that either a layer or a part can be the selection.
layers.forEach((layer, index) => Object.assign(layer, { first: index, last: index }));
adopt(network);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "family") element.style.setProperty("--colour", data.colours[value]);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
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

/** Scrolls `pane`, and nothing around it, if `element` is out of its sight. */
function bringIntoView(pane, element) {
  if (!element) return;
  const [outer, inner] = [pane, element].map((each) => each.getBoundingClientRect());
  const header = pane.querySelector("thead")?.offsetHeight ?? 0;
  const height = Math.min(inner.height, outer.height / 2);
  if (inner.top < outer.top + header || inner.top + height > outer.bottom) {
    pane.scrollTop += inner.top - outer.top - (outer.height - height) / 2;
  }
  if (inner.right < outer.left + 60 || inner.left > outer.right - 60) {
    pane.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  }
}

const exact = (count) => count.toLocaleString("en-US");
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const short = (count) => compact.format(count).replace("B", "G");
const bytes = (count) => short(count).replace(/[A-Z]?$/, " $&B").replace("K", "k");
const extent = (field) => (new Set(field).size === 1 ? `${field[0]}` : field.join("×"));
