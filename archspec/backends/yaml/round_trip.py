"""The round-trip check: a spec, loaded back, must be the graph that it was written for.

The writer knows in which order its spec makes the layers, so the two graphs are compared node by
node, with no search. `identity` layers don't count, as a spec adds them only to place a name.
"""

from collections.abc import Callable, Sequence
from math import isclose
from typing import Any

from archspec.backends.yaml.instances import is_identity_layer
from archspec.backends.yaml.names import usable_name
from archspec.backends.yaml.values import RATE_TOLERANCE
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph, Node, Output
from archspec.ops.base import acts_as
from archspec.ops.size_dependent import SizeDependent, mapped
from archspec.ops.symbolic import SizeExpr


class RoundTripError(ArchspecError):
    """The spec that was written, or was to be, isn't the network."""

    def __init__(self, difference: str) -> None:
        super().__init__(f"this network can't be written as a spec: {difference}")


def matched_keys(given: Graph, order: Sequence[Node], loaded: Graph) -> dict[str, str]:
    """Check that two graphs are the same, and map the given one's keys to the loaded one's.

    `order` has the given layers in the order in which the loaded ones are claimed to match them.
    """
    ours = [*given.inputs, *_without_identities(order)]
    theirs = [*loaded.inputs, *_without_identities(loaded.layers)]
    if len(ours) != len(theirs) or set(ours) != set(_without_identities(given.nodes)):
        raise RoundTripError(
            f"it has {len(ours)} layers and inputs, and the spec has {len(theirs)}"
        )
    pairs = dict(zip(ours, theirs, strict=True))
    keys: dict[str, str] = {}
    for our, their in pairs.items():
        aspect = _first_difference(our, their, pairs)
        if aspect:
            raise RoundTripError(f"the spec would change the {aspect} of `{our.path}`")
        keys.update(zip(our.weights, their.weights, strict=True))
    wanted = [_comparable(output, pairs[_skip_identities(output.node)]) for output in given.outputs]
    found = [_comparable(output, _skip_identities(output.node)) for output in loaded.outputs]
    if wanted != found:
        raise RoundTripError("the spec would change its outputs")
    return keys


def _without_identities(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if not is_identity_layer(node)]


def _skip_identities(node: Node) -> Node:
    while is_identity_layer(node):
        node = node.inputs[0]
    return node


def _comparable(output: Output, node: Node) -> Output:
    return output._replace(name=usable_name(output.name), node=node)


def _first_difference(our: Node, their: Node, pairs: dict[Node, Node]) -> str | None:
    """In what a loaded node differs from the given one, in words for a message."""
    wanted = [pairs[operand] for operand in _operands(our)]
    found = _operands(their)
    # Swapping two operands changes no bit; reordering three may.
    commutes = our.op.commutes and len(found) == 2
    if wanted != found and not (commutes and wanted == found[::-1]):
        return "wiring"
    if our.type != their.type or (our.is_input and our.name != their.name):
        return "type or name"
    if _is_recomputed(our) != _is_recomputed(their):
        return "`recompute`"
    measures_other_values = len(wanted) < len(our.inputs)
    if our.op != their.op or measures_other_values:
        our_fields = _meaning(our, lambda value: pairs[_skip_identities(value)])
        their_fields = _meaning(their, _skip_identities)
        for name, value in our_fields.items():
            if not _is_same(value, their_fields.get(name), is_rate=our.op.training_only):
                return f"`{name}`"
    if our.tensors:
        owner = our.owner or our
        if pairs[owner] is not (their.owner or their):
            return "sharing"
        if owner.frozen != their.frozen:
            return "freezing"
    return None


def _operands(node: Node) -> list[Node]:
    """A node's inputs, less those that only formulas read, whose order depends on the fields'."""
    count = node.op.operands if acts_as(node.op, SizeDependent) else len(node.inputs)
    return [_skip_identities(value) for value in node.inputs[:count]]


def _meaning(node: Node, counterpart: Callable[[Node], Node]) -> dict[str, Any]:
    """A node's fields in canonical form. Size formulas measure the values' `counterpart`s."""
    fields = node.op.meaning(node.input_shape)
    if not acts_as(node.op, SizeDependent):
        return fields

    def in_loaded(expression: SizeExpr) -> SizeExpr:
        return expression.renamed(lambda operand: counterpart(node.inputs[operand]))

    return fields | {name: mapped(value, in_loaded) for name, value in node.op.following.items()}


def _is_recomputed(node: Node) -> bool:
    return any(scope.recompute for scope in node.scope.lineage())


def _is_same(ours: Any, theirs: Any, *, is_rate: bool) -> bool:
    """Whether two values are equal. A rate that only training uses may lose its last digits."""
    if is_rate and isinstance(ours, int | float):
        return isclose(ours, theirs, abs_tol=RATE_TOLERANCE)
    return bool(ours == theirs)
