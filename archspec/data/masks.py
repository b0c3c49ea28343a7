"""Masks, and what their values mean. That is decided once, from all the masks of a data set.

A value is a number, or a colour as 0xRRGGBB.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from archspec.data.decoding import is_lossy, opened, upright
from archspec.data.files import Unreadable, is_array, some_of
from archspec.data.placement import NOTHING
from archspec.data.samples import arrays_in
from archspec.diagnostics.errors import ArchspecError

Reading = Literal["numbers", "grey", "colours"]
"""Which value a pixel has: its number or its place in a palette; its grey level; or its colour."""

_IGNORED = 255
_GREY = 0x010101
_ALWAYS_SMALL, _NEVER_SMALL = 32, 200
_MOST_COLOURS = 64
_OPTION = (
    "Say what they mean with --masks: `binary` (dark or bright), `nonzero`, `numbers`, or each "
    "class's value in order, as in --masks 0,128,255 or --masks '#000000,#ff0000'"
)


class Survey(NamedTuple):
    """The values in one mask: each number, if it has numbers, with its colour."""

    path: Path
    colours: Mapping[int, int]
    has_numbers: bool
    has_palette: bool
    is_lossy: bool


class MaskMeaning(NamedTuple):
    """The class of each value that has one. Pixels with other values are ignored."""

    reading: Reading
    classes: Mapping[int, int]
    description: str
    ignored: Sequence[int] = ()

    @property
    def class_count(self) -> int:
        return max(*self.classes.values(), 1) + 1

    def names(self) -> tuple[str, ...]:
        """A name for each class: its colour, or else its number."""
        colours = {n: _hex(x) for x, n in self.classes.items()} if self.reading == "colours" else {}
        return tuple(colours.get(number, str(number)) for number in range(self.class_count))

    def suits(self, surveys: Sequence[Survey]) -> bool:
        """Whether these masks hold only the values of its classes, and those that it ignores."""
        if self.reading == "numbers" and not all(each.has_numbers for each in surveys):
            return False
        if self.reading == "grey" and not _are_grey(_values(surveys, "colours")):
            return False
        return set(_values(surveys, self.reading)) <= {*self.classes, *self.ignored}

    def read(self, path: Path) -> np.ndarray:
        """A mask's classes, with `NOTHING` where it is ignored."""
        mask = _Mask.read(path)
        values = mask.values(self.reading)
        known = np.array(sorted(self.classes))
        places = np.searchsorted(known, values).clip(max=len(known) - 1)
        classes = np.array([self.classes[value] for value in known], np.int16)[places]
        return np.where(known[places] == values, classes, np.int16(NOTHING))


def survey(path: Path) -> Survey:
    mask = _Mask.read(path)
    if mask.numbers is None:
        colours = {int(colour): int(colour) for colour in np.unique(mask.values("colours"))}
    else:
        numbers = np.unique(mask.numbers)
        colours = dict(zip(numbers.tolist(), mask.colours_of(numbers).tolist(), strict=True))
    return Survey(path, colours, mask.numbers is not None, mask.palette is not None, mask.is_lossy)


def decide_meaning(surveys: Sequence[Survey], option: str | None, labels: int) -> MaskMeaning:
    """`option` is what --masks says, and `labels` how many classes the model names."""
    reading = _reading(surveys)
    if option and "#" in option:
        reading = "colours"
    values = _values(surveys, reading)
    if option:
        return _as_told(option, reading, values)
    shown = some_of([_shown(value, reading) for value in values], 8)
    if lossy := next((each.path for each in surveys if each.is_lossy), None):
        raise ArchspecError(f"`{lossy}` is compressed with loss, which blurs its values. {_OPTION}")
    if reading == "colours":
        if len(values) > _MOST_COLOURS:
            raise ArchspecError(f"the masks have {len(values):,} colours: {shown}. {_OPTION}")
        classes = {value: number for number, value in enumerate(values)}
        return MaskMeaning(reading, classes, f"a class for each colour: {shown}")
    if set(values) in ({0, 255}, {0, 65535}):
        return MaskMeaning(reading, {0: 0, values[1]: 1}, f"binary: 0 is class 0, {values[1]} is 1")
    if not _are_class_numbers(values, labels):
        raise ArchspecError(f"the masks' values are no plain class numbers: {shown}. {_OPTION}")
    return _as_numbers(reading, values)


def _as_numbers(reading: Reading, values: Sequence[int]) -> MaskMeaning:
    classes = {value: value for value in values if value != _IGNORED and value >= 0}
    if not classes:
        raise ArchspecError(f"the masks hold only {values[0]}, so they mark nothing. {_OPTION}")
    description = f"class numbers up to {max(classes)}"
    if ignored := [value for value in values if value not in classes]:
        description += f", and {' or '.join(map(str, ignored))} means ignore"
    return MaskMeaning(reading, classes, description, ignored)


def _as_told(option: str, reading: Reading, values: Sequence[int]) -> MaskMeaning:
    if option == "numbers" and reading != "colours":
        return _as_numbers(reading, values)
    if option in ("binary", "nonzero"):
        levels = [max(x.to_bytes(3)) for x in values] if reading == "colours" else list(values)
        threshold = max(levels) // 2 if option == "binary" else 0
        classes = {x: int(level > threshold) for x, level in zip(values, levels, strict=True)}
        return MaskMeaning(reading, classes, f"binary: class 1 is what lies above {threshold}")
    words = [word.strip() for word in option.split(",")]
    pattern = "#[0-9a-fA-F]{6}" if reading == "colours" else r"\d{1,9}"
    if len(set(words)) < max(len(words), 2) or not all(re.fullmatch(pattern, x) for x in words):
        shown = some_of([_shown(value, reading) for value in values], 8)
        raise ArchspecError(f"--masks {option} doesn't suit masks with {shown}. {_OPTION}")
    listed = [int(word[1:], 16) if reading == "colours" else int(word) for word in words]
    description = f"the classes are {', '.join(words)}"
    if ignored := [value for value in values if value not in listed]:
        description += f"; ignored: {some_of([_shown(value, reading) for value in ignored])}"
    return MaskMeaning(reading, {value: n for n, value in enumerate(listed)}, description, ignored)


def _reading(surveys: Sequence[Survey]) -> Reading:
    """A palette's places count only if all masks agree on them. An editor may order each anew."""
    if all(each.has_numbers and not each.has_palette for each in surveys):
        return "numbers"
    colours = _values(surveys, "colours")
    is_black_and_white = set(colours) <= {0, 0xFFFFFF}
    if all(each.has_numbers for each in surveys) and not is_black_and_white:
        pairs = {pair for each in surveys if each.has_palette for pair in each.colours.items()}
        places = _values(surveys, "numbers")
        is_one_to_one = len(pairs) == len(dict(pairs)) == len({colour for _, colour in pairs})
        if is_one_to_one and _are_class_numbers(places, 0):
            return "numbers"
    return "grey" if _are_grey(colours) else "colours"


def _are_grey(colours: Iterable[int]) -> bool:
    return all(colour == colour % 256 * _GREY for colour in colours)


def _values(surveys: Iterable[Survey], reading: Reading) -> list[int]:
    if reading == "numbers":
        return sorted({number for each in surveys for number in each.colours})
    colours = {colour for each in surveys for colour in each.colours.values()}
    return sorted(colours if reading == "colours" else {colour % 256 for colour in colours})


def _are_class_numbers(values: Sequence[int], labels: int) -> bool:
    numbers = [value for value in values if value != _IGNORED]
    largest = max(numbers, default=0)
    is_dense = largest < min(2 * len(numbers), _NEVER_SMALL)
    return largest < max(_ALWAYS_SMALL, labels) or is_dense


def _shown(value: int, reading: Reading) -> str:
    return _hex(value) if reading == "colours" else str(value)


def _hex(colour: int) -> str:
    return f"#{colour:06x}"


class _Mask(NamedTuple):
    """A decoded mask: `numbers`, perhaps with a `palette` of colours, or else `colours`."""

    numbers: np.ndarray | None
    palette: np.ndarray | None = None
    colours: np.ndarray | None = None
    is_lossy: bool = False

    @staticmethod
    def read(path: Path) -> "_Mask":
        if is_array(path):
            return _Mask(_whole_numbers(next(iter(arrays_in(path).values())), path))
        with opened(path) as image:
            lossy, image = is_lossy(image, path), upright(image)  # type: ignore[assignment]
            if image.mode == "P":
                palette = np.resize(image.getpalette() or [0], (256, 3))
                return _Mask(np.asarray(image), _packed(palette), is_lossy=lossy)
            if image.mode == "1" or len(image.getbands()) > 1:
                colours = np.asarray(image.convert("RGBA"))
                # What is transparent is background, whatever colour hides there.
                packed = np.where(colours[..., 3] > 0, _packed(colours), 0)
                return _Mask(None, colours=packed, is_lossy=lossy)
            values = np.asarray(image)
        return _Mask(_whole_numbers(values, path), is_lossy=lossy)

    def colours_of(self, numbers: np.ndarray) -> np.ndarray:
        if self.palette is None:
            return np.asarray(numbers.astype(np.int64).clip(0, 255) * _GREY)
        return np.asarray(self.palette[numbers])

    def values(self, reading: Reading) -> np.ndarray:
        if reading == "numbers" and self.numbers is not None:
            return self.numbers
        colours = self.colours if self.numbers is None else self.colours_of(self.numbers)
        assert colours is not None
        return colours if reading == "colours" else colours % 256


def _packed(colours: np.ndarray) -> np.ndarray:
    return np.asarray(colours[..., :3].astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32))


def _whole_numbers(values: np.ndarray, path: Path) -> np.ndarray:
    if values.dtype.kind == "f" and (values % 1 != 0).any():
        raise Unreadable(path, "holds fractions, where a mask holds classes")
    return values if values.dtype.kind in "iu" else values.astype(np.int32)
