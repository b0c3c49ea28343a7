"""A graph as lists of entries: one for each layer with its norm and act, and for each scope."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from archspec.analysis.sharing import Twin
from archspec.backends.yaml.entries import CALL, NESTING, Entry, Naming, nodes_of, stem_of
from archspec.backends.yaml.recover.class_count import CLASSES
from archspec.backends.yaml.recover.containers import Surroundings, with_containers
from archspec.backends.yaml.recover.fields import fields_of
from archspec.backends.yaml.recover.scopes import Member, Outline
from archspec.backends.yaml.values import Attached, Formula
from archspec.ir.graph import Graph, Node, Scope, Tree
from archspec.ops.norm import BatchNorm

_ATTACHED = {"norm": "norm", "activation": "act"}
_MANY_LAYERS = 40


class Structure:
    def __init__(self, graph: Graph, naming: Naming, finals: Sequence[Node]) -> None:
        self._graph = graph
        self._naming = naming
        self._finals = set(finals)
        self._outline = outline = Outline(graph, naming)
        # Nobody names so many layers by hand without grouping them.
        self._is_unnamed = not outline.extents and len(graph.layers) > _MANY_LAYERS
        self._results = {output.node for output in graph.outputs}
        self._result_names = {output.name for output in graph.outputs}
        self._twinned = {twin.tree.scope for twin in outline.twins.values()}
        self._made: dict[Scope | Node, Entry] = {}
        self._fields: dict[tuple[object, ...], dict[str, Any]] = {}
        self._tails: dict[Node, list[Node]] = {}
        self._borrowers: dict[Node, list[Node]] = defaultdict(list)
        for node in graph.layers:
            if node.owner and not outline.is_copy(node):
                self._borrowers[node.owner].append(node)

    def entries(self) -> list[Entry]:
        return self._list(self._outline.tree, tuple(self._results), frozen=False)

    def _list(self, tree: Tree, exported: Sequence[Node], *, frozen: bool) -> list[Entry]:
        entries: list[Entry] = []
        attached: set[Node] = set()
        members = [self._without_filler(each) for each in self._outline.members(tree)]
        names = {each.item: each.name for each in members if isinstance(each.item, Node)}
        for member in members:
            if isinstance(member.item, Tree):
                entries.append(self._scope(member.item, member, frozen))
            elif member.item not in attached:
                entries.append(self._layer(member.item, member, names, frozen))
                attached.update(entries[-1].nodes)
        return with_containers(entries, Surroundings(exported, tree.scope, self._naming))

    def _without_filler(self, member: Member) -> Member:
        """A name such as `Conv_12` says only that the source had none."""
        node, name = member.item, member.name
        if self._naming is Naming.EXACT or not name or not isinstance(node, Node):
            return member
        stem = stem_of(name)
        if stem == name or stem.lower() != node.op.keyword:
            return member
        is_counted = self._naming is Naming.FREE and self._is_unnamed
        is_filler = is_counted or name[len(stem)] == "_" or node.op.family == "norm"
        return member._replace(name=None) if is_filler else member

    # Layers

    def _layer(
        self, node: Node, member: Member, names: dict[Node, str | None], frozen: bool
    ) -> Entry:
        tail = self._tail(node.owner or node) and self._followers(node)
        nodes = [node, *tail]
        entry = self._made[node] = Entry(node.op.keyword, node.inputs, (nodes[-1],), nodes)
        if node.typing.weights or member.number is not None or self._is_telling(node, member.name):
            entry.name, entry.index = member.name, member.number
        before_batchnorm = bool(tail) and isinstance(tail[0].op, BatchNorm)
        entry.fields = self._own_fields(node, frozen, before_batchnorm)
        if node in self._finals:
            entry.fields["out"] = Formula(f"${CLASSES}")
        if node.op.takes_norm_and_act:
            entry.fields |= dict.fromkeys(_ATTACHED.values())
        for follower in tail:
            field = _ATTACHED[follower.op.family]
            fields = self._own_fields(follower, frozen or entry.fields["freeze"])
            entry.fields[field] = Attached(follower.op.keyword, fields)
            title = names[follower] if follower.typing.weights else None
            if title and member.number is None and not self._loses_key(follower):
                entry.titles[field] = title
        if node.owner:
            lender = self._made[node.owner]
            entry.share, lender.lends = (lender.value,), True
        return entry

    def _loses_key(self, node: Node) -> bool:
        """Where a number in the path will go, a norm's own name isn't worth a longer line."""
        return self._naming is Naming.FREE and any(map(str.isdecimal, node.path.split(".")))

    def _own_fields(
        self, node: Node, frozen: bool, before_batchnorm: bool = False
    ) -> dict[str, Any]:
        op, x = node.op, node.inputs[0].shape
        key = type(op), repr(vars(op)), x, before_batchnorm, not node.span
        if key not in self._fields:
            self._fields[key] = fields_of(node, before_batchnorm=before_batchnorm)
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
        tail: list[Node] = []
        for family in _ATTACHED if node.op.takes_norm_and_act else ():
            last = tail[-1] if tail else node
            if last in self._results or len(self._graph.readers[last]) != 1:
                break
            (reader,) = self._graph.readers[last]
            home = self._outline.home
            if reader.op.family != family or len(reader.inputs) > 1:
                continue
            if home(reader.scope) is not home(node.scope) or self._stands_alone(reader, node):
                break
            tail.append(reader)
        return tail

    def _stands_alone(self, follower: Node, node: Node) -> bool:
        if follower.typing.weights and _is_frozen(node) and not _is_frozen(follower):
            return True
        if self._naming is not Naming.EXACT:
            return False
        is_apart = follower.scope is not node.scope or follower.name in self._result_names
        is_act = follower.op.family == "activation" and not follower.typing.weights
        is_numbered = node.name.isdecimal() and follower.name.startswith(f"{node.name}_")
        return is_apart or (
            is_act and not is_numbered and self._is_telling(follower, follower.name)
        )

    def _tail(self, node: Node) -> list[Node]:
        """Its followers, if the layers that share its weights share theirs, and no others do."""
        if node not in self._tails:
            tail, family = self._followers(node), self._borrowers.get(node, [])
            weighted = [each for each in tail if each.typing.weights]
            agree = all(
                not each.owner and len(self._borrowers.get(each, [])) == len(family)
                for each in weighted
            ) and all(_shares_all(self._followers(borrower), tail) for borrower in family)
            self._tails[node] = tail if agree else []
        return self._tails[node]

    # Scopes

    def _scope(self, tree: Tree, member: Member, frozen: bool) -> Entry:
        scope = tree.scope
        if twin := self._outline.twins.get(scope):
            return self._twin(twin, member)
        nodes, inputs, outputs = self._outline.extents[scope]
        weighted = [node for node in nodes if node.typing.weights]
        freezes = not frozen and bool(weighted) and all(map(_is_frozen, weighted))
        body = self._list(tree, outputs, frozen=frozen or freezes)
        entry = Entry(CALL, inputs, outputs, nodes_of(body), {"freeze": freezes}, [body])
        entry.name, entry.index, entry.label = member.name, member.number, scope.label
        entry.ports = tuple(scope.ports.get(x.path, "") for x in inputs)
        entry.lends = scope in self._twinned
        is_container = scope.kind in NESTING and entry.index is None
        needs_no_block = is_container and can_be_written_out(entry, self._naming)
        if len(body) == 1 and body[0].kind == "se" and body[0].name is None:
            entry = in_place_of(entry, body[0])
        elif needs_no_block or scope in self._outline.open:
            entry = written_out(entry)
        self._made[scope] = entry
        return entry

    def _twin(self, twin: Twin, member: Member) -> Entry:
        lender = self._made[twin.tree.scope]
        inputs, outputs, nodes = (
            [twin.values[node] for node in part]
            for part in (lender.inputs, lender.outputs, lender.nodes)
        )
        entry = Entry("<twin>", tuple(inputs), tuple(outputs), nodes, twin=lender)
        entry.name, entry.index, entry.share = member.name, member.number, (lender.value,)
        return entry


def can_be_written_out(call: Entry, naming: Naming) -> bool:
    """Whether a call's body can stand in its place, and keep the names that count."""
    (body,) = call.lists
    if not call.is_plain or call.lends:
        return False
    keeps_names = len(body) == 1 or not any(entry.would_unnest for entry in body)
    return naming is Naming.FREE or (keeps_names and call.index is None)


def written_out(call: Entry) -> Entry:
    """A call as its one container or repeat, or else as a `group`."""
    (body,) = call.lists
    if len(body) == 1 and body[0].would_unnest:
        return in_place_of(call, body[0])
    return replace(call, kind="group")


def in_place_of(call: Entry, entry: Entry) -> Entry:
    freezes = call.fields["freeze"]
    fields = entry.fields | {"freeze": True} if freezes else entry.fields
    return replace(entry, name=call.name, index=call.index, fields=fields, lends=call.lends)


def _is_frozen(node: Node) -> bool:
    return bool(node.typing.weights) and (node.owner or node).frozen


def _shares_all(ours: Sequence[Node], theirs: Sequence[Node]) -> bool:
    return len(ours) == len(theirs) and all(
        our.op == their.op and (our.owner is their or not our.typing.weights)
        for our, their in zip(ours, theirs, strict=True)
    )
