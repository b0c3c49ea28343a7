"""A float ONNX model, indexed for following its values from node to node."""

from collections import defaultdict

import numpy as np
from onnx import ModelProto, NodeProto, numpy_helper

from archspec.backends.onnx.passes.writer import WeightedModel


class Dataflow:
    """`weights` are the learned tensors. `constants` has those and all other stored ones."""

    def __init__(self, model: WeightedModel) -> None:
        self.structure: ModelProto = model.structure
        graph = self.structure.graph
        self.nodes = list(graph.node)
        self.inputs = [port.name for port in graph.input]
        self.outputs = [port.name for port in graph.output]
        self.weights = model.weights
        self.constants: dict[str, np.ndarray] = dict(model.weights)
        for tensor in graph.initializer:
            self.constants[tensor.name] = numpy_helper.to_array(tensor)
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.input):
                self.readers[value].append(node)

    def only_reader(self, value: str) -> NodeProto | None:
        """The node that reads a value, if nothing else does."""
        if len(self.readers[value]) == 1 and value not in self.outputs:
            return self.readers[value][0]
        return None

    def number(self, node: NodeProto, index: int, default: float) -> float | None:
        """An optional input that is one number. None if it is known only at run time."""
        if index >= len(node.input) or not node.input[index]:
            return default
        constant = self.constants.get(node.input[index])
        if constant is None or constant.size != 1:
            return None
        return float(constant.item())

    def with_outputs(self, values: list[str]) -> bytes:
        """The whole model, serialised, with these values as its outputs."""
        model = ModelProto()
        model.CopyFrom(self.structure)
        del model.graph.output[:]
        for value in values:
            model.graph.output.add(name=value)
        for name, array in self.weights.items():
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        return model.SerializeToString()
