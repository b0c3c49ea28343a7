"""What a run says of itself goes wherever its weights go, and no further."""

import json

import onnx
import pytest

import archspec
from archspec.data.splits import SplitRecord
from archspec.frontend.draft import Options
from archspec.models.opening import open_model
from archspec.weights.saving import save_model
from archspec.weights.tensors import untrained

SPEC = "{params: {classes: 2}, input: [1, 4, 4], layers: [linear: 4, linear: $classes]}"
SPLIT = SplitRecord(trained=frozenset([bytes(8)])).to_json()
RUN = {"split": SPLIT, "score": 0.75}


@pytest.fixture(autouse=True)
def _saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = archspec.load(SPEC)
    record = network.record._replace(training=RUN)
    save_model(tmp_path / "m.safetensors", record, network.graph, untrained(network.graph, 0))


def training_of(*args, **options):
    return open_model(*args, **options).network.record.training


def test_it_comes_with_the_weights():
    assert training_of("m.safetensors") == training_of(SPEC, weights="m.safetensors") == RUN


def test_it_survives_build_save_convert_and_export():
    archspec.save(archspec.build("m.safetensors"), "again.safetensors")
    archspec.convert("again.safetensors", "fused.yaml", to="fused")
    exported = onnx.load(archspec.export_onnx("fused.safetensors", "m.onnx"))
    entries = {entry.key: entry.value for entry in exported.metadata_props}
    assert json.loads(entries["archspec.training"]) == RUN


def test_other_weights_do_not_get_it():
    assert training_of("m.safetensors", weights=archspec.build(SPEC)) is None


def test_a_fresh_head_keeps_the_split_and_loses_the_score():
    assert training_of("m.safetensors", Options({"classes": 3}), partial=True) == {"split": SPLIT}


def test_weights_changed_in_python_lose_the_score_and_may_have_seen_anything():
    module = archspec.build("m.safetensors")
    module.linear1.weight.data += 1
    assert training_of(SPEC, weights=module) == {"split": SPLIT | {"complete": False}}
