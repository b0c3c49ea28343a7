"""The text of Darknet and Caffe files, as records of named values.

[maxpool]             pooling_param {
size=2        or        kernel_size: 2      →    a `Section`, whose `integer("size")` is 2
stride=2              }
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_DEEPEST = 32
_TOKEN = re.compile(r"""\#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|\S""")
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,10}(\.0*)?")
_LARGEST_INTEGER, _LARGEST_FLOAT = 2**31 - 1, 3.4e38
"""Both formats keep their numbers in 32 bits."""
_CLOSING = {"{": "}", "<": ">"}


class FormatError(Exception):
    """Something in a file that can't be imported. The message is the reason."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.line = line


class Section:
    """A Darknet section or a Caffe message. A name may hold several values, each text or a record.

    It remembers which names were asked for, so that no setting is passed over unnoticed.
    """

    def __init__(self, kind: str, line: int) -> None:
        self.kind = kind
        self.line = line
        self.values: dict[str, list[str | Section]] = {}
        self._asked: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def unread(self) -> list[str]:
        return [name for name in self.values if name not in self._asked]

    def records(self, name: str) -> list["Section"]:
        values = self._all(name)
        records = [value for value in values if isinstance(value, Section)]
        if len(records) < len(values):
            raise FormatError(f"`{name}` needs its settings in braces")
        return records

    def record(self, name: str) -> "Section":
        return next(iter(self.records(name)), Section(name, self.line))

    def texts(self, name: str) -> list[str]:
        values = self._all(name)
        texts = [value for value in values if isinstance(value, str)]
        if len(texts) < len(values):
            raise FormatError(f"`{name}` takes a value, not braces")
        return texts

    def text(self, name: str, default: str = "") -> str:
        return next(iter(self.texts(name)), default)

    def flag(self, name: str, default: bool = False) -> bool:
        """Darknet's kind of switch: any whole number but 0 is on."""
        return bool(self.integer(name, int(default)))

    def boolean(self, name: str, default: bool = False) -> bool:
        """Caffe's kind of switch."""
        text = self.text(name, str(default)).lower()
        if text not in ("true", "t", "1", "false", "f", "0"):
            raise FormatError(f"`{name}` must be true or false, not `{text}`")
        return text in ("true", "t", "1")

    def choice(self, name: str, members: Sequence[str], default: int = 0) -> str:
        """A member of an enum, which a file gives by its name or by its place in `members`."""
        text = self.text(name, members[default])
        by_text = {str(index): member for index, member in enumerate(members)}
        if by_text.get(text, text) not in members:
            raise FormatError(f"`{name}` must be one of {', '.join(members)}, not `{text}`")
        return by_text.get(text, text)

    def numbers(self, name: str) -> list[float]:
        return [_real(name, text) for text in self.texts(name)]

    def number(self, name: str, default: float) -> float:
        return next(iter(self.numbers(name)), default)

    def integers(self, name: str) -> list[int]:
        return [_whole(name, text) for text in self.texts(name)]

    def integer(self, name: str, default: int) -> int:
        return next(iter(self.integers(name)), default)

    def count(self, name: str, default: int) -> int:
        """A whole number above 0. With a `default` of 0, the file must give it."""
        number = self.integer(name, default)
        if number >= 1:
            return number
        if name in self:
            raise FormatError(f"`{name}` must be 1 or more, not {number}")
        raise FormatError(f"it needs `{name}`")

    def _all(self, name: str) -> list["str | Section"]:
        self._asked.add(name)
        return self.values.get(name, [])


def _whole(name: str, text: str) -> int:
    """Only digits are taken, since Darknet stops at anything else: it reads `1e3` as 1."""
    if _WHOLE_NUMBER.fullmatch(text) and abs(number := int(float(text))) <= _LARGEST_INTEGER:
        return number
    _real(name, text)
    raise FormatError(
        f"`{name}` must be a whole number in plain digits, up to {_LARGEST_INTEGER:,}, not `{text}`"
    )


def _real(name: str, text: str) -> float:
    try:
        number = float(text.removesuffix("f"))
    except ValueError:
        number = None
    if number is None or "_" in text or not text.isascii():  # Only Python reads those.
        raise FormatError(f"`{name}` must be a number, not `{text}`")
    if not abs(number) <= _LARGEST_FLOAT:
        raise FormatError(f"`{name}` must be a number that float32 holds, not `{text}`")
    return number


def read_cfg(text: str) -> list[Section]:
    """A Darknet file's sections. Darknet ignores spaces, and takes a repeated option's first."""
    sections: list[Section] = []
    for number, line in enumerate(text.splitlines(), 1):
        line = re.sub(r"\s+|[#;].*", "", line)
        name, equals, values = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(line[1:-1], number))
        elif equals and sections:
            sections[-1].values.setdefault(name, [*filter(None, values.split(","))])
        elif line:
            raise FormatError("this is neither a `[section]` nor an `option=value` in one", number)
    return sections


class _Token(NamedTuple):
    text: str
    line: int


def read_prototxt(text: str) -> Section:
    """A message in protocol buffers' text form, read with no schema: each fork has its own."""
    lines = enumerate(text.splitlines(), 1)
    tokens = (_Token(word, number) for number, line in lines for word in _TOKEN.findall(line))
    meaningful = (each for each in tokens if each.text[0] not in "#,;")
    return _parse_fields(Section("net", 1), meaningful, closing="", depth=0)


def _parse_fields(record: Section, tokens: Iterator[_Token], closing: str, depth: int) -> Section:
    """`record`, with the fields that come before the `closing` bracket."""

    def following() -> _Token:
        if token := next(tokens, None):
            return token
        raise FormatError(f"the file ends inside this `{record.kind}`", record.line)

    def value(name: str, token: _Token) -> str | Section:
        if token.text in _CLOSING and depth < _DEEPEST:
            return _parse_fields(Section(name, token.line), tokens, _CLOSING[token.text], depth + 1)
        if len(token.text) == 1 and not token.text.isalnum():
            raise FormatError(f"`{name}` needs a value, not `{token.text}`", token.line)
        return token.text[1:-1] if token.text[0] in "\"'" else token.text

    while (name := following() if closing else next(tokens, None)) and name.text != closing:
        if not name.text.isidentifier():
            raise FormatError(f"a field's name belongs here, not `{name.text}`", name.line)
        values = record.values.setdefault(name.text, [])
        token = following()
        token = following() if token.text == ":" else token
        if token.text != "[":
            values.append(value(name.text, token))
            continue
        while (token := following()).text != "]":
            values.append(value(name.text, token))
    return record
