"""A graph as lists of instances: one for each layer with its norm and act, and for each scope."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from archspec.analysis.sharing import Twin
from archspec.backends.yaml.instances import CALL, NESTING, Instance, Naming, nodes_of, stem_of
from archspec.backends.yaml.recover.class_count import CLASSES
from archspec.backends.yaml.recover.containers import Surroundings, with_containers
from archspec.backends.yaml.recover.fields import fields_of
from archspec.backends.yaml.recover.scopes import Child, KeptScopes
from archspec.backends.yaml.values import Attached
from archspec.ir.graph import Graph, Node, Scope, Tree
from archspec.ir.structure.groups import followers
from archspec.ir.structure.parameters import Formula
from archspec.ops.base import acts_as
from archspec.ops.norm import BatchNorm
from archspec.ops.size_dependent import SizeDependent

_ATTACHED = {"norm": "norm", "activation": "act"}
_MANY_LAYERS = 40


class ListBuilder:
    """The maker of a graph's instances. The `finals` get their width from `$classes`."""

    def __init__(self, graph: Graph, naming: Naming, finals: Sequence[Node]) -> None:
        self._graph = graph
        self._naming = naming
        self._finals = set(finals)
        self._scopes = scopes = KeptScopes(graph, naming)
        # Nobody names so many layers by hand without grouping them.
        self._is_unnamed = not scopes.extents and len(graph.layers) > _MANY_LAYERS
        self._results = {output.node for output in graph.outputs}
        self._result_names = {output.name for output in graph.outputs}
        self._twinned = {twin.tree.scope for twin in scopes.twins.values()}
        self._made: dict[Scope | Node, Instance] = {}
        self._fields: dict[tuple[object, ...], dict[str, Any]] = {}
        self._tails: dict[Node, list[Node]] = {}
        self._sharers: dict[Node, list[Node]] = defaultdict(list)
        for node in graph.layers:
            if node.owner and not scopes.is_copy(node):
                self._sharers[node.owner].append(node)

    def instances(self) -> list[Instance]:
        return self._list(self._scopes.tree, tuple(self._results), frozen=False)

    def _list(self, tree: Tree, exported: Sequence[Node], *, frozen: bool) -> list[Instance]:
        instances: list[Instance] = []
        attached: set[Node] = set()
        children = [self._without_filler(each) for each in self._scopes.children(tree)]
        names = {each.item: each.name for each in children if isinstance(each.item, Node)}
        for child in children:
            if isinstance(child.item, Tree):
                instances.append(self._scope(child.item, child, frozen))
            elif child.item not in attached:
                instances.append(self._layer(child.item, child, names, frozen))
                attached.update(instances[-1].nodes)
        return with_containers(instances, Surroundings(exported, tree.scope, self._naming))

    def _without_filler(self, child: Child) -> Child:
        """A name such as `Conv_12` says only that the source had none."""
        node, name = child.item, child.name
        if self._naming is Naming.EXACT or not name or not isinstance(node, Node):
            return child
        stem = stem_of(name)
        if stem == name or stem.lower() != node.op.keyword:
            return child
        is_counted = self._naming is Naming.FREE and self._is_unnamed
        is_filler = is_counted or name[len(stem)] == "_" or node.op.family == "norm"
        return child._replace(name=None) if is_filler else child

    # Layers

    def _layer(
        self, node: Node, child: Child, names: dict[Node, str | None], frozen: bool
    ) -> Instance:
        tail = self._tail(node.owner or node) and self._followers(node)
        nodes = [node, *tail]
        instance = self._made[node] = Instance(node.op.keyword, node.inputs, (nodes[-1],), nodes)
        if node.tensors or child.number is not None or self._is_telling(node, child.name):
            instance.name, instance.index = child.name, child.number
        before_batchnorm = bool(tail) and acts_as(tail[0].op, BatchNorm)
        instance.fields = self._own_fields(node, frozen, before_batchnorm)
        instance.roles = node.op.named_inputs
        if acts_as(node.op, SizeDependent):
            instance.roles += ("",) * (len(node.inputs) - node.op.operands)
            instance.formulas = repr(instance.fields)
        if node in self._finals:
            instance.fields["out"] = Formula(f"${CLASSES}")
        if node.op.takes_norm_and_act:
            instance.fields |= dict.fromkeys(_ATTACHED.values())
        for follower in tail:
            field = _ATTACHED[follower.op.family]
            fields = self._own_fields(follower, frozen or instance.fields["freeze"])
            instance.fields[field] = Attached(follower.op.keyword, fields)
            title = names[follower] if follower.tensors else None
            if title and child.number is None and self._naming is not Naming.FREE:
                instance.titles[field] = title
        if node.owner:
            owner = self._made[node.owner]
            instance.share, owner.is_shared = (owner.value,), True
        return instance

    def _own_fields(
        self, node: Node, frozen: bool, before_batchnorm: bool = False
    ) -> dict[str, Any]:
        is_free = any(any(self._graph.free_axes[x]) for x in node.inputs)
        key = type(node.op), repr(vars(node.op)), node.input_types, before_batchnorm, is_free
        if key not in self._fields:
            self._fields[key] = fields_of(
                node, before_batchnorm=before_batchnorm, follows_size=is_free
            )
        return self._fields[key] | {"freeze": _is_frozen(node) and not (frozen or node.owner)}

    def _is_telling(self, node: Node, name: str | None) -> bool:
        """Whether the name of a layer without weights says more than its type does."""
        if name is None:
            return False
        stem, keyword = stem_of(name), node.op.keyword
        if self._naming is Naming.EXACT:
            is_given = stem == stem_of(keyword) and stem != name
            return not (is_given or name == "act" or name.endswith("_act"))
        return node.op.family == "pool" and not all(word in keyword for word in stem.split("_"))

    def _followers(self, node: Node) -> list[Node]:
        """The norm and the activation that could stand on its line."""
        if not node.op.takes_norm_and_act:
            return []
        return followers(node, self._graph, lambda _, each: not self._stands_alone(each, node))

    def _stands_alone(self, follower: Node, node: Node) -> bool:
        if self._scopes.home(follower.scope) is not self._scopes.home(node.scope):
            return True
        if follower.tensors and _is_frozen(node) and not _is_frozen(follower):
            return True
        if self._naming is not Naming.EXACT:
            return False
        is_apart = follower.scope is not node.scope or follower.name in self._result_names
        is_act = follower.op.family == "activation" and not follower.tensors
        is_numbered = node.name.isdecimal() and follower.name.startswith(f"{node.name}_")
        return is_apart or (
            is_act and not is_numbered and self._is_telling(follower, follower.name)
        )

    def _tail(self, node: Node) -> list[Node]:
        """Its followers, if the layers that share its weights share theirs, and no others do."""
        if node not in self._tails:
            tail, family = self._followers(node), self._sharers.get(node, [])
            weighted = [each for each in tail if each.tensors]
            agree = all(
                not each.owner and len(self._sharers.get(each, [])) == len(family)
                for each in weighted
            ) and all(_shares_all(self._followers(sharer), tail) for sharer in family)
            self._tails[node] = tail if agree else []
        return self._tails[node]

    # Scopes

    def _scope(self, tree: Tree, child: Child, frozen: bool) -> Instance:
        scope = tree.scope
        if twin := self._scopes.twins.get(scope):
            return self._twin(twin, child)
        nodes, inputs, outputs = self._scopes.extents[scope]
        weighted = [node for node in nodes if node.tensors]
        freezes = not frozen and bool(weighted) and all(map(_is_frozen, weighted))
        body = self._list(tree, outputs, frozen=frozen or freezes)
        switches = {"freeze": freezes, "recompute": scope.recompute}
        instance = Instance(CALL, inputs, outputs, nodes_of(body), switches, [body])
        instance.name, instance.index, instance.label = child.name, child.number, scope.label
        instance.ports = tuple(scope.ports.get(x.path, "") for x in inputs)
        instance.is_shared = scope in self._twinned
        is_container = scope.kind in NESTING and instance.index is None
        needs_no_block = is_container and can_be_written_out(instance, self._naming)
        if len(body) == 1 and body[0].kind in ("se", "inception") and body[0].name is None:
            instance = in_place_of(instance, body[0])
        elif needs_no_block or scope in self._scopes.open:
            instance = written_out(instance)
        self._made[scope] = instance
        return instance

    def _twin(self, twin: Twin, child: Child) -> Instance:
        owner = self._made[twin.tree.scope]
        inputs, outputs, nodes = (
            [twin.values[node] for node in part]
            for part in (owner.inputs, owner.outputs, owner.nodes)
        )
        instance = Instance("<twin>", tuple(inputs), tuple(outputs), nodes, twin=owner)
        instance.name, instance.index, instance.share = child.name, child.number, (owner.value,)
        return instance


def can_be_written_out(call: Instance, naming: Naming) -> bool:
    """Whether a call's body can stand in its place, and keep the names that count."""
    (body,) = call.lists
    if not call.is_plain or call.is_shared:
        return False
    keeps_names = len(body) == 1 or not any(instance.would_unnest for instance in body)
    return naming is Naming.FREE or (keeps_names and call.index is None)


def written_out(call: Instance) -> Instance:
    """A call as its one container or repeat, or else as a `group`."""
    (body,) = call.lists
    if len(body) == 1 and body[0].would_unnest:
        return in_place_of(call, body[0])
    return replace(call, kind="group")


def in_place_of(call: Instance, instance: Instance) -> Instance:
    fields = instance.fields | call.switches
    return replace(
        instance, name=call.name, index=call.index, fields=fields, is_shared=call.is_shared
    )


def _is_frozen(node: Node) -> bool:
    return bool(node.tensors) and (node.owner or node).frozen


def _shares_all(ours: Sequence[Node], theirs: Sequence[Node]) -> bool:
    return len(ours) == len(theirs) and all(
        our.op == their.op and (our.owner is their or not our.tensors)
        for our, their in zip(ours, theirs, strict=True)
    )
