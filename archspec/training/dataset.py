"""The readable pictures of a folder, split into those to train on and those held out."""

import os
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from archspec.analysis.memory import available_memory
from archspec.data.files import skipped_note
from archspec.data.ports import ports_of, preprocess_for
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.ir.preprocess import Preprocess
from archspec.training.folders import ClassFolders, Example, hold_out
from archspec.training.pictures import Pictures
from archspec.training.request import Display

_MEMORY_SHARE_FOR_PICTURES = 0.3


class Dataset(NamedTuple):
    """`digest` tells by their names whether another run had the same pictures, split alike."""

    pictures: Pictures
    training: list[Example]
    held_out: list[Example]
    digest: str


def read_dataset(
    folders: ClassFolders, graph: Graph, stated: Preprocess | None, seed: int, display: Display
) -> Dataset:
    inputs, outputs = ports_of(graph)
    preprocess = preprocess_for(stated, inputs, outputs)
    assert preprocess and inputs[0].channels
    processes_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    budget = int(available_memory() * _MEMORY_SHARE_FOR_PICTURES / processes_here)
    pictures = Pictures(inputs[0].channels, preprocess, budget)
    total = len(folders.training) + len(folders.held_out or ())
    with display.bar("reading pictures", total) as advance:
        training = pictures.readable(folders.training, advance)
        held_out = pictures.readable(folders.held_out or (), advance)
    if skipped := [*pictures.unreadable, *folders.strays]:
        display.warn(skipped_note(skipped))
    if empty := set(range(len(folders.labels))) - {example.label for example in training}:
        raise ArchspecError(f"no picture of the class `{folders.labels[min(empty)]}` can be read")
    if folders.held_out is None:
        training, held_out = hold_out(training, seed)
    if not held_out:
        raise ArchspecError(
            f"`{folders.root}` has no pictures to hold out; give each class two or more, "
            "or put some in val/"
        )

    def names(examples: Sequence[Example]) -> list[str]:
        return [path.relative_to(folders.root).as_posix() for path, _ in examples]

    digest = sha256(ascii([names(training), names(held_out)]).encode()).hexdigest()
    return Dataset(pictures, training, held_out, digest)
