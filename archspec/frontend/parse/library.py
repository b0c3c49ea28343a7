"""Finding, reading and linking spec files."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import yaml

from archspec.diagnostics.source import Source, Span
from archspec.frontend.diagnose import limits
from archspec.frontend.diagnose.problems import Problem, Reporter, brief
from archspec.frontend.diagnose.suggest import closest
from archspec.frontend.parse import reader
from archspec.frontend.parse.document import Document, as_items, as_word

_PACKAGE = Path(__file__).parents[2]
# A wheel has the specs inside the package, and a checkout has them beside it.
BUNDLED = _PACKAGE / "specs" if (_PACKAGE / "specs").is_dir() else _PACKAGE.parent / "specs"

Spec = str | os.PathLike[str] | Mapping[str, Any]


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.yaml"))


def is_bundled(source: Source) -> bool:
    return source.path is not None and source.path.parent == BUNDLED


def open_spec(spec: Spec) -> Source:
    """The text of a path, a bundled name or a mapping."""
    if isinstance(spec, Mapping):
        return source_of(spec, "<spec>")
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
    return reader.decode(data, str(path), path)


class Library:
    """The documents of one spec. `edited` replaces the text of files, to try a fix."""

    def __init__(self, reporter: Reporter, edited: Mapping[Path, str]) -> None:
        self.documents: dict[Source, Document] = {}
        self.paths: list[Path] = []
        self._reporter = reporter
        self._edited = edited
        self._by_path: dict[Path, Document] = {}
        self._loading: dict[Path, str] = {}

    def load(self, source: Source) -> Document:
        document = self.documents[source] = Document(
            reader.read(source, self._reporter), self._reporter
        )
        if uses := as_items(document.body.get("use")):
            path = source.path.resolve() if source.path else Path()
            self._loading[path] = source.name
            for item in uses:
                with self._reporter.catching():
                    document.uses.append(self._use(as_word(item, "a file to use"), item.span))
            del self._loading[path]
            document.lacks_blocks |= len(document.uses) < len(uses)
            document.lacks_blocks |= any(used.lacks_blocks for used in document.uses)
        return document

    def _use(self, name: str, span: Span) -> Document:
        folder = span.source.path.parent if span.source.path else Path()
        self.paths.append(folder / name)
        path = self.paths[-1] = _find(name, folder, span)
        real = path.resolve()
        if real in self._loading:
            names = list(self._loading.values())[list(self._loading).index(real) :]
            raise Problem("cycle", f"files use each other: {' → '.join([*names, names[0]])}", span)
        if real not in self._by_path:
            if len(self.documents) > limits.USED_FILES:
                raise limits.exceeded("the spec uses too many files", limits.USED_FILES, span)
            if not path.is_file():
                raise Problem("unknown-file", f"`{path}` isn't a regular file", span)
            source = _read_file(path, span)
            if path in self._edited:
                source = Source(source.name, self._edited[path], path)
            self._by_path[real] = self.load(source)
        return self._by_path[real]
