"""Whether an ONNX model's first output holds probabilities, by the rules for our own graphs."""

from collections.abc import Mapping
from math import prod

import onnx
from onnx import numpy_helper

from archspec.analysis.probabilities import Rule, Step, distributions
from archspec.ops.capabilities import Distribution

_SELECTING = (
    *("Identity", "Cast", "CastLike", "Dropout", "QuantizeLinear", "DequantizeLinear", "Clip"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "DepthToSpace", "SpaceToDepth"),
    *("Slice", "Split", "Gather", "GatherElements", "GatherND", "Expand", "Tile", "Pad"),
    *("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"),
)
_AVERAGING = "AveragePool", "GlobalAveragePool", "ReduceMean", "Resize", "Upsample"
_OF_THE_FIRST_INPUT: dict[str, Rule] = {
    **dict.fromkeys(_SELECTING, "selects"),
    **dict.fromkeys(_AVERAGING, "averages"),
    "Sigmoid": "independent_probabilities",
    "HardSigmoid": "independent_probabilities",
    "Softmax": "probabilities",
    "LogSoftmax": "log_probabilities",
    "Exp": "exp",
    "Log": "log",
}
_OF_ALL_INPUTS: dict[str, Rule] = {
    **dict.fromkeys(("Concat", "Max", "Min"), "selects"),
    "Mean": "averages",
    "Add": "sums",
    "Sum": "sums",
    "Mul": "multiplies",
}


def output_distribution(model: onnx.ModelProto, map_channels: int | None) -> Distribution | None:
    """The form in which the first output scores classes, if it is certain to.

    `map_channels` are that output's, if it is a map.
    """
    numbers = _numbers(model.graph)
    heat_maps = _heat_maps(model, map_channels) if map_channels else set()
    steps = []
    for node in model.graph.node:
        if node.output[0] in heat_maps:
            steps.append(Step(node.output[0], "independent_probabilities", ()))
        elif step := _step(node, numbers):
            results = node.output if node.op_type == "Split" else node.output[:1]
            steps += [step._replace(result=result) for result in results]
    return distributions(steps).get(model.graph.output[0].name)


def _heat_maps(model: onnx.ModelProto, channels: int) -> set[str]:
    """The results of softmaxes that aren't shown to run over the channels."""
    axes = {
        node.output[0]: next((each.i for each in node.attribute if each.name == "axis"), -1)
        for node in model.graph.node
        if node.op_type == "Softmax"
    }
    doubtful = {result for result, axis in axes.items() if axis != 1}
    if not doubtful:
        return doubtful
    graph = onnx.shape_inference.infer_shapes(model).graph
    for value in (*graph.value_info, *graph.output):
        dims = value.type.tensor_type.shape.dim
        if value.name in doubtful and dims and dims[axes[value.name]].dim_value == channels:
            doubtful.remove(value.name)
    return doubtful


def _step(node: onnx.NodeProto, numbers: Mapping[str, float]) -> Step | None:
    kind, result = node.op_type, node.output[0]
    if kind in _OF_THE_FIRST_INPUT:
        return Step(result, _OF_THE_FIRST_INPUT[kind], node.input[:1])
    if kind in ("Add", "Sub", "Mul", "Div") and not numbers.keys().isdisjoint(node.input):
        return _scaling(node, numbers)
    if kind in _OF_ALL_INPUTS:
        return Step(result, _OF_ALL_INPUTS[kind], node.input)
    return None


def _scaling(node: onnx.NodeProto, numbers: Mapping[str, float]) -> Step | None:
    """For arithmetic between a value and one number."""
    left, right = node.input
    value, number = (left, numbers[right]) if right in numbers else (right, numbers[left])
    step = Step(node.output[0], "scales", [value])
    match node.op_type:
        case "Add":
            return step._replace(shift=number)
        case "Mul":
            return step._replace(scale=number)
        case "Sub" if value == left:
            return step._replace(shift=-number)
        case "Sub":
            return step._replace(scale=-1, shift=number)
        case "Div" if value == left and number:
            return step._replace(scale=1 / number)
    return None


def _numbers(graph: onnx.GraphProto) -> dict[str, float]:
    """The constants that are one number, by name."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    reals = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE
    numbers = {
        name: float(numpy_helper.to_array(tensor).item())
        for name, tensor in tensors.items()
        if prod(tensor.dims) == 1 and tensor.data_type in reals and not tensor.external_data
    }
    for node in graph.node:
        if node.op_type in ("Cast", "CastLike", "Identity") and node.input[0] in numbers:
            numbers[node.output[0]] = numbers[node.input[0]]
    return numbers
