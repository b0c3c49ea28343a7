"""Convolutions, and the operations that can be written as one.

conv2d(pad(x, [1, 1, 1, 1], "reflect"), w)      conv: {padding: 1, pad_mode: reflect}
conv2d(x.flatten(0, 1), w), on a video          conv: {kernel: [1, 3, 3]}
unfold(x, 3)                                    a frozen depthwise conv
"""

from collections.abc import Sequence
from typing import Any

import torch

from archspec.importers.core import traced_sizes
from archspec.importers.core.arranging import BatchFirst
from archspec.importers.core.materialise import materialise, reshape
from archspec.importers.core.terms import Const, Inexpressible, Term
from archspec.importers.core.views import Value, View, plain
from archspec.importers.rules import elementwise
from archspec.importers.rules.axes import split
from archspec.importers.rules.constants import WEIGHTS_FROM_INPUT, as_weight, lifted
from archspec.importers.rules.padding import pad
from archspec.importers.rules.windows import SlidingWindow, has_folded_batch
from archspec.ops.base import acts_as
from archspec.ops.conv import Conv, ConvTranspose
from archspec.ops.linear import Linear
from archspec.ops.merge import Add
from archspec.ops.padding import Pad, PadMode
from archspec.ops.shapes import MAX_AXES, compact

_MOST_EXPERTS = 32
_NO_CHANNELS = "its input lacks the batch or the channels"


def conv(x: Value, filters: Value, bias: Value | None, window: SlidingWindow, groups: int) -> View:
    """A convolution. It takes in a `pad` before it, where its own fields can say the same."""
    x = lifted(x)
    if isinstance(filters, View) and not filters.constant:
        return _conv_of_experts(x, filters, bias, window, groups)
    if x.rank != len(window.kernel) + 2:
        raise Inexpressible(_NO_CHANNELS)
    weights = {"weight": as_weight(filters), "bias": as_weight(bias)}
    if has_folded_batch(x):
        return _conv_of_folded_batch(x, weights["weight"], weights["bias"], window, groups)
    if traced_sizes.follows(window.padding):  # As a `pad`, it may turn out below to be `same`.
        x = pad(x, [(0, 0), (0, 0), *(window.padding or ())])
        window = window._replace(padding=[(0, 0)] * len(window.kernel))
    term = materialise(x)
    mode: PadMode = "zeros"
    if acts_as(term.op, Pad) and not term.op.value:
        padded = window.absorbing(term)
        if padded:
            window, mode, term = padded, term.op.pad_mode, term.inputs[0]
    fields: Any = traced_sizes.fixed(window.fields() | {"groups": groups})
    op = Conv(out=filters.shape[0], bias=bias is not None, pad_mode=mode, **fields)
    return plain(Term(op, [term], weights))


def _conv_of_folded_batch(
    x: View, filters: Any, bias: Const | None, window: SlidingWindow, groups: int
) -> View:
    """A conv on a batch into which the source has folded another axis.

    That axis becomes one more spatial axis. Under a fixed filter, such as a blur, it holds
    channels, and becomes groups that have the same filters.
    """
    batch_first = BatchFirst(x)
    x = batch_first(x)
    if (filters.learned or traced_sizes.follows(x.shape[1])) and x.rank - 1 <= MAX_AXES:
        deeper = filters.holding(filters.tensor.unsqueeze(2))
        result = conv(x.swapped(1, 2), deeper, bias, window.with_leading_axis(), groups)
        return batch_first.restore(result.swapped(1, 2))
    batch, copies = x.shape[:2]
    filters = filters.holding(torch.cat([filters.tensor] * copies))
    if bias:
        bias = bias.holding(bias.tensor.repeat(copies))
    result = conv(reshape(x, (batch, -1, *x.shape[3:])), filters, bias, window, groups * copies)
    return batch_first.restore(reshape(result, (batch, copies, -1, *result.shape[2:])))


def _conv_of_experts(
    x: View, filters: View, bias: Value | None, window: SlidingWindow, groups: int
) -> View:
    """A conv whose filters each sample mixes from a few fixed ones, as in CondConv.

    A conv is linear in its filters, so this is the same mix of those filters' results. The source
    runs the batch as groups of one sample.
    """
    mixing, batch = filters.term, filters.term.batch
    if not acts_as(mixing.op, Linear) or mixing.op.bias or filters.atoms != filters.stored:
        raise Inexpressible(WEIGHTS_FROM_INPUT)
    experts = mixing.weights["weight"].tensor.T
    if len(experts) > _MOST_EXPERTS or groups % batch:
        raise Inexpressible(WEIGHTS_FROM_INPUT)
    x = reshape(x, (batch, -1, *x.shape[2:]))
    per_channel = (batch, -1, *[1] * (x.rank - 2))
    shares = split(reshape(plain(mixing.inputs[0]), per_channel), 1, 1)
    parts = []
    for expert, share in zip(experts, shares, strict=True):
        own = Const(expert.reshape(-1, *filters.shape[1:]), learned=True)
        parts.append(elementwise.multiply(conv(x, own, None, window, groups // batch), share))
    mixed = elementwise.merge(Add, parts) if len(parts) > 1 else parts[0]
    if isinstance(bias, Const):
        raise Inexpressible("its filters depend on the input, but not its bias")
    if bias:
        mixed = elementwise.add(mixed, reshape(bias, per_channel))
    return reshape(mixed, (1, -1, *mixed.shape[2:]))


def conv_transpose(
    x: Value,
    filters: Value,
    bias: Value | None,
    window: SlidingWindow,
    groups: int,
    extra: Sequence[int],
) -> View:
    """A transposed convolution. `extra` is its output padding."""
    x = lifted(x)
    if x.rank != len(window.kernel) + 2:
        raise Inexpressible(_NO_CHANNELS)
    fields = traced_sizes.fixed(window.fields())
    del fields["round"]
    op = ConvTranspose(
        out=filters.shape[1] * groups,
        bias=bias is not None,
        output_padding=compact(traced_sizes.fixed(tuple(extra))),
        groups=groups,
        **fields,
    )
    term = materialise(x)
    return plain(Term(op, [term], {"weight": as_weight(filters), "bias": as_weight(bias)}))


def im2col(x: View, window: SlidingWindow) -> View:
    """Each window's values as channels: a conv whose filters pick one value each."""
    return conv(x, _one_hot_filters(window, x.shape[1]), None, window, x.shape[1])


def col2im(x: View, window: SlidingWindow, size: Sequence[int]) -> View:
    """The reverse of `im2col`, to a map of this size, with the sum where windows overlap."""
    channels, rank = x.shape[1] // traced_sizes.product(window.kernel), len(window.kernel)
    unpadded = window._replace(padding=[(0, 0)] * rank)
    x = conv_transpose(x, _one_hot_filters(window, channels), None, unpadded, channels, [0] * rank)
    amounts = [(0, 0), (0, 0)]
    for (before, _), old, new in zip(window.padding or (), x.shape[2:], size, strict=True):
        amounts.append((-before, before + new - old))
    return pad(x, amounts)


def _one_hot_filters(window: SlidingWindow, channels: int) -> Const:
    count = int(traced_sizes.product(window.kernel))
    return Const(torch.eye(count).repeat(channels, 1).reshape(-1, 1, *window.kernel))
