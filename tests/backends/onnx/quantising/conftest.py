import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from support import load_text, responsive

import archspec
from archspec.backends.onnx.quantising import judging
from archspec.backends.onnx.runtime import open_session, run_session


class Exported(NamedTuple):
    """A network's two files, and what the int8 export said."""

    int8: Path
    float32: Path
    report: str

    @property
    def graph(self):
        return onnx.load(self.int8).graph

    def outputs(self, x):
        """Those in int8, and those in float32."""
        return [run_session(open_session(path), [x]) for path in (self.int8, self.float32)]

    def error(self, x):
        """That of the worst output, as a share of how much it varies."""
        pairs = zip(*self.outputs(x), strict=True)
        return max(np.linalg.norm(a - b) / np.linalg.norm(b - b.mean(0)) for a, b in pairs)


@pytest.fixture
def exported(tmp_path, monkeypatch, caplog):
    """Exports a module, or a spec's text with weights that all bear on the output."""
    monkeypatch.setattr(judging.Judge, "seconds", lambda *_: (1.0, 2.0))

    def export(model, samples, **options):
        if isinstance(model, str):
            model = responsive(load_text(model))
        paths = tmp_path / "int8.onnx", tmp_path / "float.onnx"
        caplog.clear()
        with caplog.at_level(logging.INFO, "archspec"):
            archspec.export_onnx(model, paths[0], dtype="int8", calibrate=samples, **options)
        archspec.export_onnx(model, paths[1], **options)
        onnx.checker.check_model(paths[0], full_check=True)
        return Exported(*paths, caplog.text)

    return export
