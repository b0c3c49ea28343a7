"""Stand-ins that keep a packed sequence padded while a module is recorded.

PyTorch packs by sorting the batch and joining the samples' steps, which a spec can't say. But
nothing of that shows in the result. So from `pack_padded_sequence` to `pad_packed_sequence` the
sequence stays as it is, beside its lengths, and each recurrent layer on it is one recorded call.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn, overrides
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class _Padded(NamedTuple):
    """In the place of a `PackedSequence`. `steps` has the batch first."""

    steps: Tensor
    lengths: Tensor


def padded_recurrence(
    layer: nn.LSTM | nn.GRU, x: Tensor, lengths: Tensor, state: Any, weights: list[Tensor]
) -> Any:
    """A layer's outputs and final states. The `weights` are its own, for the recorder to see."""
    if overrides.has_torch_function((x,)):
        arguments = layer, x, lengths, state, weights
        return overrides.handle_torch_function(padded_recurrence, (x,), *arguments)
    counts = lengths.clamp(1, x.shape[1])  # The traced integers weren't drawn as lengths.
    packed = pack_padded_sequence(x, counts, batch_first=True, enforce_sorted=False)
    kind: Any = nn.LSTM if isinstance(layer, nn.LSTM) else nn.GRU
    steps, final = kind.forward(layer, packed, state)
    return pad_packed_sequence(steps, batch_first=True, total_length=x.shape[1])[0], final


def cut_to_longest(steps: Tensor) -> Tensor:
    """Marks where PyTorch would cut the steps to the batch's longest sample. They stay whole."""
    if overrides.has_torch_function((steps,)):
        marked: Tensor = overrides.handle_torch_function(cut_to_longest, (steps,), steps)
        return marked
    return steps.clone()


def _pack(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> _Padded:
    return _Padded(input if batch_first else input.transpose(0, 1), torch.as_tensor(lengths))


def _forward(kind: Any, layer: nn.LSTM | nn.GRU, input: Any, hx: Any = None) -> Any:
    if not isinstance(input, _Padded):
        return kind.forward(layer, input, hx)
    weights: Any = [weight for direction in layer.all_weights for weight in direction]
    steps, final = padded_recurrence(layer, input.steps, input.lengths, hx, weights)
    return input._replace(steps=steps), final


def _unpack(
    sequence: _Padded,
    batch_first: bool = False,
    padding_value: float = 0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    steps, lengths = sequence
    if total_length is None:
        steps = cut_to_longest(steps)
    elif total_length != steps.shape[1]:
        steps = nn.functional.pad(steps, (0, 0, 0, total_length - steps.shape[1]))
    if padding_value:
        is_padding = torch.arange(steps.shape[1]) >= lengths[:, None]
        steps = steps.masked_fill(is_padding[..., None], padding_value)
    return steps if batch_first else steps.transpose(0, 1), lengths


STAND_INS: dict[Any, Any] = {
    pack_padded_sequence: _pack,
    pad_packed_sequence: _unpack,
    nn.LSTM.forward: partial(_forward, nn.LSTM),
    nn.GRU.forward: partial(_forward, nn.GRU),
}
