"""Layers as a front end finds them: typed, with their weights, but not yet named or ordered."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from archspec.ops.base import Input, Op
from archspec.ops.shapes import Shape


class Inexpressible(Exception):
    """The language can't say an operation exactly. The message is the reason, if there is one."""


class Frame(NamedTuple):
    """One level of the source's module tree. `call` tells calls of one module apart, and is empty
    for a container that is never called itself."""

    name: str
    label: str = ""
    call: str = ""


class Place(NamedTuple):
    """An operation of the source: its turn, its name, its modules and how to find it."""

    step: int
    operation: str = ""
    frames: tuple[Frame, ...] = ()
    where: str = ""


@dataclass(frozen=True, eq=False)
class Const:
    """A value that doesn't depend on the input. `origin` is the source's key for these numbers."""

    tensor: torch.Tensor
    learned: bool = False
    origin: str = ""

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)

    @property
    def is_uniform(self) -> bool:
        return bool(self.tensor.min() == self.tensor.max())

    def holding(self, tensor: torch.Tensor) -> "Const":
        return replace(self, tensor=tensor)

    @staticmethod
    def computed(tensor: torch.Tensor, operands: Sequence["Const"]) -> "Const":
        """A weight that is only standardised, rescaled or rearranged keeps its origin."""
        learned = [operand for operand in operands if operand.learned]
        whole = [each for each in learned or operands if each.tensor.numel() == tensor.numel()]
        origins = {each.origin for each in whole}
        return Const(tensor, bool(learned), origins.pop() if len(origins) == 1 else "")


class Provisional(Op):
    """A step that the language lacks. It is an error unless an idiom takes it in."""

    keyword = "provisional"

    function: Callable[..., torch.Tensor] | None = None
    """What it does to each value, if that is all that it does."""


class Term:
    """A layer and the value that it gives. `materialised` caches its rearrangements."""

    __slots__ = ("batch", "inputs", "materialised", "op", "place", "shape", "weights")

    def __init__(
        self,
        op: Op,
        inputs: Sequence["Term"],
        weights: Mapping[str, Const | None] = {},
        place: Place | None = None,
    ) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.shape: Shape = op.output_shape(*(source.shape for source in inputs))
        self.batch: int = inputs[0].batch if inputs else 0
        self.weights = {name: weight for name, weight in weights.items() if weight is not None}
        self.place = place
        self.materialised: dict[object, Term] = {}

    @staticmethod
    def entering(shape: Shape, batch: int) -> "Term":
        term = Term(Input.model_construct(shape=shape), (), place=Place(-1))
        term.batch = batch
        return term

    @property
    def at(self) -> Place:
        assert self.place is not None
        return self.place

    def stamp(self, place: Place) -> None:
        """Give this place to the term and to all that was made for it."""
        pending = [self]
        while pending:
            if (term := pending.pop()).place is None:
                term.place = place
                pending += term.inputs


def in_order(results: Iterable[Term]) -> list[Term]:
    """All that `results` depend on, as the source runs it."""
    done: dict[Term, None] = {}
    pending = list(results)[::-1]
    while pending:
        if waiting := [source for source in pending[-1].inputs if source not in done]:
            pending += waiting[::-1]
        else:
            done[pending.pop()] = None
    return sorted(done, key=lambda term: term.at.step)


def shortest(number: float) -> float:
    """The shortest decimal that is the same float32: 1e-05 for 9.99999974e-06."""
    single = torch.tensor(number, dtype=torch.float32).numpy()
    return float(str(single))
