"""`hf://`, against a Hub of our own on localhost."""

import io
import json

import pytest
import safetensors.torch
import torch
from huggingface_hub import constants
from local_hub import serving

import archspec
from archspec.ir.preprocess import Preprocess
from archspec.models.opening import open_model

SPEC = {"input": [3, 4, 4], "layers": [{"conv": {"out": 2, "kernel": 1}}, {"linear": 2}]}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    yield from serving(tmp_path, monkeypatch)


def drawn():
    return dict(archspec.build(SPEC).state_dict())


def pickled(state):
    torch.save(state, file := io.BytesIO())
    return file.getvalue()


def assert_loads(address, state):
    loaded = archspec.build(SPEC, weights=address).state_dict()
    torch.testing.assert_close(dict(loaded), state, rtol=0, atol=0)


@pytest.mark.parametrize("by_choice", [True, False])
def test_offline_with_only_the_pickle_cached(by_choice, hub, monkeypatch):
    hub.files["me/old", "main"] = {"pytorch_model.bin": pickled(state := drawn())}
    assert_loads("hf://me/old/pytorch_model.bin", state)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True) if by_choice else hub.stop()
    assert_loads("hf://me/old", state)
    with pytest.raises(archspec.WeightsError, match="can't be reached, and the cache has no"):
        archspec.build(SPEC, weights="hf://me/other")


def test_revisions(hub):
    states = {revision: drawn() for revision in ("main", "v2", "refs/pr/1")}
    for revision, state in states.items():
        data = safetensors.torch.save(state)
        hub.files["me/net", revision] = {"model.safetensors": data, "a/b.safetensors": data}
    for revision, state in states.items():
        assert_loads(f"hf://me/net@{revision}", state)
        assert_loads(f"hf://me/net@{revision}/a/b.safetensors", state)


@pytest.mark.parametrize(
    ("index", "save"),
    [("model.safetensors", safetensors.torch.save), ("pytorch_model.bin", pickled)],
)
def test_shards(index, save, hub):
    state = drawn()
    files = {f"part-{key}": save({key: value}) for key, value in state.items()}
    listed = {"weight_map": {key: f"part-{key}" for key in state}}
    hub.files["me/big", "main"] = files | {f"{index}.index.json": json.dumps(listed).encode()}
    assert_loads("hf://me/big", state)


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("me/gated", "is gated"),
        ("me/absent", "doesn't exist"),
        ("me/empty@v9", "has no revision `v9`"),
        ("me/empty", "has no model.safetensors"),
        ("me/empty/w.pt", "has no file `w.pt`"),
        ("me", "must read"),
    ],
)
def test_each_refusal_has_its_own_message(address, words, hub):
    hub.files["me/empty", "main"] = {}
    with pytest.raises(archspec.WeightsError, match=words):
        archspec.build(SPEC, weights=f"hf://{address}")
    with pytest.raises(archspec.WeightsError, match=words):
        archspec.load(f"hf://{address}")


@pytest.mark.parametrize("name", ["model.safetensors", "other.safetensors"])
def test_a_folder_in_a_repository(name, hub, monkeypatch):
    root, inner = (safetensors.torch.save(state := drawn()) for _ in range(2))
    hub.files["me/two", "main"] = {"model.safetensors": root, f"sub/{name}": inner}
    assert_loads("hf://me/two/sub", state)
    if name == "model.safetensors":
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert_loads("hf://me/two/sub", state)


def test_a_saved_model_on_the_hub(hub, tmp_path):
    path = archspec.save(model := archspec.build(SPEC), tmp_path / "run.safetensors")
    hub.files["me/run", "main"] = {"run.safetensors": path.read_bytes(), "README.md": b""}
    for address in "hf://me/run", "hf://me/run/run.safetensors":
        assert torch.equal(archspec.build(address).conv1.weight, model.conv1.weight)


def test_labels_and_preprocessing_come_along(hub):
    processor = {"size": {"shortest_edge": 5}, "crop_size": 4, "do_center_crop": True}
    processor |= {"resample": 3, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    hub.files["me/net", "main"] = {
        "model.safetensors": safetensors.torch.save(drawn()),
        "config.json": json.dumps({"id2label": {"1": "dog", "0": "cat"}}).encode(),
        "preprocessor_config.json": json.dumps(processor).encode(),
    }
    preprocess, labels, _ = open_model(SPEC, weights="hf://me/net").network.processing
    assert labels == ("cat", "dog")
    wanted = {"mean": (0.5,) * 3, "std": (0.25,) * 3, "interpolation": "bicubic"}
    assert preprocess == Preprocess(resize=5, crop=4, **wanted)

    normalising = SPEC | {"layers": [{"normalize": {"mean": 0.5, "std": 0.25}}, *SPEC["layers"]]}
    preprocess, *_ = open_model(normalising, weights="hf://me/net").network.processing
    assert (preprocess.resize, preprocess.mean, preprocess.std) == (5, 0, 1)
