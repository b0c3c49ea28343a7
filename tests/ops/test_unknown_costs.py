"""A registered module's MACs are right, or are said to be unknown wherever MACs are shown."""

import pytest
import torch
import torch.nn.functional as F
from support import load_text
from torch import nn
from typer.testing import CliRunner

import archspec
from archspec.analysis.diff import Difference
from archspec.cli.app import make_app
from archspec.ops import registry
from archspec.reports.diff import diff_json
from archspec.reports.subject import Subject
from archspec.reports.table import csv_table, markdown_table, table

SPEC = "{input: [4, 6], layers: [own: {name: odd}, linear: 2]}"


@torch.library.custom_op("tests::mixed", mutates_args=())
def mixed(x: torch.Tensor) -> torch.Tensor:
    return x @ torch.ones(6, 6)


mixed.register_fake(torch.empty_like)


def network_with(function, monkeypatch, spec=SPEC):
    class Own(nn.Module):
        def forward(self, x):
            return function(x)

    monkeypatch.setattr(registry, "_registered", {})
    archspec.register_module("own", Own)
    return load_text(spec)


def attention_on_real_values(x):
    heads = x[:, None] + x.sum().item()
    return F.scaled_dot_product_attention(heads, heads, heads)


@pytest.mark.parametrize(
    ("function", "macs"),
    [
        (lambda x: F.interpolate(x.relu(), scale_factor=2, mode="linear").norm(dim=1), 0),
        (lambda x: x @ torch.ones(6), 4 * 6),
        (lambda x: torch.stack([each.flatten().dot(torch.ones(24)) for each in x]), 24),
        (lambda x: x.clone().baddbmm_(x, torch.ones(len(x), 6, 6)), 4 * 6 * 6),
        (attention_on_real_values, 2 * 4 * 4 * 6),
    ],
)
def test_products_are_counted(function, macs, monkeypatch):
    assert network_with(function, monkeypatch, "{input: [4, 6], layers: [own]}").macs == macs


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (mixed, "tests.mixed"),
        (lambda x: mixed(x @ torch.ones(6, 6)), "tests.mixed"),
        (lambda x: F.bilinear(x, x, torch.ones(3, 6, 6)), "bilinear"),
        (lambda x: torch.fft.rfft(x).real, "fft_rfft"),
        (lambda x: torch.from_numpy(x.numpy() @ x.numpy().swapaxes(1, 2)), "numpy"),
    ],
)
def test_what_has_no_formula_is_unknown(function, name, monkeypatch):
    network = network_with(function, monkeypatch)
    assert network.macs is network.to_json()["macs"] is network.layers[0].macs is None
    assert f"the MACs of `{name}` in `odd` aren't known" in table(network.graph)


def test_each_report_says_so(monkeypatch):
    network = network_with(mixed, monkeypatch)
    graph = network.graph
    for text in table(graph), markdown_table(graph), Subject(graph).totals:
        assert "≥48 MACs" in text
    assert "odd,own,4×6,0,unknown," in csv_table(graph)
    assert "unknown MACs" in repr(network)
    assert diff_json(Difference(graph, graph))["macs"] == {"a": None, "b": None, "change": None}


def test_it_meets_no_budget_of_macs(monkeypatch, tmp_path):
    network_with(mixed, monkeypatch)
    (path := tmp_path / "spec.yaml").write_text(SPEC)
    assert (
        CliRunner().invoke(make_app("check"), ["check", str(path), "--max-params", "1G"]).exit_code
        == 0
    )
    done = CliRunner().invoke(make_app("check"), ["check", str(path), "--max-macs", "1G"])
    assert done.exit_code == 1
    assert "may be over the budget" in done.output
