"""Choosing which groups a still picture opens, and the boxes and arrows that follow from that.

    depth 1:  input → [residual] → output
    depth 2:  input → ( fork → [conv] → [add], fork → [add] ) → output

An open group is a frame, and a value that enters it twice does so once, at a fork.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from archspec.ir.graph import Node, Output
from archspec.reports.parts import Part
from archspec.reports.subject import Subject

_PAGE_ROWS = 22
"""As many rows of boxes as are legible on one page."""
_PAGE_ROWS_SIDEWAYS = 12
_PAGE_BOXES = 48
_MOST_INSETS = 4
_MOST_ABREAST = 3


class Fork(NamedTuple):
    """Where a value branches after it has entered a group. So a skip starts inside its block."""

    group: Part
    value: Node


class Frame(NamedTuple):
    """An open group. A fold shows what is in its first copy."""

    part: Part
    inside: list["Frame | Part | Fork"]


End = Part | Fork | Node | Output
"""A box, a fork, a value that enters the scene, or one that leaves it."""


class Arrow(NamedTuple):
    tail: End
    head: End
    value: Node


class Scene:
    """The boxes, frames and arrows of one picture, in rows.

    It shows `depth` levels of `parts`, and whatever holds the faulty layer is open. In one that
    `is_sideways`, the rows stand from left to right.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        depth: int,
        outputs: Sequence[Output],
        faulty: Node | None = None,
        is_sideways: bool = False,
    ) -> None:
        self.depth = depth
        self.is_sideways = is_sideways
        self.page_rows = _PAGE_ROWS_SIDEWAYS if is_sideways else _PAGE_ROWS
        self.outputs = outputs
        self.boxes: list[Part] = []
        self.frames: list[Part] = []
        self.arrows: list[Arrow] = []
        self._faulty = faulty
        self._ends: dict[Node, End] = {}
        self.contents = [self._place(part, depth) for part in parts]
        for output in outputs:
            self._connect([output.node], output)
        abreast = Counter(arrow[:2] for arrow in self.arrows)
        self.bundles = {ends: count for ends, count in abreast.items() if count > _MOST_ABREAST}
        """By tail and head, how many values pass. Where they are many, one arrow stands for all."""
        unique = {arrow[:2] if arrow[:2] in self.bundles else arrow: arrow for arrow in self.arrows}
        self.arrows = list(unique.values())
        tails = (arrow.tail for arrow in self.arrows)
        self.inputs = sorted({x for x in tails if isinstance(x, Node)}, key=lambda x: x.index)
        self.rows: dict[End, int] = dict.fromkeys([*self.inputs, *self.boxes], 0)
        for tail, head, _ in self.arrows:
            self.rows[head] = max(self.rows.get(head, 0), self.rows[tail] + 1)
        # A box that reads nothing, such as a learned tensor, stands just above its first reader.
        heads = {arrow.head for arrow in self.arrows}
        for tail, head, _ in reversed(self.arrows):
            if isinstance(tail, Part) and tail not in heads:
                self.rows[tail] = self.rows[head] - 1

    @property
    def height(self) -> int:
        return max(self.rows.values(), default=0) + 1

    @property
    def size(self) -> int:
        """The rows that its arrows pass, all told. The time that a layout takes follows this."""
        return sum(map(self.length, self.arrows))

    @property
    def fits_page(self) -> bool:
        rows = self.height + len(self.frames) / 2
        is_sparse = len(self.boxes) <= _PAGE_BOXES and self.size <= 4 * _PAGE_BOXES
        return rows <= self.page_rows and is_sparse

    def length(self, arrow: Arrow) -> int:
        return self.rows[arrow.head] - self.rows[arrow.tail]

    def _place(self, part: Part, depth: int) -> Frame | Part:
        prototype = part.prototype
        if not prototype.parts or (depth <= 1 and not part.holds(self._faulty)):
            self.boxes.append(part)
            self._connect(part.reads(), part)
            self._ends |= dict.fromkeys(part.nodes, part)
            return part
        self.frames.append(part)
        start = len(self.arrows)
        inside = [self._place(inner, depth - 1) for inner in prototype.parts]
        # What leaves a fold comes from its last copy, for which the first stands.
        pairs = zip(part.nodes[-len(prototype.nodes) :], prototype.nodes, strict=True)
        self._ends |= {node: self._ends[drawn] for node, drawn in pairs if drawn in self._ends}
        return Frame(part, [*self._forks(part, start), *inside])

    def _connect(self, values: Sequence[Node], head: End) -> None:
        self.arrows += [Arrow(self._ends.get(value, value), head, value) for value in values]

    def _forks(self, group: Part, start: int) -> list[Fork]:
        """Give a fork to each value that enters the group more than once.

        The group's arrows are those from `start` on. Any from an inner group's fork stay there.
        """
        arrows = self.arrows[start:]
        del self.arrows[start:]
        entering = [x for x in arrows if not (group.holds(x.value) or isinstance(x.tail, Fork))]
        counts = Counter(arrow.value for arrow in entering)
        forks = {value: Fork(group, value) for value, count in counts.items() if count > 1}
        for value, fork in forks.items():
            self._connect([value], fork)
        self.arrows += [
            Arrow(tail if isinstance(tail, Fork) else forks.get(value, tail), head, value)
            for tail, head, value in arrows
        ]
        return list(forks.values())


def scene_of(
    parts: Sequence[Part], subject: Subject, depth: int | None, is_sideways: bool = False
) -> Scene:
    """The scene of a network. Without `depth`, as many levels show as fit a page, or else one."""
    outputs = subject.graph.outputs
    scene = Scene(parts, depth or 1, outputs, subject.faulty, is_sideways)
    while depth is None and any(box.prototype.parts for box in scene.boxes):
        deeper = Scene(parts, scene.depth + 1, outputs, subject.faulty, is_sideways)
        if not deeper.fits_page:
            break
        scene = deeper
    return scene


def insets_of(scene: Scene) -> dict[Part, Scene]:
    """One of each design among the closed blocks, opened, to stand beside the network."""
    designs: dict[object, tuple[Part, Scene]] = {}
    for block in _blocks(scene.boxes):
        inset = Scene(block.parts, 1, [Output("", block.nodes[-1])], None, scene.is_sideways)
        kinds = tuple(part.kind.partition(" ")[0] for part in block.parts)
        if inset.fits_page:
            designs.setdefault((kinds, inset.size), (block, inset))
    chosen: set[Part] = set()
    rows = max(scene.height + len(scene.frames), scene.page_rows // 2)
    # Those with branches have the most to tell.
    for block, inset in sorted(designs.values(), key=lambda each: each[1].size < each[1].height):
        if inset.height - 1 <= rows and len(chosen) < _MOST_INSETS:
            chosen.add(block)
            rows -= inset.height
    return {block: inset for block, inset in designs.values() if block in chosen}


def _blocks(parts: Sequence[Part]) -> Iterator[Part]:
    """The written groups that have layers of their own, rather than just other groups."""
    for group in (part.prototype for part in parts):
        is_block = bool(group.spans) and not group.is_repeat
        if is_block and any(not inner.prototype.parts for inner in group.parts):
            yield group
        yield from _blocks(group.parts)
