"""Layers that pick values, by their position along an axis or by a mask, and one that fills."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from annotated_types import Len, MinLen
from pydantic import Field

from archspec.ops.axes import AlongAxes, OneAxis
from archspec.ops.base import POINTWISE, Op, Reach
from archspec.ops.fields import Count, Expects, Natural
from archspec.ops.imports import Aten
from archspec.ops.merge import Merge
from archspec.ops.onnx_site import END, OnnxSite
from archspec.ops.shapes import MAX_NUMBERED_AXES, Fault, Free, Shape, axis_names, replaced
from archspec.ops.torch_site import ForwardBody, Module, TorchSite, function_module

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


class AlongOneAxis(AlongAxes):
    """A layer that moves values along one axis, and leaves the others alone."""

    axis: OneAxis = Field(default="channels", description="The axis to work along.")

    def index(self, x: Shape) -> int:
        return self.axes(x)[0]

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach | None:
        return POINTWISE if axis != self.index(inputs[0]) else None

    def _module(self, site: TorchSite, formula: str, **fields: object) -> Module:
        declared = [f"{name}: {type(value).__name__}" for name, value in fields.items()]
        helper = function_module(type(self).__name__, f"return {formula}", *declared, "dim: int")
        return Module(helper, fields, dim=site.dim(self.index(site.inputs[0])))


class Flip(AlongOneAxis):
    """Reverses one axis."""

    keyword = "flip"
    is_affine = True
    family = "layout"
    main_field = "axis"
    value_rule = "selects"

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.x[::-1] if self.index(site.shapes[0]) == 0 else site.x

    def to_torch(self, site: TorchSite) -> Module:
        return self._module(site, "x.flip(self.dim)")

    def to_onnx(self, site: OnnxSite) -> str:
        return site.slice(site.x, self.index(site.shape), -1, -END, -1)


class Roll(AlongOneAxis):
    """Shifts one axis round: what leaves at the end comes in at the start."""

    keyword = "roll"
    is_affine = True
    family = "layout"
    main_field = "shift"
    value_rule = "selects"

    shift: int = Field(description="By how many positions; negative shifts toward the start.")

    def to_torch(self, site: TorchSite) -> Module:
        return self._module(site, "x.roll(self.shift, self.dim)", shift=self.shift)

    def to_onnx(self, site: OnnxSite) -> str:
        axis = self.index(site.shape)
        size: Any = site.extent(axis)
        cut = (size * abs(self.shift) - self.shift) % size
        parts = site.slice(site.x, axis, cut, END), site.slice(site.x, axis, 0, cut)
        return site.x if cut == 0 else site.op("Concat", *parts, axis=site.dim(axis))


class Gather(AlongOneAxis):
    """Takes the listed positions of one axis: `gather: [2, 1, 0]` turns RGB into BGR."""

    keyword = "gather"
    is_affine = True
    family = "layout"
    main_field = "indices"
    value_rule = "selects"

    indices: Annotated[tuple[Natural, ...], MinLen(1), Expects("a list of positions, from 0")] = (
        Field(description="The positions, in any order and as often as wanted.")
    )

    def output_shape(self, *inputs: Shape) -> Shape:
        x, axis = inputs[0], self.index(inputs[0])
        out = replaced(x, axis, len(self.indices))
        if max(self.indices) >= x[axis]:
            message = f"there is no position {max(self.indices)} among {x[axis]}"
            where = f" along the {axis_names(x)[axis]}"
            raise Fault("shape-mismatch", message + where, nearest=out if axis else None)
        return out

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return replaced(free[0], self.index(inputs[0]), False)

    def summary(self, x: Shape) -> str:
        return f"{len(self.indices)} of the {axis_names(x)[self.index(x)]}"

    def to_torch(self, site: TorchSite) -> Module:
        formula = "x[(slice(None),) * self.dim + (list(self.indices),)]"
        return self._module(site, formula, indices=self.indices)

    def to_onnx(self, site: OnnxSite) -> str:
        dim = site.dim(self.index(site.shape))
        if dim == 1 and len(self.indices) > 2 and sorted(self.indices) == [*range(site.shape[0])]:
            # OpenVINO folds a whole permutation into the next conv's weights, but backward.
            halves = self.indices[:1], self.indices[1:]
            parts = (site.op("Gather", site.x, site.ints(each), axis=1) for each in halves)
            return site.op("Concat", *parts, axis=1)
        return site.op("Gather", site.x, site.ints(self.indices), axis=dim)


class Cumsum(AlongOneAxis):
    """The running sum along one axis."""

    keyword = "cumsum"
    is_affine = True
    main_field = "axis"
    imports = (Aten("cumsum", axis="dim"),)

    def to_torch(self, site: TorchSite) -> Module:
        return self._module(site, "x.cumsum(self.dim)")

    def to_onnx(self, site: OnnxSite) -> str:
        dim = site.constant([site.dim(self.index(site.shape))], (), "int64")
        return site.narrowed(site.op("CumSum", site.widened(site.x), dim))


Relation = Literal["gt", "ge", "lt", "le", "eq", "ne"]

_RELATIONS: dict[Relation, tuple[str, str]] = {
    "gt": (">", "Greater"),
    "ge": (">=", "GreaterOrEqual"),
    "lt": ("<", "Less"),
    "le": ("<=", "LessOrEqual"),
    "eq": ("==", "Equal"),
    "ne": ("!=", "Equal"),
}


class Masking(Merge):
    """A layer whose operands are each a value, or else the number in a field."""

    takes_scalars = True
    channelwise = True
    numbers: ClassVar[tuple[str, ...]]
    """The fields that stand in for the operands after the first."""

    def output_shape(self, *inputs: Shape) -> Shape:
        needed = 1 + sum(getattr(self, field) is None for field in self.numbers)
        if len(inputs) != needed:
            fields = " and ".join(f"`{field}`" for field in self.numbers)
            message = f"as {fields} stand, it takes {needed} in `from`, not {len(inputs)}"
            raise Fault("bad-value", message)
        return self._agree(inputs, stretch=True)

    def _module(self, formula: str, stem: str) -> Module:
        """`formula` has the first operand as `x`, and a `{field}` for each of the others."""
        fixed = {name: value for name in self.numbers if (value := getattr(self, name)) is not None}
        operands = {name: f"self.{name}" if name in fixed else name for name in self.numbers}
        takes = ["x", *(name for name in self.numbers if name not in fixed)]
        helper = function_module(
            stem + "".join(name.title() for name in fixed),
            "return " + formula.format(**operands),
            *(f"{name}: float" for name in fixed),
            takes=", ".join(f"{name}: Tensor" for name in takes),
        )
        return Module(helper, {name: float(value) for name, value in fixed.items()})

    def _onnx_operands(self, site: OnnxSite) -> list[str]:
        values = iter(site.inputs[1:])
        numbers = [getattr(self, field) for field in self.numbers]
        return [next(values) if number is None else site.number(number) for number in numbers]


class Compare(Masking):
    """A mask: 1 where the first value stands in this relation to the second, and else 0."""

    keyword = "compare"
    is_step_function = True
    main_field = "op"
    arity = (1, 2)
    numbers = ("value",)

    op: Relation = Field(description="The relation: `gt` is >, `ge` is ≥, `ne` is ≠, and so on.")
    value: float | None = Field(default=None, description="A number in place of the second value.")

    def summary(self, x: Shape) -> str:
        return _RELATIONS[self.op][0] + ("" if self.value is None else f" {self.value:g}")

    def to_torch(self, site: TorchSite) -> Module:
        formula = f"(x {_RELATIONS[self.op][0]} {{value}}).to(x.dtype)"
        return self._module(formula, f"Compare{self.op.title()}")

    def to_onnx(self, site: OnnxSite) -> str:
        mask = site.op(_RELATIONS[self.op][1], site.x, *self._onnx_operands(site))
        return site.cast(site.op("Not", mask) if self.op == "ne" else mask, site.real)


class Where(Masking):
    """The second value where the first, a mask, isn't 0, and the third elsewhere."""

    keyword = "where"
    arity = (1, 3)
    numbers = ("then", "otherwise")

    then: float | None = Field(default=None, description="A number in place of the second value.")
    otherwise: float | None = Field(default=None, description="A number in place of the third.")

    def summary(self, x: Shape) -> str:
        return ""

    def to_torch(self, site: TorchSite) -> Module:
        return self._module("torch.where(x != 0, {then}, {otherwise}).to(x.dtype)", "Where")

    def to_onnx(self, site: OnnxSite) -> str:
        then, otherwise = self._onnx_operands(site)
        return site.op("Where", site.op("Equal", site.x, site.number(0)), otherwise, then)


class Fill(Op):
    """One number throughout a shape, which may follow the input's size. It reads no values."""

    keyword = "fill"
    main_field = "value"
    storage = "raw"
    takes_scalars = True
    size_fields = ("shape",)

    value: float = Field(default=0, description="The number.")
    shape: Annotated[
        tuple[Count, ...], Len(1, MAX_NUMBERED_AXES), Expects("a list of sizes, without the batch")
    ] = Field(description="Its shape, with the channels first.")

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.shape

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return (False,) * len(self.shape)

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        out = site.fresh(self.shape[0])
        site.fields = lambda kept: {"shape": (len(kept(out)), *self.shape[1:])}
        return out

    def to_torch(self, site: TorchSite) -> Module:
        body = "return x.new_full((x.shape[0], *self.shape), self.value)"
        helper = function_module("Fill", body, "value: float", "shape: tuple")
        return Module(helper, {"value": float(self.value), "shape": self.shape})

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        return ForwardBody(f"return x.new_full((x.shape[0], *{fields['shape']}), {self.value!r})")

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Expand", site.number(self.value), site.ints([site.batch(), *self.shape]))
