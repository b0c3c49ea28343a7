"""What loading weights came to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from archspec.ops.shapes import Shape, show
from archspec.weights.tensors import Tensor

_LISTED = 12


class Misfit(NamedTuple):
    key: str
    given: Shape
    wanted: Shape

    def __str__(self) -> str:
        return f"{self.key} (given {show(self.given) or 'a scalar'}, needs {show(self.wanted)})"


@dataclass
class Loaded:
    """`missing` and `misfits` are the network's keys, and `unused` the source's.

    `notes` say anything else that the user should know.
    """

    tensors: dict[str, Tensor] = field(default_factory=dict, repr=False)
    missing: list[str] = field(default_factory=list)
    misfits: list[Misfit] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def loaded(self) -> list[str]:
        return list(self.tensors)

    @property
    def fresh(self) -> list[str]:
        """The network's tensors that keep their initial values."""
        return [*self.missing, *(misfit.key for misfit in self.misfits)]

    @property
    def is_whole(self) -> bool:
        return not (self.missing or self.misfits or self.unused)

    def extend(self, other: "Loaded") -> None:
        self.tensors |= other.tensors
        self.missing += other.missing
        self.misfits += other.misfits
        self.unused += other.unused
        self.notes += other.notes

    def leave_out(self, prefixes: tuple[str, ...]) -> None:
        """Say nothing of the scopes that another source fills."""
        self.missing = [key for key in self.missing if not key.startswith(prefixes)]
        self.misfits = [each for each in self.misfits if not each.key.startswith(prefixes)]

    def faults(self) -> str:
        groups = (
            ("missing", self.missing),
            ("the wrong shape", self.misfits),
            ("extra", self.unused),
        )
        return "\n".join(_listed(title, items) for title, items in groups if items) + self._notes()

    def __str__(self) -> str:
        groups = ("left fresh", [*self.misfits, *self.missing]), ("unused", self.unused)
        lists = [_listed(title, items) for title, items in groups if items]
        return "\n".join([f"loaded {len(self.tensors):,} tensors", *lists]) + self._notes()

    def _notes(self) -> str:
        return "".join(f"\n  {note}" for note in self.notes)


def _listed(title: str, items: Sequence[object]) -> str:
    more = f", and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return f"  {title} ({len(items):,}): {', '.join(map(str, items[:_LISTED]))}{more}"
