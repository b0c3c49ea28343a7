"""The contract that every registered operator keeps."""

import re
import subprocess
import sys
from functools import cache

import pytest
import torch
from operator_cases import ALL, CASES, ROWS, SIZES, is_refused_channels_last, spec_for
from support import (
    assert_close,
    assert_onnx_agrees,
    errors_in,
    load_text,
    random_inputs,
    responsive,
    run_onnx,
)
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import archspec
from archspec.backends.pytorch.codegen.python_file import torch_source
from archspec.ops.registry import operators

HIGHEST_RANKS = [row for row in ROWS if row.values[2] == row.values[1].ranks[-1]]


def built(keyword, case, rank):
    network = load_text(spec_for(keyword, case, rank))
    (x,) = random_inputs(network)
    return network, responsive(network), 3 * x if x.is_floating_point() else x


@cache
def fx_follows_devices():
    """In older PyTorch, a traced function can't make a tensor on its input's device."""
    try:
        return bool(torch.fx.symbolic_trace(lambda x: torch.arange(2, device=x.device)))
    except TypeError:
        return False


def count_macs(model, x):
    """PyTorch's counter doesn't see into its fused kernels."""
    with (
        torch.no_grad(),
        sdpa_kernel(SDPBackend.MATH),
        pytest.MonkeyPatch.context() as patch,
        FlopCounterMode(display=False) as counter,
    ):
        patch.setattr(torch.backends.mkldnn, "enabled", False)
        model(x)
    return counter.get_total_flops() / 2 / len(x)


@pytest.mark.parametrize("keyword", operators())
def test_every_operator_has_cases_for_each_rank_that_it_takes(keyword):
    assert CASES.get(keyword), f"add a row for `{keyword}` to operator_cases.py"
    for rank in set(ALL) - {rank for case in CASES[keyword] for rank in case.ranks}:
        first = CASES[keyword][0]
        assert first.input or errors_in(spec_for(keyword, first, rank))


@pytest.mark.parametrize(("keyword", "case", "rank"), ROWS)
def test_check_pytorch_and_onnx_agree_with_the_reference(keyword, case, rank, tmp_path):
    network, model, x = built(keyword, case, rank)
    with torch.no_grad():
        y = model(x)
    assert list(y.shape[1:]) == network.outputs["output"]
    assert count_macs(model, x) == network.macs
    assert sum(parameter.numel() for parameter in model.parameters()) == network.params
    stored = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}
    assert stored == {key: weight.shape for key, weight in network.graph.weights.items()}
    with torch.no_grad():
        assert_close([y], [case.reference(x, model.layer)])
    for opset in 13, 18, 21:
        assert_onnx_agrees(network, model, tmp_path / "model.onnx", [x], opset=opset)


@pytest.mark.slow
@pytest.mark.parametrize(("keyword", "case", "rank"), [row for row in ROWS if row.values[2]])
def test_other_sizes_are_right_or_refused(keyword, case, rank, tmp_path):
    network = load_text(spec_for(keyword, case, rank))
    model, path = responsive(network), tmp_path / "model.onnx"
    if not case.dynamic:
        with pytest.raises(archspec.SpecError, match=r"layer: .* free spatial axes"):
            archspec.export_onnx(network, path, dynamic=True)
        return
    for more in case.other_sizes:
        x = torch.randn(2, 8, *(size + more for size in SIZES[rank]))
        with torch.no_grad():
            assert_close([model(x)], [case.reference(x, model.layer)])
        assert_onnx_agrees(network, model, path, [x], dynamic=True, opset=13 if more < 3 else 18)


@pytest.mark.parametrize(("keyword", "case", "rank"), HIGHEST_RANKS)
def test_modules_train_and_trace(keyword, case, rank):
    network, model, x = built(keyword, case, rank)
    if fx_follows_devices() or "device=" not in torch_source(network.graph):
        assert_close([torch.fx.symbolic_trace(model)(x).detach()], [model(x).detach()])
    x = x.double().requires_grad_() if x.is_floating_point() else x
    y = model.train().double()(x)
    assert y.dtype == torch.float64
    assert y.requires_grad == (keyword not in ("detach", "to_float"))
    if y.requires_grad:
        y.square().sum().backward()
        assert all(
            leaf.grad.isfinite().all() for leaf in (x, *model.parameters()) if leaf.requires_grad
        )


@pytest.mark.parametrize(("keyword", "case", "rank"), HIGHEST_RANKS)
def test_half_precision_is_close(keyword, case, rank, tmp_path):
    network, model, x = built(keyword, case, rank)
    half = (x / 2).half() if x.is_floating_point() else x
    with torch.no_grad():
        wanted = model(half.to(x.dtype))
    path = archspec.export_onnx(network, tmp_path / "half.onnx", weights=model, dtype="float16")
    assert_close(run_onnx(path, [half]), [wanted], 2e-2)


@pytest.mark.parametrize(
    ("keyword", "case", "rank"),
    [row for row in HIGHEST_RANKS if row.values[2] and not row.values[1].before],
)
def test_the_layout_changes_only_how_values_are_stored(keyword, case, rank, tmp_path):
    network, model, x = built(keyword, case, rank)
    (layer,) = [node for node in network.graph.layers if node.name == "layer"]
    if layer.op.storage == "raw" or re.search(r"axis: -?\d", case.fields):
        return  # These count the axes as they are shown.
    last = load_text(spec_for(keyword, case, rank, channels_last=True))
    other = archspec.build(last, weights=dict(model.state_dict())).eval()
    values = []
    for each, module, given in (network, model, x), (last, other, x.movedim(1, -1)):
        y, layout = module(given).detach(), each.graph.outputs[0].node.type.layout
        values.append(y.movedim(-1, 1) if layout == "channels_last" else y)
    assert_close(values[1:], values[:1])
    if is_refused_channels_last(case):
        pytest.skip("this ONNX Runtime moves the channels last, and then refuses its own work")
    assert_onnx_agrees(
        last, other, tmp_path / "model.onnx", [x.movedim(1, -1)], dynamic=case.dynamic
    )


@pytest.mark.slow
def test_generated_source_is_clean_under_ruff(tmp_path):
    for index, row in enumerate(ROWS):
        source = torch_source(load_text(spec_for(*row.values)).graph)
        (tmp_path / f"model{index}.py").write_text(source)
    for rules in [], ["--select", "B,C4,E,F,I,PIE,RET,RUF,SIM,UP,W"]:
        command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", *rules, "."]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[:3000]
