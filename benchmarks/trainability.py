"""Holds the verdict of `archspec inspect` to what really happens in training.

    python benchmarks/trainability.py

Each small network is inspected, on noise and on real samples, and then trained on scikit-learn's
8×8 digits. It has learned if it gets half of the held-out digits right; chance is a tenth.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import archspec

STEPS, BATCH, RATE, HELD_OUT, LEARNED = 300, 32, 2e-3, 400, 0.5


def conv(depth: int, fields: str) -> str:
    return f"conv: {{out: 12, kernel: 3, padding: same, repeat: {depth}, {fields}}}"


def dense(depth: int, fields: str) -> str:
    return f"linear: {{out: 48, repeat: {depth}, {fields}}}"


def residual(depth: int, body: str) -> str:
    return f"{conv(1, 'act: relu')}, residual: {{repeat: {depth}, body: [{body}]}}"


def designs() -> Iterator[tuple[str, str]]:
    """Each network's name, and its layers before the last."""
    for fields, depths in {
        "act: relu": (3, 6, 9, 12, 16, 20, 30),
        "act: relu, init: kaiming": (12, 30),
        "act: relu, init: xavier": (12, 30),
        "act: relu, norm: batchnorm": (10, 30),
        "act: relu, init: {normal: 0.01}": (3, 8),
        "act: relu, init: {normal: 1}": (2, 6, 16),
        "act: relu, bias_init: -3": (3,),
        "act: gelu": (6, 20),
        "act: tanh": (8, 30),
        "act: sigmoid": (2, 4, 6, 10),
    }.items():
        for depth in depths:
            yield f"{depth} convs, {fields}", conv(depth, fields)
    for fields, depths in {
        "act: relu": (4, 10, 16, 30),
        "act: relu, init: kaiming": (20,),
        "act: relu, norm: batchnorm": (8, 20, 40, 80),
        "act: relu, norm: layernorm": (10, 40),
        "act: relu, init: {normal: 1}": (3, 8, 16),
        "act: tanh, init: {normal: 1}": (2, 6, 20),
        "act: tanh, init: orthogonal": (40,),
        "act: sigmoid": (3, 8),
        "act: selu, init: xavier": (30,),
    }.items():
        for depth in depths:
            yield f"{depth} linears, {fields}", dense(depth, fields)
    for fields, depths in {
        "act: relu": (20,),
        "act: relu, norm: batchnorm": (20,),
        "act: relu, init: kaiming": (8, 20, 40),
        "act: gelu, init: zeros": (10,),
    }.items():
        for depth in depths:
            yield f"{depth} residuals, {fields}", residual(depth, conv(1, fields))
    yield "a last layer of zeros", f"{conv(2, 'act: relu')}, {dense(1, 'init: zeros, act: tanh')}"


def accuracy_after_training(spec: str, x: Tensor, labels: Tensor) -> float:
    torch.manual_seed(1)
    module = archspec.build(spec)
    optimiser = torch.optim.Adam(module.parameters(), RATE, fused=True)
    for batch in torch.randint(HELD_OUT, len(x), (STEPS, BATCH)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(x[batch]), labels[batch]).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
    with torch.no_grad():
        return float((module.eval()(x[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]).float().mean())


def digits() -> tuple[Tensor, Tensor]:
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    x = torch.tensor(data.images[order], dtype=torch.float32)[:, None]
    return (x - x.mean()) / x.std(), torch.tensor(data.target[order])


def spec_of(layers: str) -> str:
    return f"{{input: [1, 8, 8], layers: [{layers}, linear: 10]}}"


def main() -> None:
    x, labels = digits()
    agreements: dict[str, list[bool]] = {"noise": [], "digits": []}
    with tempfile.TemporaryDirectory() as folder:
        np.save(samples := Path(folder, "digits.npy"), x[:64].numpy())
        for name, layers in designs():
            accuracy, said = accuracy_after_training(spec_of(layers), x, labels), []
            for kind, files in ("noise", []), ("digits", [samples]):
                found = archspec.inspect(spec_of(layers), files).diagnostics
                codes = [each["code"] for each in found if each["severity"] == "warning"]
                agreements[kind].append(bool(codes) == (accuracy < LEARNED))
                said.append(codes[0] if codes else "sound")
            print(f"{name:48} {accuracy:4.0%}  {said[0]:20} {said[1]}", flush=True)
    for kind, outcomes in agreements.items():
        print(f"on {kind}, the verdict agrees for {sum(outcomes)} of {len(outcomes)} networks")


if __name__ == "__main__":
    main()
