"""The writer's middle stages, in order: from a graph to everything that its spec will say."""

from typing import Any, NamedTuple

from archspec.backends.yaml.fold.blocks import Block, BlockFolder
from archspec.backends.yaml.fold.naming import give_names
from archspec.backends.yaml.fold.outputs import name_outputs
from archspec.backends.yaml.fold.params import Params
from archspec.backends.yaml.fold.references import wire
from archspec.backends.yaml.fold.slots import Slot, slots_of
from archspec.backends.yaml.instances import CALL, Instance, nodes_of
from archspec.backends.yaml.names import Naming
from archspec.backends.yaml.recover.class_count import CLASSES
from archspec.backends.yaml.recover.lists import ListBuilder
from archspec.backends.yaml.recover.outlining import outline
from archspec.backends.yaml.recover.residuals import complete_residuals
from archspec.ir.graph import Graph, Node, Output


class Contents(NamedTuple):
    """A spec's sections. `order` has the graph's layers in the order in which it makes them."""

    params: dict[str, Any]
    outputs: list[Output]
    blocks: list[Block]
    slots: list[Slot]
    order: list[Node]


def contents_of(graph: Graph, naming: Naming, finals: list[Node]) -> Contents:
    """Recover a graph's structure, and fold it into blocks and a top-level list.

    The `finals` are the layers whose width becomes the param `classes`.
    """
    results = [output.node for output in graph.outputs]
    instances = ListBuilder(graph, naming, finals).instances()
    complete_residuals(instances, naming)
    if naming is Naming.FREE:
        instances = outline(instances, results)

    folder = BlockFolder(naming)
    instances = folder.fold(instances, results)
    instances, outputs = name_outputs(instances, graph, naming)

    # The top-level list is treated as the body of a block that has one call.
    slots = slots_of(instances)
    network = Instance(CALL, graph.inputs, (instances[-1].value,), [])
    input_names = [node.name for node in graph.inputs]
    wire(slots, [network], [] if input_names == ["input"] else input_names)
    Params([network]).fill(slots)
    give_names(slots, input_names, [], is_block=False)
    read_by_outputs = {output.name.partition(".")[0] for output in outputs}
    for slot in slots:
        if slot.name in read_by_outputs:
            slot.shows_name = True
    params = {CLASSES: finals[0].shape[0]} if finals else {}
    return Contents(params, outputs, folder.blocks, slots, nodes_of(instances))
