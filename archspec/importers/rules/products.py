"""The matrix product of two views, as an `einsum` layer.

The equation takes in whatever permutes the operands, so those need no layout layers:

    x.flatten(2) @ x.flatten(2).mT          einsum: i j, k j -> i k
"""

from collections.abc import Sequence
from string import ascii_lowercase

from archspec.importers.core.arranging import BatchFirst, lead_operand
from archspec.importers.core.materialise import MIXES_SAMPLES, materialise_stored
from archspec.importers.core.rule_uses import remembered
from archspec.importers.core.terms import Inexpressible, Term
from archspec.importers.core.views import REPEAT, View, as_stored, only_repeats
from archspec.importers.rules.elementwise import broadcast
from archspec.ops.patterns import Einsum


@remembered
def product(a: View, b: View) -> View:
    """The product of the matrices in the last two axes. The axes before those broadcast."""
    leading = broadcast([View(x.term, x.axes[:-2]) for x in (a, b)])
    a, b = (x.expanded((*leading, *x.shape[-2:])) for x in (a, b))
    lead = lead_operand([a, b])
    if lead.batch_axis is not None and lead.batch_axis >= len(leading):
        return _with_table(a, b)
    batch_first = BatchFirst(lead, range(len(leading), lead.rank))
    a, b = batch_first(a), batch_first(b)
    shared = ascii_lowercase[: a.rank - 3]
    result = _contracted([a, b], [shared + "ij", shared + "jk"], shared + "ik")
    return batch_first.restore(result.expanded((*a.shape[:-1], b.shape[-1])))


def _with_table(a: View, b: View) -> View:
    """A product in which the batch lies among one operand's rows. The other must be a constant."""
    if a.term.is_constant:
        return _with_table(b.swapped(-1, -2), a.swapped(-1, -2)).swapped(-1, -2)
    if not b.term.is_constant or a.batch_axis != a.rank - 2:
        raise Inexpressible(MIXES_SAMPLES)
    batch_first = BatchFirst(a)
    rows = batch_first(a)
    if rows.rank > a.rank:
        return batch_first.restore(product(rows, b))
    result = product(View(rows.term, [*rows.axes[:-1], (), rows.axes[-1]]), b)
    return batch_first.restore(View(result.term, [*result.axes[:-2], result.axes[-1]]))


def _contracted(operands: Sequence[View], letters: Sequence[str], wanted: str) -> View:
    """An `einsum` of operands that have the batch first, and then an axis for each letter."""
    terms, subscripts = [], []
    for x, own in zip(operands, letters, strict=True):
        term, subscript = _as_operand(x, own, wanted)
        terms.append(term)
        subscripts.append(subscript)
    kept = [letter for letter in wanted if letter in "".join(subscripts)]
    left = ", ".join(" ".join(subscript) for subscript in subscripts)
    term = Term(Einsum(equation=f"{left} -> {' '.join(kept)}"), terms)
    batch, *axes = as_stored(term).axes
    axis_of_letter = dict(zip(kept, axes, strict=False))
    return View(term, [batch, *(axis_of_letter.get(letter, ()) for letter in wanted)])


def _as_operand(x: View, letters: str, wanted: str) -> tuple[Term, str]:
    """An operand's term and its letters, in the order that it has in memory.

    It gives up the result's axes along which it only repeats.
    """
    axes = {
        letter: atoms
        for letter, atoms in zip(letters, x.axes[1:], strict=True)
        if letter not in wanted or not only_repeats(atoms)
    }
    stored_axes = [atoms[0].axis for atoms in as_stored(x.term).axes if atoms] + [REPEAT]

    def place_in_memory(letter: str) -> tuple[int, int]:
        if not axes[letter]:
            return 0, 0
        outermost = axes[letter][0]
        return stored_axes.index(outermost.axis), -outermost.step

    ordered = "".join(sorted(axes, key=place_in_memory))
    arranged = View(x.term, [x.axes[0], *(axes[letter] for letter in ordered)])
    return materialise_stored(arranged), ordered
