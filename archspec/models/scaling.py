"""The layers with which `train` scales signals and predicted numbers, written into the spec's text.

    layers:                     layers:
      - conv: 8           →       - normalize: {name: input_scale, mean: 310.5, std: 12.2}
      - linear: 1                 - conv: 8
                                  - linear: 1
                                  - affine: {name: output_scale, mul: 48000.0, add: 251000.0}

So every form of the saved model agrees, and the spec keeps its comments, params and keys.
"""

from collections.abc import Iterator, Mapping

from archspec.diagnostics.record import Edit, Fix
from archspec.frontend.parse.edits import data_of, yaml_text
from archspec.frontend.parse.syntax import Map, Scalar, Seq, Syntax
from archspec.ir.graph import Graph
from archspec.weights.record import Record

INPUT_SCALE, OUTPUT_SCALE = "input_scale", "output_scale"


def scaling_layers(record: Record) -> dict[str, dict[str, object]]:
    """Those that a spec has, by name."""
    document = record.draft().document
    items = _by_name(document.body.get("layers")) if document else {}
    return {name: data_of(items[name]) for name in (INPUT_SCALE, OUTPUT_SCALE) if name in items}


def scales_its_input(graph: Graph) -> bool:
    """Whether a layer before the first weights scales or normalises."""
    for node in graph.eval_nodes:
        if node.op.family == "norm" or (not node.weights and node.op.scale_and_shift({})):
            return True
        if node.weights:
            return False
    return False


def with_scaling(record: Record, name: str, layer: Mapping[str, object]) -> Record | None:
    """The spec with this scaling layer, in the place of any of that name. None if its text has no
    room for one, as when `layers` is an expression."""
    draft = record.draft()
    assert draft.document and draft.graph
    body, graph = draft.document.body, draft.graph
    layers = body.get("layers")
    if not (isinstance(layers, Seq) and layers.items):
        return None
    if existing := _by_name(layers).get(name):
        edits = [Edit(existing.start, existing.end, _item(layer))]
    elif name == INPUT_SCALE:
        edits = [_before(layers, _item(layer)), *_renamed(layers, graph.inputs[0].name, name)]
    else:
        edits = _at_the_output(body, layers, graph, layer)
    bundle = record.bundle
    text = Fix("", tuple(edits)).apply(draft.source.text)
    scaled = record._replace(bundle=bundle._replace(files={**bundle.files, bundle.main: text}))
    result = scaled.draft().graph
    return scaled if result and _is_scaled(result, graph, name) else None


def _at_the_output(body: Map, layers: Seq, graph: Graph, layer: Mapping[str, object]) -> list[Edit]:
    outputs, first = body.get("outputs"), graph.eval_outputs[0].name
    renames = list(_renamed(outputs, first, OUTPUT_SCALE, within_names=True)) if outputs else []
    ((kind, fields),) = layer.items()
    assert isinstance(fields, dict)
    return [_after(layers, _item({kind: fields | {"from": first}} if renames else layer)), *renames]


def _is_scaled(graph: Graph, original: Graph, name: str) -> bool:
    if graph.weights != original.weights or graph.params != original.params:
        return False
    if name == OUTPUT_SCALE:
        output, before = graph.eval_outputs[0].node, original.eval_outputs[0].node
        return output.path == name and before.path in (name, output.inputs[0].path)
    source = graph.inputs[0]
    readers = [
        node.path
        for node in graph.readers[source]
        if source in node.inputs[: len(node.inputs) - node.op.measured_inputs]
    ]
    return readers == [name]


def _item(layer: Mapping[str, object]) -> str:
    """A layer as an item of a list in either style."""
    return yaml_text(dict(layer))[1:-1]


def _by_name(layers: Syntax | None) -> dict[str, Syntax]:
    named = {}
    for item in layers.items if isinstance(layers, Seq) else ():
        fields = (
            next(iter(item.pairs.values())).value if isinstance(item, Map) and item.pairs else None
        )
        if isinstance(fields, Map) and isinstance(name := fields.get("name"), Scalar):
            named[name.text] = item
    return named


def _separator(layers: Seq) -> str:
    if layers.flow:
        return ", "
    newline = "\r\n" if "\r\n" in layers.source.text else "\n"
    return f"{newline}{' ' * (layers.span.column - 1)}- "


def _before(layers: Seq, item: str) -> Edit:
    start = layers.items[0].start
    if layers.flow:
        return Edit(start, start, item + _separator(layers))
    return Edit(layers.start, layers.start, f"- {item}{_separator(layers)[:-2]}")


def _after(layers: Seq, item: str) -> Edit:
    end, text = layers.items[-1].end, layers.source.text
    if not layers.flow:  # A comment at the end of the line stays with its layer.
        end = len(text[:end].rstrip())
        end += len(text[end:].splitlines()[0]) if text[end:] else 0
    return Edit(end, end, _separator(layers) + item)


def _renamed(syntax: Syntax, old: str, new: str, *, within_names: bool = False) -> Iterator[Edit]:
    """The edits that make each reference to a value one to another."""
    if isinstance(syntax, Scalar) and syntax.value == old:
        yield Edit(syntax.start, syntax.end, new)
    elif isinstance(syntax, Seq):
        for item in syntax.items:
            yield from _renamed(item, old, new, within_names=within_names)
    elif isinstance(syntax, Map):
        for key, pair in syntax.pairs.items():
            if within_names or key != "name":
                yield from _renamed(pair.value, old, new, within_names=within_names)
