"""Each scope as the plan of a module: what it holds, reads and returns, and how it is wired."""

from typing import NamedTuple

from archspec.ir.graph import Node, Scope
from archspec.ops.torch_site import Module

REPEATS = "_repeats"
"""The name of the call that holds a `Repeat`. No layer's name starts with an underscore."""


class Ref(NamedTuple):
    """A value in a `forward`: result `slot` of a call, or with no call, argument `slot`.

    With a negative slot, `call` is the dotted path of a submodule that is used as a value.
    """

    call: str
    slot: int = 0


class Call(NamedTuple):
    """One call in a `forward`: of a submodule built from `module`, or of the `shared` one.

    `views` are written after the arguments, as in `.mT`. `mode` is the one mode that needs it.
    With no `results` it only declares a list, whose items are then called as shared ones.
    """

    name: str
    module: "Module | Plan | Repeat | None"
    args: tuple[Ref, ...]
    views: tuple[str, ...] = ()
    results: int = 1
    shared: Ref | None = None
    frozen: bool = False
    mode: str = ""
    ports: tuple[str, ...] = ()
    """What the block calls each of its results, where it says."""

    @property
    def suffix(self) -> str:
        """`bn` for the call `0_bn`."""
        return self.name.partition("_")[2]


class Repeat(NamedTuple):
    """Numbered calls that feed each other in a chain; each repetition is a layer, its norm and
    its act. `collected` are the repetitions whose values it returns, if not just the last's."""

    repetitions: list[list[Call]]
    collected: tuple[int, ...] = ()
    is_chain: bool = True
    """Otherwise each repetition starts from an argument of its own."""

    @property
    def result(self) -> str:
        """Source for what it returns of the list of all values, if it makes one."""
        if self.collected == tuple(range(len(self.repetitions))):
            return "tuple(outputs)"
        return ", ".join(f"outputs[{number}]" for number in self.collected)


Owner = Node | Scope
"""A layer or a scope whose module others share."""


class Plan:
    """The module of one scope. Its `forward` takes `inputs`, then the `shared` outside modules.

    It returns `outputs`, which are `returns` with `views`. `last` is the index of its last node.
    A scope of learned tensors has no `inputs`, and takes any one value for its batch size.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.calls: list[Call] = []
        self.inputs: list[Node] = []
        self.shared: list[Owner] = []
        self.outputs: list[Node] = []
        self.returns: tuple[Ref, ...] = ()
        self.views: tuple[str, ...] = ()
        self.last = 0
        self.is_list = False

    @property
    def invoked(self) -> list[Call]:
        return [call for call in self.calls if call.results]

    @property
    def tensor_arguments(self) -> int:
        return len(self.inputs) or 1

    @property
    def children(self) -> list["Plan"]:
        calls = [call for each in self.calls for call in _unrolled(each)]
        return [call.module for call in calls if isinstance(call.module, Plan)]

    @property
    def is_sequential(self) -> bool:
        """Whether an `nn.Sequential`, or a list, of its submodules is all that it needs."""
        (call, *others), repeat = self.calls, self.calls[0].module
        if others or not isinstance(repeat, Repeat) or any((*call.views, *self.views)):
            return False
        return not repeat.collected and len(repeat.repetitions[0]) == len(call.args) == 1


def _unrolled(call: Call) -> list[Call]:
    if isinstance(call.module, Repeat):
        return [inner for repetition in call.module.repetitions for inner in repetition]
    return [call]
