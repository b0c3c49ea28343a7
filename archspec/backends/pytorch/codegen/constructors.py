"""One constructor expression for the calls of many instances.

    nn.Conv2d(8, 16, 3)
    nn.Conv2d(16, 32, 3, stride=2)          nn.Conv2d(in_channels, out, 3, stride=stride)

A column holds each instance's call, or `ABSENT` where one has no such layer.
"""

from collections.abc import Sequence
from typing import NamedTuple

from archspec.backends.pytorch.codegen.arguments import Arguments
from archspec.backends.pytorch.codegen.text import Bracketed, Symbol, Text, flat, prefixed
from archspec.ir.structure.columns import ABSENT, Column, first_known, is_constant, known
from archspec.ops.torch_site import Module, Unless

LIST = "nn.ModuleList"


class Chain(NamedTuple):
    """An `nn.Sequential` or the like, as runs of modules that one loop can build."""

    runs: list[list["Module | Chain"]]
    callee: str


def skeleton(value: object) -> object:
    """A constructor call without its constants. Calls with one skeleton can be written as one."""
    if isinstance(value, Chain):
        return (value.callee, *(skeleton(run[0]) for run in value.runs))
    if not isinstance(value, Module):
        return None
    inner = map(skeleton, (*value.positional.values(), *value.keywords.values()))
    return (*value.positional, "*", *value.keywords, *inner)


class Loop:
    """A `for i in range(...)`, which each instance of the class runs one of `counts` times.

    Within it, a column lists the repetitions of the first instance, then those of the second, and
    so on.
    """

    def __init__(self, arguments: Arguments, counts: Column) -> None:
        self._arguments = arguments
        self._counts = counts
        self._uses_index = False

    def header(self) -> str:
        """The `for` clause, once the body is written."""
        count = flat(self._arguments.fill(self._counts, ["depth"]))
        return f"for {'i' if self._uses_index else '_'} in range({count})"

    def index(self) -> str:
        """The loop's variable, which the header names only if this was asked for."""
        self._uses_index = True
        return "i"

    def varies(self, column: Column) -> bool:
        """Whether the value changes from one repetition to the next, in any instance."""
        return not all(map(is_constant, self._rows(column)))

    def fill(self, column: Column, hints: Sequence[str]) -> Text:
        """The expression that has these values, in terms of `i` if they vary."""
        rows = self._rows(column)
        if not self.varies(column):
            return self._arguments.fill([first_known(row) for row in rows], hints)
        self.index()
        return self._arguments.fill_by_index(rows, hints)

    def _rows(self, column: Column) -> list[Column]:
        """The column cut into one piece for each instance."""
        values = iter(column)
        return [[] if n is ABSENT else [next(values) for _ in range(n)] for n in self._counts]


def construction(column: Column, source: Arguments | Loop, name: str) -> Text:
    """One expression for these calls, which have the same skeleton.

    `source` turns each column of constants into an expression. `name` is the submodule's.
    """
    first = first_known(column)
    if isinstance(first, Chain):
        assert isinstance(source, Arguments)  # A repeat of repeats is a block, so a function.
        runs = [_run(column, i, source, name) for i in range(len(first.runs))]
        return _container(first.callee, runs)

    callees = [call if call is ABSENT else Symbol(call.callee) for call in column]
    callee = flat(source.fill(callees, [f"{name}_layer"]))
    columns = _arguments(column)

    def is_derived(key: str) -> tuple[bool, bool]:
        """These come last, so that they can be written in terms of the others."""
        return key == "padding", isinstance(source, Loop) and source.varies(columns[key])

    texts = {}
    for key in sorted(columns, key=is_derived):
        if isinstance(first_known(columns[key]), Module | Chain):
            texts[key] = construction(columns[key], source, name)
        else:
            hints = [key, "width"] if key == "in_channels" else [key]
            texts[key] = source.fill(columns[key], [*hints, f"{name}_{key}"])
    arguments = [
        prefixed(f"{key}=", texts[key]) if key in first.keywords else texts[key] for key in columns
    ]
    return Bracketed(f"({callee})(" if " " in callee else f"{callee}(", arguments)


def _arguments(calls: Column) -> dict[str, Column]:
    """Each argument's values, less the keywords that every call could leave out."""
    given = [call if call is ABSENT else {**call.positional, **call.keywords} for call in calls]
    columns: dict[str, Column] = {}
    for key in first_known(given):
        values = [each if each is ABSENT else each[key] for each in given]
        is_default = all(isinstance(x, Unless) and x.value == x.default for x in known(values))
        if not is_default or key in first_known(calls).positional:
            columns[key] = [x.value if isinstance(x, Unless) else x for x in values]
    return columns


def _container(callee: str, items: Sequence[Text]) -> Bracketed:
    """A list takes one iterable, and the others take their modules one by one."""
    if callee != LIST:
        return Bracketed(f"{callee}(", items)
    if len(items) == 1 and isinstance(items[0], Bracketed) and items[0].opening == "*(":
        return items[0]._replace(opening=f"{callee}(")
    return Bracketed(f"{callee}([", items, "])")


def _run(column: Column, index: int, arguments: Arguments, name: str) -> Text:
    """One run of a column of chains: a single constructor, or `*(... for i in range(n))`."""
    runs = [ABSENT if chain is ABSENT else chain.runs[index] for chain in column]
    if all(len(run) == 1 for run in known(runs)):
        return construction([x if x is ABSENT else x[0] for x in runs], arguments, name)
    loop = Loop(arguments, [x if x is ABSENT else len(x) for x in runs])
    body = construction([call for run in known(runs) for call in run], loop, name)
    return Bracketed("*(", [body, loop.header()], separator="")
