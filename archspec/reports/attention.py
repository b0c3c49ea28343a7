"""What the page says of an `attention` layer: its tokens, heads and windows, and its cost."""

from math import prod

from archspec.ir.graph import Node
from archspec.ops.attention.layer import Attention
from archspec.ops.attention.plan import AttentionPlan
from archspec.ops.base import acts_as
from archspec.ops.shapes import Shape, show
from archspec.support.quantities import short

Fact = tuple[str, str]


def attention_facts(node: Node) -> list[Fact]:
    """Names with their values; none for any other layer."""
    if not acts_as(node.op, Attention):
        return []
    plan = node.op.plan(node.input_shapes)
    queries, keys = _count(plan.sources[0][1:]), _count(plan.keys[1:])
    widths = " and ".join(map(str, dict.fromkeys([plan.key_dim, plan.value_dim])))
    return [
        ("Tokens", queries if len(plan.sources) == 1 else f"{queries} ask, {keys} answer"),
        ("Heads", f"{plan.heads}, of {widths} channels"),
        *([("Heads of keys and values", str(plan.kv_heads))] if plan.sharing > 1 else []),
        *_grouping(plan),
        *((name, f"{short(macs)} ({macs / node.macs:.0%})") for name, macs in _costs(plan)),
    ]


def _count(sizes: Shape) -> str:
    return f"{prod(sizes):,} ({show(sizes)})" if sizes[1:] else f"{sizes[0]:,}"


def _grouping(plan: AttentionPlan) -> list[Fact]:
    x = plan.sources[0]
    groups = prod(plan.padded(x)) // prod(plan.group(x))
    if plan.dilation:
        return [("Dilation", f"{show(plan.dilation)}, in {groups:,} groups")]
    if not plan.window:
        return [("Window", "all tokens")]
    axes = zip(plan.shift, x[1:], plan.window, strict=True)
    shift = [by if size > window else 0 for by, size, window in axes]
    return [
        ("Window", f"{show(plan.window)}, {groups:,} in all"),
        ("Shift", show(shift) if any(shift) else "none"),
    ]


def _costs(plan: AttentionPlan) -> list[tuple[str, int]]:
    """The MACs of each step, in their order."""
    positions = [prod(plan.padded(source)) for source in (*plan.sources, plan.sources[0])]
    linear = [
        (f"MACs of {name}", count * prod(shape))
        for count, (name, shape) in zip(positions, plan.projections.items(), strict=False)
    ]
    scores = positions[0] * prod(plan.group(plan.keys)) * plan.heads
    products = [
        ("MACs of scores", scores * plan.key_dim),
        ("MACs of mixing", scores * plan.value_dim),
    ]
    return [*linear[:-1], *products, *linear[-1:]]
