"""A budget for pruning, as users write it, and what each layer costs under it."""

import re
from collections.abc import Mapping
from math import floor, inf, prod
from numbers import Real
from typing import Literal, NamedTuple

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph, Inference, Node
from archspec.support.quantities import parsed_count, short

Measure = Literal["macs", "params", "latency"]

_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6}
_EXAMPLES = {"macs": "600M", "params": "2.5M", "latency": "4ms"}
_MACS_A_VALUE = 8
"""Roughly how many MACs a processor does in the time in which it moves one number."""


class Budget(NamedTuple):
    """At most this `amount` of MACs, parameters or seconds, or this share of the original's."""

    measure: Measure
    amount: float
    is_share: bool

    def limit(self, original: float) -> float:
        """The most that is allowed, where the unpruned network has `original`."""
        limit = self.amount * original if self.is_share else self.amount
        return limit if self.measure == "latency" else floor(limit)

    def shown(self, amount: float) -> str:
        """An amount with its unit. A count is exact, so that it can serve as a budget."""
        if self.measure == "latency":
            return milliseconds(amount)
        return f"{amount:,.0f} {'MACs' if self.measure == 'macs' else 'parameters'}"


def milliseconds(seconds: float) -> str:
    return f"{short(1000 * seconds)} ms"


def budgets_of(given: Mapping[Measure, str | float | None]) -> list[Budget]:
    """Those among these that aren't None."""
    return [_budget(measure, value) for measure, value in given.items() if value is not None]


def budget_of(given: Mapping[Measure, str | float | None]) -> Budget:
    """The one budget among these that isn't None."""
    budgets = budgets_of(given)
    if len(budgets) != 1:
        raise ArchspecError(
            "give one budget: --max-macs, --max-params or --max-latency, as in --max-macs 50% "
            '(`max_macs="50%"`)'
        )
    return budgets[0]


def _budget(measure: Measure, value: str | float) -> Budget:
    text = f"{float(value):.12f}" if isinstance(value, Real) else str(value).strip().lower()
    budget = _parsed(measure, text)
    if budget is None or not 0 < budget.amount < inf:
        raise ArchspecError(
            f"--max-{measure} takes a share such as 50%, or an amount such as "
            f"{_EXAMPLES[measure]}; not `{value}`"
        )
    return budget


def _parsed(measure: Measure, text: str) -> Budget | None:
    """A bare count up to 1 is a share. A bare time up to 1 could be either, so it is refused."""
    found = re.fullmatch(r"(\d*\.?\d+) ?(%|[muµ]?s)?", text)
    number, unit = (float(found[1]), found[2]) if found else (inf, None)
    if unit == "%":
        return Budget(measure, number / 100, is_share=True)
    if measure == "latency":
        is_clear = unit or number > 1
        return Budget(measure, number * _SECONDS[unit or "ms"], False) if is_clear else None
    if number <= 1 and not unit:
        return Budget(measure, number, is_share=True)
    count = parsed_count(text)
    return None if count is None else Budget(measure, count, is_share=False)


class LayerCost:
    """A layer's part of a measure, from its node and from what its rules say once it is narrower.

    The cost for latency is only a guide, in MACs. Layers are those of `graph`, found by their
    paths, so a layer whose weight norm was taken off is still charged for that.
    """

    def __init__(self, measure: Measure, graph: Graph) -> None:
        self._measure = measure
        self._params = {node.path: node.params for node in graph.layers}
        self._run_in_eval = {node.path for node in graph.eval_nodes}

    def __call__(self, node: Node, narrowed: Inference) -> int:
        if self._measure == "params":
            saved = 0 if node.owner else node.params - narrowed.params
            return self._params[node.path] - saved
        if node.path not in self._run_in_eval:
            return 0
        if self._measure == "macs":
            return narrowed.macs
        return narrowed.macs + _MACS_A_VALUE * (narrowed.params + prod(narrowed.type.shape))
