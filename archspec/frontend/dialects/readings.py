"""Which framework's class a written layer can be, and what it then is in our words.

A *reading* is a layer's arguments bound to the rule of one class. `Conv2D(8, 3)` has one reading,
and `LeakyReLU()` has two, which disagree about the slope.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, get_args

from pydantic import ConfigDict, TypeAdapter, ValidationError

from archspec.frontend.dialects.calls import Call, Code, class_word
from archspec.frontend.dialects.keras import KERAS, Wrapped
from archspec.frontend.dialects.pytorch import PYTORCH
from archspec.frontend.dialects.rules import Fields, Framework, Layers, NewLayer, Refusal
from archspec.frontend.parse.names import built_in
from archspec.frontend.parse.syntax import flow_text
from archspec.frontend.problems import brief
from archspec.frontend.suggest import our_field, plain
from archspec.ops.composite import COMMON_FIELDS, own_fields
from archspec.ops.types import Type

FRAMEWORKS = KERAS, PYTORCH
_OWN_VALUES = ("half", "full", "depthwise")
"""Values of our fields that neither framework has."""


class ForeignClass(NamedTuple):
    """A class of one framework. `rank` is the number of spatial axes that its name asks for."""

    framework: Framework
    name: str
    rank: int | None


class Reading(NamedTuple):
    """A call bound to a class's rule.

    `arguments` are the rule's, `common` those that all the framework's classes take, and `kept`
    the fields that are ours already, such as `from`.
    """

    foreign: ForeignClass
    arguments: Fields
    common: Fields
    kept: Fields


def classes_named(word: str) -> list[ForeignClass]:
    """The classes that a word can name: those spelt exactly so, or else those spelt alike."""
    prefix, _, name = class_word(word).rpartition(".")
    rank = _rank(name)
    named = [
        ForeignClass(framework, each, rank)
        for framework in FRAMEWORKS
        if not prefix or prefix.partition(".")[0] in framework.prefixes
        for each in _names_by_plain_word(framework.name).get(plain(name), ())
    ]
    exact = [each for each in named if each.name == name]
    same_rank = [each for each in named if _rank(each.name) == rank]
    if built_in(name.lower()) and not exact:  # Our words fit any rank; one class stands for all.
        return same_rank + [each for each in named if _rank(each.name) == 2]
    return exact or same_rank


@cache
def _names_by_plain_word(framework_name: str) -> dict[str, list[str]]:
    framework = next(each for each in FRAMEWORKS if each.name == framework_name)
    names: dict[str, list[str]] = {}
    for name in *framework.rules, *framework.advice:
        names.setdefault(plain(name), []).append(name)
    if "dense" in names:  # For `linear: {units: 10}`.
        names["linear"] = names["dense"]
    return names


def _rank(name: str) -> int | None:
    found = re.search("([123])[dD]", name)
    return int(found[1]) if found else None


def bind(foreign: ForeignClass, call: Call) -> Reading:
    """A call as one of this class. Raises `Refusal` if an argument has no equal here."""
    if advice := foreign.framework.advice.get(foreign.name):
        raise Refusal(advice)
    parameters = _parameters(foreign.framework.rules[foreign.name].translate, 1)
    common = _parameters(foreign.framework.common, 2)
    places = [name for name, each in parameters.items() if each.kind != each.KEYWORD_ONLY]
    if len(call.positional) > len(places):
        raise Refusal(f"only its first {len(places)} arguments are read by position")
    reading = Reading(foreign, dict(zip(places, call.positional, strict=False)), {}, {})
    for name, value in call.named.items():
        theirs = name if name in parameters else _their_name(name, list(parameters))
        if name in common and "$" not in str(value):
            reading.common[name] = value
        elif _is_ours(call.word, name, value, parameters.get(theirs or "")):
            reading.kept[name] = value
        elif theirs is None:
            raise Refusal(_no_equal(name, value))
        elif theirs in reading.arguments:
            raise Refusal(f"`{theirs}` is given twice")
        else:
            reading.arguments[theirs] = value
    for name, value in (reading.arguments | reading.common).items():
        if not _fits(value, (parameters | common)[name].annotation):
            raise Refusal(_no_equal(name, value))
    for name, parameter in parameters.items():
        if name in reading.arguments or parameter.default is not parameter.empty:
            continue
        if call.positional or "inferred" not in get_args(parameter.annotation):
            raise Refusal(f"it needs `{name}`")
        reading.arguments[name] = None
    return reading


def _is_ours(word: str, name: str, value: object, parameter: inspect.Parameter | None) -> bool:
    """Whether a field is ours already, and so bypasses the rule that has this parameter for it."""
    if isinstance(value, Call | Code):
        return False
    if name in COMMON_FIELDS:
        return True
    kind = built_in(word)
    if kind is None or name not in own_fields(kind):
        return False
    if parameter is None or value in _OWN_VALUES:
        return True
    return parameter.name != name and parameter.default is not parameter.empty


def _parameters(function: Callable[..., Layers], skipped: int) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(function).parameters.items())[skipped:])


def _their_name(field: str, parameters: Sequence[str]) -> str | None:
    """The parameter for which one of our fields stands, as `kernel` does for `kernel_size`."""
    if field == "axis":  # Each framework counts its axes in its own way.
        return None
    return next((name for name in parameters if our_field(name, [field])), None)


def _fits(value: object, annotation: Any) -> bool:
    if annotation is Wrapped:
        return isinstance(value, Call)
    try:
        _validator(annotation).validate_python(value)
    except ValidationError:
        return False
    return True


@cache
def _validator(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=ConfigDict(strict=True, allow_inf_nan=False))


def _no_equal(name: str, value: object) -> str:
    if name.endswith(("_regularizer", "_constraint")):
        return f"{brief(name)} is about training, so remove it; weight decay is set there"
    text = f"{value.word}(...)" if isinstance(value, Call) else flow_text(value)
    return f"{brief(f'{name}={text}')} has no equal here"


def translate(reading: Reading, x: Type) -> Layers:
    """Our layers that compute on `x` what the reading does. Raises `Refusal` if there are none."""
    framework, name, rank = reading.foreign
    takes_features = name == "BatchNorm1d" and len(x.shape) == 1
    if rank not in (None, len(x.shape) - 1) and not takes_features:
        raise Refusal(f"it is for {rank}-D inputs, but receives {x}, which has the channels too")
    if not x.shape:
        raise Refusal("it receives one number a sample, which has no axes")
    arguments = {
        name: _wrapped(value, framework, x) if isinstance(value, Call) else value
        for name, value in reading.arguments.items()
    }
    layers = framework.rules[name].translate(x, **arguments)
    layers = framework.common(x, layers, **reading.common)
    return _with_kept_fields(list(_without_defaults(layers)), reading.kept)


def _wrapped(call: Call, framework: Framework, x: Type) -> Wrapped:
    for foreign in classes_named(call.word):
        if foreign.framework is framework:
            return Wrapped(translate(bind(foreign, call), x))
    raise Refusal(f"{brief(call.word)} has no equal here")


def _without_defaults(layers: Layers) -> Iterator[NewLayer]:
    for keyword, fields in layers:
        kind = built_in(keyword)
        assert kind
        defaults = {name: spec.default for name, spec in own_fields(kind).items()}
        needed = {
            name: value
            for name, value in fields.items()
            if name == kind.main_field or condensed(value) != defaults.get(name)
        }
        yield NewLayer(keyword, needed)


def condensed(value: Any) -> Any:
    """A list of equal numbers as that number, which means the same in a window's fields."""
    is_uniform = isinstance(value, list) and value and value.count(value[0]) == len(value)
    return value[0] if is_uniform else value


def _with_kept_fields(layers: Layers, kept: Fields) -> Layers:
    """The first layer reads what the written one did, and the last takes its name."""
    if not kept:
        return layers
    if not layers or (len(layers) > 1 and kept.keys() - {"from", "name"}):
        raise Refusal(f"it isn't one layer here, so it can't keep `{next(iter(kept))}`")
    for name, value in kept.items():
        layers[0 if name == "from" else -1].fields[name] = value
    return layers
