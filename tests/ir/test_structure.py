"""Layer groups, likeness, and the parameters inferred from constants that differ."""

import pytest
from support import load_text

from archspec.backends.pytorch.codegen.arguments import Arguments
from archspec.backends.pytorch.codegen.text import flat
from archspec.ir.graph import scope_tree
from archspec.ir.structure.columns import ABSENT, choice, common
from archspec.ir.structure.groups import layer_groups
from archspec.ir.structure.likeness import Operation, correspondence, signature, switched_off


def groups_in(layers, outputs="[prev]"):
    graph = load_text(f"{{input: [4, 8, 8], outputs: {outputs}, layers: [{layers}]}}").graph
    groups = layer_groups(scope_tree(graph.root, graph.layers), graph, lambda *_: True)
    return [" ".join(node.op.keyword for node in group) for group in groups]


def test_a_group_is_a_layer_then_a_norm_then_an_activation():
    layers = "conv: {out: 4, kernel: 1}, batchnorm, relu, tanh, batchnorm, relu"
    assert groups_in(layers) == ["conv batchnorm relu", "tanh", "batchnorm relu"]


def test_a_value_that_is_read_elsewhere_ends_its_group():
    layers = "conv: {name: a, out: 4, kernel: 1}, relu"
    assert groups_in(layers, "[prev, a]") == ["conv", "relu"]
    assert groups_in(f"{layers}, add: [a, prev]") == ["conv", "relu", "add"]


def steps(*lines):
    """Each line is `result kind operands`, with a letter for each value."""
    return [Operation(kind, tuple(reads), (gives,)) for gives, kind, reads in map(str.split, lines)]


def test_a_signature_sees_wiring_but_not_names():
    block = signature(steps("b conv a", "c sub ba"))
    assert block == signature(steps("q conv p", "r sub qp"))
    assert block != signature(steps("b conv a", "c sub ab"))
    assert block != signature(steps("b conv a", "c sub bx"))


def test_a_copy_may_take_one_value_twice_but_not_the_reverse():
    two, one = steps("c add ab"), steps("y add xx")
    assert correspondence(two, one) == {"a": "x", "b": "x", "c": "y"}
    assert correspondence(one, two) is None


def test_a_step_that_is_off_passes_its_input_on():
    whole = signature(steps("b conv a", "c norm b", "d add ca"), "a", "d")
    part = signature(steps("b conv a", "d add ba"), "a", "d")
    assert switched_off(whole, "norm".__eq__) == part


def test_a_common_value_has_one_type_and_suits_every_choice():
    assert common([choice([1, "same"]), ABSENT, choice([2, "same"])]) == "same"
    assert common([1, True]) is common([1, 1.0]) is ABSENT


@pytest.mark.parametrize(
    ("first", "second", "written"),
    [
        (("width", [8, 16]), ("out_channels", [32, 64]), "width * 4"),
        (("width", [16, 32]), ("hidden", [24, 48]), "width * 3 // 2"),
        (("kernel_size", [3, 5]), ("padding", [1, 2]), "kernel_size // 2"),
        (("stride", [1, 2]), ("conv2_stride", [2, 1]), "conv2_stride"),
        (("stride", [1, 2]), ("conv2_stride", [1, 2]), "stride"),
        (("stride", [1, 2]), ("depth", [1, 2]), "depth"),
        (("stride", [1, 2]), ("out_channels", [64, 128]), "out_channels"),
        (("has_conv1", [False, True]), ("has_drop_path", [False, True]), "has_drop_path"),
    ],
)
def test_only_related_constants_share_a_parameter(first, second, written):
    arguments = Arguments({}, ())
    arguments.fill(first[1], [first[0]])
    assert arguments.fill(second[1], [second[0]]) == written


@pytest.mark.parametrize(
    ("hint", "rows", "written"),
    [
        ("stride", [[2, 1, 1], [1, 1]], "stride if i == 0 else 1"),
        ("has_add", [[False, True], [False]], "i > 0"),
        ("in_channels", [[64, 96, 128], [80, 112]], "in_channels + 32 * i"),
        ("p", [[0, 0.0125], [0.025, 0.037500000000000006, 0.05]], "(offset + i) / 80"),
        ("eps", [[0.1, 0.2, 0.3]], "(0.1, 0.2, 0.3)[i]"),
        ("shift", [[0, 3], [0, 3, 0, 3]], "0 if i % 2 == 0 else 3"),
        ("causal", [[False, True, False]], "i % 2 == 1"),
        ("width", [[8, 16, 32], [3, 6]], "width * 2 ** i"),
        ("dilation", [[1, 2, 4], [1, 3]], "dilation_list[i]"),
    ],
)
def test_formulas_in_the_index_give_the_values(hint, rows, written):
    arguments = Arguments({}, ())
    assert flat(arguments.fill_by_index(rows, [hint])) == written
    for call, row in enumerate(rows):
        names = {name: column[call] for name, column in arguments.ordered().items()}
        assert [eval(written, names | {"i": i}) for i in range(len(row))] == pytest.approx(row)
