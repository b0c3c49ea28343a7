"""Named tensors from files and mappings, as training code really saves them."""

import os
import pickle
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from archspec.diagnostics.errors import WeightsError
from archspec.weights.tensors import Tensor

HUB = "hf://"
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_WRAPPERS = (
    *("state_dict", "model_state_dict", "model_state", "model", "net", "network", "module"),
    *("weights", "params", "state_dict_ema", "model_ema", "ema"),
)
_TORCH_MAGIC = (b"PK\x03\x04", b"\x80")


def read_file(location: str | os.PathLike[str]) -> dict[str, Tensor]:
    name = os.fspath(location)
    path = _download(name) if name.startswith(HUB) else Path(name)
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise WeightsError(f"the weights `{name}` can't be read: {error.strerror}") from None
    if head[8:9] == b"{":
        return _read_safetensors(path, name)
    if head.startswith(_TORCH_MAGIC):
        return from_mapping(_unpickle(path, name), f"`{name}`")
    what = "neither safetensors nor a PyTorch checkpoint"
    if head.startswith(b"version https://git-lfs"):
        what = "a Git LFS pointer; run `git lfs pull`"
    raise WeightsError(f"the weights `{name}` are {what if head else 'an empty file'}")


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    found = re.fullmatch(
        r"([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.+))?", name.removeprefix(HUB).rstrip("/")
    )
    if not found:
        raise WeightsError(f"`{name}` must read `{HUB}owner/repo`, perhaps with `/file` after it")
    repository, revision, file = found.groups()
    files = [file] if file else _HUB_FILES
    for candidate in files:
        try:
            return Path(hf_hub_download(repository, candidate, revision=revision))
        except Exception as error:  # The hub's client raises its HTTP library's errors too.
            if not isinstance(error, EntryNotFoundError) or isinstance(
                error, LocalEntryNotFoundError
            ):
                reason = str(error).strip().partition("\n")[0]
                raise WeightsError(f"`{name}` can't be downloaded: {reason}") from None
    raise WeightsError(
        f"`{HUB}{repository}` has no {' or '.join(files)}; name its file after a `/`"
    )


def _read_safetensors(path: Path, name: str) -> dict[str, Tensor]:
    try:
        file: Any = safe_open(path, "numpy")
    except SafetensorError as error:
        raise WeightsError(
            f"the safetensors file `{name}` is cut short or damaged: {error}"
        ) from None
    slices = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118 (it isn't a dict)
    if any(each.get_dtype() == "BF16" for each in slices.values()):
        import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
    for key, each in slices.items():
        if each.get_dtype().startswith(("F8_", "F6_", "F4", "C")):
            raise WeightsError(
                f"`{key}` in `{name}` is {each.get_dtype()}, which can't be a weight"
            )

    def read(key: str) -> np.ndarray:
        array: np.ndarray = file.get_tensor(key)
        return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array

    return {
        key: Tensor(tuple(each.get_shape()), partial(read, key)) for key, each in slices.items()
    }


def _unpickle(path: Path, name: str) -> object:
    """Only tensors and plain data are ever constructed."""
    import argparse
    import warnings

    import torch

    # What training scripts commonly save beside the weights; none of it runs code.
    harmless: list[Any] = [argparse.Namespace, Path, type(Path()), np.ndarray, np.dtype]
    harmless += [value.__reduce__()[0] for value in (np.float64(0), np.zeros(0))]
    harmless += [type(np.dtype(code)) for code in np.typecodes["All"] if code not in "OV"]
    try:
        with torch.serialization.safe_globals(harmless), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged archive or pickle can raise nearly anything.
        needed = re.search(r"GLOBAL (\S+)", str(error))
        if needed and isinstance(error, pickle.UnpicklingError):
            raise WeightsError(
                f"`{name}` holds a Python object, `{needed[1]}`, and loading that could run code; "
                "save the weights alone, with `torch.save(model.state_dict(), ...)`"
            ) from None
        if "but got" in str(error) or "Can only" in str(error):
            raise WeightsError(f"`{name}` holds Python objects; save the weights alone") from None
        if "TorchScript" in str(error):
            raise WeightsError(
                f"`{name}` is a TorchScript program; save its `state_dict()`"
            ) from None
        raise WeightsError(f"the checkpoint `{name}` is cut short or damaged") from None


def from_mapping(data: object, name: str) -> dict[str, Tensor]:
    """A `state_dict`, perhaps inside a training checkpoint."""
    while isinstance(data, Mapping):
        inner = [
            k for k, value in data.items() if isinstance(value, Mapping) and _holds_tensors(value)
        ]
        wrapper = next((key for key in _WRAPPERS if key in inner), None)
        loose = sum(map(_is_tensor, data.values()))
        if (
            wrapper is None
            and loose
            and all(len(data[key]) < loose or "optim" in str(key) for key in inner)
        ):
            return {str(key): _lazy(value, key) for key, value in data.items() if _is_tensor(value)}
        inner = [key for key in inner if "optim" not in str(key)]
        if wrapper is None and len(inner) > 1:
            raise WeightsError(
                f"{name} holds several sets of weights ({', '.join(map(str, inner))}); give one"
            )
        if not inner and wrapper is None:
            break
        data = data[wrapper or inner[0]]
    if data == {}:
        return {}
    raise WeightsError(f"{name} holds no `state_dict`: no mapping from names to tensors")


def _is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "detach")


def _holds_tensors(data: Mapping[Any, Any], depth: int = 3) -> bool:
    return any(
        _is_tensor(value)
        or (depth and isinstance(value, Mapping) and _holds_tensors(value, depth - 1))
        for value in data.values()
    )


def _lazy(value: Any, key: object) -> Tensor:
    if isinstance(value, np.ndarray):
        return Tensor.of(value)
    if value.is_meta:
        raise WeightsError(f"`{key}` is on the meta device, so it has no values")

    def read() -> np.ndarray:
        tensor = value.detach().cpu()
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if narrow else tensor).numpy()  # type: ignore[no-any-return]

    return Tensor(tuple(value.shape), read)
