"""The pretty-printer: a spec's contents as YAML, with a line for each layer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from archspec.backends.yaml.contents import Contents
from archspec.backends.yaml.emit.defaults import Defaults
from archspec.backends.yaml.emit.lines import SOFT_BREAK, unbreakable, wrapped
from archspec.backends.yaml.emit.wiring import with_wiring
from archspec.backends.yaml.fold.blocks import Block
from archspec.backends.yaml.fold.slots import Slot
from archspec.backends.yaml.values import Attached, scalar_text
from archspec.frontend.parse.syntax import resolve
from archspec.ir.graph import Graph, Output
from archspec.ir.preprocess import Processing
from archspec.ir.structure.parameters import Formula
from archspec.ops.composite import COMPOSITES
from archspec.ops.registry import operators
from archspec.ops.shapes import MAX_AXES
from archspec.ops.types import Type

_LONG_VALUE = 60
"""The number of characters from which a list or a formula may be broken over lines."""
_MOST_UNBROKEN_ITEMS = 4
_FIELD_ORDER = (
    *("name", "each", "from", "carry", "out", "width", "repeat"),
    *("kernel", "stride", "padding", "dilation"),
    "<any other>",
    *("bias", "shortcut", "drop_path", "norm", "act", "gate", "init"),
    *("share", "freeze", "recompute", "if"),
)
_FIELD_RANKS = {name: rank for rank, name in enumerate(_FIELD_ORDER)}
_BEFORE_CONTAINERS_LAYERS = ("name", "from", "merge")
_PLAIN_WORD = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_NEEDS_QUOTES = re.compile(r"[\[\]{},']")
_ON_ONE_LINE: dict[str, Any] = {"allow_unicode": True, "width": 10**9}


def spec_text(graph: Graph, contents: Contents, processing: Processing) -> str:
    return "\n".join(_Printer(contents).spec(graph, processing)) + "\n"


def written_input(type: Type) -> Any:
    """An input's type as a spec gives it: a list, or named axes where a list could be misread."""
    shape = type.shape
    looks_channels_first = len(shape) == 3 and (shape[2] > 4 or shape[1] <= 4)
    if type == Type(shape) and (len(shape) < 2 or looks_channels_first):
        return shape
    most_names = MAX_AXES if type.dtype == "float" else MAX_AXES - 1
    has_names = 0 < len(type.named_sizes()) <= most_names
    written: dict[str, Any] = dict(type.named_sizes()) if has_names else {"shape": type.stored}
    usual = Type(shape)._asdict()
    return written | {key: value for key, value in type._asdict().items() if value != usual[key]}


class _Label(str):
    """A class's label, which must stay text though it may look like `none` or `no`."""


class _Printer:
    """Gives a spec's lines. Throughout, `margin` is what stands before a line's text."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._defaults = Defaults(contents)
        self._main_fields = {
            kind: layer.main_field for kind, layer in {**operators(), **COMPOSITES}.items()
        }

    def spec(self, graph: Graph, processing: Processing) -> Iterator[str]:
        yield from self._header(graph)
        if processing.task:
            yield f"task: {processing.task}"
        if processing.preprocess:
            yield from wrapped("", f"preprocess: {self._flow(processing.preprocess.to_fields())}")
        yield from self._section("labels", [_Label(label) for label in processing.labels])
        yield from self._section("round", self._defaults.round)
        yield from self._defaults_section()
        if self._contents.blocks:
            yield ""
            yield "blocks:"
            for block in self._contents.blocks:
                yield from self._block(block)
        yield ""
        yield "layers:"
        yield from self._layers(self._contents.slots, "  ")

    # Sections

    def _header(self, graph: Graph) -> Iterator[str]:
        if graph.name:
            yield f"name: {_free_text(_as_file_stem(graph.name))}"
        if graph.description:
            yield f"description: {_free_text(graph.description)}"
        yield from self._section("params", self._contents.params)
        inputs = {node.name: written_input(node.type) for node in graph.inputs}
        if list(inputs) == ["input"]:
            yield unbreakable(f"input: {self._flow(inputs['input'])}")
        else:
            yield from self._section("inputs", inputs)
        outputs = self._contents.outputs
        if [output.name for output in outputs] != ["prev"]:
            yield from self._section("outputs", [_written_output(output) for output in outputs])

    def _defaults_section(self) -> list[str]:
        """`defaults` on one line if it fits, and otherwise with a line for each layer type."""
        lines = self._section("defaults", self._defaults.section)
        if len(lines) > 1:
            lines = ["defaults:"]
            for kind, fields in self._defaults.section.items():
                lines += self._section(kind, fields, "  ")
        return lines

    def _block(self, block: Block) -> Iterator[str]:
        yield f"  {block.name}:"
        yield from self._section("params", _in_order(block.params), "    ")
        yield from self._section("inputs", block.inputs, "    ")
        yield from self._section("outputs", block.outputs, "    ")
        yield "    layers:"
        yield from self._layers(block.slots, "      ")

    def _section(self, key: str, value: Any, margin: str = "") -> list[str]:
        """`key: value`, or no lines for an empty value."""
        return wrapped(margin, f"{key}: {self._flow(value)}") if value else []

    # Layers

    def _layers(self, slots: Sequence[Slot], margin: str) -> Iterator[str]:
        for slot in slots:
            if slot.lists:
                yield from self._container(slot, margin)
            else:
                yield from wrapped(f"{margin}- ", self._layer(slot.sample.kind, self._fields(slot)))

    def _container(self, slot: Slot, margin: str) -> Iterator[str]:
        kind, fields = slot.sample.kind, _in_order(self._fields(slot))
        yield f"{margin}- {kind}:"
        margin += "    "
        lists_shortcut = kind == "residual" and bool(slot.lists[1])
        if not fields and not lists_shortcut:
            yield from self._body_or_branches(slot, margin)
            return
        for name in _BEFORE_CONTAINERS_LAYERS:
            if name in fields:
                yield from wrapped(margin, f"{name}: {self._flow(fields.pop(name))}")
        yield f"{margin}{self._main_fields[kind]}:"
        yield from self._body_or_branches(slot, f"{margin}  ")
        if lists_shortcut:
            fields.pop("shortcut", None)
            yield f"{margin}shortcut:"
            yield from self._layers(slot.lists[1], f"{margin}  ")
        for name, value in fields.items():
            yield from wrapped(margin, f"{name}: {self._flow(value)}")

    def _body_or_branches(self, slot: Slot, margin: str) -> Iterator[str]:
        if slot.sample.kind != "parallel":
            yield from self._layers(slot.lists[0], margin)
            return
        for branch in slot.lists:
            first, *rest = self._layers(branch, f"{margin}  ")
            layer = first.lstrip().removeprefix("- ")
            if rest:
                yield f"{margin}- - {layer}"
                yield from rest
            else:
                yield f"{margin}- [{layer}]"

    def _fields(self, slot: Slot) -> dict[str, Any]:
        """All that a slot has to write."""
        fields = with_wiring(slot, self._defaults.needed(slot.sample.kind, slot.fields))
        return {"name": slot.name, **fields} if slot.shows_name else fields

    def _layer(self, kind: str, fields: Mapping[str, Any]) -> str:
        """A layer in its shortest form: `relu`, `conv: 8` or `conv: {out: 8, kernel: 1}`."""
        if not fields:
            return kind
        main = self._main_fields.get(kind)
        if main and list(fields) == [main] and not isinstance(fields[main], dict | None):
            return f"{kind}: {self._flow(fields[main])}"
        return f"{kind}: {self._flow(_in_order(fields))}"

    # Values

    def _flow(self, value: Any) -> str:
        """A value in YAML's flow style, with soft breaks."""
        match value:
            case Formula(text):
                return _formula_text(text)
            case Attached(kind, fields):
                text = self._layer(kind, self._defaults.needed(kind, fields))
                return text if text == kind else unbreakable("{" + text + "}")
            case dict():
                pairs = [f"{self._flow(key)}: {self._flow(item)}" for key, item in value.items()]
                return "{" + f",{SOFT_BREAK}".join(pairs) + "}"
            case list() | tuple():
                items = [self._flow(item) for item in value]
                is_long = len(items) > _MOST_UNBROKEN_ITEMS or sum(map(len, items)) > _LONG_VALUE
                separator = f",{SOFT_BREAK}" if is_long else ", "
                return "[" + separator.join(items) + "]"
            case str():
                return value if _is_plain_word(value) else _quoted(value)
        return scalar_text(value)


def _formula_text(text: str) -> str:
    if not _NEEDS_QUOTES.search(text):
        return text
    if len(text) > _LONG_VALUE:
        text = text.replace(", ", f",{SOFT_BREAK}")
    return f'"{text}"'


def _is_plain_word(word: str) -> bool:
    """Whether a string can go without quotes."""
    if not _PLAIN_WORD.fullmatch(word):
        return False
    return not isinstance(word, _Label) or resolve(word) == yaml.safe_load(word) == word


def _quoted(text: str) -> str:
    dumped: str = yaml.safe_dump(str(text), default_style='"', **_ON_ONE_LINE)
    return dumped.rstrip()


def _free_text(text: str) -> str:
    """A name or a description as a scalar, quoted only if it has to be."""
    if not text.isprintable():
        return _quoted(text)
    dumped: str = yaml.safe_dump(text, **_ON_ONE_LINE)
    return dumped.splitlines()[0]  # A second line would be `...`.


def _in_order(fields: Mapping[str, Any]) -> dict[str, Any]:
    names = sorted(fields, key=lambda name: _FIELD_RANKS.get(name, _FIELD_RANKS["<any other>"]))
    return {name: fields[name] for name in names}


def _written_output(output: Output) -> Any:
    modes = {mode: True for mode in ("train_only", "eval_only") if getattr(output, mode)}
    return {"name": output.name, **modes} if modes else output.name


def _as_file_stem(name: str) -> str:
    """A network's name without what would be unsafe in a path, since files are named after it."""
    return re.sub(r"[^\w .+()-]|\.(?=\.)|^\W", "_", name[:200])
