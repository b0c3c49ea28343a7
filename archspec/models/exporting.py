"""Exporting a model as an ONNX file, for the command line and for Python.

The file is made in stages, each of which can be checked against the one before:

    fused float model  →  int8, if asked  →  preprocessing in front, if asked
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import onnx

from archspec.analysis.sizes import fitting
from archspec.backends.onnx.export import data_file, fits_one_file, write_model
from archspec.backends.onnx.front import add_front
from archspec.backends.onnx.model import OnnxModel, OnnxOptions, for_inference
from archspec.data.ports import NO_PREPROCESS, mark_channels, ports_of, preprocess_for
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.ir.preprocess import CLASSES_KEY, Preprocess
from archspec.models.opening import LoadedModel
from archspec.support.files import claim, refuse_inputs, replacing, scratch_folder
from archspec.weights.origin import TRAINING_KEY, Training, training_of_export
from archspec.weights.record import training_to_metadata
from archspec.weights.tensors import Tensors, untrained

if TYPE_CHECKING:
    from logging import Logger

_File = str | os.PathLike[str]
RealInputs = _File | Sequence[_File] | np.ndarray | Mapping[str, np.ndarray]
"""Pictures, array files, or folders of them; or an array, or arrays by input name."""

DTYPES = "float32", "float16", "int8"
_MOST_CALIBRATION_INPUTS = 256
_MOST_VERIFIED_INPUTS = 32
_SIZE_STEPS = 1, 2, 3, 5


class ExportOptions(NamedTuple):
    """How a model is exported.

    `verify` is true, or real inputs to compare on as well. `seed` draws missing weights.
    """

    opset: int = 18
    dynamic: bool = False
    dtype: str = "float32"
    batch: int | None = None
    preprocess: bool = False
    calibrate: RealInputs | None = None
    verify: bool | RealInputs = False
    seed: int = 0
    force: bool = False

    def check(self) -> None:
        if self.dtype not in DTYPES:
            raise ArchspecError(
                f"`dtype` must be 'float32', 'float16' or 'int8', not {self.dtype!r}"
            )
        if (self.dtype == "int8") == (self.calibrate is None):
            raise ArchspecError(
                "int8 takes its ranges from real inputs, so the two go together: "
                "--dtype int8 --calibrate FOLDER (`dtype='int8', calibrate=FOLDER`)"
            )
        if self.batch is not None and not (isinstance(self.batch, int) and self.batch > 0):
            raise ArchspecError(f"`batch` must be a whole number above 0, not {self.batch!r}")

    @property
    def verifies(self) -> bool:
        return self.verify is not False and self.verify is not None

    @property
    def before_quantising(self) -> OnnxOptions:
        real: Literal["float32", "float16"] = "float16" if self.dtype == "float16" else "float32"
        return OnnxOptions(self.opset, self.dynamic, real, self.batch)


@dataclass
class ExportReport:
    """The files that were written, `lines` on what was measured, and what needs attention."""

    training: Training
    files: list[Path] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn(self, *warnings: str) -> None:
        self.warnings += [each for each in warnings if each not in self.warnings]

    def log(self, logger: "Logger") -> None:
        for line in self.lines:
            logger.info("%s: %s", self.files[0], line)
        for warning in self.warnings:
            logger.warning("%s: %s", self.files[0], warning)


def export_onnx(
    model: LoadedModel, path: Path, options: ExportOptions, *, named: bool = True
) -> ExportReport:
    """Write the network as it acts in eval mode. A path that the user `named` may be replaced."""
    options.check()
    export = _Export(model, options)
    data = data_file(path)
    for each in path, data:
        refuse_inputs(each, model.network.files)
    with replacing(data, path) as (data_draft, draft):
        export.write(draft)
        training = export.report.training
        claim(path, [], options.force, lambda old: _may_replace(old, training, named))
        if data_draft.exists():
            claim(data, [], options.force or path.exists())
        export.report.files = [path, data] if data_draft.exists() else [path]
    return export.report


def _may_replace(path: Path, new: Training, named: bool) -> bool:
    """Whether an export with weights of the `new` origin may replace a file without `force`.

    Random weights never replace real ones.
    """
    old = training_of_export(path)
    if old == "untrained" or not named:
        return old == "untrained"
    if new == "trained":
        return old is not None or path.suffix.lower() == ".onnx"
    return new == old


def _takes_every_size(graph: Graph) -> bool:
    """Whether a network of one picture takes its neighbouring sizes, and its output follows."""
    if not any(graph.free_axes[graph.eval_outputs[0].node]):
        return False
    channels, *sides = graph.inputs[0].shape
    larger = [((channels, *(side + step for side in sides)),) for step in _SIZE_STEPS]
    return all(fitting(graph.nodes, larger))


class _Export:
    """The stages of one export. Those that aren't asked for aren't even imported."""

    def __init__(self, model: LoadedModel, options: ExportOptions) -> None:
        self._graph, self._options = model.network.graph, options
        self._tensors = untrained(self._graph, options.seed) | dict(model.tensors)
        self._inputs, self._outputs = ports_of(self._graph)
        self._stated = model.network.processing
        self._entries = training_to_metadata(model.report.training)
        if model.network.classes is not None:
            self._entries[CLASSES_KEY] = str(model.network.classes)
        self._preprocess = preprocess_for(self._stated.preprocess, self._inputs, self._outputs)
        self.report = ExportReport(model.training)
        if options.preprocess and not (self._preprocess and len(self._inputs) == 1):
            raise ArchspecError(
                "--preprocess is for a network with one input, a picture of 1 to 4 channels, "
                f"but `{self._graph.name}` takes {', '.join(map(str, self._inputs))}"
            )
        self._for_frames = self._preprocess
        if options.preprocess and self._stated.task == "restore":
            self._keep_frames_whole()

    def _keep_frames_whole(self) -> None:
        """Never crop a picture that is to be restored; leave it at its own size if possible."""
        uncropped = (self._stated.preprocess or Preprocess()).at_own_size()
        size = self._inputs[0].size
        assert size
        self._preprocess = self._for_frames = uncropped.at(size, keep_whole=True)
        if self._options.dynamic or _takes_every_size(self._graph):
            self._options, self._for_frames = self._options._replace(dynamic=True), uncropped

    def write(self, path: Path) -> None:
        options = self._options
        calibration = self._real_inputs(options.calibrate, _MOST_CALIBRATION_INPUTS)
        compared = self._real_inputs(options.verify, _MOST_VERIFIED_INPUTS)
        model, tensors = for_inference(self._graph, self._tensors, options.before_quantising)
        if calibration and not fits_one_file(model):
            raise ArchspecError("a network of over 2 GB can't be exported in int8")
        mark_channels(model.structure.graph, [*self._inputs, *self._outputs])
        with scratch_folder(path.parent) as folder:
            network = folder / "network.onnx" if options.preprocess else path
            if calibration:
                if options.verifies:
                    self._write_stage(model, tensors, folder / "float.onnx")
                    self._verify(folder / "float.onnx", compared)
                model, tensors = self._quantised(model, tensors, calibration), {}
            self._write_stage(model, tensors, network)
            if options.verifies and not calibration:
                self._verify(network, compared)
            if options.preprocess:
                self._write_with_frames(model, tensors, path, network)

    def _write_stage(self, model: OnnxModel, tensors: Tensors, path: Path) -> None:
        is_known = self._stated.preprocess or self._options.preprocess
        processing = self._stated._replace(preprocess=self._for_frames if is_known else None)
        others = {entry.key: entry.value for entry in model.structure.metadata_props}
        own = {TRAINING_KEY: self.report.training, **processing.to_metadata(), **self._entries}
        onnx.helper.set_model_props(model.structure, own | others)  # The mark must come first.
        write_model(model, tensors, path)

    def _real_inputs(self, given: RealInputs | bool | None, most: int) -> list[np.ndarray]:
        if given is None or isinstance(given, bool):
            return []
        from archspec.data.samples import SampleReader, real_inputs

        reader = SampleReader(self._inputs, self._preprocess, bool(self._stated.preprocess))
        inputs, warnings = real_inputs(given, reader, most)
        self.report.warn(*warnings)
        return inputs

    def _verify(self, path: Path, compared: Sequence[np.ndarray]) -> None:
        from archspec.verify.export import verify_export

        options = self._options.before_quantising
        lines = verify_export(path, self._graph, self._tensors, options, compared)
        opening = "before quantising, " if self._options.dtype == "int8" else ""
        self.report.lines += [opening + line for line in lines]

    def _quantised(
        self, model: OnnxModel, tensors: Tensors, samples: list[np.ndarray]
    ) -> OnnxModel:
        from archspec.backends.onnx.passes.writer import with_weights
        from archspec.backends.onnx.quantising.quantise import quantise

        outcome = quantise(with_weights(model, tensors), samples, self._options.batch)
        self.report.lines += outcome.lines()
        self.report.warn(*outcome.warnings())
        return OnnxModel(outcome.model, {})

    def _write_with_frames(
        self, model: OnnxModel, tensors: Tensors, path: Path, earlier: Path
    ) -> None:
        from archspec.backends.onnx.preprocessing import preprocess_model

        preprocess, port = self._for_frames, self._inputs[0]
        assert preprocess
        if not self._stated.preprocess:
            self.report.warn(NO_PREPROCESS)
        front = preprocess_model(model.structure, port, preprocess)
        add_front(model.structure.graph, front.graph)
        self._write_stage(model, tensors, path)
        if self._options.verifies:
            from archspec.verify.preprocessing import verify_frames

            dtype = self._options.before_quantising.dtype
            verdict = verify_frames(path, front, earlier, port, preprocess, dtype)
            self.report.lines.append(verdict)
