"""Everything that a spec says, before it is text."""

from typing import Any, NamedTuple

from archspec.backends.yaml.carving import carved, complete_residuals
from archspec.backends.yaml.entries import CALL, Entry, Naming, identity, nodes_of, usable_name
from archspec.backends.yaml.folding import Block, Folder
from archspec.backends.yaml.naming import give_names
from archspec.backends.yaml.params import Params
from archspec.backends.yaml.slots import Slot, slots_of
from archspec.backends.yaml.structure import CLASSES, Structure, final_layers
from archspec.backends.yaml.wiring import wire
from archspec.graph import Graph, Node, Output


class Layout(NamedTuple):
    """`order` has the graph's layers in the order in which the spec makes them."""

    params: dict[str, Any]
    outputs: list[Output]
    blocks: list[Block]
    slots: list[Slot]
    order: list[Node]


def layout_of(graph: Graph, naming: Naming) -> Layout:
    finals = final_layers(graph)
    results = [output.node for output in graph.outputs]
    entries = Structure(graph, naming, finals).entries()
    complete_residuals(entries, naming)
    if naming is Naming.FREE:
        entries = carved(entries, results, is_block=False)
    folder = Folder(naming)
    entries, outputs = _with_outputs(folder.fold(entries, results), graph, naming)

    slots = slots_of(entries)
    network = Entry(CALL, graph.inputs, (entries[-1].value,), [])
    names = [node.name for node in graph.inputs]
    wire(slots, [network], [] if names == ["input"] else names)
    Params([network]).fill(slots)
    give_names(slots, names, [], is_block=False)
    wanted = {output.name.partition(".")[0] for output in outputs}
    for slot in slots:
        slot.shows_name |= slot.name in wanted
    params = {CLASSES: finals[0].shape[0]} if finals else {}
    return Layout(params, outputs, folder.blocks, slots, nodes_of(entries))


def _with_outputs(
    entries: list[Entry], graph: Graph, naming: Naming
) -> tuple[list[Entry], list[Output]]:
    """An output has the name of what it reads, so each needs a layer that is called so."""
    makers = {value: entry for entry in entries for value in entry.outputs}
    named = {node.name: node for node in graph.inputs}
    for entry in reversed(entries):
        if entry.name:
            named[entry.name] = entry.value
            named |= {f"{entry.name}.{member}": value for member, value in entry.members.items()}
    # Anything after the last layer would take its place as `prev`.
    others = [output for output in graph.outputs if named.get(output.name) is not output.node]
    is_tidy = (
        all(output.node is makers.get(output.node, entries[-1]).value for output in others)
        if entries
        else False
    )
    after: dict[Entry | None, list[Entry]] = {}
    given: dict[str, Entry] = {}
    outputs = []
    for output in graph.outputs:
        name, maker = output.name, makers.get(output.node)
        if name == "output" and is_tidy and maker is entries[-1]:
            name = "prev"
        elif named.get(name) is not output.node:
            name = usable_name(name)
            is_spare = maker and maker.name is None and naming is Naming.FREE
            if maker and is_spare and maker.value is output.node:
                maker.name, given[name] = name, maker
            else:
                given[name] = identity(output.node, name)
                after.setdefault(maker, []).append(given[name])
        outputs.append(output._replace(name=name))
    for entry in entries:
        if entry.name and given.get(entry.name, entry) is not entry:
            entry.name = None
    listed = [each for entry in entries for each in (entry, *after.get(entry, []))]
    return [*after.get(None, []), *listed] or [identity(graph.inputs[0])], outputs
