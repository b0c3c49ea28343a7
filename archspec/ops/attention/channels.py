"""The channel rule of `attention`."""

from typing import TYPE_CHECKING, Any

from archspec.ops.attention.plan import AttentionPlan
from archspec.ops.channel_site import Channels, ChannelSite, Kept

if TYPE_CHECKING:
    from archspec.ops.attention.layer import Attention


def attention_channels(op: "Attention", plan: AttentionPlan, site: ChannelSite) -> Channels:
    """Heads go whole. Where their number is kept, each loses the same channels instead."""
    sources = site.inputs[: len(plan.sources)]
    if plan.mask is not None:
        site.pin(site.inputs[-1])
    if not plan.project:
        heads = _whole_heads(site.tie_within(plan.heads, *sources), plan, site)
        site.fields = lambda kept: {"heads": len(kept(heads))}
        return sources[-1]
    keeps_heads = site.keeps_groups(plan.heads, fewest=2)
    if keeps_heads:
        key, value = site.fresh(plan.key_dim), site.fresh(plan.value_dim)
        keys, values = key * plan.heads, value * plan.heads
        if op.rotary:
            site.pin(key)
    else:
        heads = _whole_heads(site.fresh(plan.heads), plan, site)
        keys, values = site.repeated(heads, plan.key_dim), site.repeated(heads, plan.value_dim)
    out = site.fresh(plan.out)
    for role, source in zip(plan.roles, sources, strict=True):
        rows = [channel for part in role for channel in (values if part == "v" else keys)]
        site.weight(f"{role}.weight", rows, source, reads=1)
        site.weight(f"{role}.bias", rows)
    site.weight("proj.weight", out, values, reads=1)
    site.weight("proj.bias", out)

    def fields(kept: Kept) -> dict[str, Any]:
        count = plan.heads if keeps_heads else len(kept(heads))
        key_dim, value_dim = len(kept(keys)) // count, len(kept(values)) // count
        return {
            "heads": count,
            "key_dim": key_dim,
            "value_dim": value_dim,
            "out": len(kept(out)),
            "scale": op.scale if key_dim == plan.key_dim else op.scale or plan.key_dim**-0.5,
        }

    site.fields = fields
    return out


def _whole_heads(heads: Channels, plan: AttentionPlan, site: ChannelSite) -> Channels:
    site.weight("relative_position_bias_table", None, heads)
    if plan.mask is not None and len(plan.mask) == 3 and plan.mask[0] > 1:
        site.pin(heads)
    return heads
