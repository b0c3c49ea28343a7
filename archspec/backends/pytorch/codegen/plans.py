"""The generator's intermediate form. A *plan* is the `forward` of one module, as a list of calls.

    residual: [conv]        Call("conv1", nn.Conv2d(...), args=[Ref("", 0)])
                            Call("add1", Add(), args=[Ref("conv1"), Ref("", 0)])
                            returns = [Ref("add1")]

Each value is defined once, and is referred to by its call. Variables are chosen later.
"""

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

    @property
    def is_module(self) -> bool:
        return self.slot < 0


class Call(NamedTuple):
    """One call in a `forward`: of a submodule built from `module`, or of the `shared` one.

    `views` has for each argument what is written after it, such as `.mT`. `mode` is `training` or
    `eval` if only that mode needs the call. One with a `result_count` of 0 only declares an
    `nn.ModuleList`, whose items are then called as shared modules.
    """

    name: str
    module: "Module | Plan | Repeat | None"
    args: tuple[Ref, ...]
    views: tuple[str, ...] = ()
    result_count: int = 1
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
    """A loop over numbered submodules. Each repetition is a layer, perhaps with its norm and act.

    `collected` are the repetitions whose values it returns, if not just the last's.
    """

    repetitions: list[list[Call]]
    collected: tuple[int, ...] = ()
    is_chain: bool = True
    """Each repetition reads the one before. Otherwise each starts from an argument of its own."""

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

    `outputs` are the nodes whose values leave it, and `returns` refer to those, each with one of
    `views`. `last_index` is that of its last node. With `is_list`, it is an `nn.ModuleList`.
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
        self.last_index = 0
        self.is_list = False

    @property
    def invoked(self) -> list[Call]:
        """The calls that `forward` makes, without the mere declarations."""
        return [call for call in self.calls if call.result_count]

    @property
    def tensor_arguments(self) -> int:
        """How many tensors `forward` takes."""
        return len(self.inputs) or 1

    @property
    def children(self) -> list["Plan"]:
        """The plans of its submodules."""
        calls = [call for each in self.calls for call in _unrolled(each)]
        return [call.module for call in calls if isinstance(call.module, Plan)]

    @property
    def is_sequential(self) -> bool:
        """Whether an `nn.Sequential`, or a list, of its submodules is all that it needs."""
        call, *others = self.calls
        repeat = call.module
        if others or not isinstance(repeat, Repeat) or any((*call.views, *self.views)):
            return False
        return not repeat.collected and len(repeat.repetitions[0]) == len(call.args) == 1


def _unrolled(call: Call) -> list[Call]:
    if isinstance(call.module, Repeat):
        return [inner for repetition in call.module.repetitions for inner in repetition]
    return [call]
