"""Normalisation layers."""

from collections.abc import Mapping
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from archspec.ops.base import Op, Weight
from archspec.ops.fields import Count, NonNegative, Positive, Probability
from archspec.ops.initial import ONE, ZERO, NormInit, initialised, weight_draw
from archspec.ops.onnx_floats import Floats
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.padding import onnx_pad
from archspec.ops.shapes import Fault, Shape, require_divisible, show, spatial_rank
from archspec.ops.torch_site import Helper, Module, TorchSite, Unless
from archspec.ops.window import split

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


Affine = Annotated[bool, Field(description="Learn a scale and a shift for each channel.")]


class Norm(Op):
    """`(x − mean) / √(variance + eps)`, then a learned scale and shift."""

    family = "norm"

    eps: Positive = Field(default=1e-5, description="Added to the variance.")
    affine: Affine = True
    bias: bool = Field(default=True, description="Learn the shift too, and not only the scale.")

    @property
    def has_bias(self) -> bool:
        return self.affine and self.bias

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        learned = Weight("weight", x[:1], ONE), Weight("bias", x[:1], ZERO)
        return learned[: self.affine + self.has_bias]

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | {"bias": self.has_bias}

    def _finished(self, layer: Module) -> Module:
        return Module(_WITHOUT_BIAS, {"norm": layer}) if self.affine and not self.bias else layer

    def _onnx_scale_and_shift(self, site: OnnxSite) -> list[str]:
        learned = [site.weight(name) for name in ("weight", "bias")[: self.affine + self.has_bias]]
        return learned + _neutral(site, site.shape[0])[len(learned) :]

    def _onnx_rescale(self, site: OnnxSite, x: str) -> str:
        if self.affine:
            x = site.op("Mul", x, site.channel_weight("weight"))
        return site.op("Add", x, site.channel_weight("bias")) if self.has_bias else x


def _neutral(site: OnnxSite, count: int) -> list[str]:
    return [site.constant([value] * count, (count,)) for value in (1, 0)]


_WITHOUT_BIAS = Helper("""
    def without_bias(norm: nn.Module) -> nn.Module:
        norm.bias = None
        return norm
""")
_FROZEN_BATCH_NORM = Helper('''
    class FrozenBatchNorm(nn.Module):
        """Keeps its statistics in training. `SyncBatchNorm` doesn't convert it."""

        def __init__(self, channels: int, eps: float = 1e-5, affine: bool = True) -> None:
            super().__init__()
            self.eps = eps
            self.weight = nn.Parameter(torch.ones(channels)) if affine else None
            self.bias = nn.Parameter(torch.zeros(channels)) if affine else None
            self.register_buffer("running_mean", torch.zeros(channels))
            self.register_buffer("running_var", torch.ones(channels))
            self.register_buffer("num_batches_tracked", torch.tensor(0))

        def forward(self, x: Tensor) -> Tensor:
            statistics = self.running_mean, self.running_var
            return F.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)
''')


class BatchNorm(Norm):
    """Normalises each channel over the batch in training, and by running statistics in eval."""

    keyword = "batchnorm"
    is_affine = True
    training_fields = ("momentum", "init")
    channelwise = True

    momentum: Probability | Literal["cumulative"] = Field(
        default=0.1,
        description="Each batch's share in the running statistics; `cumulative` is equal shares.",
    )
    init: NormInit = "default"

    def model_post_init(self, context: object) -> None:
        if self.init != "default" and not self.affine:
            message = "`init` is set but with `affine: false` there is no scale to start"
            raise Fault("bad-value", message, field="init")

    def output_shape(self, *inputs: Shape) -> Shape:
        if len(inputs[0]) > 1:
            spatial_rank(inputs[0])
        return inputs[0]

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        scale = Weight("weight", x[:1], weight_draw(self.init, ONE))
        return (
            *(scale, Weight("bias", x[:1], ZERO))[: self.affine + self.has_bias],
            Weight("running_mean", x[:1], ZERO, "statistic"),
            Weight("running_var", x[:1], ONE, "statistic"),
            Weight("num_batches_tracked", (), ZERO, "counter"),
        )

    def scale_and_shift(self, weights: Mapping[str, Any]) -> tuple[Any, Any]:
        scale = weights.get("weight", 1) / (weights["running_var"] + self.eps) ** 0.5
        return scale, weights.get("bias", 0) - weights["running_mean"] * scale

    def cancels_bias(self, x: Shape) -> bool:
        return True

    def to_torch(self, site: TorchSite) -> Module:
        rank, momentum = max(site.rank, 1), None if self.momentum == "cumulative" else self.momentum
        layer = Module(
            _FROZEN_BATCH_NORM if site.frozen else f"nn.BatchNorm{rank}d",
            {"channels": site.channels},
            eps=Unless(self.eps, 1e-5),
            momentum=Unless(0.1 if site.frozen else momentum, 0.1),
            affine=Unless(self.affine, True),
        )
        return initialised(self._finished(layer), self.init)

    def to_onnx(self, site: OnnxSite) -> str:
        statistics = site.weight("running_mean"), site.weight("running_var")
        weights = *self._onnx_scale_and_shift(site), *statistics
        return site.op("BatchNormalization", site.x, *weights, epsilon=float(self.eps))


class GroupNorm(Norm):
    """Normalises each group of channels, over its channels and all positions, in each sample."""

    keyword = "groupnorm"
    spans_positions = True
    main_field = "groups"

    groups: Count = Field(description="The number of groups.")

    def output_shape(self, *inputs: Shape) -> Shape:
        require_divisible(inputs[0][0], self.groups, "channels", f"`groups` of {self.groups}")
        _require_several(inputs[0], prod(inputs[0]) // self.groups, "group")
        return inputs[0]

    def cancels_bias(self, x: Shape) -> bool:
        return self.groups == x[0]

    def fixed_mean_axes(self, x: Shape) -> tuple[int, ...]:
        return tuple(range(1, len(x))) if self.groups == x[0] else ()

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        if site.keeps_groups(self.groups):
            site.tie_across(site.x, self.groups)
            return site.normalised()
        out, whole = site.channelwise(), site.tie_within(self.groups, site.x)
        site.fields = lambda kept: {"groups": len(kept(whole))}
        return out

    def to_torch(self, site: TorchSite) -> Module:
        layer = Module(
            "nn.GroupNorm",
            {"groups": self.groups, "channels": site.channels},
            eps=Unless(self.eps, 1e-5),
            affine=Unless(self.affine, True),
        )
        return self._finished(layer)

    def to_onnx(self, site: OnnxSite) -> str:
        x = site.reshape(site.x, [self.groups, -1])
        neutral = _neutral(site, self.groups)
        x = site.op("InstanceNormalization", x, *neutral, epsilon=float(self.eps))
        return self._onnx_rescale(site, site.reshape(x, [site.shape[0], *site.extents()]))


class InstanceNorm(Norm):
    """Normalises each channel of each sample over its positions."""

    keyword = "instancenorm"
    spans_positions = True
    channelwise = True

    affine: Affine = False

    def output_shape(self, *inputs: Shape) -> Shape:
        spatial_rank(inputs[0])
        _require_several(inputs[0], prod(inputs[0][1:]), "channel")
        return inputs[0]

    def cancels_bias(self, x: Shape) -> bool:
        return True

    def fixed_mean_axes(self, x: Shape) -> tuple[int, ...]:
        return tuple(range(1, len(x)))

    def to_torch(self, site: TorchSite) -> Module:
        layer = Module(
            f"nn.InstanceNorm{site.rank}d",
            {"channels": site.channels},
            eps=Unless(self.eps, 1e-5),
            affine=Unless(self.affine, False),
        )
        return self._finished(layer)

    def to_onnx(self, site: OnnxSite) -> str:
        weights = self._onnx_scale_and_shift(site)
        return site.op("InstanceNormalization", site.x, *weights, epsilon=float(self.eps))


def _require_several(x: Shape, count: int, unit: str) -> None:
    if count == 1:
        message = f"each {unit} of a {show(x)} input is a single value, which has no variance"
        raise Fault("shape-mismatch", message, nearest=x if len(x) > 1 else None)


class LayerNorm(Norm):
    """Normalises the channels at each position."""

    keyword = "layernorm"
    storage = "either"

    def ignores_input(self, x: Shape) -> bool:
        return x[0] == 1

    def fixed_mean_axes(self, x: Shape) -> tuple[int, ...]:
        return () if self.affine else (0,)

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.normalised()

    def to_torch(self, site: TorchSite) -> Module:
        return Module(
            _over_channels("LayerNorm", site),
            {"channels": site.channels},
            eps=Unless(self.eps, 1e-5),
            elementwise_affine=Unless(self.affine, True),
            bias=Unless(self.bias, True),
        )

    def to_onnx(self, site: OnnxSite) -> str:
        if site.opset < 17:
            centred = site.op("Sub", site.x, site.reduce("Mean", site.x, [0]))
            variance = site.reduce("Mean", site.op("Mul", centred, centred), [0])
            deviation = site.op("Sqrt", site.op("Add", variance, site.number(self.eps)))
            return self._onnx_rescale(site, site.op("Div", centred, deviation))
        moves = site.rank and not site.channels_last
        x = site.transpose(site.x, [*range(1, site.rank + 1), 0]) if moves else site.x
        weights = self._onnx_scale_and_shift(site)
        x = site.op("LayerNormalization", x, *weights, axis=-1, epsilon=float(self.eps))
        return site.transpose(x, [site.rank, *range(site.rank)]) if moves else x


def _over_channels(norm: str, site: TorchSite) -> str | Helper:
    """One of PyTorch's norms of the last axis, made to work on the channels."""
    if site.channels_last or not site.rank:
        return f"nn.{norm}"
    return Helper(f"""
        class Channel{norm}(nn.{norm}):
            def forward(self, x: Tensor) -> Tensor:
                return super().forward(x.movedim(1, -1)).movedim(-1, 1)
    """)


class RmsNorm(Op):
    """Divides the channels at each position by their root mean square."""

    keyword = "rmsnorm"
    family = "norm"
    storage = "either"

    eps: Positive = Field(default=1e-6, description="Added to the mean square.")
    affine: bool = Field(default=True, description="Learn a scale for each channel.")

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        return (Weight("weight", x[:1], ONE),) if self.affine else ()

    def keeps_only_sign(self, x: Shape) -> bool:
        return x[:1] == (1,)

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.normalised()

    def to_torch(self, site: TorchSite) -> Module:
        return Module(
            _over_channels("RMSNorm", site),
            {"channels": site.channels},
            eps=self.eps,
            elementwise_affine=Unless(self.affine, True),
        )

    def to_onnx(self, site: OnnxSite) -> str:
        x = Floats(site, site.widened(site.x))
        power = Floats(site, site.reduce("Mean", (x * x).value, [0]))
        scaled = (x / (power + self.eps).apply("Sqrt")).as_real()
        return site.op("Mul", scaled, site.channel_weight("weight")) if self.affine else scaled


class GlobalResponseNorm(Op):
    """ConvNeXt V2's `x + weight · x · n + bias`.

    `n` is each channel's length over all positions, divided by the mean of those lengths.
    """

    keyword = "grn"
    family = "norm"
    storage = "either"
    spans_positions = True

    eps: Positive = Field(default=1e-6, description="Added to the mean length.")

    def output_shape(self, *inputs: Shape) -> Shape:
        spatial_rank(inputs[0])
        return inputs[0]

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        return Weight("weight", x[:1], ZERO), Weight("bias", x[:1], ZERO)

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.normalised()

    def to_torch(self, site: TorchSite) -> Module:
        dims = tuple(site.dim(axis) for axis in range(1, site.rank + 1))
        weight, bias = site.per_channel("self.weight"), site.per_channel("self.bias")
        helper = Helper(f"""
            class {site.class_name("GlobalResponseNorm")}(nn.Module):
                def __init__(self, channels: int, eps: float = 1e-6) -> None:
                    super().__init__()
                    self.eps = eps
                    self.weight = nn.Parameter(torch.zeros(channels))
                    self.bias = nn.Parameter(torch.zeros(channels))

                def forward(self, x: Tensor) -> Tensor:
                    lengths = torch.linalg.vector_norm(x, dim={dims}, keepdim=True)
                    shares = lengths / (lengths.mean({site.dim(0)}, keepdim=True) + self.eps)
                    gain = 1 + {weight} * shares
                    return torch.addcmul({bias}, x, gain)
        """)
        return Module(helper, {"channels": site.channels}, eps=Unless(self.eps, 1e-6))

    def to_onnx(self, site: OnnxSite) -> str:
        lengths = Floats(site, site.reduce("L2", site.widened(site.x), range(1, site.rank + 1)))
        shares = lengths / (Floats(site, site.reduce("Mean", lengths.value, [0])) + self.eps)
        response = site.op("Mul", shares.as_real(), site.channel_weight("weight"))
        scaled = site.op("Mul", site.x, site.op("Add", response, site.number(1)))
        return site.op("Add", scaled, site.channel_weight("bias"))


_WIDE_LRN = Helper('''
    class LocalResponseNorm(nn.LocalResponseNorm):
        """Works in float32 at least, as PyTorch's can't in bfloat16 on the CPU."""

        def forward(self, x: Tensor) -> Tensor:
            wide = x * x.new_ones(1, dtype=torch.float32)
            return super().forward(wide).to(x.dtype)
''')


class LocalResponseNorm(Op):
    """`a / (k + alpha · Σa²)^beta` over `size` neighbouring channels, as in the AlexNet paper."""

    keyword = "lrn"
    family = "norm"
    main_field = "size"

    size: Count = Field(default=5, description="How many channels are summed.")
    alpha: NonNegative = Field(default=1e-4, description="The weight of the sum.")
    beta: NonNegative = Field(default=0.75, description="The exponent.")
    k: Positive = Field(default=2, description="Added to the weighted sum.")
    alpha_over_size: bool = Field(
        default=False, description="Divide `alpha` by `size`, as PyTorch, Caffe and ONNX do."
    )

    def _window(self, channels: int) -> tuple[int, float]:
        """The size, and `alpha` for a mean over it. A wider window would only sum more padding."""
        size = min(self.size, 2 * channels - 1)
        return size, self.alpha * (size / self.size if self.alpha_over_size else size)

    def output_shape(self, *inputs: Shape) -> Shape:
        spatial_rank(inputs[0])
        return inputs[0]

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.normalised()

    def to_torch(self, site: TorchSite) -> Module:
        size, alpha = self._window(site.channels)
        return Module(_WIDE_LRN, {"size": size}, alpha=alpha, beta=self.beta, k=self.k)

    def to_onnx(self, site: OnnxSite) -> str:
        size, alpha = self._window(site.shape[0])
        if site.rank == 2 and size % 2 and alpha and self.beta:  # All that runtimes take.
            constants = {"alpha": float(alpha), "beta": float(self.beta), "bias": float(self.k)}
            return site.op("LRN", site.x, size=size, **constants)
        squares = site.op("Mul", site.x, site.x)
        squares = onnx_pad(site, squares, [(0, 0)] * site.rank, channels=split(size - 1)[::-1])
        taps = [site.slice(squares, 0, tap, tap + site.shape[0]) for tap in range(size)]
        weighted = site.op("Mul", site.op("Sum", *taps), site.number(alpha / size))
        base = site.op("Add", weighted, site.number(self.k))
        return site.op("Div", site.x, site.op("Pow", base, site.number(self.beta)))
