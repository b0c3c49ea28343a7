"""Rotary positions, recognised by what they do to queries and keys, however that is spelled.

    q * cos + rotate_half(q) * sin, likewise k, attention           attention: {rotary: true}

The steps before each operand are run on probes. One shows the angle by which each pair of channels
turns from one position to the next, and a random one that nothing else happens.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from archspec.importers.core.operator_modules import module_of
from archspec.importers.core.terms import Term, in_order
from archspec.importers.idioms.driver import Readers
from archspec.ops.attention.layer import Attention
from archspec.ops.base import acts_as
from archspec.ops.merge import Mul

_MOST_STEPS = 32
_ROUNDING = 1e-5


class _Rotation(NamedTuple):
    """The fields of `attention` that say it."""

    rotary: Literal[True, "interleaved"]
    rotary_base: float


def fuse_rotary(term: Term, readers: Readers) -> Term | None:
    """The idiom, for attention along a sequence, before it has its linear layers."""
    op = term.op
    if not acts_as(op, Attention) or op.project or op.rotary or op.window or op.dilation:
        return None
    operands, width = term.inputs[:2], term.inputs[0].type.shape[0] // op.heads
    if len(operands) < 2 or width % 2 or any(len(x.shape) != 2 or x.shape[1] < 2 for x in operands):
        return None
    q, k = map(_before_rotation, operands)
    if not (q and k):
        return None
    with torch.no_grad():
        rotation = _rotation(q, operands[0], width)
        if not rotation or rotation != _rotation(k, operands[1], width):
            return None
    rotating = op.model_copy(update=rotation._asdict())
    return Term(rotating, [q, k, *term.inputs[2:]], term.weights, term.place)


def _before_rotation(operand: Term) -> Term | None:
    """The nearest value of the operand's shape that alone decides it, through some constants."""
    frontier, has_table = [operand], False
    for _ in range(_MOST_STEPS):
        term = next(x for x in reversed(in_order(frontier)) if x in frontier)
        constants = [x for x in term.inputs if x.is_constant]
        if term.weights or term.is_constant or term.op.family not in ("layout", "merge", "math"):
            return None
        if any(weight.learned for x in in_order(constants) for weight in x.weights.values()):
            return None
        has_table |= acts_as(term.op, Mul) and bool(constants)
        values = [*frontier, *(x for x in term.inputs if not x.is_constant)]
        frontier = [x for x in dict.fromkeys(values) if x is not term]
        if has_table and len(frontier) == 1 and frontier[0].type.shape == operand.type.shape:
            return frontier[0]
    return None


def _rotation(source: Term, operand: Term, width: int) -> _Rotation | None:
    """How the steps from `source` to `operand` rotate each head, if that is all that they do."""
    channels, length = source.type.shape
    pairs = width // 2

    def turned(x: Tensor) -> Tensor:
        return _value(operand, {source: x.reshape(1, channels, length)}).reshape(x.shape)

    halves = slice(pairs), slice(pairs, None)
    neighbours = slice(0, None, 2), slice(1, None, 2)
    styles: dict[Literal[True, "interleaved"], tuple[slice, slice]]
    styles = {True: halves, "interleaved": neighbours}
    for style, (first, second) in styles.items():
        probe = torch.zeros(channels // width, width, length)
        probe[:, first] = 1
        found = turned(probe)[0, second, 1].double().asin()
        if not (found > 0).all():
            continue
        base = float(f"{found[-1] ** (pairs / (1 - pairs)):.5g}") if pairs > 1 else 10000.0
        speeds = base ** (torch.arange(pairs).double() / -pairs)
        if not torch.allclose(found, speeds, _ROUNDING, 0):
            continue
        probe = torch.rand(probe.shape, generator=torch.Generator().manual_seed(0))
        got, angles = turned(probe).double(), speeds[:, None] * torch.arange(length)
        wanted = torch.complex(probe[:, first], probe[:, second]) * torch.exp(1j * angles)
        error = (torch.complex(got[:, first], got[:, second]) - wanted).abs().max()
        if error <= _ROUNDING + length * 1e-6:  # The source works its angles out in float32.
            return _Rotation(style, base)
    return None


def _value(term: Term, values: dict[Term, Tensor]) -> Tensor:
    """A term's value for one sample, with the channels first, given some earlier `values`."""
    if term in values:
        return values[term]
    op, types = term.op, [x.type for x in term.inputs]
    operands = []
    for x, layout in zip(term.inputs, op.operand_layouts(types) if types else (), strict=True):
        value = _value(x, values)
        operands.append(value.movedim(1, -1) if layout == "channels_last" else value)
    module = module_of(op, types)
    for name, held in module.state_dict().items():
        held.copy_(term.weights[name].tensor.reshape(held.shape))
    result: Tensor = module(*operands or [torch.zeros(1)])
    is_as_stored = op.storage in ("raw", "either") or not types
    layout = term.type.layout if is_as_stored else op.call_layout(types)
    values[term] = result.movedim(-1, 1) if layout == "channels_last" else result
    return values[term]
