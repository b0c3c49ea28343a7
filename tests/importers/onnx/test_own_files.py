"""Every operator comes back from our own ONNX file as itself."""

import onnx
import pytest
from operator_cases import ROWS, spec_for
from support import assert_close, load_text, outputs_of, random_inputs, responsive

import archspec
from archspec.passes.fuse import fuse
from archspec.passes.rewriter import Model
from archspec.weights.tensors import untrained

ONE_EACH = [*{row.values[0]: row for row in ROWS if row.values[2] <= 2}.values()]


def meanings(graph):
    return [
        node.op.eval_meaning(node.input_shape) for node in graph.layers if not node.op.is_identity
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("keyword", "case", "rank"), ONE_EACH)
def test_an_operator_comes_back_as_itself(keyword, case, rank, tmp_path, imported):
    network = load_text(spec_for(keyword, case, rank))
    model, inputs = responsive(network), random_inputs(network)
    back = imported(archspec.export_onnx(network, tmp_path / "model.onnx", weights=model))
    exported = fuse(Model(network.graph, untrained(network.graph, 0))).graph
    assert meanings(archspec.load(tmp_path / "new.yaml").graph) == meanings(exported)
    assert_close(outputs_of(back, inputs), outputs_of(model, inputs))


SPEC = """
    input: [4, 8, 6]
    labels: [a, b]
    layers:
      - conv: {name: stem, out: 4, kernel: 3, stride: 2, padding: same, freeze: true}
      - attention: {heads: 2}
      - affine: {mul: 1 / $stem.width}
      - conv: {share: stem, out: 4, kernel: 3, stride: 2, padding: same, freeze: true}
      - global_avgpool
      - linear: 2
"""


@pytest.mark.parametrize(("dtype", "dynamic"), [("float32", False), ("float16", True)])
def test_names_sharing_formulas_and_labels_come_back(dtype, dynamic, tmp_path, imported):
    network = load_text(SPEC)
    model, path = responsive(network), tmp_path / "model.onnx"
    archspec.export_onnx(network, path, weights=model, dtype=dtype, dynamic=dynamic)
    back, inputs = (
        imported(path, input=[4, 8, 6]),
        random_inputs(load_text(SPEC, input=[4, 11, 13])),
    )
    assert_close(
        outputs_of(back, inputs), outputs_of(model, inputs), 1e-4 if dtype == "float32" else 1e-2
    )
    trains = [{k: x.requires_grad for k, x in each.named_parameters()} for each in (back, model)]
    assert trains[0] == trains[1]
    assert archspec.load(tmp_path / "new.yaml").processing.labels == ("a", "b")


def test_a_file_whose_nodes_were_edited_is_read_from_them(tmp_path, imported, assert_equals_file):
    network = load_text("{input: [8, 6, 5], layers: [conv: {out: 2, kernel: 1}, relu]}")
    model = onnx.load(path := archspec.export_onnx(network, tmp_path / "model.onnx"))
    model.graph.node[-1].op_type = "Tanh"
    onnx.save(model, path)
    assert_equals_file(imported(path), path)
