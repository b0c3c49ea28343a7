"""The ONNX operators that move, pad and resample values, in the manner of `table`."""

from collections.abc import Callable, Sequence
from math import floor
from typing import Any

import numpy as np

from archspec.importers.core import traced_sizes
from archspec.importers.core.materialise import reshape
from archspec.importers.core.terms import Inexpressible
from archspec.importers.core.views import Value, View
from archspec.importers.onnx.operators.layers import learned
from archspec.importers.onnx.shape_arithmetic import numbers_in
from archspec.importers.rules import axes as ax
from archspec.importers.rules import joins, lookup, pools
from archspec.importers.rules.constants import scalar
from archspec.importers.rules.padding import pad
from archspec.ops.base import acts_as
from archspec.ops.layout import Slice
from archspec.ops.merge import Concat
from archspec.ops.shapes import replaced

_ROUNDINGS = {"round_prefer_floor": "half_down", "round_prefer_ceil": "half_up"}


def _reshape(x: View, shape: Any, *, allowzero: int = 0) -> View:
    return reshape(x, [size or x.shape[axis] for axis, size in enumerate(numbers_in(shape))])


def flatten(x: View, *, axis: int = 1) -> View:
    return reshape(x, (traced_sizes.product(x.shape[:axis]), traced_sizes.product(x.shape[axis:])))


def _expand(x: View, shape: Any) -> View:
    wanted = [1] * (x.rank - len(numbers_in(shape))) + numbers_in(shape)
    return x.expanded(wanted)


def _squeeze(x: View, axes: Any = None) -> View:
    """`Squeeze`. Without `axes` the first stays: it is the batch, which is 1 only in the file."""
    return ax.without(x, numbers_in(axes) or range(1, x.rank))


def _slice(x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    bounds = list(zip(numbers_in(starts), numbers_in(ends), strict=True))
    over, strides = numbers_in(axes) or range(len(bounds)), numbers_in(steps) or [1] * len(bounds)
    for (start, end), axis, step in zip(bounds, over, strides, strict=True):
        if isinstance(x, View):
            end = 0 if start >= x.shape[axis] and step > 0 else end
            x = ax.sliced(x, axis, start, end, step)
    return x


def _concat(*parts: Value, axis: int) -> View:
    """`Concat`, or a roll where it puts a value's end before its start, as exporters do."""
    x = joins.concat(parts, axis)
    cuts = x.term.inputs if acts_as(x.term.op, Concat) else ()
    if len(cuts) != 2 or cuts[0].inputs != cuts[1].inputs or any(cut.following for cut in cuts):
        return x
    end, start = (cut.op for cut in cuts)
    if not (acts_as(end, Slice) and acts_as(start, Slice) and end.start):
        return x
    is_roll = (end.end, end.step, start.start, start.end, start.step) == (None, 1, 0, end.start, 1)
    if not (is_roll and end.axis == start.axis == x.term.field("axis")):
        return x
    return ax.rolled(View(cuts[0].inputs[0], x.axes), axis, -end.start)


def _split(x: View, split: Any = None, *, axis: int = 0, num_outputs: int) -> list[View]:
    return ax.split(x, axis, numbers_in(split) or [-(-x.shape[axis] // num_outputs)] * num_outputs)


def _split_to_sequence(x: View, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    if split is None:
        parts = ax.split(x, axis, 1)
        return ([part if keepdims else ax.without(part, [axis]) for part in parts],)
    return (ax.split(x, axis, numbers_in(split) if split.shape else numbers_in(split)[0]),)


def _depth_to_space(x: View, *, blocksize: int, mode: str = "DCR") -> View:
    batch, _, height, width = x.shape
    cell = blocksize, blocksize
    channels, order = (
        ((-1, *cell), (1, 4, 2, 5, 3)) if mode == "CRD" else ((*cell, -1), (3, 4, 1, 5, 2))
    )
    x = reshape(x, (batch, *channels, height, width)).permuted((0, *order))
    return reshape(x, (batch, -1, height * blocksize, width * blocksize))


def _space_to_depth(x: View, *, blocksize: int, mode: str = "DCR") -> View:
    batch, channels, height, width = *x.shape[:2], *(size // blocksize for size in x.shape[2:])
    x = reshape(x, (batch, channels, height, blocksize, width, blocksize))
    order = (1, 3, 5) if mode == "CRD" else (3, 5, 1)
    return reshape(x.permuted((0, *order, 2, 4)), (batch, -1, height, width))


def _gather(x: Value, indices: Value, *, axis: int = 0) -> View:
    if isinstance(indices, View):
        if isinstance(x, View) or axis % x.rank:
            raise Inexpressible("its indices depend on the input")
        return lookup.embedding(learned(x), indices)
    assert isinstance(x, View)
    if not indices.rank:
        return ax.selected(x, axis, numbers_in(indices)[0])
    return ax.taken(x, axis, indices.tensor)


def _gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> View:
    if batch_dims or indices.shape[-1] != 1:
        raise Inexpressible("it indexes several axes at once")
    return _gather(x, ax.reshaped_value(indices, indices.shape[:-1]))


def _scatter_nd(x: Value, indices: Value, part: Value, *, reduction: str = "none") -> Value:
    """`ScatterND`, in the form in which exporters write an assignment to a slice."""
    count, whole = indices.shape[-1], traced_sizes.fixed(x.shape)
    places = np.reshape(traced_sizes.fixed(numbers_in(indices)), (-1, count)) % whole[:count]
    box = [range(column.min(), column.max() + 1) for column in places.T]
    every = np.indices([*map(len, box)]).reshape(count, -1).T + places[0]
    if reduction != "none" or not np.array_equal(places, every):
        raise Inexpressible("it does more than replace a slice")
    cut = {axis: kept for axis, kept in enumerate(box) if len(kept) < whole[axis]}
    shape = [len(cut[axis]) if axis in cut else size for axis, size in enumerate(x.shape)]
    return joins.overwritten(x, ax.reshaped_value(part, shape), cut)


def _scatter(
    x: Value, indices: Value, part: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """`ScatterElements`, in the form in which exporters write an assignment to one position."""
    index = int(scalar(indices)) % x.shape[axis]
    if reduction != "none" or part.shape != replaced(x.shape, axis % len(x.shape), 1):
        raise Inexpressible("it does more than replace a slice")
    return joins.overwritten(x, part, {axis: range(index, index + 1)})


def _cumsum(x: View, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> View:
    if exclusive or reverse:
        raise Inexpressible("it is `exclusive` or runs in `reverse`")
    return ax.cumsum(x, numbers_in(axis)[0])


def _pad(
    x: View, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> View:
    numbers = numbers_in(pads)
    over = [axis % x.rank for axis in numbers_in(axes) or range(x.rank)]
    pairs = dict(zip(over, zip(numbers, numbers[len(over) :], strict=False), strict=True))
    modes = {"constant": "zeros", "edge": "replicate", "wrap": "circular"}
    amounts = [pairs.get(axis, (0, 0)) for axis in range(x.rank)]
    is_filled = mode == "constant" and value and 0 not in getattr(value, "shape", ())
    return pad(x, amounts, modes.get(mode, mode), scalar(value) if is_filled else 0)


def _resize(x: View, roi: Any = None, scales: Any = None, size: Any = None, **how: Any) -> View:
    """`Resize`, of any axes but the batch and the channels, which may be the second or the last."""
    over = [axis % x.rank for axis in how.get("axes") or range(x.rank)]
    by_size = bool(numbers_in(size))
    given = dict(zip(over, numbers_in(size) or numbers_in(scales), strict=True))
    if (policy := how.get("keep_aspect_ratio_policy", "stretch")) != "stretch" and by_size:
        given = _in_proportion(
            x.shape, given, traced_sizes.minimum if policy == "not_larger" else traced_sizes.maximum
        )
    unchanged = [*x.shape] if by_size else [1] * x.rank
    target = [given.get(axis, same) for axis, same in enumerate(unchanged)]
    order = [*range(x.rank)]
    if target[1] != unchanged[1] and target[-1] == unchanged[-1]:
        order = [0, x.rank - 1, *order[1:-1]]
    if any(target[axis] != unchanged[axis] for axis in order[:2]):
        raise Inexpressible("it resizes the batch or the channels")
    x, target = x.permuted(order), [target[axis] for axis in order[2:]]
    resized = _resampled(x, target if by_size else None, None if by_size else target, how)
    return resized.permuted(map(order.index, range(x.rank)))


def _in_proportion(shape: Sequence[int], given: dict[int, int], choose: Any) -> dict[int, int]:
    first, *others = (size / shape[axis] for axis, size in given.items())
    for other in others:
        first = choose(first, other)
    return {axis: floor(shape[axis] * first + 0.5) for axis in given}


def _resampled(x: View, size: Any, scale: Any, how: dict[str, Any]) -> View:
    """A resizing layer: in PyTorch's terms where that has the same rule, and else in ONNX's."""
    mode = {"cubic": "bicubic"}.get(how.get("mode", ""), how.get("mode", "nearest"))
    coordinates = how.get("coordinate_transformation_mode", "half_pixel")
    rounding = how.get("nearest_mode", "round_prefer_floor")
    factors = scale or [new / old for new, old in zip(size, x.shape[2:], strict=True)]
    is_whole = traced_sizes.at_every_size(lambda each: all(n % 1 == 0 for n in each), factors)
    is_centred = coordinates in ("half_pixel", "pytorch_half_pixel")
    sharpness = how.get("cubic_coeff_a", -0.75) if mode == "bicubic" else None
    smooths, stays_inside = mode != "nearest" and how.get("antialias"), how.get("exclude_outside")
    if smooths and is_centred and stays_inside and sharpness in (None, -0.5):
        return pools.resize(x, size, scale, mode, False, antialias=True)
    if (
        (smooths and min(factors) < 1)
        or sharpness not in (None, -0.75)
        or (sharpness and stays_inside)
    ):
        raise Inexpressible("its filter is neither PyTorch's nor Pillow's")
    if mode == "nearest":
        # Enlarging by a whole factor repeats each value under most rules.
        is_floored = rounding == "floor" and coordinates in ("asymmetric", "tf_half_pixel_for_nn")
        is_plain = is_whole and (is_floored or (is_centred and rounding.startswith("round")))
        if is_plain or (is_floored and coordinates == "asymmetric"):
            return pools.resize(x, size, scale, mode, False)
        rounding = _ROUNDINGS.get(rounding, rounding)
        if coordinates == "tf_half_pixel_for_nn" and rounding == "floor":
            coordinates, rounding = "half_pixel", "half_up"
        return pools.resize(x, size, scale, mode, False, coordinates=coordinates, rounding=rounding)
    is_single = coordinates == "pytorch_half_pixel" and 1 in (size or ())
    if (is_centred and not is_single and (size or is_whole)) or coordinates == "align_corners":
        return pools.resize(x, size, scale, mode, coordinates == "align_corners")
    if coordinates == "tf_crop_and_resize":
        raise Inexpressible("it crops a region of interest")
    return pools.resize(x, size, scale, mode, False, coordinates=coordinates)


def _old_resize(x: View, scales: Any, *, mode: str = "nearest") -> View:
    """`Upsample`, and `Resize` before opset 11."""
    rule = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return _resize(x, None, scales, mode=mode.removeprefix("bi"), **rule)


RULES: dict[str, Callable[..., Any]] = {
    # Axes
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": flatten,
    "Identity": lambda x: (x,),
    "Reshape": _reshape,
    "SpaceToDepth": _space_to_depth,
    "Squeeze": _squeeze,
    "Tile": lambda x, repeats: ax.tiled(x, numbers_in(repeats)),
    "Transpose": lambda x, perm=(): x.permuted(perm or range(x.rank)[::-1]),
    "Unsqueeze": lambda x, axes: ax.with_axes(x, numbers_in(axes)),
    # Parts
    "Concat": _concat,
    "CumSum": _cumsum,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "ScatterElements": _scatter,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "Split": _split,
    # Lists of values
    "ConcatFromSequence": lambda parts, axis, new_axis=0: (
        joins.stack if new_axis else joins.concat
    )(parts, axis),
    "SequenceAt": lambda parts, position: parts[numbers_in(position)[0]],
    "SequenceConstruct": lambda *parts: ([*parts],),
    "SplitToSequence": _split_to_sequence,
    # Sizes
    "Pad": _pad,
    "Resize": _resize,
    "Upsample": _old_resize,
}
