"""A graph as the text of a spec, checked by loading it back."""

from typing import NamedTuple

import yaml

from archspec.frontend.draft import Draft, Options
from archspec.frontend.names import Namespace, legal_name
from archspec.graph import Graph
from archspec.network import network_of
from archspec.ops.shapes import axis_names
from archspec.source import Source


class Written(NamedTuple):
    """`graph` is `text` loaded back; `keys` maps the given graph's `state_dict` keys to its own."""

    text: str
    graph: Graph
    keys: dict[str, str]


def write_spec(graph: Graph) -> Written:
    space = Namespace()
    names = {
        x: x.name if x.name == "input" else space.derive(legal_name(x.path)) for x in graph.nodes
    }
    layers = []
    for node in graph.layers:
        fields = node.op.model_dump(mode="json", exclude_defaults=True)
        sources = [names[x] for x in node.inputs]
        if "like" in fields:
            fields["like"] = sources.pop()
        fields |= {"name": names[node], "from": sources}
        if node.owner:
            fields["share"] = names[node.owner]
        elif node.frozen:
            fields["freeze"] = True
        layers.append({node.op.keyword: fields})
    spec = {
        "name": graph.name,
        "inputs": {names[x]: dict(zip(axis_names(x.shape), x.shape)) for x in graph.inputs},
        "outputs": [{"name": names[o.node], "train_only": o.train_only} for o in graph.outputs],
        "layers": layers,
    }
    text = yaml.safe_dump(spec, sort_keys=False, default_flow_style=None)
    loaded = network_of(Draft(Source("<written>", text), Options())).graph
    keys = {
        old: new
        for a, b in zip(graph.layers, loaded.layers, strict=True)
        for old, new in zip(a.weights, b.weights, strict=True)
    }
    return Written(text, loaded, keys)
