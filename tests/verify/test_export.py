"""What `--verify` compares, and what it then claims."""

import logging

import numpy as np
import pytest
from support import load_text

import archspec
from archspec.ops.activation import Relu

SPEC = (
    "input: [3, 9, 9]\nlayers: [conv: {out: 4, kernel: 3, norm: batchnorm, act: relu}, linear: 2]"
)


@pytest.fixture
def verdict(tmp_path, caplog):
    def verify(text, verify=True, **options):
        with caplog.at_level(logging.INFO, "archspec"):
            archspec.export_onnx(load_text(text), tmp_path / "m.onnx", verify=verify, **options)
        return caplog.text

    return verify


@pytest.mark.parametrize("dead", [False, True])
def test_a_wrong_lowering_is_caught_even_in_a_dead_network(dead, verdict, tmp_path, monkeypatch):
    monkeypatch.setattr(Relu, "onnx_name", "Abs")
    with pytest.raises(archspec.ArchspecError, match="differ at `output`"):
        verdict(SPEC.replace("linear: 2", "linear: {out: 2, init: zeros}") if dead else SPEC)
    assert not list(tmp_path.iterdir())


def test_real_inputs_catch_what_noise_does_not_reach(verdict, tmp_path, monkeypatch):
    monkeypatch.setattr(Relu, "onnx_name", "Abs")
    text = "input: [4]\nlayers: [affine: {add: 20}, relu]"
    np.save(tmp_path / "x.npy", np.full((2, 4), -50.0))
    assert "verified" in verdict(text)
    for real in tmp_path / "x.npy", np.load(tmp_path / "x.npy"):
        with pytest.raises(archspec.ArchspecError, match="on real inputs"):
            verdict(text, real)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("input: [2, 6, 6]\nlayers: [tanh]", "2×7×8"),
        ("input: [1, 200]\nlayers: [maxpool: 200]", "1×400"),
        ("input: [1, 4, 300]\nlayers: [pixel_unshuffle: 4]", "1×8×308"),
        ("input: {length: 5, dtype: int}\nlayers: [embedding: {count: 9, out: 2}]", "6 int"),
    ],
)
def test_the_second_size_is_named(text, size, verdict):
    assert f"and at a second size, {size}\n" in verdict(text, dynamic=True)


@pytest.mark.parametrize(
    "text",
    [
        "input: [4]\nlayers: [tanh]",
        "input: [1, 5000]\nlayers: [maxpool: {kernel: 5000, stride: 30000, round: exact}]",
    ],
)
def test_no_second_size_is_claimed_where_there_is_none(text, verdict):
    lines = verdict(text, dynamic=True)
    assert "second size" not in lines
    assert "found no other input size" in lines


@pytest.mark.parametrize("layers", ["affine: {add: -14}, sigmoid", "log"])
def test_tiny_probabilities_and_narrow_domains_are_no_mismatch(layers, verdict):
    assert "verified" in verdict(f"input: [2, 6]\nlayers: [{layers}]")


def test_outputs_that_ignore_the_input_are_said_to_show_little(verdict):
    assert "shows little" in verdict("input: [4]\nlayers: [affine: {mul: 0, add: 1}]")
