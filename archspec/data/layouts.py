"""Finding a data set's parts and examples in a folder, as people arrange them.

flowers/rose/1.jpg                  flowers/train/rose/1.jpg, flowers/val/rose/2.jpg
labels.csv, images/1.jpg            train.csv, train_images/1.jpg, test_images/2.jpg
images/1.png, masks/1.png           images/train/1.png, masks/train/1.png
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from archspec.data.examples import CLASS_FOLDER, DataOptions, Example, Layout, Part
from archspec.data.files import files_under, is_sample, is_table, some_of, visible
from archspec.data.table_examples import FileIndex, table_part
from archspec.diagnostics.errors import ArchspecError

Split = Literal["train", "val", "test"]

MODEL_SUFFIX, CHECKPOINT_SUFFIX, CURVES_SUFFIX = ".safetensors", ".resume", ".curves.png"
"""The files of a run, which may lie among its data."""

_SPLIT_WORDS: dict[Split, set[str]] = {
    "train": {"train", "training"},
    "val": {"val", "valid", "validation"},
    "test": {"test", "testing", "pred"},
}
_SAMPLE_WORDS = {"image", "images", "img", "imgs", "input", "inputs", "signals", "volumes"}
_PARTNER_WORDS: dict[Layout, set[str]] = {
    "masks": {"mask", "masks", "labels", "annotations"},
    "targets": {"target", "targets"},
}
_PARTNER_ENDING = re.compile(r"[_.-](masks?|labels?|seg|segmentation|gt|target)$", re.IGNORECASE)
_SPREADSHEETS = ".xlsx", ".xls", ".ods"


class DataSet:
    """A folder or a table. Its parts are read when they are asked for.

    A data set without splits is all one part, `train`. With `prefer_table`, a table counts even if
    it lies beside class folders.
    """

    def __init__(self, path: Path, options: DataOptions, *, prefer_table: bool = False) -> None:
        if not (path.is_dir() or (is_table(path) and path.is_file())):
            what = "is neither a folder nor a table" if path.exists() else "doesn't exist"
            raise ArchspecError(f"`{path}` {what}; --data takes a folder, or a table saved as CSV")
        self.path, self.options = path, options
        self.root = path if path.is_dir() else path.parent
        self._prefer_table = prefer_table or bool(options.columns or options.file_column)
        self._entries = _entries(self.root)
        self._folders = _split_folders(self._entries)
        self._parts: dict[Split, Part | None] = {}

    def part(self, split: Split) -> Part | None:
        if split not in self._parts:
            self._parts[split] = part = self._read(split)
            if part and part.signal:  # Another part's columns may stand in another order.
                self.options = self.options._replace(signal=part.signal)
        return self._parts[split]

    def _read(self, split: Split) -> Part | None:
        if not self.path.is_dir():
            return self._table(self.path, _split_of(self.path)) if split == "train" else None
        folders = self._folders.get(split, [])
        tables = [x for x in _tables(self._entries) if _split_of(x) == split]
        has_classes = len(folders) == 1 and _has_class_folders(_entries(folders[0]))
        if tables and (self._prefer_table or not has_classes):
            return self._table(_only(tables), split)
        if paired := self._paired(folders):  # As `train_images/` and `train_masks/`.
            return paired
        if folders:
            part = self._folder(_only(folders), _entries(folders[0]))
            shared = [x for x in _tables(self._entries) if not _split_of(x)]
            if part.layout == "samples" and split == "train" and shared:
                return self._table(_only(shared), split)
            return part
        if nested := self._nested(split):
            return nested
        others = {folder for each in self._folders.values() for folder in each}
        rest = [x for x in self._entries if x not in others and not (is_table(x) and _split_of(x))]
        if split != "train" or (rest != self._entries and not any(map(_holds_samples, rest))):
            return None
        return self._folder(self.root, rest)

    def _table(self, path: Path, split: Split | None) -> Part:
        own = self._folders.get(split or "train", [])
        others = [x for each in self._folders.values() for x in each if x not in own]
        return table_part(path, FileIndex(self.root, own, others if own else ()), self.options)

    def _folder(self, folder: Path, entries: Sequence[Path]) -> Part:
        """The examples among some of a folder's entries."""
        if paired := self._paired([entry for entry in entries if entry.is_dir()]):
            return paired
        tables = _tables(entries)
        if tables and (self._prefer_table or not _has_class_folders(entries)):
            part = table_part(_only(tables), FileIndex(folder), self.options)
            prefix = "" if folder == self.root else f"{self._name(folder)}/"
            return part._replace(examples=[x._replace(name=prefix + x.name) for x in part.examples])
        sheet = next((x for x in entries if x.suffix.lower() in _SPREADSHEETS), None)
        if sheet and not _has_class_folders(entries):
            raise ArchspecError(f"`{sheet}` can't be read; save it as CSV")
        filled = [entry for entry in entries if entry.is_dir() and _holds_samples(entry)]
        are_classes = len(filled) > 1 or (len(filled) == 1 and not any(map(is_sample, entries)))
        examples, strays = [], []
        for entry in entries:
            # A name that isn't UTF-8 couldn't be stored as a label.
            cells = {CLASS_FOLDER: os.fsencode(entry.name).decode(errors="backslashreplace")}
            for path in _files(entry):
                if not is_sample(path) or (are_classes and path == entry):
                    strays.append(path)
                else:
                    examples.append(Example(self._name(path), path, cells if are_classes else {}))
        if are_classes:
            return Part(folder, "classes", examples, (CLASS_FOLDER,), strays=strays)
        return Part(folder, "samples", examples, strays=strays)

    def _nested(self, split: Split) -> Part | None:
        """For splits inside the folders of samples and of their partners."""
        if found := _pair_among([entry for entry in self._entries if entry.is_dir()]):
            layout, *folders = found
            inner = [_split_folders(_entries(folder)).get(split) for folder in folders]
            if inner[0] and inner[1]:
                return self._pairs(layout, inner[0][0], inner[1][0])
        return None

    def _paired(self, folders: Sequence[Path]) -> Part | None:
        found = _pair_among(folders)
        return self._pairs(*found) if found else None

    def _pairs(self, layout: Layout, samples: Path, partners: Path) -> Part:
        """Each sample with the partner of its stem, which may end in `_mask` or the like."""
        by_stem = defaultdict(list)
        for path in filter(is_sample, _files(partners)):
            by_stem[_stem(path, partners)].append(path)
        for stem, paths in list(by_stem.items()):
            by_stem.setdefault(_PARTNER_ENDING.sub("", stem), paths)
        examples, alone = [], []
        for path in filter(is_sample, _files(samples)):
            match by_stem.get(_stem(path, samples), []):
                case []:
                    alone.append(path)
                case [partner]:
                    examples.append(Example(self._name(path), path, partner=partner))
                case [first, second, *_]:
                    raise ArchspecError(f"both `{first}` and `{second}` go with `{path}`; keep one")
        if not examples:
            raise ArchspecError(
                f"no file in `{samples}` has one of the same stem in `{partners}`, as "
                "`1.jpg` would have `1.png`"
            )
        notes = []
        if alone:
            notes.append(f"left out {len(alone):,} with nothing in `{partners}`: {some_of(alone)}")
        strays = [x for folder in (samples, partners) for x in _files(folder) if not is_sample(x)]
        return Part(samples.parent, layout, examples, strays=strays, notes=notes)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def _entries(folder: Path) -> list[Path]:
    return [entry for entry in visible(folder) if not _is_a_runs_file(entry)]


def _files(entry: Path) -> list[Path]:
    found = files_under(entry) if entry.is_dir() else [entry]
    return [path for path in found if not _is_a_runs_file(path)]


def _is_a_runs_file(path: Path) -> bool:
    return path.name.endswith((MODEL_SUFFIX, CHECKPOINT_SUFFIX, CURVES_SUFFIX))


def _holds_samples(entry: Path) -> bool:
    found = files_under(entry) if entry.is_dir() else [entry]
    return any(is_sample(path) and not _is_a_runs_file(path) for path in found)


def _words(path: Path) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path.stem if is_table(path) else path.name)
    return set(re.findall("[a-z]+", spaced.lower()))


def _split_of(path: Path) -> Split | None:
    return next((split for split, words in _SPLIT_WORDS.items() if words & _words(path)), None)


def _split_folders(entries: Sequence[Path]) -> dict[Split, list[Path]]:
    """The folders that are splits. `train/` beside `car/` is a class, unless it holds folders.

    Where every folder has a split's word in its name, as `training_set` has, all are splits.
    """
    folders = [entry for entry in entries if entry.is_dir() and not _is_empty_of_data(entry)]
    are_all_splits = all(map(_split_of, folders))
    splits = defaultdict(list)
    for folder in folders:
        if split := _split_of(folder):
            is_exact = folder.name.lower() in _SPLIT_WORDS[split]
            has_own_table = any(_split_of(table) == split for table in _tables(entries))
            is_certain = _holds_folders(folder) if is_exact else _names_only_a_split(folder)
            if are_all_splits or has_own_table or is_certain:
                splits[split].append(folder)
    return dict(splits)


def _names_only_a_split(folder: Path) -> bool:
    """As `train_images` does, and `train_station` doesn't."""
    known = _SAMPLE_WORDS.union({"set", "data"}, *_SPLIT_WORDS.values(), *_PARTNER_WORDS.values())
    return len(_words(folder)) > 1 and _words(folder) <= known


def _is_empty_of_data(folder: Path) -> bool:
    return not (_holds_samples(folder) or _tables(visible(folder)))


def _holds_folders(folder: Path) -> bool:
    """Whether it has more folders than samples."""
    entries = visible(folder)
    return sum(entry.is_dir() for entry in entries) > sum(map(is_sample, entries))


def _has_class_folders(entries: Sequence[Path]) -> bool:
    """`cat_images/` and `dog_images/` are classes; `images_1/` and `images_2/` aren't."""
    names: set[object] = set()
    for folder in entries:
        if folder.is_dir() and _holds_samples(folder):
            words = _words(folder)
            names.add(frozenset(words - _SAMPLE_WORDS) if words & _SAMPLE_WORDS else folder.name)
    return len(names - {frozenset()}) > 1


def _tables(entries: Sequence[Path]) -> list[Path]:
    return [x for x in entries if is_table(x) and x.is_file() and "submission" not in _words(x)]


def _pair_among(folders: Sequence[Path]) -> tuple[Layout, Path, Path] | None:
    """The layout, the folder of samples and that of their masks or targets, if there are such."""
    for layout, words in _PARTNER_WORDS.items():
        partners = [x for x in folders if _words(x) & words and _holds_samples(x)]
        samples = [x for x in folders if x not in partners and _words(x) & _SAMPLE_WORDS]
        samples = samples or [x for x in folders if x not in partners and _split_of(x)]
        if len(partners) == len(samples) == 1:
            return layout, samples[0], partners[0]
    return None


def _stem(path: Path, folder: Path) -> str:
    return path.relative_to(folder).with_suffix("").as_posix()


def _only(paths: Sequence[Path]) -> Path:
    """The one candidate, or the one that is named as holding labels."""
    named = [path for path in paths if _words(path) & {"label", "labels"}]
    if len(paths) == 1 or len(named) == 1:
        return paths[0] if len(paths) == 1 else named[0]
    raise ArchspecError(f"the data may be in any of {some_of(paths)}; give one of them as --data")
