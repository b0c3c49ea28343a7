"""Dataflow matching takes every module made from generated source, whatever it is then called."""

import pytest
from operator_cases import ROWS, spec_for
from random_networks import well_conditioned
from random_specs import RandomSpec
from support import load_text, random_inputs
from torch import nn

import archspec
from archspec.backends.pytorch.codegen.source import torch_source
from archspec.verify.compare import error_of, make_responsive, outputs_of


class Renamed(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *inputs):
        return self.inner(*inputs)


def from_source(network):
    names = {}
    exec(torch_source(network.graph), names)
    return make_responsive(names["Model"](), random_inputs(network))


def assert_taken(network):
    """Under a prefix, no key is the spec's, so only values can tell the layers apart."""
    module = from_source(network)
    model = archspec.build(network, weights=Renamed(module)).eval()
    inputs = random_inputs(network, seed=3)
    for ours, theirs in zip(outputs_of(model, inputs), outputs_of(module, inputs), strict=True):
        assert error_of(ours, theirs) < 1e-4


@pytest.mark.slow
def test_random_specs():
    networks = list(well_conditioned(RandomSpec(seed).spec for seed in range(40)))
    assert len(networks) > 15
    for network in networks:
        assert_taken(network)


@pytest.mark.parametrize(
    ("keyword", "case", "rank"), [row for row in ROWS if row.values[2] == row.values[1].ranks[-1]]
)
def test_every_operator(keyword, case, rank):
    assert_taken(load_text(spec_for(keyword, case, rank)))
