"""Files as a model's inputs: pictures, `.npy` arrays, `.npz` archives, and tables of signals."""

import os
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from archspec.data.decoding import load_picture
from archspec.data.files import Unreadable, input_files, is_array, is_table, skipped_note
from archspec.data.pictures import WHITE, Picture, pixels_of, scale_and_shift
from archspec.data.ports import NO_PREPROCESS, Port
from archspec.ir.preprocess import Preprocess, Size

_FEWEST_LEVELS = 16
"""A deep picture that spans fewer levels of 8 bits would lose its content in them."""


class Sample(NamedTuple):
    """What one file holds: a batch for each input, of one unless the file `is_batch`.

    A picture has its own `picture_size`, and `is_deep` if it has more than 8 bits.
    """

    inputs: list[np.ndarray]
    is_batch: bool = False
    picture_size: Size | None = None
    is_deep: bool = False


class SampleReader(NamedTuple):
    """Reads files for a model with these inputs. Unless it `is_stated`, `preprocess` is assumed.

    `signal` names the columns of a table from which the model has learned.
    """

    ports: Sequence[Port]
    preprocess: Preprocess | None
    is_stated: bool = True
    signal: Sequence[str] = ()

    @property
    def takes_pictures(self) -> bool:
        return self.preprocess is not None and len(self.ports) == 1

    def assumes(self, files: Iterable[Path]) -> bool:
        """Whether some of these files are pictures, for which it has to assume a preparation."""
        has_pictures = not all(is_array(path) or is_table(path) for path in files)
        return bool(has_pictures and self.takes_pictures and not self.is_stated)

    def read(self, path: Path) -> Sample:
        """Raises `Unreadable`."""
        if is_array(path):
            return self.of_arrays(path, arrays_in(path))
        if is_table(path):
            from archspec.data.table_examples import table_signals

            rows = table_signals(path, self.signal)
            return self.of_arrays(path, {"": self.shaped(rows, path)})
        self.require_pictures(path)
        return self.of_picture(load_picture(path, self.ports[0].channels or 0), path)

    def require_pictures(self, path: Path) -> None:
        if not self.takes_pictures:
            raise Unreadable(path, f"can't be the model's input, which is {self._wanted()}")

    def of_picture(self, picture: Picture, name: Path | str) -> Sample:
        batch = self.of_levels(self.levels_of(picture, name)[None])
        return Sample([batch], picture_size=picture.size, is_deep=picture.is_deep)

    def levels_of(self, picture: Picture, name: Path | str) -> np.ndarray:
        """A picture at the input's size. An input that takes frames of any size gets its own."""
        assert self.preprocess
        port = self.ports[0]
        if not port.takes_frames:
            return pixels_of(picture, self.preprocess)
        levels = pixels_of(picture, self.preprocess) if port.size else picture.levels()
        return _as_frame(levels, port.dtype, name)

    def of_levels(self, levels: np.ndarray) -> np.ndarray:
        """The input for a batch of what `levels_of` gives."""
        assert self.preprocess
        port = self.ports[0]
        if not port.takes_frames:
            scale, shift = scale_and_shift(self.preprocess)
            levels = levels * scale + shift
        return np.ascontiguousarray(port.as_stored(np.moveaxis(levels, -1, 1)), port.dtype)

    def of_arrays(self, path: Path | str, named: Mapping[str, np.ndarray]) -> Sample:
        """Arrays go in as they are, but for frames, which are pictures."""
        arrays = _in_order(named, [port.name for port in self.ports], path)
        first, port = arrays[0], self.ports[0]
        if (frames := self.frames_in(first, path)) is not None:
            return self.of_frames(frames, path)._replace(is_batch=first.ndim == 4)
        if len(arrays) == 1 and port.channels == 1 and first.ndim == len(port.shape) - 1 > 0:
            arrays = [first := np.expand_dims(first, -1 if port.channels_last else 0)]
        is_batch = first.ndim == len(port.shape) + 1
        batches = [array if is_batch else array[None] for array in arrays]
        for port, array, batch in zip(self.ports, arrays, batches, strict=True):
            if not (batch.size and batch.ndim and port.fits(batch.shape[1:])):
                raise Unreadable(
                    path,
                    f"has the shape {list(array.shape)}, but `{port.name}` takes {port}, "
                    "with or without a batch before that",
                )
            if len(batch) != len(batches[0]):
                raise Unreadable(path, "holds batches of different sizes")
        pairs = zip(batches, self.ports, strict=True)
        return Sample([_values_for(port, batch, path) for batch, port in pairs], is_batch)

    def shaped(self, rows: np.ndarray, name: Path | str) -> np.ndarray:
        """A table's rows of numbers as a batch in the input's shape.

        Rows for a model that says how to prepare pictures are frames, if they hold only bytes.
        """
        port, count = self.ports[0], rows.shape[1]
        known = prod(filter(None, port.shape))
        if port.shape.count(None) > 1 or (count % known if None in port.shape else count != known):
            channels = port.channels or 1
            fix = f", or use --input {channels}x{count // channels}" if len(port.shape) == 2 else ""
            raise Unreadable(
                name,
                f"has {count:,} numbers a sample, but `{port.name}` takes {port}; change that{fix}",
            )
        batch = rows.reshape(len(rows), *(size or -1 for size in port.shape))
        is_whole = np.array_equal(rows, rows.round())
        if (
            self.takes_pictures
            and self.is_stated
            and is_whole
            and 0 <= rows.min() <= rows.max() <= WHITE
        ):
            return np.moveaxis(port.channels_first(batch), 1, -1).astype(np.uint8)
        return batch.astype(port.dtype) if is_whole else batch

    def frames_in(self, array: np.ndarray, path: Path | str) -> np.ndarray | None:
        """An array of 8 or 16 bits for a model that takes pictures, as a batch of frames."""
        port = self.ports[0]
        if not self.takes_pictures or array.dtype not in (np.uint8, np.uint16):
            return None
        frames = array if array.ndim == 4 else np.atleast_3d(array)[None]
        if array.size and frames.shape[3:] == (port.channels,):
            return frames
        raise Unreadable(
            path,
            f"holds {array.dtype} of shape {list(array.shape)}; give a picture as height × width × "
            f"{port.channels} such numbers, or the prepared input as floats",
        )

    def of_frames(self, frames: np.ndarray, name: Path | str = "the frames") -> Sample:
        """For a batch of pictures as height × width × channels numbers of 8 or 16 bits."""
        each = [self.of_picture(Picture.of_frame(frame), name) for frame in frames]
        return each[0]._replace(inputs=[np.concatenate([sample.inputs[0] for sample in each])])

    def _wanted(self) -> str:
        if len(self.ports) == 1:
            return f"{self.ports[0]}; give it as an .npy array"
        return ", ".join(f"`{p.name}` ({p})" for p in self.ports) + "; give them in an .npz file"


def _as_frame(levels: np.ndarray, dtype: np.dtype, name: Path | str) -> np.ndarray:
    """A picture's levels as whole numbers of 8 or 16 bits."""
    if levels.dtype == dtype:
        return levels
    if dtype == np.uint8 and 0 < np.ptp(levels) < _FEWEST_LEVELS:
        raise Unreadable(
            name,
            "would lose its content in the 8 bits that the file takes; export the model with "
            "`bits: 16` in its `preprocess`",
        )
    white = np.iinfo(dtype).max
    frame: np.ndarray = (levels * np.float32(white / WHITE)).round().clip(0, white).astype(dtype)
    return frame


def _values_for(port: Port, batch: np.ndarray, path: Path | str) -> np.ndarray:
    if not np.can_cast(batch.dtype, port.dtype, "same_kind"):
        raise Unreadable(path, f"holds {batch.dtype}, but `{port.name}` takes {port.dtype}")
    if np.isnan(batch).any():
        raise Unreadable(path, "holds NaN")
    # ONNX would count a negative index from the table's end, where PyTorch refuses it.
    if port.index_count and not 0 <= batch.min() <= batch.max() < port.index_count:
        raise Unreadable(
            path,
            f"holds indices from {batch.min()} to {batch.max()}, "
            f"but `{port.name}` takes 0 to {port.index_count - 1}",
        )
    try:
        with np.errstate(over="raise"):
            return np.ascontiguousarray(batch, port.dtype)
    except FloatingPointError:
        raise Unreadable(path, f"holds numbers too large for {port.dtype}") from None


def real_inputs(given: Any, reader: SampleReader, most: int) -> tuple[list[np.ndarray], list[str]]:
    """One batch of at most so many samples, spread over files or arrays, and any warnings."""
    if isinstance(given, Mapping) or hasattr(given, "__array__"):
        named = given if isinstance(given, Mapping) else {"": given}
        arrays = {name: _as_array(values) for name, values in named.items()}
        return _spread(reader.of_arrays("the array", arrays).inputs, most), []
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise TypeError("real inputs are one or more paths, an array, or arrays by input name")
    files = input_files(map(Path, paths))
    samples, errors = [], {}
    for index in _even_steps(len(files), most):
        try:
            samples.append(reader.read(files[index]).inputs)
        except Unreadable as error:
            errors[files[index]] = error
    if not samples:
        raise next(iter(errors.values()))
    batches = [np.concatenate(each) for each in zip(*samples, strict=True)]
    warnings = [skipped_note(list(errors))] if errors else []
    if reader.assumes(files):
        warnings.append(NO_PREPROCESS)
    return _spread(batches, most), warnings


def _as_array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _spread(batches: Sequence[np.ndarray], most: int) -> list[np.ndarray]:
    """At most so many samples, at even steps."""
    return [batch[_even_steps(len(batch), most)] for batch in batches]


def _even_steps(count: int, most: int) -> list[int]:
    taken = min(count, most)
    return [index * count // taken for index in range(taken)]


def arrays_in(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise Unreadable(path, f"can't be read: {error.strerror or error}") from None
    except (ValueError, EOFError, BadZipFile):
        raise Unreadable(path, "isn't a whole NumPy file of plain numbers") from None


def _in_order(
    arrays: Mapping[str, np.ndarray], names: Sequence[str], path: Path | str
) -> list[np.ndarray]:
    """The only array for the only input needs no name."""
    if len(arrays) == len(names) == 1:
        return list(arrays.values())
    if not arrays.keys() >= set(names):
        wanted = ", ".join(f"`{name}`" for name in names)
        raise Unreadable(path, f"must hold arrays named {wanted}, as an .npz file can")
    return [arrays[name] for name in names]
