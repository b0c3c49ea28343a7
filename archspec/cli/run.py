"""`archspec run`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archspec.cli import console, options
from archspec.diagnostics.errors import ArchspecError
from archspec.diagnostics.render import printable

if TYPE_CHECKING:
    from archspec.runtime.outputs import OutputWriter
    from archspec.runtime.predictor import Predictor


def run(
    model: options.ModelArgument,
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Pictures, .npy arrays, or folders of them."),
    ],
    top: Annotated[int, options.number(1, 10**6, "How many labels to show.")] = 5,
    json_: options.Json = False,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="Write the outputs to an .npy or .npz file, a .png file, or a folder.",
        ),
    ] = None,
    layer: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Give this layer's or block's values, as plain numbers."),
    ] = None,
    task: options.TaskOption = None,
    untrained: options.Untrained = False,
    weights: options.Weights = None,
    partial: options.Partial = False,
    force: options.Force = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Run a model on pictures or arrays, and show its answers.

    Example: archspec run best.safetensors photo.jpg
    """
    from archspec.data.decoding import silence_pillow
    from archspec.data.files import input_files
    from archspec.data.ports import NO_PREPROCESS
    from archspec.runtime.outputs import OutputWriter

    if layer is not None and (task or (output or "").lower().endswith(".png")):
        message = "a layer's values are plain numbers, with no --task; keep them with -o NAME.npy"
        raise typer.BadParameter(message, param_hint="--layer")
    silence_pillow()
    files = input_files(paths)
    spec_options = options.spec_options(set_, variant, input, strict)
    runnable = options.runnable(model, spec_options, weights, partial, task, untrained)
    predictor = runnable.predictor if layer is None else runnable.for_layer(layer)
    writer = None
    if output:
        target = Path(output)
        is_folder = output.endswith(("/", os.sep)) or target.is_dir() or not target.suffix
        writer = OutputWriter(
            predictor, files, target, is_folder=is_folder, protected=runnable.files, force=force
        )
    if predictor.reader.assumes(files):
        console.complain(NO_PREPROCESS, "warning")
    succeeded = []
    with console.progress_bar("running", len(files)) as advance:
        for file in files:
            succeeded.append(_run_file(predictor, file, writer, top, json_))
            advance()
    written = writer.finish() if writer else []
    if written and not json_:
        what = written[0] if len(written) == 1 else f"{len(written):,} files to {output}"
        console.say(f"wrote {what}")
    if not all(succeeded):
        raise typer.Exit(1)


def _run_file(
    predictor: "Predictor", file: Path, writer: "OutputWriter | None", top: int, json_: bool
) -> bool:
    """Whether it went well. One bad file doesn't stop the others."""
    from archspec.runtime.answers import answers

    try:
        sample = predictor.reader.read(file)
        outputs = predictor.run(sample.inputs, file)
    except ArchspecError as error:
        console.complain(printable(str(error)))
        if json_:
            console.say(json.dumps({"file": str(file), "error": str(error)}))
        return False
    if writer:
        writer.add(file, sample, outputs)
    for index, answer in enumerate(answers(predictor, outputs, len(sample.inputs[0]), top)):
        if json_:
            place = {"file": str(file), "index": index} if sample.is_batch else {"file": str(file)}
            console.say(json.dumps(place | answer.to_json()))
        else:
            name = f"{file}[{index}]" if sample.is_batch else str(file)
            lines = [f"  {line}" for line in answer.lines(bool(writer))]
            console.say("\n".join(map(printable, [name, *lines])))
    return True
