"""Still pictures: DOT, and the SVG, PNG and PDF that Graphviz makes of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from archspec.diagnostics.errors import ArchspecError
from archspec.reports.dot import dot_source
from archspec.reports.parts import outline
from archspec.reports.scene import scene_of
from archspec.reports.subject import Subject
from archspec.support.extras import require

MOST_SIZE = 2_500
"""The largest `Scene.size` that Graphviz lays out in seconds."""
_DPI = 192
_LONGEST_SIDE = 16_000
"""In pixels, which keeps a PNG within what viewers open."""


def picture(
    subject: Subject, format: str, depth: int | None = None, *, is_sideways: bool = False
) -> bytes:
    """A `dot`, `svg`, `png` or `pdf` file. Without a `depth`, closed blocks get insets."""
    scene = scene_of(outline(subject), subject, depth, is_sideways)
    if format != "dot" and scene.size > MOST_SIZE:
        fewer = "a smaller --depth, or " if scene.depth > 1 else ""
        raise ArchspecError(
            f"the picture's arrows would pass {scene.size:,} rows in all, and the limit is "
            f"{MOST_SIZE:,}; try {fewer}an .html or .dot file"
        )
    source = dot_source(subject, scene, with_insets=depth is None and not subject.faulty)
    if format == "dot":
        return source.encode()
    graph = require("pygraphviz", "draw").AGraph(string=source)
    if format == "png":
        graph.graph_attr.update(dpi=_DPI, size=_LONGEST_SIDE / _DPI)
    try:
        with _without_stderr():
            drawn: bytes = graph.draw(format=format, prog="dot")
    except ValueError as error:
        raise ArchspecError(f"{error} Try another --depth, or an .html file.") from None
    return drawn


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Mutes C libraries: Graphviz's bundled Fontconfig complains of newer system settings."""
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
