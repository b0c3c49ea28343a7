"""Norms, dropout, attention and recurrence."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from archspec.importers.core.terms import Const, Inexpressible
from archspec.importers.core.views import Value, View
from archspec.importers.rules import attention, axes, elementwise, linear, norms, recurrence
from archspec.importers.rules.constants import known, lifted
from archspec.importers.rules.elementwise import add, apply, multiply
from archspec.importers.rules.reductions import vector_norm
from archspec.importers.rules.windows import layer
from archspec.importers.torch.aten.table import Ints, RuleContext, listed, rule, rules
from archspec.ops.activation import Sigmoid, Tanh
from archspec.ops.arithmetic import L2Norm
from archspec.ops.norm import LocalResponseNorm
from archspec.ops.stochastic import ChannelDropout, DropPath

_FLOAT32_EPS = 2**-23


@rule("batch_norm native_batch_norm", site=True)
def _batch_norm(site: RuleContext, x: Value, *settings: Any) -> View:
    scale, shift, mean, variance, uses_batch, momentum, eps = settings[:7]
    if uses_batch:
        raise Inexpressible("it uses the batch's statistics in eval mode too")
    # The counter takes no part in eval mode, but it is in the `state_dict`.
    counter = site.stored(mean.origin.removesuffix("running_mean") + "num_batches_tracked")
    weights = {"weight": scale, "bias": shift, "running_mean": mean, "running_var": variance}
    weights["num_batches_tracked"] = counter
    is_cumulative = getattr(site.module, "momentum", momentum) is None
    return norms.batch_norm(lifted(x), weights, eps, "cumulative" if is_cumulative else momentum)


@rule("instance_norm", site=True)
def _instance_norm(site: RuleContext, x: View, *settings: Any) -> Any:
    scale, shift, _, _, uses_input, _, eps = settings[:7]
    if not uses_input:
        return _batch_norm(site, x, *settings)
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
    return layer(LocalResponseNorm(size=size, alpha=alpha, beta=beta, k=k, alpha_over_size=True), x)


@rule("normalize", python=True)
def _normalize(x: View, p: float, dim: Any, eps: float, **_: Any) -> View:
    if (p, eps) == (2, 1e-12) and isinstance(dim, int):
        return axes.over_axis(L2Norm(), x, dim)
    return elementwise.divide(x, elementwise.clamp(vector_norm(x, p, listed(dim), True), eps))


def _dropout(of_channels: bool | None, x: View, p: float, is_active: bool | None) -> View:
    """Alpha dropout, which has no layer, is neither of values nor of channels."""
    if is_active and p:
        raise Inexpressible("it is random in eval mode too")
    if of_channels is None or not p:
        return x
    if of_channels and x.batch_axis == 1:  # PyTorch took the input for a single sample.
        return apply(DropPath(p=p), x)
    return axes.over_axis(ChannelDropout(p=p), x, 1) if of_channels else elementwise.dropout(x, p)


@rule("scaled_dot_product_attention", site=True)
def _attention(site: RuleContext, q: Value, k: Value, v: Value, mask: Any, *settings: Any) -> View:
    rate, causal, scale, groups_heads = settings
    if rate:
        raise Inexpressible("it is random in eval mode too")
    given: Any = site.call.kwargs.get("attn_mask", [*site.call.args, None][3])
    if mask is not None and given.dtype == torch.bool:
        mask = attention.blocking(mask, keeps=True)
    if groups_heads:
        copies = [q.shape[-3] // k.shape[-3], 1, 1]
        k, v = (axes.tiled(lifted(x), copies, interleave=True) for x in (k, v))
    return attention.attention(q, k, v, mask, scale, causal, site.dropout)


def _recurrent(kind: Any, x: View, start: Any, stored: Sequence[Const], *settings: Any) -> Any:
    has_biases, layers, rate, _, bidirectional, batch_first = settings
    starts = start if isinstance(start, tuple | list) else [start]
    if any(not (state := known(each)) or state.learned or state.tensor.any() for each in starts):
        raise Inexpressible("its first state isn't zeros")
    kinds = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * has_biases]
    directions = ["", "_reverse"][: 1 + bidirectional]
    names = [f"{name}_l{i}{way}" for i in range(layers) for way in directions for name in kinds]
    if len(names) != len(stored):
        raise Inexpressible("it has `proj_size`")
    weights, hidden = dict(zip(names, stored, strict=True)), stored[1].shape[1]
    x = x if batch_first else x.swapped(0, 1)
    y, states = recurrence.recurrent(kind, x, weights, hidden, layers, bidirectional, rate)
    return y if batch_first else y.swapped(0, 1), states, Inexpressible("it reads an LSTM's cells")


@rule("lstm_cell")
def _lstm_cell(x: View, state: Sequence[Value], *weights: Any) -> tuple[View, View]:
    gates = add(linear.linear(x, *weights[::2]), linear.linear(state[0], *weights[1::2]))
    i, f, g, o = axes.split(gates, -1, gates.shape[-1] // 4)
    i, f, o = (apply(Sigmoid(), gate) for gate in (i, f, o))
    cell = add(multiply(f, state[1]), multiply(i, apply(Tanh(), g)))
    return multiply(o, apply(Tanh(), cell)), cell


@rule("gru_cell")
def _gru_cell(x: View, state: Value, *weights: Any) -> View:
    both = linear.linear(x, *weights[::2]), linear.linear(state, *weights[1::2])
    ours, theirs = (axes.split(each, -1, state.shape[-1]) for each in both)
    reset, update = (apply(Sigmoid(), add(ours[gate], theirs[gate])) for gate in (0, 1))
    new = apply(Tanh(), add(ours[2], multiply(reset, theirs[2])))
    return add(new, multiply(update, elementwise.subtract(state, new)))


rules(
    {
        "alpha_dropout feature_alpha_dropout": partial(_dropout, None),
        "dropout": partial(_dropout, False),
        "feature_dropout": partial(_dropout, True),
        "gru": partial(_recurrent, "gru"),
        "lstm": partial(_recurrent, "lstm"),
    }
)
