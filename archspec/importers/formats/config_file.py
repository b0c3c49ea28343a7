"""Importing a Darknet `.cfg` or a Caffe `.prototxt`: the entry point for both formats."""

import re
from pathlib import Path
from typing import NamedTuple

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.formats.caffe import CaffeReader
from archspec.importers.formats.darknet import DarknetReader
from archspec.importers.formats.other_formats import advice_for
from archspec.importers.formats.records import FormatError
from archspec.ir.graph import Graph
from archspec.ir.preprocess import Processing, Task
from archspec.weights.tensors import Tensors

_READERS: dict[str, type[DarknetReader | CaffeReader]] = {
    ".cfg": DarknetReader,
    ".prototxt": CaffeReader,
}


class Config(NamedTuple):
    """An imported network. `tensors` is empty without a weights file.

    `checks` say what was checked, and `notes` where the spec differs from its source.
    """

    graph: Graph
    tensors: Tensors
    checks: list[str]
    notes: list[str]
    processing: Processing


def is_config(path: Path) -> bool:
    """Whether `read_config` has an answer for this file: a graph, or advice on how to get one."""
    return _suffix(path) in _READERS or bool(advice_for(path))


def read_config(path: Path, weights: Path | None, input: object, name: str) -> Config:
    """The graph of a file, called `name`. `input` replaces the file's own input shape."""
    if _suffix(path) not in _READERS:
        raise ArchspecError(f"`{path}` {advice_for(path)}")
    for file in filter(None, [path, weights]):
        if not file.is_file():
            raise ArchspecError(f"there is no file `{file}`")
    content = path.read_bytes()
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        reader = _READERS[_suffix(path)](content.decode(encoding, errors="replace"), input)
        outputs, weights_summary = reader.read(weights)
    except FormatError as error:
        raise ArchspecError(f"{path}:{error.line or 1}: {error}") from None
    graph = reader.assembly.finish(name, outputs)
    tensors = {key: x for key, x in reader.assembly.tensors.items() if key in graph.weights}
    checked = f"shapes and weight counts ({weights_summary})" if weights else "shapes"
    check = f"checked {checked} only: there is no {reader.title} here to compare the outputs with"
    task: Task | None = "classify" if reader.is_classifier(outputs) else None
    return Config(graph, tensors, [check], reader.assembly.notes, Processing(task=task))


def _suffix(path: Path) -> str:
    """A file's suffix, without the `.txt` that browsers add to a text file that they save."""
    return Path(re.sub(r"\.txt$", "", path.name.lower())).suffix
