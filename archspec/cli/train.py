"""`archspec train`."""

import shlex
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from archspec.cli import console, options
from archspec.cli.terminal import Terminal
from archspec.diagnostics.errors import ArchspecError
from archspec.models.opening import network_for
from archspec.support.display import SilentDisplay
from archspec.support.extras import require


def train(
    spec: options.SpecArgument = options.DEFAULT_SPEC,
    *,
    data: options.Data,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="Where the best model is saved."),
    ] = Path("best.safetensors"),
    task: options.TaskOption = None,
    column: options.Column = None,
    file_column: options.FileColumn = None,
    group_column: options.GroupColumn = None,
    masks: options.Masks = None,
    weights: options.Weights = None,
    partial: options.Partial = False,
    teacher: options.Teacher = None,
    epochs: options.Epochs = None,
    batch: options.TrainingBatch = None,
    rate: options.Rate = None,
    seed: options.TrainingSeed = None,
    augment: options.Augment = None,
    balance: options.Balance = None,
    precision: options.Precision = None,
    json_: options.Json = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last epoch.")] = False,
    force: options.Force = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Train on class folders, a table, or pictures with masks or targets. --weights fine-tunes.

    Example: archspec train spec.yaml --data flowers/ -o best.safetensors
    """
    if output.suffix.lower() != ".safetensors":
        raise typer.BadParameter("it names a .safetensors file", param_hint="-o")
    spec_options = options.spec_options(set_, variant, input, strict)
    network, sources = network_for(spec, spec_options, options.weight_sources(weights) or None)
    for module in "accelerate", "matplotlib":
        require(module, "train")
    from archspec.data.decoding import silence_pillow
    from archspec.data.examples import DataOptions
    from archspec.training.devices import Processes, relaunch_if_alone
    from archspec.training.request import TrainingRequest, augmentations_in
    from archspec.training.session import TrainingRun

    relaunch_if_alone()
    silence_pillow()
    request = TrainingRequest(
        network,
        data,
        output,
        sources,
        partial,
        options.task_named(task),
        DataOptions(column or (), file_column, group_column, masks),
        teacher,
        epochs,
        batch,
        rate,
        seed,
        augmentations_in(augment),
        balance,
        cast(Any, precision),
        resume,
        force,
    )
    processes = Processes()
    display = Terminal(json_) if processes.rank == 0 else SilentDisplay()
    if processes.rank == 0:
        console.report(network.diagnostics)
    try:
        TrainingRun(request, processes, display).run()
    except KeyboardInterrupt:
        kept = "; to go on, add --resume" if request.checkpoint.exists() else ""
        display.warn(f"stopped{kept}")
        raise typer.Exit(options.INTERRUPTED) from None
    except ArchspecError:
        if processes.is_first_here:
            raise
        raise typer.Exit(1) from None  # Each machine's first process tells why.
    processes.finish()
    display.say(f"wrote {output} and {request.curves}")
    display.say(f"next, run: archspec run {shlex.quote(str(output))} FILE")
