"""Weights come from modules that are cut differently, go back into them, and follow their keys."""

import copy
from collections import OrderedDict

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import save_file
from support import assert_close, random_inputs, responsive
from torch import nn
from zoo_references import reference_of, small

import archspec
from archspec.verify.compare import outputs_of
from archspec.verify.responsive import make_responsive

TOKENS = {"input": [8, 5], "layers": ["tokens", {"attention": {"heads": 2}}, {"linear": 8}]}


class Apart(nn.Module):
    """Key before query, no bias for the key, and a last matrix that is stored transposed."""

    def __init__(self):
        super().__init__()
        self.k = nn.Linear(8, 8, bias=False)
        self.q, self.v, self.out = (nn.Linear(8, 8) for _ in range(3))
        self.kernel, self.shift = nn.Parameter(torch.randn(8, 8)), nn.Parameter(torch.randn(8))

    def forward(self, x):
        k, q, v = (f(x.mT).unflatten(2, (2, 4)).transpose(1, 2) for f in (self.k, self.q, self.v))
        mixed = ((q @ k.mT / 2).softmax(-1) @ v).transpose(1, 2).flatten(2)
        return self.out(mixed) @ self.kernel + self.shift


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.fc = nn.MultiheadAttention(8, 2), nn.Linear(8, 8)

    def forward(self, x):
        x = x.permute(2, 0, 1)
        return self.fc(self.attention(x, x, x)[0]).transpose(0, 1)


class Standardised(nn.Conv1d):
    def forward(self, x):
        return F.conv1d(x, self.weight / self.weight.std((1, 2), keepdim=True), self.bias)


CROSS = TOKENS | {
    "layers": ["tokens", {"attention": {"heads": 2, "from": ["prev"] * 2}}, {"linear": 8}]
}
CONV = {"input": [8, 5], "layers": [{"conv": {"out": 2, "kernel": 3}}]}
CASES = [(TOKENS, Apart), (TOKENS, Packed), (CROSS, Packed)]


def assert_same(model, other, network):
    inputs = random_inputs(network, seed=5)
    assert_close(outputs_of(model.eval(), inputs), outputs_of(other.eval(), inputs))


def taken(spec, make):
    network = archspec.load(spec)
    source = make_responsive(make(), random_inputs(network))
    return network, source, archspec.build(network, weights=source)


@pytest.mark.parametrize(("spec", "make"), CASES)
def test_weights_go_there_and_back(spec, make):
    network, source, model = taken(spec, make)
    assert_same(model, source, network)
    other = archspec.copy_weights(model, into=make())
    torch.testing.assert_close(other.state_dict(), source.state_dict(), rtol=0, atol=0)


def test_computed_weights_come_but_cannot_go_back():
    network, source, model = taken(CONV, lambda: Standardised(8, 2, 3))
    assert_same(model, source, network)
    with pytest.raises(archspec.WeightsError, match="computes that tensor"):
        archspec.copy_weights(model, into=Standardised(8, 2, 3))


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (nn.Conv1d(8, 2, 3, bias=False), "no such bias"),
        (nn.Sequential(nn.Conv1d(8, 2, 3), nn.ReLU()), "`into` goes on with"),
    ],
)
def test_a_module_that_differs_is_left_as_it_was(other, words):
    before = copy.deepcopy(other.state_dict())
    with pytest.raises(archspec.WeightsError, match=words):
        archspec.copy_weights(archspec.build(CONV), into=other)
    torch.testing.assert_close(other.state_dict(), before, rtol=0, atol=0)


def test_copying_into_a_built_module_and_from_a_file(tmp_path):
    source, model = nn.Conv1d(8, 2, 3), archspec.build(CONV)
    archspec.copy_weights(source, into=model)
    path = archspec.save(model, tmp_path / "run.safetensors")
    back = archspec.copy_weights(path, into=nn.Conv1d(8, 2, 3).double())
    assert torch.equal(back.weight, source.weight.double())


@pytest.mark.slow
def test_copying_into_a_bundled_specs_reference():
    model = responsive(network := small("mobilenet_v3_small"))
    reference = archspec.copy_weights(model, into=reference_of("mobilenet_v3_small"))
    assert reference.training
    assert_same(reference, model, network)


class Sliced(nn.Module):
    """One matrix serves two layers, and a bias is put together with zeros in the middle."""

    def __init__(self):
        super().__init__()
        self.packed, self.last = nn.Linear(5, 12), nn.Linear(6, 6, bias=False)
        self.first_bias, self.third_bias = (nn.Parameter(torch.zeros(2)) for _ in range(2))

    def forward(self, x):
        weight, bias = self.packed.weight, self.packed.bias
        x = F.linear(x, weight[6:], bias[6:]).relu() * F.linear(x, weight[:6], bias[:6]).tanh()
        whole = torch.cat([self.first_bias, torch.zeros(2), self.third_bias])
        return F.linear(x, self.last.weight, whole)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.again = nn.Linear(5, 5), nn.Linear(5, 5)
        self.again.weight = self.down.weight

    def forward(self, x):
        return self.again(self.down(x).relu()).relu() @ self.down.weight


class Crossed(Packed):
    def forward(self, x):
        x = x.permute(2, 0, 1)
        return self.fc(self.attention(x, *[x.tanh()] * 2)[0]).transpose(0, 1)


class SplitByHand(Packed):
    """Attention's projections are cut from one matrix before they are used."""

    def forward(self, x):
        own = self.attention
        parts = zip(own.in_proj_weight.chunk(3), own.in_proj_bias.chunk(3), strict=True)
        k, q, v = (F.linear(x.mT, *part).unflatten(2, (2, 4)).transpose(1, 2) for part in parts)
        return own.out_proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


def zeroed(module):
    """Values that are all alike don't show how they were rearranged."""
    for name, tensor in module.named_parameters():
        if "bias" in name or name == "kernel":
            nn.init.zeros_(tensor)
    return module


@pytest.mark.parametrize("make", [Apart, Packed, Crossed, SplitByHand, Sliced, Tied])
def test_a_later_checkpoint_loads_under_the_sources_keys(make, tmp_path):
    path = tmp_path / "imported.yaml"
    network = archspec.import_model(zeroed(make()), path, input=[8, 5])
    later = make_responsive(make(), random_inputs(network))
    state = {f"model.{key}": tensor.clone() for key, tensor in later.state_dict().items()}
    save_file(state, tmp_path / "later")
    assert_same(archspec.build(path.read_text(), weights=tmp_path / "later"), later, network)


@pytest.mark.slow
def test_source_keys_are_short_and_refuse_another_network(tmp_path):
    path, make = tmp_path / "imported.yaml", torchvision.models.efficientnet_b0
    network = archspec.import_model(make(), path, input=[3, 32, 32])
    text = path.read_text()
    assert text.partition("source_keys")[2].count("\n") < 12
    later = make_responsive(make(), random_inputs(network))
    model = archspec.build(text, weights={"model": later.state_dict(), "ema": make().state_dict()})
    assert_same(model, later, network)
    archspec.build(text, weights=dict(model.state_dict()))
    with pytest.raises(archspec.WeightsError):
        archspec.build(text, weights=torchvision.models.efficientnet_b1().state_dict())


def test_weights_that_the_source_computes_do_not_load_from_its_checkpoint(tmp_path):
    source = nn.Sequential(OrderedDict(conv1=Standardised(8, 2, 3)))
    archspec.import_model(source, tmp_path / "imported.yaml", input=[8, 5])
    with pytest.raises(archspec.WeightsError, match=r"missing \(1\): conv1.weight"):
        archspec.build(tmp_path / "imported.yaml", weights=source.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnetblur18", "convnext_atto"])
def test_an_imported_spec_takes_its_sources_later_checkpoint(name, tmp_path):
    path = tmp_path / "imported.yaml"
    network = archspec.import_model(timm.create_model(name), path, input=[3, 32, 32])
    later = make_responsive(timm.create_model(name), random_inputs(network))
    model = archspec.build(path, weights=later.state_dict())
    assert_same(model, later, network)
    assert_same(archspec.copy_weights(model, into=timm.create_model(name)), later, network)
