"""The error, in the spec's terms, for a tensor that a built module doesn't take."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from archspec.diagnostics.errors import ArchspecError
from archspec.ops.shapes import show

Sizes = Mapping[str, int]
"""An input's axes after the batch, by name and in stored order."""


class InputError(ArchspecError, ValueError, RuntimeError):
    """A tensor doesn't fit a network's input. It is also each of PyTorch's errors for that."""


def checked_call(inputs: Mapping[str, Sizes], parameters: Sequence[str]) -> Callable[..., Any]:
    """A `__call__` for a module whose `forward` takes these inputs, under the names `parameters`.

    It stands outside `forward`, so tracers and scripting never meet it. A wrong number of axes is
    refused at once, as PyTorch may take it for one sample and give other values. Channels are
    looked at only after a failure, since the first layer may have been replaced to suit them.
    """
    ports = list(zip(parameters, inputs.items(), strict=True))

    def call(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return nn.Module.__call__(self, *args, **kwargs)
        given = dict(zip(parameters, args, strict=False), **kwargs)
        tensors = [(*port, x) for key, port in ports if isinstance(x := given.get(key), Tensor)]
        for name, sizes, x in tensors:
            if x.ndim != len(sizes) + 1:
                raise InputError(misfit(name, sizes, x.shape))
        try:
            return nn.Module.__call__(self, *args, **kwargs)
        except (RuntimeError, ValueError) as error:
            for name, sizes, x in tensors:
                if message := misfit(name, sizes, x.shape):
                    raise InputError(message) from error
                if x.shape[1:] != tuple(sizes.values()):
                    error.add_note(
                        f"{_takes(name, sizes)}, and this tensor is {show(x.shape)}; "
                        "`archspec sizes` lists the sizes at which the network runs"
                    )
            raise

    return call


def misfit(name: str, sizes: Sizes, shape: Sequence[int]) -> str | None:
    """Why a tensor of this shape, batch included, can't be this input at any size."""
    given, wanted = [int(size) for size in shape], list(sizes.values())
    axis = list(sizes).index("channels") + 1 if "channels" in sizes else None

    def has_channels(shape: Sequence[int], at: int | None = axis) -> bool:
        return at is None or shape[at] == sizes["channels"]

    if len(given) == len(wanted) + 1:
        if axis is None or has_channels(given):
            return None
        other_end = -1 if axis == 1 else 1
        noun = "channel" if given[axis] == 1 else "channels"
        problem = f"has {given[axis]} {noun}, not {sizes['channels']}"
        if has_channels(given, other_end):
            moved = f"{other_end}, {-other_end}"
            fix = f"its channels seem to be at the other end: pass `x.movedim({moved})`"
        else:
            fix = "convert it, or change the spec's input to suit"
    else:
        problem = f"has {len(given)} ax{'i' if len(given) == 1 else 'e'}s, not {len(wanted) + 1}"
        is_short = len(given) == len(wanted)
        if is_short and has_channels([1, *given]):
            fix = "for one sample, add the batch axis: pass `x.unsqueeze(0)`"
        elif is_short and axis and sizes["channels"] == 1:
            fix = f"add the channel axis: pass `x.unsqueeze({axis})`"
        else:
            fix = "reshape it, or change the spec's input to suit"
    return f"{_takes(name, sizes)}, but this tensor is {show(given)}, which {problem}; {fix}"


def _takes(name: str, sizes: Sizes) -> str:
    subject = "the spec's input" if name == "input" else f"the spec's input `{name}`"
    return f"{subject} is {show(['batch', *sizes.values()])} ({', '.join(['batch', *sizes])})"
