"""What is known at one place while a spec is expanded."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from archspec.diagnostics.source import Source, Span
from archspec.frontend import limits
from archspec.frontend.evaluate.bindings import Param
from archspec.frontend.evaluate.params import File
from archspec.frontend.expand.references import Named, Visible
from archspec.frontend.parse.document import Definition
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.names import Namespace
from archspec.frontend.parse.syntax import Scalar, Syntax, is_none
from archspec.frontend.problems import Failure, Problem, Unknown
from archspec.ir.graph import Node, Scope
from archspec.ops.base import Layer
from archspec.ops.composite import own_fields

Kind = type[Layer] | Definition
"""What a layer's type stands for: a built-in or registered layer, or a block."""
Operands = Sequence[tuple[str, Node]]
"""The values that a layer reads, each with its name there, which is empty after a mistake."""


class CallFrame(NamedTuple):
    """One call of a block or of a whole file. `params` holds the file's too."""

    definition: Definition
    file: File
    params: Mapping[str, Param]
    caller: "CallFrame | None"

    def stack(self) -> Iterator["CallFrame"]:
        frame: CallFrame | None = self
        while frame:
            yield frame
            frame = frame.caller

    def as_written_in(self, source: Source) -> "CallFrame":
        """A layer given to another file's block keeps its own file's defaults and blocks."""
        for caller in self.stack():
            if caller.file.document.source is source:
                return self._replace(file=caller.file, params=caller.params)
        return self


class Override(Protocol):
    """What a call's `swap` or `set` does to the layers inside it."""

    def applied(self, step: "Step", name: str, site: "Site") -> tuple["Step", "Site"]:
        """The layer `name` as it is changed, and the site in which to expand it."""


class Site(NamedTuple):
    """The place at which layers are being added.

    `repetition` is `$i`. Inside a layer that has `share`, `originals` gives the nodes whose weights
    the next ones use, or `table` is the one of another type to which it is tied.
    `changes` come from the calls around it, the innermost first.
    """

    frame: CallFrame
    scope: Scope
    names: Namespace
    visible: Visible
    repetition: int | None = None
    frozen: bool = False
    originals: Iterator[Node] | None = None
    changes: tuple[Override, ...] = ()
    depth: int = 0
    table: Node | None = None

    def deeper(self, span: Span) -> "Site":
        if self.depth >= limits.SCOPE_DEPTH:
            raise limits.exceeded("layers nest too deeply", limits.SCOPE_DEPTH, span)
        return self._replace(depth=self.depth + 1)


class Series(NamedTuple):
    """The applications that one `repeat` or `each` makes: how many, and those made so far."""

    length: int
    made: Sequence[Named]


class Step:
    """A written layer with its type found and its name given, or the `failure` to do either.

    One that has no scope of its own is `inline`; a container's `lists` are then planned with its
    block's.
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

    def wiring(self, field: str) -> Syntax | None:
        """The value of a field of `Wiring`, unless the layer has its own field of that name."""
        pair = self.entry.fields.get(field)
        is_set = pair and not is_none(pair.value) and field not in fields_of(self.kind)
        return pair.value if pair and is_set else None

    def misspelt_name(self) -> str | None:
        """The name that `nmae: x` was meant to give."""
        fields = self.entry.fields if hasattr(self, "entry") else {}
        meant = (pair.value for key, pair in fields.items() if sorted(key) == sorted("name"))
        return next((value.text for value in meant if isinstance(value, Scalar)), None)

    def check_arity(self, operands: Operands, least: int, most: int | None) -> None:
        """That the layer reads as many values as it takes."""
        count = len(operands)
        if least <= count and (most is None or count <= most):
            return
        if any(not name for name, _ in operands):  # A stand-in may stand for any number.
            raise Unknown
        wanted = {None: f"{least} or more", least: str(least)}.get(most, f"{least} to {most}")
        message = f"`{label_of(self.kind)}` reads {wanted} value{'' if wanted == '1' else 's'}"
        hint = "; join them with `concat` or `add`, or apply it to `each`" if most == 1 else ""
        if written := self.entry.get("from") or self.wiring("each"):
            raise Problem("bad-value", f"{message}, but is given {count}{hint}", written.span)
        if getattr(self.kind, "main_field", None) == "from" and self.entry.lone:
            raise Problem("bad-value", f"{message}, but is given {count}", self.entry.lone.span)
        if count > 1:
            message += f", but the layer before gives {count}{hint}"
            raise Problem("bad-value", message, self.span)
        raise Problem("missing-field", f"{message}; name them in `from: [...]`", self.span)


def label_of(kind: Kind) -> str:
    return kind.name if isinstance(kind, Definition) else kind.keyword


def fields_of(kind: Kind) -> Collection[str]:
    """A block's params, or a layer's own fields."""
    return kind.params if isinstance(kind, Definition) else own_fields(kind)
