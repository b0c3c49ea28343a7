"""What a layer is: its fields and, for an operator, every rule about it."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeGuard, TypeVar

from pydantic import BaseModel, ConfigDict

from archspec.ops.capabilities import CAPABILITIES, Capabilities
from archspec.ops.fields import field_specs
from archspec.ops.imports import ImportRule
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.shapes import Fault, Free, Shape, show
from archspec.ops.torch_site import ForwardBody, Module, TorchSite
from archspec.ops.types import DType, Layout, Type

Family = Literal[
    "input",
    "conv",
    "linear",
    "attention",
    "recurrent",
    "embedding",
    "pool",
    "norm",
    "activation",
    "random",
    "merge",
    "math",
    "layout",
]
Storage = Literal["channels_first", "channels_last", "either", "raw"]


class Draw(NamedTuple):
    """A weight's initial distribution. `value` is the constant, the bound or the deviation.

    `orthogonal` has `value` as its gain. `unit` is a random direction of length `value`. `own` is
    a wrapped module's initialisation, which `sample` runs for a seed.
    """

    kind: Literal["constant", "uniform", "normal", "trunc_normal", "orthogonal", "unit", "own"]
    value: float
    sample: Callable[[int], Any] | None = None


class Weight(NamedTuple):
    """A tensor of the `state_dict`, with PyTorch's name and layout."""

    name: str
    shape: Shape
    draw: Draw
    role: Literal["parameter", "statistic", "counter"] = "parameter"


class Reach(NamedTuple):
    """Which input positions each output position reads along one axis.

    The pattern recurs: `period` outputs further on, it reads `step` inputs further on.
    """

    reads: Callable[[int], Sequence[int]]
    step: int = 1
    period: int = 1

    @staticmethod
    def shifted(offset: int, step: int = 1) -> "Reach":
        return Reach(lambda position: (position * step + offset,), step)

    @staticmethod
    def whole(size: int) -> "Reach":
        return Reach(lambda _: range(size), step=0)


POINTWISE = Reach.shifted(0)


class Layer(BaseModel):
    """The fields of a layer type. The docstring is its entry in the schema and the reference."""

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        # Both keep importing the operators quick.
        defer_build=True,
        protected_namespaces=(),
    )

    keyword: ClassVar[str]
    """The type, as a spec writes it."""
    main_field: ClassVar[str | None] = None
    """The field that a lone value sets, as in `linear: 10`."""
    exclusive: ClassVar[tuple[str, ...]] = ()
    """Fields of which a layer sets at most one."""


class Op(Layer, Capabilities):
    """A primitive layer. The defaults describe a weightless function of each element."""

    family: ClassVar[Family] = "math"
    arity: ClassVar[tuple[int, int | None]] = (1, 1)
    """The least and the most values that `from` gives it."""
    storage: ClassVar[Storage] = "channels_first"
    """The layout that its lowerings take and give; back ends move axes around the call to suit.

    With `either` they ask their site. With `raw` every rule sees each value as it is stored.
    """
    dtypes: ClassVar[tuple[DType, ...]] = ("float",)
    """The kinds of element that it takes."""
    takes_scalars: ClassVar[bool] = False
    """It takes one number a sample, which has no channel axis."""
    takes_norm_and_act: ClassVar[bool] = False
    needs_sum: ClassVar[bool] = False
    """It only makes sense on a branch that is added to a shortcut."""
    spans_positions: ClassVar[bool] = False
    """Each position depends on all positions of a sample, though it keeps the shape."""
    mixes_tokens: ClassVar[bool] = False
    """Its result is a sequence, which a `linear` after it would hardly mean to flatten."""
    training_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that change nothing in eval mode, once the weights are given."""
    size_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that can follow the input's size; see `torch_formula`."""
    ties_to: ClassVar[str | None] = None
    """Another type of layer whose weights it can share. Its lowerings then find `site.is_tied`."""
    imports: ClassVar[tuple[ImportRule, ...]] = ()
    """The operations of PyTorch and ONNX that become this layer. Subclasses don't inherit them."""

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        if _lowers_anew(cls):
            for name in CAPABILITIES.keys() - vars(cls).keys():
                setattr(cls, name, CAPABILITIES[name])

    # Inputs

    @property
    def named_inputs(self) -> tuple[str, ...]:
        """The set fields that name a value. Those values follow the ones from `from`, in order."""
        specs = field_specs(type(self)).values()
        return tuple([s.name for s in specs if s.holds == "name" and getattr(self, s.name)])

    @property
    def measured_inputs(self) -> int:
        """How many of its last inputs it reads only for their size."""
        return int(bool(vars(self).get("like")))

    @property
    def flattens(self) -> bool:
        """It flattens what it receives."""
        return False

    @property
    def index_count(self) -> int | None:
        """If its input holds indices, how many there are to choose from."""
        return None

    @property
    def lengths_input(self) -> int | None:
        """The input, if any, that says how many positions of each sample's first input count."""
        return None

    @property
    def takes_any_channels(self) -> bool:
        """Its lowerings hold even where the number of channels follows the input's size."""
        indifferent = self.family in ("activation", "random", "merge")
        return indifferent or self.elementwise or self.storage == "raw"

    # Types

    def bound(self, inputs: Sequence[Type]) -> Self:
        """The layer with every field filled in whose default depends on the inputs' types."""
        return self

    def output_type(self, *inputs: Type) -> Type:
        """The type rule. Raises `Fault` for inputs that the layer can't take."""
        for each in inputs[: len(inputs) - self.measured_inputs]:
            if each.dtype not in self.dtypes or not each.shape:
                self._check_unusual(each)
        shape = self.output_shape(*self.shapes_of(inputs))
        layout = self.output_layout(inputs, shape) if len(shape) > 1 else "channels_first"
        return Type(shape, self.output_dtype(inputs), layout)

    def output_shape(self, *inputs: Shape) -> Shape:
        """The shape rule. Raises `Fault` for inputs that the layer can't take."""
        return inputs[0]

    def output_dtype(self, inputs: Sequence[Type]) -> DType:
        return inputs[0].dtype if self.family == "layout" and inputs else "float"

    def output_layout(self, inputs: Sequence[Type], out: Shape) -> Layout:
        """By default channels stay last for as long as the value keeps its axes."""
        if self.storage == "either":
            return self.call_layout(inputs)
        keeps = inputs and self.storage != "raw" and len(inputs[0].shape) == len(out)
        return inputs[0].layout if keeps else "channels_first"

    def call_layout(self, inputs: Sequence[Type]) -> Layout:
        """The layout in which its lowerings work on these inputs."""
        if self.storage == "either":
            operands = inputs[: len(inputs) - self.measured_inputs]
            return max([each.layout for each in operands])  # Channels last, if any is.
        return "channels_last" if self.storage == "channels_last" else "channels_first"

    def operand_layouts(self, inputs: Sequence[Type]) -> tuple[Layout, ...]:
        """The layout in which its lowerings take each input."""
        moved = 0 if self.storage == "raw" else len(inputs) - self.measured_inputs
        layout = self.call_layout(inputs)
        return tuple(
            layout if index < moved and len(each.shape) > 1 else each.layout
            for index, each in enumerate(inputs)
        )

    def shapes_of(self, inputs: Sequence[Type]) -> tuple[Shape, ...]:
        """The inputs' shapes as its rules see them."""
        if self.storage == "raw":
            return tuple([each.stored for each in inputs])
        return tuple([each.shape for each in inputs])

    def _check_unusual(self, x: Type) -> None:
        if x.dtype not in self.dtypes:
            message = (
                "it receives integers; put an `embedding` or `to_float` before it"
                if x.dtype == "int"
                else "it needs integers; give its input `dtype: int`"
            )
            raise Fault("shape-mismatch", message, of_channels=True)
        if not (self.takes_scalars or self.elementwise):
            message = "it needs channels but receives one number a sample; `reshape: [1]` first"
            raise Fault("shape-mismatch", message, of_channels=True)

    def parts(self, inputs: Sequence[Type]) -> "dict[str, list[Op]]":
        """If its value holds several results: for each, by name, the layers that take it out.

        The front end adds those. The layer's name stands for the first, and `name.part` for each.
        """
        return {}

    # Weights and cost

    def weight_rule(self, inputs: Sequence[Shape]) -> tuple[Weight, ...]:
        """Its weights. Override `weights` instead where the first input decides them."""
        return self.weights(inputs[0]) if inputs else ()

    def cost_rule(self, inputs: Sequence[Shape], out: Shape) -> int:
        """Its MACs for one sample. Override `macs` instead where the first input decides them."""
        return self.macs(inputs[0], out) if inputs else 0

    def uncounted(self, inputs: Sequence[Shape]) -> tuple[str, ...]:
        """The names of the operations whose MACs aren't known, and which `cost_rule` leaves out."""
        return ()

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        return ()

    def macs(self, x: Shape, out: Shape) -> int:
        return 0

    # Positions

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach | None:
        """What it reads along shape axis `axis`, or None if positions lose their meaning."""
        return POINTWISE

    def seen(self, count: int) -> range:
        """Which of its `count` inputs make up its receptive field."""
        return range(count if self.arity != (1, 1) else 1)

    def strides(self, rank: int) -> tuple[int | Fraction, ...]:
        """By how much it shrinks each spatial axis, whatever the input size."""
        return (1,) * rank

    def sized_by(self, inputs: Sequence[Shape]) -> int:
        """The input to which `strides` is relative."""
        return 0

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        """Which output axes follow the network's input size, given which input axes do."""
        return tuple(map(any, zip(*free, strict=True)))

    # Descriptions

    def meaning(self, x: Shape) -> dict[str, Any]:
        """Its fields in a form that is equal for layers that compute the same at every size.

        `x` is its first input, of which only the channels and the number of axes count.
        """
        return {"type": self.keyword, **dict(self), **dict.fromkeys(self.named_inputs, True)}

    def eval_meaning(self, x: Shape) -> dict[str, Any]:
        """`meaning`, without what only matters to training."""
        fields = self.meaning(x).items()
        return {name: value for name, value in fields if name not in self.training_fields}

    def spellings(self, x: Shape) -> dict[str, list[Any]]:
        """For each field that can be written in other ways here, all the ways, the best first."""
        return {}

    def means_the_same(self, x: Shape, **changes: Any) -> bool:
        """Whether it would take `x` and compute the same with these fields changed."""
        other = self.model_copy(update=changes)
        try:
            other.output_shape(x)
        except Fault:
            return False
        return other.meaning(x) == self.meaning(x)

    def formulas(self, *inputs: Shape) -> list[str]:
        """The arithmetic behind its output size, with the numbers filled in."""
        return []

    def summary(self, x: Shape) -> str:
        """Its settings in a few characters, for tables and diagrams."""
        value = getattr(self, self.main_field or "", None)
        if isinstance(value, tuple):
            return show(value)
        return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)

    # Lowerings

    def to_torch(self, site: TorchSite) -> Module:
        raise NotImplementedError(f"`{self.keyword}` has no PyTorch lowering")

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        """For a layer with `size_fields`, the body of a `forward` on `x`.

        `fields` holds each of those as source, since it may be known only at run time. In ONNX,
        `to_onnx` then finds a `Size` in the field.
        """
        raise NotImplementedError(f"`{self.keyword}` can't follow the input's size")

    def to_onnx(self, site: OnnxSite) -> str:
        """Emit the layer's nodes, as it acts in eval mode, and return its value."""
        if self.training_only:
            return site.x
        raise site.unsupported("it has no ONNX lowering")


Kind = TypeVar("Kind", bound=Op)


def acts_as(op: Op, kind: type[Kind]) -> TypeGuard[Kind]:
    """Whether `op` is of this kind, and no subclass that lowers itself differently.

    This is for code that recognises one particular layer. Passes ask for capabilities.
    """
    if not isinstance(op, kind):
        return False
    ancestry = type(op).__mro__
    return not any(map(_lowers_anew, ancestry[: ancestry.index(kind)]))


def _lowers_anew(cls: type) -> bool:
    """Whether the class replaces a lowering of a complete operator."""
    replaces = "to_torch" in vars(cls) or "to_onnx" in vars(cls)
    return replaces and any("keyword" in vars(base) for base in cls.__mro__[1:])


class Input(Op):
    """A value that enters the network."""

    keyword = "input"
    family = "input"
    arity = (0, 0)

    shape: Shape
    dtype: DType = "float"
    layout: Layout = "channels_first"

    def output_type(self, *inputs: Type) -> Type:
        return Type(
            self.shape, self.dtype, self.layout if len(self.shape) > 1 else "channels_first"
        )

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.shape

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        """The axes that are surely positions. `Graph.free_axes` decides about a lone integer."""
        is_int = self.dtype == "int"
        return tuple(axis > 0 or (is_int and size > 1) for axis, size in enumerate(self.shape))
