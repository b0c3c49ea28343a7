"""The passes give PyTorch's values, whatever a conv's windows and the layers between convs."""

import random

import numpy as np
import pytest
import torch
from random_networks import well_conditioned
from random_specs import RandomSpec
from support import assert_close, load_text, random_inputs, responsive

import archspec
from archspec.backends.onnx.inference.sessions import Session
from archspec.backends.onnx.model import OnnxOptions, for_inference
from archspec.backends.onnx.passes import tiled
from archspec.backends.onnx.passes.conv_groups import merge_groups
from archspec.backends.onnx.passes.gates import spread_gates
from archspec.backends.onnx.passes.lrn import lrn_as_convs
from archspec.backends.onnx.passes.tiling import ConvShape, Costs
from archspec.backends.onnx.passes.winograd import MOST_PRODUCTS, transforms
from archspec.backends.onnx.passes.writer import attributes_of, with_fixed_batch, with_weights
from archspec.verify.compare import outputs_of
from archspec.weights.tensors import Tensor


@pytest.fixture
def always(monkeypatch):
    """Every conv goes into rows, with any tile that it can take, and in several bands."""
    choose = random.Random(0).choice
    monkeypatch.setattr(ConvShape, "direct_cost", float("inf"))
    monkeypatch.setattr(ConvShape, "cost", lambda shape, tile, costs: choose(range(100)))
    monkeypatch.setattr(tiled, "_BAND_SIZE", 2)


def exported(network, model):
    tensors = {key: Tensor.of(x.numpy()) for key, x in model.state_dict().items()}
    return with_weights(*for_inference(network.graph, tensors, OnnxOptions()))


def tiled_model(network, model, batch=2):
    return tiled.tile_convs(
        exported(network, model), batch, Costs(product=1.1, transform=1.5, move=12)
    )


def assert_agrees(network, model, rewritten):
    session = Session(rewritten, 1)
    for batch in 2, 3:
        inputs = random_inputs(network, batch)
        got = session.run({n: x.numpy() for n, x in zip(network.inputs, inputs, strict=True)})
        wanted = outputs_of(model, inputs)
        assert_close(list(map(torch.from_numpy, got)), wanted)


def kinds(model):
    """The operators, without the three that sum over channels inside a tiled conv."""
    nodes = model.structure.graph.node
    sums = [at for at, node in enumerate(nodes) if node.op_type == "Conv" and "#rows" in node.name]
    inner = {at + step for at in sums for step in (-1, 0, 1)}
    return [node.op_type for at, node in enumerate(nodes) if at not in inner]


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("taps", [1, 2, 3, 4, 5])
def test_the_transforms_give_a_correlation(taps, stride):
    generator = np.random.default_rng(0)
    for outputs in range(1, MOST_PRODUCTS - taps + 2):
        data, kernel = generator.random((outputs - 1) * stride + taps), generator.random(taps)
        into, mix, out_of = transforms([outputs], [taps], [stride])
        wanted = np.correlate(data, kernel)[::stride]
        np.testing.assert_allclose(out_of @ (mix @ kernel * (into @ data)), wanted)


@pytest.mark.parametrize(
    ("size", "fields"),
    [
        ("13, 9", "kernel: 3"),
        ("13, 9", "kernel: 3, padding: 1, bias: false"),
        ("1, 1", "kernel: 3, padding: 1"),
        ("13, 9", "kernel: 3, stride: 2, padding: 1"),
        ("12, 9", "kernel: 3, stride: 2, padding: same"),
        ("13, 9", "kernel: 3, dilation: [2, 4], padding: same"),
        ("13, 9", "kernel: 3, dilation: 2, stride: 2, padding: full"),
        ("13, 9", "kernel: [1, 5], padding: half"),
        ("13, 9", "kernel: 4, padding: causal"),
        ("13, 9", "kernel: 1, stride: 2"),
        ("13, 9", "kernel: 1, padding: 1"),
        ("13, 9", "kernel: 3, padding: 1, pad_mode: reflect"),
        ("37", "kernel: 3, dilation: 4, padding: causal"),
        ("5, 6, 7", "kernel: 3, padding: 1"),
    ],
)
@pytest.mark.parametrize(("channels", "out"), [(6, 5), (16, 32)])
def test_a_conv_of_any_geometry(always, size, fields, channels, out):
    network = load_text(f"input: [{channels}, {size}]\nlayers: [conv: {{out: {out}, {fields}}}]")
    rewritten = tiled_model(network, model := responsive(network))
    assert "Conv" not in kinds(rewritten)
    assert_agrees(network, model, rewritten)


@pytest.mark.parametrize(
    "layers",
    [
        *("relu6", "silu", "gelu", "hardswish", "leaky_relu: 0.2", "clamp: {max: 1}"),
        "residual: [conv, relu]",
        "residual: [conv: {kernel: 1}, tanh, conv]",
        "sub: [input, prev]",
        "maxpool: 2",
        "maxpool: {kernel: 3, stride: 3, padding: 1, round: ceil}",
        "conv_transpose: {out: 3, kernel: 2, stride: 2}",
        "maxpool: 2, crop: {from: first, like: prev}, concat: [prev, maxpool1]",
    ],
)
def test_layers_between_convs_stay_in_rows(always, layers):
    network = load_text(f"""
        input: [4, 10, 14]
        defaults: {{conv: {{out: 4, kernel: 3, padding: half}}}}
        layers: [conv: {{name: first}}, {layers}, conv]
    """)
    rewritten = tiled_model(network, model := responsive(network))
    assert kinds(rewritten).count("Transpose") == 2
    assert_agrees(network, model, rewritten)


@pytest.mark.parametrize(
    "layer",
    [
        "lrn: {alpha: 0.3}",
        "lrn: {size: 3, alpha: 0.3, beta: 1.5, k: 1}",
    ],
)
def test_a_local_response_norm_becomes_a_conv(layer):
    network = load_text(f"input: [6, 5, 7]\nlayers: [{layer}]")
    rewritten = lrn_as_convs(exported(network, model := responsive(network)))
    assert "LRN" not in kinds(rewritten)
    assert_agrees(network, model, rewritten)


@pytest.mark.parametrize(
    ("channels", "out", "groups", "merged"),
    [(32, 32, 4, 2), (32, 64, 8, 2), (32, 16, 4, 1), (24, 24, 3, None), (32, 32, 2, None)],
)
def test_narrow_groups_merge_into_whole_blocks(channels, out, groups, merged):
    conv = f"conv: {{out: {out}, kernel: 3, stride: 2, padding: 1, groups: {groups}}}"
    network = load_text(f"input: [{channels}, 5, 7]\nlayers: [{conv}]")
    rewritten = merge_groups(exported(network, model := responsive(network)))
    if merged is None:
        assert rewritten is None
    else:
        assert attributes_of(rewritten.structure.graph.node[0])["group"] == merged
        assert_agrees(network, model, rewritten)


@pytest.mark.parametrize("size", ["1, 3", "7, 7", "41, 47", "55, 61"])
@pytest.mark.parametrize("channels", [6, 16])
def test_a_gate_is_spread_over_its_map(size, channels):
    network = load_text(
        f"input: [3, {size}]\nlayers: [conv: {{out: {channels}, kernel: 1}}, se: 2]"
    )
    rewritten = spread_gates(exported(network, model := responsive(network)))
    assert kinds(rewritten)[-2:] == ["Resize", "Mul"]
    assert_agrees(network, model, rewritten)
    (x,) = random_inputs(network, 1)
    (y,) = Session(with_fixed_batch(rewritten, 1), 1).run({"input": x.numpy()})
    assert_close([torch.from_numpy(y)], outputs_of(model, [x]), must_respond=False)


def test_dearer_copying_leaves_more_convs_alone():
    network = load_text("input: [64, 56, 56]\nlayers: [conv: {out: 64, kernel: 3, padding: 1}]")
    model = exported(network, archspec.build(network))
    assert tiled.tile_convs(model, 4, Costs(product=1.1, transform=1.5, move=5))
    assert not tiled.tile_convs(model, 4, Costs(product=1.1, transform=1.5, move=50))


@pytest.mark.slow
def test_random_specs(always):
    checked = 0
    for network in well_conditioned(RandomSpec(seed).spec for seed in range(80)):
        if rewritten := tiled_model(network, model := responsive(network)):
            assert_agrees(network, model, rewritten)
            checked += 1
    assert checked > 20


@pytest.mark.parametrize(
    ("input", "fields", "is_tiled"),
    [
        ([128, 28, 28], "out: 128", True),
        ([3, 56, 56], "out: 64", False),
        ([256, 2, 2], "out: 256", False),
        ([128, 28, 28], "out: 128, groups: depthwise", False),
    ],
)
def test_only_convs_that_gain_are_tiled(input, fields, is_tiled):
    network = load_text(f"input: {input}\nlayers: [conv: {{{fields}, kernel: 3, padding: 1}}]")
    assert bool(tiled_model(network, archspec.build(network), batch=1)) == is_tiled


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_pretrained_networks_stay_within_the_tolerance(name):
    network = archspec.load(name)
    model = archspec.build(network, weights=f"hf://timm/{name}.a1_in1k").eval()
    assert_agrees(network, model, tiled_model(network, model, batch=4))
