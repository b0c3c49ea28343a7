"""Comparing with the source at other input sizes, and holding the spec to one where they differ."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from torch import Tensor

from archspec.analysis.sizes import other_size
from archspec.diagnostics.errors import ArchspecError
from archspec.importers.checks.outputs import agreement
from archspec.importers.checks.protocol import Original
from archspec.importers.graphs import at_size, rebuilt, runnable
from archspec.importers.source import Imported, Types
from archspec.ir.graph import Graph, Node
from archspec.ops.base import Input
from archspec.ops.shapes import Shape
from archspec.verify.compare import Mismatch, compare, outputs_of, within_domain
from archspec.verify.inputs import random_inputs

Change = Callable[[int, int], int]
"""From the size of an axis, and its place from the end, to another size."""

_BATCH = 2
_LARGE = 96
"""From this size on, smaller inputs are tried first, as they are quicker."""

_KINDS: tuple[tuple[Change, ...], ...] = (
    # Odd
    (lambda n, i: (n // 2 + 6 * i) | 1, lambda n, i: (n + 12 + 6 * i) | 1),
    # Even, with odd halves
    (lambda n, i: (n // 2 + 4 * i) // 4 * 4 + 2, lambda n, i: (n + 4 + 4 * i) // 4 * 4 + 2),
    # Round
    (
        lambda n, i: n - 32 * (2 - i % 2),
        lambda n, i: n + 32 * (1 + i % 2),
        lambda n, i: n * (1 + (i == 0)),
        lambda n, i: n + 32,
        lambda n, i: n * 2,
    ),
)
"""Of each kind, the first size at which the source runs is compared."""
_AWKWARD: tuple[Change, ...] = (
    # Odd after every halving, whether that rounds down or up
    lambda n, i: _round_above(n, i) - 1,
    lambda n, i: _round_above(max(n, 256 * (n >= 32)), i) + 1,
    lambda n, i: n * 2,
)
"""Sizes at which a source is likely to take every step that it has."""


def _round_above(size: int, place: int) -> int:
    return (2 + place % 2) << (size - 1).bit_length() >> 1


@dataclass(frozen=True, eq=False)
class Trial:
    """What the source gave at one size."""

    types: Types
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]

    def __str__(self) -> str:
        return _shown(self.types)


class Sized(NamedTuple):
    """An import whose behaviour at other sizes is settled. `check` says what was compared."""

    imported: Imported
    check: str


def settled(source: Original, imported: Imported, advance: Callable[[str], None]) -> Sized:
    """`imported` is the source's own capture."""
    if not any(map(any, (imported.graph.free_axes[x] for x in imported.graph.inputs))):
        return Sized(imported, "")
    witness = source.lively()
    trials = [*_trials(witness, imported, advance)]
    if not trials:
        if (
            not any(map(_may_hold_a_size, imported.graph.layers))
            or other_size(imported.graph) is None
        ):
            return Sized(imported, "the source runs at no other size that was tried")
        return _held(source, imported, "the source takes no other size")
    failures = _failures(witness, witness.capture() if witness is not source else imported, trials)
    if failures and (better := _reread(source, witness, imported.graph, trials, failures, advance)):
        imported, failures = better, {}
    wrong = [trial for trial, is_wrong in failures.items() if is_wrong]
    if wrong or len(failures) == len(trials):
        first = (wrong or [*failures])[0]
        return _held(source, imported, f"at {first} it wouldn't equal its source")
    if failures:
        refused = ", ".join(map(str, failures))
        note = f"the source also takes {refused}, but the spec refuses that size"
        imported = imported._replace(notes=[*imported.notes, note])
    equal = ", ".join(str(trial) for trial in trials if trial not in failures)
    return Sized(imported, f"and at other sizes: {equal}")


def _trials(
    source: Original, imported: Imported, advance: Callable[[str], None]
) -> Iterator[Trial]:
    is_large = min(_free_sizes(source.types)) >= _LARGE
    kinds = [kind if is_large else (*kind[1:], kind[0]) for kind in _KINDS]
    choices = [[_changed(source.types, change) for change in kind] for kind in kinds]
    if len(source.types) > 1:  # A context may have another length than what attends to it.
        name = [*source.types][-1]
        choices.append([{**source.types, name: each[name]} for each in choices[0]])
    tried = [source.types]
    for candidates in (*choices, *([fork] for fork in imported.forks)):
        for types in candidates:
            if types not in tried and all(n > 0 for each in types.values() for n in each.shape):
                tried.append(types)
                advance(f"comparing at {_shown(types)}")
                if trial := _trial(source, imported.graph, types):
                    yield trial
                    break


def _trial(source: Original, graph: Graph, types: Types) -> Trial | None:
    noise = random_inputs(graph, _BATCH, shapes=[each.shape for each in types.values()])
    with suppress(ArchspecError):
        inputs, outputs = within_domain(source.run, noise)
        # `view(-1, 400)` takes a larger input too, by making more samples of it.
        if all(y.shape[:1] == (_BATCH,) and y.numel() and not y.isnan().any() for y in outputs):
            return Trial(types, inputs, outputs)
    return None


def _failures(
    source: Original, imported: Imported, trials: Sequence[Trial | None]
) -> dict[Trial, bool]:
    """The trials that a translation fails, and whether it gives wrong values or only refuses."""
    model, failures = runnable(imported), {}
    names = [output.name for output in imported.graph.outputs]
    for trial in filter(None, trials):
        try:
            got = outputs_of(model, [x.clone() for x in trial.inputs])
        except Exception:
            failures[trial] = at_size(imported, trial.types) is not None
            continue
        try:
            compare(names, got, trial.outputs, least_scale=source.least_scale)
        except (Mismatch, ValueError):
            try:  # In float64, if it was near.
                agreement(source, imported.graph, model, trial.inputs)
            except ArchspecError:
                failures[trial] = True
                continue
        if at_size(imported, trial.types) is None:
            failures[trial] = False
    return failures


def _reread(
    source: Original,
    witness: Original,
    graph: Graph,
    trials: Sequence[Trial],
    failures: Iterable[Trial],
    advance: Callable[[str], None],
) -> Imported | None:
    """A source may skip a step at a size that needs none, such as padding, or windows on a small
    map. Read at a size that does need it, it may be right at all of them."""
    failed = sorted((trial.types for trial in failures), key=_area, reverse=True)
    awkward = [_changed(source.types, change) for change in _AWKWARD]
    everywhere = [*trials, _trial(witness, graph, source.types)]
    for types in awkward[0], failed[0], *awkward[1:]:
        advance(f"reading it again at {_shown(types)}")
        with suppress(ArchspecError):
            general = at_size(witness.at(types).capture(), source.types)
            if general and not _failures(witness, general, everywhere):
                return at_size(source.at(types).capture(), source.types)
    return None


def _held(source: Original, imported: Imported, reason: str) -> Sized:
    with suppress(ArchspecError):
        imported = source.capture(fixed=True)
    held = imported._replace(graph=rebuilt(imported.graph, reason=reason))
    return Sized(held, f"the spec is held to this input size, since {reason}")


def _may_hold_a_size(node: Node) -> bool:
    """Whether any of a layer's numbers may have been worked out from the input's size."""
    op, fields = node.op, dict(node.op)
    if op.family in ("conv", "pool"):
        padding = fields.get("padding")
        is_uneven = isinstance(padding, tuple) and any(isinstance(each, tuple) for each in padding)
        return is_uneven or "size" in fields
    if op.family == "embedding":
        return not op.index_count
    if fields.get("axis") == "channels":
        return False
    if op.family == "layout":
        return any(fields.get(name) for name in op.size_fields)
    return fields.get("op") in ("sum", "norm")


def _shown(types: Types) -> str:
    return " and ".join(map(str, types.values()))


def _free(types: Types) -> list[Sequence[bool]]:
    return [Input.model_construct(**each._asdict()).free_axes((), ()) for each in types.values()]


def _free_sizes(types: Types) -> Shape:
    pairs = zip(types.values(), _free(types), strict=True)
    return tuple(
        n for each, free in pairs for n, is_free in zip(each.shape, free, strict=True) if is_free
    )


def _changed(types: Types, change: Change) -> Types:
    changed = {}
    for (name, each), free in zip(types.items(), _free(types), strict=True):
        axes = enumerate(zip(each.shape, free, strict=True), 1)
        shape = tuple(change(n, len(free) - i) if is_free else n for i, (n, is_free) in axes)
        changed[name] = each._replace(shape=shape)
    return changed


def _area(types: Types) -> int:
    return sum(prod(each.shape) for each in types.values())
