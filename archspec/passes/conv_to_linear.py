"""Each conv as the linear layer that does the same: a sparse matrix that repeats its weights."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph, Node
from archspec.ops.conv import Conv, Convolution, ConvTranspose, Linear
from archspec.ops.layout import Reshape
from archspec.ops.window import Window
from archspec.passes.rewriter import Model, Rewriter
from archspec.passes.scaling import bias_of
from archspec.support.quantities import size_in_bytes
from archspec.weights.tensors import Tensor

MAX_ENTRIES = 250_000_000
"""The most numbers that the new matrices may hold together."""

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def to_dense(model: Model) -> Model:
    _require_small(model.graph)
    rewriter = Rewriter(model)
    for node in model.graph.layers:
        if not isinstance(conv := node.op, Convolution):
            rewriter.keep(node)
            continue
        rows, columns = prod(node.shape), prod(x := node.inputs[0].shape)
        weights = {
            "weight": Tensor((rows, columns), partial(_matrix, model, node)),
            "bias": Tensor((rows,), partial(_bias, model, node)),
        }
        op = Linear(out=rows, bias=conv.bias, init=conv.init, bias_init=conv.bias_init)
        linear = rewriter.replace(node, op, weights=weights, variant=x)
        reshape = Reshape(shape=node.shape)
        rewriter.values[node] = rewriter.insert(reshape, linear, f"{node.name}_map", node.scope)
        rewriter.note("turned into a linear layer", node, _savings(node))
        if node.owner and not linear.owner:
            rewriter.note("no longer shared, as the input's size differs", node)
    return rewriter.finish()


def _entries(node: Node) -> int:
    return prod(node.shape) * prod(node.inputs[0].shape)


def _require_small(graph: Graph) -> None:
    convs = [node for node in graph.layers if isinstance(node.op, Convolution)]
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
        f"sharing them {prod(node.typing.weights[0].shape):,}"
    )


def _connections(node: Node) -> int:
    """How many of the matrix's entries the kernel reaches."""
    reached = [sum(len({*row} - {-1}) for row in axis.T.tolist()) for axis in _reads(node)]
    return prod(node.typing.weights[0].shape[:2]) * prod(reached)


def _reads(node: Node) -> list[np.ndarray]:
    """Per axis, taps × window positions: where on the other side each tap falls, or −1.

    A conv's windows belong to its outputs and fall on its input; a transpose's the reverse.
    """
    op, x = node.op, node.inputs[0].shape
    if isinstance(op, ConvTranspose):
        axes = zip(op.windows(x), node.shape[1:], strict=True)
        return [_falls(w._replace(size=size), w.size, "zeros") for w, size in axes]
    assert isinstance(op, Conv)
    return [_falls(window, window.out, op.pad_mode) for window in op.geometry.windows(x)]


def _falls(window: Window, count: int, mode: str) -> np.ndarray:
    positions, amounts = np.arange(window.size), (window.before, max(window.after, 0))
    if mode == "zeros":
        padded = np.pad(positions, amounts, constant_values=-1)
    else:
        padded = np.pad(positions, amounts, _NUMPY_MODES[mode])  # type: ignore[call-overload]
    taps, starts = np.arange(0, window.span, window.dilation), np.arange(count) * window.stride
    return np.asarray(padded[np.add.outer(taps, starts)])


def _matrix(model: Model, node: Node) -> np.ndarray:
    assert isinstance(node.op, Convolution)
    x, out = node.inputs[0].shape, node.shape
    groups, reads = node.op.group_count(x[0]), _reads(node)
    matrix = np.zeros((prod(out), prod(x)), np.float32)
    blocks = matrix.reshape(groups, out[0] // groups, *out[1:], groups, x[0] // groups, *x[1:])
    if isinstance(node.op, ConvTranspose):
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
