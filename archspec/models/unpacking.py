"""A model's spec as files again, with what was chosen for it written into the text.

stored:  params: {classes: 1000}     with classes=2, and the labels cat and dog
text:    params: {classes: 2}
         labels: [cat, dog]
"""

from archspec.backends.yaml.emit.printing import written_input
from archspec.diagnostics.record import Edit, Fix
from archspec.diagnostics.source import Source
from archspec.frontend import limits
from archspec.frontend.draft import Draft
from archspec.frontend.evaluate.params import variant_of
from archspec.frontend.parse import reader
from archspec.frontend.parse.document import Document
from archspec.frontend.parse.edits import set_section, with_sections, yaml_text
from archspec.frontend.parse.syntax import Map, Scalar, Seq, Syntax, flow_text
from archspec.frontend.problems import Reporter
from archspec.network import Network
from archspec.weights.record import Record


def standalone_text(network: Network, record: Record) -> str:
    """The text of the spec's main file, edited so that it is this network without any option."""
    draft = record.draft()
    assert draft.document is not None
    edits = _param_edits(record, draft.document)
    text = Fix("", tuple(edits)).apply(draft.source.text)
    return with_sections(text, _sections(network, record, draft))


def _param_edits(record: Record, document: Document) -> list[Edit]:
    """The edits that make the chosen variant and params the defaults."""
    section = document.body.get("params")
    if not isinstance(section, Map):
        return []
    chosen = variant_of(document, record.variant, section.span) if record.variant else {}
    for name, text in record.params.items():
        chosen[name] = reader.read(Source(name, text), Reporter(limits.ERRORS))
    return [set_section(section, name, _on_one_line(value)) for name, value in chosen.items()]


def _sections(network: Network, record: Record, draft: Draft) -> dict[str, object]:
    """The top-level sections in which the network differs from its spec's text."""
    sections: dict[str, object] = {}
    if record.input is not None and draft.document:
        written = {node.name: written_input(node.type) for node in network.graph.inputs}
        if "inputs" in draft.document.body.pairs:
            sections["inputs"] = written
        else:
            (sections["input"],) = written.values()
    preprocess, labels, task = network.processing
    if task != draft.processing.task:
        sections["task"] = task
    if preprocess and preprocess != draft.processing.preprocess:
        sections["preprocess"] = preprocess.to_fields()
    if labels != draft.processing.labels:
        sections["labels"] = list(labels)
    return sections


def _on_one_line(syntax: Syntax) -> str:
    if isinstance(syntax, Seq):
        return f"[{', '.join(map(_on_one_line, syntax.items))}]"
    if isinstance(syntax, Map):
        pairs = (": ".join(map(_on_one_line, pair)) for pair in syntax.pairs.values())
        return f"{{{', '.join(pairs)}}}"
    assert isinstance(syntax, Scalar)
    return yaml_text(syntax.value) if isinstance(syntax.value, str) else flow_text(syntax.value)
