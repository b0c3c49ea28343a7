"""Comparing networks by their outputs, in a way that a dead network can't pass for free."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from archspec.diagnostics.errors import ArchspecError

TOLERANCE = 1e-4
"""The error that float32's rounding may cause, as a share of an output's scale."""
ONNX_RUNTIME_SCALE = 3e-3
"""The `least_scale` beside ONNX Runtime, whose sigmoid is good to 1e-7 however small it is."""

NEAR_MISS = 1e-2
"""A smaller error may still be rounding that a deep network has magnified."""

_LEAST_RESPONSE = 1e-3
_ROUNDING_SPREAD = 4
"""By how much the rounding errors of two runtimes may differ on one network."""

Runner = Callable[[Sequence[Tensor]], Sequence[Tensor]]
"""A network in any runtime, as a function from its inputs to its outputs."""


class Agreement(NamedTuple):
    """The result of a comparison: the largest error as a share of a value's scale, and whether the
    reference responded to its input. One that didn't would agree with a wrong network too."""

    error: float
    responds: bool
    in_float64: bool = False

    def __str__(self) -> str:
        closeness = f"within {self.error:.0e} of their scale" if self.error else "exactly"
        if self.in_float64:
            return f"{closeness} in float64 (float32's rounding grows too much)"
        return closeness


class Mismatch(ArchspecError):
    """Two networks differ. The message goes on from "they differ", for callers to complete."""

    def __init__(self, name: str, error: float, how: str) -> None:
        super().__init__(f"at `{name}`, {how}")
        self.name = name
        self.error = error


class NotFinite(ArchspecError):
    """The reference gives NaN, so nothing can be compared with it."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the reference's `{name}` isn't finite, so nothing can be verified")
        self.name = name


def outputs_of(model: nn.Module, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    with torch.no_grad():
        result = model(*inputs)
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def error_of(got: Tensor, wanted: Tensor, least_scale: float = 1e-30) -> float:
    """The largest difference, as a share of the largest finite wanted value or of `least_scale`.

    It is infinite where the shapes differ, or where only one of the two is finite.
    """
    if got.shape != wanted.shape:
        return math.inf
    got, wanted = got.detach().double(), wanted.detach().double()
    same = (got == wanted) | (got.isnan() & wanted.isnan())
    if same.all():
        return 0.0
    difference = (got - wanted).masked_fill(same, 0).abs().max().nan_to_num(math.inf, math.inf)
    return float(difference / wanted.nan_to_num(0, 0, 0).abs().max().clamp_min(least_scale))


def responds(output: Tensor, least_scale: float = 1e-30, tolerance: float = TOLERANCE) -> bool:
    """Whether the samples of a batch got outputs that differ by more than a tolerance hides."""
    least = max(_LEAST_RESPONSE, 2 * tolerance)
    return any(error_of(output[0], other, least_scale) > least for other in output[1:])


def compare(
    names: Iterable[str],
    got: Sequence[Tensor],
    wanted: Sequence[Tensor],
    *,
    tolerance: float = TOLERANCE,
    least_scale: float = 1e-30,
) -> Agreement:
    """How closely named values agree. Raises `Mismatch` or `NotFinite` at the first that don't."""
    worst = 0.0
    for name, ours, theirs in zip(names, got, wanted, strict=True):
        if theirs.isnan().any() or (theirs.numel() and theirs.isinf().all()):
            raise NotFinite(name)
        error = error_of(ours, theirs, least_scale)
        if error > tolerance:
            raise Mismatch(name, error, _how(ours, theirs, error))
        worst = max(worst, error)
    return Agreement(worst, all(responds(each, least_scale, tolerance) for each in wanted))


def _has_infinite_sample(output: Tensor) -> bool:
    return bool(output.numel() and output.isinf().reshape(*output.shape[:1], -1).all(-1).any())


def _how(got: Tensor, wanted: Tensor, error: float) -> str:
    if got.shape != wanted.shape:
        return f"in shape: {list(got.shape)} against {list(wanted.shape)}"
    return "where only one is finite" if math.isinf(error) else f"by {error:.1e} of its scale"


def compare_module(
    names: Sequence[str],
    model: nn.Module,
    reference: Runner,
    inputs: Sequence[Tensor],
    *,
    least_scale: float = 1e-30,
) -> Agreement:
    """Run a module and its reference, and `compare` them. The module may be left in float64.

    A reference that can't run in float64 says so by raising `ArchspecError`. It is then allowed
    a few times the rounding that the module is measured to have.
    """
    inputs, wanted = within_domain(reference, inputs)
    got = outputs_of(model, [x.clone() for x in inputs])
    try:
        return compare(names, got, wanted, least_scale=least_scale)
    except Mismatch as mismatch:
        if mismatch.error >= NEAR_MISS:
            raise
    # Deep networks can magnify rounding. That shrinks in float64, and a fault doesn't.
    inputs = on_floats(Tensor.double, inputs)
    precise = outputs_of(model.double(), [x.clone() for x in inputs])
    try:
        wanted = reference(inputs)
    except ArchspecError:  # Its float32 may then be as far off as the module's own is seen to be.
        rounding = max(error_of(*pair, least_scale) for pair in zip(got, precise, strict=True))
        tolerance = min(max(TOLERANCE, _ROUNDING_SPREAD * rounding), NEAR_MISS)
        return compare(names, precise, wanted, tolerance=tolerance, least_scale=least_scale)
    return compare(names, precise, wanted)._replace(in_float64=True)


def within_domain(
    reference: Runner, inputs: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """The inputs, made positive if the reference needs that, and its outputs for them."""
    wanted = reference(inputs)
    if any(y.isnan().any() or _has_infinite_sample(y) for y in wanted):
        inputs = [x.sigmoid() if x.is_floating_point() else x.clamp_min(1) for x in inputs]
        wanted = reference(inputs)
    return inputs, wanted


def on_floats(change: Callable[[Tensor], Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """The inputs with those that aren't integers changed."""
    return [change(x) if x.is_floating_point() else x for x in inputs]
