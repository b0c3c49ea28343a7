"""Reading and writing with square brackets, and the operators that do the same.

x[:, 1:, None]              slice
x[:, [2, 0, 1]]             gather
table[ids]                  embedding
x[:, :4] = y                slice, concat
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from archspec.importers.core import traced_sizes
from archspec.importers.core.materialise import reshape
from archspec.importers.core.terms import Const, Inexpressible
from archspec.importers.core.views import Value, View
from archspec.importers.rules import axes, elementwise, joins, lookup
from archspec.importers.rules.constants import as_constant, filled, known, lifted, scalar
from archspec.importers.torch.aten.table import rule, rules
from archspec.importers.torch.recording.numbers import value_of
from archspec.importers.torch.recording.trace import (
    RecordedCall,
    TensorRef,
    refs_in,
    replaced_leaves,
)
from archspec.importers.torch.schemas import bound


def _items(index: Any, rank: int) -> list[Any]:
    """An index with `...` spelled out: an item for each axis, and None for each new one."""
    is_list_of_items = isinstance(index, list) and not all(isinstance(each, int) for each in index)
    written = index if isinstance(index, tuple) or is_list_of_items else [index]
    items = [_item(each) for each in written]
    dots = next((at for at, each in enumerate(items) if each is Ellipsis), len(items))
    before, after = items[:dots], items[dots + 1 :]
    indexed = [each for each in before + after if each is not None]
    return before + [slice(None)] * (rank - len(indexed)) + after


def _item(item: Any) -> Any:
    """One item of an index, with an int for a scalar tensor and a tensor for a list."""
    if isinstance(item, slice):
        return slice(*(_item(bound) for bound in (item.start, item.stop, item.step)))
    if isinstance(item, Const) and not item.rank:
        return int(item.tensor)
    return Const(torch.tensor(item)) if isinstance(item, list | tuple | range) else item


@rule("getitem", python=True)
def _getitem(x: Value, index: Any) -> View:
    items = _items(index, x.rank)
    if isinstance(x, Const) and isinstance(items[0], View):
        return lookup.embedding(x, items[0])
    x = lifted(x)
    axis = 0
    tensors = {}
    for item in items:
        if isinstance(item, int):
            x = axes.selected(x, axis, item)
            continue  # That axis is gone.
        if item is None:
            x = axes.with_axes(x, [axis])
        elif isinstance(item, slice):
            x = axes.sliced(x, axis, item.start, item.stop, item.step or 1)
        else:
            tensors[axis] = item
        axis += 1
    return _advanced_index(x, tensors) if tensors else x


def _indices(index: Value) -> torch.Tensor:
    table = known(index)
    if table is None:
        raise Inexpressible("its indices depend on the input")
    return table.tensor


def _as_range(index: Value) -> tuple[int, int] | None:
    """The start and the end of indices that count up, along one of their axes."""
    indices = _indices(index)
    if indices.dtype == torch.bool or indices.numel() != max(indices.shape, default=0):
        return None
    first, count = int(indices.flatten()[0]), traced_sizes.product(index.shape)
    counts_up = torch.equal(indices.flatten().long(), torch.arange(int(count)) + first)
    return (first, count + first) if counts_up and first >= 0 else None


def _advanced_index(x: View, given: dict[int, Value]) -> View:
    """Index some axes with tensors: by slices if those are ranges, and else by one `gather`."""
    first, *others = given
    end = first + len(given)
    if others != list(range(first + 1, end)):
        raise Inexpressible("it indexes axes that aren't neighbours at once")
    shape = elementwise.broadcast(list(given.values()))
    ranges = [_as_range(index) for index in given.values()]
    if all(ranges) and _are_in_order(given, shape):
        for axis, bounds in zip(given, ranges, strict=True):
            x = axes.sliced(x, axis, *bounds)  # type: ignore[misc]
        return reshape(x, (*x.shape[:first], *shape, *x.shape[end:]))
    # Indices into neighbouring axes are one row-major index into those axes, flattened.
    flat = _indices(given[first])
    if others:
        flat = flat % int(x.shape[first])
    for axis in others:
        size = int(x.shape[axis])
        flat = flat * size + _indices(given[axis]) % size
    return axes.taken(x.flattened(first, end), first, flat)


def _are_in_order(given: dict[int, Value], shape: Sequence[int]) -> bool:
    """Whether each index runs along a later axis of the result than the one before."""
    varying = []
    for index in given.values():
        for axis, size in enumerate(index.shape, len(shape) - index.rank):
            if size > 1:
                varying.append(axis)
    return varying == sorted(set(varying))


@rule("setitem", python=True)
def _setitem(x: Value, index: Any, value: Any) -> Value:
    """`x` after `x[index] = value`, where the index is a mask or a box."""
    if isinstance(index, View | Const) and index.shape == x.shape:
        return elementwise.where(index, value, x)
    items = [item for item in _items(index, x.rank) if item is not None]
    box = dict(_box(items, x.shape))
    shape = [
        box[axis].stop - box[axis].start if axis in box else size
        for axis, size in enumerate(x.shape)
    ]
    if 0 in shape:
        return x
    # The value broadcasts against the box without the axes that an int has selected.
    target = [size for size, item in zip(shape, items, strict=True) if isinstance(item, slice)]
    part = value if isinstance(value, View | Const) else as_constant(value)
    extra_axes = max(part.rank - len(target), 0)
    part = axes.expanded(axes.reshaped_value(part, part.shape[extra_axes:]), target)
    return joins.overwritten(x, axes.reshaped_value(part, shape), box)


def _box(items: Sequence[Any], shape: Sequence[int]) -> Iterator[tuple[int, slice]]:
    """The positions that these items take, by axis, with bounds that count from the start."""
    for axis, (item, size) in enumerate(zip(items, shape, strict=True)):
        if isinstance(item, int):
            item = slice(item, item + 1 or None)
        if not isinstance(item, slice) or item.step not in (None, 1):
            raise Inexpressible("it writes to scattered positions")
        if item != slice(None):
            bounds = item.start or 0, size if item.stop is None or item.stop > size else item.stop
            start, end = (traced_sizes.maximum(size + at, 0) if at < 0 else at for at in bounds)
            yield axis, slice(start, max(start, end))


def written_back(base: Value, values: Value, view: RecordedCall, index: int) -> Value:
    """A tensor after an in-place change to a view of it: result `index` of the call `view`."""
    args, kwargs = replaced_leaves(value_of, (view.args, view.kwargs))
    if view.name == "getitem":
        return _setitem(base, args[1], values)
    if view.name in ("permute", "transpose", "movedim", "swapaxes", "t", "T", "mT"):
        # On a tensor whose axis i has size i + 2, the result's shape shows the permutation.
        order = view.function(torch.empty(*range(2, base.rank + 2)), *args[1:], **kwargs).shape
        return axes.permuted(values, [order.index(axis + 2) for axis in range(base.rank)])
    parts: Sequence[TensorRef] = refs_in(view.results)
    if len(parts) == 1 and torch.Size(parts[0].shape).numel() == torch.Size(args[0].shape).numel():
        return reshape(lifted(values), base.shape)
    binding = bound(view.name, (base, *args[1:]), kwargs)
    if not binding or "dim" not in binding.arguments:
        raise Inexpressible(f"it writes through a view made by `{view.name}`")
    given = binding.arguments
    axis = given["dim"] % base.rank
    if values.rank < base.rank:  # `select` or `unbind`
        at = given.get("index", index)
    else:  # `narrow` or `split`
        earlier = sum(part.shape[axis] for part in parts[:index])
        start = given.get("start", earlier) % base.shape[axis]
        at = slice(start, start + values.shape[axis])
    return _setitem(base, (slice(None),) * axis + (at,), values)


@rule("gather")
def _gather(x: Value, axis: int, index: Value, *_: Any) -> Value:
    if isinstance(x, Const) and x.is_uniform and not x.learned:
        return filled(index.shape, scalar(x))
    indices = _indices(index).movedim(axis, -1)
    line = indices.reshape(-1, indices.shape[-1])[0]
    if (indices != line).any():
        raise Inexpressible("it takes other positions in each row")
    return axes.taken(lifted(x), axis, line)


@rule("embedding")
def _embedding(table: Value, indices: Value, padding_index: int, *_: Any) -> View:
    return lookup.embedding(table, indices, padding_index if padding_index >= 0 else None)


@rule("index_select")
def _index_select(x: Value, axis: int, index: Value) -> View:
    axes_before = (slice(None),) * (axis % x.rank)
    return _getitem(x, (*axes_before, index))


rules(
    {
        "copy": lambda target, source, *_: axes.expanded(source, target.shape),
        "fill": lambda x, value: _setitem(x, ..., value),
        "zero": lambda x: _setitem(x, ..., 0),
    }
)
