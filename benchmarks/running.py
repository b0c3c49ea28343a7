"""How fast the results run: training steps, optimised modules and ONNX files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import torch
from torch import nn

import archspec
from archspec.profiling.runners import onnx_run
from archspec.verify.compare import error_of, make_responsive, outputs_of
from benchmarks import peers
from benchmarks.rows import Row, compared, duration, times
from benchmarks.warm import race

TORCHVISION_TWINS = (
    *("resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnext50_32x4d", "vgg16"),
    *("googlenet", "inception_v3", "densenet121", "squeezenet1_1", "mobilenet_v2"),
    *("mobilenet_v3_small", "efficientnet_b0", "shufflenet_v2_x1_0", "convnext_tiny"),
    "regnet_y_400mf",
)
_WITH_SE = ("seresnet50", "mobilenet_v3_small", "efficientnet_b0", "regnet_y_400mf")


def train(
    networks: Sequence[str] = ("mobilenet_v3_small", "resnet50", "densenet121"),
) -> Iterator[Row]:
    for name in networks:
        steps = [_step(model, name) for model in (archspec.build(name), peers.twin(name))]
        seconds = race(steps[0], steps[1], 25)
        ours, theirs = (_peak_bytes(step) / 1e6 for step in steps)
        notes = f"peak {ours:,.0f} MB against {theirs:,.0f} MB ({ours / theirs:.0%})"
        yield compared("Training step, batch 8", name, seconds[0], seconds[1], notes)


def _step(model: nn.Module, name: str) -> Callable[[], None]:
    images, labels = peers.images(name, 8), torch.arange(8)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def step() -> None:
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _peak_bytes(step: Callable[[], None]) -> int:
    """The most that PyTorch's allocator holds during a step, beyond what it held before."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(max(accumulate(event.nbytes() for event in events)))


def _lively_pair(name: str) -> list[nn.Module]:
    """A signal that dies away in an untrained network would end in slow denormal numbers."""
    sample = [peers.images(name, 2)]
    return [make_responsive(model, sample) for model in (archspec.build(name), peers.twin(name))]


def optimize(networks: Sequence[str] = TORCHVISION_TWINS) -> Iterator[Row]:
    by_batch: dict[int, dict[str, list[float]]] = {1: {}, 8: {}}
    for name in networks:
        plain, twin = _lively_pair(name)
        fast = archspec.build(name, weights=plain, optimize=True)
        sample = [peers.images(name, 2)]
        if not error_of(*outputs_of(fast, sample), *outputs_of(plain, sample)) < 1e-4:
            raise RuntimeError(f"`optimize=True` changes the output of {name}")
        for batch, results in by_batch.items():
            inputs = [peers.images(name, batch)]
            ours, theirs = (partial(outputs_of, model, inputs) for model in (fast, twin))
            results[name] = race(ours, theirs, 2)
            compared(f"batch {batch}", name, *results[name])
    for batch, results in by_batch.items():
        yield _summary(f"`optimize=True`, batch {batch}", results)


def runtime(networks: Sequence[str] = (*TORCHVISION_TWINS, "seresnet50")) -> Iterator[Row]:
    results = {}
    for name in networks:
        (model, twin), image = _lively_pair(name), peers.images(name)
        with TemporaryDirectory() as folder:
            paths = Path(folder, "ours.onnx"), Path(folder, "peer.onnx")
            archspec.export_onnx(name, paths[0], weights=model)
            peers.export_model(twin, image, paths[1])
            ours, theirs = (onnx_run(path, [image]) for path in paths)
            results[name] = race(ours, theirs, 2)
        compared("batch 1", name, *results[name])
    yield _summary("ONNX Runtime, batch 1", results)
    if gated := {name: results[name] for name in _WITH_SE if name in results}:
        yield _summary("ONNX Runtime, batch 1, with SE", gated)


def _summary(job: str, results: Mapping[str, Sequence[float]]) -> Row:
    ours, theirs = map(geometric_mean, zip(*results.values(), strict=True))
    ratios = sorted((peer / own, name) for name, (own, peer) in results.items())
    ends = " to ".join(f"{times(ratio)} ({name})" for ratio, name in (ratios[0], ratios[-1]))
    networks = f"geometric mean of {len(results)}"
    return Row(job, networks, duration(ours), duration(theirs), times(theirs / ours), ends)
