"""A trained model whose outputs the network in training imitates (distillation)."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from archspec.analysis.coverage import Coverage, coverage_of
from archspec.backends.pytorch.build import build_module
from archspec.data.pictures import scale_and_shift
from archspec.data.splits import SplitRecord
from archspec.data.table_examples import quoted
from archspec.diagnostics.errors import ArchspecError
from archspec.models.opening import open_model
from archspec.runtime.backends import graph_backend
from archspec.runtime.predictor import Predictor
from archspec.training.heads import trainable
from archspec.training.tasks.base import Objective, binary_logits, class_logits, resized


class Teacher:
    """Any model with weights. It sees each batch at its own size, and prepared in its own way."""

    def __init__(self, model: Any) -> None:
        self._model = loaded = open_model(model)
        self.name, self.files = loaded.network.name, loaded.network.files
        if loaded.training != "trained":
            raise ArchspecError(f"the teacher `{self.name}` is {loaded.training}")
        self.split = SplitRecord.of_training(loaded.report.training)

    def join(self, objective: Objective, device: torch.device) -> None:
        """Get ready to teach for this objective. Raises if the teacher doesn't suit it."""
        network, task, student = self._model.network, objective.task, objective.setting.predictor
        if network.task not in (None, task.name):
            raise self._misfit(f"is for `{network.task}`, not `{task.name}`")
        graph, (self._head, *_) = trainable(network.graph, of_classes=objective.of_classes)
        own = Predictor(graph_backend(network.graph, list, None), network.processing)
        source, ours, result = own.reader.ports[0], student.reader.ports[0], own.outputs[0]
        takes_alike = source.channels == ours.channels and len(source.shape) == len(ours.shape)
        if len(graph.inputs) > 1 or not takes_alike:
            raise self._misfit(f"takes {source}, and the network {ours}")
        if task.gives_maps == result.is_vector or not task.takes_outputs(result.outputs_a_position):
            raise self._misfit(f"gives {result}, and the network {student.outputs[0]}")
        setting, own_sizes = objective.setting, graph.inputs[0].shape[1:]
        self._sizes = setting.sizes if student.keeps_own_size else own_sizes
        if task.gives_maps:
            coverage = coverage_of(network.graph, network.graph.eval_outputs[0].node)
            if _shares(coverage, own_sizes) != _shares(setting.coverage, setting.sizes):
                raise self._misfit("has a map that covers another part of the picture")
        self._order = self._order_of(network.processing.labels, task.labels)
        self._objective, self._source, self._predictor = objective, source, own
        self._module = build_module(graph, self._model.tensors).to(device).eval()

    def _order_of(self, own: tuple[str, ...], wanted: tuple[str, ...]) -> list[int] | None:
        if not own or own == wanted or len(own) != len(wanted):
            return None
        if set(own) != set(wanted):
            raise self._misfit(f"has the labels {quoted(own)}, and the data {quoted(wanted)}")
        return [own.index(label) for label in wanted]

    def _misfit(self, reason: str) -> ArchspecError:
        return ArchspecError(f"the teacher `{self.name}` {reason}")

    @torch.no_grad()
    def __call__(self, values: Tensor) -> Tensor:
        """Its logits, numbers or pictures for a batch of levels or signals, channels first."""
        objective, preprocess = self._objective, self._predictor.reader.preprocess
        holds_pictures = objective.setting.dataset.holds_pictures
        x = resized(values, self._sizes)
        if holds_pictures and preprocess:
            x = _scaled(x, *scale_and_shift(preprocess))
        x = x.movedim(1, -1) if self._source.channels_last else x
        output = self._head.output_in(self._module(x))
        if not objective.task.gives_maps:
            output = output.reshape(len(x), -1)
        if objective.task.name == "multilabel":
            output = binary_logits(output, self._head)
        elif objective.of_classes:
            output = class_logits(output, self._head)
        elif objective.task.gives_maps and holds_pictures:
            output = _scaled(output, *self._predictor.to_picture)
        return output if self._order is None else output[:, self._order]


def _shares(coverage: Coverage, sizes: Sequence[int]) -> list[Fraction]:
    """How much of each axis of an input a map covers."""
    return [stretch.length / size for stretch, size in zip(coverage, sizes, strict=True)]


def _scaled(maps: Tensor, scale: Any, shift: Any) -> Tensor:
    factor, offset = (maps.new_tensor(each).view(-1, 1, 1) for each in (scale, shift))
    return maps * factor + offset
