"""Writing what a model gave: as arrays, a class map or a picture."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from archspec.data.encoding import write_class_map, write_picture
from archspec.data.pictures import MODES
from archspec.data.samples import Sample
from archspec.diagnostics.errors import ArchspecError
from archspec.runtime.meaning import CLASS_TASKS
from archspec.runtime.predictor import Predictor
from archspec.support.files import claim, replacing
from archspec.support.names import UniqueNames

_FILE_SUFFIXES = ".npy", ".npz", ".png"


class OutputWriter:
    """Writes the outputs for `files` to `target`. It refuses at once what it couldn't write.

    An `.npy` file gets the one output, with a row for each sample of all the files, and an `.npz`
    file each output likewise. A `.png` file gets one class map or picture. A folder gets each
    file's arrays, and its `.png` if there can be one, under that file's name.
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
            if not self._why_no_png():
                suffixes.append(".png")
            stems = UniqueNames(ignore_case=True)
            for file in files:
                stem = stems.unique(file.stem, separator="-")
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
        if suffix == ".png" and (reason := self._why_no_png()):
            raise ArchspecError(reason)
        if suffix == ".png" and self._count > 1:
            raise ArchspecError(f"one picture can't hold {self._count} results; name a folder")

    def _why_no_png(self) -> str | None:
        output, task = self._predictor.outputs[0], self._predictor.meaning.task
        opening = f"`{output.name}` is {output}"
        if not output.is_map:
            return (
                f"{opening}, and a .png is for a map, as with --task segment or --task restore; "
                "name an .npy file"
            )
        if task is None:
            return (
                f"{opening}, and the model doesn't say what that means. For a class map, add "
                "--task segment; for a picture, --task restore; or name an .npy file"
            )
        if task == "restore" and output.channels not in (None, *MODES):
            return f"{opening}, and a picture has 1 to 4 channels; name an .npy file"
        if task == "regress" or (task == "multilabel" and output.channels != 1):
            return (
                f"a map for `{task}` is no picture; name an .npy file, or choose --task segment "
                "or --task restore"
            )
        if len(self._predictor.reader.ports[0].shape) != len(output.shape) and task != "restore":
            return f"{opening}, but the input is no picture over which to lay it; name an .npy file"
        return None

    def add(self, file: Path, sample: Sample, outputs: Sequence[np.ndarray]) -> None:
        if self._joined:
            self._rows.append(outputs)
        for path in self._paths.get(file, ()):
            if path.suffix.lower() != ".png":
                self._write_arrays(path, outputs)
            elif len(outputs[0]) == 1:
                self._write_png(path, sample, outputs[0])
            elif len(self._paths[file]) == 1:
                raise ArchspecError(f"`{file}` holds a batch, and one picture only one result")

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
        ports = self._predictor.outputs
        if len(arrays) < len(ports):
            raise ArchspecError(
                f"`{path}` wasn't written: the picture ran in tiles, which give only "
                f"`{ports[0].name}`; name a .png file"
            )
        with replacing(path) as (draft,), draft.open("wb") as file:
            if path.suffix.lower() == ".npy":
                np.save(file, arrays[0])
            else:  # `np.savez` would take an output called `file` for its own argument.
                with ZipFile(file, "w") as archive:
                    for port, array in zip(ports, arrays, strict=True):
                        with archive.open(f"{port.name}.npy", "w", force_zip64=True) as member:
                            np.save(member, array)
        self._written.append(path)

    def _write_png(self, path: Path, sample: Sample, output: np.ndarray) -> None:
        predictor = self._predictor
        with replacing(path) as (draft,):
            if predictor.meaning.task in CLASS_TASKS:
                count = predictor.outputs[0].channels_first(output).shape[1]
                write_class_map(draft, predictor.class_map(sample, output), count)
            else:
                write_picture(draft, predictor.restored(sample, output), is_deep=sample.is_deep)
        self._written.append(path)
