"""Training from the weights of a wider, narrower, deeper or shallower network."""

from pathlib import Path

import numpy as np
import pytest
import torch

import archspec
from archspec.verify.compare import error_of

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.slow]

SPEC = """
params: {w: 8, d: 1}
input: [2, 16]
defaults: {conv: {kernel: 3, padding: same}}
layers:
  - conv: {name: stem, out: $w, act: tanh}
  - residual: {name: blocks, repeat: $d, body: [conv: {out: $w, act: tanh}, conv: $w]}
  - global_avgpool
  - linear: {name: head, out: 1}
"""
STILL = {"epochs": 1, "rate": 1e-9}
"""A run that ends with the weights that it started from."""


@pytest.fixture
def signals():
    """Signals far from 0, in `data`, and a network trained on them in `small.safetensors`."""
    random = np.random.default_rng(0)
    values = 900 + 30 * (random.normal(size=(96, 2, 1)) + random.normal(size=(96, 2, 16)) / 2)
    Path("data").mkdir()
    rows = ["file,y"]
    for number, signal in enumerate(values):
        np.save(f"data/{number}.npy", signal.astype(np.float32))
        rows.append(f"{number}.npy,{100 * (signal[0] - signal[1]).mean()}")
    Path("data/table.csv").write_text("\n".join(rows))
    Path("spec.yaml").write_text(SPEC)
    archspec.train("spec.yaml", "data", output="small.safetensors", epochs=3)
    return torch.tensor(values, dtype=torch.float32)


def variation(module, signals):
    outputs = module.eval()(signals).detach()
    return outputs - outputs.mean()


def trained_from(weights, params, **options):
    options |= {"weights": weights, "partial": True, "params": params, "force": True}
    archspec.train("spec.yaml", "data", output="next.safetensors", **options)
    return archspec.build("next.safetensors")


def test_a_grown_network_starts_as_its_source_and_its_new_parts_learn(signals):
    small, params = archspec.build("spec.yaml", weights="small.safetensors"), {"w": 24, "d": 2}
    start = trained_from("small.safetensors", params, **STILL)
    assert error_of(variation(start, signals), variation(small, signals)) < 1e-3
    end = trained_from("small.safetensors", params, epochs=15).state_dict()
    for key, before in start.state_dict().items():
        if before.ndim == 3:
            assert ((end[key] - before).abs() > 1e-4).float().mean() > 0.75, key
            assert torch.pdist(end[key].flatten(1)).min() > 1e-4, key


def test_a_narrower_network_is_refitted_to_its_source(signals):
    """Each channel of the source has a copy, so half of them can give all its values."""
    source = archspec.build("small.safetensors", params={"w": 16}, partial=True)
    small = archspec.build("small.safetensors")
    for key, tensor in small.state_dict().items():
        if tensor.ndim > 1 and key != "stem.weight":
            tensor = torch.cat([tensor, tensor], 1) / 2
        copied = tensor if key.startswith("head") else torch.cat([tensor, tensor])
        source.state_dict()[key].copy_(copied)
    wanted = variation(source, signals)
    sliced = archspec.build("spec.yaml", weights=source, partial=True)
    error = error_of(variation(trained_from(source, {}, **STILL), signals), wanted)
    assert error < 0.05
    assert error < error_of(variation(sliced, signals), wanted) / 5
