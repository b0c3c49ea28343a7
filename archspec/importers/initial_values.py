"""How a source starts its weights, where their values still show it.

    a conv whose weights are normal, with a variance of 2 / fan-out    init: kaiming_out
    a batch norm whose scales are all 0                                init: zeros

A small tensor fits several rules, so each kind of layer takes the rule that fits most of them.
Training leaves weights that fit no rule, and then only constants are kept.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import sqrt
from typing import Any

import numpy as np
from pydantic import ValidationError

from archspec.importers.core.terms import shortest
from archspec.importers.graphs import rebuilt
from archspec.importers.source import Imported
from archspec.ir.graph import Node
from archspec.ops.base import Draw, Op
from archspec.ops.shapes import Fault

_SAMPLE = 20_000
_DEVIATIONS = 4.5
"""How many standard errors a statistic may be off. A network has hundreds of tensors."""
_LEAST_EXPLAINED = 0.75
"""The share of the layers that must fit a rule, for the source to count as untrained."""
_RULES: tuple[Any, ...] = (
    *("kaiming_out", "kaiming", "xavier"),
    *({"normal": std} for std in (0.02, 0.01, 0.001, 0.05, 0.1, 1e-6, 1.0)),
)


def with_inits(imported: Imported) -> Imported:
    layers = [
        _Layer(node, imported)
        for node in imported.graph.layers
        if "init" in type(node.op).model_fields and node.tensors and not node.owner
    ]
    drawn = [layer for layer in layers if layer.constant is None and not layer.node.frozen]
    fitting = {layer: [*layer.fitting_rules()] for layer in drawn}
    telling = [layer for layer in drawn if layer.node.op.family != "norm"]
    is_fresh = sum(bool(fitting[each]) for each in telling) >= _LEAST_EXPLAINED * len(telling)
    votes = Counter(
        (layer.node.op.keyword, repr(rule)) for layer in drawn for rule in fitting[layer]
    )
    ops = {}
    for layer in layers:
        rules: Sequence[Any] = ["zeros"] * (layer.constant == 0) + [layer.constant]
        if layer.constant is None:
            keyword = layer.node.op.keyword
            ranked = sorted(fitting.get(layer, ()), key=lambda rule: -votes[keyword, repr(rule)])
            rules = [*ranked, *layer.own_rule()] if is_fresh and layer in fitting else []
        ops[layer.node] = layer.started(rules)
    return imported._replace(graph=rebuilt(imported.graph, ops=ops))


class _Layer:
    """A layer with an `init`, and samples of the weights that this decides."""

    def __init__(self, node: Node, imported: Imported) -> None:
        self.node = node
        held = {
            weight.name: imported.tensors[key].read().ravel()
            for key, weight in node.weights.items()
            if weight.role == "parameter" and key in imported.tensors
        }
        is_bias = {name: name.endswith("bias") and len(held) > 1 for name in held}
        self._biases = [values for name, values in held.items() if is_bias[name]]
        self._weights = {
            name: values[:: -(-values.size // _SAMPLE)].astype(float)
            for name, values in held.items()
            if not is_bias[name] and not name.endswith("table")
        }
        self.constant = _constant(
            [*self._weights.values()], any_size=node.op.family in ("math", "embedding")
        )

    def fitting_rules(self) -> Iterator[Any]:
        for rule in (self.node.op.init, *_RULES):  # type: ignore[attr-defined]
            if op := self._changed(init=rule):
                draws = {w.name: w.draw for w in op.weight_rule(self.node.input_shapes)}
                if self._weights and all(
                    _fits(v, draws[name]) for name, v in self._weights.items()
                ):
                    yield rule

    def own_rule(self) -> Iterator[Any]:
        """A normal distribution that has the weights' deviation."""
        values = np.concatenate([*self._weights.values(), []])
        if values.size and abs(values.mean()) < _DEVIATIONS * values.std() / sqrt(values.size):
            yield {"normal": float(f"{values.std():.1g}")}

    def started(self, rules: Sequence[Any]) -> Op:
        """With the first of these rules that it takes, and its biases' constant."""
        op = next(filter(None, (self._changed(init=rule) for rule in rules)), self.node.op)
        bias = _constant(self._biases, any_size=False)
        if bias is not None and "bias_init" in type(op).model_fields:
            return op.model_copy(update={"bias_init": bias})
        return op

    def _changed(self, **fields: Any) -> Op | None:
        op = self.node.op
        with suppress(Fault, ValidationError):
            return type(op)(**{name: getattr(op, name) for name in op.model_fields_set} | fields)
        return None


def _constant(arrays: Sequence[np.ndarray], *, any_size: bool) -> float | None:
    """The number that fills them. One number alone shows nothing, unless it is a round one."""
    values = np.concatenate([*arrays, []])
    if not values.size or values.min() != values.max():
        return None
    number = shortest(float(values[0]))
    is_round = number == float(f"{number:.2g}")
    return number if values.size > 1 or number == 0 or (any_size and is_round) else None


def _fits(values: np.ndarray, draw: Draw) -> bool:
    """Whether the second and the fourth moment are those of this distribution."""
    if draw.kind == "uniform":
        moments = [1 / 3, 1 / 5, 1 / 9]
        if abs(values).max() > draw.value * 1.0001:
            return False
    elif draw.kind in ("normal", "trunc_normal"):
        moments = [1, 3, 105]
    else:
        return False
    squares = (values / draw.value) ** 2
    second, fourth, eighth = moments
    tests = (squares, second, fourth), (squares**2, fourth, eighth)
    return all(
        abs(x.mean() - mean) <= _DEVIATIONS * sqrt((square - mean**2) / x.size)
        for x, mean, square in tests
    )
