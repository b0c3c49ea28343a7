"""Part of the operator contract: what archspec writes, it reads back as the same layers."""

import pytest
from operator_cases import ROWS, spec_for
from support import assert_close, lively, load_text, outputs_of, random_inputs

import archspec
from archspec.importers.graphs import runnable
from archspec.importers.onnx.source import OnnxSource
from archspec.importers.torch.source import TorchSource

LAST_RANKS = [row for row in ROWS if row.values[2] == row.values[1].ranks[-1]]


def meanings(graph):
    """Those of the layers that do something in eval mode."""
    layers = [node for node in graph.layers if not (node.op.is_identity or node.op.training_only)]
    return [node.op.eval_meaning(node.input_shape) for node in layers]


def assert_same_network(imported, network, model):
    assert meanings(imported.graph) == meanings(network.graph)
    inputs = random_inputs(network)
    assert_close(outputs_of(runnable(imported), inputs), outputs_of(model, inputs))


@pytest.mark.parametrize(("keyword", "case", "rank"), LAST_RANKS)
def test_an_operator_comes_back_from_its_source(keyword, case, rank):
    network = load_text(spec_for(keyword, case, rank))
    model, types = lively(network), {node.name: node.type for node in network.graph.inputs}
    assert_same_network(TorchSource(model, types, "again").capture(), network, model)


@pytest.mark.parametrize(("keyword", "case", "rank"), LAST_RANKS)
def test_an_operator_comes_back_from_its_onnx_file(keyword, case, rank, tmp_path):
    network = load_text(spec_for(keyword, case, rank))
    model = lively(network)
    path = archspec.export_onnx(network, tmp_path / "model.onnx", weights=model)
    assert_same_network(OnnxSource(path, None, "again").capture(), network, model)
