"""What a run has come to, and the checkpoint from which it can go on."""

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import torch

from archspec.diagnostics.errors import ArchspecError
from archspec.support.files import replacing
from archspec.training.optimizer import State
from archspec.training.recipe import Recipe
from archspec.weights.record import Record

_FORMAT_VERSION = 2


class Epoch(NamedTuple):
    """The mean loss in training; then the held-out samples' metrics and their mean error."""

    loss: float
    metrics: dict[str, float]
    error: float


@dataclass
class Progress:
    """Everything that the next epoch depends on.

    `spec` is the network as it was asked for, and `record` as it is saved. `data` is the data set's
    digest, and `pretrained` the keys that started from given weights. `best` is the number, from 1,
    of the epoch that is saved, and `outcomes` are its held-out samples'. `model`, `optimizer` and
    float16's loss `scaler` are their states after the last epoch.
    """

    spec: Record
    record: Record
    recipe: Recipe
    data: str
    pretrained: list[str]
    teacher: str | None = None
    history: list[Epoch] = field(default_factory=list)
    best: int = 0
    outcomes: np.ndarray = field(default_factory=lambda: np.zeros(0))
    model: Mapping[str, torch.Tensor] = field(default_factory=dict)
    optimizer: State = field(default_factory=dict)
    scaler: dict[str, Any] = field(default_factory=dict)
    version: int = _FORMAT_VERSION

    def add(self, epoch: Epoch, main_metric: str) -> bool:
        """Note an epoch, and tell whether it is the best so far. The lower error breaks a tie."""

        def rank(epoch: Epoch) -> tuple[float, float]:
            value = epoch.metrics.get(main_metric, math.nan)
            return -math.inf if math.isnan(value) else value, -epoch.error

        self.history.append(epoch)
        if not self.best or rank(epoch) >= rank(self.history[self.best - 1]):
            self.best = len(self.history)
        return self.last_is_best

    @property
    def last_is_best(self) -> bool:
        return self.best == len(self.history)

    def save(self, path: Path) -> None:
        plain = {
            "version": _FORMAT_VERSION,
            "spec": self.spec.to_json(),
            "record": self.record.to_json(),
            "recipe": self.recipe.to_json(),
            "history": [tuple(epoch) for epoch in self.history],
            "outcomes": torch.from_numpy(self.outcomes),
        }
        # Given the file, torch would report a full disk as an error of its own.
        torch.save(vars(self) | plain, content := io.BytesIO())
        with replacing(path) as (draft,):
            draft.write_bytes(content.getbuffer())

    @staticmethod
    def load(path: Path) -> "Progress":
        try:
            with ZipFile(path) as archive:  # torch doesn't check the checksums that it writes.
                is_whole = archive.testzip() is None
            entries = torch.load(path, map_location="cpu", weights_only=True) if is_whole else {}
            return _READERS[entries["version"]](entries, str(path))
        except Exception:  # Damage can raise nearly anything in the unpickler.
            raise ArchspecError(
                f"`{path}` is damaged, or isn't a checkpoint that this release can go on from; "
                "train afresh with --force in place of --resume"
            ) from None


def _of_current_format(entries: dict[str, Any], name: str) -> Progress:
    typed = {
        "spec": Record.from_json(entries["spec"], name),
        "record": Record.from_json(entries["record"], name),
        "recipe": Recipe.from_json(entries["recipe"]),
        "history": [Epoch(*epoch) for epoch in entries["history"]],
        "outcomes": entries["outcomes"].numpy(),
    }
    return Progress(**entries | typed)


def _of_format_1(entries: dict[str, Any], name: str) -> Progress:
    """A classifier's run of release 0.2.0. Its optimiser is of another kind, and starts afresh."""
    record = Record.from_json(entries["record"], name)
    record = record._replace(processing=record.processing._replace(task="classify"))
    history = [Epoch(loss, {"accuracy": right}, error) for loss, error, right in entries["history"]]
    ranks = [(epoch.metrics["accuracy"], -epoch.error) for epoch in history]
    recipe = Recipe(*entries["settings"])
    progress = Progress(record, record, recipe, entries["data"], entries["pretrained"], version=1)
    progress.history, progress.best = history, ranks.index(max(ranks)) + 1
    progress.model = entries["model"]
    return progress


_READERS = {1: _of_format_1, _FORMAT_VERSION: _of_current_format}


def is_checkpoint(path: Path) -> bool:
    try:
        return bool(Progress.load(path))
    except ArchspecError:
        return False
