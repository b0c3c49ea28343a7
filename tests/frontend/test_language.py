"""What specs mean: names, wiring, blocks, defaults, sharing and the rest."""

import textwrap

import pytest
import torch
from support import errors_in, load_text, random_inputs, responsive
from torch import nn

import archspec
from archspec.backends.pytorch.codegen.python_file import torch_source
from archspec.frontend.expand import calls
from archspec.frontend.parse.names import MODULE_ATTRIBUTES
from archspec.weights.tensors import untrained

IMAGE = "input: [4, 8, 8]\n"


def network(text, **options):
    return load_text(IMAGE + textwrap.dedent(text), **options)


def names(text, **options):
    return [row.name for row in network(text, **options).layers]


def codes(text, **options):
    return [error.code for error in errors_in(IMAGE + textwrap.dedent(text), **options)]


def test_unnamed_layers_are_counted_by_type_around_explicit_names():
    assert names("""
        layers:
          - conv: {out: 4, kernel: 1, norm: batchnorm, act: relu}
          - conv: {out: 4, kernel: 1, if: false}
          - conv: {out: 4, kernel: 1, norm: {groupnorm: 2}}
          - relu6
          - conv: {name: conv3, out: 4, kernel: 1}
          - linear: {name: fc, out: 4, norm: batchnorm, act: {tanh: {name: squash}}}
    """) == [
        "conv1",
        "bn1",
        "conv1_act",
        "conv4",
        "norm4",
        "relu6_1",
        "conv3",
        "fc",
        "fc_bn",
        "squash",
    ]


def test_a_derived_name_gives_way_to_an_explicit_one():
    text = "layers: [conv: {out: 4, kernel: 1, norm: batchnorm}, batchnorm: {name: bn1}]"
    assert names(text) == ["conv1", "conv1_bn", "bn1"]


def test_a_blocks_first_container_and_first_repeated_call_do_not_nest():
    assert names("""
        blocks:
          unit:
            layers:
              - conv: {out: 4, kernel: 1}
              - residual: [conv: {out: 4, kernel: 1}]
              - group: [relu]
          stage:
            layers: [relu, unit: {repeat: 1}, unit: {repeat: 1, if: false}]
        layers: [stage: {name: s}, relu: {name: r, repeat: 2}]
    """) == ["s.relu1", "s.0.conv2", "s.0.conv1", "s.0.add", "s.0.group1.relu1", "r.0", "r.1"]


def test_every_layer_and_scope_is_a_submodule():
    net = archspec.load("se_inception")
    model = archspec.build(net)
    assert all(isinstance(model.get_submodule(row.name), nn.Module) for row in net.layers)


@pytest.mark.parametrize(
    "name", ["forward", "type", "class", "input", "prev", "1st", "a-b", "é", "None"]
)
def test_bad_names(name):
    assert codes(f"layers: [relu: {{name: {name}}}]") == ["bad-name"]


def test_every_attribute_of_a_module_is_reserved():
    assert {name for name in dir(nn.Module()) if not name.startswith("_")} <= MODULE_ATTRIBUTES


def test_names_that_python_source_uses_are_ordinary():
    words = ["self", "torch", "nn", "F", "x", "out", "i", "range", "Model", "Add", "layer", "str"]
    layers = [{"conv": {"name": word, "out": 1, "kernel": 1, "from": "input"}} for word in words]
    blocks = {
        word: {"layers": [*layers, {"add": words}]} for word in ("Tensor", "model", "outputs")
    }
    calls = [{word: {"repeat": 2}} for word in blocks]
    net = archspec.load(
        {"input": [1, 5, 6], "blocks": blocks, "layers": [*layers, {"add": words}, *calls]}
    )
    assert archspec.build(net)(torch.zeros(1, 1, 5, 6)).shape == (1, 1, 5, 6)


def test_in_and_i():
    net = network("""
        blocks:
          widen:
            params: {cin: $in, more: 1}
            layers:
              - conv: {out: $in + $more, kernel: 1}
              - conv: {out: $cin * 2, kernel: 1}
        layers:
          - widen: {repeat: 2, more: $i + $in}
          - group: {repeat: 2, layers: [conv: {out: 3 + $i, kernel: 1}]}
    """)
    assert [row.shape[0] for row in net.layers] == [8, 8, 17, 16, 3, 4]


def test_i_does_not_reach_into_a_block():
    text = "blocks: {b: {layers: [linear: $i + 1]}}\nlayers: [b: {repeat: 2}]"
    assert codes(text) == ["unknown-name"]


def test_set_wins_over_the_variant_and_later_params_follow():
    text = """
        params: {a: 1, b: 2, c: $a * 100 + $b * 10, d: 4 * 4}
        variants: {big: {a: 3, b: 4}}
        layers: [linear: $c + $d]
    """
    assert network(text).outputs == {"output": [136]}
    assert network(text, variant="big", params={"b": 5}).outputs == {"output": [366]}
    assert codes(text, params={"e": 1}) == codes(text, variant="huge") == ["unknown-name"]


def test_required_params():
    text = "params: {n: required}\nlayers: [linear: $n]"
    assert codes(text) == ["missing-field"]
    assert network(text, params={"n": 3}).params == 257 * 3


def test_defaults_reach_written_layers_but_not_generated_convs():
    model = archspec.build(
        network("""
        defaults:
          conv: {padding: half, act: relu, bias: false}
          batchnorm: {eps: 0.5}
        layers:
          - residual:
              name: r
              body: [conv: {out: 8, kernel: 3, norm: batchnorm, act: none}]
              shortcut: project
          - se: {name: se, ratio: 2}
          - conv: {name: plain, out: 2, kernel: 3, padding: none, bias: none}
    """)
    )
    assert model.r.conv1.padding == (1, 1)
    assert not hasattr(model.r, "conv1_act")
    assert model.r.bn1.eps == model.r.downsample[1].eps == 0.5
    assert model.se.fc1.bias is not None
    assert model.plain.padding == (0, 0)
    assert model.plain.bias is not None


def test_round_of_a_layer_then_defaults_then_the_file():
    pool = "layers: [maxpool: {kernel: 3%s}]"
    assert codes(pool % "") == ["window-misfit"]
    assert network("round: floor\n" + pool % "", strict=True).outputs["output"] == [4, 2, 2]
    ceiled = "round: floor\ndefaults: {maxpool: {round: ceil}}\n"
    assert network(ceiled + pool % "").outputs["output"] == [4, 3, 3]
    assert codes(ceiled + pool % ", round: auto") == ["window-misfit"]


@pytest.mark.parametrize(
    ("body", "shortcut", "made"),
    [
        ("conv: {out: 4, kernel: 1}", "project", ["conv1", "add"]),
        ("conv: {out: 5, kernel: 1}", "project", ["conv1", "downsample.0", "downsample.1", "add"]),
        ("conv: {out: 5, kernel: 1}", "if_same", ["conv1"]),
        ("maxpool: 2", "if_same", ["maxpool1"]),
        ("maxpool: 2, upsample: 2", "if_same", ["maxpool1", "upsample1", "add"]),
        ("relu", "none", ["relu1"]),
        ("relu", "[tanh, relu]", ["relu1", "tanh1", "relu2", "add"]),
    ],
)
def test_shortcuts(body, shortcut, made):
    text = f"layers: [residual: {{name: r, body: [{body}], shortcut: {shortcut}}}]"
    assert names(text) == [f"r.{name}" for name in made]


def test_a_stride_projects_even_where_the_size_is_already_one():
    body = "[conv: {out: 4, kernel: 1, stride: 2}]"
    text = f"layers: [global_avgpool, residual: {{body: {body}, shortcut: project}}]"
    assert "residual1.downsample.0" in names(text)


def test_drop_path_needs_a_sum():
    inner = "layers: [residual: {body: [%s], shortcut: none}]"
    assert codes(inner % "drop_path: 0.1, residual: [relu]") == ["bad-value"]
    assert names(inner % "drop_path: 0.1, add: [prev, input]")
    assert codes("layers: [residual: {body: [drop_path: 0.1], shortcut: none}]") == ["bad-value"]
    assert names("layers: [residual: {body: [relu], shortcut: none, drop_path: 0.1}]") == [
        "residual1.relu1"
    ]


def test_a_branch_that_is_switched_off_is_left_out():
    net = network("layers: [parallel: [[relu], [tanh: {if: off}], [identity]]]")
    assert net.outputs["output"] == [8, 8, 8]


def test_layers_read_only_by_what_is_off_are_dropped_and_others_are_errors():
    side = "- conv: {name: side, out: 4, kernel: 1}\n- relu: {from: input}\n"
    for reader in "add: {from: [prev, side], if: 0}", "crop: {like: side, repeat: 0}":
        net = network(f"layers:\n{side}- {reader}")
        assert (net.params, [row.name for row in net.layers]) == (0, ["relu1"])
    assert codes(f"layers:\n{side}") == ["unused-layer"]


def test_block_inputs_outputs_and_repetitions():
    net = network("""
        blocks:
          two:
            inputs: [x, skip]
            outputs: [early, late]
            layers:
              - concat: {name: early, from: [x, skip]}
              - conv: {name: late, out: 2, kernel: 1}
        outputs: [t.early, all]
        layers:
          - conv: {name: c, out: 1 + $i, kernel: 1, repeat: 3}
          - concat: {name: all, from: [input, c.*]}
          - two: {name: t, from: [c.0, c]}
    """)
    assert net.outputs == {"t.early": [4, 8, 8], "all": [10, 8, 8]}
    assert "t.late" not in [row.name for row in net.layers]
    assert archspec.build(net)(torch.zeros(1, 4, 8, 8))._fields == ("t_early", "all")


def test_train_only_outputs():
    net = network("""
        params: {aux: true}
        outputs: [main, {name: side, if: $aux, train_only: true}]
        layers:
          - linear: {name: side, out: 2}
          - linear: {name: main, out: 3, from: input}
    """)
    assert (net.outputs, net.macs, net.params) == ({"main": [3]}, 256 * 3, 257 * 5)
    model, x = archspec.build(net), torch.zeros(2, 4, 8, 8)
    assert model(x)._fields == ("main", "side")
    assert model.eval()(x).shape == (2, 3)


def test_shared_weights_are_counted_stored_and_trained_once():
    net = load_text("""
        inputs: {left: [2, 8, 8], right: [2, 6, 6]}
        blocks:
          tower: {layers: [conv: {out: 3, kernel: 3, norm: batchnorm}, global_avgpool]}
        layers:
          - tower: {name: a}
          - tower: {name: b, from: right, share: a}
          - sub: [a, b]
    """)
    model, (left, right) = responsive(net), random_inputs(net)
    assert net.params == 54 + 6
    assert all(key.startswith("a.") for key in model.state_dict())
    assert model.get_submodule("b.conv1") is model.a.conv1
    assert torch.equal(model(left=left, right=right), model.a(left) - model.a(right))


@pytest.mark.parametrize(
    ("sharer", "code"),
    [
        ("conv: {out: 4, kernel: 3, share: a}", "bad-value"),
        ("conv: {out: 4, kernel: 1, share: a, act: relu}", "bad-value"),
        ("linear: {out: 4, share: a}", "bad-value"),
        ("conv: {out: 4, kernel: 1, share: a, freeze: true}", "bad-value"),
        ("concat: [a, a], conv: {out: 4, kernel: 1, share: a}", "shape-mismatch"),
    ],
)
def test_sharing_needs_the_same_layer(sharer, code):
    assert codes(f"layers: [conv: {{name: a, out: 4, kernel: 1}}, {sharer}]") == [code]


def test_a_dropped_layer_leaves_its_weights_to_the_one_that_shares_them():
    net = network("""
        layers:
          - conv: {name: a, out: 4, kernel: 1}
          - relu: {if: false}
          - conv: {name: b, out: 4, kernel: 1, from: input, share: a}
    """)
    assert list(archspec.build(net).state_dict()) == ["b.weight", "b.bias"]


def test_frozen_layers_keep_their_weights_and_statistics():
    net = network("""
        layers:
          - group: {name: ice, freeze: yes, layers: [conv: {out: 4, kernel: 1, norm: batchnorm}]}
          - batchnorm
    """)
    model = archspec.build(net).train()
    model(torch.randn(4, 4, 8, 8) + 5).square().sum().backward()
    assert [key for key, p in model.named_parameters() if p.grad is not None] == [
        "batchnorm1.weight",
        "batchnorm1.bias",
    ]
    assert not model.ice.bn1.running_mean.any()
    assert model.batchnorm1.running_mean.any()


def test_a_whole_spec_is_a_backbone():
    net = load_text("""
        use: [resnet50]
        input: [3, 64, 64]
        outputs: [backbone.layer1, backbone]
        layers: [resnet50: {name: backbone, until: layer2, depths: [1, 1, 1, 1]}]
    """)
    assert net.outputs == {"backbone.layer1": [256, 16, 16], "backbone": [512, 8, 8]}
    alone = archspec.load("resnet50", params={"depths": [1, 1, 1, 1]}).graph.weights
    assert {key.removeprefix("backbone.") for key in net.graph.weights} < alone.keys()


def test_used_files_keep_their_own_params_defaults_and_blocks(tmp_path):
    (tmp_path / "my parts").mkdir()
    (tmp_path / "my parts/inner.yaml").write_text("blocks: {hidden: {layers: [tanh]}}")
    (tmp_path / "my parts/lib.yaml").write_text(
        "use: inner.yaml\nparams: {n: 5}\ndefaults: {conv: {kernel: 3}}\n"
        "blocks: {outer: {params: {then: required}, layers: [conv: $n, hidden, $then]}}"
    )
    head = f"use: [my parts/lib.yaml]\nparams: {{n: 7}}\n{IMAGE}"
    head += "blocks: {hidden: {layers: [linear: $n]}}\n"
    (spec := tmp_path / "main.yaml").write_text(head + "layers: [outer: {then: hidden}]")
    rows = [(row.op, row.shape) for row in archspec.load(spec).layers]
    assert rows == [("conv", [5, 6, 6]), ("tanh", [5, 6, 6]), ("linear", [7])]
    spec.write_text(f"use: [my parts/lib.yaml]\n{IMAGE}layers: [hidden]")
    with pytest.raises(archspec.SpecError, match="no layer type or block `hidden`"):
        archspec.load(spec)


@pytest.mark.parametrize(
    ("init", "deviation"),
    [
        ("default", (1 / (3 * 576)) ** 0.5),
        ("kaiming", (2 / 576) ** 0.5),
        ("xavier", (2 / (576 + 288)) ** 0.5),
        ("zeros", 0),
        ("{normal: 0.3}", 0.3),
        ("{trunc_normal: 0.02}", 0.02),
        ("{trunc_normal: 2}", 1.079),
    ],
)
def test_both_back_ends_start_weights_alike(init, deviation):
    conv = f"conv: {{out: 32, kernel: 3, init: {init}, bias_init: -2}}"
    net = load_text(f"input: [64, 8, 8]\nlayers: [{conv}]")
    torch.manual_seed(0)
    drawn = {key: torch.from_numpy(t.read()) for key, t in untrained(net.graph, 0).items()}
    for weights in archspec.build(net).state_dict(), drawn:
        assert float(weights["conv1.weight"].std()) == pytest.approx(deviation, rel=0.03)
        assert (weights["conv1.bias"] == -2).all()


def augmented(layer, x):
    torch.manual_seed(0)
    shape = dict(zip(["channels", "height", "width"], x.shape[1:], strict=True))
    return archspec.build({"input": shape, "layers": [layer]})(x)


def test_augmentations_are_drawn_for_each_sample():
    x = torch.rand(1, 2, 5, 7).expand(400, -1, -1, -1) + 1
    flipped = augmented({"random_flip": 0.25}, x)
    is_flipped = (flipped == x.flip(-1)).flatten(1).all(1)
    assert torch.equal(flipped[~is_flipped], x[~is_flipped])
    assert 70 < is_flipped.sum() < 130
    factors = (augmented({"random_brightness": 0.2}, x) / x).flatten(1)
    assert factors.std(1).max() < 1e-6
    assert 0.8 <= factors.min() < 0.82 and 1.18 < factors.max() <= 1.2
    kept = (augmented({"drop_path": 0.25}, x) / x).flatten(1).mean(1)
    assert set(kept.mul(0.75).round(decimals=4).tolist()) == {0, 1}
    assert 70 < (kept == 0).sum() < 130


def test_rotation_keeps_distances_on_an_oblong_image():
    x = torch.zeros(200, 1, 41, 81)
    x[:, :, 19:22, 54:57] = 1
    turned = augmented({"random_rotate": 30}, x)[:, 0]
    rows = (turned.sum(2) * (torch.arange(41) - 20)).sum(1) / turned.sum((1, 2))
    columns = (turned.sum(1) * (torch.arange(81) - 40)).sum(1) / turned.sum((1, 2))
    assert (rows.hypot(columns) - 15).abs().max() < 0.2
    degrees = rows.atan2(columns).rad2deg()
    assert -30.5 < degrees.min() < -27 and 27 < degrees.max() < 30.5


@pytest.mark.parametrize(
    ("written", "shape"),
    [
        ("3x16x8", [3, 16, 8]),
        ("3 × 16 × 8", [3, 16, 8]),
        ("{width: 3, height: 16, channels: 32}", [32, 16, 3]),
        ("[3, $n * 2, '8']", [3, 16, 8]),
        ("3x$n x $n", [3, 8, 8]),
        ("$shape", [2, 9]),
        ("7", [7]),
        ("[2, 4, 8, 8]", [2, 4, 8, 8]),
    ],
)
def test_input_forms(written, shape):
    text = f"params: {{n: 8, shape: [2, 9]}}\ninput: {written}\nlayers: [relu]"
    assert load_text(text).inputs == {"input": shape}


@pytest.mark.parametrize(
    ("written", "code"),
    [
        ("[28, 28, 1]", "channels-last"),
        ("224x224x3", "channels-last"),
        ("28x32", "ambiguous-input"),
        ("[28, 28]", "ambiguous-input"),
        ("[1, 1, 28, 28]", "ambiguous-input"),
        ("[null, 3, 28, 28]", "ambiguous-input"),
    ],
)
def test_doubtful_inputs_come_with_fixes(written, code):
    text = f"input: {written}\nlayers: [relu]"
    (error,) = errors_in(text)
    assert error.code == code
    assert [load_text(fix.apply(text)) for fix in error.fixes]


def test_an_overriding_input_keeps_the_rank():
    assert network("layers: [relu]", input="4x9x7").inputs == {"input": [4, 9, 7]}
    assert codes("layers: [relu]", input=[4, 9]) == ["bad-value"]
    assert load_text("input: [2, 50]\nlayers: [relu]", input="2x70").inputs == {"input": [2, 70]}


def test_layers_given_to_another_files_block_keep_their_own_defaults(tmp_path):
    (tmp_path / "lib.yaml").write_text(
        "defaults: {conv: {kernel: 3}}\n"
        "blocks: {wrap: {params: {body: []}, layers: [group: $body]}}"
    )
    (spec := tmp_path / "main.yaml").write_text(
        f"use: lib.yaml\nparams: {{k: 1}}\ndefaults: {{conv: {{kernel: $k}}}}\n{IMAGE}"
        "layers: [wrap: {body: [conv: 4]}]"
    )
    assert archspec.load(spec).params == 20


def test_sharing_looks_at_windows_and_not_at_their_spelling():
    first = "conv: {name: a, out: 4, kernel: 3, padding: 1}"
    second = "conv: {share: a, out: 4, kernel: [3, 3], padding: same}"
    assert network(f"layers: [{first}, {second}]").params == 148


def test_a_call_that_is_repeated_0_times_passes_its_input_to_every_output():
    block = "blocks: {b: {outputs: [p, q], layers: [relu: {name: p}, tanh: {name: q}]}}"
    assert names(f"{block}\nlayers: [b: {{name: k, repeat: 0}}, abs: {{from: k.p}}]") == ["abs1"]


@pytest.mark.parametrize("name", ["resnet50", "efficientnet_b0", "yolo", "edsr"])
def test_a_copied_repetition_is_the_same_as_an_expanded_one(name, monkeypatch):
    def facts():
        network = archspec.load(name)
        return network.layers, torch_source(network.graph)

    copied = facts()
    monkeypatch.setattr(calls, "Expansion", lambda *parts: None)
    assert facts() == copied
