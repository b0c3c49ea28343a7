"""Giving the first conv a picture's own levels, so that its input isn't rounded at all.

    x → Conv(w, pads)        x → Pad → Mul 1/a → Add −b/a → Conv(w · a, bias + Σ w · b)

A normalised picture is `a · level + b`, with its own `a` and `b` for each colour. On one scale for
all colours the levels fall between the codes, and rounding them again is often the largest single
error in a network.
"""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from archspec.backends.onnx.passes.writer import ModelWriter, WeightedModel, attributes_of
from archspec.backends.onnx.quantising.dataflow import Dataflow
from archspec.backends.onnx.quantising.products import Product, product_of
from archspec.backends.onnx.quantising.ranges import LEVELS

_TOLERANCE = 0.02
"""How far from a level a value may lie, in levels."""


class _Grid(NamedTuple):
    """Evenly spaced values, from level 0 at `start`."""

    start: float
    step: float


def on_levels(model: WeightedModel, samples: list[np.ndarray]) -> tuple[WeightedModel, set[str]]:
    """The same function, and the values in it that are whole levels for these samples."""
    flow, writer = Dataflow(model), ModelWriter(model, "levels")
    inputs, levels = dict(zip(flow.inputs, samples, strict=True)), set()
    for node in flow.nodes:
        conv, grids = product_of(node, flow), []
        if conv and conv.is_conv and node.input[0] in inputs and flow.only_reader(node.input[1]):
            grids = _grids_of(inputs[node.input[0]])
        if conv and grids:
            levels.add(_write_on_levels(conv, grids, writer))
        else:
            writer.nodes.append(node)
    return writer.finish(), levels


def _grids_of(x: np.ndarray) -> list[_Grid]:
    """A grid for each channel, or none unless all have one."""
    grids = []
    for channel in np.moveaxis(x, 1, 0):
        grid = _grid_of(channel)
        if grid is None:
            return []
        grids.append(grid)
    return grids


def _grid_of(samples: np.ndarray) -> _Grid | None:
    """256 levels that include each of the values, and span 0, which a conv pads with."""
    values = np.empty(0)
    for sample in samples:
        values = np.union1d(values, sample)
        if len(values) > LEVELS + 1:
            return None
    if len(values) < 2 or not np.isfinite(values).all():
        return None
    step = np.ptp(values) / round(np.ptp(values) / np.diff(values).min())
    places = (values - values[0]) / step
    zero = round(-values[0] / step)
    first, last = min(0, zero), max(round(places[-1]), zero)
    if last - first > LEVELS or np.abs(places - places.round()).max() > _TOLERANCE:
        return None
    # Spare levels go between the values, for inputs that are resized later, and then beyond them.
    parts = LEVELS // (last - first)
    spare = LEVELS - parts * (last - first)
    below = 0 if first == zero else spare // 2
    return _Grid(values[0] + (first - below / parts) * step, step / parts)


def _write_on_levels(conv: Product, grids: list[_Grid], writer: ModelWriter) -> str:
    """Write the conv anew, and give the name of its input."""
    starts, steps = np.array(grids).T
    rank = conv.kernel.ndim - 2
    x, pads = conv.node.input[0], attributes_of(conv.node).get("pads", [])
    if any(pads):
        x = writer.op("Pad", x, writer.ints([0, 0, *pads[:rank], 0, 0, *pads[rank:]]))
    by_channel = -1, *[1] * rank
    x = writer.op("Mul", x, writer.constant((1 / steps).astype(np.float32).reshape(by_channel)))
    if starts.any():
        shifts = (-starts / steps).astype(np.float32)
        x = writer.op("Add", x, writer.constant(shifts.reshape(by_channel)))
    kernel = conv.matrices * conv.by_column(steps)[:, None]
    bias = conv.bias + (conv.matrices @ conv.by_column(starts)[..., None]).ravel()
    weight = writer.weight(kernel.reshape(conv.kernel.shape), conv.node.input[1])
    node = NodeProto(op_type="Conv", name=conv.node.name, output=conv.node.output)
    node.input.extend([x, weight, writer.weight(bias)])
    node.attribute.extend(each for each in conv.node.attribute if each.name != "pads")
    writer.nodes.append(node)
    return x
