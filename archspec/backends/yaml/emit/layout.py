"""Everything that a spec says, before it is text."""

from collections import defaultdict
from typing import Any, NamedTuple

from archspec.backends.yaml.entries import CALL, Entry, Naming, identity, nodes_of, usable_name
from archspec.backends.yaml.fold.folding import Block, Folder
from archspec.backends.yaml.fold.naming import give_names
from archspec.backends.yaml.fold.params import Params
from archspec.backends.yaml.fold.references import wire
from archspec.backends.yaml.fold.slots import Slot, slots_of
from archspec.backends.yaml.recover.blocks import carved, complete_residuals
from archspec.backends.yaml.recover.class_count import CLASSES, final_layers
from archspec.backends.yaml.recover.structure import Structure
from archspec.ir.graph import Graph, Node, Output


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
    entries = entries or [identity(graph.inputs[0])]
    makers = {value: entry for entry in entries for value in entry.outputs}
    named = _named_values(entries, graph)
    lacking = [output for output in graph.outputs if named.get(output.name) is not output.node]
    names: dict[str, str] = {}
    given: dict[str, Entry] = {}
    after: dict[Entry | None, list[Entry]] = defaultdict(list)
    # The last value goes last, so that it is still `prev` after any others' layers.
    for old, node, _ in sorted(lacking, key=lambda output: output.node.index):
        name, maker = usable_name(old), makers.get(node)
        if old == "output" and node is entries[-1].value:
            name = "prev"
            after[maker] += [identity(node)] if after[maker] else []
        elif maker and maker.name is None and maker.value is node and naming is Naming.FREE:
            maker.name, given[name] = name, maker
        else:
            given[name] = identity(node, name)
            after[maker].append(given[name])
        names[old] = name
    for entry in entries:
        if entry.name and given.get(entry.name, entry) is not entry:
            entry.name = None
    listed = [*after[None], *(each for entry in entries for each in (entry, *after[entry]))]
    return listed, [each._replace(name=names.get(each.name, each.name)) for each in graph.outputs]


def _named_values(entries: list[Entry], graph: Graph) -> dict[str, Node]:
    named: dict[str, Node] = {}
    for entry in reversed(entries):
        if entry.name:
            named[entry.name] = entry.value
            named |= {f"{entry.name}.{member}": value for member, value in entry.members.items()}
    return named | {node.name: node for node in graph.inputs}
