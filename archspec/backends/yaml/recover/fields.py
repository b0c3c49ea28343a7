"""A layer's fields, each with all the spellings that are right at the layer's place.

    Conv(out=32, groups=32) on 32 channels      out: `$in` or 32; groups: `depthwise` or 32

Later stages take the spelling that all calls of a block have in common, or that is the default.
"""

from contextlib import suppress
from typing import Any

from archspec.backends.yaml.values import (
    IN_CHANNELS,
    SizeFormula,
    expression_text,
    whole_if_exact,
)
from archspec.ir.graph import Node
from archspec.ir.structure.columns import choice, options_of
from archspec.ir.structure.parameters import Formula
from archspec.ops.base import Op, acts_as
from archspec.ops.fields import field_specs
from archspec.ops.shapes import Fault, Shape
from archspec.ops.size_dependent import SizeDependent, mapped
from archspec.ops.types import Type

_RATE_DIGITS = 12
_LONGEST_STRIDE = 8


def fields_of(node: Node, *, before_batchnorm: bool, follows_size: bool) -> dict[str, Any]:
    """A node's fields by their written names. The spelling None leaves a field out.

    `follows_size` says that its input's size can vary. Fields that name a value, such as `like`,
    are left to `emit/wiring`.
    """
    op, shape = node.op, node.input_shape
    if acts_as(op, SizeDependent):
        return _size_dependent_fields(op, node)
    attributes = {info.alias or name: name for name, info in type(op).model_fields.items()}
    spellings = op.spellings(shape)
    fields = {}
    for name, spec in field_specs(type(op)).items():
        options = spellings.get(name)
        if not options:
            options = [None if spec.holds else getattr(op, attributes[name])]
        if spec.default is None and None not in options and _is_implied(node, attributes[name]):
            options = [None, *options]
        fields[name] = choice(_shortest_number(option, op) for option in options)
    if "depthwise" in options_of(fields.get("groups")) and fields["out"] == shape[0]:
        fields["out"] = choice([IN_CHANNELS, shape[0]])
    default_bias = not before_batchnorm
    if op.takes_norm_and_act and fields.get("bias") is default_bias:
        fields["bias"] = choice([None, default_bias])
    if vars(op).get("round") == "floor" and follows_size and not _fits_every_size(op, shape):
        fields["round"] = "floor"
    if op.main_field and _needs_a_default_written(op):
        # A formula never counts as the default, so it is always printed.
        fields[op.main_field] = Formula(str(expression_text(fields[op.main_field])))
    return fields


def _size_dependent_fields(op: SizeDependent, node: Node) -> dict[str, Any]:
    """The inner operator's fields, with a `SizeFormula` for each size expression."""

    def size_text(operand: int, axis: int) -> str:
        measured = node.inputs[operand].type
        axis_names = list(Type(measured.shape, measured.dtype).named_sizes())
        return f"${{{operand}}}.{axis_names[axis]}"

    fields = {}
    for name, spec in field_specs(type(op.op)).items():
        fields[name] = None if spec.holds else getattr(op.op, name)
    for name, value in op.following.items():
        fields[name] = mapped(value, lambda expression: SizeFormula(expression.text(size_text)))
    return fields


def _fits_every_size(op: Op, shape: Shape) -> bool:
    """Whether a window leaves no edge over at any size, so that `auto` does what `floor` does."""
    channels, *sizes = shape
    stride = int(max(op.strides(len(sizes))))
    if stride >= _LONGEST_STRIDE:
        return False
    for more in range(stride):
        larger = (channels, *(size + more for size in sizes))
        if not op.means_the_same(larger, round="auto"):
            return False
    return True


def _is_implied(node: Node, field: str) -> bool:
    """Whether the layer would get this field's value from its inputs' types anyway."""
    with suppress(Fault):
        return node.op.model_copy(update={field: None}).bound(node.input_types) == node.op
    return False


def _needs_a_default_written(op: Op) -> bool:
    """Whether the layer is refused once its default values are left out, as `pad: 0` is."""
    declared = type(op).model_fields
    changed = {name: value for name, value in op if value != declared[name].default}
    try:
        type(op).model_construct(**changed)
    except Fault:
        return True
    return False


def _shortest_number(value: Any, op: Op) -> Any:
    if not isinstance(value, float):
        return value
    if op.training_only:  # A schedule of rates leaves such values as 0.037500000000000006.
        value = float(f"{value:.{_RATE_DIGITS}g}")
    return whole_if_exact(value)
