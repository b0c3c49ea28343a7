"""The plain records in which an operator says how PyTorch constructs it."""

import re
from collections.abc import Mapping
from textwrap import dedent
from typing import NamedTuple

from archspec.ops.shapes import Shape


class TorchSite(NamedTuple):
    """Where a layer stands. A lowering must not depend on spatial sizes, which may change."""

    inputs: tuple[Shape, ...]
    frozen: bool = False

    @property
    def channels(self) -> int:
        return self.inputs[0][0]

    @property
    def rank(self) -> int:
        return len(self.inputs[0]) - 1


class Helper(NamedTuple):
    """The source of one class or function for the generated file.

    It may use `torch`, `nn`, `F`, `Tensor`, `math` and the helpers that it `needs`.
    """

    source: str
    needs: tuple["Helper", ...] = ()

    @property
    def code(self) -> str:
        return dedent(self.source).strip()

    @property
    def name(self) -> str:
        return str(re.findall(r"(?:class|def) (\w+)", self.source)[0])

    def of_rank(self, rank: int) -> "Helper":
        """Fill in `{n}`, the number of spatial axes, and `{ones}`, a `, 1` for each."""
        source = self.source.replace("{n}", str(rank)).replace("{ones}", ", 1" * rank)
        return self._replace(source=source)


class Unless(NamedTuple):
    """A keyword argument that is left out where it equals the callee's default."""

    value: object
    default: object


class Module:
    """A constructor call, as in `Module("nn.Linear", {"in_features": 3, ...}, bias=False)`.

    The mapping holds the positional arguments. Values are numbers, booleans, words, None, tuples
    of these, or other calls.
    """

    __slots__ = ("callee", "keywords", "positional")

    def __init__(
        self,
        callee: str | Helper,
        positional: Mapping[str, object] | None = None,
        /,
        **keywords: object,
    ) -> None:
        self.callee = callee
        self.positional = positional or {}
        self.keywords = keywords


def function_module(name: str, body: str, *fields: str, takes: str = "x: Tensor") -> Helper:
    """A weightless module that keeps `fields` (each as `name: type`) and runs `body`."""
    lines = [f"class {name}(nn.Module):"]
    if fields:
        names = [field.partition(":")[0] for field in fields]
        lines += [
            f"    def __init__(self, {', '.join(fields)}) -> None:",
            "        super().__init__()",
            *(f"        self.{field} = {field}" for field in names),
            "",
        ]
    lines.append(f"    def forward(self, {takes}) -> Tensor:")
    lines += [f"        {line}" for line in dedent(body).strip().splitlines()]
    return Helper("\n".join(lines))
