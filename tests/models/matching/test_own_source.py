"""Dataflow matching takes every module made from generated source, whatever it is then called."""

import pytest
from operator_cases import ROWS, spec_for
from random_networks import well_conditioned
from random_specs import RandomSpec
from support import load_text, random_inputs

import archspec
from archspec.backends.pytorch.codegen.python_file import torch_source
from archspec.verify.compare import error_of, outputs_of
from archspec.verify.responsive import make_responsive


def hide_names(module, state, prefix, metadata):
    for key in list(state):
        scope, _, name = key.rpartition(".")
        state[f"{scope.encode().hex()}.{name}"] = state.pop(key)


def from_source(network):
    names = {}
    exec(torch_source(network.graph), names)
    return make_responsive(names["Model"](), random_inputs(network))


def assert_taken(network):
    """With its keys hidden, only values can tell the layers apart."""
    module = from_source(network)
    module.register_state_dict_post_hook(hide_names)
    model = archspec.build(network, weights=module).eval()
    inputs = random_inputs(network, seed=3)
    for ours, theirs in zip(outputs_of(model, inputs), outputs_of(module, inputs), strict=True):
        assert error_of(ours, theirs) < 1e-4


@pytest.mark.slow
def test_random_specs():
    networks = list(well_conditioned(RandomSpec(seed).spec for seed in range(20)))
    assert len(networks) > 8
    for network in networks:
        assert_taken(network)


@pytest.mark.parametrize(
    ("keyword", "case", "rank"), [row for row in ROWS if row.values[2] == row.values[1].ranks[-1]]
)
def test_every_operator(keyword, case, rank):
    assert_taken(load_text(spec_for(keyword, case, rank)))
