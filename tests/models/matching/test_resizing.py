"""`partial` across widths and depths."""

import re
import subprocess
import sys
from copy import deepcopy

import pytest
import torch
from random_graphs import RandomSpec
from support import assert_close, load_text, random_inputs, responsive

import archspec
from archspec.models.opening import with_weights
from archspec.passes.resizing.resize import resize
from archspec.passes.rewriter import Model
from archspec.training.optimizer import Optimizer
from archspec.training.recipe import Recipe
from archspec.training.starting_point import pretrained_keys
from archspec.verify import inputs
from archspec.verify.compare import error_of, outputs_of
from archspec.verify.responsive import make_responsive
from archspec.weights.tensors import untrained

OPENING = """
params: {w: 8, d: 1, classes: 3}
input: [3, 8, 8]
defaults: {conv: {kernel: 3, padding: same}}
layers:
"""
STEM = "conv: {out: $w, norm: batchnorm, act: relu}"
HEAD = "global_avgpool, linear: $classes"
TOKENS = "conv: {out: $w, kernel: 2, stride: 2}, tokens, position"


def blocks(body, more=""):
    return f"residual: {{name: blocks, repeat: $d, {more}body: [{body}]}}"


def network(layers, **params):
    return archspec.load(f"{OPENING}  [{layers}]", params=params)


BASIC = "conv: {out: $w * 2, norm: batchnorm, act: relu}, conv: {out: $w, norm: batchnorm}"
INVERTED = (
    "conv: {out: $w * 2, kernel: 1, norm: batchnorm, act: silu}, "
    "conv: {out: $w * 2, groups: depthwise, norm: batchnorm, act: silu}"
    ", conv: {out: $w, kernel: 1, norm: batchnorm}, se: {ratio: 2, act: silu}"
)
EXACT = {
    "residual": f"{STEM}, {blocks(BASIC, 'act: relu, ')}, linear: $classes",
    "inverted": f"{STEM}, {blocks(INVERTED)}, {HEAD}",
    "branch ends in relu": f"{STEM}, {blocks(STEM)}, {HEAD}",
    "zero init": f"{STEM}, {blocks('conv: $w, batchnorm: {init: zeros}')}, {HEAD}",
    "plain": f"{STEM}, conv: {{out: $w * 2, stride: 2, act: relu}}, "
    f"conv: {{out: $w * 2, norm: batchnorm, act: relu, repeat: $d}}, {HEAD}",
    "dense": f"{STEM}, parallel: {{repeat: $d, "
    f"branches: [[identity], [batchnorm, relu, conv: $w]]}}, batchnorm, {HEAD}",
    "grouped": f"{STEM}, {blocks('conv: {out: $w, groups: 2, act: tanh}, conv: $w')}, {HEAD}",
    "group width": f"{STEM}, {blocks('conv: {out: $w, groups: $w // 4}, layer_scale')}, {HEAD}",
    "prelu after the sum": f"{STEM}, {blocks(BASIC, 'act: prelu, ')}, {HEAD}",
    "gated": f"{STEM}, {blocks('conv: $w * 2, glu')}, {HEAD}",
    "skip": f"{STEM}, relu: {{name: skip}}, maxpool: 2, {blocks(BASIC)}, "
    "conv_transpose: {out: $w, kernel: 2, stride: 2}, concat: [prev, skip], conv: $classes",
    "more heads": f"{TOKENS}, {blocks('attention: {heads: $w // 4}')}, {HEAD}",
    "wider heads": f"{TOKENS}, {blocks('attention: {heads: 2}')}, {HEAD}",
    "grouped heads": f"{TOKENS}, {blocks('attention: {heads: $w // 2, kv_heads: $w // 4}')}, "
    f"{HEAD}",
    "weight norm": f"{STEM}, {blocks('conv: {out: $w, reparam: weight, repeat: 2}')}, {HEAD}",
    "alike branches": f"{STEM}, parallel: {{merge: add, copies: [$d, 1], "
    f"branches: [[conv: {{out: $w, norm: batchnorm}}], [batchnorm]]}}, relu, {HEAD}",
    "deformable": f"{STEM}, relu: {{name: map}}, conv: {{name: offsets, out: 18}}, "
    "deform_conv: {from: [map, offsets], out: $w, kernel: 3, padding: 1}, "
    f"{blocks(BASIC)}, {HEAD}",
    "recurrent": f"{TOKENS}, lstm: {{out: $w, bidirectional: true}}, "
    f"{blocks('linear: {out: $w * 2, per_position: true}')}, {HEAD}",
    "perceptron": "flatten, linear: {out: $w, act: relu}, "
    "linear: {out: $w, act: relu, repeat: $d}, linear: $classes",
}
LARGER = [{"w": 12}, {"d": 3}, {"w": 20, "d": 2}]


def resized(layers, source, **params):
    """The module that starts from the source, and the report on that."""
    target = network(layers, **params)
    report = with_weights(target, source, partial=True).report
    return archspec.build(target, weights=source, partial=True).eval(), report


def difference(large, small, x):
    return error_of(outputs_of(large, x)[0], outputs_of(small, x)[0])


def assert_learns(module, x):
    """Within a few steps every weight gets a gradient, and no two channels are copies."""
    torch.manual_seed(0)
    optimizer = torch.optim.Adam(module.train().parameters(), 1e-2)
    moved = {key: torch.zeros_like(each).bool() for key, each in module.named_parameters()}
    for _ in range(4):
        optimizer.zero_grad()
        out = module(torch.randn(16, *x[0].shape[1:]))
        (out - torch.randn_like(out)).square().mean().backward()
        for key, each in module.named_parameters():
            moved[key] |= each.grad != 0
        optimizer.step()
    for key, each in module.named_parameters():
        if each.ndim > 1:  # A relu may shut off a channel by chance.
            assert moved[key].float().mean() > 0.75, key
            assert len(each.unique(dim=0)) == len(each), key
        elif key.endswith("weight"):
            assert moved[key].all(), key


@pytest.mark.parametrize("params", LARGER, ids=str)
@pytest.mark.parametrize("family", EXACT)
def test_a_larger_network_starts_as_the_small_one_and_learns(family, params):
    small, x = responsive(network(EXACT[family])), random_inputs(network(EXACT[family]))
    large, report = resized(EXACT[family], small, **params)
    assert "starts out computing exactly" in str(report)
    assert_close(outputs_of(large, x), outputs_of(small, x), 1e-5)
    assert_learns(large, x)


MLP = "linear: {out: $w * 2, per_position: true, act: gelu}, linear: {out: $w, per_position: true}"
CONVNEXT = f"conv: {{out: $w, groups: depthwise}}, layernorm, {MLP}, layer_scale"
NEARLY = {
    "transformer": f"{TOKENS}, {blocks(f'layernorm, attention: 2, layernorm, {MLP}')}, "
    f"layernorm, {HEAD}",
    "rms": f"{TOKENS}, {blocks(f'rmsnorm, {MLP}')}, rmsnorm, {HEAD}",
    "depthwise": f"conv: $w, layernorm, {blocks(CONVNEXT)}, layernorm, {HEAD}",
    "unit length": f"conv: {{out: $w, act: tanh}}, l2norm, {blocks(BASIC)}, {HEAD}",
    "group norm": f"conv: $w, groupnorm: 2, relu, conv: $w, groupnorm: 2, relu, {HEAD}",
}


@pytest.mark.parametrize(
    ("family", "width"),
    [*((family, 16) for family in NEARLY), ("transformer", 12), ("transformer", 20), ("rms", 12)],
)
def test_across_a_norm_of_all_channels_the_difference_is_small_and_reported(family, width):
    small, x = responsive(network(NEARLY[family])), random_inputs(network(NEARLY[family]))
    large, report = resized(NEARLY[family], small, w=width, d=2)
    measured_on = inputs.random_inputs(network(NEARLY[family]).graph)
    measured = float(re.search(r"outputs differ by (\S+)", str(report))[1])
    assert measured == pytest.approx(difference(large, small, measured_on), rel=0.1)
    assert measured < 2e-3
    assert_learns(large, x)


@pytest.mark.parametrize("last_norm", ["rmsnorm", "layernorm", "identity"])
def test_a_table_that_is_also_the_head_grows(last_norm):
    spec = (
        "{params: {w: 8}, input: {length: 6, dtype: int}, layers: [embedding: {name: words, "
        f"count: 20, out: $w}}, residual: [{MLP}], {last_norm}, linear: {{share: words}}]}}"
    )
    small, x = responsive(archspec.load(spec)), random_inputs(archspec.load(spec))
    large = archspec.build(spec, params={"w": 16}, weights=small, partial=True).eval()
    assert difference(large, small, x) < 2e-3


def test_new_channels_and_blocks_come_apart_under_muon():
    layers = EXACT["residual"]
    large = resized(layers, responsive(network(layers)), w=24, d=2)[0].train()
    recipe = Recipe(epochs=1, batch=16, rate=1e-2, seed=0, muon=True)
    optimizer = Optimizer(large, network(layers, w=24, d=2).graph, recipe, [], {})
    start = deepcopy(large.state_dict())
    torch.manual_seed(0)
    for _ in range(4):
        large.zero_grad()
        (large(torch.randn(16, 3, 8, 8)) - torch.randn(16, 3)).square().mean().backward()
        optimizer.step(recipe.rate)
    for key, weight in large.state_dict().items():
        if weight.ndim == 4:
            steps = (weight - start[key]).flatten(1)
            assert steps.norm(dim=1).min() > 1e-3, key
            assert torch.pdist(steps).min() > 1e-3, key


def test_training_keeps_the_low_rate_for_all_that_the_source_gave():
    layers = EXACT["residual"]
    loaded = with_weights(network(layers, w=24, d=2), responsive(network(layers)), partial=True)
    fresh = loaded.tensors.keys() - pretrained_keys(loaded)
    assert fresh == {key for key in loaded.tensors if key.startswith("blocks.1.")}


def widened_spec(data, factor, field=None):
    """A random spec's data with every width multiplied."""
    if isinstance(data, dict):
        return {key: widened_spec(value, factor, key) for key, value in data.items()}
    if field == "parameter":
        return [data[0] * factor, *data[1:]]
    if isinstance(data, list):
        return [widened_spec(each, factor, field) for each in data]
    return data * factor if field == "out" else data


@pytest.mark.parametrize("seed", range(12))
def test_a_random_spec_grows_exactly_or_says_how_nearly(seed):
    data = RandomSpec(seed).data
    blocks = data["blocks"] | {"block": {"layers": data["layers"]}}

    def at(factor):
        ends = [{"conv": {"out": out, "kernel": 1}} for out in (4 * factor, 2)]
        layers = [ends[0], "block", ends[1]]
        spec = {"input": [3, 8, 8], "blocks": widened_spec(blocks, factor), "layers": layers}
        return archspec.load(spec)

    small, x = responsive(at(1)), inputs.random_inputs(at(1).graph)
    report = with_weights(at(3), small, partial=True).report
    error = difference(archspec.build(at(3), weights=small, partial=True).eval(), small, x)
    if measured := re.search(r"outputs differ by (\S+)", str(report)):
        assert float(measured[1]) == pytest.approx(error, rel=0.1, abs=1e-5)
    else:
        assert "computing exactly" in str(report)
        assert error < 1e-4


def test_a_plain_layer_with_a_smooth_activation_is_measured():
    layers = f"conv: {{out: $w, act: gelu, repeat: $d}}, {HEAD}"
    _, report = resized(layers, responsive(network(layers)), d=2)
    assert "outputs differ by" in str(report)


@pytest.mark.parametrize("family", EXACT)
def test_a_narrower_network_drops_the_channels_that_carry_nothing(family):
    """Growing makes such channels, so narrowing must undo it."""
    small, x = responsive(network(EXACT[family])), random_inputs(network(EXACT[family]))
    again, report = resized(EXACT[family], resized(EXACT[family], small, w=16, d=2)[0])
    assert {step.action for step in report.steps} == {"narrowed", "removed"}
    assert_close(outputs_of(again, x), outputs_of(small, x), 1e-5)


def test_the_most_important_channels_stay_wherever_they_are():
    layers = f"conv: {{out: $w, act: tanh}}, {HEAD}"
    large, x = responsive(network(layers)), random_inputs(network(layers))
    large.linear1.weight.data[:, [0, 2, 3, 6]] = 0
    small, report = resized(layers, large, w=4)
    assert "narrowed (1): conv1 8 → 4" in str(report)
    assert_close(outputs_of(small, x), outputs_of(large, x))


def test_a_head_for_other_classes_starts_afresh():
    layers = EXACT["residual"]
    _, report = resized(layers, responsive(network(layers)), w=12, d=2, classes=5)
    assert sorted(report.fresh) == ["linear1.bias", "linear1.weight"]
    assert "exactly" not in str(report)


def test_a_group_with_a_changed_layer_stays_fresh():
    layers = "conv: {out: $w, act: relu}, conv: {out: $w, kernel: $d, act: relu}, " + HEAD
    _, report = resized(layers, responsive(network(layers)), w=12, d=3)
    assert list(report.tensors) == ["linear1.bias"]


def test_weights_without_a_record_are_not_resized():
    layers = EXACT["residual"]
    _, report = resized(layers, dict(responsive(network(layers)).state_dict()), w=12)
    assert list(report.tensors) == [key for key in report.tensors if "weight" not in key]
    assert "aren't carried across widths" in str(report)


def test_without_partial_other_widths_are_refused():
    small = responsive(network(EXACT["plain"]))
    with pytest.raises(archspec.WeightsError, match="use `--partial`"):
        archspec.build(network(EXACT["plain"], w=12), weights=small)


def test_a_new_projection_passes_its_input_on():
    def layers(out):
        return f"{STEM}, residual: {{shortcut: project, body: [{STEM}, conv: {out}]}}, {HEAD}"

    small, x = responsive(network(layers(8))), random_inputs(network(layers(8)))
    assert_close(outputs_of(resized(layers(12), small)[0], x), outputs_of(small, x), 1e-5)
    assert not resized(layers(4), small)[1].fresh


def test_a_first_conv_is_also_adapted_to_a_grey_input():
    layers = f"{STEM}, {HEAD}"
    small, x = responsive(network(layers)), torch.randn(2, 1, 8, 8)
    spec = f"{OPENING}  [{layers}]"
    large = archspec.build(spec, params={"w": 12}, input=[1, 8, 8], weights=small, partial=True)
    assert_close(outputs_of(large.eval(), [x]), outputs_of(small, [x.expand(-1, 3, -1, -1)]))


def test_one_scope_grows():
    layers = f"group: {{name: body, layers: [{STEM}, {blocks(BASIC)}]}}, {HEAD}"
    small, (x,) = responsive(network(layers)), random_inputs(network(layers))
    weights = {"body": small.state_dict()}
    large = archspec.build(network(layers, w=12, d=2), weights=weights, partial=True).eval()
    assert_close([large.body(x)[:, :8].detach()], outputs_of(small.body, [x]), 1e-5)


@pytest.mark.slow
def test_growing_a_saved_model_needs_no_torch(tmp_path):
    spec = f"{OPENING}  [{EXACT['residual']}]"
    saved = archspec.save(responsive(load_text(spec)), tmp_path / "small.safetensors")
    program = (
        "import sys, archspec\n"
        f"large = archspec.load({spec!r}, params=dict(w=12, d=2))\n"
        f"archspec.export_onnx(large, {str(tmp_path / 'large.onnx')!r}, "
        f"weights={str(saved)!r}, partial=True)\n"
        "assert 'torch' not in sys.modules"
    )
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert "computing exactly" in run.stderr


@pytest.mark.slow
def test_a_foreign_module_grows_and_shrinks():
    resnet = pytest.importorskip("torchvision.models.resnet")
    x = [torch.randn(2, 3, 32, 32)]
    source = make_responsive(resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1], num_classes=3), x)
    options = {"params": {"classes": 3}, "input": [3, 32, 32]}
    deeper = archspec.build("resnet18", weights=source, partial=True, **options).eval()
    assert_close(outputs_of(deeper, x), outputs_of(source, x))


@pytest.mark.slow
def test_a_foreign_transformer_grows():
    timm = pytest.importorskip("timm")
    x = [torch.randn(2, 3, 224, 224)]
    source = timm.create_model("vit_tiny_patch16_224", embed_dim=24, depth=2, num_classes=3)
    target = archspec.load("vit_tiny", params={"classes": 3, "width": 32, "heads": 4, "depth": 3})
    report = with_weights(target, make_responsive(source, x), partial=True).report
    assert "added (1): blocks.2\n" in str(report)
    assert difference(archspec.build(target, weights=source, partial=True).eval(), source, x) < 2e-3


def test_resnet50_isnt_sliced_into_resnet18():
    small, large = (archspec.load(name).graph for name in ("resnet18", "resnet50"))
    assert not resize(Model(large, untrained(large, 0)), small).steps
    assert not resize(Model(small, untrained(small, 0)), large).steps
