"""A `linear` that shares an `embedding`'s table."""

import numpy as np
import onnx
import pytest
import torch
from import_cases import built_from, keywords
from support import assert_close, assert_onnx_agrees, errors_in, load_text, outputs_of
from torch import nn
from torch.nn import functional as F

import archspec
from archspec.analysis.channel_groups import ChannelGroups
from archspec.runtime.probe import probe

pytestmark = pytest.mark.filterwarnings("ignore")

SPEC = """
input: {length: 5, dtype: int}
layers:
  - embedding: {name: words, count: 11, out: 4}
  - affine: {mul: 2}
  - group: {name: head, layers: [linear: {share: words, FIELDS}]}
"""
IDS = torch.tensor([[1, 4, 10, 0, 3], [7, 7, 2, 9, 5]])


def tied(fields=""):
    return load_text(SPEC.replace("FIELDS", fields))


@pytest.mark.parametrize("fields", ["", "out: 11, bias: false"])
def test_the_table_is_stored_once_and_learns_from_both_uses(fields, tmp_path):
    network = tied(fields)
    model = archspec.build(network)
    assert [*model.state_dict()] == ["words.weight"]
    assert (network.params, network.macs) == (44, 5 * 44)
    table = model.words.weight.detach().clone().requires_grad_()
    got, wanted = model(IDS), 2 * table[IDS] @ table.T
    got.square().sum().backward()
    wanted.square().sum().backward()
    assert_close([got.detach(), model.words.weight.grad], [wanted.detach(), table.grad])
    assert_close(probe(network.graph, model, [IDS]), [wanted.detach()])
    assert_close(outputs_of(torch.fx.symbolic_trace(model), [IDS]), [wanted.detach()])
    assert_onnx_agrees(network, model, tmp_path / "a.onnx", [IDS[:, :3]], dynamic=True)
    sizes = [np.prod(each.dims) for each in onnx.load(tmp_path / "a.onnx").graph.initializer]
    assert sizes.count(44) == 1
    again = archspec.import_model(tmp_path / "a.onnx", tmp_path / "again.yaml", input=[5])
    assert again.params == 44


def test_its_bias_and_its_norm_are_its_own():
    model = archspec.build(tied("bias: true, bias_init: 0.5, norm: layernorm"))
    table = model.words.weight
    assert sum(each.numel() for each in model.parameters()) == 44 + 11 + 22
    assert (model.head.linear1_bias.bias == 0.5).all()
    wanted = F.layer_norm(2 * table[IDS] @ table.T + 0.5, [11])
    assert_close(outputs_of(model, [IDS]), [wanted.detach()])


def test_the_table_starts_as_the_embedding_says():
    assert tied("init: zeros").graph.weights["words.weight"].draw.kind == "normal"


def test_pruning_may_narrow_the_table_but_keeps_its_rows():
    channels = ChannelGroups(tied().graph)
    (free,) = [group for group in channels.groups if not group.pinned_by]
    assert channels.narrowed({free.units[0]}).weights["words.weight"].shape == (11, 3)


def test_another_shape_is_an_error():
    (error,) = errors_in(SPEC.replace("FIELDS", "out: 12"))
    assert "it needs a weight of 12×4, but `words` has a weight of 11×4" in error.message


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(11, 4), nn.Linear(4, 11)
        self.head.weight = self.words.weight

    def forward(self, x):
        return self.head(self.words(x).tanh())


def test_a_tied_layer_imports_with_its_bias(tmp_path):
    source, path = Decoder(), tmp_path / "new.yaml"
    network = archspec.import_model(source, path, input={"length": 5, "dtype": "int"})
    assert (keywords(network), network.params) == ("embedding tanh linear layer_bias", 55)
    checkpoint = Decoder()
    model = archspec.build(path, weights=checkpoint.state_dict())
    assert_close(outputs_of(model, [IDS]), outputs_of(checkpoint, [IDS]))


@pytest.mark.slow
@pytest.mark.parametrize(("rope", "is_plain"), [("default", True), ("linear", False)])
def test_a_tied_llama_has_its_own_parameters_and_one_attention_a_block(rope, is_plain, tmp_path):
    transformers = pytest.importorskip("transformers", minversion="5")
    positions = {"rope_type": rope, "rope_theta": 5e5} | ({} if is_plain else {"factor": 1.01})
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        rope_parameters=positions,
        initializer_range=0.3,
        use_cache=False,
    )
    source, path = transformers.LlamaForCausalLM(config).eval(), tmp_path / "llama.yaml"
    network = archspec.import_model(source, path, input={"length": 7, "dtype": "int"})
    layers = [node.op for node in network.graph.layers if node.op.keyword == "attention"]
    assert [(op.heads, op.kv_heads, op.rotary, op.project) for op in layers] == [
        (4, 2, is_plain, is_plain)
    ] * 2
    if is_plain:
        assert network.params == sum(each.numel() for each in source.parameters())
    ids = torch.randint(50, (2, 40))
    for model in built_from(path), archspec.build(path, weights=source.state_dict()):
        assert_close(outputs_of(model, [ids]), [source(ids).logits.detach()])
