"""Which of a file's tensors train, and arithmetic on its shapes."""

import numpy as np
import pytest
import torch

import archspec

RANDOM = np.random.default_rng(0)
W = RANDOM.normal(size=(4, 8, 1, 1))
RAMP = np.stack([*np.meshgrid(np.arange(5), np.arange(6))] * 2) / 13
WAVES = np.sin(np.arange(30)[:, None] / 100 ** (np.arange(4) / 4) + np.pi / 2).T.reshape(4, 6, 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name", "values", "trains"),
    [
        ("Add", "k", RANDOM.normal(size=(4, 1, 1)), True),
        ("Add", "k", np.zeros((1, 4, 1, 1)), True),
        ("Add", "k", RANDOM.normal(size=(4, 6, 5)), True),
        ("Mul", "gamma", np.full((4, 1, 1), 1e-6), True),
        ("Add", "k", RAMP, False),
        ("Add", "k", WAVES, False),
        ("Mul", "k", RANDOM.integers(9, 99, (4, 6, 5)) * 1.0, False),
        ("Mul", "anchors", RANDOM.normal(size=(4, 6, 5)), False),
        ("Mul", "k", RANDOM.normal(size=(1, 1, 6, 5)), False),
    ],
)
def test_what_trains(kind, name, values, trains, onnx_file, imported, assert_equals_file, caplog):
    caplog.set_level("INFO", "archspec")
    path = onnx_file(f"a = Conv (x, w) y = {kind} (a, {name})", w=W, **{name: values})
    model = imported(path)
    assert_equals_file(model, path)
    trained = sum(each.numel() for each in model.parameters() if each.requires_grad)
    assert trained == W.size + values.size * trains
    assert ("frozen" in caplog.text) != trains


SIZES = "s = Shape (x) hw = Slice (s, two, four) nc = Slice (s, zero, two) "
FOLLOWING = {
    "mean by hand": """n = ReduceProd (hw) f = Cast <to = 1> (n) a = ReduceSum (x, axes)
        y = Div (a, f)""",
    "a half": 'h = Div (hw, two) t = Concat <axis = 0> (nc, h) y = Resize (x, "", "", t)',
    "pad to a multiple": """m = Neg (hw) r = Mod (m, four) p = Concat <axis = 0> (zeros, r)
        y = Pad (x, p, "", axes)""",
    "back to the input's size": """a = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
        b = Resize <mode = "linear"> (a, "", "", s) y = Add (b, x)""",
    "a ramp": """w = Gather (s, last) f = Cast <to = 1> (w) r = Range (nought, f, unit)
        q = Div (r, f) y = Mul (x, q)""",
    "a limit": 'h = Clip (hw, last, most) t = Concat <axis = 0> (nc, h) y = Resize (x, "", "", t)',
    "a slice": "e = Sub (hw, two) y = Slice (x, zeros, e, axes)",
}
NUMBERS = {"zero": [0], "two": [2], "four": [4], "zeros": [0, 0], "axes": [2, 3], "last": 3}


@pytest.mark.parametrize("name", FOLLOWING)
def test_sizes_follow_the_input(name, onnx_file, imported, assert_equals_file):
    nodes = SIZES + FOLLOWING[name]
    path = onnx_file(nodes, "float[n,3,h,v] x", nought=0.0, unit=1.0, most=20, **NUMBERS)
    model = imported(path, input=[3, 16, 16], then=[3, 23, 14])
    assert_equals_file(model, path, (2, 3, 23, 14))


def test_a_fixed_file_with_sizes_in_its_constants_is_held(onnx_file, imported):
    path = onnx_file("a = ReduceSum (x, axes) y = Div (a, k)", axes=[2, 3], k=30.0)
    assert "require_size" in imported(path).layers


@pytest.mark.parametrize(("kind", "limit", "size"), [("Min", 16, 14), ("Max", 900, 1000)])
def test_a_clamped_size_is_followed_past_its_limit(
    kind, limit, size, onnx_file, imported, assert_equals_file
):
    resize = f'h = {kind} (hw, limit) t = Concat <axis = 0> (nc, h) y = Resize (x, "", "", t)'
    path = onnx_file(SIZES + resize, "float[n,1,h,v] x", limit=[limit], **NUMBERS)
    model = imported(path, input=[1, 64, 64], then=[1, size, 20])
    assert_equals_file(model, path, (2, 1, size, 20))


def test_a_far_threshold_limits_the_sizes(onnx_file, imported):
    nodes = "w = Gather (s, last) g = Greater (w, limit) f = Cast <to = 1> (g) y = Add (x, f)"
    path = onnx_file(SIZES + nodes, "float[n,1,h,v] x", limit=1024, **NUMBERS)
    assert imported(path, input=[1, 64, 64], then=[1, 9, 1024])(torch.ones(1, 1, 9, 1024)).all()
    with pytest.raises(archspec.SpecError, match="up to any×1024"):
        imported(path, input=[1, 64, 64], then=[1, 9, 1025])
