"""An ONNX model as a graph."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.reference import ReferenceEvaluator

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.core.assemble import Imported, Translation
from archspec.importers.core.materialise import materialise, reshape
from archspec.importers.core.terms import Const, Inexpressible, Place, Term
from archspec.importers.core.views import View, plain
from archspec.importers.onnx import op_types
from archspec.importers.onnx.layers import names_parameter
from archspec.importers.onnx.names import frames_of
from archspec.importers.torch.tracing import brief
from archspec.ir.graph import Node
from archspec.ops.base import Op
from archspec.ops.registry import operators
from archspec.ops.shapes import Shape

_FEW = 4
"""So few numbers, as in an image's mean, are constants unless their name says otherwise."""


class OnnxReader:
    """`shapes` are by the file's input names, and `folder` holds its external data."""

    def __init__(
        self, model: ModelProto, folder: Path, shapes: Mapping[str, Shape], batch: int, name: str
    ) -> None:
        self._model = model
        self._folder = folder
        self._opsets = {entry.domain: entry.version for entry in model.opset_import}
        self._is_ours = model.producer_name == "archspec"
        self._steps = count()
        named = shapes if len(shapes) > 1 else {"input": next(iter(shapes.values()))}
        self._translation = Translation(name, named, batch)
        self._values: dict[str, Any] = dict(zip(shapes, self._translation.inputs, strict=True))

    def read(self) -> Imported:
        results = self._run(self._model.graph)
        names = [port.name for port in self._model.graph.output] if results[1:] else ["output"]
        names = [f"{name}_{i}" if name in names[:i] else name for i, name in enumerate(names)]
        return self._translation.finish(dict(zip(names, results, strict=True)), next(self._steps))

    def landmarks(self) -> dict[Node, str]:
        """After `read`: the layers whose values the file has too, with its names for them."""
        nodes, own = self._translation.nodes, self._model.graph.node
        values = {name: self._values.get(name) for node in own for name in node.output}
        views = {name: x for name, x in values.items() if isinstance(x, View) and x.is_plain}
        return {nodes[x.term]: name for name, x in views.items() if x.term in nodes}

    def _run(self, graph: GraphProto) -> list[Any]:
        for stored in graph.initializer:
            self._values[stored.name] = self._constant(stored.name, array_of(stored, self._folder))
        nodes, keys = _needed(graph), {stored.name for stored in graph.initializer}
        for node, frames in zip(nodes, frames_of(nodes, keys, self._is_ours), strict=True):
            where = f"at node `{node.name or node.output[0]}`"
            place = Place(next(self._steps), node.op_type, frames, where)
            with self._translation.operation(place) as made:
                if unknown := [name for name in _inputs(node) if name and name not in self._values]:
                    raise Inexpressible(f"it reads `{unknown[0]}`, which no layer gives")
                results = self._call(node, [self._values.get(name) for name in _inputs(node)])
                results = results if isinstance(results, list | tuple) else [results]
                self._values |= zip(node.output, results, strict=False)
                made += [
                    x for each in results for x in (each if isinstance(each, list) else [each])
                ]
        return [self._values.get(port.name) for port in graph.output]

    def _call(self, node: NodeProto, inputs: list[Any]) -> Any:
        kind, settings = node.op_type, _settings(node)
        if card := _card(node):
            return plain(Term(card[0], [materialise(x) for x in inputs]))
        if node.domain not in ("", "ai.onnx"):
            raise Inexpressible(f"it belongs to the domain `{node.domain}`")
        if kind.startswith("Random") or kind in ("Bernoulli", "Multinomial"):
            raise Inexpressible("it is random in inference too")
        if kind == "Constant" and "value" in settings:
            return self._constant(node.output[0], array_of(settings["value"], self._folder))
        if kind == "Identity" and isinstance(inputs[0], Const):  # Equal weights are stored once.
            return self._constant(node.output[0], inputs[0].tensor.numpy())
        if kind == "If" and isinstance(inputs[0], Const):
            return self._run(settings["then_branch" if inputs[0].tensor.item() else "else_branch"])
        if kind in ("Shape", "Size"):
            sizes = inputs[0].shape[settings.get("start") : settings.get("end")]
            return Const(torch.tensor(sizes if kind == "Shape" else prod(sizes), dtype=torch.int64))
        if kind == "CastLike":
            inputs[1] = Const(torch.zeros(())) if isinstance(inputs[1], View) else inputs[1]
            return inputs[0] if isinstance(inputs[0], View) else self._folded(node, inputs)
        if not any(isinstance(each, View | list) for each in inputs):
            return self._folded(node, inputs)
        return self._translated(node, inputs, settings)

    def _translated(self, node: NodeProto, inputs: list[Any], settings: dict[str, Any]) -> Any:
        kind, opset = node.op_type, self._opsets.get("", 1)
        rule = op_types.RULES.get("Upsample" if kind == "Resize" and opset < 11 else kind)
        if rule is None:
            raise Inexpressible
        if kind == "Split":
            settings.setdefault("num_outputs", len(node.output))
        if kind.endswith("Softmax") and opset < 13:  # Over all axes from `axis` on.
            return reshape(rule(op_types.flatten(*inputs, **settings)), inputs[0].shape)
        result = rule(*inputs, **settings)
        if isinstance(result, View) and not self._is_ours:
            _forget_chance_sharing(result.term)
        return result

    def _folded(self, node: NodeProto, inputs: Sequence[Const | None]) -> list[Const]:
        given = {name: x for name, x in zip(node.input, inputs, strict=True) if x}
        ins, outs = ([onnx.ValueInfoProto(name=n) for n in ns if n] for ns in (given, node.output))
        try:
            evaluator = ReferenceEvaluator(helper.make_graph([node], "", ins, outs), self._opsets)
            arrays = evaluator.run(None, {name: x.tensor.numpy() for name, x in given.items()})
            tensors = [torch.from_numpy(np.array(array)) for array in arrays]
        except Exception as error:
            raise Inexpressible(
                f"it can't be worked out on its constants: {brief(error)}"
            ) from None
        return [Const.computed(tensor, [*given.values()]) for tensor in tensors]

    def _constant(self, name: str, array: np.ndarray) -> Const:
        """A file doesn't say what was learned, so go by the name and the values."""
        name = re.sub(r"/[\dx]+$", "", name)  # Our exporter's mark on a reshaped weight.
        is_blank = array.squeeze().ndim > 1 and array.size and array.min() == array.max()
        is_weight = array.size > _FEW and not is_blank and "/constant_" not in name
        learned = array.dtype.kind == "f" and (is_weight or names_parameter(name))
        return Const(torch.from_numpy(array), learned, name)


def array_of(stored: TensorProto, folder: Path) -> np.ndarray:
    copy = TensorProto()  # Reading external data stores it in the message.
    copy.CopyFrom(stored)
    try:
        return np.array(numpy_helper.to_array(copy, str(folder)))
    except (OSError, TypeError, ValueError, ValidationError) as error:
        raise ArchspecError(f"the tensor `{stored.name}` can't be read: {brief(error)}") from None


def _forget_chance_sharing(term: Term) -> None:
    """Exporters store equal tensors once, such as the ones and zeros of all untrained norms."""
    if all(weight.is_uniform for weight in term.weights.values()):
        term.weights = {name: replace(w, origin="") for name, w in term.weights.items()}


def _settings(node: NodeProto) -> dict[str, Any]:
    settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {
        k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in settings.items()
    }


def _card(node: NodeProto) -> tuple[Op, list[str]] | None:
    """The layer and its inputs, where our exporter says which layer ends with this node."""
    if node.doc_string.startswith('{"layer"'):
        with suppress(KeyError, TypeError, ValueError):
            card = json.loads(node.doc_string)
            op = operators()[card["layer"]].model_validate_json(json.dumps(card["fields"]))
            return op, [str(name) for name in card["from"]]
    return None


def _inputs(node: NodeProto) -> Sequence[str]:
    return card[1] if (card := _card(node)) else node.input


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def _read_within(graphs: Iterable[GraphProto]) -> Iterator[str]:
    for graph in graphs:
        for node in graph.node:
            yield from (*node.input, *_read_within(subgraphs(node)))


def _needed(graph: GraphProto) -> list[NodeProto]:
    """The nodes whose values bear on the result."""
    live, needed = {port.name for port in graph.output}, []
    for node in reversed(graph.node):
        if live.intersection(node.output):
            live.update(filter(None, _inputs(node)), _read_within(subgraphs(node)))
            needed.append(node)
    return needed[::-1]
