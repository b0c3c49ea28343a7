"""Opening a model or an ONNX file in ONNX Runtime, with what its structure tells about it."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from archspec.analysis.coverage import Coverage, Stretch, coverage_of
from archspec.analysis.probabilities import distribution_of
from archspec.backends.onnx.class_names import ultralytics_classes
from archspec.backends.onnx.export import write_model
from archspec.backends.onnx.front import remove_front
from archspec.backends.onnx.model import OnnxOptions, for_inference
from archspec.backends.onnx.probabilities import output_distribution
from archspec.backends.onnx.runtime import open_guarded, open_session, run_session
from archspec.backends.onnx.unedited import listed_graph
from archspec.data.examples import recorded_columns
from archspec.data.ports import Port, ports_of, ports_of_onnx, preprocess_for
from archspec.data.samples import SampleReader
from archspec.diagnostics.errors import ArchspecError
from archspec.frontend.draft import Options
from archspec.ir.graph import Graph
from archspec.ir.preprocess import CLASSES_KEY, TASKS, Processing, Size, Task, task_misfit
from archspec.models.opening import LoadedModel, open_network
from archspec.ops.capabilities import Distribution
from archspec.ops.types import Type
from archspec.passes.cut import UnknownLayer, cut_after
from archspec.runtime.predictor import Backend, Predictor, with_channels_first
from archspec.runtime.tiles import Forward, Sizing, probed_sizing, sizing_of
from archspec.support.files import scratch_folder
from archspec.weights.origin import TRAINING_KEY
from archspec.weights.record import training_from_metadata
from archspec.weights.tensors import Tensors, untrained

_TRIAL_SIDES = 128, 256, 512
"""Sizes at which to read the layers of a file whose sides are free."""


class Runnable(NamedTuple):
    """A model, the `files` that it came from, and the record of its `training`, if any.

    `for_task` gives its predictor for a task, or with None for the model's own. `for_layer` gives
    one whose output is the values of the layer or the block at a path.
    """

    for_task: Callable[[Task | None], Predictor]
    for_layer: Callable[[str], Predictor]
    task: Task | None
    files: list[Path]
    training: Mapping[str, object] | None

    @property
    def predictor(self) -> Predictor:
        return self.for_task(self.task)


def open_runnable(
    model: object,
    load: Callable[[], LoadedModel],
    is_as_it_stands: bool,
    task: Task | None,
    untrained: bool,
) -> Runnable:
    """Any model, which `load` opens unless it is an ONNX file that can run as it stands.

    `task` wins over the model's own. Random weights are refused unless `untrained` allows them.
    """

    def refuse_random(name: object, mark: str) -> None:
        if mark != "trained" and not untrained:
            raise ArchspecError(
                f"`{name}` is {mark}, so its answers would mean nothing; train it with "
                "`archspec train`, give it --weights, or run it as it is with --untrained"
            )

    path = Path(model) if isinstance(model, str | os.PathLike) else None
    if path and path.suffix.lower() == ".onnx" and is_as_it_stands and path.is_file():
        try:
            proto = onnx.load(path, "protobuf", load_external_data=False)
        except DecodeError:
            raise ArchspecError(f"`{path}` isn't a whole ONNX file") from None
        metadata = {entry.key: entry.value for entry in proto.metadata_props}
        refuse_random(path, metadata.get(TRAINING_KEY, "trained"))
        file = _OnnxFile(path, proto, metadata)

        def for_layer(layer: str) -> Predictor:
            return file.layer_predictor(layer) or _Exported(load()).layer_predictor(layer)

        recorded = training_from_metadata(metadata)
        return _runnable(file.predictor, for_layer, task, [path], recorded)
    loaded = load()
    refuse_random(path or loaded.network.name, loaded.training)
    record, files = loaded.network.record, loaded.network.files
    exported, training = _Exported(loaded), record and record.training
    return _runnable(exported.predictor, exported.layer_predictor, task, files, training)


def _runnable(
    for_task: Callable[[Task | None], Predictor],
    for_layer: Callable[[str], Predictor],
    task: Task | None,
    files: list[Path],
    training: Mapping[str, object] | None,
) -> Runnable:
    """One whose predictors read a table's columns by the names that they had in training."""

    def by_name(predictor: Predictor) -> Predictor:
        predictor.reader = predictor.reader._replace(signal=recorded_columns(training, "signal"))
        return predictor

    return Runnable(
        cache(lambda task: by_name(for_task(task))),
        lambda layer: by_name(for_layer(layer)),
        task,
        files,
        training,
    )


def graph_backend(graph: Graph, forward: Forward, sizing: Sizing | None) -> Backend:
    """For a graph that `forward` computes."""
    output = graph.eval_outputs[0].node
    coverage = cache(lambda *sizes: coverage_of(graph, output))
    return Backend(forward, *ports_of(graph), distribution_of(graph, output), coverage, sizing)


class _Exported:
    """A model that is exported to run. Weights that it lacks are drawn at random."""

    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self._forwards: dict[bool, Forward] = {}

    def predictor(self, task: Task | None) -> Predictor:
        network, graph = self._model.network, self._model.network.graph
        processing = _with_task(network.processing, task, ports_of(graph)[1][0])
        sizing = sizing_of(graph) if processing.task == "restore" else None
        backend = graph_backend(graph, self._forward(dynamic=bool(sizing)), sizing)
        return Predictor(backend, processing, network.classes)

    def layer_predictor(self, path: str) -> Predictor:
        network = self._model.network
        ports = ports_of(network.graph)
        return _layer_predictor(network.graph, self._tensors, path, network.processing, *ports)

    @property
    def _tensors(self) -> Tensors:
        return untrained(self._model.network.graph, 0) | dict(self._model.tensors)

    def _forward(self, *, dynamic: bool) -> Forward:
        if dynamic not in self._forwards:
            self._forwards[dynamic] = _session(self._model.network.graph, self._tensors, dynamic)
        return self._forwards[dynamic]


def _session(graph: Graph, tensors: Tensors, dynamic: bool) -> Forward:
    exported, fused = for_inference(graph, tensors, OnnxOptions(dynamic=dynamic))
    with scratch_folder() as folder:
        write_model(exported, fused, path := folder / "model.onnx")
        return partial(run_session, open_session(path))


def _layer_predictor(
    graph: Graph,
    tensors: Tensors,
    path: str,
    processing: Processing,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
) -> Predictor:
    """Gives one layer's values as plain numbers, for samples that are read as the whole model with
    these ports reads them. The graph is cut first, so that nothing is fused across the cut."""
    cut, kept = cut_after(graph, tensors, path)
    forward = _session(cut, kept, dynamic=None in inputs[0].shape)
    backend = graph_backend(cut, forward, None)._replace(inputs=inputs, form=None)
    predictor = Predictor(backend, Processing(task="regress"))
    stated = processing.preprocess
    predictor.reader = SampleReader(inputs, preprocess_for(stated, inputs, outputs), bool(stated))
    return predictor


def _with_task(processing: Processing, task: Task | None, output: Port) -> Processing:
    if task is None:
        return processing
    if task not in TASKS:
        raise ArchspecError(f"`task` is one of {', '.join(TASKS)}; not {task!r}")
    if output.shape and (misfit := task_misfit(task, tuple(size or 0 for size in output.shape))):
        raise ArchspecError(f"--task {misfit}")
    return processing._replace(task=task)


class _OnnxFile:
    """Any ONNX file whose inputs and outputs are tensors with the batch first.

    What its first output is follows from its layers as we listed them, or else from its nodes.
    """

    def __init__(self, path: Path, model: onnx.ModelProto, metadata: Mapping[str, str]) -> None:
        self._path, self._model, self._metadata = path, model, metadata
        self._ports = ports_of_onnx(model.graph)
        if not all(self._ports):
            raise ArchspecError(f"`{path}` holds no network with an input and an output")
        self._forward = partial(run_session, open_guarded(path, model))
        remove_front(model.graph)
        self._inputs = ports_of_onnx(model.graph)[0]

    def predictor(self, task: Task | None) -> Predictor:
        (inputs, outputs), forward = self._ports, self._forward
        processing = _with_task(self._processing(outputs[0]), task, outputs[0])
        sizing = self._sizing(forward, inputs, outputs[0]) if processing.task == "restore" else None
        form, classes = self._distribution(outputs[0]), self._metadata.get(CLASSES_KEY, "")
        backend = Backend(forward, inputs, outputs, form, cache(self._coverage), sizing)
        return Predictor(backend, processing, int(classes) if classes.isdecimal() else None)

    def layer_predictor(self, path: str) -> Predictor | None:
        """None unless the file lists its layers. Export has folded their norms into them."""
        from archspec.importers.onnx.file import read_model
        from archspec.importers.onnx.own_files import from_layer_list

        if self._own_graph is None:
            return None
        types = [Type(x.type.stored) for x in self._own_graph.inputs]
        network = read_model(self._path).network
        listed = from_layer_list(network, self._path.parent, self._path.stem, types)
        if listed is None:
            return None
        processing = Processing.from_metadata(self._metadata)
        ports = self._inputs, self._ports[1]
        try:
            return _layer_predictor(listed.graph, listed.tensors, path, processing, *ports)
        except UnknownLayer as error:
            raise ArchspecError(f"{error} (in an ONNX file, a norm is part of its conv)") from None

    def _processing(self, output: Port) -> Processing:
        """What we recorded, or else another tool's names for the classes of a classifier."""
        own, foreign = Processing.from_metadata(self._metadata), ultralytics_classes(self._metadata)
        names_output = output.is_vector and len(foreign.labels) == output.channels
        return own.or_else(foreign) if names_output else own

    def _distribution(self, output: Port) -> Distribution | None:
        if graph := self._own_graph:
            return distribution_of(graph, graph.eval_outputs[0].node)
        return output_distribution(self._model, None if output.is_vector else output.channels)

    def _coverage(self, sizes: tuple[int, ...], map_sizes: tuple[int, ...]) -> Coverage:
        whole = tuple(map(Stretch.whole, sizes))
        ratios = [Fraction(out, size) for out, size in zip(map_sizes, sizes, strict=False)]
        if len(map_sizes) != len(sizes) or all(ratio.denominator == 1 for ratio in ratios):
            return whole
        graph = self._listed(sizes)
        if graph is None and not any(map(_loses_a_margin, self._model.graph.node)):
            return whole
        if graph := graph or self._imported(sizes):
            return coverage_of(graph, graph.eval_outputs[0].node)
        raise ArchspecError(
            f"`{self._path}` has unpadded windows and can't be imported, so there is no telling "
            "where its map lies; write the map as it is, to an .npy file"
        )

    def _sizing(self, forward: Forward, inputs: list[Port], output: Port) -> Sizing | None:
        if len(inputs) > 1 or len(inputs[0].shape) != 3 or len(output.shape) != 3:
            return None
        if size := self._inputs[0].size:
            graph = self._own_graph or self._imported(size)
            sizing = sizing_of(graph) if graph else None
            return sizing and sizing.only(size)
        if self._own_graph:
            return sizing_of(self._own_graph)

        def blank(size: Size) -> np.ndarray:
            return np.zeros((1, inputs[0].channels or 1, *size), inputs[0].dtype)

        return probed_sizing(with_channels_first(forward, inputs[0], output), blank)

    @cached_property
    def _own_graph(self) -> Graph | None:
        """The listed layers, at the file's size or, along free axes, at one that they take."""
        for side in _TRIAL_SIDES:
            if graph := self._listed(tuple(size or side for size in self._inputs[0].sides)):
                return graph
        return None

    def _listed(self, sizes: tuple[int, ...]) -> Graph | None:
        return listed_graph(self._model, self._path.stem, list(map(Type, self._shapes(sizes))))

    def _imported(self, sizes: tuple[int, ...]) -> Graph | None:
        names = (port.name for port in self._inputs)
        shapes = dict(zip(names, map(list, self._shapes(sizes)), strict=True))
        with suppress(ArchspecError, ImportError):
            return open_network(self._path, Options(input=shapes)).graph
        return None

    def _shapes(self, sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
        """The inputs' shapes, with the first at these spatial sizes."""
        first, *others = self._inputs
        channels = first.channels or 1
        own = (*sizes, channels) if first.channels_last else (channels, *sizes)
        return [own, *(tuple(size or 1 for size in port.shape) for port in others)]


def _loses_a_margin(node: onnx.NodeProto) -> bool:
    """Whether it slides overlapping windows without padding, or cuts a part out."""
    attributes = {each.name: each for each in node.attribute}
    if node.op_type == "Slice":
        return True
    if node.op_type not in ("Conv", "ConvTranspose", "MaxPool", "AveragePool"):
        return False
    if "auto_pad" in attributes and attributes["auto_pad"].s.startswith(b"SAME"):
        return False
    if "kernel_shape" not in attributes:
        return True
    kernel = np.array(attributes["kernel_shape"].ints)
    dilations, strides, pads = (
        np.array(attributes[name].ints if name in attributes else default)
        for name, default in (("dilations", 1), ("strides", 1), ("pads", [0, 0]))
    )
    return bool(((kernel - 1) * dilations + 1 - strides > pads.reshape(2, -1).sum(0)).any())
