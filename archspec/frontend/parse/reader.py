"""YAML text to syntax. A known typo is reported and mended, so that checking can go on."""

import json
import re
from collections.abc import Callable
from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError

from archspec.diagnostics.record import Edit, Fix, Note
from archspec.diagnostics.source import Source, Span
from archspec.frontend import limits
from archspec.frontend.parse import typos
from archspec.frontend.parse.syntax import Atom, Map, Pair, Scalar, Seq, Syntax, resolve
from archspec.frontend.problems import Fatal, Problem, Reporter, brief

_TAGS = {
    f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool", "null", "map", "seq")
}
_REREAD_CHARACTERS = 2_000_000
_FREE_TEXT = {"description", "use", "labels", "source_keys"}
_NAMED_SECTIONS = {"params", "blocks", "variants", "defaults", "inputs"}


def decode(data: bytes, name: str, path: Path | None = None) -> Source:
    """A file's bytes as text, from UTF-8 or UTF-16."""
    if len(data) > limits.FILE_BYTES:
        nowhere = Span(Source(name, "", path), 0, 0)
        raise limits.exceeded("the file has too many bytes", limits.FILE_BYTES, nowhere)
    try:
        text = Reader(data).buffer
    except ReaderError as error:
        source = Source(name, data.decode("utf-8-sig", "replace"), path)
        stray = re.search(f"\ufffd|{Reader.NON_PRINTABLE.pattern}", source.text)
        span = Span(source, *(stray.span() if stray else (0, 0)))
        if error.encoding == "unicode" and error.character:
            raise _control_character(error.character, span) from None
        message = "the file isn't UTF-8 or UTF-16 text; save it as UTF-8"
        raise Problem("yaml-syntax", message, span) from None
    return Source(name, text[:-1].removeprefix("\ufeff"), path)


def read(source: Source, reporter: Reporter) -> Syntax:
    """The file's one document. Raises a `Problem` for a mistake that can't be mended."""
    text, undo = source.text, list[Fix]()
    if stray := Reader.NON_PRINTABLE.search(text):
        raise _control_character(ord(stray[0]), Span(source, *stray.span()))
    if max(2 * text.count(": "), text.count(","), text.count("- ")) > limits.YAML_VALUES:
        raise _too_many(Span(source, 0, 0))

    def original(offset: int) -> int:
        for fix in reversed(undo):
            offset = fix.forward(offset)
        return offset

    if pairs := _joined_surrogates(text):
        undo.append(pairs.inverse(text))
        text = pairs.apply(text)
    attempt = _Attempt(source, text, original if undo else None)
    allowance = _REREAD_CHARACTERS
    while (error := attempt.error) is not None:
        for typo in typos.suspects(text, error):
            allowance -= len(text) + 2_000
            if allowance < 0:
                continue
            undo.append(typo.fix.inverse(text))
            retry = _Attempt(source, typo.fix.apply(text), original)
            undo.pop()
            if retry.error is None or retry.error.reached > typo.fix.forward(typo.passes(error)):
                break
        else:
            start, end = original(error.offset), original(error.offset + error.length)
            raise Problem("yaml-syntax", error.message, Span(source, start, end))
        edits = [Edit(original(e.start), original(e.end), e.text) for e in typo.fix.edits]
        span = Span(source, original(typo.start), original(typo.end))
        reporter.add(
            Problem(typo.code, typo.message, span, [typo.fix._replace(edits=tuple(edits))])
        )
        undo.append(typo.fix.inverse(text))
        text, attempt = typo.fix.apply(text), retry
    for problem in attempt.problems:
        reporter.add(problem)
    return attempt.root


def _joined_surrogates(text: str) -> Fix | None:
    """JSON writes an emoji as two escapes, which YAML takes only as one."""
    found = re.finditer(r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}", text)
    edits = tuple(Edit(*pair.span(), json.loads(f'"{pair[0]}"')) for pair in islice(found, 1000))
    return Fix("", edits) if edits else None


def _control_character(code: int, span: Span) -> Problem:
    return Problem("yaml-syntax", f"the control character U+{code:04X} can't stand in a spec", span)


def _too_deep(span: Span) -> Fatal:
    return limits.exceeded("the YAML nests too deeply", limits.YAML_DEPTH, span)


def _too_many(span: Span) -> Fatal:
    return limits.exceeded("the file holds too many values", limits.YAML_VALUES, span)


class _Open:
    """A collection that is being read."""

    __slots__ = ("anchor", "height", "key", "merged", "node", "values_before")

    def __init__(self, node: Seq | Map, anchor: str | None, values_before: int) -> None:
        self.node = node
        self.anchor = anchor
        self.values_before = values_before
        self.height = 1
        self.key: Scalar | None = None
        self.merged: list[Syntax] = []


class _Attempt:
    """One reading of `text`, which is the source's with typos mended. It stops at an `error`."""

    def __init__(self, source: Source, text: str, original: Callable[[int], int] | None) -> None:
        self.problems: list[Problem] = []
        self.error: typos.ReadError | None = None
        self._source = source
        self._text = text
        self._original = original
        self._documents = Seq(source, 0, 0, flow=False)
        self._open = [_Open(self._documents, None, 0)]
        self._anchors: dict[str, tuple[Syntax, int, int]] = {}  # With its size and its height.
        self._values = 0
        self._plain: dict[str, tuple[str, Atom]] = {}
        try:
            self._read()
        except yaml.MarkedYAMLError as error:
            self.error = typos.read_error(error, text)
            if "nesting depth" in str(error.problem):  # The parser's own limit, above ours.
                raise _too_deep(Span(source, self.error.offset, self.error.offset + 1)) from None
        except typos.ReadError as error:
            self.error = error

    @property
    def root(self) -> Syntax:
        written = [d for d in self._documents.items if not isinstance(d, Scalar) or d.text]
        if len(written) > 1:
            message = "a second YAML document starts here; a spec is one, so remove the `---`"
            marker = max(self._source.text.rfind("\n---", 0, written[1].start) + 1, 0)
            raise Problem("yaml-syntax", message, Span(self._source, marker, marker + 3))
        return written[0] if written else Scalar(self._source, 0, 0, "", None)

    def _read(self) -> None:
        source, original = self._source, self._original
        event: Any
        for event in yaml.parse(self._text, yaml.CBaseLoader):
            kind = type(event)
            start, end = event.start_mark.index, event.end_mark.index
            at = start
            if original:
                start, end = original(start), original(end)
            node: Syntax
            if kind is yaml.ScalarEvent:
                text, value = self._scalar(event, at)
                node = Scalar(source, start, end, text, value)
                self._values += 1
                if event.anchor:
                    self._anchors[event.anchor] = node, 1, 0
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                shape = Map if kind is yaml.MappingStartEvent else Seq
                self._begin(shape(source, start, end, event.flow_style), event, at)
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                node = self._finish(end)
            elif kind is yaml.AliasEvent:
                node = self._alias(event.anchor, Span(source, start, end))
            else:
                continue
            self._attach(node, at)

    def _scalar(self, event: Any, at: int) -> tuple[str, Atom]:
        text = event.value
        if event.tag:
            self._check_tag(event.tag, at)
        if event.style or event.tag:
            return text, resolve(text) if text else text
        if known := self._plain.get(text):
            return known
        key = self._open[-1].key
        section = self._open[1].key if len(self._open) > 1 else None
        if not any(each and each.text in _FREE_TEXT for each in (key, section)):
            if reason := typos.suspicion(text, self._open[-1].node.flow):
                raise typos.ReadError(reason, at, len(text))
            self._plain[text] = text, resolve(text)
        return text, resolve(text)

    def _check_tag(self, tag: str, at: int) -> None:
        if tag not in _TAGS:
            written = brief(tag.replace("tag:yaml.org,2002:", "!!"))
            raise typos.ReadError(
                f"the YAML tag {written} is unknown; a spec holds plain data only", at
            )

    def _begin(self, node: Seq | Map, event: Any, at: int) -> None:
        if event.tag:
            self._check_tag(event.tag, at)
        if len(self._open) > limits.YAML_DEPTH:
            raise _too_deep(node.span)
        if self._values > limits.YAML_VALUES:
            raise _too_many(node.span)
        key = self._open[-1].key
        if key and key.text == "layers" and type(node) is Map and not node.flow:
            outer = self._open[-2].key
            if outer is None or outer.text not in _NAMED_SECTIONS:
                raise typos.ReadError("each layer needs a dash before it", at, undashed=True)
        self._open.append(_Open(node, event.anchor, self._values))
        self._values += 1

    def _finish(self, end: int) -> Syntax:
        done = self._open.pop()
        node = done.node
        if node.flow:
            node.end = end
        for merged in done.merged:
            if not isinstance(merged, Map):
                raise Problem("yaml-syntax", "`<<` takes a mapping or a list of them", merged.span)
            assert isinstance(node, Map)
            node.pairs |= {key: pair for key, pair in merged.pairs.items() if key not in node.pairs}
        if done.anchor:
            self._anchors[done.anchor] = node, self._values - done.values_before, done.height
        self._open[-1].height = max(self._open[-1].height, done.height + 1)
        return node

    def _alias(self, anchor: str, span: Span) -> Syntax:
        if any(opened.anchor == anchor for opened in self._open):
            raise Problem("cycle", f"the alias `*{anchor}` stands inside `&{anchor}` itself", span)
        if anchor not in self._anchors:
            raise Problem("yaml-syntax", f"no `&{anchor}` comes before this `*{anchor}`", span)
        target, values, height = self._anchors[anchor]
        self._open[-1].height = max(self._open[-1].height, height + 1)
        self._values += values
        if self._values > limits.YAML_VALUES:
            raise limits.exceeded("aliases expand to too many values", limits.YAML_VALUES, span)
        if len(self._open) + height > limits.YAML_DEPTH:
            raise _too_deep(span)
        node = copy(target)
        node.start, node.end = span.start, span.end
        return node

    def _attach(self, node: Syntax, at: int) -> None:
        parent = self._open[-1]
        container, key = parent.node, parent.key
        container.end = node.end
        if isinstance(container, Seq):
            container.items.append(node)
            size = len(container.items)
        elif key is None:
            if not isinstance(node, Scalar):
                raise Problem(
                    "yaml-syntax", "a key must be a word, not a list or mapping", node.span
                )
            parent.key = node
            return
        else:
            parent.key = None
            if (
                container.flow
                and node.start == node.end
                and isinstance(node, Scalar)
                and not node.text
            ):
                raise typos.valueless(key.text, self._text, at)
            self._pair(parent, container, key, node)
            size = len(container.pairs)
        if size > limits.LIST_ITEMS:
            raise limits.exceeded("this holds too many items", limits.LIST_ITEMS, container.span)

    def _pair(self, parent: _Open, container: Map, key: Scalar, value: Syntax) -> None:
        if key.text == "<<":
            parent.merged += value.items if isinstance(value, Seq) else [value]
        elif (first := container.pairs.setdefault(key.text, Pair(key, value))).key is not key:
            message = (
                f"{brief(key.text)} is given twice; the first is on line {first.key.span.line}"
            )
            notes = [Note("the first", first.key.span)]
            self.problems.append(Problem("duplicate-key", message, key.span, notes=notes))
            if len(self.problems) > limits.ERRORS:
                raise Fatal("duplicate-key", message, key.span)
