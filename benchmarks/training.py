"""Training: an epoch of the command, a step of a built module, and what `recompute` trades."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

import archspec
from archspec.runtime.profiling.training import peak_rise
from benchmarks import peers
from benchmarks.processes import PEERS, Usage, measure
from benchmarks.rows import Row, compared, duration, race

_EPOCHS = 3
_PICTURES = {"train": 96, "val": 16}
"""Of each of two classes."""
_WITH_LIBRARY_MODELS = (
    *("resnet50", "vit_tiny", "swin_tiny", "mobilevit_xxs", "convnextv2_atto", "hrnet_w18"),
    "deeplabv3_resnet50",
)


def epoch(networks: Sequence[str] = ("resnet18:128", "mobilenet_v3_small:224")) -> Iterator[Row]:
    """A network may be followed by the size of its pictures."""
    with TemporaryDirectory() as folder:
        peers.write_class_folders({Path(folder, "data", x): n for x, n in _PICTURES.items()})
        for name, _, size in (each.partition(":") for each in networks):
            size = size or "224"
            options = f"--data data --input 3x{size}x{size} --epochs {_EPOCHS} --force"
            ours = measure(["-m", "archspec", "train", name, *options.split()], folder)
            theirs = measure([PEERS, "train", name, size, str(_EPOCHS)], folder)
            notes = f"whole process: {duration(ours.seconds)} against {duration(theirs.seconds)}"
            epochs = _epoch_seconds(ours), _epoch_seconds(theirs)
            yield compared("`train`, an epoch", f"{name} at {size}", *epochs, notes)


def _epoch_seconds(usage: Usage) -> float:
    ends = [time for time, line in usage.lines if re.match(r"\s*epoch\s+\d", line)]
    return median(end - start for start, end in pairwise(ends))


def step(networks: Sequence[str] = _WITH_LIBRARY_MODELS) -> Iterator[Row]:
    for name in networks:
        batch = 2 if name.startswith("deeplab") else 4
        models = archspec.build(name), peers.library_model(name)
        yield _steps("Training step", name, models, peers.images(name, batch))


def recompute(networks: Sequence[str] = ("resnet50",)) -> Iterator[Row]:
    """With `recompute: true` on every call of a block."""
    for name in networks:
        text = archspec.load(name).files[0].read_text("utf-8")
        text = text.replace("$block: {", "$block: {recompute: true, ")
        models = archspec.build(text), archspec.build(name)
        yield _steps("Training step, `recompute`", name, models, peers.images(name, 8))


def _steps(job: str, name: str, models: Sequence[nn.Module], images: Tensor) -> Row:
    steps = [_step(model, images) for model in models]
    seconds = race(steps[0], steps[1], 12)
    ours, theirs = (peak_rise(each) / 1e6 for each in steps)
    notes = f"peak {ours:,.0f} MB against {theirs:,.0f} MB ({ours / theirs:.0%})"
    return compared(job, f"{name}, batch {len(images)}", *seconds, notes)


def _step(model: nn.Module, images: Tensor) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def step() -> None:
        scores = model(images)
        scores = scores["out"] if isinstance(scores, dict) else scores
        nn.functional.cross_entropy(scores, torch.zeros_like(scores[:, 0]).long()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
