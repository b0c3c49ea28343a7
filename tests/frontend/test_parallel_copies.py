"""`copies` on `parallel`: alike branches, as MobileOne trains them."""

import pytest
from support import assert_close, errors_in, load_text, outputs_of, random_inputs, responsive

import archspec

MOBILEONE = """
params: {k: 3}
input: [4, 8, 8]
defaults: {conv: {out: 4, padding: same, groups: depthwise, norm: batchnorm}}
blocks:
  unit:
    layers:
      - parallel: {merge: add, BRANCHES}
      - relu
layers: [unit]
"""
COPIED = "copies: [$k, 1, 1], branches: [[conv: {kernel: 3}], [conv: {kernel: 1}], [batchnorm]]"


def spec(branches):
    return MOBILEONE.replace("BRANCHES", branches)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_copies_are_the_branches_written_out(count):
    copied = load_text(spec(COPIED).replace("k: 3", f"k: {count}"))
    listed = load_text(
        spec(f"branches: [{'[conv: {kernel: 3}], ' * count}[conv: {{kernel: 1}}], [batchnorm]]")
    )
    ours, theirs = (
        [(node.path, node.op, [x.path for x in node.inputs]) for node in each.graph.layers]
        for each in (copied, listed)
    )
    assert ours == theirs


def test_copies_fuse_into_one_conv(tmp_path):
    network = load_text(spec(COPIED))
    model, inputs = responsive(network), random_inputs(network)
    fused = archspec.convert(network, tmp_path / "fused.yaml", to="fused", weights=model)
    assert [layer.op for layer in fused.layers] == ["conv", "relu"]
    assert_close(outputs_of(archspec.build(fused).eval(), inputs), outputs_of(model, inputs))


def test_each_copy_of_named_layers_is_a_group():
    network = load_text(
        spec("copies: 2, branches: [[conv: {name: dw, kernel: 3}, add: [dw, input]]]")
    )
    assert [key for key in network.graph.weights if key.endswith("dw.weight")] == [
        "unit1.group1.dw.weight",
        "unit1.group2.dw.weight",
    ]


@pytest.mark.parametrize(
    ("copies", "message"),
    [("[2, 1, 1]", "a number for each of 2 branches"), ("-1", "from 0"), ("1e9", "to 1000")],
)
def test_bad_counts_are_errors(copies, message):
    (error,) = errors_in(spec(f"copies: {copies}, branches: [[relu], [tanh]]"))
    assert message in error.message
