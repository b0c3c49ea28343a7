import csv
import io

import pytest
from markdown_it import MarkdownIt

import archspec
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Output
from archspec.ops.registry import BUILT_IN
from archspec.reports.table import csv_table, markdown_table, table


def records(graph, depth=1):
    return list(csv.DictReader(io.StringIO(csv_table(graph, depth))))


def named(name):
    """A network in which everything has this name, as only a program can build one."""
    builder = GraphBuilder()
    node = builder.add(BUILT_IN["relu"](), [builder.input("x", (4,))], name)
    return builder.finish(name, [Output("output", node)])


@pytest.mark.parametrize("depth", [1, 2, 9])
@pytest.mark.parametrize(("name", "params"), [("googlenet", {"aux": True}), ("siamese", {})])
def test_the_rows_add_up_to_the_totals(name, params, depth):
    network = archspec.load(name, params=params)
    rows = records(network.graph, depth)
    assert sum(int(row["params"]) for row in rows) == network.params
    assert sum(int(row["macs"]) for row in rows) == network.macs


def test_what_only_training_runs_is_marked_and_counted_apart():
    text = table(archspec.load("googlenet", params={"aux": True}).graph)
    head = 4 * 4 * 128 * (512 + 528) + 2 * (2048 * 1024 + 1024 * 1000)
    assert "aux_head (training)" in " ".join(text.split())
    assert text.endswith(f"{head:,} MACs more in training")


def test_csv_has_exact_numbers_and_full_names():
    rows = {row["layer"]: row for row in records(archspec.load("resnet18").graph, 3)}
    assert rows["layer2.0.conv1"] == {
        "layer": "layer2.0.conv1",
        "type": "conv 3×3 s2 p1",
        "output": "128×28×28",
        "params": str(64 * 128 * 9),
        "macs": str(64 * 128 * 9 * 28 * 28),
        "field": "51",
        "memory": str(4 * 128 * 28 * 28),
    }


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@SUM(A1)", "\t=1"])
def test_no_csv_cell_is_a_formula(name):
    assert records(named(name))[1]["layer"] == "'" + name.replace("\t", " ")


@pytest.mark.parametrize("name", ["a|b", "_a_ b__c conv1_act", "<img src=x> &amp;", r"[a](b) \*`#"])
def test_markdown_shows_text_as_it_is(name):
    tokens = MarkdownIt().enable("table").parse(markdown_table(named(name)))
    runs = [token.children for token in tokens if token.children]
    assert {part.type for run in runs for part in run} == {"text"}
    assert [run[0].content for run in runs].count(name) == 2
    assert sum(token.type == "td_open" for token in tokens) == 2 * 7
