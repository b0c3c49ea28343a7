"""`archspec train`."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli import console, options
from archspec.diagnostics.errors import ArchspecError
from archspec.diagnostics.render import printable
from archspec.models.opening import network_for
from archspec.support.extras import require

_INTERRUPTED = 130


def train(
    spec: options.SpecArgument = options.DEFAULT_SPEC,
    *,
    data: Annotated[
        Path,
        typer.Option(
            metavar="FOLDER", help="A folder of class folders, with or without train/ and val/."
        ),
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="Where the best model is saved."),
    ] = Path("best.safetensors"),
    weights: options.Weights = None,
    partial: options.Partial = False,
    epochs: Annotated[int | None, options.number(1, 10**6, "By default 15.")] = None,
    batch: Annotated[
        int | None, options.number(1, 2**16, "Pictures a step, over all processes; by default 32.")
    ] = None,
    rate: Annotated[
        float | None,
        options.number(1e-12, 1e38, "The peak learning rate; by default up to 0.002.", float),
    ] = None,
    seed: Annotated[int | None, options.number(0, 2**32 - 1, "Seeds every random choice.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last epoch.")] = False,
    force: options.Force = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Train a picture classifier on a folder of class folders. --weights fine-tunes.

    Example: archspec train spec.yaml --data flowers/ -o best.safetensors
    """
    if output.suffix.lower() != ".safetensors":
        raise typer.BadParameter("it names a .safetensors file", param_hint="-o")
    spec_options = options.spec_options(set_, variant, input, strict)
    network, sources = network_for(spec, spec_options, options.weight_sources(weights) or None)
    for module in "accelerate", "matplotlib":
        require(module, "train")
    from archspec.data.decoding import silence_pillow
    from archspec.training.loop import make_accelerator
    from archspec.training.request import TrainingRequest
    from archspec.training.session import TrainingRun

    silence_pillow()
    request = TrainingRequest(
        network, data, output, sources, partial, epochs, batch, rate, seed, resume, force
    )
    accelerator = make_accelerator()
    display = _Terminal(accelerator.is_main_process)
    if accelerator.is_main_process:
        console.report(network.diagnostics)
    try:
        TrainingRun(request, accelerator, display).run()
    except KeyboardInterrupt:
        kept = "; to go on, add --resume" if request.checkpoint.exists() else ""
        display.warn(f"stopped{kept}")
        raise typer.Exit(_INTERRUPTED) from None
    except ArchspecError:
        if accelerator.is_local_main_process:
            raise
        raise typer.Exit(1) from None  # Each machine's first process tells why.
    accelerator.end_training()
    display.say(f"wrote {output} and {request.curves}")
    display.say(f"next, run: archspec run {shlex.quote(str(output))} PICTURE")


class _Terminal:
    """A run's display. Of several processes, only the first `speaks`."""

    def __init__(self, speaks: bool) -> None:
        self._speaks = speaks

    def say(self, line: str) -> None:
        if self._speaks:
            console.say("\n".join(map(printable, line.splitlines())))

    def warn(self, line: str) -> None:
        if self._speaks:
            console.complain(printable(line), "warning")

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Callable[[], None]]:
        from rich.console import Console
        from rich.progress import Progress

        is_shown = self._speaks and sys.stderr.isatty()
        with Progress(console=Console(stderr=True), transient=True, disable=not is_shown) as bars:
            task = bars.add_task(title, total=total)
            yield lambda: bars.advance(task)
