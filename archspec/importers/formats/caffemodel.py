"""A `.caffemodel`: a protocol buffer, of which only the layers' names and numbers are read."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from archspec.diagnostics.errors import ArchspecError

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"bytes": _Field.TYPE_BYTES, "int64": _Field.TYPE_INT64}
_MESSAGES = {
    "Net": {"layer": (100, "Layer"), "old_layer": (2, "LayerV1")},
    "Layer": {"name": (1, "bytes"), "blobs": (7, "Blob")},
    "LayerV1": {"name": (4, "bytes"), "blobs": (6, "Blob"), "wrapped": (1, "LayerV0")},
    "LayerV0": {"name": (1, "bytes"), "blobs": (50, "Blob")},
    # Packed numbers are taken as bytes, which NumPy reads without a loop.
    "Blob": {"floats": (5, "bytes"), "doubles": (8, "bytes"), "shape": (7, "Shape")}
    | {name: (number, "int64") for number, name in enumerate(("n", "c", "h", "w"), 1)},
    "Shape": {"dim": (1, "int64")},
}
"""The number and the type of each field that is needed, as `caffe.proto` gives them."""


def read_caffemodel(path: Path) -> dict[str, list[np.ndarray]]:
    """The arrays of each layer that has any, by its name."""
    try:
        net = _net_class().FromString(path.read_bytes())
        oldest = [layer for old in net.old_layer for layer in old.wrapped]
        layers = [each for each in (*net.layer, *net.old_layer, *oldest) if each.blobs]
        names = [b"".join(layer.name).decode(errors="replace") for layer in layers]
        arrays = [[*map(_array, layer.blobs)] for layer in layers]
    except (DecodeError, ValueError):
        names = []
    if not names:
        raise ArchspecError(f"`{path}` isn't a `.caffemodel` with weights, or it is cut short")
    return dict(zip(names, arrays, strict=True))


def _array(blob: Any) -> np.ndarray:
    pieces, kind = (blob.doubles, "<f8") if blob.doubles else (blob.floats, "<f4")
    old_shape = [*blob.n, *blob.c, *blob.h, *blob.w]
    shape = [size for each in blob.shape for size in each.dim] or old_shape or [-1]
    return np.frombuffer(b"".join(pieces), kind).reshape(shape)


@cache
def _net_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffemodel.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, (number, kind) in fields.items():
            typed: dict[str, Any] = (
                {"type": _SCALARS[kind]} if kind in _SCALARS else {"type_name": kind}
            )
            message.field.add(name=field, number=number, label=_Field.LABEL_REPEATED, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Net"))
