"""Detecting a file's format from its first bytes, so that even one we can't read has a name."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from archspec.diagnostics.errors import WeightsError

_LONGEST_HEADER = 100_000_000
"""The limit that the safetensors format sets."""


class Format(NamedTuple):
    """What a file is, as a message says it, and the way from there to weights that load."""

    name: str
    advice: str = ""

    @property
    def is_binary(self) -> bool:
        return not (self.name.endswith("text") or self in (_EMPTY, _UNKNOWN))

    def __str__(self) -> str:
        return f"{self.name}; {self.advice}" if self.advice else self.name


SAFETENSORS = Format("a safetensors file")
TORCH_ARCHIVE = Format("a PyTorch checkpoint")
PICKLE = Format("a pickle")
_EMPTY = Format("an empty file")
_UNKNOWN = Format("neither safetensors nor a PyTorch checkpoint")

_THROUGH_ONNX = "convert the model to ONNX, and bring that in with `archspec import`"
_UNPACK = "unpack it first"
_RESAVE = "save its tensors as safetensors or with `torch.save`"
_STATE_DICT = "load it in PyTorch, and save its `state_dict()`"
_BY_SIGNATURE = {
    rb"\Z": _EMPTY,
    rb".{4}\0{4}\{": SAFETENSORS,
    rb"\x80[\x02-\x05]": PICKLE,
    rb"version https://git-lfs": Format("a Git LFS pointer", "run `git lfs pull`"),
    rb"\x89HDF": Format("an HDF5 file, as Keras writes", _THROUGH_ONNX),
    rb"\x93NUMPY": Format("one NumPy array (.npy)", "weights need names; " + _RESAVE),
    rb"GGUF": Format("a GGUF file"),
    rb".{4}TFL3": Format("a TensorFlow Lite model", _THROUGH_ONNX),
    rb"\x1f\x8b": Format("a gzip archive", _UNPACK),
    rb"BZh": Format("a bzip2 archive", _UNPACK),
    rb"\xfd7zXZ": Format("an xz archive", _UNPACK),
    rb"\x28\xb5\x2f\xfd": Format("a Zstandard archive", _UNPACK),
    rb"7z\xbc\xaf": Format("a 7-Zip archive", _UNPACK),
    rb".{257}ustar": Format("a tar archive", _UNPACK),
    rb"\x89PNG|\xff\xd8\xff|GIF8": Format("a picture"),
    rb"(?i:\s*<(!doctype html|html))": Format("an HTML page", "download the file, not its page"),
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]": Format(
        "an ONNX model", "give it in place of the spec, or turn it into one with `archspec import`"
    ),
}
_BY_SUFFIX = {
    ".weights": Format("Darknet weights", "use `archspec import NET.cfg --weights FILE`"),
    ".caffemodel": Format("Caffe weights", "use `archspec import NET.prototxt --weights FILE`"),
    ".pb": Format("a TensorFlow graph", _THROUGH_ONNX),
    ".index": Format("a TensorFlow checkpoint", _THROUGH_ONNX),
    ".msgpack": Format("a Flax checkpoint (MessagePack)", _RESAVE),
    ".json": Format("JSON text"),
    ".yaml": Format("YAML text"),
    ".yml": Format("YAML text"),
}
_BY_MEMBER = {
    r"[^/]+/constants\.pkl": Format("a TorchScript program", _STATE_DICT),
    r"[^/]+/data\.pkl": TORCH_ARCHIVE,
    r".*(archive_format|serialized_exported_program\.json)": Format(
        "a `torch.export` program", _STATE_DICT
    ),
    r"model\.weights\.h5": Format("a Keras model", _THROUGH_ONNX),
    r".*\.npy": Format("a NumPy archive (.npz)", _RESAVE),
    r".*": Format("a ZIP archive", _UNPACK),
}


def format_of(path: Path) -> Format:
    """A file's format, from its first bytes or else from its suffix."""
    with path.open("rb") as file:
        head = file.read(512)
    if head.startswith(b"PK\x03\x04"):
        return _archive_format(path)
    for signature, format in _BY_SIGNATURE.items():
        if re.match(signature, head, re.DOTALL):
            return format
    if path.suffix.lower() in _BY_SUFFIX:
        return _BY_SUFFIX[path.suffix.lower()]
    is_text = not re.search(rb"[\0-\x08]", head)
    return Format("text") if is_text else _UNKNOWN


def _archive_format(path: Path) -> Format:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist() or [""]
    except zipfile.BadZipFile:
        return Format("a PyTorch checkpoint or another ZIP archive that is cut short")
    return next(
        format
        for pattern, format in _BY_MEMBER.items()
        if any(re.fullmatch(pattern, member, re.DOTALL) for member in members)
    )


def read_metadata(path: Path, name: str | None = None) -> dict[str, Any]:
    """The metadata in a safetensors file's header. `name` is how messages call the file."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = file.read(length) if length <= _LONGEST_HEADER else b""
    try:
        return {**(json.loads(header).get("__metadata__") or {})}
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise WeightsError(
            f"the safetensors file `{name or path}` is cut short or damaged"
        ) from None
