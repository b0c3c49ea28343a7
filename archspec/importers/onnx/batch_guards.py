"""Guards for an `If` that looks at the batch size.

A file is read at one batch size, which is a plain number in its arithmetic on shapes. So the nodes
that lead to a condition are worked out again for other batches, to find one at which it changes.
"""

import operator
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import torch
from onnx import NodeProto

from archspec.importers.core import traced_sizes
from archspec.importers.core.guards import BATCH_SIZE, Guard
from archspec.importers.core.terms import Const, Inexpressible
from archspec.importers.core.views import View
from archspec.importers.onnx.constants import folded
from archspec.importers.onnx.protos import attributes_of, subgraphs

_BATCHES = (*range(1, 18), *(2**power + more for power in range(5, 20) for more in (0, 1)))


def batch_guards(
    branch: NodeProto,
    values: Mapping[str, Any],
    producers: Mapping[str, NodeProto],
    opsets: Mapping[str, int],
) -> Iterator[Guard]:
    """A guard for the least batch at which an `If` goes the other way, if there is one.

    `values` and `producers` are those of the nodes before it, by the name of their result.
    """
    condition = branch.input[0]
    for batch in _BATCHES:
        try:
            other = _AtBatch(batch, values, producers, opsets).value(condition)
        except Inexpressible:  # The file fails on such a batch.
            continue
        if other is not values[condition]:
            yield Guard("branch", operator.eq, BATCH_SIZE, batch, branch.name or branch.output[0])
            return


class _AtBatch:
    """A file's constants at another batch size. One that doesn't change stays the same object."""

    def __init__(
        self,
        batch: int,
        values: Mapping[str, Any],
        producers: Mapping[str, NodeProto],
        opsets: Mapping[str, int],
    ) -> None:
        self._batch, self._values, self._producers, self._opsets = batch, values, producers, opsets
        self._found: dict[str, Any] = {}

    def value(self, name: str) -> Any:
        if name not in self._found:
            own, node = self._values.get(name), self._producers.get(name)
            other = self._result(node, name) if node and isinstance(own, Const) else None
            is_changed = own and other and not torch.equal(other.tensor, own.tensor)
            self._found[name] = other if is_changed else own
        return self._found[name]

    def _result(self, node: NodeProto, name: str) -> Const | None:
        """None where nothing that the node reads has changed."""
        inputs = [self.value(each) for each in node.input]
        if node.op_type in ("Shape", "Size") and isinstance(x := inputs[0], View):
            shape, settings = list(traced_sizes.fixed(x.shape)), attributes_of(node)
            if x.batch_axis is not None:
                shape[x.batch_axis] = shape[x.batch_axis] // x.term.batch * self._batch
            shape = shape[settings.get("start") : settings.get("end")]
            return Const(torch.tensor(shape if node.op_type == "Shape" else prod(shape)).long())
        pairs = zip(inputs, node.input, strict=True)
        if all(x is self._values.get(each) for x, each in pairs) or subgraphs(node):
            return None
        if not all(x is None or isinstance(x, Const) for x in inputs):
            return None
        return folded(node, inputs, self._opsets)[list(node.output).index(name)]
