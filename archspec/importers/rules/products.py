"""The product of two values, as an `einsum` layer."""

from collections.abc import Sequence
from string import ascii_lowercase

from archspec.importers.core.arranging import Samplewise, leader
from archspec.importers.core.materialise import MIXES_SAMPLES, materialise_stored
from archspec.importers.core.provenance import remembered
from archspec.importers.core.terms import Inexpressible, Term
from archspec.importers.core.views import REPEAT, View, as_stored
from archspec.importers.rules.elementwise import broadcast
from archspec.ops.patterns import Einsum


@remembered
def product(a: View, b: View) -> View:
    """Of the matrices in the last two axes."""
    leading = broadcast([View(x.term, x.axes[:-2]) for x in (a, b)])
    a, b = (x.expanded((*leading, *x.shape[-2:])) for x in (a, b))
    lead = leader([a, b])
    if lead.batch_axis is not None and lead.batch_axis >= len(leading):
        return _with_table(a, b)
    samplewise = Samplewise(lead, range(len(leading), lead.rank))
    a, b = samplewise(a), samplewise(b)
    shared = ascii_lowercase[: a.rank - 3]
    result = _contracted([a, b], [shared + "ij", shared + "jk"], shared + "ik")
    return samplewise.undone(result.expanded((*a.shape[:-1], b.shape[-1])))


def _with_table(a: View, b: View) -> View:
    """Where the batch lies among the rows of one operand, the other must be a constant."""
    if a.term.is_constant:
        return _with_table(b.swapped(-1, -2), a.swapped(-1, -2)).swapped(-1, -2)
    if not b.term.is_constant or a.batch_axis != a.rank - 2:
        raise Inexpressible(MIXES_SAMPLES)
    samplewise = Samplewise(a)
    rows = samplewise(a)
    if rows.rank > a.rank:
        return samplewise.undone(product(rows, b))
    result = product(View(rows.term, [*rows.axes[:-1], (), rows.axes[-1]]), b)
    return samplewise.undone(View(result.term, [*result.axes[:-2], result.axes[-1]]))


def _contracted(operands: Sequence[View], letters: Sequence[str], wanted: str) -> View:
    """Each operand has the batch first, and then an axis for each of its letters.

    It gives up those along which it only repeats, and takes the order that it has in memory.
    """
    terms, used = [], []
    for x, own in zip(operands, letters, strict=True):
        order = [atoms[0].axis for atoms in as_stored(x.term).axes if atoms] + [REPEAT]
        axes = {
            letter: atoms
            for letter, atoms in zip(own, x.axes[1:], strict=True)
            if letter not in wanted or any(atom.axis != REPEAT for atom in atoms)
        }
        places = {k: (order.index(v[0].axis), -v[0].step) if v else (0, 0) for k, v in axes.items()}
        used.append("".join(sorted(axes, key=places.__getitem__)))
        terms.append(
            materialise_stored(View(x.term, [x.axes[0], *map(axes.__getitem__, used[-1])]))
        )
    kept = [letter for letter in wanted if letter in "".join(used)]
    term = Term(Einsum(equation=f"{', '.join(map(' '.join, used))} -> {' '.join(kept)}"), terms)
    batch, *made = as_stored(term).axes
    return View(term, [batch, *(made[kept.index(c)] if c in kept else () for c in wanted)])
