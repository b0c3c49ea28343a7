"""Recognising `residual`, `parallel`, `se` and `inception` in the dataflow of one list.

    a = conv(x); b = conv(a); c = add(b, x); relu(c)     residual: {body: [conv, conv], act: relu}

At each merge, an operand's branch is whatever serves that operand alone. If all the branches
start from one value, they and the merge become a container. A residual may also read others on
the side, as cross-attention does.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from archspec.backends.yaml.instances import (
    CALL,
    SWITCHES,
    Instance,
    Naming,
    identity,
    involves_sharing,
    nodes_of,
    walk,
)
from archspec.backends.yaml.recover.composites import Branch, computes, inception, squeeze_excite
from archspec.backends.yaml.values import Attached
from archspec.frontend.expand.containers import total_strides
from archspec.ir.graph import Node, Scope
from archspec.ir.structure.columns import ABSENT, choice
from archspec.ops.base import acts_as
from archspec.ops.conv import Conv
from archspec.ops.linear import Linear
from archspec.ops.merge import Concat, Gate, Mul
from archspec.ops.norm import BatchNorm
from archspec.ops.stochastic import DropPath

_LONGEST_BRANCH = 100
_DEEPEST = 3
_GIVEN_NAMES = ("add", "concat", "mul", "scale")
"""What the front end calls the merge that ends a container."""


class Surroundings(NamedTuple):
    """Where a list stands. `exported` are its values that are read from outside."""

    exported: Sequence[Node]
    scope: Scope
    naming: Naming


def with_containers(instances: list[Instance], around: Surroundings) -> list[Instance]:
    return _Recovery(instances, around).run()


def changes_shape(x: Node, out: Node) -> bool:
    """Whether `project` projects, and `if_same` leaves out the sum, for this body."""
    return out.shape[:1] != x.shape[:1] or bool(set(total_strides(x, out)) - {1})


def residual(body: Branch, x: Node, **fields: Any) -> Instance:
    """A residual that so far holds only its body."""
    blank = {
        "shortcut": ABSENT,
        "norm": ABSENT,
        "init": ABSENT,
        "drop_path": ABSENT,
        "act": None,
        **SWITCHES,
    }
    return Instance("residual", (x,), (body[-1].value,), nodes_of(body), blank | fields, [body, []])


class _Recovery:
    """Merges are met in order, so each inner container is one instance before the next is tried."""

    def __init__(self, instances: list[Instance], around: Surroundings) -> None:
        self._instances = instances
        self._around = around
        self._places = {instance: place for place, instance in enumerate(instances)}
        self._makers = {value: instance for instance in instances for value in instance.outputs}
        self._readers = {x: instance for instance in instances for x in instance.inputs}
        self._depths: Counter[Instance] = Counter()
        needs = [x for instance in instances for x in (*instance.inputs, *_owners(instance))]
        self._uses = Counter(self._makers.get(x) for x in (*needs, *around.exported))

    def run(self) -> list[Instance]:
        is_exact = self._around.naming is Naming.EXACT
        if is_exact and not self._around.scope.parent:
            return self._instances
        for instance in self._instances:
            if (
                instance not in self._places
                or instance.lists
                or instance.twin
                or instance.index is not None
            ):
                continue
            merge = instance.nodes[0]
            if merge.op.family != "merge" or (is_exact and merge.name not in _GIVEN_NAMES):
                continue
            # A scope can hold only one container without nesting it.
            if not involves_sharing(instance) and self._try(instance) and is_exact:
                break
        return sorted(self._places, key=self._places.__getitem__)

    def _try(self, merge: Instance) -> bool:
        cones = [self._cone(operand) for operand in merge.inputs]
        branches = [branch for branch, _ in cones]
        absorbed = [instance for branch in branches for instance in branch]
        if not absorbed or not all(sources for _, sources in cones):
            return False
        forks = set().union(*(sources for _, sources in cones))
        starts: set[Node | None] = (
            {*forks} if len(forks) == 1 else set(map(_start, branches, merge.inputs))
        )
        x = starts.pop() if len(starts) == 1 else None
        if x is None or any(side.is_input and side.name == "input" for side in forks - {x}):
            return False  # Inside the container, `input` would mean its own.
        ends = [branch[-1].value if branch else x for branch in branches]
        depth = 1 + max(self._depths[instance] for instance in absorbed)
        if tuple(ends) != merge.inputs or depth > _DEEPEST:
            return False
        container = self._container(merge, branches, x)
        reads = (value for instance in absorbed for value in instance.inputs)
        sides = tuple(dict.fromkeys(value for value in reads if value in forks and value is not x))
        if container is None or (sides and container.kind != "residual"):
            return False
        container.inputs, container.roles = (x, *sides), ("",) * len(sides)
        last = self._readers[merge.value] if container.value is not merge.value else merge
        gone = list(dict.fromkeys([*absorbed, merge, last]))
        for value in container.inputs:
            self._uses[self._makers.get(value)] -= sum(x.inputs.count(value) for x in gone) - 1
        self._uses[container], self._depths[container] = self._uses[last], depth
        self._places[container] = self._places[merge]
        for instance in gone:
            del self._places[instance]
            for value in instance.outputs:
                del self._makers[value]
        self._makers[container.value] = container
        return True

    def _cone(self, operand: Node) -> tuple[Branch, set[Node]]:
        """The instances that serve only this operand, and the values that they start from."""
        taken: Counter[Instance] = Counter()
        inside: list[Instance] = []
        read, pending = {operand}, [operand]
        while pending and len(inside) <= _LONGEST_BRANCH:
            if maker := self._makers.get(pending.pop()):
                taken[maker] += 1
                if taken[maker] == self._uses[maker]:
                    inside.append(maker)
                    read.update(maker.inputs)
                    pending += [*maker.inputs, *_owners(maker)]
        made = {value for instance in inside for value in instance.outputs}
        return sorted(inside, key=self._places.__getitem__), read - made

    def _container(self, merge: Instance, branches: list[Branch], x: Node) -> Instance | None:
        op, around = merge.nodes[0].op, self._around
        is_exact = around.naming is Naming.EXACT
        if acts_as(op, Mul) or acts_as(op, Gate):
            if (not is_exact or around.scope.kind == "se") and (
                gate := squeeze_excite(merge, branches, x)
            ):
                return gate
            return _parallel(merge, branches, x) if is_exact else None
        if acts_as(op, Concat):
            is_skip = not all(branches) and any(map(_enlarges, branches)) and not is_exact
            if op.axis != "channels" or is_skip:
                return None
            may_rename = around.naming is Naming.FREE or around.scope.kind == "inception"
            return (may_rename and inception(merge, branches, x)) or _parallel(merge, branches, x)
        if not op.is_sum:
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

    def _residual(
        self, merge: Instance, body: Branch, skip: Branch, x: Node, projects: bool
    ) -> Instance:
        instance = residual(body, x, drop_path=0)
        last = body[-1]
        drops = last.kind == DropPath.keyword and last.fields["p"] and last.index is None
        if drops and len(body) > 1 and last.inputs == (body[-2].value,):
            instance.lists[0], instance.fields["drop_path"] = body[:-1], last.fields["p"]
        if self._around.naming is Naming.FREE:
            instance.lists[0] = opened(instance.lists[0])
        if projects:
            instance.fields |= {"shortcut": "project"} | {
                key: skip[0].fields[key] for key in ("norm", "init")
            }
            instance.projection = skip
        elif skip:
            instance.lists[1] = skip
        else:
            others = [] if changes_shape(x, last.value) else ["project", "if_same"]
            instance.fields["shortcut"] = choice(["identity", *others])
        instance.nodes += [*nodes_of(skip), merge.value]
        if act := self._act_after(merge):
            instance.fields["act"] = Attached(act.kind, act.fields)
            instance.titles = {"act": act.name} if act.name and act.has_weights else {}
            instance.nodes.append(act.value)
        instance.outputs = (instance.nodes[-1],)
        return instance

    def _act_after(self, merge: Instance) -> Instance | None:
        act = self._readers.get(merge.value)
        if act is None or self._uses[merge] != 1 or act.lists or act.twin or involves_sharing(act):
            return None
        is_named = act.name is not None and not act.has_weights
        is_apart = self._around.naming is Naming.EXACT and (is_named or act.index is not None)
        return act if act.nodes[0].op.family == "activation" and not is_apart else None

    def _is_projection(self, skip: Branch, x: Node, out: Node) -> bool:
        """Whether the shortcut is just what `shortcut: project` makes."""
        if len(skip) != 1 or skip[0].kind not in (Conv.keyword, Linear.keyword):
            return False
        (instance,) = skip
        first, strides = instance.nodes[0], total_strides(x, out)
        if self._around.naming is not Naming.FREE and not first.path.endswith("downsample.0"):
            return False
        if instance.fields["act"] or instance.fields["freeze"] or involves_sharing(instance):
            return False
        if not changes_shape(x, out) or any(stride != int(stride) for stride in strides):
            return False
        bias = not acts_as(instance.nodes[-1].op, BatchNorm)
        fields = {"out": out.shape[0], "bias": bias, "init": vars(first.op)["init"]}
        if len(out.shape) == 1 or (x.type.layout == "channels_last" and set(strides) <= {1}):
            return computes(first, Linear(**fields))
        return computes(first, Conv(**fields, kernel=1, stride=tuple(map(int, strides))))


def _start(branch: Branch, end: Node) -> Node | None:
    """Where a branch's main path, which follows each layer's first input, comes from."""
    value: Node | None = end
    for instance in reversed(branch):
        value = instance.first_input if value in instance.outputs else value
    return value


def _owners(instance: Instance) -> list[Node]:
    """Sharing counts as reading, since a owner must stay where its sharers can name it."""
    return [value for each in walk([instance]) for value in each.share]


def opened(body: Branch) -> Branch:
    """A body that is one call is just that call's layers."""
    call, *others = body
    if others or call.kind != CALL or not call.is_plain or call.is_shared or call.switches:
        return body
    return call.lists[0]


def _weight(branch: Branch) -> tuple[int, int]:
    nodes = nodes_of(branch)
    return sum(node.op.takes_norm_and_act for node in nodes), sum(n.inference.params for n in nodes)


def _enlarges(branch: Branch) -> bool:
    return any(node.shape[1:] > node.input_shape[1:] for node in nodes_of(branch))


def _parallel(merge: Instance, branches: list[Branch], x: Node) -> Instance:
    nodes = [*(node for branch in branches for node in nodes_of(branch)), merge.value]
    lists = [branch or [identity(x)] for branch in branches]
    fields = {"merge": merge.kind, **SWITCHES}
    return Instance("parallel", (x,), merge.outputs, nodes, fields, lists)
