"""The driver that applies an idiom to every term, and what idioms share."""

from collections import Counter
from collections.abc import Callable, Sequence

from archspec.importers.core.terms import Place, Term, in_order
from archspec.ops.base import Op

Readers = Counter[Term]
"""How many times each term is read."""
Idiom = Callable[[Term, Readers], Term | None]
"""Gives a better term for the same value, or None if the term doesn't match its pattern."""


def rewritten(results: Sequence[Term], idiom: Idiom) -> list[Term]:
    """The results after one pass of an idiom. It sees each term with rewritten inputs."""
    terms = in_order(results)
    readers = Counter(results)
    for term in terms:
        readers.update(term.inputs)
    replacements: dict[Term, Term] = {}
    for term in terms:
        term.read([replacements.get(source, source) for source in term.inputs])
        new = idiom(term, readers) if term.inputs else None
        if new:
            new.stamp(term.at)
            replacements[term] = term.successor = new
            readers[new] += readers[term]
    return [replacements.get(term, term) for term in results]


def changed(term: Term, *absorbed: Term, **fields: object) -> Term:
    """The term with other fields, and with the weights of the terms that it has `absorbed`."""
    weights = dict(term.weights)
    for other in absorbed:
        weights |= other.weights
    return Term(term.op.model_copy(update=fields), term.inputs, weights, term.place, term.following)


def single_use_input(term: Term, readers: Readers) -> Op | None:
    """The operator of a term's first input, if nothing else reads that."""
    return term.inputs[0].op if term.inputs and readers[term.inputs[0]] == 1 else None


def common_place(terms: Sequence[Term]) -> Place:
    """The place of the last of these terms, in the innermost module that holds them all."""
    last = max((term.at for term in terms), key=lambda place: place.step)
    frames = last.frames
    while any(term.at.frames[: len(frames)] != frames for term in terms):
        frames = frames[:-1]
    return last._replace(frames=frames)
