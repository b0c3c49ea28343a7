"""Copying a block's expansion, when a repetition makes the same call on the same shapes.

Most blocks of a deep network repeat the one before, and copying costs a fraction of expanding.
"""

from collections.abc import Sequence
from typing import NamedTuple

from archspec.frontend.expand.emitter import Emitter
from archspec.ir.graph import Node, Scope


class Expansion(NamedTuple):
    """One call's work. `call` holds all that decided it, and `cost` its count of layers."""

    call: object
    scope: Scope
    inputs: Sequence[Node]
    nodes: Sequence[Node]
    value: Node
    cost: int


def replay(earlier: Expansion, scope: Scope, inputs: Sequence[Node], emitter: Emitter) -> Node:
    """Add the same nodes in `scope`, reading `inputs`, and give their value."""
    copies, scopes = dict(zip(earlier.inputs, inputs, strict=True)), {earlier.scope: scope}

    def scope_for(old: Scope) -> Scope:
        if old not in scopes:
            assert old.parent
            scopes[old] = Scope(old.name, scope_for(old.parent), old.kind, old.label, old.span)
        return scopes[old]

    for node in earlier.nodes:
        copies[node] = emitter.builder.add(
            node.op,
            [copies[source] for source in node.inputs],
            node.name,
            scope_for(node.scope),
            span=node.span,
            owner=node.owner and copies[node.owner],
            frozen=node.frozen,
        )
    emitter.channels_read.update([copies[node] for node in copies if node in emitter.channels_read])
    emitter.refits |= {copies[x]: emitter.refits[x] for x in earlier.nodes if x in emitter.refits}
    paths = {old.path: new.path for old, new in copies.items()}
    for old, new in scopes.items():
        new.arguments, new.is_partial = old.arguments, old.is_partial
        new.recompute = old.recompute
        new.ports = {paths[path]: port for path, port in old.ports.items()}
    return copies[earlier.value]
