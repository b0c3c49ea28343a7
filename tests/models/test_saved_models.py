"""A model is one file, and can stand wherever a spec does."""

import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import assert_close, cli, random_inputs, responsive

import archspec
from archspec.verify.compare import outputs_of

BLOCKS = """\
blocks:
  stage: {params: {act: relu}, layers: [conv: {out: 4, kernel: 3, norm: batchnorm, act: $act}]}
"""
SPEC = """\
# Mine.
use: {blocks}
params:
  act: relu  # The usual one.
  classes: 10
variants: {{smooth: {{act: silu}}}}
input: [3, 8, 8]
layers: [stage: {{act: $act}}, linear: $classes]
"""
OPTIONS = {"params": {"classes": 2}, "variant": "smooth", "input": [1, 6, 5]}


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A module saved as run.safetensors, in a folder in which its spec no longer is."""
    monkeypatch.chdir(tmp_path)
    files = Path("lib/blocks.yaml"), Path("mine.yaml")
    files[0].parent.mkdir()
    files[0].write_text(BLOCKS)
    files[1].write_text(SPEC.format(blocks=files[0].absolute()))
    module = responsive(archspec.load("mine.yaml", **OPTIONS))
    archspec.save(module, "run.safetensors", labels=["no", "a: b"], preprocess={"mean": 0.5})
    for file in files:
        file.unlink()
    return module


def assert_equals(other, model):
    inputs = random_inputs(archspec.load(model))
    assert_close(outputs_of(other.eval(), inputs), outputs_of(model, inputs))


def stored():
    return json.loads(safe_open("run.safetensors", "pt").metadata()["archspec"])


def store(record):
    save_file(load_file("run.safetensors"), "other.safetensors", {"archspec": json.dumps(record)})
    return "other.safetensors"


def test_it_is_an_ordinary_file_without_local_paths(model, tmp_path):
    torch.testing.assert_close(load_file("run.safetensors"), dict(model.state_dict()))
    assert tmp_path.name.encode() not in Path("run.safetensors").read_bytes()


def test_it_builds_with_its_weights_and_saves_again(model):
    network = archspec.load("run.safetensors")
    assert (network.name, network.inputs) == ("mine", {"input": [1, 6, 5]})
    assert_equals(archspec.build(network), model)
    archspec.save(archspec.build("run.safetensors"), "run.safetensors")
    assert_equals(archspec.build("run.safetensors"), model)
    assert archspec.load("run.safetensors").labels == ["no", "a: b"]


def test_a_checkpoint_and_a_module_are_models_too(model):
    torch.save({"model": model.state_dict()}, "last.pt")
    assert_equals(archspec.build("last.pt"), model)
    assert_equals(archspec.build(model), model)


def test_options_change_it_and_its_weights_must_still_fit(model):
    with pytest.raises(archspec.WeightsError, match="was silu"):
        archspec.build("run.safetensors", params={"act": "relu"})
    wider = archspec.build("run.safetensors", params={"classes": 5}, partial=True)
    assert torch.equal(wider.stage1.conv1.weight, model.stage1.conv1.weight)
    assert archspec.load(wider).labels == []
    assert archspec.load(wider).processing.preprocess.mean == 0.5


def test_a_stored_spec_reads_no_local_file(model):
    record = stored()
    del record["spec"]["files"]["blocks.yaml"]
    Path("blocks.yaml").write_text(BLOCKS)
    with pytest.raises(archspec.SpecError, match=r"blocks\.yaml"):
        archspec.load(store(record))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 3}, "version 3 .* upgrade"),
        ({"spec": {"main": "../x.yaml", "files": {"../x.yaml": ""}}}, "damaged"),
        ({"params": [1]}, "damaged"),
        ({"processing": {"archspec.labels": "3"}}, "damaged"),
    ],
)
def test_records_that_cannot_be_read(change, words, model):
    with pytest.raises(archspec.WeightsError, match=words):
        archspec.load(store(stored() | change))


def test_bare_weights_are_no_model(model):
    save_file(model.state_dict(), "bare.safetensors")
    with pytest.raises(archspec.WeightsError, match="--weights"):
        archspec.load("bare.safetensors")


def test_what_save_refuses(model):
    Path("notes.safetensors").write_text("notes")
    refusals = {
        "must end in": lambda: archspec.save(model, "run.yaml"),
        "isn't replaced": lambda: archspec.save(model, "notes.safetensors"),
        "1 labels": lambda: archspec.save(model, "x.safetensors", labels=["one"]),
        "`men` of `preprocess`": lambda: archspec.save(
            model, "x.safetensors", preprocess={"men": 1}
        ),
        "doesn't know its spec": lambda: archspec.save(torch.nn.ReLU(), "x.safetensors"),
    }
    for words, save in refusals.items():
        with pytest.raises(archspec.ArchspecError, match=words):
            save()
    assert not Path("x.safetensors").exists()


@pytest.mark.slow
def test_new_gives_the_spec_back_as_it_was_loaded(model):
    assert cli("new", "run.safetensors").returncode == 0
    text = Path("spec.yaml").read_text()
    assert "# Mine." in text and "act: silu  # The usual one." in text
    assert Path("blocks.yaml").read_text() == BLOCKS
    assert archspec.load().processing == archspec.load("run.safetensors").processing
    assert_equals(archspec.build(weights="run.safetensors"), model)
    assert cli("new", "absent.safetensors").returncode == 1
    assert not Path("absent.safetensors").exists()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "sizes", "diff lenet5"])
def test_light_commands_import_neither_torch_nor_numpy(command, model):
    done = cli(*command.split(), "run.safetensors", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "yaml" in imported and not {"torch", "numpy", "onnx"} & imported


def test_convert_keeps_weights_and_labels(model):
    fused = archspec.convert("run.safetensors", "fused.yaml", to="fused")
    assert "batchnorm" not in [layer.op for layer in fused.layers]
    assert fused.labels == ["no", "a: b"]
    assert_equals(archspec.build(fused), model)
    assert_equals(archspec.build("fused.yaml", weights="fused.safetensors"), model)
    with pytest.raises(archspec.ArchspecError, match="already exists"):
        archspec.convert("run.safetensors", "fused.yaml", to="dense")


def test_an_untrained_build_mentions_the_weights_beside_its_spec(model, caplog):
    Path("other.yaml").write_text("{input: [2], layers: [linear: 2]}")
    module = archspec.build("other.yaml")
    assert not caplog.text
    archspec.save(module, "best.safetensors")
    archspec.build("other.yaml")
    assert "best.safetensors" in caplog.text


@pytest.mark.parametrize("text", ["", "Not Found"])
def test_a_failed_download_is_not_read_as_a_spec(text, tmp_path):
    (path := tmp_path / "m.safetensors").write_text(text)
    with pytest.raises(archspec.ArchspecError, match="no spec or model"):
        archspec.load(path)
