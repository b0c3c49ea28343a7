"""Reading and writing with square brackets, and the operators that do the same."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from archspec.importers.core import sizes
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
    """One for each axis, and None for each new one."""
    is_several = isinstance(index, tuple) or (
        isinstance(index, list) and not all(isinstance(each, int) for each in index)
    )
    items = [_item(each) for each in (index if is_several else [index])]
    if not any(each is Ellipsis for each in items):
        items.append(Ellipsis)
    at = next(i for i, each in enumerate(items) if each is Ellipsis)
    missing = rank - sum(each is not None for each in items) + 1
    return [*items[:at], *[slice(None)] * missing, *items[at + 1 :]]


def _item(item: Any) -> Any:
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
    x, axis, picks = lifted(x), 0, {}
    for item in items:
        if item is None:
            x = axes.with_axes(x, [axis])
        elif isinstance(item, int):
            x, axis = axes.selected(x, axis, item), axis - 1
        elif isinstance(item, slice):
            x = axes.sliced(x, axis, item.start, item.stop, item.step or 1)
        else:
            picks[axis] = item
        axis += 1
    return _picked(x, picks) if picks else x


def _indices(index: Value) -> torch.Tensor:
    if not (table := known(index)):
        raise Inexpressible("its indices depend on the input")
    return table.tensor


def _run(index: Value) -> tuple[int, int] | None:
    """The start and the end of indices that count up, along one of their axes."""
    indices = _indices(index)
    if indices.dtype == torch.bool or indices.numel() != max(indices.shape, default=0):
        return None
    first, count = int(indices.flatten()[0]), sizes.product(index.shape)
    is_run = first >= 0 and torch.equal(indices.flatten().long(), torch.arange(int(count)) + first)
    return (first, count + first) if is_run else None


def _picked(x: View, given: dict[int, Value]) -> View:
    """Indices into neighbouring axes are indices into those axes joined."""
    first, *others = given
    if others != [*range(first + 1, first + len(given))]:
        raise Inexpressible("it indexes axes that aren't neighbours at once")
    end, shape = first + len(given), elementwise.broadcast([*given.values()])
    runs = [*map(_run, given.values())]
    if all(runs) and _are_in_order(given, shape):
        for axis, run in zip(given, runs, strict=True):
            x = axes.sliced(x, axis, *run)  # type: ignore[misc]
        return reshape(x, (*x.shape[:first], *shape, *x.shape[end:]))
    picks = {axis: _indices(index) for axis, index in given.items()}
    indices = picks[first]
    for axis in others:
        indices = indices % int(x.shape[axis - 1]) if axis == first + 1 else indices
        indices = indices * int(x.shape[axis]) + picks[axis] % int(x.shape[axis])
    joined = View(x.term, [*x.axes[:first], sum(x.axes[first:end], ()), *x.axes[end:]])
    return axes.taken(joined, first, indices)


def _are_in_order(given: dict[int, Value], shape: Sequence[int]) -> bool:
    """Whether each index runs along a later axis of the result than the one before."""
    places = [
        axis
        for index in given.values()
        for axis, size in enumerate(index.shape, len(shape) - index.rank)
        if size > 1
    ]
    return places == sorted({*places})


@rule("setitem", python=True)
def _setitem(x: Value, index: Any, value: Any) -> Value:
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
    kept = [size for size, item in zip(shape, items, strict=True) if isinstance(item, slice)]
    part = value if isinstance(value, View | Const) else as_constant(value)
    part = axes.reshaped_value(part, part.shape[max(part.rank - len(kept), 0) :])
    return joins.overwritten(x, axes.reshaped_value(axes.expanded(part, kept), shape), box)


def _box(items: Sequence[Any], shape: Sequence[int]) -> Iterator[tuple[int, slice]]:
    """The positions that these items take, by axis, with bounds that count from the start."""
    for axis, (item, size) in enumerate(zip(items, shape, strict=True)):
        if isinstance(item, int):
            item = slice(item, item + 1 or None)
        if not isinstance(item, slice) or item.step not in (None, 1):
            raise Inexpressible("it writes to scattered positions")
        if item != slice(None):
            bounds = item.start or 0, size if item.stop is None or item.stop > size else item.stop
            start, end = (sizes.maximum(size + at, 0) if at < 0 else at for at in bounds)
            yield axis, slice(start, max(start, end))


def written_back(base: Value, values: Value, view: RecordedCall, index: int) -> Value:
    """A tensor after its view, result `index` of this call, was given new values."""
    args, kwargs = replaced_leaves(value_of, (view.args, view.kwargs))
    if view.name == "getitem":
        return _setitem(base, args[1], values)
    if view.name in ("permute", "transpose", "movedim", "swapaxes", "t", "T", "mT"):
        order = view.function(torch.empty(*range(2, base.rank + 2)), *args[1:], **kwargs).shape
        return axes.permuted(values, [order.index(axis + 2) for axis in range(base.rank)])
    parts: Sequence[TensorRef] = refs_in(view.results)
    if len(parts) == 1 and torch.Size(parts[0].shape).numel() == torch.Size(args[0].shape).numel():
        return reshape(lifted(values), base.shape)
    binding = bound(view.name, (base, *args[1:]), kwargs)
    if not binding or "dim" not in (given := binding.arguments):
        raise Inexpressible(f"it writes through a view made by `{view.name}`")
    axis = given["dim"] % base.rank
    if values.rank < base.rank:
        at = given.get("index", index)
    else:
        start = (
            given.get("start", sum(part.shape[axis] for part in parts[:index])) % base.shape[axis]
        )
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


rules(
    {
        "copy": lambda target, source, *_: axes.expanded(source, target.shape),
        "embedding": lambda table, at, padding, *_: lookup.embedding(
            table, at, padding if padding >= 0 else None
        ),
        "fill": lambda x, value: _setitem(x, ..., value),
        "index_select": lambda x, axis, index: _getitem(
            x, (slice(None),) * (axis % x.rank) + (index,)
        ),
        "zero": lambda x: _setitem(x, ..., 0),
    }
)
