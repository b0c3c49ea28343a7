"""Looking integers up in a table."""

import torch

from archspec.importers.core import traced_sizes
from archspec.importers.core.arranging import BatchFirst
from archspec.importers.core.materialise import materialise_stored, reshape
from archspec.importers.core.terms import Const, Inexpressible, Term
from archspec.importers.core.views import Value, View, as_stored
from archspec.importers.rules.axes import sliced
from archspec.importers.rules.constants import lifted
from archspec.ops.learned import Embedding


def embedding(table: Value, indices: Value, padding_index: int | None = None) -> View:
    """`table[indices]`: the table's first axis gives way to the axes of `indices`."""
    if isinstance(table, View) or isinstance(indices, Const):
        raise Inexpressible("its indices and its table both depend on the input")
    if indices.constant:
        return _rows(table, indices, indices.constant.tensor)
    if indices.term.type.dtype != "int":
        raise Inexpressible("its indices are computed, and a spec computes only in floating point")
    batch_first = BatchFirst(indices)
    rows = table.holding(table.tensor.reshape(table.shape[0], -1))
    op = Embedding(count=rows.shape[0], out=rows.shape[1], padding_index=padding_index)
    found = as_stored(Term(op, [materialise_stored(batch_first(indices))], {"weight": rows}))
    return reshape(batch_first.restore(found), (*indices.shape, *table.shape[1:]))


def _rows(table: Const, indices: View, values: torch.Tensor) -> View:
    """A lookup whose indices follow the input's size but not its values: one row, or a range."""
    first, count = int(values.flatten()[0]), indices.shape[-1]
    if (values == first).all() and indices.repeats:
        row = Const.computed(table.tensor[first], [table])
        view = lifted(row).expanded((*indices.shape, *row.shape))
        view.constant = row.holding(row.tensor.expand(traced_sizes.fixed(view.shape)))
        return view
    if not (values == torch.arange(int(count)) + first).all():
        raise Inexpressible("its indices follow the input's size")
    rows = sliced(lifted(table), 0, first, count + first)
    return rows.expanded((*indices.shape, *table.shape[1:]))
