"""Attention in its many spellings, recurrence, embeddings and learned tokens."""

import math

import pytest
import torch
import torchvision
from import_cases import Net, assert_equals_module, built_from, keywords
from support import assert_close, outputs_of
from torch import nn
from torch.nn import functional as F

import archspec

TOKENS, MAP = (6, 16), (16, 4, 6)


def heads(m, x):
    return m.qkv(x).unflatten(-1, (3, 4, 4)).permute(2, 0, 3, 1, 4)


def joined(m, y):
    return m.proj(y.transpose(1, 2).flatten(2))


def by_products(m, x):
    q, k, v = heads(m, x)
    return joined(m, F.dropout((q @ k.mT / 2).softmax(-1), 0.1, m.training) @ v)


def by_einsum(m, x):
    q, k, v = m.qkv(x).unflatten(-1, (4, 3, 4)).unbind(-2)
    weights = torch.einsum("bihd,bjhd->bhij", q * 0.3, k).softmax(-1)
    return m.proj(torch.einsum("bhij,bjhd->bihd", weights, v).flatten(2))


def masked(m, x):
    q, k, v = heads(m, x)
    later = torch.ones(x.shape[1], x.shape[1]).triu(1) > 0
    return joined(m, (q @ k.mT).masked_fill(later, -math.inf).softmax(-1) @ v)


def fused(m, x):
    rate = 0.2 if m.training else 0.0
    return joined(m, F.scaled_dot_product_attention(*heads(m, x), dropout_p=rate, is_causal=True))


@pytest.mark.parametrize(
    ("function", "fields"),
    [
        (by_products, {"dropout": 0.1}),
        (by_einsum, {"scale": 0.3}),
        (masked, {"causal": True, "scale": 1}),
        (fused, {"causal": True, "dropout": 0.2}),
    ],
)
def test_a_spelling_of_attention_is_one_layer(function, fields, tmp_path):
    source = Net(function, qkv=nn.Linear(16, 48), proj=nn.Linear(16, 16))
    network = archspec.import_model(source, tmp_path / "new.yaml", input=TOKENS)
    (layer,) = network.graph.layers
    assert (layer.op.keyword, layer.op.heads) == ("attention", 4)
    assert {name: getattr(layer.op, name) for name in fields} == fields
    assert_equals_module(tmp_path / "new.yaml", source, (11, 16))


def non_local(m, x):
    """As in SAGAN: convs, the scores transposed, and the values on the left."""
    q, k, v = (conv(x).flatten(2) for conv in (m.q, m.k, m.v))
    weights = torch.bmm(k.transpose(1, 2), q).softmax(1)
    return m.proj(torch.bmm(v, weights).view_as(x))


def among_channels(m, x):
    flat = m.q(x).flatten(2)
    return ((flat @ flat.mT).softmax(-1) @ flat).unflatten(2, x.shape[2:])


@pytest.mark.parametrize(
    ("function", "layers"),
    [(non_local, "attention"), (among_channels, "conv reshape einsum softmax einsum to_map")],
)
def test_attention_on_a_map(function, layers, tmp_path):
    widths = {"q": 2, "k": 2, "v": 16, "proj": 16}
    source = Net(function, **{name: nn.Conv2d(16, out, 1) for name, out in widths.items()})
    assert keywords(archspec.import_model(source, tmp_path / "new.yaml", input=MAP)) == layers
    assert_equals_module(tmp_path / "new.yaml", source, (16, 7, 5))


def test_shifted_windows_with_their_padding_and_bias(tmp_path):
    swin = torchvision.models.swin_transformer.ShiftedWindowAttention(8, [4, 4], [2, 2], 2)
    source = Net(lambda m, x: m.swin(x.movedim(1, -1)).movedim(-1, 1), swin=swin)
    nn.init.normal_(swin.relative_position_bias_table)
    network = archspec.import_model(source, tmp_path / "new.yaml", input=(8, 12, 12))
    (layer,) = network.graph.layers
    assert (layer.op.window, bool(layer.op.shift), layer.op.relative_bias) == (4, True, True)
    for shape in (8, 9, 14), (8, 3, 7):
        assert_equals_module(tmp_path / "new.yaml", source, shape)


def test_learned_queries_ask_a_sequence(tmp_path):
    def forward(m, x):
        memory = x.transpose(0, 1)
        return m.decoder(m.queries.repeat(1, x.shape[0], 1), memory).transpose(0, 1)

    decoder = nn.TransformerDecoderLayer(16, 4, 8)
    source = Net(forward, decoder=decoder, queries=torch.randn(3, 1, 16))
    network = archspec.import_model(source, tmp_path / "new.yaml", input=TOKENS)
    assert keywords(network).split().count("attention") == 2
    assert network.params == sum(each.numel() for each in source.parameters())
    assert_equals_module(tmp_path / "new.yaml", source, (9, 16))


def test_a_plain_vit_is_short(tmp_path):
    source = torchvision.models.VisionTransformer(32, 8, 3, 2, 16, 32, num_classes=5)
    network = archspec.import_model(source, tmp_path / "new.yaml", input=(3, 32, 32))
    assert keywords(network).startswith("conv tokens class_token position layernorm attention add")
    assert len((tmp_path / "new.yaml").read_text().splitlines()) <= 35


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 16, padding_idx=0), nn.Embedding(40, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 8, dropout=0, batch_first=True)

    def forward(self, ids):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        return self.layer(x, src_key_padding_mask=ids == 0)


def test_embeddings_positions_and_a_padding_mask(tmp_path):
    source, ids = Tagger().eval(), torch.tensor([[4, 9, 2, 7, 1], [3, 19, 0, 0, 0]])
    network = archspec.import_model(source, tmp_path / "new.yaml", input=[12])
    assert keywords(network).startswith("embedding position")
    assert_close(outputs_of(built_from(tmp_path / "new.yaml"), [ids]), [source(ids).detach()])


@pytest.mark.parametrize(
    ("rnn", "function", "layers"),
    [
        (
            nn.LSTM(16, 5, 2, dropout=0.1, bidirectional=True, batch_first=True),
            lambda m, x: m.rnn(x)[0],
            "lstm",
        ),
        (nn.GRU(16, 5, 2), lambda m, x: m.rnn(x.transpose(0, 1))[1][-1], "gru select"),
        (nn.LSTM(16, 5, batch_first=True), lambda m, x: m.rnn(x)[0][:, -1], "lstm select"),
    ],
)
def test_recurrence(rnn, function, layers, tmp_path):
    source = Net(function, rnn=rnn)
    assert keywords(archspec.import_model(source, tmp_path / "new.yaml", input=TOKENS)) == layers
    assert_equals_module(tmp_path / "new.yaml", source, (9, 16))


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])
def test_a_cell_that_is_stepped_by_hand(kind, tmp_path):
    def forward(m, x):
        state = m.cell(x[:, 1], m.cell(x[:, 0]))
        return state[0] if isinstance(state, tuple) else state

    source = Net(forward, cell=kind(16, 5))
    archspec.import_model(source, tmp_path / "new.yaml", input=TOKENS)
    assert_equals_module(tmp_path / "new.yaml", source, TOKENS)
