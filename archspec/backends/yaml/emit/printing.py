"""The text of a spec: a layer on a line, and containers in block style."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import yaml

from archspec.backends.yaml.emit.contents import Contents
from archspec.backends.yaml.emit.defaults import Defaults
from archspec.backends.yaml.emit.wiring import wired
from archspec.backends.yaml.fold.folding import Block
from archspec.backends.yaml.fold.slots import Slot
from archspec.backends.yaml.values import Attached, atom_text
from archspec.frontend.parse.syntax import resolve
from archspec.ir.graph import Graph, Output
from archspec.ir.preprocess import Processing
from archspec.ir.structure.parameters import Formula
from archspec.ops.composite import COMPOSITES
from archspec.ops.registry import operators
from archspec.ops.shapes import MAX_AXES
from archspec.ops.types import Type

WIDTH = 110
_LONG = 60
_FIRST = (
    "name",
    "each",
    "from",
    "carry",
    "out",
    "width",
    "repeat",
    "kernel",
    "stride",
    "padding",
    "dilation",
)
_LAST = (
    "bias",
    "shortcut",
    "drop_path",
    "norm",
    "act",
    "gate",
    "init",
    "share",
    "freeze",
    "recompute",
    "if",
)
_RANKS = {name: rank - len(_FIRST) for rank, name in enumerate(_FIRST)} | {
    name: rank + 1 for rank, name in enumerate(_LAST)
}
_PLAIN = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_NEEDS_QUOTES = re.compile(r"[\[\]{},']")
_ONE_LINE: dict[str, Any] = {"allow_unicode": True, "width": 10**9}
_BREAK = "\0"
"""Marks the spaces at which a long line may be broken."""


def spec_text(graph: Graph, contents: Contents, processing: Processing) -> str:
    return "\n".join(_Printer(contents).spec(graph, processing)) + "\n"


def comment(notes: Iterable[str]) -> str:
    """Comment lines, from which no character can break out."""
    plain = ("".join(c if c.isprintable() else " " for c in note) for note in notes)
    wrapper = textwrap.TextWrapper(WIDTH, initial_indent="# ", subsequent_indent="#   ")
    return "".join(f"{line}\n" for note in plain for line in wrapper.wrap(note))


class _Text(str):
    """Words that must stay words, though they may look like `none` or `no`."""


class _Printer:
    def __init__(self, contents: Contents) -> None:
        self._spec = contents
        self._defaults = Defaults(contents)
        self._main_fields = {
            kind: layer.main_field for kind, layer in {**operators(), **COMPOSITES}.items()
        }

    def spec(self, graph: Graph, processing: Processing) -> Iterator[str]:
        contents = self._spec
        about = {"name": _file_stem(graph.name), "description": graph.description}
        for key, text in about.items():
            if text:
                style = None if text.isprintable() else '"'
                dumped = yaml.safe_dump(text, default_style=style, **_ONE_LINE)
                yield f"{key}: {dumped.splitlines()[0] if style is None else dumped.rstrip()}"
        yield from self._section("params", contents.params)
        shapes = {node.name: written_input(node.type) for node in graph.inputs}
        if list(shapes) == ["input"]:
            yield f"input: {self._flow(shapes['input'])}".replace(_BREAK, " ")
        else:
            yield from self._section("inputs", shapes)
        if [output.name for output in contents.outputs] != ["prev"]:
            yield from self._section("outputs", [*map(_output, contents.outputs)])
        if processing.task:
            yield f"task: {processing.task}"
        if processing.preprocess:
            yield from _wrapped("", f"preprocess: {self._flow(processing.preprocess.to_fields())}")
        yield from self._section("labels", [*map(_Text, processing.labels)])
        yield from self._section("round", self._defaults.round)
        if len(defaults := self._section("defaults", self._defaults.chosen)) < 2:
            yield from defaults
        else:
            yield "defaults:"
            for kind, fields in self._defaults.chosen.items():
                yield from self._section(kind, fields, "  ")
        if contents.blocks:
            yield from ("", "blocks:")
            for block in contents.blocks:
                yield from self._block(block)
        yield from ("", "layers:", *self._layers(contents.slots, "  "))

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
        fields = wired(slot, self._defaults.needed(slot.sample.kind, slot.fields))
        return {"name": slot.name, **fields} if slot.shows_name else fields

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
                return '"' + (text.replace(", ", f",{_BREAK}") if len(text) > _LONG else text) + '"'
            case Attached(kind, fields):
                text = self._layer(kind, self._defaults.needed(kind, fields))
                return text if text == kind else f"{{{text}}}".replace(_BREAK, " ")
            case dict():
                pairs = [f"{self._flow(key)}: {self._flow(item)}" for key, item in value.items()]
                return f"{{{f',{_BREAK}'.join(pairs)}}}"
            case list() | tuple():
                items = [self._flow(item) for item in value]
                is_long = len(items) > 4 or sum(map(len, items)) > _LONG
                return f"[{(',' + (_BREAK if is_long else ' ')).join(items)}]"
            case str() if not _PLAIN.fullmatch(value) or _could_be_misread(value):
                dumped = yaml.safe_dump(str(value), default_style='"', **_ONE_LINE)
                return str(dumped.rstrip())
            case str():
                return value
        return atom_text(value)


def _could_be_misread(word: str) -> bool:
    return isinstance(word, _Text) and not resolve(word) == yaml.safe_load(word) == word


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


def written_input(type: Type) -> Any:
    """The axes are named where a list could be mistaken for another layout."""
    shape = type.shape
    is_clear = len(shape) < 2 or (len(shape) == 3 and (shape[2] > 4 or shape[1] <= 4))
    if type == Type(shape) and is_clear:
        return shape
    plain = Type(shape)._asdict()
    has_names = 0 < len(type.named_sizes()) < MAX_AXES + (type.dtype == "float")
    sizes = type.named_sizes() if has_names else {"shape": type.stored}
    return sizes | {key: x for key, x in type._asdict().items() if x != plain[key]}


def _output(output: Output) -> Any:
    modes = {mode: True for mode in ("train_only", "eval_only") if getattr(output, mode)}
    return {"name": output.name, **modes} if modes else output.name


def _file_stem(name: str) -> str:
    return re.sub(r"[^\w .+()-]|\.(?=\.)|^\W", "_", name[:200])
