"""An import follows its source to other sizes, or is held to the one that was verified."""

import math

import pytest
import timm
import torch
from import_cases import Net, assert_equals_module, built_from, keywords
from torch import nn
from torch.nn import functional as F

import archspec
from archspec.importers.run import ImportRequest, run_import

SHAPE, OTHERS = (3, 32, 32), [(3, 51, 45), (3, 26, 70)]


def around(function):
    """With a conv at hand that keeps the size, and one that halves it."""
    return Net(function, keep=nn.Conv2d(3, 4, 3, padding=1), halve=nn.Conv2d(4, 4, 3, 2))


def padded_to_a_multiple(m, x):
    h, w = x.shape[2:]
    return m.keep(F.pad(x, (0, -w % 8, 0, -h % 8), "reflect"))[..., :h, :w]


def resized_if_needed(m, x):
    skip = m.keep(x)
    up = F.interpolate(F.max_pool2d(skip, 2), scale_factor=2)
    return skip + (up if up.shape == skip.shape else F.interpolate(up, skip.shape[2:]))


def padded_if_odd(m, x):
    skip = m.keep(x)
    up = F.interpolate(F.max_pool2d(skip, 2), scale_factor=2)
    lacks = [int(skip.shape[axis] != up.shape[axis]) for axis in (2, 3)]
    return torch.cat([skip, F.pad(up, (0, lacks[1], 0, lacks[0]), "replicate")], 1)


def cropped_skip(m, x):
    skip = m.keep(x)
    small = m.halve(skip)
    (h, w), (whole_h, whole_w) = small.shape[2:], skip.shape[2:]
    top, left = (whole_h - h) // 2, (whole_w - w) // 2
    return small + skip[:, :, top : top + h, left : left + w]


def with_coordinates(m, x):
    rows, columns = torch.meshgrid(*(torch.arange(n) + 0.5 for n in x.shape[2:]), indexing="ij")
    return m.keep(x)[:, :2] * torch.stack([columns, rows])


FOLLOWING = {
    "mean by hand": (
        lambda m, x: m.keep(x).sum((2, 3)) / x.shape[2:].numel(),
        "conv reduce affine",
    ),
    "a root": (lambda m, x: m.keep(x) / math.sqrt(x.size(2) * x.size(3)), "conv affine"),
    "a constant size": (lambda m, x: m.keep(F.interpolate(x, (32, 32))), "upsample conv"),
    "a share": (lambda m, x: F.interpolate(x, [int(0.3 * n) for n in x.shape[2:]]), "upsample"),
    "at least": (lambda m, x: F.interpolate(x, [max(n, 40) for n in x.shape[2:]]), "upsample"),
    "the input's": (
        lambda m, x: F.interpolate(m.halve(m.keep(x)), x.shape[2:]),
        "conv conv upsample",
    ),
    "a fixed pad": (lambda m, x: m.halve(F.pad(m.keep(x), (0, 1, 0, 1))), "conv conv"),
    "a multiple": (padded_to_a_multiple, "pad conv slice slice"),
    "a skipped step": (resized_if_needed, "conv maxpool upsample upsample add"),
    "a pad of one": (padded_if_odd, "conv maxpool upsample pad concat"),
    "a centre": (cropped_skip, "conv conv crop add"),
    "coordinates": (with_coordinates, "conv slice fill grid mul"),
    "a line": (lambda m, x: x * torch.linspace(-1, 1, x.shape[3]), "fill grid affine to_map mul"),
    "the whole map": (lambda m, x: F.avg_pool2d(x, x.shape[2:]), "global_avgpool"),
    "one axis": (lambda m, x: F.adaptive_max_pool2d(m.keep(x), (None, 1)), "conv reduce"),
    "a fixed window": (
        lambda m, x: F.avg_pool2d(m.keep(x)[..., :26, :26], 26),
        "conv slice slice avgpool",
    ),
}


@pytest.mark.parametrize("name", FOLLOWING)
def test_arithmetic_on_sizes_is_kept(name, tmp_path):
    function, layers = FOLLOWING[name]
    source, path = around(function), tmp_path / "new.yaml"
    assert keywords(archspec.import_model(source, path, input=SHAPE)) == layers
    for shape in SHAPE, *OTHERS:
        assert_equals_module(path, source, shape)


def test_padding_that_comes_to_tensorflows_is_same(tmp_path):
    pool = timm.layers.create_pool2d("max", 3, 2, padding="same")
    source, path = nn.Sequential(timm.layers.Conv2dSame(4, 4, 3, 2), pool), tmp_path / "new.yaml"
    assert keywords(archspec.import_model(source, path, input=(4, 9, 9))) == "conv maxpool"
    assert_equals_module(path, source, (4, 16, 12))


def test_a_name_decides_nothing(tmp_path):
    source = type("Conv2dSame", (nn.Conv2d,), {})(3, 4, 3, 2, 1)
    archspec.import_model(source, tmp_path / "new.yaml", input=(3, 9, 9))
    assert_equals_module(tmp_path / "new.yaml", source, (3, 16, 12))


@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (lambda m, x: m.keep(x) * len(range(x.shape[2] * x.shape[3])), "this input size"),
        (lambda m, x: m.keep(x) * sum(1 for _ in x.unbind(3)), "sizes from 1×32 up to any×32"),
    ],
    ids=["a lost formula", "a count of results"],
)
def test_a_spec_that_would_differ_is_held_to_its_size(function, sizes, tmp_path):
    source, path = around(function), tmp_path / "new.yaml"
    assert f"held to {sizes}" in run_import(source, path, ImportRequest(SHAPE)).checks[-1]
    assert_equals_module(path, source, SHAPE)
    with pytest.raises(archspec.SpecError, match="wouldn't equal its source"):
        archspec.load(path, input=OTHERS[0])
    with pytest.raises(Exception, match="wouldn't equal its source"):
        built_from(path)(torch.zeros(1, *OTHERS[0]))


def test_a_classifier_whose_head_fixes_its_size_can_still_be_given_another(tmp_path):
    source = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(3600, 2))
    archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)
    assert archspec.load(tmp_path / "new.yaml", input=OTHERS[0]).outputs == {"output": [2]}


def test_tracing_leaves_the_builtins_of_the_sources_file_alone(tmp_path):
    archspec.import_model(around(FOLLOWING["a share"][0]), tmp_path / "new.yaml", input=SHAPE)
    assert "int" not in globals()
    assert type(math) is type(torch)


class Averaged(nn.Module):
    def forward(self, x, context):
        return (x + context.sum(2, keepdim=True)) / context.shape[2]


def test_inputs_that_happen_to_have_one_size_are_told_apart(tmp_path):
    archspec.import_model(Averaged(), tmp_path / "new.yaml", input={"x": (4, 9), "context": (4, 9)})
    assert_equals_module(tmp_path / "new.yaml", Averaged(), (4, 6), (4, 15))
