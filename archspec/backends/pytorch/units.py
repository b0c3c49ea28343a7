"""Each scope as a module: what it holds, what it reads, what it returns and how it is wired."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from keyword import iskeyword
from math import prod
from typing import NamedTuple

from archspec.analysis.sharing import twin_of
from archspec.graph import Graph, Node, Scope, Tree, scope_tree
from archspec.ops.torch_site import Helper, Module, TorchSite

_FROZEN = Helper("""
    def frozen(module: nn.Module) -> nn.Module:
        return module.requires_grad_(False)
""")
_MEMBER_NAME = re.compile(r"[A-Za-z0-9]\w*", re.ASCII)
RUN = "_repeats"
"""The member name of a `Run`. No layer's name starts with an underscore."""


class Ref(NamedTuple):
    """A value in a `forward`: result `slot` of a member, or with no member, argument `slot`.

    With a negative slot, `member` is the dotted path of a submodule that is used as a value.
    """

    member: str
    slot: int = 0


class Member(NamedTuple):
    """One call in a `forward`, of a submodule built from `value` or of the shared one `borrows`."""

    name: str
    value: "Module | Unit | Run | None"
    args: tuple[Ref, ...]
    results: int = 1
    borrows: Ref | None = None
    frozen: bool = False
    training_only: bool = False
    flattens: bool = False


class Run(NamedTuple):
    """Numbered members that feed each other in a chain; each repetition is a layer, its norm and
    its act. If it `collects`, every repetition's value is returned."""

    repetitions: list[list[Member]]
    collects: bool


Lender = Node | Scope


class Unit:
    """Its `forward` takes `inputs`, then `loans`: the outside modules that it shares.

    `last` is the index of its last node.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.members: list[Member] = []
        self.inputs: list[Node] = []
        self.loans: list[Lender] = []
        self.outputs: list[Node] = []
        self.returns: tuple[Ref, ...] = ()
        self.last = 0

    @property
    def children(self) -> list["Unit"]:
        members = [m for each in self.members for m in _flat(each)]
        return [member.value for member in members if isinstance(member.value, Unit)]

    @property
    def is_sequential(self) -> bool:
        """Whether an `nn.Sequential` of its members is all that it needs."""
        (member, *others), run = self.members, self.members[0].value
        plain = isinstance(run, Run) and not run.collects and len(run.repetitions[0]) == 1
        return plain and not others and len(member.args) == 1


def _flat(member: Member) -> list[Member]:
    if isinstance(member.value, Run):
        return [inner for repetition in member.value.repetitions for inner in repetition]
    return [member]


def freeze(module: object) -> Module:
    return Module(_FROZEN, {"module": module})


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
        self._last_read = {x: node.index for node in graph.layers for x in node.inputs}
        self._last_read |= {output.node: len(graph.nodes) for output in graph.outputs}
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
            self.lowered["frozen",] = Module(_FROZEN)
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
            unit.outputs = sorted((x for x in refs if self._last_read[x] > end), key=declared_first)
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
        _gather_run(unit)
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
            if set(outputs) == {node for node in inside if self._last_read[node] > last}:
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


def _number(member: Member) -> int | None:
    digits = member.name.partition("_")[0]
    return int(digits) if digits.isdigit() else None


def _gather_run(unit: Unit) -> None:
    """Replace the numbered members by one `Run`, if they are a plain chain."""
    places = [index for index, member in enumerate(unit.members) if _number(member) is not None]
    if not places or places[-1] - places[0] + 1 != len(places):
        return
    before, after = unit.members[: places[0]], unit.members[places[-1] + 1 :]
    chain = unit.members[places[0] : places[-1] + 1]
    extra, last = chain[0].args[1:], Ref(chain[-1].name)
    if any(member.value is None or member.results != 1 for member in chain):
        return
    if any(b.args != (Ref(a.name), *extra) for a, b in pairwise(chain)):
        return
    numbered = {number: list(group) for number, group in groupby(chain, _number)}
    suffixes = {tuple(m.name.partition("_")[2] for m in group) for group in numbered.values()}
    alone = not before and not after
    gap = [Member("", Module("nn.Identity"), ())]  # It keeps a switched-off repetition's number.
    repetitions = [numbered.get(number, gap) for number in range((_number(chain[-1]) or 0) + 1)]
    has_gaps, bare = len(repetitions) > len(numbered), suffixes == {("",)}
    if len(suffixes) > 1 or not (bare or alone) or (has_gaps and (extra or not bare)):
        return
    names = {member.name for member in chain}
    read = {
        ref for ref in (*unit.returns, *(a for m in after for a in m.args)) if ref.member in names
    }
    collects = read != {last}
    if collects and not (
        alone and bare and not has_gaps and unit.returns == tuple(map(Ref, (m.name for m in chain)))
    ):
        return
    if any(ref.slot < 0 for ref in extra):
        return
    run = Member(RUN, Run(repetitions, collects), chain[0].args)

    def renamed(refs: tuple[Ref, ...]) -> tuple[Ref, ...]:
        return tuple(Ref(RUN) if ref == last else ref for ref in refs)

    unit.members = [*before, run, *(member._replace(args=renamed(member.args)) for member in after)]
    unit.returns = (Ref(RUN),) if collects else renamed(unit.returns)
