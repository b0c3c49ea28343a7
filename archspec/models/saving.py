"""Saving a live module as one file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError
from torch import nn

from archspec.diagnostics.errors import ArchspecError, WeightsError
from archspec.ir.preprocess import Preprocess, Processing
from archspec.matching.built import record_of, unwrapped
from archspec.models.opening import with_weights
from archspec.network import Network, network_of
from archspec.support.files import replacing
from archspec.weights import formats
from archspec.weights.saving import save_model


def save_module(
    module: nn.Module,
    path: Path,
    network: Network | None,
    labels: Sequence[str] | None,
    preprocess: Mapping[str, object] | None,
) -> None:
    """The module is stored as `network`, by default its own, once it is shown to be that."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"`save` takes a module, and then a path; not a {type(module).__name__}")
    _refuse_other_kinds(path)
    record = record_of(unwrapped(module))
    if network is None and record is None:
        raise ArchspecError(
            "this module doesn't know its spec; give the one that it equals as `spec=`, or write "
            "one with `archspec.import_model`"
        )
    own = record if network is None else None
    try:
        network, tensors, _ = with_weights(network or network_of(own.draft()), module, False)  # type: ignore[union-attr]
    except WeightsError as error:
        if not (own and own.edited):
            raise
        raise WeightsError(
            f"the module was changed at `{own.edited[0] or 'forward'}` after it was built, and "
            f"{str(error).splitlines()[0]}\nGive the spec that it now equals as `spec=`, or write "
            "one with `archspec.import_model`."
        ) from None
    known = own.processing if own else network.processing
    processing = _given(network, labels, preprocess).or_else(known)
    with replacing(path) as (draft,):
        record = network.record and network.record._replace(processing=processing)
        save_model(draft, record, network.graph, tensors)


def _refuse_other_kinds(path: Path) -> None:
    if path.suffix.lower() != ".safetensors":
        raise ArchspecError(f"a saved model's file must end in .safetensors, unlike `{path}`")
    if path.is_file() and path.stat().st_size:
        format = formats.format_of(path)
        if format is not formats.SAFETENSORS:
            raise ArchspecError(f"`{path}` is {format.name}, so it isn't replaced; remove it first")


def _given(
    network: Network, labels: Sequence[str] | None, fields: Mapping[str, object] | None
) -> Processing:
    try:
        preprocess = None if fields is None else Preprocess.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"`{name}` of " for name in first["loc"][:1])
        raise ArchspecError(f"{where}`preprocess` is wrong: {first['msg']}") from None
    given = Processing(preprocess, () if labels is None else tuple(map(str, labels)))
    fitted = network.replace(processing=given, files=()).processing
    if fitted.labels != given.labels:
        shape = next(iter(network.outputs.values()))
        raise ArchspecError(f"{len(given.labels)} labels don't name an output of shape {shape}")
    if fitted.preprocess != given.preprocess:
        raise ArchspecError("`mean` and `std` need one value, or one for each input channel")
    return given
