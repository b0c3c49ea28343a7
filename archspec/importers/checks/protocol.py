"""What the checks need of a source that can be run."""

from collections.abc import Container, Sequence
from typing import Protocol, Self, runtime_checkable

from torch import Tensor

from archspec.importers.core.guards import Guard, Guards, InputSize
from archspec.importers.results import Imported, LoadedSpec, Types


class Original(Protocol):
    """A source that can be translated and run: a module or an ONNX file.

    `types` are those of the inputs at which it is read. Errors in its outputs count against at
    least `least_scale`.
    """

    types: Types
    least_scale: float

    def capture(self, *, fixed: bool = False) -> Imported:
        """Its translation. If `fixed`, every size is a plain number."""

    def run(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Its outputs. Raises `ArchspecError` for inputs that it doesn't take."""

    def at(self, types: Types) -> Self:
        """The same source, to be read at other inputs. A vector may become a signal of 1×length."""

    def with_responsive_weights(self) -> Self:
        """The same source with weights under which every layer counts, if it can have such.
        Scales near zero and fresh statistics hide whole branches."""

    def check_inside(self, imported: Imported, spec: LoadedSpec) -> list[str]:
        """Check what the outputs may hide, and say how. Raises `Mismatch` at a difference."""


@runtime_checkable
class Branching(Protocol):
    """A source that is read by tracing, so that it may take other paths at other sizes."""

    def guard_sites(self, size: InputSize) -> set[object]:
        """The `site` of each guard that it meets at this size."""

    def guards(self, size: InputSize, sites: Container[object]) -> Guards:
        """The guards at some of those sites, which takes longer."""

    def is_harmless(self, guard: Guard, size: InputSize, *, is_batch: bool) -> bool:
        """Whether a branch that it meets at this size only raises an error or changes nothing.
        This is for a branch whose other side is too large to run."""
