"""Translating the layers that a spec has in Keras's or PyTorch's words, as one fix for each file.

    Conv2D(8, 3)          conv: {out: 8, kernel: 3}
    Flatten               channels_last
                          flatten
    Dense(10)             linear: 10

What a layer means depends on the type that it receives. So the spec is drafted with a stand-in for
each layer still to do, those whose input is then certain are translated, and so on until none is
left. It is one fix because the layers explain each other: once `Conv2D` and `Dense` are gone,
nothing says that `Flatten` was Keras's.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from archspec.diagnostics.record import Diagnostic, Edit, Fix, errors_of
from archspec.diagnostics.source import Source, Span
from archspec.frontend import limits
from archspec.frontend.dialects.inputs import input_edits, require_clear_order
from archspec.frontend.dialects.pytorch import PYTORCH
from archspec.frontend.dialects.readings import condensed, translate
from archspec.frontend.dialects.rewriting import layer_text, rewrite
from archspec.frontend.dialects.rules import Layers, NewLayer, Refusal
from archspec.frontend.dialects.survey import ForeignLayer, Survey, may_lack_a_rule, survey
from archspec.frontend.draft import Draft
from archspec.frontend.parse.edits import data_of
from archspec.frontend.parse.names import built_in
from archspec.frontend.problems import brief
from archspec.frontend.suggest import our_field
from archspec.ir.graph import Node
from archspec.ops.types import Type

_MOST_STEPS = 60_000
"""The work after which the remaining layers are left for a later fix; see `Draft.cost`."""
_SIGNS = ("unknown-layer", "unknown-field", "missing-field", "bad-value")
"""The codes of the errors that foreign words cause."""
_INPUT_CODES = ("channels-last", "ambiguous-input")


@dataclass(eq=False)
class _Item:
    """A foreign layer, with its translation or the reason for none. Without both, it is pending."""

    foreign: ForeignLayer
    layers: Layers | None = None
    refusal: str | None = None
    types: list[Type] = field(default_factory=list)
    """What it is known to receive. A block's later calls may add to them."""

    def edits(self) -> list[Edit]:
        """Its translation, or else its framework's prefix where only the file tells which it is."""
        entry = self.foreign.entry
        if self.layers is not None:
            return rewrite(entry, self.foreign.parent, self.layers)
        if self.foreign.ambiguous and entry.type.span.text == entry.type.text:
            prefix = self.foreign.classes[0].framework.prefixes[0]
            return [Edit(entry.type.start, entry.type.start, f"{prefix}.")]
        return []

    def stand_in(self) -> Edit:
        """The edit that makes it an `identity` which is wired as it is."""
        entry = self.foreign.entry
        wiring = {key: data_of(value) for key in ("name", "from") if (value := entry.get(key))}
        return Edit(entry.span.start, entry.span.end, layer_text(NewLayer("identity", wiring)))


@dataclass
class _File:
    """The translation of one file, as far as it has come."""

    found: Survey
    input_edits: list[Edit]
    items: list[_Item] = field(default_factory=list)

    def outer_edits(self) -> list[Edit]:
        types = (entry.type for entry in self.found.sequentials)
        return [*self.input_edits, *(Edit(each.start, each.end, "group") for each in types)]

    def trial(self) -> Fix:
        """The edits that give a spec which can be drafted."""
        edits = self.outer_edits()
        for item in self.items:
            edits += [item.stand_in()] if item.layers is None else item.edits()
        return Fix("", tuple(edits))

    @cached_property
    def fix(self) -> Fix:
        """The file's translation, once it is complete."""
        edits = [*self.outer_edits(), *(edit for item in self.items for edit in item.edits())]
        done = [item.layers for item in self.items if item.layers is not None]
        framework = self.found.framework
        words = f"{framework.name}'s words" if framework else "Keras's or PyTorch's words"
        title = f"put {words} into archspec's, throughout the file"
        if len(done) == len(self.items) == 1 and not self.outer_edits():
            title = _instruction(done[0])
        return Fix(title, tuple(sorted(edits)), "translation")


def with_translations(draft: Draft, diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    """The diagnostics, with a translation or advice for each that is about foreign words."""
    files = _files(draft)
    if not any(error.code == "yaml-syntax" for error in draft.diagnostics):  # Layers may be hidden.
        _translate_all(draft, files)
    return [
        _explained(each, files[each.span.source]) if each.span.source in files else each
        for each in diagnostics
    ]


def is_foreign(draft: Draft) -> bool:
    """Whether some layer of a faulty spec can only be Keras's or PyTorch's."""
    return any(file.found.framework for file in _files(draft).values())


def _files(draft: Draft) -> dict[Source, _File]:
    faulty = {error.span.source for error in errors_of(draft.diagnostics) if error.code in _SIGNS}
    files = {}
    for source, document in draft.library.documents.items():
        if source in faulty and draft.can_edit(source):
            found = survey(document)
            items = [
                _Item(each, refusal=None if each.readings else each.refusal)
                for each in found.layers
            ]
            files[source] = _File(found, input_edits(found), items)
    return files


def _translate_all(draft: Draft, files: Mapping[Source, _File]) -> None:
    """Translate each item, or find why it can't be, until a round changes nothing."""
    items = [(source, item) for source, file in files.items() for item in file.items]
    if len(items) > limits.TRANSLATED_LAYERS:
        for _, item in items:
            item.refusal = f"the limit is {limits.TRANSLATED_LAYERS} such layers in a spec"
        return
    steps, has_changed = 0, bool(items)
    while has_changed and steps < _MOST_STEPS:
        fixes = {source: file.trial() for source, file in files.items()}
        trial = _Trial(draft.after_edits({s: fix.apply(s.text) for s, fix in fixes.items()}))
        steps += trial.draft.cost
        places: dict[_Item, _Place] = {}
        for source, file in files.items():
            places |= _places(file.items, fixes[source])
        trial.doubt_results([place for item, place in places.items() if item.layers is None])
        has_changed = False
        for source, item in items:
            if item.refusal or item.layers == []:
                continue
            was_translated = item.layers is not None
            has_changed |= _advance(item, trial, places[item], files[source].found)
            if was_translated and item.refusal:  # What was concluded from it is void.
                for _, each in items:
                    each.layers, each.types = None, []
                break


def _advance(item: _Item, trial: "_Trial", place: "_Place", found: Survey) -> bool:
    """Take in what a trial shows about one item, and tell whether the item changed."""
    types = trial.input_types(place)
    if any(x not in item.types for x in types):
        item.types = list(dict.fromkeys([*item.types, *types]))
        try:
            layers = _translated(item.foreign, item.types, found)
        except Refusal as refusal:
            item.layers, item.refusal = None, str(refusal)
            return True
        if item.layers is None:
            item.layers = layers
            return True
    return item.layers is not None and trial.has_misfit(place) and _round_down(item.layers)


class _Place(NamedTuple):
    """Where a layer stands in a trial."""

    file: str
    start: int
    end: int


def _places(items: Sequence[_Item], fix: Fix) -> dict[_Item, _Place]:
    """Where each item stands after a fix: `Fix.forward`, for many offsets at once."""
    edits = sorted(fix.edits)
    ends = [edit.end for edit in edits]
    shifts = [0, *accumulate(len(text) - (end - start) for start, end, text in edits)]
    places = {}
    for item in items:
        source, start, end = item.foreign.entry.span
        start, end = (offset + shifts[bisect_right(ends, offset)] for offset in (start, end))
        places[item] = _Place(source.name, start, end)
    return places


class _Trial:
    """A draft of the spec in mid-translation, asked about the layers that start at some places."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._first_nodes = {
            (span.source.name, span.start): [each.nodes[0] for each in records if each.nodes]
            for span, records in draft.index.layers.items()
        }
        self._doubted: set[Node] = set()

    def doubt_results(self, stand_ins: Sequence[_Place]) -> None:
        """Distrust the type of each stand-in, and of all that follows from one."""
        self._doubted = {node for place in stand_ins for node in self._nodes_at(place)}
        for node in self.draft.nodes:
            if not self.draft.is_sure(node) or not self._doubted.isdisjoint(node.inputs):
                self._doubted.add(node)

    def input_types(self, place: _Place) -> list[Type]:
        """What a layer receives, in those of its uses where that is certain."""
        inputs = [node.inputs[0] for node in self._nodes_at(place) if node.inputs]
        return [x.type for x in inputs if x not in self._doubted]

    def has_misfit(self, place: _Place) -> bool:
        """Whether a window that is written here fails to tile its input."""
        misfits = (each for each in self.draft.diagnostics if each.code == "window-misfit")
        return any(
            x.file == place.file and place.start <= x.span.start < place.end for x in misfits
        )

    def _nodes_at(self, place: _Place) -> list[Node]:
        return self._first_nodes.get((place.file, place.start), [])


def _round_down(layers: Layers) -> bool:
    """Have a translation's window round down, as both frameworks do. Tells whether that is new."""
    fields = next((each.fields for each in layers if "kernel" in each.fields), None)
    if fields is None or "round" in fields:
        return False
    fields["round"] = "floor"
    return True


def _translated(foreign: ForeignLayer, types: Sequence[Type], found: Survey) -> Layers:
    """The layers on which all readings agree, at all the types that the layer receives."""
    require_clear_order(found)
    if may_lack_a_rule(foreign):
        raise _disagreement(foreign)
    first, *others = [translate(reading, types[0]) for reading in foreign.readings]
    if any(_meaning(other) != _meaning(first) for other in others):
        raise _disagreement(foreign)
    if any(translate(foreign.readings[0], x) != first for x in types[1:]):
        raise Refusal("it would be other layers in each call of its block")
    if built_in(foreign.entry.type.text):
        _require_same_as_ours(foreign, first)
        return first
    for keyword, _ in first:
        if keyword in found.document.callables:
            raise Refusal(f"a block hides `{keyword}`")
        if keyword in found.document.defaults:
            raise Refusal(f"the `defaults` for `{keyword}` would change it")
    return first


def _disagreement(foreign: ForeignLayer) -> Refusal:
    names = {x.framework.name: f"`{x.framework.prefixes[0]}.{x.name}`" for x in foreign.classes}
    if len(names) == 1:
        return Refusal("its arguments can be read in two ways; give them by name")
    return Refusal(f"Keras and PyTorch differ here, so write {' or '.join(names.values())}")


def _require_same_as_ours(foreign: ForeignLayer, layers: Layers) -> None:
    """Our own type with their fields may mean either layer, so the two must be one."""
    fields = layers[-1].fields if layers else {}
    written = {our_field(name, fields) for name in foreign.entry.fields} | {*foreign.entry.fields}
    is_changed = any(
        condensed(fields[name]) != condensed(data_of(pair.value))
        for name, pair in foreign.entry.fields.items()
        if name in fields
    )
    if len(layers) != 1 or is_changed or not fields.keys() <= written:
        framework = foreign.readings[0].foreign.framework.name
        raise Refusal(f"ours differs from {framework}'s; for that, {_instruction(layers)}")


def _meaning(layers: Layers) -> Layers:
    """Layers in a form in which `maxpool: [2, 2]` equals `maxpool: {kernel: 2, stride: 2}`."""
    alike = []
    for keyword, fields in layers:
        values = {name: condensed(value) for name, value in fields.items()}
        if keyword in ("maxpool", "avgpool"):
            values.setdefault("stride", values["kernel"])
        alike.append(NewLayer(keyword, values))
    return alike


def _explained(diagnostic: Diagnostic, file: _File) -> Diagnostic:
    span = diagnostic.span
    guesses = tuple(fix.as_guess() for fix in diagnostic.fixes)
    if diagnostic.code in _INPUT_CODES and _input_is_theirs(file):
        diagnostic = replace(diagnostic, fixes=guesses)
    if diagnostic.code not in (*_SIGNS, *_INPUT_CODES):
        return diagnostic
    lacks_input = diagnostic.code == "missing-field" and span.end == 0
    if any(lacks_input or x.start <= span.start < x.end for x in file.outer_edits()):
        return replace(diagnostic, fixes=(file.fix,))
    for item in _items_at(span, file):
        if item.layers is not None:
            message = _continued(diagnostic, f"In archspec, {_instruction(item.layers)}")
            return replace(diagnostic, message=message, fixes=(file.fix,))
        if item.refusal and _needs_reason(item.foreign):
            message = _continued(diagnostic, f"It isn't translated: {item.refusal}")
            return replace(diagnostic, message=message, fixes=guesses)
    return diagnostic


def _continued(diagnostic: Diagnostic, sentence: str) -> str:
    stop = "" if diagnostic.message.endswith("?") else "."
    return f"{diagnostic.message}{stop} {sentence}"


def _items_at(span: Span, file: _File) -> Iterator[_Item]:
    for item in file.items:
        if item.foreign.entry.span.start <= span.start < item.foreign.entry.span.end:
            yield item


def _needs_reason(foreign: ForeignLayer) -> bool:
    """Whether a layer's error doesn't yet say why it isn't translated.

    That of a class without a rule has its advice, and `conv: {kernal: 3}` is just a mistake.
    """
    framework, name, _ = foreign.classes[0]
    if foreign.readings:
        return True
    return name in framework.rules and not built_in(foreign.entry.type.text)


def _input_is_theirs(file: _File) -> bool:
    """Whether the input's axes mustn't be reordered on their looks alone."""
    section = file.found.document.body.pairs.get("input")
    if section and section.key.text != "input":
        return True
    starts_with_conv = any(
        each.classes[0].name.startswith("Conv") for each in file.found.layers[:1]
    )
    return file.found.framework is PYTORCH and not starts_with_conv


def _instruction(layers: Layers) -> str:
    if not layers:
        return "remove it, since `input` gives the shape"
    return "write " + ", then ".join(brief(layer_text(each), 120) for each in layers)
