"""The steps from a source that can be run to a spec that is known to equal it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch

from archspec.analysis.memory import activation_bytes, require_memory, weight_bytes
from archspec.backends.pytorch.build import build_module
from archspec.diagnostics.errors import ArchspecError
from archspec.importers.checks.other_sizes import check_other_sizes
from archspec.importers.checks.outputs import agreement, differs
from archspec.importers.checks.protocol import Original
from archspec.importers.checks.readings import Reading, other_readings
from archspec.importers.core.assemble import UnsupportedModel
from archspec.importers.graphs import runnable
from archspec.importers.initial_values import with_inits
from archspec.importers.results import Imported, LoadedSpec, Shortfall, Verified, listing, written
from archspec.ir.graph import Graph
from archspec.ir.preprocess import Processing
from archspec.ops.base import acts_as
from archspec.ops.indexing import Fill
from archspec.ops.layout import Permute
from archspec.ops.patterns import Rearrange
from archspec.ops.shapes import MAX_AXES
from archspec.ops.size_dependent import SizeDependent
from archspec.ops.types import Type
from archspec.verify.compare import Agreement, Mismatch, NotFinite
from archspec.verify.inputs import BATCH, masks_of, random_inputs

_MOST_LISTED = 8
_LEAST_BATCH = 2
"""It takes two samples to see that the outputs respond."""
_WIDE_INTEGERS = 1000


def verified(
    source: Original,
    processing: Processing,
    advance: Callable[[str], None],
    *,
    is_cut: bool = False,
) -> Verified:
    """Translate a source, write its spec, and compare the two. Raises if they differ.

    `advance` is told of each step as it begins. A source that `is_cut` ends before its own output.
    """
    advance("reading the source")
    source, imported = captured(source)
    graph = imported.graph
    require_memory(graph, 3 * weight_bytes(graph) + activation_bytes(graph, BATCH), "verifying")
    verify = partial(_verified, source, _fitted(processing, graph), advance, is_cut)
    for reading in other_readings(source, imported):
        with suppress(ArchspecError):  # The source's own inputs then decide.
            return verify(reading)
    return verify(Reading(source, imported))


def _verified(
    source: Original,
    processing: Processing,
    advance: Callable[[str], None],
    is_cut: bool,
    reading: Reading,
) -> Verified:
    """Check one reading of a source, and compare the spec that it gives on the source's inputs."""
    checked, size_check = reading.imported, ""
    if not checked.is_declared:
        checked, size_check = check_other_sizes(reading.source, checked, advance)
        checked = with_inits(checked)
    imported = reading.restored(checked)
    if is_cut:
        imported = imported._replace(has_classes=False)
    advance("writing the spec")
    spec = written(imported, processing)
    advance("comparing the outputs")
    try:
        equal = _compared(source, spec, reading, checked)
        advance("comparing inside")
        inside = reading.source.check_inside(checked, spec)
        inside += _held_to_masks(reading.source, checked)
    except Mismatch as mismatch:
        raise differs(reading.source, checked.graph, mismatch) from None
    except NotFinite as error:
        message = f"the source's `{error.name}` isn't finite, so no import can be verified"
        raise ArchspecError(message) from None
    if reading.is_smaller:
        sizes = " and ".join(map(str, reading.source.types.values()))
        inside.insert(0, f"the network is large, so the further checks start from {sizes}")
    if shortfalls := [line for line in inside if isinstance(line, Shortfall)]:
        imported = imported._replace(notes=[*imported.notes, *shortfalls])
        spec, inside = written(imported, processing), [x for x in inside if x not in shortfalls]
    outputs = "outputs" if equal.responds else "outputs, which hardly respond to the input,"
    checks = [f"verified: the {outputs} equal the source's {equal}", *inside, size_check]
    if frozen := [node.path for node in spec.graph.layers if node.frozen and node.weights]:
        checks.append(f"frozen, as constants of the source: {listing(frozen, _MOST_LISTED)}")
    return Verified(spec, [*filter(None, checks)], imported.notes, processing)


def _held_to_masks(source: Original, imported: Imported) -> list[Shortfall]:
    """A line for each input that was compared as a mask, and differs on other integers.

    One that is called a mask is taken at its word.
    """
    graph, lines = imported.graph, []
    for node in (each for each in masks_of(graph) if "mask" not in each.path.lower()):
        inputs, place = random_inputs(graph), graph.inputs.index(node)
        generator = torch.Generator().manual_seed(0)
        inputs[place] = torch.randint(_WIDE_INTEGERS, inputs[place].shape, generator=generator)
        try:
            agreement(source, graph, runnable(imported), inputs)
        except Mismatch:
            line = f"`{node.path}` must hold only 0 and 1: on other integers the spec differs"
            lines.append(Shortfall(f"{line} from its source"))
        except ArchspecError:  # The source may take no such integers.
            continue
    return lines


def _compared(source: Original, spec: LoadedSpec, reading: Reading, checked: Imported) -> Agreement:
    """How closely the spec agrees with the source. A large one gets the full batch only on the
    reading's smaller inputs."""
    batch = BATCH
    if reading.is_smaller:
        agreement(reading.source, checked.graph, runnable(checked), random_inputs(checked.graph))
        batch = _LEAST_BATCH
    with torch.random.fork_rng(devices=[]):
        model = build_module(spec.graph, spec.tensors).eval()
    return agreement(source, spec.graph, model, random_inputs(spec.graph, batch))


def captured(source: Original) -> tuple[Original, Imported]:
    """The source with its inputs in the layout in which it reads them, and its graph.

    One whose arithmetic on sizes has no translation may still have one at a single size.
    """
    try:
        imported = source.capture()
    except UnsupportedModel:
        with suppress(UnsupportedModel):
            return source, source.capture(fixed=True)
        raise
    moved = _moved_inputs(imported.graph)
    if moved and not imported.is_declared:
        types = {
            name: Type.of_stored(each.stored, "channels_last") if index in moved else each
            for index, (name, each) in enumerate(source.types.items())
        }
        with suppress(ArchspecError):
            turned = source.at(types)
            if not moved & _moved_inputs((other := turned.capture()).graph):
                return turned, other
    return source, imported


def _moved_inputs(graph: Graph) -> set[int]:
    """The places of the inputs whose axes are reordered before a layer with weights reads them."""
    origins = {
        x: {x.index}
        for x in graph.inputs
        if x.type.dtype == "float" and 1 < len(x.shape) <= MAX_AXES
    }
    moved = set[int]()
    for node in graph.layers:
        reached = set[int]().union(*(origins.get(x, ()) for x in node.inputs))
        op = node.op.op if isinstance(node.op, SizeDependent) else node.op
        if acts_as(op, Permute) or acts_as(op, Rearrange):
            moved |= reached
        elif not node.tensors and not acts_as(op, Fill):
            origins[node] = reached
    return moved


def _fitted(processing: Processing, graph: Graph) -> Processing:
    """The part of the processing that suits the graph's input and output channels."""
    channels, classes = ((*x.shape, 0)[0] for x in (graph.inputs[0], graph.outputs[0].node))
    return processing.fitted(channels, classes)
