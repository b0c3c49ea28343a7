"""Writing a model in another form that computes the same function."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from archspec.analysis.memory import require_memory, weight_bytes
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.models.opening import LoadedModel
from archspec.ops.fields import either
from archspec.support.files import claim, replacing
from archspec.weights.record import Record

if TYPE_CHECKING:
    from archspec.passes.rewriter import Change, Model

FORMS = ("fused", "fully-conv", "dense")


class Converted(NamedTuple):
    """The new network, what became of each layer, and the files written: the spec first."""

    graph: Graph
    changes: "Sequence[Change]"
    paths: list[Path]


def convert_model(model: LoadedModel, path: Path, form: str, *, force: bool) -> Converted:
    """Write the spec to `path` and, if the model has weights, a saved model beside it."""
    from archspec.passes.rewriter import Model
    from archspec.weights.tensors import untrained

    if form not in FORMS:
        raise ArchspecError(f"`to` must be {either([repr(each) for each in FORMS])}, not {form!r}")
    network, given, _ = model
    old = network.graph
    new = _rewritten(Model(old, untrained(old, 0) | dict(given)), form, bool(given))
    name = f"{old.name}_{form.replace('-', '_')}"
    description = f"{old.name}, converted to the {form} form."
    named = new._replace(graph=Graph(name, new.graph.nodes, new.graph.outputs, description))
    graph, paths = write_spec_files(model, named, model.report.training, path, force)
    return Converted(graph, new.changes, paths)


def claim_spec_files(source: LoadedModel, path: Path, force: bool) -> list[Path]:
    """The files for a model made from `source`: the spec, and a saved model if it has weights."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ArchspecError(f"the spec's file must end in .yaml, unlike `{path}`")
    paths = [path, path.with_suffix(".safetensors")] if source.tensors else [path]
    for each in paths:
        claim(each, source.network.files, force)
    return paths


def write_spec_files(
    source: LoadedModel,
    model: "Model",
    training: Mapping[str, object] | None,
    path: Path,
    force: bool,
) -> tuple[Graph, list[Path]]:
    """Write a model that passes made from `source`. Gives the graph of its spec, and the files.

    It has the source's task, labels and preprocessing, and this record of its `training`.
    """
    from archspec.backends.yaml.writer import write_spec
    from archspec.weights.saving import save_model

    network, processing = source.network, source.network.processing
    has_classes = (network.classes,) == network.graph.eval_outputs[0].node.shape[:1]
    text, graph, keys = write_spec(model.graph, processing, has_classes=has_classes)
    paths = claim_spec_files(source, path, force)
    with replacing(*reversed(paths)) as drafts:
        drafts[-1].write_text(text, "utf-8")
        if source.tensors:
            require_memory(graph, 2 * weight_bytes(graph), "saving its weights")
            record = Record.of_text(path.name, text, processing)._replace(training=training)
            tensors = {keys[key]: tensor for key, tensor in model.tensors.items()}
            save_model(drafts[0], record, graph, tensors, source.training)
    return graph, paths


def _rewritten(model: "Model", form: str, has_weights: bool) -> "Model":
    """The model after the pass for this form."""
    from archspec.passes.conv_to_linear import to_dense
    from archspec.passes.fuse import fuse, leftovers
    from archspec.passes.linear_to_conv import to_fully_conv

    if form != "fused":
        return to_dense(model) if form == "dense" else to_fully_conv(model)
    model = fuse(model, constants=has_weights)
    return model._replace(changes=(*model.changes, *leftovers(model.graph, has_weights)))
