"""The heads of YOLOv2 to v4, which predict a box for each anchor in each cell of a map.

    3 anchors × 85 fields × H × W    becomes    (H · W · 3) boxes × 85

A box is as Darknet reports it: the centre's x and y, the width and the height, all as shares of
the picture; the objectness; and each class's probability times the objectness.
"""

from collections.abc import Sequence
from typing import NamedTuple

from archspec.importers.formats.assembly import Assembly
from archspec.importers.formats.records import FormatError, Section
from archspec.ir.graph import Node
from archspec.ops.activation import Sigmoid
from archspec.ops.arithmetic import Affine
from archspec.ops.base import Op
from archspec.ops.coordinates import Grid
from archspec.ops.functions import Exp, Pow
from archspec.ops.layout import Reshape, Slice
from archspec.ops.merge import Add, Concat, Mul
from archspec.ops.patterns import Rearrange
from archspec.ops.reduction import Softmax
from archspec.ops.shapes import show
from archspec.ops.symbolic import SizeExpr

_BOX = 5
"""A box's centre, its size and its objectness, which its class scores follow."""
_BY_ANCHOR = Rearrange(pattern="f h w a -> (a f) h w")


class Head(NamedTuple):
    """A `[yolo]` or a `[region]` section, with its map and each anchor's width and height."""

    section: Section
    raw: Node
    anchors: tuple[float, ...]


def head_of(section: Section, raw: Node) -> Head:
    """The head that a section describes, checked against the map that it reads."""
    sizes, total = section.numbers("anchors"), section.count("num", 1)
    mask = section.integers("mask") or range(min(total, len(sizes) + 1))
    if not all(0 <= index < min(total, len(sizes) // 2) for index in mask):
        raise FormatError("`anchors` lacks a width and a height for one of its `mask` or its `num`")
    channels = len(mask) * (_BOX + section.count("classes", 20))
    if raw.shape[0] != channels or len(raw.shape) != 3 or section.integer("coords", 4) != 4:
        raise FormatError(
            f"its anchors and classes need `filters={channels}` in the conv before it"
        )
    return Head(section, raw, tuple(sizes[2 * index + side] for index in mask for side in (0, 1)))


def decoded_boxes(assembly: Assembly, heads: Sequence[Head], picture: Node) -> Node:
    """The boxes of all heads, one after another."""
    rows = []
    for number, head in enumerate(heads, 1):
        with assembly.block(f"decode{number}", "decode", raw=head.raw, picture=picture):
            rows.append(_decoded(assembly, head, picture))
    return assembly.add(Concat(), *rows) if len(rows) > 1 else rows[0]


def activated_map(assembly: Assembly, head: Head) -> Node:
    """What a later layer reads from a `[yolo]` section.

    That is its map with the centres, the objectness and the classes activated, and the sizes raw.
    """
    add, chain, sigmoid = assembly.add, assembly.chain, _sigmoid(head)
    fields = add(_by_field(head), head.raw)
    offsets = chain(fields, Slice(end=2), *sigmoid, *_stretch(head))
    sizes = chain(fields, Slice(start=2, end=4))
    scores = chain(fields, Slice(start=4), *sigmoid)
    return add(_BY_ANCHOR, add(Concat(), offsets, sizes, scores))


def _by_field(head: Head) -> Op:
    return Rearrange(pattern="(a f) h w -> f h w a", sizes={"a": len(head.anchors) // 2})


def _sigmoid(head: Head) -> list[Op]:
    """With `new_coords`, the conv before the head has already applied it."""
    return [] if head.section.flag("new_coords") else [Sigmoid()]


def _stretch(head: Head) -> list[Op]:
    """`scale_x_y` lets a centre reach the edges of its cell."""
    scale = head.section.number("scale_x_y", 1)
    return [] if scale == 1 else [Affine(mul=scale, add=round((1 - scale) / 2, 9))]


def _decoded(assembly: Assembly, head: Head, picture: Node) -> Node:
    """One head's boxes."""
    add, chain, section = assembly.add, assembly.chain, head.section
    is_region, by_field, sigmoid = section.kind == "region", _by_field(head), _sigmoid(head)
    fields = add(by_field, head.raw)

    offsets = chain(fields, Slice(end=2), *sigmoid, *_stretch(head))
    cells = chain(fields, Grid(), Slice(start=1))  # Its first channel counts the anchors.
    centres = _as_shares(assembly, add(Add(), offsets, cells), head.raw)

    growth = [Affine(mul=2), Pow(exponent=2)] if section.flag("new_coords") else [Exp()]
    sizes = chain(fields, Slice(start=2, end=4), *growth, _BY_ANCHOR, Affine(mul=head.anchors))
    sizes = _as_shares(assembly, add(by_field, sizes), head.raw if is_region else picture)

    objectness = chain(fields, Slice(start=4, end=_BOX), *sigmoid)
    class_activation = sigmoid
    if is_region:
        class_activation = [Softmax()] if section.flag("softmax") else []
    scores = add(Mul(), chain(fields, Slice(start=_BOX), *class_activation), objectness)
    boxes = add(Concat(), centres, sizes, objectness, scores)
    return add(Rearrange(pattern="f h w a -> (h w a) f", layout="channels_first"), boxes)


def _as_shares(assembly: Assembly, pair: Node, whole: Node) -> Node:
    """An x and a y, as shares of another value's width and height."""
    factors = 1 / SizeExpr.of(whole, 2), 1 / SizeExpr.of(whole, 1)
    return assembly.add_sized(Affine, pair, mul=factors)


def reorg(assembly: Assembly, x: Node, stride: int) -> Node:
    """YOLOv2's passthrough. Darknet unshuffles the pixels of the same memory in another shape."""
    cell = stride * stride
    if len(x.shape) != 3 or x.shape[0] % cell or any(size % stride for size in x.shape[1:]):
        raise FormatError(f"a stride of {stride} doesn't divide its {show(x.shape)} input")
    height, width = SizeExpr.of(x, 1), SizeExpr.of(x, 2)
    with assembly.block("reorg", "reorg"):
        y = assembly.add_sized(Reshape, x, shape=(x.shape[0] // cell, height * stride, -1))
        sizes = {"p": stride, "q": stride}
        y = assembly.add(Rearrange(pattern="c (h p) (w q) -> (p q c) h w", sizes=sizes), y)
        shape = x.shape[0] * cell, height // stride, width // stride
        return assembly.add_sized(Reshape, y, shape=shape)
