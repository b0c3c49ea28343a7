"""The simplifier: one pass of each idiom over the terms, in a fixed order."""

from collections.abc import Sequence
from functools import partial

from archspec.importers.core.terms import Term, in_order
from archspec.importers.idioms import attention, convnets, recognition, rotary, tokens
from archspec.importers.idioms.driver import Idiom, rewritten

_IDIOMS: tuple[Idiom, ...] = (
    recognition.recognise,
    convnets.fuse_bias,
    convnets.fuse_norm_weights,
    convnets.fuse_affines,
    convnets.gate_as_convs,
    rotary.fuse_rotary,
    attention.fuse_projections,
    attention.cancel_moves,
    attention.fuse_window_padding,
    tokens.class_token,
    tokens.position_table,
    tokens.stack_recurrent,
    convnets.centre_crop,
    convnets.pad_to_skip,
)


def simplified(results: Sequence[Term]) -> list[Term]:
    """The same values, from terms that say them better."""
    for idiom in _IDIOMS:
        results = rewritten(results, idiom)
    results = rewritten(results, partial(tokens.part_tied_bias, tokens.tables_in(results)))
    _duplicate_shared_layout_layers(results)
    return list(results)


def _duplicate_shared_layout_layers(results: Sequence[Term]) -> None:
    """Give each block its own copy of a layout layer that stands in another block.

    A value is rearranged once, where that is first needed. Without copies, that block would have a
    layer that its fellows lack, and they couldn't be written as one.
    """
    copies: dict[object, Term] = {}

    def local_copy(source: Term, reader: Term) -> Term:
        if source.op.family != "layout" or source.op.storage != "raw":
            return source
        block = source.at.frames[:-1]
        readers_block = reader.at.frames[: len(block)]
        if readers_block == block or len(readers_block) < len(block):
            return source
        key = source, readers_block
        if key not in copies:
            operand = local_copy(source.inputs[0], reader)
            copies[key] = Term(source.op, [operand], {}, reader.at, source.following)
        return copies[key]

    for term in in_order(results):
        term.inputs = tuple(local_copy(source, term) for source in term.inputs)
