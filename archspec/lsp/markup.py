"""Our Markdown in the format that the editor can show."""

import html
import re
from collections.abc import Sequence

from lsprotocol.types import MarkupContent, MarkupKind

_MARKUP = re.compile(
    r"""^(?P<fence>`{3,})\w*\n(?P<block>.*?)\n(?P=fence)$
    | \\(?P<escaped>[^\w\s]|_)
    | `(?P<code>[^`]*)`
    | (?P<entity>&\#?\w+;)
    | \*\* | ^---\n\n""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)


def content(markdown: str, formats: Sequence[MarkupKind] | None) -> MarkupContent:
    """`formats` are the editor's, best first. One that names none gets plain text."""
    if formats and formats[0] == MarkupKind.Markdown:
        return MarkupContent(MarkupKind.Markdown, markdown)
    return MarkupContent(MarkupKind.PlainText, _MARKUP.sub(_unmarked, markdown))


def _unmarked(found: re.Match[str]) -> str:
    if found["entity"]:
        return html.unescape(found["entity"])
    return found["block"] or found["escaped"] or found["code"] or ""
