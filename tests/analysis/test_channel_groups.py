"""Which channels go together: removing units that carry nothing changes no output."""

import random

import numpy as np
import pytest
import torch

import archspec
from archspec.analysis.channel_groups import ChannelGroups, carried_positions
from archspec.backends.pytorch.build import build_module
from archspec.ops.conv import Conv
from archspec.passes.pruning.narrowing import narrow
from archspec.passes.rewriter import Model
from archspec.verify.compare import outputs_of
from archspec.weights.tensors import Tensor
from tests.helpers.operator_cases import ROWS, spec_for
from tests.helpers.random_graphs import RandomSeries
from tests.helpers.support import ROOT, assert_close, load_text, random_inputs, responsive


def some_units(channels, seed, mixed):
    draw, removed = random.Random(seed), set()
    for group in channels.groups:
        if not group.pinned_by and (mixed or not group.mixed):
            removed.update(draw.sample(group.units, len(group.units) // 2))
    return removed


def silenced(channels, removed, arrays):
    """The weights with zeros wherever a matrix reads or writes one of these units."""
    for key, (axes, reads) in channels.weights.items():
        for axis, units in enumerate(axes if reads is not None else ()):
            gone = [position for position, unit in enumerate(units) if unit in removed]
            # Under weight norm a filter is silenced by its length: its direction can't be zero.
            is_filter = key.endswith("weight_v") and axis != reads
            array = arrays[key.replace("weight_v", "weight_g") if is_filter else key]
            np.moveaxis(array, axis, 0)[gone] = 0
    return {key: Tensor.of(array) for key, array in arrays.items()}


def assert_removal_changes_nothing(network, seed=0, keep_groups=None):
    """Gives the number of units that were removed."""
    graph, inputs = network.graph, random_inputs(network)
    channels = ChannelGroups(graph, keep_groups)
    removed = some_units(channels, seed, mixed=False)
    arrays = {key: x.numpy() for key, x in responsive(network).state_dict().items()}
    model = Model(graph, silenced(channels, removed, arrays))
    wanted = outputs_of(build_module(*model[:2]).eval(), inputs)
    got = outputs_of(build_module(*narrow(model, channels, removed)[:2]).eval(), inputs)
    assert_close(got, wanted, 1e-3, must_respond=False)
    with_mixed = narrow(model, channels, some_units(channels, seed, mixed=True))
    got = outputs_of(build_module(*with_mixed[:2]).eval(), inputs)
    assert [x.shape for x in got] == [x.shape for x in wanted]
    return len(removed)


def free_groups(text):
    groups = ChannelGroups(load_text(text).graph).groups
    return [
        ([node.path for node in group.layers], len(group.units))
        for group in groups
        if not group.pinned_by
    ]


def test_a_sum_joins_the_layers_that_it_adds():
    assert free_groups("""
        input: [3, 8, 8]
        defaults: {conv: {kernel: 1, act: relu}}
        layers:
          - conv: {name: a, out: 8}
          - conv: {name: b, out: 6}
          - conv: {name: c, out: 8}
          - add: [a, c]
          - linear: 2
    """) == [(["a", "c"], 8), (["b"], 6)]


def test_heads_and_the_groups_of_a_conv_go_whole():
    assert free_groups("""
        input: [3, 8, 8]
        layers:
          - conv: {name: a, out: 16, kernel: 1}
          - conv: {name: b, out: 32, kernel: 1, groups: 4}
          - attention: {name: c, heads: 2}
          - flatten
          - linear: 2
    """) == [(["a", "b"], 4), (["c"], 2), (["c"], 32)]


def test_a_layer_that_lowers_itself_anew_pins_its_channels():
    class Standardised(Conv):
        def to_torch(self, site):
            return super().to_torch(site)

    assert Conv.channel_rule is not Standardised.channel_rule
    graph = load_text("{input: [3], layers: [linear: 8, cumsum, linear: 2]}").graph
    reasons = [group.pinned_by for group in ChannelGroups(graph).groups]
    assert reasons[1:3] == ["`cumsum1` (cumsum)"] * 2


def test_positions_are_carried_to_a_wider_axis():
    old, new = [0, 1, 0, 1], [5, 6, 7, 5, 6, 7]
    assert carried_positions(old, new, {5: 1, 7: 0}) == [1, None, 0, 3, None, 2]


ONE_ROW_A_CASE = [
    row for row in ROWS if not row.values[1].input and row.values[2] == row.values[1].ranks[-1]
]
BETWEEN = [
    "{conv: {out: 16, kernel: 1, groups: 2}}",
    "{conv: {out: 32, kernel: 1, groups: depthwise}}",
    "{conv_transpose: {out: 8, kernel: 2, groups: 2}}",
    "{conv_transpose: {out: 8, kernel: 2, groups: 4}}",
    "{groupnorm: 4}",
    "{channel_shuffle: 2}, {slice: {start: -6}}",
    "{slice: {start: 2, end: -3}}",
    "{pixel_shuffle: 2}",
    "{pixel_unshuffle: 2}",
    "glu",
    "{pad: {channels: [2, 4]}}",
    "channels_last, flatten",
    "flatten, {linear: 48}, {reshape: [12, 2, 2]}",
    "{reshape: [16, $prev.height * $prev.width]}",
    "{reshape: [64, 4]}",
    "{rearrange: {pattern: (g c) (h p) w -> (p c g) h w, sizes: {p: 2, g: 2}}}",
    "tokens, class_token, position, {attention: {heads: 4, relative_bias: true}}",
    "{attention: 1}",
    "{attention: {heads: 4, project: false}}",
    "tokens, {lstm: {out: 6, layers: 2, bidirectional: true}}",
    "tokens, {gru: {out: 6, last: true}}",
    "{conv: {out: 8, kernel: 1, reparam: weight}}",
    "{attention: {heads: 4, kv_heads: 2}}",
]


@pytest.mark.parametrize("between", BETWEEN)
def test_channels_are_followed_through(between):
    layers = f"{{conv: {{out: 16, kernel: 1, act: tanh}}}}, {between}, tanh, flatten, {{linear: 3}}"
    network = load_text(f"{{input: [3, 4, 4], layers: [{layers}]}}")
    assert all(
        group.pinned_by.startswith("the ")
        for group in ChannelGroups(network.graph).groups
        if group.pinned_by
    )
    assert assert_removal_changes_nothing(network) > 0


@pytest.mark.parametrize(("keyword", "case", "rank"), ONE_ROW_A_CASE)
def test_every_operator_between_two_layers(keyword, case, rank):
    text = spec_for(keyword, case, rank).replace("input", "first").replace("first:", "input:", 1)
    first = "conv: {name: first, out: 8, kernel: 1}" if rank else "linear: {name: first, out: 8}"
    text = text.replace("layers:\n", f"layers:\n  - {first}\n", 1) + "  - flatten\n  - linear: 3\n"
    with torch.no_grad():
        assert_removal_changes_nothing(load_text(text))


@pytest.mark.parametrize(
    "seed", [seed if seed < 5 else pytest.param(seed, marks=pytest.mark.slow) for seed in range(40)]
)
def test_random_specs(seed):
    data = RandomSeries(seed).data
    ends = [{"conv": {"out": 4, "kernel": 1}}, {"block": {}}, {"conv": {"out": 2, "kernel": 1}}]
    blocks = data["blocks"] | {"block": {"layers": data["layers"]}}
    network = archspec.load({"input": [3, 8, 8], "blocks": blocks, "layers": ends})
    assert_removal_changes_nothing(network, seed)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "specs").glob("*.yaml")), ids=lambda p: p.stem)
def test_every_bundled_network_can_lose_half_of_each_group(path):
    graph = archspec.load(path).graph
    channels = ChannelGroups(graph)
    narrowed = channels.narrowed(some_units(channels, 0, mixed=True))
    assert [out.node.type for out in narrowed.outputs] == [out.node.type for out in graph.outputs]
    assert narrowed.macs <= graph.macs
