"""The `init` and `bias_init` fields: how weights start, in NumPy's terms and in PyTorch's."""

from math import prod, sqrt
from typing import Annotated, Literal

from annotated_types import Len
from pydantic import Field

from archspec.ops.base import Draw, Weight
from archspec.ops.fields import Expects, Positive
from archspec.ops.shapes import Shape
from archspec.ops.torch_site import Helper, Module, Unless

_Gaussian = Annotated[dict[Literal["normal", "trunc_normal"], Positive], Len(1, 1)]
_GAUSSIANS = "{normal: 0.02} or {trunc_normal: 0.02}"
Init = Annotated[
    Literal["default", "kaiming", "kaiming_out", "xavier", "orthogonal", "zeros"] | _Gaussian,
    Expects(f"`default`, `kaiming`, `kaiming_out`, `xavier`, `orthogonal`, `zeros`, {_GAUSSIANS}"),
    Field(description="How the weight starts."),
]
NormInit = Annotated[
    Literal["default", "zeros"] | _Gaussian,
    Expects(f"`default`, `zeros`, {_GAUSSIANS}"),
    Field(description="How the scale starts."),
]
TensorInit = Annotated[
    float | Literal["zeros"] | _Gaussian,
    Expects(f"a number, `zeros`, {_GAUSSIANS}"),
    Field(description="How the values start."),
]
BiasInit = Annotated[float | None, Field(description="A constant at which the bias starts.")]

ZERO, ONE = Draw("constant", 0), Draw("constant", 1)

_INITIALISED = Helper("""
    def initialised(
        layer: nn.Module, weight: str = "default", std: float = 1, bias: float | None = None
    ) -> nn.Module:
        if weight == "kaiming":
            nn.init.kaiming_normal_(layer.weight)
        elif weight == "kaiming_out":
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
        elif weight == "orthogonal":
            nn.init.orthogonal_(layer.weight)
        elif weight == "xavier":
            nn.init.xavier_uniform_(layer.weight)
        elif weight == "zeros":
            nn.init.zeros_(layer.weight)
        elif weight == "normal":
            nn.init.normal_(layer.weight, std=std)
        elif weight == "trunc_normal":
            nn.init.trunc_normal_(layer.weight, std=std)
        if bias is not None:
            nn.init.constant_(layer.bias, bias)
        return layer
""")


def weight_draw(init: Init, default: Draw) -> Draw:
    if isinstance(init, dict):
        return Draw(*next(iter(init.items())))
    return ZERO if init == "zeros" else default


def kernel_weights(
    shape: Shape, init: Init, biases: int | None, bias_init: float | None
) -> tuple[Weight, ...]:
    """The weight of a conv or linear layer and its bias, if it has `biases`."""
    fan_in, fan_out = prod(shape[1:]), shape[0] * prod(shape[2:])
    default = draw = Draw("uniform", 1 / sqrt(fan_in))
    if init == "kaiming":
        draw = Draw("normal", sqrt(2 / fan_in))
    elif init == "kaiming_out":
        draw = Draw("normal", sqrt(2 / fan_out))
    elif init == "orthogonal":
        draw = Draw("orthogonal", 1)
    elif init == "xavier":
        draw = Draw("uniform", sqrt(6 / (fan_in + fan_out)))
    weight = Weight("weight", shape, weight_draw(init, draw))
    if biases is None:
        return (weight,)
    bias_draw = default if bias_init is None else Draw("constant", bias_init)
    return weight, Weight("bias", (biases,), bias_draw)


def initialised(layer: Module, init: Init, bias_init: float | None = None) -> Module:
    if init == "default" and bias_init is None:
        return layer
    kind, std = next(iter(init.items())) if isinstance(init, dict) else (init, 1)
    return Module(
        _INITIALISED,
        {"layer": layer},
        weight=Unless(kind, "default"),
        std=Unless(std, 1),
        bias=Unless(bias_init, None),
    )


def tensor_draw(init: TensorInit) -> Draw:
    if isinstance(init, dict):
        return Draw(*next(iter(init.items())))
    return ZERO if init == "zeros" else Draw("constant", init)


def torch_tensor(shape: Shape, init: TensorInit) -> Module:
    """A call that makes a tensor with its first values."""
    kind, value = tensor_draw(init)[:2]
    if kind == "constant":
        return Module("torch.full", {"size": shape, "fill_value": float(value)})
    return Module(f"nn.init.{kind}_", {"tensor": Module("torch.empty", {"size": shape})}, std=value)
