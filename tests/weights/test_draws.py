"""Untrained weights that are drawn without torch."""

import numpy as np
import pytest

import archspec
from archspec.weights.tensors import untrained


def drawn(fields, seed=0):
    spec = f"{{input: [2, 5, 5], layers: [conv: {{kernel: 2, {fields}}}]}}"
    return untrained(archspec.load(spec).graph, seed)


@pytest.mark.parametrize("out", [3, 20])
def test_an_orthogonal_weight_has_only_singular_values_of_one(out):
    weight = drawn(f"out: {out}, init: orthogonal")["conv1.weight"].read()
    assert (weight.shape, weight.dtype) == ((out, 2, 2, 2), np.float32)
    np.testing.assert_allclose(np.linalg.svd(weight.reshape(out, -1))[1], 1, atol=1e-5)


def test_spectral_norms_vectors_are_of_length_one():
    tensors = drawn("out: 3, reparam: spectral")
    for name in "uv":
        assert np.linalg.norm(tensors[f"conv1.weight_{name}"].read()) == pytest.approx(1)


@pytest.mark.parametrize("init", ["default", "kaiming", "{trunc_normal: 1}"])
def test_a_large_weight_has_the_same_values_piece_by_piece(init):
    spec = f"{{input: [1201], layers: [linear: {{out: 1001, init: {init}}}]}}"
    weight = untrained(archspec.load(spec).graph, 3)["linear1.weight"]
    pieces = [piece.ravel() for piece in weight.mapped(np.negative).pieces()]
    assert (len(pieces) > 1) == ("trunc" not in init)
    assert np.array_equal(np.concatenate(pieces), -weight.read().ravel())


def test_an_init_without_its_number_is_not_suggested_for_itself():
    with pytest.raises(archspec.SpecError, match=r"\{trunc_normal: 0.02\}, not `normal`\n"):
        drawn("out: 3, init: normal")
