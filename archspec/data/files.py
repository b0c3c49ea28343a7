"""Finding the files that hold samples."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from archspec.diagnostics.errors import ArchspecError

PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga"}
)
ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
TABLE_SUFFIXES = frozenset({".csv", ".tsv"})

_NAMED_IN_A_NOTE = 3


class Unreadable(ArchspecError):
    """One input file can't be used. Others may still be."""

    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(f"`{path}` {reason}")


def is_array(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES


def is_sample(path: Path) -> bool:
    """Whether it is named as a picture or an array."""
    return is_array(path) or path.suffix.lower() in PICTURE_SUFFIXES


def visible(folder: Path) -> list[Path]:
    """A folder's entries by name, without the hidden ones that systems leave about."""
    entries = (each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX")))
    return sorted(entries, key=lambda entry: entry.name)


def files_under(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The visible files at any depth, by name."""
    above = _above | {folder.resolve()}
    for path in visible(folder):
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:  # A link may lead back up.
            yield from files_under(path, above)


def input_files(paths: Iterable[Path]) -> list[Path]:
    """The files among `paths`, and the pictures and arrays in the folders among them."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
        elif found := list(filter(is_sample, files_under(path))):
            files += found
        else:
            raise ArchspecError(f"the folder `{path}` holds no pictures and no .npy arrays")
    if not files:
        raise ArchspecError("the list of input files is empty")
    return files


def some_of(names: Sequence[object], most: int = _NAMED_IN_A_NOTE) -> str:
    """The first few, and how many more there are."""
    shown = ", ".join(map(str, names[:most]))
    return f"{shown}, and {len(names) - most:,} more" if len(names) > most else shown


def skipped_note(files: Sequence[object]) -> str:
    noun = "file" if len(files) == 1 else "files"
    return f"skipped {len(files):,} stray or unreadable {noun}: {some_of(files)}"
