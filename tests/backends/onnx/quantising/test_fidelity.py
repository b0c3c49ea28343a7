"""Each channel of an output is judged on its own scale, unless it only counts beside others."""

import numpy as np
import pytest

from archspec.backends.onnx.quantising.fidelity import fidelity_of


@pytest.mark.parametrize("axis", [1, 3])
@pytest.mark.parametrize("share", [0.1, 1])
def test_a_small_channel_is_judged_on_its_own_scale(axis, share):
    wanted = np.random.default_rng(0).normal(size=(8, 6, 6, 6))
    wanted -= wanted.mean(0)
    np.moveaxis(wanted, axis, 0)[:5] *= 640
    got = wanted.copy()
    np.moveaxis(got, axis, 0)[5] *= 1 - share
    fidelity = fidelity_of([got], [wanted])
    assert fidelity.channel_error == pytest.approx(share)
    assert fidelity.error < 0.001
    assert fidelity.keeps_the_function == (share < 1)


def test_a_nearly_dead_channel_is_no_loss():
    wanted = np.random.default_rng(0).normal(size=(32, 6)).clip(0)
    wanted[:, :2] = 0
    wanted[0, 0] = 1e-3
    fidelity = fidelity_of([wanted + 0.01], [wanted])
    assert fidelity.keeps_the_function


@pytest.mark.parametrize(("box_size", "is_kept"), [(4, True), (640, False)])
def test_a_small_logit_is_no_loss_but_a_score_beside_boxes_is(box_size, is_kept):
    wanted = np.random.default_rng(0).normal(size=(32, 5)) * [*[box_size] * 4, 1]
    fidelity = fidelity_of([wanted * [1, 1, 1, 1, 0]], [wanted])
    assert fidelity.channel_error > 0.95
    assert fidelity.keeps_the_function == is_kept
