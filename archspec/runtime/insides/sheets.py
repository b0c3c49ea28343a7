"""What the page shows of one layer: a sheet of its feature maps, their histogram, and its filters.

A sheet has the channels that vary most across the sample, each scaled by its own largest value.
Maps stand side by side in one PNG, and signals are curves of signed bytes. All layers together keep
to one budget, so a deeper network has fewer or coarser maps for its large layers.
"""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from math import ceil, prod

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from archspec.ops.shapes import Shape

Json = dict[str, object]

BUDGET = 3_500_000
"""The pixels of all sheets together. Each takes about a byte of the page."""
_MOST_MAPS, _FEWEST_MAPS, _MOST_CURVES = 32, 16, 8
_LONGEST_SIDE, _LONGEST_CURVE = 128, 1024
_MOST_FILTERS = 96
_BINS = 40
_LEVELS = 31
"""The shades of a map on either side of 0."""
_SHADES = np.array([(150, 215, 255), (35, 95, 200), (10, 10, 18), (215, 90, 25), (255, 240, 160)])
"""From the most negative value, through 0, to the most positive."""


def allowance(shapes: Sequence[Shape]) -> int:
    """The most pixels that one sheet may have. Layers that need fewer leave theirs to the rest."""
    left, wanted = BUDGET, sorted(map(_pixels_wanted, shapes))
    for index, pixels in enumerate(wanted):
        if pixels > (share := left // (len(wanted) - index)):
            return share
        left -= pixels
    return BUDGET


def _pixels_wanted(shape: Shape) -> int:
    if len(shape) < 3:
        return min(shape[0], _MOST_CURVES) * min(shape[-1], _LONGEST_CURVE) if shape else 1
    return min(shape[0], _MOST_MAPS) * prod(min(side, _LONGEST_SIDE) for side in shape[-2:])


def sheet_of(values: Tensor, pixels: int) -> Json:
    """For one sample's values with the channels first. A volume shows its middle slice."""
    values = values.float().nan_to_num(0, 0, 0)
    if values.numel() == len(values):
        return {"kind": "features", **curves_of(values.reshape(1, -1), pixels)}
    while values.dim() > 3:
        values = values[:, values.shape[1] // 2]
    order = values.flatten(1).var(1, correction=0).argsort(descending=True, stable=True)
    if values.dim() == 2:
        chosen = order[:_MOST_CURVES].sort().values
        return {"kind": "curves", "channels": chosen.tolist(), **curves_of(values[chosen], pixels)}
    each = pixels // min(len(values), _FEWEST_MAPS)
    height, width = _tile(values.shape[1], values.shape[2], each)
    chosen = order[: min(max(pixels // (height * width), 1), _MOST_MAPS)].sort().values
    tiles = functional.adaptive_avg_pool2d(values[chosen], (height, width))
    levels = (_scaled(tiles) * _LEVELS + _LEVELS).round().to(torch.uint8)
    image = Image.fromarray(levels.flatten(0, 1).numpy())
    image.putpalette(_palette())
    return {
        "kind": "maps",
        "channels": chosen.tolist(),
        "ranges": _ranges(values[chosen]),
        "image": data_url(image, "PNG"),
    }


def curves_of(curves: Tensor, pixels: int = BUDGET) -> Json:
    """Rows of values. A long one keeps the least and the greatest of each stretch."""
    most = min(max(pixels // len(curves), 16), _LONGEST_CURVE)
    points = curves
    if curves.shape[1] > most:
        low, high = (
            sign * functional.adaptive_max_pool1d(sign * curves, most // 2) for sign in (-1, 1)
        )
        points = torch.stack([low, high], -1).flatten(1)
    levels = (_scaled(points) * 127).round().to(torch.int8).contiguous()
    return {"ranges": _ranges(curves), "points": b64encode(levels.numpy().tobytes()).decode()}


def histogram_of(values: Tensor) -> Json:
    """Of all its values. Zeros, which can be most of them, are counted apart from the bins."""
    finite = values[values.isfinite()].double()
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    others = finite[finite != 0]
    return {
        "range": [_rounded(low), _rounded(high)],
        "counts": torch.histc(others, _BINS, low, high).long().tolist(),
        "zeros": len(finite) - len(others),
        "notFinite": values.numel() - len(finite),
        "count": values.numel(),
    }


def filters_of(weight: Tensor) -> Json:
    """A conv's first filters: in colour if they read three channels, else for the first one."""
    filters = weight.detach().float()[:_MOST_FILTERS]
    facts: Json = {"count": len(filters), "of": len(weight), "reads": weight.shape[1]}
    if filters.dim() == 3:
        return facts | curves_of(filters[:, 0])
    if filters.dim() == 5:
        filters = filters[:, :, filters.shape[2] // 2]
    colours = filters if filters.shape[1] == 3 else filters[:, :1].expand(-1, 3, -1, -1)
    levels = (_scaled(colours) * 127 + 128).round().to(torch.uint8).movedim(1, -1)
    image = Image.fromarray(levels.flatten(0, 1).contiguous().numpy())
    return facts | {"image": data_url(image, "PNG"), "sizes": list(filters.shape[2:])}


def data_url(image: Image.Image, format: str) -> str:
    file = BytesIO()
    image.save(file, format, quality=88)
    return f"data:image/{format.lower()};base64,{b64encode(file.getvalue()).decode()}"


def _tile(height: int, width: int, pixels: int) -> tuple[int, int]:
    """A map's size, divided by the least whole number that brings it within so many pixels."""
    factor = ceil(max(height, width) / _LONGEST_SIDE)
    while ceil(height / factor) * ceil(width / factor) > max(pixels, 1):
        factor += 1
    return ceil(height / factor), ceil(width / factor)


def _scaled(values: Tensor) -> Tensor:
    """Each along the first axis divided by its own largest magnitude."""
    largest = values.abs().amax(tuple(range(1, values.dim())), keepdim=True)
    return values / largest.where(largest > 0, 1)


def _ranges(values: Tensor) -> list[list[float]]:
    return [[_rounded(float(each.min())), _rounded(float(each.max()))] for each in values]


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


def _palette() -> bytes:
    stops, levels = np.linspace(0, 2 * _LEVELS, len(_SHADES)), np.arange(2 * _LEVELS + 1)
    colours = np.stack([np.interp(levels, stops, each) for each in _SHADES.T], -1)
    return bytes(colours.round().astype(np.uint8))
