"""Running an ONNX model, as the reference that its spec is compared with."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import ModelProto, ValueInfoProto, helper
from onnx.reference import ReferenceEvaluator
from torch import Tensor

from archspec.backends.onnx.runtime import onnxruntime
from archspec.diagnostics.errors import ArchspecError
from archspec.importers.results import brief


class Runtime:
    """ONNX Runtime on one model, or ONNX's reference implementation where that can't load it.

    A model with a fixed `batch` gets the samples in batches of that size. `batch_axes` names the
    values whose batch isn't first, with the axis that it is; they are given with the batch first.
    """

    def __init__(self, model: ModelProto, path: Path, inputs: Sequence[str], batch: int) -> None:
        self.is_fallback = False
        self.batch_axes: dict[str, int] = {}
        self._model = model
        self._path = path
        self._batch = batch
        kinds = {port.name: port.type.tensor_type.elem_type for port in model.graph.input}
        self._dtypes = {name: helper.tensor_dtype_to_np_dtype(kinds[name]) for name in inputs}
        self._sessions: dict[tuple[str, ...], Any] = {}

    @property
    def title(self) -> str:
        return "ONNX's reference implementation" if self.is_fallback else "ONNX Runtime"

    def run(self, inputs: Sequence[Tensor], names: Sequence[str] = ()) -> list[Tensor]:
        """The values of these names, by default the outputs."""
        if any(x.dtype == torch.float64 for x in inputs):
            raise ArchspecError("an ONNX file runs only in its own precision")
        names = tuple(names or [port.name for port in self._model.graph.output])
        if names not in self._sessions:
            self._sessions = {names: self._session(names)}  # Each holds a copy of the weights.
        count = len(inputs[0])
        size = self._batch or count
        batches = torch.arange(-(-count // size) * size).remainder(count).view(-1, size)
        try:
            with np.errstate(all="ignore"):
                results = [
                    self._sessions[names].run([*names], self._feed(inputs, x)) for x in batches
                ]
            arrays = []
            for name, parts in zip(names, zip(*results, strict=True), strict=True):
                axis = self.batch_axes.get(name, 0)
                arrays.append(np.moveaxis(np.concatenate(parts, axis), axis, 0)[:count])
        except Exception as error:
            raise ArchspecError(
                f"{self.title} can't run `{self._path}`: {_reason(error)}"
            ) from None
        return [torch.from_numpy(x.astype("f") if x.dtype == bool else x) for x in arrays]

    def _feed(self, inputs: Sequence[Tensor], samples: Tensor) -> Mapping[str, np.ndarray]:
        pairs = zip(self._dtypes.items(), inputs, strict=True)
        return {name: x[samples].numpy().astype(dtype) for (name, dtype), x in pairs}

    def _session(self, names: Sequence[str]) -> Any:
        """A session that gives these values, which are among the outputs while it is made."""
        outputs = self._model.graph.output
        own, count = {port.name for port in outputs}, len(outputs)
        outputs.extend(ValueInfoProto(name=name) for name in names if name not in own)
        try:
            return _onnx_runtime(self._model, self._path.parent)
        except Exception as error:
            try:
                evaluator = _reference(self._model, self._path.parent)
            except Exception:
                reason = _reason(error)
                raise ArchspecError(f"ONNX Runtime can't load `{self._path}`: {reason}") from None
            self.is_fallback = True
            return evaluator
        finally:
            del outputs[count:]


def _onnx_runtime(model: ModelProto, folder: Path) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    folder_key = "session.model_external_initializers_file_folder_path"
    settings.add_session_config_entry(folder_key, str(folder.absolute()))
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(
        model.SerializeToString(), settings, providers, enable_fallback=0
    )


def _reference(model: ModelProto, folder: Path) -> ReferenceEvaluator:
    whole = ModelProto()
    whole.CopyFrom(model)
    onnx.load_external_data_for_model(whole, str(folder))
    return ReferenceEvaluator(whole)


def _reason(error: Exception) -> str:
    """An error's message, without ONNX Runtime's codes and the place in its own source."""
    text = str(error).rpartition("Status Message: ")[2]
    text = re.sub(r"\S+\.(cc|h):\d+ .*?(was false\.|\)) +(?=[A-Z])", "", text.split(" : ", 3)[-1])
    return brief(Exception(text))
