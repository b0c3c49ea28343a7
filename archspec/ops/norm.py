"""Normalisation layers."""

from collections.abc import Mapping
from math import prod
from typing import Annotated, Any

from pydantic import Field

from archspec.ops.base import Op, Weight
from archspec.ops.fields import Count, NonNegative, Positive, Probability
from archspec.ops.initial import ONE, ZERO, NormInit, initialised, weight_draw
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.padding import onnx_pad
from archspec.ops.shapes import Fault, Shape, require_divisible, show, spatial_rank
from archspec.ops.torch_site import Helper, Module, TorchSite, Unless

Affine = Annotated[bool, Field(description="Learn a scale and a shift for each channel.")]


class Norm(Op):
    """`(x − mean) / √(variance + eps)`, then a learned scale and shift."""

    family = "norm"
    allocates = True

    eps: Positive = Field(default=1e-5, description="Added to the variance.")
    affine: Affine = True

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        return (Weight("weight", x[:1], ONE), Weight("bias", x[:1], ZERO)) if self.affine else ()

    def _onnx_scale_and_shift(self, site: OnnxSite) -> list[str]:
        if self.affine:
            return [site.weight("weight"), site.weight("bias")]
        return _neutral(site, site.shape[0])

    def _onnx_rescale(self, site: OnnxSite, x: str) -> str:
        if not self.affine:
            return x
        x = site.op("Mul", x, site.channel_weight("weight"))
        return site.op("Add", x, site.channel_weight("bias"))


def _neutral(site: OnnxSite, count: int) -> list[str]:
    return [site.constant([value] * count, (count,)) for value in (1, 0)]


_FROZEN_BATCH_NORM = Helper('''
    class FrozenBatchNorm(nn.modules.batchnorm._NormBase):
        """Keeps its statistics in training. `SyncBatchNorm` doesn't convert it."""

        def forward(self, x: Tensor) -> Tensor:
            statistics = self.running_mean, self.running_var
            return F.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)
''')


class BatchNorm(Norm):
    """Normalises each channel over the batch in training, and by running statistics in eval."""

    keyword = "batchnorm"

    momentum: Probability = Field(
        default=0.1, description="The share of each batch in the running statistics."
    )
    init: NormInit = "default"

    def model_post_init(self, context: object) -> None:
        if self.init != "default" and not self.affine:
            message = "`init` is set but with `affine: false` there is no scale to start"
            raise Fault("bad-value", message, field="init")

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        scale = Weight("weight", x[:1], weight_draw(self.init, ONE))
        return (
            *((scale, Weight("bias", x[:1], ZERO)) if self.affine else ()),
            Weight("running_mean", x[:1], ZERO, "statistic"),
            Weight("running_var", x[:1], ONE, "statistic"),
            Weight("num_batches_tracked", (), ZERO, "counter"),
        )

    def scale_and_shift(self, weights: Mapping[str, Any]) -> tuple[Any, Any]:
        scale = weights.get("weight", 1) / (weights["running_var"] + self.eps) ** 0.5
        return scale, weights.get("bias", 0) - weights["running_mean"] * scale

    def to_torch(self, site: TorchSite) -> Module:
        rank = max(site.rank, 1)
        layer = Module(
            _FROZEN_BATCH_NORM if site.frozen else f"nn.BatchNorm{rank}d",
            {"channels": site.channels},
            eps=Unless(self.eps, 1e-5),
            momentum=Unless(self.momentum, 0.1),
            affine=Unless(self.affine, True),
        )
        return initialised(layer, self.init)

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

    def to_torch(self, site: TorchSite) -> Module:
        return Module(
            "nn.GroupNorm",
            {"groups": self.groups, "channels": site.channels},
            eps=Unless(self.eps, 1e-5),
            affine=Unless(self.affine, True),
        )

    def to_onnx(self, site: OnnxSite) -> str:
        x = site.reshape(site.x, [self.groups, -1])
        neutral = _neutral(site, self.groups)
        x = site.op("InstanceNormalization", x, *neutral, epsilon=float(self.eps))
        return self._onnx_rescale(site, site.reshape(x, [site.shape[0], *site.extents()]))


class InstanceNorm(Norm):
    """Normalises each channel of each sample over its positions."""

    keyword = "instancenorm"
    spans_positions = True

    affine: Affine = False

    def output_shape(self, *inputs: Shape) -> Shape:
        spatial_rank(inputs[0])
        _require_several(inputs[0], prod(inputs[0][1:]), "channel")
        return inputs[0]

    def to_torch(self, site: TorchSite) -> Module:
        return Module(
            f"nn.InstanceNorm{site.rank}d",
            {"channels": site.channels},
            eps=Unless(self.eps, 1e-5),
            affine=Unless(self.affine, False),
        )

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

    def to_torch(self, site: TorchSite) -> Module:
        over_channels = Helper("""
            class ChannelLayerNorm(nn.LayerNorm):
                def forward(self, x: Tensor) -> Tensor:
                    return super().forward(x.movedim(1, -1)).movedim(-1, 1)
        """)
        return Module(
            over_channels if site.rank else "nn.LayerNorm",
            {"channels": site.channels},
            eps=Unless(self.eps, 1e-5),
            elementwise_affine=Unless(self.affine, True),
        )

    def to_onnx(self, site: OnnxSite) -> str:
        if site.opset < 17:
            centred = site.op("Sub", site.x, site.reduce("Mean", site.x, [0]))
            variance = site.reduce("Mean", site.op("Mul", centred, centred), [0])
            deviation = site.op("Sqrt", site.op("Add", variance, site.number(self.eps)))
            return self._onnx_rescale(site, site.op("Div", centred, deviation))
        x = site.transpose(site.x, [*range(1, site.rank + 1), 0]) if site.rank else site.x
        weights = self._onnx_scale_and_shift(site)
        x = site.op("LayerNormalization", x, *weights, axis=-1, epsilon=float(self.eps))
        return site.transpose(x, [site.rank, *range(site.rank)]) if site.rank else x


class LocalResponseNorm(Op):
    """`a / (k + alpha · Σa²)^beta` over `size` neighbouring channels, as in the AlexNet paper."""

    keyword = "lrn"
    family = "norm"
    allocates = True
    main_field = "size"

    size: Count = Field(default=5, description="How many channels are summed.")
    alpha: NonNegative = Field(default=1e-4, description="The weight of the sum.")
    beta: NonNegative = Field(default=0.75, description="The exponent.")
    k: Positive = Field(default=2, description="Added to the weighted sum.")
    alpha_over_size: bool = Field(
        default=False, description="Divide `alpha` by `size`, as PyTorch, Caffe and ONNX do."
    )

    @property
    def _alpha_of_mean(self) -> float:
        return float(self.alpha if self.alpha_over_size else self.alpha * self.size)

    def output_shape(self, *inputs: Shape) -> Shape:
        spatial_rank(inputs[0])
        return inputs[0]

    def to_torch(self, site: TorchSite) -> Module:
        constants = {"alpha": self._alpha_of_mean, "beta": self.beta, "k": self.k}
        return Module("nn.LocalResponseNorm", {"size": self.size}, **constants)

    def to_onnx(self, site: OnnxSite) -> str:
        alpha = self._alpha_of_mean
        if site.rank == 2 and self.size % 2 and alpha and self.beta:  # All that runtimes take.
            constants = {"alpha": alpha, "beta": float(self.beta), "bias": float(self.k)}
            return site.op("LRN", site.x, size=self.size, **constants)
        window = self.size // 2, (self.size - 1) // 2
        squares = site.op("Mul", site.x, site.x)
        squares = onnx_pad(site, squares, [(0, 0)] * site.rank, channels=window)
        taps = [site.slice(squares, 0, tap, tap + site.shape[0]) for tap in range(self.size)]
        weighted = site.op("Mul", site.op("Sum", *taps), site.number(alpha / self.size))
        base = site.op("Add", weighted, site.number(self.k))
        return site.op("Div", site.x, site.op("Pow", base, site.number(self.beta)))
