"""A Darknet weights file: a short header, then every layer's numbers in turn, with no names."""

import re
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.formats.assembly import Assembly, shape_of
from archspec.ir.graph import Node


class StoredWeight(NamedTuple):
    """A weight's place in the file. `section` counts as Darknet does, from 0 after `[net]`.

    A `transposed` one is stored inputs by outputs; None leaves that to the file's version.
    """

    section: int
    node: Node
    weight: str
    transposed: bool | None = False

    @property
    def size(self) -> int:
        return prod(shape_of(self.node, self.weight))


def fill_from(path: Path, slots: Sequence[StoredWeight], assembly: Assembly) -> str:
    """Read the file into the slots, and say what was checked."""
    numbers, is_transposed = _numbers(path)
    needed = sum(slot.size for slot in slots)
    filled = _backbone(path, slots, len(numbers)) or slots
    if len(numbers) != sum(slot.size for slot in filled):
        raise ArchspecError(
            f"`{path}` holds {len(numbers):,} numbers, and this network has {needed:,}; it is "
            + ("cut short, or " if len(numbers) < needed else "")
            + "for another `.cfg`, such as one with other `classes`"
        )
    start = 0
    for slot in filled:
        values = numbers[start : start + slot.size]
        start += slot.size
        if slot.transposed or (slot.transposed is None and is_transposed):
            values = values.reshape(-1, shape_of(slot.node, slot.weight)[0]).T
        assembly.fill(slot.node, slot.weight, values)
    if len(filled) < len(slots):
        first = slots[len(filled)].section
        assembly.note(f"{path.name} is a backbone; the layers from number {first} on are untrained")
    return f"{len(numbers):,} numbers"


def _numbers(path: Path) -> tuple[np.ndarray, bool]:
    """What follows the header, and whether its linear layers are transposed."""
    content = path.read_bytes()
    major, minor = np.frombuffer(content[:8].ljust(8), "<i4").tolist()
    header = 20 if major * 10 + minor >= 2 else 16  # The count of pictures seen grew to 64 bits.
    if (
        len(content) < header
        or len(content) % 4
        or not 0 <= min(major, minor) <= max(major, minor) < 2**16
    ):
        raise ArchspecError(f"`{path}` isn't a Darknet weights file, or it is cut short")
    return np.frombuffer(content, "<f4", offset=header), max(major, minor) > 1000


def _backbone(path: Path, slots: Sequence[StoredWeight], count: int) -> Sequence[StoredWeight]:
    """The slots of a file such as `darknet53.conv.74`, which holds the first 74 sections."""
    cut = re.search(r"\.(\d+)(\.weights)?$", path.name)
    first = [slot for slot in slots if cut and slot.section < int(cut[1])]
    return first if sum(slot.size for slot in first) == count else ()
