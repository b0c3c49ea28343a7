"""Flaws in words, each with the edits that may cure it. Only a spec that has one imports this."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from archspec.analysis.flaws import Flaw, is_flat, unmoved
from archspec.diagnostics.codes import Code
from archspec.diagnostics.record import Fix, Note, Severity
from archspec.frontend.expand.index import Index
from archspec.frontend.expand.layer_edits import LayerEdits
from archspec.frontend.problems import Problem, Reporter
from archspec.ir.graph import Node
from archspec.ops.shapes import show

NOTES: set[Code] = {
    "cancelled-bias",
    "detached-weights",
    "field-exceeds-input",
    "small-field",
    "switched-off-operand",
}
"""The flaws with which a network still learns."""


class _Advice(NamedTuple):
    message: str
    fixes: Sequence[Fix] = ()
    notes: Sequence[Note] = ()


def report(flaws: Sequence[Flaw], index: Index, reporter: Reporter, *, notes: bool) -> None:
    """Report each flaw at its layer. Notes are left out for bundled files, which can't change."""
    edits = LayerEdits(index)
    seen = set()
    for flaw in flaws:
        node = flaw.node
        severity: Severity = "note" if flaw.code in NOTES else "warning"
        if node.span is None or (flaw.code, node.span) in seen:
            continue
        if severity == "warning" or (notes and not node.span.source.is_bundled):
            seen.add((flaw.code, node.span))
            advice = _ADVISERS[flaw.code](flaw, edits)
            problem = Problem(
                flaw.code, advice.message, node.span, advice.fixes, notes=advice.notes
            )
            reporter.add(problem, node.scope, node.name, severity)


def _at(node: Node, text: str, besides: Node) -> Iterator[Note]:
    if node.span and node.span != besides.span:
        yield Note(text, node.span)


def _listed(layers: Sequence[Node]) -> str:
    first, last = layers[0].path, layers[-1].path
    if len(layers) < 3:
        return f"`{first}` and `{last}`" if len(layers) == 2 else f"`{first}`"
    return f"{len(layers):,} layers, from `{first}` to `{last}`"


def _constant_output(flaw: Flaw, edits: LayerEdits) -> _Advice:
    node, ending = flaw.node, "so the output is the same for every input"
    if not flaw.others:
        return _Advice(f"{_why_constant(node)}, {ending}", _varying(node, edits))
    (other,) = flaw.others
    if node.op.rectifies:
        message = f"`{other.path}` gives nothing above 0 and this keeps nothing below, {ending}"
        return _Advice(message, [edits.removal(node)])
    message = (
        f"`{node.op.keyword}` gives every sample the same mean, and `{other.path}` keeps only that "
        f"mean, {ending}"
    )
    fixes = [edits.replacement(node, "batchnorm")] if node.op.family == "norm" else []
    notes = list(_at(other, "the mean is taken here", node))
    fixes += [edits.removal(node), edits.activation_after(node, "relu")._replace(fallback=True)]
    return _Advice(message, fixes, notes)


def _why_constant(node: Node) -> str:
    op = node.op
    if op.family == "random":
        return "`p` is the chance of being dropped, and 1 drops everything in training"
    if op.family == "norm":
        return f"`{op.keyword}` of a single channel subtracts each value from itself"
    return f"with these fields, `{op.keyword}` ignores what it receives"


def _varying(node: Node, edits: LayerEdits) -> list[Fix]:
    if node.op.family == "random":
        return [edits.setting([node], {"p": 0.1 if node.op.needs_sum else 0.5})]
    return [edits.removal(node)]


def _constant_softmax(flaw: Flaw, edits: LayerEdits) -> _Advice:
    node = flaw.node
    if getattr(node.op, "over_channels", False):
        message = f"`{node.op.keyword}` over one channel is constant; one score takes `sigmoid`"
        return _Advice(message, [edits.replacement(node, "sigmoid")])
    message = f"`{node.op.keyword}` over an axis of size 1 is constant"
    return _Advice(message, [edits.setting([node], {"axis": "channels"}), edits.removal(node)])


def _no_gradient(flaw: Flaw, edits: LayerEdits) -> _Advice:
    node, (end, *layers) = flaw.node, flaw.others
    ending = f"so no gradient ever reaches {_listed(layers)}"
    if node.op.is_step_function:
        message = f"`{node.op.keyword}` is flat between its jumps, {ending}"
        if unmoved(node.inputs[0]).op.family == "activation":
            return _Advice(message, [edits.removal(node)])
        return _Advice(message, [edits.replacement(node, "tanh"), edits.removal(node)])
    if is_flat(node):
        message = f"`{node.op.keyword}` of a single channel keeps only its sign, {ending}"
        return _Advice(message, [edits.removal(node), edits.replacement(node, "tanh")])
    if end is node and not node.op.is_affine:
        return _Advice(f"{_why_constant(node)}, {ending}", _varying(node, edits))
    if end is not node:
        message = f"it starts at zero, where `{end.path}` passes nothing back, {ending}"
    elif node.tensors:
        message = f"it starts at zero and receives only zeros, {ending}"
    else:
        return _Advice(f"{_why_constant(node)}, {ending}", [edits.removal(node)])
    zeros = [x for x in layers if getattr(x.op, "init", None) in ("zeros", 0)]
    fixes = [_drawn([node], edits), _drawn(zeros or [node], edits)._replace(fallback=True)]
    return _Advice(message, fixes, list(_at(end, "the gradient ends here", node)))


def _drawn(layers: Sequence[Node], edits: LayerEdits) -> Fix:
    """The fix that starts these layers as their kind does by default."""
    op = layers[0].op
    values = {"init": type(op).model_fields["init"].default}
    if (getattr(op, "bias_init", None) or 0) < 0:
        values["bias_init"] = 0
    return edits.setting(layers, values)


def _zeros_before_relu(flaw: Flaw, edits: LayerEdits) -> _Advice:
    message = (
        f"its weight starts at zero, so `{flaw.others[0].path}` gets only the bias, and no "
        "gradient ever reaches the units whose bias starts negative, about half of them"
    )
    return _Advice(message, [_drawn([flaw.node], edits)])


def _detached_weights(flaw: Flaw, edits: LayerEdits) -> _Advice:
    message = f"no gradient reaches {_listed(flaw.others)}; `freeze: true` says that this is meant"
    return _Advice(message, [edits.removal(flaw.node)])


def _linear_network(flaw: Flaw, edits: LayerEdits) -> _Advice:
    message = (
        f"nothing between the input and the output is non-linear, so {_listed(flaw.others)}"
        f"{',' if flaw.others[2:] else ''} can do no more than one layer"
    )
    return _Advice(message, [edits.setting(flaw.others[:-1], {"act": "relu"})])


def _stacked_linear(flaw: Flaw, edits: LayerEdits) -> _Advice:
    (earlier,) = flaw.others
    message = (
        f"no activation stands between `{earlier.path}` and this layer, so the two do no more than "
        f"one; give `{earlier.name}` an `act`"
    )
    return _Advice(message, [edits.setting([earlier], {"act": "relu"})])


def _squashed_twice(flaw: Flaw, edits: LayerEdits) -> _Advice:
    node, (earlier,) = flaw.node, flaw.others
    message = (
        f"`{earlier.path}` gives probabilities already, and `{node.op.keyword}` of values between "
        "0 and 1 can never be confident"
    )
    return _Advice(message, [edits.removal(node), edits.removal(earlier)._replace(fallback=True)])


def _rectified_scores(flaw: Flaw, edits: LayerEdits) -> _Advice:
    message = (
        f"`{flaw.node.op.keyword}` on class scores makes all negative ones equal, and a class "
        "whose score is negative gets no gradient to raise it"
    )
    if flaw.sizes:  # Only their number suggests that they are class scores.
        message += f"; if these {flaw.sizes[0]} numbers are something else, write `task: regress`"
    return _Advice(message, [edits.removal(flaw.node)])


def _cancelled_bias(flaw: Flaw, edits: LayerEdits) -> _Advice:
    message = f"`{flaw.others[0].path}` subtracts each channel's mean, which cancels this bias"
    return _Advice(message, [edits.setting([flaw.node], {"bias": False})])


def _input_sides(node: Node) -> str:
    while node.inputs:
        node = node.inputs[0]
    return show(node.shape[1:])


def _field_exceeds_input(flaw: Flaw, edits: LayerEdits) -> _Advice:
    late = flaw.others
    windows = "its window adds" if len(late) == 1 else f"the windows of {_listed(late)} add"
    message = (
        f"its input has a receptive field of {show(tuple(flaw.sizes))} or more along every path, "
        f"which spans the whole {_input_sides(flaw.node)} input, so {windows} little; "
        "fewer strides or a larger input would put such layers to use"
    )
    return _Advice(message)


def _small_field(flaw: Flaw, edits: LayerEdits) -> _Advice:
    features, output = flaw.others
    seer = "the output" if prod(unmoved(output).shape[1:]) > 1 else "the last map"
    message = (
        f"each position of {seer} sees only {show(tuple(flaw.sizes))} of the "
        f"{_input_sides(features)} input, so the network can tell textures apart but not larger "
        "shapes; strides, pools or dilation widen the field"
    )
    return _Advice(message)


def _switched_off_operand(flaw: Flaw, edits: LayerEdits) -> _Advice:
    node, (value,) = flaw.node, flaw.others
    result = "twice" if node.inputs.count(value) > 1 else "in its place"
    message = (
        f"a layer that is switched off passes its input on, so this sum adds `{value.path}` "
        f"{result}; give the sum the same `if`"
    )
    return _Advice(message)


_ADVISERS = {
    "constant-output": _constant_output,
    "constant-softmax": _constant_softmax,
    "no-gradient": _no_gradient,
    "zeros-before-relu": _zeros_before_relu,
    "detached-weights": _detached_weights,
    "linear-network": _linear_network,
    "stacked-linear": _stacked_linear,
    "squashed-twice": _squashed_twice,
    "rectified-scores": _rectified_scores,
    "cancelled-bias": _cancelled_bias,
    "field-exceeds-input": _field_exceeds_input,
    "small-field": _small_field,
    "switched-off-operand": _switched_off_operand,
}
