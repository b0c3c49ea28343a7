"""One constructor for many instances: constants that differ between them become arguments.

A column holds a constant's value in each instance, or `ABSENT` where one has no such layer.
"""

from collections.abc import Container, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from archspec.backends.pytorch.codegen.text import (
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
_WIDTH_WORDS = ("channels", "features", "width", "groups", "out", "start", "end", "hidden")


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
    """The arguments of one class.

    `natural` are the input's channels and the block's own params. A constant is said in terms of
    these, or of the arguments so far, before it gets an argument of its own.
    """

    def __init__(self, natural: Mapping[str, Column], taken: Container[str]) -> None:
        self.columns: dict[str, Column] = {}
        self._natural = {
            name: column for name, column in _itemised(natural).items() if not _constant(column)
        }
        self._adopted: dict[str, str] = {}
        self._names = Identifiers(taken)
        self._by_values: dict[str, str] = {}

    def fill(self, column: Column, hints: Sequence[str]) -> Text:
        if _constant(column):
            return literal(next(iter(_known(column)), None))
        key = repr(column)
        if key not in self._by_values:
            self._by_values[key] = self._derived(column, hints[0]) or self._new(column, hints)
        return self._by_values[key]

    def _new(self, column: Column, hints: Sequence[str]) -> str:
        name = self._names.new(*hints)
        self.columns[name] = column
        return name

    def _use(self, name: str, natural: bool) -> str:
        if natural and name not in self._adopted:
            self._adopted[name] = self._new(self._natural[name], [name])
        return self._adopted[name] if natural else name

    def _derived(self, column: Column, hint: str) -> str | None:
        naturals = sorted(self._natural, key=lambda name: name != hint)
        bases = [(name, True, self._natural[name]) for name in naturals]
        bases += [(name, False, self.columns[name]) for name in list(self.columns)[-_RECENT:]]
        for name, natural, base in bases:
            if _fits(column, base):
                return self._use(name, natural)
        for name, natural, base in bases:
            if not natural and _fits(base, column):  # Known in more instances than before.
                self.columns[name] = column
                return name
        is_width = any(word in hint for word in _WIDTH_WORDS)
        for name, natural, base in bases:
            wide = all(type(value) is int and value >= _LEAST_WIDTH for value in _known(base))
            related = (is_width and wide) or (hint == "padding" and "kernel" in name)
            if related and (scaling := self._scaling(column, base)):
                return self._use(name, natural) + scaling
        return None

    def _scaling(self, column: Column, base: Column) -> str | None:
        """As in ` * 4`, ` // 2` or ` * expand`."""
        rows = [row for row, value in enumerate(column) if value is not ABSENT]
        if not all(
            type(each[row]) is int and each[row] > 0 for each in (column, base) for row in rows
        ):
            return None
        value, unit = max((column[row], base[row]) for row in rows)
        if all(column[row] == base[row] * (value // unit) for row in rows):
            return f" * {value // unit}"
        if unit > value and all(column[row] == base[row] // (unit // value) for row in rows):
            return f" // {unit // value}"
        for name, factors in self._natural.items():
            if all(type(factors[r]) is int and column[r] == base[r] * factors[r] for r in rows):
                return f" * {self._use(name, True)}"
        return None

    def ordered(self) -> dict[str, Column]:
        """The arguments, the natural ones first."""
        first = [self._adopted[name] for name in self._natural if name in self._adopted]
        return {name: self.columns[name] for name in [*first, *self.columns]}

    def signature(self) -> list[str]:
        return [f"{name}: {_annotation(column)}" for name, column in self.ordered().items()]


def _itemised(natural: Mapping[str, Column]) -> dict[str, Column]:
    """The params that are numbers, and the items of those that are short lists of numbers."""
    columns = {}
    for name, column in natural.items():
        columns[name] = column
        if all(type(row) is tuple and len(row) == len(column[0]) <= _RECENT for row in column):
            columns |= {
                f"{name}_{i}": list(items) for i, items in enumerate(zip(*column, strict=True))
            }
    return {
        name: column
        for name, column in columns.items()
        if all(type(value) in (bool, int, float) for value in column)
    }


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
