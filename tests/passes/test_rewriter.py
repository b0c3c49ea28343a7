"""A pass's result is checked."""

import numpy as np
import pytest
from support import load_text

from archspec.passes.rewriter import BrokenRewrite, Model, Rewriter
from archspec.weights.tensors import Tensor, untrained

BIAS = Tensor.of(np.zeros(3, np.float32))
WEIGHT = Tensor.of(np.zeros((3, 4), np.float32))


def replaced(weights, **fields):
    graph = load_text("{input: [4], layers: [linear: {name: fc, out: 3}]}").graph
    rewriter, (node,) = Rewriter(Model(graph, untrained(graph, 0))), graph.layers
    rewriter.replace(node, node.op.model_copy(update=fields), weights=weights)
    return rewriter.finish()


def test_weights_that_fit_are_taken():
    assert not replaced({"weight": WEIGHT, "bias": BIAS}).tensors["fc.weight"].read().any()


@pytest.mark.parametrize(
    ("weights", "fields", "words"),
    [
        ({"weight": WEIGHT.reshaped((4, 3)), "bias": BIAS}, {}, "`fc.weight` is 4×3, but .* 3×4"),
        ({"weight": WEIGHT}, {}, "`fc.bias` is missing"),
        (None, {"out": 5}, "`output` was 3 and is 5"),
    ],
)
def test_what_does_not_fit_is_refused(weights, fields, words):
    with pytest.raises(BrokenRewrite, match=words):
        replaced(weights, **fields)


def test_a_computed_weight_is_checked_when_it_is_read():
    model = replaced({"weight": Tensor((3, 4), lambda: np.zeros((4, 3))), "bias": BIAS})
    with pytest.raises(BrokenRewrite, match="is 4×3"):
        model.tensors["fc.weight"].read()
