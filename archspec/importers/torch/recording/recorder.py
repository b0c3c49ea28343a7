"""Recording the PyTorch functions that a module calls, while it runs on real tensors."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import mul
from pathlib import Path
from types import CellType, FrameType, FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from archspec.importers.torch.recording.numbers import (
    STAND_INS,
    Ledger,
    TracedInt,
    is_traced,
    value_of,
)
from archspec.importers.torch.recording.trace import (
    RecordedCall,
    TensorRef,
    Trace,
    WholeLayer,
    WriteBack,
    leaves,
    refs_in,
    replaced_leaves,
)

READS_ONLY_SHAPE = {
    *(f"{kind}_like" for kind in ("zeros", "ones", "full", "empty")),
    *(f"new_{kind}" for kind in ("zeros", "ones", "full", "empty", "tensor")),
}
"""These take only a size or a type from their first argument."""
TAKES_SHAPE_OF = {"expand_as", "view_as", "reshape_as", "type_as", "to"}
"""These take only a size or a type from their second argument."""

_LEAVES_PYTORCH = {
    *("bool", "int", "float", "index", "array", "item", "tolist", "numpy", "equal", "allclose")
}
_WHOLE = {"local_response_norm", "normalize"}
"""Functions written in Python that are one layer, so their steps aren't recorded."""
_CHECKS = "has_torch_function", "has_torch_function_unary", "has_torch_function_variadic"
_IN_PLACE_OPERATORS = {"iadd", "isub", "imul", "idiv", "itruediv", "ipow", "iand", "ior"}
_TORCH = torch.__path__[0]
_OURS = str(Path(__file__).parents[2])


@dataclass(eq=False, slots=True)
class _Variable:
    """A tensor over time. A view has a `base`, which held `seen` when `origin` made the view."""

    ref: TensorRef
    base: "_Variable | None" = None
    seen: TensorRef | None = None
    origin: WriteBack | None = None


class Recorder(TorchFunctionMode):
    """While it is active, each call of a PyTorch function is added to `trace`.

    In-place operations become plain ones. After `x[:, :2].relu_()` the trace writes the part back,
    so that `x` has a new `TensorRef`, and other views of `x` are taken again when next read.

    `keys` names the module's own tensors, by their ids. `place` gives the fields of a call that
    say where it was made. `strangers` are the tensors that came from neither.
    """

    def __init__(
        self, keys: dict[int, str], place: Callable[[], dict[str, Any]], *, traces_sizes: bool
    ) -> None:
        super().__init__()
        self.trace = Trace()
        self.ledger = Ledger()
        self.strangers: list[Tensor] = []
        self.is_paused = False
        self._keys = keys
        self._place = place
        self._traces_sizes = traces_sizes
        self._variables = WeakIdKeyDictionary()
        self._entered: list[object] = []

    def add_input(self, tensor: Tensor) -> None:
        ref = TensorRef(tuple(tensor.shape), tensor.dtype, is_live=True, is_sized=True)
        self._variables[tensor] = _Variable(ref)
        self.trace.inputs.append(ref)

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    def ref_of(self, tensor: Tensor) -> TensorRef:
        return self._current(self._variable(tensor))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.is_paused:
            return func(*args, **kwargs)
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in ("shape", "size", "numel") and self._is_measured(args[0]):
            return self._measure(name, *args, **kwargs)
        if isinstance(func, FunctionType) and name not in _WHOLE and func not in self._entered:
            self._entered.append(func)
            try:
                with self:
                    return _unchecked(func)(*args, **kwargs)
            finally:
                self._entered.pop()
        return self.run(name, func, args, kwargs)

    def run(self, name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Call a function, and record that."""
        with self.paused():
            call = self._call(name, function, args, kwargs)
            target = kwargs.get("out", args[0] if call.in_place and args else None)
            if isinstance(target, Tensor) and (own := self.ref_of(target)).tensor is target:
                own.tensor = target.clone()
            plain_args, plain_kwargs = replaced_leaves(value_of, (args, kwargs))
            result = function(*plain_args, **plain_kwargs)
            if isinstance(target, Tensor):
                call.results = self._result(call, target)
                self.trace.calls.append(call)
                self._write(self._variable(target), call.results)
            elif any(isinstance(each, Tensor) for each in leaves(result)):
                result = self._bind(call, args[0] if args else None, result)
            elif call.name in _LEAVES_PYTORCH and call.is_live:
                self.trace.calls.append(call)
        return result

    def stand_in(self, layer: WholeLayer, inputs: Sequence[TensorRef], result: Tensor) -> Tensor:
        """A copy of a module's result, recorded as coming from one call."""
        call = self._call(layer.op.keyword, layer, tuple(inputs), {})
        return self._bind(call, None, result.clone())  # type: ignore[no-any-return]

    def _call(self, name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> RecordedCall:
        name = name.partition(".")[0]
        stem = name.strip("_") if name.endswith("__") else name.removesuffix("_")
        in_place = stem in (*_IN_PLACE_OPERATORS, "setitem") or name == f"{stem}_"
        given = args, {key: value for key, value in kwargs.items() if key != "out"}
        args, kwargs = replaced_leaves(
            lambda each: self.ref_of(each) if isinstance(each, Tensor) else each, given
        )
        line, in_custom_function = _context(sys._getframe())
        return RecordedCall(
            stem[1:] if stem in _IN_PLACE_OPERATORS else stem,
            function,
            args,
            kwargs,
            line=line,
            in_place=in_place,
            tracks_gradient=in_custom_function or torch.is_grad_enabled(),
            **self._place(),
        )

    def _bind(self, call: RecordedCall, first: Any, result: Any) -> Any:
        """Record a call that made new tensors, or views of its first argument."""
        if result is first:
            if "dropout" not in call.name:
                return result
            result = result.view(result.shape)  # Its input may be read again, without the dropout.
        tensors = [each for each in leaves(result) if isinstance(each, Tensor)]
        call.results = replaced_leaves(
            lambda each: self._result(call, each) if isinstance(each, Tensor) else each, result
        )
        for index, (tensor, ref) in enumerate(zip(tensors, refs_in(call.results), strict=True)):
            if tensor is first:
                continue
            variable = self._variables[tensor] = _Variable(ref)
            if isinstance(first, Tensor) and _memory(tensor) == _memory(first):
                variable.base = self._variable(first)
                variable.seen, variable.origin = variable.base.ref, WriteBack(call, index)
        self.trace.calls.append(call)
        return result

    @staticmethod
    def _result(call: RecordedCall, tensor: Tensor) -> TensorRef:
        operands = [*leaves((call.args, call.kwargs))]
        refs = read = refs_in(operands)
        if call.name in READS_ONLY_SHAPE or call.name in TAKES_SHAPE_OF:
            read = refs[1:] if call.name in READS_ONLY_SHAPE else refs[:1]
        is_sized = any(map(is_traced, operands)) or any(ref.is_sized for ref in refs)
        return TensorRef(
            tuple(tensor.shape), tensor.dtype, any(ref.is_live for ref in read), is_sized
        )

    def _variable(self, tensor: Tensor) -> _Variable:
        if tensor not in self._variables:
            key = self._keys.get(id(tensor))
            ref = TensorRef(tuple(tensor.shape), tensor.dtype, key=key or "", tensor=tensor)
            self._variables[tensor] = _Variable(ref)
            self.strangers += [tensor] * (key is None)
        return self._variables[tensor]  # type: ignore[no-any-return]

    def _current(self, variable: _Variable) -> TensorRef:
        """Take a view again if its base has been written since."""
        if variable.base and variable.origin:
            now = self._current(variable.base)
            if now is not variable.seen:
                view, index = variable.origin
                results = replaced_leaves(lambda ref: _like(ref, now), view.results)
                self.trace.calls.append(replace(view, args=(now, *view.args[1:]), results=results))
                variable.ref, variable.seen = refs_in(results)[index], now
        return variable.ref

    def _write(self, variable: _Variable, ref: TensorRef) -> None:
        variable.ref = ref
        if variable.base and variable.origin:
            old = self._current(variable.base)
            variable.seen = _like(old, ref)
            written: dict[str, Any] = {"function": variable.origin, "results": variable.seen}
            self.trace.calls.append(
                replace(self.trace.calls[-1], args=(old, ref), kwargs={}, **written)
            )
            self._write(variable.base, variable.seen)

    def _is_measured(self, tensor: Tensor) -> bool:
        return self._traces_sizes and tensor in self._variables and self.ref_of(tensor).is_sized

    def _measure(self, name: str, tensor: Tensor, dim: int | None = None) -> Any:
        ref = self.ref_of(tensor)
        shape = [TracedInt(n, self.ledger, None, (ref, axis)) for axis, n in enumerate(ref.shape)]
        if name == "numel":
            return reduce(mul, shape, 1)
        return _Shape(shape) if dim is None else shape[dim]


class _Shape(tuple):  # type: ignore[type-arg]
    """A `torch.Size` of traced numbers."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return torch.Size

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _Shape(item) if isinstance(index, slice) else item

    def numel(self) -> Any:
        return reduce(mul, self, 1)


def _like(ref: TensorRef, cause: TensorRef) -> TensorRef:
    """Other values of the same shape, which depend on `cause`."""
    is_live, is_sized = ref.is_live or cause.is_live, ref.is_sized or cause.is_sized
    return TensorRef(ref.shape, ref.dtype, is_live, is_sized)


def _memory(tensor: Tensor) -> object:
    return tensor.untyped_storage().data_ptr() or id(tensor)


@cache
def _unchecked(function: FunctionType) -> FunctionType:
    """A copy of one of PyTorch's Python functions that runs its body, instead of asking the
    recorder to. So `F.interpolate` shows as the operator that it chooses."""
    names = function.__globals__ | dict.fromkeys(_CHECKS, lambda *_: False)
    names |= {name: STAND_INS[name] for name in ("int", "float", "math")}
    inner = [cell.cell_contents for cell in function.__closure__ or ()]
    cells = [
        CellType(
            _unchecked(each) if isinstance(each, FunctionType) and each is not function else each
        )
        for each in inner
    ]
    copy = FunctionType(function.__code__, names, None, function.__defaults__, tuple(cells))
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _context(frame: FrameType | None) -> tuple[str, bool]:
    """The line of the source's own code that is running, and whether an `autograd.Function` is,
    whose `forward` runs without gradients though it has them."""
    line = ""
    while frame and frame.f_code.co_name != "_call_impl":
        file = frame.f_code.co_filename
        if frame.f_code.co_name == "apply" and file.startswith(_TORCH):
            return line, True
        if not line and not file.startswith((_TORCH, _OURS)):
            line = f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return line, False
