"""A trace: the PyTorch functions that one run of a module called, in order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import mul
from typing import Any, NamedTuple

import torch

from archspec.importers.core.guards import Guard
from archspec.importers.core.terms import ModuleCall
from archspec.importers.torch.recording.numbers import is_traced
from archspec.ops.base import Op
from archspec.ops.types import Layout


@dataclass(eq=False, slots=True)
class TensorRef:
    """A tensor at one moment; an in-place operation gives its tensor a new one.

    It `is_live` if its values depend on the input, and `is_sized` if its size or its values may
    depend on the input's size. One that no call made is the module's own, under `key`, or else
    the constant `tensor`. `holds_sizes` are the traced sizes that its values were computed from,
    as by `torch.tensor(h)`.
    """

    shape: tuple[int, ...]
    dtype: torch.dtype
    is_live: bool = False
    is_sized: bool = False
    key: str = ""
    tensor: torch.Tensor | None = None
    holds_sizes: tuple[Any, ...] = ()


@dataclass(eq=False, slots=True)
class RecordedCall:
    """One function, with a `TensorRef` for each tensor among its arguments and its results.

    `name` is that of its plain form: `add` for `+=`. `path` names the module that made the call,
    and `line` the place in the source's own code. `finished` is the last module that had ended.
    """

    name: str
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: Any = None
    modules: tuple[ModuleCall, ...] = ()
    path: str = ""
    line: str = ""
    finished: str = ""
    in_place: bool = False
    tracks_gradient: bool = True

    @property
    def is_live(self) -> bool:
        return any(ref.is_live for ref in refs_in((self.args, self.kwargs)))


class WriteBack(NamedTuple):
    """The `function` of a call that gives a tensor its values after a write to one of its views.

    The arguments are the tensor and the view's new values. The view was result `index` of `view`.
    """

    view: RecordedCall
    index_: int


class WholeLayer(NamedTuple):
    """The `function` of a call that stands for all that a `module` did, since it is one layer.

    `weights` name the module's tensors that are the layer's. It took its inputs in `layouts`, and
    gave its result in `result_layout`.
    """

    op: Op
    module: Callable[..., Any]
    weights: Sequence[str] = ()
    layouts: Sequence[Layout] = ("channels_first",)
    result_layout: Layout = "channels_first"


class Settings(NamedTuple):
    """How a module is recorded. If it `sees_scripts`, so are the steps of TorchScript functions.
    If it `is_export`, the module is told that it is being exported."""

    traces_sizes: bool = True
    sees_scripts: bool = False
    is_export: bool = False


@dataclass
class Trace:
    """The calls of one run, and the `guards` on sizes under which another run makes the same."""

    settings: Settings
    inputs: list[TensorRef] = field(default_factory=list)
    calls: list[RecordedCall] = field(default_factory=list)
    outputs: dict[str, TensorRef] = field(default_factory=dict)
    guards: dict[int, Guard] = field(default_factory=dict)

    def needed(self, values: Any = None) -> list[RecordedCall]:
        """The calls that bear on some tensors or traced sizes, by default on the outputs, and
        those whose values left PyTorch."""
        seen, calls = set[int](), []
        wanted = set(_read_by(self.outputs if values is None else values, seen))
        for call in reversed(self.calls):
            if call.results is None or not wanted.isdisjoint(refs_in(call.results)):
                calls.append(call)
                wanted.update(_read_by((call.args, call.kwargs), seen))
        return calls[::-1]


class TracedShape(tuple):  # type: ignore[type-arg]
    """A `torch.Size` of traced numbers."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return torch.Size

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return TracedShape(item) if isinstance(index, slice) else item

    def numel(self) -> Any:
        return reduce(mul, self, 1)


def leaves(value: Any) -> Iterator[Any]:
    """What nested arguments hold."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from leaves(item)
    elif isinstance(value, dict):
        yield from leaves([*value.values()])
    elif isinstance(value, slice):
        yield from (value.start, value.stop, value.step)
    else:
        yield value


def replaced_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The same nested arguments, with each of their `leaves` replaced."""
    if isinstance(value, tuple | list):
        items = [replaced_leaves(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: replaced_leaves(function, item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*map(function, (value.start, value.stop, value.step)))
    return function(value)


def refs_in(value: Any) -> list[TensorRef]:
    return [each for each in leaves(value) if isinstance(each, TensorRef)]


def _read_by(arguments: Any, seen: set[int]) -> Iterator[TensorRef]:
    """The tensors among the arguments, and those whose sizes are."""
    pending = [*leaves(arguments)]
    while pending:
        if isinstance(each := pending.pop(), TensorRef):
            yield each
        elif is_traced(each) and id(each) not in seen:
            seen.add(id(each))
            pending += each.operands
