"""Receptive fields equal the extent of the input on which gradients land."""

from random import Random

import pytest
import torch
from support import load_text

import archspec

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
