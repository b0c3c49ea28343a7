"""A folder of class folders, as labelled files for training and for holding out."""

import os
import random
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from archspec.data.files import PICTURE_SUFFIXES, files_under, visible
from archspec.diagnostics.errors import ArchspecError
from archspec.training.request import CHECKPOINT_SUFFIX, CURVES_SUFFIX, MODEL_SUFFIX

HELD_OUT_SHARE = 0.2
_TRAINING_NAMES = "train", "training"
_VALIDATION_NAMES = "val", "valid", "validation"
_TEST_NAMES = "test", "testing", "pred"
_SPLIT_NAMES = {*_TRAINING_NAMES, *_VALIDATION_NAMES, *_TEST_NAMES}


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
    others = [validation_folder, _split_named(root, _TEST_NAMES, may_be_flat=True)]
    strays: list[Path] = []
    training = _pictures_by_class(training_folder or root, strays, but=others)
    labels = tuple(known_labels if sorted(known_labels) == sorted(training) else sorted(training))
    if len(labels) < 2:
        found = f"only `{labels[0]}`" if labels else "none"
        inner = (training_folder or root) / labels[0] if labels else None
        hint = f"; try --data {inner}" if inner and inner.is_dir() and _holds_folders(inner) else ""
        raise ArchspecError(
            f"`{training_folder or root}` needs a folder of pictures for each of two or more "
            f"classes, as in {root / 'rose' / '1.jpg'}, but has {found}{hint}"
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


def _split_named(root: Path, names: Sequence[str], *, may_be_flat: bool = False) -> Path | None:
    """A folder of such a name that holds folders. One of pictures is a class, as of trains.

    Where every folder is named as a split, one word of the name will do, as in `training_set`.
    """
    words = {
        folder: set(re.findall("[a-z]+", folder.name.lower()))
        for folder in visible(root)
        if folder.is_dir()
    }
    are_all_splits = all(own & _SPLIT_NAMES for own in words.values())
    for folder, own in words.items():
        is_named = folder.name.lower() in names
        if (is_named or (are_all_splits and own.intersection(names))) and _holds_folders(folder):
            return folder
        if (
            is_named
            and are_all_splits
            and not may_be_flat
            and any(map(_is_picture, visible(folder)))
        ):
            raise ArchspecError(f"the pictures in `{folder}` need to be in class folders")
    return None


def _holds_folders(folder: Path) -> bool:
    """Whether it has more folders than pictures."""
    entries = visible(folder)
    return sum(entry.is_dir() for entry in entries) > sum(map(_is_picture, entries))


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def _is_a_runs_file(path: Path) -> bool:
    return path.name.endswith((MODEL_SUFFIX, CHECKPOINT_SUFFIX, CURVES_SUFFIX))


def _pictures_by_class(
    folder: Path, strays: list[Path], but: Sequence[Path | None] = ()
) -> dict[str, list[Path]]:
    classes = defaultdict[str, list[Path]](list)
    for entry in visible(folder):
        if entry in but:
            continue
        # A name that isn't UTF-8 couldn't be stored as a label.
        label = os.fsencode(entry.name).decode(errors="backslashreplace")
        for path in files_under(entry) if entry.is_dir() else [entry]:
            if not _is_a_runs_file(path):
                (classes[label] if path != entry and _is_picture(path) else strays).append(path)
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
