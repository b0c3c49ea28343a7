"""What other tools' files say in their names and metadata: classes, and what was learned."""

import numpy as np
import onnx
import pytest
import torch
from import_cases import Net
from torch import nn
from torch.nn import functional as F

import archspec

BOX = "box_x", "box_y", "box_width", "box_height"


@pytest.mark.parametrize(
    ("entries", "channels", "labels", "task"),
    [
        ({"task": "classify", "names": "{1: 'b', 0: \"a's\"}"}, 2, ("a's", "b"), "classify"),
        ({"task": "detect", "names": "{0: 'a', 1: 'b'}"}, 6, (*BOX, "a", "b"), None),
        ({"task": "classify", "names": "{0: 'a', 1: 'b'}"}, 3, (), "classify"),
        ({"task": "classify", "names": "dict(a=1)"}, 2, (), None),
    ],
)
def test_the_class_names_of_ultralytics(entries, channels, labels, task, onnx_file):
    path = onnx_file("y = Gemm (x, w)", "float[n,4] x", w=np.eye(4, channels) + 0.1)
    model = onnx.load(path)
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, path)
    assert archspec.load(path).processing[1:] == (labels, task)


def test_a_fixed_first_axis_that_nothing_shows_to_be_a_batch_is_not_moved(onnx_file):
    path = onnx_file("y = Transpose <perm = [1, 0, 2]> (x)", "float[2,3,4] x")
    with pytest.raises(archspec.ArchspecError, match="first axis, of 2, becomes axis 1 of `y`"):
        archspec.load(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_learned_scalars_still_train(dynamo, tmp_path, imported, assert_equals_file):
    def forward(m, x):
        x = (m.conv(x) * m.mix + 0.3) / m.std - m.offset
        return F.avg_pool2d(x.clamp(min=1e-6).pow(m.p), 2) * 1.7 / m.t

    scalars = {"mix": 0.5, "offset": -0.21, "p": 3.0, "t": [1.37]}
    module = Net(
        forward, conv=nn.Conv2d(8, 4, 1), **{k: torch.tensor(x) for k, x in scalars.items()}
    )
    module.register_buffer("std", torch.tensor(0.226))
    path = tmp_path / "model.onnx"
    torch.onnx.export(module.eval(), (torch.randn(4, 8, 6, 5),), path, dynamo=dynamo)
    model = imported(path)
    assert_equals_file(model, path)
    assert sum(x.numel() for x in model.parameters() if x.requires_grad) == 36 + len(scalars)
