"""Saving a live module as one file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError
from torch import nn

from archspec.diagnostics.errors import ArchspecError, WeightsError
from archspec.ir.preprocess import TASKS, Preprocess, Processing, Task, task_misfit
from archspec.models.matching.built import record_of, unwrapped
from archspec.models.opening import with_weights
from archspec.network import Network, network_of
from archspec.support.files import replacing
from archspec.weights import formats
from archspec.weights.saving import save_model
from archspec.weights.tensors import Tensors

_ADVICE = "Give the spec that it equals as `spec=`, or write one with `archspec.import_model`."


def save_module(
    module: nn.Module,
    path: Path,
    network: Network | None,
    labels: Sequence[str] | None,
    preprocess: Mapping[str, object] | None,
    task: Task | None,
) -> None:
    """The module is stored as `network`, by default its own, once it is shown to be that."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"`save` takes a module, and then a path; not a {type(module).__name__}")
    _refuse_other_kinds(path)
    if network is None:
        network, tensors = _as_its_own_spec(module)
    else:
        network, tensors, _ = with_weights(network, module, partial=False)
    processing = _given(network, labels, preprocess, task).or_else(network.processing)
    with replacing(path) as (draft,):
        record = network.record and network.record._replace(processing=processing)
        save_model(draft, record, network.graph, tensors)


def _as_its_own_spec(module: nn.Module) -> tuple[Network, Tensors]:
    record = record_of(unwrapped(module))
    if record is None:
        raise ArchspecError(f"this module doesn't know its spec. {_ADVICE}")
    try:
        network, tensors, _ = with_weights(network_of(record.draft()), module, partial=False)
    except WeightsError as error:
        if not record.edited:
            raise
        where, difference = record.edited[0] or "forward", str(error).splitlines()[0]
        raise WeightsError(
            f"the module was changed at `{where}` after it was built, and {difference}\n{_ADVICE}"
        ) from None
    return network.replace(
        processing=record.processing, files=(), training=record.training
    ), tensors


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
    try:
        preprocess = None if fields is None else Preprocess.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"`{name}` of " for name in first["loc"][:1])
        raise ArchspecError(f"{where}`preprocess` is wrong: {first['msg']}") from None
    if task not in (None, *TASKS):
        raise ArchspecError(f"`task` is one of {', '.join(TASKS)}; not {task!r}")
    if task and (misfit := task_misfit(task, network.graph.eval_outputs[0].node.shape)):
        raise ArchspecError(misfit)
    given = Processing(preprocess, () if labels is None else tuple(map(str, labels)), task)
    fitted = network.replace(processing=given, files=()).processing
    if fitted.labels != given.labels:
        shape = next(iter(network.outputs.values()))
        raise ArchspecError(f"{len(given.labels)} labels don't name an output of shape {shape}")
    if fitted.preprocess != given.preprocess:
        raise ArchspecError("`mean` and `std` need one value, or one for each input channel")
    return given
