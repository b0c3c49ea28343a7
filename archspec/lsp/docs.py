"""What hover and completion say about layer types, fields and params, in Markdown."""

import inspect

from archspec.diagnostics.source import Span
from archspec.frontend.expand.context import Kind
from archspec.frontend.parse.document import Definition
from archspec.frontend.parse.syntax import Pair, flow_text
from archspec.ops.composite import own_fields
from archspec.ops.fields import FieldSpec
from archspec.reports.table import markdown_text

_LONGEST_EXCERPT = 200


def kind_docs(kind: Kind) -> str:
    """A layer type's docstring and fields, or a block's description and params."""
    if isinstance(kind, Definition):
        description = kind.body.get("description")
        about = markdown_text(getattr(description, "text", ""))
        params = ", ".join(map(_written, kind.params.values()))
        return f"{about}\n\n{code(f'{kind.name}: {{{params}}}', 'yaml')}".strip()
    fields = ", ".join(f"`{name}`" for name in own_fields(kind))
    about = inspect.getdoc(kind) or ""
    return f"{about}\n\nFields: {fields}" if fields else about


def field_docs(field: FieldSpec) -> str:
    default = "Required." if field.required else f"By default `{flow_text(field.default)}`."
    return f"{field.description}\n\nTakes {field.expects}. {default}".strip()


def param_docs(param: Pair) -> str:
    return code(_written(param), "yaml")


def excerpt(span: Span) -> str:
    """The line on which something is defined."""
    return code(span.source.lines[span.line - 1].strip()[:_LONGEST_EXCERPT], "yaml")


def code(text: str, language: str = "text") -> str:
    fence = "```"
    while fence in text:
        fence += "`"
    return f"{fence}{language}\n{text}\n{fence}"


def _written(param: Pair) -> str:
    return f"{param.key.text}: {' '.join(param.value.span.text.split())[:_LONGEST_EXCERPT]}"
