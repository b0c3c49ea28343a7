"""The idioms in their order, and those of convolutional networks.

conv: {bias: false}, layer_bias                      conv
layernorm: {affine: false}, layer_scale, layer_bias  layernorm
affine: {add: -0.5}, normalize: {std: 0.2}           normalize: {mean: 0.5, std: 0.2}
flatten, linear, relu, linear, reshape: [8, 1, 1]    conv, relu, conv
"""

from collections.abc import Sequence
from math import prod

from archspec.importers.core import sizes
from archspec.importers.core.terms import Term, in_order, sized
from archspec.importers.idioms import recognition, sequences
from archspec.importers.idioms.rewriting import Idiom, Readers, changed, rewritten, sole
from archspec.ops.arithmetic import Affine, LayerBias, LayerScale, Normalize
from archspec.ops.base import acts_as
from archspec.ops.conv import Conv
from archspec.ops.layout import Flatten, Reshape, Slice
from archspec.ops.linear import Linear
from archspec.ops.padding import Pad
from archspec.ops.resize import Crop
from archspec.ops.shapes import MAX_AXES, axis_index


def simplified(results: Sequence[Term]) -> list[Term]:
    """The same values, from terms that say them better."""
    idioms: tuple[Idiom, ...] = (
        lambda term, _: recognition.recognised(term),
        *(_bias, _affine_norm, _constants, _gate_as_convs),
        *sequences.IDIOMS,
        *(_crop, _padded_to_meet),
    )
    for idiom in idioms:
        results = rewritten(results, idiom)
    _keep_moves_local(results)
    return list(results)


def _keep_moves_local(results: Sequence[Term]) -> None:
    """A value is rearranged where it is first needed so. Any other block that needs the same gets
    its own layer for that, so that blocks stay alike."""
    copies: dict[object, Term] = {}

    def local(move: Term, reader: Term) -> Term:
        block = move.at.frames[:-1]
        theirs = reader.at.frames[: len(block)]
        is_move = move.op.family == "layout" and move.op.storage == "raw"
        if not is_move or theirs == block or len(theirs) < len(block):
            return move
        if (move, theirs) not in copies:
            source = local(move.inputs[0], reader)
            copies[move, theirs] = Term(move.op, [source], {}, reader.at, move.following)
        return copies[move, theirs]

    for term in in_order(results):
        term.inputs = tuple(local(source, term) for source in term.inputs)


def _bias(term: Term, readers: Readers) -> Term | None:
    if not (acts_as(term.op, LayerBias) and term.op.per_channel and sole(term, readers)):
        return None
    before = term.inputs[0]
    if before.op.family not in ("conv", "linear") or "bias" in before.weights:
        return None
    trains_alike = before.weights["weight"].learned == term.weights["bias"].learned
    is_linear = before.op.linear_map(before.inputs[0].type.shape)
    return changed(before, term, bias=True) if trains_alike and is_linear else None


def _affine_norm(term: Term, readers: Readers) -> Term | None:
    """A norm takes the scale that follows it, and then the shift."""
    norm, fields = sole(term, readers), {}
    if not (norm and norm.family == "norm" and getattr(term.op, "per_channel", False)):
        return None
    if acts_as(term.op, LayerScale) and not getattr(norm, "affine", True):
        fields = {"affine": True} | ({"bias": False} if hasattr(norm, "bias") else {})
    elif acts_as(term.op, LayerBias) and not getattr(norm, "bias", True):
        fields = {"bias": True}
    return changed(term.inputs[0], term, **fields) if fields else None


def _constants(term: Term, readers: Readers) -> Term | None:
    """`x · a + b` and `(x − a) / b` as one layer each."""
    op, before = term.op, sole(term, readers)
    if not (before and acts_as(before, Affine)) or term.following or term.inputs[0].following:
        return None
    if acts_as(op, Affine) and before.add == 0 and op.mul == 1:
        return changed(term.inputs[0], add=op.add)
    if acts_as(op, Normalize) and before.mul == 1 and op.mean == 0:
        mean = tuple(-n for n in before.add) if isinstance(before.add, tuple) else -before.add
        return Term(Normalize(mean=mean, std=op.std), term.inputs[0].inputs, place=term.place)
    return None


def _gate_as_convs(term: Term, readers: Readers) -> Term | None:
    """Linear layers between two values of size 1×1 as 1×1 convs, which `se` is made of."""
    if not acts_as(term.op, Reshape) or not term.shape[1:] or prod(term.shape[1:]) > 1:
        return None

    def converted(step: Term, depth: int) -> Term | None:
        if step.shape == (prod(step.shape), *term.shape[1:]):
            return step
        if len(step.shape) != 1 or readers[step] > 1 or not step.inputs or depth > 16:
            return None
        inputs = [new for source in step.inputs if (new := converted(source, depth + 1))]
        if len(inputs) < len(step.inputs):
            return None
        op, weights = step.op, dict(step.weights)
        if acts_as(op, Flatten):
            return inputs[0]
        if acts_as(op, Linear):
            op = Conv(out=op.out, kernel=1, bias=op.bias, round="floor")
            shape = op.weight_shape(inputs[0].type.shape)
            weights["weight"] = weights["weight"].holding(weights["weight"].tensor.reshape(shape))
        elif op.family == "layout" or op.storage == "raw" or step.shape != step.inputs[0].shape:
            return None
        return Term(op, inputs, weights, step.place, step.following)

    return converted(term.inputs[0], 0)


def _crop(term: Term, readers: Readers) -> Term | None:
    """Slices that keep the centre of every spatial axis, at any size, to meet a size."""
    source, axes = term, list[object]()
    while acts_as(op := source.op, Slice) and op.axis not in ("channels", *axes) and op.step == 1:
        whole, index = source.inputs[0].shape, axis_index(op.axis, source.type.shape)
        is_centre = sizes.same(source.field("start"), (whole[index] - source.shape[index]) // 2)
        is_margin = sizes.follows(whole[index]) and not source.following
        if not is_centre or is_margin or (axes and readers[source] > 1):
            break
        source, axes = source.inputs[0], [*axes, op.axis]
    if not axes or len(axes) != len(term.shape) - 1 or len(term.shape) > MAX_AXES:
        return None
    return sized(Crop, [source], term.place, size=term.shape[1:])


def _padded_to_meet(term: Term, readers: Readers) -> Term | None:
    """A U-Net may pad by one only `if` a map was odd. That is padding to the size of its skip."""
    if term.op.family != "merge" or len(term.inputs) != 2:
        return None
    for padded, skip in term.inputs, term.inputs[::-1]:
        if not acts_as(op := padded.op, Pad) or padded.following or readers[padded] > 1:
            continue
        x, given = padded.inputs[0], op.amounts(padded.type.shape)
        lacks = [whole - part for whole, part in zip(skip.shape[1:], x.shape[1:], strict=True)]
        amounts = tuple((0, lack) for lack in lacks)
        is_small = sizes.at_every_size(lambda each: max(each, default=0) <= 1, lacks)
        if sizes.follows(lacks) and amounts == given and is_small:
            fields = {name: getattr(op, name) for name in op.model_fields_set}
            fitted = sized(Pad, [x], padded.place, **fields | {"padding": amounts})
            return term.on(*(fitted if each is padded else each for each in term.inputs))
    return None
