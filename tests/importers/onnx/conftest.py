"""Small ONNX files from text, and the comparison of their imports with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support import assert_close, outputs_of

import archspec


@pytest.fixture
def onnx_file(tmp_path):
    """From nodes in ONNX's text form, which read `x` and give `y`, and their stored tensors."""

    def write(nodes, inputs="float[n,8,6,5] x", opset=18, **tensors):
        header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
        model = onnx.parser.parse_model(f"{header} g ({inputs}) => (float y) {{ {nodes} }}")
        model.graph.output[0].ClearField("type")
        for name, values in tensors.items():
            array = np.asarray(values)
            array = array.astype("f") if array.dtype == float else array
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return write


@pytest.fixture
def imported(tmp_path):
    """A file's import, built with its weights. `layers` are the types in the spec."""

    def run(path, then=None, **options):
        spec, weights = tmp_path / "new.yaml", tmp_path / "new.safetensors"
        network = archspec.import_model(path, spec, force=True, **options)
        model = archspec.build(spec, weights=weights if network.params else None, input=then)
        model.layers = " ".join(node.op.keyword for node in network.graph.layers)
        return model.eval()

    return run


@pytest.fixture
def assert_equals_file():
    def check(model, path, x=(4, 8, 6, 5), tolerance=1e-4):
        if isinstance(x, tuple):
            x = torch.randn(x, generator=torch.Generator().manual_seed(0))
        session = onnxruntime.InferenceSession(path)
        wanted = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        given = x.float() if x.dtype == torch.uint8 else x
        assert_close(outputs_of(model, [given]), [*map(torch.from_numpy, wanted)], tolerance)

    return check
