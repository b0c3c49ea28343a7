"""One constructor for many instances: constants that differ between them become arguments.

A column holds a constant's value in each instance, or `ABSENT` where one has no such layer.
"""

from collections.abc import Container, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from archspec.backends.pytorch.text import (
    Group,
    Identifiers,
    Symbol,
    Text,
    callee_name,
    flat,
    literal,
    prefixed,
)
from archspec.ops.torch_site import Module, Unless

ABSENT: Any = Symbol("None")
Column = Sequence[Any]

_RECENT = 24
_LEAST_WIDTH = 8


class Chain(NamedTuple):
    """An `nn.Sequential`, as runs of like modules."""

    runs: list[list["Module | Chain"]]


def skeleton(value: object) -> object:
    """What two constructor calls must have in common to be written as one."""
    if isinstance(value, Chain):
        return tuple(skeleton(run[0]) for run in value.runs)
    if not isinstance(value, Module):
        return None
    inner = [skeleton(argument) for argument in value.positional.values()]
    return (*value.positional, "*", *value.keywords, *inner)


class Holes(Protocol):
    def fill(self, column: Column, hints: Sequence[str]) -> Text:
        """The expression that has these values. `hints` are names for a new argument."""


def _known(column: Column) -> list[Any]:
    return [value for value in column if value is not ABSENT]


def _constant(column: Column) -> bool:
    return len(set(map(repr, _known(column)))) <= 1


def _fits(column: Column, other: Column) -> bool:
    return all(a is ABSENT or repr(a) == repr(b) for a, b in zip(column, other, strict=True))


class Parameters:
    """The arguments of one class. `written` are the block's own params, whose names they take."""

    def __init__(self, written: Mapping[str, Column], taken: Container[str]) -> None:
        self.columns: dict[str, Column] = {}
        self._written = written
        self._names = Identifiers(taken)
        self._by_values: dict[str, str] = {}
        self._widths: list[str] = []

    def fill(self, column: Column, hints: Sequence[str]) -> Text:
        if _constant(column):
            return literal(next(iter(_known(column)), None))
        if (key := repr(column)) in self._by_values:
            return self._by_values[key]
        for name in list(self.columns)[-_RECENT:] if ABSENT in column else ():
            if _fits(column, self.columns[name]):
                return name
        is_width = hints[0].endswith(("channels", "features", "width"))
        written = [name for name, values in self._written.items() if _fits(column, values)]
        if is_width and not written and (multiple := self._multiple(column)):
            return multiple
        name = self._by_values[key] = self._names.new(*written, *hints)
        self.columns[name] = column
        if is_width:
            self._widths.append(name)
        return name

    def _multiple(self, column: Column) -> str | None:
        """The column as a multiple or a fraction of another width."""
        for name in reversed(self._widths[-_RECENT:]):
            if scaling := _scaling(column, self.columns[name]):
                return name + scaling
        for name, values in self._written.items():
            is_wide = all(type(value) is int and value >= _LEAST_WIDTH for value in values)
            if is_wide and (scaling := _scaling(column, values)):
                return flat(self.fill(values, [f"{name}_width"])) + scaling
        return None

    def signature(self) -> list[str]:
        return [f"{name}: {_annotation(column)}" for name, column in self.columns.items()]


def _scaling(column: Column, base: Column) -> str | None:
    pairs = [(a, b) for a, b in zip(column, base, strict=True) if a is not ABSENT]
    if not all(type(a) is int and type(b) is int and a > 0 and b > 0 for a, b in pairs):
        return None
    a, b = pairs[0]
    if all(x == y * (a // b) for x, y in pairs):
        return f" * {a // b}"
    return f" // {b // a}" if all(x * (b // a) == y for x, y in pairs) else None


def _annotation(column: Column) -> str:
    kinds = {
        "None"
        if v is None or v is ABSENT
        else "type"
        if isinstance(v, Symbol)
        else type(v).__name__
        for v in column
    }
    kinds -= {"int"} if "float" in kinds else set()
    return " | ".join(sorted(kinds, key=lambda kind: (kind == "None", kind)))


class Loop:
    """Holes inside `for i in range(...)`. Its columns run through each instance's repetitions."""

    def __init__(self, outer: Holes, counts: Column) -> None:
        self._outer = outer
        self._counts = counts
        self._uses_index = False

    def header(self) -> str:
        """Call this after filling the holes."""
        count = flat(self._outer.fill(self._counts, ["depth"]))
        return f"for {'i' if self._uses_index else '_'} in range({count})"

    def index(self) -> str:
        self._uses_index = True
        return "i"

    def fill(self, column: Column, hints: Sequence[str]) -> Text:
        values = iter(column)
        rows = [[] if n is ABSENT else [next(values) for _ in range(n)] for n in self._counts]

        def outer(parts: Sequence[Column], prefix: str = "") -> str:
            firsts = [next(iter(_known(part)), ABSENT) for part in parts]
            return flat(self._outer.fill(firsts, [prefix + hint for hint in hints]))

        if all(map(_constant, rows)):
            return self._outer.fill([next(iter(_known(row)), ABSENT) for row in rows], hints)
        index = self.index()
        if all(_constant(row[1:]) for row in rows):
            first, rest = outer([row[:1] for row in rows]), outer([row[1:] for row in rows])
            if rest == "False":
                return f"{index} == 0" if first == "True" else f"{first} and {index} == 0"
            if first == "False":
                return f"{index} > 0" if rest == "True" else f"{rest} and {index} > 0"
            return f"{first} if {index} == 0 else {rest}"
        if all(type(value) is int for value in column):
            steps = [[b - a for a, b in pairwise(row)] for row in rows]
            if all(map(_constant, steps)):
                return f"{outer(rows)} + {index} * {outer(steps, 'step_of_')}"
        listed = self._outer.fill([tuple(row) or ABSENT for row in rows], [f"{h}s" for h in hints])
        if isinstance(listed, str):
            return f"{listed}[{index}]"
        return listed._replace(closing=f"{listed.closing}[{index}]")


def construction(column: Column, holes: Holes, member: str) -> Text:
    """One expression for these calls, which have the same skeleton."""
    known = _known(column)
    if isinstance(known[0], Chain):
        return Group(
            "nn.Sequential(", [_run(column, i, holes, member) for i in range(len(known[0].runs))]
        )

    def across(read: Any) -> list[Any]:
        return [ABSENT if value is ABSENT else read(value) for value in column]

    def hints(name: str) -> list[str]:
        return [name, f"{member}_{name}"]

    first: Module = known[0]
    callee = flat(
        holes.fill(across(lambda call: Symbol(callee_name(call.callee))), [f"{member}_layer"])
    )
    arguments = []
    for name, value in first.positional.items():
        values = across(lambda call, name=name: call.positional[name])
        nested = isinstance(value, Module | Chain)
        arguments.append(
            construction(values, holes, member) if nested else holes.fill(values, hints(name))
        )
    for name in first.keywords:
        values = across(lambda call, name=name: call.keywords[name])
        if not all(
            isinstance(v, Unless) and v.value == v.default for v in _known(values) or [None]
        ):
            values = [value.value if isinstance(value, Unless) else value for value in values]
            arguments.append(prefixed(f"{name}=", holes.fill(values, hints(name))))
    return Group(f"({callee})(" if " " in callee else f"{callee}(", arguments)


def _run(column: Column, index: int, holes: Holes, member: str) -> Text:
    runs = [ABSENT if chain is ABSENT else chain.runs[index] for chain in column]
    if all(len(run) == 1 for run in _known(runs)):
        return construction([run if run is ABSENT else run[0] for run in runs], holes, member)
    loop = Loop(holes, [run if run is ABSENT else len(run) for run in runs])
    body = construction([each for run in _known(runs) for each in run], loop, member)
    return Group("*(", [body, loop.header()], separator="")
