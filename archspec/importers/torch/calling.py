"""Calling a module on a list of tensors, for a flat list of named ones."""

import dataclasses
import inspect
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from archspec.diagnostics.errors import ArchspecError
from archspec.frontend.suggest import closest

_SCALAR_TYPE = re.compile(r"(Optional\[)?(int|float|bool)(]| \| (float|None))?")


class _Reached(BaseException):
    """Ends a run once the module named by `until` has given its result."""


class Caller(NamedTuple):
    """How a module is called. Inputs go by their `names`, if `forward` has such arguments.

    `until` is a submodule, whose result is then the output, or else the one output to keep.
    `scalars` are further arguments, which are the same in every call. `vectors` are the numbers of
    the inputs that have one axis, and may be given as signals with one channel. `states` name
    those that the module takes with the batch second.
    """

    names: Sequence[str]
    until: str | None = None
    scalars: Mapping[str, object] = {}
    vectors: Container[int] = ()
    states: Sequence[str] = ()

    def __call__(self, module: nn.Module, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        inputs = [x.flatten(1) if i in self.vectors else x for i, x in enumerate(inputs)]
        inputs = [
            x.transpose(0, 1).contiguous() if name in self.states else x
            for name, x in zip(self.names, inputs, strict=True)
        ]
        last = self._last_module(module)
        hook = None if last is None else last.register_forward_hook(_stop)
        try:
            if inspect.signature(module.forward).parameters.keys() >= set(self.names):
                given = dict(zip(self.names, inputs, strict=True))
                outputs = named_outputs(module(**given, **self.scalars))
            else:
                outputs = named_outputs(module(*inputs, **self.scalars))
        except _Reached as reached:
            return named_outputs(reached.args[0])
        finally:
            if hook:
                hook.remove()
        if self.until is None:
            return outputs
        if self.until in outputs:
            return {self.until: outputs[self.until]}
        if last is not None:
            raise UnknownCut(f"`--until {self.until}`: that module doesn't run in eval mode")
        near = closest(self.until, [*dict(module.named_modules()), *outputs])
        hint = f"; did you mean `{near}`?" if near else ""
        raise UnknownCut(f"the source has no module or output `{self.until}`{hint}")

    def _last_module(self, module: nn.Module) -> nn.Module | None:
        """The submodule that `until` names. A list is never called, so its last item stands in."""
        last = dict(module.named_modules(remove_duplicate=False)).get(self.until or ".")
        while isinstance(last, nn.ModuleList | nn.ModuleDict) and len(last):
            last = [*last.children()][-1]
        return last


class UnknownCut(ArchspecError):
    """`until` names nothing at which the source can end."""


def _stop(module: nn.Module, inputs: object, result: object) -> None:
    raise _Reached(result)


def required_arguments(module: nn.Module) -> list[str]:
    """The names of the tensors that `forward` needs."""
    parameters = inspect.signature(module.forward).parameters.values()
    return [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def scalar_arguments(module: nn.Module) -> list[str]:
    """The names of the arguments that `forward` marks as numbers, by an annotation or a default."""
    names = []
    for each in inspect.signature(module.forward).parameters.values():
        annotation = inspect.formatannotation(each.annotation).strip("'")
        if _SCALAR_TYPE.fullmatch(annotation) or isinstance(each.default, int | float):
            names.append(each.name)
    return names


def named_outputs(result: object) -> dict[str, Tensor]:
    """The tensors that a module returned, under its own keys or field names where it has some."""
    outputs: dict[str, Tensor] = {}
    for path, tensor in _tensors_in(result, ()):
        parts = [re.sub(r"\W", "", str(key)) for key in path]
        name = "_".join(parts) if parts and parts[0].isidentifier() else f"output{len(outputs) + 1}"
        outputs[f"{name}_{len(outputs) + 1}" if name in outputs else name] = tensor
    return {"output": outputs["output1"]} if [*outputs] == ["output1"] else outputs


def _tensors_in(value: Any, path: tuple[object, ...]) -> Iterator[tuple[Sequence[object], Tensor]]:
    items: Any = ()
    if isinstance(value, Tensor):
        yield path, value
    elif isinstance(value, Mapping):
        items = value.items()
    elif dataclasses.is_dataclass(value):
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, tuple | list):
        items = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    else:  # Such as a distribution, which keeps tensors as attributes.
        items = [item for item in getattr(value, "__dict__", {}).items() if type(item[1]) is Tensor]
    for key, item in items:
        yield from _tensors_in(item, (*path, key))
