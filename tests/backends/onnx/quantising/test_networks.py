"""Networks of all kinds stay right in int8: in ONNX Runtime, in OpenVINO, and imported again."""

import sys

import numpy as np
import pytest

import archspec
from archspec.backends.onnx.runtime import open_session

CONV = "conv: {out: 32, kernel: 3, padding: 1, act: relu}"
NETWORKS = {
    "1-D": ([4, 41], f"{CONV}, conv: {{out: 64, kernel: 5, dilation: 2, stride: 2}}, linear: 8"),
    "3-D": ([2, 6, 6, 6], f"{CONV}, maxpool: 2, {CONV}, avgpool: 3, linear: 8"),
    "U-Net": (
        [3, 16, 16],
        f"""conv: {{name: skip, out: 32, kernel: 3, padding: 1, act: relu}}, maxpool: 2, {CONV},
        conv_transpose: {{out: 32, kernel: 2, stride: 2}}, concat: [prev, skip], {CONV},
        upsample: 2, conv: {{out: 2, kernel: 1}}""",
    ),
    "mobile": (
        [3, 12, 12],
        """conv: {out: 64, kernel: 3, act: relu6},
        residual: [conv: {out: 192, kernel: 1, act: silu},
        conv: {out: 192, kernel: 3, padding: 1, groups: 192, act: hardswish}, se,
        conv: {out: 64, kernel: 1}], conv: {out: 128, kernel: 3, groups: 4}""",
    ),
    "transformer": (
        [3, 16, 16],
        """conv: {out: 96, kernel: 4, stride: 4}, tokens, residual: [layernorm, attention: 4],
        residual: [layernorm, linear: {out: 192, act: gelu}, linear: 96]""",
    ),
    "recurrent": ([8, 12], f"{CONV}, tokens, lstm: 64, linear: 8"),
    "shared": (
        [64, 6, 6],
        "conv: {out: 64, kernel: 3, padding: 1, act: relu, repeat: 3, share: true}",
    ),
}


def samples(shape):
    """Some to calibrate on, and some that are unseen."""
    return np.random.default_rng(0).normal(size=(2, 32, *shape)).astype(np.float32)


@pytest.fixture
def in_openvino(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # It would report the import.
    core = pytest.importorskip("openvino").Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return lambda path, x: core.compile_model(path, "CPU", settings)(x)[0]


@pytest.mark.parametrize(
    "layers",
    [
        "upsample: {scale: 1.11, mode: bicubic}",
        "upsample: {size: 3, mode: linear, antialias: true}",
        "reduce: {op: sum, axis: width}",
        "tokens, linear: 8, attention: {heads: 2, window: 4, shift: true}",
    ],
)
def test_openvino_moves_no_quantisation_wrongly(layers, exported, in_openvino):
    seen, unseen = samples([8, 8, 10])
    text = f"{{input: [8, 8, 10], layers: [conv: {{out: 8, kernel: 1}}, {layers}, linear: 4]}}"
    files = exported(text, seen)
    (wanted,) = files.outputs(unseen)[1]
    error = np.linalg.norm(in_openvino(files.int8, unseen) - wanted)
    assert error < 0.15 * np.linalg.norm(wanted - wanted.mean(0))


@pytest.mark.parametrize("name", NETWORKS)
def test_a_small_file_gives_the_same_outputs(name, exported, in_openvino, tmp_path):
    shape, layers = NETWORKS[name]
    seen, unseen = samples(shape)
    files = exported(f"{{input: {shape}, layers: [{layers}]}}", seen)
    assert "stay float" not in files.report
    assert files.error(unseen) < 0.1
    assert files.int8.stat().st_size < 0.4 * files.float32.stat().st_size

    (wanted,) = files.outputs(unseen)[1]
    varying = np.linalg.norm(wanted - wanted.mean(0))
    archspec.import_model(files.int8, tmp_path / "again.yaml")
    again = archspec.export_onnx(tmp_path / "again.safetensors", tmp_path / "again.onnx")
    (got,) = open_session(again).run(None, {"input": unseen})
    assert np.linalg.norm(got - wanted) < 0.1 * varying
    assert np.linalg.norm(in_openvino(files.int8, unseen) - wanted) < 0.1 * varying


@pytest.mark.parametrize("options", [{"opset": 13}, {"batch": 3}, {"dynamic": True}])
def test_other_forms_of_the_file(options, exported):
    shape, layers = NETWORKS["mobile"]
    seen, unseen = samples(shape)
    files = exported(f"{{input: {shape}, layers: [{layers}]}}", seen, **options)
    assert files.error(unseen[..., :9] if "dynamic" in options else unseen) < 0.1
