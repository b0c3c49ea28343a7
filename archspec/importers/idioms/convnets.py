"""The idioms of convolutional networks. Each one's docstring has its before and after."""

from math import prod

from archspec.importers.core import traced_sizes
from archspec.importers.core.terms import Term, sized
from archspec.importers.idioms.driver import Readers, changed, single_use_input
from archspec.ops.arithmetic import Affine, LayerBias, LayerScale, Normalize
from archspec.ops.base import acts_as
from archspec.ops.conv import Conv
from archspec.ops.layout import Flatten, Reshape, Slice
from archspec.ops.linear import Linear
from archspec.ops.padding import Pad
from archspec.ops.resize import Crop
from archspec.ops.shapes import MAX_AXES, axis_index

_LONGEST_GATE = 16


def fuse_bias(term: Term, readers: Readers) -> Term | None:
    """A conv or linear layer takes in the bias that follows it.

    conv: {bias: false}, layer_bias         conv
    """
    if not (acts_as(term.op, LayerBias) and term.op.per_channel):
        return None
    if not single_use_input(term, readers):
        return None
    before = term.inputs[0]
    if before.op.family not in ("conv", "linear") or "bias" in before.weights:
        return None
    trains_alike = before.weights["weight"].learned == term.weights["bias"].learned
    is_linear = before.op.linear_map(before.inputs[0].type.shape)
    return changed(before, term, bias=True) if trains_alike and is_linear else None


def fuse_norm_weights(term: Term, readers: Readers) -> Term | None:
    """A norm takes in the scale that follows it, and then the shift.

    layernorm: {affine: false}, layer_scale, layer_bias         layernorm
    """
    norm = single_use_input(term, readers)
    if not (norm and norm.family == "norm" and getattr(term.op, "per_channel", False)):
        return None
    if acts_as(term.op, LayerScale) and not getattr(norm, "affine", True):
        if hasattr(norm, "bias"):
            return changed(term.inputs[0], term, affine=True, bias=False)
        return changed(term.inputs[0], term, affine=True)
    if acts_as(term.op, LayerBias) and not getattr(norm, "bias", True):
        return changed(term.inputs[0], term, bias=True)
    return None


def fuse_affines(term: Term, readers: Readers) -> Term | None:
    """`x · a + b` and `(x − a) / b` become one layer each.

    affine: {add: -0.5}, normalize: {std: 0.2}          normalize: {mean: 0.5, std: 0.2}
    """
    op, before = term.op, single_use_input(term, readers)
    if not (before and acts_as(before, Affine)) or term.following or term.inputs[0].following:
        return None
    if acts_as(op, Affine) and before.add == 0 and op.mul == 1:
        return changed(term.inputs[0], add=op.add)
    if acts_as(op, Normalize) and before.mul == 1 and op.mean == 0:
        mean = tuple(-n for n in before.add) if isinstance(before.add, tuple) else -before.add
        return Term(Normalize(mean=mean, std=op.std), term.inputs[0].inputs, place=term.place)
    return None


def gate_as_convs(term: Term, readers: Readers) -> Term | None:
    """Linear layers between two maps of size 1×1 become 1×1 convs, which `se` is made of.

    flatten, linear, relu, linear, reshape: [8, 1, 1]           conv, relu, conv
    """
    spatial = term.shape[1:]
    if not acts_as(term.op, Reshape) or not spatial or prod(spatial) > 1:
        return None

    def on_maps(step: Term, depth: int) -> Term | None:
        """A step on vectors, and those before it, as steps on 1×1 maps."""
        if step.shape == (prod(step.shape), *spatial):
            return step
        if len(step.shape) != 1 or readers[step] > 1 or not step.inputs or depth > _LONGEST_GATE:
            return None
        inputs = []
        for source in step.inputs:
            converted = on_maps(source, depth + 1)
            if converted is None:
                return None
            inputs.append(converted)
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

    return on_maps(term.inputs[0], 0)


def centre_crop(term: Term, readers: Readers) -> Term | None:
    """Slices that keep the centre of every spatial axis, at any size, become a `crop`.

    slice: {axis: height, ...}, slice: {axis: width, ...}       crop: {like: skip}
    """
    source = term
    axes: list[object] = []
    while acts_as(source.op, Slice):
        op = source.op
        if op.axis in ("channels", *axes) or op.step != 1:
            break
        index = axis_index(op.axis, source.type.shape)
        whole, kept = source.inputs[0].shape[index], source.shape[index]
        is_centre = traced_sizes.same(source.field("start"), (whole - kept) // 2)
        is_fixed_margin = traced_sizes.follows(whole) and not source.following
        if not is_centre or is_fixed_margin or (axes and readers[source] > 1):
            break
        axes.append(op.axis)
        source = source.inputs[0]
    if not axes or len(axes) != len(term.shape) - 1 or len(term.shape) > MAX_AXES:
        return None
    return sized(Crop, [source], term.place, size=term.shape[1:])


def pad_to_skip(term: Term, readers: Readers) -> Term | None:
    """A U-Net's padding by one, which it does only `if` a map was odd, follows its skip's size.

    pad: [[0, 1], [0, 0]], concat           pad: [[0, $skip.height - $prev.height], ...], concat
    """
    if term.op.family != "merge" or len(term.inputs) != 2:
        return None
    for padded, skip in term.inputs, term.inputs[::-1]:
        op = padded.op
        if not acts_as(op, Pad) or padded.following or readers[padded] > 1:
            continue
        x = padded.inputs[0]
        gaps = [whole - part for whole, part in zip(skip.shape[1:], x.shape[1:], strict=True)]
        amounts = tuple((0, gap) for gap in gaps)
        is_at_most_one = traced_sizes.at_every_size(lambda each: max(each, default=0) <= 1, gaps)
        if (
            traced_sizes.follows(gaps)
            and is_at_most_one
            and amounts == op.amounts(padded.type.shape)
        ):
            fields = {name: getattr(op, name) for name in op.model_fields_set}
            fields["padding"] = amounts
            fitted = sized(Pad, [x], padded.place, **fields)
            return term.on(*(fitted if each is padded else each for each in term.inputs))
    return None
