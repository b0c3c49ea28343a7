"""A PyTorch module as a graph, by way of `torch.export`."""

import operator
import re
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from archspec.importers.core.assemble import Imported, Translation
from archspec.importers.core.materialise import reshape
from archspec.importers.core.terms import Const, Frame, Inexpressible, Place
from archspec.importers.core.views import View
from archspec.importers.rules import elementwise
from archspec.importers.rules.windows import layer, with_own_window
from archspec.importers.torch import aten
from archspec.importers.torch.tracing import BATCH, whole_layer
from archspec.ops.shapes import Shape, show

_READS_ONLY_SHAPE = re.compile(r"(zeros|ones|full|empty)_like|new_(zeros|ones|full|empty)")
_DRAWS = re.compile("rand|normal$|uniform|bernoulli|multinomial|poisson|exponential")
_NUMBER_TYPES = torch.float32, torch.float64, torch.bool
_SOURCE_LINE = re.compile(r'File "([^"]+)", line (\d+)')


def translate(
    program: ExportedProgram, module: nn.Module, shapes: Mapping[str, Shape], name: str
) -> Imported:
    """`module` supplies the weights: it is the one that was traced, or a copy with other values."""
    reader = _Reader(module, Translation(name, shapes, BATCH))
    inputs = iter(reader.translation.inputs)
    arguments = [
        next(inputs) if spec.kind == InputKind.USER_INPUT else reader.stored(spec.target, program)
        for spec in program.graph_signature.input_specs
    ]
    with torch.no_grad():
        results = reader.run(program.graph_module, arguments)
    pairs = zip(program.graph_signature.output_specs, results, strict=True)
    leaves = [value for spec, value in pairs if spec.kind == OutputKind.USER_OUTPUT]
    outputs = named_outputs(pytree.tree_unflatten(leaves, program.call_spec.out_spec))
    return reader.translation.finish(outputs, next(reader.steps))


def named_outputs(result: object) -> dict[str, object]:
    """What a module returned, flat, under its own keys or field names where it has some."""
    flat, _ = pytree.tree_flatten_with_path(result)
    outputs: dict[str, object] = {}
    for path, value in flat:
        parts = [re.sub(r"\W", "", str(key)) for key in path]
        name = "_".join(parts) if parts and parts[0].isidentifier() else f"output{len(outputs) + 1}"
        if value is not None:
            outputs[name] = value
    return {"output": outputs["output1"]} if [*outputs] == ["output1"] else outputs


class _Reader:
    def __init__(self, module: nn.Module, translation: Translation) -> None:
        self.translation = translation
        self.steps = count()
        self._modules = dict(module.named_modules(remove_duplicate=False))
        self._tensors: dict[str, torch.Tensor] = {
            **dict(module.named_parameters(remove_duplicate=False)),
            **dict(module.named_buffers(remove_duplicate=False)),
        }

    def stored(self, key: Any, program: ExportedProgram) -> Const:
        tensor: Any = self._tensors[key] if key in self._tensors else program.constants[key]
        return Const(tensor.detach(), isinstance(tensor, nn.Parameter), key)

    def run(self, traced: fx.GraphModule, arguments: Sequence[object]) -> Any:
        graph = traced.graph
        values: Any = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in _needed(graph):
            if node.op == "get_attr":
                values[node] = operator.attrgetter(str(node.target))(traced)
            elif node.op == "call_function":
                place = self._place(node)
                with self.translation.operation(place) as results:
                    args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.get)
                    values[node] = self._call(node, place, args, kwargs)
                    results += pytree.tree_leaves(values[node])
        return fx.node.map_arg(graph.output_node().args[0], values.get)

    def _call(self, node: fx.Node, place: Place, args: Any, kwargs: Any) -> Any:
        target: Any = node.target
        name, result = place.operation, node.meta.get("val")
        if target is operator.getitem:
            if isinstance(item := args[0][args[1]], Inexpressible):
                raise item
            return item
        if name in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            start = next(i for i, each in enumerate(args) if isinstance(each, fx.GraphModule))
            return self.run(args[start], args[start + 1 :])
        if not hasattr(target, "_schema"):
            raise Inexpressible
        if _DRAWS.match(name):
            raise Inexpressible("it is random in eval mode too")
        if _READS_ONLY_SHAPE.fullmatch(name):
            like = node.all_input_nodes[0].meta["val"]
            args = Const(torch.empty(like.shape, dtype=like.dtype)), *args[1:]
        if not any(isinstance(each, View) for each in pytree.tree_leaves((args, kwargs))):
            return _folded(target, args, kwargs)
        if target.namespace != "aten":
            raise Inexpressible
        if name.endswith("_as") and isinstance(args[0], Const):
            return _folded(target, (args[0], Const(torch.empty(args[1].shape))), {})
        made = self._translated(node, name, _positional(target, args, kwargs))
        if isinstance(result, torch.Tensor):
            if result.dtype not in _NUMBER_TYPES:
                raise Inexpressible(f"its result is of type {result.dtype}")
            if made.shape != result.shape:
                raise Inexpressible(
                    f"it gives {show(result.shape)}, but the layer {show(made.shape)}"
                )
        return made

    def _translated(self, node: fx.Node, name: str, arguments: list[Any]) -> Any:
        x, target = arguments[0], node.target
        path, _ = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
        if path in self._modules and (op := whole_layer(self._modules[path])):
            return elementwise.apply(op, x) if op.training_only else layer(op, x)
        if name in aten.RESHAPES:
            return reshape(x, node.meta["val"].shape)
        if name in aten.EXPANSIONS:
            return x.expanded(node.meta["val"].shape)
        if name in ("to", "_to_copy") and node.meta["val"].dtype == torch.bool:
            return elementwise.provisional(torch.Tensor.bool, [x])
        if name in aten.RULES:
            made = self._counted(aten.RULES[name](*arguments))
            return with_own_window(made, x, self._modules.get(path))
        if torch.Tag.pointwise in getattr(target, "tags", ()) and hasattr(torch, name):
            return elementwise.provisional(getattr(torch, name), arguments)
        raise Inexpressible

    def _counted(self, made: Any) -> Any:
        """A batch norm's counter isn't in the trace, but it is in the `state_dict`."""
        if isinstance(made, View) and (mean := made.term.weights.get("running_mean")):
            key = mean.origin.removesuffix("running_mean") + "num_batches_tracked"
            if key in self._tensors:
                made.term.weights["num_batches_tracked"] = Const(self._tensors[key], origin=key)
        return made

    def _place(self, node: fx.Node) -> Place:
        frames: list[Frame] = []
        caller = ""
        for call, (path, _) in node.meta.get("nn_module_stack", {}).items():
            if not path or path == caller:
                continue
            parts = path.split(".")
            is_inside = not caller or path.startswith(f"{caller}.")
            first = (caller.count(".") + 1 if caller else 0) if is_inside else len(parts) - 1
            for end in range(first + 1, len(parts) + 1):
                module = self._modules.get(".".join(parts[:end]))
                label = "" if module is None else type(module).__name__
                frames.append(Frame(parts[end - 1], label, call if end == len(parts) else ""))
            caller = path
        lines = _SOURCE_LINE.findall(node.meta.get("stack_trace") or "")
        own = [
            f" ({file}:{line})" for file, line in lines if not file.startswith(torch.__path__[0])
        ]
        where = f"in `{caller}`" if caller else "in the top module's `forward`"
        return Place(next(self.steps), _name(node), tuple(frames), where + "".join(own[-1:]))


def _name(node: fx.Node) -> str:
    if node.target is operator.getitem:
        return _name(node.all_input_nodes[0])
    name = getattr(node.target, "__name__", str(node.target)).partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


def _needed(graph: fx.Graph) -> list[fx.Node]:
    """The nodes whose values bear on the result."""
    live = {graph.output_node()}
    for node in reversed(graph.nodes):
        if node in live and not _READS_ONLY_SHAPE.fullmatch(_name(node)):
            live.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in live]


def _positional(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Every argument in the operator's own order, with the defaults filled in."""
    later = target._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(each.name, each.default_value) for each in later)]


def _folded(target: Any, args: Any, kwargs: Any) -> Any:
    """Run an operation that only reads constants."""
    operands = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, Const)]

    def unwrapped(value: Any) -> Any:
        if not isinstance(value, Const):
            return value
        return value.tensor.clone() if target._schema.is_mutable else value.tensor

    args, kwargs = pytree.tree_map(unwrapped, (args, kwargs))
    result = target(*args, **kwargs)
    return pytree.tree_map_only(torch.Tensor, lambda t: Const.computed(t, operands), result)
