"""`optimize=True` gives the plain module's values, and still behaves as a module."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import twins
from random_networks import well_conditioned
from random_specs import RandomSpec
from support import ROOT, assert_close, load_text, random_inputs, responsive
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import prune

import archspec
from archspec.backends.pytorch.inference.sessions import Session
from archspec.ops.activation import Relu
from archspec.ops.onnx_site import Unsupported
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


@pytest.fixture
def runs(monkeypatch):
    """The feed and the results of each run in ONNX Runtime."""
    outputs, run = [], Session.run

    def recorded(session, feed):
        if results := run(session, feed):
            outputs.append((feed, results))
        return results

    monkeypatch.setattr(Session, "run", recorded)
    return outputs


def pair(network):
    plain = responsive(network)
    return plain, archspec.build(network, weights=plain, optimize=True)


def assert_agree(plain, fast, inputs):
    """In either layout, with the inputs left as they were and the outputs laid out as usual."""
    wanted = outputs_of(plain, inputs)
    for given in inputs, [x.transpose(0, -1).contiguous().transpose(0, -1) for x in inputs]:
        before = [x.clone() for x in given]
        got = outputs_of(fast, given)
        assert_close(got, wanted)
        assert all(map(torch.equal, given, before))
        assert all(output.is_contiguous() for output in got)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("resnet18", "seresnet50", "densenet121", "efficientnet_b0", "mobilenet_v3_small"),
        *("shufflenet_v2_x1_0", "convnext_tiny", "repvgg_a0", "googlenet", "yolo"),
    ],
)
def test_the_zoo_agrees_at_two_sizes(name, runs):
    network = archspec.load(name, input=[3, 64, 64])
    plain, fast = pair(network)
    assert_agree(plain, fast, random_inputs(network))
    # Far from the size that its norms were set at, EfficientNet's own rounding reaches 1e-4.
    other = (64, 56) if name == "efficientnet_b0" else (96, 64)
    assert_agree(plain, fast, [torch.randn(3, 3, *other)])
    assert {x.shape[2:] for feed, _ in runs for x in feed.values()} == {(64, 64), other}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("siamese", "tcn", "dcgan", "lenet5", "alexnet", "vit_tiny", "mobilevit_xxs", "detector"),
        *("crnn", "diffusion_unet", "vae", "sngan_discriminator", "conformer"),
    ],
)
def test_other_kinds_of_network_agree(name, runs):
    network = twins.small(name)
    assert_agree(*pair(network), random_inputs(network))
    assert len(runs) >= 2


def test_integer_inputs_of_any_length(runs):
    network = load_text(
        "input: {length: 9, dtype: int}\nlayers: [embedding: {count: 5, out: 4}, attention: 2]"
    )
    plain, fast = pair(network)
    for length in 9, 4, 20:
        assert_agree(plain, fast, [torch.randint(5, (2, length))])
    assert len(runs) == 6
    for index in -1, 5:
        with pytest.raises(IndexError):
            fast(torch.full((2, 9), index))


@pytest.mark.slow
def test_random_specs_agree():
    networks = list(well_conditioned(RandomSpec(seed).spec for seed in range(60)))
    assert len(networks) > 30
    for network in networks:
        assert_agree(*pair(network), random_inputs(network))


@pytest.mark.parametrize("layers", ["dropout", "flatten", "{slice: {end: 2}}, relu"])
def test_an_output_is_never_the_input_changed(layers):
    network = load_text(f"input: [4, 6, 6]\nlayers: [{layers}]")
    assert_agree(*pair(network), random_inputs(network))


def test_inputs_and_outputs_are_named():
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


def test_nothing_is_copied_into_or_out_of_onnx_runtime(small, runs):
    _, fast, (x,) = small
    y = fast(x.requires_grad_())
    ((feed, results),) = runs
    assert feed["input"].ctypes.data == x.data_ptr()
    assert results[0].ctypes.data == y.data_ptr()
    assert not y.requires_grad


def test_an_output_outlives_later_calls_and_the_module(small):
    plain, fast, (x,) = small
    twin = copy.deepcopy(fast)
    y = twin(x)
    twin(-x)
    del twin
    assert_close([y], outputs_of(plain, [x]))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_an_input_that_is_not_finite_shows_as_in_pytorch(value):
    network = load_text("input: [8, 4, 4]\nlayers: [maxpool: 2, conv: {out: 8, kernel: 1}, relu]")
    (plain, fast), (x,) = pair(network), random_inputs(network)
    x[0, 0, 0, 0] = value
    torch.testing.assert_close(fast(x), plain(x), equal_nan=True)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("key", ["conv1.weight", "bn1.running_var", "linear1.bias"])
def test_weights_that_are_not_finite_are_refused(key, value):
    state = archspec.build(network := load_text(SMALL)).state_dict()
    state[key].view(-1)[0] = value
    with pytest.raises(archspec.WeightsError, match=f"`{key}` holds NaN or infinity"):
        archspec.build(network, weights=state, optimize=True)


def test_a_nan_written_later_is_refused(small):
    _, fast, inputs = small
    fast.conv1.weight.data[0, 0, 0, 0] = torch.nan
    with pytest.raises(archspec.ArchspecError, match=r"conv1\.weight.*NaN"):
        fast(*inputs)


@pytest.mark.parametrize(
    ("shape", "says"),
    [((3, 5, 5), "channels"), ((4, 2, 2), "Kernel size"), ((4, 6, 6), "cannot be multiplied")],
)
def test_an_input_that_does_not_fit_gets_the_usual_error(shape, says):
    network = load_text("input: [4, 5, 5]\nlayers: [{conv: {out: 2, kernel: 3}}, {linear: 2}]")
    with pytest.raises(RuntimeError, match=says):
        archspec.build(network, optimize=True)(torch.randn(2, *shape))


@pytest.mark.parametrize("layer", ["maxpool: {kernel: 4, stride: 3}", "avgpool: {kernel: 4}"])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_an_input_smaller_than_a_window_is_refused_as_in_pytorch(layer, size):
    fast = archspec.build(load_text(f"input: [8, 16, 16]\nlayers: [{layer}]"), optimize=True)
    with pytest.raises(RuntimeError, match="too small"):
        fast(torch.randn(1, 8, size, size))


def test_an_empty_batch_gives_an_empty_output(small):
    _, fast, (x,) = small
    assert fast(x[:0]).shape == (0, 5)


def test_a_layer_without_an_onnx_form_runs_in_pytorch(monkeypatch, caplog, runs):
    def refuse(op, site):
        raise Unsupported("it has none")

    monkeypatch.setattr(Relu, "to_onnx", refuse)
    network = load_text(SMALL)
    assert_agree(*pair(network), random_inputs(network))
    assert not runs
    assert "runs in PyTorch" in caplog.text


def test_it_refuses_training(small):
    _, fast, _ = small
    assert fast.eval() is fast
    for module in fast, torch.nn.Sequential(fast):
        with pytest.raises(archspec.ArchspecError, match="without `optimize`"):
            module.train()
    assert not any(module.training for module in fast.modules())


def test_copies_are_their_own(small, runs):
    plain, fast, inputs = small
    for twin in copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)):
        assert_agree(plain, twin, inputs)
        assert_agree(copy.deepcopy(plain).double(), twin.double(), [inputs[0].double()])
        runs.clear()
        assert_agree(plain, twin.float(), inputs)
        assert len(runs) >= 2
        twin.conv1.weight.zero_()
    assert_agree(plain, fast, inputs)


@pytest.mark.slow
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


WRITES = {
    "in place": lambda m: m.conv1.weight.mul_(2),
    "through data": lambda m: m.conv1.weight.data[1, 2].fill_(3),
    "through NumPy": lambda m: m.conv1.weight.numpy().fill(0.1),
    "through the state_dict": lambda m: m.state_dict()["conv1.bias"].data.add_(1),
    "new data": lambda m: setattr(m.conv1.weight, "data", torch.randn(8, 4, 3, 3)),
    "data transposed": lambda m: setattr(m.conv1.weight, "data", m.conv1.weight.data.mT),
    "a new parameter": lambda m: setattr(m.conv1, "bias", torch.nn.Parameter(torch.ones(8))),
    "no parameter": lambda m: setattr(m.conv1, "bias", None),
    "a new layer": lambda m: setattr(m, "conv1", torch.nn.Conv2d(4, 8, 3, 2)),
    "a new activation": lambda m: setattr(m, "conv1_act", torch.nn.Tanh()),
    "pruning": lambda m: prune.l1_unstructured(m.conv1, "weight", 0.9),
    "a hook": lambda m: m.conv1.register_forward_hook(lambda layer, x, y: -y),
    "fewer classes": lambda m: [setattr(x, "data", x.data[:2]) for x in m.linear1.parameters()],
}


@pytest.mark.parametrize("write", WRITES)
def test_every_write_takes_effect(small, write):
    _, fast, (x,) = small
    before = fast(x)
    WRITES[write](fast)
    wanted = fast._network(x).detach()
    assert wanted.shape != before.shape or not wanted.allclose(before, atol=1e-3)
    assert_close([fast(x)], [wanted], must_respond=False)


@pytest.mark.parametrize(
    "alias_of", [lambda x: x.data, lambda x: x.numpy(), lambda x: x.share_memory_().numpy()]
)
def test_a_write_through_an_alias_kept_across_calls_takes_effect(small, alias_of):
    _, fast, (x,) = small
    alias = alias_of(fast.linear1.bias)
    fast(x), fast(x)
    alias[:] = 100
    assert fast(x).eq(1).all()


def test_reading_the_weights_keeps_the_session(small, runs, tmp_path):
    _, fast, inputs = small
    engine = fast._accelerator._engine
    # In 2.6, memory that NumPy has seen stays lent, and the module rightly runs in PyTorch.
    if torch.__version__ >= "2.7":
        fast.conv1.weight.numpy().sum()
    torch.save(fast, tmp_path / "saved.pt")
    fast.to("cpu")(*inputs)
    assert len(runs) == 1
    assert fast._accelerator._engine is engine


@pytest.mark.parametrize("strip", [lambda state: state, dict], ids=["metadata", "bare"])
@pytest.mark.parametrize(
    "layers",
    [
        "affine: {mul: 3}, conv: {out: 2, kernel: 3}",
        "affine: {mul: 3, add: 1}, conv: {out: 2, kernel: 3, bias: false}",
        "conv: {out: 2, kernel: 3}, batchnorm",
    ],
    ids=["same keys", "more keys", "fewer keys"],
)
def test_plain_and_fused_weights_do_not_pass_for_each_other(strip, layers):
    network = load_text(f"input: [1, 4, 4]\nlayers: [{layers}]")
    (plain, fast), inputs = pair(network), random_inputs(network)
    for strict in True, False:
        with pytest.raises(archspec.WeightsError, match=r"optimi[sz]e"):
            fast.load_state_dict(strip(plain.state_dict()), strict=strict)
    assert_agree(plain, fast, inputs)
    with pytest.raises(archspec.WeightsError):
        archspec.build(network, weights=strip(fast.state_dict()))
    with pytest.raises((archspec.WeightsError, RuntimeError)):
        plain.load_state_dict(strip(fast.state_dict()))


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/released/*/*.optimized.pt")), ids=lambda path: path.name
)
def test_a_released_optimised_state_dict_loads(path):
    old = torch.load(path, weights_only=False)
    network = archspec.load(path.with_name(path.name.replace("optimized.pt", "yaml")))
    fast, inputs = archspec.build(network, optimize=True), random_inputs(network)
    fast.load_state_dict(old.state_dict())
    assert_agree(old, fast, inputs)


def test_a_data_parallel_replica_runs_its_own_weights(small):
    plain, fast, (x,) = small
    assert_agree(plain, torch.nn.DataParallel(fast), [x])
    replica = fast._replicate_for_data_parallel()  # As `replicate` does it for each GPU.
    replica._modules.update(copy.deepcopy(fast._modules))
    replica.linear1.bias.fill_(100)
    assert replica(x).eq(1).all()
    assert_agree(plain, fast, [x])


def test_threads_can_share_it(small):
    plain, fast, _ = small
    inputs = [torch.randn(2 + i % 5, 4, 9, 9 + i % 3) for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(fast, inputs)), [outputs_of(plain, [x])[0] for x in inputs])


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_can_run_it():
    def work():
        torch.set_num_threads(1)  # As a DataLoader's workers do.
        sys.exit(not fast(x).allclose(y))

    fast, x = archspec.build(load_text(SMALL), optimize=True), torch.randn(4, 4, 9, 9)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        y = fast(x)
        (worker := multiprocessing.get_context("fork").Process(target=work, daemon=True)).start()
    finally:
        torch.set_num_threads(threads)
    worker.join(60)
    assert worker.exitcode == 0


@pytest.mark.slow
def test_it_runs_where_onnx_runtime_does_not(small):
    plain, fast, inputs = small
    wanted = outputs_of(plain, inputs)
    with torch.autocast("cpu"):
        assert_close([fast(*inputs)], wanted, 5e-2)
    with torch.inference_mode():
        assert_agree(plain, copy.deepcopy(fast), inputs)
    assert_close([torch.compile(fast, fullgraph=True, backend="eager")(*inputs)], wanted)
    assert_close([torch.export.export(fast, tuple(inputs)).module()(*inputs)], wanted)
    for trace in torch.jit.trace, lambda module, x: make_fx(module)(x):
        assert_close([trace(fast, -inputs[0])(*inputs)], wanted)
    assert_close([torch.vmap(fast)(inputs[0][None])[0]], wanted)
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
