"""From a picture to a picture, or from an array to an array."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from archspec.data.decoding import load_picture
from archspec.data.examples import Example, Part
from archspec.data.files import Unreadable, is_array
from archspec.data.pictures import WHITE, Picture
from archspec.data.samples import Sample, arrays_in
from archspec.diagnostics.errors import ArchspecError
from archspec.ops.shapes import show
from archspec.runtime.predictor import Predictor
from archspec.runtime.tasks.base import Context, Task

_BEST_PSNR = 100.0


class Restore(Task):
    """A truth is the target with its channels last: a picture's levels, or an array's numbers.

    Without targets, each picture is its own, and the model sees it made smaller by its `scale`.
    An outcome is the mean squared error, as a share of the square of the target's range.
    """

    name = "restore"
    main_metric = "psnr"
    gives_maps = True

    def __init__(self, parts: Sequence[Part], context: Context) -> None:
        super().__init__(parts, context)
        self._channels, self._channels_last = context.outputs, context.channels_last
        self.scale = context.scale
        self.makes_inputs = parts[0].layout != "targets"
        if self.makes_inputs and not (self.scale > 1 and self.scale.denominator == 1):
            raise ArchspecError(
                f"`{parts[0].place}` has no targets, and pictures alone can only train an "
                "upscaler; put the inputs in images/, and what they should become in targets/"
            )

    def description(self) -> list[str]:
        if self.makes_inputs:
            return [f"inputs: each picture at 1/{self.scale} of its size, by bicubic resizing"]
        return [f"targets: {self.scale} times as large as the inputs"] if self.scale != 1 else []

    def takes_outputs(self, count: int) -> bool:
        return True

    def _whole_cells(self, size: Sequence[int]) -> tuple[int, int]:
        """The size of a target's part that makes whole pixels of the input."""
        height, width = (max(side - side % int(self.scale), int(self.scale)) for side in size)
        return height, width

    def model_input(self, picture: Picture) -> Picture:
        if not self.makes_inputs:
            return picture
        height, width = self._whole_cells(picture.size)
        box = 0, 0, min(width, picture.size[1]), min(height, picture.size[0])
        return picture.resized((height // self.scale, width // self.scale), "bicubic", box)

    def truth(self, example: Example, picture: Picture | None, sizes: Sequence[int]) -> np.ndarray:
        path = example.partner or example.source
        if isinstance(path, np.ndarray) or (self.makes_inputs and not picture):
            raise ArchspecError(f"`{example.name}` is no picture, so it needs a target in targets/")
        if not is_array(path):
            target = load_picture(path, self._channels).levels()
        elif picture and example.partner:
            raise Unreadable(path, "is an array, and the target of a picture must be a picture")
        else:
            target = self._array(arrays_in(path), len(sizes))
            if not np.isfinite(target).all():
                raise Unreadable(path, "holds NaN or infinity")
        if self.makes_inputs:
            height, width = self._whole_cells(target.shape[:2])
            target = target[:height, :width]
        wanted = tuple(round(Fraction(size) * self.scale) for size in sizes)
        if target.shape != (*wanted, self._channels):
            raise ArchspecError(
                f"`{path}` is {show(target.shape[:-1])}, but for `{example.name}`, which is "
                f"{show(tuple(sizes))}, the network gives {show(wanted)} "
                f"in {self._channels} channels"
            )
        return target

    def _array(self, arrays: dict[str, np.ndarray], rank: int) -> np.ndarray:
        values = next(iter(arrays.values())).astype(np.float32)
        if values.ndim == rank:
            return values[..., None]
        return values if self._channels_last else np.moveaxis(values, 0, -1)

    def outcome(
        self, predictor: Predictor, sample: Sample, output: np.ndarray, truth: np.ndarray
    ) -> np.ndarray:
        restored = predictor.restored(sample, output)
        if sample.picture_size:
            restored, truth, peak = restored.clip(0, 1), truth / WHITE, 1.0
        else:
            peak = float(np.ptp(truth)) or 1.0
        return np.array([np.nanmean((restored - truth) ** 2, dtype=float) / peak**2])

    def metrics(self, outcomes: np.ndarray) -> dict[str, float]:
        return {"psnr": float(-self.errors(outcomes).mean())}

    def errors(self, outcomes: np.ndarray) -> np.ndarray:
        return np.asarray(10 * np.log10(outcomes[:, 0].clip(10 ** (-_BEST_PSNR / 10))))

    def verdict(self, outcome: np.ndarray) -> str:
        return f"{-self.errors(outcome[None])[0]:.2f} dB"
