"""Which of a graph's scopes the spec keeps, and what the things in each are called."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from archspec.analysis.sharing import Twin, twin_of
from archspec.backends.yaml.instances import Naming, usable_name
from archspec.ir.graph import Graph, Node, Scope, Tree, scope_tree
from archspec.ir.structure.likeness import entering

GENERIC_LABELS = ("block", "Sequential", "ModuleList", "ModuleDict", "Module")
_MOST_PORTS = 4
_FEW_LAYERS = 6
_FOLLOWERS = ("norm", "activation", "random")


class Child(NamedTuple):
    """A layer or a kept scope, with its name and its number in a series."""

    item: Node | Tree
    name: str | None
    number: int | None = None


class Extent(NamedTuple):
    """A scope's nodes, the values that it reads from outside, and those that it gives."""

    nodes: list[Node]
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]


class KeptScopes:
    """A graph's scopes, of which those that only get in a reader's way are dissolved.

    `twins` are the scopes that repeat an earlier one with its weights.
    `share` can't name a layer outside its block, so the `open` scopes must not become blocks.
    """

    def __init__(self, graph: Graph, naming: Naming) -> None:
        self.tree = scope_tree(graph.root, graph.layers)
        self.extents: dict[Scope, Extent] = {}
        self.twins: dict[Scope, Twin] = {}
        self.open: set[Scope] = set()
        self._graph = graph
        self._naming = naming
        self._trees: dict[Scope, Tree] = {}
        self._dissolved: set[Scope] = set()
        self._wrappers: set[Scope] = set()
        self._places: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._measure(self.tree)
        self._put_main_inputs_first()
        self._choose(self.tree, 0)
        if any(node.owner for node in graph.layers):
            while self._expose_owners():
                pass

    def children(self, tree: Tree) -> Iterator[Child]:
        for child in tree.children:
            name = child.name if isinstance(child, Node) else child.scope.name
            own = Child(child, None, int(name)) if name.isdecimal() else Child(child, _wish(name))
            if isinstance(child, Node) or child.scope not in self._dissolved:
                yield own
            elif child.scope in self._wrappers:
                nodes = self.extents[child.scope].nodes
                main = next((node for node in nodes if node.tensors), nodes[-1])
                yield from (Child(node, own.name if node is main else None) for node in nodes)
            elif child.scope.kind == "repeat" or self._is_series(child):
                is_stage = self._naming is Naming.FREE and tree.scope.name[:1].isalpha()
                wish = own.name or (_wish(f"{tree.scope.name}_{name}") if is_stage else None)
                yield from (
                    each if each.number is None else each._replace(name=wish)
                    for each in self.children(child)
                )
            else:
                weighted = [node for node in self.extents[child.scope].nodes if node.tensors]
                for item, inner, _ in self.children(child):
                    is_all = self._naming is Naming.FREE and own.name and weighted == [item]
                    parts = [own.name] if is_all else [own.name, inner]
                    yield Child(item, inner and _wish("_".join(filter(None, parts))))

    def home(self, scope: Scope) -> Scope:
        """The nearest scope that is kept."""
        while scope in self._dissolved and scope.parent:
            scope = scope.parent
        return scope

    def is_copy(self, node: Node) -> bool:
        """Whether it stands in a twin, and so is never written."""
        return any(scope in self.twins for scope in node.scope.lineage())

    def _measure(self, tree: Tree) -> None:
        for child in tree.children:
            if isinstance(child, Tree):
                self._measure(child)
                nodes = list(child.nodes())
                inputs, last = entering(nodes), nodes[-1].index
                declared = {path: place for place, path in enumerate(child.scope.ports)}
                ordered = sorted(inputs, key=lambda x: declared.get(x.path, len(declared)))
                outputs = [node for node in nodes if self._graph.last_reads[node] > last]
                self.extents[child.scope] = Extent(nodes, tuple(ordered), tuple(outputs))
                self._trees[child.scope] = child
                self._places[child.scope.label][tree.scope.label, child.scope.name] += 1

    def _put_main_inputs_first(self) -> None:
        """Of a block's inputs, the one that most calls take from just before them goes first."""
        votes: dict[tuple[str, int], Counter[int]] = defaultdict(Counter)
        undeclared = {x: e for x, e in self.extents.items() if e.inputs[1:] and not x.ports}
        for scope, (_, inputs, _) in undeclared.items():
            latest = max(inputs, key=lambda node: node.index)
            votes[scope.label, len(inputs)][inputs.index(latest)] += 1
        for scope, extent in undeclared.items():
            ((place, count),) = votes[scope.label, len(extent.inputs)].most_common(1)
            if count > 1:
                inputs = extent.inputs[place], *extent.inputs[:place], *extent.inputs[place + 1 :]
                self.extents[scope] = extent._replace(inputs=inputs)

    def _choose(self, tree: Tree, depth: int) -> None:
        for child in tree.children:
            if isinstance(child, Node):
                continue
            scope = child.scope
            if scope in self._wrappers or tree.scope in self._wrappers or self._is_wrapper(child):
                self._wrappers.add(scope)
            if not scope.recompute and (
                scope in self._wrappers or self._is_in_the_way(child, depth)
            ):
                self._dissolved.add(scope)
            self._choose(child, depth + (scope not in self._dissolved))

    def _is_wrapper(self, tree: Tree) -> bool:
        """It holds what is one line of a spec, or nearly."""
        if self._naming is Naming.EXACT:
            return tree.scope.kind == "sequence"
        nodes, inputs, outputs = self.extents[tree.scope]
        weighted = [node for node in nodes if node.tensors]
        is_chain = _is_chain(nodes)
        if not (is_chain and len(inputs) == len(outputs) == 1) or not weighted:
            return len(nodes) == 1 or (is_chain and not weighted)
        main = nodes.index(weighted[0])
        if any(node.op.family not in _FOLLOWERS for node in nodes[main + 1 :]):
            return False
        if _is_numbered(tree):
            return True
        leads_up = any(node.op.family != "layout" for node in nodes[:main])
        return self._naming is Naming.FREE and not leads_up

    def _is_in_the_way(self, tree: Tree, depth: int) -> bool:
        scope = tree.scope
        if self._naming is Naming.EXACT:
            return scope.kind == "repeat"
        _, inputs, outputs = self.extents[scope]
        ports, is_generic = max(len(inputs), len(outputs)), scope.label in GENERIC_LABELS
        if ports > _MOST_PORTS or (self._naming is Naming.FREE and self._is_small_part(tree)):
            return True
        if not _is_numbered(tree):
            return is_generic and not any(node.tensors for node in self.extents[scope].nodes)
        if ports > 1:
            is_backbone = depth == 0 and len(inputs) == 1 and not is_generic
            return not is_backbone
        if not is_generic:
            return False
        return scope.name.isdecimal() or (depth > 0 and not self._is_series(tree))

    def _is_series(self, tree: Tree) -> bool:
        """Whether it holds only numbered calls of one block."""
        labels = {
            child.scope.label if isinstance(child, Tree) and not self._is_wrapper(child) else None
            for child in tree.children
        }
        return len(labels) == 1 and None not in labels and _is_numbered(tree)

    def _is_small_part(self, tree: Tree) -> bool:
        """Whether it is a few layers that only a block or two hold, as a transformer's MLP is."""
        nodes, inputs, _ = self.extents[tree.scope]
        places = self._places[tree.scope.label]
        if len(nodes) > _FEW_LAYERS or min(places.values()) == 1 or tree.scope.name.isdecimal():
            return False
        return len(places) <= 2 if inputs[1:] else len(places) == 1 and _is_chain(nodes)

    def _expose_owners(self) -> bool:
        """Find the twins, and dissolve what hides an owner. Says whether that changed anything."""
        self.twins, self.open = {}, set()
        shares: list[tuple[Scope, Scope]] = []
        kept = {scope: tree for scope, tree in self._trees.items() if scope not in self._dissolved}
        self._find_shares(self.tree, kept, shares)
        before = len(self._dissolved)
        for sharer, owner in shares:
            ours, theirs = set(sharer.lineage()), set(owner.lineage())
            self._dissolved |= theirs - ours
            for scope in ours - theirs - self._dissolved:
                _, inputs, outputs = self.extents[scope]
                (self.open if len(inputs) == len(outputs) == 1 else self._dissolved).add(scope)
        self._dissolved |= self.open & {twin.tree.scope for twin in self.twins.values()}
        return len(self._dissolved) > before

    def _find_shares(
        self, tree: Tree, kept: dict[Scope, Tree], shares: list[tuple[Scope, Scope]]
    ) -> None:
        for child in tree.children:
            if isinstance(child, Node):
                if child.owner:
                    shares.append((child.scope, child.owner.scope))
            elif child.scope in kept and (twin := self._twin(child, kept)):
                self.twins[child.scope] = twin
                shares.append((tree.scope, twin.tree.scope.parent or self._graph.root))
            else:
                self._find_shares(child, kept, shares)

    def _twin(self, tree: Tree, kept: dict[Scope, Tree]) -> Twin | None:
        twin = twin_of(tree, kept)
        if twin is None or twin.tree is tree or twin.tree.scope in self.twins:
            return None
        offered = [twin.values[node] for node in self.extents[twin.tree.scope].outputs]
        return twin if set(self.extents[tree.scope].outputs) <= set(offered) else None


def _is_chain(nodes: Sequence[Node]) -> bool:
    return all(after.inputs == (before,) for before, after in pairwise(nodes))


def _wish(name: str) -> str | None:
    return usable_name(name) if name else None


def _is_numbered(tree: Tree) -> bool:
    """Whether it has children with weights, and those are numbered, as in an `nn.Sequential`."""
    names = [
        child.name if isinstance(child, Node) else child.scope.name
        for child in tree.children
        if any(node.tensors for node in ([child] if isinstance(child, Node) else child.nodes()))
    ]
    return bool(names) and all(map(str.isdecimal, names))
