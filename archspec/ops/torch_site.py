"""The plain records in which an operator says how PyTorch constructs it."""

import re
from collections.abc import Mapping
from textwrap import dedent
from typing import NamedTuple

from archspec.ops.shapes import Shape
from archspec.ops.types import Layout, tensor_dim

STATED_LAYERS = "archspec_layers"
"""The attribute in which a generated helper class lists the layers that it is the lowering of."""


class TorchSite(NamedTuple):
    """Where a layer stands. A lowering must not depend on spatial sizes, which may change.

    `layouts` are those in which the module gets its inputs; by default channels first. A layer
    that `is_tied` gets the module whose weights it shares as a last argument.
    """

    inputs: tuple[Shape, ...]
    frozen: bool = False
    layouts: tuple[Layout, ...] = ()
    is_tied: bool = False

    @property
    def channels(self) -> int:
        return self.inputs[0][0]

    @property
    def rank(self) -> int:
        return len(self.inputs[0]) - 1

    @property
    def channels_last(self) -> bool:
        return self.layout(0) == "channels_last"

    def layout(self, operand: int) -> Layout:
        return self.layouts[operand] if self.layouts else "channels_first"

    def dim(self, axis: int, operand: int = 0) -> int:
        """Where an axis of an input's shape lies in its tensor."""
        return tensor_dim(axis, len(self.inputs[operand]), self.layout(operand))

    def sizes(self, variable: str, operand: int) -> str:
        """Source for the spatial sizes of an input that `variable` holds."""
        return f"{variable}.shape[{'2:' if self.layout(operand) == 'channels_first' else '1:-1'}]"

    def per_channel(self, vector: str) -> str:
        """Source that makes a vector, of one value a channel, broadcast over the first input."""
        ones = "" if self.channels_last else ", 1" * self.rank
        return f"{vector}.view(-1{ones})" if ones else vector

    def class_name(self, stem: str) -> str:
        """A name for a helper whose source uses `per_channel`."""
        return stem if self.channels_last or not self.rank else f"{stem}{self.rank}d"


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


class ForwardBody(NamedTuple):
    """The body of a `forward`, and the helpers that it calls."""

    body: str
    needs: tuple[Helper, ...] = ()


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

    def constructs_the_same(self, other: "Module") -> bool:
        return _plain(self) == _plain(other)


def _plain(value: object) -> object:
    """A call as nested tuples and dicts, which compare by value."""
    if not isinstance(value, Module):
        return value
    arguments = {**value.positional, **value.keywords}
    return value.callee, {name: _plain(argument) for name, argument in arguments.items()}


def function_module(
    name: str, body: str | ForwardBody, *fields: str, takes: str = "x: Tensor"
) -> Helper:
    """A weightless module that keeps `fields` (each as `name: type`) and runs `body`."""
    body, needs = ForwardBody(body) if isinstance(body, str) else body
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
    return Helper("\n".join(lines), needs)
