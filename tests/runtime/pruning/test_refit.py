"""Importance from data, and the refit: channels that are copies go first, and at no loss."""

import numpy as np
import pytest
import torch

from archspec.analysis.channel_groups import ChannelGroups
from archspec.backends.pytorch.build import build_module
from archspec.passes.pruning.narrowing import narrow
from archspec.passes.rewriter import Model
from archspec.runtime.pruning import stepping
from archspec.runtime.pruning.least_squares import LeastSquares
from archspec.runtime.pruning.refit import refit
from archspec.runtime.pruning.sensitivity import data_importance
from archspec.verify.compare import error_of, outputs_of
from archspec.weights.tensors import Tensor
from tests.helpers.support import load_text, random_inputs, responsive

READERS = [
    "conv: {out: 5, kernel: 3, stride: 2, padding: 1, norm: batchnorm}",
    "conv: {out: 5, kernel: 3, dilation: 2, padding: 2, pad_mode: reflect}",
    "conv: {out: 5, kernel: 2, padding: same}",
    "conv_transpose: {out: 5, kernel: 3, stride: 2, padding: 1, output_padding: 1}",
    "linear: 5",
    "tokens, linear: 5",
    "attention: {heads: 2, out: 6}",
    "tokens, lstm: {out: 5, bidirectional: true}",
    "tokens, gru: {out: 5, last: true}",
]


def with_copied_channels(reader):
    """A model in whose first layer channels 4 to 7 are twice channels 0 to 3."""
    first = "conv: {name: first, out: 8, kernel: 3, padding: 1, act: relu}"
    network = load_text(f"{{input: [3, 4, 4], layers: [{first}, {reader}]}}")
    arrays = {key: x.numpy() for key, x in responsive(network).state_dict().items()}
    for key, array in arrays.items():
        if key.startswith("first"):
            array[4:] = 2 * array[:4]
    return network, Model(network.graph, {key: Tensor.of(x) for key, x in arrays.items()})


@pytest.mark.parametrize("reader", READERS)
def test_copies_go_first_and_the_rest_stand_in_for_them(reader):
    network, model = with_copied_channels(reader)
    batches = [[x.numpy() for x in random_inputs(network, 256, seed)] for seed in range(4)]
    channels = ChannelGroups(model.graph)
    units = channels.values[model.graph.layers[0]]
    losses = data_importance(model, channels, batches).units
    removed = set(sorted(units, key=losses.get)[:4])
    assert sorted(units.index(unit) % 4 for unit in removed) == [0, 1, 2, 3]

    def error(changed):
        inputs = random_inputs(network, 16, seed=9)
        got, wanted = (outputs_of(build_module(*x[:2]).eval(), inputs) for x in (changed, model))
        return error_of(got[0], wanted[0])

    narrowed = narrow(model, channels, removed)
    assert error(narrowed) > 0.1
    assert error(refit(model, narrowed, channels, removed, batches)) < 0.04


@pytest.mark.parametrize("has_intercept", [False, True])
def test_least_squares_agrees_with_numpy(has_intercept):
    random = np.random.default_rng(0)
    x = random.normal(1, 1, (4000, 6))
    y = x @ random.normal(size=(6, 2)) + random.normal(3, 1, (4000, 2))
    problem = LeastSquares(has_intercept=has_intercept)
    for rows in np.split(np.arange(4000), 8):
        problem.add(*(torch.tensor(each[None, rows], dtype=torch.float32) for each in (x, y)))
    weights, intercepts = problem.solution()
    wanted = np.linalg.lstsq(np.c_[x, np.full(4000, has_intercept)], y, rcond=None)[0]
    np.testing.assert_allclose(torch.cat([weights[0], intercepts[0]]), wanted, atol=5e-3)


def test_batches_that_are_not_held_give_the_same_weights(monkeypatch):
    network, model = with_copied_channels("conv: {out: 8, kernel: 1, act: relu}, linear: 3")
    batches = [[x.numpy() for x in random_inputs(network, 32, seed)] for seed in range(3)]
    channels = ChannelGroups(model.graph)
    removed = set(channels.values[model.graph.layers[0]][2:])
    job = model, narrow(model, channels, removed), channels, removed, batches
    held = refit(*job).tensors
    monkeypatch.setattr(stepping, "_MOST_HELD_BYTES", 0)
    for key, tensor in refit(*job).tensors.items():
        np.testing.assert_array_equal(tensor.read(), held[key].read())
