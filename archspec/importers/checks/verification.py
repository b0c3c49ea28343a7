"""The steps from a source that can be run to a spec that is known to equal it."""

from collections.abc import Callable
from contextlib import suppress

import torch

from archspec.analysis.memory import activation_bytes, require_memory, weight_bytes
from archspec.backends.pytorch.build import build_module
from archspec.diagnostics.errors import ArchspecError
from archspec.importers.checks.other_sizes import settled
from archspec.importers.checks.outputs import agreement, differs
from archspec.importers.checks.protocol import Source
from archspec.importers.core.assemble import UnsupportedModel
from archspec.importers.initial_values import with_inits
from archspec.importers.source import Imported, Shortfall, Verified, listing, written
from archspec.ir.graph import Graph
from archspec.ir.preprocess import Processing
from archspec.ops.shapes import MAX_AXES
from archspec.ops.types import Type
from archspec.verify.compare import Mismatch, NotFinite
from archspec.verify.inputs import BATCH, random_inputs

_MOST_LISTED = 8


def verified(source: Source, processing: Processing, advance: Callable[[str], None]) -> Verified:
    """`advance` is told of each step as it begins. Raises if the spec isn't its source."""
    advance("reading the source")
    source, imported = captured(source)
    graph = imported.graph
    require_memory(graph, 3 * weight_bytes(graph) + activation_bytes(graph, BATCH), "verifying")
    size_check = ""
    if not imported.is_declared:
        imported, size_check = settled(source, imported, advance)
        imported = with_inits(imported)
    advance("writing the spec")
    processing = _fitted(processing, graph)
    spec = written(imported, processing)
    advance("comparing the outputs")
    try:
        with torch.random.fork_rng(devices=[]):
            model = build_module(spec.graph, spec.tensors).eval()
        equal = agreement(source, spec.graph, model, random_inputs(spec.graph))
        advance("comparing inside")
        inside = source.look_inside(imported, spec)
    except Mismatch as mismatch:
        raise differs(source, spec.graph, mismatch) from None
    except NotFinite as error:
        message = f"the source's `{error.name}` isn't finite, so no import can be verified"
        raise ArchspecError(message) from None
    if shortfalls := [line for line in inside if isinstance(line, Shortfall)]:
        imported = imported._replace(notes=[*imported.notes, *shortfalls])
        spec, inside = written(imported, processing), [x for x in inside if x not in shortfalls]
    outputs = "outputs" if equal.responds else "outputs, which hardly respond to the input,"
    checks = [f"verified: the {outputs} equal the source's {equal}", *inside, size_check]
    if frozen := [node.path for node in spec.graph.layers if node.frozen and node.weights]:
        checks.append(f"frozen, as constants of the source: {listing(frozen, _MOST_LISTED)}")
    return Verified(spec, [*filter(None, checks)], imported.notes, processing)


def captured(source: Source) -> tuple[Source, Imported]:
    """The source with its inputs in the layout in which it reads them, and its graph.

    One whose arithmetic on sizes has no translation may still have one at a single size.
    """
    try:
        imported = source.capture()
    except UnsupportedModel:
        with suppress(UnsupportedModel):
            return source, source.capture(fixed=True)
        raise
    types = {
        name: Type.of_stored(node.shape, "channels_last")
        if _is_turned(imported.graph, node.name)
        else node.type
        for name, node in zip(source.types, imported.graph.inputs, strict=True)
    }
    if types != source.types and not imported.is_declared:
        with suppress(ArchspecError):
            turned = source.at(types)
            if _moves((other := turned.capture()).graph) < _moves(imported.graph):
                return turned, other
    return source, imported


def _is_turned(graph: Graph, name: str) -> bool:
    """Whether an input's axes are moved before a layer with weights reads it."""
    reached = {next(node for node in graph.inputs if node.name == name)}
    (entering,) = reached
    if entering.type != Type(entering.shape) or not 1 < len(entering.shape) <= MAX_AXES:
        return False
    for node in graph.layers:
        if not reached.isdisjoint(node.inputs):
            if node.op.family == "layout" and node.op.storage == "raw":
                return len(node.shape) > 1
            reached |= set() if node.tensors else {node}
    return False


def _moves(graph: Graph) -> int:
    return sum(node.op.family == "layout" or not node.inputs for node in graph.layers)


def _fitted(processing: Processing, graph: Graph) -> Processing:
    channels, classes = ((*x.shape, 0)[0] for x in (graph.inputs[0], graph.outputs[0].node))
    return processing.fitted(channels, classes)
