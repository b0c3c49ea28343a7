"""Assembly: from the terms that a reader has made to a graph and its weights.

Here each `Const` that a term holds becomes a lazy `Tensor` under its node's `state_dict` key.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from math import prod

import numpy as np
import torch
from pydantic import ValidationError

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.core.following import Measurable
from archspec.importers.core.materialise import FOLDED_BATCH, MIXES_SAMPLES, materialise_stored
from archspec.importers.core.naming import named
from archspec.importers.core.terms import Const, Inexpressible, Place, Term, in_order
from archspec.importers.core.views import View, as_stored, plain
from archspec.importers.idioms.simplify import simplified
from archspec.importers.idioms.tokens import tables_in, tied_table
from archspec.importers.results import Imported, brief, listing
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Node, Output
from archspec.ops.activation import Identity
from archspec.ops.shapes import Fault, Shape, show
from archspec.ops.types import Type
from archspec.weights.tensors import Tensor

_MOVED_BATCH = "the source's `{}` has the batch as axis {}; in the spec the batch comes first"


class UnsupportedModel(ArchspecError):
    """A source has an operation that the language can't say."""

    def __init__(self, place: Place, reason: str) -> None:
        reason = reason or "no layer does what it does"
        message = f"`{place.operation}` {place.where} can't be imported: {reason}"
        if place.cut:
            message += f"\nTo import what comes before it, add `--until {place.cut}`."
        super().__init__(message)
        self.is_about_batch = reason in (MIXES_SAMPLES, FOLDED_BATCH)


class Translation:
    """One source on its way to a graph.

    A reader starts from `inputs`, runs each rule inside `operation`, and calls `finish`. Then
    `nodes` says what became of each term.

    With `free`, sizes that follow the inputs' are traced. A bare shape stands for floats with the
    channels first.
    """

    def __init__(
        self, name: str, types: Mapping[str, Type | Shape], batch: int, *, free: bool = False
    ) -> None:
        self.name = name
        self.nodes: dict[Term, Node] = {}
        self._inputs = {
            name: Term.of_input(each if isinstance(each, Type) else Type(each), batch, free, i)
            for i, (name, each) in enumerate(types.items())
        }
        self._notes: dict[str, None] = {}

    @property
    def inputs(self) -> list[View]:
        return [as_stored(term) for term in self._inputs.values()]

    def note(self, text: str) -> None:
        """Say where the spec will train differently from its source."""
        self._notes[text] = None

    @contextmanager
    def operation(self, place: Place) -> Iterator[list[object]]:
        """Translate one operation inside, and put its results into the list."""
        results: list[object] = []
        try:
            yield results
        except ArchspecError:
            raise
        except Exception as error:
            raise UnsupportedModel(place, _reason(error)) from error
        for result in results:
            if isinstance(result, View):
                result.term.stamp(place)

    def finish(self, outputs: Mapping[str, object], step: int) -> Imported:
        """The graph that gives these outputs. `step` is after that of every operation."""
        results: dict[Term, str] = {}
        if not any(isinstance(x, View) and not x.term.is_constant for x in outputs.values()):
            raise ArchspecError("the source has no output that depends on its input")
        moved_batches = {}
        for number, (name, value) in enumerate(outputs.items()):
            with self.operation(Place(step, name, (), "among the outputs")) as made:
                if not isinstance(value, View) or value.term.is_constant:
                    raise Inexpressible("it doesn't depend on the input")
                if axis := _batch_axis(value):
                    self.note(_MOVED_BATCH.format(name, axis))
                    value, moved_batches[number] = value.moved([axis], [0]), axis
                term = materialise_stored(value)
                if term in results or term.is_input:
                    term = Term(Identity(), [term])
                results[term] = name
                made.append(plain(term))
        with self.operation(Place(step, self.name, (), "as a whole")):
            terms = dict(zip(results.values(), simplified([*results]), strict=True))
            return self._assembled(terms)._replace(moved_batches=moved_batches)

    def _assembled(self, results: Mapping[str, Term]) -> Imported:
        """The graph of the terms that the `results` need, with its weights."""
        terms = [term for term in in_order(results.values()) if not term.is_input]
        builder, measurable, tensors = GraphBuilder(), Measurable(), {}
        nodes = self.nodes = {t: builder.input(name, t.type) for name, t in self._inputs.items()}
        for term in nodes:
            measurable.add(term)
        tables = tables_in(terms)
        first_users: dict[object, Term] = {}  # Of each set of the source's weights.
        for term, scope, name in named(terms, builder.root, [*self._inputs]):
            op, inputs = measurable.bound(term)
            origins = [weight.origin for weight in term.weights.values()]
            kind = repr(term.op), *(len(x.shape) for x in term.inputs), *origins
            first = first_users.setdefault(kind, term) if all(origins) else term
            owner = nodes[first] if first is not term and _same_weights(first, term) else None
            if table := tied_table(tables, term):
                owner = nodes.get(table, owner)
            sources = [nodes[source] for source in inputs]
            node = builder.add(op, sources, name, scope, owner=owner, frozen=_is_frozen(term))
            nodes[term] = node
            measurable.add(term)
            for key, weight in node.weights.items():
                if (given := term.weights.get(weight.name)) and not owner:
                    if given.tensor.numel() != prod(weight.shape):
                        needs = f"its layer needs {show(weight.shape)}"
                        raise Inexpressible(f"`{key}` is {show(given.shape)}, but {needs}")
                    read = partial(_array, given, weight.shape)
                    tensors[key] = Tensor(weight.shape, read, given.source_keys)
        graph = builder.finish(self.name, [Output(name, nodes[t]) for name, t in results.items()])
        notes = [*self._notes, *_weight_notes({t: nodes[t] for t in terms if not nodes[t].owner})]
        return Imported(graph, tensors, notes)


def _batch_axis(output: View) -> int:
    """The axis that is an output's batch, or 0 if none is. It is 1 where time comes first."""
    batch = plain(output.term).axes[0]
    # A batch of 1 is like any other axis of size 1, so it is looked for only in those two places.
    is_told = batch or output.rank > 2
    axes = output.axes if batch else output.axes[:2]
    return axes.index(batch) if is_told and batch in axes else 0


def _reason(error: Exception) -> str:
    """Why an operation can't be imported, from the error that its rule raised."""
    if isinstance(error, Inexpressible | Fault):
        return str(error)
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        return f"a layer's `{fault['loc'][0]}` can't be {fault['input']}"
    # The rules are written for the usual operands and settings, and a source may hold any.
    return f"archspec has no rule for this form of it ({type(error).__name__}: {brief(error)})"


def _same_weights(first: Term, term: Term) -> bool:
    pairs = zip(first.weights.values(), term.weights.values(), strict=True)
    return bool(term.weights) and all(torch.equal(a.tensor, b.tensor) for a, b in pairs)


def _parameters(term: Term) -> list[Const]:
    rule = term.op.weight_rule(term.op.shapes_of([source.type for source in term.inputs]))
    names = {weight.name for weight in rule if weight.role == "parameter"}
    return [weight for name, weight in term.weights.items() if name in names]


def _is_frozen(term: Term) -> bool:
    """Whether the source learns none of a layer's parameters, as with a blur's fixed filter."""
    parameters = _parameters(term) if term.weights else []
    return bool(parameters) and not any(weight.learned for weight in parameters)


def _weight_notes(nodes: Mapping[Term, Node]) -> Iterator[str]:
    """Where a weight that the source computes, shares or holds fixed will train by itself."""
    held = {node.path: _parameters(term) for term, node in nodes.items() if term.weights}
    if derived := [path for path, own in held.items() if any(w.is_derived for w in own)]:
        yield (
            f"the source computes the weights of {listing(derived)} from others, as weight norm "
            "does; here they train as plain weights"
        )
    if mixed := [path for path, own in held.items() if len({w.learned for w in own}) > 1]:
        yield f"the source holds some weights of {listing(mixed)} fixed; here they all train"
    users: dict[str, list[str]] = {}
    for path, own in held.items():
        for origin in {weight.origin for weight in own if weight.learned and weight.origin}:
            users.setdefault(origin, []).append(path)
    if tied := [origin for origin, paths in users.items() if paths[1:]]:
        yield f"the source uses {listing(tied)} in layers of different kinds; here each has a copy"


def _array(constant: Const, shape: Shape) -> np.ndarray:
    tensor = constant.tensor.reshape(shape)
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
