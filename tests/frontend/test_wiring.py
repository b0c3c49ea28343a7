"""Computed references, `each`, `split`, `carry`, sizes, and changes to a called network."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
import yaml
from support import assert_close, errors_in, load_text, random_inputs, responsive
from torch import nn

import archspec
from archspec.frontend.draft import Options, draft_of
from archspec.frontend.parse.library import BUNDLED, bundled_names

IMAGE = "input: [4, 8, 8]\n"
PAIR = """
blocks:
  pair:
    inputs: [a, b]
    outputs: [ya, yb]
    layers: [add: {name: ya, from: [a, b]}, mul: {name: yb, from: [a, b]}]
"""


def network(text, **options):
    return load_text(IMAGE + text, **options)


def wires(text):
    return {node.path: [x.path for x in node.inputs] for node in network(text).graph.layers}


def only_error(text):
    (error,) = errors_in(IMAGE + text)
    return error


def test_records_logarithms_and_roots():
    net = network("""
params: {cfg: {out: 5, in: 2, size: 3}, stages: [{width: 7}]}
layers:
  - linear: $cfg.out + $cfg.in + $cfg.size
  - relu
  - linear: "$stages[0].width + sum([s.width for s in $stages])"
  - relu
  - linear: log(1000, 10) * sqrt(16) + ceil(log(3))
""")
    assert [row.shape for row in net.layers[::2]] == [[10], [14], [14]]
    assert (
        "the fields are `out`"
        in only_error("params: {c: {out: 1}}\nlayers: [linear: $c.o]").message
    )


@pytest.mark.parametrize(
    ("reference", "read"),
    [
        ("enc[2 - $i]", ["enc.2", "enc.1"]),
        ("enc[-1 - $i]", ["enc.2", "enc.1"]),
        ("enc[1:][$i]", None),
        ("side[2 - $i]", ["side2", "side1"]),
    ],
)
def test_an_index_is_computed_for_each_repetition(reference, read):
    text = f"""
outputs: [side1, side2, up]
layers:
  - tanh: {{name: side1}}
  - tanh: {{name: side2}}
  - relu: {{name: enc, repeat: 3}}
  - add: {{name: up, repeat: 2, from: [prev, "{reference}"]}}
"""
    if read is None:
        assert only_error(text).code == "unknown-name"
    else:
        assert [wires(text)[f"up.{n}"][1] for n in range(2)] == read


def test_slices_and_a_backbones_numbered_layers():
    assert wires('layers: [relu: {name: r, repeat: 3}, concat: "r[::-2]"]')["concat1"] == [
        "r.2",
        "r.0",
    ]
    net = load_text("""
        use: resnet18
        input: [3, 32, 32]
        outputs: ["b.layer[1 + 1]"]
        layers: [resnet18: {name: b}]
    """)
    assert net.outputs == {"b.layer2": [128, 4, 4]}


@pytest.mark.parametrize(
    "layer",
    ["relu: {repeat: 2, from: 'r[$i]'}", "relu: {repeat: $i}", "relu: {repeat: 2, name: $i}"],
)
def test_the_message_about_i_fits_a_layer_that_repeats(layer):
    error = only_error(f"layers: [relu: {{name: r, repeat: 2}}, add: [prev, r.0], {layer}]")
    assert "settled before it repeats" in error.message


@pytest.mark.parametrize("share", [False, True])
def test_each_applies_one_call_to_several_values(share):
    net = network(f"""
blocks: {{head: {{layers: [conv: {{out: 2, kernel: 1}}, relu]}}}}
layers:
  - maxpool: {{name: p, kernel: 2, repeat: 2}}
  - head: {{name: h, each: [input, p.*], share: {share}}}
""")
    model, (x,) = responsive(net), random_inputs(net)
    assert list(net.outputs) == ["output.0", "output.1", "output.2"]
    assert net.params == (10 if share else 30)
    heads = [model.get_submodule(f"h.{0 if share else n}.conv1") for n in range(3)]
    assert_close(model(x), [heads[n](F.max_pool2d(x, 2**n)).relu() for n in range(3)])


def test_each_takes_further_inputs_and_counts():
    text = """
layers:
  - tanh: {name: t}
  - add: {name: a, each: [input, t], from: t}
  - conv: {name: c, each: prev, out: 1 + $i, kernel: 1}
  - concat
"""
    assert wires(text)["a.0"] == ["input", "t"]
    assert network(text).outputs == {"output": [3, 8, 8]}


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ("split: 2, relu", "apply it to `each`"),
        ("residual: [split: 2]", "ends in 2 values"),
        ("conv: {out: 4, kernel: 1, act: {split: 2}}", "gives 2 values"),
        ("upsample: {size: $prev.hieght}", "`.height`"),
        ("split: 3", "doesn't divide"),
        ("split: [1, 2]", "add up to 3"),
        ("split: {parts: [4, 4], axis: width}", "must be -1"),
        ("relu: {each: [input], repeat: 2}", "not both"),
        ("relu: {share: true}", "`repeat` and `each`"),
        ("relu: {recompute: true}", "call or a container"),
        ("relu: {carry: a}", "needs `repeat`"),
        ("conv: {out: $prev.width, kernel: 1}", "can't follow a size"),
        ("relu: {if: $prev.width > 4}", "changes with the input"),
        ("relu: {repeat: $prev.width}", "same at every size"),
        ("upsample: {size: $prev.width / 3}", "whole"),
        ("upsample: {size: $prev.length}", "no length"),
    ],
)
def test_wiring_mistakes(layers, words):
    assert words in only_error(f"layers: [{layers}]").message


@pytest.mark.parametrize(
    ("layers", "reference"),
    [
        ("split: 2, mul", lambda x: x[:, :2] * x[:, 2:]),
        ("split: {name: s, parts: [1, -1, 1]}, sub: [s.2, s.0]", lambda x: x[:, 3:] - x[:, :1]),
        ("split: {parts: 2, axis: width}, sub", lambda x: torch.sub(*x.chunk(2, 3))),
        (
            "tokens, split: {parts: 2, axis: -1}, mul",
            lambda x: torch.mul(*x.flatten(2).mT.chunk(2, 2)),
        ),
        ("affine: {mul: 1 / ($input.height * $prev.width)}", lambda x: x / x[0, 0].numel()),
        (
            "maxpool: {name: p, kernel: 2, repeat: 1}, "
            "upsample: {size: '[$p.0.height + 1, $input.size[1]]'}",
            lambda x: F.interpolate(F.max_pool2d(x, 2), (x.shape[2] // 2 + 1, x.shape[3])),
        ),
        (
            "global_avgpool, affine: {add: $prev.width, repeat: $prev.height}",
            lambda x: x.mean((2, 3), keepdim=True) + 1,
        ),
    ],
)
def test_parts_and_sizes_follow_the_input(layers, reference):
    model = archspec.build(network(f"layers: [{layers}]"))
    for shape in (8, 8), (6, 12):
        x = torch.randn(2, 4, *shape)
        assert_close([model(x)], [reference(x)])


def test_a_size_can_be_a_blocks_argument():
    model = archspec.build(
        network("""
blocks: {grow: {params: {size: $input.width * 2}, layers: [upsample: {size: $size}]}}
layers: [maxpool: 2, grow: {repeat: 2}, grow: {size: $input.height + 1, repeat: 2}]
""")
    )
    assert model(torch.zeros(1, 4, 10, 6)).shape == (1, 4, 11, 11)
    assert model.grow1(torch.zeros(1, 4, 3, 3)).shape == (1, 4, 12, 12)


def test_carry_says_which_outputs_go_on():
    text = (
        IMAGE + PAIR + "layers: [tanh, pair: {name: s, from: [prev, input], repeat: 2}, sub: s.1.*]"
    )
    (error,) = errors_in(text)
    both, last = (archspec.build(load_text(fix.apply(text))) for fix in error.fixes)
    assert not any(fix.safe for fix in error.fixes)
    b = torch.randn(2, 4, 8, 8)
    ya, yb = b.tanh() + b, b.tanh() * b
    assert_close([both(b), last(b)], [ya + yb - ya * yb, yb + b - yb * b])


def test_no_repetitions_carry_their_inputs_through():
    call = "pair: {name: s, from: [t, input], repeat: 0, carry: [ya, yb]}"
    assert wires(f"{PAIR}layers: [tanh: {{name: t}}, {call}, sub: [s.ya, s.yb]]")["sub1"] == [
        "t",
        "input",
    ]


def changed_resnet(name, changes):
    text = f"use: {name}\ninput: [3, 64, 64]\nlayers:\n  - {name}:\n      name: b\n      {changes}"
    return load_text(text)


def assert_equals_reference(net, reference):
    model, (x,) = responsive(net), random_inputs(net)
    reference.load_state_dict({key[2:]: value for key, value in model.state_dict().items()})
    assert_close([model(x)], [reference.eval()(x)])


@pytest.mark.slow
def test_resnet50_at_output_stride_16_is_torchvisions():
    net = changed_resnet(
        "resnet50", 'set: {layer4: {stride: 1}, "layer4[1:].conv2": {dilation: 2, padding: 2}}'
    )
    assert net.layers[-3].shape == [2048, 4, 4]
    assert_equals_reference(
        net, torchvision.models.resnet50(replace_stride_with_dilation=[0, 0, 1])
    )


@pytest.mark.slow
def test_resnet18_with_group_norms_is_torchvisions():
    net = changed_resnet("resnet18", "swap: {batchnorm: {groupnorm: $in // 16}}")
    reference = torchvision.models.resnet18(
        norm_layer=lambda width: nn.GroupNorm(width // 16, width)
    )
    assert_equals_reference(net, reference)


UNIT = """
params: {n: 3}
defaults: {maxpool: {padding: same}}
blocks:
  wrap: {layers: [relu, tanh]}
  unit:
    params: {n: 6}
    layers:
      - residual: {body: [conv: {out: $n, kernel: 1, act: relu}, dropout: 0.5], shortcut: project}
      - maxpool: {kernel: 3, stride: 1}
"""


def unit_with(changes):
    layers = network(f"{UNIT}layers: [unit: {{name: u, {changes}}}]").graph.layers
    return {node.path[2:]: node.op for node in layers}


def test_swap_keeps_names_and_the_fields_that_both_types_have():
    ops = unit_with("swap: {maxpool: avgpool, dropout: none, relu: wrap}")
    pool = ops["maxpool1"]
    assert (pool.keyword, pool.kernel, pool.stride, pool.padding) == ("avgpool", 3, 1, "same")
    assert "dropout1" not in ops
    assert [ops[f"conv1_act.{name}1"].keyword for name in ("relu", "tanh")] == ["relu", "tanh"]


def test_set_sees_the_callers_params_and_reaches_generated_layers():
    ops = unit_with("set: {conv1: {out: $n + $in}, '**.0': {init: zeros}, '*': {p: 0.1}}")
    assert (ops["conv1"].out, ops["downsample.0"].init, ops["dropout1"].p) == (7, "zeros", 0.1)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ("swap: {gelu: silu}", "holds no `gelu`"),
        ("swap: {conv: wrap}", "would lose"),
        ("set: {conv2: {out: 1}}", "did you mean `conv1`"),
        ("set: {conv1: {strid: 1}}", "did you mean `stride`"),
        ("set: {conv1: {out: 0}}", "above 0"),
        ("set: [conv1]", "mapping"),
    ],
)
def test_a_change_that_changes_nothing_is_a_mistake(changes, words):
    assert words in only_error(f"{UNIT}layers: [unit: {{{changes}}}]").message


def test_recompute_marks_calls_and_keeps_the_gradients():
    def trained(changes):
        net = network(f"{UNIT}layers: [unit: {{name: u, repeat: 3, {changes}}}]")
        torch.manual_seed(0)
        model = archspec.build(net)
        model(*random_inputs(net)).square().sum().backward()
        marked = {node.scope.path for node in net.graph.layers if node.scope.recompute}
        return marked, [p.grad for p in model.parameters()] + list(model.buffers())

    (none, plain), (marked, recomputed) = trained(""), trained("recompute: true")
    assert (none, marked) == (set(), {"u.0", "u.1", "u.2"})
    torch.testing.assert_close(recomputed, plain)


def test_every_repetition_recomputes_a_container_that_has_no_scope():
    block = "blocks: {b: {layers: [residual: {body: [tanh], recompute: true}]}}"
    layers = network(f"{block}\nlayers: [b: {{repeat: 3}}]").graph.layers
    assert [node.scope.recompute for node in layers] == [True] * 6


def test_eval_only_outputs():
    net = network(
        "outputs: [raw, {name: p, eval_only: true}]\nlayers: [relu: {name: raw}, tanh: {name: p}]"
    )
    model, (x,) = archspec.build(net), random_inputs(net)
    assert torch.equal(model(x), x.relu())
    assert model.eval()(x)._fields == ("raw", "p")
    assert (
        "training" in only_error("outputs: [{name: prev, eval_only: true}]\nlayers: [relu]").message
    )


@pytest.mark.parametrize(
    "before",
    [
        "attention: {heads: 2}",
        "residual: [attention: {heads: 2}], layernorm",
        "tokens, channels_first",
    ],
)
def test_a_sequence_is_not_flattened_by_accident(before):
    text = f"{IMAGE}layers: [{before}, linear: 5]"
    (error,) = errors_in(text)
    each, flat = (load_text(fix.apply(text)).layers[-1].params for fix in error.fixes)
    assert (each, flat) == (25, 5 * 257)
    assert network(f"layers: [{before}, flatten, linear: 5]").layers[-1].params == flat


def test_older_specs_keep_their_own_meaning_of_newer_words():
    net = network("""
blocks:
  split: {params: {each: 2, set: 1}, layers: [linear: $each + $set]}
  attention: {layers: [attention: {heads: 1}]}
layers: [attention, global_avgpool, split: {each: 4}]
""")
    assert [row.op for row in net.layers] == ["attention", "global_avgpool", "linear"]
    assert net.outputs == {"output": [5]}


@pytest.mark.parametrize(
    ("written", "override", "shown"),
    [
        ("{length: 7, dtype: int}", None, "7 int"),
        ("{length: 7, dtype: int}", "9", "9 int"),
        ("[]", None, "scalar"),
        ("{dtype: int}", None, "scalar int"),
        ("{channels: 3, height: 8, width: 6, layout: channels_last}", None, "8×6×3"),
        ("{shape: [8, 6, 3], layout: channels_last}", "4x5x3", "4×5×3"),
        ("{shape: [1, 2, 3, 4, 5]}", None, "1×2×3×4×5"),
        ("[8, 100]", "3x512", "3×512"),
    ],
)
def test_typed_inputs(written, override, shown):
    net = load_text(f"input: {written}\nlayers: [identity]", input=override)
    assert str(net.graph.inputs[0].type) == shown


def test_a_layer_without_inputs_reads_nothing():
    text = "layers: [tanh: {name: t}, parameter: {name: p, shape: [$in, 1, 1]}, mul: [t, p]]"
    assert wires(text) == {"t": ["input"], "p": [], "mul1": ["t", "p"]}
    assert only_error("layers: [tanh, parameter: {shape: [2]}]").code == "unused-layer"


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_a_sequence_typed_channels_last(padding):
    text = (
        f"input: [101, 1]\nlayers: [dropout: 0.1, conv: {{out: 8, kernel: 10, padding: {padding}}}]"
    )
    (error,) = errors_in(text)
    assert error.code == "channels-last"
    assert load_text(error.fixes[0].apply(text)).inputs == {"input": [1, 101]}
    assert load_text("input: [101, 1]\nlayers: [conv: {out: 8, kernel: 1}]").params == 816


@pytest.mark.parametrize(
    "layers",
    [
        "layer_scale: {name: a}, global_avgpool, flatten, layer_scale: {share: a}",
        "conv: {name: a, out: 8, kernel: 1, groups: depthwise}, "
        "conv: {share: a, out: 8, kernel: 1, groups: depthwise}",
    ],
)
def test_shared_weights_fit_in_rank_and_groups(layers):
    assert only_error(f"layers: [{layers}]").code == "shape-mismatch"


@pytest.mark.parametrize(
    "defaults",
    ["conv: {kernel: 0}", "conv: {padding: sme}", "conv: {act: rleu}", "se: {act: {elu: x}}"],
)
def test_a_bad_value_in_unused_defaults(defaults):
    assert only_error(f"defaults: {{{defaults}}}\nlayers: [relu]").line == 2
    assert network("defaults: {conv: {out: $in * 2, kernel: 1 + $i}}\nlayers: [relu]").layers


def test_parts_among_a_blocks_outputs_are_read_step_by_step():
    text = """
blocks: {two: {outputs: [s.0, s.1], layers: [concat: [input, input], split: {name: s, parts: 2}]}}
layers: [two: {name: t, repeat: 2}, sub: [t.s.1, "t[0].s[0]"]]
"""
    assert wires(text)["sub1"] == ["t.1.s.1", "t.0.s.0"]


def test_a_repeated_call_that_ends_in_parts_stands_for_all_of_them():
    block = "blocks: {b: {inputs: [x, y], layers: [concat: [y, x], split: {name: s, parts: 2}]}}"
    text = f"{block}\nlayers: [split: 2, b: {{name: b, repeat: 2}}, sub]"
    assert wires(text)["sub1"] == ["b.1.s.0", "b.1.s.1"]


def test_a_mistake_in_a_swap_is_reported_once_where_it_is_written():
    (error,) = errors_in(
        f"use: resnet18\n{IMAGE}layers: [resnet18: {{swap: {{batchnorm: groupnorm}}}}]"
    )
    assert (error.file, error.span.text) == ("spec.yaml", "groupnorm")


@pytest.mark.parametrize(
    "layers",
    [
        "split: 2, conv: {out: 2, kernel: 1, each: prev}, concat, split: [1, 3], concat",
        "split: {name: s, parts: 2}, relu: {name: r, each: s}, sub: [r.0, r.1]",
        "group: {name: a, layers: &a [affine: {mul: 8 / $input.width}]}, "
        "group: {share: a, layers: *a}",
        "split: 2, concat, attention: 2, linear: {out: 4, per_position: true}",
        "tokens, linear: 4, attention: 2",
        "maxpool: 2, conv: {out: $in // 2, kernel: 1}",
        "flatten, linear: 4, tanh, linear: 2",
        "conv: {out: 4, kernel: 1}, linear: 2",
    ],
)
@pytest.mark.parametrize("main", ["u", "relu"])
def test_a_block_that_nothing_calls_gets_no_false_error(layers, main):
    assert network(f"blocks: {{u: {{layers: [{layers}]}}}}\nlayers: [{main}]").layers


@pytest.mark.parametrize("name", bundled_names())
def test_the_bundled_blocks_are_right_by_themselves(name):
    spec = yaml.safe_load((BUNDLED / f"{name}.yaml").read_text("utf-8"))
    library = {key: spec.get(key) for key in ("use", "params", "defaults", "blocks")}
    assert not draft_of(library, Options(accept_blocks=True)).diagnostics


def test_text_that_is_no_expression_stays_text():
    layer = 'require_size: {size: [8, 8], reason: "it costs $5, or $n"}'
    assert network(f"layers: [{layer}]").graph.layers[0].op.reason == "it costs $5, or $n"
