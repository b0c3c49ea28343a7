"""Writing files so that a failure or an interruption leaves the old ones whole."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import copymode, rmtree
from tempfile import mkdtemp

from archspec.diagnostics.errors import ArchspecError


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Gives a draft path for each, in a hidden folder beside it and under the same name.

    When the block ends well, the drafts that were written take their places.
    """
    targets = [Path(os.path.realpath(path)) for path in paths]
    folders: dict[Path, Path] = {}
    try:
        for path, target in zip(paths, targets, strict=True):
            if target.exists() and not target.is_file():
                raise ArchspecError(f"`{path}` isn't a regular file, so it can't be replaced")
            if target.parent not in folders:
                target.parent.mkdir(parents=True, exist_ok=True)
                folders[target.parent] = Path(mkdtemp(prefix=".archspec-", dir=target.parent))
        drafts = [
            folders[target.parent] / path.name for path, target in zip(paths, targets, strict=True)
        ]
        yield drafts
        for draft, target in zip(drafts, targets, strict=True):
            if draft.exists():
                if target.exists():
                    copymode(target, draft)
                draft.replace(target)
    except OSError as error:
        raise ArchspecError(f"`{paths[-1]}` can't be written: {error.strerror or error}") from None
    finally:
        for folder in folders.values():
            rmtree(folder, ignore_errors=True)


def refuse_inputs(path: Path, inputs: Iterable[object]) -> None:
    """Nothing replaces a file that it was made from. Inputs that aren't paths are passed over."""
    for each in inputs:
        if isinstance(each, Mapping):
            refuse_inputs(path, each.values())
        elif isinstance(each, str | os.PathLike):
            with suppress(OSError, ValueError):
                if path.samefile(each):
                    raise ArchspecError(f"`{path}` is one of the inputs; write to another file")


def claim(
    path: Path,
    inputs: Iterable[object],
    force: bool,
    replaceable: Callable[[Path], bool] = lambda path: False,
) -> None:
    """Refuse to write over an input, or without `force` over what may hold someone's work."""
    refuse_inputs(path, inputs)
    if path.is_file() and not force and not replaceable(path):
        raise ArchspecError(
            f"`{path}` already exists; name another file, or replace it with --force"
        )
