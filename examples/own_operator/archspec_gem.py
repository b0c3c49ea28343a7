"""A layer of one's own. Import this module, or install its folder, and specs can use `gem_pool`.

It imports neither torch nor onnx, so that `archspec check` stays quick.
"""

from collections.abc import Sequence

from pydantic import Field

import archspec
from archspec.ops import Draw, Fault, Helper, Module, OnnxSite, Op, Shape, TorchSite, Weight

# This source goes into the generated PyTorch file, which then runs without this package.
_GEM = Helper("""
    class GeM(nn.Module):
        def __init__(self, p: float, eps: float) -> None:
            super().__init__()
            self.p = nn.Parameter(torch.full((1,), float(p)))
            self.eps = eps

        def forward(self, x: Tensor) -> Tensor:
            return x.clamp(min=self.eps).pow(self.p).flatten(2).mean(2).pow(1 / self.p)
""")


@archspec.register
class GemPool(Op):
    """Each channel's `mean(xᵖ)^(1/p)`, with a learned `p`: the mean at 1, the maximum at ∞."""

    keyword = "gem_pool"
    family = "pool"
    main_field = "p"  # So `gem_pool: 4` means `gem_pool: {p: 4}`.

    p: float = Field(default=3, ge=1, description="The power at which learning starts.")
    eps: float = Field(default=1e-6, gt=0, description="Smaller inputs are raised to this.")

    def output_shape(self, *inputs: Shape) -> Shape:
        channels, *sizes = inputs[0]
        if not sizes:
            raise Fault("shape-mismatch", f"it needs a map to pool, not {channels} flat features")
        return (channels,)

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        return (Weight("p", (1,), Draw("constant", self.p)),)

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None  # No positions are left, so the receptive field ends here.

    def free_axes(
        self, inputs: Sequence[Shape], free: Sequence[tuple[bool, ...]]
    ) -> tuple[bool, ...]:
        return (False,)  # The output's size doesn't follow the input's.

    def to_torch(self, site: TorchSite) -> Module:
        return Module(_GEM, p=self.p, eps=self.eps)

    def to_onnx(self, site: OnnxSite) -> str:
        p = site.weight("p")
        powers = site.op("Pow", site.op("Max", site.x, site.number(self.eps)), p)
        mean = site.reduce("Mean", powers, range(1, site.rank + 1), keep=False)
        return site.op("Pow", mean, site.op("Reciprocal", p))
