"""Each rewrite keeps the function, on weights under which every layer bears on the output."""

from collections import Counter
from random import Random

import numpy as np
import onnx
import pytest
import torch
from random_networks import well_conditioned
from random_specs import RandomSpec, random_input, random_window
from safetensors.torch import save_file
from support import (
    assert_close,
    assert_onnx_agrees,
    cli,
    load_text,
    random_inputs,
    responsive,
    run_onnx,
)

import archspec
from archspec.analysis.sizes import fitting
from archspec.backends.pytorch.build import build_module
from archspec.backends.yaml.writer import write_spec
from archspec.passes.conv_to_linear import to_dense
from archspec.passes.fuse import fuse
from archspec.passes.linear_to_conv import larger_run, to_fully_conv
from archspec.passes.rewriter import Model
from archspec.verify.compare import outputs_of
from archspec.weights.checkpoints import from_mapping
from archspec.weights.tensors import Tensor, untrained


def spec(layers, input="[4, 9, 9]", more=""):
    return load_text(f"input: {input}\nlayers: [{layers}]\n{more}")


def rewritten(network, rewrite):
    """The new model, then the old and new modules, once they are seen to agree."""
    old = responsive(network)
    before = {key: tensor.clone() for key, tensor in old.state_dict().items()}
    model = rewrite(Model(network.graph, from_mapping(old.state_dict(), "")))
    assert model.tensors.keys() == model.graph.weights.keys()
    written = write_spec(model.graph)
    tensors = {written.keys[key]: tensor for key, tensor in model.tensors.items()}
    new, inputs = build_module(written.graph, tensors).eval(), random_inputs(network)
    got, wanted = outputs_of(new, inputs), outputs_of(old, inputs)
    if rewrite is to_fully_conv:
        got = [ours.reshape(theirs.shape) for ours, theirs in zip(got, wanted, strict=True)]
    assert_close(got, wanted)
    assert all(tensor.equal(before[key]) for key, tensor in old.state_dict().items())
    return model, old, new


def kinds(model):
    return " ".join(node.op.keyword for node in model.graph.layers)


def conv(**fields):
    fields = {"out": 4, "kernel": 3, "padding": "half"} | fields
    return str({"conv": fields})


def summed(*branches):
    return f"{{parallel: {{merge: add, branches: [{', '.join(f'[{b}]' for b in branches)}]}}}}"


def group(layers, field):
    return f"{{group: {{layers: [{layers}], {field}}}}}"


BN = {"norm": "batchnorm"}
NORMALIZE = "{normalize: {mean: [1, 2, 3, 4], std: 2}}"
TOWER = f"{conv(**BN)}, relu"
REPVGG = summed(conv(**BN), conv(kernel=1, **BN), "batchnorm")
MIXER = (
    f"{{residual: [{group(REPVGG, 'name: mixed')}, {{batchnorm: {{from: input}}}}, "
    "{sub: [mixed, prev]}, layer_scale]}"
)

FUSIONS = [
    (conv(**BN), "conv"),
    (f"{conv()}, dropout, identity, batchnorm, layer_scale, {NORMALIZE}", "conv"),
    (
        "{conv_transpose: {out: 6, kernel: 3, stride: 2, groups: 2, norm: batchnorm}}",
        "conv_transpose",
    ),
    (f"{conv(bias=False)}, {{batchnorm: {{affine: false}}}}", "conv"),
    # Another reader needs the value from before the norm.
    (f"{conv(name='a')}, batchnorm, {{mul: [prev, a]}}", "conv batchnorm mul"),
    # Zero padding isn't shifted, but other padding is, and a scale needs no care.
    (f"{NORMALIZE}, {conv()}", "normalize conv"),
    (f"{NORMALIZE}, {conv(padding=0, groups=2)}", "conv"),
    (f"batchnorm, {NORMALIZE}, {conv(pad_mode='reflect')}", "conv"),
    (f"layer_scale, {{affine: {{mul: 3}}}}, {conv(bias=False)}", "conv"),
    (f"batchnorm, {conv(stride=3, padding='same')}", "batchnorm conv"),
    ("batchnorm, {conv_transpose: {out: 4, kernel: 3}}", "batchnorm conv_transpose"),
    ("layer_scale, {conv_transpose: {out: 6, kernel: 3, groups: 2}}", "conv_transpose"),
    ("batchnorm, global_avgpool, flatten, batchnorm, {linear: 3}", "global_avgpool flatten linear"),
    ("batchnorm, global_maxpool, {linear: 3}", "batchnorm global_maxpool linear"),
    (f"batchnorm, {{parallel: [[{conv(kernel=1)}], [{conv(kernel=1)}]]}}", "conv conv concat"),
    (f"batchnorm, {{parallel: [[{conv(kernel=1)}], [{conv()}]]}}", "batchnorm conv conv concat"),
    # Branches.
    (summed(conv(**BN), conv(kernel=1, **BN), "batchnorm") + ", batchnorm", "conv"),
    (summed(conv(kernel=1, groups=2), "identity", "identity", conv(groups=2)), "conv"),
    (summed(conv(kernel=[1, 3]), conv(kernel=[3, 1]), conv(), conv()), "conv"),
    (summed(summed(conv(kernel=[1, 3]), conv(kernel=[3, 1])), conv()), "conv"),
    (summed(conv(kernel=5), conv(dilation=2), NORMALIZE), "conv"),
    (summed(conv(padding="causal"), conv(kernel=1), "identity"), "conv"),
    (summed(conv(stride=2), conv(kernel=1, stride=2)), "conv"),
    (summed(conv(pad_mode="circular"), conv(kernel=1)), "conv"),
    (summed(conv(), conv(kernel=1), "tanh"), "conv tanh add"),
    (summed(conv(kernel=[1, 3]), conv(kernel=[3, 1])), "conv conv add"),
    (summed(conv(), conv(dilation=2)), "conv conv add"),
    (summed(conv(), conv(groups=2)), "conv"),
    (summed(conv(groups=2), conv(groups=4, kernel=1), "identity"), "conv"),
    (summed(conv(kernel=1), conv(groups=4)), "conv conv add"),
    (summed(conv(), conv(pad_mode="reflect")), "conv conv add"),
    (summed(conv(stride=2, padding="same"), conv(kernel=1, stride=2)), "conv conv add"),
    (f"{conv()}, {{sub: [prev, input]}}", "conv"),
    (f"{conv(name='a')}, {{add: [a, input]}}, {{mul: [prev, a]}}", "conv add mul"),
    (f"{conv(name='a')}, {{add: [a, a, input]}}", "conv"),
    # Differences and scales.
    (MIXER, "conv"),
    (f"{group(MIXER, 'name: a')}, tanh, {group(MIXER, 'share: a')}", "conv tanh conv"),
    (f"{conv()}, {{sub: [input, prev]}}", "conv"),
    (summed(conv(), "batchnorm, {sub: [input, prev]}, layer_scale, layer_bias"), "conv"),
    (summed(conv(), f"{summed(conv(kernel=[1, 3]), conv(kernel=[3, 1]))}, batchnorm"), "conv"),
    (f"{conv(name='a')}, batchnorm, {{add: [prev, a, input]}}", "conv"),
    (summed(conv(), f"{summed(conv(), 'tanh')}, batchnorm"), "conv conv tanh add batchnorm add"),
    (f"{summed(conv(name='a'), 'tanh', 'relu')}, {{sub: [input, prev]}}", "conv tanh relu add sub"),
    (f"{summed(conv(name='a'), 'tanh')}, {{sub: [prev, input]}}", "conv tanh add"),
    (f"{conv(name='a')}, {conv(name='b')}, {{add: [a, b, input]}}", "conv conv add"),
    # Shared weights change only if they do so alike for every sharer.
    (f"{group(TOWER, 'name: a')}, {group(TOWER, 'share: a')}", "conv relu conv relu"),
    (f"{group(REPVGG, 'name: a')}, tanh, {group(REPVGG, 'share: a')}", "conv tanh conv"),
    (f"{conv(name='a')}, batchnorm, {conv(share='a')}", "conv batchnorm conv"),
    (f"{conv(name='a')}, batchnorm, {conv(share='a')}, batchnorm", "conv batchnorm conv batchnorm"),
    (f"{conv(name='a')}, {{add: [a, input]}}, {conv(share='a')}", "conv add conv"),
    (
        f"{conv()}, {{batchnorm: {{name: a}}}}, relu, {{batchnorm: {{share: a}}}}",
        "conv relu batchnorm",
    ),
]


@pytest.mark.parametrize(("layers", "left"), FUSIONS)
def test_fusion_does_what_is_exact_and_no_more(layers, left):
    network = spec(layers)
    model, old, new = rewritten(network, fuse)
    assert kinds(model) == left
    assert model.graph.params <= network.params + 8
    if "linear" not in left:
        other_size = [torch.randn(2, 4, 10, 14)]
        assert_close(outputs_of(new, other_size), outputs_of(old, other_size))


def test_fusion_leaves_outputs_alone_and_drops_those_for_training():
    layers = f"{conv(name='a')}, {{batchnorm: {{name: b}}}}, {conv(name='c', kernel=1)}, "
    outputs = "outputs: [a, b, c, {name: aux, train_only: true}]"
    model, _, _ = rewritten(spec(layers + conv(name="aux"), more=outputs), fuse)
    assert kinds(model) == "conv batchnorm conv"
    assert {change.layer for change in model.changes} == {"aux"}


def test_fusion_says_when_a_frozen_layer_becomes_trainable():
    model, _, _ = rewritten(spec(f"{conv()}, {{batchnorm: {{freeze: true}}}}"), fuse)
    assert ("now part of a trainable layer", "batchnorm1", "") in model.changes


def test_repvgg_ends_as_a_plain_stack():
    model, _, _ = rewritten(archspec.load("repvgg_a0", input=[3, 64, 64]), fuse)
    counts = Counter(kinds(model).split())
    assert counts == {"conv": 22, "relu": 22, "global_avgpool": 1, "linear": 1}
    assert model.graph.params == 8_309_384  # timm's, after `reparameterize_model`


@pytest.mark.slow
def test_timms_fastvit_mixer_is_one_conv():
    mixer = pytest.importorskip("timm.models.fastvit").RepMixer(4)
    assert kinds(rewritten(archspec.load(mixer, input=[4, 9, 9]), fuse)[0]) == "conv"


@pytest.mark.parametrize("rewrite", [fuse, to_fully_conv, to_dense])
def test_rewrites_read_no_kernels_until_asked(rewrite):
    graph = spec(f"{group(REPVGG, 'name: a')}, relu, batchnorm, {{linear: 3}}").graph
    tensors = untrained(graph, 0)
    tensors |= {key: Tensor(t.shape, pytest.fail) for key, t in tensors.items() if len(t.shape) > 1}
    assert rewrite(Model(graph, tensors)).changes


def test_a_large_offset_is_taken_away_before_any_conv(tmp_path):
    network = spec(f"{{normalize: {{mean: 100000, std: 1}}}}, {conv(padding=0)}")
    inputs = [x + 100_000 for x in random_inputs(network)]
    assert_onnx_agrees(network, responsive(network), tmp_path / "m.onnx", inputs)


@pytest.mark.parametrize(
    ("layers", "outputs"),
    [
        (f"{conv()}, {{batchnorm: {{name: a}}}}, {{relu: {{name: b}}}}", "[a, b]"),
        (f"{conv(name='a')}, {{dropout: {{name: b}}}}", "[a, b]"),
        ("{identity: {name: a}}, {relu: {name: b}}", "[a, b]"),
        ("{dropout: {name: a}}", "[a]"),
    ],
)
def test_outputs_keep_their_names_when_their_layers_go(tmp_path, layers, outputs):
    network = spec(layers, more=f"outputs: {outputs}")
    model, old, _ = rewritten(network, fuse)
    assert [each.name for each in write_spec(model.graph).graph.outputs] == list(network.outputs)
    assert_onnx_agrees(network, old, tmp_path / "m.onnx")
    assert [each.name for each in onnx.load(tmp_path / "m.onnx").graph.output] == [*network.outputs]
    fast, inputs = archspec.build(network, weights=old, optimize=True), random_inputs(network)
    assert_close(outputs_of(fast, inputs), outputs_of(old, inputs))


def test_a_long_chain_folds_without_recursion():
    network = spec(f"{conv()}, {{affine: {{mul: 1.0001, add: 0.001, repeat: 1500}}}}")
    assert kinds(rewritten(network, fuse)[0]) == "conv"


@pytest.mark.slow
@pytest.mark.parametrize("rewrite", [fuse, to_fully_conv])
def test_random_specs_keep_their_function(rewrite):
    networks = list(well_conditioned(RandomSpec(seed).spec for seed in range(40)))
    models = [rewritten(network, rewrite)[0] for network in networks]
    assert sum(bool(model.changes) for model in models) > 8


def random_sum(random):
    shared = {"out": 4, "stride": random.choice([1, 1, 2]), "round": "floor"}

    def branch():
        fields = {
            "kernel": random.choice([1, 1, 2, 3, 3, 5, [1, 3]]),
            "padding": random.choice(["half", "half", "same", "causal"]),
            "dilation": random.choice([1, 1, 1, 2]),
            "groups": random.choice([1, 1, 1, 2]),
            "pad_mode": random.choice(["zeros", "zeros", "zeros", "replicate"]),
            "norm": random.choice([None, "batchnorm"]),
        }
        return [random.choice(["identity", "batchnorm", *[{"conv": shared | fields}] * 6])]

    branches = [branch() for _ in range(random.randint(2, 4))]
    return {"input": [4, 9, 9], "layers": [{"parallel": {"merge": "add", "branches": branches}}]}


@pytest.mark.slow
def test_random_branches_merge_exactly_at_every_size():
    merged = 0
    for network in well_conditioned(random_sum(Random(seed)) for seed in range(120)):
        model, old, new = rewritten(network, fuse)
        merged += any("parallel" in change.what for change in model.changes)
        assert model.graph.macs <= network.macs
        if fitting(network.graph.nodes, [((4, 10, 12),)])[0]:
            inputs = [torch.randn(2, 4, 10, 12)]
            assert_close(outputs_of(new, inputs), outputs_of(old, inputs))
    assert merged > 25


def random_conv(random, rank):
    fields = random_window(random, rank) | {"out": 6, "groups": random.choice([1, 2])}
    fields |= {"dilation": random.randint(1, 2), "bias": random.random() < 0.5}
    if random.random() < 0.3:
        del fields["round"]
        return {"conv_transpose": fields | {"output_padding": random.choice([0, 0, 1])}}
    modes = ["zeros", "reflect", "replicate", "circular"]
    return {"conv": fields | {"pad_mode": random.choice(modes), "round": "floor"}}


@pytest.mark.slow
def test_any_conv_becomes_the_same_linear_layer():
    def candidate(random):
        shape = {axis: min(size, 6) for axis, size in random_input(random, 4).items()}
        return {"input": shape, "layers": [random_conv(random, len(shape) - 1)]}

    networks = list(well_conditioned(candidate(Random(seed)) for seed in range(120)))
    assert len(networks) > 50
    for network in networks:
        model, _, _ = rewritten(network, to_dense)
        assert kinds(model) == "linear reshape"
        nonzero = np.count_nonzero(next(iter(model.tensors.values())).read())
        assert f"local connections need {nonzero:,}," in model.changes[0].detail


def test_dense_shares_only_between_inputs_of_one_size():
    layers = f"{conv(name='a')}, {conv(share='a')}, {{maxpool: 3}}, {conv(share='a')}"
    model, _, _ = rewritten(spec(layers), to_dense)
    owned = [node.owner is None for node in model.graph.layers if node.op.keyword == "linear"]
    assert owned == [True, False, True]


def test_a_fully_convolutional_classifier_scores_every_crop():
    _, old, new = rewritten(archspec.load("lenet5"), to_fully_conv)
    image = torch.randn(2, 1, 43, 38)
    (scores,) = outputs_of(new, [image])
    assert scores.shape == (2, 10, 3, 2)
    for row, column in np.ndindex(3, 2):
        crop = image[..., 4 * row : 4 * row + 32, 4 * column : 4 * column + 32]
        assert_close([scores[..., row, column]], outputs_of(old, [crop]))


SE_BY_HAND = (
    "{tanh: {name: x}}, global_avgpool, flatten, {linear: {out: 4, act: sigmoid}}, "
    "{reshape: [4, 1, 1]}, {mul: [prev, x]}"
)
HEADS = [
    (
        "flatten, relu, dropout, {linear: {out: 5, norm: batchnorm}}, softmax",
        "relu dropout conv batchnorm softmax",
        True,
    ),
    ("global_maxpool, flatten, layernorm, {linear: 5}", "maxpool layernorm conv", True),
    ("{adaptive_avgpool: 3}, {linear: 5}", "avgpool conv", True),
    ("{adaptive_avgpool: 4}, {linear: 5}", "avgpool conv", True),
    ("{adaptive_avgpool: 9}, {linear: 5}", "conv", True),
    (
        f"{SE_BY_HAND}, global_avgpool, {{linear: 5}}",
        "tanh global_avgpool conv sigmoid mul avgpool conv",
        True,
    ),
    (
        "{parallel: [[global_avgpool, flatten], [{linear: 2}]]}, {linear: 5}",
        "avgpool conv concat conv",
        True,
    ),
    ("{adaptive_avgpool: 7}, {linear: 5}", "adaptive_avgpool conv", False),
    ("flatten, batchnorm, {linear: 5}", "flatten batchnorm reshape conv", False),
    ("{linear: 12}, {reshape: [3, 2, 2]}, flatten", "conv reshape flatten", False),
]


@pytest.mark.parametrize(("layers", "left", "slides"), HEADS)
def test_heads_become_convs(layers, left, slides):
    model, _, new = rewritten(spec(layers), to_fully_conv)
    assert kinds(model) == left
    assert bool(larger_run(model.graph)) == slides
    if slides:
        assert new(torch.randn(2, 4, 16, 16)).shape[2] > 1


def test_pools_of_different_depths_stay_global():
    layers = "{parallel: [[global_avgpool], [{maxpool: 3}, global_avgpool]]}, {linear: 5}"
    _, old, new = rewritten(spec(layers), to_fully_conv)
    larger = torch.randn(2, 4, 18, 18)
    assert_close([new(larger).flatten(1).detach()], outputs_of(old, [larger]))


def test_vgg_gets_the_textbook_kernels():
    graph = archspec.load("vgg16").graph
    tensors = to_fully_conv(Model(graph, untrained(graph, 0))).tensors
    shapes = [tensor.shape for key, tensor in tensors.items() if key.endswith("weight")]
    assert shapes[-3:] == [(4096, 512, 7, 7), (4096, 4096, 1, 1), (1000, 4096, 1, 1)]


@pytest.fixture
def folder(tmp_path):
    layers = f"{NORMALIZE}, {conv(padding=0, **BN)}, relu, {{maxpool: 7}}, dropout, {{linear: 3}}"
    (tmp_path / "spec.yaml").write_text(f"input: [4, 9, 9]\nlayers: [{layers}]")
    model = responsive(archspec.load(tmp_path / "spec.yaml"))
    save_file(model.state_dict(), tmp_path / "old.safetensors")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "says"),
    [
        ("fused", "1 layer folded into the layer after:\n  normalize1"),
        ("fully-conv", "4×9×9 gives 3×1×1; 4×17×17 gives 3×2×2"),
        ("dense", "conv1: 63,504 weights; local connections need 7,056, sharing them 144"),
    ],
)
def test_convert_writes_a_spec_and_its_weights(folder, form, says):
    done = cli(
        "convert", "--to", form, "-o", "new.yaml", "--weights", "old.safetensors", cwd=folder
    )
    assert says in done.stdout
    old = archspec.build(folder / "spec.yaml", weights=folder / "old.safetensors").eval()
    new = archspec.build(folder / "new.yaml", weights=folder / "new.safetensors").eval()
    x = [torch.randn(2, 4, 9, 9)]
    assert_close([outputs_of(new, x)[0].flatten(1)], outputs_of(old, x))


def test_convert_without_weights_keeps_the_constants(folder):
    done = cli("convert", "--to", "fused", "-o", "new.yaml", cwd=folder)
    assert "no weights to carry the constants:\n  normalize1" in done.stdout
    layers = [layer.op for layer in archspec.load(folder / "new.yaml").layers]
    assert layers == ["normalize", "conv", "relu", "maxpool", "linear"]
    assert not (folder / "new.safetensors").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        ("--to fused -o spec.yaml --force", 1, "one of the inputs"),
        ("--to fused -o old.yaml --weights old.safetensors --force", 1, "one of the inputs"),
        ("--to fused -o taken.yaml", 1, "--force"),
        ("--to fused -o new.safetensors", 2, ".yaml"),
        ("vgg16 --to dense -o new.yaml", 1, "16,706,999,156,736 weights"),
    ],
)
def test_convert_refuses_and_leaves_the_files_alone(folder, arguments, status, says):
    (folder / "taken.yaml").write_text("mine")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = cli("convert", *arguments.split(), cwd=folder)
    assert (done.returncode, says in done.stderr) == (status, True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_onnx_is_fused_and_keeps_the_layers_names(tmp_path):
    network, path = (
        spec(f"{group(REPVGG, 'name: a')}, dropout, {{relu: {{name: b}}}}"),
        tmp_path / "m.onnx",
    )
    inputs = [torch.randn(2, 4, 6, 11)]
    assert_onnx_agrees(network, responsive(network), path, inputs, dynamic=True)
    assert [node.name for node in onnx.load(path).graph.node] == ["a.parallel1.conv1", "b"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "convnext_tiny"])
def test_float16_is_half_the_size_and_close(tmp_path, name):
    network = archspec.load(name, input=[3, 64, 64])
    model, inputs = responsive(network), [x.half() for x in random_inputs(network)]
    path = archspec.export_onnx(network, tmp_path / "m.onnx", weights=model, dtype="float16")
    assert path.stat().st_size < 2.1 * network.params
    got = run_onnx(path, inputs)
    assert got[0].dtype == torch.float16
    assert_close(got, outputs_of(model, [x.float() for x in inputs]), 2e-2)


@pytest.mark.parametrize(
    ("layers", "key", "says"),
    [
        (conv(), "conv1.weight", "`conv1.weight` reaches 1e.06"),
        (conv(**BN), "bn1.weight", "`conv1.weight` reaches"),
        ("batchnorm", "batchnorm1.running_var", "running_var` reaches"),
        ("{normalize: {mean: 0, std: 65535}}, " + conv(), None, "normalize1.* reaches"),
        ("{normalize: {mean: 0, std: 1e-9}}", None, "normalize1.* rounds to 0"),
    ],
)
def test_float16_refuses_numbers_that_it_cannot_hold(tmp_path, layers, key, says):
    network = spec(layers)
    weights = responsive(network).state_dict()
    if key:
        weights[key].fill_(1e6)
    with pytest.raises(archspec.ArchspecError, match=says):
        archspec.export_onnx(network, tmp_path / "m.onnx", weights=weights, dtype="float16")
    assert not list(tmp_path.iterdir())


def test_a_group_norm_in_the_head_is_not_slid_over_the_map():
    network = load_text(
        "input: [3, 6, 6]\nlayers: [linear: {out: 8, norm: {groupnorm: 2}}, linear: 3]"
    )
    model, *_ = rewritten(network, to_fully_conv)
    assert any("nothing slides past it" in change.what for change in model.changes)
