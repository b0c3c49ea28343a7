"""What a run of training is asked to do."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from archspec.data.examples import DataOptions
from archspec.data.layouts import CHECKPOINT_SUFFIX, CURVES_SUFFIX, MODEL_SUFFIX
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.preprocess import TASKS, Task
from archspec.network import Network

Precision = Literal["float32", "bfloat16", "float16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
AUGMENTATIONS = "flip", "crop", "brightness"


class TrainingRequest(NamedTuple):
    """A setting that is None suits the network and its data, or is the resumed run's."""

    network: Network
    data: Path
    output: Path = Path("best.safetensors")
    weights: Any = None
    partial: bool = False
    task: Task | None = None
    data_options: DataOptions = DataOptions()
    teacher: Any = None
    epochs: int | None = None
    batch: int | None = None
    rate: float | None = None
    seed: int | None = None
    augment: Sequence[str] | None = None
    balance: bool | None = None
    precision: Precision | None = None
    resume: bool = False
    force: bool = False

    @property
    def checkpoint(self) -> Path:
        return self.output.with_suffix(CHECKPOINT_SUFFIX)

    @property
    def curves(self) -> Path:
        return self.output.with_suffix(CURVES_SUFFIX)

    def check(self) -> None:
        if self.output.suffix.lower() != MODEL_SUFFIX:
            raise ArchspecError(f"the model goes to a {MODEL_SUFFIX} file, not `{self.output}`")
        for name, value, words in (
            ("task", self.task, TASKS),
            ("precision", self.precision, PRECISIONS),
        ):
            if value not in (None, *words):
                raise ArchspecError(f"`{name}` is one of {', '.join(words)}; not {value!r}")
        for name, count, least in (
            ("epochs", self.epochs, 1),
            ("batch", self.batch, 1),
            ("seed", self.seed, 0),
        ):
            if count is not None and not (isinstance(count, int) and least <= count < 2**32):
                raise ArchspecError(f"`{name}` is a whole number from {least}, not {count!r}")
        if self.rate is not None and not (isinstance(self.rate, int | float) and self.rate > 0):
            raise ArchspecError(f"`rate` is a number above 0, not {self.rate!r}")


def augmentations_in(given: str | Sequence[str] | None) -> tuple[str, ...] | None:
    """The augmentations that an option lists, or None if it leaves the choice to the data."""
    if given is None:
        return None
    words = given.lower().replace(",", " ").split() if isinstance(given, str) else list(given)
    if words == ["auto"]:
        return None
    if words != ["none"] and not set(words) <= set(AUGMENTATIONS):
        raise ArchspecError(
            f"--augment takes `auto`, `none`, or any of {', '.join(AUGMENTATIONS)}; not `{given}`"
        )
    return tuple(word for word in AUGMENTATIONS if word in words)
