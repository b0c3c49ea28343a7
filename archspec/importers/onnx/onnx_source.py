"""An ONNX file as something to import and to verify against."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path

from torch import Tensor, nn

from archspec.backends.onnx.class_names import ultralytics_classes
from archspec.backends.pytorch.build import build_module
from archspec.diagnostics.errors import ArchspecError
from archspec.importers.input_shapes import scalar_notes, without
from archspec.importers.onnx.dequantise import dequantised, is_quantised
from archspec.importers.onnx.file import read_model
from archspec.importers.onnx.front import front_agrees
from archspec.importers.onnx.own_files import from_layer_list
from archspec.importers.onnx.ports import cut_at, fix_scalars, input_types, loosen
from archspec.importers.onnx.recurrent_files import length_sorts, put_batch_first
from archspec.importers.onnx.runtime import Runtime
from archspec.importers.onnx.translate import OnnxTranslator
from archspec.importers.results import Imported, LoadedSpec, Types
from archspec.importers.states import batch_second_notes
from archspec.ir.graph import Node
from archspec.ir.preprocess import Processing
from archspec.verify.compare import (
    ONNX_RUNTIME_SCALE,
    compare_module,
    error_of,
    responds,
)
from archspec.verify.inputs import random_inputs

_BATCH = 2
"""The batch at which a file is read, unless it has its own."""
_DEQUANTISED = "the file is quantised; the spec has its weights, and doesn't round its values"
_MAYBE_NO_BATCH = (
    "the input's first axis, of {}, becomes axis {} of `{}`, and no layer with weights shows it to "
    "be a batch; a spec keeps the batch first. If it is one, export the file with that axis free"
)
_EDITED_FRONT = (
    "the preprocessing nodes in front of the network no longer do what the file's metadata says; "
    "the spec is the network without them, and how pictures are prepared is unknown"
)


class OnnxSource:
    """An ONNX file that can be translated to a graph, and run as that graph's reference.

    A quantised file stands for its float form throughout.
    """

    least_scale = ONNX_RUNTIME_SCALE

    def __init__(self, path: Path, input: object, name: str, until: str | None = None) -> None:
        self._path, self._name = path, name
        original, front = read_model(path)
        if until:
            cut_at(original, until)
        scalars = fix_scalars(original, input)
        states = put_batch_first(original.graph)
        self._sorts_batch = bool(length_sorts(original.graph.node))
        self.types, self._batch, self._is_free = input_types(original, without(input, scalars))
        self._vectors = [name for name, each in self.types.items() if len(each.shape) == 1]
        loosen(original, self._is_free)
        metadata = {entry.key: entry.value for entry in original.metadata_props}
        self.processing = Processing.from_metadata(metadata).or_else(ultralytics_classes(metadata))
        if until:
            self.processing = Processing(self.processing.preprocess)
        self._notes = [*scalar_notes(scalars), *batch_second_notes(states)]
        preprocess, first_input = self.processing.preprocess, next(iter(self.types.values()))
        if front and not (preprocess and front_agrees(front, preprocess, first_input)):
            self.processing = self.processing._replace(preprocess=None)
            self._notes.append(_EDITED_FRONT)
        self._model = dequantised(original, path.parent) if is_quantised(original) else original
        self._runtime, self._quantised = (
            Runtime(model, path, [*self.types], self._batch) for model in (self._model, original)
        )
        self._is_quantised = self._model is not original
        if self._is_quantised:
            self._notes.append(_DEQUANTISED)
        self._counterparts: Mapping[Node, tuple[str, list[int]]] = {}

    def at(self, types: Types) -> "OnnxSource":
        other = copy(self)
        other.types = types
        return other

    def with_responsive_weights(self) -> "OnnxSource":
        return self

    def capture(self, *, fixed: bool = False) -> Imported:
        folder, batch = self._path.parent, self._batch or _BATCH
        if listed := from_layer_list(self._model, folder, self._name, [*self.types.values()]):
            return listed._replace(notes=self._notes)
        translator = OnnxTranslator(
            self._model,
            folder,
            self._name,
            self.types,
            batch,
            free=self._is_free and not fixed,
            any_batch=not self._batch,
            vectors=self._vectors,
        )
        imported = translator.translate()
        self._counterparts = translator.counterparts()
        for number, axis in imported.moved_batches.items():
            name = self._model.graph.output[number].name
            if self._batch > 1 and not imported.tensors:
                raise ArchspecError(_MAYBE_NO_BATCH.format(self._batch, axis, name))
            for runtime in self._runtime, self._quantised:
                runtime.batch_axes[name] = axis
        return imported._replace(notes=[*self._notes, *imported.notes])

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        # Lengths are drawn in falling order, which wouldn't show a sort that is never undone.
        shift = int(self._sorts_batch)
        outputs = self._runtime.run([x.roll(shift, 0) for x in self._as_declared(inputs)])
        return [y.roll(-shift, 0) for y in outputs]

    def _as_declared(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The inputs, with vectors for those that are given as signals with one channel."""
        pairs = zip(self.types, inputs, strict=True)
        return [x.flatten(1) if name in self._vectors else x for name, x in pairs]

    def check_inside(self, imported: Imported, spec: LoadedSpec) -> list[str]:
        inputs = random_inputs(spec.graph, seed=1)
        lines = [self._compare_layers(imported, spec, inputs)]
        if self._is_quantised:
            lines.append(self._compare_quantised(spec, inputs))
        if self._runtime.is_fallback:
            lines.append(f"the source ran in {self._runtime.title}, as ONNX Runtime can't load it")
        return [line for line in lines if line]

    def _compare_layers(
        self, imported: Imported, spec: LoadedSpec, inputs: Sequence[Tensor]
    ) -> str:
        """Compare the value of each layer that has weights, and say what was compared.

        The outputs aren't enough: scales near zero and fresh statistics hide whole branches.
        """
        owners = {node.owner for node in imported.graph.layers}
        nodes = {key: node for node in spec.graph.layers for key in node.weights}
        own = {node.path: node for node in imported.graph.layers}
        pairs = {
            nodes[spec.keys[next(iter(node.weights))]]: counterpart
            for found, counterpart in self._counterparts.items()
            if (node := own.get(found.path))
            and node.weights
            and not node.owner
            and node not in owners
        }
        if not pairs:
            return ""
        values = self._runtime.run(inputs, [name for name, _ in pairs.values()])
        finite = {node: x for node, x in zip(pairs, values, strict=True) if x.isfinite().all()}
        model = _LayerProbe(
            build_module(spec.graph, spec.tensors), {x: pairs[x][1] for x in finite}
        )

        def reference(given: Sequence[Tensor]) -> list[Tensor]:
            return [*finite.values()] if given is inputs else self._runtime.run(given)

        paths = [node.path for node in finite]
        equal = compare_module(paths, model.eval(), reference, inputs, least_scale=self.least_scale)
        responding = sum(responds(x, self.least_scale) for x in finite.values())
        counts = f"{len(paths):,} compared, {responding:,} responding to the input"
        return f"and so do the values of layers inside ({counts}), {equal}"

    def _compare_quantised(self, spec: LoadedSpec, inputs: Sequence[Tensor]) -> str:
        """Say how far the quantised file is from its float form.

        The inputs run from 0 to 1, which lies in the calibrated range of most files.
        """
        inputs = [x.sigmoid() if x.is_floating_point() else x for x in inputs]
        opening = "the source here is the file without its rounding"
        try:
            error = max(map(error_of, self._runtime.run(inputs), self._quantised.run(inputs)))
        except ArchspecError as refusal:
            return f"{opening}; {refusal}"
        return f"{opening}; with it, the outputs differ by {error:.1%} of their scale on noise"


class _LayerProbe(nn.Module):
    """A network that gives the values of these layers, each with its axes in this order."""

    def __init__(self, network: nn.Module, orders: Mapping[Node, Sequence[int]]) -> None:
        super().__init__()
        self.network = network
        self._orders = orders
        self._values: dict[Node, Tensor] = {}
        for node in orders:
            network.get_submodule(node.path).register_forward_hook(partial(self._keep, node))

    def _keep(self, node: Node, _module: nn.Module, _inputs: object, value: Tensor) -> None:
        value = value.movedim(-1, 1) if node.call_layout == "channels_last" else value
        self._values[node] = value.permute(*self._orders[node]).clone()

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        self.network(*inputs)
        return [self._values.pop(node) for node in self._orders]
