"""Write the generated pages and the index of keywords. A test fails when they are stale.

python scripts/reference_docs.py
"""

import inspect
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from archspec.frontend.parse.syntax import flow_text
from archspec.ops.base import Layer
from archspec.ops.composite import COMPOSITES, Common, Wiring, own_fields
from archspec.ops.fields import FieldSpec, field_specs
from archspec.ops.registry import BUILT_IN, OPERATOR_FILES, operators_in

ROOT = Path(__file__).parent.parent
GENERATED = "<!-- Written by scripts/reference_docs.py; run `make docs`. -->"
FAMILIES = {
    "conv": "Convolutions",
    "linear": "Linear",
    "attention": "Attention",
    "recurrent": "Recurrent layers",
    "embedding": "Embeddings and learned tensors",
    "pool": "Pools",
    "norm": "Norms",
    "activation": "Activations",
    "random": "Dropout, noise and augmentation",
    "merge": "Merges",
    "math": "Arithmetic",
    "layout": "Layout",
}


def layers_page() -> str:
    parts = [
        GENERATED,
        "# Layers",
        "A layer is a bare word, or its type with a mapping of fields. A field marked * can stand "
        "alone, as in `linear: 10`. Every layer takes its 1-D, 2-D or 3-D form from what it "
        "receives. [The language](language.md) explains names, wiring and expressions.",
        "## Fields of every layer",
        _table(field_specs(Common) | field_specs(Wiring), None),
    ]
    ordered = sorted(BUILT_IN.values(), key=lambda op: list(FAMILIES).index(op.family))
    for family, operators in groupby(ordered, lambda op: op.family):
        parts += [f"## {FAMILIES[family]}", *(part for op in operators for part in _entry(op))]
    parts += ["## Containers", *(part for layer in COMPOSITES.values() for part in _entry(layer))]
    return "\n\n".join(parts) + "\n"


def _entry(layer: type[Layer]) -> Iterator[str]:
    yield f"### `{layer.keyword}`"
    yield inspect.getdoc(layer) or ""
    if layer.main_field == "from":
        yield f"`from`* names the values, as in `{layer.keyword}: [a, b]`."
    if fields := own_fields(layer):
        yield _table(fields, layer.main_field)


def _table(fields: dict[str, FieldSpec], main: str | None) -> str:
    rows = ["| field | takes | default | meaning |", "|---|---|---|---|"]
    for name, spec in sorted(fields.items(), key=lambda item: not item[1].required):
        default = "required" if spec.required else f"`{flow_text(spec.default)}`"
        star = "*" if name == main else ""
        rows.append(f"| `{name}`{star} | {spec.expects} | {default} | {spec.description} |")
    return "\n".join(rows)


def error_examples() -> dict[str, dict[str, str]]:
    examples: dict[str, dict[str, str]] = yaml.safe_load(
        (ROOT / "scripts/error_examples.yaml").read_text("utf-8")
    )
    for example in examples.values():
        example.setdefault("run", "check --quiet")
        for side in "wrong", "right":
            if example[side].startswith("-"):
                example[side] = (
                    f"input: [3, 32, 32]\nlayers:\n{textwrap.indent(example[side], '  ')}"
                )
    return examples


def report_on(spec: str, command: str) -> str:
    """What the command prints to standard error."""
    with TemporaryDirectory() as folder:
        Path(folder, "spec.yaml").write_text(spec, "utf-8")
        arguments = [sys.executable, "-X", "utf8", "-m", "archspec", *command.split()]
        return subprocess.run(arguments, cwd=folder, capture_output=True, encoding="utf-8").stderr


def errors_page() -> str:
    parts = [
        GENERATED,
        "# Errors and warnings",
        "One run reports every independent mistake, once each. A fix is offered only if the spec, "
        "checked again with it, has lost that error and gained none. Only where that would take "
        "too long, in a very large spec or with dozens of errors, are the safe fixes offered "
        "unchecked. "
        "[`check --json`](commands.md#json) gives each fix as edits.",
        "Only errors fail a check. A warning is nearly always a mistake. A note is about a design "
        "that may be meant: `check` shows it unless it is `--quiet`, and never for a bundled, an "
        "imported or a saved model.",
    ]
    for code, example in error_examples().items():
        report = report_on(example["wrong"], example["run"]).strip()
        parts += [f"## `{code}`", example["about"], f"```yaml\n{example['wrong']}```"]
        parts += [f"```text\n{report}\n```", "Right:", f"```yaml\n{example['right']}```"]
    return "\n\n".join(parts) + "\n"


def keyword_index() -> str:
    lines = [
        '"""Which file defines each built-in keyword. Run `make docs` to write this anew."""',
        "",
        "# fmt: off",
        "KEYWORDS = {",
    ]
    for file in OPERATOR_FILES:
        rows = textwrap.wrap(" ".join(operators_in(file)), 70, drop_whitespace=False)
        lines.append(f'    "{file}": ' + "\n    ".join(f'"{row}"' for row in rows) + ",")
    return "\n".join([*lines, "}", ""])


PAGES = {"layers.md": layers_page, "errors.md": errors_page}
FILES = {"archspec/ops/keywords.py": keyword_index} | {f"docs/{n}": p for n, p in PAGES.items()}

if __name__ == "__main__":
    for file, text in FILES.items():
        (ROOT / file).write_text(text(), "utf-8")
