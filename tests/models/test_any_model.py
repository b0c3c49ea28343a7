"""Whatever `import` takes stands where a spec does."""

import json

import pytest
import timm
import torch
import torchvision
from support import assert_close, cli, random_inputs, responsive, run_onnx
from torch import nn

import archspec
from archspec.models.opening import open_model
from archspec.verify.compare import outputs_of
from archspec.weights import pretrained

SPEC = "{input: [3, 8, 8], layers: [conv: {out: 4, kernel: 3, act: relu}, linear: 2]}"


def test_an_onnx_file_with_its_weights(tmp_path):
    network = archspec.load(SPEC)
    inputs = random_inputs(network)
    for weights in None, responsive(network):
        path = archspec.export_onnx(network, tmp_path / "model.onnx", weights=weights)
        assert_close(outputs_of(archspec.build(path).eval(), inputs), run_onnx(path, inputs))


def test_a_module_with_its_weights():
    source, x = nn.Sequential(nn.Conv2d(3, 2, 3), nn.Tanh()), torch.randn(2, 3, 8, 8)
    network = archspec.load(source, input=[3, 8, 8])
    assert_close([archspec.build(network)(x)], [source(x)])


def test_a_file_of_another_kind_is_called_by_its_format(tmp_path):
    (tmp_path / "model.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    with pytest.raises(archspec.ArchspecError, match="it is an HDF5 file"):
        archspec.load(tmp_path / "model.h5")


@pytest.mark.slow
def test_commands_need_no_pretrained_weights_to_show_a_librarys_model():
    done = cli("check", "torchvision:squeezenet1_1", "--json", HF_HUB_OFFLINE="1")
    assert json.loads(done.stdout)["params"] == archspec.load("squeezenet1_1").params


def test_timms_preprocessing_and_labels():
    config = timm.get_pretrained_cfg("resnet18.a1_in1k").to_dict()
    preprocess, labels, _ = pretrained.of_timm(config)
    resize, crop, *_ = timm.data.create_transform(
        **timm.data.resolve_data_config(config)
    ).transforms
    assert (preprocess.resize, (preprocess.crop,) * 2) == (resize.size, crop.size)
    assert preprocess.interpolation == resize.interpolation.value
    assert labels[281] == timm.data.ImageNetInfo().index_to_description(281)


def test_torchvisions_preprocessing_and_labels():
    preprocess, labels, _ = pretrained.of_torchvision(
        torchvision.models.ResNet50_Weights.IMAGENET1K_V2
    )
    assert (preprocess.resize, preprocess.crop, labels[281]) == (232, 224, "tabby")


def test_a_backbone_behind_augmentation_brings_its_preprocessing_but_no_labels(tmp_path):
    (tmp_path / "body.yaml").write_text(SPEC)
    path = tmp_path / "body.safetensors"
    archspec.save(archspec.build(SPEC), path, labels="ab", preprocess={"mean": 0.5})
    layers = ["random_flip", {"body": {"name": "b"}}, {"linear": 2}]
    spec = {"use": str(tmp_path / "body.yaml"), "input": [3, 8, 8], "layers": layers}
    preprocess, labels, _ = open_model(spec, weights={"b": path}).network.processing
    assert (preprocess.mean, labels) == (0.5, ())
