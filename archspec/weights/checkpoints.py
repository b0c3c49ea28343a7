"""Named tensors from files and mappings, as training code really saves them."""

import os
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from archspec.diagnostics.errors import WeightsError
from archspec.ir.preprocess import Processing
from archspec.support.torch_private import state_metadata
from archspec.weights import formats, pretrained
from archspec.weights.locations import locate
from archspec.weights.origin import Training, combined, training_of_file
from archspec.weights.record import RECORD_KEY, Record, stored_record
from archspec.weights.tensors import Tensor, Tensors

_DEPTH = 6
"""How far down in a checkpoint's mappings and lists tensors are looked for."""


@dataclass
class Checkpoint:
    """All the tensors of a file or a mapping, under dotted names.

    `{"model": {"fc.bias": t}}` has one tensor, `model.fc.bias`, whose `container` is `model.`: the
    prefix of the mapping that it stood in. `records` say which network the tensors under a prefix
    belong to. `name` is how messages call the checkpoint.
    """

    name: str
    tensors: dict[str, Tensor] = field(default_factory=dict)
    containers: dict[str, str] = field(default_factory=dict)
    records: dict[str, Record] = field(default_factory=dict)
    processing: Processing = field(default_factory=Processing)
    files: list[Path] = field(default_factory=list)

    @staticmethod
    def of(name: str, tensors: Tensors, record: Record | None = None) -> "Checkpoint":
        containers = dict.fromkeys(tensors, "")
        return Checkpoint(name, dict(tensors), containers, {"": record} if record else {})

    def origin(self, prefix: str = "") -> Training:
        """Whether the tensors under a prefix were learned, as far as files and records say."""
        if (marked := combined(map(training_of_file, self.files))) != "trained":
            return marked
        parts: list[Training] = []
        others = {key for key in self.tensors if key.startswith(prefix)}
        for scope, record in self.records.items():
            inside = [key for key in self.tensors if key.startswith(scope)]
            if record.drawn and (scope.startswith(prefix) or prefix.startswith(scope)):
                tensors = {key.removeprefix(scope): self.tensors[key] for key in inside}
                parts.append(record.drawn.origin_of(tensors))
                others.difference_update(inside)
        if others:
            parts.append("trained")
        return combined(parts)


def read_checkpoint(location: str | os.PathLike[str]) -> Checkpoint:
    """The checkpoint in a file, an index of shards, a folder or `hf://...`.

    `FILE#PART` keeps one part of it.
    """
    name, part = os.fspath(location), ""
    if "#" in name and not os.path.exists(name):  # noqa: PTH110 (it never raises)
        name, _, part = name.rpartition("#")
    files, configs = locate(name)
    checkpoint = Checkpoint(name, files=files)
    for path in files:
        _add_file(checkpoint, path, name if len(files) == 1 else path.name)
    if configs and not checkpoint.records:
        checkpoint.processing = pretrained.of_configs(configs)
    if part:
        prefix = f"{part.rstrip('.')}."
        tops = ", ".join(list({key.partition(".")[0]: None for key in checkpoint.tensors})[:12])
        checkpoint.tensors = {k: t for k, t in checkpoint.tensors.items() if k.startswith(prefix)}
        if not checkpoint.tensors:
            raise WeightsError(f"`{name}` has no tensors under `{part}`; it has {tops}")
    return checkpoint


def checkpoint_of(data: object, name: str) -> Checkpoint:
    """The tensors of a `state_dict`, or of a training checkpoint with some inside."""
    checkpoint = Checkpoint(name)
    _add_data(checkpoint, data, _in_memory)
    return checkpoint


def origin_of_module(module: Any) -> Training:
    """Whether a module's weights were learned. Only modules that archspec built can deny it."""
    if all(stored_record(part) is None for part in module.modules()):
        return "trained"
    return checkpoint_of(module.state_dict(), "the module").origin()


def from_mapping(data: object, name: str) -> dict[str, Tensor]:
    """The tensors of a `state_dict`."""
    return checkpoint_of(data, name).tensors


def _add_file(checkpoint: Checkpoint, path: Path, name: str) -> None:
    try:
        format = formats.format_of(path)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise WeightsError(f"the weights `{name}` can't be read: {reason}") from None
    if format is formats.SAFETENSORS:
        _add_safetensors(checkpoint, path, name)
    elif format in (formats.TORCH_ARCHIVE, formats.PICKLE):
        _add_pickle(checkpoint, path, name, format)
    else:
        raise WeightsError(f"`{name}` can't be read as weights: it is {format}")


def _add_safetensors(checkpoint: Checkpoint, path: Path, name: str) -> None:
    try:
        file: Any = safe_open(path, "numpy")
    except SafetensorError as error:
        raise WeightsError(
            f"the safetensors file `{name}` is cut short or damaged: {error}"
        ) from None

    def read(key: str, dtype: str) -> np.ndarray:
        if dtype.startswith(("F8_", "F6_", "F4", "C")):
            raise WeightsError(f"`{key}` in `{name}` is {dtype}, which can't be a weight")
        if dtype == "BF16":
            import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
        return _widened(file.get_tensor(key))

    for key in file.keys():  # noqa: SIM118 (it isn't a dict)
        entry = file.get_slice(key)
        shape = tuple(entry.get_shape())
        checkpoint.tensors[key] = Tensor(shape, partial(read, key, entry.get_dtype()))
        checkpoint.containers[key] = ""
    if text := (file.metadata() or {}).get(RECORD_KEY):
        checkpoint.records[""] = Record.from_json(text, name)


def _add_pickle(checkpoint: Checkpoint, path: Path, name: str, format: formats.Format) -> None:
    from archspec.weights import pickles

    def guarded(read: Callable[[], Any]) -> Any:
        try:
            return read()
        except Exception as error:  # A damaged archive or pickle can raise nearly anything.
            reason = str(error) or type(error).__name__
            raise WeightsError(
                f"`{name}` is {format.name} that is cut short or damaged: {reason}"
            ) from None

    def unpickle() -> object:
        if format is formats.TORCH_ARCHIVE:
            return pickles.read_archive(path)
        with path.open("rb") as file:
            return pickles.read_stream(file)

    def as_tensor(value: object, key: str) -> Tensor | None:
        if isinstance(value, pickles.InertObject) and (array := value.as_array()) is not None:
            value = Tensor.of(array)
        if not isinstance(value, Tensor):
            return None
        return Tensor(value.shape, lambda: _widened(guarded(value.read)))

    data = guarded(unpickle)
    parts = [data, *(data.values() if isinstance(data, dict) else ())]
    modules = [x for x in parts if isinstance(x, pickles.InertObject) and x.is_module]
    try:
        _add_data(checkpoint, data, as_tensor)
    except WeightsError:
        if not modules:
            raise
        raise WeightsError(
            f"`{name}` holds a whole pickled module, and loading that could run code. If you trust "
            "it, load it in Python and give it as `weights=`, or save its `state_dict()`"
        ) from None


def _add_data(
    checkpoint: Checkpoint, data: object, as_tensor: Callable[[object, str], Tensor | None]
) -> None:
    """Add the tensors and records in nested mappings and lists. `as_tensor` recognises tensors."""
    seen: set[int] = set()
    before = len(checkpoint.tensors)

    def visit(container: object, prefix: str, depth: int) -> None:
        if depth > _DEPTH or id(container) in seen:
            return
        if isinstance(container, Mapping):
            seen.add(id(container))
            _add_records(checkpoint, container, prefix)
            for key, value in container.items():
                if not isinstance(key, str | int):
                    continue
                if tensor := as_tensor(value, name := f"{prefix}{key}"):
                    checkpoint.tensors[name], checkpoint.containers[name] = tensor, prefix
                else:
                    visit(value, f"{name}.", depth + 1)
        elif isinstance(container, list | tuple) and not isinstance(container, Tensor):
            seen.add(id(container))
            for index, value in enumerate(container):
                visit(value, f"{prefix}{index}.", depth + 1)

    visit(data, "", 0)
    is_empty = type(data) in (dict, OrderedDict) and not data  # A network without weights.
    if len(checkpoint.tensors) == before and not is_empty:
        raise WeightsError(
            f"`{checkpoint.name}` holds no `state_dict`: no mapping from names to tensors"
        )


def _add_records(checkpoint: Checkpoint, state: Mapping[Any, Any], prefix: str) -> None:
    """Add a `state_dict`'s records: each built submodule puts its own into `_metadata`."""
    metadata = state_metadata(state)
    for path, entries in metadata.items() if isinstance(metadata, Mapping) else ():
        if isinstance(entries, Mapping) and RECORD_KEY in entries:
            record = Record.from_json(entries[RECORD_KEY], checkpoint.name)
            checkpoint.records[f"{prefix}{path}." if path else prefix] = record


def _in_memory(value: Any, key: str) -> Tensor | None:
    """A NumPy array or a torch tensor as a lazy tensor; None for anything else."""
    if isinstance(value, np.ndarray):
        return Tensor.of(value)
    if not hasattr(type(value), "detach"):
        return None

    def read() -> np.ndarray:
        if value.is_meta:
            raise WeightsError(f"`{key}` is on the meta device, so it has no values")
        tensor = value.detach().cpu()
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if narrow else tensor).numpy()  # type: ignore[no-any-return]

    return Tensor(tuple(value.shape), read)


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array
