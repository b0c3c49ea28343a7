"""What loading weights came to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from archspec.ir.graph import Node
from archspec.ir.preprocess import Processing
from archspec.ops.shapes import Shape, show
from archspec.weights.origin import Training, combined

if TYPE_CHECKING:  # A model without weights needs no NumPy.
    from archspec.models.matching.target import Target
    from archspec.passes.resizing.resize import Resized, Step
    from archspec.passes.rewriter import Model
    from archspec.weights.tensors import Tensor

_LISTED = 12
_Lists = dict[str, Sequence[object]]


class Misfit(NamedTuple):
    """A tensor that has another shape than the weight for which it is meant.

    `layer` is the one that it is from, where that is known.
    """

    key: str
    given: "Tensor"
    wanted: Shape
    layer: Node | None = None

    def __str__(self) -> str:
        given = show(self.given.shape) or "a scalar"
        return f"{self.key} (given {given}, needs {show(self.wanted)})"


class Difference(NamedTuple):
    """One way in which two networks differ, in words. `path` is the layer's, if it is about one."""

    path: str
    description: str

    def __str__(self) -> str:
        return self.description


class SourceNetwork(NamedTuple):
    """The network that some weights belong to, or its scope at `prefix`.

    `unknown` are the layers, of it and of the target, that Python code had changed.
    """

    model: "Model"
    prefix: str = ""
    unknown: frozenset[Node] = frozenset()


class ScalingLayer(NamedTuple):
    """A layer that `train` added to a source: its `node` there, and its `item` in the spec."""

    node: Node
    item: Mapping[str, object]


@dataclass
class Loaded:
    """The tensors that a source gave a network, and what it didn't give.

    `missing` and `misfits` are the network's keys, and `unused` the source's. `changes` are how the
    network differs from the source's own, if the two were compared (`is_compared`). `notes` say
    anything else that the user should know.

    Weights of other widths or depths were `resized` in these `steps`. Of those tensors, the source
    has `given` only so many values each. `scaling` are the source's layers that the network gets.

    The rest came with the weights, from `files`: their `origin`, their `processing`, and their
    run's `training` (see `Record`). `spec_processing` is what their own spec's text says.
    """

    tensors: dict[str, "Tensor"] = field(default_factory=dict, repr=False)
    missing: list[str] = field(default_factory=list)
    misfits: list[Misfit] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    changes: list[Difference] = field(default_factory=list)
    is_compared: bool = False
    notes: list[str] = field(default_factory=list)
    resized: list[tuple["Target", "Resized"]] = field(default_factory=list, repr=False)
    steps: list["Step"] = field(default_factory=list)
    given: dict[str, int] = field(default_factory=dict, repr=False)
    scaling: list[ScalingLayer] = field(default_factory=list, repr=False)
    processing: Processing = field(default_factory=Processing)
    spec_processing: Processing | None = None
    origin: Training = "trained"
    training: Mapping[str, object] | None = None
    files: list[Path] = field(default_factory=list)

    @property
    def fresh(self) -> list[str]:
        """The network's tensors that keep their initial values."""
        return [*self.missing, *(misfit.key for misfit in self.misfits)]

    @property
    def is_whole(self) -> bool:
        return not (self.missing or self.misfits or self.unused or self.changes or self.steps)

    @property
    def has_grown(self) -> bool:
        return any(step.action in ("widened", "added") for step in self.steps)

    def extend(self, other: "Loaded") -> None:
        """Add what another source gave."""
        self.origin = combined(each.origin for each in (self, other) if each.tensors)
        self.spec_processing = self.spec_processing or other.spec_processing
        self.tensors |= other.tensors
        self.missing += other.missing
        self.misfits += other.misfits
        self.unused += other.unused
        self.changes += other.changes
        self.notes += other.notes
        self.processing = self.processing.or_else(other.processing)
        self.resized += other.resized
        self.steps += other.steps
        self.scaling += other.scaling
        self.given = {k: n for k, n in self.given.items() if k not in other.tensors} | other.given
        self.files += other.files

    def leave_out(self, prefixes: tuple[str, ...]) -> None:
        """Drop what is said of the scopes that another source fills. A prefix ends in a dot."""
        self.missing = [key for key in self.missing if not key.startswith(prefixes)]
        self.misfits = [each for each in self.misfits if not each.key.startswith(prefixes)]
        self.changes = [each for each in self.changes if not f"{each.path}.".startswith(prefixes)]
        self.steps = [each for each in self.steps if not f"{each.path}.".startswith(prefixes)]

    def pass_over(self, names: Collection[str], backbone: str) -> None:
        """Don't count as unused the source's tensors that come after a backbone's end."""
        left = [name for name in self.unused if name not in names]
        if len(left) < len(self.unused):
            self.notes.append(f"`{backbone}` ends before its source does")
        self.unused = left

    def faults(self) -> str:
        """Why the weights don't fit, in indented lines."""
        first = [f"they are from another network: {c}" for c in self.changes[:1]]
        groups: _Lists = self._steps_by_action("would be ") | {
            "missing": self.missing,
            "the wrong shape": self.misfits,
            "extra": self.unused,
        }
        lists = [listed(title, items) for title, items in groups.items() if items]
        return "\n".join(f"  {line}" for line in [*first, *lists, *self.notes])

    def _steps_by_action(self, lead: str = "") -> _Lists:
        actions = dict.fromkeys(step.action for step in self.steps)
        return {lead + each: [x for x in self.steps if x.action == each] for each in actions}

    def __str__(self) -> str:
        groups = self._steps_by_action()
        groups |= {"left fresh": [*self.misfits, *self.missing], "unused": self.unused}
        lines = [listed(title, items) for title, items in groups.items() if items]
        if self.changes:
            lines.append(listed("changed", self.changes, "\n    "))
        return "\n  ".join([f"loaded {len(self.tensors):,} tensors", *lines, *self.notes])


def listed(title: str, items: Sequence[object], separator: str = ", ") -> str:
    """A title, the count of items, and the first few of them: `missing (2): a, b`."""
    more = [f"and {len(items) - _LISTED:,} more"] if len(items) > _LISTED else []
    lead = separator.removeprefix(",")
    return f"{title} ({len(items):,}):{lead}{separator.join([*map(str, items[:_LISTED]), *more])}"
