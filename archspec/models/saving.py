"""Saving a live module as one file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError
from torch import nn

from archspec.diagnostics.errors import ArchspecError, WeightsError
from archspec.ir.preprocess import Preprocess, Processing, Task
from archspec.models.matching.built import record_of, unwrapped
from archspec.models.opening import LoadedModel, with_weights
from archspec.network import Network, check_task, network_of
from archspec.support.files import claim, replacing
from archspec.weights import formats
from archspec.weights.origin import training_of_file
from archspec.weights.saving import save_model

_ADVICE = "Give the spec that it equals as `spec=`, or write one with `archspec.import_model`."


def save_module(
    module: nn.Module,
    path: Path,
    network: Network | None,
    labels: Sequence[str] | None,
    preprocess: Mapping[str, object] | None,
    task: Task | None,
    *,
    force: bool,
) -> None:
    """Write a module as a saved model of `network`, by default its own, if it equals that."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"`save` takes a module, and then a path; not a {type(module).__name__}")
    _refuse_other_kinds(path)
    if network is None:
        model = _as_its_own_spec(module)
    else:
        model = with_weights(network, module, partial=False)
    network = model.network
    processing = _given(network, labels, preprocess, task).or_else(network.processing)
    if labels is not None and not len(labels):
        processing = processing._replace(labels=())
    if model.training != "trained":
        claim(path, [], force, lambda old: training_of_file(old) in ("untrained", model.training))
    with replacing(path) as (draft,):
        record = network.record and network.record._replace(processing=processing)
        save_model(draft, record, network.graph, model.tensors, model.training)


def _as_its_own_spec(module: nn.Module) -> LoadedModel:
    """A built module as a model of the spec that it records."""
    record = record_of(unwrapped(module))
    if record is None:
        raise ArchspecError(f"this module doesn't know its spec. {_ADVICE}")
    try:
        return with_weights(network_of(record.draft()), module, partial=False)
    except WeightsError as error:
        if record.is_as_built:
            raise
        where = (record.edited or record.hooked)[0] or "forward"
        difference = str(error).splitlines()[0]
        raise WeightsError(
            f"the module was changed at `{where}` after it was built, and {difference}\n{_ADVICE}"
        ) from None


def _refuse_other_kinds(path: Path) -> None:
    if path.suffix.lower() != ".safetensors":
        raise ArchspecError(f"a saved model's file must end in .safetensors, unlike `{path}`")
    if path.is_file() and path.stat().st_size:
        format = formats.format_of(path)
        if format is not formats.SAFETENSORS:
            raise ArchspecError(f"`{path}` is {format.name}, so it isn't replaced; remove it first")


def _given(
    network: Network,
    labels: Sequence[str] | None,
    fields: Mapping[str, object] | None,
    task: Task | None,
) -> Processing:
    """The arguments of `save`, once they are shown to suit the network."""
    try:
        preprocess = None if fields is None else Preprocess.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"`{name}` of " for name in first["loc"][:1])
        raise ArchspecError(f"{where}`preprocess` is wrong: {first['msg']}") from None
    if task is not None:
        check_task(task, network.graph)
    given = Processing(preprocess, () if labels is None else tuple(map(str, labels)), task)
    fitted = network.replace(processing=given, files=()).processing
    if fitted.labels != given.labels:
        shape = next(iter(network.outputs.values()))
        raise ArchspecError(f"{len(given.labels)} labels don't name an output of shape {shape}")
    if fitted.preprocess != given.preprocess:
        raise ArchspecError("`mean` and `std` need one value, or one for each input channel")
    return given
