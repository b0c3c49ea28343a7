"""Turning a graph into nested lists of instances, one list for each scope that is kept.

    stem.conv, stem.bn, stem.relu, pool     call stem[conv with norm and act], maxpool

A layer takes its norm and activation with it. `containers` then finds each list's containers.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from archspec.backends.yaml.inlining import as_container, can_be_container, in_place_of
from archspec.backends.yaml.instances import CALL, NESTING, SHARED_CALL, Instance, nodes_of
from archspec.backends.yaml.names import Naming, stem_of
from archspec.backends.yaml.recover.class_count import CLASSES
from archspec.backends.yaml.recover.containers import recover_containers
from archspec.backends.yaml.recover.fields import fields_of
from archspec.backends.yaml.recover.scopes import Child, KeptScopes
from archspec.backends.yaml.values import Attached
from archspec.ir.graph import Graph, Node, Scope, Tree
from archspec.ir.structure.groups import followers
from archspec.ir.structure.parameters import Formula
from archspec.ops.base import acts_as
from archspec.ops.norm import BatchNorm
from archspec.ops.size_dependent import SizeDependent

_FIELD_OF_FAMILY = {"norm": "norm", "activation": "act"}
_MANY_LAYERS = 40


class ListBuilder:
    """Makes a graph's instances. The `finals` are the layers whose width is `$classes`.

    Throughout, `frozen` says that an enclosing call or layer has `freeze` already.
    """

    def __init__(self, graph: Graph, naming: Naming, finals: Sequence[Node]) -> None:
        self._graph = graph
        self._naming = naming
        self._finals = set(finals)
        self._scopes = scopes = KeptScopes(graph, naming)
        # Nobody names so many layers by hand without grouping them.
        self._has_generated_names = not scopes.regions and len(graph.layers) > _MANY_LAYERS
        self._output_names = {output.name for output in graph.outputs}
        self._called_again = {original.tree.scope for original in scopes.shared_calls.values()}
        self._instance_of: dict[Scope | Node, Instance] = {}
        self._fields_cache: dict[tuple[object, ...], dict[str, Any]] = {}
        self._attachable_cache: dict[Node, bool] = {}
        self._sharers: dict[Node, list[Node]] = defaultdict(list)
        for node in graph.layers:
            if node.owner and not scopes.is_in_shared_call(node):
                self._sharers[node.owner].append(node)

    def instances(self) -> list[Instance]:
        """The network's top-level list."""
        results = dict.fromkeys(output.node for output in self._graph.outputs)
        return self._list(self._scopes.tree, tuple(results), frozen=False)

    def _list(self, tree: Tree, live_out: Sequence[Node], *, frozen: bool) -> list[Instance]:
        children = [self._drop_generated_name(child) for child in self._scopes.children(tree)]
        names = {child.item: child.name for child in children if isinstance(child.item, Node)}
        instances: list[Instance] = []
        covered: set[Node] = set()
        for child in children:
            if isinstance(child.item, Tree):
                instances.append(self._call(child.item, child, frozen))
            elif child.item not in covered:
                instances.append(self._layer(child.item, child, names, frozen))
                covered.update(instances[-1].nodes)
        return recover_containers(instances, live_out, tree.scope, self._naming)

    def _drop_generated_name(self, child: Child) -> Child:
        """The child without a name such as `Conv_12`, which says only that the source had none."""
        node, name = child.item, child.name
        if self._naming is Naming.EXACT or not name or not isinstance(node, Node):
            return child
        stem = stem_of(name)
        if stem == name or stem.lower() != node.op.keyword:
            return child
        all_are_generated = self._naming is Naming.FREE and self._has_generated_names
        if all_are_generated or name[len(stem)] == "_" or node.op.family == "norm":
            return child._replace(name=None)
        return child

    # Layers

    def _layer(
        self, node: Node, child: Child, names: dict[Node, str | None], frozen: bool
    ) -> Instance:
        """The instance of a layer, with its norm and activation."""
        attached = self._followers(node) if self._can_attach(node.owner or node) else []
        nodes = [node, *attached]
        instance = Instance(node.op.keyword, node.inputs, (nodes[-1],), nodes)
        self._instance_of[node] = instance
        if node.tensors or child.number is not None or self._is_informative(child.name, node):
            instance.name, instance.index = child.name, child.number
        before_batchnorm = bool(attached) and acts_as(attached[0].op, BatchNorm)
        instance.fields = self._own_fields(node, frozen, before_batchnorm)
        instance.input_fields = node.op.named_inputs
        if acts_as(node.op, SizeDependent):
            instance.input_fields += ("",) * (len(node.inputs) - node.op.operands)
            instance.size_formulas = repr(instance.fields)
        if node in self._finals:
            instance.fields["out"] = Formula(f"${CLASSES}")
        if node.op.takes_norm_and_act:
            instance.fields |= {"norm": None, "act": None}
        for follower in attached:
            field = _FIELD_OF_FAMILY[follower.op.family]
            fields = self._own_fields(follower, frozen or instance.fields["freeze"])
            instance.fields[field] = Attached(follower.op.keyword, fields)
            name = names[follower] if follower.tensors else None
            if name and child.number is None and self._naming is not Naming.FREE:
                instance.attachment_names[field] = name
        if node.owner:
            owner = self._instance_of[node.owner]
            owner.is_shared = True
            instance.share = (owner.value,)
        return instance

    def _own_fields(
        self, node: Node, frozen: bool, before_batchnorm: bool = False
    ) -> dict[str, Any]:
        """A layer's fields without `norm` and `act`, worked out once for equal layers."""
        follows_size = any(any(self._graph.free_axes[value]) for value in node.inputs)
        key = type(node.op), repr(vars(node.op)), node.input_types, before_batchnorm, follows_size
        if key not in self._fields_cache:
            self._fields_cache[key] = fields_of(
                node, before_batchnorm=before_batchnorm, follows_size=follows_size
            )
        freeze = _is_frozen(node) and not frozen and not node.owner
        return self._fields_cache[key] | {"freeze": freeze}

    def _is_informative(self, name: str | None, node: Node) -> bool:
        """Whether the name of a layer without weights says more than its type does."""
        if name is None:
            return False
        stem, keyword = stem_of(name), node.op.keyword
        if self._naming is Naming.EXACT:
            is_default = stem == stem_of(keyword) and stem != name
            return not (is_default or name == "act" or name.endswith("_act"))
        return node.op.family == "pool" and not all(word in keyword for word in stem.split("_"))

    def _followers(self, node: Node) -> list[Node]:
        """The norm and the activation that could stand on a layer's line."""
        if not node.op.takes_norm_and_act:
            return []
        return followers(node, self._graph, self._fits_on_line)

    def _fits_on_line(self, node: Node, follower: Node) -> bool:
        """Whether a layer's `norm` or `act` field can give the follower as it is."""
        if self._scopes.nearest_kept(follower.scope) is not self._scopes.nearest_kept(node.scope):
            return False
        if follower.tensors and _is_frozen(node) and not _is_frozen(follower):
            return False
        if self._naming is not Naming.EXACT:
            return True
        if follower.scope is not node.scope or follower.name in self._output_names:
            return False
        is_plain_act = follower.op.family == "activation" and not follower.tensors
        is_numbered = node.name.isdecimal() and follower.name.startswith(f"{node.name}_")
        return not is_plain_act or is_numbered or not self._is_informative(follower.name, follower)

    def _can_attach(self, owner: Node) -> bool:
        """Whether a layer, and those that share its weights, can have followers on their lines.

        `share` covers a whole line. So each sharer must share the followers too, and no one else.
        """
        if owner not in self._attachable_cache:
            following = self._followers(owner)
            sharers = self._sharers.get(owner, [])
            have_no_other_sharers = all(
                not follower.owner and len(self._sharers.get(follower, [])) == len(sharers)
                for follower in following
                if follower.tensors
            )
            are_shared_by_all = all(
                _shares_all(self._followers(sharer), following) for sharer in sharers
            )
            self._attachable_cache[owner] = have_no_other_sharers and are_shared_by_all
        return self._attachable_cache[owner]

    # Scopes

    def _call(self, tree: Tree, child: Child, frozen: bool) -> Instance:
        """The instance of a kept scope: a call, unless a container says the same."""
        scope = tree.scope
        if scope in self._scopes.shared_calls:
            return self._shared_call(scope, child)
        region = self._scopes.regions[scope]
        weighted = region.weighted
        freezes = not frozen and bool(weighted) and all(map(_is_frozen, weighted))
        body = self._list(tree, region.outputs, frozen=frozen or freezes)
        instance = Instance(
            CALL,
            region.inputs,
            region.outputs,
            nodes_of(body),
            fields={"freeze": freezes, "recompute": scope.recompute},
            lists=[body],
            name=child.name,
            index=child.number,
            label=scope.label,
            ports=tuple(scope.ports.get(value.path, "") for value in region.inputs),
            is_shared=scope in self._called_again,
        )
        was_container = scope.kind in NESTING and instance.index is None
        needs_no_block = was_container and can_be_container(instance, self._naming)
        if len(body) == 1 and body[0].kind in ("se", "inception") and body[0].name is None:
            instance = in_place_of(instance, body[0])
        elif needs_no_block or scope in self._scopes.must_be_containers:
            instance = as_container(instance)
        self._instance_of[scope] = instance
        return instance

    def _shared_call(self, scope: Scope, child: Child) -> Instance:
        earlier = self._scopes.shared_calls[scope]
        original = self._instance_of[earlier.tree.scope]
        return Instance(
            SHARED_CALL,
            tuple(earlier.values[node] for node in original.inputs),
            tuple(earlier.values[node] for node in original.outputs),
            [earlier.values[node] for node in original.nodes],
            name=child.name,
            index=child.number,
            share=(original.value,),
            original=original,
        )


def _is_frozen(node: Node) -> bool:
    return bool(node.tensors) and (node.owner or node).frozen


def _shares_all(sharers: Sequence[Node], owners: Sequence[Node]) -> bool:
    """Whether each of the first layers is the same operator as its partner, with its weights."""
    return len(sharers) == len(owners) and all(
        sharer.op == owner.op and (sharer.owner is owner or not sharer.tensors)
        for sharer, owner in zip(sharers, owners, strict=True)
    )
