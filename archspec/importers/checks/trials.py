"""Trials: runs of a source at other input sizes, within a budget of work, to compare with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Literal

from torch import Tensor, nn

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.checks.boundaries import Range, free_axes, length, resized
from archspec.importers.checks.outputs import agreement
from archspec.importers.checks.protocol import Original
from archspec.importers.core.guards import InputSize
from archspec.importers.graphs import at_size, runnable
from archspec.importers.results import Imported
from archspec.ir.graph import Graph
from archspec.ops.shapes import replaced
from archspec.verify.compare import NEAR_MISS, Mismatch, compare, outputs_of, within_domain
from archspec.verify.inputs import random_inputs
from archspec.verify.responsive import running_variances

Change = Callable[[int, int], int]
"""From the length of an axis, and its place from the end, to another length."""
Failure = Literal["differs", "refuses"]

_BATCH = 2
_ALL = slice(None)
_LARGE = 96
"""From this size on, smaller inputs are tried first, as they are quicker."""

_WORK_PER_VALUE = 64
"""Work is counted in multiply-adds. Storing and reading a value counts as this many."""
_SUPERLINEAR_WEIGHT = 16
"""Work that outgrows the input is attention's, whose scores take memory and a softmax too."""
_FREE_WORK = 2 * 10**10
_MOST_GROWTH = 6
"""A trial may take `_FREE_WORK`, and this many times the work at the imported size."""

_USUAL: tuple[tuple[Change, ...], ...] = (
    # Odd
    (lambda n, i: (n // 2 + 6 * i) | 1, lambda n, i: (n + 12 + 6 * i) | 1),
    # Even, with odd halves
    (lambda n, i: (n // 2 + 4 * i) // 4 * 4 + 2, lambda n, i: (n + 4 + 4 * i) // 4 * 4 + 2),
    # Round
    (
        lambda n, i: n - 32 * (2 - i % 2),
        lambda n, i: n + 32 * (1 + i % 2),
        lambda n, i: 2 * n if i == 0 else n,
        lambda n, i: n + 32,
        lambda n, i: n * 2,
    ),
)
"""The kinds of size that are always tried. Of each, the first at which the source runs counts."""


@dataclass(frozen=True, eq=False)
class Trial:
    """What the source gave at one size."""

    size: InputSize
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    samples: slice
    """Those that are compared."""

    def __str__(self) -> str:
        return str(self.size)


class Trials:
    """Runs a source, once at each size that is asked for. `own` is the imported size."""

    def __init__(
        self, source: Original, imported: Imported, advance: Callable[[str], None]
    ) -> None:
        self.source = source
        self.own = InputSize(_BATCH, tuple(source.types.values()))
        self._imported, self._advance = imported, advance
        self._done: dict[InputSize, Trial | None] = {}

    def at(self, size: InputSize) -> Trial | None:
        """None if the source doesn't run at this size."""
        if size not in self._done:
            batch = "" if size.batch == _BATCH else f", in a batch of {size.batch}"
            self._advance(f"comparing at {size}{batch}")
            self._done[size] = self._run(size)
        return self._done[size]

    def usual(self, within: Range) -> list[Trial]:
        """An odd, an even and a round size, each moved into a range.

        An axis that none of those changes is doubled, as a source with large blocks needs.
        """
        own = self.own
        is_large = all(length(own, axis) >= _LARGE for axis in free_axes(own.types))
        kinds = [kind if is_large else (*kind[1:], kind[0]) for kind in _USUAL]
        choices = [[self.changed(change) for change in kind] for kind in kinds]
        if len(own.types) > 1:  # A context may have another length than what attends to it.
            choices.append([x._replace(types=(*own.types[:-1], x.types[-1])) for x in choices[0]])
        found = self._first_of_each(choices, within)
        if not found and len(own.types) > 1:  # Other inputs, such as a state, may have one size.
            alone = [
                [x._replace(types=replaced(own.types, number, x.types[number])) for x in sizes]
                for number in range(len(own.types))
                for sizes in choices
            ]
            return list(self._first_of_each(alone, within).values())
        doubled = [
            [resized(own, {axis: 2 * length(own, axis)})]
            for axis in free_axes(own.types)
            if found and all(length(size, axis) == length(own, axis) for size in found)
        ]
        return list((found | self._first_of_each(doubled, within)).values())

    def _first_of_each(
        self, choices: Iterable[Sequence[InputSize]], within: Range
    ) -> dict[InputSize, Trial]:
        """Of each list of sizes, the first new one at which the source runs."""
        found: dict[InputSize, Trial] = {}
        for sizes in choices:
            possible = (x for x in sizes if all(n > 0 for each in x.types for n in each.shape))
            for size in map(within.clamped, possible):
                is_new = size != self.own and size not in found
                if is_new and self.affords(size) and (trial := self.at(size)):
                    found[size] = trial
                    break
        return found

    def changed(self, change: Change) -> InputSize:
        own = self.own
        lengths = {}
        for number, axis in free_axes(own.types):
            shape = own.types[number].shape
            lengths[number, axis] = change(shape[axis], len(shape) - axis - 1)
        return resized(own, lengths)

    def affords(self, size: InputSize, budgets: int = 1) -> bool:
        """Whether a run at this size stays within the budget, or so many times that."""
        own = _work(self._imported.graph)
        work = linear = own * _values(size) / _values(self.own)
        if other := at_size(self._imported, size.named(self.source.types)):
            work = _work(other.graph)
            work += _SUPERLINEAR_WEIGHT * max(work - 2 * linear, 0)  # Padding to windows adds some.
        return size.batch * work <= budgets * (_FREE_WORK + _MOST_GROWTH * _BATCH * own)

    def failures(self, imported: Imported, trials: Iterable[Trial]) -> dict[Trial, Failure]:
        """The trials that a translation of the source fails, and how."""
        return dict(self._failures(imported, list(trials)))

    def _failures(
        self, imported: Imported, trials: Sequence[Trial]
    ) -> Iterator[tuple[Trial, Failure]]:
        if not trials:
            return
        source, model = self.source, runnable(imported)
        for trial in trials:
            is_taken = at_size(imported, trial.size.named(source.types)) is not None
            try:
                got = outputs_of(model, [x[trial.samples].clone() for x in trial.inputs])
            except Exception:
                yield trial, "differs" if is_taken else "refuses"
                continue
            if not self._agrees(imported.graph, model, trial, got):
                yield trial, "differs"
            elif not is_taken:
                yield trial, "refuses"

    def _agrees(self, graph: Graph, model: nn.Module, trial: Trial, got: Sequence[Tensor]) -> bool:
        """Whether a module's outputs are a trial's, if need be in float64."""
        names = [output.name for output in graph.outputs]
        try:
            compare(names, got, _wanted(trial, got), least_scale=self.source.least_scale)
        except ValueError:
            return False
        except Mismatch as mismatch:
            # One sample is rounded otherwise than a batch, and fixed statistics can magnify that.
            may_be_rounding = trial.samples != _ALL and bool(running_variances(model))
            if mismatch.error >= NEAR_MISS and not may_be_rounding:
                return False
            try:
                agreement(self.source, graph, model, trial.inputs)
            except ArchspecError:
                return False
        return True

    def _run(self, size: InputSize) -> Trial | None:
        shapes = [each.shape for each in size.types]
        noise = random_inputs(self._imported.graph, size.batch, shapes=shapes)
        with suppress(ArchspecError):
            inputs, outputs = within_domain(self.source.run, noise)
            # `view(-1, 400)` takes a larger input too, by making more samples of it.
            keeps_samples = size.types == self.own.types or all(
                y.shape[:1] == (size.batch,) for y in outputs
            )
            if keeps_samples and all(y.numel() and not y.isnan().any() for y in outputs):
                # A source's path may depend on the batch. A spec's can't, so one sample will do.
                is_resized = size.types != self.own.types
                return Trial(size, inputs, outputs, slice(-1, None) if is_resized else _ALL)
        return None


def _wanted(trial: Trial, like: Sequence[Tensor]) -> Sequence[Tensor]:
    """The source's outputs, with the batch axis that a `squeeze()` takes from a single sample."""
    outputs = trial.outputs if trial.samples == _ALL else [y[trial.samples] for y in trial.outputs]
    pairs = zip(outputs, like, strict=True)
    is_single = trial.size.batch == 1
    return [y.view_as(x) if is_single and y.shape == x.squeeze().shape else y for y, x in pairs]


def _work(graph: Graph) -> int:
    """For one sample."""
    return graph.macs + _WORK_PER_VALUE * sum(prod(node.shape) for node in graph.nodes)


def _values(size: InputSize) -> int:
    return sum(prod(each.shape) for each in size.types)
