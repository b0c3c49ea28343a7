"""Part of the operator contract: what archspec writes, it reads back as the same layers."""

import pytest
from import_cases import Net, assert_equals_module, capture
from operator_cases import ROWS, spec_for
from support import assert_close, load_text, outputs_of, random_inputs, responsive
from torch import nn
from torch.nn import functional as F

import archspec
from archspec.importers.graphs import runnable
from archspec.importers.onnx.onnx_source import OnnxSource
from archspec.importers.torch.torch_source import TorchSource
from archspec.ops import Module, Op, registry
from archspec.ops.imports import Aten

LAST_RANKS = [row for row in ROWS if row.values[2] == row.values[1].ranks[-1]]


RESPELLED = (
    *("linear(out: 5, per_position", "attention(heads: 2, key_dim: 12, rotary"),
    *("attention(heads: 2, from: input, mask", "to_map(like: input", "channels_first("),
    *("position(size: 12, like", "sinusoidal_position(order: sin_cos", "einsum(", "rearrange("),
    *("compare(op: ne", "avgpool(kernel: 3, stride: 3", "permute(", "reduce(op: min, keep"),
)
"""Rows whose PyTorch source may come back as other layers that compute the same."""


def working(graph):
    """The layers that do something in eval mode."""
    return [node for node in graph.layers if not (node.op.is_identity or node.op.training_only)]


def meanings(graph):
    return [node.op.eval_meaning(node.input_shape) for node in working(graph)]


def keywords(graph):
    return [node.op.keyword for node in working(graph)]


def assert_same_outputs(imported, network, model):
    inputs = random_inputs(network)
    assert_close(outputs_of(runnable(imported), inputs), outputs_of(model, inputs))


@pytest.mark.slow
@pytest.mark.parametrize(("keyword", "case", "rank"), LAST_RANKS)
def test_an_operator_comes_back_from_its_source(keyword, case, rank):
    network = load_text(spec_for(keyword, case, rank))
    model, types = responsive(network), {node.name: node.type for node in network.graph.inputs}
    imported = TorchSource(model, types, "again").capture()
    assert_same_outputs(imported, network, model)
    if not f"{keyword}({case.fields})".startswith(RESPELLED):
        assert keywords(imported.graph) == keywords(network.graph)


@pytest.mark.slow
@pytest.mark.parametrize(("keyword", "case", "rank"), LAST_RANKS)
def test_source_that_states_no_layers_imports_too(keyword, case, rank, monkeypatch):
    """As releases up to 0.2.0 wrote it."""
    network = load_text(spec_for(keyword, case, rank))
    model, types = responsive(network), {node.name: node.type for node in network.graph.inputs}
    for kind in {type(part) for part in model.modules()}:
        monkeypatch.delattr(kind, "archspec_layers", raising=False)
    assert_same_outputs(TorchSource(model, types, "again").capture(), network, model)


@pytest.mark.parametrize(("keyword", "case", "rank"), LAST_RANKS)
def test_an_operator_comes_back_from_its_onnx_file(keyword, case, rank, tmp_path):
    network = load_text(spec_for(keyword, case, rank))
    model = responsive(network)
    path = archspec.export_onnx(network, tmp_path / "model.onnx", weights=model)
    imported = OnnxSource(path, None, "again").capture()
    assert_same_outputs(imported, network, model)
    if "reparam" in case.fields:  # The file holds the weight that it comes to.
        assert keywords(imported.graph) == keywords(network.graph)
    elif keyword != "noise":  # Its deviations are only computed in training.
        assert meanings(imported.graph) == meanings(network.graph)


def test_a_plug_ins_module_and_its_declared_rule_are_used_in_any_source(monkeypatch):
    class Shrinking(Op):
        """Moves each value toward 0."""

        keyword = "shrinking"
        elementwise = True
        imports = (Aten("softshrink", amount="lambd"),)

        amount: float = 0.5

        def to_torch(self, site):
            return Module(
                "nn.Hardshrink" if self.amount > 1 else "nn.Softshrink", {"_": self.amount}
            )

    monkeypatch.setattr(registry, "_registered", {"shrinking": Shrinking})
    source = nn.Sequential(Net(lambda _, x: F.softshrink(x, 0.25)), nn.Hardshrink(2.0))
    layers = capture(source, {"input": (4, 5)}).graph.layers
    assert [node.op for node in layers] == [Shrinking(amount=0.25), Shrinking(amount=2.0)]


WIRED = {
    "learned queries": """[conv: {out: 8, kernel: 1}, tokens: {name: t},
        parameter: {shape: [3, 8], layout: channels_last}, attention: {from: [prev, t]}]""",
    "a learned offset": """[conv: {name: c, out: 4, kernel: 1}, parameter: [4, 1, 1],
        add: {from: [c, prev], broadcast: true}]""",
    "a numbered axis of a square value": """[conv: {name: c, out: 8, kernel: 1},
        channels_last, mul: [prev, c], reduce: {op: mean, axis: 0, keep: false}]""",
    "patches": """[rearrange: {pattern: c (h a) (w b) -> (a b c) h w, sizes: {a: 2, b: 2}},
        tokens, linear: 3]""",
}


@pytest.mark.parametrize("name", WIRED)
def test_a_built_module_imports_again(name, tmp_path):
    module = responsive(load_text(f"{{input: [3, 8, 8], layers: {WIRED[name]}}}"))
    archspec.import_model(module, tmp_path / "again.yaml", input=[3, 8, 8])
    assert_equals_module(tmp_path / "again.yaml", module, (3, 8, 8))
