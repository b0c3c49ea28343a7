"""The one comparison of outputs, and the inputs on which it is made."""

import math

import pytest
import torch
from support import load_text
from torch import nn

import archspec
from archspec.verify.compare import (
    ONNX_RUNTIME_SCALE,
    Mismatch,
    NotFinite,
    compare,
    compare_module,
    error_of,
    outputs_of,
)
from archspec.verify.inputs import random_inputs

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(
    ("got", "wanted", "error"),
    [
        ([1, 5], [1, 4], 0.25),
        ([-INF, 5], [-INF, 4], 0.25),
        ([NAN, 4], [1, 4], INF),
        ([1, 4], [NAN, 4], INF),
        ([INF, 4], [-INF, 4], INF),
        ([1, 4], [[1, 4]], INF),
    ],
)
def test_error_is_a_share_of_the_finite_scale(got, wanted, error):
    assert error_of(torch.tensor(got), torch.tensor(wanted)) == error


def test_a_reference_of_nan_verifies_nothing():
    with pytest.raises(NotFinite):
        compare(["y"], [torch.tensor([NAN, 1])], [torch.tensor([NAN, 1])])


def test_values_below_the_least_scale_pass_but_do_not_count_as_a_response():
    got, wanted = [torch.tensor([1e-7, 0])], [torch.tensor([2e-7, 1e-8])]
    with pytest.raises(Mismatch, match=r"at `y`, by 5\.0e-01 of its scale"):
        compare(["y"], got, wanted)
    assert not compare(["y"], got, wanted, least_scale=ONNX_RUNTIME_SCALE).responds


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def test_float64_tells_rounding_from_a_small_fault():
    def against_identity(function):
        return compare_module(["y"], Function(function), lambda xs: xs, [torch.linspace(0, 1, 7)])

    assert against_identity(lambda x: (x + 2e4) - 2e4).in_float64
    with pytest.raises(Mismatch):
        against_identity(lambda x: x + 1e-3)


def test_a_reference_that_needs_positive_inputs_gets_them():
    model, x = Function(torch.log), torch.tensor([-1.0, 2.0])
    assert compare_module(["y"], model, lambda xs: outputs_of(model, xs), [x]).responds


def test_inputs_have_their_stored_shapes_and_integers_fit_their_table():
    network = load_text("""
        inputs:
          words: {length: 50, dtype: int}
          frame: {channels: 3, height: 4, width: 5, layout: channels_last}
          time: []
        outputs: [a, frame, time]
        layers: [embedding: {name: a, from: words, count: 7, out: 2}]
    """)
    words, frame, time = random_inputs(network.graph)
    assert (words.shape, frame.shape, time.shape) == ((3, 50), (3, 4, 5, 3), (3,))
    assert words.unique().tolist() == list(range(7))


def test_a_response_that_the_tolerance_would_hide_does_not_count():
    values = [torch.tensor([1.0, 1.01])]
    assert compare(["y"], values, values).responds
    assert not compare(["y"], values, values, tolerance=2e-2).responds


def test_a_float32_reference_is_allowed_only_the_rounding_that_was_measured():
    def coarse(x):
        return (x + 2e4) - 2e4

    def reference(inputs):
        if inputs[0].dtype != torch.float32:
            raise archspec.ArchspecError("float32 only")
        return [(inputs[0] + 4e4) - 4e4]

    inputs = [torch.linspace(0, 1, 7)]
    assert 1e-4 < compare_module(["y"], Function(coarse), reference, inputs).error < 3e-3
    with pytest.raises(Mismatch):
        compare_module(["y"], Function(lambda x: x), reference, inputs)
