"""Weights know the network that they belong to."""

import copy
import pickle

import pytest
import timm.layers
import timm.models
import torch
from safetensors.torch import save_file
from support import assert_close, load_text, random_inputs, responsive
from torch import nn

import archspec
from archspec.models.matching.load import load_weights
from archspec.verify.compare import outputs_of

SPEC = """
params:
  {act: silu, p: 0.1, eps: 1e-5, padding: half, classes: 3, init: default, mean: 0.5,
   pool: maxpool, extra: identity, tail: identity}
input: [3, 12, 12]
layers:
  - normalize: {name: scaled, mean: $mean, std: 1}
  - add: [scaled, input]
  - conv: {out: 4, kernel: 3, stride: 2, padding: $padding, init: $init}
  - batchnorm: {name: bn1, eps: $eps}
  - $act: {name: act}
  - $pool: 2
  - $extra
  - dropout: $p
  - global_avgpool
  - linear: {name: fc, out: $classes}
  - $tail
"""


def network(**params):
    return load_text(SPEC, params=params)


@pytest.fixture
def model():
    return responsive(network())


@pytest.fixture(params=["module", "state_dict", "checkpoint", "wrapped", "saved"])
def weights(request, model, tmp_path):
    """The model's weights, in each form that carries a record."""
    if request.param == "saved":
        return archspec.save(model, tmp_path / "run.safetensors")
    if request.param in ("checkpoint", "wrapped"):
        parent = nn.ModuleDict({"net": model}) if request.param == "wrapped" else model
        torch.save({"model": parent.state_dict(), "epoch": 1}, tmp_path / "last.pt")
        return tmp_path / "last.pt"
    return model if request.param == "module" else model.state_dict()


def test_another_function_is_refused_at_its_first_difference(weights):
    differences = {
        "`act` was silu, and is now relu": {"act": "relu", "tail": "softmax"},
        "`bn1` had `eps: 1e-05`, and now has `eps: 0.001`": {"eps": 1e-3},
        "`conv1` had `padding: half`, and now has `padding: same`": {"padding": "same"},
        "`scaled` had `mean: 0.5`": {"mean": 0.4},
        "`avgpool1` was maxpool": {"pool": "avgpool"},
        "`tanh1` (tanh) is new": {"extra": "tanh"},
        "`softmax1` (softmax) is new": {"tail": "softmax"},
        "`act` (silu) is gone": {"act": "identity"},
    }
    for words, params in differences.items():
        with pytest.raises(archspec.WeightsError) as caught:
            archspec.build(network(**params), weights=weights)
        assert words in str(caught.value)


def test_what_only_training_or_the_size_changes_is_no_difference(weights, model, caplog):
    others = [network(p=0.5, init="kaiming", extra="dropout"), network(padding=1, tail="dropout")]
    for other in *others, load_text(SPEC, input=[3, 23, 19]):
        inputs = random_inputs(other)
        built = archspec.build(other, weights=weights).eval()
        assert_close(outputs_of(built, inputs), outputs_of(model, inputs))
    assert not caplog.text


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("concat: [a, b]", "concat: [b, a]", "read `a`, `b`, and now reads `b`, `a`"),
        ("add: [a, b]", "add: [b, a]", None),
        ("add: [a, b], linear: 2", "add: [a, b], flatten, linear: 2", None),
    ],
)
def test_wiring_counts(old, new, words):
    text = "{input: [2, 3], layers: [conv: {name: a, out: 2, kernel: 1}, tanh: {name: b}, %s]}"
    weights = archspec.build(text % old).state_dict()
    changes = load_weights(archspec.load(text % new), weights, partial=True).changes
    assert [words in str(each) for each in changes] == [True] if words else not changes


def test_load_state_dict_checks_the_record_unless_it_is_not_strict(model):
    other = archspec.build(network(act="relu"))
    with pytest.raises(RuntimeError, match="`act` was silu"):
        other.load_state_dict(model.state_dict())
    other.load_state_dict(model.state_dict(), strict=False)
    archspec.build(network(p=0.3)).load_state_dict(model.state_dict())
    assert torch.equal(other.fc.weight, model.fc.weight)


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model.register_forward_hook(lambda *_: None),
        lambda model: model.act.register_forward_pre_hook(lambda *_: None),
        lambda model: setattr(model, "fc", nn.Sequential(nn.Linear(4, 3))),
        lambda model: setattr(model.conv1, "padding", (0, 0)),
    ],
)
def test_a_hook_or_an_edit_elsewhere_does_not_switch_the_check_off(edit, model):
    other = archspec.build(network(act="relu"))
    edit(model)
    for source, target in (model, other), (other, model):
        with pytest.raises(RuntimeError, match="`act` was"):
            target.load_state_dict(source.state_dict())
    with pytest.raises(archspec.WeightsError, match="`act` was silu"):
        archspec.build(network(act="relu"), weights=model.state_dict())


def test_a_replaced_activation_loads_with_a_note(model, caplog):
    other = archspec.build(network())
    model.act = nn.Tanh()
    for source, target in (model, other), (other, model):
        caplog.clear()
        target.load_state_dict(source.state_dict())
        assert "`act` had been changed in Python" in caplog.text


def test_a_replaced_head_of_the_right_shape_loads(model):
    model.fc = nn.Linear(4, 7)
    other, edited = archspec.build(network(classes=7)), archspec.build(network())
    edited.fc = nn.Linear(4, 7)
    other.load_state_dict(model.state_dict())
    edited.load_state_dict(other.state_dict())
    assert torch.equal(edited.fc.weight, model.fc.weight)


def test_the_record_survives_copies_and_changes_no_key(model):
    for copied in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert list(copied.state_dict()) == list(network().graph.weights)
        copied.load_state_dict(archspec.build(network(p=0)).state_dict())
        with pytest.raises(archspec.WeightsError, match="was silu"):
            archspec.build(network(act="relu"), weights=copied.state_dict())


def test_plain_and_optimised_weights_do_not_pass_for_each_other():
    spec = "{input: [1, 4, 4], layers: [normalize: {mean: 0.1, std: 3}, conv: {out: 2, kernel: 3}]}"
    plain, fast = archspec.build(spec), archspec.build(spec, optimize=True)
    for source, target in (plain, fast), (fast, plain):
        with pytest.raises((RuntimeError, archspec.ArchspecError)):
            target.load_state_dict(source.state_dict(), strict=False)
    for weights in fast, fast.state_dict():
        with pytest.raises(archspec.WeightsError, match="optimize=True"):
            archspec.build(spec, weights=weights)


HEAD = "input: [4, 6, 6]\ndefaults: {conv: {out: 4, kernel: 3, padding: same, norm: batchnorm}}\n"


def test_partial_loading_follows_an_inserted_layer(caplog):
    old = responsive(load_text(HEAD + "layers: [conv, conv, relu]"))
    new = HEAD + "layers: [conv, conv: {dilation: 2}, conv, tanh]"
    built = archspec.build(new, weights=old, partial=True)
    assert torch.equal(built.conv3.weight, old.conv2.weight)
    assert torch.equal(built.bn3.running_var, old.bn2.running_var)
    assert not torch.equal(built.conv2.weight, old.conv2.weight)
    for words in "added (2): conv2, bn2", "`tanh1` was relu":
        assert words in caplog.text


@pytest.mark.parametrize(
    ("layers", "may_shift"), [("conv, conv, conv", True), ("conv, se: 2, conv", False)]
)
def test_without_a_record_the_report_tells_of_counted_names(layers, may_shift):
    state = dict(archspec.build(HEAD + "layers: [conv, conv]").state_dict())
    new = load_text(HEAD + f"layers: [{layers}]")
    assert ("shifted" in str(load_weights(new, state, partial=True))) == may_shift


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [
        lambda model: setattr(model, "act", nn.ReLU()),
        lambda model: setattr(model.conv1, "padding", (0, 0)),
        lambda model: setattr(model.scaled, "mean", 0.1),
        lambda model: model.act.register_forward_hook(lambda module, x, y: y * 2),
        lambda model: setattr(model, "forward", lambda x: type(model).forward(model, x).tanh()),
    ],
)
def test_a_changed_module_does_not_pass_for_its_spec(edit, model, tmp_path):
    edit(model)
    with pytest.raises(archspec.WeightsError):
        archspec.build(network(), weights=model)
    with pytest.raises(archspec.WeightsError, match="was changed"):
        archspec.save(model, tmp_path / "run.safetensors")


@pytest.mark.slow
def test_a_changed_module_loads_into_the_spec_that_it_now_is(model, caplog):
    model.act, model.fc = nn.ReLU(), nn.Linear(4, 7)
    other = network(act="relu", classes=7)
    inputs = random_inputs(other)
    for weights in model, model.state_dict():
        built = archspec.build(other, weights=weights).eval()
        assert_close(outputs_of(built, inputs), outputs_of(model, inputs))
    assert "`act`, `fc` had been changed" in caplog.text


BACKBONE = "{use: resnet18, input: [3, 32, 32], layers: [resnet18: {name: b, until: %s}]}"


@pytest.mark.slow
@pytest.mark.parametrize("until", ["layer1", "layer3"])
def test_a_backbone_passes_over_only_what_comes_after_its_end(until, tmp_path):
    shallow, deep = (archspec.build(name).state_dict() for name in ("resnet18", "resnet34"))
    save_file(shallow, tmp_path / "sorted")
    for weights in shallow, dict(shallow), tmp_path / "sorted":
        built = archspec.build(BACKBONE % until, weights={"b": weights})
        assert torch.equal(built.b.conv1.weight, shallow["conv1.weight"])
    earlier = {"gate.weight": torch.ones(1)} | dict(shallow)
    save_file(earlier, tmp_path / "sorted")
    for weights in deep, dict(deep), earlier, tmp_path / "sorted":
        with pytest.raises(archspec.WeightsError, match="extra"):
            archspec.build(BACKBONE % until, weights={"b": weights})


def test_a_scope_is_compared_with_the_same_scope_of_the_record():
    text = "{input: [2], layers: [group: {name: body, layers: [linear: 2, %s]}, linear: %d]}"
    state = archspec.build(text % ("relu", 3)).state_dict()
    built = archspec.build(text % ("relu", 5), weights={"body": state})
    assert torch.equal(built.body.linear1.weight, state["body.linear1.weight"])
    with pytest.raises(archspec.WeightsError, match="was relu"):
        archspec.build(text % ("tanh", 3), weights={"body": state})


@pytest.mark.parametrize("channels", [1, 2, 4, 7])
def test_a_first_conv_is_adapted_as_timm_adapts_it(channels, model, caplog):
    other = load_text(SPEC, input=[channels, 12, 12])
    built = archspec.build(other, weights=model, partial=True)
    wanted = timm.models.adapt_input_conv(channels, model.conv1.weight.detach().clone())
    torch.testing.assert_close(built.conv1.weight, wanted)
    assert f"adapted `conv1.weight` from 3 input channels to {channels}" in caplog.text


VIT = """
input: [3, 8, 12]
layers:
  - conv: {name: patches, out: 4, kernel: 2, stride: 2}
  - tokens
  - class_token
  - position: {like: patches, antialias: true}
"""


@pytest.mark.parametrize(("size", "has_record"), [([3, 8, 12], True), ([3, 8, 8], False)])
def test_a_position_table_is_resampled_as_timm_resamples_it(size, has_record, caplog):
    state = archspec.build(VIT, input=size).state_dict()
    weights = state if has_record else dict(state)
    built = archspec.build(VIT, input=[3, 14, 10], weights=weights, partial=True)
    old = [size[1] // 2, size[2] // 2]
    wanted = timm.layers.resample_abs_pos_embed(state["position1.weight"][None], [7, 5], old)
    torch.testing.assert_close(built.position1.weight, wanted[0])
    assert f"resampled `position1.weight` from 4×{old[1]} positions to 7×5" in caplog.text


def test_relative_biases_are_resampled_for_another_window():
    spec = "{input: [4, 12, 12], layers: [attention: {heads: 2, window: %d, relative_bias: true}]}"
    old = archspec.build(spec % 3)
    built = archspec.build(spec % 4, weights=old, partial=True)
    table = old.attention1.relative_position_bias_table.detach()
    wanted = timm.layers.resize_rel_pos_bias_table_simple(table, (4, 4), (49, 2))
    torch.testing.assert_close(built.attention1.relative_position_bias_table, wanted)


def test_a_refusal_names_the_options_that_the_weights_were_made_with():
    spec = "params: {n: 2}\ninput: [3]\nlayers: [linear: $n]"
    with pytest.raises(archspec.WeightsError, match="this spec's, with --set n=3"):
        archspec.build(spec, weights=archspec.build(spec, params={"n": 3}))
    with pytest.raises(archspec.WeightsError, match="this spec's, with its default params"):
        archspec.build(spec, params={"n": 3}, weights=archspec.build(spec))


def test_a_method_that_was_replaced_on_a_layer_is_not_ignored():
    spec = "input: [2, 4, 4]\nlayers: [conv: {out: 2, kernel: 3}]"
    model = archspec.build(spec)
    model.conv1._conv_forward = lambda x, weight, bias: torch.conv2d(x.flip(2), weight, bias)
    with pytest.raises(archspec.WeightsError, match="something else"):
        archspec.build(spec, weights=model)
