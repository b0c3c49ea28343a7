"""Every report is made of random specs whose layers change the rank and the layout."""

import json

import pytest
from random_specs import random_reshaping_spec
from typer.testing import CliRunner

import archspec
from archspec.cli.app import make_app
from archspec.frontend.draft import Options, draft_of
from archspec.lsp.hints import shape_hints
from archspec.lsp.hover import hover_at
from archspec.lsp.workspace import DraftedFile

pytestmark = pytest.mark.slow


@pytest.fixture(params=range(40))
def path(request, tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_text(json.dumps(random_reshaping_spec(request.param), indent=1))
    return path


def run(*arguments, exit_code=0):
    done = CliRunner().invoke(
        make_app(arguments[0]), [*map(str, arguments)], catch_exceptions=False
    )
    assert done.exit_code == exit_code, done.output
    return done.stdout


def test_a_receptive_field_has_an_extent_for_each_spatial_axis(path):
    whole = list(archspec.load(path).graph.inputs[0].shape[1:])
    for layer in json.loads(run("check", path, "--json"))["layers"]:
        field = layer["receptive_field"]
        assert field is None or len(field) == len(layer["shape"]) - 1
        assert field in (None, whole) or layer["op"] != "einsum"


def test_tables_and_pictures_name_every_layer(path):
    texts = [run("check", path, "--format", kind) for kind in ("text", "csv", "markdown")]
    for suffix in ".dot", ".html":
        run("draw", path, "-o", path.with_suffix(suffix))
        texts.append(path.with_suffix(suffix).read_text())
    for layer in archspec.load(path).layers:
        assert all(layer.name in text for text in texts)


def test_sizes_and_diff_answer(path):
    assert run("sizes", path)
    assert json.loads(run("diff", path, path, "--json"))["same"]
    assert "MACs" in run("diff", path, "lenet5")


def test_the_editor_describes_every_layer(path):
    draft = draft_of(path, Options())
    file = DraftedFile(draft, draft.source)
    assert [*shape_hints(file)]
    for node in draft.graph.layers:
        assert "MACs" in hover_at(file, node.span.start + 2)
