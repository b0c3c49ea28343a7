"""A pool that doesn't fit is an error wherever in a file it stands."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from archspec.backends.onnx.runtime import open_guarded, run_session
from archspec.diagnostics.errors import ArchspecError

OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]


def value(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 1, f"{name}h", f"{name}w"])


def in_a_function():
    pool = helper.make_node("MaxPool", ["given"], ["pooled"])
    pool.attribute.add(name="kernel_shape", ref_attr_name="window", type=onnx.AttributeProto.INTS)
    function = helper.make_function(
        "own", "Pool", ["given"], ["pooled"], [pool], OPSETS, ["window"]
    )
    return [helper.make_node("Pool", ["x"], ["y"], domain="own", window=[3, 3])], [function]


def in_a_branch():
    branches = {}
    for name in "then_branch", "else_branch":
        pool = helper.make_node("MaxPool", ["x"], [name], kernel_shape=[3, 3])
        branches[name] = helper.make_graph([pool], name, [], [value(name)])
    nodes = [
        helper.make_node("Size", ["x"], ["size"]),
        helper.make_node("Cast", ["size"], ["test"], to=TensorProto.BOOL),
        helper.make_node("If", ["test"], ["y"], **branches),
    ]
    return nodes, []


@pytest.mark.parametrize("parts", [in_a_function, in_a_branch])
def test_a_nested_pool_is_guarded(parts, tmp_path):
    nodes, functions = parts()
    graph = helper.make_graph(nodes, "nested", [value("x")], [value("y")])
    model = helper.make_model(graph, opset_imports=OPSETS, functions=functions, ir_version=9)
    onnx.save(model, path := tmp_path / "nested.onnx")
    session = open_guarded(path, model)
    x = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)
    assert run_session(session, [x])[0].item() == 8
    with pytest.raises(ArchspecError, match="needs a map of at least 3×3"):
        run_session(session, [x[..., :2]])
