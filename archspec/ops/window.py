"""The window formula, and what every layer that slides a window has in common."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from archspec.ops.base import POINTWISE, Op, Reach
from archspec.ops.fields import Expects, Natural, PerAxis
from archspec.ops.shapes import (
    Fault,
    Shape,
    axis_names,
    compact,
    per_axis,
    ratio,
    show,
    spatial_rank,
)

Pair = tuple[int, int]
Amounts = Natural | tuple[Natural | tuple[Natural, Natural], ...]
AMOUNTS = "a whole number, a list with one per axis, or a [before, after] pair per axis"
Padding = Annotated[
    Amounts | Literal["valid", "same", "half", "full", "causal"],
    Expects(f"`valid`, `same`, `half`, `full`, `causal`, {AMOUNTS}"),
    Field(description="What is added around the input."),
]
Kernel = Annotated[PerAxis, Field(description="The size of the window.")]
Rounding = Annotated[
    Literal["auto", "exact", "floor"],
    Field(description="What to do when the windows don't tile the input."),
]


class Window(NamedTuple):
    """A window sliding along one axis of `size` positions."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil: bool = False

    @property
    def span(self) -> int:
        return span_of(self.kernel, self.dilation)

    @property
    def travel(self) -> int:
        return self.size - self.span + self.before + self.after

    @property
    def out(self) -> int:
        steps, remainder = divmod(self.travel, self.stride)
        if self.ceil and remainder:
            steps += 1
        if self.ceil and steps * self.stride >= self.size + self.before:
            steps -= 1
        return steps + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input; negative if it stops short."""
        return (self.out - 1) * self.stride + self.span - self.size - self.before

    @property
    def cut_off(self) -> int:
        """How many positions at the edge go unread, beyond the gaps that the stride leaves."""
        return -self.overhang - max(self.stride - self.span, 0)

    def formula(self) -> str:
        result = ratio(self.travel + self.stride, self.stride)
        padding = self.before + self.after
        return f"({self.size} − {self.span} + {padding}) / {self.stride} + 1 = {result}"

    def labelled_span(self) -> str:
        dilated = f"(dilation {self.dilation} · (kernel {self.kernel} − 1) + 1)"
        return dilated if self.dilation > 1 else f"kernel {self.kernel}"

    def labelled_padding(self) -> str:
        if self.before == self.after:
            return f"padding 2·{self.before}" if self.before else "padding 0"
        return f"padding ({self.before} {'−' if self.after < 0 else '+'} {abs(self.after)})"


def span_of(kernel: int, dilation: int) -> int:
    return dilation * (kernel - 1) + 1


def pairs(amounts: Any, rank: int) -> tuple[Pair, ...]:
    """Padding given in numbers, as (before, after) for each axis."""
    each = per_axis(amounts, rank, "padding")
    return tuple(amount if isinstance(amount, tuple) else (amount, amount) for amount in each)


def as_written(padding: Sequence[Pair]) -> int | tuple[int, ...] | tuple[Pair, ...]:
    """The shortest way to write these pairs."""
    if all(before == after for before, after in padding):
        amounts: int | tuple[int, ...] = compact(tuple(before for before, _ in padding))
        return amounts
    return tuple(padding)


def show_padding(padding: Sequence[Pair]) -> str:
    axes = [str(before) if before == after else f"{before}+{after}" for before, after in padding]
    return "p" + (axes[0] if len(set(axes)) == 1 else ",".join(axes))


def split(total: int) -> Pair:
    return total // 2, total - total // 2


def _named_padding(word: str, size: int, span: int, stride: int) -> Pair:
    match word:
        case "same":
            return split(max(span - 1 - (size - 1) % stride, 0))
        case "half":
            return (span - 1) // 2, (span - 1) // 2
        case "full":
            return span - 1, span - 1
        case "causal":
            return span - 1, 0
    return 0, 0


class Geometry(NamedTuple):
    """A layer's window fields, as written."""

    kernel: int | tuple[int, ...]
    stride: int | tuple[int, ...]
    dilation: int | tuple[int, ...]
    padding: Any
    round: str

    @lru_cache(maxsize=1024)  # noqa: B019 (a geometry is a few numbers)
    def windows(self, x: Shape) -> tuple[Window, ...]:
        rank = spatial_rank(x)
        axes = zip(
            x[1:],
            per_axis(self.kernel, rank, "kernel"),
            per_axis(self.stride, rank, "stride"),
            per_axis(self.dilation, rank, "dilation"),
            (None,) * rank if isinstance(self.padding, str) else pairs(self.padding, rank),
            strict=True,
        )
        return tuple(
            Window(
                size,
                kernel,
                stride,
                dilation,
                *(pair or _named_padding(self.padding, size, span_of(kernel, dilation), stride)),
                self.round == "ceil" and self.padding != "same",
            )
            for size, kernel, stride, dilation, pair in axes
        )

    def padding_follows_size(self, x: Shape) -> bool:
        """`same` comes to different amounts at different sizes once there is a stride."""
        return self.padding == "same" and any(w.stride > 1 and w.span > 1 for w in self.windows(x))


def padding_of(windows: Sequence[Window]) -> tuple[Pair, ...]:
    return tuple((window.before, window.after) for window in windows)


def describe(windows: Sequence[Window], written: object) -> str:
    """As in `3×3 s2 p1`, where `written` is the padding as the spec gives it."""
    parts = [show([window.kernel for window in windows])]
    for letter, values in ("s", [w.stride for w in windows]), ("d", [w.dilation for w in windows]):
        if set(values) != {1}:
            parts.append(letter + show(values[:1] if len(set(values)) == 1 else values))
    if written != 0 and not all(w.kernel == 1 and w.before == w.after == 0 for w in windows):
        parts.append(show_padding(padding_of(windows)))
    return " ".join(parts)


def window_meaning(windows: Sequence[Window]) -> dict[str, Any]:
    """The window fields, each in one form."""
    windows = [w if w.kernel > 1 else w._replace(dilation=1) for w in windows]
    fields = {
        name: compact(tuple([getattr(window, name) for window in windows]))
        for name in ("kernel", "stride", "dilation")
    }
    return fields | {"padding": as_written(padding_of(windows))}


def window_spellings(op: Op, x: Shape) -> dict[str, list[Any]]:
    """The short ways to write a layer's window fields."""
    fields = dict(op)
    found = {
        name: [compact(fields[name])]
        for name in ("kernel", "stride", "dilation", "output_padding")
        if isinstance(fields.get(name), tuple)
    }
    if fields.get("dilation", 1) != 1 and op.means_the_same(x, dilation=1):
        found["dilation"] = [1, *found.get("dilation", [fields["dilation"]])]
    if "padding" in fields:
        own = 0 if fields["padding"] == "valid" else fields["padding"]
        own = own if isinstance(own, str) else as_written(pairs(own, len(x) - 1))
        others = [word for word in (0, "half", "same") if word != own]
        found["padding"] = [own, *(word for word in others if op.means_the_same(x, padding=word))]
    return found


class Sliding(Op):
    """A layer that slides a window over its input."""

    roundings: ClassVar[tuple[str, ...]] = ("floor",)
    """The values of `round` that cure a misfit."""

    @property
    def geometry(self) -> Geometry:
        raise NotImplementedError

    def out_channels(self, channels: int) -> int:
        return channels

    def objection(self, window: Window) -> str | None:
        """Why the layer can't take this window's padding, if it can't."""
        return None

    def takes_overhang(self, window: Window, rank: int) -> bool:
        """Whether rounding up leaves it one window, though that is larger than the padded input."""
        return False

    def output_shape(self, *inputs: Shape) -> Shape:
        x, geometry = inputs[0], self.geometry
        windows = geometry.windows(x)
        out = (self.out_channels(x[0]), *(max(window.out, 1) for window in windows))
        for axis, window in zip(axis_names(x)[1:], windows, strict=True):
            if window.travel < 0 and not self.takes_overhang(window, len(windows)):
                padded = window.size + window.before + window.after
                message = (
                    f"a window of {window.span} is larger than the padded {axis} of {padded} "
                    f"(the input is {show(x)})"
                )
                remedies = [{"padding": "same"}]
                raise Fault("window-too-large", message, remedies=remedies, nearest=out)
            if objection := self.objection(window):
                raise Fault("window-too-large", f"along the {axis}, {objection}", nearest=out)
            if window.travel % window.stride and geometry.padding != "same":
                self._check_remainder(axis, window, windows, out)
        return out

    def _check_remainder(
        self, axis: str, window: Window, windows: Sequence[Window], out: Shape
    ) -> None:
        if self.geometry.round == "exact":
            loss = "exact rounding allows no remainder"
        elif self.geometry.round == "auto" and window.cut_off > 0:
            loss = f"rounding down would cut off the last {window.cut_off} of {window.size}"
        else:
            return
        remedies: list[dict[str, object]] = [{"padding": as_written([*map(_tiling, windows)])}]
        remedies += [{"round": rounding} for rounding in self.roundings]
        message = f"the window doesn't fit the {axis}: {window.formula()}, and {loss}"
        raise Fault("window-misfit", message, remedies=remedies, nearest=out)

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        return _reach(self.geometry.windows(inputs[0])[axis - 1])

    def strides(self, rank: int) -> tuple[int, ...]:
        return per_axis(self.geometry.stride, rank, "stride")

    def meaning(self, x: Shape) -> dict[str, Any]:
        windows = self.geometry.windows(x)
        fields = super().meaning(x) | window_meaning(windows)
        follows_size = {"padding": "same"} if self.geometry.padding_follows_size(x) else {}
        return fields | follows_size | {"round": "ceil" if windows[0].ceil else "floor"}

    def spellings(self, x: Shape) -> dict[str, list[Any]]:
        found = window_spellings(self, x)
        if self.geometry.round == "floor" and self.means_the_same(x, round="auto"):
            found["round"] = ["auto", "floor"]
        return found

    def formulas(self, *inputs: Shape) -> list[str]:
        windows = self.geometry.windows(inputs[0])
        return [
            f"{axis}: (input {w.size} − {w.labelled_span()} + {w.labelled_padding()}) "
            f"/ stride {w.stride} + 1 = {ratio(w.travel + w.stride, w.stride)}"
            + (f" → {w.out}" if w.travel % w.stride else "")
            for axis, w in zip(axis_names(inputs[0])[1:], windows, strict=True)
        ]

    def summary(self, x: Shape) -> str:
        return describe(self.geometry.windows(x), self.geometry.padding)


@lru_cache(maxsize=1024)
def _reach(window: Window) -> Reach:
    """Equal windows give one object, so that a square layer's second axis costs nothing."""
    if (window.kernel, window.stride, window.before) == (1, 1, 0):
        return POINTWISE
    first, stride, span = -window.before, window.stride, window.span
    return Reach(
        lambda at: range(first + at * stride, first + at * stride + span, window.dilation), stride
    )


def _tiling(window: Window) -> Pair:
    """The least further padding with which the windows tile the axis."""
    before, after = split(-window.travel % window.stride)
    return window.before + before, window.after + after
