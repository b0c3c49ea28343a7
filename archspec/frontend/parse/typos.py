"""The typos that people make in YAML, in plain words and each with the edit that mends it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from archspec.diagnostics.codes import Code
from archspec.diagnostics.record import Edit, Fix
from archspec.frontend.problems import brief

_LOOKALIKES = {
    "：": ": ",
    "，": ", ",
    "\u3001": ", ",
    **dict(zip("\uff08\uff09\u3010\u3011\uff3b\uff3d\uff5b\uff5d", "()[][]{}", strict=True)),
    **dict.fromkeys("\u00a0\u3000", " "),
    **dict.fromkeys("\u201c\u201d", '"'),
    **dict.fromkeys("\u2013\u2212", "-"),
    "\uff04": "$",
}
# These are compiled when a mistake needs them; a sound spec is spared that.
_LOOKALIKE = f"([{''.join(_LOOKALIKES)}])(?:(?<=[：，\u3001]) ?)?"
_TUPLE = r"(?<![\w)\]])\((?:[^()]|\([^()]*\))*\)"
_QUOTED_OR_COMMENT = r"""(?<![\w)\]])(?:"[^"]*"|'[^']*')|(?<!\S)#.*"""
_LONGEST_LINE = 2_000

_PARSER_WORDS = {
    "mapping values are not allowed": "this `:` can't stand here; check the indentation, and "
    "put text that holds `: ` in quotes",
    "could not find expected ':'": "this line needs a `:` after its key, or a `-` before it",
    "expected ',' or '}'": "this `{` isn't closed in its place; look for a missing `}` or `,`",
    "expected ',' or ']'": "this `[` isn't closed in its place; look for a missing `]` or `,`",
    "expected '-' indicator": "this doesn't line up with the list above; each item starts with "
    "`- ` in the same column",
    "expected key": "this doesn't line up with the keys above, or follows a finished value; check "
    "the indentation and the brackets",
    "expected node content": "a value is missing here",
    "quoted scalar": "this quoted text isn't closed, or holds a `\\` that needs single quotes",
    "cannot start any token": "this character can't start a value; put the value in quotes",
    "scanning an alias": "a value can't start with `*`; put it in quotes",
    "scanning an anchor": "a value can't start with `&`; put it in quotes",
    "sequence entries are not allowed": "a list item must start on a line of its own",
}
_AT_THE_OPENING = ("could not find", "expected ','", "quoted scalar")


class ReadError(Exception):
    """Where reading YAML stopped. `also` is another offset on whose line the cause may be."""

    def __init__(
        self,
        message: str,
        offset: int,
        length: int = 1,
        *,
        also: int | None = None,
        undashed: bool = False,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.offset = offset
        self.length = length
        self.also = offset if also is None else also
        self.undashed = undashed
        self.reached = max(offset, self.also)


class Typo(NamedTuple):
    """A mistake that may have caused a read error, with its place and the edit that mends it."""

    code: Code
    message: str
    start: int
    end: int
    fix: Fix

    def passes(self, error: ReadError) -> int:
        """The offset that reading must get beyond for this to have been the cause."""
        return max(error.reached, self.end - 1)


def read_error(error: yaml.MarkedYAMLError, text: str) -> ReadError:
    """The YAML parser's error in plain words. Only its wording tells its kinds apart."""
    said = f"{error.context} {error.problem}"
    offset = error.problem_mark.index if error.problem_mark else 0
    opening = error.context_mark.index if error.context_mark else offset
    if any(words in said for words in _AT_THE_OPENING):
        offset, opening = opening, offset
    meanings = (plain for words, plain in _PARSER_WORDS.items() if words in said)
    message = next(meanings, "this isn't valid YAML; check the indentation and the punctuation")
    return ReadError(message, min(offset, len(text.rstrip())), also=opening)


def suspicion(text: str, in_flow: bool) -> str | None:
    """Why an unquoted scalar, though valid YAML, can't be what was meant."""
    if not _LOOKALIKES.keys().isdisjoint(text):
        return "this holds a character that only looks like YAML's punctuation"
    has_marks = ":" in text or text.startswith("-")
    if (
        has_marks
        and re.match(r"[A-Za-z]\w*:\S|-[A-Za-z]\w*$", text)
        and not re.match(r"\w:[\\/]", text)
    ):
        return "a space is missing after the `:` or the `-`"
    if in_flow and text.count("(") > text.count(")"):
        return "a `(` isn't closed before the next `,`; put the whole expression in quotes"
    if in_flow and " for " in text and re.search(r"\S for \$?\w+ in \S", text):
        return "a list comprehension needs quotes around it"
    may_be_tuple = text.startswith("(") and len(text) < _LONGEST_LINE
    if may_be_tuple and re.fullmatch(_TUPLE, text) and _top_level_comma(text):
        return "a list is written in square brackets"
    return None


def valueless(key: str, text: str, offset: int) -> ReadError:
    message = f"{brief(key)} has no value; inside `{{...}}` each comma starts a new `key: value`"
    return ReadError(message, max(text.rfind(key, 0, offset + 1), 0), len(key))


def suspects(text: str, error: ReadError) -> Iterator[Typo]:
    """The typos that may have caused the error, likeliest first."""
    here = _Line(text, error.offset)
    if error.undashed and not here.code.lstrip().startswith("-"):
        yield _dash_every_layer(text, here)
        return
    lines = {line.start: line for line in (here, _Line(text, error.also), *here.previous())}
    if any(line.code.startswith("```") for line in lines.values()):
        yield _fences(text)
    if any(re.match(" *\t", line.code) for line in lines.values()):
        yield from _tabs(text)
    for find in (
        _lookalikes,
        _missing_spaces,
        _braced_params,
        _tuples,
        _unquoted,
        _thousands,
        _missing_marks,
    ):
        for line in lines.values():
            yield from find(line)
    for line in lines.values():
        yield from _missing_dash(line)


class _Line:
    """One line, whose `code` has comments removed and quoted text blanked."""

    def __init__(self, text: str, offset: int) -> None:
        self.text = text
        self.start = text.rfind("\n", 0, offset) + 1
        written = text[self.start : self.start + _LONGEST_LINE].partition("\n")[0]
        self.code = re.sub(
            _QUOTED_OR_COMMENT,
            lambda found: "" if found[0][0] == "#" else "?" * len(found[0]),
            written,
        ).rstrip("\r \t")
        self.indent = len(self.code) - len(self.code.lstrip(" "))

    def previous(self, count: int = 1) -> Iterator["_Line"]:
        line = self
        while line.start and count:
            line = _Line(self.text, line.start - 1)
            if line.code:
                count -= 1
                yield line

    def typo(
        self, message: str, title: str, *edits: tuple[int, int, str], code: Code = "yaml-syntax"
    ) -> Typo:
        placed = tuple(Edit(self.start + start, self.start + end, new) for start, end, new in edits)
        return Typo(code, message, placed[0].start, placed[0].end, Fix(title, placed, "spelling"))


def _fences(text: str) -> Typo:
    edits = tuple(Edit(*fence.span(), "") for fence in re.finditer(r"(?m)^```.*\n?", text))
    message = "this is a Markdown fence, which isn't part of the spec"
    return Typo(
        "yaml-syntax",
        message,
        edits[0].start,
        edits[0].end,
        Fix("remove the fences", edits, "spelling"),
    )


def _tabs(text: str) -> Iterator[Typo]:
    indents = list(re.finditer(r"(?m)^ *\t[ \t]*", text))
    for width in sorted((4, 8, 2), key=lambda width: _misplaced(text.expandtabs(width))):
        edits = tuple(Edit(*indent.span(), indent[0].expandtabs(width)) for indent in indents)
        message = "this line is indented with a tab; YAML takes only spaces"
        yield Typo(
            "yaml-syntax", message, *indents[0].span(), Fix("indent with spaces", edits, "spelling")
        )


def _misplaced(text: str) -> int:
    """How many fields line up with their layer, and dashes stand deeper than a finished item."""
    return len(re.findall(r"(?m)^( *)- \w+:\r?\n\1  \w|^( *)- .*[^:\s]\r?\n\2 +- ", text))


def _lookalikes(line: _Line) -> Iterator[Typo]:
    code = re.sub(r"(description\s*[:：]\s*).*", r"\1", line.code)
    if found := list(re.finditer(_LOOKALIKE, code)):
        first = found[0][1]
        plain = _LOOKALIKES[first].strip()
        what = f"`{first}` is a full-width or typographic form of `{plain}`"
        message = f"{what if plain else 'this is a special space'}; YAML reads only the ASCII one"
        edits = [(*each.span(), _LOOKALIKES[each[1]]) for each in found]
        yield line.typo(message, "use ASCII punctuation", *edits)


def _missing_spaces(line: _Line) -> Iterator[Typo]:
    if dash := re.match(r" *(-)[A-Za-z$\[{]", line.code):
        yield line.typo("a dash needs a space after it", "add the space", (*dash.span(1), "- "))
    if found := list(re.finditer(r"(?:^|[{,]|- ) *([A-Za-z]\w*)(:)(?=\S)", line.code)):
        message = f"a space is missing after the colon: write `{found[0][1]}: ...`"
        yield line.typo(message, "add the space", *((*each.span(2), ": ") for each in found))


def _top_level_comma(text: str) -> bool:
    return "," in re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", text[1:-1])


def _tuples(line: _Line) -> Iterator[Typo]:
    for found in re.finditer(_TUPLE, line.code):
        if _top_level_comma(found[0]):
            listed = re.sub(r"(?<!\w)\(([^()]*,[^()]*)\)", r"[\1]", f"[{found[0][1:-1]}]")
            message = (
                f"a list is written in square brackets: {brief(listed)}, not {brief(found[0])}"
            )
            edit = (*found.span(), listed)
            yield line.typo(message, f"write {brief(listed)}", edit, code="bad-expression")


def _unquoted(line: _Line) -> Iterator[Typo]:
    """Expressions that YAML takes apart: all of those inside the line's brackets, or its value."""
    inside: list[tuple[int, int]] = []
    for opening in re.finditer(r"(?:: +|[\[,] *)(?=[\w$(\[?-])", line.code):
        start = opening.end()
        value = _balanced(line.code[start:])
        is_new = not inside or start >= inside[-1][1]
        if is_new and _needs_quotes(value) and re.search(r"[\[{]", line.code[:start] + value[:1]):
            inside.append((start, start + len(value)))
    whole = re.match(r"""[ -]*[\w$]+: +([\[?].*\$.*)""", line.code)
    for places in inside, [whole.span(1)] if whole and _needs_quotes(whole[1]) else []:
        texts = [line.text[line.start + start : line.start + end] for start, end in places]
        if places:
            message = (
                f"{brief(texts[0])} needs quotes: without them YAML reads its commas, brackets "
                "and quotes as its own"
            )
            quoted = (f"'{text}'" if '"' in text else f'"{text}"' for text in texts)
            edits = [(*place, text) for place, text in zip(places, quoted, strict=True)]
            yield line.typo(message, "put the expression in quotes", *edits, code="bad-expression")


def _needs_quotes(value: str) -> bool:
    if ": " in value or value.count("[") != value.count("]"):
        return False
    if value.startswith("?"):  # Quoted text, with more after it.
        return bool(value.strip("?"))
    if value.startswith("["):
        return (
            " for " in value
            or _balanced(value[1:].replace(",", " ")) != value[1:-1].replace(",", " ").rstrip()
        )
    return bool(re.search(r"[\w)\]\s]\[|\(.*[,\[]", value))


def _braced_params(line: _Line) -> Iterator[Typo]:
    if found := list(re.finditer(r"\$\{(\w+)\}", line.code)):
        edits = [(*each.span(), f"${each[1]}") for each in found]
        message = f"a param is written `${found[0][1]}`, without braces"
        yield line.typo(message, "remove the braces", *edits, code="bad-expression")


def _balanced(text: str) -> str:
    """The text up to the comma or the closing bracket that ends a value."""
    depth = 0
    for index, character in enumerate(text):
        if depth == 0 and character in ",}]":
            return text[:index].rstrip()
        depth += (character in "([{") - (character in ")]}")
    return text


def _thousands(line: _Line) -> Iterator[Typo]:
    for found in re.finditer(r": +([0-9]+(?:,[0-9]+)+) *[,}]", line.code):
        grouped = re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+", found[1])
        number = found[1].replace(",", "" if grouped else ".")
        message = f"inside `{{...}}` the comma of `{found[1]}` starts a new key, which has no value"
        if grouped or re.fullmatch("0,[0-9]+", found[1]):
            yield line.typo(message, f"write `{number}`", (*found.span(1), number))


def _missing_marks(line: _Line) -> Iterator[Typo]:
    if found := re.match(r" *- +([A-Za-z]\w*)( *)[{\[]", line.code):
        message = f"a colon is missing after `{found[1]}`"
        yield line.typo(message, "add the colon", (*found.span(2), ": "))
    if found := re.search(r"[{,] *([A-Za-z]\w*)( *= *| +)[\w$\[]+ *[,}]", line.code):
        message = f"a field is written `{found[1]}: value`, with a colon"
        yield line.typo(message, "write a colon", (*found.span(2), ": "))
    if found := re.search(r"[{,] *\w+: +[^\s,:{}]+( +)(\w+): ", line.code):
        message = f"a comma is missing before `{found[2]}`"
        yield line.typo(message, "add the comma", (*found.span(1), ", "))


def _missing_dash(line: _Line) -> Iterator[Typo]:
    if not re.match(r" *[A-Za-z$]\w*(:|$)", line.code):
        return
    for above in line.previous(50):
        if above.indent <= line.indent:
            if above.code.lstrip().startswith("- ") and line.indent - above.indent in (0, 2):
                message = "a dash is missing: each layer in a list starts with `- `"
                typo = line.typo(message, "add the dash", (above.indent, line.indent, "- "))
                yield typo._replace(start=line.start + line.indent, end=line.start + len(line.code))
            return


def _dash_every_layer(text: str, first: _Line) -> Typo:
    edits = []
    for found in re.finditer(r"(?m)^( *)([^\s#])", text[first.start :]):
        if len(found[1]) < first.indent:
            break
        at = first.start + found.start() + first.indent
        edits.append(
            Edit(at, at, "  " if len(found[1]) > first.indent or found[2] == "-" else "- ")
        )
    message = "`layers` is a list: each layer needs a dash, `- `, before it"
    start = first.start + first.indent
    fix = Fix("add the dashes", tuple(edits), "spelling")
    return Typo("yaml-syntax", message, start, first.start + len(first.code), fix)
