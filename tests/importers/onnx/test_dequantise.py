"""Files that ONNX Runtime's quantiser made, against the float network that they came from."""

import numpy as np
import pytest
import torch
from onnxruntime import quantization

from archspec import ArchspecError

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
NODES = """
    p = Pad (x, pads) a = Conv (p, w, b) r = Relu (a) c = Conv (r, v) d = Clip (c, low, high)
    e = Add (d, r) m = MaxPool <kernel_shape = [2, 2]> (e) j = Concat <axis = 1> (m, m)
    g = GlobalAveragePool (j) f = Flatten (g) h = Gemm <transB = 1> (f, u, k) y = MatMul (h, z)
"""
SHAPES = {"w": (4, 8, 3, 3), "b": (4,), "v": (4, 4, 1, 1), "u": (5, 8), "k": (5,), "z": (5, 3)}
TENSORS = {name: RANDOM.normal(size=shape) for name, shape in SHAPES.items()}
TENSORS |= {"w": TENSORS["w"] / 3, "pads": [0, 0, 1, 1] * 2, "low": 0.0, "high": 6.0}
X = torch.randn(16, 8, 6, 5, generator=torch.Generator().manual_seed(0))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": X.numpy()}])

    def get_next(self):
        return next(self.batches, None)


def statically(form, codes, **options):
    return lambda source, target: quantization.quantize_static(
        source,
        target,
        Calibration(),
        quantization.QuantFormat[form],
        activation_type=quantization.QuantType[codes],
        weight_type=quantization.QuantType[codes],  # Mixed signs overflow on some processors.
        **options,
    )


QUANTISERS = {
    "pairs": statically("QDQ", "QInt8"),
    "pairs by channel": statically("QDQ", "QUInt8", per_channel=True),
    "operators": statically("QOperator", "QUInt8"),
    "operators by channel": statically("QOperator", "QUInt8", per_channel=True),
    "dynamic": lambda source, target: quantization.quantize_dynamic(
        source, target, weight_type=quantization.QuantType.QUInt8
    ),
}


@pytest.mark.parametrize("name", QUANTISERS)
def test_it_comes_back_as_the_float_network(name, onnx_file, imported, assert_equals_file, caplog):
    caplog.set_level("INFO", "archspec")
    original = onnx_file(NODES, **TENSORS)
    QUANTISERS[name](original, path := original.with_name("quantised.onnx"))
    layers, model = imported(original).layers, imported(path)
    assert model.layers == layers
    assert all(each.requires_grad for each in model.parameters())
    for reference in original, path:  # Each layer of the second rounds to eight bits.
        assert_equals_file(model, reference, X, tolerance=0.03)
    assert "the file without its rounding" in caplog.text


def test_weights_alone_are_exact(onnx_file, imported, assert_equals_file):
    codes, scales = RANDOM.integers(-99, 99, (4, 8, 1, 1), np.int8), RANDOM.random(4)
    path = onnx_file("w = DequantizeLinear <axis = 0> (q, s) y = Conv (x, w)", q=codes, s=scales)
    assert_equals_file(imported(path), path)


def test_a_table_of_codes_is_one_embedding(onnx_file, imported, assert_equals_file, caplog):
    caplog.set_level("INFO", "archspec")
    nodes, codes = "[rows] q = Gather (t, x) y = DequantizeLinear (q, s, z)", np.uint8
    table = RANDOM.integers(255, size=(9, 4), dtype=codes)
    model = imported(path := onnx_file(nodes, "int64[n,5] x", t=table, s=0.1, z=codes(99)))
    assert model.layers == "embedding"
    assert "reference implementation" not in caplog.text
    assert_equals_file(model, path, torch.arange(10).view(2, 5) % 9)


def test_padding_of_codes_is_with_their_real_value(onnx_file, imported):
    nodes = "q = QuantizeLinear (x, s, z) p = Pad (q, pads, v) y = DequantizeLinear (p, s, z)"
    codes = {"z": np.uint8(100), "v": np.uint8(104), "s": 0.5}
    model = imported(onnx_file(nodes, pads=[0, 0, 1, 1] * 2, **codes))
    assert torch.equal(model(X), torch.nn.functional.pad(X, [1] * 4, value=2))


def test_an_output_of_codes_is_refused(onnx_file, imported):
    with pytest.raises(ArchspecError, match="integer codes"):
        imported(onnx_file("a = Relu (x) y = QuantizeLinear (a, s)", s=0.1))
