"""Files as a model's inputs: pictures, `.npy` arrays, and `.npz` archives of arrays by name."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from PIL import Image

from archspec.data.pictures import (
    PICTURE_SUFFIXES,
    Unreadable,
    files_under,
    kept_box,
    load_picture,
    pixels_of,
    scale_and_shift,
)
from archspec.data.ports import NO_PREPROCESS, Port
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.preprocess import Preprocess, Size

_ARRAY_SUFFIXES = {".npy", ".npz"}
_NAMED_IN_A_NOTE = 3


class Sample(NamedTuple):
    """What one file holds: a batch for each input, of one unless the file `is_batch`.

    For a picture, `seen` is the size in its own pixels of the part that the network sees.
    """

    inputs: list[np.ndarray]
    is_batch: bool = False
    seen: Size | None = None


def input_files(paths: Iterable[Path]) -> list[Path]:
    """The files among `paths`, and the pictures and arrays in the folders among them."""
    files, suffixes = [], PICTURE_SUFFIXES | _ARRAY_SUFFIXES
    for path in paths:
        if not path.is_dir():
            files.append(path)
        elif found := [each for each in files_under(path) if each.suffix.lower() in suffixes]:
            files += found
        else:
            raise ArchspecError(f"the folder `{path}` holds no pictures and no .npy arrays")
    if not files:
        raise ArchspecError("the list of input files is empty")
    return files


def skipped_note(files: Sequence[Path]) -> str:
    names = ", ".join(str(path) for path in files[:_NAMED_IN_A_NOTE])
    more = f", and {len(files) - _NAMED_IN_A_NOTE:,} more" * (len(files) > _NAMED_IN_A_NOTE)
    return f"skipped {len(files):,} stray or unreadable file{'s' * (len(files) > 1)}: {names}{more}"


class SampleReader(NamedTuple):
    """Reads files for a model with these inputs. Unless it `is_stated`, `preprocess` is assumed."""

    ports: Sequence[Port]
    preprocess: Preprocess | None
    is_stated: bool = True

    @property
    def _takes_pictures(self) -> bool:
        return self.preprocess is not None and len(self.ports) == 1

    def assumes(self, files: Iterable[Path]) -> bool:
        """Whether some of these files are pictures, for which it has to assume a preparation."""
        has_pictures = any(path.suffix.lower() not in _ARRAY_SUFFIXES for path in files)
        return bool(has_pictures and self._takes_pictures and not self.is_stated)

    def read(self, path: Path) -> Sample:
        """Raises `Unreadable`."""
        if path.suffix.lower() in _ARRAY_SUFFIXES:
            return self.of_arrays(path, _arrays_in(path))
        if not self._takes_pictures:
            raise Unreadable(path, f"can't be the model's input, which is {self._wanted()}")
        return self.of_picture(load_picture(path, self.ports[0].channels or 0))

    def of_picture(self, picture: Image.Image) -> Sample:
        """An input of bytes gets them as they are, and at any size if it takes any."""
        assert self.preprocess
        port, takes_bytes = self.ports[0], self.ports[0].dtype == np.uint8
        if takes_bytes and not port.size:
            values = np.atleast_3d(np.asarray(picture))
        else:
            values = pixels_of(picture, self.preprocess)
        if not takes_bytes:
            scale, shift = scale_and_shift(self.preprocess)
            values = values * scale + shift
        values = values if port.channels_last else values.transpose(2, 0, 1)
        left, top, right, bottom = kept_box(picture, self.preprocess)
        seen = max(round(bottom - top), 1), max(round(right - left), 1)
        return Sample([np.ascontiguousarray(values[None], port.dtype)], seen=seen)

    def of_arrays(self, path: Path | str, named: Mapping[str, np.ndarray]) -> Sample:
        """Arrays go in as they are, but for bytes in a picture's shape, which are a picture."""
        arrays = _in_order(named, [port.name for port in self.ports], path)
        first, port = arrays[0], self.ports[0]
        if first.dtype == np.uint8 and self._takes_pictures:
            frames = first if first.ndim == 4 else np.atleast_3d(first)[None]
            if first.size and frames.shape[3:] == (port.channels,):
                return self.of_frames(frames)._replace(is_batch=first.ndim == 4)
            raise Unreadable(
                path,
                f"holds bytes of shape {list(first.shape)}; give a picture as height × width × "
                f"{port.channels} bytes, or the prepared input as floats",
            )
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

    def of_frames(self, frames: np.ndarray) -> Sample:
        """For a batch of pictures as height × width × channels bytes."""
        grey = frames.shape[-1] == 1
        each = [self.of_picture(Image.fromarray(x[..., 0] if grey else x)) for x in frames]
        return each[0]._replace(inputs=[np.concatenate([sample.inputs[0] for sample in each])])

    def _wanted(self) -> str:
        if len(self.ports) == 1:
            return f"{self.ports[0]}; give it as an .npy array"
        return ", ".join(f"`{p.name}` ({p})" for p in self.ports) + "; give them in an .npz file"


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
    warnings += [NO_PREPROCESS] * reader.assumes(files)
    return _spread(batches, most), warnings


def _as_array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _spread(batches: Sequence[np.ndarray], most: int) -> list[np.ndarray]:
    """At most so many samples, at even steps."""
    return [batch[_even_steps(len(batch), most)] for batch in batches]


def _even_steps(count: int, most: int) -> list[int]:
    taken = min(count, most)
    return [index * count // taken for index in range(taken)]


def _arrays_in(path: Path) -> dict[str, np.ndarray]:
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
