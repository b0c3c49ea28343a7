"""Finding the layers of a file that are in another framework's words, and which framework's.

`Flatten` is a word of Keras, of PyTorch and, since letter case is ignored, of ours. It is Keras's
in a file whose other layers can only be Keras's.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from archspec.frontend.dialects.calls import Call, calls_of, class_word
from archspec.frontend.dialects.keras import KERAS
from archspec.frontend.dialects.readings import ForeignClass, Reading, bind, classes_named
from archspec.frontend.dialects.rules import Framework, Refusal
from archspec.frontend.parse.document import Document
from archspec.frontend.parse.edits import data_of
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.names import built_in
from archspec.frontend.parse.syntax import Map, Seq, Syntax
from archspec.frontend.problems import Problem
from archspec.frontend.suggest import letters, plain
from archspec.ops.composite import COMPOSITES, SHARED_FIELDS, own_fields
from archspec.ops.registry import BUILT_IN

_HOLDS_LISTS = ("layers", "shortcut", "branches")


class ForeignLayer(NamedTuple):
    """A written layer that names another framework's class, and the list in which it stands.

    `refusal` says why it has no readings, if it has none. One that `passes_as_ours` would be
    accepted as it stands. One that is `ambiguous` is read by the rest of its file.
    """

    entry: Entry
    parent: Seq
    classes: list[ForeignClass]
    readings: list[Reading]
    refusal: str
    passes_as_ours: bool
    ambiguous: bool = False


class Survey(NamedTuple):
    """A file's foreign layers in the order of its text, and its `Sequential`s.

    `framework` is that of the first layer that can be only one framework's.
    """

    document: Document
    layers: list[ForeignLayer]
    sequentials: list[Entry]
    framework: Framework | None


def survey(document: Document) -> Survey:
    """Find a file's foreign layers, and read the ambiguous ones as its other layers tell."""
    definitions = document, *document.blocks.values()
    written = [each for one in definitions for each in _entries(one.body.get("layers"), document)]
    layers = [found for entry, parent in written if (found := _foreign(entry, parent))]
    evident = [framework for each in layers if (framework := _evident_framework(each))]
    section = document.body.pairs.get("input")
    if layers and not evident and section and section.key.text == "input_shape":
        evident = [KERAS]
    if evident and all(each is evident[0] for each in evident):
        layers = [found for each in layers if (found := _read_as(evident[0], each))]
    elif not evident:
        layers = [each for each in layers if not each.passes_as_ours]
    sequentials = [entry for entry, _ in written if _is_sequential(entry)]
    return Survey(document, layers, sequentials, evident[0] if evident else None)


def _entries(listed: Syntax | None, document: Document) -> Iterator[tuple[Entry, Seq]]:
    """The layers of a list, and of the lists in them, but no calls of blocks."""
    if not isinstance(listed, Seq) or listed.span.text.startswith("*"):
        return
    for item in listed.items:
        if isinstance(item, Seq):
            yield from _entries(item, document)
            continue
        with suppress(Problem):
            entry = Entry(item)
            if entry.type.text.lower() in document.callables or item.span.text.startswith("*"):
                continue
            yield entry, listed
            for inner in _held_lists(entry):
                yield from _entries(inner, document)


def _held_lists(entry: Entry) -> list[Syntax | None]:
    kind = COMPOSITES.get("group" if _is_sequential(entry) else entry.type.text.lower())
    if kind is None:
        return []
    names = [name for name, spec in own_fields(kind).items() if spec.holds in _HOLDS_LISTS]
    lone = entry.lone if kind.main_field in names else None
    return [lone, *map(entry.get, names)]


def _is_sequential(entry: Entry) -> bool:
    return plain(entry.type.text) == "sequential" and isinstance(entry.body, Seq | Map)


def _foreign(entry: Entry, parent: Seq) -> ForeignLayer | None:
    word = entry.type.text
    if entry.type.is_expression or not (classes := classes_named(word)):
        return None
    is_exact = any(each.name == word for each in classes)
    kind = next((built_in(each) for each in BUILT_IN if letters(each) == letters(word)), None)
    has_our_fields = False
    if kind is not None:
        has_our_fields = entry.fields.keys() <= {*own_fields(kind), *SHARED_FIELDS}
        has_our_fields &= entry.lone is None or kind.main_field is not None
    if has_our_fields and not is_exact:
        return None  # Our own layer, at most misspelt.
    readings, refusals = [], []
    for foreign in classes:
        for call in _calls(entry, foreign):
            try:
                readings.append(bind(foreign, call))
            except Refusal as refusal:
                refusals.append(str(refusal))
    if _shares_text(entry):
        readings, refusals = [], ["it shares its text through an anchor"]
    reason = refusals[0] if refusals else "its arguments can't be read"
    passes_as_ours = has_our_fields and built_in(word.lower()) is not None
    return ForeignLayer(entry, parent, classes, readings, reason, passes_as_ours)


def _calls(entry: Entry, foreign: ForeignClass) -> list[Call]:
    """The list after a merge, as in `Add: [a, b]`, holds no arguments but what it reads."""
    rule = foreign.framework.rules.get(foreign.name)
    kind = built_in(rule.keyword) if rule else None
    if kind and kind.main_field == "from" and isinstance(entry.lone, Seq):
        return [Call(entry.type.text, [], {"from": data_of(entry.lone)})]
    return calls_of(entry)


def _shares_text(entry: Entry) -> bool:
    if entry.body is None:
        return entry.span.text.startswith("&")
    return bool(re.search(r"(?<![\w)$])[&*][A-Za-z_]", re.sub("#.*", "", entry.span.text)))


def _evident_framework(layer: ForeignLayer) -> Framework | None:
    """The framework whose layer alone this can be. Our own word with their fields tells little."""
    word = class_word(layer.entry.type.text)
    if layer.passes_as_ours or built_in(word):
        return None
    first, *others = [each.foreign for each in layer.readings] or layer.classes
    is_shared = any(each.framework is not first.framework for each in others)
    return None if is_shared or may_lack_a_rule(layer) else first.framework


def may_lack_a_rule(layer: ForeignLayer) -> bool:
    """Whether it has a reading, but may also be a class that has no rule, as `PReLU()` may."""
    return bool(layer.readings) and any(x.name in x.framework.advice for x in layer.classes)


def _read_as(framework: Framework, layer: ForeignLayer) -> ForeignLayer | None:
    """The layer in a file of this framework; None if it can only be ours."""
    classes = [each for each in layer.classes if each.framework is framework]
    if not classes:
        return None if layer.passes_as_ours else layer
    readings = [each for each in layer.readings if each.foreign.framework is framework]
    advice = framework.advice.get(classes[0].name)
    if not (readings or layer.passes_as_ours or advice):  # It may be the other framework's.
        return layer
    ambiguous = layer.passes_as_ours or len(classes) < len(layer.classes)
    return layer._replace(
        classes=classes, readings=readings, refusal=advice or layer.refusal, ambiguous=ambiguous
    )
