"""`archspec prune`."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli import options
from archspec.cli.terminal import Terminal
from archspec.diagnostics.errors import ArchspecError
from archspec.passes.pruning.budget import budget_of


def prune(
    model: options.ModelArgument,
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="NEW.yaml", help="The spec to write.")
    ],
    max_macs: options.MaxMacs = None,
    max_params: options.MaxParams = None,
    max_latency: options.MaxLatency = None,
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="Samples to choose channels and refit on. With labels, it is scored too.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="A layer or a block that stays as it is."),
    ] = None,
    samples: Annotated[
        int | None, options.number(1, 10**6, "The most samples to use; by default up to 1,024.")
    ] = None,
    json_: options.Json = False,
    task: options.TaskOption = None,
    column: options.Column = None,
    file_column: options.FileColumn = None,
    masks: options.Masks = None,
    weights: options.Weights = None,
    partial: options.Partial = False,
    force: options.Force = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Remove channels, heads and blocks to meet a budget; writes NEW.safetensors too.

    Example: archspec prune best.safetensors --max-macs 50% --data flowers/ -o small.yaml
    """
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise typer.BadParameter("name a .yaml file", param_hint="-o")
    try:
        budget = budget_of({"macs": max_macs, "params": max_params, "latency": max_latency})
    except ArchspecError as error:
        raise typer.BadParameter(str(error)) from None
    spec_options = options.spec_options(set_, variant, input, strict)
    with redirect_stdout(sys.stderr if json_ else sys.stdout):
        loaded = options.opened(model, spec_options, weights, partial)

    from archspec.data.decoding import silence_pillow
    from archspec.data.examples import DataOptions
    from archspec.runtime.pruning.job import PruningRequest, prune_model
    from archspec.runtime.pruning.outcome import NEEDS_TRAINING

    silence_pillow()
    data_options, terminal = DataOptions(column or (), file_column, None, masks), Terminal(json_)
    request = PruningRequest(
        output, budget, keep or (), data, samples, options.task_named(task), data_options, force
    )
    outcome = prune_model(loaded, request, terminal)
    terminal.record(outcome.to_json())
    terminal.say("\n".join(outcome.lines()))
    terminal.say(f"wrote {' and '.join(map(str, outcome.paths))}")
    if not loaded.tensors:
        beside = output.with_suffix(".safetensors")
        stale = f"; {beside} is left from before" if beside.exists() else ""
        terminal.say(f"it needs training; to keep trained weights, give them with --weights{stale}")
    elif outcome.is_changed:
        # `train` opens its teacher with no options.
        is_whole_model = not (weights or set_ or variant or input)
        words = [outcome.paths[-1], "--data", data if outcome.scores else "DATA"]
        words += ["--teacher", model] if is_whole_model else []
        if not data:
            terminal.say(NEEDS_TRAINING)
        terminal.say(f"to recover the rest: archspec train {shlex.join(map(str, words))}")
