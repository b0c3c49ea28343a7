"""The options that several commands share."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from archspec.cli import console
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft, Options
from archspec.ir.preprocess import TASKS, Task
from archspec.models.opening import (
    LoadedModel,
    network_for,
    open_draft,
    open_network,
    weights_beside,
    with_weights,
)
from archspec.network import Network
from archspec.ops.fields import either

if TYPE_CHECKING:
    from archspec.runtime.backends import Runnable

DEFAULT_SPEC = "spec.yaml"
INTERRUPTED = 130
"""The exit status after Ctrl-C."""

SpecArgument = Annotated[
    str,
    typer.Argument(
        metavar="SPEC",
        help="A spec, a bundled name, a saved model, or a source that `import` takes.",
    ),
]
ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A saved model, an ONNX file, timm:NAME, or any other model."
    ),
]
Untrained = Annotated[bool, typer.Option("--untrained", help="Run even if the weights are random.")]
Data = Annotated[
    Path,
    typer.Option(
        metavar="PATH", help="A table, or a folder of class folders, tables, or images/ and masks/."
    ),
]
Column = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="A column of the table to predict.")
]
GroupColumn = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The column whose groups stay together; by default `group`."),
]
FileColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="The table's column that names the files.")
]
Masks = Annotated[
    str | None,
    typer.Option(
        metavar="MEANING", help="binary, nonzero, numbers, or the classes' values: 0,128,255."
    ),
]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="K=V", help="Override a param.")]
Variant = Annotated[str | None, typer.Option(metavar="NAME", help="Choose one of the variants.")]
Input = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="[NAME=]3x320x320", help="Override an input's shape."),
]
Strict = Annotated[bool, typer.Option("--strict", help="Refuse any window with a remainder.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace existing files.")]
Weights = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[SCOPE=]SOURCE",
        help="A weights file or folder, hf://owner/repo, torchvision:NAME or timm:NAME.",
    ),
]
Partial = Annotated[bool, typer.Option("--partial", help="Load what fits, and report the rest.")]


def number(low: float, high: float, help: str, kind: type[float] = int) -> Any:
    """An option that takes a number. Typer's own check would speak in pydantic's words."""

    def parse(text: str) -> float:
        with suppress(ValueError):
            if low <= (value := kind(text)) <= high:
                return value
        what = "a whole number" if kind is int else "a number"
        raise typer.BadParameter(f"it takes {what} from {low:,} to {high:,}, not `{text}`")

    return typer.Option(parser=parse, metavar="N", help=help)


def choice(words: Sequence[str], help: str) -> Any:
    """An option that takes one of these words, in any letter case."""

    def parse(text: str) -> str:
        if text.lower() not in words:
            raise typer.BadParameter(f"it takes {either(list(words))}, not `{text}`")
        return text.lower()

    return typer.Option(parser=parse, metavar="|".join(words), help=help)


TaskOption = Annotated[
    str | None, choice(TASKS, "What the model is for, where it doesn't say so itself.")
]
Teacher = Annotated[str | None, typer.Option(metavar="MODEL", help="A trained model to imitate.")]
Epochs = Annotated[int | None, number(1, 10**6, "By default 15, or more for little data.")]
TrainingBatch = Annotated[int | None, number(1, 2**16, "Samples a step, over all processes.")]
Rate = Annotated[float | None, number(1e-12, 1e38, "The peak learning rate.", float)]
TrainingSeed = Annotated[int | None, number(0, 2**32 - 1, "Seeds every random choice.")]
Augment = Annotated[
    str | None,
    typer.Option(
        metavar="LIST",
        help="none, or any of flip, crop, brightness; by default as the data allows.",
    ),
]
Balance = Annotated[
    bool | None,
    typer.Option("--balance/--no-balance", help="Find rare classes, as is the default."),
]
Precision = Annotated[
    str | None, choice(("float32", "bfloat16", "float16"), "By default the fastest that is safe.")
]
MaxMacs = Annotated[str | None, typer.Option(metavar="50%|600M", help="A budget of MACs.")]
MaxParams = Annotated[str | None, typer.Option(metavar="50%|2.5M", help="A budget of parameters.")]
MaxLatency = Annotated[
    str | None,
    typer.Option(metavar="50%|4ms", help="A budget of time in ONNX Runtime on this machine."),
]


def task_named(word: str | None) -> Task | None:
    return next((task for task in TASKS if task == word), None)


def spec_options(
    set_: list[str] | None, variant: str | None, input: list[str] | None, strict: bool
) -> Options:
    params = {}
    for assignment in set_ or ():
        name, equals, value = assignment.partition("=")
        if not (name and equals and value):
            raise typer.BadParameter(f"write K=V, not `{assignment}`", param_hint="--set")
        params[name.strip()] = _yaml(f"--set {name}", value)
    pairs = [each.rpartition("=") for each in input or ()]
    shapes = {name: _yaml("--input", shape) for name, _, shape in pairs}
    if "" in shapes and len(shapes) > 1:
        raise typer.BadParameter("with several, write NAME=SHAPE for each", param_hint="--input")
    return Options(params, variant, shapes.get("", shapes or None), strict)


def _yaml(name: str, text: str) -> Source:
    if not text.isprintable():
        raise typer.BadParameter("it holds a character that can't be printed", param_hint=name)
    return Source(name, text)


def drafted(model: str, options: Options) -> Draft:
    """The spec of any model, mistakes and all. No weights are fetched."""
    return open_draft(model, options).draft


def checked(model: str, options: Options) -> Network:
    """The network of any model, after printing its warnings."""
    network = open_network(model, options)
    console.report(network.diagnostics)
    return network


def opened(model: str, options: Options, weights: list[str] | None, partial: bool) -> LoadedModel:
    """Any model with its weights, after printing its warnings and what was loaded."""
    network, sources = network_for(model, options, weight_sources(weights) or None)
    console.report(network.diagnostics)
    if partial and not (weights or network.own_weights):
        raise typer.BadParameter("it needs --weights", param_hint="--partial")
    loaded = with_weights(network, sources, partial)
    if sources or loaded.report.notes or not loaded.report.is_whole:
        console.say(str(loaded.report))
    elif not loaded.tensors and (path := weights_beside(network)):
        option = f"--weights {shlex.quote(str(path))}"
        console.complain(f"{path} lies beside the spec, and isn't used without {option}", "warning")
    return loaded


def runnable(
    model: str,
    options: Options,
    weights: list[str] | None,
    partial: bool,
    task: str | None,
    untrained: bool,
) -> "Runnable":
    """Any model in ONNX Runtime. Standard output is left for its results."""
    from archspec.runtime.backends import open_runnable

    def load() -> LoadedModel:
        with redirect_stdout(sys.stderr):
            return opened(model, options, weights, partial)

    is_as_it_stands = not (weights or partial) and options == Options()
    return open_runnable(model, load, is_as_it_stands, task_named(task), untrained)


def weight_sources(weights: list[str] | None) -> dict[str, str]:
    """Sources by scope; the whole network's scope is the empty string."""
    sources = {}
    for each in weights or ():
        scope, equals, source = each.partition("=")
        if not equals or os.path.exists(each) or not re.fullmatch(r"[\w.]+", scope):  # noqa: PTH110
            scope, source = "", each
        if scope in sources:
            raise typer.BadParameter(
                f"`{scope or 'the network'}` is given twice", param_hint="--weights"
            )
        sources[scope] = source
    return sources
