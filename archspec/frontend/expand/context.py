"""What is known at one place while a spec is expanded."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from archspec.diagnostics.source import Source, Span
from archspec.frontend.diagnose import limits
from archspec.frontend.diagnose.problems import Failure, Problem
from archspec.frontend.evaluate.bindings import Param
from archspec.frontend.expand.references import Visible
from archspec.frontend.parse.document import Definition, Document
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.names import Namespace
from archspec.frontend.parse.syntax import Pair, Scalar
from archspec.ir.graph import Node, Scope
from archspec.ops.base import Layer

Kind = type[Layer] | Definition
Operands = Sequence[tuple[str, Node]]
"""The values that a layer reads, each with the name under which it reads it."""


class File(NamedTuple):
    """A document with its params bound."""

    document: Document
    params: Mapping[str, Param]
    round: str | None
    defaults: Mapping[str, Mapping[str, Pair]]


class Frame(NamedTuple):
    """One call of a block or of a whole file. `params` holds the file's too."""

    definition: Definition
    file: File
    params: Mapping[str, Param]
    caller: "Frame | None"

    def stack(self) -> Iterator["Frame"]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.caller

    def as_written_in(self, source: Source) -> "Frame":
        """A layer given to another file's block keeps its own file's defaults and blocks."""
        for caller in self.stack():
            if caller.file.document.source is source:
                return self._replace(file=caller.file, params=caller.params)
        return self


class Site(NamedTuple):
    """Where layers are being added. `lenders` are the nodes whose weights the next ones share."""

    frame: Frame
    scope: Scope
    names: Namespace
    visible: Visible
    repetition: int | None = None
    frozen: bool = False
    lenders: Iterator[Node] | None = None
    depth: int = 0

    def deeper(self, span: Span) -> "Site":
        if self.depth >= limits.SCOPE_DEPTH:
            raise limits.exceeded("layers nest too deeply", limits.SCOPE_DEPTH, span)
        return self._replace(depth=self.depth + 1)


class Step:
    """A written layer with its type found and its name given, or the `failure` to do either.

    One that doesn't nest is `inline`; a container's lists are then planned with its block's.
    """

    __slots__ = ("entry", "failure", "inline", "kind", "lists", "name", "span")
    entry: Entry
    kind: Kind

    def __init__(self, span: Span) -> None:
        self.span = span
        self.name = ""
        self.failure: Failure | None = None
        self.inline = False
        self.lists: list[list[Step]] | Failure | None = None

    def call_text(self) -> str:
        """How a block call is written; equal calls expand alike. Empty for other layers."""
        return "" if self.failure or not isinstance(self.kind, Definition) else self.span.text

    def misspelt_name(self) -> str | None:
        """The name that `nmae: x` was meant to give."""
        fields = self.entry.fields if hasattr(self, "entry") else {}
        meant = (pair.value for key, pair in fields.items() if sorted(key) == sorted("name"))
        return next((value.text for value in meant if isinstance(value, Scalar)), None)

    def check_arity(self, count: int, least: int, most: int | None) -> None:
        """That the layer reads as many values as it takes."""
        if least <= count <= (most or count):
            return
        wanted = {None: f"{least} or more", least: str(least)}.get(most, f"{least} to {most}")
        message = f"`{label_of(self.kind)}` reads {wanted} value{'' if wanted == '1' else 's'}"
        written = self.entry.get("from") or self.entry.lone
        if written is None:
            raise Problem("missing-field", f"{message}; name them in `from: [...]`", self.span)
        hint = "; join them first with `concat` or `add`" if most == 1 else ""
        raise Problem("bad-value", f"{message}, but `from` gives {count}{hint}", written.span)


def label_of(kind: Kind) -> str:
    return kind.name if isinstance(kind, Definition) else kind.keyword
