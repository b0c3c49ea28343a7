"""How generated PyTorch reads."""

import ast
import traceback

import pytest
import torch
from support import load_text
from torch import nn

import archspec
from archspec.backends.pytorch.codegen.source import torch_source


def source_of(name):
    return torch_source(archspec.load(name).graph)


def test_depth_costs_no_lines_and_a_block_is_one_class():
    source = source_of("resnet50")
    assert source_of("resnet152").count("\n") == source.count("\n") < 100
    classes = [node.name for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]
    assert classes == ["Add", "Bottleneck", "Model"]
    assert "nn.Conv2d(width, width * 4, 1, bias=False)" in source


def test_free_text_never_reaches_the_source(tmp_path):
    (path := tmp_path / "x'\"\nimport evil.yaml").write_text(
        'description: "\\"\\"\\" evil"\nparams: {word: evil}\ninput: [4]\nlayers: [relu]  # evil'
    )
    assert "evil" not in source_of(path)


def test_the_head_is_a_plain_linear_layer_that_can_be_swapped():
    model = archspec.build("resnet18")
    assert type(model.fc) is nn.Linear
    model.fc = nn.Linear(512, 3)
    assert model(torch.zeros(2, 3, 32, 32)).shape == (2, 3)


def test_tracebacks_show_the_generated_line():
    model = archspec.build(load_text("input: [4]\nlayers: [linear: {name: fc, out: 2}]"))
    with pytest.raises(RuntimeError) as caught:
        model(torch.zeros(1, 5))
    assert "return self.fc(x)" in "".join(traceback.format_exception(caught.value))


def test_a_switched_off_repetition_keeps_its_number():
    model = archspec.build(
        load_text("input: [4]\nlayers: [linear: {name: x, out: 4, repeat: 3, if: $i != 1}]")
    )
    assert list(model.state_dict()) == ["x.0.weight", "x.0.bias", "x.2.weight", "x.2.bias"]
