"""ONNX's attention and recurrent operators, in the manner of `table`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import torch

from archspec.importers.core.materialise import reshape
from archspec.importers.core.terms import Const, Inexpressible
from archspec.importers.core.views import Value, View
from archspec.importers.onnx.constants import is_mask
from archspec.importers.rules import attention, recurrence
from archspec.importers.rules import axes as ax
from archspec.importers.rules.constants import known, lifted
from archspec.ops.recurrent import Gru, Lstm

_GATES = {"lstm": (0, 2, 3, 1), "gru": (1, 0, 2)}
"""For each of PyTorch's gates, its place among ONNX's."""
_ACTIVATIONS = {"lstm": ["Sigmoid", "Tanh", "Tanh"], "gru": ["Sigmoid", "Tanh"]}


def _attention(
    *operands: Any, q_num_heads: int = 0, kv_num_heads: int = 0, num_outputs: int, **settings: Any
) -> View:
    """`Attention` in its usual form. ONNX's own definition of it serves for the others."""
    q, k, v = map(lifted, operands[:3])
    mask, *cache = *operands[3:], None
    scale, causal = settings.pop("scale", None), bool(settings.pop("is_causal", 0))
    if any(cache) or num_outputs > 1 or any(settings.values()):
        raise Inexpressible("it has a cache, further outputs or a cap on its logits")
    is_joined = q.rank == 3
    if is_joined:
        pairs = (q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads)
        q, k, v = (reshape(x, (*x.shape[:2], heads, -1)).swapped(1, 2) for x, heads in pairs)
    k, v = (ax.tiled(x, [q.shape[1] // x.shape[1], 1, 1], interleave=True) for x in (k, v))
    if mask and (is_mask(mask) or lifted(mask).term.type.dtype == "int"):
        mask = attention.blocking(mask, keeps=True)
    result = attention.attention(q, k, v, mask, scale, causal)
    return reshape(result.swapped(1, 2), (q.shape[0], q.shape[2], -1)) if is_joined else result


def _recurrent(
    kind: Literal["lstm", "gru"],
    x: View,
    w: Value,
    r: Value,
    b: Any = None,
    lengths: Any = None,
    *states: Any,
    is_read: Sequence[bool],
    **how: Any,
) -> list[Any]:
    """`LSTM` or `GRU`. Its results are every step's output, the last one, and an LSTM's cells."""
    directions, is_batch_first = w.shape[0], how.get("layout", 0)
    x = x if is_batch_first else x.swapped(0, 1)
    _require_plain(kind, how, directions)
    op_type = Lstm if kind == "lstm" else Gru
    *start, peepholes = (*states, None, None, None)[: op_type.vectors + 1]
    if peepholes and not ((given := known(peepholes)) and not given.tensor.any()):
        raise Inexpressible("it has peepholes")
    step = -1 if how.get("direction") == "reverse" else 1
    if step < 0 and lengths and not known(lengths):
        raise Inexpressible("it runs only backwards, over samples with lengths of their own")
    if is_batch_first:
        start = [state and lifted(state).swapped(0, 1) for state in start]
    op = op_type(out=r.shape[2], bidirectional=directions == 2, bias=b is not None)
    x, weights = ax.sliced(x, 1, None, None, step), _torch_weights(kind, w, r, b)
    y, *finals = recurrence.recurrent(op, x, weights, start, lengths, is_read)
    if isinstance(y, View):
        y = reshape(ax.sliced(y, 1, None, None, step), (*y.shape[:2], directions, -1))
        y = y if is_batch_first else y.permuted((1, 2, 0, 3))
    read = [state for state in finals if isinstance(state, View)]
    return [y, *(state.swapped(0, 1) if is_batch_first else state for state in read)]


def _require_plain(kind: str, how: dict[str, Any], directions: int) -> None:
    usual = _ACTIVATIONS[kind] * directions
    if how.get("activations", usual) != usual or "clip" in how or how.get("input_forget"):
        raise Inexpressible("its gates aren't the usual ones")
    if kind == "gru" and not how.get("linear_before_reset"):
        raise Inexpressible("it resets before its product, and PyTorch's GRU resets after")


def _torch_weights(kind: str, w: Value, r: Value, b: Value | None) -> dict[str, Const]:
    if not all(isinstance(each, Const) for each in (w, r, b or w)):
        raise Inexpressible("its weights depend on the input")
    parts: dict[str, Any] = {"weight_ih": w, "weight_hh": r}
    if isinstance(b, Const):
        parts |= zip(("bias_ih", "bias_hh"), map(b.holding, b.tensor.chunk(2, 1)), strict=True)
    suffixes = "_l0", "_l0_reverse"
    return {
        name + suffixes[index]: Const(_reordered(tensor, _GATES[kind]), learned=True)
        for name, part in parts.items()
        for index, tensor in enumerate(part.tensor)
    }


def _reordered(tensor: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    gates = tensor.chunk(len(order))
    return torch.cat([gates[index] for index in order])


RULES: dict[str, Callable[..., Any]] = {
    "Attention": _attention,
    "GRU": partial(_recurrent, "gru"),
    "LSTM": partial(_recurrent, "lstm"),
}
