"""The fields of layers that hold other layers, and those that every layer takes.

None of these reaches the graph: the front end expands them into operators.
"""

from itertools import accumulate
from typing import Annotated, Any, Literal

from annotated_types import Le, MinLen
from pydantic import Field

from archspec.ops.axes import OneAxis
from archspec.ops.base import Layer, Op
from archspec.ops.fields import (
    Count,
    Expects,
    FieldSpec,
    Holds,
    Natural,
    Positive,
    Probability,
    field_specs,
)
from archspec.ops.initial import BiasInit, Init
from archspec.ops.shapes import Fault, require_divisible
from archspec.ops.symbolic import SizeExpr

OneLayer = Annotated[Any, Holds("layer"), Expects("one layer, or `none`")]
Layers = Annotated[Any, Holds("layers"), Expects("a list of layers")]
Name = Annotated[str | None, Holds("name"), Expects("a name")]
Names = Annotated[Any, Holds("name"), Expects("a name, or a list of names")]
ReduceAndOut = Annotated[tuple[Count, Count], Expects("a pair [reduce, out] of channel counts")]
MOST_COPIES = 1000
Copies = Annotated[Natural, Le(MOST_COPIES)]
SHORTCUTS = ("identity", "project", "if_same", "none")


class Common(Layer):
    """Fields that every layer and block call takes."""

    name: Name = Field(default=None, description="Its name in this scope.")
    source: Names = Field(
        default=None, alias="from", description="What it reads, instead of the previous layer."
    )
    repeat: Natural | None = Field(
        default=None, description="Apply it this many times in a chain, each with its own weights."
    )
    condition: bool = Field(
        default=True, alias="if", description="When false, the layer passes its first input on."
    )
    share: Name = Field(
        default=None,
        description="An earlier layer whose weights it uses. With `true`, all the applications of "
        "its `repeat` or `each` use the first one's.",
    )
    freeze: bool = Field(
        default=False, description="Take no gradient, and keep batch-norm statistics in training."
    )


class Wiring(Layer):
    """Further fields of every layer and call, unless it has one of its own by that name."""

    each: Names = Field(
        default=None, description="Apply it to each of these values, and give all the results."
    )
    carry: Names = Field(
        default=None, description="The outputs of a repeated call that feed the next repetition."
    )
    swap: Annotated[Any, Expects("a mapping from layer types to layers")] = Field(
        default=None,
        description="Inside this call or container, replace every layer of these types.",
    )
    set: Annotated[Any, Expects("a mapping from paths to fields")] = Field(
        default=None,
        description="Inside this call or container, the fields to set at each path.",
    )
    recompute: bool = Field(
        default=False,
        description="In training, run this call or container again instead of keeping its values.",
    )


class NormAndAct(Layer):
    """Fields of convolutions and linear layers. The order is layer, norm, act."""

    norm: OneLayer = Field(default=None, description="A norm to follow the layer.")
    act: OneLayer = Field(default=None, description="An activation to follow the norm.")


class Group(Layer):
    """A list of layers as one submodule."""

    keyword = "group"
    main_field = "layers"

    layers: Layers = Field(description="The layers.")


class Parallel(Layer):
    """Branches that read the same input, merged into one value."""

    keyword = "parallel"
    main_field = "branches"

    branches: Annotated[Any, Holds("branches"), Expects("a list of lists of layers")] = Field(
        description="Lists of layers. One whose layers are all switched off is left out."
    )
    merge: Literal["concat", "add", "mul"] = Field(
        default="concat", description="How the branches are joined."
    )
    copies: Annotated[
        Copies | tuple[Copies, ...],
        Expects(f"a whole number from 0 to {MOST_COPIES}, or a list with one for each branch"),
    ] = Field(
        default=1,
        description="How many times each branch stands there, each time with its own weights.",
    )

    def counts(self, branches: int) -> tuple[int, ...]:
        """The copies of each branch."""
        if isinstance(self.copies, int):
            return (self.copies,) * branches
        if len(self.copies) != branches:
            message = (
                f"`copies` needs a number for each of {branches} branches, not {len(self.copies)}"
            )
            raise Fault("bad-value", message, field="copies")
        return self.copies


class Residual(Layer):
    """A body whose result is added to its input."""

    keyword = "residual"
    main_field = "body"

    body: Layers = Field(description="The layers on the main path.")
    shortcut: Annotated[
        Any,
        Holds("shortcut"),
        Expects("`identity`, `project`, `if_same`, `none` or a list of layers"),
    ] = Field(
        default="identity",
        description="Where the body changes the channels or has a stride, `project` puts a 1×1 "
        "conv on the shortcut and `if_same` leaves out the sum. `none` never sums.",
    )
    norm: OneLayer = Field(default="batchnorm", description="The projection's norm.")
    init: Init = Field(default="default", description="How the projection's weight starts.")
    drop_path: Probability = Field(
        default=0, description="The chance of skipping the body, where there is a sum."
    )
    act: OneLayer = Field(default=None, description="An activation after the sum.")


class Inception(Layer):
    """GoogLeNet's module: 1×1, 3×3, 5×5 and pooling branches, which keep the size, joined."""

    keyword = "inception"

    b1: Count = Field(description="Channels of the 1×1 branch.")
    b3: ReduceAndOut = Field(description="Channels of the 1×1 conv and of the 3×3 after it.")
    b5: ReduceAndOut = Field(description="Channels of the 1×1 conv and of the 5×5 after it.")
    pool: Count = Field(description="Channels of the 1×1 conv after the 3×3 max pool.")
    norm: OneLayer = Field(default=None, description="A norm after every conv.")
    act: OneLayer = Field(default="relu", description="An activation after every conv.")
    init: Init = "default"


class SqueezeExcite(Layer):
    """Squeeze and excitation: scales each channel by a gate computed from all channels' means."""

    keyword = "se"
    main_field = "ratio"
    exclusive = ("ratio", "hidden")

    ratio: Positive = Field(
        default=16, description="The hidden width is `max(1, channels // ratio)`."
    )
    hidden: Count | None = Field(default=None, description="The hidden width, instead of `ratio`.")
    act: OneLayer = Field(default="relu", description="The activation after `fc1`.")
    gate: OneLayer = Field(default="sigmoid", description="The activation after `fc2`.")
    bias: bool = Field(default=True, description="Give `fc1` and `fc2` biases.")
    init: Init = "default"
    bias_init: BiasInit = None


class Split(Layer):
    """Cuts a value into parts, `x.0`, `x.1` and so on. Its plain name stands for all of them.

    Along an axis that follows the input's size, equal parts may differ by one position.
    """

    keyword = "split"
    main_field = "parts"

    parts: Annotated[
        Count | Annotated[tuple[Count | Literal[-1], ...], MinLen(1)],
        Expects("a whole number above 0, or a list of sizes in which one -1 takes the rest"),
    ] = Field(description="The number of equal parts, or the size of each.")
    axis: OneAxis = Field(default="channels", description="The axis to cut along.")

    @property
    def count(self) -> int:
        return self.parts if isinstance(self.parts, int) else len(self.parts)

    def cuts(self, size: int | SizeExpr, axis: str) -> list[int | SizeExpr]:
        """Where the parts meet along an axis of this size. Those after the rest count back."""
        parts, follows = self.parts, isinstance(size, SizeExpr)
        what = "channels" if axis == "channels" else f"positions of the {axis}"
        if isinstance(parts, int):
            if isinstance(size, int):
                require_divisible(size, parts, what, f"`parts` of {parts}")
            return [size * number // parts for number in range(1, parts)]
        if parts.count(-1) > 1 or (follows and -1 not in parts):
            why = f", since the {axis} follows the input's size" if follows else ""
            message = f"just one of `parts` must be -1, to take the rest{why}"
            raise Fault("bad-value", message, field="parts")
        given = sum(part for part in parts if part > 0)
        if isinstance(size, int) and (given >= size if -1 in parts else given != size):
            message = f"`parts` add up to {given}, but there are {size} {what}"
            raise Fault("shape-mismatch", message, field="parts", of_channels=True)
        rest = parts.index(-1) if -1 in parts else len(parts) - 1
        after = [-total for total in accumulate(reversed(parts[rest + 1 :]))]
        return [*accumulate(parts[:rest]), *reversed(after)]


COMPOSITES: dict[str, type[Layer]] = {
    layer.keyword: layer for layer in (Group, Parallel, Residual, Inception, SqueezeExcite, Split)
}
COMMON_FIELDS = frozenset(field.alias or name for name, field in Common.model_fields.items())
"""The fields that no layer or block can define for itself."""
SHARED_FIELDS = COMMON_FIELDS | set(Wiring.model_fields)
"""The fields that can be written on any layer."""
SCOPE_FIELDS = ("swap", "set", "recompute")
"""Those of them that need a scope to act on."""


def own_fields(layer: type[Layer]) -> dict[str, FieldSpec]:
    """A layer's fields, less those that every layer takes."""
    attachments = issubclass(layer, Op) and layer.takes_norm_and_act
    return field_specs(layer) | field_specs(NormAndAct) if attachments else field_specs(layer)
