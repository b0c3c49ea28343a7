"""`inspect`: its figures against plain PyTorch, its verdicts, and the fixes that it offers."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import archspec
from archspec.runtime.inspection.prognosis import why_hopeless
from tests.helpers.support import cli, load_text

HEAD = "global_avgpool", "linear: 10"


def conv(fields="act: relu"):
    return f"conv: {{out: 12, kernel: 3, padding: same, {fields}}}"


def spec(*layers, shape="[3, 8, 8]"):
    return f"input: {shape}\nlayers:\n" + "".join(f"  - {layer}\n" for layer in layers)


PLAIN = spec(conv(), conv("act: relu, repeat: 29"), *HEAD)
SOUND = spec(conv("norm: batchnorm, act: relu"), "dropout", *HEAD)


def verdicts(result):
    return [(x["code"], x["line"]) for x in result.diagnostics if x["severity"] == "warning"]


def applied(text, fix):
    for edit in sorted(fix["edits"], key=lambda edit: -edit["start"]):
        text = text[: edit["start"]] + edit["text"] + text[edit["end"] :]
    return text


def test_the_figures_are_those_of_the_module(tmp_path):
    torch.manual_seed(0)
    module = archspec.build(spec("linear: {out: 40, act: relu}", "linear: 1", shape="[6]"))
    with torch.no_grad():
        module.linear1.bias[:10] = -100
    x = torch.randn(16, 6)
    np.save(tmp_path / "x.npy", x.numpy())
    first, relu, last = archspec.inspect(module, tmp_path / "x.npy").layers
    before = module.linear1(x).detach()
    hidden = before.relu()
    assert first.spread == pytest.approx(float(before.std(correction=0)), rel=1e-4)
    share = (hidden.var(0, correction=0).mean() / hidden.square().mean()).sqrt()
    assert relu.input_share == pytest.approx(float(share), rel=1e-4)
    assert relu.dead == pytest.approx(float((hidden == 0).all(0).float().mean()))
    assert relu.dead >= 0.25
    assert last.gradient == pytest.approx(1)
    assert relu.gradient == pytest.approx(module.linear2.weight.norm().item(), rel=1e-4)


def test_saturated_units_are_counted():
    steep = spec("linear: {out: 16, init: {normal: 100}, act: tanh}", "linear: 2")
    assert archspec.inspect(steep).layers[1].saturated > 0.95
    assert archspec.inspect(steep.replace("100", "0.01")).layers[1].saturated == 0


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        (PLAIN, "vanishing-signal", 4),
        (spec(conv(), conv("act: sigmoid, repeat: 12"), *HEAD), "vanishing-signal", 4),
        (spec(conv(), conv("act: relu, bias_init: -9"), conv(), *HEAD), "vanishing-signal", 4),
        (spec(conv("act: relu, init: {normal: 1}, repeat: 16"), *HEAD), "exploding-signal", 3),
        (
            spec("linear: {out: 32, norm: batchnorm, act: relu, repeat: 70}", "linear: 10"),
            "exploding-gradient",
            3,
        ),
        (spec(conv("act: tanh"), "log", *HEAD), "not-finite", 4),
        (spec(*[conv("act: exp")] * 5, *HEAD), "exploding-signal", 6),
        (spec(conv(), "attention: {heads: 2, repeat: 14}", *HEAD), "vanishing-signal", 4),
        (spec(conv(), "linear: {out: 1, act: relu, bias_init: -9}"), "vanishing-signal", 4),
        (spec(conv(), *HEAD, "detach"), "vanishing-gradient", 6),
        (
            spec(conv("act: relu, init: {normal: 1e-5}, repeat: 12"), *HEAD),
            "vanishing-signal",
            3,
        ),
    ],
    ids=lambda value: "spec" if "\n" in str(value) else None,
)
def test_a_failure_has_its_line_and_fixes_that_cure_it(text, code, line):
    result = archspec.inspect(text)
    assert not result.sound
    assert verdicts(result) == [(code, line)]
    fixes = result.diagnostics[-1]["fixes"]
    assert fixes
    for fix in fixes:
        assert archspec.inspect(applied(text, fix)).sound


@pytest.mark.parametrize("depth", [48, 50, 52])
def test_another_draw_of_the_weights_does_not_pass_for_a_fix(depth):
    """A batch norm cancels the scale that `init` gives."""
    text = spec(f"linear: {{out: 64, norm: batchnorm, act: relu, repeat: {depth}}}", "linear: 10")
    (fix,) = archspec.inspect(text).diagnostics[-1]["fixes"]
    assert "`residual`" in fix["title"]


def test_thirty_plain_convs_learn_only_with_the_first_fix():
    def final_loss(text):
        torch.manual_seed(0)
        labels = torch.arange(16) % 2
        x = torch.randn(16, 3, 8, 8) + labels.view(-1, 1, 1, 1) * 2 - 1
        module = archspec.build(text)
        optimiser = torch.optim.Adam(module.parameters(), 1e-3)
        for _ in range(60):
            optimiser.zero_grad()
            (loss := torch.nn.functional.cross_entropy(module(x), labels)).backward()
            optimiser.step()
        return loss.item()

    fix = archspec.inspect(PLAIN).diagnostics[-1]["fixes"][0]
    assert final_loss(PLAIN) > 0.68
    assert final_loss(applied(PLAIN, fix)) < 0.35  # Half the loss of a guess.


@pytest.mark.parametrize(
    "text",
    [
        SOUND,
        spec(conv(), f"residual: {{repeat: 30, body: [{conv()}]}}", *HEAD),
        spec(conv(), f"residual: [{conv()}, {conv('init: zeros')}]", *HEAD),
        spec(conv(), "global_avgpool", "linear: {out: 10, init: zeros, bias_init: 0}"),
        spec(conv("act: relu, freeze: true"), *HEAD, "softmax"),
        spec("maxpool: 2"),
        spec(conv(), "global_avgpool", "linear: {out: 10, init: {normal: 1e-6}}"),
        spec("log", conv(), *HEAD),
        spec("avgpool: 2", "pow: 0.3", conv(), *HEAD),
        spec(conv(), "detach", *HEAD),
        spec(conv(), "round", "sub: [prev, conv1]", "detach", "add: [prev, conv1]", *HEAD),
        spec(conv(), *HEAD, "parameter: {shape: [10], init: 0}") + "outputs: [linear1, parameter1]",
        spec(conv(), *HEAD, "compare: {op: gt, value: 9}") + "outputs: [linear1, compare1]",
    ],
)
def test_sound_networks_get_no_verdict(text):
    result = archspec.inspect(text)
    assert result.sound
    assert verdicts(result) == []


@pytest.mark.slow
def test_resnet152_is_sound_even_on_one_small_picture(tmp_path):
    Image.radial_gradient("L").save(picture := tmp_path / "x.png")
    assert archspec.inspect("resnet152", input=[3, 64, 64]).sound
    assert archspec.inspect("resnet152", picture, input=[3, 32, 32]).sound


@pytest.mark.slow
@pytest.mark.parametrize("name", ["alexnet", "googlenet_paper", "squeezenet1_1", "vgg16"])
def test_the_deep_bundled_specs_without_norms_start_well(name):
    network = archspec.load(name, input=[3, 32, 32] if name == "vgg16" else None)
    assert why_hopeless(network) is None


@pytest.mark.parametrize(
    "layers",
    [
        "  - conv:\n      out: 3\n      repeat: 30\n\n",
        "  - conv: 3\n" * 30,
        "  - {conv: {out: 3, repeat: 30}}\n",
        "  - conv: {out: 4, repeat: 30}  # The first changes the shape.\n",
    ],
    ids=["block", "short", "braces", "wider"],
)
def test_residuals_are_offered_however_a_layer_is_written(layers):
    defaults = "defaults: {conv: {kernel: 3, padding: same, act: relu}}"
    text = f"{defaults}\ninput: [3, 4, 4]\nlayers:\n{layers}  - linear: 2\n"
    (fix,) = [
        x for x in archspec.inspect(text).diagnostics[-1]["fixes"] if "residual" in x["title"]
    ]
    assert load_text(applied(text, fix)).params == load_text(text).params


def test_a_gradient_is_judged_past_a_straight_through_estimator():
    steep = "linear: {out: 16, init: {normal: 1e6}, act: tanh}"
    rounding = "round", "sub: [prev, linear1]", "detach", "add: [prev, linear1]"
    result = archspec.inspect(spec(steep, *rounding, "linear: 2"))
    assert verdicts(result) == [("vanishing-gradient", 3)]


def test_rounding_error_is_no_signal():
    layers = "instancenorm", "avgpool: 2", "global_avgpool", "linear: {out: 3, bias: false}"
    result = archspec.inspect(spec(conv(), *layers))
    assert verdicts(result) == [("vanishing-signal", 6)]


def test_frozen_layers_that_lose_the_signal_ask_for_weights():
    result = archspec.inspect(spec(conv("act: relu, freeze: true, repeat: 30"), *HEAD))
    assert "--weights" in result.diagnostics[-1]["message"]


def test_it_works_in_inference_mode(tmp_path):
    Image.effect_noise((8, 8), 60).save(picture := tmp_path / "x.png")
    with torch.inference_mode():
        result = archspec.inspect(SOUND, picture, output=tmp_path / "heat.png")
    assert result == archspec.inspect(SOUND, picture, output=tmp_path / "again.png")
    assert (tmp_path / "heat.png").read_bytes() == (tmp_path / "again.png").read_bytes()


def test_an_output_is_refused_before_any_sample_is_read(tmp_path):
    (page := tmp_path / "old.html").touch()
    (broken := tmp_path / "broken.png").touch()
    with pytest.raises(archspec.ArchspecError, match="already exists"):
        archspec.inspect(SOUND, broken, output=page)


def test_a_closing_softmax_has_no_gradient_to_show():
    *_, scores, softmax = archspec.inspect(spec(conv(), *HEAD, "softmax")).layers
    assert (scores.gradient, softmax.gradient) == (pytest.approx(1), None)


def test_noise_has_the_scale_that_the_network_expects():
    text = spec("normalize: {mean: 5000, std: [1000, 10, 100]}", conv("act: tanh"), *HEAD)
    assert archspec.inspect(text).layers[0].spread == pytest.approx(1.1, abs=0.2)


def test_what_check_has_proved_is_said_once():
    result = archspec.inspect(spec(conv(), "instancenorm", *HEAD))
    assert not result.sound
    assert verdicts(result) == [("constant-output", 4)]


def test_the_program_keeps_its_module_and_its_random_numbers():
    module = archspec.build(SOUND)
    weights = {key: value.clone() for key, value in module.state_dict().items()}
    random = torch.get_rng_state()
    with torch.no_grad():
        assert archspec.inspect(module).sound
    assert archspec.inspect(PLAIN) == archspec.inspect(PLAIN)
    assert torch.get_rng_state().equal(random)
    assert all(value.equal(weights[key]) for key, value in module.state_dict().items())


@pytest.mark.parametrize("level", [0, 200])
def test_one_blank_picture_is_enough_for_a_verdict(tmp_path, level):
    Image.new("RGB", (8, 8), (level,) * 3).save(picture := tmp_path / "blank.png")
    assert archspec.inspect(SOUND, picture).sound
    assert not archspec.inspect(PLAIN, [picture, picture]).sound


def test_a_search_can_ask_what_is_hopeless():
    assert why_hopeless(load_text(SOUND)) is None
    assert why_hopeless(load_text(PLAIN)).code == "vanishing-signal"
    assert why_hopeless(load_text(spec(conv(), "dropout: 1", *HEAD))).code == "constant-output"


@pytest.mark.slow
def test_the_command_prints_a_table_to_its_depth_and_the_line(tmp_path):
    (tmp_path / "spec.yaml").write_text(PLAIN)
    done = cli("inspect", "--depth", "2", cwd=tmp_path)
    assert done.returncode == 0
    assert len(done.stdout.splitlines()) > 30 and "█" in done.stdout
    assert "warning[vanishing-signal]" in done.stderr and "spec.yaml:4:" in done.stderr


@pytest.mark.slow
def test_the_command_writes_a_page_beside_its_json(tmp_path):
    (tmp_path / "spec.yaml").write_text(PLAIN)
    Image.effect_noise((8, 8), 60).save(tmp_path / "x.png")
    done = cli("inspect", "spec.yaml", "x.png", "-o", "page.html", "--json", cwd=tmp_path)
    assert [x["code"] for x in json.loads(done.stdout)["diagnostics"]][-1] == "vanishing-signal"
    assert "vanishing-signal" in (tmp_path / "page.html").read_text("utf-8")
