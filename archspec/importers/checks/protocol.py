"""What the checks need of a source that can be run."""

from collections.abc import Sequence
from typing import Protocol, Self

from torch import Tensor

from archspec.importers.source import Imported, LoadedSpec, Types


class Original(Protocol):
    """`types` are those of the inputs at which it is read. Errors in its outputs count against at
    least `least_scale`."""

    types: Types
    least_scale: float

    def capture(self, *, fixed: bool = False) -> Imported:
        """Its graph. If `fixed`, every size is a plain number."""

    def run(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Raises `ArchspecError` for inputs that it doesn't take."""

    def at(self, types: Types) -> Self:
        """The same source, to be read at other inputs."""

    def lively(self) -> Self:
        """The same source with weights under which every layer counts, if it can have such."""

    def look_inside(self, imported: Imported, spec: LoadedSpec) -> list[str]:
        """Check what the outputs may hide, and say how. Raises `Mismatch` at a difference."""
