"""Where in a spec's structure a word stands, judging only by the text before it.

What follows the cursor is often half typed, so the word is replaced by a marker and the YAML
parser is stopped as soon as it has read that:

    layers:
      - conv: {out: 8, ker▮        path: layers, (item), conv;  a key;  beside `out`;  open: }
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from archspec.diagnostics.source import Source, Span
from archspec.lsp.positions import line_around

MARKER = "cursor0marker"
_COLON = re.compile(r"[\"']? *:")


class Cursor(NamedTuple):
    """`path` has the keys around `word`, with None for each list item.

    `siblings` are the keys before it in its mapping. `ending` must follow the word to make it a
    whole key or string, and `closers` close the brackets that are open there.
    """

    word: Span
    path: list[str | None]
    is_key: bool
    siblings: list[str]
    ending: str
    closers: str

    @property
    def has_colon(self) -> bool:
        return bool(_COLON.match(self.word.source.text, self.word.end))


@dataclass
class _Open:
    """A list or a mapping that is being read. `key` is set while its value is."""

    is_mapping: bool
    closer: str
    key: str | None = None
    keys: list[str] = field(default_factory=list)


def cursor_at(source: Source, offset: int) -> Cursor | None:
    """None in a comment, and where the text before makes no sense."""
    line = line_around(source, offset)
    head = re.split(r"[^\w.]", source.text[line.start : offset])[-1]
    tail = re.split(r"\W", source.text[offset : line.end])[0]
    word = Span(source, offset - len(head), offset + len(tail))
    starts_line = not source.text[line.start : word.start].strip()
    for before in _beginnings(source.text[: word.start]):
        for ending in ["", ": 0"] if starts_line else ["", '"', "'"]:
            with suppress(yaml.YAMLError, UnicodeError):
                cursor = _read(before + MARKER + ending, word, ending)
                # Outside brackets, a word that starts its line passes for a value, but is a key.
                if not (cursor and starts_line and not ending and not cursor.closers):
                    return cursor
    return None


def _beginnings(text: str) -> Iterator[str]:
    """The text; then, in case another line is broken too, only the lines that hold its last."""
    yield text
    kept, depth = list[str](), len(text) + 1
    for line in reversed((text + MARKER).splitlines()):
        if (indent := len(line) - len(line.lstrip(" -"))) < depth and line[indent:][:1] not in "#":
            kept.insert(0, line)
            depth = indent
    yield "\n".join(kept).removesuffix(MARKER)


def _read(text: str, word: Span, ending: str) -> Cursor | None:
    stack = [_Open(False, "")]
    event: Any
    for event in yaml.parse(text, yaml.CBaseLoader):
        top = stack[-1]
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Open(isinstance(event, yaml.MappingStartEvent), _closer(event, text)))
        elif isinstance(event, yaml.CollectionEndEvent):
            stack.pop()
            stack[-1].key = None
        elif isinstance(event, yaml.NodeEvent):
            is_key, value = top.is_mapping and top.key is None, getattr(event, "value", "")
            if f":{MARKER}" in value:  # The space after the colon is still to come.
                return None
            if MARKER in value:
                path = [each.key for each in stack[1 : -1 if is_key else None]]
                closers = "".join(each.closer for each in reversed(stack))
                if is_key and ":" not in ending:
                    ending += ": 0"
                return Cursor(word, path, is_key, top.keys, ending, closers)
            top.key = value if is_key else None
            if is_key:
                top.keys.append(value)
    return None


def _closer(start: Any, text: str) -> str:
    """The bracket that ends a collection. The mapping in `[conv: 8]` has none of its own."""
    opener = text[start.start_mark.index : start.end_mark.index][-1:]
    return {"{": "}", "[": "]"}.get(opener, "")
