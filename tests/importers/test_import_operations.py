"""Each way of writing a layer comes out exact and readable, from PyTorch and both exporters."""

import pytest
import torch
from import_cases import CASES, Net, assert_equals_module, keywords

import archspec

pytestmark = pytest.mark.filterwarnings("ignore")


def check(source, case, folder):
    network = archspec.import_model(source, folder / "new.yaml", input=case.shape)
    assert_equals_module(folder / "new.yaml", case.module, case.shape)
    if case.portable or source is case.module:
        assert keywords(network) == case.layers


@pytest.mark.parametrize("name", CASES)
def test_from_a_module(name, tmp_path):
    check(CASES[name].module, CASES[name], tmp_path)


@pytest.mark.parametrize(
    ("turns", "axes", "layers"),
    [
        (0, (2, 3), "tanh"),
        (1, (2, 3), "tanh flip permute"),
        (2, (2, 3), "tanh flip flip"),
        (3, (-2, -1), "tanh flip permute"),
        (-3, (3, 2), "tanh flip permute"),
        (5, (1, 3), "tanh flip rearrange"),
    ],
)
def test_quarter_turns_hold_at_other_sizes(turns, axes, layers, tmp_path):
    source = Net(lambda _, x: torch.rot90(x.tanh(), k=turns, dims=axes))
    network = archspec.import_model(source, tmp_path / "new.yaml", input=(4, 6, 10))
    assert keywords(network) == layers
    for shape in (4, 6, 10), (4, 9, 5):
        assert_equals_module(tmp_path / "new.yaml", source, shape)


def test_a_filter_can_be_turned(tmp_path):
    def both_ways(m, x):
        return torch.conv2d(x, m.filters) + torch.conv2d(x, m.filters.rot90(1, (2, 3))).relu()

    source = Net(both_ways, filters=torch.randn(4, 4, 3, 3))
    archspec.import_model(source, tmp_path / "new.yaml", input=(4, 6, 10))
    assert_equals_module(tmp_path / "new.yaml", source, (4, 6, 10))


@pytest.mark.slow
@pytest.mark.parametrize(("opset", "free_batch"), [(13, False), (18, True)])
@pytest.mark.parametrize("name", CASES)
def test_from_the_torchscript_exporter(name, opset, free_batch, tmp_path):
    case, path = CASES[name], tmp_path / "model.onnx"
    torch.onnx.export(
        case.module.eval(),
        (torch.zeros(1, *case.shape),),
        path,
        dynamo=False,
        opset_version=opset,
        input_names=["x"],
        dynamic_axes={"x": {0: "batch"}} if free_batch else None,
    )
    check(path, case, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("free_batch", [False, True], ids=["fixed batch", "free batch"])
@pytest.mark.parametrize("name", CASES)
def test_from_the_dynamo_exporter(name, free_batch, tmp_path):
    case, path = CASES[name], tmp_path / "model.onnx"
    batch = 2 if free_batch else 1  # The exporter takes a size of 1 to be fixed.
    torch.onnx.export(
        case.module.eval(),
        (torch.zeros(batch, *case.shape),),
        path,
        dynamo=True,
        verbose=False,
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},) if free_batch else None,
    )
    check(path, case, tmp_path)
