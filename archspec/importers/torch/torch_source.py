"""A PyTorch module as a source: something to translate, and to verify the translation against."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import count
from math import prod

import torch
from torch import Tensor, nn

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.checks.gradients import gradients_agree, with_gradient
from archspec.importers.checks.outputs import agreement
from archspec.importers.core.assemble import Translation, UnsupportedModel
from archspec.importers.core.guards import Guard, Guards, InputSize
from archspec.importers.graphs import at_size, runnable
from archspec.importers.input_shapes import scalar_notes
from archspec.importers.results import Imported, LoadedSpec, Shortfall, Types, brief
from archspec.importers.states import batch_second_choices, batch_second_notes
from archspec.importers.torch.calling import Caller, UnknownCut, named_outputs
from archspec.importers.torch.copies import working_copy
from archspec.importers.torch.failures import ModuleFails, changed_batch, module_error
from archspec.importers.torch.recording.trace import Trace
from archspec.importers.torch.recording.tracing import BATCH, RunFailed, is_harmless_branch, trace
from archspec.importers.torch.training import TrainingMode
from archspec.importers.torch.translate import translate, translate_guards
from archspec.ops.shapes import Shape
from archspec.ops.types import Type
from archspec.support.torch_private import PrivateNameMissing
from archspec.verify.compare import Agreement, Mismatch, compare, on_floats, within_domain
from archspec.verify.inputs import noise, random_inputs
from archspec.verify.responsive import make_responsive

_RESPONSIVE = "and with weights under which every layer counts, {}"
_UNRESPONSIVE = "with other weights too they hardly depend on the input, so that shows little"
_SAME_GRADIENTS = "and so do the gradients by the input"
_OTHER_GRADIENTS = "its gradients differ from the source's, which may have a `backward` of its own"


class TorchSource:
    """An `Original` for a module. The user's module is never run or changed: `module` is a working
    copy. The sources that `at` and `with_responsive_weights` give share its traces."""

    least_scale = 1e-30

    def __init__(
        self,
        module: nn.Module,
        types: Types,
        name: str,
        until: str | None = None,
        notes: Sequence[str] = (),
        scalars: Mapping[str, object] = {},
    ) -> None:
        self.types = types
        self.module = working_copy(module)
        self._name = name
        vectors = [index for index, each in enumerate(types.values()) if len(each.shape) == 1]
        self._caller = _with_states(Caller([*types], until, scalars, vectors), self.module, types)
        self._notes = [*notes, *scalar_notes(scalars), *batch_second_notes(self._caller.states)]
        self._traces: dict[object, Trace] = {}
        self._responsive: dict[nn.Module, TorchSource] = {}
        self._captures: dict[tuple[tuple[tuple[str, Type], ...], bool], Imported] = {}
        self._moved_batches: dict[int, int] = {}
        self._working_shapes = set[tuple[Shape, ...]]()
        frozen = _frozen_keys(module, self.module)
        self._training = TrainingMode(
            self.module, frozen, self._trace(), self._caller, self._examples()
        )

    def at(self, types: Types) -> "TorchSource":
        other = copy(self)
        other.types = types
        return other

    def with_responsive_weights(self) -> "TorchSource":
        if self.module not in self._responsive:
            self._responsive[self.module] = self
            if any(True for _ in self.module.parameters()):
                other = copy(self)
                other.module, other._captures = working_copy(self.module, shared=False), {}
                with suppress(ArchspecError):
                    other._make_responsive(self._calibration())
                    self._responsive[self.module] = self._responsive[other.module] = other
        other = self._responsive[self.module]
        return self if other.module is self.module else other.at(self.types)

    def capture(self, *, fixed: bool = False) -> Imported:
        key = tuple(self.types.items()), fixed
        if key not in self._captures:
            translation = Translation(self._name, self.types, BATCH, free=not fixed)
            for note in self._notes:
                translation.note(note)
            try:
                imported = translate(self._trace(), self.module, self._training, translation)
            except UnsupportedModel as refusal:
                mistake = refusal.is_about_batch and changed_batch(self.module, self._trace())
                raise mistake or refusal from refusal.__cause__
            self._captures[key] = imported
            self._moved_batches.update(imported.moved_batches)
        return self._captures[key]

    def guard_sites(self, size: InputSize) -> set[object]:
        trace = self.at(size.named(self.types))._trace(size.batch)
        return {guard.site for guard in trace.guards.values()}

    def guards(self, size: InputSize, sites: Container[object]) -> Guards:
        types = size.named(self.types)
        translation = Translation(self._name, types, size.batch, free=True)
        trace = self.at(types)._trace(size.batch)
        return translate_guards(trace, self.module, self._training, translation, sites)

    def is_harmless(self, guard: Guard, size: InputSize, *, is_batch: bool) -> bool:
        other = self.at(size.named(self.types))
        inputs, settings = other._examples(size.batch), other._trace(size.batch).settings
        return is_harmless_branch(
            self.module, self._caller, inputs, settings, guard, by_outputs=is_batch
        )

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        with torch.no_grad():
            outputs = self._outputs(inputs)
        if all(each.numel() and each.isfinite().all() for each in outputs):
            self._working_shapes.add(tuple(tuple(x.shape[1:]) for x in inputs))
        return outputs

    def check_inside(self, imported: Imported, spec: LoadedSpec) -> list[str]:
        """Compare outputs and gradients again, with weights under which every layer counts.

        The copy that has those weights is translated at the size at which `imported` was.
        """
        other = self.with_responsive_weights()
        types, fixed = next(k for k, v in self._captures.items() if v.tensors is imported.tensors)
        translation = other.at(dict(types)).capture(fixed=fixed)
        shapes = [each.shape for each in other._smallest_for(imported).values()]
        inputs = random_inputs(translation.graph, BATCH, 2, shapes)
        equal, gradients = other._compared(translation, inputs)
        lines: list[str] = []
        if other is not self:
            lines.append(_RESPONSIVE.format(equal) if equal.responds else _UNRESPONSIVE)
        if gradients is not None:
            lines.append(_SAME_GRADIENTS if gradients else Shortfall(_OTHER_GRADIENTS))
        return lines

    def _smallest_for(self, imported: Imported) -> Types:
        """Of the sizes at which it has run, the quickest one that an import takes too. A tiny one,
        as a probe may be, would leave little to compare."""
        own = sum(prod(each.shape) for each in self.types.values())
        for row in sorted(self._working_shapes, key=lambda shapes: sum(map(prod, shapes))):
            pairs = zip(self.types.items(), row, strict=True)
            types = {name: Type.of_stored(shape, x.layout, x.dtype) for (name, x), shape in pairs}
            if 5 * sum(map(prod, row)) >= own and at_size(imported, types):
                return types
        return self.types

    def _compared(self, own: Imported, inputs: Sequence[Tensor]) -> tuple[Agreement, bool | None]:
        """How closely the outputs agree, and whether the gradients do, if there are any."""
        model = runnable(own)
        wanted, theirs = self._with_gradient(inputs)
        if not all(each.isfinite().all() for each in wanted):
            inputs, _ = within_domain(self.run, inputs)
            wanted, theirs = self._with_gradient(inputs)
        got, ours = with_gradient(partial(_outputs_of, model), inputs)
        try:
            equal = compare([output.name for output in own.graph.outputs], got, wanted)
        except Mismatch:
            equal = agreement(self, own.graph, model, inputs)
        if ours is None or theirs is None:
            return equal, None
        if not gradients_agree(ours, theirs):  # A deep network magnifies float32's rounding.
            inputs = on_floats(Tensor.double, inputs)
            with suppress(ArchspecError, RuntimeError):
                theirs = self._with_gradient(inputs)[1]
                ours = with_gradient(partial(_outputs_of, model.double()), inputs)[1]
        return equal, ours is not None and theirs is not None and gradients_agree(ours, theirs)

    def _with_gradient(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Tensor | None]:
        """The outputs and their gradient. Code that is written for inference may have none."""
        try:
            return with_gradient(self._outputs, inputs)
        except (ArchspecError, RuntimeError):
            return self.run(inputs), None

    def _outputs(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        is_precise = any(x.dtype == torch.float64 for x in inputs)
        is_usual = [x.shape[1:] for x in inputs] == [each.stored for each in self.types.values()]
        # A module may adapt itself to a size for good.
        module = self.module if is_usual and not is_precise else working_copy(self.module)
        if is_precise:
            module = module.double()
        try:
            outputs = [*self._caller(module, [x.clone() for x in inputs]).values()]
            for number, axis in self._moved_batches.items():
                outputs[number] = outputs[number].movedim(axis, 0)
        except Exception as error:
            message = f"the module fails on a batch of {len(inputs[0])}: {brief(error)}"
            raise ArchspecError(message) from None
        return outputs

    def _calibration(self) -> list[Tensor]:
        """Inputs like those of the checks. Only a translation tells which integers it takes."""
        for (types, _), imported in self._captures.items():
            if dict(types) == self.types:
                return random_inputs(imported.graph, BATCH, seed=1)
        return noise(self.types.values(), BATCH, seed=1)

    def _make_responsive(self, inputs: Sequence[Tensor]) -> None:
        runs: list[Sequence[Tensor]] = []

        def forward(*given: Tensor) -> Sequence[Tensor]:
            runs.append(within_domain(self.run, given)[1])
            return runs[-1]

        make_responsive(_WithForward(self.module, forward), inputs)
        if not all(each.isfinite().all() for each in runs[0]):
            raise ArchspecError("with other weights its outputs aren't finite")

    def _examples(self, batch: int = BATCH) -> list[Tensor]:
        try:
            return noise(self.types.values(), batch)
        except RuntimeError:
            raise ArchspecError(
                f"there isn't enough memory for an input of {self._sizes}"
            ) from None

    @property
    def _sizes(self) -> str:
        return " and ".join(map(str, self.types.values()))

    def _trace(self, batch: int = BATCH) -> Trace:
        key = batch, *((each.stored, each.dtype) for each in self.types.values())
        if key not in self._traces:
            inputs = self._examples(batch)
            try:
                self._traces[key] = trace(self.module, self._caller, inputs)
            except (UnknownCut, PrivateNameMissing):
                raise
            except RunFailed as failure:
                refusal = module_error(self.module, failure, self._sizes)
                refusal.progress = len(failure.trace.calls)
                raise refusal from None
            except Exception as error:
                raise ModuleFails(f"the module fails on {self._sizes}: {brief(error)}") from None
        return self._traces[key]


class _WithForward(nn.Module):
    """A module's weights, under a `forward` that calls it as the source is called."""

    def __init__(self, module: nn.Module, forward: object) -> None:
        super().__init__()
        self.module, self.forward = module, forward  # type: ignore[assignment]


def _with_states(caller: Caller, module: nn.Module, types: Types) -> Caller:
    """The caller, with those inputs as `states` that a recurrent module runs on only so."""
    choices = batch_second_choices({name: len(each.shape) + 1 for name, each in types.items()})
    if choices[1:] and any(isinstance(x, nn.RNNBase | nn.RNNCellBase) for x in module.modules()):
        sizes = {size for each in types.values() for size in each.shape}
        batch = next(size for size in count(BATCH) if size not in sizes)
        for states in choices:
            with suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=[]):
                # Ones are valid as indices and as lengths.
                inputs = [torch.ones_like(x) for x in noise(types.values(), batch)]
                caller._replace(states=states)(working_copy(module), inputs)
                return caller._replace(states=states)
    return caller


def _outputs_of(model: nn.Module, inputs: Sequence[Tensor]) -> list[Tensor]:
    return [*named_outputs(model(*inputs)).values()]


def _frozen_keys(module: nn.Module, copy: nn.Module) -> set[str]:
    """The keys in a working copy of the parameters that require no gradient in the module."""
    own = dict(module.named_parameters(remove_duplicate=False))
    prefix = len(next(iter(own), "")) - len(next((key for key, _ in copy.named_parameters()), ""))
    return {key[prefix:] for key, tensor in own.items() if not tensor.requires_grad}
