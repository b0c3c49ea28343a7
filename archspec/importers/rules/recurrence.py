"""LSTMs and GRUs.

Where a layer runs from zeros over whole sequences, each stacked layer is a term of its own, so that
any final state can be read from the outputs. An idiom joins them.
"""

from collections.abc import Mapping, Sequence

from archspec.importers.core.arranging import BatchFirst
from archspec.importers.core.materialise import (
    materialise,
    materialise_last,
    materialise_stored,
    reshape,
)
from archspec.importers.core.terms import Const, Inexpressible, Term
from archspec.importers.core.views import Value, View, as_stored
from archspec.importers.rules.axes import on_axis, selected, sliced, split
from archspec.importers.rules.constants import filled, known, lifted, unrepeated
from archspec.importers.rules.joins import concat, stack
from archspec.ops.indexing import Gather
from archspec.ops.recurrent import Recurrent
from archspec.ops.stochastic import Dropout

_UNREAD = Inexpressible("it reads a further result of a recurrent layer")
_ALONG_THE_BATCH = (
    "it takes the samples of the batch for the steps of a sequence; "
    "give the layer `batch_first=True`"
)


def recurrent(
    op: Recurrent,
    x: View,
    weights: Mapping[str, Const],
    start: Sequence[Value | None],
    lengths: Value | None,
    is_read: Sequence[bool],
) -> list[View | Inexpressible]:
    """The outputs, the final states and an LSTM's cells, as PyTorch gives them with `batch_first`.

    `weights` are by their names in a `state_dict`, and `start` has the first states and cells.
    `is_read` says for each result whether the source reads it, so that the layer gives no more.
    """
    if x.batch_axis == 1:
        raise Inexpressible(_ALONG_THE_BATCH)
    rows = BatchFirst(x, [1, 2])(x)
    if rows.rank > 3:
        raise Inexpressible("it runs along several rows of each sample, and `lstm` along one")
    term, named = materialise_last(rows), {}
    if not all(map(_is_zeros, start)):
        named["state"] = materialise_stored(_as_rows(start))
    if lengths is not None and not _are_whole(lengths, x):
        if not isinstance(lengths, View) or lengths.term.is_constant:
            raise Inexpressible("its lengths are fixed for each place in the batch")
        named["lengths"] = materialise(lengths)
    reads_steps, reads_states, reads_cells, *_ = *is_read, False, False
    if not named and not reads_cells:
        return [*_layer_by_layer(op, term, weights), _UNREAD]
    inputs, fields = [term, *named.values()], {name: name for name in named}
    if not (reads_states or reads_cells):
        return [as_stored(Term(op.model_copy(update=fields), inputs, weights)), _UNREAD, _UNREAD]
    is_last = op.layers == 1 and not (reads_steps or reads_cells)
    gives: dict[str, object] = {"last": True} if is_last else {"return_state": "prepended"}
    result = as_stored(Term(op.model_copy(update=fields | gives), inputs, weights))

    def by_direction(state: View) -> View:
        return reshape(state, (state.shape[0], -1, op.out)).swapped(0, 1)

    if is_last:
        return [_UNREAD, by_direction(result), _UNREAD]
    state = on_axis(Gather, result, 1, indices=tuple(range(op.state_rows)))
    return [sliced(result, 1, op.state_rows, None), *map(by_direction, split(state, 1, op.layers))]


def _is_zeros(state: Value | None) -> bool:
    if state is None:
        return True
    values = known(state)
    return values is not None and not values.learned and not values.tensor.any()


def _are_whole(lengths: Value, x: View) -> bool:
    values = known(lengths)
    return values is not None and bool((values.tensor == int(x.shape[1])).all())


def _as_rows(start: Sequence[Value | None]) -> View:
    """The first states, each of layers × batch × width, as one value with the batch first."""
    start = [_for_any_batch(each) if isinstance(each, Const) else each for each in start]
    given = [lifted(each) for each in start if each is not None]
    zeros = lifted(filled(given[0].shape, 0))
    parts = [(zeros if each is None else lifted(each)).swapped(0, 1) for each in start]
    return concat(parts, 1) if len(parts) > 1 else parts[0]


def _for_any_batch(state: Const) -> Const:
    """A learned first state, of which an exporter may have stored a copy for each sample."""
    return state.holding(unrepeated(state, also=[1]).tensor.expand(state.shape))


def _layer_by_layer(op: Recurrent, term: Term, weights: Mapping[str, Const]) -> tuple[View, View]:
    """The outputs and the final states, which are the outputs of each layer's last steps."""
    single, states = op.model_copy(update={"layers": 1, "dropout": 0}), []
    for layer in range(op.layers):
        own = {
            name.replace(f"_l{layer}", "_l0"): weight
            for name, weight in weights.items()
            if name.removesuffix("_reverse").endswith(f"_l{layer}")
        }
        if layer > 0 and op.dropout:
            term = Term(Dropout(p=op.dropout), [term])
        term = Term(single, [term], own)
        outputs = as_stored(term)
        # The forward direction ends at the last position, and the backward one at the first.
        states.append(sliced(selected(outputs, 1, -1), 1, 0, op.out))
        if op.bidirectional:
            states.append(sliced(selected(outputs, 1, 0), 1, op.out, None))
    return outputs, stack(states, 1).swapped(0, 1)
