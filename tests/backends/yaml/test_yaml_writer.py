"""Graphs written as specs: the same function, the same keys where possible, and easy to read."""

import subprocess
import sys
import textwrap

import pytest
import yaml
from random_graphs import RandomSpec, as_imported
from support import assert_close, load_text, random_inputs, responsive

import archspec
from archspec.backends.yaml import writer
from archspec.backends.yaml.emit.lines import WIDTH
from archspec.backends.yaml.names import Naming
from archspec.backends.yaml.round_trip import RoundTripError, matched_keys
from archspec.backends.yaml.writer import write_spec
from archspec.frontend.parse.library import bundled_names
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Graph, Output, Scope
from archspec.ir.preprocess import Processing
from archspec.network import Network
from archspec.ops.activation import Relu
from archspec.ops.conv import Conv
from archspec.ops.merge import Concat
from archspec.verify.compare import outputs_of


def rewritten(text, *, scopes=False):
    """What the writer makes of a spec's graph when it comes as from an importer."""
    return write_spec(as_imported(load_text(text).graph, scopes=scopes)).text


def assert_has(text, *lines):
    assert not set(lines) - {line.strip() for line in text.splitlines()}, text


def assert_same_function(network, written):
    """With the weights carried over by `keys`, in PyTorch."""
    model, inputs = responsive(network), random_inputs(network)
    tensors = model.state_dict()
    carried = {written.keys[key]: tensors[key] for key in written.keys}
    copy = archspec.build(Network(written.graph), weights=carried).eval()
    assert_close(outputs_of(copy, inputs), outputs_of(model, inputs))


def keeps_keys(graph, written):
    """By the text itself, loaded anew: `written.keys` is only the writer's claim."""
    loaded = load_text(written.text).graph
    is_claimed = written.keys == {key: key for key in graph.weights}
    return is_claimed and loaded.weights == graph.weights


# Round trips


@pytest.mark.slow
@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_spec_keeps_its_keys(name):
    graph = archspec.load(name).graph
    written = write_spec(graph)
    again = load_text(written.text)
    assert {written.keys[key]: w for key, w in graph.weights.items()} == again.graph.weights
    # There the calls of one `each` differ in their wiring, which only the spec's own `if`s can say.
    assert keeps_keys(graph, written) or name == "hrnet_w18"
    assert (again.name, again.macs, again.outputs) == (name, graph.macs, Network(graph).outputs)
    assert not [each.message for each in again.diagnostics if each.severity != "note"]
    assert write_spec(again.graph).text == written.text


@pytest.mark.slow
@pytest.mark.parametrize("scopes", [True, False])
@pytest.mark.parametrize("name", bundled_names())
def test_an_imported_network_is_short(name, scopes):
    graph = as_imported(archspec.load(name).graph, scopes=scopes)
    written = write_spec(graph)
    lines = written.text.splitlines()
    assert {written.keys[key]: w for key, w in graph.weights.items()} == written.graph.weights
    assert written.graph.macs == graph.macs
    assert len(lines) <= {"inception_v3": 100, "hrnet_w18": 210}.get(name, 70)
    assert max(map(len, lines)) <= WIDTH


def random_network(seed):
    return archspec.load(RandomSpec(seed).data)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(120, 220))
def test_random_graphs_can_be_written(seed):
    graph = random_network(seed).graph
    assert keeps_keys(graph, write_spec(graph))
    for scopes in True, False:
        imported = as_imported(graph, scopes=scopes, seed=seed)
        assert len(set(write_spec(imported).keys.values())) == len(graph.weights)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20, 40))
def test_random_graphs_give_the_same_values(seed):
    network = random_network(seed)
    for scopes in True, False:
        imported = as_imported(network.graph, scopes=scopes, seed=seed)
        written = write_spec(imported)
        pairs = zip(network.graph.weights, imported.weights, strict=True)
        keys = {original: written.keys[key] for original, key in pairs}
        assert_same_function(network, written._replace(keys=keys))


WIRED = {
    "a backbone's members": """
        use: [resnet18]
        input: [3, 64, 64]
        outputs: [backbone.layer2, backbone.layer4]
        layers: [resnet18: {name: backbone, until: layer4}]
    """,
    "every repetition": """
        input: [2, 16]
        outputs: [x.0, x.2, joined]
        layers:
          - conv: {name: x, out: 2 + $i, kernel: 3, padding: causal, repeat: 3, norm: batchnorm}
          - concat: {name: joined, from: x.*}
    """,
    "repetitions that share": """
        input: [2, 4, 6, 6]
        layers:
          - conv: {name: a, out: 2, kernel: [1, 3, 3], padding: same, repeat: 2}
          - conv: {name: b, out: 2, kernel: [1, 3, 3], padding: same, repeat: 2, share: a}
          - conv: {out: 2, kernel: [1, 3, 3], padding: same, repeat: 3, share: a.1}
    """,
    "a block with several inputs and outputs": """
        inputs: {image: [3, 8, 8], mask: [3, 4, 4]}
        outputs: [again.low, again.high, mask]
        blocks:
          pair:
            params: {start: {normal: 0.1}}
            inputs: [x, small]
            outputs: [low, high]
            layers:
              - crop: {name: low, like: small}
              - conv: {name: high, from: x, out: 3, kernel: 1, init: $start}
        layers:
          - pair: {name: once, from: [image, mask]}
          - pair: {name: again, from: [prev, once.low], start: kaiming}
    """,
}


@pytest.mark.parametrize("case", WIRED)
def test_wiring_keeps_its_names(case):
    network = load_text(WIRED[case])
    written = write_spec(network.graph)
    assert keeps_keys(network.graph, written)
    assert list(Network(written.graph).outputs) == list(network.outputs)
    assert_same_function(network, written)


def test_each_naming_mode_gives_what_the_others_cannot():
    def results(graph):
        """For each mode, whether it keeps the keys, and its lines."""
        specs = {mode: writer._Candidate(graph, mode, Processing()) for mode in Naming}
        keeping = {mode for mode, spec in specs.items() if keeps_keys(graph, spec.checked())}
        return keeping, {mode: spec.lines for mode, spec in specs.items()}

    assert results(archspec.load("tcn").graph)[0] == {Naming.EXACT}
    regnet = archspec.load("regnet_y_400mf").graph
    assert results(as_imported(regnet, scopes=True))[0] == {Naming.KEPT}
    _, lines = results(as_imported(regnet, scopes=False))
    assert 4 * lines[Naming.FREE] < min(lines[Naming.EXACT], lines[Naming.KEPT])


# What a person would write


def test_resnet50_without_any_scopes():
    text = write_spec(as_imported(archspec.load("resnet50").graph, scopes=False)).text
    assert text == textwrap.dedent("""\
        name: resnet50
        params: {classes: 1000}
        input: [3, 224, 224]

        blocks:
          res_block:
            params: {width: required, stride: 1}
            layers:
              - residual:
                  body:
                    - conv: {out: $width, kernel: 1, norm: batchnorm, act: relu}
                    - conv: {out: $width, kernel: 3, stride: $stride, padding: 1, norm: batchnorm, act: relu}
                    - conv: {out: $width * 4, kernel: 1, norm: batchnorm}
                  shortcut: project
                  act: relu

        layers:
          - conv: {out: 64, kernel: 7, stride: 2, padding: 3, norm: batchnorm, act: relu}
          - maxpool: {kernel: 3, stride: 2, padding: 1}
          - res_block: {width: 64, repeat: 3}
          - res_block: {width: 128, repeat: 4, stride: 2 if $i == 0 else 1}
          - res_block: {width: 256, repeat: 6, stride: 2 if $i == 0 else 1}
          - res_block: {width: 512, repeat: 3, stride: 2 if $i == 0 else 1}
          - global_avgpool
          - linear: $classes
    """)  # noqa: E501


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "resnext50_32x4d", "seresnet50"])
def test_an_imported_resnet_keeps_its_keys(name):
    graph = as_imported(archspec.load(name).graph, scopes=True)
    written = write_spec(graph)
    assert keeps_keys(graph, written)
    assert "layer2.0.downsample.1.running_var" in written.graph.weights


def test_inverted_residuals_are_one_block_with_a_schedule():
    graph = as_imported(archspec.load("efficientnet_b0").graph, scopes=True)
    text = write_spec(graph).text
    assert text.count("residual:") == 1
    for part in "if: $expand > 1", "groups: depthwise", "shortcut: if_same", "hidden: $cin // 4":
        assert part in text
    assert "$i) / 80" in text


def test_concats_of_all_earlier_values_become_a_chain():
    builder = GraphBuilder()
    joined = builder.input("input", (4, 8, 8))
    values = [joined]
    for number in range(5):
        scope = Scope(f"layer{number}", builder.root, "block", "DenseLayer")
        if number:
            joined = builder.add(Concat(), values, "concat", scope)
        act = builder.add(Relu(), [joined], "relu", scope)
        values.append(builder.add(Conv(out=2, kernel=1), [act], "conv", scope))
    graph = builder.finish("dense", [Output("output", builder.add(Concat(), values, "concat"))])
    written = write_spec(graph)
    assert written.text.count("conv:") == written.text.count("parallel:") == 1
    assert_same_function(Network(graph), written)


def test_an_optional_last_layer_passes_on_the_right_value():
    gated = "[conv: {out: 4, kernel: 1}, batchnorm, sigmoid, tanh, mul: [input, prev]]"
    plain = "[conv: {out: 4, kernel: 1}, batchnorm, sigmoid, tanh]"
    layers = f"[residual: {gated}, residual: {plain}]"
    network = load_text(f"{{input: [4, 8, 8], layers: {layers}}}")
    imported = as_imported(network.graph, scopes=False)
    assert_same_function(Network(imported), write_spec(imported))


def test_three_branches_are_one_sum():
    network = load_text("""
        input: [4, 8, 8]
        layers:
          - conv: {name: wide, out: 4, kernel: 3, padding: 1}
          - conv: {name: narrow, from: input, out: 4, kernel: 1}
          - add: [wide, narrow]
          - add: [input, prev]
    """)
    written = write_spec(as_imported(network.graph, scopes=False))
    assert_has(written.text, "merge: add", "- [identity]")
    assert [node.op.keyword for node in written.graph.layers].count("add") == 1


def test_an_import_takes_the_odd_sizes_that_its_source_takes():
    text = rewritten(
        "{input: [3, 8, 8], layers: [maxpool: 2, conv: {out: 4, kernel: 2, stride: 2}]}"
    )
    assert load_text(text, input=[3, 23, 14]).outputs["output"] == [4, 5, 3]
    assert "round" not in rewritten(
        "{input: [3, 8, 8], layers: [maxpool: {kernel: 3, stride: 2, padding: 1}]}"
    )


def test_floor_is_written_once():
    text = rewritten("""
        input: [3, 20, 20]
        round: floor
        layers: [conv: {out: 4, kernel: 3, stride: 2}, maxpool: {kernel: 3, stride: 2}, tanh]
    """)
    assert_has(text, "- maxpool: {kernel: 3, stride: 2}")
    assert text.count("round: floor") == 1


def test_a_spec_keeps_the_floor_that_its_author_chose():
    network = load_text("{input: [3, 8, 8], layers: [maxpool: {kernel: 2, round: floor}]}")
    assert "round: floor" in write_spec(network.graph).text


def test_flatten_goes_only_where_linear_implies_it():
    text = rewritten("{input: [3, 8, 8], layers: [flatten, dropout: 0.1, linear: 5]}")
    assert text.endswith("layers:\n  - dropout: 0.1\n  - linear: $classes\n")
    assert "flatten" in rewritten("{input: [3, 8, 8], layers: [flatten, batchnorm, linear: 5]}")


@pytest.mark.parametrize("name", ["resnet18", "squeezenet1_1", "unet", "vgg16"])
def test_classes_sets_the_final_width(name):
    text = write_spec(as_imported(archspec.load(name).graph, scopes=True)).text
    assert load_text(text, params={"classes": 7}).outputs["output"][0] == 7


def test_classes_reaches_through_an_upsampling_but_not_a_sum():
    head = "{input: [4, 8, 8], layers: [conv: {out: 4, kernel: 1}, %s]}"
    assert "out: $classes" in rewritten(head % "upsample: 2")
    assert "classes" not in rewritten(head % "add: [input, prev]")


@pytest.mark.parametrize(
    ("ending", "has_classes"),
    [
        ("relu, maxpool: 2", False),  # VGG's features
        ("batchnorm, relu6, global_avgpool, flatten", False),  # MobileNet's, pooled
        ("batchnorm", False),  # A linear bottleneck's
        ("global_avgpool, linear: 5, hardswish", False),
        ("relu, global_avgpool, flatten", True),  # SqueezeNet's scores
        ("batchnorm, relu, global_avgpool, softmax", True),
        ("sigmoid", True),
    ],
)
def test_features_are_not_classes_unless_the_source_says_so(ending, has_classes):
    text = f"{{input: [3, 8, 8], layers: [conv: {{out: 5, kernel: 1}}, {ending}]}}"
    graph = as_imported(load_text(text).graph, scopes=False)
    assert ("$classes" in write_spec(graph).text) == has_classes
    assert "$classes" in write_spec(graph, Processing(labels=tuple("abcde"))).text


@pytest.mark.parametrize(
    ("channels", "layers"),
    [
        (3, "upsample: 2, conv: {out: 3, kernel: 1}"),
        (3, "conv: {out: 3, kernel: 3, act: sigmoid}"),
        (1, "conv: {out: 1, kernel: 1}"),
        (1, "conv: {out: 3, kernel: 1}"),
        (5, "conv: {out: 5, kernel: 1}"),
    ],
)
def test_a_picture_has_no_classes_unless_the_source_says_so(channels, layers):
    graph = load_text(f"{{input: [{channels}, 8, 8], layers: [{layers}]}}").graph
    graph = as_imported(graph, scopes=False)
    assert "classes" not in write_spec(graph).text
    assert "$classes" in write_spec(graph, Processing(task="segment")).text


def test_training_outputs_sharing_and_freezing():
    text = rewritten("""
        inputs: {left: [1, 8, 8], right: [1, 8, 8]}
        outputs: [prev, {name: aux, train_only: true}]
        layers:
          - conv: {name: a, out: 4, kernel: 3, norm: batchnorm, act: relu, freeze: true}
          - conv: {name: b, from: right, out: 4, kernel: 3, norm: batchnorm, act: relu, share: a}
          - linear: {name: aux, out: 3}
          - sub: [a, b]
          - linear: 3
    """)
    assert_has(
        text,
        "outputs: [prev, {name: aux, train_only: true}]",
        "- conv: {name: conv1, out: 4, kernel: 3, norm: batchnorm, act: relu, freeze: true}",
        "- linear: {name: aux, out: $classes}",
    )
    assert "act: relu, share: conv1}" in text


def test_a_long_schedule_is_one_line():
    network = load_text("""
        input: [2, 4, 4]
        blocks:
          unit:
            params: {p: 0}
            layers: [residual: {body: [conv: {out: 2, kernel: 1}], drop_path: $p}]
        layers: [unit: {repeat: 300, p: $i / 2990}]
    """)
    assert_has(write_spec(network.graph).text, "- unit: {repeat: 300, drop_path: $i / 2990}")


# Text stays text


@pytest.mark.parametrize(
    "description",
    [
        "$classes: {a, b} # no comment",
        "two\nlines\n",
        "- null",
        "none",
        "'\"",
        " é ×\t\x85\u2028\x00\ufeff ",
        "long " * 100,
        "--- ...",
    ],
)
def test_a_description_stays_text(description):
    graph = load_text("{input: [3], layers: [relu]}").graph
    written = write_spec(Graph("1e5", graph.nodes, graph.outputs, description))
    assert (written.graph.name, written.graph.description) == ("1e5", description)


def test_names_that_a_spec_cannot_hold_are_mended():
    builder = GraphBuilder()
    x = builder.input("x: {y}", (3, 8, 8))
    for name in "type", "a b\n- relu", "$in", "none":
        x = builder.add(Conv(out=3, kernel=1), [x], name)
    written = write_spec(builder.finish("../up: 1", [Output("/head/0", x)]))
    assert len(yaml.safe_load(written.text)["layers"]) == 5
    assert [node.name for node in written.graph.nodes] == [
        *("x_y", "type_", "a_b_relu", "in_", "none_", "head_0")
    ]
    assert "/" not in written.graph.name


@pytest.mark.parametrize("shape", [(5,), (8, 8), (8, 8, 3), (1, 3, 8, 8), (3, 2, 2)])
def test_a_shape_that_looks_like_another_layout(shape):
    builder = GraphBuilder()
    graph = builder.finish("bare", [Output("output", builder.input("input", shape))])
    assert write_spec(graph).graph.outputs[0].node.shape == shape


# The check

CHECKED = """
    input: [4, 8, 8]
    outputs: [prev, {name: a, train_only: true}]
    layers:
      - conv: {name: a, out: 4, kernel: 3, stride: 2, padding: half, freeze: true}
      - conv: {name: b, out: 4, kernel: 1, act: {leaky_relu: 0.1}}
      - conv: {name: c, out: 4, kernel: 1, act: {leaky_relu: 0.1}, share: b}
      - sub: [a, c]
"""


@pytest.mark.parametrize(
    ("old", "new", "aspect"),
    [
        ("padding: half", "padding: same", "`padding` of `a`"),
        ("0.1", "0.2", "`slope` of `b_act`"),
        ("[a, c]", "[c, a]", "wiring"),
        (", share: b", "", "sharing"),
        (", freeze: true", "", "freezing"),
        ("train_only: true", "train_only: false", "outputs"),
        ("- sub: [a, c]", "- sub: [a, c]\n      - relu", "the spec has 8"),
    ],
)
def test_the_check_finds_a_difference(old, new, aspect):
    graph, other = load_text(CHECKED).graph, load_text(CHECKED.replace(old, new)).graph
    with pytest.raises(RoundTripError, match=aspect):
        matched_keys(graph, graph.layers, other)


def test_the_writer_imports_nothing_heavy():
    code = """
        import sys, archspec
        from archspec.backends.yaml.writer import write_spec
        write_spec(archspec.load("resnet50").graph)
        sys.exit(bool({"torch", "numpy", "onnx"} & sys.modules.keys()))
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(code)]).returncode == 0


def test_a_norms_groups_follow_the_norms_own_input():
    network = load_text("""
        input: [8, 4, 4]
        blocks:
          unit:
            params: {out: required, groups: required}
            layers: [conv: {out: $out, kernel: 1, norm: {groupnorm: $groups}}, relu, tanh]
        layers:
          - unit: {out: 24, groups: 2}
          - unit: {out: 36, groups: 6}
          - unit: {out: 18, groups: 9}
    """)
    assert "unit:" in write_spec(network.graph).text


@pytest.mark.parametrize("seed", range(120, 150))
def test_the_flat_form_serves_where_structure_fails(seed, monkeypatch, flat_form):
    def fail(*arguments):
        raise RoundTripError("as a test")

    monkeypatch.setattr(writer, "_structured", fail)
    monkeypatch.setattr(writer, "_flat", flat_form)
    graph = random_network(seed).graph
    written = write_spec(graph)
    assert written.keys.keys() == graph.weights.keys()
    assert (written.graph.params, written.graph.macs) == (graph.params, graph.macs)
