"""The arithmetic that a file does on shapes, followed with formulas as well as numbers.

    Shape(x) → Gather(2) → Div(4) → Concat(…) → Resize's `sizes`

gives the `Resize` not just 8, but the 8 that is `x`'s height // 4 (see `core.traced_sizes`).
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import torch
from onnx import NodeProto

from archspec.importers.core import traced_sizes
from archspec.importers.core.guards import Guard
from archspec.importers.core.terms import Const, Inexpressible, shortest
from archspec.importers.core.traced_sizes import SizeFormula
from archspec.importers.core.views import View
from archspec.importers.onnx.protos import evaluated

_MOST_NUMBERS = 64
"""Shapes, paddings and slice bounds are short. Anything longer is a tensor."""


@dataclass(frozen=True, eq=False)
class Measured(Const):
    """A few numbers of which some follow the input's size. `numbers` holds them as objects."""

    numbers: np.ndarray = field(default_factory=lambda: np.empty(0, object))

    def holding(self, tensor: torch.Tensor) -> Const:
        return Const(tensor)


def measured(numbers: Any, constant: Const | None = None) -> Const:
    """These numbers as a value. `constant` has them at the imported size, by default as int64."""
    array = np.array(numbers, object)
    tensor = (
        constant.tensor if constant else torch.tensor(traced_sizes.fixed(array.tolist())).long()
    )
    return (
        Measured(tensor, numbers=array) if traced_sizes.follows(array.tolist()) else Const(tensor)
    )


def numbers_in(value: Any) -> list[Any]:
    """The numbers of an input or an attribute that is a setting; none if it is left out."""
    if isinstance(value, View):
        raise Inexpressible("one of its settings depends on the input")
    return _objects(value).ravel().tolist() if isinstance(value, Const) else list(value or ())


def _objects(value: Const) -> np.ndarray:
    if isinstance(value, Measured):
        return value.numbers
    numbers = value.tensor.numpy().astype(object)
    return _each(shortest, numbers) if value.tensor.is_floating_point() else numbers


def _each(function: Callable[..., Any], *operands: np.ndarray) -> np.ndarray:
    return np.array(np.frompyfunc(function, len(operands), 1)(*operands), object)


def _quotient(a: Any, b: Any) -> Any:
    """ONNX's `Div`, which rounds integers toward zero."""
    if isinstance(a, float):
        return a / b
    return a // b if a * b >= 0 else -(-a // b)


_OF_EACH: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": operator.add,
    "Ceil": math.ceil,
    "Div": _quotient,
    "Floor": math.floor,
    "Max": lambda *numbers: reduce(traced_sizes.maximum, numbers),
    "Min": lambda *numbers: reduce(traced_sizes.minimum, numbers),
    "Mod": operator.mod,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Pow": operator.pow,
    "Reciprocal": lambda number: 1 / number,
    "Relu": lambda number: traced_sizes.maximum(number, 0),
    "Round": round,
    "Sqrt": traced_sizes.sqrt,
    "Sub": operator.sub,
    **dict.fromkeys(("Cast", "CastLike"), lambda number, *_: number),
}
_OF_ALL: dict[str, Callable[..., Any]] = {"ReduceProd": traced_sizes.product, "ReduceSum": sum}
_MOVED = {
    **dict.fromkeys(("Gather", "GatherND", "GatherElements", "Slice", "Split"), slice(1)),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"), slice(1)),
    **dict.fromkeys(("Identity", "Expand", "Tile"), slice(1)),
    **dict.fromkeys(("ScatterND", "ScatterElements"), slice(0, 3, 2)),
    "Concat": slice(None),
    "Where": slice(1, 3),
}
"""For the operators that only move numbers about, the inputs that those come from."""
_PIECEWISE: dict[str, Callable[..., Any]] = {
    **{kind: _OF_EACH[kind] for kind in ("Abs", "Ceil", "Div", "Floor", "Max", "Min", "Mod")},
    **{kind: _OF_EACH[kind] for kind in ("Relu", "Round")},
    "Cast": math.trunc,
    "Clip": lambda number, low, high: min(max(number, low), high),
}
_COMPARISONS = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}


def with_formulas(
    node: NodeProto, inputs: Sequence[Const | None], results: list[Const], opsets: Mapping[str, int]
) -> list[Const]:
    """A node's `results` on constants, with formulas wherever its inputs' carry over."""
    given = [each for each in inputs if each is not None]
    if not any(isinstance(each, Measured) for each in given) or any(
        each.tensor.numel() > _MOST_NUMBERS for each in (*given, *results)
    ):
        return results
    if node.op_type in _MOVED:
        arrays = _moved(node, inputs, opsets)
    elif node.op_type in _OF_EACH:
        arrays = [_each(_OF_EACH[node.op_type], *map(_objects, given))]
    elif node.op_type == "Clip":
        limits = [*inputs[1:], None, None][:2]
        arrays = [_objects(given[0])]
        for function, limit in zip(
            (traced_sizes.maximum, traced_sizes.minimum), limits, strict=True
        ):
            arrays = [_each(function, arrays[0], _objects(limit))] if limit else arrays
    elif node.op_type in _OF_ALL and results[0].tensor.numel() == 1:
        total = _OF_ALL[node.op_type](numbers_in(given[0]))
        arrays = [np.full(results[0].shape, np.array(total, object))]
    else:
        return results
    return [*map(_typed, arrays, results)]


def guards_of(node: NodeProto, inputs: Sequence[Const | None], result: Const) -> Iterator[Guard]:
    """The guards of a node on sizes: its comparisons, and the conditions under which a result is
    the simpler formula that it was taken for, as 16 is for `Min(height, 16)`."""
    kind = node.op_type
    if kind not in (*_PIECEWISE, *_COMPARISONS) or result.tensor.numel() > _MOST_NUMBERS:
        return
    if not any(isinstance(each, Measured) for each in inputs):
        return
    if kind == "Cast" and result.tensor.dtype not in (torch.int32, torch.int64):
        return
    arrays: list[Any] = [each and _objects(each) for each in inputs]
    if kind == "Clip":
        low, high = [*arrays[1:], None, None][:2]
        arrays[1:] = [np.array(-math.inf) if low is None else low]
        arrays.append(np.array(math.inf) if high is None else high)
    for number, *operands in np.broadcast(_objects(result), *arrays):
        if not traced_sizes.follows(operands):
            continue
        if kind in _COMPARISONS:
            yield Guard("branch", _COMPARISONS[kind], operands[0], operands[1])
        elif kind == "Cast" and isinstance(operands[0], int):
            continue
        elif not traced_sizes.follows(number) or any(number is each for each in operands):
            exact = SizeFormula(_PIECEWISE[kind], tuple(operands))
            yield Guard("piece", operator.eq, exact, number)


def _moved(
    node: NodeProto, inputs: Sequence[Const | None], opsets: Mapping[str, int]
) -> list[np.ndarray]:
    """The results of a node that only moves numbers: it is run on their indices in one list."""
    pool: list[Any] = []
    arrays, is_moved = {}, range(len(inputs))[_MOVED[node.op_type]]
    for index, (name, value) in enumerate(zip(node.input, inputs, strict=True)):
        if value is not None and index in is_moved:
            places = np.arange(value.tensor.numel()).reshape(value.shape) + len(pool)
            arrays[name], pool = places, pool + numbers_in(value)
        elif value is not None:
            arrays[name] = value.tensor.numpy()
    return [_each(pool.__getitem__, places) for places in evaluated(node, arrays, opsets)]


def _typed(numbers: np.ndarray, result: Const) -> Const:
    """`result` with the formulas in `numbers`, cast to its type, if those give its values."""
    if result.tensor.dtype == torch.bool or numbers.shape != result.shape:
        return result
    numbers = _each(
        traced_sizes.as_float if result.tensor.is_floating_point() else math.trunc, numbers
    )
    agrees = np.allclose(numbers.astype(float), result.tensor.numpy(), 1e-6, 0)
    return measured(numbers, result) if agrees else result
