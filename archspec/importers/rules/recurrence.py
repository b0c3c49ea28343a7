"""LSTMs and GRUs.

Each stacked layer is a term of its own, so that any final state can be read. An idiom joins them.
"""

from collections.abc import Mapping
from typing import Literal

from archspec.importers.core.arranging import BatchFirst
from archspec.importers.core.materialise import materialise_last
from archspec.importers.core.terms import Const, Inexpressible, Term
from archspec.importers.core.views import View, as_stored
from archspec.importers.rules.axes import selected, sliced
from archspec.importers.rules.joins import stack
from archspec.ops.recurrent import Gru, Lstm
from archspec.ops.stochastic import Dropout


def recurrent(
    kind: Literal["lstm", "gru"],
    x: View,
    weights: Mapping[str, Const],
    hidden: int,
    layers: int,
    bidirectional: bool,
    dropout: float = 0,
) -> tuple[View, View]:
    """The outputs and the final states, as PyTorch gives them with `batch_first`.

    `weights` are by their names in a `state_dict`.
    """
    batch_first = BatchFirst(x, [1, 2])
    rows = batch_first(x)
    if rows.rank > 3:
        raise Inexpressible("it runs along several rows of each sample, and `lstm` along one")
    op_type = Lstm if kind == "lstm" else Gru
    op = op_type(out=hidden, bidirectional=bidirectional, bias="bias_ih_l0" in weights)
    term = materialise_last(rows)
    states = []
    for layer in range(layers):
        own = {
            name.replace(f"_l{layer}", "_l0"): weight
            for name, weight in weights.items()
            if name.removesuffix("_reverse").endswith(f"_l{layer}")
        }
        if layer > 0 and dropout:
            term = Term(Dropout(p=dropout), [term])
        term = Term(op, [term], own)
        outputs = as_stored(term)
        # The forward direction ends at the last position, and the backward one at the first.
        states.append(sliced(selected(outputs, 1, -1), 1, 0, hidden))
        if bidirectional:
            states.append(sliced(selected(outputs, 1, 0), 1, hidden, None))
    return outputs, stack(states, 1).swapped(0, 1)
