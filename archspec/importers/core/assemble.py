"""From the terms that a front end has made to a graph and its weights."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from pydantic import ValidationError

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.core.idioms import simplified
from archspec.importers.core.materialise import materialise
from archspec.importers.core.naming import named
from archspec.importers.core.terms import Inexpressible, Place, Provisional, Term, in_order
from archspec.importers.core.views import View, plain
from archspec.ir.graph import Graph, GraphBuilder, Node, Output
from archspec.ops.activation import Identity
from archspec.ops.shapes import Fault, Shape
from archspec.weights.tensors import Tensor, Tensors


class Imported(NamedTuple):
    graph: Graph
    tensors: Tensors


class UnsupportedModel(ArchspecError):
    """A source has an operation that the language can't say.

    `partial` is what comes before it, with each loose end as an output.
    """

    def __init__(self, place: Place, reason: str, partial: Imported) -> None:
        reason = reason or "no layer does what it does"
        super().__init__(f"`{place.operation}` {place.where} can't be imported: {reason}")
        self.partial = partial


class Translation:
    """What a front end has made of its source so far. `nodes` says what became of each term."""

    def __init__(self, name: str, shapes: Mapping[str, Shape], batch: int) -> None:
        self.name = name
        self.nodes: dict[Term, Node] = {}
        self._inputs = {name: Term.entering(shape, batch) for name, shape in shapes.items()}
        self._made: list[Term] = []

    @property
    def inputs(self) -> list[View]:
        return [plain(term) for term in self._inputs.values()]

    @contextmanager
    def operation(self, place: Place) -> Iterator[list[object]]:
        """Translate one operation inside, and put its results into the list."""
        results: list[object] = []
        try:
            yield results
        except (Inexpressible, Fault) as refusal:
            raise self._refusal(place, str(refusal)) from None
        except ValidationError as error:
            fault = error.errors()[0]
            reason = f"a layer's `{fault['loc'][0]}` can't be {fault['input']}"
            raise self._refusal(place, reason) from None
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            # The rules are written for the usual operands and settings, and a file may hold any.
            raise self._refusal(place, "this form of it isn't known") from error
        for result in results:
            if isinstance(result, View):
                result.term.stamp(place)
                self._made.append(result.term)

    def finish(self, outputs: Mapping[str, object], step: int) -> Imported:
        """`step` is after that of every operation."""
        results: dict[Term, str] = {}
        for name, value in outputs.items():
            with self.operation(Place(step, name, (), "among the outputs")) as made:
                if not isinstance(value, View):
                    raise Inexpressible("it doesn't depend on the input")
                if value.rank < 2:
                    raise Inexpressible(
                        "it needs an axis after the batch; leave out the final squeeze"
                    )
                term = materialise(value)
                if term in results or not term.inputs:
                    term = Term(Identity(), [term])
                results[term] = name
                made.append(plain(term))
        return self._assembled(dict(zip(results.values(), simplified([*results]), strict=True)))

    def _refusal(self, place: Place, reason: str) -> UnsupportedModel:
        ends = simplified(_loose_ends(in_order(self._made)))
        return UnsupportedModel(place, reason, self._partial(in_order(ends)))

    def _partial(self, terms: Iterable[Term]) -> Imported:
        return self._assembled({f"end{i}": end for i, end in enumerate(_loose_ends(terms), 1)})

    def _assembled(self, results: Mapping[str, Term]) -> Imported:
        terms = [term for term in in_order(results.values()) if term.inputs]
        for index, term in enumerate(terms):
            if isinstance(term.op, Provisional):
                raise UnsupportedModel(term.at, "", self._partial(terms[:index]))
        builder, tensors = GraphBuilder(), {}
        nodes = self.nodes = {t: builder.input(name, t.shape) for name, t in self._inputs.items()}
        lenders: dict[object, Term] = {}
        for term, scope, name in named(terms, builder.root, [*self._inputs]):
            origins = [weight.origin for weight in term.weights.values()]
            lender = lenders.setdefault((term.op, *origins), term) if all(origins) else term
            owner = nodes[lender] if lender is not term and _same_weights(lender, term) else None
            inputs = [nodes[source] for source in term.inputs]
            node = builder.add(term.op, inputs, name, scope, owner=owner, frozen=_is_frozen(term))
            nodes[term] = node
            for key, weight in node.weights.items():
                if (given := term.weights.get(weight.name)) and not owner:
                    assert given.shape == weight.shape, (key, given.shape)
                    tensors[key] = Tensor(weight.shape, partial(_array, given.tensor))
        outputs = [Output(name, nodes[term]) for name, term in results.items()]
        return Imported(builder.finish(self.name, outputs), tensors)


def _loose_ends(terms: Iterable[Term]) -> list[Term]:
    layers = [term for term in terms if term.inputs]
    read = {source for term in layers for source in term.inputs}
    return [term for term in layers if term not in read]


def _same_weights(lender: Term, term: Term) -> bool:
    pairs = zip(lender.weights.values(), term.weights.values(), strict=True)
    return bool(term.weights) and all(torch.equal(a.tensor, b.tensor) for a, b in pairs)


def _is_frozen(term: Term) -> bool:
    """A fixed filter, such as a blur's, must stay fixed in training."""
    roles = {weight.name: weight.role for weight in term.op.weights(term.inputs[0].shape)}
    learned = [w.learned for name, w in term.weights.items() if roles[name] == "parameter"]
    return bool(learned) and not any(learned)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
