"""The output shape of each written layer, and where in the text it stands."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from archspec.diagnostics.source import Span
from archspec.frontend.draft import Draft
from archspec.frontend.expand.index import LayerRecord
from archspec.lsp.positions import line_around
from archspec.lsp.workspace import DraftedFile
from archspec.reports.uses import is_attachment

_MOST_LISTED = 3


def shape_hints(file: DraftedFile) -> Iterator[tuple[int, str]]:
    """Offsets and labels. Of several layers in a line, each but the last has its hint after it."""
    records = file.draft.index.layers
    own = (span for span in records if span.source is file.source)
    spans = [span for span in own if not any(is_attachment(span, x) for x in records[span])]
    spans.sort(key=lambda span: (span.start, -span.end))
    for _, on_line in groupby(spans, lambda span: span.line):
        outermost: list[Span] = []
        for span in on_line:
            if not outermost or span.start >= outermost[-1].end:
                outermost.append(span)
        for span in outermost:
            if label := _label(file.draft, records[span]):
                is_last = span is outermost[-1]
                yield line_around(file.source, span.start).end if is_last else span.end, label


def sure_uses(draft: Draft, records: Sequence[LayerRecord]) -> list[LayerRecord]:
    """The uses of a layer that made something, and whose shapes no mistake puts in doubt."""
    return [each for each in records if each.nodes and all(map(draft.is_sure, each.values))]


def result_label(record: LayerRecord) -> str:
    """The shapes that one use gives. Only a `split` or an `each` has several."""
    labels = [str(value.type) for value in record.values]
    return ", ".join(labels if len(labels) <= _MOST_LISTED else [labels[0], "…", labels[-1]])


def _label(draft: Draft, records: Sequence[LayerRecord]) -> str:
    """Where uses differ: the first shape and the last, or else only the first list of shapes."""
    uses = sure_uses(draft, records)
    labels = list(dict.fromkeys(map(result_label, uses)))
    if len(labels) < 2:
        return "".join(labels)
    if len(uses[0].values) > 1:
        return f"{labels[0]} …"
    return f"{labels[0]} … {labels[-1]}"
