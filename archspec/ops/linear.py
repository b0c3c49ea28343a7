"""The linear layer, and what it shares with convolutions."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field

from archspec.ops.base import POINTWISE, Op, Reach, Storage, Weight
from archspec.ops.capabilities import LinearMap
from archspec.ops.fields import Count
from archspec.ops.initial import BiasInit, Init, initialised, kernel_weights
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.reparam import (
    Reparam,
    computed_weight,
    mixed_class,
    reparametrised,
    stored_arrays,
    stored_weights,
)
from archspec.ops.shapes import Fault, Free, Shape, show
from archspec.ops.torch_site import Helper, Module, TorchSite, Unless, function_module
from archspec.ops.types import Type

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


_FLATTEN_LINEAR = Helper("""
    class FlattenLinear(nn.Linear):
        def forward(self, x: Tensor) -> Tensor:
            return F.linear(x.flatten(1), self.weight, self.bias)
""")


class Projection(Op):
    """A layer that multiplies its input by a weight and adds a bias."""

    main_field = "out"
    takes_norm_and_act = True
    is_affine = True
    training_fields = ("init", "bias_init")
    out_dim: ClassVar[int] = 0
    """The axis of the weight that belongs to the outputs."""

    out: Count = Field(description="Output channels or features.")
    bias: bool = Field(default=True, description="Add a bias; off by default before a batchnorm.")
    init: Init = "default"
    bias_init: BiasInit = None
    reparam: Reparam = None

    def model_post_init(self, context: object) -> None:
        if self.bias_init is not None and not self.bias:
            message = "`bias_init` is set but the layer has no bias; add `bias: true` or remove it"
            raise Fault("bad-value", message, field="bias_init", remedies=[{"bias": True}])
        if self.reparam and self.init == "zeros":
            message = "a weight of zeros has no norm to divide by; choose another `init`"
            raise Fault("bad-value", message, field="init")

    def weight_shape(self, x: Shape) -> Shape:
        raise NotImplementedError

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        biases = self.out if self.bias else None
        weight, *bias = kernel_weights(self.weight_shape(x), self.init, biases, self.bias_init)
        if self.reparam:
            return *bias, *stored_weights(self.reparam, weight, self._normalised_dim)
        return weight, *bias

    @property
    def _normalised_dim(self) -> int:
        return self.out_dim if self.reparam == "spectral" else 0

    def unparametrised(self) -> tuple[Op, Callable[[Mapping[str, Any]], Any]] | None:
        if not self.reparam:
            return None
        weight = partial(computed_weight, self.reparam, self._normalised_dim)
        return self.model_copy(update={"reparam": None}), weight

    def reparametrised(self, plain: Op) -> tuple[Op, Callable[[Any], Mapping[str, Any]]] | None:
        if not self.reparam:
            return None
        stored = partial(stored_arrays, self.reparam, self._normalised_dim)
        return plain.model_copy(update={"reparam": self.reparam}), stored

    def _finished(self, layer: Module) -> Module:
        """The layer with its `init` and its `reparam`."""
        if not self.reparam:
            return initialised(layer, self.init, self.bias_init)
        layer = Module(mixed_class(self.reparam, layer.callee), layer.positional, **layer.keywords)
        return reparametrised(initialised(layer, self.init, self.bias_init), self._normalised_dim)

    def _onnx_weights(self, site: OnnxSite) -> list[str]:
        """Export has made a reparametrised weight a plain one by now."""
        return [site.weight(name) for name in ("weight", "bias")[: 1 + self.bias]]


class Linear(Projection):
    """A fully connected layer. It flattens a map, and acts on each of a sequence of tokens.

    With `share`, it can use the table of an `embedding`. That gives `out`, and by default there is
    then no bias.
    """

    keyword = "linear"
    family = "linear"
    ties_to = "embedding"

    per_position: bool | None = Field(
        default=None,
        description="Act on the channels at each position; by default where they are stored last.",
    )

    @property
    def storage(self) -> Storage:  # type: ignore[override]
        return "channels_last" if self.per_position else "raw"

    @property
    def flattens(self) -> bool:
        return not self.per_position

    def bound(self, inputs: Sequence[Type]) -> Self:
        if self.per_position is None and inputs[0].layout == "channels_last":
            return self.model_copy(update={"per_position": True})
        return self

    def output_shape(self, *inputs: Shape) -> Shape:
        return (self.out, *inputs[0][1:]) if self.per_position else (self.out,)

    def weight_shape(self, x: Shape) -> Shape:
        return self.out, x[0] if self.per_position else prod(x)

    def macs(self, x: Shape, out: Shape) -> int:
        return prod(x) * self.out

    def linear_map(self, x: Shape) -> LinearMap | None:
        return None if self.reparam else LinearMap("linear")

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach | None:
        return POINTWISE if self.per_position else None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return (False, *free[0][1:]) if self.per_position else (False,)

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | {"per_position": bool(self.per_position) and len(x) > 1}

    def summary(self, x: Shape) -> str:
        return f"{self.weight_shape(x)[1]}→{self.out}"

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        if self.reparam == "spectral":
            return None
        out = site.fresh(self.out)
        site.matrix(out, site.x if self.per_position else site.flattened(), reads=1)
        site.weight("bias", out)
        site.fields = lambda kept: {"out": len(kept(out))}
        return out

    def to_torch(self, site: TorchSite) -> Module:
        if site.is_tied:
            takes = "x: Tensor, table: nn.Module"
            return Module(
                function_module("TiedLinear", "return F.linear(x, table.weight)", takes=takes)
            )
        features = {"in_features": self.weight_shape(site.inputs[0])[1], "out_features": self.out}
        callee = _FLATTEN_LINEAR if site.rank and self.flattens else "nn.Linear"
        return self._finished(Module(callee, features, bias=Unless(self.bias, True)))

    def to_onnx(self, site: OnnxSite) -> str:
        if self.per_position and site.rank:
            return onnx_linear(site, site.x, "", self.weight_shape(site.shape), self.bias)
        if any(site.free[0]):
            raise site.unsupported(
                f"its weights fit only a {show(site.shape)} input; put a `global_avgpool` or an "
                "`adaptive_avgpool` before it"
            )
        x = site.x
        if site.rank:
            x = site.op("Flatten", x, axis=1)
            site.known_shape((prod(site.shape),))
        return site.op("Gemm", x, *self._onnx_weights(site), transB=1)


def onnx_linear(site: OnnxSite, x: str, prefix: str, shape: Shape, bias: bool) -> str:
    """A linear layer on the last axis, whose weights' names start with `prefix`."""
    x = site.op("MatMul", x, site.transposed_weight(f"{prefix}weight", shape))
    return site.op("Add", x, site.weight(f"{prefix}bias")) if bias else x
