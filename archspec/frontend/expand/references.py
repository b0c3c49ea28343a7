"""What `from`, `each`, `like`, `share` and `outputs` can name."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from archspec.diagnostics.source import Span
from archspec.frontend.evaluate.paths import Path, Selector
from archspec.frontend.parse.names import norm_names
from archspec.frontend.parse.syntax import Syntax
from archspec.frontend.problems import Failure, Problem, Unknown, brief
from archspec.frontend.suggest import respell
from archspec.ir.graph import Node

_MENTION = re.compile(r"(?:^|\$)(\w+)(?:(\[)|\.|$)")


class Named:
    """What a layer's name stands for. Nothing more is said about one that has `failed`.

    `members` are read by name: a call's outputs. `items` are read by number: repetitions, parts, or
    a block's outputs again. The name of a `split` or an `each` stands for all its `parts`.
    `nodes` are the indices of all that it made, and `span` is where it is written.
    """

    __slots__ = (
        "failed",
        "items",
        "kind",
        "members",
        "nodes",
        "parts",
        "read",
        "span",
        "value",
    )

    def __init__(self, value: Node, *, read: bool = False, failed: bool = False) -> None:
        self.value = value
        self.read = read or failed
        self.failed = failed
        self.kind: object = None
        self.members: Mapping[str, Named] = {}
        self.items: Sequence[Named] | None = None
        self.parts: Mapping[str, Named] = {}
        self.nodes = range(0)
        self.span: Span | None = None

    @staticmethod
    def plural(items: Sequence["Named"]) -> "Named":
        named = Named(items[-1].value, failed=any(item.failed for item in items))
        named.items, named.parts = items, {str(n): item for n, item in enumerate(items)}
        return named

    def values(self, name: str) -> list[tuple[str, Node]]:
        """The values that it stands for, with their full names under `name`, unless it failed."""
        if not self.parts:
            return [("" if self.failed else name, self.value)]
        return [pair for key, part in self.parts.items() for pair in part.values(f"{name}.{key}")]


def with_groups(outputs: Mapping[str, Named]) -> dict[str, Named]:
    """A call's members: outputs such as `x.0` and `x.1` can be read step by step, through `x`."""
    groups: dict[str, dict[str, Named]] = {}
    for name, named in outputs.items():
        head, dot, rest = name.partition(".")
        if dot and head not in outputs:
            groups.setdefault(head, {})[rest] = named
    members = dict(outputs)
    for head, parts in groups.items():
        members[head] = Named.plural(list(parts.values()))
        members[head].parts, members[head].members = parts, with_groups(parts)
    return members


class _HasName(Protocol):
    """A planned layer, of which only the name matters here."""

    name: str


class Visible:
    """The earlier layers of one list, inside those of the lists around it in the same block."""

    __slots__ = ("doubtful", "names", "outer", "planned", "prev")

    def __init__(self, entered: Node, outer: "Visible | None") -> None:
        self.outer = outer
        self.prev = Named(entered, read=True)
        self.names = {"input": self.prev}
        self.planned: Sequence[_HasName] = ()
        """All the layers of this list, later ones included."""
        self.doubtful = False
        """A name here failed to resolve, so a layer that seems unread may be the one meant."""

    def lists(self) -> Iterator["Visible"]:
        visible: Visible | None = self
        while visible:
            yield visible
            visible = visible.outer

    def find(self, name: str) -> Named | None:
        if name == "prev":
            return self.prev
        return next((each.names[name] for each in self.lists() if name in each.names), None)

    def resolve(self, path: Path, span: Span, *, reading: bool = True) -> dict[str, Named]:
        """What `x`, `x.c3`, `x.0`, `x[1:]` or `x.*` stands for, each under its full name."""
        first, *selectors = path
        first = str(first)
        if selectors and isinstance(selectors[0], int) and not self.find(first):
            first += str(selectors.pop(0))  # With no `enc`, `enc[3]` is `enc3`.
        named = self.find(first)
        if named is None:
            raise self._unknown(first, span)
        named.read |= reading
        found = {first: named}
        while selectors:
            selector = selectors.pop(0)
            is_numbered = selectors and isinstance(selectors[0], int) and isinstance(selector, str)
            if is_numbered and not any(selector in each.members for each in found.values()):
                selector = f"{selector}{selectors.pop(0)}"
            found = {
                f"{name}.{key}": member
                for name, each in found.items()
                for key, member in _selected(each, name, selector, span).items()
            }
        return found

    def mention(self, syntax: Syntax) -> None:
        """Count as read whatever a layer that isn't expanded might have read."""
        for scalar in syntax.scalars():
            for name, index in _MENTION.findall(scalar.text):
                if named := self.find(name):
                    named.read = True
                for visible in self.lists() if index else ():
                    for key, named in visible.names.items():
                        named.read |= key.removeprefix(name).isdecimal()

    def _unknown(self, name: str, span: Span) -> Failure:
        lists = list(self.lists())
        for visible in lists:
            visible.doubtful = True
        if any(step.name == name for each in lists for step in each.planned):
            message = f"`{name}` doesn't come before this layer; only earlier layers can be read"
            return Problem("unknown-name", message, span)
        if any(named.failed and key == "" for each in lists for key, named in each.names.items()):
            return Unknown()
        known = [key for each in reversed(lists) for key in each.names if key]
        if host := next(
            (key for key in known if name in (f"{key}_act", *norm_names(key, True))), None
        ):
            message = f"`{name}` is part of `{host}`; name that, or write it as a layer of its own"
            return Problem("unknown-name", message, span)
        ending, fixes = respell(name, list(dict.fromkeys([*known, "prev"])), span)
        message = f"no earlier layer of this list or the lists around it is called {brief(name)}"
        return Problem("unknown-name", message + ending, span, fixes)


def _selected(named: Named, name: str, selector: Selector, span: Span) -> Mapping[str, Named]:
    if named.failed:
        raise Unknown
    if str(selector) in named.members:
        return {str(selector): named.members[str(selector)]}
    items = named.items or ()
    numbers = range(len(items))
    if selector == "*" or isinstance(selector, slice):
        if named.items is None:
            message = f"`{name}` is one value; `repeat`, `each`, `split` and `outputs` give several"
            raise Problem("unknown-name", message, span)
        return {
            str(n): items[n] for n in (numbers if isinstance(selector, str) else numbers[selector])
        }
    if isinstance(selector, int) and -len(items) <= selector < len(items):
        return {str(numbers[selector]): items[selector]}
    if isinstance(selector, int) and items:
        message = f"`{name}` has no value {selector}; it has {len(items)}, counted from 0"
        raise Problem("unknown-name", message, span)
    members = [*named.members, *map(str, numbers)]
    if not members:
        message = f"`{name}` has no outputs to pick from; a block lists them under `outputs`"
        if selector == "state":
            message += ", and an `lstm` or a `gru` needs `return_state: true`"
        raise Problem("unknown-name", message, span)
    ending, fixes = respell(str(selector), members, span, ".")
    message = f"`{name}` has no output {brief(str(selector))}{ending}"
    raise Problem("unknown-name", message, span, fixes)
