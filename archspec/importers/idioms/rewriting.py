"""Applying an idiom to every term, and what idioms share."""

from collections import Counter
from collections.abc import Callable, Sequence

from archspec.importers.core.terms import Place, Term, in_order
from archspec.ops.base import Op

Readers = Counter[Term]
"""How many times each term is read."""
Idiom = Callable[[Term, Readers], Term | None]
"""Gives a better term for the same value, if it knows one."""


def rewritten(results: Sequence[Term], idiom: Idiom) -> list[Term]:
    terms = in_order(results)
    readers = Counter([*results, *(source for term in terms for source in term.inputs)])
    better: dict[Term, Term] = {}
    for term in terms:
        term.read([better.get(source, source) for source in term.inputs])
        if term.inputs and (new := idiom(term, readers)):
            new.stamp(term.at)
            better[term] = term.successor = new
            readers[new] += readers[term]
    return [better.get(term, term) for term in results]


def changed(term: Term, *lenders: Term, **fields: object) -> Term:
    """With other fields, and with the weights of other terms as well."""
    held = {name: w for each in (term, *lenders) for name, w in each.weights.items()}
    return Term(term.op.model_copy(update=fields), term.inputs, held, term.place, term.following)


def sole(term: Term, readers: Readers) -> Op | None:
    """The layer before this one, if nothing else reads it."""
    return term.inputs[0].op if term.inputs and readers[term.inputs[0]] == 1 else None


def around(terms: Sequence[Term]) -> Place:
    """The place of the last of these terms, in the innermost module that holds them all."""
    last = max((term.at for term in terms), key=lambda place: place.step)
    depth = 0
    while depth < len(last.frames) and all(
        t.at.frames[: depth + 1] == last.frames[: depth + 1] for t in terms
    ):
        depth += 1
    return last._replace(frames=last.frames[:depth])
