"""int8 keeps small channels beside large ones, and its figures are those that the files give."""

import re

import numpy as np
import onnx
import pytest
import torch
from support import load_text, responsive

import archspec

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
X, UNSEEN = np.random.default_rng(0).random((2, 32, 3, 16, 16), np.float32)


def spec(layers, more=""):
    return f"{{input: [3, 16, 16], layers: [{layers}], {more}}}"


def channel_errors(got, wanted, axis):
    pairs = zip(np.moveaxis(got, axis, 0), np.moveaxis(wanted, axis, 0), strict=True)
    return [np.sqrt(np.mean((a - b) ** 2) / b.var(0).mean()) for a, b in pairs]


@pytest.mark.parametrize("head", HEADS)
def test_scores_survive_beside_boxes(head, exported):
    layers, axis = HEADS[head]
    files = exported(spec(f"{BODY}, {layers}"), X)
    (got,), (wanted,) = files.outputs(UNSEEN)
    assert max(channel_errors(got, wanted, axis)) < 0.15  # Scores that round to 0 are above 1.
    matrices = [x for x in files.graph.initializer if len(x.dims) > 1 and "weight" in x.name]
    assert {each.data_type for each in matrices} == {onnx.TensorProto.INT8}


def test_an_output_that_a_conv_reads_too_keeps_its_scores(exported):
    joined = BOXES_AND_SCORES.replace("[boxes, scores]", "{name: both, from: [boxes, scores]}")
    layers = f"{BODY}, {joined}, conv: {{name: more, out: 2, kernel: 1}}"
    got, wanted = exported(spec(layers, "outputs: [both, more]"), X).outputs(UNSEEN)
    assert max(channel_errors(got[0], wanted[0], 1)) < 0.15


def test_the_figure_is_the_worst_channels_on_every_fourth_sample(exported):
    x = np.random.default_rng(0).random((128, 3, 16, 16), np.float32)
    files = exported(spec(f"{BODY}, linear: 6, {SCALED}"), x)
    (got,), (wanted,) = files.outputs(x[1::4])
    worst = max(channel_errors(got, wanted, 1))
    assert "of 32 held-out inputs" in files.report
    assert f"{worst:.1%} of how much the outputs vary in the worst channel" in files.report


def test_held_out_samples_leave_no_trace_in_the_file(exported):
    text, others = spec(f"{BODY}, linear: 6"), X.copy()
    others[1::4] = UNSEEN[:8]
    first = exported(text, X).int8.read_bytes()
    assert exported(text, others).int8.read_bytes() == first


@pytest.mark.parametrize("copies", [1, 32])
def test_a_single_sample_is_not_called_held_out(copies, exported):
    report = exported(spec(BODY), X[:1].repeat(copies, 0)).report
    assert "on 1 calibration input" in report
    assert "has seen only one input" in report


@pytest.mark.parametrize("count", [3, 15, 16])
def test_too_few_samples_are_warned_of(count, exported):
    report = exported(spec(BODY), X[:count]).report
    assert (f"has seen only {count} different inputs" in report) == (count < 16)


def test_inputs_far_from_zero_are_judged_by_how_they_vary(exported):
    seen, unseen = 300 + np.random.default_rng(0).normal(size=(2, 64, 32)).astype(np.float32)
    model = responsive(load_text("{input: [32], layers: [linear: 64, relu, linear: 4]}"))
    with torch.no_grad():
        model.linear1.bias -= 300 * model.linear1.weight.sum(1)
    assert exported(model, seen).error(unseen) < 0.12


@pytest.mark.parametrize("act", ["relu", "relu6", "leaky_relu", "silu", "hardswish", "gelu"])
def test_channels_of_unlike_sizes_need_no_float_layer(act, exported):
    layers = f"""
        conv: {{out: 16, kernel: 3, act: {act}}}, conv: {{out: 16, kernel: 3, groups: 16}},
        conv: {{out: 4, kernel: 1}}
    """
    model, sizes = responsive(load_text(spec(layers))), torch.logspace(-2.5, 0.5, 16)
    with torch.no_grad():
        model.conv1.weight *= sizes.view(-1, 1, 1, 1)
        model.conv1.bias *= sizes
        model.conv2.weight /= sizes.view(-1, 1, 1, 1)
    files = exported(model, X)
    assert "stay float" not in files.report
    assert files.error(UNSEEN) < 0.06  # On one scale, half of the channels would round to 0.


def test_equalising_across_relus_and_sums_takes_no_node(exported):
    block = (
        "residual: [conv: {out: 16, kernel: 3, padding: 1, act: relu}, conv: {out: 16, kernel: 1}]"
    )
    files = exported(spec(f"{BODY}, {block}, relu, maxpool: 2, conv: {{out: 4, kernel: 1}}"), X)
    kinds = [node.op_type for node in files.graph.node]
    assert "Mul" not in kinds
    assert kinds.count("QuantizeLinear") == 6


def test_the_bias_makes_up_for_the_weights_rounding(exported):
    x = 1 + np.random.default_rng(0).normal(0, 0.03, (256, 64)).astype(np.float32)
    (got,), (wanted,) = exported("{input: [64], layers: [linear: 32]}", x).outputs(x)
    assert np.abs((got - wanted).mean(0)).max() < 0.3 * (got - wanted).std()


def test_weights_make_up_for_each_others_rounding(exported):
    random = np.random.default_rng(0)
    x = np.float32(random.normal(size=(512, 4)) @ random.normal(size=(4, 64)))
    model = responsive(load_text("{input: [64], layers: [linear: 32]}"))
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in exported(model, x).graph.initializer}
    steps, weight = stored["linear1/steps"][:, None], model.linear1.weight.detach().numpy()
    factors = stored.get("input/factors", 1)
    x, weight = x * factors, weight / factors
    ours = x @ (stored["linear1.weight_quantized"] * steps - weight).T
    nearest = x @ (np.rint(weight / steps) * steps - weight).T
    assert ours.std() < 0.5 * nearest.std()


@pytest.mark.parametrize("padding", [0, 1])
def test_a_pictures_levels_are_not_rounded_again(padding, exported):
    levels = np.random.default_rng(0).integers(256, size=(32, 3, 16, 16))
    mean, std = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 3, 1, 1))
    x = np.float32((levels / 255 - mean) / std)
    model = archspec.build(load_text(spec(f"conv: {{out: 3, kernel: 3, padding: {padding}}}")))
    with torch.no_grad():
        torch.nn.init.dirac_(model.conv1.weight)
    assert exported(model, x).error(x) < 1e-4  # Rounding anew gives 4e-3.


def test_the_sensitive_layer_is_found_and_named(exported):
    names = [f"c{n}" for n in range(6)]
    layers = ", ".join(f"conv: {{name: {name}, out: 8, kernel: 1, act: relu}}" for name in names)
    model = responsive(load_text(spec(layers)))
    with torch.no_grad():  # Between these two, the signal rides on an offset that dwarfs it.
        model.c2.bias += 100
        model.c3.bias -= 100 * model.c3.weight.sum((1, 2, 3))
    files = exported(model, X)
    assert re.search(r"stay float in 2 of 6 layers, with \d+% of the MACs: c2, c3\n", files.report)
    assert files.error(UNSEEN) < 0.15


def test_values_that_are_not_finite_are_named(exported):
    with pytest.raises(archspec.ArchspecError, match="`log1` isn't finite"):
        exported(spec("log, conv: {out: 2, kernel: 1}"), X - 0.5)


def test_a_network_without_products_is_said_to_stay_float(exported):
    assert "still works on floats" in exported(spec("relu"), X).report
