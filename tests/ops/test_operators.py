"""The contract that every registered operator keeps."""

import subprocess
import sys

import pytest
import torch
from operator_cases import ALL, CASES
from support import assert_close, assert_onnx_agrees, errors_in, lively, load_text, random_inputs
from torch.utils.flop_counter import FlopCounterMode

import archspec
from archspec.backends.pytorch.codegen.source import torch_source
from archspec.ops.registry import operators

SIZES = {0: [], 1: [10], 2: [8, 10], 3: [6, 8, 10]}
AXES = {0: [], 1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}
ROWS = [
    pytest.param(keyword, case, rank, id=f"{keyword}({case.fields})-{rank}d")
    for keyword, cases in CASES.items()
    for case in cases
    for rank in case.ranks
]


def spec_for(keyword, case, rank):
    sizes = "".join(f", {axis}: {n}" for axis, n in zip(AXES[rank], SIZES[rank], strict=True))
    layers, fields = [], ", ".join(filter(None, ["name: layer", case.fields]))
    if "other" in case.fields:
        layers.append("tanh: {name: other}")
    if "small" in case.fields:
        layers.append("maxpool: {name: small, kernel: 4, stride: 1}")
        fields += ", from: input"
    listed = "".join(f"  - {layer}\n" for layer in [*layers, f"{keyword}: {{{fields}}}"])
    return f"input: {{channels: 8{sizes}}}\nlayers:\n{listed}"


@pytest.mark.parametrize("keyword", operators())
def test_every_operator_has_cases_for_each_rank_that_it_takes(keyword):
    assert CASES.get(keyword), f"add a row for `{keyword}` to operator_cases.py"
    for rank in set(ALL) - {rank for case in CASES[keyword] for rank in case.ranks}:
        assert errors_in(spec_for(keyword, CASES[keyword][0], rank))


@pytest.mark.parametrize(("keyword", "case", "rank"), ROWS)
def test_check_pytorch_and_onnx_agree_with_the_reference(keyword, case, rank, tmp_path):
    network = load_text(spec_for(keyword, case, rank))
    model, (x,) = lively(network), random_inputs(network)
    x = 3 * x
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        y = model(x)
    assert list(y.shape[1:]) == network.outputs["output"]
    assert counter.get_total_flops() == 2 * len(x) * network.macs
    assert sum(parameter.numel() for parameter in model.parameters()) == network.params
    stored = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}
    assert stored == {key: weight.shape for key, weight in network.graph.weights.items()}
    with torch.no_grad():
        assert_close([y], [case.reference(x, model.layer)])
    for opset in 13, 18, 21:
        assert_onnx_agrees(network, model, tmp_path / "model.onnx", [x], opset=opset)


@pytest.mark.parametrize(("keyword", "case", "rank"), [row for row in ROWS if row.values[2]])
def test_other_sizes_are_right_or_refused(keyword, case, rank, tmp_path):
    network = load_text(spec_for(keyword, case, rank))
    model, path = lively(network), tmp_path / "model.onnx"
    if not case.dynamic:
        with pytest.raises(archspec.SpecError, match=r"layer: .* free spatial axes"):
            archspec.export_onnx(network, path, dynamic=True)
        return
    for more in (2, 4) if keyword == "pixel_unshuffle" else (1, 5):
        x = torch.randn(2, 8, *(size + more for size in SIZES[rank]))
        with torch.no_grad():
            assert_close([model(x)], [case.reference(x, model.layer)])
        assert_onnx_agrees(network, model, path, [x], dynamic=True, opset=13 if more < 3 else 18)


@pytest.mark.parametrize(
    ("keyword", "case", "rank"), [r for r in ROWS if r.values[2] == r.values[1].ranks[-1]]
)
def test_modules_train_and_trace(keyword, case, rank):
    network = load_text(spec_for(keyword, case, rank))
    model, (x,) = lively(network), random_inputs(network)
    assert_close([torch.fx.symbolic_trace(model)(x).detach()], [model(x).detach()])
    model.train().double()(x := x.double().requires_grad_()).square().sum().backward()
    assert x.grad.shape == x.shape
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_generated_source_is_clean_under_ruff(tmp_path):
    for index, row in enumerate(ROWS):
        source = torch_source(load_text(spec_for(*row.values)).graph)
        (tmp_path / f"model{index}.py").write_text(source)
    for rules in [], ["--select", "B,C4,E,F,I,PIE,RET,RUF,SIM,UP,W"]:
        command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", *rules, "."]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[:3000]
