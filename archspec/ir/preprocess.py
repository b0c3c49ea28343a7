"""What surrounds a network: how pictures become its input, and what its outputs mean."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, get_args

from annotated_types import Gt, Le, MinLen
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from archspec.diagnostics.errors import ArchspecError
from archspec.ops.fields import Expects, Positive, Probability
from archspec.ops.shapes import Shape, show

Size = tuple[int, int]
"""A height and a width."""
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Task = Literal["classify", "multilabel", "regress", "segment", "restore"]
"""What a model is for. `restore` is from a picture to a picture."""
TASKS: tuple[Task, ...] = get_args(Task)

_LONGEST_SIDE = 2**14
_Side = Annotated[int, Gt(0), Le(_LONGEST_SIDE)]
_Sides = Annotated[
    _Side | tuple[_Side, _Side],
    Expects(f"a whole number from 1 to {_LONGEST_SIDE:,}, or [height, width]"),
]
_PREPROCESS_KEY, _LABELS_KEY, _TASK_KEY = "archspec.preprocess", "archspec.labels", "archspec.task"
CLASSES_KEY = "archspec.classes"
"""In an ONNX file's metadata, the `classes` param of the spec that it came from."""


class Cut(NamedTuple):
    """Along one axis, a picture is `resized`, and `size` pixels from `start` on are kept.

    Where those reach beyond the picture, it is padded; `start` may then be negative.
    """

    resized: Any
    start: Any
    size: Any


class Preprocess(BaseModel):
    """How a picture becomes the input: it is resized, cropped or padded about its centre, scaled to
    run from 0 to 1, and normalised."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    resize: _Sides | None = Field(
        default=None,
        description="The shorter side, or [height, width]. "
        "By default it just covers the input or, with `pad`, just fits into it.",
    )
    crop: _Sides | None = Field(
        default=None,
        description="The centre that is kept; by default the input's size. "
        "At another input size, `resize` and `crop` follow in proportion.",
    )
    pad: bool = Field(
        default=False,
        description="Pads a picture that is smaller than the input once it is resized. "
        "Without `resize`, the whole picture is kept, in its own proportions.",
    )
    fill: Annotated[
        Probability | Annotated[tuple[Probability, ...], MinLen(1)],
        Expects("a number from 0 to 1, or a list with one per channel"),
    ] = Field(default=0.0, description="The padding's colour, from 0 for black to 1 for white.")
    interpolation: Interpolation = Field(
        default="bilinear", description="Pillow's filter, which antialiases."
    )
    mean: Annotated[
        float | Annotated[tuple[float, ...], MinLen(1)],
        Expects("a number, or a list with one per channel"),
    ] = Field(default=0.0, description="Subtracted from values that run from 0 to 1.")
    std: Annotated[
        Positive | Annotated[tuple[Positive, ...], MinLen(1)],
        Expects("a number above 0, or a list with one per channel"),
    ] = Field(default=1.0, description="The deviation, by which they are then divided.")
    bits: Literal[8, 16] = Field(
        default=8, description="The depth of the frames that a file with --preprocess takes."
    )

    def misfit(self, channels: int) -> tuple[str, str] | None:
        """The field that doesn't suit an input with this many channels, and why."""
        for field, values in ("mean", self.mean), ("std", self.std), ("fill", self.fill):
            if isinstance(values, tuple) and len(values) not in (1, channels):
                return field, f"`{field}` has {len(values)} values, for an input with {channels}"
        return None

    def at(self, size: Size, *, keep_whole: bool = False) -> "Preprocess":
        """For an input of this size, with `resize` and `crop` spelled out.

        With `keep_whole`, a picture is stretched and not cropped, unless the fields say otherwise.
        """
        if self.pad and self.resize is None:
            return self.model_copy(update={"crop": size})
        crop = pair(self.crop or size)
        resize = self.resize or self.crop or (size if keep_whole else min(size))
        if isinstance(resize, int):
            resize = min(resize * new // old for new, old in zip(size, crop, strict=True))
        else:
            resize = resize[0] * size[0] // crop[0], resize[1] * size[1] // crop[1]
        return self.model_copy(update={"resize": resize, "crop": size})

    def at_own_size(self) -> "Preprocess":
        """For a network that takes each picture at the size that it has."""
        return self.model_copy(update={"resize": None, "crop": None, "pad": False})

    def cuts(self, picture: tuple[Any, Any], larger: Callable[[Any, Any], Any] = max) -> list[Cut]:
        """What becomes of a picture's height and of its width. Without a `crop`, nothing does.

        Sizes are rounded as torchvision rounds them. They may be known only at run time, if they
        have Python's arithmetic and `larger` gives the larger of two.

            resize: 256, crop: 224, on 480×640  →  [Cut(256, 16, 224), Cut(341, 58, 224)]
            pad: true, crop: 224, on 480×640    →  [Cut(168, -28, 224), Cut(224, 0, 224)]
        """
        if self.crop is None:
            return [Cut(side, 0, side) for side in picture]
        cuts = []
        for side, kept in zip(self._resized(picture, larger), pair(self.crop), strict=True):
            if self.pad:
                start = _half_to_even(larger(side - kept, 0)) - larger(kept - side, 0) // 2
            else:
                start = _half_to_even(side - kept)
            cuts.append(Cut(side, start, kept))
        return cuts

    def _resized(self, picture: tuple[Any, Any], larger: Callable[[Any, Any], Any]) -> list[Any]:
        """A picture's height and width after resizing."""

        def within(side: Any, most: int) -> Any:
            return larger(most - larger(most - side, 0), 1)

        assert self.crop
        crop, (height, width) = pair(self.crop), picture
        tall, wide = pair(self.resize or crop)
        if not self.pad:
            tall, wide = max(tall, crop[0]), max(wide, crop[1])
        if isinstance(self.resize, tuple):
            return [tall, wide]
        if self.pad and self.resize is None:
            return [within(height * wide // width, tall), within(width * tall // height, wide)]
        return [larger(height * wide // width, tall), larger(width * tall // height, wide)]

    def to_fields(self) -> dict[str, object]:
        """The fields as a spec writes them."""
        return self.model_dump(mode="json", exclude_defaults=True)


class Processing(NamedTuple):
    """The steps before and after a network, as far as they are known. None changes its weights.

    `labels` name the channels of the first output, and `task` says what that output is.
    """

    preprocess: Preprocess | None = None
    labels: tuple[str, ...] = ()
    task: Task | None = None

    def or_else(self, other: "Processing") -> "Processing":
        """This, with what it doesn't say taken from `other`."""
        return Processing(
            self.preprocess or other.preprocess,
            self.labels or other.labels,
            self.task or other.task,
        )

    def fitted(self, channels: int, classes: int) -> "Processing":
        """For a network whose stem or head may have changed.

        Other channels get the average `mean` and `std`, and other classes no labels.
        """
        preprocess = self.preprocess
        while preprocess and (misfit := preprocess.misfit(channels)):
            field, _ = misfit
            values = getattr(preprocess, field)
            preprocess = preprocess.model_copy(update={field: round(sum(values) / len(values), 6)})
        # One score may stand for two classes.
        are_labels_right = len(self.labels) == classes or (len(self.labels), classes) == (2, 1)
        return Processing(preprocess, self.labels if are_labels_right else (), self.task)

    def to_metadata(self) -> dict[str, str]:
        """As entries for a safetensors or an ONNX file."""
        entries = {}
        if self.preprocess:
            entries[_PREPROCESS_KEY] = self.preprocess.model_dump_json(exclude_none=True)
        if self.labels:
            entries[_LABELS_KEY] = json.dumps(self.labels)
        if self.task:
            entries[_TASK_KEY] = self.task
        return entries

    @staticmethod
    def from_metadata(entries: Mapping[str, str]) -> "Processing":
        preprocess, labels = entries.get(_PREPROCESS_KEY), entries.get(_LABELS_KEY)
        task = entries.get(_TASK_KEY)
        try:
            return Processing(
                Preprocess.model_validate_json(preprocess) if preprocess else None,
                TypeAdapter(tuple[str, ...]).validate_json(labels) if labels else (),
                TypeAdapter(Task).validate_python(task) if task else None,
            )
        except ValueError:
            raise ArchspecError(
                f"the file's `{_PREPROCESS_KEY}`, `{_LABELS_KEY}` or `{_TASK_KEY}` entry "
                "isn't valid"
            ) from None


def task_misfit(task: Task, output: Shape) -> str | None:
    """Why a network whose first output has this shape can't be for this task, if it can't."""
    if task in ("segment", "restore") and len(output) < 2:
        given = show(output) or "one number"
        return f"`{task}` needs an output with positions, but the network gives {given}"
    return None


def pair(sides: int | Size) -> Size:
    return (sides, sides) if isinstance(sides, int) else sides


def _half_to_even(number: Any) -> Any:
    """`round(number / 2)`, in whole-number arithmetic."""
    return (number + number % 4 // 3) // 2
