"""A query whose keys are all masked gets the same in the source, the spec and the export."""

import math

import pytest
import torch
import torch.nn.functional as F
from masked_attention import LAYERS, masked_inputs, masked_spec
from support import assert_close, assert_onnx_agrees, load_text, responsive, run_onnx
from torch import nn

import archspec

TOKENS = {"length": 8, "channels": 8, "layout": "channels_last"}


@pytest.fixture(params=[False, True], ids=["added", "keeps"])
def keeps(request):
    return request.param


@pytest.mark.parametrize("fields", LAYERS)
def test_it_gets_zeros_and_passes_no_gradient(fields, keeps):
    model = responsive(load_text(masked_spec(f"{fields}, project: false", keeps)))
    x, mask = masked_inputs(fields, keeps)
    y = model(x.requires_grad_(), mask)
    y.sin().sum().backward()
    assert y[0].all()
    assert not y[2].any()
    assert not x.grad[2].any()
    assert x.grad.isfinite().all()
    assert y[1, 0].any() == ("causal" not in fields)  # The first key is masked.


def test_it_can_get_the_mean_of_the_values(keeps):
    model = responsive(load_text(masked_spec("project: false, all_masked: mean", keeps)))
    x, mask = masked_inputs("", keeps)
    torch.testing.assert_close(model(x, mask)[2], x[2].mean(0).expand(8, 8))


@pytest.mark.parametrize("fields", [*LAYERS, "causal: true, all_masked: mean"])
def test_exports_and_the_optimised_module_agree(fields, keeps, tmp_path):
    network, inputs = load_text(masked_spec(fields, keeps)), masked_inputs(fields, keeps)
    model, path = responsive(network), tmp_path / "model.onnx"
    for options in {"opset": 13}, {"dynamic": True}:
        assert_onnx_agrees(network, model, path, inputs, **options)
    with torch.no_grad():
        wanted = model(*inputs)
        assert_close([archspec.build(network, weights=model, optimize=True)(*inputs)], [wanted])
    archspec.export_onnx(network, path, weights=model, dtype="float16")
    halves = [x.half() for x in inputs]
    assert_close([*run_onnx(path, halves), model.half()(*halves)], [wanted, wanted], 2e-2)


class Source(nn.Module):
    """`attend(self, q, k, v, kept)` on heads, where `kept` is batch × 1 × 1 × keys."""

    def __init__(self, attend):
        super().__init__()
        self.attend, self.qkv = attend, nn.Linear(8, 24)
        self.bias = nn.Parameter(torch.randn(2, 8, 8))

    def forward(self, x, mask):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return self.attend(self, q, k, v, mask[:, None, None]).transpose(1, 2).flatten(2)


class MultiHead(nn.Module):
    def __init__(self, causal):
        super().__init__()
        self.causal, self.layer = causal, nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x, mask):
        later = torch.ones(8, 8).triu(1) > 0 if self.causal else None
        return self.layer(x, x, x, mask <= 0, need_weights=False, attn_mask=later)[0]


def fused(bias):
    return Source(lambda m, q, k, v, mask: F.scaled_dot_product_attention(q, k, v, bias(m, mask)))


def filled(number):
    return Source(
        lambda m, q, k, v, mask: (q @ k.mT).masked_fill(mask <= 0, number).softmax(-1) @ v
    )


def with_one_scale_a_size(m, q, k, v, mask):
    """No `attention` layer says this."""
    return F.scaled_dot_product_attention(q, k, v, mask > 0, scale=1 / q.shape[2])


SOURCES = {
    "boolean": lambda: fused(lambda m, mask: mask > 0),
    "causal": lambda: fused(lambda m, mask: (mask > 0) & (torch.ones(8, 8).tril() > 0)),
    "infinite": lambda: fused(lambda m, mask: torch.where(mask > 0, 0.0, -math.inf)),
    "learned": lambda: fused(lambda m, mask: m.bias.masked_fill(mask <= 0, -math.inf)),
    "summed": lambda: fused(lambda m, mask: m.bias + torch.where(mask > 0, 0.0, -math.inf)),
    "constant": lambda: fused(lambda m, mask: torch.ones(8, 8).tril(-1) > 0),
    "least": lambda: fused(lambda m, mask: torch.where(mask > 0, 0.0, torch.finfo().min)),
    "filled": lambda: filled(-1e9),
    "filled a little": lambda: filled(-1e4),
    "multi-head": lambda: MultiHead(causal=False),
    "causal multi-head": lambda: MultiHead(causal=True),
    "spelled out": lambda: Source(with_one_scale_a_size),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SOURCES)
def test_an_import_gives_what_its_source_does(name, tmp_path):
    torch.manual_seed(0)
    source, path = SOURCES[name]().eval(), tmp_path / "new.yaml"
    network = archspec.import_model(source, path, input={"x": TOKENS, "mask": [8]})
    model = archspec.build(path, weights=path.with_suffix(".safetensors")).eval()
    inputs = masked_inputs("", keeps=True)
    assert_close([model(*inputs).detach()], [source(*inputs).detach()])
    assert_onnx_agrees(network, model, tmp_path / "model.onnx", inputs)
    assert ("attention" in [layer.op for layer in network.layers]) == (name != "spelled out")


@pytest.mark.slow
def test_an_import_of_pytorchs_export_does_too(tmp_path):
    pytest.importorskip("onnxscript")
    source, path = SOURCES["boolean"]().eval(), tmp_path / "new.yaml"
    inputs = masked_inputs("", keeps=True)
    torch.onnx.export(source, tuple(inputs), tmp_path / "theirs.onnx")
    network = archspec.import_model(tmp_path / "theirs.onnx", path)
    model = archspec.build(path, weights=path.with_suffix(".safetensors")).eval()
    assert_close([model(*inputs).detach()], run_onnx(tmp_path / "theirs.onnx", inputs))
    assert "attention" in [layer.op for layer in network.layers]
