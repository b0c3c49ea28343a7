"""The files that PyTorch's two exporters write."""

import onnx
import pytest
import torch
import torchvision
from import_cases import Net, assert_equals_module
from torch import nn

import archspec
from archspec.diagnostics.errors import ArchspecError
from archspec.importers.onnx.onnx_source import OnnxSource
from archspec.importers.onnx.operators import table
from archspec.importers.rules import elementwise

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]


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
        lambda m, x: x + m.gamma * m.conv(nn.functional.hardsigmoid(x)),
        gamma=torch.full((4, 1, 1), 1e-6),
        conv=nn.Conv2d(4, 4, 1),
    )
    monkeypatch.setitem(table.RULES, "HardSigmoid", lambda x, **_: elementwise.clamp(x, 0, 1))
    with pytest.raises(ArchspecError, match=r"differs from its source at `.*conv`"):
        archspec.import_model(exported(source, tmp_path), tmp_path / "new.yaml")
