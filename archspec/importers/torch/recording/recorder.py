"""Recording the PyTorch functions that a module calls, while it runs on real tensors."""

import operator
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from torch import Tensor, nn, overrides
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from archspec.importers.torch.copies import own_tensors
from archspec.importers.torch.recording.instrumenting import Instrumenter
from archspec.importers.torch.recording.location import ModuleStack, source_line, tracks_gradient
from archspec.importers.torch.recording.numbers import GuardLog, TracedInt, is_traced, value_of
from archspec.importers.torch.recording.trace import (
    RecordedCall,
    Settings,
    TensorRef,
    Trace,
    TracedShape,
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
_WHOLE = {"cut_to_longest", "local_response_norm", "normalize", "padded_recurrence"}
"""Functions written in Python that are one layer, so their steps aren't recorded."""
_FROM_NUMBERS = {"tensor", "as_tensor", "scalar_tensor", "new_tensor"}
_IN_PLACE_OPERATORS = {"iadd", "isub", "imul", "idiv", "itruediv", "ipow", "iand", "ior"}
_OVERRIDE_CHECKS = (
    overrides.has_torch_function,
    overrides.has_torch_function_unary,
    overrides.has_torch_function_variadic,
)
_WITHOUT_OVERRIDES = Instrumenter(
    dict.fromkeys(_OVERRIDE_CHECKS, lambda *_: False), includes_torch=True
)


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

    It `has_unknown_tensors` once it meets one that is neither the module's nor a call's result,
    and `failed_calls` has the errors that PyTorch's functions raised. For `inverted`, see
    `GuardLog`.
    """

    def __init__(
        self, module: nn.Module, settings: Settings, inverted: Container[int] = ()
    ) -> None:
        super().__init__()
        self.trace = Trace(settings)
        self.stack = ModuleStack(module)
        self.has_unknown_tensors = False
        self.failed_calls: list[tuple[Exception, RecordedCall]] = []
        self.is_paused = False
        self._log = GuardLog(lambda: (self.stack.path, source_line()), inverted)
        self._keys = {id(tensor): key for key, tensor in reversed([*own_tensors(module)])}
        self._variables = WeakIdKeyDictionary()
        self._entered: list[object] = []

    def add_input(self, tensor: Tensor) -> None:
        ref = TensorRef(tuple(tensor.shape), tensor.dtype, is_live=True, is_sized=True)
        self._variables[tensor] = _Variable(ref)
        self.trace.inputs.append(ref)

    @property
    def guard_count(self) -> int:
        return self._log.count

    def drop_guards(self, first: int) -> None:
        """Forget the guards from this number on."""
        for number in range(first, self._log.count):
            self._log.guards.pop(number, None)

    def finish(self, outputs: Mapping[str, Tensor]) -> None:
        self.trace.outputs = {name: self.ref_of(x) for name, x in outputs.items()}
        self.trace.guards = dict(self._log.guards)  # The source may keep sizes, and use them on.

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
        if name in ("shape", "size", "numel", "nbytes") and self._is_measured(args[0]):
            return self._measure(name, *args, **kwargs)
        if name == "is_same_size" and len(args) == 2:
            with self:
                return args[0].shape == args[1].shape
        if isinstance(func, FunctionType) and name not in _WHOLE and func not in self._entered:
            self._entered.append(func)
            try:
                with self:
                    return _run_body(func, types, args, kwargs)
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
            try:
                result = self.execute(call, plain_args, plain_kwargs)
            except Exception as error:
                self.failed_calls.append((error, call))
                for ref in refs_in((call.args, call.kwargs)):  # The source may catch the error.
                    self._log_conversions(ref, range(len(ref.shape)))
                raise
            if args and isinstance(args[0], Tensor) and self._is_measured(args[0]):
                self._log_bounds(call)
                self._log_conversions(call.args[0], _revealed_axes(call))
            if isinstance(target, Tensor):
                call.results = self._result(call, target)
                self.trace.calls.append(call)
                self._write(self._variable(target), call.results)
            elif any(isinstance(each, Tensor) for each in leaves(result)):
                result = self._bind(call, args[0] if args else None, result)
            elif call.name in _LEAVES_PYTORCH and call.is_live:
                self.trace.calls.append(call)
            elif call.name in _LEAVES_PYTORCH:
                for ref in refs_in(call.args):
                    for size in ref.holds_sizes:
                        size.converted()
        return result

    def execute(self, call: RecordedCall, args: Any, kwargs: dict[str, Any]) -> Any:
        """Make a call, on tensors and plain numbers. A subclass may look at the values here."""
        result = call.function(*args, **kwargs)
        if "dropout" in call.name and not call.in_place and args and result is args[0]:
            return result.view(result.shape)  # Its input may be read again, without the dropout.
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
        return RecordedCall(
            stem[1:] if stem in _IN_PLACE_OPERATORS else stem,
            function,
            args,
            kwargs,
            modules=self.stack.calls,
            path=self.stack.path,
            line=source_line(),
            finished=self.stack.finished,
            in_place=in_place,
            tracks_gradient=tracks_gradient(),
        )

    def _bind(self, call: RecordedCall, first: Any, result: Any) -> Any:
        """Record a call that made new tensors, or views of its first argument."""
        if result is first:
            return result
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
        is_live = any(ref.is_live for ref in read)
        result = TensorRef(tuple(tensor.shape), tensor.dtype, is_live, is_sized)
        if not is_live:
            held = [size for ref in read for size in ref.holds_sizes]
            if call.name in _FROM_NUMBERS:
                held += filter(is_traced, operands)
            result.holds_sizes = tuple({id(size): size for size in held}.values())
        return result

    def _variable(self, tensor: Tensor) -> _Variable:
        if tensor not in self._variables:
            key = self._keys.get(id(tensor))
            ref = TensorRef(tuple(tensor.shape), tensor.dtype, key=key or "", tensor=tensor)
            self._variables[tensor] = _Variable(ref)
            self.has_unknown_tensors |= key is None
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
        is_known = self.trace.settings.traces_sizes and tensor in self._variables
        return is_known and self._variables[tensor].ref.is_sized

    def _measure(self, name: str, tensor: Tensor, dim: int | None = None) -> Any:
        ref = self.ref_of(tensor)
        shape = TracedShape(self._size(ref, axis) for axis in range(len(ref.shape)))
        if name == "numel":
            return shape.numel()
        if name == "nbytes":
            return shape.numel() * tensor.element_size()
        return shape if dim is None else shape[dim]

    def _size(self, ref: TensorRef, axis: int) -> TracedInt:
        return TracedInt(ref.shape[axis], self._log, None, (ref, axis))

    def _log_bounds(self, call: RecordedCall) -> None:
        ref, rank = call.args[0], len(call.args[0].shape)
        for axis, bound in _clamped_axes(call.name, rank, call.args, call.kwargs):
            if ref.shape[axis] <= value_of(bound):
                self._log.add("piece", operator.le, self._size(ref, axis % rank), bound)

    def _log_conversions(self, ref: TensorRef, axes: Iterable[int]) -> None:
        if self.trace.settings.traces_sizes and ref.is_sized:
            for axis in axes:
                self._size(ref, axis).converted()


def _revealed_axes(call: RecordedCall) -> Sequence[int]:
    """The axes of a call's first argument whose sizes its result gives away as plain numbers."""
    axes = range(len(call.args[0].shape))
    if call.name == "unbind":
        return [axes[call.kwargs.get("dim", call.args[1] if call.args[1:] else 0)]]
    return axes[1:] if call.name == "stride" else ()


def _like(ref: TensorRef, cause: TensorRef) -> TensorRef:
    """Other values of the same shape, which depend on `cause`."""
    is_live, is_sized = ref.is_live or cause.is_live, ref.is_sized or cause.is_sized
    return TensorRef(ref.shape, ref.dtype, is_live, is_sized)


def _memory(tensor: Tensor) -> object:
    return tensor.untyped_storage().data_ptr() or id(tensor)


def _clamped_axes(name: str, rank: int, args: Any, kwargs: Any) -> Iterator[tuple[int, Any]]:
    """The axes that a call cuts at a bound, with that bound. PyTorch compares the two itself:
    `x[..., :1024]` changes nothing until the axis is longer."""
    if name == "split" and len(args) > 1 and isinstance(args[1], int):
        yield kwargs.get("dim", args[2] if args[2:] else 0), args[1]
    elif name in ("getitem", "setitem"):
        index = args[1] if isinstance(args[1], tuple) else (args[1],)
        items, axis = [each for each in index if each is not None], 0
        for item in items:
            if isinstance(item, slice) and axis < rank:
                bounds = (each for each in (item.start, item.stop) if type(each) is int)
                yield from ((axis, abs(each)) for each in bounds if each)
            axis += rank - len(items) + 1 if item is Ellipsis else 1


def _run_body(function: FunctionType, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run one of PyTorch's Python functions past its opening, which hands it to the recorder.
    So `F.interpolate` shows as the operator that it chooses."""
    if redispatch := getattr(overrides, "redispatch_function", None):
        return redispatch(function, types, args, kwargs)
    return _WITHOUT_OVERRIDES.callee(function)(*args, **kwargs)  # PyTorch 2.6 has no such call.
