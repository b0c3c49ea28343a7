"""Errors for a module that is wrong in itself, with the layer, the line of Python and the cure.

error[shape-mismatch]: fc: it takes 1000 features but gets 784, flattened from 4×14×14; make its
`in_features` 784 (the module fails on 3×32×32)
 --> net.py:12:16
"""

import linecache
import re
from collections.abc import Callable, Iterator
from inspect import getsourcefile, getsourcelines
from math import prod
from pathlib import Path
from traceback import FrameSummary, extract_tb
from typing import Any

from torch import nn

from archspec.diagnostics.errors import ArchspecError, SpecError
from archspec.diagnostics.record import Diagnostic, Note
from archspec.diagnostics.source import Source, Span
from archspec.importers.results import brief
from archspec.importers.torch.recording.location import is_in_source
from archspec.importers.torch.recording.trace import RecordedCall, TensorRef, Trace, refs_in
from archspec.importers.torch.recording.tracing import RunFailed
from archspec.ops.shapes import Shape, axis_names, show

_RESHAPES = "view", "reshape", "flatten", "ravel"
_BROADCASTS = "add", "sub", "mul", "div", "truediv", "maximum", "minimum"
_ABOUT_SIZES = re.compile(r"size|shape|dim|channels|\dD input", re.IGNORECASE)


class ModuleFails(ArchspecError):
    """The module raises an error of its own on the inputs that it was to be read at.

    `progress` is the number of calls that it made before.
    """

    progress = 0


class WrongSize(ModuleFails, SpecError):
    """A module's sizes don't fit together. Its diagnostic points into the module's Python file."""


def module_error(module: nn.Module, failure: RunFailed, sizes: str) -> ModuleFails:
    """The error for a run that failed on inputs of these `sizes`."""
    trace, call = failure.trace, failure.call
    if call and (reshape := _reshape_to_blame(trace, call)):
        return _batch_error(module, reshape)
    frames = [x for x in extract_tb(failure.error.__traceback__) if is_in_source(x.filename)]
    span = _span_of(frames[-1]) if frames else _whole(module)
    reason = _reason(trace, call) if call else None
    is_about_sizes = reason or _ABOUT_SIZES.search(str(failure.error))
    reason = reason or brief(failure.error).rstrip(".")
    if is_about_sizes:
        return _wrong_size(module, failure.path, f"{reason} (the module fails on {sizes})", span)
    layer = f" in `{failure.path}`" if failure.path else ""
    line = f" ({span.source.name}:{span.line})" if frames else ""
    return ModuleFails(f"the module fails on {sizes}{layer}{line}: {reason}")


def changed_batch(module: nn.Module, trace: Trace) -> WrongSize | None:
    """The error for a reshape after which an output no longer has one row for each sample."""
    for output in trace.outputs.values():
        if reshape := _batch_reshape(trace, output):
            return _batch_error(module, reshape)
    return None


def _wrong_size(module: nn.Module, path: str, reason: str, span: Span) -> WrongSize:
    message = f"{path or type(module).__name__}: {reason}"
    notes = tuple(Note(f"`{path}` is made here", each) for each in _assignments(module, path))
    return WrongSize([Diagnostic("shape-mismatch", message, span, path or None, notes=notes[:1])])


# Reshapes that change the batch


def _history(trace: Trace, ref: TensorRef) -> Iterator[tuple[RecordedCall, TensorRef]]:
    """The calls that led to a tensor, the last first, each with its first operand that is live."""
    for call in reversed(trace.calls):
        if ref in refs_in(call.results):
            operands = [each for each in refs_in((call.args, call.kwargs)) if each.is_live]
            if not operands:
                return
            ref = operands[0]
            yield call, ref


def _batch_reshape(trace: Trace, ref: TensorRef) -> RecordedCall | None:
    """The reshape that gave a tensor a first axis other than the batch, if one did."""
    batch = trace.inputs[0].shape[:1]
    if ref.shape[:1] == batch:
        return None
    for call, operand in _history(trace, ref):
        if operand.shape[:1] != ref.shape[:1]:
            return call if operand.shape[:1] == batch and call.name in _RESHAPES else None
    return None


def _reshape_to_blame(trace: Trace, failed: RecordedCall) -> RecordedCall | None:
    """A reshape of the batch, without which a linear layer would get the features that it takes."""
    if failed.name == "linear" and len(operands := refs_in(failed.args)) > 1:
        reshape = _batch_reshape(trace, operands[0])
        if reshape and prod(reshape.args[0].shape[1:]) == operands[1].shape[-1]:
            return reshape
    return None


def _batch_error(module: nn.Module, reshape: RecordedCall) -> WrongSize:
    before, after = reshape.args[0].shape, reshape.results.shape
    reason = (
        f"`{reshape.name}` changes the batch: it makes {show(after)} of {before[0]} samples of "
        f"{show(before[1:])}. {_flattening(before)}"
    )
    file, _, number = reshape.line.rpartition(":")
    span = _span_of(FrameSummary(file, int(number), "")) if file else _whole(module)
    return _wrong_size(module, reshape.path, reason, span)


def _flattening(shape: Shape) -> str:
    return f"Each sample has {prod(shape[1:])} values, which `flatten(1)` keeps in one row"


# Why a call fails


def _reason(trace: Trace, call: RecordedCall) -> str | None:
    """What is wrong with the sizes of a call's operands, for the usual mistakes."""
    shapes = [ref.shape for ref in refs_in((call.args, call.kwargs))]
    for pattern, explain in _EXPLANATIONS.items():
        if re.fullmatch(pattern, call.name) and shapes and all(shapes[:2]):
            return explain(trace, call, shapes)
    return None


def _setting(call: RecordedCall, index: int, name: str, default: Any) -> Any:
    return call.args[index] if len(call.args) > index else call.kwargs.get(name, default)


def _misfit(takes: object, gets: object, what: str, field: str, origin: str = "") -> str | None:
    if takes == gets:
        return None
    return f"it takes {takes} {what} but gets {gets}{origin}; make its `{field}` {gets}"


def _linear(trace: Trace, call: RecordedCall, shapes: list[Shape]) -> str | None:
    x, takes = shapes[0], shapes[1][-1]
    if x[-1] != takes and prod(x[1:]) == takes:
        return f"it takes {takes} features but gets {show(x[1:])}; put `flatten(1)` before it"
    origin = f", the last axis of {show(x[1:])}" if len(x) > 2 else ""
    for _, operand in _history(trace, refs_in(call.args)[0]):
        if operand.shape != x:
            if len(x) == 2 < len(operand.shape) and prod(operand.shape[1:]) == x[1]:
                origin = f", flattened from {show(operand.shape[1:])}"
            break
    return _misfit(takes, x[-1], "features", "in_features", origin)


def _conv(trace: Trace, call: RecordedCall, shapes: list[Shape]) -> str | None:
    x, weight = shapes[:2]
    if len(x) != len(weight):
        return f"it takes {len(weight) - 1} axes after the batch but gets {show(x[1:])}"
    takes = weight[0] if "transpose" in call.name else weight[1] * _setting(call, 6, "groups", 1)
    if takes == x[1] and any(k > n for k, n in zip(weight[2:], x[2:], strict=True)):
        return f"its kernel of {show(weight[2:])} is larger than its input, {show(x[1:])}"
    return _misfit(takes, x[1], "channels", "in_channels")


def _per_channel(trace: Trace, call: RecordedCall, shapes: list[Shape]) -> str | None:
    if len(shapes) < 2 or len(shapes[0]) < 2:
        return None
    field = {"group_norm": "num_channels", "prelu": "num_parameters"}.get(call.name, "num_features")
    return _misfit(shapes[1][0], shapes[0][1], "channels", field)


def _layer_norm(trace: Trace, call: RecordedCall, shapes: list[Shape]) -> str | None:
    takes = [*_setting(call, 1, "normalized_shape", ())]
    if len(shapes[0]) > 2 and takes == [shapes[0][1]] != [shapes[0][-1]]:
        sample = show(shapes[0][1:])
        return f"it acts on the last axis, but {sample} has its channels first; move them last"
    return _misfit(takes, [*shapes[0][-len(takes) :]], "as its last axes", "normalized_shape")


def _reshape(trace: Trace, call: RecordedCall, shapes: list[Shape]) -> str | None:
    sizes = call.args[1] if call.args[1:] and not isinstance(call.args[1], int) else call.args[1:]
    if not (isinstance(sizes, tuple | list) and sizes):
        return None
    x, asked = shapes[0], prod(sizes)
    fits = prod(x) % asked == 0 if asked < 0 else prod(x) == asked
    if fits:
        return None
    return f"`{call.name}` can't make {[*sizes]} of samples of {show(x[1:])}. {_flattening(x)}"


def _merge(trace: Trace, call: RecordedCall, shapes: list[Shape]) -> str | None:
    """Operands that must agree along each axis, but for that of a `cat` and those of size 1."""
    first, is_join = shapes[0], call.name not in _BROADCASTS
    joined = _setting(call, 1, "dim", 0) % len(first) if "cat" in call.name else None
    names = ["batch", *axis_names(first[1:])] if len(first) <= 5 else range(len(first))
    for other in shapes[1:]:
        if len(other) != len(first):
            return f"`{call.name}` gets {show(first)} and {show(other)}, counting the batch"
        for axis, (ours, theirs) in enumerate(zip(first, other, strict=True)):
            if ours != theirs and axis != joined and (is_join or 1 not in (ours, theirs)):
                where = f"the {names[axis]}" if len(first) > 3 else f"axis {axis}"
                both = f"{show(first[1:])} and {show(other[1:])}"
                return (
                    f"`{call.name}` gets {both}, which differ in {where}: {ours} against {theirs}"
                )
    return None


def _product(trace: Trace, call: RecordedCall, shapes: list[Shape]) -> str | None:
    left, right = shapes[:2]
    if len(right) < 2 or left[-1] == right[-2]:
        return None
    both = f"{show(left)} by {show(right)}"
    return f"`{call.name}` can't multiply {both}: the second needs {left[-1]} rows, not {right[-2]}"


_EXPLANATIONS: dict[str, Callable[[Trace, RecordedCall, list[Shape]], str | None]] = {
    "linear": _linear,
    r"conv(_transpose)?\dd": _conv,
    "(batch|instance|group)_norm|prelu": _per_channel,
    "(layer|rms)_norm": _layer_norm,
    "view|reshape": _reshape,
    "|".join([*_BROADCASTS, "cat", "concat", "concatenate", "stack"]): _merge,
    "matmul|mm|bmm": _product,
}


# Places in Python files


def _whole(module: nn.Module) -> Span:
    """The place of a module that runs no line of the source's own."""
    return Span(Source(type(module).__name__, ""), 0, 0)


def _span_of(frame: FrameSummary) -> Span:
    """The expression that a frame runs, or else its line."""
    lines, number = linecache.getlines(frame.filename), frame.lineno or 0
    if not 0 < number <= len(lines):
        return Span(Source(f"{frame.filename}:{number}", ""), 0, 0)
    line = lines[number - 1]
    start, end = len(line) - len(line.lstrip()), len(line.rstrip())
    if frame.colno is not None and frame.end_lineno == number:  # Python counts bytes.
        start, end = (len(line.encode()[:at].decode()) for at in (frame.colno, frame.end_colno))
    path = Path(frame.filename)
    name = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    offset = sum(map(len, lines[: number - 1]))
    return Span(Source(str(name), "".join(lines)), offset + start, offset + end)


def _assignments(module: nn.Module, path: str) -> Iterator[Span]:
    """The lines that give a submodule to its parent, where the parent's class is the source's."""
    outer, _, name = path.rpartition(".")
    parent = dict(module.named_modules(remove_duplicate=False)).get(outer)
    if not name.isidentifier() or parent is None:
        return
    try:
        file, (lines, first) = getsourcefile(type(parent)), getsourcelines(type(parent))
    except (OSError, TypeError):
        return
    for number, line in enumerate(lines, first):
        if file and is_in_source(file) and re.search(rf"self\.{name}\b[\w\s.,]*=[^=]", line):
            yield _span_of(FrameSummary(file, number, ""))
