"""`optimize=True` gives the plain module's values, and still behaves as a module."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from random_networks import well_conditioned
from random_specs import RandomSpec
from support import assert_close, lively, load_text, random_inputs

import archspec
from archspec.backends.pytorch import overwrite
from archspec.backends.pytorch.kernels import FusedConv, FusedLinear
from archspec.verify.compare import outputs_of

SMALL = """
    input: [4, 9, 9]
    layers:
      - conv: {out: 8, kernel: 3, padding: 1, norm: batchnorm, act: relu6}
      - residual:
          body: [{conv: {out: 8, kernel: 3, padding: 1, act: silu}}, {conv: {out: 8, kernel: 1}}]
          act: relu
      - se: 2
      - global_avgpool
      - dropout
      - linear: {out: 5, act: tanh}
"""


@pytest.fixture(autouse=True)
def kernels_at_any_size(monkeypatch):
    monkeypatch.setattr(overwrite, "_LEAST_MACS", 1)


def pair(network):
    plain = lively(network)
    return plain, archspec.build(network, weights=plain, optimize=True)


def assert_agree(plain, fast, inputs, *, must_respond=True):
    """In either layout, with the inputs left as they were and the outputs laid out as usual."""
    wanted = outputs_of(plain, inputs)
    for given in inputs, [x.movedim(1, -1).contiguous().movedim(-1, 1) for x in inputs]:
        before = [x.clone() for x in given]
        got = outputs_of(fast, given)
        assert_close(got, wanted, must_respond=must_respond)
        assert all(map(torch.equal, given, before))
        assert all(output.is_contiguous() for output in got)


@pytest.mark.parametrize(
    "name",
    [
        *("resnet18", "seresnet50", "densenet121", "efficientnet_b0", "mobilenet_v3_small"),
        *("shufflenet_v2_x1_0", "convnext_tiny", "repvgg_a0", "googlenet", "yolo"),
    ],
)
def test_the_zoo_agrees_at_two_sizes(name):
    network = archspec.load(name, input=[3, 64, 64])
    plain, fast = pair(network)
    assert_agree(plain, fast, random_inputs(network))
    assert_agree(plain, fast, [torch.randn(3, 3, 96, 64)])


@pytest.mark.parametrize("name", ["siamese", "tcn", "dcgan", "lenet5"])
def test_other_kinds_of_network_agree(name):
    network = archspec.load(name)
    assert_agree(*pair(network), random_inputs(network))


def test_random_specs_agree():
    networks = list(well_conditioned(RandomSpec(seed).spec for seed in range(60)))
    assert len(networks) > 30
    for network in networks:
        assert_agree(*pair(network), random_inputs(network), must_respond=False)


@pytest.mark.parametrize(
    "act",
    [
        *("relu", "relu6", "sigmoid", "tanh", "hardswish", "hardsigmoid", "silu", "gelu", "mish"),
        *("{gelu: {approximate: tanh}}", "{leaky_relu: 0.3}", "elu", "prelu", "softmax", "abs"),
    ],
)
def test_every_activation_after_every_kernel(act):
    network = load_text(f"""
        input: [4, 5, 5]
        layers:
          - affine: {{mul: 5}}
          - conv: {{out: 4, kernel: 3, act: {act}}}
          - residual: {{body: [tanh, {{conv: {{out: 4, kernel: 1}}}}], act: {act}}}
          - linear: {{out: 6, act: {act}}}
    """)
    assert_agree(*pair(network), random_inputs(network))


@pytest.mark.parametrize(
    "layers",
    [
        "relu",
        "dropout, flatten, relu",
        "{slice: {end: 2}}, relu",
        "tanh, {add: [input, prev]}",
        "se",
        "tanh, {conv: {out: 4, kernel: 1}}, {add: [prev, input]}",
        "{tanh: {name: a}}, relu, {concat: [prev, a]}",
        "{tanh: {name: a}}, {add: [a, a, a]}",
        "{tanh: {name: a}}, {slice: {name: view}}, {relu: {from: a}}, {concat: [prev, view]}",
        "{tanh: {name: a}}, {slice: {name: view}}, {conv: {out: 4, kernel: 3, padding: 1}},"
        " {add: [prev, a]}, {concat: [prev, view]}",
        "{tanh: {name: a}}, global_avgpool, {add: {from: [prev, a], broadcast: true}}",
        "{tanh: {name: a}}, global_avgpool, {mul: [prev, a]}",
        "{group: {name: g, layers: [relu, {conv: {out: 4, kernel: 1}}]}},"
        " {group: {share: g, layers: [relu, {conv: {out: 4, kernel: 1}}]}}, relu",
        "{conv: {out: 1, kernel: 1}}, {residual: [tanh, {conv: {out: 1, kernel: 3, padding: 1}}]}",
        "global_maxpool, {residual: [tanh, {conv: {out: 4, kernel: 1}}]}",
    ],
)
def test_nothing_is_overwritten_while_it_is_needed(layers):
    network = load_text(f"input: [4, 6, 6]\nlayers: [{layers}]")
    assert_agree(*pair(network), random_inputs(network))


def test_outputs_are_named_and_not_overwritten():
    network = load_text("""
        inputs: {image: [4, 6, 6]}
        outputs: [a, b, {name: aux, train_only: true}]
        layers: [{conv: {name: a, out: 4, kernel: 1}}, {relu: {name: b}}, {tanh: {name: aux}}]
    """)
    (plain, fast), inputs = pair(network), random_inputs(network)
    assert_agree(plain, fast, inputs)
    assert fast(image=inputs[0])._fields == ("a", "b")


@pytest.fixture
def small():
    network = load_text(SMALL)
    (plain, fast), inputs = pair(network), random_inputs(network)
    fast(*inputs)
    return plain, fast, inputs


def test_kernels_take_in_the_sum_and_the_activations(small):
    _, fast, inputs = small
    assert isinstance(fast.get_submodule("conv1"), FusedConv)
    assert isinstance(fast.get_submodule("linear1"), FusedLinear)
    assert [name for name, _ in fast.residual1.named_children()] == ["conv1", "conv2"]
    *_, product = fast.se1.children()
    assert product(x := torch.ones(1), torch.ones(1)) is x
    assert not fast(inputs[0].requires_grad_()).requires_grad


def test_a_nan_in_the_input_shows_in_the_output(small):
    _, fast, (x,) = small
    x[0, 0, 0, 0] = torch.nan
    assert fast(x).isnan().all(1).tolist() == [True, False]


@pytest.mark.parametrize(
    ("shape", "says"),
    [((3, 5, 5), "4 channels"), ((4, 2, 2), "Kernel size"), ((4, 6, 6), "cannot be multiplied")],
)
def test_an_input_that_does_not_fit_gets_the_usual_error(shape, says):
    network = load_text("input: [4, 5, 5]\nlayers: [{conv: {out: 2, kernel: 3}}, {linear: 2}]")
    with pytest.raises(RuntimeError, match=says):
        archspec.build(network, optimize=True)(torch.randn(2, *shape))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_the_kernels_are_what_runs(small):
    _, fast, inputs = small
    with torch.profiler.profile() as profile:
        fast(*inputs)
    ran = {event.key.removeprefix("mkldnn::") for event in profile.key_averages()}
    assert {"_convolution_pointwise", "_convolution_pointwise_", "_linear_pointwise"} <= ran


def test_it_refuses_training(small):
    _, fast, _ = small
    assert fast.eval() is fast
    for module in fast, torch.nn.Sequential(fast):
        with pytest.raises(archspec.ArchspecError, match="without `optimize`"):
            module.train()
    assert not any(module.training for module in fast.modules())


def test_copies_are_their_own(small):
    plain, fast, inputs = small
    for twin in copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)):
        assert_agree(plain, twin, inputs)
        assert_agree(copy.deepcopy(plain).double(), twin.double(), [inputs[0].double()])
        assert_agree(plain, twin.float(), inputs)
    assert_agree(plain, fast, inputs)


def test_a_fresh_process_can_unpickle_it(small, tmp_path):
    _, fast, inputs = small
    (tmp_path / "saved").write_bytes(pickle.dumps((fast, inputs[0], fast(*inputs))))
    code = "import pickle; m, x, y = pickle.load(open('saved', 'rb')); assert m(x).allclose(y)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_new_weights_take_effect(small):
    _, fast, inputs = small
    other = archspec.build(load_text(SMALL), optimize=True)
    fast.load_state_dict(other.state_dict())
    assert fast(*inputs).equal(other(*inputs))


def test_it_runs_where_the_kernels_do_not(small):
    plain, fast, inputs = small
    wanted = outputs_of(plain, inputs)
    with torch.autocast("cpu"):
        assert_close([fast(*inputs)], wanted, 5e-2)
    with torch.inference_mode():
        assert_agree(plain, copy.deepcopy(fast), inputs)
    assert_close([torch.compile(fast, fullgraph=True, backend="eager")(*inputs)], wanted)
    assert_close([torch.export.export(fast, tuple(inputs)).module()(*inputs)], wanted)
    assert fast.to("meta")(inputs[0].to("meta")).shape == (2, 5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_it_runs_on_a_gpu(small):
    plain, fast, inputs = small
    assert_agree(plain.double().cuda(), fast.double().cuda(), [inputs[0].double().cuda()])


@pytest.mark.parametrize("given", [None, {"conv1.weight": torch.ones(8, 4, 3, 3) / 9}])
def test_missing_weights_are_drawn_as_in_a_plain_build(given):
    network, built = load_text(SMALL), []
    for optimize in False, True:
        torch.manual_seed(3)
        built.append(archspec.build(network, weights=given, partial=True, optimize=optimize).eval())
    assert_agree(*built, random_inputs(network))
