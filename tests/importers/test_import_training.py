"""An import trains as its source does, or says where it doesn't."""

import pytest
import timm
import torch
import torchvision
from import_cases import Net, built_from, capture
from support import assert_close
from torch import nn
from torch.nn import functional as F

import archspec
from archspec.importers.run import ImportRequest, run_import

SHAPE = (4, 8, 8)


class Skipping(nn.Module):
    """Stochastic depth, under a name that doesn't say so."""

    def forward(self, x):
        return x * F.dropout(x.new_ones(len(x), 1, 1, 1), 0.25) if self.training else x


class DropPathLike(nn.Module):
    """And the reverse."""

    drop_prob = 0.5

    def forward(self, x):
        return x


def test_what_only_training_shows_is_kept():
    module = nn.Sequential(
        nn.BatchNorm2d(4, eps=1e-3, momentum=0.0),
        nn.BatchNorm2d(4, momentum=None),
        *(nn.Dropout2d(0.3), nn.Dropout(0), Skipping(), DropPathLike()),
        *(timm.layers.DropPath(0.1), torchvision.ops.StochasticDepth(0.2, "row")),
        *(torchvision.ops.FrozenBatchNorm2d(4), timm.layers.BlurPool2d(4)),
    )
    module[1].bias = None
    still, even, *random, frozen, blur = capture(module, {"input": SHAPE}).graph.layers
    assert (still.op.eps, still.op.momentum, still.frozen) == (1e-3, 0, False)
    assert (even.op.momentum, even.op.bias) == ("cumulative", False)
    assert [(node.op.keyword, node.op.p) for node in random] == [
        *(("channel_dropout", 0.3), ("drop_path", 0.25), ("drop_path", 0.1), ("drop_path", 0.2))
    ]
    assert (frozen.op.keyword, frozen.frozen, blur.frozen) == ("batchnorm", True, True)


def without_gradient(m, x):
    with torch.no_grad():
        gate = m.conv(x).sigmoid()
    return x * gate


def scaled_by_norm(m, x):
    y = F.relu(m.conv(x) - torch.tensor([99.0, 0, 0, 0]).view(4, 1, 1))
    return y * y.norm(p=2, dim=(2, 3), keepdim=True)


@pytest.mark.parametrize(
    "function",
    [lambda m, x: m.conv(x) + m.conv(x).detach().tanh(), without_gradient, scaled_by_norm],
)
def test_gradients_are_the_sources(function, tmp_path):
    source = Net(function, conv=nn.Conv2d(4, 4, 1))
    assert "gradients" in " ".join(
        run_import(source, tmp_path / "new.yaml", ImportRequest(SHAPE)).checks
    )
    x = torch.randn(2, *SHAPE, requires_grad=True)
    networks = built_from(tmp_path / "new.yaml"), source
    got, wanted = (torch.autograd.grad(each(x).square().sum(), x) for each in networks)
    assert_close(got, wanted)


def test_constants_do_not_train(tmp_path):
    source = Net(
        lambda m, x: m.fixed(x * m.grid) + m.bias,
        fixed=nn.Conv2d(4, 4, 1),
        bias=torch.ones(4, 1, 1),
    )
    source.register_buffer("grid", torch.rand(8, 8))
    source.fixed.requires_grad_(False)
    checks = run_import(source, tmp_path / "new.yaml", ImportRequest(SHAPE)).checks
    assert checks[-1].startswith("frozen") and "`fixed`" in checks[-1]
    learned = [p for p in built_from(tmp_path / "new.yaml").parameters() if p.requires_grad]
    assert [each.numel() for each in learned] == [4]


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 1)
    backward = staticmethod(lambda context, gradient: -gradient)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda m, x: x + torch.randn_like(x) if m.training else x, "at random in training"),
        (
            lambda m, x: (x.relu(), m.aux(x)) if m.training else x.relu(),
            "`1.aux` runs only in training",
        ),
        (lambda m, x: x if m.training else x.sigmoid() * 2, "something else in training"),
        (lambda m, x: m.normed(x), "as weight norm does"),
        (lambda m, x: Reversal.apply(x), "gradients differ"),
    ],
)
def test_what_is_lost_opens_the_spec(function, words, tmp_path):
    normed = nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 4, 1))
    source = nn.Sequential(nn.Conv2d(4, 4, 1), Net(function, aux=nn.Conv2d(4, 2, 1), normed=normed))
    (note,) = run_import(source, tmp_path / "new.yaml", ImportRequest(SHAPE)).notes
    assert words in note
    assert (tmp_path / "new.yaml").read_text().startswith(f"# {note[:40]}")


def test_an_untrained_source_shows_how_it_starts(tmp_path):
    torch.manual_seed(0)
    source = nn.Sequential(
        nn.Conv2d(4, 64, 3),
        nn.BatchNorm2d(64),
        nn.Conv2d(64, 64, 1),
        nn.Flatten(),
        nn.Linear(2304, 9),
    )
    nn.init.kaiming_normal_(source[0].weight, mode="fan_out")
    nn.init.zeros_(source[1].weight)
    nn.init.normal_(source[4].weight, std=0.01)
    nn.init.constant_(source[4].bias, -2)
    layers = archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE).graph.layers
    assert [node.op.init for node in layers] == [
        "kaiming_out",
        "zeros",
        "default",
        {"normal": 0.01},
    ]
    assert layers[-1].op.bias_init == -2


def test_trained_weights_show_no_start(tmp_path):
    torch.manual_seed(0)
    source = nn.Conv2d(4, 64, 3)
    source.weight.data = torch.randn(64, 4, 3, 3) ** 3 / 7
    (layer,) = archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE).graph.layers
    assert (layer.op.init, layer.op.bias_init) == ("default", None)
