"""What a run has come to, and the checkpoint from which it can go on."""

import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from archspec.diagnostics.errors import ArchspecError
from archspec.support.files import replacing
from archspec.training.settings import Hyperparameters
from archspec.weights.record import Record

_FORMAT_VERSION = 1
_SIGNS_OF_DAMAGE = pickle.PickleError, RuntimeError, EOFError, OSError, LookupError, TypeError


class Epoch(NamedTuple):
    """The mean loss in training, and then the loss and the accuracy on the held-out pictures."""

    loss: float
    held_out_loss: float
    accuracy: float


@dataclass
class Progress:
    """Everything that the next epoch depends on.

    `data` is a digest of the pictures' names, and `pretrained` the keys that started from given
    weights. `confusion` counts the best epoch's held-out pictures by (true, predicted) class.
    `model` and `optimizer` are their `state_dict`s after the last epoch.
    """

    record: Record
    settings: Hyperparameters
    data: str
    pretrained: list[str]
    history: list[Epoch] = field(default_factory=list)
    confusion: Mapping[tuple[int, int], int] = field(default_factory=dict)
    model: Mapping[str, torch.Tensor] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)

    @property
    def best(self) -> int:
        """The number, from 1, of the most accurate epoch. The lower loss breaks a tie."""
        ranks = [(epoch.accuracy, -epoch.held_out_loss) for epoch in self.history]
        return ranks.index(max(ranks)) + 1

    @property
    def last_is_best(self) -> bool:
        return self.best == len(self.history)

    def save(self, path: Path) -> None:
        plain = {
            "version": _FORMAT_VERSION,
            "record": self.record.to_json(),
            "settings": tuple(self.settings),
            "history": [tuple(epoch) for epoch in self.history],
        }
        with replacing(path) as (draft,), draft.open("wb") as file:
            torch.save(vars(self) | plain, file)

    @staticmethod
    def load(path: Path) -> "Progress":
        with suppress(*_SIGNS_OF_DAMAGE):
            entries = torch.load(path, map_location="cpu", weights_only=True)
            if isinstance(entries, dict) and entries.pop("version") == _FORMAT_VERSION:
                typed: dict[str, Any] = {
                    "record": Record.from_json(entries["record"], str(path)),
                    "settings": Hyperparameters(*entries["settings"]),
                    "history": [Epoch(*epoch) for epoch in entries["history"]],
                }
                return Progress(**entries | typed)
        raise ArchspecError(
            f"`{path}` isn't a checkpoint that this release can go on from; "
            "train afresh with --force in place of --resume"
        )


def is_checkpoint(path: Path) -> bool:
    try:
        return bool(Progress.load(path))
    except ArchspecError:
        return False
