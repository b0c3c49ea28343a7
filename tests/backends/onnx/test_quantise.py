"""int8 keeps small channels beside large ones, and its figures are those that the files give."""

import logging

import numpy as np
import onnx
import pytest
from support import load_text, responsive

import archspec
from archspec.backends.onnx import quantise
from archspec.backends.onnx.fidelity import fidelity_of
from archspec.backends.onnx.runtime import open_session

BODY = "conv: {name: f, out: 16, kernel: 4, stride: 4, act: relu}"
BOXES_AND_SCORES = """
    conv: {out: 4, kernel: 1, act: sigmoid}, affine: {name: boxes, mul: 640},
    conv: {name: scores, from: f, out: 2, kernel: 1, act: sigmoid}, concat: [boxes, scores]
"""
SCALED = "affine: {mul: [640, 640, 640, 640, 1, 1]}"
HEADS = {
    "joined": (BOXES_AND_SCORES, 1),
    "anchors first": (f"{BOXES_AND_SCORES}, reshape: [6, -1], permute: [1, 0]", 2),
    "one conv": (f"conv: {{out: 6, kernel: 1}}, {SCALED}", 1),
    "one linear": (f"linear: 6, {SCALED}", 1),
    "tokens": (f"tokens, linear: 6, {SCALED}", 2),
}
X = np.random.default_rng(0).random((32, 3, 16, 16), np.float32)


@pytest.fixture
def exported(tmp_path, monkeypatch, caplog):
    """For a spec's text: the outputs in int8 and in float32, the int8 model, and the report."""
    monkeypatch.setattr(quantise, "_TIMING_SECONDS", 0.01)

    def export(text):
        model = responsive(load_text(text))
        paths = tmp_path / "int8.onnx", tmp_path / "float.onnx"
        with caplog.at_level(logging.INFO, "archspec"):
            archspec.export_onnx(model, paths[0], dtype="int8", calibrate=X)
        archspec.export_onnx(model, paths[1])
        onnx.checker.check_model(paths[0], full_check=True)
        got, wanted = (open_session(path).run(None, {"input": X}) for path in paths)
        return got, wanted, onnx.load(paths[0]), caplog.text

    return export


def channel_errors(got, wanted, axis):
    pairs = zip(np.moveaxis(got, axis, 0), np.moveaxis(wanted, axis, 0), strict=True)
    return [np.sqrt(np.mean((a - b) ** 2) / b.var(0).mean()) for a, b in pairs]


@pytest.mark.parametrize("head", HEADS)
def test_scores_survive_beside_boxes(head, exported):
    layers, axis = HEADS[head]
    (got,), (wanted,), model, _ = exported(f"{{input: [3, 16, 16], layers: [{BODY}, {layers}]}}")
    assert max(channel_errors(got, wanted, axis)) < 0.15  # Scores that round to 0 are above 1.
    matrices = [x for x in model.graph.initializer if len(x.dims) > 1 and "weight" in x.name]
    assert {each.data_type for each in matrices} == {onnx.TensorProto.INT8}


def test_an_output_that_a_conv_reads_too_keeps_its_scores(exported):
    joined = BOXES_AND_SCORES.replace("[boxes, scores]", "{name: both, from: [boxes, scores]}")
    layers = f"{BODY}, {joined}, conv: {{name: more, out: 2, kernel: 1}}"
    got, wanted, _, report = exported(
        f"{{input: [3, 16, 16], layers: [{layers}], outputs: [both, more]}}"
    )
    assert "only convs and matrix products are int8" in report
    assert max(channel_errors(got[0], wanted[0], 1)) < 0.15  # Scores that round to 0 are above 1.


def test_the_figure_is_the_worst_channels(exported, tmp_path):
    layers = f"{BODY}, linear: 6, {SCALED}"
    (got,), (wanted,), _, report = exported(f"{{input: [3, 16, 16], layers: [{layers}]}}")
    (blank,) = open_session(tmp_path / "float.onnx").run(None, {"input": 0 * X})
    errors, distances = (np.sqrt(np.mean((wanted - other) ** 2, 0)) for other in (got, blank))
    worst = np.max(errors / np.maximum(wanted.std(0), distances / 2))
    assert f"{worst:.1%} of how much the outputs vary in the worst channel" in report


@pytest.mark.parametrize("axis", [1, 3])
@pytest.mark.parametrize("share", [0.1, 1])
def test_a_small_channel_is_judged_on_its_own_scale(axis, share):
    wanted = np.random.default_rng(0).normal(size=(8, 6, 6, 6))
    wanted -= wanted.mean(0)
    np.moveaxis(wanted, axis, 0)[:5] *= 640
    got = wanted.copy()
    np.moveaxis(got, axis, 0)[5] *= 1 - share
    fidelity = fidelity_of([got], [wanted], [np.zeros_like(wanted[:1])])
    assert fidelity.channel_error == pytest.approx(share)
    assert fidelity.error < 0.001
    assert fidelity.keeps_the_function == (share < 1)


def test_a_nearly_dead_channel_is_no_loss():
    wanted = np.random.default_rng(0).normal(size=(32, 6)).clip(0)
    wanted[:, :2] = 0
    wanted[0, 0] = 1e-3
    fidelity = fidelity_of([wanted + 0.01], [wanted], [np.zeros_like(wanted[:1])])
    assert fidelity.keeps_the_function


@pytest.mark.parametrize(("box_size", "is_kept"), [(4, True), (640, False)])
def test_a_small_logit_is_no_loss_but_a_score_beside_boxes_is(box_size, is_kept):
    wanted = np.random.default_rng(0).normal(size=(32, 5)) * [*[box_size] * 4, 1]
    fidelity = fidelity_of([wanted * [1, 1, 1, 1, 0]], [wanted], [np.zeros((1, 5))])
    assert fidelity.channel_error > 0.95
    assert fidelity.keeps_the_function == is_kept
