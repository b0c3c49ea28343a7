"""Inferring each layer's `init` from the statistics of a source's weights.

    a conv whose weights are normal, with a variance of 2 / fan-out    init: kaiming_out
    a batch norm whose scales are all 0                                init: zeros

A small tensor fits several rules, so each kind of layer takes the rule that fits most of them.
Training leaves weights that fit no rule, and then only constants are kept.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import ceil, sqrt
from typing import Any

import numpy as np
from pydantic import ValidationError

from archspec.importers.core.terms import shortest
from archspec.importers.graphs import rebuilt
from archspec.importers.results import Imported
from archspec.ir.graph import Node
from archspec.ops.base import Draw, Op
from archspec.ops.shapes import Fault

_SAMPLE_SIZE = 20_000
_DEVIATIONS = 4.5
"""How many standard errors a statistic may be off. A network has hundreds of tensors."""
_LEAST_EXPLAINED = 0.75
"""The share of the layers that must fit a rule, for the source to count as untrained."""
_RULES: tuple[Any, ...] = (
    *("kaiming_out", "kaiming", "xavier"),
    *({"normal": std} for std in (0.02, 0.01, 0.001, 0.05, 0.1, 1e-6, 1.0)),
)


def with_inits(imported: Imported) -> Imported:
    """The import with the `init` and `bias_init` that its weights show."""
    layers = [
        _Layer(node, imported)
        for node in imported.graph.layers
        if "init" in type(node.op).model_fields and node.tensors and not node.owner
    ]
    fitting: dict[_Layer, list[Any]] = {}  # For each layer with random weights, the rules that fit.
    votes = Counter[tuple[str, str]]()
    for layer in layers:
        if layer.constant is None and not layer.node.frozen:
            fitting[layer] = list(layer.fitting_rules())
            votes.update(layer.ballot(rule) for rule in fitting[layer])
    evidence = [rules for layer, rules in fitting.items() if layer.node.op.family != "norm"]
    explained = [rules for rules in evidence if rules]
    is_untrained = len(explained) >= _LEAST_EXPLAINED * len(evidence)

    def rules_for(layer: _Layer) -> list[Any]:
        if layer.constant == 0:
            return ["zeros", layer.constant]
        if layer.constant is not None:
            return [layer.constant]
        if not is_untrained or layer not in fitting:
            return []
        by_votes = sorted(fitting[layer], key=lambda rule: -votes[layer.ballot(rule)])
        return [*by_votes, *layer.measured_normal()]

    ops = {layer.node: layer.op_with_init(rules_for(layer)) for layer in layers}
    return imported._replace(graph=rebuilt(imported.graph, ops=ops))


class _Layer:
    """A layer with an `init`, and samples of the weights that this decides."""

    def __init__(self, node: Node, imported: Imported) -> None:
        self.node = node
        parameters = {
            weight.name: imported.tensors[key].read().ravel()
            for key, weight in node.weights.items()
            if weight.role == "parameter" and key in imported.tensors
        }
        self._biases: list[np.ndarray] = []
        self._weights: dict[str, np.ndarray] = {}
        for name, values in parameters.items():
            if name.endswith("bias") and len(parameters) > 1:
                self._biases.append(values)
            elif not name.endswith("table"):
                step = ceil(values.size / _SAMPLE_SIZE)
                self._weights[name] = values[::step].astype(float)
        self.constant = _constant(
            list(self._weights.values()), any_size=node.op.family in ("math", "embedding")
        )
        """The number that fills its weights, if there is one."""

    def ballot(self, rule: Any) -> tuple[str, str]:
        """The key under which layers of one type vote for a rule."""
        return self.node.op.keyword, repr(rule)

    def fitting_rules(self) -> Iterator[Any]:
        """The values of `init` that could have drawn its weights, its present one first."""
        if not self._weights:
            return
        for rule in (self.node.op.init, *_RULES):  # type: ignore[attr-defined]
            op = self._changed(init=rule)
            if op is None:
                continue
            draws = {weight.name: weight.draw for weight in op.weight_rule(self.node.input_shapes)}
            if all(_fits(values, draws[name]) for name, values in self._weights.items()):
                yield rule

    def measured_normal(self) -> Iterator[Any]:
        """A normal distribution with the weights' own deviation, if their mean is 0."""
        values = np.concatenate([*self._weights.values(), []])
        if values.size and abs(values.mean()) < _DEVIATIONS * values.std() / sqrt(values.size):
            yield {"normal": float(f"{values.std():.1g}")}

    def op_with_init(self, rules: Sequence[Any]) -> Op:
        """Its operator with the first of these rules that it takes, and its biases' constant."""
        candidates = (self._changed(init=rule) for rule in rules)
        op = next((each for each in candidates if each), self.node.op)
        bias = _constant(self._biases, any_size=False)
        if bias is not None and "bias_init" in type(op).model_fields:
            return op.model_copy(update={"bias_init": bias})
        return op

    def _changed(self, **fields: Any) -> Op | None:
        """Its operator with other fields, or None if that refuses them."""
        op = self.node.op
        with suppress(Fault, ValidationError):
            return type(op)(**{name: getattr(op, name) for name in op.model_fields_set} | fields)
        return None


def _constant(arrays: Sequence[np.ndarray], *, any_size: bool) -> float | None:
    """The number that fills these arrays, if there is one.

    A single value shows nothing, unless it is 0 or, with `any_size`, a round number.
    """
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
    return _has_mean(squares, second, fourth) and _has_mean(squares**2, fourth, eighth)


def _has_mean(samples: np.ndarray, mean: float, mean_square: float) -> bool:
    """A z-test: whether the samples' mean fits a distribution with these first two moments."""
    standard_error = sqrt((mean_square - mean**2) / samples.size)
    return bool(abs(samples.mean() - mean) <= _DEVIATIONS * standard_error)
