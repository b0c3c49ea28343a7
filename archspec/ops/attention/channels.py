"""The channel rule of `attention`."""

from typing import TYPE_CHECKING, Any

from archspec.ops.attention.plan import AttentionPlan
from archspec.ops.channel_site import Channels, ChannelSite, Kept

if TYPE_CHECKING:
    from archspec.ops.attention.layer import Attention


def attention_channels(op: "Attention", plan: AttentionPlan, site: ChannelSite) -> Channels:
    """Heads go whole, each head of keys and values with the queries' heads that share it. Where
    their number is kept, each loses the same channels instead."""
    sources = site.inputs[: len(plan.sources)]
    if plan.mask is not None:
        site.pin(site.inputs[-1])
    if not plan.project:
        heads = _whole_heads(site.tie_within(plan.kv_heads, *sources), plan, site)
        site.fields = lambda kept: _head_counts(op, plan, len(kept(heads)))
        if plan.sharing == 1:
            return sources[-1]
        return site.repeated(heads, plan.sharing * plan.value_dim)
    keeps_heads = site.keeps_groups(plan.kv_heads, fewest=2)
    if keeps_heads:
        key, value = site.fresh(plan.key_dim), site.fresh(plan.value_dim)
        keys, values = key * plan.kv_heads, value * plan.kv_heads
        if op.rotary:
            site.pin(key)
    else:
        heads = _whole_heads(site.fresh(plan.kv_heads), plan, site)
        keys, values = site.repeated(heads, plan.key_dim), site.repeated(heads, plan.value_dim)
    out = site.fresh(plan.out)
    parts = {"q": _for_each_head(keys, plan, site), "k": keys, "v": values}
    for role, source in zip(plan.roles, sources, strict=True):
        rows = [channel for part in role for channel in parts[part]]
        site.weight(f"{role}.weight", rows, source, reads=1)
        site.weight(f"{role}.bias", rows)
    site.weight("proj.weight", out, _for_each_head(values, plan, site), reads=1)
    site.weight("proj.bias", out)

    def fields(kept: Kept) -> dict[str, Any]:
        count = plan.kv_heads if keeps_heads else len(kept(heads))
        key_dim, value_dim = len(kept(keys)) // count, len(kept(values)) // count
        return {
            **_head_counts(op, plan, count),
            "key_dim": key_dim,
            "value_dim": value_dim,
            "out": len(kept(out)),
            "scale": op.scale if key_dim == plan.key_dim else op.scale or plan.key_dim**-0.5,
        }

    site.fields = fields
    return out


def _head_counts(op: "Attention", plan: AttentionPlan, kv_heads: int) -> dict[str, Any]:
    return {"heads": kv_heads * plan.sharing, "kv_heads": op.kv_heads and kv_heads}


def _for_each_head(shared: Channels, plan: AttentionPlan, site: ChannelSite) -> Channels:
    """The channels of keys or values, once for each of the queries' heads."""
    return [
        channel for head in site.split(shared, plan.kv_heads) for channel in head * plan.sharing
    ]


def _whole_heads(heads: Channels, plan: AttentionPlan, site: ChannelSite) -> Channels:
    site.weight("relative_position_bias_table", None, site.repeated(heads, plan.sharing))
    if plan.mask is not None and len(plan.mask) == 3 and plan.mask[0] > 1:
        site.pin(heads)
    return heads
