"""What a layer is: its fields and, for an operator, every rule about it."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from archspec.ops.onnx_site import OnnxSite
from archspec.ops.shapes import Free, Shape, show
from archspec.ops.torch_site import Module, TorchSite

Family = Literal[
    "input", "conv", "linear", "pool", "norm", "activation", "random", "merge", "math", "layout"
]


class Draw(NamedTuple):
    """A weight's initial distribution. `value` is the constant, the bound or the deviation."""

    kind: Literal["constant", "uniform", "normal", "trunc_normal"]
    value: float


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


class Op(Layer):
    """A primitive layer. The defaults describe a weightless function of each element."""

    family: ClassVar[Family] = "math"
    arity: ClassVar[tuple[int, int | None]] = (1, 1)
    """The least and the most values that `from` gives it."""
    takes_norm_and_act: ClassVar[bool] = False
    training_only: ClassVar[bool] = False
    """It is the identity in eval mode."""
    needs_sum: ClassVar[bool] = False
    """It only makes sense on a branch that is added to a shortcut."""
    spans_positions: ClassVar[bool] = False
    """It takes statistics over all positions of a sample, though it keeps the shape."""
    commutes: ClassVar[bool] = False
    """The order of its inputs doesn't matter."""
    flattens: ClassVar[bool] = False
    """It flattens what it receives."""
    allocates: ClassVar[bool] = False
    """In PyTorch its result is always new memory, never its input or a view of that."""
    has_inplace: ClassVar[bool] = False
    """Its PyTorch module takes `inplace=True`."""

    def output_shape(self, *inputs: Shape) -> Shape:
        """The shape rule. Raises `Fault` for inputs that the layer can't take."""
        return inputs[0]

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        return ()

    def macs(self, x: Shape, out: Shape) -> int:
        return 0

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

    def scale_and_shift(self, weights: Mapping[str, Any]) -> tuple[Any, Any] | None:
        """If in eval mode it is `x · scale + shift`, those two: each a number, or one per channel.

        `weights` are its own, by name, as arrays.
        """
        return None

    def formulas(self, *inputs: Shape) -> list[str]:
        """The arithmetic behind its output size, with the numbers filled in."""
        return []

    def summary(self, x: Shape) -> str:
        """Its settings in a few characters, for tables and diagrams."""
        value = getattr(self, self.main_field or "", None)
        if isinstance(value, tuple):
            return show(value)
        return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)

    def to_torch(self, site: TorchSite) -> Module:
        raise NotImplementedError(f"`{self.keyword}` has no PyTorch lowering")

    def to_onnx(self, site: OnnxSite) -> str:
        """Emit the layer's nodes, as it acts in eval mode, and return its value."""
        if self.training_only:
            return site.x
        raise site.unsupported("it has no ONNX lowering")


class Input(Op):
    """A value that enters the network."""

    keyword = "input"
    family = "input"
    arity = (0, 0)

    shape: Shape

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.shape

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return tuple(axis > 0 for axis in range(len(self.shape)))
