"""The results of an import's stages, for every kind of source. They need no PyTorch."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from archspec.backends.yaml.writer import write_spec
from archspec.ir.graph import Graph
from archspec.ir.preprocess import Processing
from archspec.ops.types import Type
from archspec.weights.tensors import Tensors

if TYPE_CHECKING:
    from archspec.importers.core.guards import Guards

Types = Mapping[str, Type]
"""The types of a source's inputs, by name and in order."""

_MOST_WRITTEN_LABELS = 30


class Shortfall(str):
    """A check's line that reports a difference from the source, and so becomes a note."""

    __slots__ = ()


class Imported(NamedTuple):
    """A source as a graph with its weights.

    `notes` say where it trains differently from the source. A traced source has `guards`, under
    which it takes the path that was read. One that `is_declared` is the list of layers that the
    source itself gives, which hold at any size. Such a source also knows whether it `has_classes`.

    `moved_batches` has the number of each output whose batch isn't first in the source, with the
    axis that it is there.
    """

    graph: Graph
    tensors: Tensors
    notes: Sequence[str] = ()
    guards: "Guards | None" = None
    is_declared: bool = False
    has_classes: bool | None = None
    moved_batches: Mapping[int, int] = {}


class LoadedSpec(NamedTuple):
    """A spec's text, and what it loads as. `keys` gives its key for each of the imported ones."""

    text: str
    graph: Graph
    tensors: Tensors
    keys: Mapping[str, str]


class Verified(NamedTuple):
    """A finished import. `checks` say what was compared, and `notes` where the spec falls short."""

    spec: LoadedSpec
    checks: Sequence[str]
    notes: Sequence[str] = ()
    processing: Processing = Processing()


def written(imported: Imported, processing: Processing | None = None) -> LoadedSpec:
    """An import as a spec, which opens with its notes. A long list of labels is left to the weights
    file."""
    processing = processing or Processing()
    if len(processing.labels) > _MOST_WRITTEN_LABELS:
        processing = processing._replace(labels=())
    text, graph, keys = write_spec(
        imported.graph, processing, imported.notes, has_classes=imported.has_classes
    )
    tensors = {keys[key]: tensor for key, tensor in imported.tensors.items()}
    return LoadedSpec(text, graph, tensors, keys)


def brief(error: BaseException) -> str:
    """The first line of another library's error."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]


def listing(names: Sequence[str], most: int = 3) -> str:
    """As in "`a`, `b`, `c` and 2 more"."""
    shown = ", ".join(f"`{name}`" for name in names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown
