"""Writing a model in another form that computes the same function."""

from collections.abc import Sequence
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
    from archspec.backends.yaml.writer import write_spec
    from archspec.passes.rewriter import Model
    from archspec.weights.saving import save_model
    from archspec.weights.tensors import untrained

    if form not in FORMS:
        raise ArchspecError(f"`to` must be {either([repr(each) for each in FORMS])}, not {form!r}")
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ArchspecError(f"the spec's file must end in .yaml, unlike `{path}`")
    network, given, _ = model
    old = network.graph
    new = _rewritten(Model(old, untrained(old, 0) | dict(given)), form, bool(given))
    name = f"{old.name}_{form.replace('-', '_')}"
    description = f"{old.name}, converted to the {form} form."
    named = Graph(name, new.graph.nodes, new.graph.outputs, description)
    text, graph, keys = write_spec(named, network.processing)
    paths = [path, path.with_suffix(".safetensors")] if given else [path]
    for each in paths:
        claim(each, network.files, force)
    with replacing(*reversed(paths)) as drafts:
        drafts[-1].write_text(text, "utf-8")
        if given:
            require_memory(graph, 2 * weight_bytes(graph), "saving its weights")
            record = Record.of_text(path.name, text, network.processing)
            record = record._replace(training=model.report.training)
            tensors = {keys[key]: tensor for key, tensor in new.tensors.items()}
            save_model(drafts[0], record, graph, tensors, model.training)
    return Converted(graph, new.changes, paths)


def _rewritten(model: "Model", form: str, has_weights: bool) -> "Model":
    """The model after the pass for this form."""
    from archspec.passes.conv_to_linear import to_dense
    from archspec.passes.fuse import fuse, leftovers
    from archspec.passes.linear_to_conv import to_fully_conv

    if form != "fused":
        return to_dense(model) if form == "dense" else to_fully_conv(model)
    model = fuse(model, constants=has_weights)
    return model._replace(changes=(*model.changes, *leftovers(model.graph, has_weights)))
