"""Keeping the tail of a quantised model in float: all that follows its last convs and products.

    Conv → Q → DQ → Sigmoid → Q → DQ ─┐                Conv → Sigmoid ─┐
    Conv → Q → DQ → Mul 640 → Q → DQ ─┴ Concat → Q     Conv → Mul 640 ─┴ Concat

A quantised value has one scale for all its channels, and the tail is where unlike quantities meet:
on a scale that reaches 640 pixels, every score rounds to 0. The tail has little work to speed up.
"""

from collections.abc import Container

from onnx import GraphProto

PRODUCTS = ["Conv", "ConvTranspose", "Gemm", "MatMul"]


def split_tail(graph: GraphProto) -> tuple[set[str], set[str]]:
    """The names of the last products, and of the other nodes whose results reach no product."""
    last_products, tail = set(), set()
    reaching_a_product: set[str] = set()
    for node in reversed(graph.node):
        is_inner = not reaching_a_product.isdisjoint(node.output)
        is_product = node.op_type in PRODUCTS
        if is_inner or is_product:
            reaching_a_product.update(node.input)
        if is_product and not is_inner:
            last_products.add(node.name)
        elif not is_inner:
            tail.add(node.name)
    return last_products, tail


def unround_tail(graph: GraphProto, tail: Container[str], integer_nodes: Container[str]) -> None:
    """Let the tail and the outputs read values before they are rounded to int8.

    What `integer_nodes` give stays rounded, since they would otherwise have to run in float.
    """
    producers = {value: node for node in graph.node for value in node.output}
    unrounded = {}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in producers:
            value = producers[node.input[0]].input[0]
            if value not in producers or producers[value].name not in integer_nodes:
                unrounded[node.output[0]] = value

    # An output keeps its name, so there the two values trade names.
    traded = {each.name: unrounded[each.name] for each in graph.output if each.name in unrounded}
    traded |= {value: name for name, value in traded.items()}
    for node in graph.node:
        inputs = [unrounded.get(x, x) for x in node.input] if node.name in tail else node.input
        node.input[:] = [traded.get(value, value) for value in inputs]
        node.output[:] = [traded.get(value, value) for value in node.output]
    _remove_unused(graph)


def _remove_unused(graph: GraphProto) -> None:
    used = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if used.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            used.update(graph.node[index].input)
    for entries in graph.initializer, graph.value_info:
        for index in reversed(range(len(entries))):
            if entries[index].name not in used:
                del entries[index]
