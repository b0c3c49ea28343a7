"""A linear combination: sums, differences and scalings that serve one result.

    x + s · (conv(x) − norm(x))    has the terms    conv(x) and x

Each term's factor is the result's derivative by it, so it is found backwards, as a gradient is.
"""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from heapq import heappop, heappush
from typing import Any

import numpy as np

from archspec.ir.graph import Graph, Node
from archspec.ops.base import acts_as
from archspec.ops.merge import Sub
from archspec.passes.rewriter import Model, fingerprint
from archspec.passes.scaling import composed


def signs_of(node: Node) -> tuple[int, ...]:
    """The sign of each operand of a sum or a difference. Any other layer has none."""
    if node.op.is_sum:
        return (1,) * len(node.inputs)
    return (1, -1) if acts_as(node.op, Sub) and not node.op.broadcast else ()


class Combination:
    """The largest combination that ends in the sum or difference `result`.

    `steps` are its layers, from the result back, and `terms` the values that enter it, in the order
    in which they run. Nothing else reads a step but the result.
    """

    def __init__(self, graph: Graph, result: Node, is_scaling: Callable[[Node], bool]) -> None:
        self.result = result
        self.steps: list[Node] = []
        self.terms: list[Node] = []
        self._graph = graph
        self._reads = Counter[Node]()
        pending = [(-result.index, result)]
        while pending:  # The latest first, so that all of a value's readers have been seen.
            _, node = heappop(pending)
            is_own = node is result or self.is_only_reader_of(node)
            if not (is_own and (signs_of(node) or is_scaling(node))):
                self.terms.insert(0, node)
                continue
            self.steps.append(node)
            for source in node.inputs:
                if source not in self._reads:
                    heappush(pending, (-source.index, source))
                self._reads[source] += 1

    def is_only_reader_of(self, node: Node) -> bool:
        """Whether a value is neither an output nor read from outside."""
        is_output = any(output.node is node for output in self._graph.outputs)
        return self._reads[node] == len(self._graph.readers[node]) and not is_output

    @property
    def scalings(self) -> list[Node]:
        return [step for step in self.steps if not signs_of(step)]

    def scalings_of(self, terms: Set[Node]) -> list[Node]:
        """The scalings through which any of these terms passes."""
        reached = set(terms)
        for step in reversed(self.steps):
            if not reached.isdisjoint(step.inputs):
                reached.add(step)
        return [step for step in self.scalings if step in reached]

    def counts(self) -> dict[Node, int]:
        """How often each term is added, less how often it is subtracted, outside any scaling."""
        counts = Counter({self.result: 1})
        for step in self.steps:
            for source, sign in zip(step.inputs, signs_of(step), strict=False):
                counts[source] += sign * counts[step]
        return {term: counts[term] for term in self.terms}

    def factors(self, model: Model) -> dict[Node, np.ndarray]:
        """For each term and step, what its value is multiplied by on its way, by channel."""
        channels = self.result.shape[0]
        factors = {self.result: np.ones(channels)}
        for step in self.steps:
            scales: Sequence[Any] = signs_of(step) or composed(model, [step], channels)[:1]
            for source, scale in zip(step.inputs, scales, strict=True):
                factors[source] = factors.get(source, 0) + factors[step] * scale
        return factors

    def formula(self) -> object:
        """A value that is equal for combinations that do the same with their terms."""
        places = {node: place for place, node in enumerate([*self.steps, *self.terms])}
        return fingerprint(self.steps), [[places[x] for x in step.inputs] for step in self.steps]
