"""`archspec sweep`."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from archspec.cli import options
from archspec.cli.terminal import Terminal
from archspec.diagnostics.errors import ArchspecError
from archspec.models.opening import open_draft
from archspec.passes.pruning.budget import budgets_of
from archspec.training.sweep.axes import Axis, axis_of
from archspec.training.sweep.halving import FINISHES


def sweep(
    spec: options.SpecArgument = options.DEFAULT_SPEC,
    *,
    vary: Annotated[
        list[str],
        typer.Option(
            metavar="NAME=VALUES",
            help="A param, `input` or `rate`, with a list or a range: 8,16,32 or 2..5 or 8..64x2.",
        ),
    ],
    max_macs: options.MaxMacs = None,
    max_params: options.MaxParams = None,
    max_latency: options.MaxLatency = None,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Train on this; else only costs are shown.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="The study; by default study/."),
    ] = None,
    storage: Annotated[
        str | None, typer.Option(metavar="URL", help="A database that several workers share.")
    ] = None,
    cost: Annotated[
        str | None, options.choice(("macs", "params", "latency"), "What scores are set against.")
    ] = None,
    finish: Annotated[
        str, options.choice(FINISHES, "Which variants are trained in full.")
    ] = "best",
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
    force: options.Force = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Try a spec's params under a budget: their costs, and with --data their scores.

    Example: archspec sweep spec.yaml --vary width=8,16,32 --max-macs 3M --data photos/ -o study/
    """
    try:
        axes = list(map(_axis, vary))
        budgets = budgets_of({"macs": max_macs, "params": max_params, "latency": max_latency})
    except ArchspecError as error:
        raise typer.BadParameter(str(error)) from None

    from archspec.data.decoding import silence_pillow
    from archspec.data.examples import DataOptions
    from archspec.training.request import TrainingRequest, augmentations_in
    from archspec.training.sweep import run
    from archspec.training.sweep.candidates import Family

    silence_pillow()
    spec_options = options.spec_options(set_, variant, input, strict)
    family = Family(open_draft(spec, spec_options), axes)
    training = None
    if data:
        training = TrainingRequest(
            family.first_that_checks(),
            data,
            weights=options.weight_sources(weights) or None,
            partial=partial,
            task=options.task_named(task),
            data_options=DataOptions(column or (), file_column, group_column, masks),
            teacher=teacher,
            epochs=epochs,
            batch=batch,
            rate=rate,
            seed=seed,
            augment=augmentations_in(augment),
            balance=balance,
            precision=cast(Any, precision),
        )
    request = run.SweepRequest(
        family, budgets, training, output, storage, cast(Any, cost), cast(Any, finish), force
    )
    terminal = Terminal(json_)
    try:
        terminal.record(run.sweep(request, terminal).to_json())
    except KeyboardInterrupt:
        terminal.warn("stopped; the same command goes on" if data else "stopped")
        raise typer.Exit(options.INTERRUPTED) from None


def _axis(text: str) -> Axis:
    name, equals, values = text.partition("=")
    if not (name.strip() and equals and text.isprintable()):
        raise ArchspecError(f"--vary takes NAME=VALUES, as in width=8,16,32; not {text!r}")
    return axis_of(name.strip(), values)
