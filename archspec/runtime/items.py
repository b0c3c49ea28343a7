"""Decoding examples for a model and a task."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from archspec.data.copies import Fingerprint, digest_of, fingerprint_of
from archspec.data.decoding import load_picture
from archspec.data.examples import Example
from archspec.data.files import Unreadable, is_array
from archspec.data.pictures import Picture
from archspec.data.samples import Sample, SampleReader, arrays_in
from archspec.ir.preprocess import Size
from archspec.runtime.tasks.base import Task
from archspec.support.threads import in_threads


class Item(NamedTuple):
    """A decoded example. `values` have their channels last.

    For a picture they are its levels at the input's size, and `picture_size` is its own.
    """

    example: Example
    values: np.ndarray
    picture_size: Size | None
    truth: np.ndarray
    fingerprint: Fingerprint

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.truth.nbytes


class ItemReader(NamedTuple):
    """Decodes examples as `run` reads files."""

    reader: SampleReader
    task: Task

    def read(self, example: Example) -> Item:
        """Raises `Unreadable`."""
        decoded = self.decode(example)
        if isinstance(decoded, np.ndarray):
            truth = self.task.truth(example, None, decoded.shape[:-1])
            return Item(example, decoded, None, truth, Fingerprint(digest_of(decoded)))
        seen = self.task.model_input(decoded)
        values = self.reader.levels_of(seen, example.name)
        truth = self.task.truth(example, decoded, seen.size)
        return Item(example, values, seen.size, truth, fingerprint_of(decoded))

    def each(self, examples: Iterable[Example]) -> Iterator[Item | Unreadable]:
        """Each example's item, or why it has none."""

        def attempt(example: Example) -> Item | Unreadable:
            try:
                return self.read(example)
            except Unreadable as error:
                return error

        return in_threads(attempt, examples)

    def decode(self, example: Example) -> Picture | np.ndarray:
        """An example's picture as it is stored, or else its input with the channels last."""
        reader, source, port = self.reader, example.source, self.reader.ports[0]
        if isinstance(source, Path) and not is_array(source):
            reader.require_pictures(source)
            return load_picture(source, port.channels or 0)
        name = source if isinstance(source, Path) else example.name
        if isinstance(source, Path):
            arrays = arrays_in(source)
        else:
            arrays = {"": reader.shaped(source[None], name)[0]}
        first = next(iter(arrays.values()), np.zeros(0))
        frames = reader.frames_in(first, name)
        batch = reader.of_arrays(name, arrays).inputs[0] if frames is None else frames
        if len(batch) > 1:
            raise Unreadable(name, f"holds {len(batch):,} samples, where one belongs")
        if frames is not None:
            return Picture.of_frame(frames[0])
        if np.isinf(batch).any():
            raise Unreadable(name, "holds infinity")
        return np.asarray(np.moveaxis(port.channels_first(batch)[0], 0, -1))

    def sample(self, items: Sequence[Item]) -> Sample:
        """The model's input for items that are alike in kind and shape."""
        values, port = np.stack([item.values for item in items]), self.reader.ports[0]
        if items[0].picture_size:
            return Sample([self.reader.of_levels(values)], picture_size=items[0].picture_size)
        return Sample([np.ascontiguousarray(port.as_stored(np.moveaxis(values, -1, 1)))])
