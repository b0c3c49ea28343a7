"""A recurrent layer's state as an input and an output, and the lengths of padded sequences."""

import pytest
import torch
from import_cases import built_from, keywords
from support import assert_close, assert_onnx_agrees, errors_in, load_text, outputs_of
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import archspec

pytestmark = pytest.mark.filterwarnings("ignore")

TOKENS = {"channels": 3, "length": 6, "layout": "channels_last"}
COUNT = {"dtype": "int"}
LENGTHS = torch.tensor([2, 6, 5, 1])


def plain_layer(kind, model, **settings):
    layer = getattr(nn, kind.upper())(3, 5, batch_first=True, **settings)
    layer.load_state_dict(model.rnn.state_dict())
    return layer


def run_alone(layer, x, rows):
    """One sample, of its own length, from the rows of its state: the outputs and the new rows."""
    state = rows.reshape(-1, 1, 5)
    is_lstm = isinstance(layer, nn.LSTM)
    steps, final = layer(x[None], state.chunk(2) if is_lstm else state)
    return steps[0], (torch.cat(final) if is_lstm else final).reshape(rows.shape)


@pytest.mark.parametrize(
    ("kind", "layers", "bidirectional", "bias", "shape"),
    [
        ("lstm", 2, True, True, [4, 10]),
        ("lstm", 1, False, False, [2, 5]),
        ("gru", 2, True, False, [4, 5]),
        ("gru", 1, False, True, [5]),
    ],
)
def test_each_sample_runs_from_its_state_for_its_length(
    kind, layers, bidirectional, bias, shape, tmp_path
):
    fields = {"name": "rnn", "out": 5, "layers": layers, "bidirectional": bidirectional}
    fields |= {"bias": bias, "state": "state", "lengths": "count", "return_state": True}
    network = archspec.load(
        {
            "inputs": {"x": TOKENS, "state": {"shape": shape}, "count": COUNT},
            "outputs": ["rnn", "rnn.state"],
            "layers": [{kind: fields}],
        }
    )
    model = archspec.build(network).eval()
    layer = plain_layer(kind, model, num_layers=layers, bidirectional=bidirectional, bias=bias)
    x, state = torch.randn(4, 6, 3), torch.randn(4, *shape)
    steps, finals = torch.zeros(4, 6, 5 + 5 * bidirectional), torch.zeros_like(state)
    with torch.no_grad():
        for n, length in enumerate(LENGTHS):
            steps[n, :length], finals[n] = run_alone(layer, x[n, :length], state[n])
    assert_close(outputs_of(model, [x, state, LENGTHS]), [steps, finals])
    assert_close(outputs_of(torch.fx.symbolic_trace(model), [x, state, LENGTHS]), [steps, finals])
    assert_onnx_agrees(network, model, tmp_path / "a.onnx", [x, state, LENGTHS], opset=13)
    shorter = [x[:, :4], state, LENGTHS]
    assert_onnx_agrees(network, model, tmp_path / "b.onnx", shorter, dynamic=True)
    archspec.import_model(tmp_path / "a.onnx", tmp_path / "again.yaml")
    again = built_from(tmp_path / "again.yaml")
    assert_close(outputs_of(again, [x, state, LENGTHS]), [steps, finals])


def test_a_stream_in_chunks_gives_what_the_whole_does():
    model = archspec.build(
        load_text("""
        inputs: {x: [3, 4], state: [4, 5]}
        outputs: [head, rnn.state]
        layers:
          - lstm: {name: rnn, out: 5, layers: 2, state: state, return_state: true}
          - linear: {name: head, out: 2}
        """)
    )
    x, state, chunks = torch.randn(2, 3, 9), torch.zeros(2, 4, 5), []
    whole = outputs_of(model, [x, state])
    for chunk in x.split(4, -1):
        y, state = outputs_of(model, [chunk, state])
        chunks.append(y)
    assert_close([torch.cat(chunks, 1), state], whole)


def test_a_repeated_layer_gives_each_repetitions_state():
    model = archspec.build(
        load_text("""
        input: [3, 4]
        outputs: [rnn, rnn.0.state, rnn.1.state]
        layers: [gru: {name: rnn, out: 5, return_state: true, repeat: 2}]
        """)
    )
    steps, first, second = outputs_of(model, [torch.randn(2, 3, 4)])
    assert torch.equal(steps[:, -1:], second)
    assert first.shape == second.shape and not torch.equal(first, second)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("lstm: {out: 5, state: other}", "`state` must be 2×5"),
        ("gru: {out: 5, lengths: other}", "`lengths` must be one number a sample"),
        ("gru: {out: 5, last: true, return_state: true}", "not both"),
        ("gru: {name: rnn, out: 5}, add: [other, rnn.state]", "needs `return_state: true`"),
    ],
)
def test_mistakes_say_what_is_wanted(layer, message):
    errors = errors_in(f"{{inputs: {{x: [3, 4], other: [5]}}, layers: [{layer}]}}")
    assert message in errors[0].message


class Source(nn.Module):
    def __init__(self, function, rnn):
        super().__init__()
        self.function, self.rnn = function, rnn

    def forward(self, x, other):
        return self.function(self.rnn, x, other)


def tagged(rnn, x, lengths):
    packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(rnn(packed)[0], batch_first=True)[0]


def classified(rnn, x, lengths):
    _, state = rnn(pack_padded_sequence(x.transpose(0, 1), lengths, enforce_sorted=False))
    return torch.cat([state[0], state[1]], 1)


def filled(rnn, x, lengths):
    steps, _ = rnn(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(steps, True, -1.0, total_length=x.size(1))[0]


def streamed(rnn, x, state):
    hidden, cells = state.transpose(0, 1).contiguous().chunk(2)
    steps, final = rnn(x, (hidden, cells))
    return steps, torch.cat(final).transpose(0, 1)


@pytest.mark.parametrize(
    ("function", "rnn", "layers"),
    [
        (tagged, nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True, dropout=0.1), "lstm"),
        (classified, nn.GRU(3, 5, bidirectional=True), "gru slice slice concat"),
        (filled, nn.GRU(3, 5), None),
    ],
)
def test_a_packed_sequence_imports_as_lengths(function, rnn, layers, tmp_path):
    source = Source(function, rnn).eval()
    inputs = {"x": TOKENS, "lengths": COUNT}
    network = archspec.import_model(source, tmp_path / "new.yaml", input=inputs)
    assert layers is None or keywords(network) == layers
    given = [torch.randn(4, 6, 3), LENGTHS]
    assert_close(outputs_of(built_from(tmp_path / "new.yaml"), given), outputs_of(source, given))


@pytest.mark.parametrize("through_onnx", [False, True])
def test_a_streaming_model_imports_with_its_state(through_onnx, tmp_path):
    module = source = Source(streamed, nn.LSTM(3, 5, 2, batch_first=True)).eval()
    given, inputs = [torch.randn(4, 6, 3), torch.randn(4, 4, 5)], {"x": TOKENS, "state": [4, 5]}
    if through_onnx:
        source, inputs = tmp_path / "model.onnx", None
        torch.onnx.export(module, tuple(x[:1] for x in given), source, dynamo=False)
    network = archspec.import_model(source, tmp_path / "new.yaml", input=inputs)
    assert network.params == sum(each.numel() for each in module.parameters())
    if not through_onnx:
        given[0] = torch.randn(4, 9, 3)
    assert_close(outputs_of(built_from(tmp_path / "new.yaml"), given), outputs_of(module, given))


def test_a_wrong_state_is_the_only_error():
    spec = """
inputs: {audio: [40, 10], state: [1, 64]}
layers:
  - lstm: {out: 64, state: state}
  - linear: 1
"""
    with pytest.raises(archspec.SpecError) as raised:
        archspec.load(spec)
    [error] = raised.value.diagnostics
    assert "`state` must be 2×64" in error.message
