"""What a release wrote keeps opening, with the same outputs.

Each folder holds specs and the files that its release made of them: weights, a `state_dict`, a
plain and an optimised pickle, an ONNX file, and inputs with the outputs that they gave. They are
never written again.
"""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import assert_close, run_onnx

import archspec
from archspec.verify.compare import outputs_of

STORED = sorted(Path(__file__).parent.glob("*/*.values.safetensors"))


class Release:
    def __init__(self, values):
        self._stem = values.with_name(values.name.partition(".")[0])
        stored = sorted(load_file(values).items())
        self.inputs = [x for key, x in stored if key.startswith("input")]
        self.inputs = [x.float() if x.is_floating_point() else x for x in self.inputs]
        self._outputs = [y for key, y in stored if key.startswith("output")]

    def file(self, suffix):
        return self._stem.with_suffix(suffix)

    def assert_outputs(self, outputs):
        assert_close(outputs, self._outputs)

    def assert_module(self, module):
        self.assert_outputs(outputs_of(module.eval(), self.inputs))


@pytest.fixture(params=STORED, ids=lambda path: f"{path.parent.name}-{path.name.split('.')[0]}")
def release(request):
    return Release(request.param)


def test_the_stored_files_are_there():
    assert len(STORED) >= 3


@pytest.mark.parametrize("suffix", [".safetensors", ".state.pt"])
@pytest.mark.parametrize("optimize", [False, True])
def test_specs_open_with_their_weights(release, suffix, optimize):
    weights = release.file(suffix)
    release.assert_module(archspec.build(release.file(".yaml"), weights=weights, optimize=optimize))


def test_state_dicts_load_strictly(release):
    model = archspec.build(release.file(".yaml"))
    model.load_state_dict(torch.load(release.file(".state.pt")))
    release.assert_module(model)


@pytest.mark.parametrize("suffix", [".module.pt", ".optimized.pt"])
def test_pickled_modules_run(release, suffix):
    release.assert_module(torch.load(release.file(suffix), weights_only=False))


def test_pickled_modules_serve_as_weights(release, tmp_path):
    module = torch.load(release.file(".module.pt"), weights_only=False)
    path = archspec.export_onnx(release.file(".yaml"), tmp_path / "model.onnx", weights=module)
    release.assert_outputs(run_onnx(path, release.inputs))


@pytest.mark.slow
def test_onnx_files_import(release, tmp_path):
    archspec.import_model(release.file(".onnx"), spec := tmp_path / "again.yaml")
    release.assert_module(archspec.build(spec, weights=spec.with_suffix(".safetensors")))
