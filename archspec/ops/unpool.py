"""The inverse of a max pool."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated

from pydantic import Field

from archspec.ops.base import Op, Reach
from archspec.ops.fields import Holds
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.shapes import Fault, Free, Shape, compact, per_axis, show, spatial_rank
from archspec.ops.torch_site import Module, TorchSite, function_module
from archspec.ops.window import Kernel


class MaxUnpool(Op):
    """Puts each value where `maxpool` found the largest one of `of`, and zeros elsewhere.

    The windows lie side by side without padding. The result has the shape of `of`.
    """

    keyword = "maxunpool"
    family = "pool"
    channelwise = True

    of: Annotated[str | None, Holds("name")] = Field(
        default=None, description="The earlier layer that was pooled."
    )
    kernel: Kernel = 2

    def model_post_init(self, context: object) -> None:
        if self.of is None:
            raise Fault("missing-field", "`maxunpool` needs `of`, the layer that was pooled")

    def _kernel(self, rank: int) -> tuple[int, ...]:
        return per_axis(self.kernel, rank, "kernel")

    def output_shape(self, *inputs: Shape) -> Shape:
        x, whole = inputs
        windows = zip(whole[1:], self._kernel(spatial_rank(whole)), strict=True)
        if x != (pooled := (whole[0], *(size // kernel for size, kernel in windows))):
            message = f"`{self.of}` pools to {show(pooled)}, but it receives {show(x)}"
            if len(x) != len(whole) or x[0] != whole[0]:
                raise Fault("shape-mismatch", message)
            if x == whole:
                message = "`of` names what the pool received, not what it gave"
            kernel = [size // small for size, small in zip(whole[1:], x[1:], strict=True)]
            remedies = [{"kernel": compact(tuple(kernel))}] if max(kernel) > 1 else []
            raise Fault("shape-mismatch", message, nearest=whole, remedies=remedies)
        return whole

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        kernel = self._kernel(len(inputs[0]) - 1)[axis - 1]
        return Reach(lambda position: (position // kernel,), period=kernel)

    def strides(self, rank: int) -> tuple[Fraction, ...]:
        return tuple(Fraction(1, kernel) for kernel in self._kernel(rank))

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return free[1]

    def summary(self, x: Shape) -> str:
        return f"{show(self._kernel(len(x) - 1))} of {self.of}"

    def to_torch(self, site: TorchSite) -> Module:
        body = f"""
            _, at = F.max_pool{site.rank}d_with_indices(of, self.kernel_size)
            spread = torch.zeros_like(of).flatten(2).scatter(2, at.flatten(2), x.flatten(2))
            return spread.view_as(of)
        """
        takes = "x: Tensor, of: Tensor"
        helper = function_module(f"MaxUnpool{site.rank}d", body, "kernel_size: tuple", takes=takes)
        return Module(helper, {"kernel_size": self._kernel(site.rank)})

    def to_onnx(self, site: OnnxSite) -> str:
        """ONNX's indices count through the whole batch. Runtimes disagree on its `MaxUnpool`."""
        whole, kernel = site.inputs[1], self._kernel(site.rank)
        _, at = site.multi_op("MaxPool", 2, whole, kernel_shape=kernel, strides=kernel)
        zeros = site.op("Expand", site.number(0), shape := site.op("Shape", whole))
        flat = [site.op("Reshape", each, site.ints([-1])) for each in (zeros, at, site.x)]
        return site.op("Reshape", site.op("ScatterElements", *flat), shape)
