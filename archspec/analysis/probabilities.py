"""Whether a value holds probabilities: an abstract interpretation of the layers before it.

    softmax → slice → upsample          probabilities
    add(softmax, softmax) → × 0.5       probabilities
    sigmoid → × 640                     plain numbers

Each value that stems from a distribution is tracked with the interval in which it lies. A graph and
an ONNX file are both described as `Step`s, so the rules are written once.
"""

from collections.abc import Hashable, Iterable, Sequence
from math import isclose, prod
from typing import Any, Literal, NamedTuple

from archspec.ir.graph import Graph, Node
from archspec.ops.axes import AlongAxes
from archspec.ops.capabilities import Distribution, ValueRule

Rule = Distribution | ValueRule | Literal["sums", "scales"]
"""A distribution as a rule stands for an operation that gives it, whatever it receives."""

_ROUNDING = 0.011
"""A mean of three may be written with the factor 0.33."""


class Step(NamedTuple):
    """An operation from `operands` to `result`. One that `scales` is `x · scale + shift`."""

    result: Hashable
    rule: Rule
    operands: Sequence[Hashable]
    scale: float = 1.0
    shift: float = 0.0


class _Tracked(NamedTuple):
    """A value that stems from a distribution. Probabilities have been scaled to `low`..`high`."""

    form: Distribution
    low: float = 0.0
    high: float = 1.0

    @property
    def is_logarithmic(self) -> bool:
        return self.form in ("log_probabilities", "logits")


def distributions(steps: Iterable[Step]) -> dict[Hashable, Distribution]:
    """The form of each result that is certain to score classes. `steps` are in execution order."""
    known: dict[Hashable, _Tracked] = {}
    for step in steps:
        if tracked := _result(step, [known.get(operand) for operand in step.operands]):
            known[step.result] = tracked
    return {
        result: tracked.form
        for result, tracked in known.items()
        if tracked.low >= -_ROUNDING and isclose(tracked.high, 1, abs_tol=_ROUNDING)
    }


def distribution_of(graph: Graph, node: Node) -> Distribution | None:
    """The form in which one of a graph's values scores classes, if it is certain to."""
    return graph_distributions(graph).get(node)


def graph_distributions(graph: Graph) -> dict[Hashable, Distribution]:
    """The form of each of a graph's values that is certain to score classes."""
    return distributions(filter(None, map(_step, graph.layers)))


def _result(step: Step, given: Sequence[_Tracked | None]) -> _Tracked | None:
    match step.rule:
        case "probabilities" | "log_probabilities" | "independent_probabilities" | "logits":
            return _Tracked(step.rule)
    operands = [each for each in given if each]
    if not operands or len(operands) < len(given):
        return None
    if all(each.is_logarithmic for each in operands):
        return _of_logarithms(step, operands)
    if any(each.is_logarithmic for each in operands):
        return None
    return _of_probabilities(step, operands)


def _of_logarithms(step: Step, operands: Sequence[_Tracked]) -> _Tracked | None:
    are_normalised = all(each.form == "log_probabilities" for each in operands)
    if step.rule == "selects" and are_normalised:
        return operands[0]
    if step.rule == "exp" and are_normalised:
        return _Tracked("probabilities")
    if step.rule in ("selects", "averages", "sums") or (step.rule == "scales" and step.scale > 0):
        return _Tracked("logits")
    return None


def _of_probabilities(step: Step, operands: Sequence[_Tracked]) -> _Tracked | None:
    forms, lows, highs = zip(*operands, strict=True)
    form: Distribution = forms[0] if len(set(forms)) == 1 else "independent_probabilities"
    match step.rule:
        case "selects" | "averages" if len({each[1:] for each in operands}) == 1:
            return _Tracked(form, lows[0], highs[0])
        case "sums":
            return _Tracked(form, sum(lows), sum(highs))
        case "multiplies" if min(lows) >= 0:
            return _Tracked("independent_probabilities", prod(lows), prod(highs))
        case "scales":
            low, high = sorted(end * step.scale + step.shift for end in (lows[0], highs[0]))
            return _Tracked(form if step.scale > 0 else "independent_probabilities", low, high)
        case "log" if form == "probabilities":
            is_whole = isclose(highs[0], 1, abs_tol=_ROUNDING)
            return _Tracked("log_probabilities" if is_whole else "logits")
    return None


def _step(node: Node) -> Step | None:
    op = node.op
    operands = node.inputs[: len(node.inputs) - op.measured_inputs]
    if op.gives:
        if not isinstance(op, AlongAxes) or _is_over_classes(op, node):
            return Step(node, op.gives, ())
        # A heat map sums to 1 over its positions, and says nothing of how the channels relate.
        return Step(node, "independent_probabilities", ()) if op.gives == "probabilities" else None
    if op.is_identity or op.training_only:
        return Step(node, "selects", operands[:1])
    if op.is_sum:
        return Step(node, "sums", operands)
    if op.value_rule:
        return Step(node, op.value_rule, operands)
    if not node.tensors and (constants := op.scale_and_shift({})):
        scale, shift = map(_one_number, constants)
        if scale is not None and shift is not None:
            return Step(node, "scales", operands, scale, shift)
    return None


def _is_over_classes(op: AlongAxes, node: Node) -> bool:
    """Whether it runs over the channels, or over all that there is."""
    shape = node.input_shape
    axes = op.axes(shape)
    is_a_vector = sum(size > 1 for size in shape) == 1
    return axes == (0,) or (is_a_vector and prod(shape[axis] for axis in axes) == prod(shape))


def _one_number(values: Any) -> float | None:
    """The number that all channels share, if they do."""
    distinct = set(values) if isinstance(values, Sequence) else {values}
    return float(distinct.pop()) if len(distinct) == 1 else None
