"""`archspec bench`."""

import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

from archspec.cli import console, options
from archspec.diagnostics.errors import ArchspecError, SpecError

if TYPE_CHECKING:
    from archspec.runtime.profiling.runners import Run, Runners
    from archspec.runtime.profiling.training import TrainingStep

_LAYERS_SHARE = 0.2
"""Of `--seconds`, the part that goes to timing single layers."""


def bench(
    spec: options.SpecArgument = options.DEFAULT_SPEC,
    batch: Annotated[int, options.number(1, 1_000_000, "Samples in a batch.")] = 1,
    threads: Annotated[
        int | None, options.number(1, 1024, "CPU threads; by default PyTorch's.")
    ] = None,
    seconds: Annotated[float, options.number(0.1, 3600, "About how long to measure.", float)] = 3,
    depth: Annotated[int, options.number(1, 999, "How many levels of blocks to time apart.")] = 1,
    weights: options.Weights = None,
    partial: options.Partial = False,
    as_json: options.Json = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Measure the latency on this CPU, each layer's share of the time, and training memory.

    The latency is that of eager PyTorch, `optimize=True` and ONNX Runtime.

    Example: archspec bench resnet18 --batch 8
    """
    from archspec.analysis.memory import activation_bytes, require_memory, weight_bytes

    with redirect_stdout(sys.stderr):
        chosen = options.spec_options(set_, variant, input, strict)
        network, tensors, _ = options.opened(spec, chosen, weights, partial)
    graph = network.graph
    needed = 4 * weight_bytes(graph) + 3 * activation_bytes(graph, batch)
    require_memory(graph, needed, f"timing a batch of {batch:,} in three ways")
    _progress("starting PyTorch")
    import torch

    from archspec.runtime.profiling.layers import layer_seconds
    from archspec.runtime.profiling.report import Report, layer_shares
    from archspec.runtime.profiling.runners import Runners
    from archspec.support.timing import take_turns

    torch.set_num_threads(threads := threads or torch.get_num_threads())
    runners = Runners(graph, tensors, batch)
    with torch.no_grad():
        times = take_turns(_prepared(runners), seconds * (1 - _LAYERS_SHARE), progress=_count_up)
    by_layer = layer_seconds(graph, runners.model, runners.inputs, seconds * _LAYERS_SHARE)
    layers = layer_shares(graph, by_layer, depth)
    report = Report(graph, batch, threads, times, layers, _training(runners, batch))
    if as_json:
        console.say(json.dumps(report.as_json()))
    else:
        console.say(report.title(), "strong")
        console.say("\n".join(report.lines()))


def _prepared(runners: "Runners") -> dict[str, "Run"]:
    from archspec.runtime.profiling.report import WAYS

    runs = {}
    for way, title in WAYS.items():
        _progress(f"preparing {title}")
        try:
            runs[way] = getattr(runners, way)()
        except ArchspecError as refusal:
            _leave_out(title, refusal)
    _progress("measuring")
    return runs


def _training(runners: "Runners", batch: int) -> "TrainingStep | None":
    from archspec.analysis.memory import require_memory, weight_bytes
    from archspec.reports.rows import activation_bytes
    from archspec.runtime.profiling.training import training_step
    from archspec.verify.inputs import random_inputs

    _progress("measuring a training step")
    graph, batch = runners.graph, max(batch, 2)  # Batch norms can't train on one sample.
    try:
        needed = weight_bytes(graph) + batch * activation_bytes(graph.nodes)
        require_memory(graph, needed, f"training on a batch of {batch:,}")
    except SpecError as refusal:
        _leave_out("training", refusal)
        return None
    return training_step(runners.model, random_inputs(graph, batch))


def _leave_out(title: str, refusal: ArchspecError) -> None:
    reason = refusal.diagnostics[0].message if isinstance(refusal, SpecError) else refusal
    console.complain(f"{title} is left out: {reason}", "warning")


def _progress(stage: str) -> None:
    print(console.painter(sys.stderr)(f"{stage}...", "faint"), file=sys.stderr, flush=True)


def _count_up(share: float) -> None:
    if sys.stderr.isatty():
        print(f"{share:.0%}" if share < 1 else "    ", end="\r", file=sys.stderr, flush=True)
