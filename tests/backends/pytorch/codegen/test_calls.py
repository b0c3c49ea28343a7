"""What a built module says of a tensor that doesn't fit, and how its outputs are saved."""

import io
import pickle

import pytest
import torch
from support import assert_close, load_text, random_inputs
from torch import nn

import archspec


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ((1, 32, 32), r"3 axes, not 4.*unsqueeze\(0\)"),
        ((5, 32, 32), r"3 axes, not 4.*unsqueeze\(1\)"),
        ((2, 1024), "2 axes, not 4"),
        ((2, 3, 32, 32), "3 channels, not 1"),
        ((2, 32, 32, 1), r"movedim\(-1, 1\)"),
    ],
)
def test_a_misfit_is_told_in_the_specs_terms(shape, words):
    model = archspec.build("lenet5")
    for each in model, pickle.loads(pickle.dumps(model)):
        with pytest.raises(archspec.ArchspecError, match=f"batch×1×32×32.*{words}"):
            each(torch.zeros(shape))


def test_the_message_names_the_input():
    model = archspec.build(
        load_text("{inputs: {a: [4], b: [3]}, layers: [concat: [a, b], linear: 2]}")
    )
    with pytest.raises(RuntimeError, match=r"input `b` is batch×3.*5 channels, not 3"):
        model(torch.zeros(2, 4), b=torch.zeros(2, 5))


def test_a_failure_at_another_size_keeps_its_error_and_gains_a_note():
    with pytest.raises(RuntimeError, match="mat1") as caught:
        archspec.build("lenet5")(torch.zeros(2, 1, 64, 64))
    assert "batch×1×32×32" in caught.value.__notes__[0]


def test_a_replaced_stem_takes_its_own_channels():
    model = archspec.build(load_text("{input: [3, 8, 8], layers: [conv: {out: 4, kernel: 3}]}"))
    model.conv1 = nn.Conv2d(1, 4, 3)
    assert model(torch.zeros(2, 1, 8, 8)).shape == (2, 4, 6, 6)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_scripting_still_works():
    network = archspec.load("lenet5")
    model, inputs = archspec.build(network), random_inputs(network)
    assert_close([torch.jit.script(model)(*inputs)], [model(*inputs)])


@pytest.mark.slow
def test_a_program_with_several_outputs_can_be_saved():
    network = load_text("{input: [4], outputs: [a, b], layers: [tanh: {name: a}, exp: {name: b}]}")
    (x,), file = random_inputs(network), io.BytesIO()
    torch.export.save(torch.export.export(archspec.build(network), (x,)), file)
    file.seek(0)
    outputs = torch.export.load(file).module()(x)
    assert_close([outputs.a, outputs.b], [x.tanh(), x.tanh().exp()])
