"""`random_brightness` scales the picture's own brightness, however it was normalised."""

import pytest
import torch

import archspec

MEAN = torch.tensor([0.2, 0.4, 0.6]).view(3, 1, 1)


@pytest.mark.parametrize(
    "text",
    [
        "preprocess: {mean: [0.2, 0.4, 0.6], std: 0.25}\nlayers: [random_brightness: 0.5]",
        "layers: [normalize: {mean: [0.2, 0.4, 0.6], std: 0.25}, detach, random_brightness: 0.5]",
        "layers: [random_brightness: 0.5, normalize: {mean: [0.2, 0.4, 0.6], std: 0.25}]",
    ],
)
def test_each_picture_is_multiplied_by_one_factor(text):
    torch.manual_seed(0)
    pictures = torch.rand(64, 3, 4, 4) + 0.1
    x = (pictures - MEAN) / 0.25 if "preprocess" in text else pictures
    factors = (archspec.build(f"input: [3, 4, 4]\n{text}")(x) * 0.25 + MEAN) / pictures
    torch.testing.assert_close(factors, factors[:, :1, :1, :1].expand_as(factors))
    assert 0.5 <= factors.min() < 0.6 and 1.4 < factors.max() <= 1.5
