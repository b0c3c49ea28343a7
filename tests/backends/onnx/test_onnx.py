"""What an exported file holds."""

import tracemalloc

import onnx
import pytest
import torch
from support import assert_close, assert_onnx_agrees, load_text, random_inputs, responsive, run_onnx

import archspec
from archspec.backends.onnx import export
from archspec.verify.compare import outputs_of
from archspec.weights.tensors import untrained

SPEC = """
input: [3, 9, 9]
layers:
  - conv: {name: stem, out: 4, kernel: 3, norm: batchnorm, act: relu}
  - dropout
  - group: {name: output, layers: [medianpool: {kernel: 3, stride: 2}, silu]}
  - linear: {name: fc, out: 2}
"""


def test_the_file_is_readable_folded_and_holds_no_local_path(tmp_path):
    (spec := tmp_path / "secret_folder_name.d" / "net.yaml").parent.mkdir()
    spec.write_text(SPEC)
    path = archspec.export_onnx(spec, spec.with_suffix(".onnx"))
    graph = onnx.load(path).graph
    assert {"stem", "stem_act", "output.medianpool1", "fc"} <= {node.name for node in graph.node}
    assert not {"BatchNormalization", "Dropout"} & {node.op_type for node in graph.node}
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    shaped = {value.name for value in (*graph.value_info, *graph.output)}
    assert {value for node in graph.node for value in node.output} == shaped
    assert b"secret" not in path.read_bytes()
    assert sorted(file.name for file in spec.parent.iterdir()) == ["net.onnx", "net.yaml"]


def test_untrained_weights_follow_the_seed(tmp_path):
    files = [
        archspec.export_onnx(load_text(SPEC), tmp_path / f"{index}.onnx", seed=seed).read_bytes()
        for index, seed in enumerate([1, 1, 2])
    ]
    assert files[0] == files[1] != files[2]


def test_weights_beyond_protobufs_limit_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "SINGLE_FILE_BYTES", 500)
    network = load_text(SPEC)
    model, inputs = responsive(network), random_inputs(network)
    archspec.export_onnx(network, tmp_path / "a/big.onnx", weights=model)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert sorted(file.name for file in moved.iterdir()) == ["big.onnx", "big.onnx.data"]
    assert_close(run_onnx(moved / "big.onnx", inputs), outputs_of(model, inputs))


@pytest.mark.parametrize(
    "text",
    [
        "layers: [identity]",
        "layers: [relu: {name: output}, tanh]",
        "outputs: [a, b, input]\nlayers: [relu: {name: a}, dropout: {name: b}]",
        "layers: [affine: {add: -5}, pad: 1, maxpool: {kernel: 3, stride: 1}]",
        "layers: [pad: 1, avgpool: {kernel: 3, stride: 1, padding: 1, count_pad: false}]",
        "layers: [pad: 1, avgpool: {kernel: 3, stride: 1}]",
    ],
)
def test_awkward_graphs(text, tmp_path):
    network = load_text(f"input: [2, 6, 6]\n{text}")
    assert_onnx_agrees(network, responsive(network), tmp_path / "model.onnx")


@pytest.mark.parametrize("layers", ["flatten, batchnorm", "reshape: [2, 36]"])
def test_free_axes_are_refused_naming_the_layer(layers, tmp_path):
    network = load_text(f"input: [2, 6, 6]\nlayers: [{layers}]")
    with pytest.raises(archspec.SpecError) as caught:
        archspec.export_onnx(network, tmp_path / "model.onnx", dynamic=True)
    assert caught.value.diagnostics[0].layer == network.layers[-1].name
    assert not list(tmp_path.iterdir())


def test_a_module_in_training_mode_exports_as_in_eval_and_stays_as_it_was(tmp_path):
    network = load_text(SPEC)
    model, inputs = responsive(network).train(), random_inputs(network)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    archspec.export_onnx(network, tmp_path / "model.onnx", weights=model)
    assert model.training
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    assert_close(run_onnx(tmp_path / "model.onnx", inputs), outputs_of(model.eval(), inputs))


def test_an_input_that_is_an_output_takes_no_other_outputs_name(tmp_path):
    network = load_text(
        "{inputs: {x: [3]}, outputs: [x, x_output], layers: [relu: {name: x_output}]}"
    )
    path = archspec.export_onnx(network, tmp_path / "net.onnx", weights=archspec.build(network))
    assert [output.name for output in onnx.load(path).graph.output] == ["x_output2", "x_output"]


def test_a_large_untrained_layer_is_written_in_little_memory(tmp_path):
    network = load_text("{input: [4096], layers: [linear: 4096]}")
    tracemalloc.start()
    path = archspec.export_onnx(network, tmp_path / "large.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 2
    (weight, _) = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    assert (weight == untrained(network.graph, 0)["linear1.weight"].read()).all()
