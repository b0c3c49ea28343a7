"""How generated PyTorch reads."""

import ast
import re
import traceback

import pytest
import torch
from support import load_text
from torch import nn

import archspec
from archspec.backends.pytorch.codegen.python_file import torch_source
from archspec.backends.pytorch.codegen.wrapping import rewrapped
from archspec.frontend.parse.library import bundled_names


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


@pytest.mark.parametrize(
    "statement",
    [
        "return F.pad(x, (0, {long}, (1 + 2) * 3, {long}), mode='a, b', **more)",
        "y = x + f({long}, {long}).to(x.dtype)",
        "return (x if y else z)(*[{long}], ({long}, 1))",
    ],
)
def test_a_long_line_of_a_helper_keeps_its_meaning(statement):
    line = "    " + statement.format(long="-like.shape[2] % 128 + like.shape[3] // 4")
    wrapped = "\n".join(rewrapped(line))
    assert len(line) > 88 >= max(map(len, wrapped.splitlines()))
    assert ast.dump(ast.parse(f"def f():\n{wrapped}")) == ast.dump(ast.parse(f"def f():\n{line}"))


def test_long_lists_are_packed():
    means = [number / 100 for number in range(60)]
    source = torch_source(load_text(f"{{input: [60], layers: [affine: {{add: {means}}}]}}").graph)
    assert len(source[source.index("class Model") :].splitlines()) < 20
    assert max(map(len, source.splitlines())) <= 88


@pytest.mark.parametrize("name", bundled_names())
def test_source_names_nothing_private_and_fits_the_page(name):
    source = source_of(name)
    assert not re.findall(r"\b(?:torch|nn|F)(?:\.\w+)*\._[A-Za-z]\w*", source)
    assert [line for line in source.splitlines() if len(line) > 100] == []


def test_options_that_coincide_stay_apart():
    network = load_text("""
        input: [4, 8, 8]
        blocks:
          unit:
            params: {stride: 1, first: false, second: false}
            layers:
              - conv: {out: 4, kernel: 1, if: $first}
              - conv: {out: 4, kernel: 1, stride: $stride}
              - tanh: {if: $second}
        layers: [unit, unit: {stride: 2, first: true, second: true}]
    """)
    assert "Unit(stride=2, has_conv1=True, has_tanh1=True)" in torch_source(network.graph)
