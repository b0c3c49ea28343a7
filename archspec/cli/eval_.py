"""`archspec eval`."""

from pathlib import Path
from typing import Annotated

import typer

from archspec.cli import options
from archspec.cli.terminal import Terminal


def eval_(
    model: options.ModelArgument,
    *,
    data: options.Data,
    json_: options.Json = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Draw the confusion matrix, or masks over their pictures, to a .png file.",
        ),
    ] = None,
    task: options.TaskOption = None,
    column: options.Column = None,
    file_column: options.FileColumn = None,
    group_column: options.GroupColumn = None,
    masks: options.Masks = None,
    untrained: options.Untrained = False,
    weights: options.Weights = None,
    partial: options.Partial = False,
    force: options.Force = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Score a model on a data set: on its test/ part, if it has one.

    Example: archspec eval best.safetensors --data flowers/
    """
    from archspec.data.decoding import silence_pillow
    from archspec.data.examples import DataOptions
    from archspec.runtime.evaluation import evaluate
    from archspec.runtime.figures import claim_figure, draw_evaluation

    silence_pillow()
    if output:
        claim_figure(output, force)
    spec_options = options.spec_options(set_, variant, input, strict)
    runnable = options.runnable(model, spec_options, weights, partial, task, untrained)
    data_options = DataOptions(column or (), file_column, group_column, masks)
    terminal = Terminal(json_)
    evaluation = evaluate(runnable, data, options.task_named(task), data_options, terminal)
    terminal.record(evaluation.to_json())
    if not json_:
        terminal.say("\n".join(evaluation.lines()))
    if output:
        draw_evaluation(evaluation, output)
        terminal.say(f"wrote {output}")
