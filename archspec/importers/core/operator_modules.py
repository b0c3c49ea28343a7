"""One operator's own PyTorch lowering as a live module, for trying what it computes."""

import math
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

import torch
from torch import nn

from archspec.ir.graph import torch_site
from archspec.ops.base import Op
from archspec.ops.torch_site import Helper, Module, Unless
from archspec.ops.types import Type

_NAMES = {
    "math": math,
    "torch": torch,
    "nn": nn,
    "F": nn.functional,
    "Tensor": torch.Tensor,
    "Callable": Callable,
    "wraps": wraps,
    "__name__": __name__,
}
"""What a helper's source may use."""


def module_of(op: Op, inputs: Sequence[Type], frozen: bool = False) -> nn.Module:
    """An operator's module, in eval mode. It takes its inputs in its `operand_layouts`."""
    return _constructed(op.to_torch(torch_site(op, inputs, frozen))).eval()  # type: ignore[no-any-return]


def _constructed(value: object) -> Any:
    """What a lowering's description of a module, or of one of its arguments, evaluates to."""
    if isinstance(value, Unless):
        return _constructed(value.value)
    if not isinstance(value, Module):
        return value
    keywords = {}
    for name, argument in value.keywords.items():
        is_left_out = isinstance(argument, Unless) and argument.value == argument.default
        if not is_left_out:
            keywords[name] = _constructed(argument)
    return _callee(value.callee)(*map(_constructed, value.positional.values()), **keywords)


@cache
def _callee(callee: str | Helper) -> Any:
    names: dict[str, Any] = dict(_NAMES)
    if isinstance(callee, str):
        return eval(callee, names)
    _define(callee, names)
    return names[callee.name]


def _define(helper: Helper, names: dict[str, Any]) -> None:
    for needed in helper.needs:
        _define(needed, names)
    exec(helper.code, names)
