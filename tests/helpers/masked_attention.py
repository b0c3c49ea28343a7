"""Attention over 8 tokens, with masks that leave some queries no key."""

import torch

LAYERS = [
    "heads: 2",
    "heads: 2, causal: true, relative_bias: 3",
    "window: 4, shift: 1",
    "window: 4, causal: true",
    "dilation: 2",
]


def key_count(fields):
    return 4 if "window" in fields or "dilation" in fields else 8


def masked_spec(fields, keeps):
    return f"""
        inputs: {{x: {{length: 8, channels: 8, layout: channels_last}}, m: [{key_count(fields)}]}}
        layers: [attention: {{from: x, mask: m, mask_keeps: {str(keeps).lower()}, {fields}}}]
    """


def masked_inputs(fields, keeps):
    """Three samples: with no key masked, with the first, and with all."""
    x = torch.randn(3, 8, 8, generator=torch.Generator().manual_seed(0))
    kept = torch.ones(3, key_count(fields))
    kept[1, 0] = kept[2] = 0
    return [x, kept if keeps else kept.log()]
