"""Showing that a spec, loaded back, is the graph that it was written for."""

from collections.abc import Iterator, Sequence
from math import isclose
from typing import Any

from archspec.backends.yaml.entries import usable_name
from archspec.backends.yaml.fold.ramps import RATE_NOISE
from archspec.backends.yaml.recover.fields import meaning
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph, Node
from archspec.ops.activation import Identity
from archspec.ops.merge import Add, Mul


class Unfaithful(ArchspecError):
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
    wanted = [(usable_name(o.name), pairs[_source(o.node)], o.train_only) for o in given.outputs]
    if wanted != [(usable_name(o.name), _source(o.node), o.train_only) for o in loaded.outputs]:
        raise Unfaithful("the spec would change its outputs")
    return {
        old: new
        for our, their in pairs.items()
        for old, new in zip(our.weights, their.weights, strict=True)
    }


def _working(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if not isinstance(node.op, Identity)]


def _source(node: Node) -> Node:
    while isinstance(node.op, Identity):
        node = node.inputs[0]
    return node


def _differences(our: Node, their: Node, pairs: dict[Node, Node]) -> Iterator[str]:
    wanted, found = [pairs[_source(x)] for x in our.inputs], [*map(_source, their.inputs)]
    # Swapping two operands changes no bit; reordering three may.
    commutes = our.op.keyword in (Add.keyword, Mul.keyword) and len(found) == 2
    if wanted != found and not (commutes and wanted == found[::-1]):
        yield "wiring"
    if our.shape != their.shape or (not our.inputs and our.name != their.name):
        yield "shape or name"
    if our.inputs and our.op != their.op:
        fields = meaning(their.op, their.inputs[0].shape)
        for name, value in meaning(our.op, our.inputs[0].shape).items():
            if not _is_same(value, fields.get(name), is_rate=our.op.training_only):
                yield f"`{name}`"
    if our.typing.weights:
        if pairs[our.owner or our] is not (their.owner or their):
            yield "sharing"
        if (our.owner or our).frozen != their.frozen:
            yield "freezing"


def _is_same(ours: Any, theirs: Any, *, is_rate: bool) -> bool:
    """A rate that only training uses may lose the noise in its last digits."""
    if is_rate and isinstance(ours, int | float):
        return isclose(ours, theirs, abs_tol=RATE_NOISE)
    return bool(ours == theirs)
