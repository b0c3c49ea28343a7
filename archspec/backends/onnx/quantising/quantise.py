"""A float model in int8, checked and timed against the original on samples that are held out.

pixels → regions → calibration → planning (ranges, equalising, weights) → search → writing
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import numpy as np
from onnx import ModelProto

from archspec.backends.onnx.passes.writer import WeightedModel
from archspec.backends.onnx.quantising.calibration import calibrate
from archspec.backends.onnx.quantising.dataflow import Dataflow
from archspec.backends.onnx.quantising.fidelity import Fidelity
from archspec.backends.onnx.quantising.judging import Judge
from archspec.backends.onnx.quantising.pixels import on_levels
from archspec.backends.onnx.quantising.planning import plan_for
from archspec.backends.onnx.quantising.regions import Regions
from archspec.backends.onnx.quantising.search import choose_float_products
from archspec.backends.onnx.quantising.writing import write_quantised
from archspec.diagnostics.errors import ArchspecError

_HELD_OUT_STEP = 4
_FEWEST_SAMPLES = 16
"""Fewer show neither the ranges nor the error that other inputs will have."""


class Quantised(NamedTuple):
    """A model in int8, and what was measured with so many different `samples`.

    `agreement` puts the `fidelity` in words. `float_layers` are those of its `layers` with products
    that work on floats, with this `float_share` of the multiply-adds. `seconds` are those of one
    batch, in int8 and in float32.
    """

    model: ModelProto
    samples: int
    fidelity: Fidelity
    agreement: str
    layers: int
    float_layers: list[str]
    float_share: float
    seconds: tuple[float, float]

    @property
    def speed(self) -> float:
        return self.seconds[1] / self.seconds[0]

    def lines(self) -> list[str]:
        int8, float32 = (f"{seconds * 1000:.3g} ms" for seconds in self.seconds)
        lines = [
            f"agreement with float32: {self.agreement}",
            f"speed on this CPU: {self.speed:.2f}× float32's, {int8} against {float32} a batch",
        ]
        if self.float_layers:
            count = f"{len(self.float_layers)} of {self.layers} layers"
            share = f"{self.float_share:.0%} of the MACs"
            names = ", ".join(self.float_layers)
            lines.insert(0, f"activations stay float in {count}, with {share}: {names}")
        return lines

    def warnings(self) -> list[str]:
        warnings = []
        if not self.layers:
            warnings.append("the network has no conv or linear layer, so it still works on floats")
        if self.samples < _FEWEST_SAMPLES:
            given = f"{self.samples} different inputs" if self.samples > 1 else "one input"
            warnings.append(
                f"int8 has seen only {given}, so its error on others may be far larger; "
                f"calibrate on at least {_FEWEST_SAMPLES}, and better on 100"
            )
        if self.fidelity.shortfall > 1:
            warnings.append(
                "int8 changes this network's outputs noticeably; score the file with "
                "`archspec eval`, calibrate on more inputs, or use float16"
            )
        if self.speed < 1:
            warnings.append("int8 is slower than float32 on this CPU; measure where it will run")
        return warnings


def quantise(model: WeightedModel, samples: Sequence[np.ndarray], batch: int | None) -> Quantised:
    """`samples` are a batch for each input. `batch` is the model's own, if that is fixed.

    Raises if no way of quantising keeps the model's function.
    """
    samples = _without_repeats(samples)
    seen, judged, kind = _split(samples)
    original = Dataflow(model)
    judge = Judge(original.with_outputs(original.outputs), judged, seen)
    model, levels = on_levels(model, seen)
    regions = Regions(Dataflow(model))
    plan = plan_for(regions, calibrate(regions, seen, batch), levels)
    result, in_float = write_quantised(plan, choose_float_products(plan, judge, seen))
    fidelity = judge.fidelity(result)
    if not fidelity.keeps_the_function:
        raise ArchspecError(
            "in int8 the network has lost its function, so nothing was written. Against float32: "
            f"{fidelity.described(kind)}.\n"
            "Calibrate on more inputs like those that it will see, or use float16."
        )
    return Quantised(
        result,
        len(samples[0]),
        fidelity,
        fidelity.described(kind),
        layers=len({product.layer for product in regions.products.values()}),
        float_layers=list(dict.fromkeys(regions.products[name].layer for name in in_float)),
        float_share=sum(plan.work[name] for name in in_float) / max(sum(plan.work.values()), 1),
        seconds=judge.seconds(result),
    )


def _without_repeats(samples: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each sample once, since a copy of one that is calibrated on can't be held out."""
    firsts: dict[bytes, int] = {}
    for index, sample in enumerate(zip(*samples, strict=True)):
        firsts.setdefault(sha256(b"".join(x.tobytes() for x in sample)).digest(), index)
    return [x[list(firsts.values())] for x in samples]


def _split(samples: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray], str]:
    """The samples to calibrate on, those to judge on, and a word for the latter."""
    count = len(samples[0])
    if count == 1:
        return list(samples), list(samples), "calibration"
    is_held_out = np.arange(count) % _HELD_OUT_STEP == 1
    return [x[~is_held_out] for x in samples], [x[is_held_out] for x in samples], "held-out"
