"""The way in: which files are Darknet's or Caffe's, and the graph of one."""

import re
from pathlib import Path
from typing import NamedTuple

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.formats.caffe import CaffeReader
from archspec.importers.formats.darknet import DarknetReader
from archspec.importers.formats.other_formats import route_for
from archspec.importers.formats.records import FormatError
from archspec.ir.graph import Graph
from archspec.weights.tensors import Tensors

_READERS: dict[str, type[DarknetReader | CaffeReader]] = {
    ".cfg": DarknetReader,
    ".prototxt": CaffeReader,
}


class Config(NamedTuple):
    """An imported network. `tensors` is empty without a weights file.

    `checks` say what was checked, and `notes` where the spec and its source part ways.
    """

    graph: Graph
    tensors: Tensors
    checks: list[str]
    notes: list[str]


def is_config(path: Path) -> bool:
    """Whether `read_config` has an answer for this file: a graph, or the route to one."""
    return _suffix(path) in _READERS or bool(route_for(path))


def read_config(path: Path, weights: Path | None, input: object, name: str) -> Config:
    """`input` replaces the file's own input shape, and `name` is for the graph."""
    if _suffix(path) not in _READERS:
        raise ArchspecError(f"`{path}` {route_for(path)}")
    for file in filter(None, [path, weights]):
        if not file.is_file():
            raise ArchspecError(f"there is no file `{file}`")
    content = path.read_bytes()
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        reader = _READERS[_suffix(path)](content.decode(encoding, errors="replace"), input)
        outputs, held = reader.read(weights)
    except FormatError as error:
        raise ArchspecError(f"{path}:{error.line or 1}: {error}") from None
    graph = reader.assembly.finish(name, outputs)
    tensors = {key: x for key, x in reader.assembly.tensors.items() if key in graph.weights}
    checked = f"shapes and weight counts ({held})" if weights else "shapes"
    check = f"checked {checked} only: there is no {reader.title} here to compare the outputs with"
    return Config(graph, tensors, [check], reader.assembly.notes)


def _suffix(path: Path) -> str:
    """Browsers add `.txt` to a text file that they save."""
    return Path(re.sub(r"\.txt$", "", path.name.lower())).suffix
