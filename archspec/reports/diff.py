"""The report that `diff` prints, as text and as JSON."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from textwrap import fill

from archspec.analysis.diff import Difference, LayerPair, layers_by_key, widest_field
from archspec.diagnostics.render import Paint, plain
from archspec.frontend.parse.syntax import flow_text
from archspec.ir.graph import Graph, Node, Output, Tree, scope_tree
from archspec.reports.labels import field_label, layer_label, macs_label, scope_label, with_mode

_LISTED = 6
_ROLES = {"+": "good", "-": "error", "~": "warning"}

_Row = tuple[float, str, str, str]
"""Its place in B's order, its sign, a name, and what there is to say."""


def diff_json(difference: Difference) -> dict[str, object]:
    graphs, weights = (difference.a, difference.b), difference.weights
    return {
        "same": difference.is_empty,
        "name": _sides(*(graph.name for graph in graphs)),
        "params": _amounts(*(graph.params for graph in graphs)),
        "macs": _amounts(*(None if graph.uncounted_layers else graph.macs for graph in graphs)),
        "receptive_field": _sides(*(x and x.extents for x in map(widest_field, graphs))),
        "added": [_layer_json(node) for node in difference.added],
        "removed": [_layer_json(node) for node in difference.removed],
        "changed": [_pair_json(pair) for pair in difference.changed],
        "resized": [_pair_json(pair) for pair in difference.resized],
        "renamed": [_sides(pair.a.path, pair.b.path) for pair in difference.renamed],
        "outputs": {
            name: _sides(*map(_returned, both)) for name, both in difference.outputs.items()
        },
        "weights": weights._asdict() | {"loaded_params": difference.loaded_params},
    }


def _sides(a: object, b: object) -> dict[str, object]:
    return {"a": a, "b": b}


def _returned(output: Output | None) -> str | None:
    return with_mode(output.node.path, output) if output else None


def _amounts(a: int | None, b: int | None) -> dict[str, object]:
    return _sides(a, b) | {"change": None if a is None or b is None else b - a}


def _layer_json(node: Node) -> dict[str, object]:
    return {
        "name": node.path,
        "op": node.op.keyword,
        "shape": node.type.stored,
        "params": node.params,
    }


def _pair_json(pair: LayerPair) -> dict[str, object]:
    return {
        "name": pair.b.path,
        **_sides(_layer_json(pair.a), _layer_json(pair.b)),
        "fields": {field: _sides(*values) for field, values in pair.changes.items()},
    }


def diff_text(difference: Difference, paint: Paint = plain, width: int = 80) -> str:
    a, b = difference.a, difference.b
    lines = []
    rows = sorted(_rows(difference), key=lambda row: row[0])
    column = min(max((len(name) for _, _, name, _ in rows), default=0), width // 3)
    for _, sign, name, text in rows:
        line = _wrapped(f"{sign} {name:{column}}  {text}", width, column + 4)
        lines.append(paint(sign, _ROLES[sign]) + line[1:])
    if difference.is_empty:
        lines.append("the layers are the same")
    lines += [paint(_wrapped(note, width, 2), "faint") for note in _side_effects(difference)]
    lines += ["", *_totals(a, b)]
    if a.weights or b.weights:
        lines += ["", *(_wrapped(line, width, 4) for line in _weights(difference))]
    if difference.weights.misplaced:
        lines += [paint("warning", "warning") + _wrapped(_warning(difference), width, 2)[7:]]
    return "\n".join(lines)


def _wrapped(text: str, width: int, indent: int) -> str:
    unbroken = text.replace(" → ", "\N{NO-BREAK SPACE}→\N{NO-BREAK SPACE}")
    filled = fill(unbroken, width, subsequent_indent=" " * indent, break_long_words=False)
    return filled.replace("\N{NO-BREAK SPACE}", " ")


def _rows(difference: Difference) -> Iterator[_Row]:
    place, places = 0.0, {}
    for node in difference.a.nodes:
        if counterpart := difference.counterparts.get(node):
            place = counterpart.index + 0.5
        places[node] = place
    for first, name, text in _stretches(difference.a, set(difference.removed)):
        yield places[first], "-", name, text
    for first, name, text in _stretches(difference.b, set(difference.added)):
        yield first.index, "+", name, text
    for pair, *others in _alike_changes(difference.changed):
        more = f", and so in {len(others):,} more" if others else ""
        yield pair.b.index, "~", pair.b.path, _change(pair) + more
    for name, (old, new) in difference.outputs.items():
        sign = "~" if old and new else "-" if old else "+"
        text = " → ".join(filter(None, map(_returned, (old, new))))
        yield len(difference.b.nodes), sign, f"output {name}", text


def _alike_changes(pairs: Sequence[LayerPair]) -> Iterable[list[LayerPair]]:
    """Each pair alone, but together those with one change that matters only to training."""
    groups: dict[object, list[LayerPair]] = {}
    for pair in pairs:
        is_minor = pair.changes and pair.changes.keys() <= set(pair.b.op.training_fields)
        groups.setdefault(repr(pair.changes) if is_minor else pair.b, []).append(pair)
    return groups.values()


def _stretches(graph: Graph, nodes: Collection[Node]) -> Iterator[tuple[Node, str, str]]:
    """The given nodes in few rows: a whole scope, or what one entry of the spec made, is one."""
    yield from ((x, x.path, f"input {x.type}") for x in graph.inputs if x in nodes)

    def entry(child: Tree | Node) -> object:
        if isinstance(child, Node):
            return child in nodes and (child.span or child)
        return all(node in nodes for node in child.nodes()) and (child.scope.span or child.scope)

    def walk(tree: Tree) -> Iterator[tuple[Node, str, str]]:
        for is_whole, run in groupby(tree.children, entry):
            if is_whole:
                yield _stretch(list(run))
            else:
                yield from (row for child in run if isinstance(child, Tree) for row in walk(child))

    yield from walk(scope_tree(graph.root, graph.layers))


def _stretch(run: Sequence[Tree | Node]) -> tuple[Node, str, str]:
    nodes = [x for child in run for x in ([child] if isinstance(child, Node) else child.nodes())]
    places = [child if isinstance(child, Node) else child.scope for child in run]
    labels = [layer_label(x) if isinstance(x, Node) else scope_label(x) for x in run]
    name, numbered = places[0].path, [place.name for place in places if place.name.isdigit()]
    text = " + ".join(dict.fromkeys(labels))
    if len(numbered) > 1:
        name, text = f"{name}–{numbered[-1]}", f"{text} ×{len(numbered):,}"
    params = sum(node.params for node in nodes)
    return (
        nodes[0],
        name,
        f"{text}, {nodes[-1].type}" + (f", {params:,} params" if params else ""),
    )


def _change(pair: LayerPair) -> str:
    a, b, changes = pair
    facts = [f"{field} {flow_text(x)} → {flow_text(y)}" for field, (x, y) in changes.items()]
    if not facts:
        old, new = (", ".join(map(str, node.input_types)) for node in (a, b))
        facts.append(f"receives {old} → {new}")
    if a.params != b.params:
        facts.append(f"{b.params - a.params:+,} params")
    text = ", ".join(facts)
    return text if a.path == b.path else f"{text} (was {a.path})"


def _side_effects(difference: Difference) -> Iterator[str]:
    if renamed := [pair for pair in difference.renamed if not pair.is_changed]:
        renamed.sort(key=lambda pair: not pair.b.tensors)
        yield "renamed: " + _some([f"{pair.a.path} → {pair.b.path}" for pair in renamed])
    if resized := difference.resized:
        a, b, _ = resized[-1]
        count = f"{len(resized):,} other layers give" if resized[1:] else "1 other layer gives"
        yield f"{count} another shape, ending with {b.path}: {a.type} → {b.type}"


def _totals(a: Graph, b: Graph) -> Iterator[str]:
    old, new = (field_label(x) if x else "none" for x in map(widest_field, (a, b)))
    is_counted = not (a.uncounted_layers or b.uncounted_layers)
    more_macs = _growth(a.macs, b.macs) if is_counted else ""
    rows = [
        ("parameters", f"{a.params:,}", f"{b.params:,}", _growth(a.params, b.params)),
        ("MACs", macs_label(a.eval_nodes), macs_label(b.eval_nodes), more_macs),
        ("receptive field", old, new, "the same" if old == new else ""),
    ]
    width = max(len(figure) for row in rows for figure in row[1:3])
    for name, before, after, growth in rows:
        yield f"{name:15}  {before:>{width}} → {after:>{width}}  {growth}".rstrip()


def _growth(old: int, new: int) -> str:
    if old == new:
        return "the same"
    return f"{new - old:+,}" + (f" ({new / old - 1:+.1%})" if old else "")


def _weights(difference: Difference) -> Iterator[str]:
    a, b, weights = difference.a, difference.b, difference.weights
    loaded = difference.loaded_params
    share = f" ({1000 * loaded // b.params / 10:g}%)" if b.params else ""
    count = len(layers_by_key(b))
    yield (
        f"A's weights fill {len(weights.loads):,} of B's {count:,} tensors by name: "
        f"{loaded:,} parameters{share}"
    )
    for title, keys in (
        ("of another shape", weights.misshapen),
        ("missing from A", weights.missing),
        ("not used by B", weights.unused),
    ):
        if keys:
            yield f"  {title}: {_some(_briefly(keys, a if keys is weights.unused else b))}"


def _briefly(keys: Sequence[str], graph: Graph) -> list[str]:
    """A layer's name stands for all of its keys."""
    held, names = layers_by_key(graph), []
    for node, run in groupby(keys, held.__getitem__):
        own = list(run)
        names += [node.path] if len(own) == sum(key in held for key in node.weights) else own
    return names


def _warning(difference: Difference) -> str:
    names = _some(_briefly(difference.weights.misplaced, difference.b))
    return (
        f"warning: some would load into the wrong layer, which has taken their name: {names}. "
        "Give a new layer a `name`, and the others keep theirs."
    )


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
