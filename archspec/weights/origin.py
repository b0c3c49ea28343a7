"""Whether weights were learned or drawn at random, and how the files that we write say so.

This is their *origin*. Its type is `Training`, and models and files hold it as their `training`.
That isn't `Record.training`, which describes a training run. Random weights stay random by passing
through an export, an import or a conversion.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, get_args

from archspec.weights import formats

Training = Literal["untrained", "partly trained", "trained"]
"""Whether none, some or all of the weights were learned. The others are drawn at random."""

TRAINING_KEY = "archspec.weights"
"""Its key in the metadata of an ONNX or a safetensors file."""

TRAININGS: tuple[Training, ...] = get_args(Training)
_OPENING_BYTES = 256


def combined(parts: Iterable[Training]) -> Training:
    """The origin of weights that are put together from parts with these origins."""
    distinct = set(parts) or {"trained"}
    return distinct.pop() if len(distinct) == 1 else "partly trained"


def training_of_file(path: Path) -> Training:
    """The origin that a file's metadata states. One that states none is taken as trained."""
    if formats.format_of(path) is not formats.SAFETENSORS:
        return training_of_export(path) or "trained"
    mark = formats.read_metadata(path).get(TRAINING_KEY)
    return mark if mark in TRAININGS else "trained"


def training_of_export(path: Path) -> Training | None:
    """What an ONNX file of ours says, or None for any other file, and for one edited since.

    Only our own files have their metadata first: saving with `onnx` moves it to the end.
    """
    with path.open("rb") as file:
        opening = file.read(_OPENING_BYTES)
    return next((each for each in TRAININGS if _onnx_entry(TRAINING_KEY, each) in opening), None)


def _onnx_entry(key: str, value: str) -> bytes:
    """A short metadata entry as protobuf holds it: each field is a tag, a length and a text."""
    return b"\x0a%c%b\x12%c%b" % (len(key), key.encode(), len(value), value.encode())
