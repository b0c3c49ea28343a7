"""A model's task goes with it into every file, and only as far as it stays true."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from support import responsive
from torch import nn

import archspec

pytestmark = pytest.mark.usefixtures("folder")

BODY = "input: [1, 4, 4]\nlayers: [conv: {name: conv, out: 2, kernel: 3}, linear: 2]\n"
CLASSIFIER = f"task: classify\nlabels: [cat, dog]\npreprocess: {{mean: 0.5}}\n{BODY}"


def task_in(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}.get("archspec.task")


def saved(text, **options):
    return archspec.save(responsive(archspec.load(text)), "m.safetensors", **options)


def processing_with(text, weights):
    return archspec.load(archspec.build(text, weights=weights)).processing


def test_weights_from_before_a_spec_had_its_task_still_fit(caplog):
    old = responsive(archspec.load(BODY))
    for weights in old, old.state_dict(), archspec.save(old, "old.safetensors"):
        assert processing_with(CLASSIFIER, weights).task == "classify"
    archspec.build(CLASSIFIER).load_state_dict(old.state_dict())
    assert not caplog.text


def test_what_the_weights_overrode_in_their_own_spec_wins():
    path = saved(CLASSIFIER, task="multilabel", labels=["red", "round"], preprocess={"mean": 0.25})
    own = archspec.load(path).processing
    assert (own.task, own.labels, own.preprocess.mean) == ("multilabel", ("red", "round"), 0.25)
    assert processing_with(CLASSIFIER, path) == own
    assert processing_with(f"# With a comment.\n{CLASSIFIER}", path) == own
    renamed = processing_with(CLASSIFIER.replace("cat", "cow"), path)
    assert renamed == own._replace(labels=("cow", "dog"))


def test_the_labels_of_another_task_are_dropped(command):
    path = saved(CLASSIFIER, task="regress", labels=[])
    command(f"new {path} -o new.yaml")
    for each in archspec.load(path), archspec.load("new.yaml"):
        assert (each.task, each.labels) == ("regress", [])
    assert processing_with(CLASSIFIER, path)[1:] == ((), "regress")


def test_a_spec_that_uses_another_does_not_inherit_its_task():
    Path("inner.yaml").write_text(CLASSIFIER)
    outer = "use: inner.yaml\ninput: [1, 4, 4]\nlayers: [inner: {name: body%s}]"
    for until in "", ", until: conv":
        assert processing_with(outer % until, {"body": saved(CLASSIFIER)}).task is None


def test_convert_keeps_it():
    archspec.convert(saved(BODY, task="regress"), "fused.yaml", to="fused")
    assert archspec.load("fused.yaml").task == archspec.load("fused.safetensors").task == "regress"


def test_an_export_takes_one(command):
    assert task_in(archspec.export_onnx(BODY, "a.onnx")) is None
    assert task_in(archspec.export_onnx(BODY, "a.onnx", task="regress")) == "regress"
    command(f"build {saved(BODY)} --export onnx --task multilabel")
    assert task_in("m.onnx") == "multilabel"
    for task, words in ("segment", "positions"), ("detect", "one of"):
        with pytest.raises(archspec.ArchspecError, match=words):
            archspec.export_onnx(BODY, "b.onnx", task=task)


def test_an_import_takes_one(command):
    archspec.import_model(nn.Conv2d(3, 3, 1), "a.yaml", input=[3, 4, 4], task="restore")
    command(f"import {archspec.export_onnx(BODY, 'b.onnx')} --task regress")
    for stem, task in ("a", "restore"), ("b", "regress"):
        assert {archspec.load(f"{stem}.{end}").task for end in ("yaml", "safetensors")} == {task}


@pytest.mark.parametrize(("until", "task"), [(None, "classify"), ("conv", None)])
def test_an_import_that_ends_early_has_none(until, task):
    model = responsive(archspec.load(CLASSIFIER))
    network = archspec.import_model(model, "a.yaml", input=[1, 4, 4], until=until)
    assert network.task == archspec.load("a.safetensors").task == task
    assert bool(network.labels) == bool(network.classes) == bool(task)


def test_an_export_states_the_classes_param():
    path = archspec.export_onnx("{params: {classes: 3}, input: [4], layers: [linear: 3]}", "m.onnx")
    assert ("archspec.classes", "3") in [(x.key, x.value) for x in onnx.load(path).metadata_props]


@pytest.mark.parametrize(
    ("last", "size"), [("identity", (11, 14)), ("pixel_unshuffle: 2, pixel_shuffle: 2", (8, 8))]
)
def test_frames_that_are_restored_are_never_cropped(last, size):
    text = "{task: restore, preprocess: {resize: 12, crop: 8}, input: [3, 8, 8], layers: [%s]}"
    path = archspec.export_onnx(text % last, "m.onnx", preprocess=True, verify=True)
    frame = np.random.default_rng(0).integers(0, 256, (11, 14, 3), np.uint8)
    session = onnxruntime.InferenceSession(path)
    (restored,) = session.run(None, {session.get_inputs()[0].name: frame[None]})
    whole = np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR))
    np.testing.assert_allclose(restored[0].transpose(1, 2, 0) * 255, whole, atol=2.01)


def test_a_darknet_classifier_states_its_task():
    sections = "[net]\nwidth=4\nheight=4\nchannels=1\n[connected]\noutput=2\nactivation=linear\n"
    Path("net.cfg").write_text(f"{sections}[softmax]\n")
    header = np.array([0, 2, 0, 0, 0], "<i4").tobytes()
    Path("net.weights").write_bytes(header + np.ones(2 + 2 * 16, "<f4").tobytes())
    assert archspec.import_model("net.cfg", "net.yaml", weights="net.weights").task == "classify"
    assert archspec.load("net.safetensors").task == archspec.load("net.cfg").task == "classify"


@pytest.mark.parametrize("params", ["", "params: {classes: 3}, "])
def test_a_rewritten_spec_has_classes_only_if_its_source_had(params):
    spec = f"{{{params}input: [4], layers: [linear: {'$classes' if params else 3}]}}"
    converted = archspec.convert(spec, "new.yaml", to="fused")
    imported = archspec.import_model(archspec.export_onnx(spec, "m.onnx"), "again.yaml")
    assert converted.classes == imported.classes == (3 if params else None)
