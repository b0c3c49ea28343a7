"""A model ready to run on samples, which knows what its first output means and where it lies."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from archspec.analysis.coverage import Coverage
from archspec.data.pictures import WHITE, Picture
from archspec.data.placement import Placement, gathered, uncut
from archspec.data.ports import Port, preprocess_for
from archspec.data.samples import Sample, SampleReader
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.preprocess import Preprocess, Processing, pair
from archspec.ops.capabilities import Distribution
from archspec.runtime.meaning import Meaning, meaning_of
from archspec.runtime.tiles import Forward, Sizing, run_in_tiles


class NotFinite(ArchspecError):
    """A model gives NaN or infinity."""


class Backend(NamedTuple):
    """A network in some runtime, with what is known of it.

    `form` is that of the first output. `coverage` tells where that lies, from the spatial sizes of
    the input and the output. With a `sizing`, the network restores samples at their own size.
    """

    forward: Forward
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    form: Distribution | None
    coverage: Callable[[tuple[int, ...], tuple[int, ...]], Coverage]
    sizing: Sizing | None = None


class Predictor:
    """Runs a backend on samples, and turns its maps into class maps and pictures."""

    def __init__(
        self, backend: Backend, processing: Processing, classes: int | None = None
    ) -> None:
        """`classes` is the spec's param of that name."""
        self._backend, self.sizing = backend, backend.sizing
        self.outputs, self.stated_task = backend.outputs, processing.task
        self.meaning: Meaning = meaning_of(processing, backend.outputs[0], backend.form, classes)
        inputs, stated = backend.inputs, processing.preprocess
        if backend.sizing:
            inputs = [inputs[0].at_any_size()]
            stated = stated and stated.at_own_size()
        preprocess = preprocess_for(stated, inputs, backend.outputs)
        self.reader = SampleReader(inputs, preprocess, bool(stated) or inputs[0].takes_frames)

    @property
    def keeps_own_size(self) -> bool:
        return self._backend.sizing is not None

    @property
    def scale(self) -> Fraction:
        """How many times as large as its input a map is, apart from any margins."""
        backend = self._backend
        if backend.sizing:
            return backend.sizing.scale
        crop = self.reader.preprocess and self.reader.preprocess.crop
        sizes = pair(crop) if crop else tuple(filter(None, backend.inputs[0].sides))
        map_sizes = tuple(filter(None, backend.outputs[0].sides))
        if not map_sizes or len(sizes) != len(map_sizes):
            return Fraction(1)
        return map_sizes[0] / backend.coverage(sizes, map_sizes)[0].length

    def run(self, inputs: Sequence[np.ndarray], name: object) -> list[np.ndarray]:
        """The outputs for a batch. `name` is how messages call it."""
        try:
            outputs = self._outputs(inputs)
        except ArchspecError as error:
            raise ArchspecError(f"`{name}`: {error}") from None
        if any(y.dtype.kind == "f" and (np.isnan(y) | np.isposinf(y)).any() for y in outputs):
            raise NotFinite(f"the model gives NaN or infinity for `{name}`")
        return outputs

    def _outputs(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        backend = self._backend
        if not backend.sizing:
            return backend.forward(inputs)
        source, result = backend.inputs[0], backend.outputs[0]
        forward = with_channels_first(backend.forward, source, result)
        first, *others = run_in_tiles(forward, backend.sizing, source.channels_first(inputs[0]))
        return [result.as_stored(first), *others]

    def placement(self, sample: Sample, map_sizes: tuple[int, ...]) -> Placement:
        """Where a first output of these spatial sizes lies over the sample."""
        sizes = self.reader.ports[0].channels_first(sample.inputs[0]).shape[2:]
        if sample.picture_size and self.reader.preprocess:
            sizes = sample.picture_size
            cuts = self.reader.preprocess.cuts(sample.picture_size)
        else:
            cuts = uncut(sizes)
        seen = tuple(cut.size for cut in cuts)
        return Placement(sizes, cuts, self._backend.coverage(seen, map_sizes))

    def class_map(self, sample: Sample, output: np.ndarray) -> np.ndarray:
        """The best class at each of a lone sample's own positions, or `NOTHING`."""
        classes = self.meaning.classes(self.outputs[0].channels_first(output)[0])
        return self.placement(sample, classes.shape).laid_over(classes)

    def restored(self, sample: Sample, output: np.ndarray) -> np.ndarray:
        """A lone sample's output with the channels last, and NaN where nothing is predicted.

        For a picture it is one too: from 0 to 1, and at that one's size times the network's scale.
        """
        values: np.ndarray = np.moveaxis(self.outputs[0].channels_first(output)[0], 0, -1)
        values = values.astype(np.float32)
        if sample.picture_size:
            scale, shift = self.to_picture
            values = values * scale + shift
        if self.keeps_own_size or len(self.reader.ports[0].shape) != values.ndim:
            return values
        placement = self.placement(sample, values.shape[:-1])
        factor = float(len(values) / placement.coverage[0].length)
        positions = placement.map_positions(values.shape[:-1], factor)
        if sample.picture_size:
            values, positions = _smoothly_resized(values, positions)
        return gathered(values, positions, np.nan)

    @cached_property
    def to_picture(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale and the shift that take the first output to a picture from 0 to 1.

        An output is on the input's scale, unless it is certain to run from 0 to 1 already.
        """
        preprocess = self.reader.preprocess
        if preprocess is None or self._backend.form == "independent_probabilities":
            preprocess = Preprocess()
        mean, std = (np.atleast_1d(x).astype(np.float32) for x in (preprocess.mean, preprocess.std))
        if self.outputs[0].channels != self.reader.ports[0].channels:
            return std.mean(keepdims=True), mean.mean(keepdims=True)
        return std, mean


def with_channels_first(forward: Forward, source: Port, result: Port) -> Forward:
    """The same model, with the channels first in its one input and its first output."""

    def moved(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        first, *others = forward([np.ascontiguousarray(source.as_stored(inputs[0]))])
        return [result.channels_first(first), *others]

    return moved


def _smoothly_resized(
    values: np.ndarray, positions: Sequence[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """A picture resized to about as many pixels as are taken from it, and their places in that."""
    sizes, moved = [], []
    for size, along in zip(values.shape, positions, strict=False):
        taken = along[~np.isnan(along)]
        spacing = taken[1] - taken[0] if len(taken) > 1 else 1
        sizes.append(max(round(size / spacing), 1))
        moved.append(along * sizes[-1] / size)
    picture = Picture.of_levels(values * WHITE, values.shape[-1])
    return picture.resized((sizes[0], sizes[1]), "bilinear").levels() / WHITE, moved
