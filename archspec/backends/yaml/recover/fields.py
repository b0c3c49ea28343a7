"""What an operator's fields mean at one place, and the ways to write them there."""

from typing import Any

from archspec.backends.yaml.values import CHANNELS, choice
from archspec.ir.graph import Node
from archspec.ops.base import Op
from archspec.ops.conv import Convolution, ConvTranspose
from archspec.ops.fields import field_specs
from archspec.ops.layout import Slice
from archspec.ops.pool import AvgPool, Pool
from archspec.ops.shapes import Fault, Shape, compact
from archspec.ops.window import Sliding, as_written, pairs

_GEOMETRY = ("kernel", "stride", "padding", "dilation", "output_padding", "round")
_DIGITS = 12


def meaning(op: Op, x: Shape) -> dict[str, Any]:
    """The fields in a form that is equal for layers that compute the same at every size."""
    fields: dict[str, Any] = {"type": op.keyword, **dict(op)}
    if isinstance(op, Sliding | ConvTranspose):
        fields = {name: value for name, value in fields.items() if name not in _GEOMETRY}
    if isinstance(op, Sliding):
        fields["windows"] = op.geometry.windows(x), op.geometry.padding_follows_size(x)
    if isinstance(op, ConvTranspose):
        fields["windows"] = op.windows(x)
    if isinstance(op, Convolution):
        fields["groups"] = op.group_count(x[0])
    if isinstance(op, AvgPool):
        fields["count_pad"] = op.counts_padding
    if isinstance(op, Slice) and op.axis == "channels" and op.end is None:
        fields["end"] = x[0]
    if "like" in fields:
        fields["like"] = bool(fields["like"])
    return fields


def fields_of(node: Node, *, before_batchnorm: bool = False) -> dict[str, Any]:
    """Every field, with all the ways to write it. `like` is left to the wiring."""
    op, x = node.op, node.inputs[0].shape
    written = {
        info.alias or name: getattr(op, name) for name, info in type(op).model_fields.items()
    }
    specs = field_specs(type(op))
    fields = {name: None if spec.holds else written[name] for name, spec in specs.items()}
    if isinstance(op, Sliding | ConvTranspose):
        fields |= _geometry(node, fields)
    if isinstance(op, Convolution) and op.group_count(x[0]) == x[0] > 1:
        fields["groups"] = choice(["depthwise", x[0]])
        fields["out"] = choice([CHANNELS, op.out] if op.out == x[0] else [op.out])
    if op.takes_norm_and_act and fields.get("bias") is (not before_batchnorm):
        fields["bias"] = choice([None, fields["bias"]])
    if isinstance(op, Slice) and op.axis == "channels" and op.end in (None, x[0]):
        fields["end"] = choice([None, x[0]])
    if op.training_only:  # A schedule of rates leaves such values as 0.037500000000000006.
        fields = {name: _rounded(value) for name, value in fields.items()}
    return fields


def _rounded(value: Any) -> Any:
    return float(f"{value:.{_DIGITS}g}") if isinstance(value, float) else value


def _geometry(node: Node, fields: dict[str, Any]) -> dict[str, Any]:
    op, x = node.op, node.inputs[0].shape
    found = {
        name: compact(fields[name])
        for name in _GEOMETRY
        if name != "padding" and isinstance(fields.get(name), tuple)
    }
    if "padding" in fields:
        own = 0 if fields["padding"] == "valid" else fields["padding"]
        own = own if isinstance(own, str) else as_written(pairs(own, len(x) - 1))
        others = [word for word in (0, "half", "same") if word != own]
        found["padding"] = choice([own, *(w for w in others if _means_the_same(node, padding=w))])
    if isinstance(op, Pool) and _means_the_same(node, stride=None):
        found["stride"] = choice([None, found.get("kernel", op.kernel)])
    # A spec's author may have chosen `floor` for other sizes; an importer says it of every window.
    if fields.get("round") == "floor" and not node.span and _means_the_same(node, round="auto"):
        found["round"] = choice(["auto", "floor"])
    return found


def _means_the_same(node: Node, **changes: Any) -> bool:
    x, other = node.inputs[0].shape, node.op.model_copy(update=changes)
    try:
        other.output_shape(x)
    except Fault:
        return False
    return meaning(other, x) == meaning(node.op, x)
