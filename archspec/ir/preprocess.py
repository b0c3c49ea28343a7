"""What surrounds a network: how pictures become its input, and what its outputs are called."""

import json
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

from annotated_types import Gt, Le, MinLen
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from archspec.diagnostics.errors import ArchspecError
from archspec.ops.fields import Expects, Positive

Size = tuple[int, int]
"""A height and a width."""
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]

_LONGEST_SIDE = 2**14
_Side = Annotated[int, Gt(0), Le(_LONGEST_SIDE)]
_Sides = Annotated[
    _Side | tuple[_Side, _Side],
    Expects(f"a whole number from 1 to {_LONGEST_SIDE:,}, or [height, width]"),
]
_PREPROCESS_KEY, _LABELS_KEY = "archspec.preprocess", "archspec.labels"


class Preprocess(BaseModel):
    """How a picture becomes the input: it is resized, cropped about its centre, scaled to run
    from 0 to 1, and normalised."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    resize: _Sides | None = Field(
        default=None,
        description="The shorter side, or [height, width]. By default it just covers the input.",
    )
    crop: _Sides | None = Field(
        default=None,
        description="The centre that is kept; by default the input's size. "
        "At another input size, `resize` and `crop` follow in proportion.",
    )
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

    def misfit(self, channels: int) -> tuple[str, str] | None:
        """The field that doesn't suit an input with this many channels, and why."""
        for field, values in ("mean", self.mean), ("std", self.std):
            if isinstance(values, tuple) and len(values) not in (1, channels):
                return field, f"`{field}` has {len(values)} values, for an input with {channels}"
        return None

    def to_fields(self) -> dict[str, object]:
        """The fields as a spec writes them."""
        return self.model_dump(mode="json", exclude_defaults=True)


class Processing(NamedTuple):
    """The steps before and after a network, as far as they are known. Neither changes its module.

    `labels` name the channels of the first output.
    """

    preprocess: Preprocess | None = None
    labels: tuple[str, ...] = ()

    def or_else(self, other: "Processing") -> "Processing":
        """This, with what it doesn't say taken from `other`."""
        return Processing(self.preprocess or other.preprocess, self.labels or other.labels)

    def fitted(self, channels: int, classes: int) -> "Processing":
        """Without the parts that don't suit a network, as after its stem or its head changed."""
        suits = self.preprocess and not self.preprocess.misfit(channels)
        return Processing(
            self.preprocess if suits else None, self.labels if len(self.labels) == classes else ()
        )

    def to_metadata(self) -> dict[str, str]:
        """As entries for a safetensors or an ONNX file."""
        entries = {}
        if self.preprocess:
            entries[_PREPROCESS_KEY] = self.preprocess.model_dump_json(exclude_none=True)
        if self.labels:
            entries[_LABELS_KEY] = json.dumps(self.labels)
        return entries

    @staticmethod
    def from_metadata(entries: Mapping[str, str]) -> "Processing":
        preprocess, labels = entries.get(_PREPROCESS_KEY), entries.get(_LABELS_KEY)
        try:
            return Processing(
                Preprocess.model_validate_json(preprocess) if preprocess else None,
                TypeAdapter(tuple[str, ...]).validate_json(labels) if labels else (),
            )
        except ValueError:
            raise ArchspecError(
                f"the file's `{_PREPROCESS_KEY}` or `{_LABELS_KEY}` entry isn't valid"
            ) from None
