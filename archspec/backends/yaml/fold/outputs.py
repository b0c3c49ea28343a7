"""Naming the network's outputs.

A spec's output has the name of the layer that it reads. So the layer is renamed where names are
free, and otherwise gets an `identity` after it:

    output `logits` is the value of `fc`        - linear: {name: fc, out: 10}
                                                - identity: {name: logits}
"""

from collections import defaultdict

from archspec.backends.yaml.instances import Instance, identity
from archspec.backends.yaml.names import Naming, usable_name
from archspec.ir.graph import Graph, Node, Output


def name_outputs(
    instances: list[Instance], graph: Graph, naming: Naming
) -> tuple[list[Instance], list[Output]]:
    """The top-level list with a layer of each output's name, and the outputs as they're written."""
    instances = instances or [identity(graph.inputs[0])]
    producers = {value: instance for instance in instances for value in instance.outputs}
    values = _values_by_name(instances, graph)
    unnamed = [output for output in graph.outputs if values.get(output.name) is not output.node]
    written_names: dict[str, str] = {}
    bearers: dict[str, Instance] = {}
    # The layers to add after each instance. Those under None read an input, and come first.
    added: dict[Instance | None, list[Instance]] = defaultdict(list)
    # The last value goes last, so that it is still `prev` after any others' layers.
    for output in sorted(unnamed, key=lambda output: output.node.index):
        node, name = output.node, usable_name(output.name)
        producer = producers.get(node)
        is_bare = producer is None or (producer.value is node and not producer.is_multi_valued)
        if output.name == "output" and node is instances[-1].value and is_bare:
            name = "prev"
            if added[producer]:
                added[producer].append(identity(node))
        elif producer and producer.name is None and is_bare and naming is Naming.FREE:
            producer.name = name
            bearers[name] = producer
        else:
            bearers[name] = identity(node, name)
            added[producer].append(bearers[name])
        written_names[output.name] = name

    listed = list(added[None])
    for instance in instances:
        if instance.name and bearers.get(instance.name, instance) is not instance:
            instance.name = None  # An output needs that name for another layer.
        listed += [instance, *added[instance]]
    outputs = [
        each._replace(name=written_names.get(each.name, each.name)) for each in graph.outputs
    ]
    return listed, outputs


def _values_by_name(instances: list[Instance], graph: Graph) -> dict[str, Node]:
    """What each name would stand for in `outputs`. Of two namesakes, the first counts."""
    values: dict[str, Node] = {}
    for instance in reversed(instances):
        if not instance.name:
            continue
        if not instance.is_multi_valued:
            values[instance.name] = instance.value
        for member, value in instance.members.items():
            values[f"{instance.name}.{member}"] = value
    return values | {node.name: node for node in graph.inputs}
