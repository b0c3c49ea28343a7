"""Dropout, noise and augmentation: random in training, the identity in eval mode and in ONNX."""

from textwrap import dedent
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Ge, Le
from pydantic import Field

from archspec.ops.arithmetic import PerChannel
from archspec.ops.base import Op
from archspec.ops.fields import NonNegative, Probability
from archspec.ops.shapes import Fault, Shape, show, spatial_rank
from archspec.ops.torch_site import Module, TorchSite, function_module

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


class Stochastic(Op):
    """A layer that is random in training only."""

    family = "random"
    training_only = True
    channelwise = True

    def eval_meaning(self, x: Shape) -> dict[str, Any]:
        return {"type": self.keyword} if self.training_only else super().eval_meaning(x)

    def _per_sample(
        self, name: str, body: str, site: TorchSite, **lists: tuple[float, ...]
    ) -> Module:
        """A module whose `body` fills `draw`, which holds one number for each sample."""
        field = str(self.main_field)
        opening = (
            f"if not self.training or self.{field} == 0:\n    return x\n"
            "draw = x.new_empty((x.shape[0], 1{ones}))\n"
        )
        fields = f"{field}: float", *(f"{each}: tuple" for each in lists)
        helper = function_module(name + "{n}d", opening + dedent(body).strip(), *fields)
        return Module(helper.of_rank(site.rank), {field: getattr(self, field), **lists})


class Dropping(Stochastic):
    """What the kinds of dropout share."""

    main_field = "p"

    p: Probability = Field(default=0.5, description="The chance of being dropped.")

    def ignores_input(self, x: Shape) -> bool:
        return self.p == 1


class Dropout(Dropping):
    """Zeroes each value with probability `p` and scales the rest by `1 / (1 − p)`."""

    keyword = "dropout"
    storage = "either"
    takes_scalars = True

    def to_torch(self, site: TorchSite) -> Module:
        return Module("nn.Dropout", {"p": self.p})


class ChannelDropout(Dropping):
    """Dropout of whole channels."""

    keyword = "channel_dropout"

    def output_shape(self, *inputs: Shape) -> Shape:
        if len(inputs[0]) > 1:
            spatial_rank(inputs[0])
        return inputs[0]

    def to_torch(self, site: TorchSite) -> Module:
        return Module(f"nn.Dropout{site.rank}d" if site.rank else "nn.Dropout", {"p": self.p})


class DropPath(Stochastic):
    """Dropout of whole samples, for a branch that is added to a shortcut (stochastic depth)."""

    keyword = "drop_path"
    main_field = "p"
    storage = "either"
    needs_sum = True

    p: Probability = Field(description="The chance that a sample skips the branch.")

    def ignores_input(self, x: Shape) -> bool:
        return self.p == 1

    def to_torch(self, site: TorchSite) -> Module:
        body = "keep = 1 - self.p\nreturn x * (draw.bernoulli_(keep) / (keep or 1))"
        return self._per_sample("DropPath", body, site)


class Noise(Stochastic):
    """Adds Gaussian noise in training. A second value scales it, as a VAE's deviations do."""

    keyword = "noise"
    main_field = "std"
    arity = (1, 2)
    storage = "either"
    takes_scalars = True

    std: NonNegative = Field(default=1, description="The standard deviation.")

    def output_shape(self, *inputs: Shape) -> Shape:
        if inputs[-1] != inputs[0]:
            same_kind = len(inputs[1]) == len(inputs[0]) and inputs[1][:1] == inputs[0][:1]
            message = "the deviations must have the shape of the means"
            raise Fault("shape-mismatch", message, nearest=inputs[0] if same_kind else None)
        return inputs[0]

    def to_torch(self, site: TorchSite) -> Module:
        name, takes, std = "Noise", "x: Tensor", "self.std"
        if len(site.inputs) > 1:
            name, takes, std = "ScaledNoise", "x: Tensor, scale: Tensor", "self.std * scale"
        body = f"return x + {std} * torch.randn_like(x) if self.training else x"
        return Module(function_module(name, body, "std: float", takes=takes), {"std": self.std})


class RandomFlip(Stochastic):
    """Mirrors each sample along its last axis with probability `p`."""

    keyword = "random_flip"
    moves_at_random = True
    main_field = "p"

    p: Probability = Field(default=0.5, description="The chance of a flip.")

    def output_shape(self, *inputs: Shape) -> Shape:
        spatial_rank(inputs[0])
        return inputs[0]

    def to_torch(self, site: TorchSite) -> Module:
        body = "return torch.where(draw.bernoulli_(self.p) > 0, x.flip(-1), x)"
        return self._per_sample("RandomFlip", body, site)


class RandomRotate(Stochastic):
    """Turns each sample about its centre by an angle within ±`degrees`, filling with zeros."""

    keyword = "random_rotate"
    moves_at_random = True
    main_field = "degrees"

    degrees: Annotated[float, Ge(0), Le(360)] = Field(description="The largest angle.")

    def output_shape(self, *inputs: Shape) -> Shape:
        if len(inputs[0]) < 3:
            message = f"it needs a height and a width to turn, but receives {show(inputs[0])}"
            raise Fault("shape-mismatch", message)
        return inputs[0]

    def to_torch(self, site: TorchSite) -> Module:
        body = """
            # In half precision the grid would be off by up to a pixel.
            exact = torch.promote_types(x.dtype, torch.float32)
            angle = draw.to(exact).uniform_(-1, 1).view(-1, 1, 1) * math.radians(self.degrees)
            height, width = x.shape[-2], x.shape[-1]
            across = (angle.new_ones(width).cumsum(0) * 2 - 1 - width).view(1, -1)
            down = (angle.new_ones(height).cumsum(0) * 2 - 1 - height).view(-1, 1)
            columns = (angle.cos() * across - angle.sin() * down) / width
            rows = (angle.sin() * across + angle.cos() * down) / height
            planes, grid = x.flatten(1, -3).to(exact), torch.stack([columns, rows], -1)
            return F.grid_sample(planes, grid, align_corners=False).view_as(x).to(x.dtype)
        """
        return self._per_sample("RandomRotate", body, site)


class RandomBrightness(Stochastic):
    """Multiplies each sample's brightness by a factor within 1 ± `amount`."""

    keyword = "random_brightness"
    main_field = "amount"

    amount: Probability = Field(description="The largest change.")
    black: PerChannel | None = Field(
        default=None,
        description="The value of black, which stays as it is. "
        "By default it follows from `preprocess` and any normalisation before this layer.",
    )

    @property
    def lacks_black_level(self) -> bool:
        return self.black is None

    def output_shape(self, *inputs: Shape) -> Shape:
        if isinstance(self.black, tuple) and len(self.black) not in (1, channels := inputs[0][0]):
            message = f"`black` lists {len(self.black)} numbers for {channels} channels"
            raise Fault("shape-mismatch", message, of_channels=True)
        return inputs[0]

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.channelwise({"black": self.black})

    def to_torch(self, site: TorchSite) -> Module:
        factor = "draw.uniform_(1 - self.amount, 1 + self.amount)"
        if not self.black:
            return self._per_sample("RandomBrightness", f"return x * {factor}", site)
        body = f"black = {site.per_channel('x.new_tensor(self.black)')}\n"
        body += f"return (x - black) * {factor} + black"
        levels = self.black if isinstance(self.black, tuple) else (self.black,)
        return self._per_sample("RandomBrightnessAbout", body, site, black=levels)
