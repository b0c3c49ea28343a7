"""Arithmetic in float32 that emits ONNX nodes, for tables of positions, angles and weights.

Where all sizes are fixed, runtimes fold these nodes into constants as they load the file.
"""

from typing import Union

from archspec.ops.onnx_site import FLOAT32, INT64, Extent, OnnxSite, Size
from archspec.ops.shapes import Shape

Operand = Union[float, Size, "Floats"]


class Floats:
    """A float32 tensor, whatever the network's precision."""

    def __init__(self, site: OnnxSite, value: str) -> None:
        self._site = site
        self.value = value

    @staticmethod
    def of(site: OnnxSite, number: Operand) -> "Floats":
        if isinstance(number, Floats):
            return number
        if isinstance(number, Size):
            return Floats(site, site.cast(number.value, FLOAT32))
        return Floats(site, site.single(number))

    @staticmethod
    def count_to(site: OnnxSite, end: Extent) -> "Floats":
        return Floats(site, site.cast(site.count_to(end), FLOAT32))

    def apply(self, kind: str, *others: Operand) -> "Floats":
        operands = (Floats.of(self._site, other).value for other in others)
        return Floats(self._site, self._site.op(kind, self.value, *operands))

    def where_less(self, bound: Operand, below: Operand, otherwise: Operand) -> "Floats":
        return self.apply("Less", bound).apply("Where", below, otherwise)

    def where_equal(self, other: Operand, equal: Operand, otherwise: Operand) -> "Floats":
        """Not by the `Abs` of a difference, which OpenVINO drops when it is one of sizes."""
        return self.apply("Equal", other).apply("Where", equal, otherwise)

    def reshaped(self, shape: Shape) -> "Floats":
        return Floats(self._site, self._site.op("Reshape", self.value, self._site.ints(shape)))

    def as_ints(self) -> str:
        return self._site.cast(self.value, INT64)

    def as_real(self) -> str:
        return self._site.narrowed(self.value)

    def __add__(self, other: Operand) -> "Floats":
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> "Floats":
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> "Floats":
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> "Floats":
        return self.apply("Div", other)
