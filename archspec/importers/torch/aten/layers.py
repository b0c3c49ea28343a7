"""PyTorch's norms, dropout, attention and recurrence."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from archspec.importers.core.arranging import apply_layer
from archspec.importers.core.terms import Const, Inexpressible
from archspec.importers.core.views import Value, View
from archspec.importers.rules import attention, axes, elementwise, linear, norms, recurrence
from archspec.importers.rules.constants import lifted
from archspec.importers.rules.elementwise import add, apply, multiply
from archspec.importers.rules.reductions import vector_norm
from archspec.importers.torch.aten.table import Ints, RuleContext, listed, rule
from archspec.ops.activation import Sigmoid, Tanh
from archspec.ops.arithmetic import L2Norm
from archspec.ops.norm import LocalResponseNorm
from archspec.ops.recurrent import Gru, Lstm, Recurrent
from archspec.ops.stochastic import ChannelDropout, DropPath

_FLOAT32_EPS = 2**-23


@rule("batch_norm native_batch_norm", context=True)
def _batch_norm(context: RuleContext, x: Value, *settings: Any) -> View:
    scale, shift, mean, variance, uses_batch, momentum, eps = settings[:7]
    if uses_batch:
        raise Inexpressible("it uses the batch's statistics in eval mode too")
    # The counter takes no part in eval mode, but it is in the `state_dict`.
    counter = context.stored(mean.origin.removesuffix("running_mean") + "num_batches_tracked")
    weights = {"weight": scale, "bias": shift, "running_mean": mean, "running_var": variance}
    weights["num_batches_tracked"] = counter
    is_cumulative = getattr(context.module, "momentum", momentum) is None
    return norms.batch_norm(lifted(x), weights, eps, "cumulative" if is_cumulative else momentum)


@rule("instance_norm", context=True)
def _instance_norm(context: RuleContext, x: View, *settings: Any) -> Any:
    scale, shift, _, _, uses_input, _, eps = settings[:7]
    if not uses_input:
        return _batch_norm(context, x, *settings)
    return norms.rescaled(norms.normalised(x, range(2, x.rank), eps), scale, shift, by_channel=True)


@rule("group_norm")
def _group_norm(x: Value, groups: int, scale: Any, shift: Any, eps: float, *_: Any) -> View:
    return norms.rescaled(norms.group_norm(lifted(x), groups, eps), scale, shift, by_channel=True)


@rule("layer_norm native_layer_norm")
def _layer_norm(x: Value, shape: Ints, scale: Any, shift: Any, eps: float, *_: Any) -> View:
    x = norms.normalised(lifted(x), range(-len(shape), 0), eps)
    return norms.rescaled(x, scale, shift, by_channel=False)


@rule("rms_norm")
def _rms_norm(x: View, shape: Ints, scale: Any, eps: float | None) -> View:
    return norms.rms_norm(x, range(-len(shape), 0), scale, _FLOAT32_EPS if eps is None else eps)


@rule("local_response_norm", python=True)
def _local_response_norm(x: View, size: int, alpha: float, beta: float, k: float) -> View:
    op = LocalResponseNorm(size=size, alpha=alpha, beta=beta, k=k, alpha_over_size=True)
    return apply_layer(op, x)


@rule("normalize", python=True)
def _normalize(x: View, p: float, dim: Any, eps: float, **_: Any) -> View:
    if (p, eps) == (2, 1e-12) and isinstance(dim, int):
        return axes.on_axis(L2Norm, x, dim)
    return elementwise.divide(x, elementwise.clamp(vector_norm(x, p, listed(dim), True), eps))


def _refuse_if_active(p: float, is_active: bool | None) -> None:
    if is_active and p:
        raise Inexpressible("it is random in eval mode too")


@rule("dropout")
def _dropout(x: View, p: float, is_active: bool | None) -> View:
    _refuse_if_active(p, is_active)
    return elementwise.dropout(x, p)


@rule("feature_dropout")
def _channel_dropout(x: View, p: float, is_active: bool | None) -> View:
    _refuse_if_active(p, is_active)
    if not p:
        return x
    if x.batch_axis == 1:  # PyTorch took the input for a single sample.
        return apply(DropPath(p=p), x)
    return axes.over_axis(ChannelDropout(p=p), x, 1)


@rule("alpha_dropout feature_alpha_dropout")
def _alpha_dropout(x: View, p: float, is_active: bool | None) -> View:
    """The language has no layer for it, and it does nothing in eval mode."""
    _refuse_if_active(p, is_active)
    return x


@rule("scaled_dot_product_attention", context=True)
def _attention(
    context: RuleContext, q: Value, k: Value, v: Value, mask: Any, *settings: Any
) -> View:
    rate, causal, scale, groups_heads = settings
    if rate:
        raise Inexpressible("it is random in eval mode too")
    if mask is not None:
        call = context.call
        recorded: Any = call.kwargs["attn_mask"] if "attn_mask" in call.kwargs else call.args[3]
        if recorded.dtype == torch.bool:  # A view doesn't show that.
            mask = attention.blocking(mask, keeps=True)
    if groups_heads:
        copies = [q.shape[-3] // k.shape[-3], 1, 1]
        k, v = (axes.tiled(lifted(x), copies, interleave=True) for x in (k, v))
    return attention.attention(q, k, v, mask, scale, causal, context.dropout)


@rule("lstm gru", context=True)
def _recurrent(context: RuleContext, x: View, start: Any, stored: Any, *settings: Any) -> Any:
    has_biases, layers, rate, _, bidirectional, batch_first = settings
    kind = Lstm if context.call.name == "lstm" else Gru
    op = _recurrent_layer(kind, stored, has_biases, layers, rate, bidirectional)
    y, *states = _recurrence(context, op, x if batch_first else x.swapped(0, 1), start, stored)
    return y.swapped(0, 1) if isinstance(y, View) and not batch_first else y, *states


@rule("padded_recurrence", python=True, context=True)
def _padded_recurrence(
    context: RuleContext, layer: nn.RNNBase, x: View, lengths: Value, start: Any, stored: Any
) -> Any:
    """The recorder's one call for a layer on a packed sequence."""
    kind = Lstm if isinstance(layer, nn.LSTM) else Gru
    settings = layer.bias, layer.num_layers, layer.dropout, layer.bidirectional
    return _recurrence(
        context, _recurrent_layer(kind, stored, *settings), x, start, stored, lengths
    )


@rule("cut_to_longest", python=True)
def _cut_to_longest(steps: View) -> View:
    return steps


def _recurrent_layer(
    kind: type[Recurrent], stored: Any, bias: bool, layers: int, rate: float, bidirectional: bool
) -> Recurrent:
    out, dropout = stored[1].shape[1], float(rate) if layers > 1 else 0
    return kind(out=out, layers=layers, bidirectional=bidirectional, bias=bias, dropout=dropout)


def _recurrence(
    context: RuleContext,
    op: Recurrent,
    x: View,
    start: Any,
    stored: Sequence[Const],
    lengths: Value | None = None,
) -> Any:
    names = [weight.name for weight in op.weights((x.shape[-1], 1))]
    if len(names) != len(stored):
        raise Inexpressible("it has `proj_size`")
    weights = dict(zip(names, stored, strict=True))
    start = start if isinstance(start, tuple | list) else [start]
    return recurrence.recurrent(op, x, weights, start, lengths, context.is_read)


def _cell_projections(x: View, state: Value, weights: Sequence[Any]) -> tuple[View, View]:
    input_weight, state_weight, input_bias, state_bias = weights
    return linear.linear(x, input_weight, input_bias), linear.linear(
        state, state_weight, state_bias
    )


@rule("lstm_cell")
def _lstm_cell(x: View, state: Sequence[Value], *weights: Any) -> tuple[View, View]:
    gates = add(*_cell_projections(x, state[0], weights))
    i, f, g, o = axes.split(gates, -1, gates.shape[-1] // 4)
    i, f, o = (apply(Sigmoid(), gate) for gate in (i, f, o))
    cell = add(multiply(f, state[1]), multiply(i, apply(Tanh(), g)))
    return multiply(o, apply(Tanh(), cell)), cell


@rule("gru_cell")
def _gru_cell(x: View, state: Value, *weights: Any) -> View:
    of_input, of_state = (
        axes.split(gates, -1, state.shape[-1]) for gates in _cell_projections(x, state, weights)
    )
    reset = apply(Sigmoid(), add(of_input[0], of_state[0]))
    update = apply(Sigmoid(), add(of_input[1], of_state[1]))
    new = apply(Tanh(), add(of_input[2], multiply(reset, of_state[2])))
    return add(new, multiply(update, elementwise.subtract(state, new)))
