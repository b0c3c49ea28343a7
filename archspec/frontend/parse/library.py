"""Finding, reading and linking spec files."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from textwrap import dedent
from typing import Any

import yaml

from archspec.diagnostics.source import Source, Span
from archspec.frontend import limits
from archspec.frontend.parse import reader
from archspec.frontend.parse.bundle import Stored
from archspec.frontend.parse.document import Document, as_items, as_word
from archspec.frontend.problems import Problem, Reporter, brief
from archspec.frontend.suggest import closest

_PACKAGE = Path(__file__).parents[2]
# A wheel has the specs inside the package, and a checkout has them beside it.
BUNDLED = _PACKAGE / "specs" if (_PACKAGE / "specs").is_dir() else _PACKAGE.parent / "specs"

Spec = str | os.PathLike[str] | Mapping[str, Any] | Source
"""A spec as a caller gives it: a path, a bundled name, YAML text or plain data."""
_Identity = Path | str
"""What tells one file from another, however it is reached."""


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.yaml"))


def is_yaml_text(spec: object) -> bool:
    """Whether this is a spec's own text, rather than its path or its name."""
    if not isinstance(spec, str) or os.path.exists(spec):  # noqa: PTH110 (it never raises)
        return False
    return "\n" in spec or spec.lstrip().startswith("{")


def open_spec(spec: Spec) -> Source:
    """The text of a spec, however it was given."""
    if isinstance(spec, Source):
        return spec
    if isinstance(spec, Mapping):
        return source_of(spec, "<spec>")
    if is_yaml_text(spec):
        return reader.decode(dedent(str(spec)).encode(errors="replace"), "<spec>")
    name = os.fspath(spec)
    nowhere = Span(Source(name, ""), 0, 0)
    return _read_file(_find(name, Path(), nowhere), nowhere)


def source_of(data: object, name: str) -> Source:
    """Python data as YAML, so that it is read and reported on like a file."""
    nowhere = Span(Source(name, ""), 0, 0)
    try:
        text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=1000)
    except yaml.representer.RepresenterError as error:
        message = f"a spec holds plain data, not a `{type(error.args[1]).__name__}`"
        raise Problem("bad-value", message, nowhere) from None
    except RecursionError:
        raise limits.exceeded("the data nests too deeply", limits.YAML_DEPTH, nowhere) from None
    return Source(name, text.removesuffix("...\n"))


class _Dumper(yaml.CSafeDumper):
    """Writes plain data, and whatever behaves like it."""

    def represent_other(self, data: Any) -> yaml.Node:
        """Data by what it can do, which takes in NumPy's numbers and Hydra's configs."""
        kinds: Any = (str, str), (Integral, int), (Real, float), (Mapping, dict), (Sequence, list)
        for kind, plain in (*kinds, (os.PathLike, os.fspath)):
            if isinstance(data, kind):
                return self.represent_data(plain(data))
        return self.represent_undefined(data)


_Dumper.add_multi_representer(object, _Dumper.represent_other)


def _find(name: str, folder: Path, span: Span) -> Path:
    path = folder / name
    if not os.path.exists(path) or os.path.isdir(path):  # noqa: PTH110, PTH112 (they never raise)
        if name.isidentifier() and (BUNDLED / f"{name[:100]}.yaml").is_file():
            return BUNDLED / f"{name}.yaml"
        if not os.path.isdir(path):  # noqa: PTH112
            raise Problem("unknown-file", _not_found(name, path), span)
    return path


def _not_found(name: str, path: Path) -> str:
    message = f"there is no file or bundled spec {brief(name)}"
    if name == "spec.yaml":
        return f"{message}; name a spec, or start one with `archspec new`"
    nearby = [file.name for file in path.parent.glob("*.y*ml")] if path.parent == Path() else []
    guess = closest(Path(name).stem, [*bundled_names()]) if "/" not in name else None
    guess = next((file for file in nearby if Path(file).stem == Path(name).stem), guess)
    return message + (f"; did you mean `{guess}`?" if guess else "; see `archspec list`")


def _read_file(path: Path, span: Span) -> Source:
    try:
        with path.open("rb") as file:
            data = file.read(2**16)
            data += file.read(limits.FILE_BYTES) if len(data) == 2**16 else b""
    except OSError as error:
        raise Problem("unknown-file", f"`{path}` can't be read: {error.strerror}", span) from None
    source = reader.decode(data, str(path), path)
    source.is_bundled = path.parent == BUNDLED
    return source


class Library:
    """The documents of one spec: its own, and those that it uses.

    `edited` holds text that stands in for files, by resolved path, such as an editor's unsaved
    text. `paths` are the files that it looked for, missing ones included.
    """

    def __init__(self, reporter: Reporter, edited: Mapping[Path, str]) -> None:
        self.documents: dict[Source, Document] = {}
        self.paths: list[Path] = []
        self._reporter = reporter
        self._edited = edited
        self._loaded: dict[_Identity, Document] = {}
        self._loading: dict[_Identity, str] = {}

    def load(self, source: Source) -> Document:
        document = self.documents[source] = Document(
            reader.read(source, self._reporter), self._reporter
        )
        if uses := as_items(document.body.get("use")):
            self._loading[identity := _identity(source)] = source.name
            for item in uses:
                with self._reporter.catching():
                    document.uses[item] = self._use(as_word(item, "a file to use"), item.span)
            del self._loading[identity]
            document.lacks_blocks |= len(document.uses) < len(uses)
            document.lacks_blocks |= any(used.lacks_blocks for used in document.uses.values())
        return document

    def _use(self, name: str, span: Span) -> Document:
        source = self._open(name, span)
        identity = _identity(source)
        if identity in self._loading:
            names = list(self._loading.values())[list(self._loading).index(identity) :]
            raise Problem("cycle", f"files use each other: {' → '.join([*names, names[0]])}", span)
        if identity not in self._loaded:
            if len(self.documents) > limits.USED_FILES:
                raise limits.exceeded("the spec uses too many files", limits.USED_FILES, span)
            self._loaded[identity] = self.load(source)
        return self._loaded[identity]

    def _open(self, name: str, span: Span) -> Source:
        user = span.source
        if isinstance(user, Stored):
            if stored := user.sibling(name):
                return stored
            message = f"{brief(name)} isn't stored with this spec, which can read no other file"
            raise Problem("unknown-file", message, span)
        folder = user.path.parent if user.path else Path()
        self.paths.append(path := folder / name)
        if self._edited and name.isprintable() and (real := _resolved(path)) in self._edited:
            return Source(str(path), self._edited[real], path)
        path = self.paths[-1] = _find(name, folder, span)
        if known := self._loaded.get(_resolved(path)):
            return known.source
        if not path.is_file():
            raise Problem("unknown-file", f"`{path}` isn't a regular file", span)
        return _read_file(path, span)


def _identity(source: Source) -> _Identity:
    return _resolved(source.path) if source.path else source.name


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises for a loop of links.
