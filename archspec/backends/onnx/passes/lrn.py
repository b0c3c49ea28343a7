"""The pass that sums a local response norm's squares with a conv. ONNX to ONNX.

    LRN    becomes    Mul → Conv 1×1, with a band of weights → Sqrt, Sqrt, Mul → Div

ONNX Runtime's own `LRN` takes a third of AlexNet's time, and this next to none.
"""

import numpy as np
from onnx import NodeProto

from archspec.backends.onnx.passes.writer import ModelWriter, WeightedModel, attributes_of

_MOST_CHANNELS = 1024
"""The band is stored as a full matrix, whose work grows with the channels."""


def lrn_as_convs(model: WeightedModel) -> WeightedModel | None:
    """The same function. None if there is nothing to change."""
    writer, changed = ModelWriter(model, "lrn"), False
    for node in model.structure.graph.node:
        shape = writer.shapes.get(node.input[0]) if node.op_type == "LRN" else None
        if shape and shape[0] <= _MOST_CHANNELS:
            _write(writer, node, shape[0])
            changed = True
        else:
            writer.nodes.append(node)
    return writer.finish() if changed else None


def _write(writer: ModelWriter, node: NodeProto, channels: int) -> None:
    given = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0} | attributes_of(node)
    x, size = node.input[0], given["size"]
    offsets = np.arange(channels) - np.arange(channels)[:, None]
    band = (offsets >= -((size - 1) // 2)) & (offsets <= size // 2)
    weights = band[..., None, None] * given["alpha"] / size, np.full(channels, given["bias"])
    base = writer.op("Conv", writer.op("Mul", x, x), *map(writer.weight, weights))
    if given["beta"] == 0.75:  # Everyone's exponent, and roots are far quicker than `Pow`.
        root = writer.op("Sqrt", base)
        power = writer.op("Mul", root, writer.op("Sqrt", root))
    else:
        power = writer.op("Pow", base, writer.weight(given["beta"]))
    writer.op("Div", x, power)
    writer.give(node.output[0])
