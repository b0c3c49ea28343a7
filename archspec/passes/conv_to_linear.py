"""Each conv as the linear layer that does the same: a sparse matrix that repeats its weights.

    conv(kernel=[a, b]) on 3 positions  becomes  linear(weight=[[a, b, 0], [0, a, b]]) → reshape

This form shows what local connections and shared weights save.
"""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph, Node
from archspec.ops.capabilities import LinearMap
from archspec.ops.layout import Reshape
from archspec.ops.linear import Linear
from archspec.ops.sequence import ChannelsFirst, ChannelsLast
from archspec.ops.window import Window
from archspec.passes.rewriter import Model, Rewriter, linear_map
from archspec.passes.scaling import bias_of
from archspec.passes.unparametrise import unparametrise
from archspec.support.quantities import size_in_bytes
from archspec.weights.tensors import Tensor

MAX_ENTRIES = 250_000_000
"""The most numbers that the new matrices may hold together."""

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def to_dense(model: Model) -> Model:
    """The model without convs. It computes the same, but only at its present input size."""
    model = unparametrise(model)
    _require_small(model.graph)
    rewriter = Rewriter(model)
    for node in model.graph.layers:
        if not _is_conv(node):
            rewriter.keep(node)
            continue
        x = node.inputs[0].shape
        rows, columns = prod(node.shape), prod(x)
        weights = {
            "weight": Tensor((rows, columns), partial(_matrix, model, node)),
            "bias": Tensor((rows,), partial(_bias, model, node)),
        }
        kept = {field: getattr(node.op, field) for field in ("bias", "init", "bias_init")}
        (source,), is_last = rewriter.inputs_of(node), node.type.layout == "channels_last"
        if is_last:
            source = rewriter.insert(ChannelsFirst(), [source], f"{node.name}_first", node.scope)
        linear = rewriter.replace(node, Linear(out=rows, **kept), [source], weights, variant=x)
        value = rewriter.insert(Reshape(shape=node.shape), [linear], f"{node.name}_map", node.scope)
        if is_last:
            value = rewriter.insert(ChannelsLast(), [value], f"{node.name}_last", node.scope)
        rewriter.values[node] = value
        rewriter.note("turned into a linear layer", node, _savings(node))
        if node.owner and not linear.owner:
            rewriter.note("no longer shared, as the input's size differs", node)
    return rewriter.finish()


def _is_conv(node: Node) -> bool:
    return bool((product := linear_map(node)) and product.windows)


def _conv(node: Node) -> LinearMap:
    product = linear_map(node)
    assert product
    return product


def _entries(node: Node) -> int:
    """The size of a conv's matrix."""
    return prod(node.shape) * prod(node.inputs[0].shape)


def _require_small(graph: Graph) -> None:
    convs = [node for node in graph.layers if _is_conv(node)]
    total = sum({(n.owner or n, n.input_shapes): _entries(n) for n in convs}.values())
    if total > MAX_ENTRIES:
        largest = max(convs, key=_entries)
        raise ArchspecError(
            f"as linear layers, the convs of `{graph.name}` would hold {total:,} weights "
            f"({size_in_bytes(4 * total)}), and the limit is {MAX_ENTRIES:,}; `{largest.path}` "
            f"alone needs {_entries(largest):,}. Try a smaller --input or a smaller network"
        )


def _savings(node: Node) -> str:
    return (
        f"{_entries(node):,} weights; local connections need {_connections(node):,}, "
        f"sharing them {prod(node.tensors[0].shape):,}"
    )


def _connections(node: Node) -> int:
    """How many of the matrix's entries the kernel reaches."""
    reached = [sum(len({*row} - {-1}) for row in axis.T.tolist()) for axis in _taps_by_axis(node)]
    return prod(node.tensors[0].shape[:2]) * prod(reached)


def _taps_by_axis(node: Node) -> list[np.ndarray]:
    """Per axis, taps × window positions: where on the other side each tap falls, or −1.

    A conv's windows belong to its outputs and fall on its input; a transpose's the reverse.
    """
    conv = _conv(node)
    if conv.kind == "conv_transpose":
        axes = zip(conv.windows, node.shape[1:], strict=True)
        return [_tap_positions(w._replace(size=size), w.size, "zeros") for w, size in axes]
    return [_tap_positions(window, window.out, conv.pad_mode) for window in conv.windows]


def _tap_positions(window: Window, count: int, mode: str) -> np.ndarray:
    """Taps × `count` windows: the position that each tap reads, or −1 in zero padding."""
    positions, amounts = np.arange(window.size), (window.before, max(window.after, 0))
    if mode == "zeros":
        padded = np.pad(positions, amounts, constant_values=-1)
    else:
        padded = np.pad(positions, amounts, _NUMPY_MODES[mode])  # type: ignore[call-overload]
    taps, starts = np.arange(0, window.span, window.dilation), np.arange(count) * window.stride
    return np.asarray(padded[np.add.outer(taps, starts)])


def _matrix(model: Model, node: Node) -> np.ndarray:
    """The conv as a matrix of outputs × inputs, filled in one tap of the kernel at a time."""
    x, out = node.inputs[0].shape, node.shape
    groups, reads = _conv(node).groups, _taps_by_axis(node)
    matrix = np.zeros((prod(out), prod(x)), np.float32)
    blocks = matrix.reshape(groups, out[0] // groups, *out[1:], groups, x[0] // groups, *x[1:])
    if _conv(node).kind == "conv_transpose":
        blocks = blocks.transpose(np.roll(range(blocks.ndim), blocks.ndim // 2))
    weight = model.weights_of(node)["weight"].read()
    kernels = weight.reshape(groups, -1, *weight.shape[1:])
    for tap in np.ndindex(weight.shape[2:]):
        falls = [axis[at] for axis, at in zip(reads, tap, strict=True)]
        group, *windows = np.ix_(np.arange(groups), *(np.flatnonzero(f >= 0) for f in falls))
        targets = [fall[window] for fall, window in zip(falls, windows, strict=True)]
        entries: Any = group, slice(None), *windows, group, slice(None), *targets
        blocks[entries] += kernels[..., *tap][group]
    return matrix


def _bias(model: Model, node: Node) -> np.ndarray:
    return np.repeat(bias_of(model, node).astype(np.float32), prod(node.shape[1:]))
