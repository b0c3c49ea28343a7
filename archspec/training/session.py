"""One run of training, from the folders to the saved model."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from hashlib import sha256
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from archspec.analysis.memory import _available as available_memory
from archspec.analysis.memory import require_memory, weight_bytes
from archspec.backends.pytorch.build import build_module
from archspec.deploy.ports import NO_PREPROCESS, ports_of, preprocess_for
from archspec.deploy.samples import skipped_note
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.preprocess import Preprocess, Processing
from archspec.network import Network
from archspec.support.files import claim, refuse_inputs, replacing
from archspec.training.classifier import for_classes, with_fresh_head
from archspec.training.folders import ClassFolders, Example, hold_out, read_folders
from archspec.training.loop import Diverged, Trainer, batches_of
from archspec.training.pictures import Pictures
from archspec.training.progress import Epoch, Progress, Settings, is_checkpoint
from archspec.training.summary import are_our_curves, closing_lines, draw_curves, epoch_line
from archspec.weights.checkpoints import from_mapping
from archspec.weights.record import read_record
from archspec.weights.saving import save_model
from archspec.weights.tensors import Tensors

T = TypeVar("T")

EPOCHS = 15
BATCH = 32
RATE, FINE_TUNING_RATE = 2e-3, 2e-4
_LEAST_STEPS_AN_EPOCH, _SMALLEST_SHARE = 8, 4
_MEMORY_SHARE_FOR_PICTURES = 0.3
_COPIES_OF_THE_WEIGHTS = 4
"""Themselves, their gradients, and AdamW's two averages."""


class Request(NamedTuple):
    """What the user asked for. A setting that is None takes its default, or the resumed run's."""

    network: Network
    data: Path
    output: Path
    weights: Any = None
    partial: bool = False
    epochs: int | None = None
    batch: int | None = None
    rate: float | None = None
    seed: int | None = None
    resume: bool = False
    force: bool = False

    @property
    def checkpoint(self) -> Path:
        return self.output.with_suffix(".resume")

    @property
    def curves(self) -> Path:
        return self.output.with_suffix(".curves.png")

    def settings(self, defaults: Settings) -> Settings:
        given = {name: getattr(self, name) for name in Settings._fields}
        return defaults._replace(**{k: value for k, value in given.items() if value is not None})


class Display(Protocol):
    """Where a run tells how it goes."""

    def say(self, line: str) -> None: ...

    def warn(self, line: str) -> None: ...

    def bar(self, title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        """A progress bar for as long as the block lasts, and the function that advances it."""


class Session:
    """Every process makes one and runs it. Only the first reads and writes the run's files."""

    def __init__(self, request: Request, accelerator: Accelerator, display: Display) -> None:
        self._request, self._accelerator, self._display = request, accelerator, display
        folders = read_folders(request.data)
        self._network = for_classes(request.network, folders.labels)
        resumed = self._on_first(self._checkpoint) if request.resume else None
        self._given: Tensors = {}
        if resumed:
            self._processing = resumed.record.processing
        else:
            stated = self._load_weights()
            self._processing = Processing(stated or Preprocess(), folders.labels)
            self._on_first(self._claim_files)
        self._read_pictures(folders, resumed.settings.seed if resumed else request.seed or 0)
        self._progress = self._resume(resumed, folders) if resumed else self._begin()

    def run(self) -> None:
        graph, progress = self._network.graph, self._progress
        require_memory(graph, _COPIES_OF_THE_WEIGHTS * weight_bytes(graph), "training")
        torch.manual_seed(progress.settings.seed)
        module = build_module(graph, self._given)
        trainer = Trainer(
            self._accelerator, graph, module, self._pictures, self._preprocess, progress
        )
        self._introduce()
        try:
            while len(progress.history) < progress.settings.epochs:
                self._epoch(trainer)
        except Diverged as divergence:
            raise ArchspecError(self._advice(divergence)) from None
        for line in closing_lines(progress):
            self._display.say(line)
        self._on_first(lambda: draw_curves(progress.history, progress.best, self._request.curves))

    def _epoch(self, trainer: Trainer) -> None:
        progress, start = self._progress, perf_counter()
        done, processes = len(progress.history), self._accelerator.num_processes
        steps = len(batches_of(len(self._training), progress.settings, done, processes))
        with self._display.bar(f"epoch {done + 1}/{progress.settings.epochs}", steps) as advance:
            loss = trainer.train(self._training, done, advance)
            held_out_loss, confusion = trainer.evaluate(self._held_out)
        right = sum(count for (true, predicted), count in confusion.items() if true == predicted)
        progress.history.append(Epoch(loss, held_out_loss, right / confusion.total()))
        progress.model = dict(trainer.module.state_dict())
        progress.optimizer = trainer.optimizer.state_dict()
        if progress.last_is_best:
            progress.confusion = dict(confusion)
        # In this order, a kill between the two loses nothing: resuming saves the model again.
        self._on_first(lambda: progress.save(self._request.checkpoint))
        self._on_first(lambda: self._save_if_best(progress))
        self._display.say(epoch_line(progress, perf_counter() - start))

    def _save_if_best(self, progress: Progress) -> None:
        if progress.last_is_best:
            tensors = from_mapping(progress.model, "the trained module")
            with replacing(self._request.output) as (draft,):
                save_model(draft, progress.record, self._network.graph, tensors)

    # Getting ready

    def _load_weights(self) -> Preprocess | None:
        """Take the weights to start from, if any, and give the preprocessing that is stated."""
        request = self._request
        self._network, self._given, report = with_fresh_head(
            self._network, request.weights, request.partial
        )
        stated = self._network.processing.preprocess
        if not report.is_whole:
            self._display.say(str(report))
        if self._given and not stated:
            self._display.warn(NO_PREPROCESS)
        return stated

    def _claim_files(self) -> None:
        request = self._request
        for path in request.output, request.checkpoint, request.curves:
            refuse_inputs(path, self._network.files)
        if request.output.exists() and request.checkpoint.exists() and not request.force:
            raise ArchspecError(
                f"`{request.output}` already exists; go on training it with --resume, "
                "name another file, or replace it with --force"
            )
        claim(request.output, [], request.force)
        claim(request.checkpoint, [], request.force, is_checkpoint)  # Its model is gone.
        claim(request.curves, [], request.force, are_our_curves)
        with replacing(request.output):
            pass  # A folder that can't be written shows now, and not after the first epoch.

    def _read_pictures(self, folders: ClassFolders, seed: int) -> None:
        inputs, outputs = ports_of(self._network.graph)
        preprocess = preprocess_for(self._processing.preprocess, inputs, outputs)
        assert preprocess and inputs[0].channels
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        budget = int(available_memory() * _MEMORY_SHARE_FOR_PICTURES / neighbours)
        self._preprocess, self._pictures = (
            preprocess,
            Pictures(inputs[0].channels, preprocess, budget),
        )
        total = len(folders.training) + len(folders.held_out or ())
        with self._display.bar("reading pictures", total) as advance:
            training = self._pictures.readable(folders.training, advance)
            held_out = self._pictures.readable(folders.held_out or (), advance)
        if skipped := [*self._pictures.unreadable, *folders.strays]:
            self._display.warn(skipped_note(skipped))
        if empty := set(range(len(folders.labels))) - {example.label for example in training}:
            raise ArchspecError(
                f"no picture of the class `{folders.labels[min(empty)]}` can be read"
            )
        if folders.held_out is None:
            training, held_out = hold_out(training, seed)
        if not held_out:
            raise ArchspecError(
                f"`{self._request.data}` has no pictures to hold out; give each class at least two"
            )
        self._training, self._held_out = training, held_out

    def _begin(self) -> Progress:
        least = _SMALLEST_SHARE * self._accelerator.num_processes
        batch = max(min(BATCH, len(self._training) // _LEAST_STEPS_AN_EPOCH), least)
        defaults = Settings(EPOCHS, batch, FINE_TUNING_RATE if self._given else RATE, 0)
        assert self._network.record
        record = self._network.record._replace(processing=self._processing)
        return Progress(record, self._request.settings(defaults), self._digest(), list(self._given))

    # Going on

    def _checkpoint(self) -> Progress | None:
        """None where a run was stopped before it had saved anything, so that it starts afresh."""
        request = self._request
        if request.checkpoint.exists():
            return Progress.load(request.checkpoint)
        if request.output.exists():
            raise ArchspecError(
                f"there is no `{request.checkpoint}` to go on from; to fine-tune "
                f"`{request.output}`, give it as --weights and name another file"
            )
        self._display.warn(f"there is no `{request.checkpoint}` yet, so this starts at epoch 1")
        return None

    def _resume(self, progress: Progress, folders: ClassFolders) -> Progress:
        settings, record = self._request.settings(progress.settings), self._network.record
        differences = {
            "other classes": folders.labels != progress.record.processing.labels,
            "other pictures": self._digest() != progress.data,
            "another spec": not (record and record.has_same_spec(progress.record)),
            f"the seed {progress.settings.seed}": settings.seed != progress.settings.seed,
        }
        if what := next((what for what, differs in differences.items() if differs), None):
            raise ArchspecError(
                f"`{self._request.checkpoint}` is from a run with {what}, so it can't go on; "
                "name another file, or start afresh with --force in place of --resume"
            )
        progress.settings = settings
        self._on_first(lambda: self._restore_output(progress))
        return progress

    def _restore_output(self, progress: Progress) -> None:
        """See to it that the output holds this run's best epoch, and no other model is lost."""
        output = self._request.output

        def is_this_runs(path: Path) -> bool:
            record = read_record(path)
            return record is not None and record.to_json() == progress.record.to_json()

        claim(output, [], self._request.force, is_this_runs)
        self._save_if_best(progress)
        if not (output.exists() and is_this_runs(output)):
            raise ArchspecError(
                f"`{output}` no longer holds this run's best epoch, {progress.best}; "
                "put that file back, or start afresh with --force in place of --resume"
            )

    def _digest(self) -> str:
        def names(examples: Sequence[Example]) -> list[str]:
            return [path.relative_to(self._request.data).as_posix() for path, _ in examples]

        return sha256(ascii([names(self._training), names(self._held_out)]).encode()).hexdigest()

    # Telling

    def _introduce(self) -> None:
        progress, accelerator = self._progress, self._accelerator
        settings, done = progress.settings, len(progress.history)
        verb = "fine-tuning" if progress.pretrained else "training"
        where = [accelerator.device.type]
        where += [accelerator.mixed_precision] * (accelerator.mixed_precision != "no")
        where += [f"{accelerator.num_processes} processes"] * (accelerator.num_processes > 1)
        self._display.say(
            f"{verb} {self._network.name} on {len(self._training):,} pictures of "
            f"{len(self._processing.labels):,} classes, with {len(self._held_out):,} held out "
            f"(batch {settings.batch}, rate {settings.rate:g}, {', '.join(where)})"
        )
        if done >= settings.epochs:
            self._display.say(f"epoch {done} is done already; for more, raise --epochs")
        elif done:
            self._display.say(f"going on after epoch {done}")

    def _advice(self, divergence: Diverged) -> str:
        progress = self._progress
        kept = f" `{self._request.output}` keeps epoch {progress.best}." if progress.history else ""
        return (
            f"{divergence} in epoch {len(progress.history) + 1}.{kept}\n"
            f"Try a lower learning rate, such as --rate {progress.settings.rate / 10:g}, or add "
            "`norm: batchnorm` to the convs. A `log`, `sqrt` or division may also meet a bad value."
        )

    def _on_first(self, job: Callable[[], T]) -> T:
        """Run a job in the first process, and give its result or its error to all."""
        outcome: list[Any] = [None]
        if self._accelerator.is_main_process:
            try:
                outcome = [job()]
            except ArchspecError as error:
                outcome = [error]
        (result,) = broadcast_object_list(outcome)
        if isinstance(result, ArchspecError):
            raise result
        return result  # type: ignore[no-any-return]
