"""`swap` and `set`: changing the layers inside a call or a container, from where it is written.

    - resnet50:
        swap: {batchnorm: {groupnorm: 32}}        bn1: batchnorm      →  bn1: groupnorm 32
        set: {"layer4[1:].conv2": {dilation: 2}}  layer4.1.conv2: 3×3 →  3×3 with dilation 2

A layer is changed just before it is expanded, by giving it other fields. The new values keep
seeing the caller's params.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from fnmatch import fnmatchcase
from itertools import chain
from typing import NamedTuple

from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.evaluate.paths import Path, Selector, path_of
from archspec.frontend.expand.context import Kind, Override, Site, Step, fields_of, label_of
from archspec.frontend.expand.expander import Expander
from archspec.frontend.parse.document import Definition, as_mapping
from archspec.frontend.parse.syntax import Pair, Scalar, is_none, is_switched_off, syntax_of
from archspec.frontend.problems import Problem, brief
from archspec.frontend.suggest import respell
from archspec.ops.base import Op
from archspec.ops.composite import SHARED_FIELDS, NormAndAct, own_fields
from archspec.ops.fields import field_specs


@contextmanager
def applying(expander: Expander, step: Step, site: Site, inner: Site) -> Iterator[Site]:
    """`inner`, with the changes that `step` makes. Each of them must change something."""
    if not (step.wiring("swap") or step.wiring("set")):
        yield inner
        return
    bindings = Bindings(expander.budget, site.frame.params, site.repetition)

    def written(field: str, example: str) -> Collection[Pair]:
        syntax = step.wiring(field)
        resolved = syntax and expander.planner.resolved(syntax, bindings)
        return as_mapping(resolved, f"`{field}`", example).values()

    swap = _Swap(expander, written("swap", "{relu: silu}"), site, bindings)
    assignments = [
        _Assignment(expander, pair, inner.scope.path, bindings)
        for pair in written("set", "{conv1: {stride: 1}}")
    ]
    yield inner._replace(changes=(swap, *assignments, *inner.changes))
    if not expander.emitter.placeholders:  # A mistake may hide the layers that are meant.
        owner = label_of(step.kind)
        for problem in chain(swap.unused(owner), *(each.unused(owner) for each in assignments)):
            expander.reporter.add(problem, inner.scope)


class _Replacement(NamedTuple):
    """The new layer of a `swap`, with its written fields and the caller's defaults for it."""

    step: Step
    fields: Mapping[str, Pair]
    defaults: Mapping[str, Pair]


class _Swap:
    """A `swap`. A layer keeps its name, its wiring, and the fields that the new type has too."""

    def __init__(
        self, expander: Expander, pairs: Collection[Pair], site: Site, bindings: Bindings
    ) -> None:
        self._keys: dict[str, Scalar] = {}
        self._replacements: dict[str, _Replacement | None] = {}
        self._seen: dict[str, None] = {}
        for key, value in pairs:
            self._keys[old := _word(key, bindings).lower()] = key
            if is_switched_off(expander.planner.resolved(value, bindings)):
                self._replacements[old] = None
                continue
            new = expander.planner.step(value, site.frame, bindings)
            if new.failure:
                raise new.failure
            fields, defaults = _named_fields(new), _defaults(new, site)
            self._replacements[old] = _Replacement(new, *map(bindings.enclosed, (fields, defaults)))

    def applied(self, step: Step, name: str, site: Site) -> tuple[Step, Site]:
        old = label_of(step.kind).lower()
        self._seen[old] = None
        is_repetition = name.isdecimal() and site.scope.kind != "sequence"  # Swapped as a whole.
        if old not in self._replacements or is_repetition:
            return step, site
        key, new = self._keys[old], self._replacements[old]
        if new is None:
            switched_off = {"if": Pair(key, syntax_of(False, step.span))}
            return _altered(step, _named_fields(step) | switched_off), site
        kind = new.step.kind
        kept = _kept(step, {**_defaults(step, site), **_named_fields(step)}, kind, key)
        swapped = _altered(step, _merged(kind, _merged(kind, new.defaults, kept), new.fields))
        swapped.kind, swapped.lists = kind, None
        swapped.entry.type, swapped.entry.takes_defaults = new.step.entry.type, False
        swapped.inline = step.inline and "repeat" in kept and isinstance(kind, Definition)
        # The new layer may hold one of the old type, as when a block wraps a conv.
        return swapped, site._replace(changes=self._without(old, site))

    def _without(self, old: str, site: Site) -> tuple[Override, ...]:
        others = copy(self)
        others._replacements = {k: new for k, new in self._replacements.items() if k != old}
        return tuple(others if change is self else change for change in site.changes)

    def unused(self, owner: str) -> Iterator[Problem]:
        for old, key in self._keys.items():
            if old not in self._seen:
                ending, fixes = respell(key.text, self._seen, key.span)
                message = f"`{owner}` holds no {brief(old)} to swap{ending}"
                yield Problem("unknown-layer", message, key.span, [f.as_guess() for f in fixes])


class _Assignment:
    """One item of a `set`: fields for the layers at a path, of which each takes those it has."""

    def __init__(self, expander: Expander, pair: Pair, scope: str, bindings: Bindings) -> None:
        self._key = pair.key
        is_formula = pair.key.text.startswith("$")
        path = pair.key.part(_word(pair.key, bindings)) if is_formula else pair.key
        self._pattern = path_of(path, bindings)
        if any(map(_counts_from_the_end, self._pattern)):
            message = "the indices in a path of `set` count up from 0"
            raise Problem("bad-value", message, pair.key.span)
        self._skipped = len(scope) + 1 if scope else 0
        fields = expander.planner.resolved(pair.value, bindings)
        example = "layer1.0.conv2: {stride: 1}"
        self._fields = bindings.enclosed(as_mapping(fields, "a path's fields", example))
        self._paths: list[str] = []
        self._offered: dict[str, None] | None = None
        """The fields of all the layers that the path has matched."""

    def applied(self, step: Step, name: str, site: Site) -> tuple[Step, Site]:
        self._paths.append(path := site.scope.path_of(name)[self._skipped :])
        if not _matches(self._pattern, path.split(".")):
            return step, site
        settable = _settable(step, name)
        self._offered = (self._offered or {}) | dict.fromkeys(settable)
        given = {key: pair for key, pair in self._fields.items() if key in settable}
        if not given:
            return step, site
        changed = _altered(step, _merged(step.kind, _named_fields(step), given))
        if "shortcut" in given and isinstance(step.lists, list):
            changed.lists = step.lists[:1]
        return changed, site

    def unused(self, owner: str) -> Iterator[Problem]:
        key = self._key
        if self._offered is None:
            ending, fixes = respell(key.text, self._paths, key.span)
            message = f"`{owner}` has no layer at {brief(key.text)}{ending}"
            yield Problem("unknown-name", message, key.span, [fix.as_guess() for fix in fixes])
            return
        for name, (field, _) in self._fields.items():
            if name not in self._offered:
                ending, fixes = respell(name, self._offered, field.span)
                message = f"no layer at {brief(key.text)} has {brief(name)} to set{ending}"
                yield Problem("unknown-field", message, field.span, fixes)


def _word(key: Scalar, bindings: Bindings) -> str:
    return str(bindings.expression(key)) if key.is_expression else key.text


def _named_fields(step: Step) -> dict[str, Pair]:
    """A layer's written fields, with a lone value under its field's name."""
    entry = step.entry
    if entry.lone is None:
        return entry.fields
    if not (main := getattr(step.kind, "main_field", None)):
        raise Problem("bad-value", f"`{label_of(step.kind)}` takes no lone value", entry.lone.span)
    return {main: Pair(entry.type, entry.lone)}


def _defaults(step: Step, site: Site) -> Mapping[str, Pair]:
    """What the file in which a layer is written has under `defaults` for it."""
    file = site.frame.as_written_in(step.entry.span.source).file
    return file.defaults.get(label_of(step.kind).lower(), {}) if step.entry.takes_defaults else {}


def _kept(old: Step, fields: Mapping[str, Pair], new: Kind, key: Scalar) -> dict[str, Pair]:
    """Those of a layer's fields that outlast its swap. A `norm` or an `act` must."""
    keeps = {*fields_of(new), *(SHARED_FIELDS - {*fields_of(old.kind)})}
    attached = field_specs(NormAndAct) if getattr(old.kind, "takes_norm_and_act", False) else ()
    for field in attached:
        if field in fields and field not in keeps and not is_none(fields[field].value):
            message = f"`{label_of(new)}` has no `{field}`, so the `{key.text}` would lose its own"
            raise Problem("bad-value", message, key.span)
    return {field: pair for field, pair in fields.items() if field in keeps}


def _merged(kind: Kind, fields: Mapping[str, Pair], given: Mapping[str, Pair]) -> dict[str, Pair]:
    """A given field also replaces those that exclude it, as `like` does `scale`."""
    exclusive = getattr(kind, "exclusive", ())
    replaced = exclusive if given.keys() & exclusive else ()
    return {key: pair for key, pair in fields.items() if key not in replaced} | dict(given)


def _altered(step: Step, fields: dict[str, Pair]) -> Step:
    altered = copy(step)
    altered.entry = step.entry.with_fields(fields)
    return altered


def _settable(step: Step, name: str) -> list[str]:
    """The fields that `set` can give a layer: none that would rename or rewire it."""
    kind, common = step.kind, ["if", "freeze"]
    if "repeat" in step.entry.fields and not name.isdecimal():
        common.append("repeat")
    if isinstance(kind, Definition):
        return [*kind.params, *common, "recompute"]
    own = [
        key for key, spec in own_fields(kind).items() if spec.holds not in ("layers", "branches")
    ]
    return [*own, *common] if issubclass(kind, Op) else [*own, *common, "recompute"]


def _counts_from_the_end(selector: Selector) -> bool:
    numbers = (
        (selector.start, selector.stop, selector.step)
        if isinstance(selector, slice)
        else [selector]
    )
    return any(isinstance(number, int) and number < 0 for number in numbers)


def _matches(pattern: Path, names: list[str]) -> bool:
    """Whether a path fits a pattern, in which `**` stands for any number of names."""
    reached = {0}
    for selector in pattern:
        if selector == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(names) and _fits(selector, names[n])}
        if not reached:
            return False
    return len(names) in reached


def _fits(selector: Selector, name: str) -> bool:
    if isinstance(selector, slice):
        return name.isdecimal() and int(name) in range(int(name) + 1)[selector]
    return fnmatchcase(name, str(selector))
