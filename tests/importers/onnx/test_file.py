"""Files that are odd but right, and files that are wrong."""

import random

import numpy as np
import onnx
import pytest
import torch
from support import assert_close

from archspec import ArchspecError

W = np.random.default_rng(0).normal(size=(4, 8, 2, 3))


def edited(path, change):
    model = onnx.load(path)
    change(model)
    onnx.save(model, path)
    return path


def test_nodes_in_any_order_and_an_unused_string(onnx_file, imported, assert_equals_file):
    path = onnx_file("y = Add (a, b) b = Relu (a) a = Tanh (x)", note=np.array(["a"], object))
    assert_equals_file(imported(path), path)


def test_the_default_domain_spelled_out(onnx_file, imported, assert_equals_file):
    def spell_out(model):
        model.opset_import[0].domain = "ai.onnx"

    path = edited(onnx_file("y = Softmax <axis = 1> (x)"), spell_out)
    assert_equals_file(imported(path), path)


def test_a_sparse_weight(onnx_file, imported, assert_equals_file):
    def add_weight(model):
        values = onnx.numpy_helper.from_array(np.float32([2, -3]), "w")
        places = onnx.numpy_helper.from_array(np.int64([1, 12]))
        model.graph.sparse_initializer.add(values=values, indices=places, dims=[2, 8, 1, 1])

    path = edited(onnx_file("y = Conv (x, w)"), add_weight)
    assert_equals_file(imported(path), path)


def test_a_file_too_new_for_onnx_runtime(onnx_file, imported, caplog):
    caplog.set_level("INFO", "archspec")
    path = edited(onnx_file("y = Tanh (x)"), lambda model: setattr(model, "ir_version", 99))
    x = torch.randn(2, 8, 6, 5)
    assert_close([imported(path)(x)], [x.tanh()])
    assert "ONNX's reference implementation" in caplog.text


def test_the_input_is_asked_for_where_it_is_free_and_checked_where_it_is_not(onnx_file, imported):
    path = onnx_file("y = Relu (x)", "float[n,3,48,w] x")
    with pytest.raises(ArchspecError, match="--input 3x48x224"):
        imported(path)
    with pytest.raises(ArchspecError, match=r"is 3×48×\?, not 1×9×9"):
        imported(path, input="1x9x9")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu (a)", "nothing in it gives `a`"),
        ("y = Relu (a) a = Tanh (y)", "form a circle"),
        ("y = Relu (x) y = Tanh (x)", "two of its nodes give `y`"),
        ("a = Relu (x)", "nothing in it gives `y`"),
        ("a, y = Dropout (x)", "no layer gives what `Dropout` gives as `y`"),
        ("y = Add (x, text)", "a tensor of text"),
        ("a = ConstantOfShape (vast) y = Add (x, a)", "a constant of more than"),
        ("y = Conv (x, vast)", "`Conv` at node `y` can't be imported"),
        ("y = other.Relu (x)", "the domain `other`"),
    ],
)
def test_a_wrong_graph_is_refused(nodes, message, onnx_file, imported):
    with pytest.raises(ArchspecError, match=message):
        imported(onnx_file(nodes, text=np.array(["a"], object), vast=[2**20, 2**20]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no graph"),
        (b"\x3a\xff\x01", "cut short"),
        (b"version https://git-lfs.g", "git lfs pull"),
    ],
)
def test_a_file_that_is_no_model(content, message, tmp_path, imported):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ArchspecError, match=message):
        imported(tmp_path / "model.onnx")


@pytest.mark.slow
def test_a_damaged_file_is_refused_or_verified(onnx_file, imported):
    nodes = """a = Conv <strides = [1, 2]> (x, w) b = Relu (a) s = Shape (b) t = Slice (s, i, j)
        u = Concat <axis = 0> (t, k) y = Reshape (b, u)"""
    path = onnx_file(nodes, w=W[:1, :, :1, :1], i=[0], j=[1], k=[-1])
    whole, dice, refusals = path.read_bytes(), random.Random(0), 0
    for _ in range(150):
        content = bytearray(whole)
        content[dice.randrange(len(content))] = dice.randrange(256)
        path.write_bytes(content)
        try:
            imported(path)
        except ArchspecError:
            refusals += 1
    assert 0 < refusals < 150
