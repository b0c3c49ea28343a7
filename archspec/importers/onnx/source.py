"""An ONNX file as something to import and to verify against."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, inliner, numpy_helper
from torch import Tensor

from archspec.backends.pytorch.build import build_module
from archspec.diagnostics.errors import ArchspecError
from archspec.importers import verify
from archspec.importers.core.assemble import Imported
from archspec.importers.input_shapes import given_shapes
from archspec.importers.onnx.op_types import REAL_TYPES
from archspec.importers.onnx.translate import OnnxReader, array_of, subgraphs
from archspec.importers.torch.tracing import BATCH, brief
from archspec.ops.shapes import MAX_AXES, Shape, show
from archspec.verify.compare import outputs_of, responds


class OnnxSource:
    def __init__(self, path: Path, input: object, name: str) -> None:
        self._path = path
        self._model = _load(path)
        stored = {tensor.name for tensor in self._model.graph.initializer}
        ports = [port for port in self._model.graph.input if port.name not in stored]
        declared = {port.name: _declared_shape(port) for port in ports}
        if not declared:
            raise ArchspecError(f"`{path}` has no inputs")
        self.shapes: Mapping[str, Shape] = _shapes(declared, input)
        self._fixed_batch = max(sizes[0] for sizes in declared.values())
        self._reader = OnnxReader(
            self._model, path.parent, self.shapes, self._fixed_batch or BATCH, name
        )

    def capture(self) -> Imported:
        return self._reader.read()

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self._values(inputs, [port.name for port in self._model.graph.output])

    def look_inside(self, imported: Imported, spec: verify.Spec) -> str:
        """Scales near zero and fresh statistics hide whole branches, so compare each layer too."""
        lenders = {node.owner for node in imported.graph.layers}
        names = {
            spec.keys[next(iter(node.weights))].rpartition(".")[0]: name
            for node, name in self._reader.landmarks().items()
            if node.weights and not node.owner and node not in lenders
        }
        if not names:
            return ""
        inputs = verify.probes(self.shapes.values(), seed=1)
        wanted = dict(zip(names, self._values(inputs, [*names.values()]), strict=True))
        wanted = {path: value for path, value in wanted.items() if value.isfinite().all()}
        model, errors = build_module(spec.graph, spec.tensors).eval(), [0.0]

        def check(path: str, _module: object, _inputs: object, got: Tensor) -> None:
            errors.append(verify.compare([f"`{path}`"], [got], [wanted[path]]).error)

        for path in wanted:
            model.get_submodule(path).register_forward_hook(partial(check, path))
        outputs_of(model, inputs)
        lively = sum(map(responds, wanted.values()))
        return (
            f"and so do the values of {len(wanted):,} layers inside ({lively:,} respond to the "
            f"input), {verify.Agreement(max(errors), bool(lively))}"
        )

    def _values(self, inputs: Sequence[Tensor], names: Sequence[str]) -> list[Tensor]:
        """A file with a fixed batch gets the samples in batches of that size."""
        session = _session(self._model, self._path, names)
        count = len(inputs[0])
        size = self._fixed_batch or count
        batches = torch.arange(-(-count // size) * size).remainder(count).view(-1, size)
        feeds = [
            {name: x[batch].float().numpy() for name, x in zip(self.shapes, inputs, strict=True)}
            for batch in batches
        ]
        try:
            results = [session.run(names, feed) for feed in feeds]
        except Exception as error:
            raise ArchspecError(f"ONNX Runtime can't run `{self._path}`: {brief(error)}") from None
        return [
            torch.from_numpy(np.concatenate(parts)[:count]) for parts in zip(*results, strict=True)
        ]


def _load(path: Path) -> ModelProto:
    if not path.is_file():
        raise ArchspecError(
            f"there is no file `{path}`; a source is an `.onnx` file, `torchvision:NAME`, "
            "`timm:NAME` or `package.module:factory`"
        )
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        hint = "it is cut short or damaged"
        if path.suffix != ".onnx":
            hint = "for weights in a checkpoint, import the module as `package.module:factory`"
        raise ArchspecError(f"`{path}` isn't an ONNX model; {hint}") from None
    if not model.graph.output:
        raise ArchspecError(f"`{path}` isn't an ONNX model; it holds no graph with outputs")
    model = inliner.inline_local_functions(model) if model.functions else model
    _in_float32(model.graph, path.parent)
    return model


def _in_float32(graph: GraphProto, folder: Path) -> None:
    """Specs compute in float32, so that is how the file is read and run."""
    others = REAL_TYPES - {TensorProto.FLOAT}
    attributes = [each for node in graph.node for each in node.attribute]
    for tensor in *graph.initializer, *(each.t for each in attributes if each.HasField("t")):
        if tensor.data_type in others:
            array = array_of(tensor, folder).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for each in attributes:
        if each.name == "to" and each.i in others:
            each.i = TensorProto.FLOAT
    for port in *graph.input, *graph.output, *graph.value_info:
        if port.type.tensor_type.elem_type in others:
            port.type.tensor_type.elem_type = TensorProto.FLOAT
    for inner in (inner for node in graph.node for inner in subgraphs(node)):
        _in_float32(inner, folder)


def _declared_shape(port: ValueInfoProto) -> Shape:
    """With the batch. A free axis is 0."""
    tensor = port.type.tensor_type
    if tensor.elem_type != TensorProto.FLOAT:
        raise ArchspecError(f"the input `{port.name}` isn't of a floating-point type")
    if not 1 <= len(tensor.shape.dim) - 1 <= MAX_AXES:
        raise ArchspecError(f"the input `{port.name}` must have a batch and 1 to {MAX_AXES} axes")
    return tuple(max(axis.dim_value, 0) for axis in tensor.shape.dim)


def _shapes(declared: Mapping[str, Shape], input: object) -> dict[str, Shape]:
    if input is None and all(all(sizes[1:]) for sizes in declared.values()):
        return {name: sizes[1:] for name, sizes in declared.items()}
    given = [*given_shapes(input, [*declared]).values()]
    if len(given) != len(declared):
        raise ArchspecError(f"the file's inputs are {', '.join(f'`{n}`' for n in declared)}")
    for (name, (_, *own)), shape in zip(declared.items(), given, strict=True):
        if len(own) != len(shape) or any(a not in (0, b) for a, b in zip(own, shape, strict=True)):
            raise ArchspecError(
                f"the file's input `{name}` is {show([size or '?' for size in own])}, not "
                f"{show(shape)}; import it as it is, then change the spec's `input`"
            )
    return dict(zip(declared, given, strict=True))


def _session(model: ModelProto, path: Path, names: Sequence[str]) -> onnxruntime.InferenceSession:
    """One that can give these values too."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    folder_key = "session.model_external_initializers_file_folder_path"
    settings.add_session_config_entry(folder_key, str(path.parent.absolute()))
    outputs = model.graph.output
    own = {port.name for port in outputs}
    count = len(outputs)
    outputs.extend(ValueInfoProto(name=name) for name in names if name not in own)
    try:
        serialised = model.SerializeToString()
        return onnxruntime.InferenceSession(serialised, settings, ["CPUExecutionProvider"])
    except Exception as error:
        raise ArchspecError(f"ONNX Runtime can't load `{path}`: {brief(error)}") from None
    finally:
        del outputs[count:]
