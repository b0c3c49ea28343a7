"""Running models in ONNX Runtime beside a reference."""

from collections.abc import Sequence
from functools import partial
from statistics import median

import numpy as np
from onnx import ModelProto

from archspec.backends.onnx.quantising.fidelity import Fidelity, fidelity_of
from archspec.backends.onnx.runtime import in_batches, onnxruntime, open_session, run_session
from archspec.support.timing import take_turns

_TIMING_SECONDS = 1.0
_SHOWING_VARIATION = 16
"""How many samples show how much the outputs vary."""


class Judge:
    """Compares models with a serialised `reference` on some samples, a batch for each input.

    Where those are few, `others` help to show how much the outputs vary.
    """

    def __init__(
        self, reference: bytes, samples: Sequence[np.ndarray], others: Sequence[np.ndarray]
    ) -> None:
        self._reference, self._samples = _resting_session(reference), samples
        fixed = self._reference.get_inputs()[0].shape[0]
        self._batch = fixed if isinstance(fixed, int) else 1
        lacking = max(0, _SHOWING_VARIATION - len(samples[0]))
        enough = [np.concatenate([x, y[:lacking]]) for x, y in zip(samples, others, strict=True)]
        self._wanted = self._outputs(self._reference, enough)

    def fidelity(self, model: ModelProto) -> Fidelity:
        got = self._outputs(_resting_session(model.SerializeToString()), self._samples)
        return fidelity_of(got, self._wanted)

    def seconds(self, model: ModelProto) -> tuple[float, float]:
        """The times of one batch, for a model and for the reference."""
        inputs = next(in_batches(self._samples, self._batch))
        sessions = {"model": _resting_session(model.SerializeToString()), "ref": self._reference}
        jobs = {name: partial(run_session, session, inputs) for name, session in sessions.items()}
        times = take_turns(jobs, _TIMING_SECONDS)
        return median(times["model"]), median(times["ref"])

    def _outputs(
        self, session: onnxruntime.InferenceSession, samples: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        pieces = [run_session(session, each) for each in in_batches(samples, self._batch)]
        count = len(samples[0])
        return [np.concatenate(output)[:count] for output in zip(*pieces, strict=True)]


def _resting_session(model: bytes) -> onnxruntime.InferenceSession:
    """One whose threads rest between runs, so that another can be timed beside it."""
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return open_session(model, settings)
