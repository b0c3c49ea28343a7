"""One small function for each ONNX operator: its inputs in order, then its attributes by name.

What later opsets moved from an attribute to an input kept its name, so one signature serves all.
"""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np
import torch

from archspec.importers.core.materialise import reshape
from archspec.importers.core.terms import Const, Inexpressible, shortest
from archspec.importers.core.views import Value, View
from archspec.importers.onnx import layers
from archspec.importers.onnx.layers import numbers_in
from archspec.importers.rules import axes as ax
from archspec.importers.rules import elementwise, linear, reductions
from archspec.importers.rules.elementwise import add, apply, divide, multiply, power, scalar
from archspec.ops import activation as act
from archspec.ops.base import Op
from archspec.ops.functions import Exp
from archspec.ops.shapes import replaced
from archspec.ops.stochastic import Dropout

Rule = Callable[..., Any]
REAL_TYPES = {1, 10, 11, 16}
"""Float, float16, double and bfloat16, as ONNX numbers them."""


def _reduction(function: Rule) -> Rule:
    def rule(x: View, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        over = numbers_in(axes)
        return function(x, over, bool(keepdims)) if over or not noop_with_empty_axes else x

    return rule


def _hard_sigmoid(x: View, *, alpha: float = 0.2, beta: float = 0.5) -> View:
    return elementwise.clamp(add(multiply(x, alpha), beta), 0, 1)


def _dropout(x: View, ratio: Any = 0, training_mode: Any = None, *, seed: int = 0) -> View:
    if any(numbers_in(training_mode)):
        raise Inexpressible("it is random in inference too")
    return apply(Dropout(p=scalar(ratio)), x) if ratio and scalar(ratio) else x


def _cast(x: View, *, to: int, **_: Any) -> View:
    if to not in REAL_TYPES:
        raise Inexpressible("its result isn't of a floating-point type")
    return x


def _reshape(x: View, shape: Any, *, allowzero: int = 0) -> View:
    return reshape(x, [size or x.shape[axis] for axis, size in enumerate(numbers_in(shape))])


def flatten(x: View, *, axis: int = 1) -> View:
    return reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


def _slice(x: View, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> View:
    bounds = list(zip(numbers_in(starts), numbers_in(ends), strict=True))
    over, strides = numbers_in(axes) or range(len(bounds)), numbers_in(steps) or [1] * len(bounds)
    for (start, end), axis, step in zip(bounds, over, strides, strict=True):
        x = ax.sliced(x, axis, start, end, step)
    return x


def _split(x: View, split: Any = None, *, axis: int = 0, num_outputs: int) -> list[View]:
    return ax.split(x, axis, numbers_in(split) or -(-x.shape[axis] // num_outputs))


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


def _space_to_depth(x: View, *, blocksize: int) -> View:
    batch, channels, height, width = *x.shape[:2], *(size // blocksize for size in x.shape[2:])
    x = reshape(x, (batch, channels, height, blocksize, width, blocksize))
    return reshape(x.permuted((0, 3, 5, 1, 2, 4)), (batch, -1, height, width))


def _gather(x: Value, indices: Value, *, axis: int = 0) -> View:
    if isinstance(x, Const) or isinstance(indices, View):
        raise Inexpressible("its indices depend on the input")
    return ax.taken(x, axis, indices.tensor)


def _gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> View:
    if batch_dims or indices.shape[-1] != 1:
        raise Inexpressible("it indexes several axes at once")
    return _gather(
        x, indices.holding(indices.tensor[..., 0]) if isinstance(indices, Const) else indices
    )


def _scatter_nd(x: Value, indices: Value, part: Value, *, reduction: str = "none") -> Value:
    """As exporters write an assignment to a slice."""
    places = np.reshape(numbers_in(indices), (-1, indices.shape[-1])) % x.shape[: indices.shape[-1]]
    box = [range(column.min(), column.max() + 1) for column in places.T]
    shape = (*map(len, box), *x.shape[len(box) :])
    every = np.indices(shape[: len(box)]).reshape(len(box), -1).T + places[0]
    if reduction != "none" or not np.array_equal(places, every):
        raise Inexpressible("it does more than replace a slice")
    part = (
        reshape(part, shape) if isinstance(part, View) else part.holding(part.tensor.reshape(shape))
    )
    return ax.overwritten(x, part, dict(enumerate(box)))


def _scatter(
    x: Value, indices: Value, part: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """As exporters write an assignment to one position."""
    index = int(scalar(indices)) % x.shape[axis]
    if reduction != "none" or part.shape != replaced(x.shape, axis % len(x.shape), 1):
        raise Inexpressible("it does more than replace a slice")
    return ax.overwritten(x, part, {axis: range(index, index + 1)})


def _layer(op: Op) -> Rule:
    return lambda x: apply(op, x)


def _provisional(function: Rule) -> Rule:
    return lambda *operands: elementwise.provisional(function, operands)


def _folding(function: Rule) -> Rule:
    return lambda *operands: reduce(function, operands)


RULES: dict[str, Rule] = {
    **layers.RULES,
    # Activations
    "Abs": _layer(act.Abs()),
    "Celu": lambda x, alpha=1: multiply(apply(act.Elu(), divide(x, alpha)), alpha),
    "Clip": lambda x, min=None, max=None: elementwise.clamp(x, min, max),
    "Dropout": _dropout,
    "Elu": lambda x, alpha=1: apply(act.Elu(alpha=shortest(alpha)), x),
    "Gelu": lambda x, approximate="none": elementwise.gelu(x, approximate),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _layer(act.HardSwish()),
    "LeakyRelu": lambda x, alpha=0.01: apply(act.LeakyRelu(slope=shortest(alpha)), x),
    "LogSoftmax": lambda x, axis=-1: ax.over_axis(act.LogSoftmax(), x, axis),
    "Mish": _layer(act.Mish()),
    "PRelu": elementwise.prelu,
    "Relu": _layer(act.Relu()),
    "Selu": elementwise.selu,
    "Sigmoid": _layer(act.Sigmoid()),
    "Softmax": lambda x, axis=-1: ax.over_axis(act.Softmax(), x, axis),
    "Softplus": _layer(act.Softplus()),
    "Softsign": lambda x: divide(x, add(apply(act.Abs(), x), 1)),
    "Swish": lambda x, alpha=1: multiply(x, apply(act.Sigmoid(), multiply(x, alpha))),
    "Tanh": _layer(act.Tanh()),
    # Arithmetic
    "Add": add,
    "Div": divide,
    "Einsum": lambda *operands, equation: linear.einsum(equation, operands),
    "Exp": _layer(Exp()),
    "Max": _folding(elementwise.maximum),
    "Mean": lambda *operands: divide(reduce(add, operands), len(operands)),
    "Min": _folding(elementwise.minimum),
    "Mul": multiply,
    "Neg": elementwise.negate,
    "Pow": power,
    "Reciprocal": lambda x: power(x, -1),
    "Sqrt": lambda x: power(x, 0.5),
    "Sub": elementwise.subtract,
    "Sum": _folding(add),
    # Steps of hand-written activations
    "Erf": _provisional(torch.erf),
    "Greater": _provisional(torch.gt),
    "GreaterOrEqual": _provisional(torch.ge),
    "Less": _provisional(torch.lt),
    "LessOrEqual": _provisional(torch.le),
    "Log": _provisional(torch.log),
    "Where": elementwise.where,
    # Reductions
    "ReduceL1": _reduction(lambda x, *over: reductions.vector_norm(x, 1, *over)),
    "ReduceL2": _reduction(lambda x, *over: reductions.vector_norm(x, 2, *over)),
    "ReduceMax": _reduction(partial(reductions.reduce, "max")),
    "ReduceMean": _reduction(partial(reductions.reduce, "mean")),
    "ReduceMin": _reduction(reductions.least),
    "ReduceSum": _reduction(partial(reductions.reduce, "sum")),
    "ReduceSumSquare": _reduction(lambda x, *over: reductions.reduce("sum", power(x, 2), *over)),
    # Layout
    "Cast": _cast,
    "Concat": lambda *parts, axis: ax.concat(parts, axis),
    "DepthToSpace": _depth_to_space,
    "Expand": lambda x, shape: x.expanded(np.broadcast_shapes(x.shape, numbers_in(shape))),
    "Flatten": flatten,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Identity": lambda x: x,
    "Reshape": _reshape,
    "ScatterElements": _scatter,
    "ScatterND": _scatter_nd,
    "SequenceAt": lambda parts, position: parts[numbers_in(position)[0]],
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": lambda x, axes=None: ax.without(x, numbers_in(axes) or range(1, x.rank)),
    "Tile": lambda x, repeats: ax.tiled(x, numbers_in(repeats)),
    "Transpose": lambda x, perm=(): x.permuted(perm or range(x.rank)[::-1]),
    "Unsqueeze": lambda x, axes: ax.with_axes(x, numbers_in(axes)),
}
