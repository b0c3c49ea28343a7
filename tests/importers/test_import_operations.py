"""Each way of writing a layer comes out exact and readable, from PyTorch and both exporters."""

import pytest
import torch
from import_cases import CASES, assert_equals_module, keywords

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
