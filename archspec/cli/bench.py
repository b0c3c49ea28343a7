"""`archspec bench`."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from statistics import median
from typing import Annotated

from archspec.cli import console, options
from archspec.diagnostics.errors import SpecError
from archspec.ops.shapes import show
from archspec.support.timing import take_turns

_TITLES = {"eager": "eager PyTorch", "optimized": "optimize=True", "onnx": "ONNX Runtime"}


def bench(
    spec: options.SpecArgument = options.DEFAULT_SPEC,
    batch: Annotated[int, options.number(1, 1_000_000, "Samples in a batch.")] = 1,
    threads: Annotated[
        int | None, options.number(1, 1024, "CPU threads; by default PyTorch's.")
    ] = None,
    seconds: Annotated[float, options.number(0.1, 3600, "About how long to measure.", float)] = 3,
    weights: options.Weights = None,
    partial: options.Partial = False,
    as_json: options.Json = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Measure the latency on this CPU in eager PyTorch, optimised PyTorch and ONNX Runtime.

    Example: archspec bench resnet18 --batch 8
    """
    from archspec.analysis.memory import activation_bytes, require_memory, weight_bytes

    network = options.checked(spec, options.spec_options(set_, variant, input, strict))
    graph = network.graph
    needed = 4 * weight_bytes(graph) + 3 * activation_bytes(graph, batch)
    require_memory(graph, needed, f"timing a batch of {batch:,} in three ways")
    with redirect_stdout(sys.stderr):
        tensors = options.loaded_weights(network, weights, partial)
    _progress("starting PyTorch")
    import torch

    from archspec.profiling.runners import Runners

    torch.set_num_threads(threads := threads or torch.get_num_threads())
    runners, runs = Runners(graph, tensors, batch), {}
    for name, title in _TITLES.items():
        _progress(f"preparing {title}")
        try:
            runs[name] = getattr(runners, name)()
        except SpecError as refusal:
            console.complain(f"{title} is left out: {refusal.diagnostics[0].message}", "warning")
    _progress("measuring")
    times = take_turns(runs, seconds, progress=_count_up)
    if as_json:
        figures = {name: _figures(each) for name, each in times.items()}
        console.say(json.dumps({"name": graph.name, "batch": batch, "threads": threads} | figures))
        return
    shapes = ", ".join(show((batch, *node.shape)) for node in graph.inputs)
    console.say(f"{graph.name} on {shapes}, {threads} CPU thread{'s' * (threads > 1)}", "strong")
    for line in _table(times, batch):
        console.say(line)


def _progress(stage: str) -> None:
    print(console.painter(sys.stderr)(f"{stage}...", "faint"), file=sys.stderr, flush=True)


def _count_up(share: float) -> None:
    if sys.stderr.isatty():
        print(f"{share:.0%}" if share < 1 else "    ", end="\r", file=sys.stderr, flush=True)


def _figures(times: Sequence[float]) -> dict[str, float]:
    return {"median_ms": 1000 * median(times), "best_ms": 1000 * min(times), "runs": len(times)}


def _table(times: Mapping[str, Sequence[float]], batch: int) -> Iterator[str]:
    row = "{:<14}{:>12}{:>12}{:>12}{:>10}{:>8}".format
    yield row("", "median ms", "best ms", "samples/s", "speed-up", "runs")
    for name, each in times.items():
        typical = median(each)
        yield row(
            _TITLES[name],
            *(f"{1000 * time:,.{3 if time < 1e-3 else 2}f}" for time in (typical, min(each))),
            f"{batch / typical:,.1f}",
            f"{median(times['eager']) / typical:.2f}×",
            f"{len(each):,}",
        )
