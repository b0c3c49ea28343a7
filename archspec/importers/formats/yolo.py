"""The heads of YOLOv2 to v4, which predict a box for each anchor in each cell of a map."""

from collections.abc import Sequence
from typing import NamedTuple

from archspec.importers.formats.assembly import Assembly
from archspec.importers.formats.records import FormatError, Record
from archspec.ir.graph import Node, Output

_BOX = 5
"""A box's centre, its size and its objectness, which its class scores follow."""


class Head(NamedTuple):
    """A `[yolo]` or a `[region]` section, with the map that it reads and its anchors' sizes."""

    section: Record
    raw: Node
    widths: list[float]
    heights: list[float]


def head_of(section: Record, raw: Node) -> Head:
    sizes, total = section.numbers("anchors"), section.count("num", 1)
    mask = section.integers("mask") or range(min(total, len(sizes) + 1))
    if not all(0 <= index < min(total, len(sizes) // 2) for index in mask):
        raise FormatError("`anchors` lacks a width and a height for one of its `mask` or its `num`")
    channels = len(mask) * (_BOX + section.count("classes", 20))
    if raw.shape[0] != channels or len(raw.shape) != 3 or section.integer("coords", 4) != 4:
        raise FormatError(
            f"its anchors and classes need `filters={channels}` in the conv before it"
        )
    return Head(section, raw, [sizes[2 * i] for i in mask], [sizes[2 * i + 1] for i in mask])


def outputs(assembly: Assembly, heads: Sequence[Head], picture: Node) -> list[Output]:
    return [Output(f"head{number}", head.raw) for number, head in enumerate(heads, 1)]
