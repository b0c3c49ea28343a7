"""A folder of class folders, as labelled files for training and for holding out."""

import os
import random
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from archspec.deploy.pictures import PICTURE_SUFFIXES, files_under, visible
from archspec.diagnostics.errors import ArchspecError

HELD_OUT_SHARE = 0.2
_TRAINING_NAMES = "train", "training"
_VALIDATION_NAMES = "val", "valid", "validation"


class Example(NamedTuple):
    path: Path
    label: int


class ClassFolders(NamedTuple):
    """The files that look like pictures. `held_out` is None without a `val/` folder."""

    root: Path
    labels: tuple[str, ...]
    training: list[Example]
    held_out: list[Example] | None
    strays: list[Path]


def read_folders(root: Path, known_labels: Sequence[str] = ()) -> ClassFolders:
    """Classes are numbered in the order of their names, as torchvision numbers them, unless
    `known_labels` lists just these names."""
    if not root.is_dir():
        raise ArchspecError(f"`{root}` isn't a folder; --data takes a folder of class folders")
    training_folder = _split_named(root, _TRAINING_NAMES)
    validation_folder = _split_named(root, _VALIDATION_NAMES)
    strays: list[Path] = []
    training = _pictures_by_class(training_folder or root, strays, but=validation_folder)
    labels = tuple(known_labels if sorted(known_labels) == sorted(training) else sorted(training))
    if len(labels) < 2:
        found = f"only `{labels[0]}`" if labels else "none"
        raise ArchspecError(
            f"`{training_folder or root}` needs a folder of pictures for each of two or more "
            f"classes, as in {root / 'rose' / '1.jpg'}, but has {found}"
        )
    held_out = None
    if validation_folder:
        validation = _pictures_by_class(validation_folder, strays)
        if unknown := sorted(validation.keys() - training.keys()):
            raise ArchspecError(
                f"`{validation_folder / unknown[0]}` is a class with no pictures to train on"
            )
        held_out = _examples(validation, labels)
    return ClassFolders(root, labels, _examples(training, labels), held_out, strays)


def _split_named(root: Path, names: Sequence[str]) -> Path | None:
    """A folder of such a name that holds folders. One of pictures is a class, as of trains."""
    for folder in visible(root):
        if folder.name.lower() in names and folder.is_dir():
            entries = visible(folder)
            pictures = sum(entry.suffix.lower() in PICTURE_SUFFIXES for entry in entries)
            if sum(entry.is_dir() for entry in entries) > pictures:
                return folder
            if pictures and _has_only_splits_beside(folder):
                raise ArchspecError(f"the pictures in `{folder}` need to be in class folders")
    return None


def _has_only_splits_beside(folder: Path) -> bool:
    """Whether a folder and its neighbours are all named as parts of a data set."""
    parts = {*_TRAINING_NAMES, *_VALIDATION_NAMES, "test"}
    return all(each.name.lower() in parts for each in visible(folder.parent) if each.is_dir())


def _pictures_by_class(
    folder: Path, strays: list[Path], but: Path | None = None
) -> dict[str, list[Path]]:
    classes = defaultdict[str, list[Path]](list)
    for entry in visible(folder):
        if not entry.is_dir():
            strays.append(entry)
        elif entry != but:
            # A name that isn't UTF-8 couldn't be stored as a label.
            label = os.fsencode(entry.name).decode(errors="backslashreplace")
            for path in files_under(entry):
                is_picture = path.suffix.lower() in PICTURE_SUFFIXES
                (classes[label] if is_picture else strays).append(path)
    return classes


def _examples(classes: dict[str, list[Path]], labels: Sequence[str]) -> list[Example]:
    return [Example(path, n) for n, label in enumerate(labels) for path in classes.get(label, ())]


def hold_out(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Those to train on, and the same share of each class to hold out."""
    by_class = defaultdict(list)
    for example in examples:
        by_class[example.label].append(example)
    chooser, held_out = random.Random(seed), set()
    for members in by_class.values():
        count = min(max(round(HELD_OUT_SHARE * len(members)), 1), len(members) - 1)
        held_out.update(chooser.sample(members, count))
    return [x for x in examples if x not in held_out], [x for x in examples if x in held_out]
