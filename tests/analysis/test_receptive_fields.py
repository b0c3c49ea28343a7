"""Receptive fields equal the extent of the input on which gradients land."""

from random import Random

import pytest
import torch
from support import cli, load_text

import archspec
from archspec.analysis.receptive import fields_of
from archspec.reports.labels import field_label

LENGTH = 960


def measured(network):
    """The widest reach of an output position, over a stretch far from the edges."""
    model = archspec.build(network).double().eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.fill_(0.5)  # Nothing cancels.
    x = torch.ones(1, *network.inputs["input"], dtype=torch.double, requires_grad=True)
    y = model(x)
    extents = []
    for position in range(y.shape[-1] // 2 - 12, y.shape[-1] // 2 + 12):
        (gradient,) = torch.autograd.grad(y[..., position].sum(), x, retain_graph=True)
        touched = gradient.abs().sum(1).flatten().nonzero()
        extents.append(int(touched.max() - touched.min()) + 1 if len(touched) else 0)
    return max(extents)


def random_layer(random):
    def conv(**fields):
        sizes = {"kernel": random.randint(1, 4), "dilation": random.randint(1, 3)}
        return {"conv": {"out": 2, "padding": "same"} | sizes | fields}

    transposed = {"out": 2, "kernel": random.randint(1, 4), "dilation": random.randint(1, 2)}
    return random.choice(
        [
            [conv()],
            [conv(stride=2)],
            [{"avgpool": {"kernel": 3, "stride": 2, "padding": "same"}}],
            [{"upsample": {"scale": 2, "mode": random.choice(["nearest", "linear"])}}],
            [{"conv_transpose": transposed | {"stride": 2, "padding": "same"}}],
            [{"parallel": [[conv()], [conv(padding="causal"), conv()]]}],
            [{"residual": [conv(stride=2), conv(out="$in"), {"upsample": {"like": "input"}}]}],
            [conv(), {"pixel_shuffle": 2}],
            [{"pixel_unshuffle": 2}],
            [{"pad": [[3, 1]]}, {"slice": {"start": 4, "axis": "length"}}],
        ]
    )


@pytest.mark.parametrize("seed", range(120))
def test_fields_match_gradients(seed):
    random = Random(seed)
    layers = [{"conv": {"out": 2, "kernel": 3, "padding": "same"}}]
    for _ in range(random.randint(1, 4)):
        more = random_layer(random)
        layers += [{"conv": {"out": 2, "kernel": 1}}, *more] if "residual" in more[0] else more
    network = archspec.load({"input": {"channels": 1, "length": LENGTH}, "layers": layers})
    assert network.layers[-1].receptive_field == [measured(network)]


def test_axes_are_separate_and_gates_are_left_out():
    network = load_text("""
        input: [16, 32, 32]
        layers:
          - conv: {out: 16, kernel: [1, 7], padding: same}
          - se: 4
          - maxpool: [2, 1]
          - global_avgpool
    """)
    fields = {row.name: row.receptive_field for row in network.layers}
    assert fields["se1.fc1"] is None
    assert fields["se1.scale"] == [1, 7]
    assert fields["maxpool1"] == [2, 7]
    assert fields["global_avgpool1"] is None


CONV = {"conv": {"out": 4, "kernel": 3, "padding": 1}}
WINDOWS = [{"attention": {"window": 4}}, {"attention": {"window": 4, "shift": True}}]
JOIN = {"rearrange": {"pattern": "(h y) (w x) c -> h w (x y c)", "sizes": {"x": 2, "y": 2}}}
SPLIT = {"rearrange": {"pattern": "h w (x y c) -> (h y) (w x) c", "sizes": {"x": 2, "y": 2}}}
TOKENS = [CONV, "tokens", "class_token", {"linear": 4}]
TO_MAP = [{"slice": {"axis": "length", "start": 1}}, {"to_map": 24}, CONV]


@pytest.mark.parametrize(
    ("layers", "label"),
    [
        ([CONV, {"maxpool": 2}, {"conv": {"out": 2, "kernel": 3, "dilation": 2}}], "12"),
        ([CONV, "channels_last", *WINDOWS], "10"),
        ([CONV, "channels_last", JOIN, *WINDOWS], "18"),
        ([CONV, "channels_last", JOIN, {"linear": 16}, SPLIT], "4"),
        ([*TOKENS, *TO_MAP], "5"),
        ([*TOKENS, "attention", *TO_MAP], "whole"),
        ([CONV, "attention", CONV], "whole"),
        ([CONV, "global_avgpool"], "whole"),
        ([{"residual": [CONV, "global_avgpool", {"upsample": {"like": "input"}}]}], "whole"),
        ([CONV, "flatten", {"linear": 4}, {"reshape": [1, 2, 2]}], "whole"),
        ([CONV, {"crop": {"size": 8}}, "global_avgpool"], "10"),
        ([CONV, {"reduce": {"op": "mean", "axis": "width"}}], "3×24"),
    ],
)
def test_each_position_sees_where_its_gradient_lands(layers, label):
    network = archspec.load({"input": [4, 24, 24], "layers": layers})
    last = network.graph.nodes[-1]
    field = fields_of(network.graph)[last]
    assert field_label(field) == label
    torch.manual_seed(0)
    x = torch.rand(1, 4, 24, 24, dtype=torch.double, requires_grad=True)
    y = archspec.build(network).double()(x)[0]
    y = y.movedim(-1, 0) if last.type.layout == "channels_last" else y
    rows = field.intervals(0, range(y.shape[1]))
    for position, (start, end) in enumerate(rows):
        (gradient,) = torch.autograd.grad(y[:, position].square().sum(), x, retain_graph=True)
        touched = (gradient[0].abs().amax((0, 2)) > 1e-30).nonzero()
        assert start <= touched.min() and touched.max() < end
        if not any(
            "maxpool" in layer for layer in layers
        ):  # That passes on one value of each four.
            assert (start, end) == (touched.min(), touched.max() + 1)


def test_check_says_whole_or_where_tracking_ends(tmp_path):
    rows = [
        line.split(",") for line in cli("check", "vit_tiny", "--format", "csv").stdout.split("\n")
    ]
    assert [row[-2] for row in rows[2:-1]] == ["16"] * 4 + ["whole"] * 4
    (tmp_path / "net.yaml").write_text(
        "input: [8, 8, 8]\nlayers: [conv: {out: 8, kernel: 1}, permute: [1, 0, 2], relu]"
    )
    assert "aren't tracked past `permute1`" in cli("check", tmp_path / "net.yaml").stdout


def test_a_causal_attention_is_not_said_to_see_the_whole_input():
    graph = archspec.load({"input": [4, 9], "layers": [{"attention": {"causal": True}}]}).graph
    field = fields_of(graph)[graph.nodes[-1]]
    assert not field.is_whole and field.end is graph.nodes[-1]
