"""Importing `hf://` addresses, against a Hub of our own on localhost."""

import io
import json
import threading

import pytest
import safetensors.torch
import torch
from local_hub import serving
from support import assert_close

import archspec
from archspec.importers.torch.factories import opened

transformers = pytest.importorskip("transformers")
timm = pytest.importorskip("timm")

pytestmark = pytest.mark.slow


@pytest.fixture
def hub(tmp_path, monkeypatch):
    yield from serving(tmp_path, monkeypatch)


def resnet(**settings):
    sizes = {"depths": [1], "hidden_sizes": [8], "embedding_size": 4, "layer_type": "basic"}
    config = transformers.ResNetConfig(**sizes, **settings)
    config.architectures = ["ResNetForImageClassification"]
    return transformers.ResNetForImageClassification(config).eval()


def files_of(model, folder="", **processor):
    files = {
        "config.json": model.config.to_json_string().encode(),
        "model.safetensors": safetensors.torch.save(model.state_dict()),
    }
    if processor:
        files["preprocessor_config.json"] = json.dumps(processor).encode()
    return {folder + name: content for name, content in files.items()}


def test_a_folder_gives_its_own_model_and_preprocessing(hub, tmp_path):
    inner = resnet(id2label={0: "a", 1: "b", 2: "c"})
    processor = {"feature_extractor_type": "DeiTFeatureExtractor", "size": 40, "crop_size": 32}
    hub.files["me/two", "main"] = files_of(resnet()) | files_of(inner, "sub/", **processor)
    network = archspec.import_model("hf://me/two/sub", spec := tmp_path / "new.yaml")
    model, x = archspec.build(spec, weights=tmp_path / "new.safetensors"), torch.randn(2, 3, 32, 32)
    assert_close([model.eval()(x)], [inner(x).logits])
    preprocess, labels, task = network.processing
    assert (preprocess.resize, labels, task) == ((40, 40), ("a", "b", "c"), "classify")


def test_a_folder_with_a_model_of_timm(hub):
    model = timm.create_model("test_resnet", num_classes=3)
    config = {"architecture": "test_resnet", "num_classes": 3, "label_names": {"2": "c", "0": "a"}}
    hub.files["me/two", "main"] = {
        "sub/config.json": json.dumps(config | {"pretrained_cfg": model.pretrained_cfg}).encode(),
        "sub/model.safetensors": safetensors.torch.save(model.state_dict()),
    }
    found = opened("hf://me/two/sub")
    assert torch.equal(found.module.fc.weight, model.fc.weight)
    assert found.processing[1:] == (("a", "1", "c"), "classify")


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("me/gated", "is gated"),
        ("me/absent", "doesn't exist"),
        ("me/net@v9", "has no revision `v9`"),
        ("me/net/typo", "has no `typo/config.json`"),
        ("me/net/broken", "isn't JSON"),
        ("me/net/other", "neither transformers' nor timm's"),
        ("me/net/../x", "must read"),
    ],
)
def test_each_refusal_has_its_own_message(address, words, hub, tmp_path):
    odd = {"broken/config.json": b"{", "other/config.json": b"[]"}
    hub.files["me/net", "main"] = files_of(resnet()) | odd
    with pytest.raises(archspec.ArchspecError, match=words):
        archspec.import_model(f"hf://{address}", tmp_path / "new.yaml")


def test_pickled_weights_start_no_conversion(hub, monkeypatch):
    conversions, model = [], resnet()
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(
        "transformers.modeling_utils.auto_conversion", lambda *given, **_: conversions.append(given)
    )
    torch.save(model.state_dict(), pickled := io.BytesIO())
    files = files_of(model) | {"pytorch_model.bin": pickled.getvalue()}
    del files["model.safetensors"]
    hub.files["me/old", "main"] = files
    found = opened("hf://me/old")
    for thread in threading.enumerate():
        if "conversion" in thread.name:
            thread.join()
    torch.testing.assert_close(found.module.state_dict(), model.state_dict())
    assert not conversions
    assert all(path.startswith("/me/old/resolve/") for path in hub.requests)


@pytest.mark.parametrize(
    "processor",
    [
        {"image_processor_type": "MobileViTImageProcessor"},
        {"image_processor_type": "Own", "auto_map": {"AutoImageProcessor": "own.Own"}},
        {"image_processor_type": "ViTImageProcessor", "size": 10**9},
        {},
    ],
)
def test_preprocessing_that_cant_be_confirmed_is_said_to_be_unknown(processor, hub):
    hub.files["me/net", "main"] = files_of(resnet(), **processor)
    found = opened("hf://me/net", pretrained=False)
    assert found.processing.preprocess is None
    assert "is unknown" in found.notes[0]
    assert not any(path.endswith(".py") for path in hub.requests)


def test_a_processor_fetches_no_other_repository(hub):
    processor = {"image_processor_type": "OneFormerImageProcessor", "size": {"shortest_edge": 64}}
    processor |= {"repo_path": "them/data", "class_info_file": "classes.json"}
    hub.files["me/net", "main"] = files_of(resnet(), **processor)
    opened("hf://me/net", pretrained=False)
    assert all(path.startswith("/me/net/") for path in hub.requests)


def test_a_picture_that_the_library_keeps_whole_is_not_cropped(hub):
    model = resnet()
    model.config.architectures = ["ResNetModel"]
    processor = {"image_processor_type": "DetrImageProcessor", "size": 64, "max_size": 96}
    hub.files["me/net", "main"] = files_of(model, **processor)
    preprocess = opened("hf://me/net", pretrained=False).processing.preprocess
    assert all(cut.resized == cut.size for cut in preprocess.cuts((300, 500)))


def test_a_processor_without_a_name_is_the_models_usual_one(hub):
    hub.files["me/net", "main"] = files_of(resnet(), size=28)
    preprocess = opened("hf://me/net", pretrained=False).processing.preprocess
    assert (preprocess.resize, preprocess.crop) == (32, 28)
