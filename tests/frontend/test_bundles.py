"""Specs that don't come from files: text, stored bundles and an editor's unsaved changes."""

import json
from pathlib import Path

import pytest

import archspec
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft, Options, draft_of
from archspec.frontend.parse.bundle import Bundle
from archspec.frontend.parse.document import looks_like_spec
from archspec.frontend.parse.edits import with_sections
from archspec.ir.preprocess import Preprocess

PLAIN = "input: [3, 8, 8]\nlayers: [linear: 2]\n"


def facts(draft):
    return draft.graph.name, [(node.path, node.shape) for node in draft.graph.layers]


def codes(draft):
    return [diagnostic.code for diagnostic in draft.diagnostics]


@pytest.mark.parametrize(
    "text",
    [PLAIN, "{input: [3, 8, 8], layers: [linear: 2]}", "\n    " + PLAIN.replace("\n", "\n    ")],
)
def test_yaml_text_is_a_spec(text):
    assert archspec.load(text).params == 386


@pytest.fixture
def scattered(tmp_path):
    """A spec that uses a bundled one, and two files of one name in other folders."""
    for folder, text in {
        "a": "blocks: {half: {layers: [maxpool: 2]}}",
        "b": "use: ../a/lib.yaml\ninput: [3, 8, 8]\nlayers: [half, relu]",
    }.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "lib.yaml").write_text(text)
    (path := tmp_path / "mine.yaml").write_text(
        f"use: [{tmp_path}/a/lib.yaml, b/lib.yaml, resnet18]  # parts\n"
        "input: [3, 8, 8]\nlayers: [half, lib, basic: {width: 4}]"
    )
    return draft_of(path, Options())


def test_a_bundle_is_the_same_spec_without_any_path(scattered, tmp_path):
    stored = json.dumps(scattered.bundle()._asdict())
    assert str(tmp_path) not in stored and "../" not in stored and "# parts" in stored
    again = Draft(Bundle.from_json(json.loads(stored)).open("run.safetensors"), Options())
    assert (facts(again), again.paths) == (facts(scattered), [])
    assert again.bundle() == scattered.bundle()


def test_a_bundles_files_side_by_side_are_the_same_spec(scattered, tmp_path):
    bundle = scattered.bundle()
    (folder := tmp_path / "out").mkdir()
    for name, text in bundle.files.items():
        (folder / name).write_text(text)
    assert facts(draft_of(folder / bundle.main, Options())) == facts(scattered)


def test_a_bundle_reads_no_local_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lib.yaml").write_text("blocks: {b: {layers: [relu]}}")
    for used in "lib.yaml", tmp_path / "lib.yaml", "resnet50":
        bundle = Bundle("m.yaml", {"m.yaml": f"use: {used}\ninput: [3]\nlayers: [b]"})
        assert codes(Draft(bundle.open(), Options())) == ["unknown-file"]


@pytest.mark.parametrize(
    "data",
    [
        [],
        {"main": "a", "files": {}},
        {"main": "a", "files": {"a": 1}},
        {"main": "../a", "files": {"../a": PLAIN}},
        {"main": "a", "files": {"a": PLAIN, "C:b": PLAIN}},
    ],
)
def test_malformed_bundles_are_refused(data):
    with pytest.raises(archspec.ArchspecError, match="stored spec"):
        Bundle.from_json(data)


def test_unsaved_text_stands_in_for_a_used_file(tmp_path):
    source = Source("m.yaml", "use: lib.yaml\ninput: [3]\nlayers: [b]", tmp_path / "m.yaml")
    unsaved = {(tmp_path / "lib.yaml").resolve(): "blocks: {b: {layers: [linear: 5]}}"}
    assert Draft(source, Options(), unsaved).graph.params == 20


@pytest.mark.parametrize("text", [PLAIN, "{input: [3, 8, 8], layers: [linear: 2]}"])
def test_labels_stay_text_and_preprocessing_is_evaluated(text):
    labels = ["007", "$no: a, b"]
    sections = {
        "labels": labels,
        "params": {"s": 8},
        "preprocess": {"crop": "$s", "std": [1, 2, 3]},
    }
    processing = draft_of(with_sections(text, sections), Options()).processing
    assert processing == (Preprocess(crop=8, std=(1, 2, 3)), tuple(labels), None)


@pytest.mark.parametrize(
    ("section", "code"),
    [
        ("labels: [a, b, c]", "unused-labels"),
        ("labels: cats", "bad-value"),
        ("preprocess: {mean: [1, 2]}", "bad-value"),
        ("preprocess: {crop: 0}", "bad-value"),
        ("preprocess: {repeat: 2}", "unknown-field"),
    ],
)
def test_mistakes_around_the_network(section, code):
    draft = draft_of(f"{section}\n{PLAIN}", Options())
    assert (codes(draft), draft.processing) == ([code], (None, (), None))


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (PLAIN, True),
        ('{"input": [3], "layers": ["relu"]}', True),
        ("layers:\n  - conv: {out", True),
        ("blocks:\n  b:\n    layers: [relu]", True),
        ("on:\n  call:\n    inputs: {}\njobs: {}", False),
        ("service: a\nlayers:\n  mine:\n    path: b", False),
    ],
)
def test_specs_are_told_from_other_yaml(text, verdict):
    assert looks_like_spec(text) is verdict
