"""Reading what `torch.save` writes, without torch and without running any of it.

A pickle builds its objects by calling what it names. Here no name is ever imported: the few that
make tensors lead to functions of this file, and every other one to an inert `InertObject`.

    saved:  {"model": OrderedDict(w=tensor), "args": Namespace(lr=0.1)}
    read:   {"model": OrderedDict(w=Tensor), "args": <InertObject argparse.Namespace>}
"""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from archspec.weights.tensors import Tensor

_STREAM_MAGIC = 0x1950A86A20F9469CFC6C
_ELEMENT_TYPES: dict[str, Any] = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "BoolStorage": "?",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "QInt8Storage": "i1",
    "QInt32Storage": "<i4",
    "BFloat16Storage": ml_dtypes.bfloat16,
    "ComplexFloatStorage": "<c8",
    "ComplexDoubleStorage": "<c16",
}
"""The other kinds of storage hold bytes."""


class InertObject(dict[Any, Any]):
    """What stands for any Python object in a checkpoint. It keeps what it is given, and does
    nothing. It is a dict, because dicts of other classes may hold the weights."""

    name = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *arguments: Any) -> "InertObject":
        return InertObject(*arguments)

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def append(self, item: Any) -> None:
        pass

    extend = add = append

    @property
    def is_module(self) -> bool:
        return isinstance(self.state, dict) and "_modules" in self.state

    def as_array(self) -> np.ndarray | None:
        """The values, if this stands for a NumPy array of floats or integers."""
        try:
            if self.name.endswith("multiarray._reconstruct"):
                _, shape, element, is_fortran, data = self.state
                order: Any = "F" if is_fortran else "C"
            elif self.name.endswith("numeric._frombuffer"):
                data, element, shape, order = self.arguments
            else:
                return None
            dtype = np.dtype(element.state[1] + element.arguments[0])
            array = np.frombuffer(data, dtype).reshape(shape, order=order)
        except (TypeError, ValueError, LookupError, AttributeError):
            return None
        return array if dtype.kind in "fiu" else None


class _Storage(NamedTuple):
    """The memory of one or more tensors."""

    dtype: np.dtype
    read: Callable[[], bytes]


def read_archive(path: Path) -> object:
    """The object in torch's ZIP format, its default. Tensors are read when needed."""
    archive = zipfile.ZipFile(path)
    for member in archive.infolist():
        member.CRC = member.CRC or None  # type: ignore[assignment]  # torch can leave it out.
    root = archive.namelist()[0].partition("/")[0]
    order = f"{root}/byteorder"
    if order in archive.namelist() and archive.read(order) != b"little":
        raise pickle.UnpicklingError("it was saved on a big-endian machine")
    read = lru_cache(1)(lambda key: archive.read(f"{root}/data/{key}"))
    return _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl")), read).load()


def read_stream(file: IO[bytes]) -> object:
    """A plain pickle, or torch's older format: five pickles, and then the storages."""
    contents: dict[str, bytes] = {}
    sizes: dict[str, int] = {}

    def load() -> Any:
        unpickler = _Unpickler(file, contents.__getitem__)
        result = unpickler.load()
        sizes.update(unpickler.element_sizes)
        return result

    first = load()
    if not isinstance(first, int) or first != _STREAM_MAGIC:
        return first
    _version, _system, data, keys = load(), load(), load(), load()
    for key in keys:
        size = int.from_bytes(head := file.read(8), "little") * sizes[key]
        contents[key] = file.read(size)
        if len(head) + len(contents[key]) < 8 + size:
            raise EOFError("it ends within a tensor")
    return data


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], read_storage: Callable[[str], bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.element_sizes: dict[str, int] = {}
        self._read_storage = read_storage

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module.replace('__builtin__', 'builtins')}.{name}"
        if full_name == "collections.OrderedDict":
            return OrderedDict
        if full_name in _FUNCTIONS:
            return partial(_FUNCTIONS[full_name])  # A pickle can set attributes on what it names.
        return _placeholder_class(full_name)

    def persistent_load(self, identity: Any) -> Any:
        kind, what, *details = identity
        if kind != "storage":
            return what
        dtype = np.dtype(_ELEMENT_TYPES.get(what.name.rpartition(".")[2], "u1"))
        self.element_sizes[details[0]] = dtype.itemsize
        return _Storage(dtype, partial(self._read_storage, details[0]))


def _placeholder_class(name: str = "") -> type[InertObject]:
    return type("InertObject", (InertObject,), {"name": name})


def _strided(
    storage: _Storage, offset: int, shape: Sequence[int], strides: Sequence[int], *_: Any
) -> Tensor:
    dtype, size = storage.dtype, storage.dtype.itemsize

    def read() -> np.ndarray:
        # NumPy checks that the view lies within the buffer.
        return np.ndarray(shape, dtype, storage.read(), offset * size, [s * size for s in strides])

    return Tensor(tuple(map(int, shape)), read)


def _quantised(
    storage: _Storage, offset: int, shape: Any, strides: Any, how: Any, *_: Any
) -> Tensor:
    codes = _strided(storage, offset, shape, strides)

    def read() -> np.ndarray:
        _, scale, zero, *axis = how
        if axis:
            per_channel = (-1, *[1] * (len(shape) - axis[0] - 1))
            scale, zero = (each.read().reshape(per_channel) for each in (scale, zero))
        return np.asarray((codes.read().astype(np.float32) - zero) * scale, np.float32)

    return Tensor(codes.shape, read)


def _sparse(layout: InertObject, parts: Any) -> Tensor | InertObject:
    if layout.arguments != ("torch.sparse_coo",):
        return layout
    indices, values, shape = parts[:3]

    def read() -> np.ndarray:
        dense = np.zeros(shape, np.float32)
        np.add.at(dense, tuple(indices.read()), values.read())
        return dense

    return Tensor(tuple(map(int, shape)), read)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _strided,
    "torch._utils._rebuild_tensor_v2": _strided,
    "torch._utils._rebuild_qtensor": _quantised,
    "torch._utils._rebuild_sparse_tensor": _sparse,
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "torch._tensor._rebuild_from_type_v2": lambda make, _, arguments, __: make(*arguments),
    "torch.storage._load_from_bytes": lambda data: read_stream(io.BytesIO(data)),
    "torch.Size": tuple,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "builtins.getattr": lambda *_: _placeholder_class(),  # How a nested class is named.
}
