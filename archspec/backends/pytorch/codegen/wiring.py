"""From a graph's scopes to units: what each reads from outside, returns, and calls."""

import re
from collections.abc import Iterator, Sequence
from keyword import iskeyword
from math import prod
from typing import NamedTuple

from archspec.analysis.sharing import twin_of
from archspec.backends.pytorch.codegen.loops import gather_run
from archspec.backends.pytorch.codegen.modules import Lender, Member, Ref, Unit, freeze
from archspec.ir.graph import Graph, Node, Scope, Tree, scope_tree
from archspec.ops.torch_site import Helper, Module, TorchSite

_MEMBER_NAME = re.compile(r"[A-Za-z0-9]\w*", re.ASCII)


def lower(graph: Graph) -> tuple[Unit, list[Helper]]:
    """The network's unit, and the helpers that its layers need, each after its own needs."""
    wiring = _Wiring(graph)
    root = wiring.unit(scope_tree(graph.root, graph.layers), False)
    return root, list(
        dict.fromkeys(h for module in wiring.lowered.values() for h in _helpers(module))
    )


def _helpers(value: object) -> Iterator[Helper]:
    if isinstance(value, Helper):
        yield from (*(helper for need in value.needs for helper in _helpers(need)), value)
    elif isinstance(value, Module):
        yield from (
            h for part in (value.callee, *value.positional.values()) for h in _helpers(part)
        )


class _Wiring:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._in_eval = set(graph.eval_nodes)
        self._shares = any(node.owner for node in graph.layers)
        self._freezes = any(node.frozen for node in graph.layers)
        self._trees: dict[Scope, Tree] = {}
        self._units: dict[Scope, Unit] = {}
        self.lowered: dict[tuple[object, ...], Module] = {}

    def unit(self, tree: Tree, frozen: bool) -> Unit:
        unit, is_root = Unit(tree.scope), tree.scope.parent is None
        calls = [self._call(child, frozen) for child in tree.children]
        if any(call.frozen for call in calls):
            self.lowered["frozen",] = freeze(None)
        refs = {x: Ref(c.name, index) for c in calls for index, x in enumerate(c.outputs)}
        ports = {path: rank for rank, path in enumerate(tree.scope.ports)}

        def declared_first(node: Node) -> int:
            return ports.get(node.path, len(ports))

        outside = dict.fromkeys(x for call in calls for x in call.inputs if x not in refs)
        if is_root:
            unit.inputs = list(self._graph.inputs)
            unit.outputs = [output.node for output in self._graph.outputs]
        else:
            # Without ports, what entered the scope is the latest value from before it.
            unit.inputs = sorted(outside, key=lambda node: (declared_first(node), -node.index))
            end = unit.last = calls[-1].last
            unit.outputs = sorted(
                (x for x in refs if self._graph.last_reads[x] > end), key=declared_first
            )
        refs |= {node: Ref("", index) for index, node in enumerate(unit.inputs)}
        for call in calls:
            if not _MEMBER_NAME.fullmatch(call.name) or iskeyword(call.name):
                raise ValueError(f"{call.name!r} can't name a submodule in source that is run")
            loans = [self._loan(lender, unit) for lender in call.loans]
            unit.members.append(
                Member(
                    call.name,
                    call.value,
                    (*(refs[x] for x in call.inputs), *loans),
                    len(call.outputs),
                    self._loan(call.borrows, unit) if call.borrows else None,
                    call.frozen,
                    is_root and self._in_eval.isdisjoint(call.outputs),
                    call.flattens,
                )
            )
        unit.returns = tuple(refs[node] for node in unit.outputs)
        gather_run(unit)
        self._trees[tree.scope], self._units[tree.scope] = tree, unit
        return unit

    def _call(self, child: Tree | Node, frozen: bool) -> "_Call":
        if isinstance(child, Node):
            # Flattening in `forward` keeps the module a plain one, which users can swap for theirs.
            flattens = child.op.flattens and len(child.inputs[0].shape) > 1
            flattens = flattens and (child.owner is not None or child.name[0].isalpha())
            value = None if child.owner else self._lower(child, flattens)
            freezes = child.frozen and not frozen and child.params > 0
            return _Call(
                child.name,
                value,
                child.inputs,
                [child],
                child.index,
                [],
                child.owner,
                freezes,
                flattens,
            )
        name = child.scope.name
        if self._shares and (twin := twin_of(child, self._trees)):
            lender, inside = self._units[twin.tree.scope], list(child.nodes())
            outputs = [twin.values[node] for node in lender.outputs]
            last = inside[-1].index
            if set(outputs) == {node for node in inside if self._graph.last_reads[node] > last}:
                inputs = [twin.values[node] for node in lender.inputs]
                return _Call(name, None, inputs, outputs, last, lender.loans, lender.scope, False)
        freezes = self._freezes and not frozen and _wholly_frozen(child)
        unit = self.unit(child, frozen or freezes)
        return _Call(name, unit, unit.inputs, unit.outputs, unit.last, unit.loans, None, freezes)

    def _lower(self, node: Node, flattened: bool) -> Module:
        shapes = ((prod(node.inputs[0].shape),),) if flattened else node.input_shapes
        key = id(node.op), shapes, node.frozen
        if key not in self.lowered:
            self.lowered[key] = node.op.to_torch(TorchSite(shapes, node.frozen))
        return self.lowered[key]

    @staticmethod
    def _loan(lender: Lender, unit: Unit) -> Ref:
        """A shared module is registered once; whoever can't reach it is handed it."""
        prefix = unit.scope.path_of("")
        if lender.path.startswith(prefix):
            return Ref(lender.path.removeprefix(prefix), -1)
        if lender not in unit.loans:
            unit.loans.append(lender)
        return Ref("", len(unit.inputs) + unit.loans.index(lender))


class _Call(NamedTuple):
    name: str
    value: Module | Unit | None
    inputs: Sequence[Node]
    outputs: Sequence[Node]
    last: int
    loans: Sequence[Lender]
    borrows: Lender | None
    frozen: bool
    flattens: bool = False


def _wholly_frozen(tree: Tree) -> bool:
    learned = [node.frozen for node in tree.nodes() if node.params]
    return bool(learned) and all(learned)
