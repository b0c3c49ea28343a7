"""The `attention` layer: its fields, shapes, weights and cost."""

from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field

from archspec.ops.attention.plan import AttentionPlan
from archspec.ops.base import Draw, Op, Reach, Weight
from archspec.ops.fields import Count, Expects, Holds, Natural, PerAxis, Positive, Probability
from archspec.ops.initial import BiasInit, Init, kernel_weights
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.shapes import (
    Fault,
    Free,
    Shape,
    compact,
    per_axis,
    require_divisible,
    show,
    spatial_rank,
)
from archspec.ops.torch_site import Module, TorchSite
from archspec.ops.types import Layout, Type

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


class Attention(Op):
    """Multi-head attention among the positions of a sequence or a map, whose shape it keeps.

    With two values in `from`, the first asks and the second answers. With three they are the
    queries, the keys and the values. Its linear layers are `qkv`; or `q` and `kv`; or `q`, `k` and
    `v`; and then `proj`. With `window` or `dilation`, zeros pad the input's end to a multiple, and
    take part, as in Swin.
    """

    keyword = "attention"
    family = "attention"
    main_field = "heads"
    exclusive = ("window", "dilation")
    arity = (1, 3)
    storage = "channels_last"
    mixes_tokens = True
    spans_positions = True
    training_fields = ("dropout", "init", "bias_init")

    heads: Count = Field(default=1, description="The number of heads.")
    kv_heads: Count | None = Field(
        default=None,
        description="Fewer heads of keys and values, each shared by neighbouring `heads`, as in "
        "grouped-query attention.",
    )
    key_dim: Count | None = Field(
        default=None, description="A head's width of queries and keys; by default channels / heads."
    )
    value_dim: Count | None = Field(
        default=None, description="A head's width of values; by default `key_dim`."
    )
    out: Count | None = Field(default=None, description="Output channels; by default the input's.")
    window: PerAxis | None = Field(default=None, description="Attend within windows of this size.")
    shift: Annotated[
        bool | Natural | tuple[Natural, ...], Expects("true, a number, or a list with one per axis")
    ] = Field(
        default=False,
        description="Move the windows, by half if `true`, along each axis that has several.",
    )
    dilation: PerAxis | None = Field(
        default=None, description="Attend among positions this far apart, as in MobileViT."
    )
    causal: bool = Field(default=False, description="Attend to no later position.")
    mask: Annotated[str | None, Holds("name")] = Field(
        default=None,
        description="An earlier value, of keys, queries × keys or heads × queries × keys, that is "
        "added to the scores.",
    )
    mask_keeps: bool | None = Field(
        default=None,
        description="The mask is 0 where not to attend, instead; by default if it is of integers.",
    )
    all_masked: Literal["zeros", "mean"] = Field(
        default="zeros",
        description="What a query gets whose scores are all −∞ or masked: zeros, as in PyTorch, or "
        "the mean of the values, as after `masked_fill` with a finite number.",
    )
    relative_bias: Annotated[
        bool | Count | tuple[Count, ...], Expects("true, a size, or a list with one per axis")
    ] = Field(
        default=False,
        description="Learn a score for each offset within this size, by default the window's or "
        "the input's. Larger offsets share the last.",
    )
    rotary: bool | Literal["interleaved"] = Field(
        default=False,
        description="Rotate queries and keys by their positions, pairing a head's halves or "
        "neighbouring channels. The axes of a map share the pairs.",
    )
    rotary_base: Positive = Field(default=10000, description="The longest period, over 2π.")
    scale: Positive | None = Field(
        default=None, description="The factor on the scores; by default `1 / √key_dim`."
    )
    dropout: Probability = Field(default=0, description="Dropout of the attention weights.")
    project: bool = Field(
        default=True, description="Have linear layers. Without, the inputs are used as they are."
    )
    bias: bool = Field(default=True, description="Give queries, keys and values biases.")
    out_bias: bool = Field(default=True, description="Give `proj` a bias.")
    init: Init = "default"
    bias_init: BiasInit = None

    def model_post_init(self, context: object) -> None:
        if self.kv_heads and self.heads % self.kv_heads:
            message = f"`kv_heads` of {self.kv_heads} doesn't divide the {self.heads} `heads`"
            raise Fault("bad-value", message, field="kv_heads")
        if self.shift and not self.window:
            raise Fault("bad-value", "`shift` moves windows, so it needs `window`", field="shift")
        if self.window and self.dilation:
            raise Fault("bad-value", "give `window` or `dilation`, not both", field="dilation")
        if self.causal and self.shift:
            message = "a `causal` layer can't `shift`, which wraps the start around to the end"
            raise Fault("bad-value", message, field="shift")
        for field in "key_dim", "value_dim", "out":
            if getattr(self, field) and not self.project:
                message = f"without `project`, the inputs decide `{field}`; remove it"
                raise Fault("bad-value", message, field=field)

    # Types

    def bound(self, inputs: Sequence[Type]) -> Self:
        filled: dict[str, Any] = {}
        if self.relative_bias is True and not self.window:
            filled["relative_bias"] = compact(self.plan(self.shapes_of(inputs)).table)
        if self.mask and self.mask_keeps is None and inputs[-1].dtype == "int":
            filled["mask_keeps"] = True
        return self.model_copy(update=filled) if filled else self

    def output_type(self, *inputs: Type) -> Type:
        mask = [each._replace(dtype="float") for each in inputs[-1:] if self.mask_keeps]
        return super().output_type(*inputs[: len(inputs) - len(mask)], *mask)

    def shapes_of(self, inputs: Sequence[Type]) -> tuple[Shape, ...]:
        """A mask has no channels, so it is taken as it is stored."""
        shapes = super().shapes_of(inputs)
        return (*shapes[:-1], inputs[-1].stored) if self.mask else shapes

    def operand_layouts(self, inputs: Sequence[Type]) -> tuple[Layout, ...]:
        layouts = super().operand_layouts(inputs)
        return (*layouts[:-1], inputs[-1].layout) if self.mask else layouts

    def plan(self, inputs: Sequence[Shape]) -> AttentionPlan:
        """Its settings for these inputs, with nothing left to defaults."""
        sources = tuple(inputs[:-1] if self.mask else inputs)
        rank, *_ = map(spatial_rank, sources)
        x, values = sources[0], sources[-1]
        if not self.key_dim:
            require_divisible(x[0], self.heads, "channels", f"`heads` of {self.heads}")
        key_dim = self.key_dim or x[0] // self.heads
        kv_heads = self.kv_heads or self.heads
        if not self.project:
            by = f"`{'kv_heads' if self.kv_heads else 'heads'}` of {kv_heads}"
            require_divisible(values[0], kv_heads, "value channels", by)
        value_dim = (self.value_dim or key_dim) if self.project else values[0] // kv_heads
        window = per_axis(self.window or (), rank, "window") if self.window else ()
        dilation = per_axis(self.dilation, rank, "dilation") if self.dilation else ()
        shift = tuple(size // 2 for size in window) if self.shift is True else self.shift or 0
        plan = AttentionPlan(
            sources=sources,
            heads=self.heads,
            kv_heads=kv_heads,
            key_dim=key_dim,
            value_dim=value_dim,
            out=(self.out or x[0]) if self.project else self.heads * value_dim,
            window=window,
            shift=per_axis(shift, rank, "shift"),
            dilation=dilation,
            mask=inputs[-1] if self.mask else None,
            project=self.project,
        )
        if not self.relative_bias:
            return plan
        table = plan.group(x) if self.relative_bias is True else self.relative_bias
        return plan._replace(table=per_axis(table, rank, "relative_bias"))

    def output_shape(self, *inputs: Shape) -> Shape:
        plan = self.plan(inputs)
        x, keys, values = plan.sources[0], plan.keys, plan.sources[-1]
        out = (plan.out, *x[1:])
        if any(shift >= size for shift, size in zip(plan.shift, plan.window, strict=False)):
            raise Fault("bad-value", "`shift` must be less than the window", field="shift")
        if not self.project and keys[0] != plan.widths["k"]:
            message = f"queries and keys must have the same channels, not {x[0]} and {keys[0]}"
            if plan.sharing > 1:
                wanted = plan.widths["k"]
                message = f"with `kv_heads`, the keys must have {wanted} channels, not {keys[0]}"
            raise Fault("shape-mismatch", message, of_channels=True)
        if self.rotary:
            by = f"{2 * plan.rank}, a pair for each axis that `rotary` turns,"
            require_divisible(plan.key_dim, 2 * plan.rank, "channels of a head", by)
        if (self.rotary or self.relative_bias) and len(keys) != len(x):
            message = "relative positions need the same axes in queries and keys"
            raise Fault("shape-mismatch", message)
        if prod(keys[1:]) != prod(values[1:]):
            raise Fault("shape-mismatch", "keys and values differ in their positions", nearest=out)
        if plan.cell and len({source[1:] for source in plan.sources}) > 1:
            message = "with `window` or `dilation`, all inputs must have the same positions"
            raise Fault("shape-mismatch", message, nearest=out)
        self._check_mask(plan, out)
        return out

    def _check_mask(self, plan: AttentionPlan, out: Shape) -> None:
        scores = self.heads, prod(plan.group(plan.sources[0])), prod(plan.group(plan.keys))
        if plan.mask is None:
            return
        axes = zip(reversed(plan.mask), reversed(scores), strict=False)
        if len(plan.mask) > 3 or any(size not in (1, wanted) for size, wanted in axes):
            message = (
                f"a mask of {show(plan.mask)} doesn't fit the scores, which are heads × queries × "
                f"keys, {show(scores)}"
            )
            raise Fault("shape-mismatch", message, nearest=out)

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return False, *free[0][1:]

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        plan, size = self.plan(inputs), inputs[0][axis]
        if not plan.window or size <= plan.window[axis - 1]:
            return Reach.whole(size)
        window, shift = plan.window[axis - 1], plan.shift[axis - 1]

        def reads(position: int) -> range:
            start = position - (position - shift) % window
            return range(start, start + window)

        return Reach(reads, window, window)

    def seen(self, count: int) -> range:
        return range(1)

    # Weights and cost

    def has_bias(self, projection: str) -> bool:
        return self.out_bias if projection == "proj" else self.bias

    def weight_rule(self, inputs: Sequence[Shape]) -> tuple[Weight, ...]:
        plan, weights = self.plan(inputs), []
        if plan.table:
            shape: Shape = prod(2 * size - 1 for size in plan.table), self.heads
            weights.append(
                Weight("relative_position_bias_table", shape, Draw("trunc_normal", 0.02))
            )
        for name, shape in plan.projections.items():
            biases = shape[0] if self.has_bias(name) else None
            own = kernel_weights(shape, self.init, biases, self.bias_init)
            weights += [weight._replace(name=f"{name}.{weight.name}") for weight in own]
        return tuple(weights)

    def cost_rule(self, inputs: Sequence[Shape], out: Shape) -> int:
        plan = self.plan(inputs)
        positions = [prod(plan.padded(source)) for source in (*plan.sources, plan.sources[0])]
        matrices = zip(positions, plan.projections.values(), strict=False)
        scores = positions[0] * prod(plan.group(plan.keys)) * self.heads
        return sum(n * prod(shape) for n, shape in matrices) + scores * (
            plan.key_dim + plan.value_dim
        )

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        from archspec.ops.attention.channels import attention_channels

        return attention_channels(self, self.plan(site.shapes), site)

    # Descriptions

    def meaning(self, x: Shape) -> dict[str, Any]:
        plan = self.plan([x, x] if self.mask else [x])
        per_axes = {"window": plan.window, "shift": plan.shift, "dilation": plan.dilation}
        per_axes |= {"relative_bias": plan.table}
        widths = {"key_dim": plan.key_dim, "value_dim": plan.value_dim, "out": plan.out}
        shared = {"kv_heads": plan.kv_heads if plan.sharing > 1 else None}
        scale = {"scale": float(f"{self.scale or plan.key_dim**-0.5:.6g}")}
        biases = {name: self.project and getattr(self, name) for name in ("bias", "out_bias")}
        masking = {"mask_keeps": bool(self.mask_keeps), "all_masked": self.mask and self.all_masked}
        return super().meaning(x) | per_axes | widths | shared | scale | biases | masking

    def spellings(self, x: Shape) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        shortest = dict.fromkeys(("kv_heads", "key_dim", "value_dim", "out", "scale"))
        for field, short in (shortest | {"shift": True, "relative_bias": True}).items():
            own = getattr(self, field)
            own = compact(own) if isinstance(own, tuple) else own
            is_short = bool(own) and own is not short and (short is None or bool(self.window))
            with suppress(Fault):  # Heads that don't divide the channels need their `key_dim`.
                shorter = self.model_copy(update={field: short})
                if is_short and shorter.meaning(x) == self.meaning(x):
                    found[field] = [short, own]
        tuples = {n: [compact(v)] for n, v in self if isinstance(v, tuple) and n not in found}
        return found | tuples

    def summary(self, x: Shape) -> str:
        rank, parts = len(x) - 1, [f"{self.heads} heads" if self.heads > 1 else "1 head"]
        if self.kv_heads not in (None, self.heads):
            parts.append(f"{self.kv_heads} kv")
        if self.window:
            parts.append(show(per_axis(self.window, rank, "window")))
        if self.shift:
            plan = self.plan([x, x] if self.mask else [x])
            axes = zip(plan.shift, x[1:], plan.window, strict=True)
            if any(shift and size > window for shift, size, window in axes):
                parts.append("shifted")
        if self.dilation:
            parts.append(f"d{show([*dict.fromkeys(per_axis(self.dilation, rank, 'dilation'))])}")
        if self.causal:
            parts.append("causal")
        return " ".join(parts)

    # Lowerings, which `check` needn't load

    def to_torch(self, site: TorchSite) -> Module:
        from archspec.ops.attention.torch_lowering import attention_module

        return attention_module(self, self.plan(site.inputs))

    def to_onnx(self, site: OnnxSite) -> str:
        from archspec.ops.attention.onnx_lowering import attention_nodes

        return attention_nodes(self, self.plan(site.shapes), site)
