"""The types of layer fields, and what the front end needs to know about each."""

from collections.abc import Iterator
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from annotated_types import Ge, Gt, Le, Lt
from pydantic import BaseModel, Field


class Expects:
    """Marks a type with the words in which an error describes it."""

    def __init__(self, words: str) -> None:
        self.words = words


class Holds:
    """Marks a field that holds layers or a name, which the front end resolves itself."""

    def __init__(self, what: Literal["layer", "layers", "branches", "shortcut", "name"]) -> None:
        self.what = what


Count = Annotated[int, Gt(0), Expects("a whole number above 0")]
Natural = Annotated[int, Ge(0), Expects("a whole number, 0 or more")]
Positive = Annotated[float, Gt(0), Expects("a number above 0")]
NonNegative = Annotated[float, Ge(0), Expects("a number, 0 or more")]
Probability = Annotated[float, Ge(0), Le(1), Expects("a number from 0 to 1")]
PerAxis = Annotated[
    Count | tuple[Count, ...], Expects("a whole number above 0, or a list with one per axis")
]
Like = Annotated[
    str | None, Holds("name"), Field(description="An earlier layer whose size to match.")
]


class FieldSpec(NamedTuple):
    name: str
    description: str
    expects: str
    required: bool
    default: object
    keywords: frozenset[str]
    numeric: bool
    fractional: bool
    boolean: bool
    holds: str | None


@cache
def field_specs(layer: type[BaseModel]) -> dict[str, FieldSpec]:
    """A layer's fields, under the keys that a spec writes."""
    specs = {}
    for name, info in layer.model_fields.items():
        parts = [*info.metadata, *_parts(info.annotation)]
        specs[info.alias or name] = FieldSpec(
            name=info.alias or name,
            description=info.description or "",
            expects=_describe(info.annotation, info.metadata),
            required=info.is_required(),
            default=info.default,
            keywords=frozenset(part for part in parts if isinstance(part, str)),
            numeric=int in parts or float in parts,
            fractional=float in parts,
            boolean=bool in parts,
            holds=next((part.what for part in parts if isinstance(part, Holds)), None),
        )
    return specs


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


_PLAIN = {int: "a whole number", float: "a number", bool: "true or false", str: "a word"}
_BOUNDS = {Gt: "above {0.gt}", Ge: "from {0.ge}", Lt: "below {0.lt}", Le: "up to {0.le}"}


def _describe(annotation: Any, marks: list[Any]) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _describe(arguments[0], [*arguments[1:], *marks])
    if worded := [mark for mark in marks if isinstance(mark, Expects)]:
        return worded[-1].words
    if origin is Literal:
        return either([f"`{word}`" for word in arguments])
    if origin is tuple:
        return f"a list, each item {_describe(arguments[0], [])}"
    if arguments:
        return ", or ".join(_describe(part, []) for part in arguments if part is not NoneType)
    bounds = [_BOUNDS[type(mark)].format(mark) for mark in marks if type(mark) in _BOUNDS]
    return " ".join([_PLAIN.get(annotation, "a value"), *bounds])


def either(words: list[str], joint: str = "or") -> str:
    return f" {joint} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
