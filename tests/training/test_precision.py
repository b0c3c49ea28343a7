"""Half precision on a CPU gives the gradients of float32, as far as its digits go."""

import pytest
import torch
from support import load_text

import archspec
from archspec.training.precision import keep_fragile_layers_in_float32


def gradients(module, x, weights, precision):
    # A kernel that reads uninitialised memory then finds NaNs.
    for power in range(6, 21):
        torch.full((2**power,), torch.nan, dtype=torch.bfloat16)
    with torch.autocast("cpu", precision, enabled=precision != torch.float32):
        y = module(x)
        assert torch.is_autocast_enabled("cpu") == (precision != torch.float32)
    return y.dtype, torch.autograd.grad((y * weights).sum(), module.parameters())


@pytest.mark.parametrize(
    ("shape", "layer", "dtype"),
    [
        ([8, 2, 4, 4], "conv: {out: 16, kernel: 3, padding: 1}", torch.float32),
        ([8, 2, 4, 4], "conv: {out: 16, kernel: 3, padding: 1, reparam: weight}", torch.float32),
        ([24, 32, 32], "conv: {out: 32, kernel: 3, padding: 4, dilation: 4}", torch.float32),
        ([32, 8, 2], "conv: {out: 16, kernel: 3, padding: 1, stride: 3}", torch.float32),
        ([32, 7, 2], "conv: {out: 16, kernel: 3, padding: same, stride: 4}", torch.float32),
        ([32, 8, 2], "conv: {out: 16, kernel: 5, padding: 2, stride: [2, 1]}", torch.bfloat16),
        ([32, 8, 6], "conv: {out: 16, kernel: 7, padding: 3, stride: 2}", torch.float32),
        ([32, 8, 8], "conv: {out: 16, kernel: 2, padding: 1, stride: 3}", torch.float32),
        ([32, 1], "conv_transpose: {out: 32, kernel: 3, padding: 1, stride: 2}", torch.float32),
        ([32, 4, 4], "conv: {out: 16, kernel: 3, padding: 1, stride: 2}", torch.bfloat16),
        ([32, 1, 1], "conv: {out: 16, kernel: 3, padding: 1}", torch.bfloat16),
    ],
)
def test_only_convs_with_faulty_kernels_leave_bfloat16(shape, layer, dtype):
    network = load_text(f"input: {shape}\nlayers:\n  - {layer}\n")
    torch.manual_seed(0)
    module = archspec.build(network)
    x, weights = torch.randn(8, *shape), torch.randn(8, *network.layers[-1].shape)
    _, wanted = gradients(module, x, weights, torch.float32)
    keep_fragile_layers_in_float32(module, network.graph)
    used, found = gradients(module, x, weights, torch.bfloat16)
    assert used == dtype
    for ours, theirs in zip(found, wanted, strict=True):
        assert (ours - theirs).abs().max() < 0.02 * theirs.abs().max()
