"""Where the names in a spec are defined, and what each written layer became. Editors ask this."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from archspec.diagnostics.source import Source, Span
from archspec.frontend.expand.context import Kind, Step
from archspec.frontend.expand.references import Named, Visible
from archspec.frontend.parse.document import Definition, Document
from archspec.ir.graph import Node

_MOST_RECORDS = 64
_PARAM = re.compile(r"\$(\w+)")


class Link(NamedTuple):
    """A use of a name, and the place that defines it."""

    use: Span
    target: Span


class LayerRecord(NamedTuple):
    """One expansion of a written layer: the nodes that it made, and the values that it gives."""

    kind: Kind | None
    nodes: Sequence[Node]
    values: Sequence[Node]


class Index:
    """What the expansion notes down as it goes. It holds for a faulty spec too."""

    def __init__(self, documents: Mapping[Source, Document], nodes: Sequence[Node]) -> None:
        self._documents = documents
        self._nodes = nodes
        self._layers: dict[Span, list[tuple[Step, Named, Visible]]] = {}
        self._references: dict[Span, Span] = {}
        self.switched_off: list[tuple[Step, Node, int]] = []
        """Each such layer, the value that it passes on, and how many nodes came before it."""

    def add_layer(self, step: Step, named: Named, visible: Visible) -> None:
        span = step.entry.span if hasattr(step, "entry") else step.span
        if len(records := self._layers.setdefault(span, [])) < _MOST_RECORDS:
            records.append((step, named, visible))

    def add_reference(self, use: Span, found: Iterable[Named]) -> None:
        for named in found:
            if named.span:
                self._references.setdefault(use, named.span)

    def step_at(self, span: Span) -> Step | None:
        """The layer that is written at a place."""
        records = self._layers.get(span)
        return records[0][0] if records else None

    def names(self, within: Span | None, step: Step) -> bool:
        """Whether some text holds a name that stands for this layer."""
        return within is not None and any(
            target == step.span
            and use.source is within.source
            and within.start <= use.start < within.end
            for use, target in self._references.items()
        )

    @property
    def layers(self) -> dict[Span, list[LayerRecord]]:
        """The first expansions of each written layer, a `norm` or an `act` too, by its place."""
        return {
            span: [
                LayerRecord(
                    getattr(step, "kind", None),
                    self._nodes[named.nodes.start : named.nodes.stop],
                    [node for _, node in named.values("")],
                )
                for step, named, _ in records
            ]
            for span, records in self._layers.items()
        }

    def definition(self, source: Source, offset: int) -> Link | None:
        """What the param, reference, call, argument or used file at this place stands for."""
        here = (
            link
            for link in self._links(source, offset)
            if link.use.source is source and link.use.start <= offset <= link.use.end
        )
        return min(here, key=lambda link: link.use.end - link.use.start, default=None)

    def names_at(self, source: Source, offset: int) -> dict[str, Node]:
        """What `from` can name at this place."""
        within = self._definition_at(source, offset)
        spans = [
            s for s in self._layers if s.source is source and within and _holds(within, s.start)
        ]
        around = [span for span in spans if span.start <= offset <= span.end]
        before = [span for span in spans if span.end < offset]
        if not spans:
            return {}
        nearest = max(around) if around else max(before, key=_outermost_last, default=spans[0])
        names: dict[str, Node] = {}
        for visible in reversed(list(self._layers[nearest][0][2].lists())):
            names["prev"] = visible.names["input"].value
            for name, named in visible.names.items():
                place = named.span if visible.outer else None  # The outermost are the inputs.
                if name and not (place and place.source is source and place.end >= offset):
                    names |= {name: named.value, "prev": named.value}
                    names |= {f"{name}.{key}": each.value for key, each in named.members.items()}
        return names

    def params_at(self, source: Source, offset: int) -> dict[str, Span]:
        """The params that an expression at this place sees, each with its key."""
        within = self._definition_at(source, offset)
        params = within.document.params | within.params if within else {}
        return {name: pair.key.span for name, pair in params.items()}

    def blocks(self, source: Source) -> dict[str, Definition]:
        """What the layers of this file can call."""
        document = self._documents.get(source)
        return (
            {found[0].name: found[0] for found in document.callables.values()} if document else {}
        )

    def _definition_at(self, source: Source, offset: int) -> Definition | None:
        document = self._documents.get(source)
        blocks = document.blocks.values() if document else ()
        return next((block for block in blocks if _holds(block, offset)), document)

    def _links(self, source: Source, offset: int) -> Iterator[Link]:
        params = self.params_at(source, offset)
        for found in _PARAM.finditer(source.text, max(offset - 200, 0), offset + 200):
            if found[1] in params:
                yield Link(Span(source, *found.span()), params[found[1]])
        yield from (Link(*pair) for pair in self._references.items())
        if document := self._documents.get(source):
            yield from (Link(item.span, used.span) for item, used in document.uses.items())
        for (step, _, _), *_ in self._layers.values():
            if isinstance(block := getattr(step, "kind", None), Definition):
                yield Link(step.entry.type.span, block.span)
                for name in step.entry.fields.keys() & block.params.keys():
                    yield Link(step.entry.fields[name].key.span, block.params[name].key.span)


def _holds(definition: Definition, offset: int) -> bool:
    if isinstance(definition, Document):
        return not any(_holds(block, offset) for block in definition.blocks.values())
    return definition.span.start <= offset <= definition.body.end


def _outermost_last(span: Span) -> tuple[int, int]:
    return span.end, -span.start
