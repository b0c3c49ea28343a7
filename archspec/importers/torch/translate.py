"""A module's trace as a graph."""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from archspec.importers.core import traced_sizes
from archspec.importers.core.assemble import Translation
from archspec.importers.core.guards import Guard, Guards
from archspec.importers.core.terms import Const, Inexpressible, Place
from archspec.importers.core.views import Value, View
from archspec.importers.results import Imported
from archspec.importers.rules import constants, elementwise
from archspec.importers.rules.attention_masks import is_mask
from archspec.importers.torch.aten import dispatch
from archspec.importers.torch.aten.table import RuleContext
from archspec.importers.torch.copies import own_tensors
from archspec.importers.torch.guard_formulas import guards_over_terms
from archspec.importers.torch.recording.numbers import is_traced
from archspec.importers.torch.recording.recorder import READS_ONLY_SHAPE, TAKES_SHAPE_OF
from archspec.importers.torch.recording.trace import (
    RecordedCall,
    TensorRef,
    Trace,
    leaves,
    refs_in,
    replaced_leaves,
)
from archspec.importers.torch.training import TrainingMode
from archspec.ops.functions import Detach
from archspec.ops.shapes import show

_COUNTING = "sum", "cumsum", "pad", "setitem", "tril", "triu"
_REPEATS = "expand", "repeat", "tile", "broadcast_to", "repeat_interleave"
_WHOLE_LENGTH = (
    "`pad_packed_sequence` cuts its result to the batch's longest sample; the spec keeps the "
    "input's length, as with `total_length`, so a mean over the steps, or the last one, differs "
    "from the source's in a batch with no sample of full length"
)


def translate(
    trace: Trace, module: nn.Module, training: TrainingMode, translation: Translation
) -> Imported:
    """A trace as a graph with its weights and guards.

    `module` supplies the weights: it is the one that was traced, or a copy with other values.
    """
    reader = _Reader(module, training, dict(zip(trace.inputs, translation.inputs, strict=True)))
    calls = trace.needed()
    reader.used = {*refs_in([trace.outputs, *((call.args, call.kwargs) for call in calls)])}
    with torch.no_grad():
        for step, call in enumerate(calls):
            with translation.operation(_place(step, call)) as results:
                results += reader.read(call)
    if any(call.name == "cut_to_longest" for call in calls):
        translation.note(_WHOLE_LENGTH)
    for note in training.notes:
        translation.note(note)
    outputs = {name: reader.value(ref) for name, ref in trace.outputs.items()}
    imported = translation.finish(outputs, len(calls))
    guards = _guards(trace, trace.guards, reader, translation, set(calls))
    return imported._replace(guards=guards)


def translate_guards(
    trace: Trace,
    module: nn.Module,
    training: TrainingMode,
    translation: Translation,
    sites: Container[object],
) -> Guards:
    """Only the guards of a trace that stand at these sites."""
    reader = _Reader(module, training, dict(zip(trace.inputs, translation.inputs, strict=True)))
    logged = {number: guard for number, guard in trace.guards.items() if guard.site in sites}
    return _guards(trace, logged, reader, translation, ())


def _guards(
    trace: Trace,
    logged: Mapping[int, Guard],
    reader: "_Reader",
    translation: Translation,
    done: Container[RecordedCall],
) -> Guards:
    """Logged guards over terms. The calls whose results only guards measure are read for this."""
    for call in trace.needed([(guard.left, guard.right) for guard in logged.values()]):
        if call not in done:
            with torch.no_grad(), suppress(Exception):  # The guards are then incomplete.
                reader.read(call)
    inputs = [view.term for view in translation.inputs]
    is_followed = trace.settings.traces_sizes and any(term.follows_size for term in inputs)
    return guards_over_terms(logged.items(), reader.view, inputs, complete=is_followed)


class _Reader:
    """Translates a trace call by call.

    Calls on constants are simply run again (constant folding). If their results follow the input's
    size, they are translated as well, where the rules can.
    """

    def __init__(
        self, module: nn.Module, training: TrainingMode, inputs: Mapping[TensorRef, View]
    ) -> None:
        self._views: dict[TensorRef, Any] = dict(inputs)
        self._constants: dict[TensorRef, Const] = {}
        self._numbers: dict[int, Any] = {}
        self._tensors = dict(own_tensors(module))
        self._modules = dict(module.named_modules(remove_duplicate=False))
        self._training = training
        self.used: Container[TensorRef] | None = None
        """The tensors whose values the source reads, if those are known."""

    def read(self, call: RecordedCall) -> list[object]:
        """Translate a call, or run it if it is on constants. Returns its results' views."""
        refs = refs_in(call.results)
        if call.results is None:
            raise Inexpressible("what the source does next depends on the input's values")
        if dispatch.draws(call):
            raise Inexpressible("it is random in eval mode too")
        if any(ref.is_live for ref in refs):
            self._views.update(zip(refs, self._translated(call, refs), strict=False))
        else:
            self._constants.update(zip(refs, self._folded(call), strict=True))
            if self._is_lifted(call):
                with suppress(Exception):  # The constant holds at this size, at least.
                    self._views.update(self._lifted(call, refs))
        return [self._views.get(ref) for ref in refs]

    def view(self, ref: TensorRef) -> object:
        """What a tensor was translated as, if it was."""
        return self._views.get(ref)

    def value(self, ref: TensorRef) -> Any:
        if ref in self._views:
            if isinstance(view := self._views[ref], Inexpressible):
                raise view
            return view
        if ref.is_live:
            raise Inexpressible("it reads a further result of an earlier operation")
        return self._constant(ref)

    def number(self, traced: Any) -> Any:
        """A size that the source worked out, with its formula if it follows the input's."""
        if not is_traced(traced):
            return traced
        if id(traced) not in self._numbers:
            if traced.function:
                number = traced_sizes.computed(traced.function, *map(self.number, traced.operands))
            else:
                ref, axis = traced.operands
                view = self._views.get(ref)
                number = view.shape[axis] if isinstance(view, View) else traced.value
            self._numbers[id(traced)] = number
        return self._numbers[id(traced)]

    def _constant(self, ref: TensorRef) -> Const:
        if ref not in self._constants:
            tensor: Any = self._tensors.get(ref.key, ref.tensor)
            self._constants[ref] = Const(tensor.detach(), self._training.learns(ref.key), ref.key)
        return self._constants[ref]

    def _arguments(self, call: RecordedCall, tensor: Callable[[TensorRef], Any]) -> Any:
        def argument(each: Any) -> Any:
            return tensor(each) if isinstance(each, TensorRef) else self.number(each)

        return replaced_leaves(argument, (call.args, call.kwargs))

    def _folded(self, call: RecordedCall) -> list[Const]:
        """The results of a call on constants, by running it."""
        operands: list[Const] = []

        def tensor(ref: TensorRef) -> Tensor:
            if ref.is_live:  # Only its shape is read.
                return torch.zeros((), dtype=ref.dtype).expand(ref.shape)
            operands.append(self._constant(ref))
            return operands[-1].tensor

        args, kwargs = replaced_leaves(traced_sizes.fixed, self._arguments(call, tensor))
        if call.in_place:
            args = args[0].clone(), *args[1:]
        result = dispatch.run(call, args, kwargs)
        if call.name in READS_ONLY_SHAPE or call.name == "detach" or not call.tracks_gradient:
            operands = [replace(each, learned=False) for each in operands]
        elif call.name in TAKES_SHAPE_OF:
            operands = operands[:1]
        is_masking = call.name == "add" and all(x.learned or is_mask(x) for x in operands)
        derived = not dispatch.only_moves(call) and not (is_masking and any(map(is_mask, operands)))
        tensors = [each for each in leaves(result) if isinstance(each, Tensor)]
        return [Const.computed(each, operands, derived=derived) for each in tensors]

    def _is_lifted(self, call: RecordedCall) -> bool:
        """Whether a call on constants follows the input's size, or may give tokens a batch."""
        operands = [*leaves((call.args, call.kwargs))]
        if any(ref in self._views for ref in refs_in(operands)):
            return True
        numbers = [*map(self.number, filter(is_traced, operands))]
        is_token = numbers and call.name in _REPEATS and self._constant(call.args[0]).learned
        is_blank = numbers and call.name.removeprefix("new_") in ("zeros", "ones", "full")
        return bool(is_token or is_blank) or traced_sizes.follows(numbers)

    def _lifted(self, call: RecordedCall, refs: Sequence[TensorRef]) -> dict[TensorRef, View]:
        """The results of a call on constants as layers, so that they follow the input's size."""
        views = {}
        for ref, made in zip(refs, self._translated(call, refs), strict=False):
            if isinstance(made, Const) and made.is_uniform:
                made = constants.lifted(made)
            if isinstance(made, View) and made.term.is_constant:
                constant = self._constants[ref]
                if self._keeps_uniform(call) and constant.is_uniform and not constant.learned:
                    made = constants.lifted(
                        constants.filled(made.shape, constants.scalar(constant))
                    )
                views[ref] = constants.simplest(made, constant)
        return views

    def _keeps_uniform(self, call: RecordedCall) -> bool:
        """Whether its result is one and the same number throughout, at every size."""
        operands = [self.value(ref) for ref in refs_in((call.args, call.kwargs)) if not ref.is_live]
        tables = [constants.lowered(x) if isinstance(x, View) else x for x in operands]
        if not tables or not all(isinstance(x, Const) and x.is_uniform for x in tables):
            return False
        has_sizes = traced_sizes.follows([*map(self.number, leaves((call.args, call.kwargs)))])
        return call.name.startswith("upsample") or not (has_sizes or call.name in _COUNTING)

    def _translated(self, call: RecordedCall, refs: Sequence[TensorRef]) -> list[Any]:
        """The results of a call, as its rule gives them."""
        is_live = any(ref.is_live for ref in refs)

        def operand(ref: TensorRef) -> Any:
            value = self.value(ref)
            keeps_shape = not is_live or call.name in (*TAKES_SHAPE_OF, *READS_ONLY_SHAPE)
            return (
                constants.lowered(value) if isinstance(value, View) and not keeps_shape else value
            )

        args, kwargs = self._arguments(call, operand)
        is_read = [self.used is None or ref in self.used for ref in refs]
        module, rate = self._modules.get(call.path), self._training.rate(call.path)
        site = RuleContext(call, module, self._stored, rate, is_read)
        made = dispatch.translated(site, args, kwargs)
        results = [*made] if type(made) in (list, tuple) else [made]
        for index, (ref, result) in enumerate(zip(refs, results, strict=False)):
            if isinstance(result, View):
                results[index] = self._checked(result, ref, call)
        return results

    def _stored(self, key: str) -> Const | None:
        if key not in self._tensors:
            return None
        return Const(self._tensors[key].detach(), self._training.learns(key), key)

    @staticmethod
    def _checked(result: View, ref: TensorRef, call: RecordedCall) -> Value:
        """A rule's result, which must have the recorded shape, detached if the call was."""
        if result.shape != ref.shape and result.rank <= len(ref.shape):
            result = result.expanded(ref.shape)
        if result.shape != ref.shape:
            raise Inexpressible(
                f"it gives {show(ref.shape)}, but archspec's rule for it {show(result.shape)}"
            )
        if ref.is_live and not call.tracks_gradient:
            return elementwise.apply(Detach(), result)
        return result


def _place(step: int, call: RecordedCall) -> Place:
    where = f"in `{call.path}`" if call.path else "in the top module's `forward`"
    line = f" ({call.line})" if call.line else ""
    return Place(step, call.name, call.modules, where + line, call.finished)
