"""Weights for comparisons respond to the input, and don't magnify rounding."""

import torch
from torch import nn

from archspec.verify.compare import TOLERANCE, error_of, outputs_of, responds
from archspec.verify.inputs import noise
from archspec.verify.responsive import make_responsive


class AttentionBehindBatchNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.before, self.after = nn.BatchNorm1d(width), nn.BatchNorm1d(width)
        self.qkv = nn.Conv1d(width, 3 * width, 1, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(nn.functional.silu(self.before(x))).mT.chunk(3, -1)
        return x + self.after(nn.functional.scaled_dot_product_attention(q, k, v).mT)


def test_deep_attention_behind_batch_norms_keeps_its_rounding_small():
    model = nn.Sequential(*(AttentionBehindBatchNorm(32) for _ in range(30)))
    make_responsive(model, noise([(32, 256)], seed=1))
    x = 2 * noise([(32, 256)], batch=8, seed=2)[0]
    [rounded] = outputs_of(model, [x])
    [precise] = outputs_of(model.double(), [x.double()])
    assert responds(rounded)
    assert error_of(rounded, precise) < TOLERANCE


def test_a_network_that_draws_noise_is_not_damped():
    class Noisy(nn.Module):
        def forward(self, x):
            return x + torch.randn_like(x)

    inputs = noise([(4, 16)])
    calm = make_responsive(nn.Sequential(nn.BatchNorm1d(4)), inputs)
    noisy = make_responsive(nn.Sequential(nn.BatchNorm1d(4), Noisy()), inputs)
    assert torch.equal(noisy[0].running_var, calm[0].running_var)
