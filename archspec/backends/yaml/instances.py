"""The writer's intermediate form: a tree of instances over the graph's nodes.

    nodes        a = conv(x); b = batchnorm(a); c = relu(b); d = add(c, x)
    instances    residual[conv with norm and act], which reads x and gives d

Instances have no names or references yet: their inputs and outputs are the graph's own values.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from archspec.ir.graph import Node
from archspec.ir.structure.columns import ABSENT, options_of

CALL = "<call>"
"""The kind of a call whose block isn't made yet. Its one list is the block's body."""
SHARED_CALL = "<shared call>"
"""The kind of a call that runs an earlier one's layers again, with the same weights."""
NESTING = ("residual", "parallel", "group")
"""The containers that give their contents a scope of their own."""
INHERITED_FLAGS = {"freeze": False, "recompute": False}
"""The fields that every call and container has, and that hold for all inside it."""


@dataclass(eq=False, slots=True)
class Instance:
    """One use of a layer, container or call, with the graph's values that it connects."""

    kind: str
    """A layer type, a block's name, `CALL` or `SHARED_CALL`."""
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    """The values that it gives. The last is the one that its bare name stands for."""
    nodes: list[Node]
    """What it expands to, in order."""
    fields: dict[str, Any] = field(default_factory=dict)
    lists: list[list["Instance"]] = field(default_factory=list)
    """A call's or a container's body, then a residual's shortcut; or a `parallel`'s branches."""
    name: str | None = None
    """Its preferred name. It gets another where that one is taken."""
    index: int | None = None
    """Its number among its neighbours, as for an item of an `nn.Sequential`."""
    attachment_names: dict[str, str] = field(default_factory=dict)
    """The preferred names of its `norm` and `act`."""
    members: dict[str, Node] = field(default_factory=dict)
    """What `name.member` reads."""
    input_fields: tuple[str, ...] = ()
    """For each of its last inputs, the field that names it, such as `like`. The entry is empty if
    only a size formula, or a layer inside, reads that input."""
    size_formulas: str = ""
    """Its fields that follow the input's size, in a form that can be compared."""
    operand_counts: tuple[int, ...] = ()
    """In a series whose applications read different values: how many of `inputs` belong to each
    operand."""
    is_multi_valued: bool = False
    """It is an `each` or a `split`, whose values are read only by number."""
    share: tuple[Node, ...] = ()
    """The value of the instance whose weights it uses, or one for each repetition."""
    is_shared: bool = False
    """Another instance uses its weights."""
    label: str = ""
    """For a call, what its source called the block. The writer's own are in angle brackets."""
    ports: tuple[str, ...] = ()
    """For a call, what its source called each input."""
    original: "Instance | None" = None
    """For a `SHARED_CALL`, the call that it runs again."""
    projection: list["Instance"] = field(default_factory=list)
    """What a residual's `shortcut: project` stands for."""

    @property
    def value(self) -> Node:
        return self.outputs[-1]

    @property
    def first_input(self) -> Node | None:
        """The main input. A learned tensor has none, nor has a call that holds only those."""
        return self.inputs[0] if self.inputs else None

    @property
    def in_channels(self) -> Any:
        return self.inputs[0].shape[0] if self.inputs and self.inputs[0].shape else ABSENT

    @property
    def out_channels(self) -> Any:
        return self.value.shape[0] if self.value.shape else ABSENT

    @property
    def flags(self) -> dict[str, bool]:
        """Those of `INHERITED_FLAGS` that are on."""
        return {name: True for name in INHERITED_FLAGS if self.fields.get(name)}

    @property
    def is_unary(self) -> bool:
        """Whether one value goes in and one comes out."""
        return len(self.inputs) == len(self.outputs) == 1

    @property
    def has_weights(self) -> bool:
        return any(node.tensors for node in self.nodes)

    @property
    def is_depthwise(self) -> bool:
        return "depthwise" in options_of(self.fields.get("groups"))

    @property
    def would_unnest(self) -> bool:
        """Whether, in a block, its contents would stand directly in the block's scope.

        The language does that for a block's first unnamed container and first unnamed repeat.
        """
        return self.name is None and (self.kind in NESTING or "repeat" in self.fields)


def identity(value: Node, name: str | None = None) -> Instance:
    """An `identity` layer that isn't in the graph, to give a value a name or fill a branch."""
    return Instance("identity", (value,), (value,), [], name=name)


def is_identity_layer(node: Node) -> bool:
    return node.op.keyword == "identity"


def nodes_of(instances: Sequence[Instance]) -> list[Node]:
    return [node for instance in instances for node in instance.nodes]


def walk(instances: Sequence[Instance]) -> Iterator[Instance]:
    """These instances and those in their containers, without entering calls."""
    for instance in instances:
        yield instance
        if instance.kind != CALL:
            for inner in instance.lists:
                yield from walk(inner)


def calls_in(instances: Sequence[Instance]) -> Iterator[Instance]:
    """Every call at any depth, each after those that it holds."""
    for instance in walk(instances):
        if instance.kind == CALL:
            yield from calls_in(instance.lists[0])
            yield instance


def use_counts(instances: Sequence[Instance], live_out: Sequence[Node]) -> Counter[Node]:
    """How often each value is read in a list. Those that are `live_out` are read after it too."""
    uses = Counter(live_out)
    for instance in instances:
        uses.update(instance.inputs)
    return uses


def involves_sharing(instance: Instance) -> bool:
    """Whether it, or anything in its containers, uses another's weights or has its own used."""
    return any(each.share or each.is_shared for each in walk([instance]))
