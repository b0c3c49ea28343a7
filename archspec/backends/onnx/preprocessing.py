"""Preprocessing inside an ONNX file, so that it takes frames of 8 or 16 bits at any size.

    input: float, batch × 3 × 224 × 224   →   input: uint8, batch × height × width × 3

Pillow resizes one axis at a time, each new pixel a weighted sum of old ones. Here the weights are
worked out from the frame's size, as a matrix with a row for each pixel that the crop keeps, and
applied by `MatMul`. ONNX's own `Resize` antialiases only from opset 18, and in few runtimes.
"""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper

from archspec.backends.onnx.front import FRONT_OUTPUT, FRONT_SCOPE
from archspec.backends.onnx.model import constant_proto, node_proto
from archspec.data.pictures import LEVELS_OF_16_BITS, WHITE, fill_levels, scale_and_shift
from archspec.data.ports import CHANNEL_AXIS, Port
from archspec.ir.preprocess import Cut, Interpolation, Preprocess
from archspec.ops.onnx_site import FLOAT32, Extent, OnnxSite

_LANCZOS_LOBES = 3


def preprocess_model(model: onnx.ModelProto, port: Port, preprocess: Preprocess) -> onnx.ModelProto:
    """The preprocessing alone, from frames to the model's first input."""
    prepared = onnx.ValueInfoProto()
    prepared.CopyFrom(model.graph.input[0])
    prepared.name = FRONT_OUTPUT
    tensor, channels = prepared.type.tensor_type, port.channels or 0
    batch = tensor.shape.dim[0].dim_value or tensor.shape.dim[0].dim_param
    element = TensorProto.UINT8 if preprocess.bits == 8 else TensorProto.UINT16
    frames = helper.make_tensor_value_info(
        port.name, element, [batch, "frame_height", "frame_width", channels]
    )
    frames.type.tensor_type.shape.dim[-1].denotation = CHANNEL_AXIS
    scope, shape, free = FRONT_SCOPE, (channels, 0, 0), (False, True, True)
    opset = model.opset_import[0].version
    site = OnnxSite(
        scope, scope, [port.name], [shape], [free], shape, opset, FLOAT32, ["channels_last"]
    )
    values = _prepared(site, preprocess)
    if port.channels_last:
        values = site.op("Transpose", values, perm=[0, 2, 3, 1])
    nodes = [node_proto(node.outputs[0], node) for node in site.nodes]
    nodes.append(
        helper.make_node("Cast", [values], [FRONT_OUTPUT], FRONT_OUTPUT, to=tensor.elem_type)
    )
    constants = [constant_proto(each, np.dtype(np.float32)) for each in site.constants]
    graph = helper.make_graph(nodes, "preprocess", [frames], [prepared], constants)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def _prepared(site: OnnxSite, preprocess: Preprocess) -> str:
    """The frames resized, cropped or padded, and normalised, with their channels first."""
    x = site.op("Transpose", site.cast(site.x, FLOAT32), perm=[0, 3, 1, 2])
    if preprocess.bits == 16:
        x = site.op("Div", x, site.number(LEVELS_OF_16_BITS))
    if preprocess.crop:
        x = _resized(site, x, preprocess)
    scale, shift = (_per_channel(site, values) for values in scale_and_shift(preprocess))
    return site.op("Add", site.op("Mul", x, scale), shift)


def _resized(site: OnnxSite, x: str, preprocess: Preprocess) -> str:
    height, width = site.extents()
    rows, columns = preprocess.cuts((height, width), _larger)
    if preprocess.interpolation == "nearest":
        x = site.op("Gather", x, _nearest(site, height, rows), axis=2)
        x = site.op("Gather", x, _nearest(site, width, columns), axis=3)
    else:
        across = site.op("Transpose", _weights(site, width, columns, preprocess.interpolation))
        x = site.op("MatMul", x, across)
        if preprocess.bits == 8:
            x = _as_bytes(site, x)
        x = site.op("MatMul", _weights(site, height, rows, preprocess.interpolation), x)
        x = _as_bytes(site, x) if preprocess.bits == 8 else _clipped(site, x)
    if not preprocess.pad:
        return x
    is_row_inside = site.op("Unsqueeze", _is_inside(site, rows), site.ints([1]))
    is_inside = site.op("And", is_row_inside, _is_inside(site, columns))
    return site.op("Where", is_inside, x, _per_channel(site, fill_levels(preprocess)))


def _larger(size: Extent, least: Extent) -> Extent:
    return max(size, least) if isinstance(size, int) else size.apply("Max", least)  # type: ignore[type-var]


def _per_channel(site: OnnxSite, values: np.ndarray) -> str:
    return site.constant(values.tolist(), (len(values), 1, 1))


def _is_inside(site: OnnxSite, cut: Cut) -> str:
    """For each pixel that is kept, whether it lies in the picture and not in its padding."""
    places = site.op("Add", site.ints(range(cut.size)), site.ints([cut.start]))
    is_begun = site.op("Greater", places, site.ints([-1]))
    return site.op("And", is_begun, site.op("Less", places, site.ints([cut.resized])))


def _nearest(site: OnnxSite, side: Extent, cut: Cut) -> str:
    """For each pixel that is kept, the old one under its centre, or in the padding the nearest."""
    odd = site.ints(range(1, 2 * cut.size, 2))
    twice_centres = site.op("Add", odd, site.ints([cut.start * 2]))
    scaled = site.op("Mul", twice_centres, site.ints([side]))
    indices = site.op("Max", site.op("Div", scaled, site.ints([cut.resized * 2])), site.ints([0]))
    return site.op("Min", indices, site.ints([side - 1]))


def _weights(site: OnnxSite, side: Extent, cut: Cut, interpolation: Interpolation) -> str:
    """A matrix with a row for each pixel that is kept, and a column for each old one."""

    def real(size: Extent) -> str:
        return site.cast(site.ints([size]), FLOAT32)

    scale = site.op("Div", real(side), real(cut.resized))
    kept = site.constant([index + 0.5 for index in range(cut.size)], (cut.size, 1))
    centres = site.op("Mul", site.op("Add", kept, real(cut.start)), scale)
    old = site.op("Add", site.cast(site.count_to(side), FLOAT32), site.number(0.5))
    # In shrinking, the filter widens with the scale. That is what antialiases.
    widening = site.op("Max", scale, site.number(1))
    distances = site.op("Div", site.op("Abs", site.op("Sub", old, centres)), widening)
    weights = _filter(site, distances, interpolation)
    total = site.op("ReduceSum", weights, site.ints([1]), keepdims=1)
    # A pixel of the padding has no weights.
    return site.op("Div", weights, site.op("Max", total, site.number(1e-3)))


def _filter(site: OnnxSite, t: str, interpolation: Interpolation) -> str:
    """A pixel's weight at the distance `t`."""

    def polynomial(x: str, *coefficients: float) -> str:
        result = site.number(coefficients[0])
        for coefficient in coefficients[1:]:
            result = site.op("Add", site.op("Mul", result, x), site.number(coefficient))
        return result

    def sinc(x: str, period: int) -> str:
        angle = polynomial(x, math.pi / period, 1e-12)  # Never 0, where the quotient is 1.
        return site.op("Div", site.op("Sin", angle), angle)

    def below(limit: float, inside: str, outside: str) -> str:
        return site.op("Where", site.op("Less", t, site.number(limit)), inside, outside)

    zero = site.number(0)
    if interpolation == "bilinear":
        return below(1, polynomial(t, -1, 1), zero)
    if interpolation == "bicubic":  # Keys' cubic, with a = −0.5.
        return below(
            1, polynomial(t, 1.5, -2.5, 0, 1), below(2, polynomial(t, -0.5, 2.5, -4, 2), zero)
        )
    return below(_LANCZOS_LOBES, site.op("Mul", sinc(t, 1), sinc(t, _LANCZOS_LOBES)), zero)


def _as_bytes(site: OnnxSite, x: str) -> str:
    return _clipped(site, site.op("Floor", site.op("Add", x, site.number(0.5))))


def _clipped(site: OnnxSite, x: str) -> str:
    return site.op("Clip", x, site.number(0), site.number(WHITE))
