"""A model's inputs and outputs as a runtime sees them, whether from a graph or an ONNX file."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import onnx

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph, Node
from archspec.ir.preprocess import Preprocess, Size

CHANNEL_AXIS = "DATA_CHANNEL"
_PICTURE_CHANNELS = range(1, 5)
NO_PREPROCESS = (
    "the model doesn't say how to prepare pictures, so their values run from 0 to 1; "
    "if it was trained otherwise, add `preprocess:` to its spec"
)


class Port(NamedTuple):
    """An input or an output. `shape` is the tensor's after the batch, with None for a free axis.

    An input that is looked up in a table has that table's `index_count`.
    """

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype
    channels_last: bool = False
    index_count: int | None = None

    @property
    def channels(self) -> int | None:
        return self.shape[-1 if self.channels_last else 0] if self.shape else 1

    @property
    def is_map(self) -> bool:
        """It has channels, a height and a width, and more than one position."""
        return len(self.shape) == 3 and self.sides != (1, 1)

    @property
    def is_vector(self) -> bool:
        """It has no positions: it is some numbers a sample, however they are arranged."""
        return is_scores([size or 2 for size in self.shape])

    @property
    def outputs_a_position(self) -> int:
        """A map's channels, or all the numbers of a vector."""
        return prod(filter(None, self.shape)) if self.is_vector else self.channels or 0

    @property
    def takes_frames(self) -> bool:
        """It takes a picture's whole numbers as they are."""
        return self.dtype in (np.uint8, np.uint16)

    @property
    def takes_pictures(self) -> bool:
        return len(self.shape) == 3 and self.channels in _PICTURE_CHANNELS

    @property
    def size(self) -> Size | None:
        """A map's height and width, if they are fixed."""
        height, width = self.sides
        return (height, width) if height and width else None

    @property
    def sides(self) -> tuple[int | None, ...]:
        return self.shape[:-1] if self.channels_last else self.shape[1:]

    def at_any_size(self) -> "Port":
        sides = (None,) * len(self.sides)
        shape = (*sides, self.channels) if self.channels_last else (self.channels, *sides)
        return self._replace(shape=shape)

    def channels_first(self, batch: np.ndarray) -> np.ndarray:
        """A batch as the port has it, with the channels moved behind the batch axis."""
        return np.moveaxis(batch, -1, 1) if self.channels_last else batch

    def as_stored(self, batch: np.ndarray) -> np.ndarray:
        """The inverse of `channels_first`."""
        return np.moveaxis(batch, 1, -1) if self.channels_last else batch

    def fits(self, shape: Sequence[int]) -> bool:
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(own in (None, size) for own, size in pairs)

    def __str__(self) -> str:
        return "×".join("any" if size is None else str(size) for size in self.shape) or "one number"


def is_scores(shape: Sequence[int]) -> bool:
    """Whether a sample of this shape is one number a class, as 10, 10×1×1 and 1×1×10 are."""
    return prod(shape[1:]) == 1 or (len(shape) == 3 and prod(shape[:2]) == 1)


def ports_of(graph: Graph) -> tuple[list[Port], list[Port]]:
    """A graph's inputs, and its outputs in eval mode."""

    def port(name: str, node: Node) -> Port:
        dtype = np.dtype(np.int64 if node.type.dtype == "int" else np.float32)
        counts = (layer.op.index_count for layer in graph.layers if node in layer.inputs)
        index_count = min(filter(None, counts), default=None)
        return Port(name, node.type.stored, dtype, node.type.layout == "channels_last", index_count)

    inputs = [port(node.name, node) for node in graph.inputs]
    return inputs, [port(output.name, output.node) for output in graph.eval_outputs]


def ports_of_onnx(graph: onnx.GraphProto) -> tuple[list[Port], list[Port]]:
    """Where a file doesn't mark the channel axis, a picture's is found by its size, and maps are
    taken to come out as the picture went in."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [_port(value, None) for value in graph.input if value.name not in weights]
    channels_last = any(port.channels_last for port in inputs)
    return inputs, [_port(value, channels_last) for value in graph.output]


def mark_channels(graph: onnx.GraphProto, ports: Sequence[Port]) -> None:
    """Mark the channel axis of each input and output with positions, in ONNX's standard way."""
    for value, port in zip([*graph.input, *graph.output], ports, strict=True):
        if len(port.shape) > 1:
            axis = value.type.tensor_type.shape.dim[-1 if port.channels_last else 1]
            axis.denotation = CHANNEL_AXIS


def _port(value: onnx.ValueInfoProto, channels_last: bool | None) -> Port:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        raise ArchspecError(f"the model's `{value.name}` isn't a tensor, so it can't be run")
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim[1:])
    marks = [axis.denotation for axis in tensor.shape.dim]
    if CHANNEL_AXIS in marks:
        channels_last = marks[-1] == CHANNEL_AXIS
    elif channels_last is None and len(shape) == 3:
        channels_last = shape[0] not in _PICTURE_CHANNELS and shape[-1] in _PICTURE_CHANNELS
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return Port(value.name, shape, dtype, bool(channels_last))


def preprocess_for(
    stated: Preprocess | None, inputs: Sequence[Port], outputs: Sequence[Port]
) -> Preprocess | None:
    """How pictures are prepared for a model, or None if it takes none.

    A model that gives a map sees the whole picture, unless it says otherwise.
    """
    if not inputs[0].takes_pictures:
        return None
    preprocess, size = stated or Preprocess(), inputs[0].size
    if misfit := preprocess.misfit(inputs[0].channels or 0):
        raise ArchspecError(f"the model's `preprocess` doesn't suit it: {misfit[1]}")
    return preprocess.at(size, keep_whole=outputs[0].is_map) if size else preprocess
