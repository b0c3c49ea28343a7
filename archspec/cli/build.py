"""`archspec build`."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archspec.cli import console, options
from archspec.diagnostics.errors import ArchspecError
from archspec.models.opening import LoadedModel
from archspec.ops.shapes import show
from archspec.support.files import claim, replacing
from archspec.support.quantities import size_in_bytes

if TYPE_CHECKING:
    from archspec.models.exporting import ExportOptions


def build(
    spec: options.SpecArgument = options.DEFAULT_SPEC,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Pictures, arrays or folders for --verify."),
    ] = None,
    export: Annotated[
        str | None, options.choice(["onnx", "torch"], "Write ONNX, or PyTorch source.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="By default the model's name."),
    ] = None,
    weights: options.Weights = None,
    partial: options.Partial = False,
    seed: Annotated[int, options.number(0, 2**32 - 1, "Seeds untrained weights.")] = 0,
    opset: Annotated[int, options.number(13, 99, "The ONNX opset.")] = 18,
    dynamic: Annotated[bool, typer.Option("--dynamic", help="Free ONNX's spatial axes.")] = False,
    batch: Annotated[int | None, options.number(1, 2**16, "Fix ONNX's batch size.")] = None,
    preprocess: Annotated[
        bool, typer.Option("--preprocess", help="Make ONNX take uint8 frames of any size.")
    ] = False,
    dtype: Annotated[
        str, options.choice(["float32", "float16", "int8"], "The ONNX file's number type.")
    ] = "float32",
    calibrate: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Real inputs, for int8's ranges.")
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare ONNX Runtime with PyTorch.")
    ] = False,
    task: options.TaskOption = None,
    force: options.Force = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Build the module and run one batch through it, or export it.

    Example: archspec build best.safetensors --export onnx --preprocess --verify photos/
    """
    onnx_only = {
        "--opset": opset != 18,
        "--dynamic": dynamic,
        "--batch": batch,
        "--preprocess": preprocess,
        "--dtype": dtype != "float32",
        "--calibrate": calibrate,
        "--verify": verify,
    }
    for flag, given in onnx_only.items():
        if given and export != "onnx":
            raise typer.BadParameter("it needs --export onnx", param_hint=flag)
    if output and not export:
        raise typer.BadParameter("it needs --export onnx or --export torch", param_hint="-o")
    if files and not verify:
        raise typer.BadParameter("files after SPEC are for --verify", param_hint=str(files[0]))
    if (dtype == "int8") != bool(calibrate):
        raise typer.BadParameter(
            "the two go together", param_hint="--dtype int8 --calibrate FOLDER"
        )
    model = options.opened(
        spec, options.spec_options(set_, variant, input, strict), weights, partial
    ).with_task(options.task_named(task))
    if export is None:
        _run_batch(model, seed)
        return
    path = Path(output or "")
    in_folder = not output or output.endswith(("/", os.sep)) or path.is_dir()
    if in_folder:
        path /= f"{_stem(spec, model)}.{'py' if export == 'torch' else 'onnx'}"
    if export == "torch":
        if not output:
            _refuse_shadowing(path)
        _export_torch(model, path, seed, force, not (weights or partial or set_ or variant or task))
        return
    from archspec.models.exporting import ExportOptions

    settings = ExportOptions(
        opset, dynamic, dtype, batch, preprocess, calibrate, files or verify, seed, force
    )
    _export_onnx(model, path, settings, named=not in_folder)


def _stem(spec: str, model: LoadedModel) -> str:
    """An export is named after a saved model's file, of which one spec may have many."""
    return Path(spec).stem if spec.lower().endswith(".safetensors") else model.network.name


def _run_batch(model: LoadedModel, seed: int) -> None:
    from archspec.analysis.memory import activation_bytes, require_memory, weight_bytes

    graph, batch = model.network.graph, 2
    require_memory(graph, weight_bytes(graph) + activation_bytes(graph, batch), "one batch")
    import torch

    from archspec.backends.pytorch.build import build_module
    from archspec.verify.compare import outputs_of
    from archspec.verify.inputs import random_inputs

    torch.manual_seed(seed)
    module = build_module(graph, model.tensors).eval()
    inputs = random_inputs(graph, batch, seed)
    shapes = [
        ", ".join(show(x.shape) for x in each) for each in (inputs, outputs_of(module, inputs))
    ]
    count = sum(parameter.numel() for parameter in module.parameters())
    console.say(f"built {graph.name} with {count:,} parameters; ran {shapes[0]} → {shapes[1]}")


def _export_onnx(model: LoadedModel, path: Path, settings: "ExportOptions", named: bool) -> None:
    from archspec.models.exporting import export_onnx

    report = export_onnx(model, path, settings, named=named)
    size = size_in_bytes(sum(file.stat().st_size for file in report.files))
    console.say(f"wrote {' and '.join(map(str, report.files))} ({size}, opset {settings.opset})")
    if report.training == "untrained":
        drawn = "" if model.tensors else f", drawn from seed {settings.seed}"
        console.say(f"the weights are untrained{drawn}; give yours with --weights")
    for line in report.lines:
        console.say(line, "good" if "verified:" in line else None)
    for warning in report.warnings:
        console.complain(warning, "warning")


def _export_torch(model: LoadedModel, path: Path, seed: int, force: bool, is_saved: bool) -> None:
    """`is_saved` tells that the model is one file's, with nothing changed."""
    from archspec.backends.pytorch.codegen.python_file import is_unedited, torch_source

    if path.suffix.lower() in (".safetensors", ".onnx", ".pt", ".pth"):
        raise typer.BadParameter("it names the Python file", param_hint="-o")
    network, given, _ = model
    source, weights = torch_source(network.graph), path.with_suffix(".safetensors")
    claim(path, network.files, force, lambda old: is_unedited(old.read_text("utf-8", "replace")))
    # `best.safetensors` already is what would be written beside `best.py`.
    is_beside = is_saved and weights.exists() and weights.samefile(network.files[-1])
    paths = [weights, path] if given and not is_beside else [path]
    if weights in paths:
        claim(weights, network.files, force)
    with replacing(*paths) as drafts:
        drafts[-1].write_text(source, "utf-8")
        if weights in paths:
            from archspec.weights.saving import save_model
            from archspec.weights.tensors import untrained

            tensors = untrained(network.graph, seed) | dict(given)
            save_model(drafts[0], network.record, network.graph, tensors, model.training)
    beside = f" {'for' if is_beside else 'and'} {weights}" if given else ""
    console.say(
        f"wrote {path} ({source.count(chr(10))} lines){beside}; `Model()` builds the network"
    )


def _refuse_shadowing(path: Path) -> None:
    name = path.stem
    if not name.isidentifier():
        return
    found = None if name in sys.modules else find_spec(name)
    if name in sys.modules or (found and found.origin and Path(found.origin) != path.absolute()):
        raise ArchspecError(
            f"`{path}` would shadow the installed module `{name}`; name another file with -o"
        )
