"""Measuring the factors of the tiles' cost model on the processor at hand.

Wider vectors and more threads speed up arithmetic far more than copying. So each kind of step is
timed in a small model of its own, beside a plain conv. That takes some tens of milliseconds, once.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import onnx.parser

from archspec.backends.onnx.inference.sessions import Session
from archspec.backends.onnx.passes.tiling import Costs
from archspec.backends.onnx.passes.writer import WeightedModel
from archspec.ops.shapes import Shape

_ROUNDS = 8


class _Probe(NamedTuple):
    """A model from `x` and a weight `w` to `y`, in ONNX's textual syntax."""

    nodes: str
    x: Shape
    w: np.ndarray
    work: int
    """The multiply-adds, or the values that are copied."""

    def seconds_a_unit(self, threads: int) -> float:
        header = '<ir_version: 8, opset_import: ["": 18]>'
        ports = f"(float{list(self.x)} x) => (float[] y)"
        structure = onnx.parser.parse_model(f"{header} probe {ports} {{ {self.nodes} }}")
        session = Session(WeightedModel(structure, {"w": self.w}), threads)
        feed = {"x": np.ones(self.x, np.float32)}
        return min(session.timed(feed)[0] for _ in range(_ROUNDS)) / self.work


@cache
def measured_costs(threads: int) -> Costs:
    """The costs for sessions with this many threads."""
    conv = _Probe(
        "y = Conv(x, w)",
        x=(1, 128, 26, 26),
        w=np.ones((128, 128, 3, 3), np.float32),
        work=24 * 24 * 128 * 128 * 9,
    )
    product = _Probe(
        "a = Transpose<perm=[0,3,1,2]>(x)  b = Conv<group=4>(a, w)"
        "  y = Transpose<perm=[0,2,3,1]>(b)",
        x=(1, 1, 96, 4 * 512),
        w=np.ones((4 * 512, 512, 1, 1), np.float32),
        work=96 * 4 * 512 * 512,
    )
    transform = _Probe(
        "y = MatMul(w, x)",
        x=(192, 36, 96),
        w=np.ones((36, 36), np.float32),
        work=192 * 36 * 36 * 96,
    )
    move = _Probe(
        "a = Gather(x, w)  b = Concat<axis=0>(a, x)  c = Gather(b, w)  y = Relu(c)",
        x=(4096, 96),
        w=np.random.default_rng(0).permutation(4096),
        work=5 * 4096 * 96,
    )
    unit = conv.seconds_a_unit(threads)
    # Nothing gains more from threads than a conv does, so a lower figure is only noise.
    least = measured_costs(1) if threads > 1 else Costs(product=1, transform=1, move=1)
    return Costs(
        product=max(product.seconds_a_unit(threads) / unit, least.product),
        transform=max(transform.seconds_a_unit(threads) / unit, least.transform),
        move=max(move.seconds_a_unit(threads) / unit, least.move),
        threads=threads,
    )
