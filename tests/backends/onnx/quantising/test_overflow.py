"""No sum saturates where a processor adds neighbouring products in 16 bits."""

import numpy as np
import onnx
import pytest
import torch
from support import load_text, responsive

LAYERS = {
    "even channels": ([8, 9, 9], "conv: {out: 16, kernel: 3}"),
    "odd channels": ([3, 9, 9], "conv: {out: 16, kernel: 3}"),
    "one channel": ([1, 30], "conv: {out: 16, kernel: 7}"),
    "groups": ([12, 9, 9], "conv: {out: 16, kernel: 3, groups: 4}"),
    "several blocks": ([701], "linear: 16"),
}


def saturates(rows):
    """Whether `vpmaddubsw` would get a row wrong, for inputs of 255."""
    products = np.pad(rows.astype(np.int32), [(0, 0), (0, rows.shape[1] % 2)]) * 255
    sums = products[:, ::2] + products[:, 1::2]
    return (sums != sums.clip(-(2**15), 2**15 - 1)).any()


@pytest.mark.parametrize("is_positive", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_neighbours_never_saturate(name, is_positive, exported):
    shape, layer = LAYERS[name]
    model = responsive(load_text(f"{{input: {shape}, layers: [{layer}]}}"))
    weight = next(model.parameters())
    if is_positive:
        with torch.no_grad():
            weight.abs_()
    x = np.random.default_rng(0).normal(size=(16, *shape)).cumsum(-1).astype(np.float32)
    (stored,) = (t for t in exported(model, x).graph.initializer if "weight" in t.name)
    codes = np.moveaxis(onnx.numpy_helper.to_array(stored), 1, -1)
    assert not saturates(codes.reshape(len(codes), -1))  # As ONNX Runtime pairs them.
    assert not saturates(codes.reshape(-1, codes.shape[-1]))  # As OpenVINO does.
    assert np.abs(codes).max() > 90  # It takes more than 7 bits.
    plain = np.moveaxis(weight.detach().numpy(), 1, -1).reshape(len(codes), -1)
    assert saturates(np.rint(127 * plain / np.abs(plain).max(1, keepdims=True)))
