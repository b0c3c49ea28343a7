"""Taking a module's weights whatever their names, once it is shown to compute the same."""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from torch import nn

from archspec.backends.pytorch.build import build_module
from archspec.diagnostics.errors import ArchspecError, WeightsError
from archspec.frontend.parse.syntax import flow_text
from archspec.importers import verify
from archspec.importers.core.assemble import Imported, UnsupportedModel
from archspec.importers.torch.source import TorchSource
from archspec.ir.graph import Graph, Node, flattened
from archspec.matching.by_values import Difference, Pairing
from archspec.matching.report import Loaded
from archspec.matching.target import Target
from archspec.ops.window import Geometry
from archspec.verify.compare import error_of, outputs_of
from archspec.weights.tensors import Tensor

_SHOWN_DIFFERENCES = 3
_NOT_TOLD = {*Geometry._fields, "like", "init", "bias_init", "momentum"}
"""Fields that a layer's summary shows already, or that don't bear on its values."""


def match_by_dataflow(target: Target, module: nn.Module, *, partial: bool) -> Loaded:
    graph = target.graph
    source, imported = _captured(target, module, tolerant=partial or target.is_backbone)
    in_eval = set(graph.eval_nodes)
    nodes = [node for node in target.nodes if node in in_eval]
    pairing = Pairing(graph, nodes, target.entering, imported.graph)
    differences = pairing.differences or _at_the_end(target, pairing, imported.graph)
    if differences and not pairing.pairs and getattr(module, "transform_input", False):
        raise WeightsError(
            f"the source rescales its input, and {_told(differences[0])}\n"
            "The bundled specs rescale theirs with `--set transform_input=true`."
        )
    if differences and not partial:
        raise WeightsError(
            f"the source computes something else than `{target.name}`: {_told(differences[0])}\n"
            "To load the layers that agree, use `--partial` (`partial=True`)."
        )
    loaded = Loaded(notes=[_told(each) for each in differences[:_SHOWN_DIFFERENCES]])
    loaded.is_compared = not differences
    used = set[str]()
    for ours, theirs in pairing.pairs.items():
        keys = {w.name: key for key, w in theirs.weights.items() if key in imported.tensors}
        used.update(keys.values())
        for key, weight in ours.weights.items():
            if weight.name in keys:
                loaded.tensors[key] = imported.tensors[keys[weight.name]].reshaped(weight.shape)
            elif weight.role != "counter":
                loaded.tensors[key] = Tensor.of(np.zeros(weight.shape, np.float32))
    learned = {key for node in nodes for key in node.weights}
    loaded.missing = [key for key in target.needed if key in learned and key not in loaded.tensors]
    loaded.unused = [
        k for k, w in imported.graph.weights.items() if k not in used and w.role != "counter"
    ]
    if target.is_backbone and not differences:
        loaded.pass_over(loaded.unused, target.scope)
    if not learned.issuperset(target.needed):
        loaded.notes.append("layers that only training runs can't be matched, and are left fresh")
    if not (differences or target.scope):
        _compare_whole(target, loaded, source)
    return loaded


def _compare_whole(target: Target, loaded: Loaded, source: TorchSource) -> None:
    """The last word: both networks, with the source's own weights, give the same outputs."""
    inputs = verify.probes(source.shapes.values())
    shaped = [x.view(len(x), *node.shape) for x, node in zip(inputs, target.entering, strict=True)]
    with torch.random.fork_rng(devices=[]):
        model = build_module(target.graph, loaded.tensors).eval()
    got, wanted = outputs_of(model, shaped), source.run(inputs)
    for output, ours, theirs in zip(target.graph.eval_outputs, got, wanted, strict=False):
        error = error_of(*(each.flatten(1).nan_to_num(0, 0, 0) for each in (ours, theirs)))
        if error > verify.TOLERANCE:
            hint = "; are the outputs in the source's order?" if len(wanted) > 1 else ""
            raise WeightsError(
                f"with the source's weights, `{output.name}` of `{target.name}` differs from the "
                f"source's by {error:.1e} of its scale{hint}"
            )
    if len(wanted) > len(got):
        loaded.notes.append(f"the source has {len(wanted)} outputs, and `{target.name}` {len(got)}")


def _captured(target: Target, module: nn.Module, tolerant: bool) -> tuple[TorchSource, Imported]:
    """The module's graph, shown to equal the module. If `tolerant`, a first part of it will do."""
    try:
        source = _traced(target, module)
        imported = source.capture()
        verify.compare_outputs(source, _numbered(imported))
    except ArchspecError as error:
        if tolerant and isinstance(error, UnsupportedModel):
            return source, error.partial
        raise WeightsError(
            f"the module can't be matched with `{target.name}` by dataflow: {error}\n"
            "If its names are the spec's, give its `state_dict()` instead."
        ) from None
    return source, imported


def _traced(target: Target, module: nn.Module) -> TorchSource:
    """On our inputs or, where the network was edited to take other channels, on its own."""
    flat = len(target.nodes) == 1 and target.nodes[0].op.flattens
    shapes = {f"x{i}": (prod(x.shape),) if flat else x.shape for i, x in enumerate(target.entering)}
    try:
        return TorchSource(module, shapes, "source")
    except ArchspecError:
        weighted = (part for part in module.modules() if list(part.parameters(recurse=False)))
        channels = getattr(next(weighted, None), "in_channels", None)
        if channels in (None, shapes["x0"][0]):
            raise
        return TorchSource(module, shapes | {"x0": (channels, *shapes["x0"][1:])}, "source")


def _numbered(imported: Imported) -> verify.Spec:
    """The same graph under names that can be built: a module's own may be any text."""
    graph, keys = flattened(imported.graph, lambda node: f"n{node.index}")
    return verify.Spec("", graph, {keys[key]: t for key, t in imported.tensors.items()}, keys)


def _at_the_end(target: Target, pairing: Pairing, source: Graph) -> Sequence[Difference]:
    """Differences after the last weights."""
    results = {output.node for output in source.outputs}
    for node in target.leaving:
        theirs = pairing.counterpart(node)
        if theirs is None:
            return [pairing.blame(node)]
        if theirs not in results and not target.is_backbone:
            return [Difference(None, source.readers[theirs][0])]
    return []


def _told(difference: Difference) -> str:
    ours, theirs = difference
    if ours is None:
        assert theirs is not None
        return f"the source goes on with `{theirs.path}` ({_described(theirs, theirs)})"
    if theirs is None:
        return f"the source has nothing like `{ours.path}` ({_described(ours, ours)})"
    return (
        f"they differ at `{ours.path}`, which is {_described(ours, theirs)}, "
        f"where the source's `{theirs.path}` is {_described(theirs, ours)}"
    )


def _described(node: Node, other: Node) -> str:
    """A layer in a few words, with the fields in which the other differs."""
    words = [f"{node.op.keyword} {node.op.summary(node.inputs[0].shape)}".strip()]
    if type(node.op) is type(other.op):
        fields = {f: v for f, v in node.op if v != getattr(other.op, f) and f not in _NOT_TOLD}
        padding = getattr(node.op, "padding", None)
        if isinstance(padding, str) and padding != getattr(other.op, "padding", None):
            fields["padding"] = padding
        words += [f"`{field}: {flow_text(value)}`" for field, value in fields.items()]
    if node.inputs[0].shape[0] != other.inputs[0].shape[0]:
        words.append(f"on {node.inputs[0].shape[0]} channels")
    if node.owner and not other.owner:
        words.append(f"with the weights of `{node.owner.path}`")
    return ", ".join(words)
