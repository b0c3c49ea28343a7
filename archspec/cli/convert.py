"""`archspec convert`."""

import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archspec.cli import console, options
from archspec.ir.graph import Graph
from archspec.models.converting import FORMS, convert_model
from archspec.ops.shapes import Shape, show

if TYPE_CHECKING:
    from archspec.passes.rewriter import Change

_NAMES_SHOWN = 6


def convert(
    spec: options.SpecArgument = options.DEFAULT_SPEC,
    *,
    to: Annotated[
        str,
        options.choice(
            FORMS,
            "fused: fold norms and merge branches, for inference. fully-conv: linear layers "
            "become convs. dense: convs become linear layers.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="NEW.yaml", help="The spec to write.")
    ],
    weights: options.Weights = None,
    partial: options.Partial = False,
    force: options.Force = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Write a spec that computes the same function; with weights, NEW.safetensors too.

    Example: archspec convert repvgg_a0 --to fused -o deploy.yaml --weights model.safetensors
    """
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise typer.BadParameter("name a .yaml file", param_hint="-o")
    model = options.opened(
        spec, options.spec_options(set_, variant, input, strict), weights, partial
    )
    old = model.network.graph
    new, changes, paths = convert_model(model, output, to, force=force)
    for line in *_changes(changes), *_totals(old, new, to):
        console.say(line)
    console.say(f"wrote {' and '.join(map(str, paths))}", "good")
    if old.weights and not model.tensors:
        beside = output.with_suffix(".safetensors")
        stale = f"; {beside} is left from before" if beside.exists() else ""
        console.say(f"to convert trained weights as well, give them with --weights{stale}")


def _changes(changes: Iterable["Change"]) -> Iterator[str]:
    by_kind: dict[str, list[Change]] = {}
    for change in changes:
        by_kind.setdefault(change.what, []).append(change)
    if not by_kind:
        yield "there was nothing to change"
    for what, alike in by_kind.items():
        yield f"{len(alike):,} {'layers' if len(alike) > 1 else 'layer'} {what}:"
        shown, more = alike[:_NAMES_SHOWN], len(alike) - _NAMES_SHOWN
        rest = [f"and {more:,} more"] if more > 0 else []
        if shown[0].detail:
            lines = [*(f"{each.layer}: {each.detail}" for each in shown), *rest]
        else:
            lines = textwrap.wrap(", ".join([*(each.layer for each in shown), *rest]), 78)
        yield from (f"  {line}" for line in lines)


def _totals(old: Graph, new: Graph, to: str) -> Iterator[str]:
    from archspec.passes.linear_to_conv import larger_run
    from archspec.reports.labels import macs_label

    def listed(shapes: Iterable[Shape]) -> str:
        return ", ".join(map(show, shapes))

    yield (
        f"layers {len(old.layers):,} → {len(new.layers):,}, "
        f"parameters {old.params:,} → {new.params:,}, "
        f"MACs {macs_label(old.eval_nodes)} → {macs_label(new.eval_nodes)}"
    )
    if to == "fully-conv":
        own = [x.type.stored for x in new.inputs], [y.node.type.stored for y in new.outputs]
        larger = larger_run(new)
        runs = [f"{listed(x)} gives {listed(out)}" for x, out in filter(None, (own, larger))]
        yield "; ".join(runs if larger else [*runs, "no larger input gives a larger map"])
