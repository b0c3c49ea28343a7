"""What the tables of Keras's and PyTorch's layers are made of.

A rule is a function with the signature of the framework's constructor, after a first parameter for
the type of the layer's input. It returns our layers that compute the same:

    def _leaky_relu(x: Type, negative_slope: Number = 0.3) -> Layers:
        return [layer("leaky_relu", slope=negative_slope)]

Its annotations say which values have an equal here. An argument that it lacks has none.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, NamedTuple

from pydantic import StringConstraints

from archspec.ops.types import Type

Formula = Annotated[str, StringConstraints(pattern=r"\$|^[-+*/(). 0-9e]+$")]
"""An expression, which a rule can pass on but can't compute with."""
Count = int | Formula
Number = float | Formula
Counts = Count | list[Count]
Sizes = int | list[int]
Inferred = Annotated[int | None, "inferred"]
"""A size that archspec works out itself. It is checked if it is given."""

Fields = dict[str, Any]


class NewLayer(NamedTuple):
    """One of our layers, as a translation writes it."""

    keyword: str
    fields: Fields


Layers = list[NewLayer]


class Refusal(Exception):
    """Why no layers of ours are sure to compute the same, and what to write instead."""


class Rule(NamedTuple):
    """How one class is translated. `keyword` is our nearest layer type, for messages."""

    keyword: str
    translate: Callable[..., Layers]


class Framework(NamedTuple):
    """Another library's layers, by class name.

    `prefixes` are the modules by which a class may be qualified. `advice` is for the classes that
    have no rule. `common` is the rule for the arguments that every class takes: it gets the
    layers of the class's own rule, and returns them changed.
    """

    name: str
    prefixes: tuple[str, ...]
    rules: Mapping[str, Rule]
    advice: Mapping[str, str]
    common: Callable[..., Layers]


def layer(keyword: str, **fields: object) -> NewLayer:
    """A layer with those of these fields that aren't None."""
    return NewLayer(keyword, {name: value for name, value in fields.items() if value is not None})


def in_all_ranks(table: Mapping[str, Any]) -> dict[str, Any]:
    """A table with each `#` in a class name spelt out as 1, 2 and 3."""
    return {name.replace("#", rank): value for name, value in table.items() for rank in "123"}


def per_axis(sizes: Sizes, x: Type) -> list[int]:
    """One size for each spatial axis of `x`."""
    return sizes if isinstance(sizes, list) else [sizes] * (len(x.shape) - 1)


def require_sequence(x: Type) -> None:
    if len(x.shape) != 2:
        raise Refusal(f"it takes a sequence, but receives {x}")


def shared_rule(keyword: str, translate: Callable[..., Layers]) -> Rule:
    """A rule whose function serves several of our layer types, and takes the keyword first."""
    return Rule(keyword, partial(translate, keyword))


def without_arguments(keyword: str, x: Type) -> Layers:
    return [layer(keyword)]
