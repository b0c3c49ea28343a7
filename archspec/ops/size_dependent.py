"""A layer whose fields follow the input's size.

    affine: {mul: 1 / $input.width}

is a `SizeDependent` around an `Affine`, with `input` as a second input that it only measures.
Its rules evaluate the expression and ask the `Affine`. Its lowerings compute it at run time.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from archspec.ops.base import Op, Reach
from archspec.ops.fields import either, field_specs
from archspec.ops.onnx_floats import Floats
from archspec.ops.onnx_site import FLOAT32, OnnxSite
from archspec.ops.shapes import Fault, Free, Shape, at_other_sizes
from archspec.ops.symbolic import Double, SizeExpr
from archspec.ops.torch_site import Module, TorchSite, function_module
from archspec.ops.types import Layout, Type
from archspec.ops.window import pairs

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite, Kept


Value = TypeVar("Value", bound=Hashable)

_TORCH_FUNCTIONS = {"abs": "abs", "min": "torch.sym_min", "max": "torch.sym_max"}


def expressions_in(field: object) -> Iterator[SizeExpr]:
    """The size expressions in a field's value, which may be a list or a mapping."""
    if isinstance(field, SizeExpr):
        yield field
    elif isinstance(field, tuple | list | dict):
        for item in field.values() if isinstance(field, dict) else field:
            yield from expressions_in(item)


def mapped(field: Any, function: Callable[[SizeExpr], Any]) -> Any:
    """A field's value with each size expression in it replaced."""
    if isinstance(field, dict):
        return {key: mapped(item, function) for key, item in field.items()}
    if isinstance(field, tuple | list):
        return tuple(mapped(item, function) for item in field)
    return function(field) if isinstance(field, SizeExpr) else field


def size_dependent(
    layer: type[Op],
    fields: Mapping[str, Any],
    inputs: Sequence[Value],
    type_of: Callable[[Value], Type],
) -> tuple[Op, list[Value]]:
    """The operator for fields that may hold size expressions, and all its inputs.

    Raises `Fault`, or pydantic's `ValidationError` for the values at the present size.
    """
    following = {name: value for name, value in fields.items() if any(expressions_in(value))}
    for name in following.keys() - layer.size_fields:
        able = either([f"`{field}`" for field in layer.size_fields], "and")
        message = f"`{name}` can't follow a size, as it is fixed when the layer is built"
        raise Fault("bad-value", f"{message}; only {able} can" if able else message, field=name)
    for name, value in following.items():
        is_whole = not field_specs(layer)[name].fractional
        if is_whole and not all(each.is_integer for each in expressions_in(value)):
            message = f"`{name}` must be whole at every size; divide with `//`, or use `floor`"
            raise Fault("bad-value", message, field=name)
    op = layer.model_validate(
        {**fields, **_evaluated(following, lambda value, axis: type_of(value).shape[axis])}
    )
    if not following:
        return op, list(inputs)
    values = list(inputs)
    first = len(inputs) if op.storage == "raw" else 0  # Those it sees with other axis numbers.

    def index_of(value: Value) -> int:
        if value not in values[first:]:
            values.append(value)
        return values.index(value, first)

    indexed = {n: mapped(v, lambda each: each.renamed(index_of)) for n, v in following.items()}
    wrapper = SizeDependent.model_construct(op=op, following=indexed, operands=len(inputs))
    return wrapper, values


def _evaluated(fields: Mapping[str, Any], size_of: Callable[[Any, int], int]) -> dict[str, Any]:
    values = {}
    for name, value in fields.items():
        try:
            values[name] = mapped(value, lambda expression: expression.evaluate(size_of))
        except (ArithmeticError, ValueError) as error:
            message = f"`{name}` has no value at this size: {error}"
            raise Fault("bad-value", message, field=name) from None
    return values


def _starts_with_number(field: object) -> bool:
    return isinstance(field, tuple) and isinstance(field[0], int)


class SizeDependent(Op):
    """`op` is the layer at the size that was checked, and `following` its fields as expressions.

    Their leaves are indices of inputs. The first `operands` inputs are the layer's own, and the
    others are only measured. It has no capabilities but `value_rule` and `channel_rule`, so
    passes leave it alone.
    """

    op: Op
    following: dict[str, Any]
    operands: int

    def at(self, inputs: Sequence[Shape]) -> Op:
        """The layer at these sizes."""
        values = _evaluated(self.following, lambda operand, axis: inputs[operand][axis])
        if all(getattr(self.op, name) == value for name, value in values.items()):
            return self.op
        given = {name: getattr(self.op, name) for name in self.op.model_fields_set}
        try:
            return type(self.op).model_validate(given | values)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            expects = field_specs(type(self.op))[name].expects
            message = f"`{name}` comes to {values[name]} at this size, but must be {expects}"
            raise Fault("shape-mismatch", message, field=name) from None

    @property
    def keyword(self) -> str:  # type: ignore[override]
        return self.op.keyword

    @property
    def family(self) -> Any:  # type: ignore[override]
        return self.op.family

    @property
    def storage(self) -> Any:  # type: ignore[override]
        return self.op.storage

    @property
    def value_rule(self) -> Any:  # type: ignore[override]
        return self.op.value_rule

    @property
    def named_inputs(self) -> tuple[str, ...]:
        return self.op.named_inputs

    @property
    def measured_inputs(self) -> int:
        leaves = (leaf for each in expressions_in(self.following) for leaf in each.leaves())
        further = {operand for operand, _ in leaves if operand >= self.operands}
        return self.op.measured_inputs + len(further)

    @property
    def takes_any_channels(self) -> bool:
        return self.op.takes_any_channels

    def bound(self, inputs: Sequence[Type]) -> "SizeDependent":
        bound = self.model_copy(update={"op": self.op.bound(inputs[: self.operands])})
        bound.output_type(*inputs)  # A lowering takes only what the rule does.
        bound.to_torch(TorchSite(self.shapes_of(inputs)))  # Some settings can't follow.
        return bound

    def shapes_of(self, inputs: Sequence[Type]) -> tuple[Shape, ...]:
        own = self.op.shapes_of(inputs[: self.operands])
        return *own, *(each.shape for each in inputs[self.operands :])

    def output_type(self, *inputs: Type) -> Type:
        """The layout holds at every size, so a size that is 1 just now doesn't count as 1."""
        op, operands = self.at(self.shapes_of(inputs)), inputs[: self.operands]
        out = op.output_type(*operands)
        if 1 not in out.shape[1:]:
            return out
        larger = tuple(max(size, 2) for size in out.shape)
        return out._replace(layout=op.output_layout(operands, larger))

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.at(inputs).output_shape(*inputs[: self.operands])

    def call_layout(self, inputs: Sequence[Type]) -> Layout:
        return self.op.call_layout(inputs[: self.operands])

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach | None:
        return self.at(inputs).reach(inputs[: self.operands], axis)

    def strides(self, rank: int) -> tuple[int | Fraction, ...]:
        return self.op.strides(rank)

    def sized_by(self, inputs: Sequence[Shape]) -> int:
        return self.op.sized_by(inputs[: self.operands])

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        """Spatial axes are taken to be free. The channels are, if they differ at another size."""
        own = self.op.free_axes(inputs[: self.operands], free[: self.operands])
        if not any(map(any, free)):
            return own
        channels = set()
        for shapes in (inputs, *at_other_sizes(inputs, free)):
            with suppress(Fault):
                channels.add(self.output_shape(*shapes)[:1])
        return tuple(axis > 0 or len(channels) > 1 for axis in range(len(own)))

    def meaning(self, x: Shape) -> dict[str, Any]:
        def text(expression: SizeExpr) -> str:
            return expression.text(lambda operand, axis: f"size({operand}, {axis})")

        fields = {"type": self.keyword, **dict(self.op)}
        return fields | {name: mapped(value, text) for name, value in self.following.items()}

    def formulas(self, *inputs: Shape) -> list[str]:
        return self.at(inputs).formulas(*inputs[: self.operands])

    def summary(self, x: Shape) -> str:
        return self.op.summary(x)

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        """That of the plain layer, unless an expression counts channels or would have to change."""
        axes = []

        def size_of(operand: int, axis: int) -> int:
            axes.append(axis)
            return site.shapes[operand][axis]

        _evaluated(self.following, size_of)
        out, plain = self.op.channel_rule(site), site.fields
        resized = plain(lambda channels: list(range(len(channels)))).keys() & self.following.keys()
        if 0 in axes or not all(_starts_with_number(self.following[name]) for name in resized):
            return None

        def fields(kept: "Kept") -> dict[str, Any]:
            changes = plain(kept)
            shapes = {name: (changes[name][0], *self.following[name][1:]) for name in resized}
            return {"op": self.op.model_copy(update=changes), "following": self.following | shapes}

        site.fields = fields
        return out

    def to_torch(self, site: TorchSite) -> Module:
        further = range(1, len(site.inputs))
        names = ["x", *(f"like{index if len(further) > 1 else ''}" for index in further)]

        def source(value: Any) -> str:
            if isinstance(value, SizeExpr):
                return value.text(
                    lambda operand, axis: f"{names[operand]}.shape[{site.dim(axis, operand)}]",
                    lambda function: _TORCH_FUNCTIONS.get(function, f"math.{function}"),
                )
            if isinstance(value, tuple):
                items = ", ".join(map(source, value))
                return f"({items},)" if len(value) == 1 else f"({items})"
            return repr(value)

        fields: dict[str, str] = {}
        for name, value in self._spelled_out(site.inputs).items():
            entries = value.items() if isinstance(value, dict) else [("", value)]
            fields |= {f"{name}.{key}".strip("."): source(entry) for key, entry in entries}
        takes = ", ".join(f"{name}: Tensor" for name in names)
        formula = self.op.torch_formula(site, fields)
        return Module(function_module(f"{type(self.op).__name__}BySize", formula, takes=takes))

    def _spelled_out(self, inputs: Sequence[Shape]) -> dict[str, Any]:
        """All of `size_fields`, where one number for all axes has become one for each."""
        fields = {name: getattr(self.op, name) for name in self.op.size_fields} | self.following
        if "size" in fields and not isinstance(fields["size"], tuple):
            fields["size"] = (fields["size"],) * (len(self.output_shape(*inputs)) - 1)
        if "padding" in fields:
            fields["padding"] = pairs(fields["padding"], len(inputs[0]) - 1)
        return fields

    def to_onnx(self, site: OnnxSite) -> str:
        def value(expression: SizeExpr) -> Any:
            result = expression.to_onnx(site)
            is_real = isinstance(result, Double)
            return Floats(site, site.cast(result.value, FLOAT32)) if is_real else result  # type: ignore[union-attr]

        fields = {name: mapped(formula, value) for name, formula in self.following.items()}
        return self.op.model_copy(update=fields).to_onnx(site)
