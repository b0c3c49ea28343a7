"""A layer as it will be written, for one place in the graph."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from archspec.backends.yaml.values import options_of
from archspec.frontend.parse.names import RESERVED, legal_name
from archspec.frontend.parse.syntax import resolve
from archspec.ir.graph import Node

CALL = "<call>"
"""The kind of a call whose block isn't made yet. Its one list is the block's body."""
NESTING = ("residual", "parallel", "group")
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
class Entry:
    """`nodes` are those that it expands to, in order, and `outputs` end with its plain value.

    `name` is a wish, and `titles` are the wishes of its `norm` and `act`. `index` is its number in
    a numbered series. `members` are what `name.member` reads. `share` holds the value of the entry
    whose weights it uses, or one for each repetition.
    """

    kind: str
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    nodes: list[Node]
    fields: dict[str, Any] = field(default_factory=dict)
    lists: list[list["Entry"]] = field(default_factory=list)
    name: str | None = None
    index: int | None = None
    titles: dict[str, str] = field(default_factory=dict)
    members: dict[str, Node] = field(default_factory=dict)
    share: tuple[Node, ...] = ()
    label: str = ""
    ports: tuple[str, ...] = ()
    twin: "Entry | None" = None
    """The call that this one repeats with the same weights."""
    lends: bool = False
    projection: list["Entry"] = field(default_factory=list)
    """What a residual's `shortcut: project` stands for."""

    @property
    def value(self) -> Node:
        return self.outputs[-1]

    @property
    def is_plain(self) -> bool:
        """One value goes in and one comes out."""
        return len(self.inputs) == len(self.outputs) == 1

    @property
    def has_weights(self) -> bool:
        return any(node.typing.weights for node in self.nodes)

    @property
    def is_depthwise(self) -> bool:
        return "depthwise" in options_of(self.fields.get("groups"))

    @property
    def would_unnest(self) -> bool:
        """In a block, its contents would stand directly in the block's scope."""
        return self.name is None and (self.kind in NESTING or "repeat" in self.fields)


def identity(value: Node, name: str | None = None) -> Entry:
    return Entry("identity", (value,), (value,), [], name=name)


def nodes_of(entries: Sequence[Entry]) -> list[Node]:
    return [node for entry in entries for node in entry.nodes]


def walk(entries: Sequence[Entry]) -> Iterator[Entry]:
    """These entries and those in their containers, without entering calls."""
    for entry in entries:
        yield entry
        for inner in () if entry.kind == CALL else entry.lists:
            yield from walk(inner)


def shares(entry: Entry) -> bool:
    return any(each.share or each.lends for each in walk([entry]))


def usable_name(text: str) -> str:
    """The name itself where a spec can write it, and otherwise one like it."""
    name = text if _LEGAL.fullmatch(text) and text not in RESERVED else legal_name(text)
    return name if isinstance(resolve(name), str) else f"{name}_"


def stem_of(name: str) -> str:
    return re.sub(r"_?[0-9]+$", "", name)
