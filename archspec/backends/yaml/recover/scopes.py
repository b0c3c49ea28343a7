"""Choosing which of a graph's scopes the spec keeps, and which are inlined into their parent.

    stem: Sequential(0: conv, 1: batchnorm, 2: relu)       inlined: it is one line, `conv`
    layer1: Sequential(0: Bottleneck, 1: Bottleneck)       inlined: it will be one `repeat`
    layer1.0: Bottleneck(conv1, bn1, conv2, ...)           kept: it becomes a call of a block

What stood in an inlined scope gets a name from that scope's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from archspec.analysis.shared_scopes import OriginalScope, original_of
from archspec.backends.yaml.names import GENERIC_LABELS, Naming, usable_name
from archspec.ir.graph import Graph, Node, Scope, Tree, scope_tree
from archspec.ir.structure.likeness import entering

_MOST_PORTS = 4
_MOST_LAYERS_OF_SMALL_PART = 6
_TRAILING_FAMILIES = ("norm", "activation", "random")


class Child(NamedTuple):
    """A layer or a kept scope, with its preferred name and its number in a series."""

    item: Node | Tree
    name: str | None
    number: int | None = None


class Region(NamedTuple):
    """A scope's nodes, the values that it reads from outside, and those that it gives."""

    nodes: list[Node]
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @property
    def is_unary(self) -> bool:
        return len(self.inputs) == len(self.outputs) == 1

    @property
    def weighted(self) -> list[Node]:
        return [node for node in self.nodes if node.tensors]


class KeptScopes:
    """A graph's tree of scopes, seen without those that would only get in a reader's way."""

    def __init__(self, graph: Graph, naming: Naming) -> None:
        self.tree = scope_tree(graph.root, graph.layers)
        self.regions: dict[Scope, Region] = {}
        self.shared_calls: dict[Scope, OriginalScope] = {}
        """The scopes that run an earlier one again with its weights, each with that one."""
        self.must_be_containers: set[Scope] = set()
        """The scopes that use weights from outside, which `share` can't name from a block."""
        self._graph = graph
        self._naming = naming
        self._trees: dict[Scope, Tree] = {}
        self._inlined: set[Scope] = set()
        self._wrappers: set[Scope] = set()
        # For each label, how often it occurs under each (parent's label, own name).
        self._call_sites: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._find_regions(self.tree)
        self._put_main_inputs_first()
        self._choose_inlined(self.tree, 0)
        if any(node.owner for node in graph.layers):
            has_changed = True
            while has_changed:
                has_changed = self._expose_owners()

    def children(self, tree: Tree) -> Iterator[Child]:
        """A kept scope's layers and kept scopes, with each inlined scope's own in its place."""
        for item in tree.children:
            name = _name_of(item)
            if name.isdecimal():
                child = Child(item, None, int(name))
            else:
                child = Child(item, _preferred_name(name))
            if isinstance(item, Node) or item.scope not in self._inlined:
                yield child
            elif item.scope in self._wrappers:
                yield from self._children_of_wrapper(item, child.name)
            elif item.scope.kind == "repeat" or self._is_series(item):
                yield from self._children_of_series(item, child.name, tree.scope)
            else:
                yield from self._prefixed_children(item, child.name)

    def nearest_kept(self, scope: Scope) -> Scope:
        while scope in self._inlined and scope.parent:
            scope = scope.parent
        return scope

    def is_in_shared_call(self, node: Node) -> bool:
        """Whether a node stands in one of the `shared_calls`, and so is never written."""
        return any(scope in self.shared_calls for scope in node.scope.lineage())

    # The children of inlined scopes

    def _children_of_wrapper(self, tree: Tree, name: str | None) -> Iterator[Child]:
        """A wrapper's layers. The main one takes the wrapper's name."""
        nodes = self.regions[tree.scope].nodes
        main = next((node for node in nodes if node.tensors), nodes[-1])
        for node in nodes:
            yield Child(node, name if node is main else None)

    def _children_of_series(self, tree: Tree, name: str | None, parent: Scope) -> Iterator[Child]:
        """A series' items. Each keeps its number, and takes the series' name."""
        if not name and self._naming is Naming.FREE and parent.name[:1].isalpha():
            name = _preferred_name(f"{parent.name}_{tree.scope.name}")
        for child in self.children(tree):
            yield child if child.number is None else child._replace(name=name)

    def _prefixed_children(self, tree: Tree, prefix: str | None) -> Iterator[Child]:
        """Any other scope's children, as in `mlp_fc1`."""
        weighted = self.regions[tree.scope].weighted
        for item, name, _ in self.children(tree):
            if name and prefix:
                is_only_weighted = self._naming is Naming.FREE and weighted == [item]
                name = prefix if is_only_weighted else f"{prefix}_{name}"
            yield Child(item, _preferred_name(name))

    # Regions

    def _find_regions(self, tree: Tree) -> None:
        for child in tree.children:
            if isinstance(child, Tree):
                self._find_regions(child)
                self.regions[child.scope] = self._region_of(child)
                self._trees[child.scope] = child
                self._call_sites[child.scope.label][tree.scope.label, child.scope.name] += 1

    def _region_of(self, tree: Tree) -> Region:
        nodes = list(tree.nodes())
        declared = {path: position for position, path in enumerate(tree.scope.ports)}
        inputs = sorted(entering(nodes), key=lambda value: declared.get(value.path, len(declared)))
        outputs = [node for node in nodes if self._graph.last_reads[node] > nodes[-1].index]
        return Region(nodes, tuple(inputs), tuple(outputs))

    def _put_main_inputs_first(self) -> None:
        """Order undeclared inputs: the one that most calls take from just before them is first."""
        undeclared = {
            scope: region
            for scope, region in self.regions.items()
            if len(region.inputs) > 1 and not scope.ports
        }
        votes: dict[tuple[str, int], Counter[int]] = defaultdict(Counter)
        for scope, region in undeclared.items():
            latest = max(region.inputs, key=lambda node: node.index)
            votes[scope.label, len(region.inputs)][region.inputs.index(latest)] += 1
        for scope, region in undeclared.items():
            position, count = votes[scope.label, len(region.inputs)].most_common(1)[0]
            if count > 1:
                others = list(region.inputs)
                main = others.pop(position)
                self.regions[scope] = region._replace(inputs=(main, *others))

    # Which scopes are inlined

    def _choose_inlined(self, tree: Tree, depth: int) -> None:
        """Decide for all scopes below this one. `depth` counts the kept scopes around them."""
        for child in tree.children:
            if isinstance(child, Node):
                continue
            scope = child.scope
            is_wrapper = tree.scope in self._wrappers or self._is_wrapper(child)
            if is_wrapper:
                self._wrappers.add(scope)
            if not scope.recompute and (is_wrapper or self._reads_better_inlined(child, depth)):
                self._inlined.add(scope)
                self._choose_inlined(child, depth)
            else:
                self._choose_inlined(child, depth + 1)

    def _is_wrapper(self, tree: Tree) -> bool:
        """Whether a scope holds what is one line of a spec, or nearly, as `ConvBnAct` does."""
        if self._naming is Naming.EXACT:
            return tree.scope.kind == "sequence"
        region = self.regions[tree.scope]
        nodes, weighted = region.nodes, region.weighted
        if not weighted:
            return _is_chain(nodes)
        if not (_is_chain(nodes) and region.is_unary):
            return len(nodes) == 1
        main = nodes.index(weighted[0])
        if any(node.op.family not in _TRAILING_FAMILIES for node in nodes[main + 1 :]):
            return False
        if _is_numbered(tree):
            return True
        computes_before_main = any(node.op.family != "layout" for node in nodes[:main])
        return self._naming is Naming.FREE and not computes_before_main

    def _reads_better_inlined(self, tree: Tree, depth: int) -> bool:
        scope = tree.scope
        if self._naming is Naming.EXACT:
            return scope.kind == "repeat"
        region = self.regions[scope]
        ports = max(len(region.inputs), len(region.outputs))
        is_generic = scope.label in GENERIC_LABELS
        if ports > _MOST_PORTS or (self._naming is Naming.FREE and self._is_small_part(tree)):
            return True
        if not _is_numbered(tree):
            return is_generic and not region.weighted
        if ports > 1:
            is_backbone = depth == 0 and len(region.inputs) == 1 and not is_generic
            return not is_backbone
        if not is_generic:
            return False
        return scope.name.isdecimal() or (depth > 0 and not self._is_series(tree))

    def _is_series(self, tree: Tree) -> bool:
        """Whether a scope holds only numbered calls of one block."""
        labels = set()
        for child in tree.children:
            if isinstance(child, Node) or self._is_wrapper(child):
                return False
            labels.add(child.scope.label)
        return len(labels) == 1 and _is_numbered(tree)

    def _is_small_part(self, tree: Tree) -> bool:
        """Whether it is a few layers that only a block or two hold, as a transformer's MLP is."""
        region = self.regions[tree.scope]
        sites = self._call_sites[tree.scope.label]
        if len(region.nodes) > _MOST_LAYERS_OF_SMALL_PART or tree.scope.name.isdecimal():
            return False
        if min(sites.values()) == 1:
            return False
        if len(region.inputs) > 1:
            return len(sites) <= 2
        return len(sites) == 1 and _is_chain(region.nodes)

    # Shared weights

    def _expose_owners(self) -> bool:
        """Inline the scopes that hide weights from a layer that shares them. True if any were."""
        self.shared_calls = {}
        self.must_be_containers = set()
        kept = {scope: tree for scope, tree in self._trees.items() if scope not in self._inlined}
        shares: list[tuple[Scope, Scope]] = []
        self._find_shares(self.tree, kept, shares)
        inlined_before = len(self._inlined)
        for sharer, owner in shares:
            around_sharer, around_owner = set(sharer.lineage()), set(owner.lineage())
            self._inlined |= around_owner - around_sharer
            for scope in around_sharer - around_owner - self._inlined:
                if self.regions[scope].is_unary:
                    self.must_be_containers.add(scope)
                else:
                    self._inlined.add(scope)
        # Only a block can be called again.
        originals = {original.tree.scope for original in self.shared_calls.values()}
        self._inlined |= self.must_be_containers & originals
        return len(self._inlined) > inlined_before

    def _find_shares(
        self, tree: Tree, kept: dict[Scope, Tree], shares: list[tuple[Scope, Scope]]
    ) -> None:
        """Fill `shared_calls`, and list the scopes of each sharer and of its weights' owner."""
        for child in tree.children:
            if isinstance(child, Node):
                if child.owner:
                    shares.append((child.scope, child.owner.scope))
                continue
            original = self._earlier_call(child, kept)
            if original:
                self.shared_calls[child.scope] = original
                shares.append((tree.scope, original.tree.scope.parent or self._graph.root))
            else:
                self._find_shares(child, kept, shares)

    def _earlier_call(self, tree: Tree, kept: dict[Scope, Tree]) -> OriginalScope | None:
        """The earlier scope that this one runs again, if that gives all of this one's outputs."""
        if tree.scope not in kept:
            return None
        original = original_of(tree, kept)
        if original is None or original.tree is tree or original.tree.scope in self.shared_calls:
            return None
        given = {original.values[node] for node in self.regions[original.tree.scope].outputs}
        return original if given.issuperset(self.regions[tree.scope].outputs) else None


def _is_chain(nodes: Sequence[Node]) -> bool:
    return all(after.inputs == (before,) for before, after in pairwise(nodes))


def _name_of(item: Node | Tree) -> str:
    return item.name if isinstance(item, Node) else item.scope.name


def _preferred_name(name: str | None) -> str | None:
    return usable_name(name) if name else None


def _has_weights(item: Node | Tree) -> bool:
    nodes = [item] if isinstance(item, Node) else item.nodes()
    return any(node.tensors for node in nodes)


def _is_numbered(tree: Tree) -> bool:
    """Whether it has children with weights, and those are numbered, as in an `nn.Sequential`."""
    names = [_name_of(child) for child in tree.children if _has_weights(child)]
    return bool(names) and all(map(str.isdecimal, names))
