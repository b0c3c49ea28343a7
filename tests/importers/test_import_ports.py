"""Inputs and outputs that aren't a batch of floats: scalars, bytes, and time before the batch."""

import pytest
import torch
from import_cases import Net, built_from
from support import assert_close, outputs_of, run_onnx
from torch import nn
from torch.nn import functional as F

import archspec
from archspec.importers.run import ImportRequest, run_import
from archspec.importers.torch.aten.table import PYTHON_RULES


@pytest.fixture
def imported(tmp_path):
    """A source's import as a module, with its `notes`."""

    def run(source, input=None):
        path = tmp_path / "new.yaml"
        notes = run_import(source, path, ImportRequest(input), force=True).notes
        model = built_from(path)
        model.notes = " ".join(notes)
        return model

    return run


@pytest.fixture
def exported(tmp_path):
    def export(module, *inputs, **options):
        path = tmp_path / "model.onnx"
        torch.onnx.export(module.eval(), inputs, path, dynamo=False, **options)
        return path

    return export


def assert_gives(model, x, *wanted):
    assert_close(outputs_of(model, [x]), [each.detach() for each in wanted])


def reader():
    def forward(m, x):
        steps = m.rnn(m.conv(x).squeeze(2).permute(2, 0, 1))[0]
        length, batch, width = steps.shape
        return m.fc(steps.view(length * batch, width)).view(length, batch, -1).log_softmax(2)

    return Net(forward, conv=nn.Conv2d(1, 4, (8, 3)), rnn=nn.LSTM(4, 5), fc=nn.Linear(5, 7))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batch_of_file", [None, 1, 2])
def test_a_time_first_output_gets_the_batch_first(batch_of_file, imported, exported):
    module, x = reader(), torch.randn(5, 1, 8, 12)
    source = exported(module, x[:batch_of_file]) if batch_of_file else module
    model = imported(source, [1, 8, 12])
    assert_gives(model, x, module(x).transpose(0, 1))
    assert "`output` has the batch as axis 1" in model.notes


class Unmarked(nn.Module):
    def forward(self, x, rate):
        return x[:, ::2] / rate if rate > 8000 else x / rate


class Annotated(nn.Module):
    def forward(self, x, rate: int):
        return x / rate


class OfTensor(nn.Module):
    def forward(self, x, rate):
        return x / rate.float().sqrt()


@pytest.mark.parametrize("source", [Unmarked(), Annotated(), OfTensor()])
@pytest.mark.parametrize("rate", [16000, "8000"])
def test_a_scalar_argument_is_fixed_at_its_value(source, rate, imported):
    model, x = imported(source, {"x": 12, "rate": rate}), torch.randn(5, 12)
    assert_gives(model, x, source(x, torch.tensor(int(rate))))
    assert f"`rate` is fixed at {rate}" in model.notes


@pytest.mark.parametrize("source", [Unmarked(), Annotated()])
def test_a_missing_scalar_is_asked_for(source, imported):
    with pytest.raises(archspec.ArchspecError, match="--input x=SHAPE --input rate=16000"):
        imported(source, [12])


@pytest.mark.filterwarnings("ignore")
def test_a_scalar_input_of_a_file(imported, exported):
    x, rate = torch.randn(5, 12), torch.tensor(8000)
    path = exported(OfTensor(), x, rate, input_names=["x", "sr"])
    with pytest.raises(archspec.ArchspecError, match="--input sr=16000"):
        imported(path)
    with pytest.raises(archspec.ArchspecError, match=r"holds int64, not 0\.5"):
        imported(path, {"sr": 0.5})
    assert_gives(imported(path, {"sr": "8000"}), x, OfTensor()(x, rate))


@pytest.mark.parametrize("count", [len, lambda x: x.__len__(), lambda x: x.size(0)])
def test_learned_queries_are_expanded_to_the_batch(count, imported):
    def forward(m, x):
        tokens = x.flatten(2).transpose(1, 2)
        return m.attend(m.queries.expand(count(x), -1, -1), tokens, tokens)[0]

    attend = nn.MultiheadAttention(8, 2, batch_first=True)
    source, x = Net(forward, queries=torch.randn(1, 3, 8), attend=attend), torch.randn(5, 8, 4, 4)
    assert_gives(imported(source, [8, 4, 4]), x, source.eval()(x))


def test_integers_are_checked_beyond_zero_and_one(imported, monkeypatch):
    monkeypatch.setitem(PYTHON_RULES, "clamp", lambda x, *_: x)
    with pytest.raises(archspec.ArchspecError, match="differs from its source"):
        imported(Net(lambda _, x: x.float().clamp(0, 100)), {"length": 32, "dtype": "int"})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_file", [False, True])
def test_a_classifier_of_bytes(is_file, imported, exported):
    """Zeros and ones share a row here, which would leave the norm nothing but rounding."""

    def forward(m, x):
        features = m.embed((x[..., None] == torch.arange(256)).float()).transpose(1, 2)
        return m.fc(F.instance_norm(features, eps=1e-12).relu().mean(2))

    module = Net(forward, embed=nn.Linear(256, 8), fc=nn.Linear(8, 3))
    module.embed.weight.data[:, 1] = module.embed.weight.data[:, 0]
    x = torch.randint(256, (5, 48))
    source = exported(module, x) if is_file else module
    assert_gives(
        imported(source, None if is_file else {"length": 48, "dtype": "int"}), x, module(x)
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_file", [False, True])
def test_a_waveform_may_have_any_length(is_file, imported, exported, tmp_path):
    def forward(m, x):
        x = x - x.mean(1, keepdim=True)
        return m.fc(m.conv(x[:, None]).transpose(1, 2).relu())

    module, x = Net(forward, conv=nn.Conv1d(1, 4, 10, 5), fc=nn.Linear(4, 3)), torch.randn(5, 173)
    free = {"input_names": ["x"], "dynamic_axes": {"x": [0, 1]}}
    model = imported(exported(module, x, **free) if is_file else module, [100])
    assert_gives(model, x, module(x))
    path = archspec.export_onnx(model, tmp_path / "again.onnx", dynamic=True)
    assert_close(run_onnx(path, [x]), outputs_of(module, [x]))
