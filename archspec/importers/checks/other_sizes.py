"""Deciding which input sizes an imported spec may take.

The source was read at one size. Its translation is compared with it at a few others, and on the
other side of each guard. The outcome is the first of these that holds:

1. The translation, or one read at another size, equals the source in every trial.
2. It does so inside the range in which certain guards hold. The spec refuses other sizes.
3. The spec is held to the imported size.

A spec takes any batch, so where the batch size changes the result, the import is refused.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple

from archspec.analysis.sizes import other_size
from archspec.diagnostics.errors import ArchspecError
from archspec.importers.checks.boundaries import (
    HORIZON,
    Range,
    free_axes,
    length,
    range_around,
    resized,
)
from archspec.importers.checks.probes import Cause, Probing
from archspec.importers.checks.protocol import Original
from archspec.importers.checks.trials import Change, Failure, Trial, Trials
from archspec.importers.core.assemble import UnsupportedModel
from archspec.importers.core.guards import Guard, Guards, InputSize
from archspec.importers.graphs import at_size, rebuilt
from archspec.importers.results import Imported
from archspec.ir.graph import Node
from archspec.ops.resize import RequireSize
from archspec.ops.shapes import compact

_MOST_NARROWINGS = 4
_REREADING_BUDGET = 4
"""In trials' budgets. A source is read again seldom, and that may free the spec of all limits."""
_MOST_LISTED = 6
_AWKWARD: tuple[Change, ...] = (
    # Odd after every halving, whether that rounds down or up
    lambda n, i: _round_above(n, i) - 1,
    lambda n, i: _round_above(max(n, 256) if n >= 32 else n, i) + 1,
    lambda n, i: n * 2,
)
"""Sizes at which a source is likely to take every step that it has."""


def _round_above(size: int, place: int) -> int:
    return (2 + place % 2) << (size - 1).bit_length() >> 1


class SizeChecked(NamedTuple):
    """An import that takes only the sizes at which it holds. `check` says what was compared."""

    imported: Imported
    check: str


def check_other_sizes(
    source: Original, imported: Imported, advance: Callable[[str], None]
) -> SizeChecked:
    """Compare a source's translation with it at other sizes, and limit it to those that agree."""
    has_guards = imported.guards and imported.guards.all
    if not has_guards and not free_axes(source.types.values()):
        return SizeChecked(imported, "")
    return _SizeCheck(source, imported, advance).result()


class _SizeCheck:
    """Trials compare `_translation` with a copy of the source that has responsive weights.
    `_imported` is the same translation with the source's own weights."""

    def __init__(
        self, source: Original, imported: Imported, advance: Callable[[str], None]
    ) -> None:
        self._source, self._imported, self._advance = source, imported, advance
        responsive = source.with_responsive_weights()
        self._trials = Trials(responsive, imported, advance)
        self._own = self._trials.own
        self._guards = imported.guards or Guards((), (), complete=True)
        self._translation = imported
        if responsive is not source:
            try:
                self._translation = responsive.capture()
            except UnsupportedModel:  # Then `imported` has plain numbers for its sizes too.
                self._translation = responsive.capture(fixed=True)
        self._has_reread = False

    def result(self) -> SizeChecked:
        kept = [guard for guard in self._guards.all if guard.kind == "conversion"]
        reason = "it wouldn't equal its source, which uses a size as a plain number"
        for _ in range(_MOST_NARROWINGS):
            within = range_around(self._own, self._guards, kept)
            usual = self._trials.usual(within)
            probes, unverified = self._probed(within, usual)
            if not within.bounds:
                return SizeChecked(self._imported, "")
            if within.is_one_size:
                break
            if not usual and not probes and not unverified and within.is_unlimited:
                return self._without_trials()
            if not usual and not probes and {guard.kind for guard in unverified} == {"piece"}:
                return self._held("the source runs at no other size that was tried")
            failures = self._failures(usual, probes)
            wrong = [trial for trial, failure in failures.items() if failure == "differs"]
            if wrong:
                reason = f"at {wrong[0]} it wouldn't equal its source"
            elif unverified:
                reason = "the source takes a branch at other sizes that couldn't be compared"
            elif usual and all(trial in failures for trial in usual):
                return self._held(f"at {usual[0]} it wouldn't equal its source")
            elif not self._guards.complete:
                return self._held("the source's use of sizes couldn't be followed")
            else:
                return self._accepted(within, reason, usual, [*probes], failures)
            agreeing = [trial for trial in (*usual, *probes) if trial not in failures]
            blamed = [self._to_blame(trial, agreeing, probes) for trial in wrong]
            if not all(blamed):
                break
            kept += [*unverified, *filter(None, blamed)]
        return self._held(reason)

    def _probed(
        self, within: Range, usual: Sequence[Trial]
    ) -> tuple[dict[Trial, Guard], list[Guard]]:
        """The probes of the guards on the input's size, and those guards that have none.
        The guards on the batch are checked here."""
        if not self._guards.all:
            return {}, []
        probing = Probing(self._trials, self._guards, within, usual)
        self._check_batches(
            {trial: cause for trial, cause in probing.probes.items() if cause.is_batch},
            [cause.guard for cause in probing.unverified if cause.is_batch],
        )
        return (
            {x: cause.guard for x, cause in probing.probes.items() if not cause.is_batch},
            [cause.guard for cause in probing.unverified if not cause.is_batch],
        )

    def _check_batches(self, probes: Mapping[Trial, Cause], unverified: Sequence[Guard]) -> None:
        for trial in self._trials.failures(self._translation, probes):
            # The batch is only to blame if all is well without it.
            control = self._trials.at(trial.size._replace(batch=self._own.batch))
            if control and not self._trials.failures(self._translation, [control]):
                effect = f"and gives other results in a batch of {trial.size.batch}"
                raise _depends_on_batch(probes[trial].guard, effect)
        for guard in unverified:
            if guard.kind == "branch":
                raise _depends_on_batch(guard, "and takes other steps in a large batch")
            note = f"what the source does with a very large batch {guard.place} wasn't compared"
            if note not in self._imported.notes:
                self._imported = self._imported._replace(notes=[*self._imported.notes, note])

    def _failures(
        self, usual: Sequence[Trial], probes: Mapping[Trial, Guard]
    ) -> dict[Trial, Failure]:
        """The trials that fail, once the source has been read at another size if that helps.

        A source may skip a step at a size that needs none, such as padding, or windows on a small
        map. Read at a size that does need it, it may be right at all of them.
        """
        trials = [*dict.fromkeys([*usual, *probes])]
        failures = self._trials.failures(self._translation, trials)
        failed = [trial for trial in usual if trial in failures]
        wrong = [trial for trial in probes if failures.get(trial) == "differs"]
        if self._has_reread or not (failed or wrong):
            return failures
        self._has_reread = True
        required = [*usual, *filter(None, [self._trials.at(self._own)])]
        for size in self._sizes_to_reread(failed, wrong):
            self._advance(f"reading it again at {size}")
            with suppress(ArchspecError):
                other = self._read_at(self._trials.source, size)
                if other is None or self._trials.failures(other, required):
                    continue
                remaining = self._trials.failures(other, probes)
                is_better = failed or len(remaining) < len(failures)
                if is_better and (imported := self._read_at(self._source, size)):
                    self._imported, self._translation = imported, other
                    failures, failed = remaining, []
            if not failed and "differs" not in failures.values():
                break
        return failures

    def _sizes_to_reread(self, failed: Sequence[Trial], probes: Sequence[Trial]) -> list[InputSize]:
        """`failed` are usual trials, and `probes` those that differ."""
        own, sizes = self._own, []
        if probes:  # Beyond the guards of all axes at once.
            moved = {}
            for axis in free_axes(own.types):
                lengths = {length(trial.size, axis) for trial in probes} - {length(own, axis)}
                if lengths:
                    moved[axis] = max(lengths)
            sizes.append(resized(own, moved))
        first, second, *others = map(self._trials.changed, _AWKWARD)
        if failed:
            largest = max(failed, key=lambda trial: sum(prod(x.shape) for x in trial.size.types))
            sizes = [first, largest.size, second, *others, *sizes]
        else:
            sizes.append(second)
        return [size for size in sizes if self._trials.affords(size, _REREADING_BUDGET)]

    def _read_at(self, source: Original, size: InputSize) -> Imported | None:
        """The translation of a trace at another size, on inputs of the imported size."""
        return at_size(source.at(size.named(source.types)).capture(), source.types)

    def _to_blame(
        self, wrong: Trial, agreeing: Sequence[Trial], probes: Mapping[Trial, Guard]
    ) -> Guard | None:
        """A branch that goes the other way in a wrong trial and in none that agrees, or else the
        guard that the trial is a probe of. Of several, the one that limits the spec least: if it
        isn't the cause, the next round of trials shows that."""

        def is_crossed(guard: Guard, trial: Trial) -> bool:
            return self._guards.differ(guard, self._own, trial.size)

        ranges = {
            guard: range_around(self._own, self._guards, [guard])
            for guard in self._guards.all
            if guard.kind == "branch" and is_crossed(guard, wrong)
            if not any(is_crossed(guard, trial) for trial in agreeing)
        }
        excluding = [guard for guard in ranges if not ranges[guard].includes(wrong.size)]
        return max(excluding, key=lambda guard: ranges[guard].volume, default=probes.get(wrong))

    def _without_trials(self) -> SizeChecked:
        graph = self._imported.graph
        if any(map(_may_hold_a_size, graph.layers)) and other_size(graph) is not None:
            return self._held("the source takes no other size")
        return SizeChecked(self._imported, "the source runs at no other size that was tried")

    def _accepted(
        self,
        within: Range,
        reason: str,
        usual: Sequence[Trial],
        probes: Sequence[Trial],
        failures: Mapping[Trial, Failure],
    ) -> SizeChecked:
        imported = self._imported
        if refused := ", ".join(str(trial) for trial in usual if trial in failures):
            note = f"the source also takes {refused}, but the spec refuses that size"
            imported = imported._replace(notes=[*imported.notes, note])
        equal = [*dict.fromkeys(str(x) for x in (*usual, *probes) if x not in failures)]
        if not equal:
            return self._held(reason) if not within.is_unlimited else self._without_trials()
        check = f"and at other sizes: {', '.join(equal[:_MOST_LISTED])}"
        if len(equal) > _MOST_LISTED:
            check += f" and {len(equal) - _MOST_LISTED} more"
        if within.is_unlimited:
            return SizeChecked(imported, check)
        limits = _requirements(imported, within, reason)
        sizes = " and ".join(each.sizes_taken(node.shape) for node, each in limits.items())
        imported = imported._replace(graph=rebuilt(imported.graph, checks=limits))
        return SizeChecked(imported, f"{check}; the spec is held to {sizes}, since {reason}")

    def _held(self, reason: str) -> SizeChecked:
        """Held to the imported size, with plain numbers in the place of formulas."""
        imported, own = self._imported, self._own
        with suppress(ArchspecError):
            imported = self._source.capture(fixed=True)
        one_size = Range({axis: (length(own, axis),) * 2 for axis in free_axes(own.types)})
        graph = rebuilt(imported.graph, checks=_requirements(imported, one_size, reason))
        check = f"the spec is held to this input size, since {reason}"
        return SizeChecked(imported._replace(graph=graph), check)


def _requirements(imported: Imported, within: Range, reason: str) -> dict[Node, RequireSize]:
    """The layer that holds each input to its part of a range."""
    layers = {}
    for number, node in enumerate(imported.graph.inputs):
        own = Range({axis: each for axis, each in within.bounds.items() if axis[0] == number})
        if own.is_unlimited:
            continue
        lows, highs = zip(*own.bounds.values(), strict=True)
        fields: dict[str, object] = {}
        if own.is_one_size:
            fields["size"] = lows
        if not own.is_one_size and max(lows) > 1:
            fields["min"] = compact(lows)
        if not own.is_one_size and min(highs) < HORIZON:
            fields["max"] = compact(tuple(n if n < HORIZON else "any" for n in highs))
        layers[node] = RequireSize.model_validate({**fields, "reason": reason})
    return layers


def _depends_on_batch(guard: Guard, effect: str) -> ArchspecError:
    return ArchspecError(
        f"the source looks at the batch size {guard.place}, {effect}; nothing was written. "
        "A spec treats each sample alike in any batch, so make the source do that first"
    )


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
