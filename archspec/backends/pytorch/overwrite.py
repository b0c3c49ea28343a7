"""The rewrite that lets layers reuse memory: fused kernels, and in-place operations."""

from collections.abc import Mapping

from archspec.ir.graph import Graph, Node
from archspec.ops.activation import Activation
from archspec.ops.base import Op, Weight
from archspec.ops.conv import Conv, Linear
from archspec.ops.merge import Add, Elementwise, Gate
from archspec.ops.shapes import Shape
from archspec.ops.torch_site import Helper, Module, TorchSite, function_module
from archspec.passes.rewriter import Model, Rewriter, is_sum, sole_readers

_LEAST_MACS = 2**19
"""Below this, calling oneDNN costs more than it saves. Grouped convs go through it anyway."""

_FUSED = Helper("""
    def fused(layer: nn.Module, activation: nn.Module | None = None) -> nn.Module:
        from archspec.backends.pytorch.kernels import FusedConv, FusedLinear

        return (FusedLinear if isinstance(layer, nn.Linear) else FusedConv)(layer, activation)
""")


class Wrapper(Op):
    """Another PyTorch lowering for `layer`."""

    layer: Op

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.layer.output_shape(*inputs)

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        return self.layer.weights(x)


class Kernel(Wrapper):
    """A conv or linear layer, the sum with a second input (which it overwrites), an activation."""

    keyword = "kernel"

    activation: Op | None

    def to_torch(self, site: TorchSite) -> Module:
        parts = {"layer": self.layer, "activation": self.activation}
        return Module(_FUSED, {name: op.to_torch(site) for name, op in parts.items() if op})


class InPlace(Wrapper):
    """A layer that writes its result over its first input."""

    keyword = "in_place"

    def to_torch(self, site: TorchSite) -> Module:
        if isinstance(self.layer, Elementwise):
            body = f"for other in others:\n    x {self.layer.sign}= other\nreturn x"
            name, takes = f"InPlace{self.layer.keyword.title()}", "x: Tensor, *others: Tensor"
            return Module(function_module(name, body, takes=takes))
        module = self.layer.to_torch(site)
        return Module(module.callee, module.positional, **module.keywords, inplace=True)


def overwrite(model: Model) -> Model:
    graph, rewriter = model.graph, Rewriter(model)
    reader_of, spent = sole_readers(graph), _spent(graph)
    for node in graph.layers:
        if node in rewriter.values:  # A kernel took it in.
            continue
        if _has_kernel(node):
            _fuse(rewriter, node, reader_of, spent)
        elif operands := _overwritable_first(node, spent):
            rewriter.replace(node, InPlace(layer=node.op), [rewriter.values[x] for x in operands])
        else:
            rewriter.keep(node)
    return rewriter.finish()


def _spent(graph: Graph) -> dict[Node, Node]:
    """For each value whose memory is its own, the last layer that needs it.

    That leaves out the caller's inputs, the outputs, views, and values of which views are made.
    """
    outputs = {output.node for output in graph.outputs}
    return {
        node: readers[-1]
        for node, readers in graph.readers.items()
        if node.op.allocates
        and node not in outputs
        and all(reader.op.allocates for reader in readers)
        and readers.count(readers[-1]) == 1
    }


def _overwritable_first(node: Node, spent: Mapping[Node, Node]) -> list[Node]:
    """Its inputs in an order in which it may overwrite the first, if there is one."""
    op, operands = node.op, list(node.inputs)
    if is_sum(node):
        operands.sort(key=lambda operand: spent.get(operand) is not node)
    keeps_shape = isinstance(op, Gate) or (isinstance(op, Add) and not op.broadcast)
    return operands if (op.has_inplace or keeps_shape) and spent.get(operands[0]) is node else []


def _has_kernel(node: Node) -> bool:
    op, x = node.op, node.inputs[0].shape
    is_large = node.typing.macs >= _LEAST_MACS
    if not isinstance(op, Conv):
        return isinstance(op, Linear) and is_large
    even = all(window.before == window.after for window in op.geometry.windows(x))
    plain = op.pad_mode == "zeros" and even and not op.geometry.padding_follows_size(x)
    return plain and len(x) == 3 and (is_large or op.group_count(x[0]) > 1)


def _fuse(
    rewriter: Rewriter, node: Node, reader_of: Mapping[Node, Node], spent: Mapping[Node, Node]
) -> None:
    taken, inputs, activation = [node], list(node.inputs), None
    total = reader_of.get(node)
    if isinstance(node.op, Conv) and total and is_sum(total) and total.index == node.index + 1:
        other, *more = (source for source in total.inputs if source is not node)
        if not more and spent.get(other) is total and other not in inputs:
            taken.append(total)
            inputs.append(other)
    after = reader_of.get(taken[-1])
    if after and isinstance(after.op, Activation) and not after.typing.weights:
        taken.append(after)
        activation = InPlace(layer=after.op) if after.op.has_inplace else after.op
    op = Kernel(layer=node.op, activation=activation)
    new = rewriter.replace(node, op, [rewriter.values[x] for x in inputs], variant=repr(activation))
    rewriter.values.update(dict.fromkeys(taken, new))
