"""Showing that a spec, loaded back, is the graph that it was written for."""

from collections.abc import Callable, Iterator, Sequence
from math import isclose
from typing import Any

from archspec.backends.yaml.instances import is_identity_layer, usable_name
from archspec.backends.yaml.values import RATE_NOISE
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph, Node
from archspec.ops.base import acts_as
from archspec.ops.size_dependent import SizeDependent, mapped
from archspec.ops.symbolic import SizeExpr


class Unfaithful(ArchspecError):
    """The spec that was written, or was to be, isn't the network."""

    def __init__(self, difference: str) -> None:
        super().__init__(f"this network can't be written as a spec: {difference}")


def matched_keys(given: Graph, order: Sequence[Node], loaded: Graph) -> dict[str, str]:
    """The loaded graph's `state_dict` key for each of the given one's, if the two are the same.

    `order` has the given layers in the order in which the loaded ones are claimed to match them.
    """
    ours = [*given.inputs, *_working(order)]
    theirs = [*loaded.inputs, *_working(loaded.layers)]
    if len(ours) != len(theirs) or set(ours) != set(_working(given.nodes)):
        raise Unfaithful(f"it has {len(ours)} layers and inputs, and the spec has {len(theirs)}")
    pairs = dict(zip(ours, theirs, strict=True))
    for our, their in pairs.items():
        for aspect in _differences(our, their, pairs):
            raise Unfaithful(f"the spec would change the {aspect} of `{our.path}`")
    wanted = [(usable_name(name), pairs[_source(x)], modes) for name, x, *modes in given.outputs]
    if wanted != [(usable_name(name), _source(x), modes) for name, x, *modes in loaded.outputs]:
        raise Unfaithful("the spec would change its outputs")
    return {
        old: new
        for our, their in pairs.items()
        for old, new in zip(our.weights, their.weights, strict=True)
    }


def _working(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if not is_identity_layer(node)]


def _source(node: Node) -> Node:
    while is_identity_layer(node):
        node = node.inputs[0]
    return node


def _differences(our: Node, their: Node, pairs: dict[Node, Node]) -> Iterator[str]:
    wanted, found = [pairs[x] for x in _operands(our)], _operands(their)
    # Swapping two operands changes no bit; reordering three may.
    commutes = our.op.commutes and len(found) == 2
    if wanted != found and not (commutes and wanted == found[::-1]):
        yield "wiring"
    if our.type != their.type or (our.is_input and our.name != their.name):
        yield "type or name"
    if _is_recomputed(our) != _is_recomputed(their):
        yield "`recompute`"
    if our.op != their.op or len(wanted) < len(our.inputs):
        fields = _meaning(their, _source)
        for name, value in _meaning(our, lambda x: pairs[_source(x)]).items():
            if not _is_same(value, fields.get(name), is_rate=our.op.training_only):
                yield f"`{name}`"
    if our.tensors:
        if pairs[our.owner or our] is not (their.owner or their):
            yield "sharing"
        if (our.owner or our).frozen != their.frozen:
            yield "freezing"


def _operands(node: Node) -> list[Node]:
    """Its inputs, less those that only formulas read, whose order depends on the fields'."""
    count = node.op.operands if acts_as(node.op, SizeDependent) else len(node.inputs)
    return [_source(x) for x in node.inputs[:count]]


def _meaning(node: Node, counterpart: Callable[[Node], Node]) -> dict[str, Any]:
    """What its fields mean, with formulas that measure the loaded graph's values."""
    fields = node.op.meaning(node.input_shape)
    if not acts_as(node.op, SizeDependent):
        return fields

    def in_loaded(expression: SizeExpr) -> SizeExpr:
        return expression.renamed(lambda operand: counterpart(node.inputs[operand]))

    return fields | {name: mapped(value, in_loaded) for name, value in node.op.following.items()}


def _is_recomputed(node: Node) -> bool:
    return any(scope.recompute for scope in node.scope.lineage())


def _is_same(ours: Any, theirs: Any, *, is_rate: bool) -> bool:
    """A rate that only training uses may lose the noise in its last digits."""
    if is_rate and isinstance(ours, int | float):
        return isclose(ours, theirs, abs_tol=RATE_NOISE)
    return bool(ours == theirs)
