"""Counts the MACs of a PyTorch module as it runs, and notes the operations that it can't count.

PyTorch's own counter takes an operation without a formula to be free. That is right for `relu` or a
pool, and wrong for `torchvision.deform_conv2d` or for work that is done in NumPy.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

_COSTLY = re.compile(
    r"bilinear|[cp]dist|conv_tbc|(quantized_)?(lstm|gru|rnn)\w*|fft_i?[rh]?fft[2n]?|i?stft"
    r"|linalg_(?!\w*norm|cross|diagonal|vecdot)\w+|\w*(solve|inverse)|cholesky|svd|qr|\w*det"
    r"|matrix_exp|\w*sparse\w*mm|_int_mm|numpy|__array__|__dlpack__|data_ptr"
)
"""PyTorch's functions that multiply matrices without a formula, or hand a tensor to other code."""


class MacCount(NamedTuple):
    """`macs` leaves out the work of the operations that `uncounted` names."""

    macs: int
    uncounted: tuple[str, ...]


def run_counted(module: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Any, MacCount]:
    """The module's result, and what it cost for the whole batch."""
    counter = FlopCounterMode(display=False, custom_mapping=_further_formulas())
    # Attention is counted through its plain products, since not all fused kernels have a formula.
    with sdpa_kernel(SDPBackend.MATH), counter, _UncountedCalls(counter) as calls:
        result = module(*inputs)
    return result, MacCount(counter.get_total_flops() // 2, tuple(sorted(calls.names)))


class _UncountedCalls(TorchFunctionMode):
    """Collects the names of the calls that may be costly and add nothing to the count."""

    def __init__(self, counter: FlopCounterMode) -> None:
        super().__init__()
        self._counter = counter
        self.names: set[str] = set()

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        before = self._counter.get_total_flops()
        result = func(*args, **(kwargs or {}))
        if self._counter.get_total_flops() == before and (name := _costly_name(func)):
            self.names.add(name)
        return result


def _costly_name(function: Any) -> str | None:
    """The function's name, if it may be costly. Any operator of another library may be."""
    is_operator = hasattr(function, "overloads") or hasattr(function, "overloadpacket")
    if is_operator:
        library, name, *_ = str(function).split(".")
        if library not in ("aten", "prims", "profiler"):
            return f"{library}.{name}"
    else:
        name = getattr(function, "__name__", "")
    return name if _COSTLY.fullmatch(name) else None


def _further_formulas() -> dict[Any, Callable[..., int]]:
    """The FLOPs of the products that PyTorch's counter lacks, from their operands' shapes."""

    def with_vector(a: Sequence[int], *_: Any, **__: Any) -> int:
        return 2 * prod(a)

    def added_with_vector(_addend: Any, a: Sequence[int], *_: Any, **__: Any) -> int:
        return 2 * prod(a)

    def added_product(_addend: Any, a: Sequence[int], b: Sequence[int], *_: Any, **__: Any) -> int:
        return 2 * prod(a) * b[-1]

    aten = torch.ops.aten
    return {
        **dict.fromkeys([aten.mv, aten.dot, aten.vdot], with_vector),
        **dict.fromkeys([aten.addmv, aten.addmv_], added_with_vector),
        **dict.fromkeys([aten.addmm_, aten.baddbmm_, aten.addbmm, aten.addbmm_], added_product),
    }
