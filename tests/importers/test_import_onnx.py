"""Importing ONNX files: our own, other producers' forms, and files that are wrong."""

import numpy as np
import onnx
import pytest
import torch
import torchvision
from import_cases import Net, assert_equals_module, keywords
from onnx import TensorProto, helper, numpy_helper
from support import assert_close, lively, load_text, outputs_of, run_onnx
from torch import nn

import archspec
from archspec.diagnostics.errors import ArchspecError
from archspec.importers.onnx import op_types
from archspec.importers.onnx.source import OnnxSource
from archspec.importers.rules import elementwise
from archspec.ops.activation import Tanh
from archspec.ops.registry import BUILT_IN

pytestmark = pytest.mark.filterwarnings("ignore")

EVERY_LAYER = """
    input: [4, 21, 18]
    round: floor
    layers:
      - normalize: {mean: [0.1, 0.2, 0.3, 0.4], std: 2}
      - affine: {mul: 2, add: 1}
      - conv: {name: stem, out: 8, kernel: 3, stride: 2, padding: same, act: prelu}
      - parallel:
          - [conv: {out: 8, kernel: 3, padding: 1, pad_mode: circular}, relu, batchnorm]
          - [groupnorm: 2, gelu, lrn: 4, lrn: 3]
          - [instancenorm: {affine: true}, mish, layer_scale, layer_bias]
          - [layernorm, gelu: {approximate: tanh}, l2norm, channel_shuffle: 2]
          - [medianpool: {kernel: 2, stride: 1, padding: same}, hardswish, elu]
          - [maxpool: {kernel: 3, stride: 2, round: ceil}, silu, upsample: {like: stem}]
          - [avgpool: {kernel: 3, stride: 2, padding: same}, upsample: {like: stem, mode: linear}]
          - [avgpool: {kernel: 3, padding: 1, round: ceil}, upsample: {like: stem, mode: bicubic}]
          - [adaptive_avgpool: 4, adaptive_maxpool: 3, tanh, upsample: {like: stem}]
          - [conv_transpose: {out: 4, kernel: 3, stride: 2, padding: same}, crop: {like: stem}]
          - [pixel_shuffle: 2, leaky_relu, pixel_unshuffle: 2, softmax, slice: {end: 3}]
          - [pad: {padding: 1, channels: [1, 0]}, maxpool: {kernel: 3, stride: 1}]
          - [softplus, pow: 0.5, exp, clamp: {max: 4}, reduce: max]
          - [relu6, hardsigmoid, log_softmax, abs, identity]
      - conv: {name: a, out: 6, kernel: 1}
      - se: {name: b, ratio: 2}
      - add: {name: c, from: [a, b, a]}
      - sigmoid: {name: d}
      - sub: [a, c]
      - mul: [prev, d]
      - affine: {name: e, from: d, add: 1}
      - div: [mul1, e]
      - maximum: [prev, b]
      - parallel: [[global_avgpool], [global_maxpool]]
      - reshape: [3, 4]
      - permute: [1, 0]
      - flatten
      - linear: 5
"""


def test_the_round_trip_covers_every_layer():
    lacking = BUILT_IN.keys() - {*keywords(load_text(EVERY_LAYER)).split()}
    assert all(BUILT_IN[keyword].training_only for keyword in lacking)


@pytest.mark.parametrize(("opset", "dynamic"), [(13, False), (13, True), (18, False), (21, True)])
def test_our_own_files_come_back_as_their_layers(opset, dynamic, tmp_path):
    network = load_text(EVERY_LAYER)
    model, path = lively(network), tmp_path / "model.onnx"
    archspec.export_onnx(network, path, weights=model, opset=opset, dynamic=dynamic)
    back = archspec.import_model(path, tmp_path / "new.yaml", input=[4, 21, 18])
    assert_equals_module(tmp_path / "new.yaml", model, (4, 21, 18))
    assert back.graph.weights.keys() == network.graph.weights.keys()
    assert back.params == network.params


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_network_keeps_its_module_names_with_external_data(dynamo, tmp_path):
    source, path = torchvision.models.resnet18(num_classes=7).eval(), tmp_path / "in/model.onnx"
    path.parent.mkdir()
    torch.onnx.export(source, (torch.zeros(2, 3, 32, 32),), path, dynamo=dynamo, verbose=False)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    network = archspec.import_model(path, tmp_path / "new.yaml")
    assert_equals_module(tmp_path / "new.yaml", source, (3, 32, 32))
    assert {"conv1", "layer2.0.conv1", "layer4.1.conv2", "fc"} <= {x.name for x in network.layers}
    (path.parent / "weights.bin").unlink()
    with pytest.raises(ArchspecError, match=r"weights\.bin"):
        archspec.import_model(path, tmp_path / "other.yaml")


def exported(source, folder, shape=(4, 8, 8), **options):
    path, x = folder / "model.onnx", torch.zeros(1, *shape, dtype=options.pop("dtype", None))
    torch.onnx.export(source.eval(), (x,), path, **{"dynamo": False} | options)
    return path


@pytest.mark.parametrize("dynamo", [False, True])
def test_only_what_the_source_shares_is_shared(dynamo, tmp_path):
    source = Net(
        lambda m, x: m.conv(m.b(m.conv(m.a(x)).relu())),
        conv=nn.Conv2d(4, 4, 1),
        a=nn.BatchNorm2d(4),
        b=nn.BatchNorm2d(4),
    )
    network = archspec.import_model(
        exported(source, tmp_path, dynamo=dynamo), tmp_path / "new.yaml"
    )
    assert network.params == sum(each.numel() for each in source.parameters())


def test_two_calls_of_a_tower_are_two_scopes(tmp_path):
    tower = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU(), nn.Conv2d(4, 4, 1))
    path = exported(Net(lambda m, x: m.tower(m.tower(x)), tower=tower), tmp_path, dynamo=True)
    layers = OnnxSource(path, None, "model").capture().graph.layers
    assert [node.scope.path for node in layers] == ["tower"] * 3 + ["tower_1"] * 3


def test_a_float16_file(tmp_path):
    source = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Hardswish()).half()
    archspec.import_model(exported(source, tmp_path, dtype=torch.half), tmp_path / "new.yaml")
    assert_equals_module(tmp_path / "new.yaml", source.float(), (4, 8, 8))


def test_a_fault_behind_a_tiny_scale_is_caught(tmp_path, monkeypatch):
    source = Net(
        lambda m, x: x + m.gamma * m.conv(x.relu()),
        gamma=torch.full((4, 1, 1), 1e-6),
        conv=nn.Conv2d(4, 4, 1),
    )
    monkeypatch.setitem(op_types.RULES, "Relu", lambda x: elementwise.apply(Tanh(), x))
    with pytest.raises(ArchspecError, match=r"differs from its source at `.*conv`"):
        archspec.import_model(exported(source, tmp_path), tmp_path / "new.yaml")


def one_node(folder, kind, *constants, opset=18, shape=("n", 8, 6, 5), **attributes):
    names = [f"c{index}" if each is not None else "" for index, each in enumerate(constants)]
    arrays = [numpy_helper.from_array(a, n) for a, n in zip(constants, names, strict=True) if n]
    graph = helper.make_graph(
        [helper.make_node(kind, ["x", *names], ["y"], "only", **attributes)],
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * 4)],
        arrays,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


FILTERS = np.random.default_rng(0).standard_normal((8, 8, 2, 3), np.float32)
DOUBLE = np.float32([1, 1, 2, 2])


@pytest.mark.parametrize(
    ("kind", "constants", "attributes"),
    [
        ("Conv", [FILTERS], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("Conv", [FILTERS], {"auto_pad": "SAME_LOWER"}),
        ("ConvTranspose", [FILTERS], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("AveragePool", [], {"kernel_shape": [3, 2], "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("DepthToSpace", [], {"blocksize": 2}),
        ("HardSigmoid", [], {}),
        ("LpNormalization", [], {"axis": 2}),
        ("Resize", [None, DOUBLE], {}),
        ("Slice", [np.int64([v]) for v in (-1, -99, 3, -1)], {}),
        ("Clip", [], {"opset": 9, "min": -1.0, "max": 0.5}),
        ("Pad", [], {"opset": 9, "pads": [0, 0, 1, 0, 0, 0, 2, 1], "mode": "edge"}),
        ("Softmax", [], {"opset": 11}),
        ("Upsample", [DOUBLE], {"opset": 9}),
    ],
)
def test_forms_that_other_producers_write(kind, constants, attributes, tmp_path):
    path = one_node(tmp_path, kind, *constants, **attributes)
    network = archspec.import_model(path, tmp_path / "new.yaml")
    built = archspec.build(
        network, weights=tmp_path / "new.safetensors" if network.params else None
    )
    x = torch.randn(4, 8, 6, 5, generator=torch.Generator().manual_seed(0))
    assert_close(outputs_of(built.eval(), [x]), run_onnx(path, [x]))


def test_an_unsupported_node_is_named(tmp_path):
    with pytest.raises(ArchspecError, match="`CumSum` at node `only` can't be imported"):
        archspec.import_model(one_node(tmp_path, "CumSum", np.array(2)), tmp_path / "new.yaml")


def test_the_input_is_asked_for_where_it_is_free_and_checked_where_it_is_not(tmp_path):
    path = one_node(tmp_path, "Relu", shape=("n", 3, "h", "w"))
    with pytest.raises(ArchspecError, match="--input"):
        archspec.import_model(path, tmp_path / "new.yaml")
    with pytest.raises(ArchspecError, match=r"is 3×\?×\?, not 1×9×9"):
        archspec.import_model(path, tmp_path / "new.yaml", input="1x9x9")


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_file(kept, tmp_path):
    path = one_node(tmp_path, "Conv", FILTERS)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(ArchspecError, match="isn't an ONNX model"):
        archspec.import_model(path, tmp_path / "new.yaml")
