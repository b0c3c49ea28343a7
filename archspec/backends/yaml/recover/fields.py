"""A layer's fields, each with all the ways in which it can be written at its place."""

from contextlib import suppress
from typing import Any

from archspec.backends.yaml.values import CHANNELS, SizedFormula, term
from archspec.ir.graph import Node
from archspec.ir.structure.columns import choice, options_of
from archspec.ir.structure.parameters import Formula
from archspec.ops.base import Op, acts_as
from archspec.ops.fields import field_specs
from archspec.ops.shapes import Fault, Shape
from archspec.ops.size_dependent import SizeDependent, mapped
from archspec.ops.types import Type

_DIGITS = 12
_LONGEST_STRIDE = 8


def fields_of(node: Node, *, before_batchnorm: bool, follows_size: bool) -> dict[str, Any]:
    """The fields by their written names. Those that name a value are left to the wiring."""
    op, x = node.op, node.input_shape
    if acts_as(op, SizeDependent):
        return _following_size(op, node)
    keys = {info.alias or name: name for name, info in type(op).model_fields.items()}
    specs, spellings = field_specs(type(op)), op.spellings(x)
    fields = {}
    for name, spec in specs.items():
        options = spellings.get(name) or [None if spec.holds else getattr(op, keys[name])]
        if spec.default is None and None not in options and _is_implied(node, keys[name]):
            options = [None, *options]
        fields[name] = choice(_simplest(option, op) for option in options)
    if "depthwise" in options_of(fields.get("groups")) and fields["out"] == x[0]:
        fields["out"] = choice([CHANNELS, x[0]])
    if op.takes_norm_and_act and fields.get("bias") is (not before_batchnorm):
        fields["bias"] = choice([None, fields["bias"]])
    if vars(op).get("round") == "floor" and follows_size and not _fits_every_size(op, x):
        fields["round"] = "floor"
    if op.main_field and _needs_a_default_written(op):
        fields[op.main_field] = Formula(str(term(fields[op.main_field])))
    return fields


def _following_size(op: SizeDependent, node: Node) -> dict[str, Any]:
    def size(operand: int, axis: int) -> str:
        shape, dtype, _ = node.inputs[operand].type
        return f"${{{operand}}}.{list(Type(shape, dtype).named_sizes())[axis]}"

    specs = field_specs(type(op.op))
    fields = {name: None if spec.holds else getattr(op.op, name) for name, spec in specs.items()}
    return fields | {
        name: mapped(value, lambda expression: SizedFormula(expression.text(size)))
        for name, value in op.following.items()
    }


def _fits_every_size(op: Op, x: Shape) -> bool:
    """Whether its window leaves no edge over at any size, so that `auto` does what `floor` does."""
    stride = min(int(max(op.strides(len(x) - 1))), _LONGEST_STRIDE)
    larger = ((x[0], *(size + more for size in x[1:])) for more in range(stride))
    return stride < _LONGEST_STRIDE and all(
        op.means_the_same(each, round="auto") for each in larger
    )


def _is_implied(node: Node, field: str) -> bool:
    """Whether the layer would get this value from its inputs' types anyway."""
    with suppress(Fault):
        return node.op.model_copy(update={field: None}).bound(node.input_types) == node.op
    return False


def _needs_a_default_written(op: Op) -> bool:
    """Whether it is refused without its fields that have their defaults, as `pad: 0` is."""
    defaults = type(op).model_fields
    try:
        type(op).model_construct(**{key: x for key, x in op if x != defaults[key].default})
    except Fault:
        return True
    return False


def _simplest(value: Any, op: Op) -> Any:
    if not isinstance(value, float):
        return value
    if op.training_only:  # A schedule of rates leaves such values as 0.037500000000000006.
        value = float(f"{value:.{_DIGITS}g}")
    return whole_if_exact(value)


def whole_if_exact(value: float) -> int | float:
    """A spec writes 2.0 as 2, so the two must count as one value."""
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
