"""The forms in which other producers write operators, against ONNX Runtime."""

import numpy as np
import pytest
import torch
from support import assert_close

import archspec
from archspec import ArchspecError
from archspec.ops import Op, registry
from archspec.ops.imports import Onnx
from archspec.ops.torch_site import Module

RANDOM = np.random.default_rng(0)
TENSORS = {
    "w": RANDOM.normal(size=(8, 8, 2, 3)),
    "c": RANDOM.normal(size=8),
    "double": [1.0, 1, 2, 2],
    "less": [1, 1, 0.6, 1.7],
    "pads": [0, 0, 1, 1, 0, 0, 1, 2],
    "axes": [2, 3],
    "back": [-1],
    "far": [-99],
    "three": [3],
    "one": 1.0,
    "sizes": [4, 9],
}
COORDINATES = "coordinate_transformation_mode"
SMOOTHED = "antialias = 1, exclude_outside = 1, cubic_coeff_a = -0.5, axes = [2, 3]"


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ('y = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)', 18),
        ('y = Conv <auto_pad = "SAME_LOWER", strides = [1, 2]> (x, w)', 18),
        ('y = ConvTranspose <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)', 18),
        ('y = ConvTranspose <auto_pad = "SAME_LOWER", strides = [2, 2]> (x, w)', 18),
        ("y = ConvTranspose <output_shape = [12, 10], strides = [2, 2]> (x, w)", 18),
        (
            'y = AveragePool <kernel_shape=[3, 2], auto_pad="SAME_UPPER", strides=[2, 2]> (x)',
            18,
        ),
        ("y = AveragePool <kernel_shape = [2, 2], dilations = [2, 1]> (x)", 19),
        ("y = MaxPool <kernel_shape = [2, 2], dilations = [2, 2]> (x)", 18),
        ("y = LpPool <kernel_shape = [2, 3], p = 3, pads = [1, 0, 0, 1]> (x)", 18),
        ("y = GlobalLpPool (x)", 18),
        ("y = DepthToSpace <blocksize = 2> (x)", 18),
        ("y = HardSigmoid (x)", 18),
        ("y = Selu <alpha = 2.0> (x)", 18),
        ("y = Shrink <lambd = 0.4, bias = 0.1> (x)", 18),
        ("y = ThresholdedRelu <alpha = 0.3> (x)", 18),
        ("y = LpNormalization <axis = 2> (x)", 18),
        ("y = ReduceLogSumExp <keepdims = 0> (x, axes)", 18),
        ("a = Greater (x, one) b = Not (a) y = Where (b, x, one)", 18),
        ("y = Slice (x, back, far, three, back)", 18),
        ("y = Clip <min = -1.0, max = 0.5> (x)", 9),
        ('y = Pad <pads = [0, 0, 1, 0, 0, 0, 2, 1], mode = "edge"> (x)', 9),
        ('y = Pad <mode = "reflect"> (x, pads, one)', 18),
        ("y = Pad (x, pads, one)", 18),
        ("y = Softmax (x)", 11),
        ("a, b = Split <axis = 3, num_outputs = 2> (x) y = Concat <axis = 3> (b, a)", 18),
        *(
            (f'y = Resize <{SMOOTHED}, mode = "{mode}"> (x, "", "", sizes)', 18)
            for mode in ("linear", "cubic")
        ),
        ("y = Upsample (x, double)", 9),
        ('y = Upsample <mode = "linear"> (x, double)', 9),
        *(
            (f'y = Resize <mode = "{mode}", {COORDINATES} = "{rule}"> (x, "", {scales})', 19)
            for mode in ("nearest", "linear")
            for rule in ("asymmetric", "half_pixel", "align_corners")
            for scales in ("double", "less")
        ),
    ],
)
def test_a_form_equals_onnx_runtime(nodes, opset, onnx_file, imported, assert_equals_file):
    path = onnx_file(nodes, opset=opset, **TENSORS)
    assert_equals_file(imported(path), path)


@pytest.mark.parametrize(
    "ending", ["Transpose <perm = [2, 0, 1, 3]> (every)", "Transpose <perm = [1, 0, 2]> (last)"]
)
@pytest.mark.parametrize("direction", ["bidirectional", "reverse"])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrent_operator(kind, direction, ending, onnx_file, imported, assert_equals_file):
    reset = ", linear_before_reset = 1" if kind == "GRU" else ""
    nodes = f"""
        s = Transpose <perm = [1, 0, 2]> (x)
        every, last = {kind} <hidden_size = 3, direction = "{direction}"{reset}> (s, w, r, b)
        y = {ending}
    """
    count, rows = 1 + (direction == "bidirectional"), 12 if kind == "LSTM" else 9
    shapes = {"w": (count, rows, 5), "r": (count, rows, 3), "b": (count, 2 * rows)}
    weights = {name: RANDOM.normal(size=shape) for name, shape in shapes.items()}
    path = onnx_file(nodes, "float[n,steps,5] x", **weights)
    model = imported(path, input=[6, 5])
    assert kind.lower() in model.layers
    assert_equals_file(model, path, (4, 9, 5))


def test_the_attention_operator_is_attention(onnx_file, imported, assert_equals_file):
    nodes = """q = MatMul (x, a) k = MatMul (x, b) v = MatMul (x, c)
        z = Attention <q_num_heads = 2, kv_num_heads = 2, is_causal = 1> (q, k, v)
        y = MatMul (z, d)"""
    weights = {name: RANDOM.normal(size=(8, 8)) / 3 for name in "abcd"}
    path = onnx_file(nodes, "float[n,steps,8] x", 23, **weights)
    model = imported(path, input=[6, 8])
    assert model.layers == "attention"
    assert_equals_file(model, path, (4, 9, 8))


def test_integers_are_looked_up(onnx_file, imported, assert_equals_file):
    path = onnx_file("y = Gather (table, x)", "int32[n,steps] x", table=RANDOM.normal(size=(9, 4)))
    model = imported(path, input=[6])
    assert model.layers == "embedding"
    assert_equals_file(model, path, torch.arange(8, dtype=torch.int32).view(2, 4))


def test_a_channels_last_file_of_bytes(onnx_file, imported, assert_equals_file):
    nodes = """a = Cast <to = 1> (x) b = Mul (a, k) c = Transpose <perm = [0, 3, 1, 2]> (b)
        d = Conv (c, w) e = Transpose <perm = [0, 2, 3, 1]> (d) y = Softmax (e)"""
    path = onnx_file(nodes, "uint8[n,h,v,8] x", w=TENSORS["w"], k=1 / 255)
    model = imported(path, input=[6, 5, 8])
    assert model.layers == "affine conv softmax"
    assert_equals_file(model, path, torch.randint(256, (2, 9, 7, 8), dtype=torch.uint8))


def test_a_plug_in_declares_its_own_rule(onnx_file, imported, assert_equals_file, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})

    @archspec.register
    class Threshold(Op):
        keyword = "threshold"
        elementwise = True
        imports = (Onnx("ThresholdedRelu", level="alpha"),)
        level: float

        def to_torch(self, site):
            return Module("nn.Threshold", {"threshold": self.level, "value": 0.0})

    path = onnx_file("y = ThresholdedRelu <alpha = 0.3> (x)")
    model = imported(path)
    assert model.layers == "threshold"
    assert_equals_file(model, path)


def test_a_sigmoid_near_zero_is_no_mismatch(onnx_file, imported):
    path, x = onnx_file("a = Sub (x, k) y = Sigmoid (a)", k=14.0), torch.randn(2, 8, 6, 5)
    assert_close([imported(path)(x)], [(x - 14).sigmoid()])


def test_a_window_that_runtimes_disagree_on_is_refused(onnx_file, imported):
    window = 'kernel_shape = [2, 2], dilations = [2, 2], auto_pad = "SAME_UPPER"'
    with pytest.raises(ArchspecError, match="give it `pads`"):
        imported(onnx_file(f"y = AveragePool <{window}> (x)", opset=19))


def test_a_refusal_names_the_node_and_where_to_cut(onnx_file, imported):
    path = onnx_file("[first] a = Relu (x) [best] y = Hardmax (a)")
    with pytest.raises(ArchspecError, match=r"(?s)`Hardmax` at node `best` can't.*`--until a`"):
        imported(path)
    assert [imported(path, until=name).layers for name in ("a", "first")] == ["relu"] * 2
    with pytest.raises(ArchspecError, match="did you mean `first`"):
        imported(path, until="firts")
