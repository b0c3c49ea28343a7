"""An ONNX file in int8, through ONNX Runtime's quantiser, and how it compares with float32."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from archspec.backends.onnx.runtime import in_batches, onnxruntime, open_session, run_session
from archspec.data.ports import is_scores
from archspec.diagnostics.errors import ArchspecError
from archspec.support.timing import take_turns

_PRODUCTS = ["Conv", "ConvTranspose", "Gemm", "MatMul"]
_MOST_ERROR = 0.5
"""Beyond this share of how the outputs vary, int8's noise drowns what the network tells apart."""
_MOST_CHANGED = 0.4
"""The share of best classes that may change, besides one: a near tie can always tip."""
_TIMING_SECONDS = 1.0


class Fidelity(NamedTuple):
    """How int8 follows float32 on so many `samples`.

    `error` is the worst output's root-mean-square error, as a share of how that output varies.
    `same_class` counts the samples whose best class stayed, for a classifier.
    """

    samples: int
    error: float
    same_class: int | None

    @property
    def keeps_the_function(self) -> bool:
        changed = 0 if self.same_class is None else self.samples - self.same_class
        return self.error <= _MOST_ERROR and changed <= 1 + _MOST_CHANGED * self.samples

    def __str__(self) -> str:
        inputs = f"{self.samples} calibration input{'s' * (self.samples > 1)}"
        size = f"{self.error:.1%} of" if self.error < 1 else "more than"
        error = f"the error is {size} how much the outputs vary"
        if self.same_class is None:
            return f"on {inputs}, {error}"
        share = self.same_class / self.samples
        return f"the same best class on {self.same_class} of {inputs} ({share:.0%}); {error}"


class Quantised(NamedTuple):
    """`seconds` are those of one batch, in int8 and in float32."""

    fidelity: Fidelity
    only_products: bool
    seconds: tuple[float, float]

    @property
    def speed(self) -> float:
        return self.seconds[1] / self.seconds[0]

    def lines(self) -> list[str]:
        int8, float32 = (f"{seconds * 1000:.3g} ms" for seconds in self.seconds)
        kept = "only convs and matrix products are int8: the other layers needed float32"
        return [
            *[kept] * self.only_products,
            f"agreement with float32: {self.fidelity}",
            f"speed on this CPU: {self.speed:.2f}× float32's, {int8} against {float32} a batch",
        ]


def quantise(source: Path, target: Path, samples: Sequence[np.ndarray], batch: int) -> Quantised:
    """Write `source` in int8, with ranges from `samples`, a batch for each input.

    Raises if no way of quantising keeps its function.
    """
    reference = _resting_session(source)
    wanted = _outputs(reference, samples, batch)
    blank = _outputs(reference, [np.zeros_like(x[:1]) for x in samples], batch)
    names = [port.name for port in reference.get_inputs()]
    for op_types in None, _PRODUCTS:
        feeds = (dict(zip(names, each, strict=True)) for each in in_batches(samples, batch))
        _run_quantiser(source, target, feeds, op_types)
        session = _resting_session(target)
        fidelity = _fidelity(_outputs(session, samples, batch), wanted, blank)
        if fidelity.keeps_the_function:
            seconds = _seconds(session, reference, next(in_batches(samples, batch)))
            return Quantised(fidelity, op_types is not None, seconds)
    raise ArchspecError(
        f"in int8 the network has lost its function, so nothing was written. Against float32: "
        f"{fidelity}.\nCalibrate on more pictures like those that it will see, or use float16."
    )


def _run_quantiser(
    source: Path, target: Path, feeds: Iterator[dict[str, np.ndarray]], op_types: list[str] | None
) -> None:
    from onnxruntime import quantization

    class Feeds(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    try:
        with _root_logger_quiet():
            quantization.quantize_static(
                source,
                target,
                Feeds(),
                op_types_to_quantize=op_types,
                per_channel=True,
                # x86 processors without VNNI saturate their sums on weights of a full 8 bits.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
            )
    except Exception as error:  # Its errors have no common base.
        raise ArchspecError(f"ONNX Runtime's quantiser failed: {error}") from None


@contextmanager
def _root_logger_quiet() -> Iterator[None]:
    """The quantiser gives its advice to the root logger, which would set that up to print."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _resting_session(path: Path) -> onnxruntime.InferenceSession:
    """One whose threads rest between runs, so that another can be timed beside it."""
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return open_session(path, settings)


def _outputs(
    session: onnxruntime.InferenceSession, samples: Sequence[np.ndarray], batch: int
) -> list[np.ndarray]:
    pieces = [run_session(session, each) for each in in_batches(samples, batch)]
    return [np.concatenate(output)[: len(samples[0])] for output in zip(*pieces, strict=True)]


def _fidelity(
    got: Sequence[np.ndarray], wanted: Sequence[np.ndarray], blank: Sequence[np.ndarray]
) -> Fidelity:
    count, same_class = len(wanted[0]), None
    if is_scores(wanted[0].shape[1:]) and wanted[0][0].size > 1:
        ours, theirs = (each[0].reshape(count, -1).argmax(1) for each in (got, wanted))
        same_class = int((ours == theirs).sum())
    return Fidelity(count, float(np.max(list(map(_error, got, wanted, blank)))), same_class)


def _error(got: np.ndarray, wanted: np.ndarray, blank: np.ndarray) -> float:
    """The error as a share of how an output varies with the input, since a dead network gets its
    biases right too. Samples that are much alike vary at least from a `blank` one."""
    varying = max(np.linalg.norm(wanted - wanted.mean(0)), np.linalg.norm(wanted - blank) / 2)
    return float(np.linalg.norm(got - wanted)) / max(float(varying), 1e-30)


def _seconds(
    int8: onnxruntime.InferenceSession,
    float32: onnxruntime.InferenceSession,
    inputs: Sequence[np.ndarray],
) -> tuple[float, float]:
    sessions = {"int8": int8, "float32": float32}
    jobs = {name: partial(run_session, session, inputs) for name, session in sessions.items()}
    times = take_turns(jobs, _TIMING_SECONDS)
    return median(times["int8"]), median(times["float32"])
