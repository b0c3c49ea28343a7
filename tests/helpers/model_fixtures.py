"""Fixtures for tests that run commands on saved models, in a scratch folder."""

import shutil

import pytest
from support import load_text, responsive
from typer.testing import CliRunner

import archspec
from archspec.cli.app import make_app

CLASSIFIER = """
name: tiny
params: {n: 3}
preprocess: {resize: 20, crop: 16, interpolation: bicubic, mean: [0.5, 0.4, 0.3], std: 0.25}
labels: [cat, dog, "größe, \\e[31m"]
input: [3, 16, 16]
layers:
  - conv: {out: 8, kernel: 3, norm: batchnorm, act: relu}
  - adaptive_avgpool: 2
  - dropout
  - linear: $n
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def photos(folder):
    """Two real photos, in `photos/`."""
    from sklearn.datasets import load_sample_images

    (folder / "photos").mkdir()
    for path in load_sample_images().filenames:
        shutil.copy(path, folder / "photos")
    return sorted(path.relative_to(folder) for path in (folder / "photos").iterdir())


@pytest.fixture
def saved():
    """Saves a spec with responsive weights as `m.safetensors`, and gives its module."""

    def save(text=CLASSIFIER):
        model = responsive(load_text(text))
        archspec.save(model, "m.safetensors")
        return model

    return save


@pytest.fixture
def command():
    """Runs a command in this process. Its errors are raised."""

    def run(line):
        return CliRunner().invoke(make_app(line.split()[0]), line.split(), catch_exceptions=False)

    return run
