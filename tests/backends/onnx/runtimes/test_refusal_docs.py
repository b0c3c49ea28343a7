"""docs/runtimes.md says just what `refusals.json` lists."""

import re
from collections import defaultdict

import pytest
from random_specs import RandomSpec
from refusals import pinned
from support import ROOT

import archspec

pytestmark = pytest.mark.parametrize("release", pinned())


def documented(table, release):
    """A release's column in the table whose first heading is `table`, without its empty cells."""
    cells, headings = {}, [""]
    for line in (ROOT / "docs/runtimes.md").read_text("utf-8").splitlines():
        row = [cell.strip() for cell in line.removeprefix("|").split("|")]
        if not line.startswith("|"):
            headings = [""]
        elif row[0] == table:
            headings = row
        elif headings[0] == table and (cell := row[headings.index(release)]):
            cells |= dict.fromkeys(re.findall(r"`(\w+)`", row[0]), cell)
    return cells


def refused(kind, release):
    """The keys of one kind of case, without that word."""
    keys = (key.partition(" ") for key in pinned()[release])
    return {rest for first, _, rest in keys if first == kind}


def test_the_table_of_layers(release):
    ranks = defaultdict(set)
    for key in refused("layer", release):
        ranks[key.partition("(")[0]].add(key.split()[-1])
    assert documented("layer", release) == {k: ", ".join(sorted(v)) for k, v in ranks.items()}


def test_the_table_of_layers_with_free_sizes(release):
    further = refused("dynamic", release) - refused("layer", release)
    keywords = {key.partition("(")[0] for key in further}
    assert documented("with `--dynamic`", release) == dict.fromkeys(keywords, "refused")


def test_the_table_of_networks(release):
    assert documented("network", release) == dict.fromkeys(refused("network", release), "refused")


def test_no_form_that_is_avoided_is_refused(release):
    assert not refused("form", release)


def test_a_random_network_is_refused_only_for_a_layer_in_the_table(release):
    table = documented("layer", release)
    for seed in refused("random", release):
        graph = archspec.load(RandomSpec(int(seed)).spec).graph
        rank = f"{len(graph.inputs[0].shape) - 1}-D"
        assert any(rank in table.get(node.op.keyword, "") for node in graph.layers), seed
