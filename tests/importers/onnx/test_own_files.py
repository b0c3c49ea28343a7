"""Every operator comes back from our own ONNX file as itself."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from operator_cases import ROWS, spec_for
from support import assert_close, load_text, outputs_of, random_inputs, responsive

import archspec
from archspec.importers.onnx.onnx_source import OnnxSource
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


RELEASED = Path(__file__).parents[2] / "released"
EDITABLE = """
    input: [8, 6, 5]
    layers:
      - conv: {out: 8, kernel: 3, padding: 1}
      - leaky_relu: 0.1
      - clamp: {min: -50, max: 50}
"""


def node_of(model, kind):
    return next(node for node in model.graph.node if node.op_type == kind)


def scale_tensor(model, name, factor):
    tensor = next(each for each in model.graph.initializer if each.name == name)
    array = onnx.numpy_helper.to_array(tensor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(array * factor, array.dtype), name))


def change_type(model):
    node_of(model, "LeakyRelu").op_type = "Elu"


def change_attribute(model):
    node_of(model, "LeakyRelu").attribute[0].f = 0.5


def change_constant(model):
    """No input of the import's own comparison comes near this limit."""
    scale_tensor(model, node_of(model, "Clip").input[2], 0.5)


def change_weight(model):
    scale_tensor(model, node_of(model, "Conv").input[1], 2)


def drop_digest(model):
    """Makes the list as release 0.2.0 wrote it."""
    entry = next(each for each in model.metadata_props if each.key == "archspec.layers")
    entry.value = entry.value.replace('"digest"', '"nodes"')


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("edit", [change_type, change_attribute, change_constant, change_weight])
def test_an_edited_file_imports_as_it_now_is(edit, is_old, tmp_path, imported, assert_equals_file):
    model = onnx.load(path := archspec.export_onnx(load_text(EDITABLE), tmp_path / "model.onnx"))
    if is_old:
        drop_digest(model)
    edit(model)
    onnx.save(model, path)
    assert_equals_file(imported(path), path, 100 * torch.randn(4, 8, 6, 5))
    assert OnnxSource(path, None, "net").capture().is_declared == (edit is change_weight)


@pytest.mark.parametrize("name", ["pictures", "pictures.frames", "sequences"])
def test_the_files_of_0_2_0_are_read_from_their_lists(name):
    source = OnnxSource(RELEASED / "0.2.0" / f"{name}.onnx", None, "net")
    assert source.capture().is_declared
    assert bool(source.processing.preprocess) == name.startswith("pictures")


def test_a_file_of_0_1_0_is_read_from_its_notes_until_it_is_edited(
    tmp_path, imported, assert_equals_file
):
    path = RELEASED / "0.1.0" / "classifier.onnx"
    graph = OnnxSource(path, None, "net").capture().graph
    assert "normalize" in [node.op.keyword for node in graph.layers]
    model = onnx.load(path)
    scale_tensor(model, node_of(model, "Div").input[1], 2)
    onnx.save(model, path := tmp_path / "edited.onnx")
    assert_equals_file(imported(path), path, (2, *graph.inputs[0].shape))


CLASSIFIER = """
    input: [3, 16, 16]
    task: classify
    preprocess: {resize: 20, crop: 16, mean: 0.4, std: 0.25}
    layers: [conv: {name: stem, out: 4, kernel: 3}, global_avgpool, linear: 2]
"""


@pytest.mark.parametrize("bits", [8, 16])
def test_an_edited_front_makes_the_preprocessing_unknown(bits, tmp_path):
    network = load_text(CLASSIFIER.replace("resize:", f"bits: {bits}, resize:"))
    path = archspec.export_onnx(network, tmp_path / "model.onnx", preprocess=True)
    assert archspec.import_model(path, tmp_path / "a.yaml").processing.preprocess.resize == 20
    model = onnx.load(path)
    shift = [x for x in model.graph.node if x.op_type == "Add" and "preprocess" in x.name][-1]
    scale_tensor(model, shift.input[1], 1.05)
    onnx.save(model, path)
    assert archspec.import_model(path, tmp_path / "b.yaml").processing.preprocess is None
    assert "no longer do what the file's metadata says" in (tmp_path / "b.yaml").read_text()


def test_the_task_comes_back_unless_the_network_is_cut(tmp_path):
    path = archspec.export_onnx(load_text(CLASSIFIER), tmp_path / "model.onnx")
    assert archspec.import_model(path, tmp_path / "a.yaml").processing.task == "classify"
    assert archspec.import_model(path, tmp_path / "b.yaml", until="stem").processing.task is None
