"""What `check` warns of is true of the built network, and designs that are meant draw no remark."""

import pytest
import torch

import archspec
from archspec.frontend.parse.library import bundled_names
from tests.helpers.support import cli, errors_in, load_text, random_inputs

CONV = "conv: {out: 4, kernel: 3, padding: same, act: relu}"


def conv(**fields):
    written = {"out": 4, "kernel": 3, "padding": "same"} | fields
    return f"conv: {{{', '.join(f'{name}: {value}' for name, value in written.items())}}}"


def spec(*layers, side=8, head=""):
    return f"{head}input: [3, {side}, {side}]\nlayers:\n" + "".join(f"  - {x}\n" for x in layers)


def remarks(text):
    return [(each.code, each.line) for each in load_text(text).diagnostics]


def fixed(text):
    """The text after the first fix of its one warning, which leaves no warning."""
    (warning,) = [each for each in load_text(text).diagnostics if each.severity == "warning"]
    text = warning.fixes[0].apply(text)
    assert all(each.severity == "note" for each in load_text(text).diagnostics)
    return text


def responds(text):
    torch.manual_seed(0)
    network = load_text(text)
    y = archspec.build(network)(*random_inputs(network, batch=4))
    return bool(y.std(0).max() > 1e-4)


def unmoved_layers(text):
    """The layers of which some steps of training change no weight."""
    torch.manual_seed(0)
    network = load_text(text)
    module = archspec.build(network)
    before = {key: weight.clone() for key, weight in module.named_parameters()}
    optimiser = torch.optim.SGD(module.parameters(), 0.1)
    for seed in range(5):
        y = module(*random_inputs(network, batch=8, seed=seed))
        optimiser.zero_grad()
        (y - torch.randn_like(y)).square().mean().backward()
        optimiser.step()
    moved = {k for k, weight in module.named_parameters() if not torch.equal(weight, before[k])}
    return {key.rpartition(".")[0] for key in before} - {key.rpartition(".")[0] for key in moved}


@pytest.mark.parametrize(
    "layers",
    [
        [conv(out=1, norm="layernorm", act="tanh")],
        ["instancenorm", "global_avgpool"],
        ["instancenorm: {affine: true}", conv(kernel=1), "layer_scale", "avgpool: 8"],
        ["groupnorm: 4", "reduce: {op: mean, axis: positions}"],
        ["layernorm: {affine: false}", "reduce: mean"],
        ["softmax", "reduce: sum"],
        ["dropout: 1"],
        ["channel_dropout: {p: 1}"],
        ["affine: {mul: 0}"],
        ["clamp: {min: 1, max: 1}"],
    ],
    ids=str,
)
def test_an_output_that_ignores_the_input(layers):
    text = spec(CONV, *layers, "linear: 3")
    assert remarks(text) == [("constant-output", 4)]
    assert not responds(text)
    assert responds(fixed(text))


@pytest.mark.parametrize(
    ("layers", "unmoved"),
    [
        (["round"], ["conv1"]),
        ([conv(act="sign")], ["conv1", "conv2"]),
        ([conv(init="zeros", bias="false"), "maxpool: 2", "relu"], ["conv1", "conv2"]),
        ([conv(init="zeros", bias_init=-1), "relu6"], ["conv1", "conv2"]),
        ([conv(init="zeros", norm="batchnorm", act="relu")], ["conv1", "conv2", "bn2"]),
        ([conv(norm="{batchnorm: {init: zeros}}", act="relu")], ["conv1", "conv2", "bn2"]),
        (["layer_scale: 0", "relu"], ["conv1", "layer_scale1"]),
        ([f"residual: {{body: [{CONV}], drop_path: 0.1}}", "floor"], ["conv1", "residual1.conv1"]),
    ],
    ids=str,
)
def test_weights_that_no_gradient_reaches(layers, unmoved):
    text = spec(CONV, *layers, "linear: 3")
    assert [code for code, _ in remarks(text)] == ["no-gradient"]
    assert unmoved_layers(text) == set(unmoved)
    assert unmoved_layers(fixed(text)) == set()


@pytest.mark.parametrize(
    "layers", [[conv(bias="false"), "instancenorm"], [conv(bias="false", norm="instancenorm")]]
)
def test_where_the_norm_is_all_that_is_non_linear_a_relu_is_the_fix(layers):
    text = fixed(spec(*layers, "global_avgpool", "linear: 3"))
    assert "relu" in text and responds(text)


def test_zeros_in_a_row_stay_without_biases():
    text = spec(
        conv(init="zeros", bias="false", act="tanh"), "linear: {out: 3, init: zeros, bias: false}"
    )
    assert [code for code, _ in remarks(text)] == ["no-gradient"]
    assert unmoved_layers(text) == {"conv1", "linear1"}
    assert unmoved_layers(fixed(text)) == set()


@pytest.mark.parametrize(
    ("code", "line", "layers"),
    [
        ("zeros-before-relu", 3, [conv(init="zeros", act="relu"), "linear: 3"]),
        ("linear-network", 3, [conv(), "avgpool: 2", conv(norm="batchnorm"), "linear: 3"]),
        ("linear-network", 3, [conv(), "flatten", "dropout", "linear: 3", "softmax"]),
        ("linear-network", 3, [conv(repeat=2), f"residual: [{conv()}]", "linear: 3"]),
        ("no-gradient", 5, [CONV, "linear: 1", "l2norm", "linear: 3"]),
        ("no-gradient", 4, [CONV, conv(out=1, norm="rmsnorm"), "linear: 3"]),
        ("no-gradient", 4, [CONV, f"residual: {{body: [{CONV}], drop_path: 1}}", "linear: 3"]),
        ("stacked-linear", 4, ["linear: 2", "linear: 3"]),
        ("squashed-twice", 5, [CONV, "linear: {out: 3, act: softmax}", "softmax"]),
        ("squashed-twice", 6, [CONV, "softmax", "global_avgpool", "log_softmax"]),
        ("squashed-twice", 5, [CONV, "linear: {out: 3, act: sigmoid}", "softmax"]),
        ("rectified-scores", 4, [CONV, "linear: {out: 10, act: relu}"]),
        ("rectified-scores", 5, [CONV, "linear: 64", "relu", "dropout", "softmax"]),
        ("constant-softmax", 4, [CONV, "linear: {out: 1, act: softmax}"]),
    ],
)
def test_each_warning_has_its_line_and_a_fix(code, line, layers):
    assert remarks(spec(*layers)) == [(code, line)]
    fixed(spec(*layers))


def test_a_guess_that_numbers_are_class_scores_says_how_to_deny_it():
    layers = CONV, "linear: {out: 4, act: relu}"
    assert "`task: regress`" in load_text(spec(*layers)).diagnostics[0].message
    assert "`task: regress`" not in load_text(spec(*layers, "softmax")).diagnostics[0].message


def test_rounded_probabilities_are_not_squashed_again():
    assert fixed(spec(CONV, "linear: 3", "sigmoid", "round")) == spec(CONV, "linear: 3", "sigmoid")


def test_a_fix_switches_off_what_the_defaults_give():
    text = spec("linear: 8", "linear: 64", head="task: classify\ndefaults: {linear: {act: relu}}\n")
    assert fixed(text).endswith("linear: {out: 64, act: none}\n")


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("cancelled-bias", spec(conv(), "batchnorm", "relu")),
        ("cancelled-bias", spec(conv(norm="instancenorm", act="relu"))),
        ("detached-weights", spec(CONV, "detach", "linear: 3")),
        ("field-exceeds-input", spec(conv(act="relu", repeat=6), "linear: 3")),
        ("small-field", spec(CONV, CONV, "global_avgpool", "linear: 3", side=128)),
        ("switched-off-operand", spec(CONV, f"residual: [{conv(**{'if': 'false'})}]")),
        (
            "switched-off-operand",
            spec(
                CONV,
                conv(name="a"),
                conv(name="b", **{"if": "false", "from": "conv1"}),
                "add: [a, b]",
            ),
        ),
    ],
)
def test_notes(code, text):
    assert [(x.code, x.severity) for x in load_text(text).diagnostics] == [(code, "note")]


def test_a_note_fails_nothing(tmp_path):
    (tmp_path / "spec.yaml").write_text(spec(conv(), "batchnorm", "relu"))
    done = cli("check", "--strict", cwd=tmp_path)
    assert done.returncode == 0
    assert "note[cancelled-bias]" in done.stderr and "bias: false" in done.stderr


@pytest.mark.parametrize(
    "layers",
    [
        [f"residual: {{body: [{conv(norm='{batchnorm: {init: zeros}}')}], act: relu}}"],
        [f"residual: [{CONV}, {conv(init='zeros')}, layer_scale: 0]"],
        [conv(init="zeros", act="gelu")],
        [conv(out=2, norm="batchnorm"), conv(act="relu")],
        ["linear: 2", "linear: {out: 16, act: relu}"],
        ["instancenorm", "relu", "global_avgpool"],
        ["instancenorm", conv(), "global_avgpool"],
        ["instancenorm", "global_maxpool"],
        ["groupnorm: 2", "global_avgpool"],
        ["round", "sub: [prev, conv1]", "detach", "add: [prev, conv1]"],
        ["softmax: positions", "softmax"],
        [
            conv(name="a"),
            conv(name="shortcut", **{"if": "false", "from": "conv1"}),
            "add: [a, prev]",
        ],
    ],
    ids=str,
)
def test_designs_that_are_meant_learn_and_draw_no_remark(layers):
    text = spec(conv(act="tanh"), *layers, "linear: 3")
    assert remarks(text) == []
    assert unmoved_layers(text) == set()


@pytest.mark.parametrize(
    "text",
    [
        spec("linear: 10", "softmax"),
        spec(conv(), "maxpool: 2", "linear: 10"),
        spec(CONV, "linear: {out: 128, act: relu}"),
        spec(CONV, "linear: {out: 4, act: relu}", head="task: regress\n"),
        spec(CONV, "global_avgpool", "flatten", head="task: classify\n"),
        spec(conv(act="sign", freeze="true"), "linear: 3"),
        spec(CONV, "linear: 4", "linear: 100"),
        spec(CONV, "linear: {out: 32, freeze: true}", "linear: 3"),
        spec(CONV, "linear: 32", "linear: {out: 3, freeze: true}"),
        spec("linear: {out: 8, act: relu}", "linear: {out: 75, act: relu}", side=5),
        spec(CONV, CONV, conv(out=3), side=128),
        spec(CONV, CONV, "linear: 3", side=128),
        spec(CONV, "se", CONV, "global_avgpool", "linear: 3", side=128),
        spec(CONV, f"residual: {{body: [{CONV}], repeat: 8}}", "linear: 3"),
    ],
)
def test_what_is_not_proved_is_not_said(text):
    assert remarks(text) == []


@pytest.mark.parametrize("name", bundled_names())
def test_bundled_specs_draw_no_remark(name):
    assert archspec.load(name).diagnostics == []


def test_a_misspelt_field_hides_no_later_mistake():
    text = spec("conv: {name: a, out: 8, kernal: 3}", "relu", conv(name="b"), "add: [a, b]")
    assert [(x.code, x.line) for x in errors_in(text)] == [
        ("unknown-field", 3),
        ("shape-mismatch", 6),
    ]


def test_check_says_from_where_shapes_are_unchecked(tmp_path):
    (tmp_path / "spec.yaml").write_text(
        spec("conv: {name: a, out: 8}", conv(name="b"), "add: [a, b]")
    )
    assert "from spec.yaml:4 on, shapes are unchecked" in cli("check", cwd=tmp_path).stderr
