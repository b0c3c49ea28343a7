"""The layers' definitions, written out slowly and without archspec."""

import math
from itertools import product

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F


def per_channel(values, x):
    return values.reshape(-1, *[1] * (x.ndim - 2))


def smaller(x):
    """The sizes after an unpadded window of 4."""
    return [size - 3 for size in x.shape[2:]]


def each_axis(value, x):
    return list(value) if isinstance(value, list | tuple) else [value] * (x.ndim - 2)


def amounts(padding, size, span, stride):
    if isinstance(padding, tuple | list):
        return tuple(padding)
    total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
    words = {
        "valid": (0, 0),
        "same": (total // 2, total - total // 2),
        "half": ((span - 1) // 2,) * 2,
        "full": (span - 1,) * 2,
        "causal": (span - 1, 0),
    }
    return words.get(padding, (padding, padding))


def all_amounts(x, padding, spans, strides):
    axes = zip(each_axis(padding, x), x.shape[2:], spans, strides, strict=True)
    return [amounts(*axis) for axis in axes]


def padded(array, pairs, mode="zeros", fill=0.0):
    widths = [(0, 0), (0, 0), *pairs]
    if mode == "zeros":
        return np.pad(array, widths, constant_values=fill)
    return np.pad(array, widths, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))


def pad(x, amount, mode):
    return torch.from_numpy(padded(x.numpy(), [(amount, amount)] * (x.ndim - 2), mode))


def conv(x, weight, bias, stride=1, padding=0, dilation=1, mode="zeros"):
    """A naive cross-correlation, one output position at a time."""
    weight, strides, dilations = weight.numpy(), each_axis(stride, x), each_axis(dilation, x)
    spans = [d * (k - 1) + 1 for k, d in zip(weight.shape[2:], dilations, strict=True)]
    array = padded(x.double().numpy(), all_amounts(x, padding, spans, strides), mode)
    sizes = [(w - f) // s + 1 for w, f, s in zip(array.shape[2:], spans, strides, strict=True)]
    groups = x.shape[1] // weight.shape[1]
    filters = weight.reshape(groups, len(weight) // groups, -1)
    out = np.zeros((len(x), len(weight), *sizes))
    for at in np.ndindex(*sizes):
        axes = zip(at, strides, spans, dilations, strict=True)
        window = array[(..., *(slice(i * s, i * s + f, d) for i, s, f, d in axes))]
        sums = np.einsum("bgk,gok->bgo", window.reshape(len(x), groups, -1), filters)
        out[(..., *at)] = sums.reshape(len(x), -1)
    result = torch.from_numpy(out).float()
    return result if bias is None else result + per_channel(bias, x)


def conv_transpose(x, weight, bias, stride=1, dilation=1, crop=(0, 0), groups=1):
    """Each input position adds a copy of the kernel to the output."""
    spans = [dilation * (k - 1) + 1 for k in weight.shape[2:]]
    sizes = [(w - 1) * stride + f for w, f in zip(x.shape[2:], spans, strict=True)]
    out = torch.zeros(len(x), weight.shape[1] * groups, *(n + max(-crop[1], 0) for n in sizes))
    filters = weight.unflatten(0, (groups, -1))
    for at in np.ndindex(*x.shape[2:]):
        stamp = torch.einsum(
            "bgi,gio...->bgo...", x[(..., *at)].unflatten(1, (groups, -1)), filters
        )
        place = (
            slice(i * stride, i * stride + f, dilation) for i, f in zip(at, spans, strict=True)
        )
        out[(..., *place)] += stamp.flatten(1, 2)
    return out[(..., *(slice(crop[0], n - crop[1]) for n in sizes))] + per_channel(bias, x)


def window_starts(size, kernel, stride, pair, ceil):
    rounding = math.ceil if ceil else math.floor
    starts = [i * stride for i in range(rounding((size + sum(pair) - kernel) / stride) + 1)]
    return starts[:-1] if ceil and starts[-1] >= size + pair[0] else starts


def pool(x, kind, kernel, stride=None, padding=0, ceil=False, count_pad=None):
    kernels, strides = each_axis(kernel, x), each_axis(stride or kernel, x)
    pairs = all_amounts(x, padding, kernels, strides)
    counted = kind == "median" or (
        kind == "mean" and (padding != "same" if count_pad is None else count_pad)
    )
    array = padded(x.double().numpy(), pairs, fill=0 if counted else np.nan)
    axes = zip(x.shape[2:], kernels, strides, pairs, strict=True)
    starts = [window_starts(*axis, ceil and padding != "same") for axis in axes]
    statistic = {"max": np.nanmax, "mean": np.nanmean, "median": np.median}[kind]
    windows = (
        array[(..., *(slice(start, start + k) for start, k in zip(at, kernels, strict=True)))]
        for at in product(*starts)
    )
    values = [statistic(window.reshape(*x.shape[:2], -1), axis=-1) for window in windows]
    return torch.from_numpy(np.stack(values, -1)).float().reshape(*x.shape[:2], *map(len, starts))


def adaptive(x, bins, statistic):
    for axis, size in enumerate(x.shape[2:], 2):
        edges = [(i * size // bins, math.ceil((i + 1) * size / bins)) for i in range(bins)]
        x = torch.stack([statistic(x.narrow(axis, a, b - a), axis) for a, b in edges], axis)
    return x


def lrn(x, size, alpha, beta, k):
    neighbours = [x[:, max(c - size // 2, 0) : c + (size + 1) // 2] for c in range(x.shape[1])]
    return x / (k + alpha * torch.stack([(a**2).sum(1) for a in neighbours], 1)) ** beta


def tokens(x):
    return x.flatten(2).mT


def dilated_pool(x, kind, kernel, dilation, padding):
    """With a stride of 1, and padding that keeps the size."""
    padded = F.pad(x, (padding, padding) * (x.ndim - 2), value=-torch.inf if kind == "max" else 0)
    taps = [
        padded[(..., *(slice(at, at + size) for at, size in zip(tap, x.shape[2:], strict=True)))]
        for tap in product(range(0, kernel * dilation, dilation), repeat=x.ndim - 2)
    ]
    statistic = {"max": torch.amax, "mean": torch.mean, "median": lambda t, d: t.median(d).values}
    return statistic[kind](torch.stack(taps), 0)


def onnx_resize(x, scale=None, size=None, **attributes):
    """ONNX Runtime's `Resize`, in a file that archspec had no part in."""
    rank, helper = x.ndim - 2, onnx.helper
    target = torch.tensor([1.0, 1, *[scale] * rank] if scale else [*x.shape[:2], *[size] * rank])
    node = helper.make_node("Resize", ["x", *[""] * (2 - bool(scale)), "to"], ["y"], **attributes)
    ports = [[helper.make_tensor_value_info(name, 1, None)] for name in "xy"]
    graph = helper.make_graph(
        [node], "", *ports, [onnx.numpy_helper.from_array(target.numpy(), "to")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


def resize_symmetrically(x, scale):
    """ONNX's `half_pixel_symmetric`, which older runtimes lack, by its formula."""
    for dim, size in enumerate(x.shape[2:], 2):
        out = math.floor(size * scale)
        at = size / 2 * (1 - out / (size * scale)) + (np.arange(out) + 0.5) / scale - 0.5
        x = np.apply_along_axis(lambda row, at=at: np.interp(at, range(len(row)), row), dim, x)
    return torch.as_tensor(x).float()


def sinusoids(at, width, order, shift=0):
    angles = at[..., None] / 10000 ** (torch.arange(width // 2) / (width // 2 - shift))
    parts = [angles.cos(), angles.sin()] if order == "cos_sin" else [angles.sin(), angles.cos()]
    return torch.stack(parts, -1 if order == "interleaved" else -2).flatten(-2)


def position_table(table, size, x, mode, antialias=False):
    mode = ("linear", "bilinear", "trilinear")[len(size) - 1] if mode == "linear" else mode
    grid = table.T.reshape(1, -1, *size)
    return F.interpolate(grid, x.shape[2:], mode=mode, antialias=antialias)


def recurrent(x, m, last=False):
    kind = torch.nn.LSTM if isinstance(m, torch.nn.LSTM) else torch.nn.GRU
    plain = kind(m.input_size, m.hidden_size, m.num_layers, m.bias, bidirectional=m.bidirectional)
    plain.load_state_dict(m.state_dict())
    steps, state = plain(x.permute(2, 0, 1))
    final = state[0] if kind is torch.nn.LSTM else state
    return (final.transpose(0, 1).flatten(1) if last else steps.transpose(0, 1)).detach()


def attention(
    m,
    sources,
    heads,
    *,
    window=0,
    shift=0,
    dilation=0,
    causal=False,
    reach=0,
    rotary="",
    scale=0,
    mask=None,
    sharing=1,
):
    """Every position against every other, with a mask for the pairs that may not meet."""
    sizes, cell = sources[0].shape[2:], window or dilation or 1
    padded = [F.pad(x, [n for size in x.shape[:1:-1] for n in (0, -size % cell)]) for x in sources]
    rows, weights = [tokens(x) for x in padded], m.state_dict()

    def linear(name, x):
        return F.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    q, k, v = rows[0], rows[min(1, len(rows) - 1)], rows[-1]
    if "proj.weight" in weights:
        names = (["qkv"], ["q", "kv"], ["q", "k", "v"])[len(rows) - 1]
        made = list(map(linear, names, rows))
        values = weights["proj.weight"].shape[1] // sharing
        if len(rows) == 1:
            *queries, k = made[0][..., :-values].chunk(sharing + 1, -1)
            q = torch.cat(queries, -1)
        else:
            q, k = made[0], made[1][..., : made[0].shape[-1] // sharing]
        v = made[-1][..., -values:]
    q = q.unflatten(-1, (heads, -1)).transpose(1, 2)
    shared = torch.arange(heads) // sharing
    k, v = (x.unflatten(-1, (heads // sharing, -1)).transpose(1, 2)[:, shared] for x in (k, v))
    at = torch.tensor(list(product(*map(range, padded[0].shape[2:]))))
    if rotary:
        pairs = q.shape[-1] // 2 // len(sizes)
        angles = (at[..., None] * 10000 ** (-torch.arange(pairs) / pairs)).flatten(1)

        def turned(x):
            a, b = x.chunk(2, -1) if rotary == "halves" else (x[..., ::2], x[..., 1::2])
            return torch.view_as_real(torch.complex(a, b) * torch.exp(1j * angles)).flatten(-2)

        q, k = turned(q), turned(k)
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    if reach:
        offsets = ((at[:, None] - at) // (dilation or 1)).clamp(1 - reach, reach - 1) + reach - 1
        table = weights["relative_position_bias_table"].view(*[2 * reach - 1] * len(sizes), heads)
        scores = scores + table[offsets.unbind(-1)].permute(2, 0, 1)
    if window or dilation:
        shifts = torch.tensor([shift if size > window else 0 for size in sizes])
        group = (at - shifts) // window if window else at % dilation
        scores = scores.masked_fill((group[:, None] != group).any(-1), -torch.inf)
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[2:]).triu(1).bool(), -torch.inf)
    out = ((scores if mask is None else scores + mask).softmax(-1) @ v).transpose(1, 2).flatten(2)
    out = linear("proj", out) if "proj.weight" in weights else out
    return out.mT.unflatten(2, padded[0].shape[2:])[(..., *map(slice, sizes))]
