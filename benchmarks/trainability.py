"""Holds the verdict of `archspec inspect` to what really happens in training.

    python benchmarks/trainability.py

Each small network is inspected, on noise and on real samples, and then trained on scikit-learn's
8×8 digits. It has learned if it gets half of the held-out digits right; chance is a tenth.
Where `inspect` offers fixes, the network with the first of them is trained too.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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


def calibrating_designs() -> Iterator[tuple[str, str]]:
    """Those by which the limits were chosen: each one's name, and its layers before the last."""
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


def further_designs() -> Iterator[tuple[str, str]]:
    """Other kinds of network, which had no part in choosing the limits."""
    for fields, depths in {
        "act: relu": (2, 4, 8),
        "act: silu": (3, 7),
        "act: sigmoid": (1, 3),
        "act: leaky_relu, init: kaiming": (8,),
        "act: sigmoid, norm: batchnorm": (4,),
        "act: relu, bias: false, init: {normal: 0.001}": (3,),
    }.items():
        for depth in depths:
            stages = ", maxpool: 2, ".join([conv(depth, fields)] * 3)
            yield f"3 stages of {depth}, {fields}", f"{stages}, global_avgpool"
    for fields, depths in {"act: relu6": (2, 12), "act: relu6, norm: batchnorm": (12,)}.items():
        pair = f"{conv(1, f'groups: 12, {fields}')}, conv: {{out: 12, kernel: 1, {fields}}}"
        for depth in depths:
            stack = f"group: {{repeat: {depth}, layers: [{pair}]}}"
            yield f"{depth} separable convs, {fields}", f"{conv(1, fields)}, {stack}"
    patches, attention = "conv: {out: 24, kernel: 4, stride: 4}", "attention: {heads: 2}"
    for depth in 2, 16:
        for kind, part in ("group", "layers"), ("residual", "body"):
            stack = f"{kind}: {{repeat: {depth}, {part}: [{attention}]}}"
            yield f"{depth} attentions, each a {kind}", f"{patches}, {stack}, flatten"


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


def applied(spec: str, fix: dict[str, Any]) -> str:
    for edit in sorted(fix["edits"], key=lambda edit: -edit["start"]):
        spec = spec[: edit["start"]] + edit["text"] + spec[edit["end"] :]
    return spec


def compare(designs: Iterator[tuple[str, str]], x: Tensor, labels: Tensor, samples: Path) -> None:
    """Print a line for each network, and then how often each outcome came."""
    outcomes = Counter[str]()
    for name, layers in designs:
        spec = spec_of(layers)
        accuracy = accuracy_after_training(spec, x, labels)
        fate, line = "learned" if accuracy >= LEARNED else "failed", f"{name:56} {accuracy:4.0%}"
        on_noise, on_digits = archspec.inspect(spec), archspec.inspect(spec, samples)
        for kind, result in ("noise", on_noise), ("digits", on_digits):
            verdict = "sound" if result.sound else "hopeless"
            outcomes[f"on {kind}, called {verdict} and {fate}"] += 1
            line += f"  {verdict:8}"
        if not on_noise.sound and (fixes := on_noise.diagnostics[-1]["fixes"]):
            accuracy = accuracy_after_training(applied(spec, fixes[0]), x, labels)
            outcomes[f"with the first fix, {'learned' if accuracy >= LEARNED else 'failed'}"] += 1
            line += f"  {accuracy:4.0%} after: {fixes[0]['title']}"
        print(line, flush=True)
    for outcome, count in sorted(outcomes.items()):
        print(f"{outcome}: {count}")


def main() -> None:
    x, labels = digits()
    with tempfile.TemporaryDirectory() as folder:
        np.save(samples := Path(folder, "digits.npy"), x[:64].numpy())
        for designs in calibrating_designs(), further_designs():
            compare(designs, x, labels, samples)
            print()


if __name__ == "__main__":
    main()
