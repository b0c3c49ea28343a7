"""Each scope as a module: what it holds, what it reads, what it returns and how it is wired."""

from typing import NamedTuple

from archspec.ir.graph import Node, Scope
from archspec.ops.torch_site import Helper, Module

_FROZEN = Helper("""
    def frozen(module: nn.Module) -> nn.Module:
        return module.requires_grad_(False)
""")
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

    @property
    def suffix(self) -> str:
        """`bn` for the member `0_bn`."""
        return self.name.partition("_")[2]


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
