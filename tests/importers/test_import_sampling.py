"""Sources that read a map at computed positions."""

import pytest
import torch
from import_cases import Net, assert_equals_module, built_from, keywords
from onnx import TensorProto, helper, numpy_helper
from support import assert_close, outputs_of
from torch import nn
from torch.nn import functional as F
from torchvision.ops import DeformConv2d

import archspec
from archspec.backends.onnx.runtime import open_session

pytestmark = pytest.mark.filterwarnings("ignore")


def warped(m, x):
    grid = m.flow(x).permute(0, 2, 3, 1)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=True)


@pytest.mark.parametrize("opset", [None, 16, 20])
def test_a_warp(opset, tmp_path):
    source = module = Net(warped, flow=nn.Conv2d(4, 2, 3)).eval()
    if opset:
        source = tmp_path / "model.onnx"
        example = (torch.zeros(1, 4, 6, 10),)
        torch.onnx.export(module, example, source, dynamo=False, opset_version=opset)
    network = archspec.import_model(source, tmp_path / "new.yaml", input=(4, 6, 10))
    assert keywords(network) == "conv grid_sample"
    assert_equals_module(tmp_path / "new.yaml", module, (4, 6, 10) if opset else (4, 9, 5))


def test_a_spatial_transformer(tmp_path):
    def transformed(m, x):
        theta = m.locate(x.flatten(1)).view(-1, 2, 3)
        return F.grid_sample(x, F.affine_grid(theta, x.size()))

    source = Net(transformed, locate=nn.Linear(240, 6))
    archspec.import_model(source, tmp_path / "new.yaml", input=(4, 6, 10))
    assert_equals_module(tmp_path / "new.yaml", source, (4, 6, 10))


@pytest.mark.parametrize("masked", [False, True])
def test_a_deformable_conv(masked, tmp_path):
    def deformed(m, x):
        return m.conv(x, m.offsets(x), m.mask(x).sigmoid() if masked else None)

    window = {"kernel_size": 3, "stride": (2, 1), "padding": (1, 0)}
    source = Net(
        deformed,
        offsets=nn.Conv2d(4, 36, **window),
        mask=nn.Conv2d(4, 18, **window) if masked else None,
        conv=DeformConv2d(4, 6, groups=2, bias=masked, **window),
    )
    network = archspec.import_model(source, tmp_path / "new.yaml", input=(4, 6, 10))
    assert keywords(network) == ("conv conv sigmoid" if masked else "conv") + " deform_conv"
    assert network.params == sum(each.numel() for each in source.parameters())
    assert_equals_module(tmp_path / "new.yaml", source, (4, 9, 5))


def test_heads_that_are_folded_into_the_batch(tmp_path):
    def by_head(m, x):
        grid = m.flow(x).unflatten(1, (2, 2)).flatten(0, 1).permute(0, 2, 3, 1)
        heads = F.grid_sample(x.unflatten(1, (2, 2)).flatten(0, 1), grid, align_corners=False)
        return heads.reshape(x.shape)

    source = Net(by_head, flow=nn.Conv2d(4, 4, 1))
    archspec.import_model(source, tmp_path / "new.yaml", input=(4, 6, 10))
    assert_equals_module(tmp_path / "new.yaml", source, (4, 9, 5))


def test_onnxs_deformable_conv(tmp_path):
    """ONNX's operator has torchvision's layout, so that is the reference."""
    module = DeformConv2d(2, 3, 3, padding=1)
    stored = [numpy_helper.from_array(x.numpy(), key) for key, x in module.state_dict().items()]
    ports = {"x": 2, "offsets": 18, "y": 3}
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", channels, 5, 6])
        for name, channels in ports.items()
    )
    node = helper.make_node("DeformConv", ["x", "weight", "offsets", "bias"], ["y"], pads=[1] * 4)
    graph = helper.make_graph([node], "deformed", inputs, [output], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    try:
        open_session(tmp_path / "model.onnx")
    except Exception:
        pytest.skip("this ONNX Runtime lacks DeformConv, so an import can't be checked")
    archspec.import_model(tmp_path / "model.onnx", tmp_path / "new.yaml")
    given = [torch.randn(2, 2, 5, 6), torch.randn(2, 18, 5, 6)]
    assert_close(outputs_of(built_from(tmp_path / "new.yaml"), given), outputs_of(module, given))
