"""One run of training, from the folders to the saved model."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar, cast

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from archspec.analysis.memory import require_memory, weight_bytes
from archspec.backends.pytorch.build import build_module
from archspec.data.ports import NO_PREPROCESS
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.preprocess import Preprocess, Processing
from archspec.models.matching.report import listed
from archspec.training import saving
from archspec.training.classifier import for_classes, with_fresh_head
from archspec.training.dataset import Dataset, read_dataset
from archspec.training.folders import read_folders
from archspec.training.loop import Diverged, Trainer, steps_an_epoch
from archspec.training.progress import Epoch, Progress
from archspec.training.request import Display, TrainingRequest
from archspec.training.settings import RATE, default_settings, has_batch_norms
from archspec.training.summary import closing_lines, draw_curves, epoch_line
from archspec.weights.tensors import Tensors

T = TypeVar("T")

_COPIES_OF_THE_WEIGHTS = 4
"""Themselves, their gradients, and AdamW's two averages."""


class TrainingRun:
    """Every process makes one and runs it. Only the first reads and writes the run's files."""

    def __init__(
        self, request: TrainingRequest, accelerator: Accelerator, display: Display
    ) -> None:
        self._request, self._accelerator, self._display = request, accelerator, display
        self._folders = read_folders(request.data, request.network.processing.labels)
        self._network = for_classes(request.network, self._folders.labels)
        self._graph = self._network.graph

    def run(self) -> None:
        request, graph = self._request, self._graph
        require_memory(graph, _COPIES_OF_THE_WEIGHTS * weight_bytes(graph), "training")
        earlier = self._on_first(saving.load_checkpoint, request) if request.resume else None
        progress, dataset, tensors = self._resume(earlier) if earlier else self._begin()
        torch.manual_seed(progress.settings.seed)
        module = build_module(graph, tensors)
        trainer = Trainer(self._accelerator, graph, module, dataset.pictures, progress)
        self._introduce(progress, dataset)
        try:
            while len(progress.history) < progress.settings.epochs:
                self._epoch(trainer, progress, dataset)
        except Diverged as divergence:
            kept = f" `{request.output}` keeps epoch {progress.best}." if progress.history else ""
            raise ArchspecError(
                f"{divergence} in epoch {len(progress.history) + 1}.{kept}\n"
                f"{self._remedies(progress)} A `log`, a `sqrt` or a division may also have met a "
                "value that it can't take."
            ) from None
        for line in closing_lines(progress):
            self._display.say(line)
        if len({predicted for _, predicted in progress.confusion}) == 1:
            self._display.warn(f"it takes every picture for one class. {self._remedies(progress)}")
        self._on_first(draw_curves, progress.history, progress.best, request.curves)

    def _begin(self) -> tuple[Progress, Dataset, Tensors]:
        request = self._request
        network, tensors, report = with_fresh_head(self._network, request.weights, request.partial)
        stated = network.processing.preprocess
        self._on_first(saving.claim_files, request, network.files)
        if request.resume:
            self._display.warn(f"there is no `{request.checkpoint}` yet, so this starts at epoch 1")
        if not report.is_whole:
            self._display.say(str(report))
        if tensors and not stated:
            self._display.warn(NO_PREPROCESS)
        dataset = read_dataset(self._folders, self._graph, stated, request.seed or 0, self._display)
        processes = self._accelerator.num_processes
        defaults = default_settings(self._graph, len(dataset.training), processes, bool(tensors))
        assert network.record
        processing = Processing(stated or Preprocess(), self._folders.labels, "classify")
        record = network.record._replace(processing=processing)
        progress = Progress(record, request.settings(defaults), dataset.digest, list(tensors))
        return progress, dataset, tensors

    def _resume(self, progress: Progress) -> tuple[Progress, Dataset, Tensors]:
        request, record, seed = self._request, self._network.record, progress.settings.seed

        def require(same: object, otherwise: str) -> None:
            if not same:
                raise ArchspecError(
                    f"`{request.checkpoint}` is from a run with {otherwise}, so it can't go on; "
                    f"name another file, or {saving.START_AFRESH}"
                )

        preprocess, labels, _ = progress.record.processing
        require(self._folders.labels == labels, "other classes")
        require(record and record.has_same_spec(progress.record), "another spec")
        require(request.seed in (None, seed), f"the seed {seed}")
        dataset = read_dataset(self._folders, self._graph, preprocess, seed, self._display)
        require(dataset.digest == progress.data, "other pictures")
        progress.settings = request.settings(progress.settings)
        self._on_first(saving.restore_model, request, self._graph, progress)
        return progress, dataset, {}

    def _epoch(self, trainer: Trainer, progress: Progress, dataset: Dataset) -> None:
        start, done, settings = perf_counter(), len(progress.history), progress.settings
        steps = steps_an_epoch(
            len(dataset.training), settings.batch, self._accelerator.num_processes
        )
        with self._display.bar(f"epoch {done + 1}/{settings.epochs}", steps) as advance:
            loss = trainer.train(dataset.training, done, advance)
            held_out_loss, confusion = trainer.evaluate(dataset.held_out)
        right = sum(count for (true, predicted), count in confusion.items() if true == predicted)
        progress.history.append(Epoch(loss, held_out_loss, right / confusion.total()))
        progress.model = dict(trainer.module.state_dict())
        progress.optimizer = trainer.optimizer.state_dict()
        if progress.last_is_best:
            progress.confusion = dict(confusion)
        self._on_first(saving.save_epoch, self._request, self._graph, progress)
        self._display.say(epoch_line(progress, perf_counter() - start))

    def _introduce(self, progress: Progress, dataset: Dataset) -> None:
        accelerator, settings, done = self._accelerator, progress.settings, len(progress.history)
        where = [accelerator.device.type]
        where += [accelerator.mixed_precision] * (accelerator.mixed_precision != "no")
        where += [f"{accelerator.num_processes} processes"] * (accelerator.num_processes > 1)
        self._display.say(
            f"{'fine-tuning' if progress.pretrained else 'training'} {self._graph.name} on "
            f"{len(dataset.training):,} pictures of {len(self._folders.labels):,} classes, with "
            f"{len(dataset.held_out):,} held out "
            f"(batch {settings.batch}, rate {settings.rate:g}, {', '.join(where)})"
        )
        self._display.say(listed("classes", self._folders.labels))
        if done >= settings.epochs:
            self._display.say(f"epoch {done} is done already; for more, raise --epochs")
        elif done:
            self._display.say(f"going on after epoch {done}")

    def _remedies(self, progress: Progress) -> str:
        lower = min(progress.settings.rate / 10, RATE)
        norms = "" if has_batch_norms(self._graph) else ", or add `norm: batchnorm` to the convs"
        return f"Try a lower learning rate, such as --rate {lower:g}{norms}."

    def _on_first(self, job: Callable[..., T], *arguments: Any) -> T:
        """Run a job in the first process, and give its result or its error to all."""
        outcome: object = None
        if self._accelerator.is_main_process:
            try:
                outcome = job(*arguments)
            except ArchspecError as error:
                outcome = error
        (outcome,) = broadcast_object_list([outcome])
        if isinstance(outcome, ArchspecError):
            raise outcome
        return cast(T, outcome)
