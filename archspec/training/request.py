"""What a run of training is asked to do, and where it tells how that goes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from archspec.network import Network
from archspec.training.settings import Hyperparameters

MODEL_SUFFIX, CHECKPOINT_SUFFIX, CURVES_SUFFIX = ".safetensors", ".resume", ".curves.png"


class TrainingRequest(NamedTuple):
    """A setting that is None takes its default, or the resumed run's."""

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
        return self.output.with_suffix(CHECKPOINT_SUFFIX)

    @property
    def curves(self) -> Path:
        return self.output.with_suffix(CURVES_SUFFIX)

    def settings(self, defaults: Hyperparameters) -> Hyperparameters:
        given = {name: getattr(self, name) for name in Hyperparameters._fields}
        return defaults._replace(**{k: value for k, value in given.items() if value is not None})


class Display(Protocol):
    """A terminal, or anything else that shows lines and a progress bar."""

    def say(self, line: str) -> None: ...

    def warn(self, line: str) -> None: ...

    def bar(self, title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        """A progress bar for as long as the block lasts, and the function that advances it."""
