"""What a sweep varies: a name with its values, written as a list or a range."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

import yaml

from archspec.diagnostics.errors import ArchspecError
from archspec.diagnostics.source import Source
from archspec.frontend.parse.library import source_of

MOST_VARIANTS = 100_000

_NUMBER = r"-?\d{1,12}(?:\.\d{1,12})?(?:e-?\d{1,2})?"
_RANGE = re.compile(rf"({_NUMBER}) ?\.\. ?({_NUMBER})(?: ?([:+x*]) ?({_NUMBER}))?")
_LOOKS_LIKE_A_RANGE = re.compile(rf"{_NUMBER}(?:(?:[:-]|\.\.+){_NUMBER})+")
_FORMS = "write a list, as in 8,16,32, or a range with both ends, as in 2..5, 8..32:8 or 8..64x2"


class Axis(NamedTuple):
    """`values` are YAML texts, as `--set` takes them."""

    name: str
    values: tuple[str, ...]


def axis_of(name: str, values: str | Iterable[object]) -> Axis:
    """From the text after `--vary NAME=`, or from Python's values."""
    if isinstance(values, str):
        texts = [text for item in _items(name, values) for text in _expanded(name, item)]
    elif isinstance(values, Iterable):
        texts = list(map(as_text, values))
    else:
        raise TypeError(f"the values of `{name}` are a list or a range, as in [{values!r}]")
    if not texts:
        raise ArchspecError(f"`{name}` has no values to vary over; {_FORMS}")
    return Axis(name, tuple(dict.fromkeys(texts)))


def _items(name: str, text: str) -> list[str]:
    """The parts between commas, apart from commas in brackets or quotes."""
    listed = f"[{text}]"
    try:
        sequence = yaml.compose(listed, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        raise ArchspecError(f"the values of `{name}` can't be read: {_FORMS}") from None
    if not isinstance(sequence, yaml.SequenceNode):
        raise ArchspecError(f"the values of `{name}` have a stray bracket: {_FORMS}")
    return [listed[item.start_mark.index : item.end_mark.index] for item in sequence.value]


def _expanded(name: str, item: str) -> list[str]:
    found = _RANGE.fullmatch(item)
    if not found:
        if _LOOKS_LIKE_A_RANGE.fullmatch(item):
            raise ArchspecError(f"`{name}={item}` is no range that can be read; {_FORMS}")
        return [item]
    value, last, step = Decimal(found[1]), Decimal(found[2]), Decimal(found[4] or 1)
    multiplies = found[3] in ("x", "*")
    rises = step > 1 and value > 0 if multiplies else step > 0
    are_whole = value % 1 == last % 1 == 0
    if last < value or not rises or not (found[4] or are_whole):
        raise ArchspecError(f"`{name}={item}` needs a step that leads up to its end; {_FORMS}")
    values: list[str] = []
    while value <= last:
        if len(values) == MOST_VARIANTS:
            raise ArchspecError(f"`{name}={item}` has over {MOST_VARIANTS:,} values")
        values.append(f"{value.normalize():f}")
        value = value * step if multiplies else value + step
    return values


def as_text(value: object) -> str:
    """A caller's value as `--set` takes it."""
    if isinstance(value, Source):
        return value.text
    plain = yaml.safe_load(source_of([value], "").text)
    listed = yaml.safe_dump(plain, default_flow_style=True, width=10**6, sort_keys=False)
    return listed.strip()[1:-1]
