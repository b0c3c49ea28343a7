"""Layers that are written as a pattern of named axes, without the batch, as the axes are shown."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from string import ascii_lowercase
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar

from pydantic import Field

from archspec.ops.base import Op
from archspec.ops.fields import Count, Expects
from archspec.ops.onnx_site import Extent, OnnxSite, product
from archspec.ops.shapes import MAX_AXES, MAX_NUMBERED_AXES, Fault, Free, Shape, show
from archspec.ops.torch_site import ForwardBody, Module, TorchSite, function_module
from archspec.ops.types import Layout, Type

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


T = TypeVar("T")
Names = tuple[str, ...]
Groups = tuple[Names, ...]
"""For each axis, the names that it is made of. An axis of size 1 may have none."""

_NAME = r"[A-Za-z][A-Za-z0-9_]*+"
_AXIS = re.compile(rf"\(([^()]*)\)|({_NAME}|1)")
_SIDE = re.compile(rf"(\s*+(\((\s*+{_NAME})*+\s*+\)|{_NAME}|1\b))*+\s*+", re.ASCII)


class Patterned(Op):
    """What `einsum` and `rearrange` share."""

    storage = "raw"

    layout: Layout | None = Field(
        default=None,
        description="Which end of the result holds the channels; by default the last, if that is "
        "where they end up.",
    )

    def _ends_with_channels(self, inputs: Sequence[Type]) -> bool:
        """Whether the result's last axis holds an input's channels."""
        raise NotImplementedError

    def bound(self, inputs: Sequence[Type]) -> Self:
        if self.layout:
            return self
        layout = "channels_last" if self._ends_with_channels(inputs) else "channels_first"
        return self.model_copy(update={"layout": layout})

    def output_layout(self, inputs: Sequence[Type], out: Shape) -> Layout:
        if self.layout == "channels_last" and len(out) > MAX_AXES:
            message = f"a value with its channels last has at most {MAX_AXES} axes"
            raise Fault("bad-value", message, remedies=[{"layout": "channels_first"}])
        return self.layout or "channels_first"

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | {"layout": self.layout or "channels_first"}

    def _channels_first(self, stored: tuple[T, ...]) -> tuple[T, ...]:
        return stored[-1:] + stored[:-1] if self.layout == "channels_last" else stored


def _require_axes(count: int, x: Shape, what: str, field: str) -> None:
    if count != len(x):
        batch = "; leave out the batch" if count == len(x) + 1 else ""
        message = f"{what} names {count} axes, but that value is {show(x)}{batch}"
        raise Fault("bad-value", message, field=field)


def _transposed(site: OnnxSite, x: str, old: Sequence[str], new: Sequence[str]) -> str:
    return x if list(old) == list(new) else site.transpose(x, map(old.index, new))


@lru_cache(maxsize=256)
def _parse_equation(equation: str) -> tuple[Names, Names, Names]:
    parts = re.fullmatch(r"([^,]*),([^,]*)->([^,]*)", equation)
    if not parts or not all(re.fullmatch(rf"(\s*+{_NAME})*+\s*", p) for p in parts.groups()):
        message = "`equation` names the axes of two values and of the result: `n c, m c -> n m`"
        raise Fault("bad-value", message, field="equation")
    in_words = any(len(part.split()) > 1 for part in parts.groups())
    a, b, out = (tuple(p.split() if in_words else p.strip()) for p in parts.groups())
    if any(len(set(names)) < len(names) or len(names) > MAX_NUMBERED_AXES for names in (a, b, out)):
        message = f"a value has up to {MAX_NUMBERED_AXES} axes, each with a name of its own"
        raise Fault("bad-value", message, field="equation")
    if unknown := [name for name in out if name not in a + b]:
        message = f"`{unknown[0]}` is in the result but in neither input"
        raise Fault("bad-value", message, field="equation")
    return a, b, out


class Einsum(Patterned):
    """The product of two values, summed over the axes that the result lacks.

    `n c, m c -> n m` compares each of `n` tokens with each of `m`. The batch is left out.
    """

    keyword = "einsum"
    main_field = "equation"
    arity = (2, 2)
    takes_scalars = True

    equation: str = Field(description="The axes of both inputs, and after `->` the result's.")

    def model_post_init(self, context: object) -> None:
        _parse_equation(self.equation)

    @property
    def names(self) -> tuple[Names, Names, Names]:
        """Those of the two inputs' axes, and of the result's."""
        return _parse_equation(self.equation)

    def _ends_with_channels(self, inputs: Sequence[Type]) -> bool:
        """Only channels that were stored last count: a product's first axis may be anything."""
        *operands, out = self.names
        return len(out) <= MAX_AXES and any(
            x.layout == "channels_last" and names[-1:] == out[-1:]
            for x, names in zip(inputs, operands, strict=False)
        )

    def _sizes(self, inputs: Sequence[Sequence[T]]) -> dict[str, T]:
        a, b, _ = self.names
        return dict(zip(a + b, [*inputs[0], *inputs[1]], strict=True))

    def output_shape(self, *inputs: Shape) -> Shape:
        for names, x, which in zip(self.names, inputs, ("first", "second"), strict=False):
            _require_axes(len(names), x, f"for the {which} value, `equation`", "equation")
        sizes = self._sizes(inputs)
        out = self._channels_first(tuple(sizes[name] for name in self.names[2]))
        for name, size in zip(self.names[0], inputs[0], strict=True):
            if size != sizes[name]:
                message = f"`{name}` is {size} in the first value and {sizes[name]} in the second"
                raise Fault("shape-mismatch", message, nearest=out or None)
        return out

    def cost_rule(self, inputs: Sequence[Shape], out: Shape) -> int:
        a, b, kept = map(set, self.names)
        sizes, summed = self._sizes(inputs), a & b - kept
        return prod(sizes[name] for name in kept | summed) if summed else 0

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        ours, theirs = self._sizes(free), dict(zip(self.names[0], free[0], strict=True))
        kept = self.names[2]
        return self._channels_first(tuple(ours[name] or theirs.get(name, False) for name in kept))

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | {"equation": self._with_batch()}

    def _with_batch(self) -> str:
        names = dict.fromkeys(self.names[0] + self.names[1])
        letters = dict(zip(names, ascii_lowercase[2:], strict=False))
        return "b{},b{}->b{}".format(*("".join(map(letters.__getitem__, n)) for n in self.names))

    def to_torch(self, site: TorchSite) -> Module:
        body = f'return torch.einsum("{self._with_batch()}", x, y)'
        return Module(function_module("Einsum", body, takes="x: Tensor, y: Tensor"))

    def to_onnx(self, site: OnnxSite) -> str:
        """As one `MatMul`, which every runtime has and runs faster than `Einsum`."""
        a, b, out = self.names
        sizes = self._sizes(
            [[site.extent(k, i) for k in range(len(self.names[i]))] for i in (0, 1)]
        )
        shared = [name for name in out if name in a and name in b]
        summed = [name for name in a if name in b and name not in out]
        rows, columns = ([name for name in out if name not in other] for other in (b, a))

        def merged(*groups: list[str]) -> list[Extent]:
            return [*(sizes[n] for n in shared), *(product([sizes[n] for n in g]) for g in groups)]

        def matrices(operand: int, first: list[str], second: list[str]) -> str:
            x, names, wanted = site.inputs[operand], self.names[operand], shared + first + second
            if alone := [axis for axis, name in enumerate(names) if name not in wanted]:
                x = site.reduce("Sum", x, alone, keep=False)
            x = _transposed(site, x, [name for name in names if name in wanted], wanted)
            return x if len(first) == len(second) == 1 else site.reshape(x, merged(first, second))

        x = site.op("MatMul", matrices(0, rows, summed), matrices(1, summed, columns))
        if not len(rows) == len(columns) == 1:
            x = site.reshape(x, [sizes[name] for name in shared + rows + columns])
        return _transposed(site, x, shared + rows + columns, out)


@lru_cache(maxsize=256)
def _parse_pattern(pattern: str) -> tuple[Groups, Groups]:
    sides = pattern.lower().split("->")
    if len(sides) != 2 or not all(map(_SIDE.fullmatch, sides)):
        message = "`pattern` names the axes before and after: `c (h p) w -> (c p) h w`"
        raise Fault("bad-value", message, field="pattern")
    before, after = (
        tuple(tuple(n for n in (g or one).split() if n != "1") for g, one in _AXIS.findall(side))
        for side in sides
    )
    old, new = _flat(before), _flat(after)
    if odd := [name for name in old + new if old.count(name) != 1 or new.count(name) != 1]:
        message = f"`{odd[0]}` must stand once on each side of `pattern`"
        raise Fault("bad-value", message, field="pattern")
    if len(after) > MAX_NUMBERED_AXES:
        message = f"a value has at most {MAX_NUMBERED_AXES} axes"
        raise Fault("bad-value", message, field="pattern")
    return before, after


def _flat(groups: Groups) -> Names:
    return tuple(name for group in groups for name in group)


class Rearrange(Patterned):
    """Splits, reorders and joins axes, as einops does: `c (h p) w -> (c p) h w`.

    The batch is left out. Brackets join axes, and `1` is an axis of size 1. The channels are
    followed, so `c h w -> (h w) c` gives tokens.
    """

    keyword = "rearrange"
    family = "layout"
    main_field = "pattern"
    dtypes = ("float", "int")
    takes_scalars = True
    size_fields = ("sizes",)
    value_rule = "selects"

    pattern: str = Field(description="The input's axes, and after `->` the result's.")
    sizes: Annotated[dict[str, Count] | None, Expects("names with sizes, such as {p: 2}")] = Field(
        default=None, description="Where an axis is split, the sizes of all its parts but one."
    )

    def model_post_init(self, context: object) -> None:
        before, given = self.groups[0], self.sizes or {}
        if unknown := given.keys() - _flat(before):
            raise Fault("bad-value", f"`pattern` has no `{min(unknown)}`", field="sizes")
        for group in before:
            if len(open_ := [name for name in group if name not in given]) > 1:
                message = f"`({' '.join(group)})` needs a size, as in `sizes: {{{open_[-1]}: 2}}`"
                raise Fault("missing-field", message)

    @property
    def groups(self) -> tuple[Groups, Groups]:
        """The axes before and after."""
        return _parse_pattern(self.pattern)

    def _ends_with_channels(self, inputs: Sequence[Type]) -> bool:
        before, after = self.groups
        if inputs[0].dtype == "int" or len(before) < 2 or not 2 <= len(after) <= MAX_AXES:
            return False
        if inputs[0].layout == "channels_last":
            return bool(after[-1]) and _flat(before)[-1] in after[-1]
        # A leading `1` is a new channel axis, as in `mel time -> 1 time mel`.
        return bool(before[0] and after[0]) and before[0][-1] in after[-1]

    def _parts(self, x: Sequence[Any]) -> dict[str, Any]:
        """The size of each name, given that of each axis."""
        parts: dict[str, Any] = dict(self.sizes or {})
        for group, size in zip(self.groups[0], x, strict=True):
            known = [parts[name] for name in group if name in parts]
            rest = size // product(known) if known else size
            parts |= {name: rest for name in group if name not in parts}
        return parts

    def output_shape(self, *inputs: Shape) -> Shape:
        x, (before, after) = inputs[0], self.groups
        _require_axes(len(before), x, "before `->`, `pattern`", "pattern")
        parts = self._parts(x)
        out = self._channels_first(tuple(max(prod(parts[n] for n in g), 1) for g in after))
        for group, size in zip(before, x, strict=True):
            if prod(parts[name] for name in group) != size:
                given = ", ".join(f"{n} = {parts[n]}" for n in group if n in (self.sizes or {}))
                message = f"an axis of {size} doesn't split into `({' '.join(group)})`"
                if given:
                    message += f" with {given}"
                raise Fault("shape-mismatch", message, nearest=out)
        return out

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        before, after = self.groups
        names: set[str] = set()
        for group, is_free in zip(before, free[0], strict=True):
            if is_free:
                names.update(group)
        names -= (self.sizes or {}).keys()
        return self._channels_first(tuple(not names.isdisjoint(group) for group in after))

    def meaning(self, x: Shape) -> dict[str, Any]:
        numbers = {name: number for number, name in enumerate(_flat(self.groups[0]))}
        pattern = [[[numbers[name] for name in group] for group in side] for side in self.groups]
        sizes = [(self.sizes or {}).get(name) for name in numbers]
        return super().meaning(x) | {"pattern": pattern, "sizes": sizes}

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        """The channels are followed where their part of open size stays among the channels."""
        before, after = self.groups
        if not before or not after:
            return None
        old = before[-1 if site.types[0].layout == "channels_last" else 0]
        new = self._channels_first(after)[0]
        name = next((name for name in old if name not in (self.sizes or {})), None)
        if name not in new:
            return None
        parts = self._parts(site.shapes[0])

        def indices(group: Names) -> list[int]:
            inner = prod(parts[each] for each in group[group.index(name) + 1 :])
            return [i // inner % parts[name] for i in range(prod(parts[each] for each in group))]

        channel_at = dict(zip(indices(old), site.x, strict=True))
        site.tie(site.x, [channel_at[index] for index in indices(old)])
        return [channel_at[index] for index in indices(new)]

    def to_torch(self, site: TorchSite) -> Module:
        given = self.sizes or {}
        fields = {f"sizes.{name}": f"self.sizes[{index}]" for index, name in enumerate(given)}
        formula = self.torch_formula(site, fields)
        if not given:
            return Module(function_module("Rearrange", formula))
        helper = function_module("Rearrange", formula, "sizes: tuple")
        return Module(helper, {"sizes": tuple(given.values())})

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        before, after = self.groups
        steps = []
        for dim, group in reversed(list(enumerate(before, 1))):
            if len(group) != 1:
                parts = ", ".join(fields.get(f"sizes.{name}", "-1") for name in group)
                steps.append(f"unflatten({dim}, ({parts}))" if group else f"squeeze({dim})")
        if (old := _flat(before)) != (new := _flat(after)):
            steps.append(f"permute{(0, *(old.index(name) + 1 for name in new))}")
        for dim, group in enumerate(after, 1):
            if len(group) != 1:
                steps.append(
                    f"flatten({dim}, {dim + len(group) - 1})" if group else f"unsqueeze({dim})"
                )
        lines = [f"# {' '.join(self.pattern.split())}", *(f"x = x.{step}" for step in steps[:-1])]
        return ForwardBody("\n".join([*lines, ".".join(["return x", *steps[-1:]])]))

    def to_onnx(self, site: OnnxSite) -> str:
        before, after = self.groups
        parts, x = self._parts([site.extent(axis) for axis in range(len(before))]), site.x
        if any(len(group) != 1 for group in before):
            x = site.reshape(x, [parts[name] for name in _flat(before)])
        x = _transposed(site, x, _flat(before), _flat(after))
        if any(len(group) != 1 for group in after):
            x = site.reshape(x, [product([parts[name] for name in group]) for group in after])
        return x
