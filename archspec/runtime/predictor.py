"""A model in ONNX Runtime, with what it takes to read its inputs and to name its outputs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from archspec.backends.onnx.export import write_model
from archspec.backends.onnx.model import OnnxOptions, for_inference
from archspec.backends.onnx.runtime import open_session, run_session
from archspec.data.ports import Port, is_scores, ports_of, ports_of_onnx, preprocess_for
from archspec.data.samples import Sample, SampleReader
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.preprocess import Processing
from archspec.models.opening import LoadedModel
from archspec.ops.shapes import Shape
from archspec.support.files import scratch_folder
from archspec.weights.origin import TRAINING_KEY
from archspec.weights.tensors import untrained

_GIVE_PROBABILITIES = {"Softmax", "Sigmoid"}
_KEEP_PROBABILITIES = {
    *("Identity", "Cast", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("QuantizeLinear", "DequantizeLinear"),
    *("GlobalAveragePool", "AveragePool"),
}


class Guess(NamedTuple):
    label: str
    probability: float


class Answer(NamedTuple):
    """What is shown of one sample's outputs: the best classes, or else the one number that it
    gave, or else only the shapes."""

    top: Sequence[Guess]
    value: float | None
    shapes: Mapping[str, Shape]

    def to_json(self) -> dict[str, object]:
        if self.top:
            return {"top": [guess._asdict() for guess in self.top]}
        return {"outputs": self.shapes} if self.value is None else {"value": self.value}


class Predictor:
    """An ONNX file, ready to run. `structure` is its model, with or without the weights."""

    def __init__(
        self,
        path: Path,
        structure: onnx.ModelProto,
        ports: tuple[Sequence[Port], Sequence[Port]],
        processing: Processing,
        training: str,
    ) -> None:
        self.inputs, self.outputs = ports
        self._labels = processing.labels
        preprocess = preprocess_for(processing.preprocess, *ports)
        is_stated = bool(processing.preprocess) or self.inputs[0].dtype == np.uint8
        self.reader = SampleReader(self.inputs, preprocess, is_stated)
        self.gives_probabilities = _last_operation(structure.graph) in _GIVE_PROBABILITIES
        self.training = training
        self._session = open_session(path)

    @staticmethod
    def of_file(path: Path) -> "Predictor":
        """Any ONNX file whose inputs and outputs are tensors with the batch first."""
        try:
            model = onnx.load(path, "protobuf", load_external_data=False)
        except DecodeError:
            raise ArchspecError(f"`{path}` isn't a whole ONNX file") from None
        inputs, outputs = ports_of_onnx(model.graph)
        if not (inputs and outputs):
            raise ArchspecError(f"`{path}` holds no network with an input and an output")
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        processing, training = Processing.from_metadata(metadata), metadata.get(TRAINING_KEY)
        return Predictor(path, model, (inputs, outputs), processing, training or "trained")

    @staticmethod
    def of_model(model: LoadedModel) -> "Predictor":
        """Weights that the model lacks are drawn at random."""
        graph, processing = model.network.graph, model.network.processing
        tensors = untrained(graph, 0) | dict(model.tensors)
        exported, fused = for_inference(graph, tensors, OnnxOptions())
        with scratch_folder() as folder:
            write_model(exported, fused, path := folder / "model.onnx")
            return Predictor(path, exported.structure, ports_of(graph), processing, model.training)

    def run_file(self, path: Path) -> tuple[Sample, list[np.ndarray]]:
        """What a file holds, and the outputs for it."""
        sample = self.reader.read(path)
        try:
            outputs = run_session(self._session, sample.inputs)
        except ArchspecError as error:
            raise ArchspecError(f"`{path}`: {error}") from None
        if any(y.dtype.kind == "f" and (np.isnan(y) | np.isposinf(y)).any() for y in outputs):
            raise ArchspecError(f"the model gives NaN or infinity for `{path}`")
        return sample, outputs

    def answers(self, outputs: Sequence[np.ndarray], batch: int, top: int) -> Iterator[Answer]:
        """One for each sample of a batch."""
        shapes = {port.name: y.shape[1:] for port, y in zip(self.outputs, outputs, strict=True)}
        first = outputs[0]
        if not (first.size and first.shape[:1] == (batch,) and is_scores(first.shape[1:])):
            yield from [Answer((), None, shapes)] * batch
            return
        for scores in first.reshape(batch, -1).astype(np.float64):
            if len(scores) == 1 and not self.gives_probabilities:
                yield Answer((), float(scores[0]), shapes)
            else:
                yield Answer(self._best(scores, top), None, shapes)

    def _best(self, scores: np.ndarray, count: int) -> list[Guess]:
        if not self.gives_probabilities:
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        labels = self._labels if len(self._labels) == len(scores) else range(len(scores))
        order = np.argsort(-scores, kind="stable")[:count]
        return [Guess(str(labels[index]), float(scores[index])) for index in order]


def _last_operation(graph: onnx.GraphProto) -> str | None:
    """The type of the first output's last node that does more than move or average values."""
    makers = {value: node for node in graph.node for value in node.output}
    node = makers.pop(graph.output[0].name, None)
    while node and node.op_type in _KEEP_PROBABILITIES:
        node = makers.pop(node.input[0], None)
    return node.op_type if node else None
