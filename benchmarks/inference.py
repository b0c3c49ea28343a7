"""How fast optimised modules and ONNX files run."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from torch import nn

import archspec
from archspec.backends.onnx.inference.sessions import settings_for
from archspec.backends.onnx.runtime import onnxruntime, open_session
from archspec.frontend.parse.library import bundled_names
from archspec.runtime.profiling.runners import Run, session_run
from archspec.verify.compare import compare, outputs_of
from archspec.verify.inputs import random_inputs
from archspec.verify.responsive import make_responsive
from benchmarks import peers
from benchmarks.rows import Row, clock, compared, duration, race, summary

BUNDLED = tuple(bundled_names())
_CONVOLUTIONAL = (
    *("resnet50", "googlenet", "inception_v3", "densenet121", "mobilenet_v3_small"),
    *("efficientnet_b0", "shufflenet_v2_x1_0", "convnext_tiny", "regnet_y_400mf"),
)
_SMALLER_AT_BATCH_8 = {"unet": [1, 284, 284], "deeplabv3_resnet50": [3, 256, 256]}
"""At their own sizes, each call would take over ten seconds on two cores."""


def optimize_1(networks: Sequence[str] = BUNDLED) -> Iterator[Row]:
    """Networks that take under a millisecond, where the call itself shows, get their own row."""
    results = _beside_onnx_runtime(networks, 1)
    tiny = {name: seconds for name, seconds in results.items() if seconds[1] < 0.001}
    if others := {name: seconds for name, seconds in results.items() if name not in tiny}:
        yield summary("`optimize=True`, batch 1", others)
    if tiny:
        yield summary("`optimize=True`, batch 1, under 1 ms", tiny)


def optimize_8(networks: Sequence[str] = BUNDLED) -> Iterator[Row]:
    yield summary("`optimize=True`, batch 8", _beside_onnx_runtime(networks, 8))


def winograd(
    networks: Sequence[str] = ("vgg16", "resnet34", "repvgg_a0", "unet", "yolo"),
) -> Iterator[Row]:
    yield summary("`optimize=True`, batch 4, 3×3 convs", _beside_onnx_runtime(networks, 4))


def _beside_onnx_runtime(networks: Sequence[str], batch: int) -> dict[str, list[float]]:
    """For each network, the seconds of the optimised module and of ONNX Runtime."""
    results = {}
    for name in networks:
        network = archspec.load(name, input=_SMALLER_AT_BATCH_8.get(name) if batch == 8 else None)
        model, inputs = _responsive(network), random_inputs(network.graph, batch)
        ours = partial(archspec.build(network, weights=model, optimize=True), *inputs)
        theirs = session_run(_exported(network, model), inputs)
        start = clock()
        got = outputs_of(ours.func, inputs)
        first = clock() - start
        wanted = list(map(torch.from_numpy, theirs()))
        agreement = compare(map(str, range(len(got))), got, wanted)
        results[name] = race(ours, theirs, 1)
        notes = f"first call {duration(first)}, {agreement}"
        compared(f"batch {batch}", name, *results[name], notes)
    return results


def eager(networks: Sequence[str] = ("lenet5", "siamese", "tcn", "resnet50")) -> Iterator[Row]:
    results = {}
    for name in networks:
        model = _responsive(network := archspec.load(name))
        fast = archspec.build(network, weights=model, optimize=True)
        inputs = random_inputs(network.graph, 1)
        with torch.no_grad():
            results[name] = race(partial(fast, *inputs), partial(model, *inputs), 1)
    yield summary("`optimize=True`, beside eager", results)


def shapes(networks: Sequence[str] = ("resnet18", "mobilenet_v2")) -> Iterator[Row]:
    """Every call has a size that hasn't come before."""
    for name in networks:
        model = _responsive(network := archspec.load(name))
        fast = archspec.build(network, weights=model, optimize=True)
        session, times = _exported(network, model, dynamic=True), []
        for step in range(60):
            x = torch.randn(1, 3, 160 + 2 * step, 300 - step)
            times.append([_once(run) for run in (partial(fast, x), session_run(session, [x]))])
        ours, theirs = map(median, zip(*times[1:], strict=True))
        notes = f"the first call takes {duration(times[0][0])}"
        yield compared("`optimize=True`, changing sizes", name, ours, theirs, notes)


def runtime(networks: Sequence[str] = _CONVOLUTIONAL) -> Iterator[Row]:
    yield summary("Our ONNX file, convolutional", {name: _files(name) for name in networks})


def attention(
    networks: Sequence[str] = ("vit_tiny", "swin_tiny", "mobilevit_xxs"),
) -> Iterator[Row]:
    yield summary("Our ONNX file, attention", {name: _files(name) for name in networks})


def _files(name: str) -> list[float]:
    network = archspec.load(name)
    inputs = random_inputs(network.graph, 1)
    peer = make_responsive(peers.library_model(name), random_inputs(network.graph, 2))
    with TemporaryDirectory() as folder:
        peers.export_model(peer, inputs[0], path := Path(folder, "peer.onnx"))
        theirs = session_run(_session(path), inputs)
    seconds = race(session_run(_exported(network, _responsive(network)), inputs), theirs, 2)
    compared("batch 1", name, *seconds)
    return seconds


def _responsive(network: archspec.Network) -> nn.Module:
    """The module, scaled so that its signal lasts: one that dies away ends in slow denormals."""
    return make_responsive(archspec.build(network), random_inputs(network.graph, 2))


def _exported(
    network: archspec.Network, model: nn.Module, dynamic: bool = False
) -> onnxruntime.InferenceSession:
    with TemporaryDirectory() as folder:
        path = Path(folder, "ours.onnx")
        return _session(archspec.export_onnx(network, path, weights=model, dynamic=dynamic))


def _session(path: Path) -> onnxruntime.InferenceSession:
    """With PyTorch's number of threads, which soon rest, so that the other side can be timed."""
    return open_session(path, settings_for(torch.get_num_threads()))


def _once(run: Run) -> float:
    start = clock()
    run()
    return clock() - start
