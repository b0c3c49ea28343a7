"""A quantised model as a float one, with the same weights and no rounding of its values.

    x → QuantizeLinear → QLinearConv(codes) → DequantizeLinear → y

becomes, since every quantised value now stands for the real numbers that it encoded,

    x → Conv(codes · scale) → Relu → y

The `Relu` is there if the conv's result can't encode negative numbers: quantisers drop an
activation that the range of the codes applies anyway.
"""

from collections.abc import Callable, Sequence
from math import isclose
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.onnx.protos import array_of, attributes_of, evaluated
from archspec.importers.results import brief

_OPSETS = {"": 21}
_NEVER_NEGATIVE = ("Relu", "Sigmoid", "HardSigmoid", "Softmax", "Abs", "Exp")
_MOVING = (
    *("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Identity", "Slice", "Split"),
    *("Gather", "MaxPool", "Resize", "Pad", "DepthToSpace", "Concat"),
)
"""Operators that work on codes as they would on real numbers."""
_KEEPING_SIGNS = (*_MOVING, "Add", "Mul", "AveragePool", "GlobalAveragePool", "ReduceMean")


def is_quantised(model: ModelProto) -> bool:
    return any(_rule_for(node) for node in model.graph.node)


def dequantised(model: ModelProto, folder: Path) -> ModelProto:
    """A copy of a quantised model that computes in floats."""
    result = ModelProto()
    result.CopyFrom(model)
    rewriter = _Rewriter(result, folder)
    for node in model.graph.node:
        try:
            (_rule_for(node) or _Rewriter.keep)(rewriter, node)
        except ArchspecError:
            raise
        except Exception as error:  # The rules are for what quantisers write; a file may hold any.
            reason = f"its scales and codes don't fit: {brief(error)}"
            raise _refusal(node, reason) from None
    for port in result.graph.output:
        if port.name in rewriter.decoded:
            producer = next(node for node in model.graph.node if port.name in node.output)
            raise _refusal(producer, "it gives the network's output as integer codes")
    del result.graph.node[: len(model.graph.node)]
    return result


def _refusal(node: NodeProto, reason: str) -> ArchspecError:
    where = node.name or "".join(node.output[:1])
    return ArchspecError(f"`{node.op_type}` at node `{where}` can't be imported: {reason}")


class _Rewriter:
    """Appends the float nodes to a model.

    `decoded` has the values that used to be codes, each with the names of its scale and its zero.
    `_needs_no_relu` has those from which no quantiser can have dropped an activation.
    """

    def __init__(self, model: ModelProto, folder: Path) -> None:
        self.decoded: dict[str, tuple[str, str]] = {}
        self._graph = model.graph
        self._folder = folder
        self._opset = next(entry.version for entry in model.opset_import if not entry.domain)
        nodes = self._graph.node
        self._stored = {tensor.name: tensor for tensor in self._graph.initializer}
        self._stored |= {x.output[0]: x.attribute[0].t for x in nodes if _is_tensor(x)}
        self._producers = {name: node for node in nodes for name in node.output}
        self._readers = {name: node for node in nodes for name in node.input}
        self._needs_no_relu = {port.name for port in self._graph.input}
        self._sizes: set[str] = set()  # Arithmetic on shapes, which quantisers encode too.
        self._scaled: set[str] = set()  # Integer products whose weights now hold their scales.

    def keep(self, node: NodeProto) -> None:
        """Copy a node that isn't one of the quantisation operators."""
        if node.op_type == "Identity" and node.input[0] in self._stored:
            self._stored[node.output[0]] = self._stored[node.input[0]]
        if any(name in self.decoded and name not in self._stored for name in node.input):
            node = self._on_real_values(node)
        if node.op_type == "Mul" and (scaled := self._scaled.intersection(node.input)):
            node = helper.make_node("Identity", [*scaled], node.output, node.name)
        self._append(node)

    def _on_real_values(self, node: NodeProto) -> NodeProto:
        """A node that worked on codes. Any codes that it pads or joins with become real too."""
        if node.op_type in ("Shape", "Size"):
            return node
        if node.op_type not in _MOVING or node.input[0] not in self.decoded:
            raise _refusal(node, "it computes with integer codes")
        encoding, inputs = self.decoded[node.input[0]], [*node.input]
        self.decoded |= dict.fromkeys(node.output, encoding)
        for index, name in enumerate(inputs):
            if name and (node.op_type == "Concat" or (node.op_type, index) == ("Pad", 2)):
                inputs[index] = self._real(name, *encoding, axis=0)
        return helper.make_node(node.op_type, inputs, node.output, node.name, **attributes_of(node))

    def quantise(self, node: NodeProto) -> None:
        if node.input[0] in self._stored:
            self._fold(node)
        else:
            self._limit(node, node.input[0], *node.input[1:])

    def dequantise(self, node: NodeProto) -> None:
        x, scale, zero = _padded(node.input, 3)
        if x in self._stored:
            return self._fold(node)
        if x in self.decoded:
            return self._emit(node, "Identity", [x], node.output[0])
        lookup = self._producers.get(x, node)
        if lookup.op_type == "Gather" and lookup.input[0] in self._stored:  # An embedding.
            inputs = self._real(lookup.input[0], scale, zero, axis=-1), lookup.input[1]
            name, settings = lookup.name and f"{lookup.name}_real", attributes_of(lookup)
            return self._append(helper.make_node("Gather", inputs, node.output, name, **settings))
        # These are codes from elsewhere, such as the bytes of a picture.
        name, offset = node.output[0], self._array(zero).item() if zero else 0
        self._emit(node, "Cast", [x], f"{name}/codes", to=TensorProto.FLOAT)
        self._emit(node, "Sub", [f"{name}/codes", self._number(offset)], f"{name}/centred")
        factor = self._number(self._array(scale).item())
        return self._emit(node, "Mul", [f"{name}/centred", factor], name)

    def quantise_dynamically(self, node: NodeProto) -> None:
        self._emit(node, "Identity", node.input, node.output[0])
        self._store(np.float32(1), node.output[1])
        self._store(np.uint8(0), node.output[2])
        self.decoded |= dict.fromkeys(node.output, (node.output[1], node.output[2]))

    def integer_product(self, node: NodeProto) -> None:
        """`MatMulInteger` and `ConvInteger`, with the `Cast` and the `Mul` by scales after them."""
        x, codes, _, zero = _padded(node.input, 4)
        if x not in self.decoded:
            raise _refusal(node, "its input doesn't come from a `DynamicQuantizeLinear`")
        cast = self._readers[node.output[0]].output[0]
        (scales,) = set(self._readers[cast].input) - {cast}
        (scale,) = set(self._producers[scales].input) - self.decoded.keys()
        kind = node.op_type.removesuffix("Integer")
        weight = self._real(codes, scale, zero, axis=0 if kind == "Conv" else -1)
        self._emit(node, kind, [x, weight], node.output[0], **attributes_of(node))
        self._scaled.add(cast)

    def operator(self, node: NodeProto) -> None:
        """A `QLinear` operator or `QGemm`. Each operand comes with its scale and its zero."""
        kind, settings = node.op_type.removeprefix("QLinear").removeprefix("Q"), attributes_of(node)
        inputs, bias, axis = [*node.input], "", 0
        if kind == "Concat":
            operands, limits = inputs[2:], inputs[:2]
        elif kind == "Gemm":
            operands, bias, limits = inputs[:6], _padded(inputs, 7)[6], inputs[7:]
        else:
            count = 6 if kind in ("Conv", "MatMul", "Add", "Mul") else 3
            operands, limits = inputs[:count], inputs[count : count + 2]
            bias = _padded(inputs, 9)[8]
        if kind == "MatMul" or (kind == "Gemm" and not settings.get("transB")):
            axis = -1
        if settings.pop("channels_last", 0):
            raise _refusal(
                node, "it is in the layout of one processor; import the unoptimised file"
            )
        settings.pop("opset", None)
        values = [
            self._real(*operands[at : at + 3], axis=axis) for at in range(0, len(operands), 3)
        ]
        if bias:
            scale = self._array(operands[1]) * self._array(operands[4]) * settings.get("alpha", 1)
            values.append(self._store(np.float32(self._array(bias) * scale), _weight_name(bias)))
        result = f"{node.output[0]}/real" if limits else node.output[0]
        self._emit(node, kind, values, result, **settings)
        if limits:
            self._limit(node, result, *limits)

    def _limit(self, node: NodeProto, x: str, scale: str, zero: str = "") -> None:
        """Give the node's result: `x`, through the activation that its range stands for."""
        zeros = self._array(zero) if zero else np.zeros(1, np.uint8)
        result = node.output[0]
        may_hide_relu = zeros.dtype.kind in "iu" and x not in self._needs_no_relu
        self.decoded[result] = scale, zero
        if not (may_hide_relu and (zeros == (codes := np.iinfo(zeros.dtype)).min).all()):
            return self._emit(node, "Identity", [x], result)
        if not isclose(self._array(scale).max() * (codes.max - codes.min), 6, rel_tol=1e-4):
            return self._emit(node, "Relu", [x], result)
        self._needs_no_relu.add(result)
        if self._opset < 11:
            return self._emit(node, "Clip", [x], result, min=0.0, max=6.0)
        return self._emit(node, "Clip", [x, self._number(0), self._number(6)], result)

    def _fold(self, node: NodeProto) -> None:
        """Evaluate a node on stored tensors. Weights keep their rounding."""
        plain = helper.make_node(node.op_type, node.input, node.output, **attributes_of(node))
        (array,) = evaluated(plain, {x: self._array(x) for x in node.input if x}, _OPSETS)
        name = _weight_name(node.input[0]) if array.dtype.kind == "f" else node.output[0]
        if (name := self._store(array, name)) != node.output[0]:
            self._stored[node.output[0]] = self._stored[name]
            self._emit(node, "Identity", [name], node.output[0])

    def _real(self, codes: str, scale: str, zero: str = "", *, axis: int) -> str:
        """The name of an operand's real values."""
        if codes not in self._stored:
            if codes in self.decoded:
                return codes
            self.dequantise(helper.make_node("", [codes, scale, zero], [name := f"{codes}/real"]))
            return name
        array = self._array(codes).astype(np.float32)
        per_axis = [-1 if each == axis % array.ndim else 1 for each in range(array.ndim)]
        array -= self._array(zero).reshape(per_axis) if zero else 0
        return self._store(array * self._array(scale).reshape(per_axis), _weight_name(codes))

    def _emit(
        self, like: NodeProto, kind: str, inputs: Sequence[str], result: str, **settings: Any
    ) -> None:
        is_main = kind not in ("Identity", "Relu", "Clip", "Cast", "Sub")
        name = like.name.removesuffix("_quant") if is_main else ""
        self._append(helper.make_node(kind, inputs, [result], name, **settings))

    def _append(self, node: NodeProto) -> None:
        operands = node.input if node.op_type in ("Add", "Mul", "Concat") else node.input[:1]
        keeps_signs = node.op_type in _KEEPING_SIGNS and self._needs_no_relu.issuperset(operands)
        if keeps_signs or node.op_type in (*_NEVER_NEGATIVE, "Clip"):
            self._needs_no_relu.update(node.output)
        if node.op_type == "Shape" or all(
            x in self._sizes or x in self._stored for x in filter(None, node.input)
        ):
            self._sizes.update(node.output)
            self._needs_no_relu.update(node.output)
        self._graph.node.append(node)

    def _array(self, name: str) -> np.ndarray:
        return array_of(self._stored[name], self._folder)

    def _store(self, array: Any, name: str) -> str:
        """Add an initializer, and give its name. Underscores are added while that is taken."""
        while name in self._stored or (name in self._producers and np.ndim(array)):
            name += "_"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        self._stored[name] = self._graph.initializer[-1]
        return name

    def _number(self, value: float) -> str:
        return self._store(np.float32(value), f"constant_{len(self._stored)}")


def _rule_for(node: NodeProto) -> Callable[[_Rewriter, NodeProto], None] | None:
    if node.op_type.startswith("QLinear") or node.op_type == "QGemm":
        return _Rewriter.operator
    return {
        "QuantizeLinear": _Rewriter.quantise,
        "DequantizeLinear": _Rewriter.dequantise,
        "DynamicQuantizeLinear": _Rewriter.quantise_dynamically,
        "ConvInteger": _Rewriter.integer_product,
        "MatMulInteger": _Rewriter.integer_product,
    }.get(node.op_type)


def _is_tensor(node: NodeProto) -> bool:
    return node.op_type == "Constant" and [each.name for each in node.attribute] == ["value"]


def _padded(names: Sequence[str], count: int) -> list[str]:
    return [*names, *[""] * count][:count]


def _weight_name(codes: str) -> str:
    return codes.removesuffix("_quantized")
