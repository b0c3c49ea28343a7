"""`register_module`: any `nn.Module` as a layer, held to that module run by hand."""

import pickle
import runpy
from typing import Literal

import pytest
import torch
from support import assert_close, assert_onnx_agrees, errors_in, load_text, responsive, run_onnx
from torch import nn

import archspec
from archspec.backends.pytorch.codegen.python_file import torch_source
from archspec.ops import registry

X = torch.randn(3, 4, 6, 5, generator=torch.Generator().manual_seed(0))


class Gate(nn.Module):
    """Weighs each channel."""

    def __init__(self, channels, ratio: int = 2, kind: Literal["tanh", "sigmoid"] = "sigmoid"):
        super().__init__()
        self.down = nn.Conv2d(channels, channels // ratio, 1)
        self.norm = nn.BatchNorm2d(channels // ratio)
        self.up = nn.Conv2d(channels // ratio, channels, 1)
        self.register_buffer("ramp", torch.arange(1.0, channels + 1).view(-1, 1, 1))
        self.register_buffer("shift", torch.tensor(0.25), persistent=False)
        self.kind = kind

    def forward(self, x):
        pooled = x.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3])
        gate = getattr(torch, self.kind)(self.up(self.norm(self.down(pooled))))
        return x * gate * self.ramp + self.shift


class Mix(nn.Module):
    def __init__(self, strides=1, mode="sum", act=torch.tanh):
        super().__init__()
        self.strides, self.mode, self.act = strides, mode, act

    def forward(self, a, b):
        return self.act(a + b if self.mode == "sum" else a * b)[..., :: self.strides]


class Mlp(nn.Module):
    def __init__(self, dim, out):
        super().__init__()
        self.fc = nn.Linear(dim, out)

    def forward(self, x):
        return self.fc(x).relu()


def function_layer(function):
    class Function(nn.Module):
        def forward(self, x):
            return function(x)

    return Function


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    for name, module_class in {"gate": Gate, "mix": Mix, "mlp": Mlp}.items():
        archspec.register_module(name, module_class)


def network_of(layers, input="[4, 6, 5]"):
    return load_text(f"{{input: {input}, layers: [{layers}]}}")


def test_it_is_the_module_with_its_keys_and_costs():
    network = network_of("gate: {name: g, ratio: 4, kind: tanh}")
    model, reference = archspec.build(network), Gate(4, 4, "tanh")
    reference.load_state_dict({key.removeprefix("g."): x for key, x in model.state_dict().items()})
    assert type(model.g) is Gate
    assert network.graph.weights.keys() == model.state_dict().keys()
    assert network.params == sum(each.numel() for each in reference.parameters())
    assert network.graph.macs == 4 * 1 + 1 * 4
    assert_close([model(X)], [reference(X)])


def test_several_inputs_and_words_that_operators_use():
    network = network_of("relu, mix: {from: [input, prev], strides: 2, mode: product}")
    assert network.outputs == {"output": [4, 6, 3]}
    assert_close(
        [
            archspec.build(network)(
                X,
            )
        ],
        [(X * X.relu()).tanh()[..., ::2]],
    )


def test_tokens_stay_tokens_and_a_lone_value_skips_the_width():
    network = network_of("tokens, mlp: 7, linear: 2")
    assert archspec.build(network)(X).shape == (3, 30, 2)


def test_a_class_of_torch_itself():
    archspec.register_module("local_conv", nn.Conv2d)
    network = network_of("local_conv: {out_channels: 2, kernel_size: [3, 1], padding: same}")
    assert archspec.build(network)(X).shape == (3, 2, 6, 5)
    assert network.graph.macs == 2 * 4 * 3 * 30


def test_source_pickles_and_saved_models_work(tmp_path):
    network = network_of("gate")
    model, path = responsive(network), tmp_path / "made.py"
    path.write_text(torch_source(network.graph))
    from_source = runpy.run_path(path)["Model"]().eval()
    from_source.load_state_dict(dict(model.state_dict()))
    archspec.save(model, tmp_path / "model.safetensors")
    saved = archspec.build(tmp_path / "model.safetensors").eval()
    optimised = archspec.build(network, weights=model, optimize=True)
    for other in from_source, pickle.loads(pickle.dumps(model)), saved, optimised:
        assert_close([other(X)], [model(X)])


def test_a_local_class_that_is_defined_again_takes_effect():
    for function in torch.sin, torch.cos:
        archspec.register_module("mine", function_layer(function))
        assert torch.equal(archspec.build(network_of("mine"))(X), function(X))


def test_a_module_that_reads_values_is_tried_on_the_cpu():
    archspec.register_module("mine", function_layer(lambda x: x[:, : 2 + int(x.sum() > 1e9)]))
    assert network_of("mine").outputs == {"output": [2, 6, 5]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "layers",
    [
        "gate, conv: {out: 2, kernel: 1}, gate",
        "relu, mix: {from: [input, prev], strides: 2}",
        "tokens, mlp: 7, layernorm",
    ],
)
def test_onnx_equals_the_module_at_another_size_too(layers, tmp_path):
    network, x = network_of(layers), torch.randn(2, 4, 9, 12)
    assert_onnx_agrees(network, responsive(network), tmp_path / "m.onnx", [x], dynamic=True)


@pytest.mark.slow
def test_an_untrained_export_starts_as_the_module_does(tmp_path):
    class Ramp(nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.factor = nn.Parameter(torch.arange(float(channels)).view(-1, 1, 1))

        def forward(self, x):
            return x * self.factor

    archspec.register_module("ramp", Ramp)
    path = archspec.export_onnx(network_of("ramp"), tmp_path / "m.onnx")
    assert_close(run_onnx(path, [X]), [Ramp(4)(X)])


@pytest.mark.slow
def test_what_the_importer_refuses_has_no_onnx(tmp_path):
    archspec.register_module("mine", function_layer(lambda x: torch.fft.fft(x).real))
    with pytest.raises(archspec.ArchspecError, match=r"`mine1` \(mine\) has no equal.*fft"):
        archspec.export_onnx(network_of("mine"), tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("gate: {ratio: 0.5}", "`ratio` must be a whole number"),
        ("gate: {kind: tan}", "tanh"),
        ("gate: {channels: 8}", "Gate fails on 4×6×5"),
        ("mlp", "`out`"),
        ("pooled", "must keep the batch"),
        ("paired", "must return one tensor, not a tuple"),
    ],
)
def test_mistakes_are_errors_of_the_spec(layers, message):
    archspec.register_module("pooled", function_layer(lambda x: x.mean(0)))
    archspec.register_module("paired", function_layer(lambda x: (x, x)))
    (error,) = errors_in(f"{{input: [4, 6, 5], layers: [{layers}]}}")
    assert message in error.message


def test_mistakes_in_registering():
    with pytest.raises(TypeError, match="not an instance"):
        archspec.register_module("other", Gate(4))
    with pytest.raises(ValueError, match="`conv` is already"):
        archspec.register_module("conv", Gate)
