"""Recognising `residual`, `parallel`, `se` and `inception` in the dataflow of one list.

    a = conv(x); b = conv(a); c = add(b, x); relu(c)     residual: {body: [conv, conv], act: relu}

At each merge, an operand's branch is its fanout-free cone: whatever serves that operand alone. If
all the branches start from one value, they and the merge become a container. A residual may also
read other values on the side, as cross-attention does.
"""

from collections import Counter
from collections.abc import Sequence

from archspec.backends.yaml.inlining import inline_sole_call
from archspec.backends.yaml.instances import (
    INHERITED_FLAGS,
    Instance,
    identity,
    involves_sharing,
    nodes_of,
    walk,
)
from archspec.backends.yaml.names import Naming
from archspec.backends.yaml.recover.composites import Branch, computes, inception, squeeze_excite
from archspec.backends.yaml.recover.residuals import changes_shape, residual
from archspec.backends.yaml.values import Attached
from archspec.frontend.expand.containers import total_strides
from archspec.ir.graph import Node, Scope
from archspec.ir.structure.columns import choice
from archspec.ops.base import acts_as
from archspec.ops.conv import Conv
from archspec.ops.linear import Linear
from archspec.ops.merge import Concat, Gate, Mul
from archspec.ops.norm import BatchNorm
from archspec.ops.stochastic import DropPath

_LONGEST_BRANCH = 100
_DEEPEST_NESTING = 3
_MERGE_NAMES = ("add", "concat", "mul", "scale")
"""What the front end calls the merge that ends a container."""


def recover_containers(
    instances: list[Instance], live_out: Sequence[Node], scope: Scope, naming: Naming
) -> list[Instance]:
    """A scope's list with containers in it. `live_out` are the values that are read after it."""
    if naming is Naming.EXACT and not scope.parent:
        return instances  # A container here would have had a scope of its own.
    return _Recovery(instances, live_out, scope, naming).run()


class _Recovery:
    """A list's def-use graph, in which each container that is found becomes one instance.

    Merges are met in order, so an inner container is complete before the one around it is tried.
    """

    def __init__(
        self, instances: list[Instance], live_out: Sequence[Node], scope: Scope, naming: Naming
    ) -> None:
        self._instances = instances
        self._scope = scope
        self._naming = naming
        self._is_exact = naming is Naming.EXACT
        self._positions = {instance: position for position, instance in enumerate(instances)}
        self._producers = {value: each for each in instances for value in each.outputs}
        self._last_readers = {value: each for each in instances for value in each.inputs}
        self._depths: Counter[Instance] = Counter()
        used = list(live_out)
        for instance in instances:
            used += _dependencies(instance)
        self._uses = Counter(self._producers.get(value) for value in used)

    def run(self) -> list[Instance]:
        for instance in self._instances:
            if self._may_end_container(instance):
                is_found = self._try_container(instance)
                if is_found and self._is_exact:
                    break  # A scope can hold only one container without nesting it.
        return sorted(self._positions, key=self._positions.__getitem__)

    def _may_end_container(self, instance: Instance) -> bool:
        is_absorbed = instance not in self._positions
        if is_absorbed or instance.lists or instance.original or instance.index is not None:
            return False
        node = instance.nodes[0]
        if node.op.family != "merge" or (self._is_exact and node.name not in _MERGE_NAMES):
            return False
        return not involves_sharing(instance)

    def _try_container(self, merge: Instance) -> bool:
        """Replace a merge and its branches by a container, and say whether that was possible."""
        branches: list[Branch] = []
        forks: set[Node] = set()
        for operand in merge.inputs:
            branch, sources = self._cone(operand)
            if not sources:
                return False
            branches.append(branch)
            forks |= sources
        absorbed = [instance for branch in branches for instance in branch]
        x = _common_start(merge, branches, forks)
        if not absorbed or x is None:
            return False
        side_values = forks - {x}
        if any(value.is_input and value.name == "input" for value in side_values):
            return False  # Inside the container, `input` would mean its own.
        ends = tuple(branch[-1].value if branch else x for branch in branches)
        depth = 1 + max(self._depths[instance] for instance in absorbed)
        if ends != merge.inputs or depth > _DEEPEST_NESTING:
            return False
        container = self._container(merge, branches, x)
        if container is None or (side_values and container.kind != "residual"):
            return False
        reads = [value for instance in absorbed for value in instance.inputs]
        side_inputs = dict.fromkeys(value for value in reads if value in side_values)
        container.inputs = (x, *side_inputs)
        container.input_fields = ("",) * len(side_inputs)
        self._depths[container] = depth
        self._replace(absorbed, merge, container)
        return True

    def _replace(self, absorbed: list[Instance], merge: Instance, container: Instance) -> None:
        """Update the def-use graph. The container may have taken the activation after the merge."""
        last = merge if container.value is merge.value else self._last_readers[merge.value]
        removed = list(dict.fromkeys([*absorbed, merge, last]))
        for value in container.inputs:
            old_uses = sum(instance.inputs.count(value) for instance in removed)
            self._uses[self._producers.get(value)] -= old_uses - 1
        self._uses[container] = self._uses[last]
        self._positions[container] = self._positions[merge]
        for instance in removed:
            del self._positions[instance]
            for value in instance.outputs:
                del self._producers[value]
        self._producers[container.value] = container

    def _cone(self, operand: Node) -> tuple[Branch, set[Node]]:
        """The instances that serve only this operand, and the values that they start from."""
        uses_seen: Counter[Instance] = Counter()
        cone: list[Instance] = []
        read = {operand}
        worklist = [operand]
        while worklist and len(cone) <= _LONGEST_BRANCH:
            producer = self._producers.get(worklist.pop())
            if producer is None:
                continue
            uses_seen[producer] += 1
            if uses_seen[producer] == self._uses[producer]:
                cone.append(producer)
                read.update(producer.inputs)
                worklist += _dependencies(producer)
        made = {value for instance in cone for value in instance.outputs}
        return sorted(cone, key=self._positions.__getitem__), read - made

    # Which container it is

    def _container(self, merge: Instance, branches: list[Branch], x: Node) -> Instance | None:
        """The container for branches from `x`, or None where plain wiring reads better."""
        op = merge.nodes[0].op
        if acts_as(op, Mul) or acts_as(op, Gate):
            return self._product(merge, branches, x)
        if acts_as(op, Concat):
            return self._concatenation(merge, branches, x) if op.axis == "channels" else None
        if op.is_sum:
            return self._sum(merge, branches, x)
        return None

    def _product(self, merge: Instance, branches: list[Branch], x: Node) -> Instance | None:
        if not self._is_exact or self._scope.kind == "se":
            gate = squeeze_excite(merge, branches, x)
            if gate:
                return gate
        return _parallel(merge, branches, x) if self._is_exact else None

    def _concatenation(self, merge: Instance, branches: list[Branch], x: Node) -> Instance | None:
        is_unet_skip = not all(branches) and any(map(_upsamples, branches))
        if is_unet_skip and not self._is_exact:
            return None
        if self._naming is Naming.FREE or self._scope.kind == "inception":
            module = inception(merge, branches, x)  # It gives its layers names of its own.
            if module:
                return module
        return _parallel(merge, branches, x)

    def _sum(self, merge: Instance, branches: list[Branch], x: Node) -> Instance:
        """A `residual` if one branch is the main one, and otherwise a `parallel`."""
        if len(branches) > 2 or self._scope.kind == "parallel":
            return _parallel(merge, branches, x)
        body, skip = branches if self._is_exact else sorted(branches, key=_size, reverse=True)
        if not body:
            return _parallel(merge, branches, x)
        may_project = self._naming is not Naming.FREE or _depth(body) > 1
        projects = may_project and self._is_projection(skip, x, body[-1].value)
        are_peers = bool(skip) and _depth(skip) >= _depth(body) and self._scope.kind != "residual"
        if are_peers and not projects:
            return _parallel(merge, branches, x)
        return self._residual(merge, body, skip, x, projects)

    def _residual(
        self, merge: Instance, body: Branch, skip: Branch, x: Node, projects: bool
    ) -> Instance:
        """A residual, with a final `drop_path` and the activation after the sum as its fields."""
        instance = residual(body, x, drop_path=0)
        last = body[-1]
        is_drop_path = last.kind == DropPath.keyword and last.fields["p"] and last.index is None
        if is_drop_path and len(body) > 1 and last.inputs == (body[-2].value,):
            instance.lists[0] = body[:-1]
            instance.fields["drop_path"] = last.fields["p"]
        if self._naming is Naming.FREE:
            instance.lists[0] = inline_sole_call(instance.lists[0])
        if projects:
            instance.projection = skip
            instance.fields["shortcut"] = "project"
            instance.fields["norm"] = skip[0].fields["norm"]
            instance.fields["init"] = skip[0].fields["init"]
        elif skip:
            instance.lists[1] = skip
        elif changes_shape(x, last.value):
            instance.fields["shortcut"] = "identity"
        else:
            instance.fields["shortcut"] = choice(["identity", "project", "if_same"])
        instance.nodes += [*nodes_of(skip), merge.value]
        act = self._activation_after(merge)
        if act:
            instance.fields["act"] = Attached(act.kind, act.fields)
            instance.nodes.append(act.value)
            if act.name and act.has_weights:
                instance.attachment_names["act"] = act.name
        instance.outputs = (instance.nodes[-1],)
        return instance

    def _activation_after(self, merge: Instance) -> Instance | None:
        """The activation that can be a residual's `act`."""
        act = self._last_readers.get(merge.value)
        if act is None or self._uses[merge] != 1:
            return None
        if act.lists or act.original or involves_sharing(act):
            return None
        would_lose_name = (act.name is not None and not act.has_weights) or act.index is not None
        if self._is_exact and would_lose_name:
            return None
        return act if act.nodes[0].op.family == "activation" else None

    def _is_projection(self, skip: Branch, x: Node, out: Node) -> bool:
        """Whether the shortcut is just what `shortcut: project` makes."""
        if len(skip) != 1 or skip[0].kind not in (Conv.keyword, Linear.keyword):
            return False
        (instance,) = skip
        first, strides = instance.nodes[0], total_strides(x, out)
        if self._naming is not Naming.FREE and not first.path.endswith("downsample.0"):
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


def _common_start(merge: Instance, branches: list[Branch], forks: set[Node]) -> Node | None:
    """The one value that the main paths of all branches come from, if there is one."""
    if len(forks) == 1:
        return next(iter(forks))
    starts = set(map(_start, branches, merge.inputs))
    return starts.pop() if len(starts) == 1 else None


def _start(branch: Branch, end: Node) -> Node | None:
    """Where a branch's main path, which follows each layer's first input, comes from."""
    value: Node | None = end
    for instance in reversed(branch):
        if value in instance.outputs:
            value = instance.first_input
    return value


def _dependencies(instance: Instance) -> list[Node]:
    """Its inputs, and the owners of weights that it shares: it must be able to name those too."""
    owners = [value for each in walk([instance]) for value in each.share]
    return [*instance.inputs, *owners]


def _depth(branch: Branch) -> int:
    """How many conv and linear layers a branch has."""
    return sum(node.op.takes_norm_and_act for node in nodes_of(branch))


def _size(branch: Branch) -> tuple[int, int]:
    return _depth(branch), sum(node.inference.params for node in nodes_of(branch))


def _upsamples(branch: Branch) -> bool:
    return any(node.shape[1:] > node.input_shape[1:] for node in nodes_of(branch))


def _parallel(merge: Instance, branches: list[Branch], x: Node) -> Instance:
    nodes = [node for branch in branches for node in nodes_of(branch)]
    lists = [branch or [identity(x)] for branch in branches]
    fields = {"merge": merge.kind, **INHERITED_FLAGS}
    return Instance("parallel", (x,), merge.outputs, [*nodes, merge.value], fields, lists)
