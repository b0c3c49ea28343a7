"""float16 is judged on real inputs where there are some, and an overflow names its layer."""

import logging

import numpy as np
import pytest
import torch
from support import load_text

import archspec

SMOOTH = np.random.default_rng(0).normal(size=(5, 1, 1)) + 1e-3 * np.arange(12)
NOISE = np.random.default_rng(0).normal(size=(5, 1, 12))


@pytest.fixture
def model():
    """Its second conv magnifies the differences between neighbours, which noise has plenty of."""
    network = load_text("""
        input: [1, 12]
        layers:
          - conv: {name: edges, out: 2, kernel: 2, act: relu, bias: false}
          - conv: {name: gain, out: 1, kernel: 1, act: relu, bias: false}
    """)
    model = archspec.build(network)
    with torch.no_grad():
        model.edges.weight.copy_(torch.tensor([[[-512, 512]], [[1, 1]]]))
        model.gain.weight.fill_(512)
    return model


def export(model, path, verify, **options):
    return archspec.export_onnx(model, path / "m.onnx", dtype="float16", verify=verify, **options)


def test_noise_that_overflows_names_the_layer_and_the_way_out(model, tmp_path):
    with pytest.raises(archspec.ArchspecError, match=r"(?s)random inputs, `gain` reach.*--verify"):
        export(model, tmp_path, True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_real_inputs_that_stay_in_range_pass(dynamic, model, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "archspec"):
        export(model, tmp_path, SMOOTH, dynamic=dynamic)
    assert "on 5 real inputs" in caplog.text
    assert ("at a second size" in caplog.text) == dynamic


def test_real_inputs_that_overflow_are_refused(model, tmp_path):
    with pytest.raises(archspec.ArchspecError, match="on real inputs, `gain` reaches"):
        export(model, tmp_path, NOISE)
    assert not (tmp_path / "m.onnx").exists()


def test_an_overflow_that_the_output_hides_is_found(tmp_path):
    layers = "affine: {mul: 1000}, relu, affine: {name: large, mul: 1000}, tanh"
    with pytest.raises(archspec.ArchspecError, match="`large` reaches"):
        export(load_text(f"{{input: [1, 12], layers: [{layers}]}}"), tmp_path, NOISE)
