"""Rewrites that turn the steps of a source into the layers that its author had in mind."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from math import prod

from archspec.importers.core import recognition
from archspec.importers.core.terms import Term, in_order
from archspec.ops.arithmetic import Affine, LayerBias, LayerScale, Normalize
from archspec.ops.base import Op
from archspec.ops.conv import Conv, Linear, Projection
from archspec.ops.layout import Flatten, Reshape, Slice
from archspec.ops.merge import Merge
from archspec.ops.norm import Norm
from archspec.ops.pool import AvgPool
from archspec.ops.resize import Crop, Resizing, Upsample
from archspec.ops.shapes import axis_index, compact
from archspec.ops.window import Sliding, padding_of

_RESIZING_MODULES = ("Upsample", "UpsamplingNearest2d", "UpsamplingBilinear2d")

Readers = Counter[Term]
"""How many times each term is read."""
Rule = Callable[[Term, Readers], Term | None]


def simplified(results: Sequence[Term]) -> list[Term]:
    """The same values, from terms that say them better."""
    rules: tuple[Rule, ...] = (
        lambda term, _: recognition.recognised(term),
        *(_bias, _affine_norm, _constants, _same, _gate_as_convs, _crop, _sized_like),
        partial(_like_input, [term for term in in_order(results) if not term.inputs]),
        _scaled,
    )
    for rule in rules:
        results = _rewritten(results, rule)
    return list(results)


def _rewritten(results: Sequence[Term], rule: Rule) -> list[Term]:
    terms = in_order(results)
    readers = Counter([*results, *(source for term in terms for source in term.inputs)])
    better: dict[Term, Term] = {}
    for term in terms:
        term.inputs = tuple(better.get(source, source) for source in term.inputs)
        if term.inputs and (new := rule(term, readers)):
            better[term] = new
            readers[new] = readers[term]
    return [better.get(term, term) for term in results]


def _changed(term: Term, *lenders: Term, **fields: object) -> Term:
    """With other fields, and with the weights of other terms as well."""
    held = {name: w for each in (term, *lenders) for name, w in each.weights.items()}
    return Term(term.op.model_copy(update=fields), term.inputs, held, term.place)


def _sole(term: Term, readers: Readers) -> Op | None:
    """The layer before this one, if nothing else reads it."""
    return term.inputs[0].op if readers[term.inputs[0]] == 1 else None


def _bias(term: Term, readers: Readers) -> Term | None:
    before = _sole(term, readers)
    is_bias = isinstance(term.op, LayerBias) and term.op.per_channel
    if is_bias and isinstance(before, Projection) and not before.bias:
        return _changed(term.inputs[0], term, bias=True)
    return None


def _affine_norm(term: Term, readers: Readers) -> Term | None:
    scaling, scale = _sole(term, readers), term.inputs[0]
    if not (isinstance(term.op, LayerBias) and isinstance(scaling, LayerScale)):
        return None
    norm = _sole(scale, readers)
    if isinstance(norm, Norm) and not norm.affine and term.op.per_channel and scaling.per_channel:
        return _changed(scale.inputs[0], scale, term, affine=True)
    return None


def _constants(term: Term, readers: Readers) -> Term | None:
    """`x · a + b` and `(x − a) / b` as one layer each."""
    op, before = term.op, _sole(term, readers)
    if not isinstance(before, Affine):
        return None
    if isinstance(op, Affine) and before.add == 0 and op.mul == 1:
        return _changed(term.inputs[0], add=op.add)
    if isinstance(op, Normalize) and before.mul == 1 and op.mean == 0:
        mean = tuple(-n for n in before.add) if isinstance(before.add, tuple) else -before.add
        return Term(Normalize(mean=mean, std=op.std), term.inputs[0].inputs, place=term.place)
    return None


def _same(term: Term, readers: Readers) -> Term | None:
    """A module that pads as TensorFlow does may happen to pad evenly at the traced size."""
    labels = [frame.label for frame in term.at.frames[-1:]]
    if not (isinstance(term.op, Sliding) and labels and "Same" in labels[0]):
        return None
    geometry, x = term.op.geometry, term.inputs[0].shape
    same = geometry._replace(padding="same").windows(x)
    if geometry.round == "ceil" or padding_of(geometry.windows(x)) != padding_of(same):
        return None
    counting = {"count_pad": term.op.counts_padding} if isinstance(term.op, AvgPool) else {}
    return _changed(term, padding="same", **counting)


def _gate_as_convs(term: Term, readers: Readers) -> Term | None:
    """Linear layers between two values of size 1×1 as 1×1 convs, which `se` is made of."""
    if not isinstance(term.op, Reshape) or prod(term.shape[1:]) > 1:
        return None

    def converted(step: Term, depth: int) -> Term | None:
        if step.shape == (prod(step.shape), *term.shape[1:]):
            return step
        if len(step.shape) > 1 or readers[step] > 1 or not step.inputs or depth > 16:
            return None
        inputs = [new for source in step.inputs if (new := converted(source, depth + 1))]
        if len(inputs) < len(step.inputs):
            return None
        op, weights = step.op, dict(step.weights)
        if isinstance(op, Flatten):
            return inputs[0]
        if isinstance(op, Linear):
            op = Conv(out=op.out, kernel=1, bias=op.bias, round="floor")
            shape = op.weight_shape(inputs[0].shape)
            weights["weight"] = weights["weight"].holding(weights["weight"].tensor.reshape(shape))
        elif op.family == "layout":
            return None
        return Term(op, inputs, weights, step.place)

    return converted(term.inputs[0], 0)


def _crop(term: Term, readers: Readers) -> Term | None:
    """Slices that keep the centre of every spatial axis."""
    source, axes = term, list[str]()
    while isinstance(op := source.op, Slice) and op.axis != "channels" and op.step == 1:
        whole = source.inputs[0].shape
        kept, size = op.kept(whole), whole[axis_index(op.axis, whole)]
        is_centre = op.start == (size - len(kept)) // 2 and op.end == kept.stop
        if not is_centre or op.axis in axes or (axes and readers[source] > 1):
            break
        source, axes = source.inputs[0], [*axes, op.axis]
    if not axes or len(axes) < len(term.shape) - 1:
        return None
    return Term(Crop(size=compact(term.shape[1:])), [source], place=term.place)


def _sized_like(term: Term, readers: Readers) -> Term | None:
    """A value that is resized to meet another follows that one, so any input size works."""
    if not isinstance(term.op, Merge):
        return None

    def following(part: Term) -> Term:
        if not (isinstance(part.op, Resizing) and part.op.size and readers[part] == 1):
            return part
        for other in term.inputs:
            is_fixed = isinstance(other.op, Resizing) and other.op.size
            if other.shape[1:] == part.shape[1:] and other.at.step < part.at.step and not is_fixed:
                op = part.op.model_copy(update={"size": None, "like": "like"})
                return Term(op, [*part.inputs, other], place=part.place)
        return part

    term.inputs = tuple(map(following, term.inputs))
    return None


def _is_resized_by_code(term: Term) -> bool:
    """To a size that the source may have worked out from a shape: `nn.Upsample`'s is a constant."""
    is_module = any(frame.label in _RESIZING_MODULES for frame in term.at.frames[-1:])
    return isinstance(term.op, Upsample) and bool(term.op.size) and not is_module


def _like_input(inputs: Sequence[Term], term: Term, readers: Readers) -> Term | None:
    """Resizing to the input's size, as a segmentation network ends, follows the input."""
    if _is_resized_by_code(term):
        for entering in inputs:
            if entering.shape[1:] == term.shape[1:]:
                op = term.op.model_copy(update={"size": None, "like": "like"})
                return Term(op, [*term.inputs, entering], place=term.place)
    return None


def _scaled(term: Term, readers: Readers) -> Term | None:
    """Enlarging by a whole factor, which holds at other input sizes too."""
    if not _is_resized_by_code(term):
        return None
    sizes = list(zip(term.inputs[0].shape[1:], term.shape[1:], strict=True))
    if any(new % old for old, new in sizes) or prod(term.inputs[0].shape[1:]) == 1:
        return None
    return _changed(term, size=None, scale=compact(tuple(new // old for old, new in sizes)))
