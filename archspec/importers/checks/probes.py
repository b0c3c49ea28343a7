"""Probes: trials on the other side of each guard, as in concolic testing.

Beyond a guard the source may only raise an error, as after an `assert`, or skip a step that does
nothing there. Then the import holds there too, which a probe shows. The path that a probe takes
may have guards of its own, as `h > 512 and w > 512` has, so those are probed in turn.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.checks.boundaries import BATCH_AXIS, Line, Range, crossings, spatial_lines
from archspec.importers.checks.protocol import Branching
from archspec.importers.checks.trials import Trial, Trials
from archspec.importers.core.guards import Guard, Guards, InputSize

_PROBES = {"branch": 2, "conversion": 2, "piece": 1}
"""For each crossing. At the nearest size both sides of a branch often agree,
so one further on is tried as well."""
_MOST_DEPTH = 4
_STRIDE = 32
"""Many sources take only multiples of this."""
_NEIGHBOURS = 64


class Cause(NamedTuple):
    """The guard of the imported trace that leads off its path, and whether the batch does that."""

    guard: Guard
    is_batch: bool


_Condition = tuple[Guards, Guard]
"""A branch, with the guards among which it can be evaluated."""


class _Path(NamedTuple):
    """The guards of a trace at `origin`. One other than the imported trace has a `cause`, and the
    `conditions` of other traces that lead to it."""

    guards: Guards
    origin: InputSize
    cause: Cause | None = None
    depth: int = 0
    conditions: Sequence[_Condition] = ()

    def conditions_before(self, guard: Guard) -> list[_Condition]:
        """The branches that the source takes on its way to a guard."""
        earlier = takewhile(lambda each: each is not guard, self.guards.all)
        return [*self.conditions, *((self.guards, x) for x in earlier if x.kind == "branch")]


class Probing:
    """Probes the guards of an import inside a range. The `usual` trials serve where they can.

    `probes` are the further trials. `unverified` are the guards whose other side is too large to
    run, or can't be covered by trials.
    """

    def __init__(
        self, trials: Trials, guards: Guards, within: Range, usual: Sequence[Trial]
    ) -> None:
        self.probes: dict[Trial, Cause] = {}
        self.unverified: list[Cause] = []
        self._source = trials.source if isinstance(trials.source, Branching) else None
        self._trials, self._within, self._usual = trials, within, usual
        self._sites = self._source.guard_sites(trials.own) if self._source else set()
        self._traced = {trials.own}
        self._explore(_Path(guards, trials.own))

    def _explore(self, path: _Path) -> None:
        batch_line = Line(path.origin, (BATCH_AXIS,))
        for guard in path.guards.all:
            for is_batch, lines in (False, spatial_lines(path.origin)), (True, [batch_line]):
                cause = path.cause or Cause(guard, is_batch)
                found = self._beyond(path, guard, lines, cause)
                if guard.kind == "piece":
                    continue
                if found and not any(self._meets(guard, trial.size) for trial in found):
                    found += self._beyond_on_path(path, guard, lines, cause)
                conditions = [*path.conditions_before(guard), (path.guards, guard)]
                for trial in found:
                    self._follow(trial.size, cause, path.depth + 1, conditions)

    def _meets(self, guard: Guard, size: InputSize) -> bool:
        """Whether the source comes to a guard at this size. If it can't be traced there, `_follow`
        says so."""
        try:
            return not self._source or guard.site in self._source.guard_sites(size)
        except ArchspecError:
            return True

    def _beyond_on_path(
        self, path: _Path, guard: Guard, lines: Sequence[Line], cause: Cause
    ) -> list[Trial]:
        """Trials past a guard at which the branches before it go as they did. In
        `w % 2 == 0 and w > 1024`, a width of 1025 never comes to the second comparison."""
        conditions = path.conditions_before(guard)

        def is_wanted(size: InputSize) -> bool:
            return (
                self._within.includes(size)
                and path.guards.differ(guard, path.origin, size)
                and not any(guards.differ(each, path.origin, size) for guards, each in conditions)
            )

        for line in lines:
            for nearest, _ in crossings(path.guards, guard, line):
                lengths = _lengths_from(nearest, line.start)
                if not (size := next(filter(is_wanted, map(line.at, lengths)), None)):
                    continue
                if not self._trials.affords(size):
                    if not self._is_harmless(path, guard, BATCH_AXIS in line.axes):
                        self.unverified.append(cause)
                elif trial := self._trials.at(size):
                    self.probes.setdefault(trial, cause)
                    return [trial]
        return []

    def _beyond(
        self, path: _Path, guard: Guard, lines: Sequence[Line], cause: Cause
    ) -> list[Trial]:
        """Probe where a guard comes out the other way, moving along these lines. The result has the
        nearest trial of each crossing, from which the search goes on."""
        is_batch = any(BATCH_AXIS in line.axes for line in lines)
        if guard.kind == "conversion" and not is_batch:  # Each value is a path of its own.
            if any(any(self._sizes_beyond(path, guard, line)) for line in lines):
                self.unverified.append(cause)
            return []
        if known := self._known_beyond(path, guard, is_batch):
            return known
        found: list[Trial] = []
        is_too_large = False
        for line in lines:
            if found and len(line.axes) > 1 and line is lines[-1]:
                break  # All axes at once is for sources that take only one aspect ratio.
            for sizes in self._sizes_beyond(path, guard, line):
                affordable = [size for size in sizes if self._trials.affords(size)]
                ran = self._first_that_run(affordable, _PROBES[guard.kind])
                is_too_large |= not ran and len(affordable) < len(sizes)
                found += ran[:1]
                for trial in ran:
                    self.probes.setdefault(trial, cause)
        if is_too_large and not self._is_harmless(path, guard, is_batch):
            self.unverified.append(cause)
        return found

    def _known_beyond(self, path: _Path, guard: Guard, is_batch: bool) -> list[Trial]:
        """The trials so far that serve as a guard's probes. One that lies off the guard's path
        says nothing of a branch, but does show whether a formula is followed."""
        known = [*self._usual] if guard.kind == "piece" or not path.cause else []
        if guard.kind == "piece":
            known += self.probes

        def moved(size: InputSize) -> InputSize:
            """Only as far as the lines in question lead."""
            if is_batch:
                return path.origin._replace(batch=size.batch)
            return path.origin._replace(types=size.types)

        return [
            trial
            for trial in known
            if (trial.size.batch != path.origin.batch) == is_batch
            if path.guards.differ(guard, path.origin, moved(trial.size))
        ]

    def _sizes_beyond(self, path: _Path, guard: Guard, line: Line) -> Iterator[list[InputSize]]:
        """For each crossing on a line, some sizes past it, the nearest first."""
        for nearest, further in crossings(path.guards, guard, line):
            if nearest > line.start:
                rounded = [-(-nearest // step) * step for step in (_STRIDE, line.start)]
                lengths = [nearest, nearest * 3 // 2, *rounded, 2 * line.start]
            else:
                lengths = [nearest, nearest // 2, nearest // _STRIDE * _STRIDE, further]
            sizes = [line.at(n) for n in dict.fromkeys(lengths) if n > 0]
            sizes = [x for x in sizes if path.guards.differ(guard, path.origin, x)]
            if sizes := [size for size in sizes if self._within.includes(size)]:
                yield sizes

    def _first_that_run(self, sizes: Sequence[InputSize], most: int) -> list[Trial]:
        found: list[Trial] = []
        for size in sizes:
            if len(found) < most and (trial := self._trials.at(size)):
                found.append(trial)
        return found

    def _is_harmless(self, path: _Path, guard: Guard, is_batch: bool) -> bool:
        if guard.kind != "branch" or not self._source:
            return False
        return self._source.is_harmless(guard, path.origin, is_batch=is_batch)

    def _follow(
        self, size: InputSize, cause: Cause, depth: int, conditions: Sequence[_Condition]
    ) -> None:
        """Probe the guards that the source meets at this size, and met at none before."""
        if size in self._traced or not self._source:
            return
        self._traced.add(size)
        try:
            new = self._source.guard_sites(size) - self._sites
            guards = self._source.guards(size, new) if new else None
        except ArchspecError:
            self.unverified.append(cause)
            return
        self._sites |= new
        if guards and guards.all and depth > _MOST_DEPTH:
            self.unverified.append(cause)
        elif guards:
            self._explore(_Path(guards, size, cause, depth, conditions))


def _lengths_from(nearest: int, start: int) -> list[int]:
    """Lengths from `nearest` on, away from `start`: its neighbours, and then round ones."""
    steps = [start, *(2**power for power in range(nearest.bit_length() + 1))]
    if nearest > start:
        return [*range(nearest, nearest + _NEIGHBOURS), *(-(-nearest // n) * n for n in steps)]
    lengths = [*range(nearest, nearest - _NEIGHBOURS, -1), *(nearest // n * n for n in steps)]
    return [each for each in lengths if each > 0]
