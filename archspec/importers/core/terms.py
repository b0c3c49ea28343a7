"""The importer's own graph: layers that are typed and hold their weights, but have no names yet.

Unlike the nodes of a `Graph`, terms are cheap to make and to abandon. Rules make them freely, and
only those that an output needs become layers.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from archspec.importers.core import traced_sizes
from archspec.ops.base import Input, Op
from archspec.ops.functions import ToFloat
from archspec.ops.shapes import Fault, Shape, compact
from archspec.ops.types import Type


class Inexpressible(Exception):
    """The language can't say an operation exactly. The message is the reason, if there is one."""


class ModuleCall(NamedTuple):
    """One level of the source's module tree. `label` is the module's class. `call` tells calls of
    one module apart, and is empty for a container that is never called itself."""

    name: str
    label: str = ""
    call: str = ""


class Place(NamedTuple):
    """Where in the source an operation stands.

    `step` is its number in the order of the run, `frames` are the module calls around it, and
    `where` says so for a message. `cut` is a name for `--until` that ends the source before it.
    """

    step: int
    operation: str = ""
    frames: tuple[ModuleCall, ...] = ()
    where: str = ""
    cut: str = ""


@dataclass(frozen=True, eq=False)
class Const:
    """A value that doesn't depend on the input: one of the source's weights, or a constant.

    It is `learned` if the source trains it. The other fields are its provenance, from which a spec
    gets its `source_keys`. `origin` is the source's `state_dict` key for these numbers. One that
    `is_derived` was computed from learned ones, and not merely rearranged. One that was cut or put
    together from the source's tensors has their keys as `parts`.
    """

    tensor: torch.Tensor
    learned: bool = False
    origin: str = ""
    is_derived: bool = False
    parts: tuple[str, ...] = ()

    @property
    def source_keys(self) -> tuple[str, ...]:
        """The keys of the source's tensors among which its numbers may be found."""
        keys = dict.fromkeys([*self.parts, *self.origin.split("+")])
        return tuple(key for key in keys if key)

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)

    @property
    def rank(self) -> int:
        return self.tensor.ndim

    @property
    def is_uniform(self) -> bool:
        return bool((self.tensor == self.tensor.flatten()[:1]).all())

    def holding(self, tensor: torch.Tensor) -> "Const":
        """These numbers in another arrangement, with the same provenance."""
        return replace(self, tensor=tensor)

    @staticmethod
    def computed(
        tensor: torch.Tensor, operands: Sequence["Const"], *, derived: bool = False
    ) -> "Const":
        """The result of an operation on constants; it is `derived` unless it only moves numbers.

        A weight that is only standardised, rescaled or rearranged keeps its origin.
        """
        learned = [operand for operand in operands if operand.learned]
        whole = [each for each in learned or operands if each.tensor.numel() == tensor.numel()]
        origins = {each.origin for each in whole}
        origin = origins.pop() if len(origins) == 1 else ""
        is_derived = any(derived or each.is_derived for each in learned)
        parts = () if derived else tuple(key for each in operands for key in each.source_keys)
        return Const(tensor, bool(learned), origin, is_derived, parts)


class Term:
    """A layer and the value that it gives.

    `op` has its fields as they are at the imported size, and `following` those of them that change
    with it. `shape` holds a `Size` for each axis that does, and `samples` the types that those
    stand for. A term that `is_constant` doesn't depend on the input's values, and has a `batch` of
    1; it may still be one that `follows_size`.
    `materialised` caches its rearrangements, `made_by` is the rule that made it, and
    `successor` the term that an idiom put in its place.
    """

    type: Type
    samples: Sequence[Type]

    def __init__(
        self,
        op: Op,
        inputs: Sequence["Term"],
        weights: Mapping[str, Const | None] = {},
        place: Place | None = None,
        following: Mapping[str, Any] = {},
    ) -> None:
        self.inputs = tuple(
            x if x.type.dtype in op.dtypes or x.type.dtype == "float" else x.as_float(place)
            for x in inputs
        )
        types = [source.type for source in self.inputs]
        self.op = op.bound(types)
        self.type = self.op.output_type(*types)
        self.following = following
        self.batch: int = max([source.batch for source in inputs], default=1)
        self.is_constant: bool = op.family != "input" and all(x.is_constant for x in inputs)
        self.weights = {name: weight for name, weight in weights.items() if weight is not None}
        self.place = place
        self.materialised: dict[object, Term] = {}
        self.made_by: Any = None
        self.successor: Term | None = None
        self.follows_size: bool = bool(following) or any(x.follows_size for x in inputs)
        self._sample()

    @staticmethod
    def of_input(type: Type, batch: int, free: bool, index: int) -> "Term":
        """The term for the network's input number `index`. If it is `free`, its size may vary."""
        term = Term(Input.model_construct(**type._asdict()), (), place=Place(-1))
        term.batch, term.follows_size = batch, free
        if free and type.shape:
            axes = zip(type.shape, term.op.free_axes((), ()), strict=True)
            columns = [
                traced_sizes.varied(size, axis, index) if is_free else [size] * traced_sizes.SAMPLES
                for axis, (size, is_free) in enumerate(axes)
            ]
            term._set_samples([type._replace(shape=row) for row in zip(*columns, strict=True)])
        return term

    @property
    def at(self) -> Place:
        """Its `place`, which every term has once its operation is translated."""
        assert self.place is not None
        return self.place

    @property
    def is_input(self) -> bool:
        return self.op.family == "input"

    @property
    def is_channels_last(self) -> bool:
        return self.type.layout == "channels_last"

    def field(self, name: str) -> Any:
        """One of the layer's fields, with its formula if it has one."""
        return self.following.get(name, getattr(self.op, name))

    def on(self, *inputs: "Term") -> "Term":
        """The same layer on other values."""
        return Term(self.op, inputs, self.weights, self.place, self.following)

    def read(self, inputs: Sequence["Term"]) -> None:
        """Take other values of the same types, which may follow the size differently."""
        self.inputs = tuple(inputs)
        if self.samples and any(
            x.samples != old for x, old in zip(inputs, self._read, strict=True)
        ):
            self._sample()

    def as_float(self, place: Place | None = None) -> "Term":
        if "float" not in self.materialised:
            self.materialised["float"] = Term(ToFloat(), [self], place=place)
        return self.materialised["float"]

    def stamp(self, place: Place) -> None:
        """Give this place to the term and to all that was made for it."""
        pending = [self]
        while pending:
            if (term := pending.pop()).place is None:
                term.place = place
                pending += term.inputs

    def _sample(self) -> None:
        self._read = [source.samples for source in self.inputs]
        keeps_shape = self.op.elementwise or self.op.family == "norm"
        if keeps_shape and not self.following and self.type == self.inputs[0].type:
            self._set_samples(self.inputs[0].samples)
            return
        is_free = self.following or any(self._read)
        self._set_samples([*map(self._type_at, range(traced_sizes.SAMPLES))] if is_free else [])

    def _type_at(self, sample: int) -> Type:
        fields = {
            name: traced_sizes.sampled(value, sample) for name, value in self.following.items()
        }
        op = self.op.model_copy(update=fields) if fields else self.op
        types = [x.samples[sample] if x.samples else x.type for x in self.inputs]
        try:
            return op.output_type(*types)
        except Fault as fault:  # The source wouldn't run at this size either.
            return self.type._replace(shape=fault.nearest or self.type.shape)
        except (ArithmeticError, ValueError):
            return self.type

    def _set_samples(self, samples: Sequence[Type]) -> None:
        self.samples = samples if any(each != self.type for each in samples) else ()
        self.shape: Shape = tuple(
            traced_sizes.following(
                size, traced_sizes.Measure(self, axis), [x.shape[axis] for x in self.samples]
            )
            for axis, size in enumerate(self.type.shape)
        )


def sized(
    kind: type[Op], inputs: Sequence[Term], place: Place | None = None, **fields: Any
) -> Term:
    """A weightless layer whose fields may follow the input's size."""
    following = {name: value for name, value in fields.items() if traced_sizes.follows(value)}
    plain = {name: traced_sizes.fixed(value) for name, value in fields.items()}
    if len(plain.get("size") or ()) == 2 and "size" not in following:
        plain["size"] = compact(plain["size"])
    return Term(kind(**plain), inputs, place=place, following=following)


def in_order(results: Iterable[Term]) -> list[Term]:
    """All that `results` depend on, as the source runs it."""
    done: dict[Term, int] = {}
    pending = list(results)[::-1]
    while pending:
        if waiting := [source for source in pending[-1].inputs if source not in done]:
            pending += waiting[::-1]
        else:
            term = pending.pop()
            done.setdefault(term, max([term.at.step, *(done[source] for source in term.inputs)]))
    return sorted(done, key=done.__getitem__)


def shortest(number: float) -> float:
    """The shortest decimal that is the same float32: 1e-05 for 9.99999974e-06."""
    single = torch.tensor(number, dtype=torch.float32).numpy()
    return float(str(single))
