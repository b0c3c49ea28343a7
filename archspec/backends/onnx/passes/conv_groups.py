"""The pass that merges a conv's narrow groups into whole blocks of channels. ONNX to ONNX.

    four groups of 8 channels    become    two groups of 16, with zeros between the old ones

ONNX Runtime's fast convs take only groups of whole blocks. Its other way is so much slower that
multiplying by the zeros pays.
"""

import numpy as np
from onnx import NodeProto

from archspec.backends.onnx.passes.writer import BLOCK, ModelWriter, WeightedModel, attributes_of

_MOST_MERGED = 4


def merge_groups(model: WeightedModel) -> WeightedModel | None:
    """The same function. None if there is nothing to change."""
    writer, changed = ModelWriter(model, "groups"), False
    for node in model.structure.graph.node:
        if node.op_type == "Conv" and (count := _groups_to_merge(node, model)):
            _write(writer, node, count)
            changed = True
        else:
            writer.nodes.append(node)
    return writer.finish() if changed else None


def _groups_to_merge(conv: NodeProto, model: WeightedModel) -> int | None:
    """The fewest groups that together have whole blocks of inputs and outputs, if one hasn't."""
    kernel, groups = model.weights.get(conv.input[1]), attributes_of(conv).get("group", 1)
    if kernel is None or kernel.ndim != 4:
        return None
    widths = len(kernel) // groups, kernel.shape[1]
    for count in range(1, _MOST_MERGED + 1):
        if groups % count == 0 and all(count * width % BLOCK == 0 for width in widths):
            return count if count > 1 else None
    return None


def _write(writer: ModelWriter, conv: NodeProto, count: int) -> None:
    given, kernel = attributes_of(conv), writer.model.weights[conv.input[1]]
    out_channels, width, *taps = kernel.shape
    filters = np.arange(out_channels)
    place_in_merged = filters // (out_channels // given["group"]) % count
    merged = np.zeros((out_channels, count, width, *taps), np.float32)
    merged[filters, place_in_merged] = kernel
    weight = writer.weight(merged.reshape(out_channels, count * width, *taps))
    given["group"] //= count
    writer.op("Conv", conv.input[0], weight, *conv.input[2:], **given)
    writer.give(conv.output[0])
