"""What `from`, `like`, `share` and `outputs` can name."""

from collections.abc import Iterator, Mapping, Sequence

from archspec.diagnostics.source import Span
from archspec.frontend.diagnose.problems import Failure, Problem, Unknown, brief
from archspec.frontend.diagnose.suggest import respell
from archspec.frontend.parse.names import norm_names
from archspec.frontend.parse.syntax import Syntax
from archspec.ir.graph import Node


class Named:
    """What a layer's name stands for.

    `members` are a call's outputs, `repetitions` a repeated layer's values, and `nodes` the indices
    of all that it made. Nothing more is said about one that has `failed`.
    """

    __slots__ = ("failed", "kind", "members", "nodes", "read", "repetitions", "value")

    def __init__(self, value: Node, *, read: bool = False, failed: bool = False) -> None:
        self.value = value
        self.read = read or failed
        self.failed = failed
        self.kind: object = None
        self.members: Mapping[str, Named] = {}
        self.repetitions: Sequence[Named] | None = None
        self.nodes = range(0)


class Visible:
    """The earlier layers of one list, inside those of the lists around it in the same block."""

    __slots__ = ("doubtful", "later", "names", "outer", "prev")

    def __init__(self, entered: Node, outer: "Visible | None") -> None:
        self.outer = outer
        self.prev = Named(entered, read=True)
        self.names = {"input": self.prev}
        self.later: Sequence[object] = ()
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

    def resolve(self, reference: str, span: Span, *, reading: bool = True) -> dict[str, Named]:
        """The values that `x`, `x.c3`, `x.0` or `x.*` stands for, each under its full name."""
        first, *parts = reference.split(".")
        named = self.find(first)
        if named is None:
            raise self._unknown(first, span)
        named.read |= reading
        found = {first: named}
        for part in parts:
            found = {
                f"{path}.{key}": member
                for path, each in found.items()
                for key, member in _members(each, path, part, span).items()
            }
        return found

    def mention(self, syntax: Syntax) -> None:
        """Count as read whatever a layer that isn't expanded might have read."""
        for scalar in syntax.scalars():
            if named := self.find(scalar.text.partition(".")[0]):
                named.read = True

    def _unknown(self, name: str, span: Span) -> Failure:
        lists = list(self.lists())
        for visible in lists:
            visible.doubtful = True
        if any(getattr(step, "name", "") == name for each in lists for step in each.later):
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


def _members(named: Named, path: str, part: str, span: Span) -> Mapping[str, Named]:
    if named.failed:
        raise Unknown
    repetitions = named.repetitions or ()
    if part.isdecimal() and len(part) < 9 and int(part) < len(repetitions):
        return {part: repetitions[int(part)]}
    if part in named.members:
        return {part: named.members[part]}
    numbered = {str(index): each for index, each in enumerate(repetitions)}
    if part == "*":
        if named.repetitions is None:
            raise Problem("unknown-name", f"`{path}` has no `repeat`, which `.*` needs", span)
        return numbered
    members = [*numbered, *named.members]
    if not members:
        message = f"`{path}` has no outputs to pick from; a block lists them under `outputs`"
        raise Problem("unknown-name", message, span)
    ending, fixes = respell(part, members, span, ".")
    raise Problem("unknown-name", f"`{path}` has no output {brief(part)}{ending}", span, fixes)
