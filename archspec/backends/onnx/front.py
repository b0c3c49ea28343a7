"""A *front*: nodes before a network's own that turn a file's input into the network's.

input → network      ⇄      input → front → /preprocess/output → network
"""

import onnx

FRONT_SCOPE = "/preprocess"
"""The start of each name in a front. No layer's path starts with a slash."""
FRONT_OUTPUT = f"{FRONT_SCOPE}/output"


def add_front(graph: onnx.GraphProto, front: onnx.GraphProto) -> None:
    """Change a graph so that `front`, which gives `FRONT_OUTPUT`, feeds its first input."""
    _reroute(graph, graph.input[0].name, FRONT_OUTPUT)
    nodes = [*front.node, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)
    graph.input[0].CopyFrom(front.input[0])
    graph.initializer.extend(front.initializer)
    graph.value_info.extend(front.output)


def remove_front(graph: onnx.GraphProto) -> None:
    """Change a graph back to the network alone, if it has a front."""
    prepared = next((value for value in graph.value_info if value.name == FRONT_OUTPUT), None)
    if prepared is None or not graph.input:
        return
    graph.input[0].type.CopyFrom(prepared.type)
    for entries in graph.node, graph.initializer, graph.value_info:
        for index in reversed(range(len(entries))):
            if entries[index].name.startswith(FRONT_SCOPE):
                del entries[index]
    _reroute(graph, FRONT_OUTPUT, graph.input[0].name)


def _reroute(graph: onnx.GraphProto, old: str, new: str) -> None:
    for node in graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
