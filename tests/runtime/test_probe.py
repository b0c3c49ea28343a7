"""The probe gives the values and the gradients of the module's own pass."""

import pytest
import torch

import archspec
from archspec.runtime.probe import probe, probe_gradients
from tests.helpers.support import assert_close, load_text, random_inputs, responsive

SPECS = {
    "layouts": """
        input: [3, 8, 8]
        layers:
          - conv: {out: 8, kernel: 2, stride: 2, norm: batchnorm, act: relu}
          - tokens
          - class_token
          - residual: [layernorm, attention: {heads: 2}]
          - conv: {out: 4, kernel: 3, act: gelu}
          - linear: {out: 3, per_position: false}
    """,
    "shared": """
        input: [4, 6, 6]
        blocks:
          tower: {layers: [conv: {out: 4, kernel: 1, act: tanh}, residual: [relu, layer_scale]]}
        layers:
          - tower: {name: a}
          - tower: {share: a}
          - tower: {repeat: 3, share: true}
          - conv: {name: c, out: 4, kernel: 1, act: gelu}
          - conv: {share: c, out: 4, kernel: 1, act: gelu}
    """,
    "recomputed": """
        input: [3, 6, 6]
        layers:
          - group: {recompute: true, layers: [conv: {out: 4, kernel: 3, act: tanh}, dropout: 0]}
          - parameter: {name: p, shape: [4, 4, 4]}
          - add: [group1, p]
          - linear: 2
    """,
    "integers": """
        input: {shape: [5], dtype: int}
        layers: [embedding: {count: 7, out: 4, freeze: true}, tanh, linear: 2]
    """,
}


@pytest.fixture(params=SPECS)
def case(request):
    network = load_text(SPECS[request.param])
    return network.graph, responsive(network), list(random_inputs(network))


def test_every_node_is_shown_in_its_own_layout(case):
    graph, module, inputs = case
    shapes = {}
    (output,) = probe(graph, module, inputs, lambda node, x: shapes.update({node: x.shape[1:]}))
    assert shapes == {node: node.type.stored for node in graph.nodes}
    assert not output.requires_grad
    assert_close(output, module(*inputs).detach())


def test_gradients_are_those_of_the_module(case):
    graph, module, inputs = case
    gradients = {}
    probe_gradients(graph, module, inputs, lambda y: y[0].square().sum(), gradients.__setitem__)
    assert next(iter(gradients)) is graph.layers[-1]
    assert set(gradients) == {node for node in graph.nodes if node.type.dtype == "float"}
    assert all(weight.grad is None for weight in module.parameters())
    if inputs[0].is_floating_point():
        x = inputs[0].requires_grad_()
        module(x).square().sum().backward()
        assert_close(gradients[graph.inputs[0]], x.grad)


def test_an_identity_has_a_gradient_of_its_own():
    network = load_text("{input: [2], layers: [identity, add: [prev, input]]}")
    gradients = {}

    def note(node, gradient):
        gradients[node.path] = gradient.mean().item()

    module, x = archspec.build(network), torch.ones(1, 2)
    probe_gradients(network.graph, module, [x], lambda y: y[0].sum(), note)
    assert gradients == {"add1": 1, "identity1": 1, "input": 2}


def test_only_the_layers_that_a_result_needs_are_run():
    network = load_text(SPECS["layouts"])
    graph, module, seen = network.graph, responsive(network), []
    inputs = random_inputs(network)
    (value,) = probe(
        graph, module, inputs, lambda node, _: seen.append(node), results=graph.layers[:1]
    )
    assert seen == list(graph.nodes[:2])
    assert_close(value, module.conv1(*inputs).detach())
