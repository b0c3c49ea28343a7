"""`archspec run`."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archspec.cli import console, options
from archspec.diagnostics.errors import ArchspecError
from archspec.diagnostics.render import printable
from archspec.frontend.draft import Options
from archspec.ops.shapes import show

if TYPE_CHECKING:
    from archspec.runtime.outputs import OutputWriter
    from archspec.runtime.predictor import Answer, Predictor


def run(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A saved model, an ONNX file, timm:NAME, or any other model."
        ),
    ],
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
            help="Write the outputs to an .npy or .npz file, a .png class map, or a folder.",
        ),
    ] = None,
    untrained: Annotated[
        bool, typer.Option("--untrained", help="Run even if the weights are random.")
    ] = False,
    weights: options.Weights = None,
    partial: options.Partial = False,
    force: options.Force = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Run a model on pictures or arrays, and show the best labels.

    Example: archspec run best.safetensors photo.jpg
    """
    from archspec.data.pictures import silence_pillow
    from archspec.data.ports import NO_PREPROCESS
    from archspec.data.samples import input_files
    from archspec.runtime.outputs import OutputWriter

    silence_pillow()
    files = input_files(paths)
    spec_options = options.spec_options(set_, variant, input, strict)
    predictor, sources = _predictor(model, spec_options, weights, partial, untrained)
    writer = None
    if output:
        target = Path(output)
        is_folder = output.endswith(("/", os.sep)) or target.is_dir() or not target.suffix
        writer = OutputWriter(
            predictor, files, target, is_folder=is_folder, protected=sources, force=force
        )
    if predictor.reader.assumes(files):
        console.complain(NO_PREPROCESS, "warning")
    succeeded = [_run_file(predictor, file, writer, top, json_) for file in files]
    written = writer.finish() if writer else []
    if written and not json_:
        what = written[0] if len(written) == 1 else f"{len(written):,} files to {output}"
        console.say(f"wrote {what}")
    if not all(succeeded):
        raise typer.Exit(1)


def _predictor(
    model: str, spec_options: Options, weights: list[str] | None, partial: bool, untrained: bool
) -> tuple["Predictor", Sequence[Path]]:
    """The model ready to run, and the files that it came from."""
    from archspec.runtime.predictor import Predictor

    def refuse_random(training: str) -> None:
        if training != "trained" and not untrained:
            raise ArchspecError(
                f"`{model}` is {training}, so its answers would mean nothing; train it with "
                "`archspec train`, give it --weights, or run it as it is with --untrained"
            )

    path = Path(model)
    is_as_it_stands = not (weights or partial) and spec_options == Options()
    if path.suffix.lower() == ".onnx" and path.is_file() and is_as_it_stands:
        predictor = Predictor.of_file(path)
        refuse_random(predictor.training)
        return predictor, [path]
    with redirect_stdout(sys.stderr):  # Standard output holds only results.
        loaded = options.opened(model, spec_options, weights, partial)
    refuse_random(loaded.training)
    return Predictor.of_model(loaded), loaded.network.files


def _run_file(
    predictor: "Predictor", file: Path, writer: "OutputWriter | None", top: int, json_: bool
) -> bool:
    """Whether it went well. One bad file doesn't stop the others."""
    try:
        sample, outputs = predictor.run_file(file)
    except ArchspecError as error:
        console.complain(printable(str(error)))
        if json_:
            console.say(json.dumps({"file": str(file), "error": str(error)}))
        return False
    if writer:
        writer.add(file, outputs, sample.seen)
    for index, answer in enumerate(predictor.answers(outputs, len(sample.inputs[0]), top)):
        if json_:
            place = {"file": str(file), "index": index} if sample.is_batch else {"file": str(file)}
            console.say(json.dumps(place | answer.to_json()))
        else:
            name = f"{file}[{index}]" if sample.is_batch else str(file)
            console.say("\n".join(map(printable, [name, *_lines(answer, bool(writer))])))
    return True


def _lines(answer: "Answer", is_written: bool) -> list[str]:
    if answer.top:
        return [f"  {probability:6.1%}  {label}" for label, probability in answer.top]
    if answer.value is not None:
        return [f"  {answer.value:.6g}"]
    shapes = [f"  {name}: {show(shape)}" for name, shape in answer.shapes.items()]
    return shapes if is_written else [*shapes, "  to keep the outputs, name a file with -o"]
