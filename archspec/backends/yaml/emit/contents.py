"""Everything that a spec says, before it is text."""

from collections import defaultdict
from typing import Any, NamedTuple

from archspec.backends.yaml.fold.folding import Block, BlockFolder
from archspec.backends.yaml.fold.naming import give_names
from archspec.backends.yaml.fold.params import Params
from archspec.backends.yaml.fold.references import wire
from archspec.backends.yaml.fold.slots import Slot, slots_of
from archspec.backends.yaml.instances import CALL, Instance, Naming, identity, nodes_of, usable_name
from archspec.backends.yaml.recover.blocks import complete_residuals, outlined
from archspec.backends.yaml.recover.class_count import CLASSES, final_layers
from archspec.backends.yaml.recover.lists import ListBuilder
from archspec.ir.graph import Graph, Node, Output


class Contents(NamedTuple):
    """A spec's sections. `order` has the graph's layers in the order in which it makes them."""

    params: dict[str, Any]
    outputs: list[Output]
    blocks: list[Block]
    slots: list[Slot]
    order: list[Node]


def contents_of(graph: Graph, naming: Naming) -> Contents:
    finals = final_layers(graph)
    results = [output.node for output in graph.outputs]
    instances = ListBuilder(graph, naming, finals).instances()
    complete_residuals(instances, naming)
    if naming is Naming.FREE:
        instances = outlined(instances, results)
    folder = BlockFolder(naming)
    instances, outputs = _with_outputs(folder.fold(instances, results), graph, naming)

    slots = slots_of(instances)
    network = Instance(CALL, graph.inputs, (instances[-1].value,), [])
    names = [node.name for node in graph.inputs]
    wire(slots, [network], [] if names == ["input"] else names)
    Params([network]).fill(slots)
    give_names(slots, names, [], is_block=False)
    wanted = {output.name.partition(".")[0] for output in outputs}
    for slot in slots:
        slot.shows_name |= slot.name in wanted
    params = {CLASSES: finals[0].shape[0]} if finals else {}
    return Contents(params, outputs, folder.blocks, slots, nodes_of(instances))


def _with_outputs(
    instances: list[Instance], graph: Graph, naming: Naming
) -> tuple[list[Instance], list[Output]]:
    """An output has the name of what it reads, so each needs a layer that is called so."""
    instances = instances or [identity(graph.inputs[0])]
    makers = {value: instance for instance in instances for value in instance.outputs}
    named = _named_values(instances, graph)
    lacking = [output for output in graph.outputs if named.get(output.name) is not output.node]
    names: dict[str, str] = {}
    given: dict[str, Instance] = {}
    after: dict[Instance | None, list[Instance]] = defaultdict(list)
    # The last value goes last, so that it is still `prev` after any others' layers.
    for old, node, *_ in sorted(lacking, key=lambda output: output.node.index):
        name, maker = usable_name(old), makers.get(node)
        is_plain = maker is None or (maker.value is node and not maker.is_plural)
        if old == "output" and node is instances[-1].value and is_plain:
            name = "prev"
            after[maker] += [identity(node)] if after[maker] else []
        elif maker and maker.name is None and is_plain and naming is Naming.FREE:
            maker.name, given[name] = name, maker
        else:
            given[name] = identity(node, name)
            after[maker].append(given[name])
        names[old] = name
    for instance in instances:
        if instance.name and given.get(instance.name, instance) is not instance:
            instance.name = None
    listed = [
        *after[None],
        *(each for instance in instances for each in (instance, *after[instance])),
    ]
    return listed, [each._replace(name=names.get(each.name, each.name)) for each in graph.outputs]


def _named_values(instances: list[Instance], graph: Graph) -> dict[str, Node]:
    named: dict[str, Node] = {}
    for instance in reversed(instances):
        if instance.name:
            named |= {} if instance.is_plural else {instance.name: instance.value}
            named |= {
                f"{instance.name}.{member}": value for member, value in instance.members.items()
            }
    return named | {node.name: node for node in graph.inputs}
