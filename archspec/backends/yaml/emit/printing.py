"""The text of a spec: a layer on a line, and containers in block style."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from archspec.backends.yaml.emit.defaults import Defaults
from archspec.backends.yaml.emit.layout import Layout
from archspec.backends.yaml.fold.folding import Block, text_of
from archspec.backends.yaml.fold.references import PREV
from archspec.backends.yaml.fold.slots import Slot
from archspec.backends.yaml.values import Attached, Formula, atom_text
from archspec.ir.graph import Graph, Output
from archspec.ops.composite import COMPOSITES
from archspec.ops.registry import operators
from archspec.ops.shapes import Shape, axis_names

WIDTH = 110
_FIRST = ("name", "from", "out", "width", "repeat", "kernel", "stride", "padding", "dilation")
_LAST = ("bias", "shortcut", "drop_path", "norm", "act", "gate", "init", "share", "freeze", "if")
_RANKS = {name: rank - len(_FIRST) for rank, name in enumerate(_FIRST)} | {
    name: rank + 1 for rank, name in enumerate(_LAST)
}
_PLAIN = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_NEEDS_QUOTES = re.compile(r"[\[\]{},']")
_BREAK = "\0"
"""Marks the spaces at which a long line may be broken."""


def spec_text(graph: Graph, layout: Layout) -> str:
    return "\n".join(_Printer(layout).spec(graph)) + "\n"


class _Printer:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._defaults = Defaults(layout)
        self._main_fields = {
            kind: layer.main_field for kind, layer in {**operators(), **COMPOSITES}.items()
        }

    def spec(self, graph: Graph) -> Iterator[str]:
        layout = self._layout
        about = {"name": _file_stem(graph.name), "description": graph.description}
        for key, text in about.items():
            if text:
                style = None if text.isprintable() else '"'
                dumped = yaml.safe_dump(text, default_style=style, allow_unicode=True, width=10**9)
                yield f"{key}: {dumped.splitlines()[0] if style is None else dumped.rstrip()}"
        yield from self._section("params", layout.params)
        shapes = {node.name: _shape(node.shape) for node in graph.inputs}
        if list(shapes) == ["input"]:
            yield from self._section("input", shapes["input"])
        else:
            yield from self._section("inputs", shapes)
        if [output.name for output in layout.outputs] != ["prev"]:
            yield from self._section("outputs", [*map(_output, layout.outputs)])
        if self._defaults.chosen:
            yield "defaults:"
            for kind, fields in self._defaults.chosen.items():
                yield from self._section(kind, fields, "  ")
        if layout.blocks:
            yield from ("", "blocks:")
            for block in layout.blocks:
                yield from self._block(block)
        yield from ("", "layers:", *self._layers(layout.slots, "  "))

    def _block(self, block: Block) -> Iterator[str]:
        yield f"  {block.name}:"
        yield from self._section("params", _in_order(block.params), "    ")
        yield from self._section("inputs", block.inputs, "    ")
        yield from self._section("outputs", block.outputs, "    ")
        yield from ("    layers:", *self._layers(block.slots, "      "))

    def _section(self, key: str, value: Any, margin: str = "") -> list[str]:
        return _wrapped(margin, f"{key}: {self._flow(value)}") if value else []

    def _layers(self, slots: Sequence[Slot], margin: str) -> Iterator[str]:
        for slot in slots:
            if slot.lists:
                yield from self._container(slot, margin)
            else:
                yield from _wrapped(
                    f"{margin}- ", self._layer(slot.sample.kind, self._fields(slot))
                )

    def _container(self, slot: Slot, margin: str) -> Iterator[str]:
        kind, fields = slot.sample.kind, _in_order(self._fields(slot))
        yield f"{margin}- {kind}:"
        margin += "    "
        has_shortcut = kind == "residual" and bool(slot.lists[1])
        if not fields and not has_shortcut:
            yield from self._contents(slot, margin)
            return
        for name in [name for name in fields if name in ("name", "from", "merge")]:
            yield from _wrapped(margin, f"{name}: {self._flow(fields.pop(name))}")
        yield f"{margin}{self._main_fields[kind]}:"
        yield from self._contents(slot, f"{margin}  ")
        if has_shortcut:
            fields.pop("shortcut", None)
            yield from (f"{margin}shortcut:", *self._layers(slot.lists[1], f"{margin}  "))
        for name, value in fields.items():
            yield from _wrapped(margin, f"{name}: {self._flow(value)}")

    def _contents(self, slot: Slot, margin: str) -> Iterator[str]:
        if slot.sample.kind != "parallel":
            yield from self._layers(slot.lists[0], margin)
            return
        for branch in slot.lists:
            first, *rest = self._layers(branch, f"{margin}  ")
            layer = first.lstrip().removeprefix("- ")
            yield from (f"{margin}- - {layer}", *rest) if rest else [f"{margin}- [{layer}]"]

    def _fields(self, slot: Slot) -> dict[str, Any]:
        fields = self._defaults.needed(slot.sample.kind, slot.fields)
        sources = [text_of(source) for source in slot.sources]
        if "like" in slot.sample.fields and len(sources) > 1:
            fields["like"] = sources.pop()
        if sources != [PREV.target]:
            fields["from"] = sources if len(sources) > 1 else sources[0]
        if slot.shows_name:
            fields["name"] = slot.name
        if slot.share:
            fields["share"] = text_of(slot.share)
        return fields

    def _layer(self, kind: str, fields: Mapping[str, Any]) -> str:
        if not fields:
            return kind
        main = self._main_fields.get(kind)
        if main and list(fields) == [main] and not isinstance(fields[main], dict | None):
            return f"{kind}: {self._flow(fields[main])}"
        return f"{kind}: {self._flow(_in_order(fields))}"

    def _flow(self, value: Any) -> str:
        match value:
            case Formula(text):
                if not _NEEDS_QUOTES.search(text):
                    return text
                return '"' + (text.replace(", ", f",{_BREAK}") if len(text) > 60 else text) + '"'
            case Attached(kind, fields):
                text = self._layer(kind, self._defaults.needed(kind, fields))
                return text if text == kind else f"{{{text}}}".replace(_BREAK, " ")
            case dict():
                pairs = [f"{self._flow(key)}: {self._flow(item)}" for key, item in value.items()]
                return f"{{{f',{_BREAK}'.join(pairs)}}}"
            case list() | tuple():
                joint = f",{_BREAK}" if len(value) > 4 else ", "
                return f"[{joint.join(map(self._flow, value))}]"
            case str() if not _PLAIN.fullmatch(value):
                return yaml.safe_dump(value, default_style='"', width=10**9).rstrip()
            case str():
                return value
        return atom_text(value)


def _in_order(fields: Mapping[str, Any]) -> dict[str, Any]:
    return dict(sorted(fields.items(), key=lambda pair: _RANKS.get(pair[0], 0)))


def _wrapped(margin: str, text: str) -> list[str]:
    """A line, continued under its first field where it would be too long."""
    first, *pieces = text.split(_BREAK)
    opening = re.search(r"[\[{]", first)
    indent = " " * (len(margin) + (opening.end() if opening else 2))
    lines = [margin + first]
    for piece in pieces:
        if len(lines[-1]) + len(piece) < WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(indent + piece)
    return lines


def _shape(shape: Shape) -> Any:
    """The axes are named where a list could be mistaken for another layout."""
    is_clear = len(shape) == 1 or (len(shape) == 3 and (shape[2] > 4 or shape[1] <= 4))
    return shape if is_clear else dict(zip(axis_names(shape), shape, strict=True))


def _output(output: Output) -> Any:
    return {"name": output.name, "train_only": True} if output.train_only else output.name


def _file_stem(name: str) -> str:
    return re.sub(r"[^\w .+()-]|\.(?=\.)|^\W", "_", name[:200])
