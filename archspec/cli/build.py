"""`archspec build`."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archspec.cli import console, options
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.ops.shapes import show
from archspec.support.files import claim, replacing
from archspec.support.quantities import size_in_bytes

if TYPE_CHECKING:
    from archspec.backends.onnx.export import OnnxOptions
    from archspec.weights.tensors import Tensors


def build(
    spec: options.SpecArgument = options.DEFAULT_SPEC,
    export: Annotated[
        str | None, options.choice(["onnx", "torch"], "Write ONNX, or PyTorch source.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="By default the spec's name."),
    ] = None,
    weights: options.Weights = None,
    partial: options.Partial = False,
    seed: Annotated[int, options.number(0, 2**32 - 1, "Seeds untrained weights.")] = 0,
    opset: Annotated[int, options.number(13, 99, "The ONNX opset.")] = 18,
    dynamic: Annotated[bool, typer.Option("--dynamic", help="Free ONNX's spatial axes.")] = False,
    dtype: Annotated[
        str, options.choice(["float32", "float16"], "The ONNX file's number type.")
    ] = "float32",
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare ONNX Runtime with PyTorch.")
    ] = False,
    force: options.Force = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Build the module and run one batch through it, or export it.

    Example: archspec build resnet50 --export onnx --weights model.safetensors --verify
    """
    onnx_only = {
        "--opset": opset != 18,
        "--dynamic": dynamic,
        "--verify": verify,
        "--dtype": dtype != "float32",
    }
    for flag, given in onnx_only.items():
        if given and export != "onnx":
            raise typer.BadParameter("it needs --export onnx", param_hint=flag)
    if output and not export:
        raise typer.BadParameter("it needs --export onnx or --export torch", param_hint="-o")
    network = options.checked(spec, options.spec_options(set_, variant, input, strict))
    graph, inputs = network.graph, [*network.files, options.weight_sources(weights)]
    if export is None:
        _run_batch(graph, options.loaded_weights(network, weights, partial), seed)
        return
    path = Path(output or "")
    in_folder = not output or output.endswith(("/", os.sep)) or path.is_dir()
    if in_folder:
        path /= f"{graph.name}.{'py' if export == 'torch' else 'onnx'}"
    if export == "onnx":
        from archspec.backends.onnx.export import OnnxOptions, is_untrained_export

        named = not in_folder and path.suffix.lower() == ".onnx"
        claim(path, inputs, force or named, is_untrained_export)
        tensors = options.loaded_weights(network, weights, partial)
        settings = OnnxOptions(opset, dynamic, "float16" if dtype == "float16" else "float32")
        _export_onnx(graph, tensors, path, settings, seed, verify)
    else:
        from archspec.backends.pytorch.codegen.source import is_unedited

        if not output:
            _refuse_shadowing(path)
        if path.suffix == ".safetensors":
            raise typer.BadParameter("it names the Python file, not the weights", param_hint="-o")
        claim(path, inputs, force, lambda old: is_unedited(old.read_text("utf-8", "replace")))
        if weights:
            claim(path.with_suffix(".safetensors"), inputs, force)
        _export_torch(graph, options.loaded_weights(network, weights, partial), path, seed)


def _run_batch(graph: Graph, tensors: "Tensors", seed: int) -> None:
    from archspec.analysis.memory import activation_bytes, require_memory, weight_bytes

    batch = 2
    require_memory(graph, weight_bytes(graph) + activation_bytes(graph, batch), "one batch")
    import torch

    from archspec.backends.pytorch.build import build_module
    from archspec.verify.compare import outputs_of

    torch.manual_seed(seed)
    model = build_module(graph, tensors).eval()
    inputs = [torch.randn(batch, *node.shape) for node in graph.inputs]
    shapes = [
        ", ".join(show(x.shape) for x in each) for each in (inputs, outputs_of(model, inputs))
    ]
    count = sum(parameter.numel() for parameter in model.parameters())
    console.say(f"built {graph.name} with {count:,} parameters; ran {shapes[0]} → {shapes[1]}")


def _export_onnx(
    graph: Graph, given: "Tensors", path: Path, settings: "OnnxOptions", seed: int, verify: bool
) -> None:
    from archspec.backends.onnx.export import data_file, write_onnx
    from archspec.weights.tensors import untrained

    tensors = untrained(graph, seed) | dict(given)
    with replacing(data_file(path), path) as (data, draft):
        write_onnx(graph, tensors, draft, settings, trained=bool(given))
        size = sum(file.stat().st_size for file in (draft, data) if file.exists())
        files = f"{path} and {data_file(path)}" if data.exists() else str(path)
        if verify:
            from archspec.verify.export import verify_export

            verdict = verify_export(draft, graph, tensors, settings)
    console.say(f"wrote {files} ({size_in_bytes(size)}, opset {settings.opset})")
    if graph.weights and not given:
        console.say(f"the weights are untrained, drawn from seed {seed}; give yours with --weights")
    if verify:
        console.say(verdict, "good")


def _export_torch(graph: Graph, given: "Tensors", path: Path, seed: int) -> None:
    from archspec.backends.pytorch.codegen.source import torch_source

    source, weights = torch_source(graph), path.with_suffix(".safetensors")
    with replacing(*([weights] if given else []), path) as drafts:
        drafts[-1].write_text(source, "utf-8")
        if given:
            from archspec.weights.tensors import save, untrained

            save(graph, untrained(graph, seed) | dict(given), drafts[0])
    beside = f" and {weights}" if given else ""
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
