"""Weights that got `input_scale` and `output_scale` in training, for a spec without them."""

import pytest
import torch
from support import assert_close

import archspec
from archspec.models.opening import open_model
from archspec.training.starting_point import starting_weights

OPENING = "params: {w: 8, classes: 1}\ninput: [2, 12]\n"
BODY = "group: {name: body, layers: [conv: {out: $w, kernel: 3, act: relu}]}"
HEAD = "linear: {name: head, out: $classes}"
INPUT_SCALE = "normalize: {name: input_scale, mean: [900, 2], std: [30, 0.5]}"
OUTPUT_SCALE = "affine: {name: output_scale, mul: 4000.0, add: 250.0}"


def spec(*layers):
    return f"{OPENING}layers: [{', '.join(layers)}]\n"


PLAIN = spec(BODY, HEAD)
SIGNALS = torch.linspace(0, 1000, 72).reshape(3, 2, 12)


@pytest.fixture
def trained():
    return archspec.build(spec(INPUT_SCALE, BODY, HEAD, OUTPUT_SCALE)).eval()


def assert_same(module, other):
    assert_close([module.eval()(SIGNALS).detach()], [other(SIGNALS).detach()], 1e-5)


@pytest.mark.parametrize("form", ["file", "module", "state_dict", "hooked", "by scope"])
def test_the_spec_that_was_trained_gets_the_scaling_with_the_weights(
    trained, form, caplog, tmp_path
):
    if form == "hooked":
        trained.head.register_forward_hook(lambda *_: None)
    weights = {"state_dict": trained.state_dict(), "by scope": {"body": trained, "head": trained}}
    if form in ("file", "by scope"):
        path = archspec.save(trained, tmp_path / "trained.safetensors")
        weights |= {"file": path, "by scope": {"body": path, "head": path}}
    built = archspec.build(PLAIN, weights=weights.get(form, trained))
    assert_same(built, trained)
    assert "added the layer `input_scale`" in caplog.text
    assert "added the layer `output_scale`" in caplog.text
    assert_same(archspec.build(archspec.save(built, tmp_path / "again.safetensors")), trained)


def test_a_wider_network_gets_it_too(trained):
    assert_same(archspec.build(PLAIN, params={"w": 11}, weights=trained, partial=True), trained)


def test_a_new_head_is_not_scaled(trained):
    other = open_model(archspec.load(PLAIN, params={"classes": 3}), None, trained, partial=True)
    dropped = starting_weights(archspec.load(PLAIN), trained, partial=False, keep_head=False)
    for network, _, report in other, dropped:
        assert [x.name for x in network.layers if "scale" in x.name] == ["input_scale"]
        assert "`output_scale` isn't added" in str(report)


def test_a_spec_with_the_same_scaling_under_other_names_is_left_alone(trained):
    own = spec(INPUT_SCALE, BODY, HEAD, OUTPUT_SCALE).replace("put_scale", "going")
    assert not open_model(own, weights=trained).report.notes


def test_a_spec_with_other_scaling_is_another_network(trained):
    with pytest.raises(archspec.WeightsError, match="mean"):
        archspec.build(spec("normalize: {mean: 1, std: 2}", BODY, HEAD), weights=trained)


@pytest.mark.parametrize("before", ["tanh", "normalize: {mean: 1, std: 2}"])
def test_scaling_that_has_no_place_is_never_dropped_in_silence(trained, before):
    other, weights = spec(before, BODY, HEAD), {"body": trained.state_dict()}
    with pytest.raises(archspec.WeightsError, match="trained with `input_scale`"):
        open_model(other, weights=weights)
    assert "mean: [900, 2]" in str(open_model(other, weights=weights, partial=True).report)


def test_load_state_dict_names_the_cause_and_the_fix(trained, caplog):
    built = archspec.build(PLAIN)
    with pytest.raises(RuntimeError, match=r"`input_scale` and `output_scale`.*archspec\.build"):
        built.load_state_dict(trained.state_dict())
    caplog.clear()
    built.load_state_dict(trained.state_dict(), strict=False)
    assert "`input_scale` and `output_scale`" in caplog.text
