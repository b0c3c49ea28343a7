"""The bundled specs, against the models of torchvision and timm, and published figures."""

import subprocess
import sys

import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from plain_networks import PLAIN
from support import (
    ROOT,
    assert_close,
    assert_onnx_agrees,
    cli,
    load_text,
    random_inputs,
    responsive,
    run_onnx,
)
from timm.layers.cbam import CbamModule
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models import get_model_weights
from torchvision.ops import StochasticDepth
from zoo_references import TIMM, TORCHVISION, WITH_REFERENCE, reference_of, responsive_pair, small

import archspec
from archspec.backends.pytorch.codegen.python_file import torch_source
from archspec.frontend.parse.library import BUNDLED, bundled_names
from archspec.verify.compare import outputs_of, responds

RESNETS = ["resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnext50_32x4d"]
CLASSIFIERS = [
    *TORCHVISION,
    *TIMM,
    *("alexnet", "c3d", "cbam", "googlenet_paper", "lenet5", "se_inception"),
]


def costs_of(reference, shape):
    """The parameters and MACs that PyTorch counts in a module on the meta device."""
    with FlopCounterMode(display=False) as counter:
        reference.eval()(torch.empty(1, *shape, device="meta"))
    return sum(p.numel() for p in reference.parameters()), counter.get_total_flops() // 2


def training_settings(model):
    """What eval mode doesn't show: the rates of dropout and drop path, and norms' momentum."""
    modules = list(model.modules())
    dropouts = [each.p for each in modules if isinstance(each, nn.Dropout) and each.p]
    momenta = [each.momentum for each in modules if isinstance(each, nn.BatchNorm2d)]
    paths = [each.p for each in modules if type(each).__name__ == "DropPath2d"]
    paths += [each.drop_prob for each in modules if isinstance(each, timm.layers.DropPath)]
    for block in modules:
        # torchvision also keeps one in blocks that make no sum, where it never runs.
        drop = getattr(block, "stochastic_depth", None)
        if isinstance(drop, StochasticDepth) and getattr(block, "use_res_connect", True):
            paths.append(drop.p)
    return dropouts, momenta, [round(p, 6) for p in paths if p]


def assert_costs_and_settings_match(network, reference_name, **options):
    with torch.device("meta"):
        model = archspec.build(network)
    reference = meta_reference(reference_name, **options)
    assert (network.params, network.macs) == costs_of(reference, network.inputs["input"])
    assert training_settings(model) == training_settings(reference)


def meta_reference(name, **options):
    if name.startswith("regnet"):  # It works its widths out with tensors.
        return reference_of(name, **options).to("meta")
    with torch.device("meta"):
        return reference_of(name, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_REFERENCE)
def test_costs_and_training_settings_are_the_references(name):
    assert_costs_and_settings_match(archspec.load(name), name)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["b0", "b1", "b2", "b3", "b4"])
def test_efficientnet_variants(variant):
    network, name = archspec.load("efficientnet_b0", variant=variant), f"efficientnet_{variant}"
    (size,) = get_model_weights(name).DEFAULT.transforms().crop_size
    assert network.inputs == {"input": [3, size, size]}
    assert_costs_and_settings_match(network, name)


@pytest.mark.parametrize("variant", ["vgg11", "vgg13", "vgg19"])
def test_vgg_variants(variant):
    assert_costs_and_settings_match(archspec.load("vgg16", variant=variant), variant)


@pytest.mark.slow
@pytest.mark.parametrize("width", [0.35, 0.75, 1.4])
def test_mobilenet_widths(width):
    network = archspec.load("mobilenet_v2", params={"width": width})
    assert_costs_and_settings_match(network, "mobilenet_v2", width_mult=width)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "variant", "params"),
    [
        ("lenet5", None, 61_706),
        ("alexnet", None, 60_965_224),
        ("googlenet", None, 6_624_904),
        ("googlenet_paper", None, 6_998_552),
        ("resnet50", None, 25_557_032),
        ("seresnet50", None, 28_088_024),
        ("unet", None, 31_030_658),
        ("unet", "padded", 31_030_658),
        ("yolo", None, 61_949_149),
        ("dcgan", None, 3_576_704),
        ("edsr", "x2", 1_369_859),
        ("edsr", "x3", 1_554_499),
        ("edsr", "x4", 1_517_571),
    ],
)
def test_known_parameter_counts(name, variant, params):
    assert archspec.load(name, variant=variant).params == params


def test_resnet50_macs_and_receptive_field():
    network = archspec.load("resnet50")
    fields = [layer.receptive_field for layer in network.layers if layer.receptive_field]
    assert (network.macs, fields[-1]) == (4_089_184_256, [427, 427])


@pytest.mark.parametrize(
    ("name", "variant", "outputs"),
    [
        ("unet", None, {"output": [2, 388, 388]}),
        ("unet", "padded", {"output": [2, 256, 256]}),
        ("yolo", None, {"p3": [255, 52, 52], "p4": [255, 26, 26], "p5": [255, 13, 13]}),
        ("dcgan", None, {"output": [3, 64, 64]}),
        ("tcn", None, {"output": [10, 256]}),
        ("edsr", None, {"output": [3, 192, 192]}),
        ("edsr", "x3", {"output": [3, 144, 144]}),
    ],
)
def test_output_shapes(name, variant, outputs):
    assert archspec.load(name, variant=variant).outputs == outputs


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers_take_classes(name):
    assert archspec.load(name, params={"classes": 7}).outputs == {"output": [7]}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*RESNETS, "seresnet50"])
def test_resnets_have_their_references_keys(name):
    with torch.device("meta"):
        models = [archspec.build(name), reference_of(name), timm.create_model(name)]
    ours, *theirs = [{k: v.shape for k, v in each.state_dict().items()} for each in models]
    assert theirs == [ours, ours]


@pytest.mark.slow
@pytest.mark.parametrize("name", bundled_names())
def test_onnx_equals_pytorch_equals_the_reference(name, tmp_path):
    network = small(name)
    inputs = random_inputs(network)
    if name in WITH_REFERENCE:
        model, reference = responsive_pair(network, reference_of(name))
        assert_close(outputs_of(model, inputs), outputs_of(reference, inputs))
    else:
        model = responsive(network)
    assert sum(p.numel() for p in model.parameters()) == network.params
    assert_onnx_agrees(network, model, tmp_path / "model.onnx", inputs)
    (tmp_path / "model.onnx").unlink()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["googlenet", "inception_v3"])
def test_transform_input_rescales_as_torchvision_does(name):
    network = small(name, params={"transform_input": True})
    model, reference = responsive_pair(network, reference_of(name, transform_input=True))
    inputs = random_inputs(network)
    assert_close([model.rescale(*inputs)], [reference._transform_input(*inputs)], 1e-6)
    assert_close(outputs_of(model, inputs), outputs_of(reference, inputs))
    with pytest.raises(archspec.WeightsError):
        archspec.build(small(name), weights=reference)
    reference.transform_input = False
    with pytest.raises(archspec.WeightsError):
        archspec.build(network, weights=reference)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["googlenet", "inception_v3"])
def test_auxiliary_heads_run_in_training_only(name):
    network = archspec.load(name, params={"aux": True})
    reference = meta_reference(name, aux_logits=True)
    with torch.device("meta"):
        model, x = archspec.build(network), torch.empty(2, *network.inputs["input"])
    flops = []
    for each in model, reference:
        with FlopCounterMode(display=False) as counter:
            shapes = [output.shape for output in each(x)]
        flops.append((shapes, counter.get_total_flops(), sorted(training_settings(each)[0])))
    assert flops[0] == flops[1]
    assert (network.params, network.macs) == costs_of(reference, x.shape[1:])
    assert model.eval()(x).shape == (2, 1000)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
@pytest.mark.hub
def test_published_weights_load_by_name_and_export(name, tmp_path):
    weights = hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")
    done = cli("build", name, "--export", "onnx", "--weights", weights, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    reference = timm.create_model(name, checkpoint_path=weights).eval()
    inputs = random_inputs(archspec.load(name))
    assert_close(run_onnx(tmp_path / f"{name}.onnx", inputs), outputs_of(reference, inputs))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["alexnet", "googlenet_paper", "squeezenet1_1", "unet", "vgg16"])
def test_networks_without_norms_start_with_a_live_signal(name):
    torch.manual_seed(0)
    network = small(name)
    (output,) = outputs_of(archspec.build(network).eval(), random_inputs(network))
    assert responds(output)


def copy_in_order(model, into):
    """Weights go to their counterparts in turn, whatever the two call them."""

    def tensors(module):
        items = module.state_dict().items()
        return [[t for k, t in items if k.endswith("bias") == kind] for kind in (True, False)]

    for ours, theirs in zip(tensors(model), tensors(into), strict=True):
        for source, target in zip(ours, theirs, strict=True):
            assert source.shape == target.shape
            target.copy_(source)
    return into.eval()


@pytest.mark.slow
@pytest.mark.parametrize("name", PLAIN)
def test_specs_equal_plain_pytorch_at_two_sizes(name, tmp_path):
    network = small(name)
    model = responsive(network)
    reference = copy_in_order(model, PLAIN[name]())
    assert network.params == sum(p.numel() for p in reference.parameters())
    first, *others = random_inputs(network)
    growth = (16, 24) if name == "vae" else (7, 13)
    for more in (0, 0), growth:
        sizes = [size + extra for size, extra in zip(first.shape[2:], more, strict=False)]
        inputs = [torch.randn(*first.shape[:2], *sizes), *(100 * x.abs() for x in others)]
        assert_close(outputs_of(model, inputs), outputs_of(reference, inputs))
        assert_onnx_agrees(network, model, tmp_path / "model.onnx", inputs, dynamic=True)
    assert training_settings(model) == training_settings(reference)
    trained = []
    for each in model, reference:
        for module in each.train().modules():
            if isinstance(module, nn.Dropout):  # Its draws follow the memory format.
                module.eval()
        torch.manual_seed(0)
        trained.append(outputs_of(each, inputs))
    assert_close(*trained)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("vit_tiny", (160, 272), {"dynamic_img_size": True}),
        ("swin_tiny", (448, 448), {"img_size": 448}),
        ("mobilevit_xxs", (88, 104), {}),
        ("convnextv2_atto", (76, 100), {}),
    ],
)
def test_hybrids_equal_their_references_at_another_size(name, size, options, tmp_path):
    network, inputs = small(name), [torch.randn(2, 3, *size)]
    model, reference = responsive_pair(network, reference_of(name))
    resized = reference_of(name, **options).eval()
    resized.load_state_dict(reference.state_dict())
    assert_close(outputs_of(model, inputs), outputs_of(resized, inputs))
    assert_onnx_agrees(network, model, tmp_path / "model.onnx", inputs, dynamic=True)


def test_tcn_never_looks_ahead():
    x = torch.randn(1, 1, 256, requires_grad=True)
    responsive(archspec.load("tcn"))(x)[..., 100].sum().backward()
    assert x.grad[0, 0].nonzero().max() == 100


def test_siamese_is_symmetric():
    network = archspec.load("siamese")
    model, (left, right) = responsive(network), random_inputs(network)
    assert_close(outputs_of(model, [left, right]), outputs_of(model, [right, left]))


def test_cbam_is_a_block_equal_to_timms():
    network = load_text("{use: [cbam], input: [128, 9, 9], layers: [cbam]}")
    model, inputs = responsive(network), random_inputs(network)
    reference = CbamModule(128, mlp_bias=True)
    reference.spatial.conv.bn = nn.Identity()
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        theirs.data = ours.data
    assert_close(outputs_of(model, inputs), outputs_of(reference, inputs))


def test_the_blocks_of_resnet50_can_be_used():
    network = load_text("""
        use: [resnet50]
        input: [64, 56, 56]
        layers:
          - stage: {width: 64, depth: 3, stride: 1}
          - bottleneck: {width: 128, stride: 2}
    """)
    reference = meta_reference("resnet50")
    wanted = costs_of(nn.Sequential(reference.layer1, reference.layer2[0]), [64, 56, 56])
    assert (network.params, network.macs) == wanted


@pytest.mark.parametrize("name", bundled_names())
def test_a_copy_works_anywhere_without_warnings(name, tmp_path):
    copy = tmp_path / "copy.yaml"
    copy.write_bytes((BUNDLED / f"{name}.yaml").read_bytes())
    network = archspec.load(copy)
    assert [each for each in network.diagnostics if each.severity != "note"] == []
    assert network.layers == archspec.load(name).layers


@pytest.mark.slow
def test_the_list_has_one_short_line_a_spec():
    lines = cli("list", COLUMNS="80").stdout.splitlines()[1:]
    assert [line.split()[0] for line in lines] == bundled_names()
    assert max(map(len, lines)) <= 80


@pytest.mark.slow
def test_the_manual_lists_every_spec_with_its_costs():
    rows = (ROOT / "docs/zoo.md").read_text("utf-8").splitlines()
    for network in map(archspec.load, bundled_names()):
        row = next(row for row in rows if row.startswith(f"| `{network.name}` |"))
        assert f"| {network.params:,} | {network.macs:,} |" in row


@pytest.mark.slow
def test_generated_source_is_clean(tmp_path):
    for name in bundled_names():
        (tmp_path / f"{name}.py").write_text(torch_source(archspec.load(name).graph), "utf-8")
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
