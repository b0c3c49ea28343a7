"""Writing files so that a failure or an interruption leaves the old ones whole."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from shutil import copymode, rmtree
from tempfile import gettempdir

from archspec.diagnostics.errors import ArchspecError, Unwritable

_SAME_KIND = {".yml": ".yaml", ".htm": ".html", ".jpeg": ".jpg", ".gv": ".dot"}
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_scratch_folders: set[Path] = set()


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Gives a draft path for each, in a hidden folder beside it and under the same name.

    When the block ends well, the drafts that were written take their places, with the rights of
    the files that they replace or else those of any new file. Errors never name a draft,
    and of the files in one folder they name the last.
    """
    with ExitStack() as stack:
        folders: dict[Path, Path] = {}
        parents = {path: _target(path).parent for path in paths}
        for parent, last in {parent: path for path, parent in parents.items()}.items():
            with _naming({parent: last}):
                stack.enter_context(_made_unless_left_empty(parent))
                folders[parent] = stack.enter_context(scratch_folder(parent))
        drafts = {folders[parents[path]] / path.name: path for path in paths}
        with _naming(drafts):
            yield list(drafts)
            for draft, path in drafts.items():
                if draft.exists():
                    _put_in_place(draft, _target(path))


@contextmanager
def _made_unless_left_empty(folder: Path) -> Iterator[None]:
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        if not folder.exists():  # Were it a file, writing in it would give the clearer error.
            folder.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        with suppress(OSError):
            for each in missing:
                each.rmdir()


def _target(path: Path) -> Path:
    """The file that writing to `path` would change, if it may be changed."""
    target = Path(os.path.realpath(path))
    if os.path.exists(target) and not target.is_file():  # noqa: PTH110 (it never raises)
        raise ArchspecError(f"`{path}` isn't a regular file, so it can't be replaced")
    if _kind(target) != _kind(path):
        raise ArchspecError(
            f"`{path}` is a link to `{target}`, a file of another kind; "
            "remove the link, or name another file"
        )
    return target


def _kind(path: Path) -> str:
    return _SAME_KIND.get(path.suffix.lower(), path.suffix.lower())


def _put_in_place(draft: Path, target: Path) -> None:
    # Some writers make their files private, so a new empty file shows what the umask allows.
    example = target if target.exists() else draft.with_name(".new")
    if example != target:
        example.touch()
    with suppress(OSError):  # Some file systems keep no rights.
        copymode(example, draft)
    draft.replace(target)


@contextmanager
def _naming(drafts: Mapping[Path, Path]) -> Iterator[None]:
    """Errors speak of the paths for which these drafts stand."""

    def reworded(text: str) -> str:
        for draft, path in drafts.items():
            text = text.replace(str(draft), str(path)).replace(str(draft.parent), str(path.parent))
        return text

    try:
        yield
    except OSError as error:
        path = drafts.get(Path(str(error.filename)), [*drafts.values()][-1])
        reason = error.strerror or reworded(str(error))
        raise Unwritable(f"`{path}` can't be written: {reason}") from None
    except ArchspecError as error:
        error.args = tuple(reworded(each) if isinstance(each, str) else each for each in error.args)
        raise


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A hidden folder that is removed afterwards, even when the process is told to end."""
    folder = Path(parent or gettempdir(), f".archspec-{os.urandom(6).hex()}")
    with _removing_scratch_on_signals():
        _scratch_folders.add(folder)
        try:
            # On Windows, files would keep a private folder's rights after moving out of it.
            folder.mkdir(0o777 if os.name == "nt" else 0o700)
            yield folder
        finally:
            rmtree(folder, ignore_errors=True)
            _scratch_folders.discard(folder)


@contextmanager
def _removing_scratch_on_signals() -> Iterator[None]:
    """Only signals that would end the process unannounced are handled: a program's own stay."""

    def end(number: int, frame: object) -> None:
        for folder in list(_scratch_folders):
            rmtree(folder, ignore_errors=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    possible = _ENDING_SIGNALS if threading.current_thread() is threading.main_thread() else []
    handled = [number for number in possible if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, end)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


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
    """Refuse to write over an input, or without `force` over what may hold someone's work.

    This suggests `--force`, so call it only once the source has proved usable.
    """
    refuse_inputs(path, inputs)
    if os.path.exists(_target(path)) and not force and not replaceable(path):  # noqa: PTH110
        raise ArchspecError(
            f"`{path}` already exists; name another file, or replace it with --force (`force=True`)"
        )
