"""Random chains of layout operations, reductions and arithmetic, against PyTorch itself."""

import random
from math import prod

import pytest
import torch
from import_cases import Net, capture
from support import assert_close, outputs_of

from archspec.backends.pytorch.build import build_module
from archspec.importers.results import written
from archspec.verify.compare import responds


def factors(count, rank, draw):
    sizes = [1] * rank
    for prime in range(2, count + 1):
        while count % prime == 0:
            sizes[draw.randrange(rank)] *= prime
            count //= prime
    return sizes


def random_step(x, draw):
    """A function that takes values like `x`, of any batch size."""
    rank, axis = x.ndim, draw.randrange(1, x.ndim)
    size = x.shape[axis]
    order = [0, *draw.sample(range(1, rank), rank - 1)]
    shape = factors(prod(x.shape[1:]), draw.randint(1, 4), draw)
    start, step = draw.randrange(size), draw.randint(1, 2)
    axes = draw.sample(range(1, rank), draw.randint(1, rank - 1))
    weight, matrix = torch.randn(size, *[1] * (rank - 1 - axis)), torch.randn(x.shape[-1], 3)
    steps = [
        *[lambda x: x.permute(order), lambda x: x.reshape(-1, *shape)] * 3,
        lambda x: x[(slice(None),) * axis + (slice(start, None, step),)],
        lambda x: torch.cat([x, x.tanh()], axis),
        lambda x: torch.stack([x, x.tanh()], axis).flatten(axis, axis + 1),
        lambda x: x.repeat_interleave(2, axis),
        lambda x: x + x.mean(axes, keepdim=True),
        lambda x: x * x.sum(axis, keepdim=True).tanh(),
        lambda x: x.amax(axes, keepdim=True),
        lambda x: x + x.softmax(axis),
        lambda x: x + x.transpose(1, axis).reshape(x.shape),
        lambda x: x * weight,
        lambda x: x @ matrix,
    ]
    return draw.choice(steps)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_chain(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    shape = tuple(draw.choice([1, 2, 4, 6, 9]) for _ in range(draw.randint(1, 4)))
    x = wanted = torch.randn(3, *shape)
    source = torch.nn.Sequential()
    while len(source) < 7:
        step = random_step(wanted, draw)
        if not responds(step(wanted)):
            continue
        source.append(Net(lambda _, x, step=step: step(x)))
        wanted = step(wanted)
    spec = written(capture(source, {"input": shape}))
    assert_close(outputs_of(build_module(spec.graph, spec.tensors), [x]), [wanted])
