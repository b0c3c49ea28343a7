"""Tables: constants as terms without inputs, a `fill` for one number and else a `parameter`."""

from archspec.importers.core import traced_sizes
from archspec.importers.core.terms import Const, Term, shortest, sized
from archspec.importers.core.views import View
from archspec.ops.base import acts_as
from archspec.ops.indexing import Fill
from archspec.ops.learned import Parameter
from archspec.ops.shapes import Shape
from archspec.ops.types import Layout, in_layout

LOWEST = -1e30
"""At or below this, a number stands for −∞, which neither a spec nor its weights can hold."""


def table(values: Const, layout: Layout = "channels_first") -> Term:
    """The term that gives these values. They come with the channels first, and without a batch."""
    tensor = values.tensor.float().clamp(LOWEST, -LOWEST)
    if values.is_uniform and not values.learned and values.rank:
        return filling(values.shape, float(tensor.flatten()[0]))
    layout = layout if values.rank > 1 else "channels_first"
    stored = tensor.permute(in_layout(tuple(range(values.rank)), layout))
    op = Parameter(shape=tuple(stored.shape), layout=layout)
    return Term(op, [], {"weight": values.holding(stored)})


def filling(shape: Shape, value: float) -> Term:
    """A `fill` term. Only when it becomes a layer does it get an input to take its batch from."""
    return sized(Fill, [], shape=tuple(shape), value=shortest(value))


def is_table(term: Term) -> bool:
    return term.is_constant and not term.inputs


def values_of(term: Term) -> Const:
    """The values of a `parameter` term, with the channels first."""
    values = term.weights["weight"]
    return values.holding(values.tensor.movedim(-1, 0)) if term.is_channels_last else values


def rearranged_table(x: View, layout: Layout) -> Term | None:
    """A view of a table as a table of its own, which spares layout layers. None for other views.

    The view has the batch and then the channels first.
    """
    if not is_table(x.term) or x.axes[0]:
        return None
    if acts_as(x.term.op, Fill):
        return filling(x.shape[1:], x.term.op.value) if x.rank > 1 else None
    if x.repeats:
        return None
    values, atoms = values_of(x.term), x.stored
    split = values.tensor.reshape(traced_sizes.fixed([atom.size for atom in atoms]))
    moved = split.permute([atoms.index(atom) for atom in x.atoms])
    return table(values.holding(moved.reshape(traced_sizes.fixed(x.shape[1:]))), layout)
