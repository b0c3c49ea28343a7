"""The plain records in which an operator says what its ONNX nodes are."""

from collections.abc import Iterable, Sequence
from copy import copy
from math import prod
from typing import Literal, NamedTuple, Union

from archspec.ops.shapes import Free, Shape
from archspec.ops.types import Layout, tensor_dim

END = 2**63 - 1
"""As the end of a slice: to the last element."""
FLOAT32 = 1
INT32 = 6
INT64 = 7
FLOAT64 = 11
ElementType = Literal["real", "float32", "float64", "int64"]


class Unsupported(Exception):
    """The layer can't be said in ONNX under the chosen options."""


class OnnxNode(NamedTuple):
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, object]
    shape: Shape | None


class Constant(NamedTuple):
    """`real` is the network's own floating-point type."""

    name: str
    values: Sequence[float]
    shape: Shape
    type: ElementType


class WeightUse(NamedTuple):
    """The initializer `name`: the weight `key`, perhaps transposed, in `shape` if that is set."""

    name: str
    key: str
    shape: Shape | None
    transposed: bool = False


class Size:
    """An integer known only at run time, as a one-element tensor. Arithmetic emits nodes."""

    def __init__(self, site: "OnnxSite", value: str) -> None:
        self._site = site
        self.value = value

    def apply(self, operation: str, other: "Extent") -> "Size":
        return Size(self._site, self._site.op(operation, self.value, self._site.ints([other])))

    def __add__(self, other: "Extent") -> "Size":
        return self.apply("Add", other)

    def __sub__(self, other: "Extent") -> "Size":
        return self.apply("Sub", other)

    def __mul__(self, other: "Extent") -> "Size":
        return self.apply("Mul", other)

    def __floordiv__(self, other: "Extent") -> "Size":
        """Right for values from 0 up: ONNX rounds toward zero."""
        return self.apply("Div", other)

    def __mod__(self, other: "Extent") -> "Size":
        return self.apply("Mod", other)

    def scaled(self, factor: float) -> "Size":
        """`⌊size · factor⌋`, in the double precision in which Python works it out."""
        site = self._site
        operands = site.cast(self.value, FLOAT64), site.constant([factor], (), "float64")
        return Size(site, site.cast(site.op("Mul", *operands), INT64))

    def __rsub__(self, other: int) -> "Size":
        return self * -1 + other

    def __rfloordiv__(self, other: int) -> "Size":
        return Size(self._site, self._site.ints([other])) // self

    __radd__ = __add__
    __rmul__ = __mul__


Extent = Union[int, "Size"]


def product(extents: Sequence[Extent]) -> Extent:
    """It starts from the first, since a factor of 1 before a `Size` would emit a node."""
    return prod(extents[1:], start=extents[0]) if extents else 1


class OnnxSite:
    """Collects one layer's nodes. Axes here are those of shapes: the batch isn't counted.

    `layouts` are those in which the inputs come. Methods that take an axis allow for that.
    """

    def __init__(
        self,
        path: str,
        owner: str,
        inputs: Sequence[str],
        shapes: Sequence[Shape],
        free: Sequence[Free],
        out: Shape,
        opset: int,
        real: int,
        layouts: Sequence[Layout],
        is_tied: bool = False,
    ) -> None:
        self.is_tied = is_tied
        self.layouts = layouts
        self.channels_last = layouts[0] == "channels_last"
        self.inputs = inputs
        self.shapes = shapes
        self.free = free
        self.out = out
        self.opset = opset
        self.real = real
        self.x = inputs[0]
        self.shape = shapes[0]
        self.rank = len(shapes[0]) - 1
        self.nodes: list[OnnxNode] = []
        self.constants: list[Constant] = []
        self.weights: list[WeightUse] = []
        self._path = path
        self._owner = owner

    def reading(self, x: str) -> "OnnxSite":
        """This site for another operator's lowering, which is to read `x`."""
        other = copy(self)
        other.x = x
        return other

    def op(self, kind: str, /, *inputs: str, **attributes: object) -> str:
        return self.multi_op(kind, 1, *inputs, **attributes)[0]

    def multi_op(
        self, kind: str, count: int, /, *inputs: str, **attributes: object
    ) -> tuple[str, ...]:
        name = f"{self._path}/{kind}_{len(self.nodes)}"
        outputs = (name, *(f"{name}_{index}" for index in range(1, count)))
        self.nodes.append(OnnxNode(kind, inputs, outputs, attributes, None))
        return outputs

    def known_shape(self, shape: Shape) -> None:
        """Record the latest node's shape, which spares running ONNX's shape inference."""
        self.nodes[-1] = self.nodes[-1]._replace(shape=shape)

    def weight(self, name: str, shape: Shape | None = None) -> str:
        """One of the layer's weights, reshaped to `shape` if that is given."""
        key = f"{self._owner}.{name}"
        stored = key if shape is None else f"{key}/{'x'.join(map(str, shape))}"
        self.weights.append(WeightUse(stored, key, shape))
        return stored

    def transposed_weight(self, name: str, shape: Shape) -> str:
        """A matrix of this `shape`, stored transposed, as `MatMul` wants it."""
        if self.is_tied:  # The file holds the table once, and runtimes transpose it as they load.
            return self.op("Transpose", self.weight(name), perm=[1, 0])
        key = f"{self._owner}.{name}"
        self.weights.append(WeightUse(f"{key}/T", key, shape[::-1], transposed=True))
        return f"{key}/T"

    def channel_weight(self, name: str) -> str:
        """A weight with one value a channel, shaped to broadcast over the input."""
        return self.weight(name, self.per_channel(self.shape[0]))

    def per_channel(self, count: int) -> Shape:
        """The shape in which one value a channel broadcasts over the input."""
        return (count,) + (1,) * (0 if self.channels_last else self.rank)

    def dim(self, axis: int, operand: int = 0) -> int:
        """Where an axis of an input's shape lies in its tensor."""
        return tensor_dim(axis, len(self.shapes[operand]), self.layouts[operand])

    def batch(self) -> Size:
        return Size(self, self.op("Gather", self.op("Shape", self.x), self.ints([0])))

    def cast(self, x: str, to: int) -> str:
        return self.op("Cast", x, to=to)

    def widened(self, x: str) -> str:
        """A value in float32, for arithmetic that float16 can't hold. `narrowed` undoes it."""
        return x if self.real == FLOAT32 else self.cast(x, FLOAT32)

    def narrowed(self, x: str) -> str:
        return x if self.real == FLOAT32 else self.cast(x, self.real)

    def single(self, value: float) -> str:
        """A number in float32, whatever the network's precision."""
        return self.constant([value], (), "float32")

    def number(self, value: float) -> str:
        return self.constant([value], ())

    def constant(
        self,
        values: Sequence[float],
        shape: Shape,
        dtype: ElementType = "real",
    ) -> str:
        name = f"{self._path}/constant_{len(self.constants)}"
        self.constants.append(Constant(name, values, shape, dtype))
        return name

    def ints(self, values: Iterable[Extent]) -> str:
        """A vector of integers, some perhaps known only at run time."""
        items = list(values)
        fixed = [item for item in items if isinstance(item, int)]
        if len(fixed) == len(items):
            return self.constant(fixed, (len(fixed),), "int64")
        parts = [item.value if isinstance(item, Size) else self.ints([item]) for item in items]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def extent(self, axis: int, operand: int = 0) -> Extent:
        """The size of an input's axis: a plain integer unless it follows the network's input."""
        if not self.free[operand][axis]:
            return self.shapes[operand][axis]
        sizes = self.op("Shape", self.inputs[operand])
        return Size(self, self.op("Gather", sizes, self.ints([self.dim(axis, operand)])))

    def extents(self, operand: int = 0) -> list[Extent]:
        return [self.extent(axis, operand) for axis in range(1, len(self.shapes[operand]))]

    def count_to(self, end: Extent) -> str:
        """The vector 0, 1, ... below `end`."""
        if isinstance(end, int):
            return self.ints(range(end))
        zero, one = (self.constant([value], (), "int64") for value in (0, 1))
        return self.op("Range", zero, self.op("Squeeze", self.ints([end]), self.ints([0])), one)

    def reduce(self, kind: str, x: str, axes: Sequence[int], *, keep: bool = True) -> str:
        """`ReduceMean`, `ReduceMax` and so on, whose axes became an input at different opsets."""
        counted = [self.dim(axis) for axis in axes]
        if len(counted) > 2:  # OpenCV 4 is wrong over three axes at once.
            *others, before_last, last = sorted(axes, key=self.dim)
            x = self.reduce(kind, x, [before_last, last], keep=keep)
            return self.reduce(kind, x, others, keep=keep)
        if self.opset >= 18 or kind == "Sum":
            return self.op(f"Reduce{kind}", x, self.ints(counted), keepdims=int(keep))
        return self.op(f"Reduce{kind}", x, axes=counted, keepdims=int(keep))

    def slice(self, x: str, axis: int, start: Extent, end: Extent, step: int = 1) -> str:
        bounds = start, end, self.dim(axis), step
        return self.op("Slice", x, *(self.ints([part]) for part in bounds))

    def reshape(self, x: str, shape: Iterable[Extent]) -> str:
        return self.op("Reshape", x, self.ints([0, *shape]))

    def transpose(self, x: str, axes: Iterable[int]) -> str:
        return self.op("Transpose", x, perm=[0, *(axis + 1 for axis in axes)])

    def fold(self, kind: str, values: Sequence[str]) -> str:
        result = values[0]
        for value in values[1:]:
            result = self.op(kind, result, value)
        return result

    def unsupported(self, reason: str) -> Unsupported:
        return Unsupported(reason)
