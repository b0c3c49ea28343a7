"""The pass that spreads a gate over its map before multiplying. ONNX to ONNX.

    Mul(map, gate of C×1×1)    becomes    Mul(map, Resize(gate))

ONNX Runtime multiplies in the blocked layout of its convs only where it knows that both shapes are
the same, batch included. A squeeze-and-excitation otherwise takes the whole map out of that layout,
and back in.
"""

from math import prod

import numpy as np
from onnx import NodeProto

from archspec.backends.onnx.passes.writer import ModelWriter, WeightedModel

_LARGEST_MAP = 2**16
"""Values. Once it leaves the cache, the spread gate costs as much as the changes of layout."""


def spread_gates(model: WeightedModel) -> WeightedModel | None:
    """The same function, at the sizes of the model's `value_info`. None if it has no gate."""
    writer, changed = ModelWriter(model, "gates"), False
    for node in model.structure.graph.node:
        if node.op_type == "Mul" and (operands := _map_and_gate(writer, node)):
            x, gate = operands
            scales = writer.constant(np.array([1, 1, *writer.shapes[x][1:]], np.float32))
            spread = writer.op(
                "Resize",
                *(gate, "", scales),
                coordinate_transformation_mode="asymmetric",
                nearest_mode="floor",
            )
            writer.op("Mul", x, spread)
            writer.give(node.output[0])
            changed = True
        else:
            writer.nodes.append(node)
    return writer.finish() if changed else None


def _map_and_gate(writer: ModelWriter, mul: NodeProto) -> tuple[str, str] | None:
    for x, gate in mul.input, reversed(mul.input):
        shape, gate_shape = writer.shapes.get(x, ()), writer.shapes.get(gate)
        is_gate = len(shape) == 3 and shape != gate_shape and gate_shape == (shape[0], 1, 1)
        if is_gate and prod(shape) <= _LARGEST_MAP:
            return x, gate
    return None
