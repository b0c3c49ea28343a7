"""The pass that runs convs as Winograd tiles, wherever that should be faster. ONNX to ONNX.

    Conv → Relu → Conv → Softmax

    Transpose → Gather → tile conv → Relu → Gather → tile conv → Gather → Transpose → Softmax

A `Gather` cuts a map into tiles, and `TileConv` turns those into tiles of the output. Changing
the layout costs as much as a narrow conv gains, so the layers between such convs follow them into
`Rows` where they can.
"""

from collections.abc import Callable, Mapping
from math import ceil, prod

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from archspec.backends.onnx.passes.rows import PADDING, Rows, RowWriter, in_order, windows
from archspec.backends.onnx.passes.tile_conv import TileConv
from archspec.backends.onnx.passes.tiling import Axis, ConvShape, Costs, axes_of
from archspec.backends.onnx.passes.winograd import transforms
from archspec.backends.onnx.passes.writer import WeightedModel, attributes_of

_ELEMENTWISE = (
    *("Add", "Sub", "Mul", "Div", "Clip", "Relu", "LeakyRelu", "Elu", "Erf", "Gelu", "Mish"),
    *("Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Tanh"),
)
_MOST_SPARE = 0.08
"""The share of spare rows beyond which a matrix product first drops them."""
_BAND_SIZE = 1.5
"""A band's transformed values for each thread, as a multiple of the transformed weights. Smaller
bands stay in the cache between the steps, and each band fetches the weights again."""
_MOST_BANDS = 32


def tile_convs(model: WeightedModel, batch: int, costs: Costs) -> WeightedModel | None:
    """The same function, arranged for about this batch size. None if no conv would gain.

    The result takes any batch, but only the sizes that the model's `value_info` gives.
    """
    return _Tiler(model, batch, costs).run()


class _Tiler:
    """Each rule gives a node's result as rows, or None to leave the node as it is."""

    def __init__(self, model: WeightedModel, batch: int, costs: Costs) -> None:
        graph = model.structure.graph
        self._model, self._batch, self._costs = model, batch, costs
        self._writer = RowWriter(model)
        self._constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self._shapes = self._writer.shapes
        self._rows: dict[str, Rows] = {}
        self._only_in_rows: set[str] = set()
        self._rules: dict[str, Callable[[NodeProto], Rows | None]] = {
            "Conv": self._conv,
            "ConvTranspose": self._conv_transpose,
            "MaxPool": self._max_pool,
            "Slice": self._crop,
            "Concat": self._concat,
        } | dict.fromkeys(_ELEMENTWISE, self._elementwise)

    def run(self) -> WeightedModel | None:
        old, writer = self._model.structure, self._writer
        for node in old.graph.node:
            rule, result = self._rules.get(node.op_type), node.output[0]
            fits = len(node.output) == 1 and len(self._shapes.get(result, ())) > 1
            if rule and fits and (rows := rule(node)):
                self._rows[result] = rows
                self._only_in_rows.add(result)
            else:
                self._restore(*node.input)
                writer.nodes.append(node)
        if not self._rows:
            return None
        self._restore(*(output.name for output in old.graph.output))
        return writer.finish()

    def _restore(self, *values: str) -> None:
        for value in values:
            if value in self._only_in_rows:
                self._only_in_rows.remove(value)
                self._writer.to_map(self._rows[value], value)

    def _as_rows(self, value: str) -> Rows:
        if value not in self._rows:
            self._rows[value] = self._writer.to_rows(value)
        return self._rows[value]

    def _conv(self, node: NodeProto) -> Rows | None:
        if not self._writer.is_dense_conv(node):
            return None
        x, kernel = node.input[0], self._model.weights[node.input[1]]
        axes = axes_of(node, self._shapes[node.output[0]][1:])
        shape = ConvShape(self._batch, kernel.shape[1], len(kernel), axes)
        if not (tile := shape.best_tile(self._costs)):
            return None
        change = self._costs.layout_change * self._batch * prod(self._shapes[x])
        tiled_cost = shape.cost(tile, self._costs) + (0 if x in self._rows else change)
        direct_cost = shape.direct_cost + (change if x in self._only_in_rows else 0)
        if tiled_cost >= direct_cost:
            return None
        if all(axis.taps == 1 for axis in axes):
            return self._biased(self._pointwise(self._as_rows(x), kernel, axes), node)
        return self._winograd(self._as_rows(x), node, axes, tile)

    def _pointwise(self, x: Rows, kernel: np.ndarray, axes: list[Axis]) -> Rows:
        writer, size = self._writer, [axis.outputs for axis in axes]
        x = x._replace(where=windows(x.where, [axis.reads(1) for axis in axes]).reshape(size))
        if x.spare_share > _MOST_SPARE or (x.where == PADDING).any():
            x = writer.compacted(x)
        matrix = writer.weight(kernel.reshape(len(kernel), -1).T)
        bands = tuple(writer.op("MatMul", band, matrix) for band in x.bands)
        return x._replace(bands=bands, channels=len(kernel))

    def _winograd(self, x: Rows, conv: NodeProto, axes: list[Axis], tile: tuple[int, ...]) -> Rows:
        kernel, *bias = (self._model.weights[name] for name in conv.input[1:])
        matrices = transforms(tile, [axis.taps for axis in axes], [axis.stride for axis in axes])
        tile_conv = TileConv(self._writer, matrices, kernel, bias[0] if bias else None)
        size = [axis.outputs for axis in axes]
        reads = windows(x.where, list(map(Axis.reads, axes, tile))).T
        writes = windows(np.arange(prod(size)).reshape(size), list(map(Axis.writes, axes, tile))).T
        tiles_like_weights = len(kernel) * x.channels / (len(kernel) + x.channels)
        band_tiles = _BAND_SIZE * self._costs.threads * tiles_like_weights
        band_count = min(ceil(len(reads) * self._batch / band_tiles), _MOST_BANDS, len(reads))
        parts = np.array_split(reads, band_count)
        return Rows(
            tuple(tile_conv.write(self._writer.gather(x, part), len(part)) for part in parts),
            tuple(len(part) * prod(tile) for part in parts),
            len(kernel),
            _rows_of(writes.ravel(), size),
        )

    def _conv_transpose(self, node: NodeProto) -> Rows | None:
        """Where windows neither overlap nor leave gaps, each tap is one matrix product."""
        if node.input[0] not in self._only_in_rows or not self._writer.is_dense_conv(node):
            return None
        writer, (channels, *size) = self._writer, self._shapes[node.output[0]]
        axes = axes_of(node, self._shapes[node.input[0]][1:])
        tiling = [Axis(axis.outputs, axis.stride, axis.stride, 1, 0) for axis in axes]
        if axes != tiling or size != [axis.outputs * axis.taps for axis in axes]:
            return None
        x, kernel = writer.compacted(self._rows[node.input[0]]), self._model.weights[node.input[1]]
        taps = np.moveaxis(kernel.reshape(x.channels, channels, -1), 2, 0)
        bands = tuple(writer.op("MatMul", x.bands[0], writer.weight(tap)) for tap in taps)
        writes = windows(np.arange(prod(size)).reshape(size), [axis.reads(1) for axis in axes])
        lengths = x.lengths * len(bands)
        return self._biased(Rows(bands, lengths, channels, _rows_of(writes.ravel(), size)), node)

    def _biased(self, x: Rows, conv: NodeProto) -> Rows:
        for bias in conv.input[2:]:
            x = x._replace(bands=tuple(self._writer.op("Add", band, bias) for band in x.bands))
        return x

    def _max_pool(self, node: NodeProto) -> Rows | None:
        if node.input[0] not in self._only_in_rows or "auto_pad" in attributes_of(node):
            return None
        writer, x = self._writer, self._rows[node.input[0]]
        size = self._shapes[node.output[0]][1:]
        reads = windows(x.where, [axis.reads(1) for axis in axes_of(node, size)])
        if reads.size > 2 * x.where.size:  # Windows that overlap are cheaper as they were.
            return None
        reads = np.where(reads == PADDING, reads.max(0), reads)  # Seeing a value twice is harmless.
        largest = writer.op("Max", *(writer.gather(x, tap) for tap in reads))
        return in_order(largest, x.channels, size)

    def _crop(self, node: NodeProto) -> Rows | None:
        x, *bounds = node.input
        if x not in self._rows or len(bounds) < 3 or not self._constants.keys() >= set(bounds):
            return None
        starts, ends, axes, *steps = (self._constants[name].tolist() for name in bounds)
        if min(axes) < 2:
            return None
        where = self._rows[x].where
        for axis, *limits in zip(axes, starts, ends, *steps, strict=True):
            where = where[(slice(None),) * (axis - 2) + (slice(*limits),)]
        return self._rows[x]._replace(where=where)

    def _concat(self, node: NodeProto) -> Rows | None:
        maps = list(node.input)
        if attributes_of(node)["axis"] != 1 or not self._only_in_rows.issuperset(maps):
            return None
        operands = {name: self._rows[name] for name in maps}
        joined = helper.make_node("Concat", maps, node.output, axis=2)
        return self._by_band(joined, operands, min(operands.values(), key=lambda x: x.spare_share))

    def _elementwise(self, node: NodeProto) -> Rows | None:
        numbers = {name for name, values in self._constants.items() if not values.ndim} | {""}
        maps = [name for name in node.input if name not in numbers]
        leaders = [self._rows[name] for name in maps if name in self._only_in_rows]
        if not leaders or {self._shapes.get(name) for name in maps} != {
            self._shapes[node.output[0]]
        }:
            return None
        return self._by_band(node, {name: self._as_rows(name) for name in maps}, leaders[0])

    def _by_band(self, node: NodeProto, operands: Mapping[str, Rows], pattern: Rows) -> Rows:
        """A node that treats all positions alike, with its operands made to lie as `pattern`."""
        aligned = {name: self._writer.aligned(x, pattern).bands for name, x in operands.items()}
        bands = tuple(
            self._writer.like(node, *(aligned[x][band] if x in aligned else x for x in node.input))
            for band in range(len(pattern.bands))
        )
        return pattern._replace(bands=bands, channels=self._shapes[node.output[0]][0])


def _rows_of(positions: np.ndarray, size: list[int]) -> np.ndarray:
    """The row of each position, from the position in each row. Spare rows have `PADDING`."""
    where = np.empty(prod(size) + 1, np.int64)
    where[positions] = np.arange(len(positions))
    return where[:-1].reshape(size)
