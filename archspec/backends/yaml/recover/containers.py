"""Recognising `residual`, `parallel` and `se` in the dataflow of one list."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from archspec.backends.yaml.entries import CALL, Entry, Naming, identity, nodes_of, shares, walk
from archspec.backends.yaml.recover.fields import meaning
from archspec.backends.yaml.values import ABSENT, Attached, choice
from archspec.frontend.expand.containers import total_strides
from archspec.ir.graph import Node, Scope
from archspec.ops.adaptive import GlobalAvgPool
from archspec.ops.base import Op
from archspec.ops.conv import Conv, Linear
from archspec.ops.merge import Add, Concat, Mul
from archspec.ops.norm import BatchNorm
from archspec.ops.stochastic import DropPath

_LONGEST_BRANCH = 100
_DEEPEST = 3
_GIVEN_NAMES = ("add", "concat", "mul", "scale")
"""What the front end calls the merge that ends a container."""

Branch = list[Entry]


class Surroundings(NamedTuple):
    """`exported` are the values that are read from outside the list."""

    exported: Sequence[Node]
    scope: Scope
    naming: Naming


def with_containers(entries: list[Entry], around: Surroundings) -> list[Entry]:
    return _Recovery(entries, around).run()


def changes_shape(x: Node, out: Node) -> bool:
    """Whether `project` projects, and `if_same` leaves out the sum, for this body."""
    return out.shape[0] != x.shape[0] or bool(set(total_strides(x, out)) - {1})


def residual(body: Branch, x: Node, **fields: Any) -> Entry:
    """A residual that so far holds only its body."""
    blank = {"shortcut": ABSENT, "norm": ABSENT, "drop_path": ABSENT, "act": None, "freeze": False}
    return Entry("residual", (x,), (body[-1].value,), nodes_of(body), blank | fields, [body, []])


class _Recovery:
    """Merges are met in order, so each inner container is one entry before the next is tried."""

    def __init__(self, entries: list[Entry], around: Surroundings) -> None:
        self._entries = entries
        self._around = around
        self._places = {entry: place for place, entry in enumerate(entries)}
        self._makers = {value: entry for entry in entries for value in entry.outputs}
        self._readers = {x: entry for entry in entries for x in entry.inputs}
        self._depths: Counter[Entry] = Counter()
        needs = [x for entry in entries for x in (*entry.inputs, *_loans(entry))]
        self._uses = Counter(self._makers.get(x) for x in (*needs, *around.exported))

    def run(self) -> list[Entry]:
        is_exact = self._around.naming is Naming.EXACT
        if is_exact and not self._around.scope.parent:
            return self._entries
        for entry in self._entries:
            if entry not in self._places or entry.lists or entry.twin or entry.index is not None:
                continue
            merge = entry.nodes[0]
            if merge.op.family != "merge" or (is_exact and merge.name not in _GIVEN_NAMES):
                continue
            # A scope can hold only one container without nesting it.
            if not shares(entry) and self._try(entry) and is_exact:
                break
        return sorted(self._places, key=self._places.__getitem__)

    def _try(self, merge: Entry) -> bool:
        cones = [self._cone(operand) for operand in merge.inputs]
        forks = set().union(*(sources for _, sources in cones))
        branches = [branch for branch, _ in cones]
        absorbed = [entry for branch in branches for entry in branch]
        if len(forks) != 1 or not absorbed:
            return False
        (x,) = forks
        ends = [branch[-1].value if branch else x for branch in branches]
        depth = 1 + max(self._depths[entry] for entry in absorbed)
        if tuple(ends) != merge.inputs or depth > _DEEPEST:
            return False
        container = self._container(merge, branches, x)
        if container is None:
            return False
        last = self._readers[merge.value] if container.value is not merge.value else merge
        gone = list(dict.fromkeys([*absorbed, merge, last]))
        self._uses[self._makers.get(x)] -= sum(entry.inputs.count(x) for entry in gone) - 1
        self._uses[container], self._depths[container] = self._uses[last], depth
        self._places[container] = self._places[merge]
        for entry in gone:
            del self._places[entry]
            for value in entry.outputs:
                del self._makers[value]
        self._makers[container.value] = container
        return True

    def _cone(self, operand: Node) -> tuple[Branch, set[Node]]:
        """The entries that serve only this operand, and the values that they start from."""
        taken: Counter[Entry] = Counter()
        inside: list[Entry] = []
        read, pending = {operand}, [operand]
        while pending and len(inside) <= _LONGEST_BRANCH:
            if maker := self._makers.get(pending.pop()):
                taken[maker] += 1
                if taken[maker] == self._uses[maker]:
                    inside.append(maker)
                    read.update(maker.inputs)
                    pending += [*maker.inputs, *_loans(maker)]
        made = {value for entry in inside for value in entry.outputs}
        return sorted(inside, key=self._places.__getitem__), read - made

    def _container(self, merge: Entry, branches: list[Branch], x: Node) -> Entry | None:
        op, around = merge.nodes[0].op, self._around
        is_exact = around.naming is Naming.EXACT
        if isinstance(op, Mul):
            if (not is_exact or around.scope.kind == "se") and (gate := _se(merge, branches, x)):
                return gate
            return _parallel(merge, branches, x) if is_exact else None
        if isinstance(op, Concat):
            is_skip = not all(branches) and any(map(_enlarges, branches)) and not is_exact
            return _parallel(merge, branches, x) if op.axis == "channels" and not is_skip else None
        if type(op) is not Add or op.broadcast:
            return None
        if len(branches) > 2 or around.scope.kind == "parallel":
            return _parallel(merge, branches, x)
        body, skip = branches if is_exact else sorted(branches, key=_weight, reverse=True)
        depth, skip_depth = _weight(body)[0], _weight(skip)[0]
        is_main = depth > 1 if around.naming is Naming.FREE else bool(body)
        projects = is_main and self._is_projection(skip, x, body[-1].value)
        are_peers = bool(skip) and skip_depth >= depth and around.scope.kind != "residual"
        if not body or (are_peers and not projects):
            return _parallel(merge, branches, x)
        return self._residual(merge, body, skip, x, projects)

    def _residual(self, merge: Entry, body: Branch, skip: Branch, x: Node, projects: bool) -> Entry:
        entry = residual(body, x, drop_path=0)
        last = body[-1]
        drops = last.kind == DropPath.keyword and last.fields["p"] and last.index is None
        if drops and len(body) > 1 and last.inputs == (body[-2].value,):
            entry.lists[0], entry.fields["drop_path"] = body[:-1], last.fields["p"]
        if self._around.naming is Naming.FREE:
            entry.lists[0] = opened(entry.lists[0])
        if projects:
            entry.fields |= {"shortcut": "project", "norm": skip[0].fields["norm"]}
            entry.projection = skip
        elif skip:
            entry.lists[1] = skip
        else:
            others = [] if changes_shape(x, last.value) else ["project", "if_same"]
            entry.fields["shortcut"] = choice(["identity", *others])
        entry.nodes += [*nodes_of(skip), merge.value]
        if act := self._act_after(merge):
            entry.fields["act"] = Attached(act.kind, act.fields)
            entry.titles = {"act": act.name} if act.name and act.has_weights else {}
            entry.nodes.append(act.value)
        entry.outputs = (entry.nodes[-1],)
        return entry

    def _act_after(self, merge: Entry) -> Entry | None:
        act = self._readers.get(merge.value)
        if act is None or self._uses[merge] != 1 or act.lists or act.twin or shares(act):
            return None
        is_named = act.name is not None and not act.has_weights
        is_apart = self._around.naming is Naming.EXACT and (is_named or act.index is not None)
        return act if act.nodes[0].op.family == "activation" and not is_apart else None

    def _is_projection(self, skip: Branch, x: Node, out: Node) -> bool:
        """Whether the shortcut is just what `shortcut: project` makes."""
        if len(skip) != 1 or skip[0].kind not in (Conv.keyword, Linear.keyword):
            return False
        (entry,) = skip
        first, strides = entry.nodes[0], total_strides(x, out)
        if self._around.naming is not Naming.FREE and not first.path.endswith("downsample.0"):
            return False
        if entry.fields["act"] or entry.fields["freeze"] or shares(entry):
            return False
        if not changes_shape(x, out) or any(stride != int(stride) for stride in strides):
            return False
        bias = not isinstance(entry.nodes[-1].op, BatchNorm)
        if len(out.shape) == 1:
            return _is(first, Linear(out=out.shape[0], bias=bias))
        stride = tuple(map(int, strides))
        return _is(first, Conv(out=out.shape[0], kernel=1, stride=stride, bias=bias))


def _loans(entry: Entry) -> list[Node]:
    """Sharing counts as reading, since a lender must stay where its borrowers can name it."""
    return [value for each in walk([entry]) for value in each.share]


def opened(body: Branch) -> Branch:
    """A body that is one call is just that call's layers."""
    call, *others = body
    if others or call.kind != CALL or not call.is_plain or call.lends or call.fields["freeze"]:
        return body
    return call.lists[0]


def _weight(branch: Branch) -> tuple[int, int]:
    nodes = nodes_of(branch)
    return sum(node.op.takes_norm_and_act for node in nodes), sum(n.typing.params for n in nodes)


def _enlarges(branch: Branch) -> bool:
    return any(node.shape[1:] > node.inputs[0].shape[1:] for node in nodes_of(branch))


def _is(node: Node, op: Op) -> bool:
    x = node.inputs[0].shape
    return type(node.op) is type(op) and meaning(node.op, x) == meaning(op, x)


def _parallel(merge: Entry, branches: list[Branch], x: Node) -> Entry:
    nodes = [*(node for branch in branches for node in nodes_of(branch)), merge.value]
    lists = [branch or [identity(x)] for branch in branches]
    fields = {"merge": merge.kind, "freeze": False}
    return Entry("parallel", (x,), merge.outputs, nodes, fields, lists)


def _se(merge: Entry, branches: list[Branch], x: Node) -> Entry | None:
    *others, gate = sorted(branches, key=len)
    kinds = [GlobalAvgPool.keyword, Conv.keyword, Conv.keyword]
    if others != [[]] or [entry.kind for entry in gate] != kinds or any(map(shares, gate)):
        return None
    _, first, second = gate
    hidden, bias = first.value.shape[0], len(first.nodes[0].typing.weights) > 1
    for entry, out in (first, hidden), (second, x.shape[0]):
        is_bare = entry.fields["norm"] is None and not any(
            n.typing.weights for n in entry.nodes[1:]
        )
        if not (is_bare and _is(entry.nodes[0], Conv(out=out, kernel=1, bias=bias))):
            return None
    if first.fields["freeze"] != second.fields["freeze"]:
        return None
    fields = {
        "ratio": x.shape[0] / hidden,
        "hidden": hidden,
        "act": first.fields["act"],
        "gate": second.fields["act"],
        "bias": bias,
        "freeze": first.fields["freeze"],
    }
    return Entry("se", (x,), merge.outputs, [*nodes_of(gate), merge.value], fields)
