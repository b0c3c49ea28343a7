"""Interpolation along one axis, as gathered taps, for what neither back end has ready-made.

Output `i` reads the input around a position, which ONNX's coordinate modes define. With
`scale` 2, `half_pixel` puts outputs 0, 1, 2 at −0.25, 0.25, 0.75 and `asymmetric` at 0, 0.5, 1.
The taps are the inputs near that position, each weighted by a filter of its distance.
"""

from typing import Literal

from archspec.ops.onnx_floats import Floats
from archspec.ops.onnx_site import Extent, OnnxSite, Size
from archspec.ops.torch_site import Helper

Coordinates = Literal[
    "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"
]
NearestRounding = Literal["floor", "ceil", "half_down", "half_up"]
Filter = Literal["nearest", "linear", "cubic"]

_TORCH_POSITIONS: dict[Coordinates, str] = {
    "asymmetric": "at / scale",
    "half_pixel": "(at + 0.5) / scale - 0.5",
    "pytorch_half_pixel": "((at + 0.5) / scale - 0.5) * at[-1].sign()",
    "half_pixel_symmetric": "(at + 0.5 - target / 2) / scale + (size - 1) / 2",
    "align_corners": "at * (size - 1) / at[-1].clamp_min(1)",
}
_ROUNDINGS: dict[NearestRounding, tuple[float, str]] = {
    "floor": (0, "Floor"),
    "ceil": (0, "Ceil"),
    "half_down": (-0.5, "Ceil"),
    "half_up": (0.5, "Floor"),
}
_TORCH_TAPS = """
    taps = at.floor()[:, None] + torch.arange({first}, {end}, device=x.device)
    d = (taps - at[:, None]).abs()
    weights = {weights}
    near = x.movedim(dim, -1)[..., taps.clamp(0, size - 1).long()]
    return (near * weights.to(x.dtype)).sum(-1).movedim(-1, dim)
"""
_TORCH_CUBIC = """torch.where(
        d < 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4)
    )"""


def torch_resampler(kind: Filter, coordinates: Coordinates, rounding: NearestRounding) -> Helper:
    """The function `NAME(x, dim, target, scale)`."""
    if kind == "nearest":
        shift, rounder = _ROUNDINGS[rounding]
        shifted = f"at {'+' if shift > 0 else '-'} 0.5" if shift else "at"
        reading = f"""
    index = torch.{rounder.lower()}({shifted}).clamp(0, size - 1).long()
    return x.index_select(dim, index)
"""
    elif kind == "linear":
        reading = _TORCH_TAPS.format(first=0, end=2, weights="1 - d")
    else:
        reading = _TORCH_TAPS.format(first=-1, end=3, weights=_TORCH_CUBIC)
    name = f"{kind}_{coordinates}_{rounding}" if kind == "nearest" else f"{kind}_{coordinates}"
    return Helper(f"""
def resample_{name}(
    x: Tensor, dim: int, target: int, scale: float
) -> Tensor:
    size, at = x.shape[dim], torch.arange(target, device=x.device).float()
    at = {_TORCH_POSITIONS[coordinates]}{reading}""")


def onnx_positions(
    site: OnnxSite, coordinates: Coordinates, size: Extent, target: Extent, scale: Floats
) -> Floats:
    """For each output, where in the input it lies."""
    at, old, new = Floats.count_to(site, target), Floats.of(site, size), Floats.of(site, target)
    match coordinates:
        case "asymmetric":
            return at / scale
        case "half_pixel_symmetric":
            return (at + 0.5 - new / 2) / scale + (old - 1) / 2
        case "align_corners":
            return at * (old - 1) / (new - 1).apply("Max", 1)
    centred = (at + 0.5) / scale - 0.5
    return centred if coordinates == "half_pixel" else centred * (new - 1).apply("Min", 1)


def onnx_nearest(
    site: OnnxSite, x: str, dim: int, size: Extent, at: Floats, rounding: NearestRounding
) -> str:
    shift, rounder = _ROUNDINGS[rounding]
    index = (at + shift if shift else at).apply(rounder)
    return site.op("Gather", x, _inside(index, size).as_ints(), axis=dim)


def onnx_filtered(
    site: OnnxSite,
    x: str,
    dims: tuple[int, int],
    size: Extent,
    at: Floats,
    kind: Filter,
    antialias: Floats | None = None,
) -> str:
    """`dims` are the dimension to resample and how many follow it.

    `antialias` is the scale, by which the filter is widened when it shrinks. As in PyTorch and
    Pillow, that filter ignores what lies outside, and its cubic has a slope of −0.5, not −0.75.
    """
    (dim, later), support = dims, 1 if kind == "linear" else 2
    reach: Extent = support
    if antialias:
        narrowing = antialias.apply("Min", 1).reshaped((1,))
        reach = Size(site, (Floats.of(site, support) / narrowing).apply("Ceil").as_ints())
    at = at.reshaped((-1, 1))
    taps = at.apply("Floor") + Floats.count_to(site, reach * 2) - (reach - 1)
    distance, inside = (taps - at).apply("Abs"), _inside(taps, size)
    if antialias:
        weights = _weights(distance * narrowing, kind, -0.5)
        weights = taps.where_equal(inside, weights, 0)
        weights /= Floats(site, site.op("ReduceSum", weights.value, site.ints([1])))
    else:
        weights = _weights(distance, kind, -0.75)
    near = site.op("Gather", x, inside.as_ints(), axis=dim)
    weighted = site.op("Mul", near, weights.reshaped((0, 0) + (1,) * later).as_real())
    return site.op("ReduceSum", weighted, site.ints([dim + 1]), keepdims=0)


def _inside(index: Floats, size: Extent) -> Floats:
    return index.apply("Max", 0).apply("Min", size - 1)


def _weights(distance: Floats, kind: Filter, slope: float) -> Floats:
    if kind == "linear":
        return (distance * -1 + 1).apply("Max", 0)
    d = distance.apply("Min", 2)
    inner = (d * (slope + 2) - (slope + 3)) * d * d + 1
    return d.where_less(1, inner, (((d - 5) * d + 8) * d - 4) * slope)
