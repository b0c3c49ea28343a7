"""From a graph's scopes to plans: what each reads from outside, calls and returns.

A value stays in the layout in which its module made it, and each reader moves the axes that it
must. A scope takes and gives values as their types say. So for a conv on tokens:

    x = self.conv(x.mT)
    x = self.bn(x)
    return x.mT
"""

import re
from collections.abc import Sequence
from keyword import iskeyword
from math import prod
from typing import NamedTuple, cast

from archspec.analysis.shared_scopes import original_of
from archspec.backends.pytorch.codegen.helpers import Helpers
from archspec.backends.pytorch.codegen.loops import module_list_plan, needs_module_list, reroll
from archspec.backends.pytorch.codegen.plans import Call, Owner, Plan, Ref
from archspec.ir.graph import Graph, Node, Scope, Tree, scope_tree
from archspec.ops.torch_site import Module, TorchSite
from archspec.ops.types import Layout

_SUBMODULE_NAME = re.compile(r"[A-Za-z0-9]\w*", re.ASCII)


def network_plan(graph: Graph, helpers: Helpers) -> Plan:
    """The plan of the whole network, which holds those of its scopes."""
    planner = _Planner(graph, helpers)
    return planner.plan(graph.root, planner.children(scope_tree(graph.root, graph.layers), False))


class _Child(NamedTuple):
    """A layer or a scope, as its parent's `forward` sees it.

    `modules` are the shared ones that it is handed, and `owner` is the one that it shares as a
    whole. `layer` is its node, if it is no scope.
    """

    name: str
    module: Module | Plan | None
    inputs: Sequence[Node]
    outputs: Sequence[Node]
    last_index: int
    modules: Sequence[Owner] = ()
    owner: Owner | None = None
    frozen: bool = False
    layer: Node | None = None
    ports: tuple[str, ...] = ()


class _Planner:
    """Plans the scopes from the inside out. `frozen` says that an outer module freezes them."""

    def __init__(self, graph: Graph, helpers: Helpers) -> None:
        self._graph = graph
        self._helpers = helpers
        self._shares = any(node.owner for node in graph.layers)
        self._freezes = any(node.frozen for node in graph.layers)
        self._trees: dict[Scope, Tree] = {}
        self._plans: dict[Scope, Plan] = {}
        self._lowered: dict[tuple[int, TorchSite], Module] = {}

    def children(self, tree: Tree, frozen: bool) -> list[_Child]:
        children = []
        for child in tree.children:
            name = child.name if isinstance(child, Node) else child.scope.name
            if not _SUBMODULE_NAME.fullmatch(name) or iskeyword(name):
                raise ValueError(f"{name!r} can't name a submodule in source that is run")
            if isinstance(child, Node):
                children.append(self._layer(child, frozen))
            else:
                children += self._scope(child, frozen)
        return children

    def plan(self, scope: Scope, children: Sequence[_Child]) -> Plan:
        """A scope's plan, with a call for each child, rerolled where it can be."""
        plan = Plan(scope)
        refs = {x: Ref(c.name, slot) for c in children for slot, x in enumerate(c.outputs)}
        self._set_ports(plan, children, refs)
        refs |= {node: Ref("", slot) for slot, node in enumerate(plan.inputs)}
        layouts = {child.layer: child.layer.call_layout for child in children if child.layer}
        modes = {} if scope.parent else self._modes(children)
        latest = Ref("")  # A learned tensor reads it, only for the batch size.
        for child in children:
            if not child.outputs:  # The declaration of a list.
                plan.calls.append(Call(child.name, child.module, (), (), 0, frozen=child.frozen))
                continue
            values = [refs[x] for x in child.inputs] or [latest]
            args = (*values, *(self._shared(owner, plan) for owner in child.modules))
            views = _views(child, layouts)
            plan.calls.append(
                Call(
                    child.name,
                    child.module,
                    args,
                    views=(*views, *[""] * (len(args) - len(views))),
                    result_count=len(child.outputs),
                    shared=self._shared(child.owner, plan) if child.owner else None,
                    frozen=child.frozen,
                    mode=modes.get(child.name, ""),
                    ports=child.ports,
                )
            )
            if child.inputs and child.name not in modes and not child.name[0].isdigit():
                latest = Ref(child.name)
        plan.returns = tuple(refs[node] for node in plan.outputs)
        plan.views = tuple(_moved(node, layouts, node.type.layout) for node in plan.outputs)
        reroll(plan)
        return plan

    def _set_ports(self, plan: Plan, children: Sequence[_Child], made: dict[Node, Ref]) -> None:
        """Find the values that enter and leave a scope. `made` are those that its children give."""
        if plan.scope.parent is None:
            plan.inputs = list(self._graph.inputs)
            plan.outputs = [output.node for output in self._graph.outputs]
            return
        ports = {path: rank for rank, path in enumerate(plan.scope.ports)}

        def declared_first(node: Node) -> int:
            return ports.get(node.path, len(ports))

        # Without ports, what entered the scope is the latest value from before it.
        outside = [*dict.fromkeys(x for child in children for x in child.inputs if x not in made)]
        if plan.scope.kind != "repeat":
            outside.sort(key=lambda node: (declared_first(node), -node.index))
        plan.inputs = outside
        plan.last_index = children[-1].last_index
        leaving = (node for node in made if self._graph.last_reads[node] > plan.last_index)
        plan.outputs = sorted(leaving, key=declared_first)

    def _modes(self, children: Sequence[_Child]) -> dict[str, str]:
        """For each child of the network that only one mode needs, that mode."""
        graph, needed = self._graph, list[set[str]]()
        for outputs in graph.eval_outputs, graph.training_outputs:
            values = {output.node for output in outputs}
            needed.append(set())
            for child in reversed(children):
                if not values.isdisjoint(child.outputs):
                    values.update(child.inputs)
                    needed[-1].add(child.name)
        in_eval, in_training = needed
        return {name: "eval" if name in in_eval else "training" for name in in_eval ^ in_training}

    def _layer(self, node: Node, frozen: bool) -> _Child:
        if node.owner and node.is_tied:
            tied = self._lower(node)
            return _Child(
                node.name, tied, node.inputs, [node], node.index, [node.owner], layer=node
            )
        module = None if node.owner else self._lower(node)
        freezes = node.frozen and not frozen and node.params > 0
        child = _Child(node.name, module, node.inputs, [node], node.index, layer=node)
        return child._replace(owner=node.owner, frozen=freezes)

    def _scope(self, tree: Tree, frozen: bool) -> list[_Child]:
        """A scope as one child, or if it is an `nn.ModuleList`, as that and its items' calls."""
        if self._shares and (reuse := self._reuse(tree)):
            return [reuse]
        freezes = self._freezes and not frozen and _wholly_frozen(tree)
        children = self.children(tree, frozen or freezes)
        plan = self.plan(tree.scope, children)
        whole = _Child(
            tree.scope.name,
            plan,
            plan.inputs,
            plan.outputs,
            plan.last_index,
            modules=plan.shared,
            frozen=freezes,
            ports=tuple(plan.scope.ports.get(x.path, "") for x in plan.outputs),
        )
        if needs_module_list(plan):
            return _listed(whole, plan, children)
        self._trees[tree.scope], self._plans[tree.scope] = tree, plan
        return [whole]

    def _reuse(self, tree: Tree) -> _Child | None:
        """A second call of an earlier scope's module, if that does all that this scope does."""
        original = original_of(tree, self._trees)
        if original is None:
            return None
        plan, inside = self._plans[original.tree.scope], list(tree.nodes())
        outputs, last = [original.values[node] for node in plan.outputs], inside[-1].index
        if set(outputs) != {node for node in inside if self._graph.last_reads[node] > last}:
            return None
        inputs = [original.values[node] for node in plan.inputs]
        return _Child(tree.scope.name, None, inputs, outputs, last, plan.shared, plan.scope)

    def _lower(self, node: Node) -> Module:
        site = node.torch_site
        if _is_flattened(node):
            site = site._replace(inputs=((prod(node.input_shape),),), layouts=())
        key = id(node.op), site
        if key not in self._lowered:
            self._lowered[key] = self._helpers.lowered(node.op, site)
        return self._lowered[key]

    @staticmethod
    def _shared(owner: Owner, plan: Plan) -> Ref:
        """How a plan refers to a shared module: as its submodule, or else as a new argument."""
        prefix = plan.scope.path_of("")
        if owner.path.startswith(prefix):
            return Ref(owner.path.removeprefix(prefix), -1)
        if owner not in plan.shared:
            plan.shared.append(owner)
        return Ref("", plan.tensor_arguments + plan.shared.index(owner))


def _listed(whole: _Child, plan: Plan, items: Sequence[_Child]) -> list[_Child]:
    """A series as an `nn.ModuleList`, which gives nothing itself, and the calls of its items."""
    listed = module_list_plan(plan)
    calls = [
        item._replace(
            name=f"{whole.name}.{item.name}",
            module=None,
            owner=item.owner or item.layer or cast(Plan, item.module).scope,
            frozen=False,
        )
        for item in items
    ]
    declaration = whole._replace(module=listed, inputs=(), outputs=(), modules=())
    return [declaration, *calls] if listed else calls


def _views(child: _Child, layouts: dict[Node, Layout]) -> list[str]:
    """What is written after each of a child's inputs, to give it as the module takes it."""
    layer = child.layer
    views = [
        _moved(x, layouts, layer.operand_layout(index) if layer else x.type.layout)
        for index, x in enumerate(child.inputs)
    ]
    if layer and _is_flattened(layer):
        views[0] += ".flatten(1)"
    return views


def _moved(value: Node, layouts: dict[Node, Layout], wanted: Layout) -> str:
    """The view that brings a value from the layout in which it was made into the `wanted` one."""
    if layouts.get(value, value.type.layout) == wanted or len(value.shape) < 2:
        return ""
    if len(value.shape) == 2:
        return ".mT"
    return ".movedim(1, -1)" if wanted == "channels_last" else ".movedim(-1, 1)"


def _is_flattened(node: Node) -> bool:
    """Whether the caller flattens its input, so that users can swap in their own module."""
    flattens = node.op.flattens and len(node.input_shape) > 1
    return flattens and (node.owner is not None or node.name[0].isalpha())


def _wholly_frozen(tree: Tree) -> bool:
    learned = [node.frozen for node in tree.nodes() if node.params]
    return bool(learned) and all(learned)
