"""Weights from a module, matched by dataflow."""

import copy
from collections import OrderedDict

import pytest
import timm
import torch
import torchvision
from support import assert_close, load_text, random_inputs
from torch import nn

import archspec
from archspec.frontend.parse.library import BUNDLED
from archspec.models.matching.load import load_weights
from archspec.verify.compare import outputs_of
from archspec.verify.responsive import make_responsive

SPEC = """
params: {padding: half, eps: 1e-5, act: relu, classes: 5, tail: identity}
input: [3, 16, 16]
layers:
  - conv: {name: stem, out: 8, kernel: 3, stride: 2, padding: $padding}
  - batchnorm: {name: norm, eps: $eps}
  - $act: {name: act}
  - pad: 1
  - conv: {name: body, out: 8, kernel: 3, act: relu}
  - global_avgpool
  - linear: {name: fc, out: $classes}
  - $tail: {name: tail}
"""


def source(*more):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 1, 1)]
    head = [nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 5, 1), nn.Flatten()]
    return nn.Sequential(*layers, *head, *more)


def assert_takes(network, module):
    inputs = random_inputs(network)
    make_responsive(module, inputs)
    model = archspec.build(network, weights=module).eval()
    assert_close(outputs_of(model, inputs), outputs_of(module, inputs))


def test_names_layouts_and_where_the_padding_stands_do_not_matter():
    assert_takes(load_text(SPEC), source())


def test_the_source_is_left_as_it_was():
    module = source().double().train()
    before, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    model = archspec.build(load_text(SPEC), weights=module)
    nn.init.zeros_(model.stem.weight)
    assert all(part.training for part in module.modules())
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"padding": "same"}, r"at `stem`.*p0\+1.*`padding: same`.*padding=\(1, 1\)"),
        ({"eps": 1e-6}, r"at `norm`.*eps: 1e-06.*eps=1e-05"),
        ({"act": "relu6"}, r"at `act`, which is relu6.* ReLU"),
        ({"act": "identity"}, r"at `body`.* ReLU"),
        ({"classes": 2}, r"at `fc`"),
        ({"tail": "softmax"}, r"nothing like `tail`"),
    ],
)
def test_a_difference_is_reported_at_its_layer(params, words):
    with pytest.raises(archspec.WeightsError, match=words):
        archspec.build(load_text(SPEC, params=params), weights=source())


def test_a_source_that_goes_on_is_refused():
    with pytest.raises(archspec.WeightsError, match=r"goes on with .*Sigmoid"):
        archspec.build(load_text(SPEC), weights=source(nn.Sigmoid()))


def test_partial_loading_stops_where_they_differ():
    loaded = load_weights(load_text(SPEC, params={"act": "tanh"}), source(), partial=True)
    assert loaded.fresh == ["body.weight", "body.bias", "fc.weight", "fc.bias"]
    assert "differ at `act`" in str(loaded)
    with pytest.raises(archspec.WeightsError, match="none of the weights"):
        archspec.build(load_text(SPEC, params={"padding": "same"}), weights=source(), partial=True)


class Crossed(nn.Module):
    """Two branches of one shape, run in the other order than they are joined."""

    def __init__(self):
        super().__init__()
        self.a, self.b = (nn.Sequential(*(nn.Conv2d(3, 3, 1) for _ in range(3))) for _ in "ab")

    def forward(self, x):
        b = self.b(x)
        return torch.cat([self.a(x), b], 1)


def test_alike_branches_are_told_apart_by_what_follows():
    branch = "[conv: {out: 3, kernel: 1, repeat: 3}]"
    assert_takes(
        load_text(f"input: [3, 6, 6]\nlayers: [parallel: [{branch}, {branch}]]"), Crossed()
    )


def test_an_untrained_source_is_matched_tensor_for_tensor():
    reference = torchvision.models.resnet18(zero_init_residual=True)
    model = archspec.build("resnet18", input=[3, 32, 32], weights=reference)
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("by_name", [True, False])
def test_an_inserted_se_and_a_new_head_cost_only_their_own_weights(by_name):
    last_conv = "{out: $width * 4, kernel: 1, norm: batchnorm}\n"
    text = (BUNDLED / "resnet50.yaml").read_text("utf-8")
    text = text.replace(last_conv, f"{last_conv}            - se: 16\n")
    network = load_text(text, params={"classes": 10}, input=[3, 32, 32])
    reference = torchvision.models.resnet50()
    loaded = load_weights(network, reference.state_dict() if by_name else reference, partial=True)
    assert len(loaded.fresh) == 16 * 4 + 2
    assert all(".se1." in key or key.startswith("fc.") for key in loaded.fresh)
    assert all(
        (t.read() == reference.state_dict()[k].numpy()).all() for k, t in loaded.tensors.items()
    )


def test_a_classifier_fills_a_backbone():
    network = load_text("""
        use: resnet18
        input: [3, 32, 32]
        layers: [resnet18: {name: backbone, until: layer3}, linear: {name: head, out: 2}]
    """)
    reference, head = torchvision.models.resnet18(), nn.Linear(1024, 2)
    for given in reference, reference.state_dict():
        model = archspec.build(network, weights={"backbone": given, "head": head})
        assert torch.equal(model.backbone.layer3[1].conv2.weight, reference.layer3[1].conv2.weight)
        assert torch.equal(model.head.weight, head.weight)


@pytest.mark.hub
def test_published_weights_by_library_name_and_from_the_hub():
    network = archspec.load("resnet18", input=[3, 64, 64])
    inputs, reference = random_inputs(network), timm.create_model("resnet18.a1_in1k", True).eval()
    for given in "timm:resnet18.a1_in1k", "hf://timm/resnet18.a1_in1k":
        model = archspec.build(network, weights=given).eval()
        assert_close(outputs_of(model, inputs), outputs_of(reference, inputs))


def test_a_first_conv_for_other_channels_is_adapted():
    network, module = load_text(SPEC, input=[1, 16, 16]), source()
    model = archspec.build(network, weights=module, partial=True)
    torch.testing.assert_close(model.stem.weight, module[0].weight.sum(1, keepdim=True))
    assert torch.equal(model.fc.bias, module[6].bias)
    with pytest.raises(archspec.WeightsError, match=r"stem.weight \(given 8×3×3×3, needs 8×1×3×3"):
        archspec.build(network, weights=module)


class Wired(nn.Module):
    def __init__(self, wiring, **parts):
        super().__init__()
        self.wiring, self.parts = wiring, nn.ModuleDict(parts)

    def forward(self, x):
        return self.wiring(x, **self.parts)


def test_branches_that_differ_only_in_their_windows_are_told_apart():
    first = {name: nn.Conv2d(3, 3, 1) for name in "ab"}
    second = {"near": nn.Conv2d(3, 3, 3, padding=1), "far": nn.Conv2d(3, 3, 3, 1, 2, 2)}
    module = Wired(lambda x, a, b, near, far: far(b(x)) + near(a(x)), **first, **second)
    branch = "[conv: {out: 3, kernel: 1}, conv: {out: 3, kernel: 3, padding: same, dilation: %d}]"
    layers = f"[parallel: {{merge: add, branches: [{branch % 1}, {branch % 2}]}}]"
    assert_takes(load_text(f"input: [3, 6, 6]\nlayers: {layers}"), module)


@pytest.mark.parametrize(
    ("layer", "theirs", "words"),
    [
        ("instancenorm", nn.InstanceNorm2d(3, eps=1.1e-5), "at `instancenorm1`.*eps"),
        ("relu", nn.Hardtanh(0, 50), "differs from its outputs"),
    ],
)
def test_differences_that_ordinary_values_hide(layer, theirs, words):
    module = nn.Sequential(nn.Conv2d(3, 3, 1), theirs)
    nn.init.constant_(module[0].weight, 100)
    network = load_text(f"input: [3, 6, 6]\nlayers: [conv: {{out: 3, kernel: 1}}, {layer}]")
    with pytest.raises(archspec.WeightsError, match=words):
        archspec.build(network, weights=module)


def test_outputs_in_another_order_are_refused():
    module = Wired(lambda x, conv: (y := conv(x), y.tanh()), conv=nn.Conv2d(3, 3, 1))
    layers = "[conv: {name: a, out: 3, kernel: 1}, tanh: {name: b}]"
    with pytest.raises(archspec.WeightsError, match="order"):
        archspec.build(
            load_text(f"input: [3, 6, 6]\noutputs: [b, a]\nlayers: {layers}"), weights=module
        )


def test_names_tell_an_inserted_layer_from_its_like_neighbour():
    module = nn.Sequential(OrderedDict(a=nn.Conv2d(3, 3, 1), b=nn.Conv2d(3, 3, 1)))
    layers = ", ".join(f"conv: {{name: {name}, out: 3, kernel: 1}}" for name in ("a", "new", "b"))
    loaded = load_weights(load_text(f"input: [3, 6, 6]\nlayers: [{layers}]"), module, partial=True)
    assert loaded.steps == [("added", "new", "")]
