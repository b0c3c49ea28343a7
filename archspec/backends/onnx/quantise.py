"""An ONNX file in int8, through ONNX Runtime's quantiser, checked and timed against float32."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import onnx

from archspec.backends.onnx.fidelity import Fidelity, fidelity_of
from archspec.backends.onnx.float_tail import PRODUCTS, split_tail, unround_tail
from archspec.backends.onnx.runtime import in_batches, onnxruntime, open_session, run_session
from archspec.diagnostics.errors import ArchspecError
from archspec.support.timing import take_turns

_TIMING_SECONDS = 1.0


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
        lines = [
            f"agreement with float32: {self.fidelity}",
            f"speed on this CPU: {self.speed:.2f}× float32's, {int8} against {float32} a batch",
        ]
        if self.only_products:
            kept = "only convs and matrix products are int8: the other layers needed float32"
            lines.insert(0, kept)
        return lines


def quantise(source: Path, target: Path, samples: Sequence[np.ndarray], batch: int) -> Quantised:
    """Write `source` in int8, with ranges from `samples`, a batch for each input.

    Raises if no way of quantising keeps its function.
    """
    reference = _resting_session(source)
    wanted = _outputs(reference, samples, batch)
    blank = _outputs(reference, [np.zeros_like(x[:1]) for x in samples], batch)
    names = [port.name for port in reference.get_inputs()]
    for op_types in None, PRODUCTS:
        feeds = (dict(zip(names, each, strict=True)) for each in in_batches(samples, batch))
        _run_quantiser(source, target, feeds, op_types)
        session = _resting_session(target)
        fidelity = fidelity_of(_outputs(session, samples, batch), wanted, blank)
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
    """Quantise the nodes of these types, or of all types, up to the model's tail."""
    from onnxruntime import quantization

    graph = onnx.load(source).graph
    last_products, tail = split_tail(graph)
    chosen = {node.name for node in graph.node if op_types is None or node.op_type in op_types}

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
                nodes_to_exclude=sorted(tail),
                per_channel=True,
                # x86 processors without VNNI saturate their sums on weights of a full 8 bits.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
            )
    except Exception as error:  # Its errors have no common base.
        raise ArchspecError(f"ONNX Runtime's quantiser failed: {error}") from None
    model = onnx.load(target)
    unround_tail(model.graph, tail, integer_nodes=chosen - last_products - tail)
    onnx.save(model, target)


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


def _seconds(
    int8: onnxruntime.InferenceSession,
    float32: onnxruntime.InferenceSession,
    inputs: Sequence[np.ndarray],
) -> tuple[float, float]:
    sessions = {"int8": int8, "float32": float32}
    jobs = {name: partial(run_session, session, inputs) for name, session in sessions.items()}
    times = take_turns(jobs, _TIMING_SECONDS)
    return median(times["int8"]), median(times["float32"])
