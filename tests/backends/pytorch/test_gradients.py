"""Norms next to a change of layout get the gradients that finite differences give."""

import pytest
import torch
from support import load_text

import archspec
from archspec.backends.pytorch.gradients import build_for_gradients


def network(layers):
    return load_text(f"input: [8, 2, 6]\nlayers: [conv: {{out: 8, kernel: 1}}, {layers}]\n")


def has_right_gradients(module, batch):
    x = torch.randn(batch, 8, 2, 6, dtype=torch.float64, requires_grad=True)
    return torch.autograd.gradcheck(module.double().eval(), x, fast_mode=True)


@pytest.mark.parametrize(
    "layers",
    [
        "batchnorm, tokens, layernorm",
        "tokens, layernorm, to_map: [2, 6], batchnorm, global_avgpool",
    ],
)
def test_a_built_module_on_one_sample(layers):
    assert has_right_gradients(archspec.build(network(layers)), batch=1)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("tail", ["tokens, lstm: 4", "tokens, layernorm"])
def test_an_instance_norm_in_archspecs_own_passes(tail, batch):
    assert has_right_gradients(
        build_for_gradients(network(f"instancenorm, {tail}").graph, {}), batch
    )
