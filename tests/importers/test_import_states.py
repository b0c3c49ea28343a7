"""Recurrent models as PyTorch has them: states with the batch second, and packed sequences."""

import os
import sys

import pytest
import torch
from import_cases import Net, built_from, keywords
from support import assert_close, cli, outputs_of
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import archspec
from archspec.importers.run import ImportRequest, run_import

pytestmark = pytest.mark.filterwarnings("ignore")

LENGTHS = torch.tensor([2, 6, 3, 5, 1])


def exported(module, inputs, folder, **options):
    torch.onnx.export(module.eval(), tuple(inputs), folder / "m.onnx", dynamo=False, **options)
    return folder / "m.onnx"


def imported(source, input, folder):
    """The built module, and the import's notes."""
    notes = run_import(source, folder / "new.yaml", ImportRequest(input)).notes
    return built_from(folder / "new.yaml"), " ".join(notes)


class Streaming(nn.Module):
    def __init__(self, layers, batch_first):
        super().__init__()
        self.rnn = nn.LSTM(4, 7, layers, batch_first=batch_first)

    def forward(self, x, h, c):
        return self.rnn(x, (h, c))


@pytest.mark.parametrize("route", ["module", "fixed batch", "free batch"])
@pytest.mark.parametrize(("layers", "batch_first"), [(2, True), (1, True), (3, False)])
def test_states_with_the_batch_second(layers, batch_first, route, tmp_path):
    def run_source(module, x, h, c):
        return module(x if batch_first else x.transpose(0, 1), h.transpose(0, 1), c.transpose(0, 1))

    module = source = Streaming(layers, batch_first)
    given = [torch.randn(5, 6, 4), torch.randn(5, layers, 7), torch.randn(5, layers, 7)]
    shapes = {name: [*x.shape[1:]] for name, x in zip("xhc", given, strict=True)}
    if route != "module":
        axes = {"x": {int(not batch_first): "n"}, "h": {1: "n"}, "c": {1: "n"}}
        inputs = run_source(lambda *turned: turned, *given)
        free = axes if route == "free batch" else None
        source = exported(module, inputs, tmp_path, input_names=[*shapes], dynamic_axes=free)
    model, notes = imported(source, shapes if route == "module" else None, tmp_path)
    y, (h, c) = run_source(module, *given)
    wanted = [y if batch_first else y.transpose(0, 1), h.transpose(0, 1), c.transpose(0, 1)]
    assert_close(outputs_of(model, given), [each.detach() for each in wanted])
    assert "takes `h` with the batch as axis 1" in notes
    assert ("takes `x`" in notes) != batch_first


def test_a_learned_first_state_of_a_file(tmp_path):
    def forward(m, x):
        return m.rnn(x, m.start.expand(-1, len(x), -1).contiguous())[0]

    module = Net(forward, rnn=nn.GRU(4, 7, 2, batch_first=True), start=torch.randn(2, 1, 7))
    x = torch.randn(5, 6, 4)
    model, _ = imported(exported(module, [x[:3]], tmp_path), None, tmp_path)
    assert_close(outputs_of(model, [x]), outputs_of(module, [x]))


class Packed(nn.Module):
    def __init__(self, total_length=6):
        super().__init__()
        self.rnn = nn.LSTM(4, 7, 2, batch_first=True, bidirectional=True)
        self.total_length = total_length

    def forward(self, x, lengths):
        steps, (h, _) = self.rnn(pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        return pad_packed_sequence(steps, True, total_length=self.total_length)[0].mean(1), h[-1]


class LeftSorted(Packed):
    def forward(self, x, lengths):
        lengths, order = lengths.sort(descending=True)
        return self.rnn(pack_padded_sequence(x[order], lengths, True))[1][0][-1]


def test_the_sort_of_a_packed_sequence_in_a_file_is_left_out(tmp_path):
    module, given = Packed(), [torch.randn(5, 6, 4), LENGTHS]
    model, _ = imported(exported(module, given, tmp_path), None, tmp_path)
    assert_close(outputs_of(model, given), outputs_of(module, given))


def test_a_sort_that_is_never_undone_is_refused(tmp_path):
    path = exported(LeftSorted(), [torch.randn(5, 6, 4), LENGTHS], tmp_path)
    with pytest.raises(archspec.ArchspecError, match="depends on the rest of the batch"):
        imported(path, None, tmp_path)


@pytest.mark.parametrize("total_length", [None, 6])
def test_a_result_that_is_cut_to_the_longest_sample_has_a_note(total_length, tmp_path):
    _, notes = imported(Packed(total_length), {"x": [6, 4], "lengths": []}, tmp_path)
    assert ("longest sample" in notes) == (total_length is None)


def test_a_tied_head_of_a_file_stays_tied(tmp_path):
    module = nn.Sequential(nn.Embedding(30, 8), nn.Tanh(), nn.Linear(8, 30, bias=False))
    module[2].weight = module[0].weight
    network = archspec.load(exported(module, [torch.randint(30, (2, 5))], tmp_path))
    assert (network.params, keywords(network)) == (240, "embedding tanh linear")


def test_lengths_are_given_on_the_command_line(tmp_path):
    inputs = "--input", "x={shape: [6, 4]}", "--input"
    command = "import", f"{Packed.__module__}:Packed", "-o", tmp_path / "new.yaml", *inputs
    path = os.pathsep.join(sys.path)
    assert "--input 'lengths=[]'" in cli(*command, "lengths=1", PYTHONPATH=path).stderr
    assert "verified" in cli(*command, "lengths=[]", PYTHONPATH=path).stdout


def test_a_forgotten_batch_first_is_named(tmp_path):
    module = Net(lambda m, x: m.rnn(x)[0][:, -1], rnn=nn.LSTM(4, 7))
    with pytest.raises(archspec.ArchspecError, match="batch_first=True"):
        imported(module, [6, 4], tmp_path)


class WithIntegers(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.table, self.function = nn.Embedding(9, 3), function

    def forward(self, x, n):
        return self.function(self.table(x).sum(1), n[:, None])


INTEGERS = {"x": {"length": 6, "dtype": "int"}, "n": {"dtype": "int"}}


def test_a_sum_that_is_divided_by_a_count_imports(tmp_path):
    module, given = WithIntegers(torch.div), [torch.randint(9, (5, 6)), LENGTHS]
    model, notes = imported(module, INTEGERS, tmp_path)
    assert_close(outputs_of(model, given), outputs_of(module, given))
    assert not notes


@pytest.mark.parametrize(
    "function", [lambda y, n: y * (n & 1), lambda y, n: y * n.to(torch.uint8)], ids=["and", "byte"]
)
def test_integers_that_are_right_only_as_a_mask_have_a_note(function, tmp_path):
    assert "`n` must hold only 0 and 1" in imported(WithIntegers(function), INTEGERS, tmp_path)[1]
