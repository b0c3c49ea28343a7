"""`archspec list`, `new` and `schema`."""

import json
import shlex
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from archspec.api import load
from archspec.cli import console, options
from archspec.frontend.diagnose.suggest import closest
from archspec.frontend.parse.library import BUNDLED, bundled_names
from archspec.ops.shapes import show
from archspec.support.files import claim, replacing
from archspec.support.quantities import short

SCHEMA_FILE = "archspec.schema.json"
_STARTER = """\
params: {classes: 10}
input: [3, 32, 32]  # Channels first, and no batch.

blocks:
  stage:
    params: {width: required}
    layers:
      - conv: {out: $width, kernel: 3, padding: same, norm: batchnorm, act: relu}
      - maxpool: 2

layers:
  - stage: {width: 32}
  - stage: {width: 64}
  - global_avgpool
  - linear: {name: fc, out: $classes}
"""


def list_specs() -> None:
    """List the bundled specs.

    Example: archspec list
    """
    rows = [("name", "input", "params", "MACs", "")]
    for name in bundled_names():
        graph = load(name).graph
        about = graph.description.partition(". ")[0].removesuffix(".")
        rows.append(
            (name, show(graph.inputs[0].shape), short(graph.params), short(graph.macs), about)
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for index, (name, shape, params, macs, about) in enumerate(rows):
        line = f"{name:{widths[0]}}  {shape:{widths[1]}}  {params:>6}  {macs:>5}  "
        room = max((console.width(sys.stdout) or 80) - len(line), 20)
        wrapped = f"\n{' ' * len(line)}".join(textwrap.wrap(about, room))
        console.say((line + wrapped).rstrip(), None if index else "faint")


def new(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[BUNDLED] [FILE]", help="A bundled spec to copy; the file to write."
        ),
    ] = None,
    origin: Annotated[
        str | None, typer.Option("--from", metavar="BUNDLED", help="A bundled spec to copy.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write.")
    ] = None,
    force: options.Force = False,
) -> None:
    """Start a spec, or copy a bundled one, with the schema that lets editors complete it.

    Example: archspec new resnet50 -o mine.yaml
    """

    names = list(names or ())
    if names and not origin and (names[0] in bundled_names() or output or len(names) > 1):
        origin = names.pop(0)
    if len(names) > (0 if output else 1):
        raise typer.BadParameter("name at most one bundled spec and one file")
    if origin and origin not in bundled_names():
        guess = closest(origin, bundled_names())
        hint = f"did you mean `{guess}`?" if guess else "see `archspec list`"
        raise typer.BadParameter(f"there is no bundled spec `{origin}`; {hint}")
    path = output or Path(names[0] if names else options.DEFAULT_SPEC)
    path = path if path.suffix or not path.name else path.with_suffix(".yaml")
    claim(path, [], force)
    text = (BUNDLED / f"{origin}.yaml").read_text("utf-8") if origin else _STARTER
    schema_path = path.parent / SCHEMA_FILE
    with replacing(schema_path, path) as (schema_draft, draft):
        draft.write_text(f"# yaml-language-server: $schema={SCHEMA_FILE}\n{text}", "utf-8")
        if force or not schema_path.exists():
            schema_draft.write_text(_schema_text(), "utf-8")
    console.say(f"wrote {path}; next, run: archspec check {shlex.quote(str(path))}")


def schema(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file to write.")] = None,
    force: options.Force = False,
) -> None:
    """Print the JSON Schema with which editors complete and check specs.

    Example: archspec schema -o archspec.schema.json
    """

    if output is None:
        console.say(_schema_text().rstrip())
        return
    claim(output, [], force)
    with replacing(output) as (draft,):
        draft.write_text(_schema_text(), "utf-8")
    console.say(f"wrote {output}")


def _schema_text() -> str:
    from archspec.frontend.schema import json_schema

    return json.dumps(json_schema(), indent=1) + "\n"
