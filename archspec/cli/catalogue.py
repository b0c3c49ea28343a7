"""`archspec list`, `new` and `schema`."""

import json
import re
import shlex
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from archspec.api import load
from archspec.cli import console, options
from archspec.diagnostics.errors import ArchspecError
from archspec.frontend.parse.library import BUNDLED, bundled_names
from archspec.frontend.suggest import closest
from archspec.support.files import claim, replacing
from archspec.support.quantities import short

SCHEMA_FILE = "archspec.schema.json"
_SCHEMA_LINE = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"
_MODEL_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".onnx", ".cfg", ".prototxt")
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
            (name, str(graph.inputs[0].type), short(graph.params), short(graph.macs), about)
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
            metavar="[MODEL] [FILE]",
            help="A bundled spec, a saved model or another model to copy; the file to write.",
        ),
    ] = None,
    origin: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="The model to copy.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write.")
    ] = None,
    force: options.Force = False,
) -> None:
    """Start a spec, or copy a model's, with the schema that lets editors complete it.

    Example: archspec new resnet50 -o mine.yaml
    """

    names = list(names or ())
    if names and not origin and (output or len(names) > 1 or _names_a_model(names[0])):
        origin = names.pop(0)
    if len(names) > (0 if output else 1):
        raise typer.BadParameter("name at most one model and one file")
    if origin and not _names_a_model(origin) and not Path(origin).exists():
        guess = closest(origin, bundled_names())
        hint = f"did you mean `{guess}`?" if guess else "see `archspec list`"
        raise typer.BadParameter(f"there is no bundled spec `{origin}`; {hint}")
    path = output or Path(names[0] if names else options.DEFAULT_SPEC)
    path = path if path.suffix or not path.name else path.with_suffix(".yaml")
    text, used, inputs = _copied(origin) if origin else (_STARTER, {}, [])
    if path.name in used:
        raise ArchspecError(f"the spec uses a file called `{path.name}`; name another with -o")
    claim(path, inputs, force)
    texts = {path.parent / name: each for name, each in used.items()}
    texts = {file: each for file, each in texts.items() if not _holds(file, each)}
    for file in texts:
        claim(file, inputs, force)
    written = [path, *texts]
    if force or not (path.parent / SCHEMA_FILE).exists():
        texts[path.parent / SCHEMA_FILE] = _schema_text()
    texts[path] = _SCHEMA_LINE + re.sub(r"\A# yaml-language-server:.*\n", "", text)
    with replacing(*texts) as drafts:
        for draft, each in zip(drafts, texts.values(), strict=True):
            draft.write_bytes(each.encode())
    next_step = f"archspec check {shlex.quote(str(path))}"
    console.say(f"wrote {', '.join(map(str, written))}; next, run: {next_step}")


def _names_a_model(name: str) -> bool:
    """Rather than the file that is to be written."""
    is_address = re.match(r"[\w.]{2,}:", name)
    return name in bundled_names() or bool(is_address) or name.lower().endswith(_MODEL_SUFFIXES)


def _copied(origin: str) -> tuple[str, dict[str, str], list[Path]]:
    """A model's spec, the other files that it uses, and the files from which they were read."""
    if origin in bundled_names():
        return (BUNDLED / f"{origin}.yaml").read_text("utf-8"), {}, []
    from archspec.models.unpacking import standalone_text

    network = load(origin)
    assert network.record is not None
    bundle = network.record.bundle
    for name, text in bundle.bundled.items():
        if name not in bundled_names() or not _holds(BUNDLED / f"{name}.yaml", text):
            console.complain(f"the bundled `{name}` has changed since this was saved", "warning")
    used = {name: text for name, text in bundle.files.items() if name != bundle.main}
    return standalone_text(network, network.record), used, network.files


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode()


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
