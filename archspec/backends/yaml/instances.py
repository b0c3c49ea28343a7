"""A layer as it will be written, for one place in the graph."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from archspec.frontend.parse.names import RESERVED, legal_name
from archspec.frontend.parse.syntax import resolve
from archspec.ir.graph import Node
from archspec.ir.structure.columns import ABSENT, options_of

CALL = "<call>"
"""The kind of a call whose block isn't made yet. Its one list is the block's body."""
NESTING = ("residual", "parallel", "group")
SWITCHES = {"freeze": False, "recompute": False}
"""The fields that every call and container has, and that hold for all inside it."""
_LEGAL = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,199}")


class Naming(Enum):
    """How much the graph's names count."""

    EXACT = auto()
    """They come from a spec, so the language can give every one of them again."""
    KEPT = auto()
    """They come from elsewhere, and the aim is the same `state_dict` keys."""
    FREE = auto()
    """They are kept where that costs no clarity."""


@dataclass(eq=False, slots=True)
class Instance:
    """One use of a written layer, container or call, with the graph's values that it connects."""

    kind: str
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    """The values that it gives, its plain value last."""
    nodes: list[Node]
    """What it expands to, in order."""
    fields: dict[str, Any] = field(default_factory=dict)
    lists: list[list["Instance"]] = field(default_factory=list)
    """A call's or a container's body, then a residual's shortcut, or else the branches."""
    name: str | None = None
    """The name that it would like. `titles` has those of its `norm` and `act`."""
    index: int | None = None
    """Its number in a numbered series."""
    titles: dict[str, str] = field(default_factory=dict)
    members: dict[str, Node] = field(default_factory=dict)
    """What `name.member` reads."""
    roles: tuple[str, ...] = ()
    """For each of its last inputs, the field that names it, or nothing if only a formula, or
    a layer inside, does."""
    formulas: str = ""
    """Its fields that follow the input's size, in a form that can be compared."""
    operands: tuple[int, ...] = ()
    """In a series whose applications read different values: how many of `inputs` each place has."""
    is_plural: bool = False
    """It is an `each` or a `split`, whose values are read only by number."""
    share: tuple[Node, ...] = ()
    """The value of the instance whose weights it uses, or one for each repetition."""
    label: str = ""
    """For a call, what its source called the block."""
    ports: tuple[str, ...] = ()
    twin: "Instance | None" = None
    """The call that this one repeats with the same weights."""
    is_shared: bool = False
    projection: list["Instance"] = field(default_factory=list)
    """What a residual's `shortcut: project` stands for."""

    @property
    def value(self) -> Node:
        return self.outputs[-1]

    @property
    def first_input(self) -> Node | None:
        """None for a learned tensor, and for a call that holds only those."""
        return self.inputs[0] if self.inputs else None

    @property
    def in_channels(self) -> Any:
        return self.inputs[0].shape[0] if self.inputs and self.inputs[0].shape else ABSENT

    @property
    def out_channels(self) -> Any:
        return self.value.shape[0] if self.value.shape else ABSENT

    @property
    def switches(self) -> dict[str, bool]:
        """Those of `SWITCHES` that are on."""
        return {name: True for name in SWITCHES if self.fields.get(name)}

    @property
    def is_plain(self) -> bool:
        """One value goes in and one comes out."""
        return len(self.inputs) == len(self.outputs) == 1

    @property
    def has_weights(self) -> bool:
        return any(node.tensors for node in self.nodes)

    @property
    def is_depthwise(self) -> bool:
        return "depthwise" in options_of(self.fields.get("groups"))

    @property
    def would_unnest(self) -> bool:
        """In a block, its contents would stand directly in the block's scope."""
        return self.name is None and (self.kind in NESTING or "repeat" in self.fields)


def identity(value: Node, name: str | None = None) -> Instance:
    return Instance("identity", (value,), (value,), [], name=name)


def is_identity_layer(node: Node) -> bool:
    """Whether it is the layer `identity`, which a spec adds or drops only to place a name."""
    return node.op.keyword == "identity"


def nodes_of(instances: Sequence[Instance]) -> list[Node]:
    return [node for instance in instances for node in instance.nodes]


def walk(instances: Sequence[Instance]) -> Iterator[Instance]:
    """These instances and those in their containers, without entering calls."""
    for instance in instances:
        yield instance
        for inner in () if instance.kind == CALL else instance.lists:
            yield from walk(inner)


def involves_sharing(instance: Instance) -> bool:
    return any(each.share or each.is_shared for each in walk([instance]))


def usable_name(text: str) -> str:
    """The name itself where a spec can write it, and otherwise one like it."""
    name = text if _LEGAL.fullmatch(text) and text not in RESERVED else legal_name(text)
    return name if isinstance(resolve(name), str) else f"{name}_"


def stem_of(name: str) -> str:
    return re.sub(r"_?[0-9]+$", "", name)
