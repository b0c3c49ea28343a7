"""Import rules: which operation of PyTorch or ONNX an operator is.

    imports = (Aten("leaky_relu", slope="negative_slope"), Onnx("LeakyRelu", slope="alpha"))

says that `aten.leaky_relu(x, 0.1)` and a `LeakyRelu` node with `alpha=0.1` both become
`leaky_relu: {slope: 0.1}`. Operations that need more than renaming, such as windows and
attention, have their rules in `importers/rules`.
"""

from typing import ClassVar, Literal

Framework = Literal["aten", "onnx"]


class ImportRule:
    """An operation whose first argument is the layer's input.

    Each keyword is one of the layer's fields or weights, and its value is the name of the
    operation's argument or attribute that gives it. A field called `axis` takes one of the
    source's axes. The rule applies only while every other argument has its default.
    """

    framework: ClassVar[Framework]

    def __init__(self, operation: str, /, **arguments: str) -> None:
        self.operation = operation
        self.arguments = arguments


class Aten(ImportRule):
    """An operator of `torch.ops.aten`, without its overload."""

    framework = "aten"


class Onnx(ImportRule):
    """An operator type of ONNX's default domain."""

    framework = "onnx"
