"""A subclass that lowers itself differently makes none of its parent's promises."""

import pytest
import torch
from support import assert_close, assert_onnx_agrees, load_text, random_inputs, responsive

import archspec
from archspec.ops import Helper, Module, function_module, registry
from archspec.ops.activation import Identity, Relu
from archspec.ops.base import acts_as
from archspec.ops.capabilities import CAPABILITIES
from archspec.ops.conv import Conv
from archspec.ops.merge import Add
from archspec.ops.norm import BatchNorm
from archspec.ops.stochastic import Dropout
from archspec.verify.compare import outputs_of


class SquaredConv(Conv):
    keyword = "squared_conv"

    def to_torch(self, site):
        plain = super().to_torch(site)
        helper = Helper("""
            class SquaredConv(nn.Conv2d):
                def forward(self, x: Tensor) -> Tensor:
                    return super().forward(x * x)
        """)
        return Module(helper, plain.positional, **plain.keywords)

    def to_onnx(self, site):
        return super().to_onnx(site.reading(site.op("Mul", site.x, site.x)))


class SineNorm(BatchNorm):
    keyword = "sine_norm"

    def to_torch(self, site):
        helper = Helper("""
            class SineNorm(nn.BatchNorm2d):
                def forward(self, x: Tensor) -> Tensor:
                    return super().forward(x).sin()
        """)
        return Module(helper, {"channels": site.channels})

    def to_onnx(self, site):
        return site.op("Sin", super().to_onnx(site))


def doubling(parent, word):
    class Doubling(parent):
        keyword = word

        def to_torch(self, site):
            return Module(function_module("Twice", "return 2 * xs[0]", takes="*xs: Tensor"))

        def to_onnx(self, site):
            return site.op("Mul", site.x, site.number(2))

    return Doubling


class Renamed(Conv):
    keyword = "renamed_conv"


OWN = [
    *(SquaredConv, SineNorm, Renamed),
    *(doubling(parent, f"odd_{parent.keyword}") for parent in (Dropout, Identity, Add, Relu)),
]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    for op in OWN:
        archspec.register(op)


@pytest.mark.parametrize(
    "layers",
    [
        "squared_conv: {out: 4, kernel: 3, norm: batchnorm}",
        "batchnorm, squared_conv: {out: 4, kernel: 3}",
        "residual: [squared_conv: {out: 4, kernel: 3, padding: 1}]",
        "conv: {out: 4, kernel: 3}, sine_norm",
        "conv: {out: 4, kernel: 1}, odd_dropout, odd_identity, odd_relu",
        "conv: {out: 4, kernel: 1}, odd_add: [prev, input]",
    ],
)
def test_no_rewrite_takes_a_subclass_for_its_parent(layers, tmp_path):
    network = load_text(f"{{input: [4, 8, 8], layers: [{layers}]}}")
    model, inputs = responsive(network), random_inputs(network)
    assert_onnx_agrees(network, model, tmp_path / "model.onnx")
    fast = archspec.build(network, weights=model, optimize=True)
    assert_close(outputs_of(fast, inputs), outputs_of(model, inputs))


def test_every_capability_lapses():
    for op in OWN:
        if op is not Renamed:
            assert all(vars(op)[name] is nothing for name, nothing in CAPABILITIES.items())


def test_a_subclass_with_its_parents_lowerings_keeps_them():
    renamed, squared = Renamed(out=2, kernel=1), SquaredConv(out=2, kernel=1)
    assert renamed.linear_map((3, 8, 8)).kind == "conv"
    assert (acts_as(renamed, Conv), acts_as(squared, Conv)) == (True, False)


def test_a_capability_can_be_promised_again():
    class Hard(Dropout):
        training_only = True

        def to_torch(self, site):
            return Module("nn.AlphaDropout", {"p": self.p})

    assert Hard().training_only


def test_a_plug_in_takes_tokens_with_no_word_of_layouts(tmp_path):
    network = load_text("{input: [4, 6], layers: [tokens, renamed_conv: {out: 2, kernel: 3}]}")
    model, (x,) = responsive(network), random_inputs(network)
    layer = model.renamed_conv1
    assert_close([model(x)], [torch.conv1d(x, layer.weight, layer.bias).mT])
    assert_onnx_agrees(network, model, tmp_path / "model.onnx")
