"""One run of a module, as the values that it computed and how they depend on each other.

Real weights would hide differences: untrained networks let their signal die, and trained ones
seldom reach where `relu6` bends. So a trace can run with random weights, each scaled as it is first
used so that the values keep their scale at any depth.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import isclose, prod, sqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from archspec.importers.torch.recording.recorder import Recorder
from archspec.importers.torch.recording.trace import RecordedCall, Settings, leaves

_SCALE = 3.0
"""The root mean square at which values are kept."""
_TOLERANCE = 2e-5
_LEARNED_BUFFERS = ("running_", "weight", "bias")


@dataclass(eq=False)
class TracedValue:
    """One tensor of a run. A leaf is an input or a constant, and has no `operands`.

    `value` is None for a mere view of an operand. `key` names a tensor of the `state_dict`, and
    `is_learned` if it is a weight. `varies` says that it depends on the inputs. `numbers` are
    the operation's float arguments, and `module` is the path of the module that ran it.
    """

    index: int
    value: Tensor | None
    varies: bool = False
    key: str | None = None
    is_learned: bool = False
    operation: str = ""
    module: str = ""
    operands: Sequence["TracedValue"] = ()
    numbers: Sequence[float] = ()
    readers: list["TracedValue"] = field(default_factory=list, repr=False)

    @property
    def tensor(self) -> Tensor:
        assert self.value is not None
        return self.value


class ValueTrace:
    """Every value of one run of `module`, in `steps`. `call` gives its outputs for the `inputs`.

    The module gets hooks, and random weights if `randomise`, so pass a copy.
    """

    def __init__(
        self,
        module: nn.Module,
        call: Callable[[nn.Module, Sequence[Tensor]], Iterable[Tensor]],
        inputs: Sequence[Tensor],
        *,
        randomise: bool,
    ) -> None:
        self.modules = dict(module.named_modules(remove_duplicate=False))
        recorder = _ValueRecorder(module)
        generator = torch.Generator().manual_seed(0)
        for key, tensor in module.state_dict(keep_vars=True).items():
            if isinstance(tensor, Tensor) and tensor not in recorder.step_of:
                is_learned = _is_learned(key, tensor)
                if randomise and is_learned:
                    tensor.data = _random(key, tensor.shape, generator)
                    recorder.unscaled[tensor] = True
                recorder.add(tensor, tensor.detach(), key=key, is_learned=is_learned)
        given = [x.clone() for x in inputs]
        self.inputs = [recorder.add(x, x.clone(), varies=True) for x in given]
        recorder.stack.watch()
        with torch.no_grad(), recorder:
            self.outputs = list(call(module, given))
        self.steps = recorder.steps
        self.by_key = {step.key: step for step in self.steps if step.key}
        self._by_count: dict[int, list[tuple[float, TracedValue]]] = {}
        for step in self.steps:
            if step.value is not None:
                self._by_count.setdefault(step.value.numel(), []).append((_rms(step.value), step))

    def steps_equal_to(self, value: Tensor) -> tuple[list[TracedValue], Tensor | None]:
        """The steps that have these values, and their own copy in the shape of `value`.

        There is no copy if they have them in another order than channels first or last.
        """
        size = _rms(value)
        alike = self._by_count.get(value.numel(), ())
        near = [step for other, step in alike if isclose(size, other, rel_tol=_TOLERANCE)]
        for source, target in [(0, 0), (1, -1), (-1, 1)][: 3 if value.ndim > 2 else 1]:
            moved = value.movedim(source, target)
            if same := [step for step in near if equal(moved, step.tensor)]:
                own = same[0].tensor.reshape(moved.shape).movedim(target, source)
                return same, own.to(value.dtype)
        ordered = _sorted(value) if near else value
        return [step for step in near if equal(ordered, _sorted(step.tensor))], None

    def describe(self, step: TracedValue) -> str:
        module = self.modules[step.module]
        if next(module.children(), None) is None:
            return f"`{step.module or type(module).__name__}`, {module}"
        return f"`{step.operation}`" + (f" in `{step.module}`" if step.module else "")


def equal(ours: Tensor, theirs: Tensor) -> bool:
    """Whether two tensors hold the same values in the same order, whatever the shapes.

    The mean error tells a slightly different function from rounding, as the largest one can't.
    """
    if ours.numel() != theirs.numel():
        return False
    ours, theirs = _finite(ours).flatten(), _finite(theirs).flatten()
    return _rms(ours - theirs) <= _TOLERANCE * _rms(theirs)


def _finite(x: Tensor) -> Tensor:
    return x.float().nan_to_num(0, 0, 0)


def _rms(x: Tensor) -> float:
    return sqrt(_finite(x).square().mean()) if x.numel() else 0.0


def _sorted(x: Tensor) -> Tensor:
    """With NumPy's sort, which is many times as fast as torch's."""
    return torch.from_numpy(np.sort(_finite(x).numpy(), axis=None))


def _is_learned(key: str, tensor: Tensor) -> bool:
    """Whether it is a weight or a statistic. Other buffers are constants, which a spec may well
    hold as fields."""
    is_weight = isinstance(tensor, nn.Parameter) or key.split(".")[-1].startswith(_LEARNED_BUFFERS)
    return is_weight and tensor.is_floating_point()


def _random(key: str, shape: Sequence[int], generator: torch.Generator) -> Tensor:
    if len(shape) < 2 and not key.endswith(("bias", "mean")):
        return torch.rand(shape, generator=generator) + 0.5
    fan_in = prod(shape[1:]) if shape and shape[0] > 1 else 1
    return torch.randn(shape, generator=generator) / sqrt(fan_in or 1)


class _ValueRecorder(Recorder):
    """The importer's recorder, keeping a copy of each value. `unscaled` are the random weights
    that no operation has read yet."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module, Settings(traces_sizes=False))
        self.steps: list[TracedValue] = []
        self.step_of: Any = WeakTensorKeyDictionary()
        self.unscaled: Any = WeakTensorKeyDictionary()

    def add(self, tensor: Tensor, value: Tensor | None, **facts: Any) -> TracedValue:
        step = self.step_of[tensor] = TracedValue(len(self.steps), value, **facts)
        self.steps.append(step)
        for operand in step.operands:
            operand.readers.append(step)
        return step

    def execute(self, call: RecordedCall, args: Any, kwargs: dict[str, Any]) -> Any:
        arguments = list(leaves((args, kwargs)))
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        operands = [self.step_of.get(x) or self.add(x, x.detach()) for x in tensors]
        result = self._with_scaling(partial(call.function, *args, **kwargs), tensors, operands)
        varies = any(operand.varies for operand in operands)
        if call.in_place:
            outputs = tensors[:1]
        else:
            made = (each for each in leaves(result) if isinstance(each, Tensor))
            outputs = [each for each in made if not any(each is x for x in tensors)]
        for output in outputs:
            is_view = varies and not call.in_place and _is_whole_view(output, tensors[0])
            if varies and not is_view and output.is_floating_point() and output.sum().isnan():
                # Else one `log` would blank all that follows.
                output.masked_fill_(output.isnan(), 0)
            self.add(
                output,
                None if is_view else output.detach().clone(),
                varies=varies,
                operation=call.name,
                module=call.path,
                operands=operands,
                numbers=[each for each in arguments if isinstance(each, float)],
            )
        return result

    def _with_scaling(
        self, run: Callable[[], Any], tensors: list[Tensor], operands: list[TracedValue]
    ) -> Any:
        """Run an operation. Where a random matrix first meets a value, it is scaled so that their
        product is of `_SCALE`, and negated if a `relu` would leave nothing of that."""
        fresh = [x for x in tensors if self.unscaled.pop(x, False)]
        matrix = next((x for x in fresh if x.ndim > 1 and len(x) > 1), None)
        if matrix is None or not (operands[0].varies and tensors[0].is_floating_point()):
            return run()
        matrix.mul_(_SCALE / (_rms(tensors[0]) or _SCALE))
        result = run()
        if not isinstance(result, Tensor) or result is tensors[0] or (result > 0).any():
            return result
        for tensor in fresh:
            tensor.neg_()
        return run()


def _is_whole_view(output: Tensor, of: Tensor) -> bool:
    return output.numel() == of.numel() and output.data_ptr() == of.data_ptr()
