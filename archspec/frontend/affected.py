"""The specs that a change to some files may have broken, which is what a commit hook checks."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from archspec.diagnostics.errors import SpecError
from archspec.frontend.draft import Options, draft_of
from archspec.frontend.parse.document import looks_like_spec
from archspec.frontend.parse.library import open_spec
from archspec.frontend.problems import Problem

_NAMED_AS_SPEC = re.compile(r"(^|/)(spec|specs/[^/]+|[^/]+\.archspec)\.ya?ml$")
_SUFFIXES = ".yaml", ".yml"


def affected_specs(changed: Sequence[str]) -> list[str]:
    """Those of `changed` that are specs, then the specs under this folder that use one of them.

    What git has staged counts as changed too, and so does a used file that is missing.
    """
    specs = [name for name in changed if _is_spec(name)]
    staged = _git("diff", "--cached", "--name-only", "--relative") or ()
    touched = {os.path.realpath(name) for name in (*changed, *staged)}
    listed = {os.path.realpath(name) for name in specs}
    for name in _yaml_files():
        if os.path.realpath(name) not in listed and Path(name).is_file() and _is_spec(name):
            with suppress(SpecError):
                used = draft_of(Path(name), Options(accept_blocks=True)).library.paths
                if any(_is_hit(path, touched) for path in used):
                    specs.append(name)
    return specs


def _is_hit(path: Path, touched: set[str]) -> bool:
    return not os.path.exists(path) or os.path.realpath(path) in touched  # noqa: PTH110 (it never raises)


def _is_spec(name: str) -> bool:
    if _NAMED_AS_SPEC.search(Path(name).as_posix()):
        return True
    with suppress(Problem):
        return looks_like_spec(open_spec(Path(name)).text)
    return False


def _yaml_files() -> Iterator[str]:
    known = _git("ls-files", "--cached", "--others", "--exclude-standard")
    if known is not None:
        yield from (name for name in known if name.endswith(_SUFFIXES))
        return
    for folder, inner, files in os.walk("."):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        yield from (str(Path(folder, name)) for name in sorted(files) if name.endswith(_SUFFIXES))


def _git(*arguments: str) -> list[str] | None:
    """The file names that a command lists, or None outside a repository."""
    try:
        listed = subprocess.run(["git", *arguments, "-z"], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    return [os.fsdecode(name) for name in listed.split(b"\0") if name]
