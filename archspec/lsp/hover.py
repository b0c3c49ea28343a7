"""What there is to say about the place under the pointer, in Markdown."""

from collections.abc import Sequence

from archspec.analysis import receptive
from archspec.frontend.draft import Draft
from archspec.frontend.expand.index import LayerRecord
from archspec.frontend.parse.document import Definition
from archspec.ir.graph import Graph, Node
from archspec.ir.structure.likeness import entering
from archspec.lsp.cursor import Cursor, cursor_at
from archspec.lsp.docs import code, excerpt, field_docs, kind_docs, param_docs
from archspec.lsp.grammar import GrammarPlace, blocks_in, fields_of, kind_named, place_at
from archspec.lsp.hints import result_label, sure_uses
from archspec.lsp.workspace import DraftedFile
from archspec.ops.shapes import show
from archspec.reports.labels import layer_label, macs_label
from archspec.reports.table import markdown_text

_MOST_USES = 8


def hover_at(file: DraftedFile, offset: int) -> str:
    """The docs of a key, or what a name stands for, or else the facts of the layer there."""
    draft, source = file
    blocks, docs = blocks_in(draft, source), ""
    if (cursor := cursor_at(source, offset)) and cursor.word.text:
        place = place_at(cursor, blocks)
        if place.takes_layer_type and (kind := kind_named(cursor.word.text, blocks)):
            docs = kind_docs(kind)
        elif meaning := _word_docs(cursor, place) or _referent(file, offset):
            return meaning
    records = draft.index.layers
    around = [at for at in records if at.source is source and at.start <= offset < at.end]
    innermost = min(around, key=lambda span: span.end - span.start, default=None)
    uses = sure_uses(draft, records[innermost]) if innermost else []
    return "\n\n---\n\n".join(filter(None, [_facts(draft, uses) if uses else "", docs]))


def _word_docs(cursor: Cursor, place: GrammarPlace) -> str:
    key = cursor.word.text
    if not cursor.is_key:
        return f"**{key}**: {place.fixed_values[key]}" if key in place.fixed_values else ""
    if isinstance(place.kind, Definition) and key in place.kind.params:
        return f"A param of `{place.kind.name}`.\n\n{param_docs(place.kind.params[key])}"
    if place.role == "fields" and (field := fields_of(place.kind).get(key)):
        return f"**{key}**: {field_docs(field)}"
    docs = place.fixed_keys.get(key)
    return f"**{key}**: {docs}" if docs else ""


def _referent(file: DraftedFile, offset: int) -> str:
    """Where the name under the pointer is defined, and for a layer's name, its shape."""
    draft, source = file
    if not (link := draft.index.definition(source, offset)):
        return ""
    value = draft.index.names_at(source, offset).get(link.use.text.strip("\"'"))
    if value and draft.is_sure(value):
        return f"{code(str(value.type))}\n\n{excerpt(link.target)}"
    return excerpt(link.target)


def _facts(draft: Draft, uses: Sequence[LayerRecord]) -> str:
    """The arithmetic and the costs of the first use, and the shapes of the others."""
    first = uses[0]
    nodes, head = first.nodes, first.nodes[0]
    title = f"**{markdown_text(_path(nodes))}**"
    if not all(map(draft.is_sure, [*entering(nodes), *nodes])):  # Its costs would be guesses.
        return f"{title}\n\n{code(result_label(first))}"
    inputs = ", ".join(str(x.type) for x in entering(nodes))
    arithmetic = [f"{inputs} → {result_label(first)}".removeprefix(" → ")]
    if head.op.keyword == getattr(first.kind, "keyword", None):
        title += f" · {markdown_text(layer_label(head))}"
        arithmetic += head.op.formulas(*head.input_shapes)
    costs = [
        f"{sum(node.params for node in nodes):,} parameters",
        f"{macs_label(nodes)} MACs",
    ]
    if field := _receptive_field(draft, first.values[-1]):
        costs.append(f"receptive field {field}")
    return "\n\n".join([title, code("\n".join(arithmetic)), " · ".join(costs), *_others(uses)])


def _others(uses: Sequence[LayerRecord]) -> list[str]:
    """The first use at each other shape."""
    paths: dict[str, str] = {}
    for use in uses:
        paths.setdefault(result_label(use), _path(use.nodes))
    lines = [f"{shape} at {path}" for shape, path in paths.items()][1:]
    if len(lines) > _MOST_USES:
        lines[_MOST_USES:] = [f"and {len(lines) - _MOST_USES:,} more"]
    return ["In other calls it gives:", code("\n".join(lines))] if lines else []


def _path(nodes: Sequence[Node]) -> str:
    """The name of a layer with its norm and activation, or of the scope that holds them all."""
    first, last = nodes[0], nodes[-1]
    if first.span == last.span and first.scope is last.scope:
        return first.path
    shared = [scope for scope in first.scope.lineage() if scope in last.scope.lineage()]
    return shared[-1].path or first.path


def _receptive_field(draft: Draft, value: Node) -> str:
    guess = draft.first_guess
    if guess and guess.index <= value.index:
        return ""
    field = receptive.fields_of(Graph("", draft.nodes[: value.index + 1], []))[value]
    return "of the whole input" if field.is_whole else show(field.extents) if field.extents else ""
