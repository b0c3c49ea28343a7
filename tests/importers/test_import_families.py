"""The steps by which published families take unusual sizes, each in a small module."""

import pytest
import torch
from import_cases import Net, assert_equals_module, built_from
from support import assert_close, outputs_of, run_onnx
from torch import nn

import archspec
from archspec.importers.checks import readings


def imported(module, shape, folder):
    archspec.import_model(module, folder / "new.yaml", input=shape)
    return folder / "new.yaml"


@pytest.mark.parametrize(
    "pool",
    [
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.AvgPool2d(3, 2, ceil_mode=True),
        nn.AvgPool2d(5, 3, 1, ceil_mode=True),
    ],
)
def test_rounding_up_takes_a_map_smaller_than_the_window(pool, tmp_path):
    """As VoVNet's last pool does."""
    module, x = nn.Sequential(nn.Conv2d(3, 4, 1), pool), torch.randn(2, 3, 2, 7)
    path = imported(module, [3, 9, 9], tmp_path)
    assert_equals_module(path, module, (3, 2, 7))
    for dynamic, shape in (True, None), (False, (3, 2, 7)):
        file = archspec.export_onnx(
            built_from(path, shape), tmp_path / f"{dynamic}.onnx", dynamic=dynamic
        )
        assert_close(run_onnx(file, [x]), outputs_of(module, [x]))


def test_a_pool_may_read_nothing_but_a_pad_before_it(tmp_path):
    """As NASNet's shifted path does, at odd sizes."""
    module = nn.Sequential(nn.Conv2d(3, 4, 1), nn.ZeroPad2d((-1, 1, -1, 1)), nn.AvgPool2d(1, 2))
    assert_equals_module(imported(module, [3, 8, 8], tmp_path), module, (3, 7, 9))


def test_einsum_takes_its_operands_as_a_list(tmp_path):
    """As CvT gives them."""
    module = Net(lambda _, x: torch.einsum("blk,btk->blt", [x, x.relu()]))
    assert_equals_module(imported(module, [4, 6], tmp_path), module, (4, 6))


class Patches(nn.Module):
    """It takes only whole patches."""

    def __init__(self, is_fixed=False):
        super().__init__()
        self.embed = nn.Conv2d(3, 4, 14, 14)
        self.positions = nn.Parameter(torch.randn(4, 39, 39) if is_fixed else torch.randn(4, 1, 1))

    def forward(self, x):
        assert x.shape[2] % 14 == 0
        assert x.shape[3] % 14 == 0
        return (self.embed(x) + self.positions).relu().mean((2, 3))


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_large_network_is_checked_on_a_smaller_input(is_fixed, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(readings, "HEAVY_MACS", 1000)
    caplog.set_level("INFO", "archspec")
    module = Patches(is_fixed)
    assert_equals_module(imported(module, [3, 546, 546], tmp_path), module, (3, 546, 546))
    assert ("checks start from 3×126×126" in caplog.text) != is_fixed


def test_a_map_of_one_block_is_read_again_with_more(tmp_path):
    """HaloNet's last stage has one block at the usual size, which hides how blocks are arranged."""
    halo = pytest.importorskip("timm.layers.halo_attn").HaloAttn(8, num_heads=2, block_size=8)
    module = nn.Sequential(nn.Conv2d(3, 8, 8, 8), halo)
    assert_equals_module(imported(module, [3, 64, 64], tmp_path), module, (3, 192, 128))
