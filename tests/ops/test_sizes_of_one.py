"""A network that is built where a free size is 1 is the same network as at any other size."""

from contextlib import suppress

import pytest
import torch
from operator_cases import ROWS, is_refused_channels_last, spec_for
from support import assert_close, assert_onnx_agrees, load_text, random_inputs, responsive

import archspec
from archspec.ops import registry

POOLS = [
    "adaptive_avgpool: $prev.length // 4",
    "adaptive_maxpool: $prev.length // 4, linear: 3",
    "adaptive_avgpool: $prev.length // 4, conv: {out: 3, kernel: 1}",
    "upsample: {size: $prev.length // 4}, linear: 3",
    "slice: {axis: length, end: $prev.length // 4}, linear: 3",
    "crop: {size: $prev.length // 4}, linear: 3",
]


def assert_is_the_same_network(small, usual, path, dynamic=True):
    wanted, inputs = responsive(usual), random_inputs(usual)
    model = archspec.build(small, weights=dict(wanted.state_dict())).eval()
    with torch.no_grad():
        assert_close([model(*inputs)], [wanted(*inputs)])
    if dynamic:
        assert_onnx_agrees(small, model, path, inputs, dynamic=True)


def small_and_usual(text):
    """The spec's network with all sizes 1, or else only the last, and at its own size.

    None if it takes neither size, or if its weights follow the size.
    """
    with suppress(archspec.SpecError):
        usual = load_text(text)
        sizes = usual.graph.inputs[0].type.named_sizes()
        spatial = [name for name in sizes if name != "channels"]
        for ones in spatial, spatial[-1:]:
            with suppress(archspec.SpecError):
                small = load_text(text, input=sizes | dict.fromkeys(ones, 1))
                shapes = [{k: w.shape for k, w in n.graph.weights.items()} for n in (small, usual)]
                if shapes[0] == shapes[1]:
                    return small, usual
    return None


@pytest.mark.slow
@pytest.mark.parametrize("channels_last", [False, True])
def test_no_operator_keeps_a_size_of_one(channels_last, tmp_path):
    compared = 0
    for keyword, case, rank in (row.values for row in ROWS):
        if not rank or rank != case.ranks[-1] or case.input:
            continue
        text = spec_for(keyword, case, rank, channels_last)
        if networks := small_and_usual(text):
            print(text)  # Shown if it fails.
            exports = case.dynamic and not (channels_last and is_refused_channels_last(case))
            assert_is_the_same_network(*networks, tmp_path / "m.onnx", exports)
            compared += 1
    assert compared > 200


@pytest.mark.parametrize("layers", POOLS)
def test_an_expression_that_comes_to_one_keeps_the_layout(layers, tmp_path):
    text = "{input: {channels: 4, length: %d, layout: channels_last}, layers: [%s]}"
    small, usual = (load_text(text % (length, layers)) for length in (7, 16))
    assert_is_the_same_network(small, usual, tmp_path / "m.onnx")


def test_a_registered_module_that_rounds_to_one_follows_the_size(monkeypatch, tmp_path):
    class Thin(torch.nn.Module):
        def forward(self, x):
            return x[..., ::8]

    monkeypatch.setattr(registry, "_registered", {})
    archspec.register_module("thin", Thin)
    text = "{input: {channels: 2, length: %d}, layers: [thin, affine: {mul: $prev.length}]}"
    small, usual = (load_text(text % length) for length in (1, 24))
    assert_is_the_same_network(small, usual, tmp_path / "m.onnx")


@pytest.mark.parametrize("more", ["sinusoidal_position", "affine: {mul: $prev.length}"])
def test_one_token_is_a_sequence(more, tmp_path):
    text = "{input: {length: %d, dtype: int}, layers: [embedding: {count: 9, out: 4}, %s]}"
    small, usual = (load_text(text % (length, more)) for length in (1, 6))
    assert_is_the_same_network(small, usual, tmp_path / "m.onnx")


def test_one_integer_that_becomes_channels_is_no_sequence(tmp_path):
    network = load_text("""
        inputs: {x: [2, 6, 6], label: {length: 1, dtype: int}}
        layers:
          - embedding: {from: label, count: 9, out: 2}
          - reshape: [-1, 1, 1]
          - mul: [x, prev]
          - conv: {out: 2, kernel: 3}
    """)
    inputs = [torch.randn(2, 2, 9, 7), torch.tensor([[1], [5]])]
    assert_onnx_agrees(network, responsive(network), tmp_path / "m.onnx", inputs, dynamic=True)
