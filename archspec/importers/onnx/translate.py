"""An ONNX model as a graph, node by node.

A node on constants is worked out. Any other gets the first of these that fits: a layer that
declares it, a rule of `operators.table`, and ONNX's own definition of it by other operators.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from archspec.importers.core import traced_sizes
from archspec.importers.core.assemble import Translation
from archspec.importers.core.guards import Guard, Guards
from archspec.importers.core.materialise import materialise, reshape
from archspec.importers.core.terms import Const, Inexpressible, Place, Term
from archspec.importers.core.views import View, plain
from archspec.importers.onnx import schemas
from archspec.importers.onnx.batch_guards import batch_guards
from archspec.importers.onnx.constants import constant, folded, module_tensors
from archspec.importers.onnx.layer_notes import note_holds, noted_layer
from archspec.importers.onnx.names import module_calls
from archspec.importers.onnx.operators import table
from archspec.importers.onnx.protos import (
    array_of,
    attributes_of,
    nodes_leading_to,
    reads,
    subgraphs,
)
from archspec.importers.onnx.recurrent_files import without_sorting
from archspec.importers.onnx.shape_arithmetic import Measured, guards_of, measured, numbers_in
from archspec.importers.results import Imported, Types
from archspec.importers.rules import constants, declared, elementwise
from archspec.importers.rules.pools import PoolIndices
from archspec.ir.graph import Node
from archspec.ops.base import acts_as
from archspec.ops.learned import Embedding
from archspec.ops.linear import Linear
from archspec.ops.shapes import Fault

Opsets = Mapping[str, int]

_COUNTING_OUTPUTS = ("Attention", "LayerNormalization", "Split")
"""The operators whose rules are told how many outputs the node has."""
_SHAPED_BY_INPUTS = ("Expand", "Pad", "Reshape", "Resize", "Slice", "Tile")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


class OnnxTranslator:
    """Walks a model's nodes. `_values` has each value so far: a view, a constant or a list.

    `types` are by the file's input names, and `folder` holds its external data. The file is read at
    `batch`, and may take `any_batch`. Its `vectors` may have the types of signals with one channel.
    """

    def __init__(
        self,
        model: ModelProto,
        folder: Path,
        name: str,
        types: Types,
        batch: int,
        *,
        free: bool,
        any_batch: bool = False,
        vectors: Sequence[str] = (),
    ) -> None:
        self._model = model
        self._folder = folder
        self._any_batch = any_batch
        self._is_ours = model.producer_name == "archspec"
        self._module_tensors = module_tensors(model)
        self._steps = count()
        named = types if len(types) > 1 else {"input": next(iter(types.values()))}
        self._translation = Translation(name, named, batch, free=free)
        self._values: dict[str, Any] = dict(zip(types, self._translation.inputs, strict=True))
        for vector in vectors:
            self._values[vector] = self._values[vector].flattened(1, 3)
        for port in model.graph.input[:1]:  # Integers that come first are checked as bytes.
            if port.name in types and port.type.tensor_type.elem_type == TensorProto.BOOL:
                self._values[port.name] = elementwise.compare("ne", self._values[port.name], 0)
        self._stored: dict[str, TensorProto] = {}
        self._producers: dict[str, NodeProto] = {}
        self._guards: list[Guard] = []
        self._read: set[str] = set()
        self._tables: list[Const] = []

    def translate(self) -> Imported:
        """The graph of the model's outputs, with its weights."""
        opsets = {entry.domain: entry.version for entry in self._model.opset_import}
        ports = [port.name for port in self._model.graph.output]
        self._run(self._model.graph, opsets)
        results = []
        for port in ports:
            with self._translation.operation(
                Place(next(self._steps), port, (), "among the outputs")
            ):
                results.append(self._value(port))
                if not isinstance(results[-1], View | Const):
                    raise Inexpressible("it is a list, or the indices of a max pool")
        names = ports if ports[1:] else ["output"]
        names = [f"{name}_{i}" if name in names[:i] else name for i, name in enumerate(names)]
        outputs = dict(zip(names, results, strict=True))
        imported = self._translation.finish(outputs, next(self._steps))
        inputs = [view.term for view in self._translation.inputs]
        return imported._replace(guards=Guards(self._guards, inputs, complete=True))

    def counterparts(self) -> dict[Node, tuple[str, list[int]]]:
        """The layers whose values the file has too. Call `translate` first.

        Each has the file's name for it, and for each of that value's axes the layer's own.
        """
        nodes, found = self._translation.nodes, {}
        for name in (name for node in self._model.graph.node for name in node.output):
            x = self._values.get(name)
            if not isinstance(x, View) or x.term.is_constant or not (order := x.permutation()):
                continue
            term = x.term
            while term.successor:
                term = term.successor
            if term in nodes and term.type.shape == x.term.type.shape and not order[0]:
                found[nodes[term]] = name, order
        return found

    def _run(self, graph: GraphProto, opsets: Opsets) -> None:
        """Translate the nodes of the model's graph, or of a branch in it."""
        self._stored |= {tensor.name: tensor for tensor in graph.initializer}
        nodes = _needed(graph)
        self._read.update((port.name for port in graph.output), *map(reads, nodes))
        for node, calls in zip(
            nodes, module_calls(nodes, self._stored, self._is_ours), strict=True
        ):
            where = f"at node `{node.name or ''.join(node.output[:1])}`"
            place = Place(next(self._steps), node.op_type, calls, where, self._cut_before(node))
            with self._translation.operation(place) as made:
                for result in self._evaluate(node, opsets):
                    made += result if isinstance(result, list) else [result]

    def _cut_before(self, node: NodeProto) -> str:
        """The value to suggest for `--until`, should this node be refused."""
        for name in node.input:
            x = self._values.get(name)
            if isinstance(x, View) and not (x.term.is_constant or x.term.is_input):
                return name
        return ""

    def _value(self, name: str) -> Any:
        """The value of this name. A stored tensor is read when it is first needed."""
        if name and name not in self._values:
            if producer := self._producers.get(name):
                raise Inexpressible(f"no layer gives what `{producer.op_type}` gives as `{name}`")
            if name not in self._stored:
                raise Inexpressible(f"the file is damaged: nothing in it gives `{name}`")
            array = array_of(self._stored[name], self._folder)
            self._values[name] = constant(name, array, is_of_module=name in self._module_tensors)
        return self._values.get(name)

    def _evaluate(self, node: NodeProto, opsets: Opsets) -> Sequence[Any]:
        """Translate one node, and keep its results under their names."""
        made: Any = self._noted(node, opsets)
        if made is None:
            made = self._results(node, [*map(self._value, node.input)], opsets)
        results = _one_per_output(made)
        self._values |= {name: x for name, x in zip(node.output, results, strict=False) if name}
        self._producers |= dict.fromkeys(node.output, node)
        return results

    def _noted(self, node: NodeProto, opsets: Opsets) -> View | None:
        """The layer that release 0.1.0 noted on this node, unless its nodes were edited since.

        In that case the nodes before this one, which were passed over, are translated now.
        """
        if not (noted := noted_layer(node)):
            return None
        if all(isinstance(self._values.get(name), View) for name in noted.inputs):
            terms = {name: materialise(self._values[name]) for name in noted.inputs}
            types = {name: term.type for name, term in terms.items()}
            if note_holds(noted, types, node.output[0], self._model, self._folder):
                return plain(Term(noted.op, [terms[name] for name in noted.inputs]))
        for inner in nodes_leading_to(self._model.graph.node, node.input, known=self._values):
            self._evaluate(inner, opsets)
        return None

    def _results(self, node: NodeProto, inputs: list[Any], opsets: Opsets) -> Any:
        """What a node gives for these inputs: one value, or one for each output."""
        kind, settings = node.op_type, attributes_of(node)
        if node.domain:
            raise Inexpressible(f"it belongs to the domain `{node.domain}`")
        if kind.startswith("Random") or kind in ("Bernoulli", "Multinomial"):
            raise Inexpressible(table.RANDOM)
        if kind == "Constant" and "value" in settings:
            return constant(node.output[0], array_of(settings["value"], self._folder))
        if kind == "Identity" and type(inputs[0]) is Const and node.input[0] in self._stored:
            return self._alias(node.output[0], inputs[0])
        if kind != "MaxUnpool" and any(isinstance(x, PoolIndices) for x in inputs):
            raise Inexpressible("it reads the indices of a max pool")
        if kind == "If":
            if self._any_batch:
                self._guards += batch_guards(node, self._values, self._producers, opsets)
            return self._branch(inputs[0], settings, opsets)
        if kind in ("Shape", "Size"):
            shape = inputs[0].shape[settings.get("start") : settings.get("end")]
            return measured(shape if kind == "Shape" else traced_sizes.product(shape))
        if kind == "CastLike":
            node = helper.make_node("Cast", node.input[:1], node.output, to=_element(inputs[1]))
            return self._results(node, inputs[:1], opsets)
        if subgraphs(node):
            raise Inexpressible("no layer loops; a recurrent layer needs an `LSTM` or a `GRU` node")
        known = [constants.known(x) if isinstance(x, Const | View) else None for x in inputs]
        if all(x is None or value for x, value in zip(inputs, known, strict=True)):
            results = folded(node, known, opsets)
            self._guards += guards_of(node, known, results[0])
            return self._of_constants(node, inputs, results, opsets)
        return self._of_views(node, inputs, opsets)

    def _alias(self, name: str, value: Const) -> Const:
        """A weight of its own: exporters store equal ones once, and add an `Identity` for each."""
        own = constant(name, value.tensor.numpy())
        return replace(own, learned=own.learned or value.learned)

    def _branch(self, condition: Any, settings: dict[str, Any], opsets: Opsets) -> list[Any]:
        if not (value := constants.known(condition)):
            raise Inexpressible("its condition depends on the input's values")
        graph = settings["then_branch" if value.tensor.item() else "else_branch"]
        self._run(graph, opsets)
        return [self._value(port.name) for port in graph.output]

    def _of_constants(
        self, node: NodeProto, inputs: list[Any], values: list[Const], opsets: Opsets
    ) -> Any:
        """The results of a node whose inputs are all constants.

        `values` are its results at this input size. Where they follow the size, they become layers.
        """
        kind, is_sized = node.op_type, any(isinstance(x, Measured) for x in inputs)
        if kind == "Range" and is_sized:
            return constants.counting(*(numbers_in(x)[0] for x in inputs))
        if kind == "ConstantOfShape" and is_sized and values[0].tensor.numel():
            return constants.filled(
                tuple(numbers_in(inputs[0])), values[0].tensor.flatten()[0].item()
            )
        if is_sized and not any(isinstance(x, Measured) for x in values):
            tables = [index for index, x in enumerate(inputs) if type(x) is Const]
            is_scaled = kind in _ARITHMETIC and values[0].rank > 1
            if tables and (is_scaled or (kind in _SHAPED_BY_INPUTS and tables[0] == 0)):
                inputs[tables[0]] = constants.lifted(inputs[tables[0]])
        if any(isinstance(x, View) for x in inputs):
            # What no layer can do stays as it is at this size, and the other sizes will show that.
            with suppress(Inexpressible, Fault):
                results = _one_per_output(self._of_views(node, inputs, opsets))
                return [*map(_with_values, results, values)]
        return values

    def _of_views(self, node: NodeProto, inputs: list[Any], opsets: Opsets) -> Any:
        try:
            result = self._by_rule(node, inputs, opsets[""])
        except Inexpressible as refusal:
            return self._by_definition(node, inputs, opsets, refusal)
        if isinstance(result, View) and not self._is_ours:
            _forget_chance_sharing(result.term)
            self._tie(result.term)
        return result

    def _tie(self, term: Term) -> None:
        """Let a linear layer share the table that it equals: exporters store a transposed copy."""
        weight = term.weights.get("weight")
        if weight and acts_as(term.op, Embedding) and not weight.is_uniform:
            self._tables.append(weight)
        elif weight and acts_as(term.op, Linear):
            equal = (each for each in self._tables if each.tensor.equal(weight.tensor))
            term.weights = {**term.weights, "weight": next(equal, weight)}

    def _by_rule(self, node: NodeProto, inputs: list[Any], opset: int) -> Any:
        kind, settings = node.op_type, attributes_of(node)
        if kind.endswith("Softmax") and opset < 13:  # Over all axes from `axis` on.
            x, axis = inputs[0], settings.get("axis", 1) % inputs[0].rank
            flat = reshape(x, (*x.shape[:axis], traced_sizes.product(x.shape[axis:])))
            return reshape(self._by_rule(helper.make_node(kind, "x", "y"), [flat], 13), x.shape)
        names, defaults = schemas.arguments_of(node, opset)
        given = {name: x for name, x in zip(names[1:], inputs[1:], strict=False) if x} | settings
        if isinstance(x := inputs[0], View) and (
            layer := declared.translated("onnx", kind, x, given, defaults)
        ):
            return layer
        if kind not in table.RULES:
            raise Inexpressible
        if kind in _COUNTING_OUTPUTS:
            settings.setdefault("num_outputs", len([*filter(None, node.output)]))
        if kind in ("GRU", "LSTM"):
            settings["is_read"] = [bool(name) and name in self._read for name in node.output]
        rule = table.RULES["Upsample" if kind == "Resize" and opset < 11 else kind]
        return rule(*inputs, **settings)

    def _by_definition(
        self, node: NodeProto, inputs: list[Any], opsets: Opsets, refusal: Inexpressible
    ) -> list[Any]:
        """Translate a node as the nodes by which ONNX defines it, or else raise `refusal`."""
        expansion = schemas.expansion_of(node, opsets[""], [*map(_type_proto, inputs)])
        if expansion is None:
            raise refusal
        try:
            for inner in nodes_leading_to(expansion.nodes, node.output):
                self._evaluate(inner, expansion.opsets)
        except Inexpressible as inner_refusal:
            raise (refusal if str(refusal) else inner_refusal) from None
        return [self._values.get(name) for name in node.output]


def _one_per_output(results: Any) -> Sequence[Any]:
    """A rule with one result gives it bare."""
    return results if isinstance(results, list | tuple) else [results]


def _with_values(result: Any, value: Const) -> Any:
    """A view of constants with its values, or just those if it doesn't follow the size."""
    if not isinstance(result, View) or traced_sizes.fixed(result.shape) != value.shape:
        return value
    result = View(result.term, result.axes)
    result.constant = value
    return constants.lowered(result)


def _element(value: Any) -> int:
    if isinstance(value, Const) or value.constant:
        array = (constants.known(value) or value).tensor.flatten()[:0].numpy()
        return int(helper.np_dtype_to_tensor_dtype(np.dtype(array.dtype)))
    return TensorProto.INT64 if value.term.type.dtype == "int" else TensorProto.FLOAT


def _type_proto(value: Any) -> TypeProto:
    if not isinstance(value, Const | View):
        return TypeProto()
    return helper.make_tensor_type_proto(_element(value), traced_sizes.fixed(value.shape))


def _forget_chance_sharing(term: Term) -> None:
    """Keep a layer from sharing weights that are uniform, such as an untrained norm's.

    Exporters store equal tensors once, which would look like sharing.
    """
    if all(weight.is_uniform for weight in term.weights.values()):
        term.weights = {name: replace(w, origin="") for name, w in term.weights.items()}


def _needed(graph: GraphProto) -> list[NodeProto]:
    """The nodes that the outputs need. Of a layer that 0.1.0 noted, that is only the last."""

    def inputs_of(node: NodeProto) -> list[str]:
        noted = noted_layer(node)
        return noted.inputs if noted else reads(node)

    outputs = [port.name for port in graph.output]
    return nodes_leading_to(without_sorting(graph.node), outputs, inputs_of=inputs_of)
