"""Writing what a model gave: as arrays, or a class map as a picture."""

from collections import Counter
from collections.abc import Sequence
from colorsys import hsv_to_rgb
from itertools import chain
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from PIL import Image

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.preprocess import Size
from archspec.runtime.predictor import Predictor
from archspec.support.files import claim, replacing

_PALETTE_SIZE = 256
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_FILE_SUFFIXES = ".npy", ".npz", ".png"


class OutputWriter:
    """Writes the outputs for `files` to `target`. It refuses at once what it couldn't write.

    An `.npy` file gets the one output, with a row for each sample of all the files, and an `.npz`
    file each output likewise. A `.png` file gets one class map. A folder gets each file's arrays
    and class map under that file's name.
    """

    def __init__(
        self,
        predictor: Predictor,
        files: Sequence[Path],
        target: Path,
        *,
        is_folder: bool,
        protected: Sequence[Path],
        force: bool,
    ) -> None:
        self._predictor, self._written = predictor, list[Path]()
        self._joined: Path | None = None
        self._rows: list[Sequence[np.ndarray]] = []
        self._paths: dict[Path, list[Path]] = {}
        self._count = len(files)
        if is_folder:
            suffixes = [".npy" if len(predictor.outputs) == 1 else ".npz"]
            suffixes += [".png"] * predictor.outputs[0].is_map
            for file, stem in zip(files, _distinct_stems(files), strict=True):
                self._paths[file] = [target / f"{stem}{suffix}" for suffix in suffixes]
        else:
            self._check_file(target)
            if target.suffix.lower() == ".png":
                self._paths[files[0]] = [target]
            else:
                self._joined = target
        inputs = {path.resolve() for path in (*files, *protected)}
        for path in [self._joined] if self._joined else chain(*self._paths.values()):
            claim(path, {path.resolve()} & inputs, force)

    def _check_file(self, target: Path) -> None:
        suffix, outputs = target.suffix.lower(), self._predictor.outputs
        if suffix not in _FILE_SUFFIXES:
            raise ArchspecError(f"-o takes an .npy, .npz or .png file, or a folder, not `{target}`")
        if suffix == ".npy" and len(outputs) > 1:
            raise ArchspecError(f"the model has {len(outputs)} outputs; name an .npz file")
        if suffix == ".png" and not outputs[0].is_map:
            raise ArchspecError(
                f"`{outputs[0].name}` is {outputs[0]}, which is no class map; name an .npy file"
            )
        if suffix == ".png" and self._count > 1:
            raise ArchspecError(f"one picture can't hold {self._count} class maps; name a folder")

    def add(self, file: Path, outputs: Sequence[np.ndarray], seen: Size | None) -> None:
        """`seen` is the size that a class map should have, if not its own."""
        if self._joined:
            self._rows.append(outputs)
        for path in self._paths.get(file, ()):
            if path.suffix.lower() != ".png":
                self._write_arrays(path, outputs)
            elif len(outputs[0]) == 1:
                self._write_class_map(path, outputs[0][0], seen)
            elif len(self._paths[file]) == 1:
                raise ArchspecError(f"`{file}` holds a batch, and one picture only one class map")

    def finish(self) -> list[Path]:
        """The files that were written."""
        if self._joined:
            self._write_rows(self._joined)
        return self._written

    def _write_rows(self, path: Path) -> None:
        if len(self._rows) < self._count:
            raise ArchspecError(f"`{path}` wasn't written, as some rows would be missing")
        if len({tuple(y.shape[1:] for y in row) for row in self._rows}) > 1:
            raise ArchspecError("the outputs differ in size from file to file; name a folder")
        columns = zip(*self._rows, strict=True)
        self._write_arrays(path, [np.concatenate(each) for each in columns])

    def _write_arrays(self, path: Path, arrays: Sequence[np.ndarray]) -> None:
        with replacing(path) as (draft,), draft.open("wb") as file:
            if path.suffix.lower() == ".npy":
                np.save(file, arrays[0])
            else:  # `np.savez` would take an output called `file` for its own argument.
                with ZipFile(file, "w") as archive:
                    for port, array in zip(self._predictor.outputs, arrays, strict=True):
                        with archive.open(f"{port.name}.npy", "w", force_zip64=True) as member:
                            np.save(member, array)
        self._written.append(path)

    def _write_class_map(self, path: Path, scores: np.ndarray, size: Size | None) -> None:
        scores = np.moveaxis(scores, -1, 0) if self._predictor.outputs[0].channels_last else scores
        threshold = 0.5 if self._predictor.gives_probabilities else 0
        classes = scores.argmax(0) if len(scores) > 1 else scores[0] > threshold
        if len(scores) > _PALETTE_SIZE:
            picture = Image.fromarray(classes.astype(np.uint16))
        else:
            picture = Image.fromarray(classes.astype(np.uint8))
            picture.putpalette(_palette())
        if size:
            picture = picture.resize(size[::-1], Image.Resampling.NEAREST)
        with replacing(path) as (draft,):
            picture.save(draft, "PNG")
        self._written.append(path)


def _palette() -> list[int]:
    """Black for class 0, and then hues that lie far from the ones before."""
    colours = (
        hsv_to_rgb(n * _GOLDEN_RATIO % 1, 0.8, 1 - n % 3 / 5) for n in range(1, _PALETTE_SIZE)
    )
    return [0, 0, 0, *(round(255 * part) for colour in colours for part in colour)]


def _distinct_stems(files: Sequence[Path]) -> list[str]:
    """Namesakes, as from two folders, are numbered from the second on."""
    stems: dict[str, str] = {}
    namesakes = Counter[str]()
    for file in files:
        stem = file.stem
        while stem.casefold() in stems:
            namesakes[file.stem] += 1
            stem = f"{file.stem}-{namesakes[file.stem] + 1}"
        stems[stem.casefold()] = stem
    return list(stems.values())
