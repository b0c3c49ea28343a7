"""`optimize=True` gives the plain module's values, and still behaves as a module."""

import copy
import multiprocessing
import pickle
import pickletools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import zoo_references
from random_networks import well_conditioned
from random_specs import RandomSpec
from support import assert_close, load_text, random_inputs, responsive
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import archspec
from archspec.backends.onnx.inference import tuning
from archspec.backends.onnx.inference.sessions import Session
from archspec.backends.onnx.passes.tiling import Costs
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
    monkeypatch.setattr(tuning, "measured_costs", lambda threads: Costs(1.1, 1.4, 10, threads))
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
    network = zoo_references.small(name)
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
    fast, x = small[1], torch.randn(1, 4, 9, 9)
    fast(x)
    runs.clear()
    with torch.no_grad():
        y = fast(x.requires_grad_())
    ((feed, results),) = runs
    assert feed["input"].ctypes.data == x.data_ptr()
    assert results[0].ctypes.data == y.data_ptr()
    assert not y.requires_grad


def test_an_output_outlives_later_calls_and_the_module(small):
    plain, fast, (x,) = small
    other = copy.deepcopy(fast)
    y = other(x)
    other(-x)
    del other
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


def test_a_nan_loaded_later_is_refused(small):
    plain, fast, inputs = small
    state = fast.state_dict()
    state["conv1.weight"][0, 0, 0, 0] = torch.nan
    with pytest.raises(archspec.WeightsError, match=r"conv1\.weight.*NaN"):
        fast.load_state_dict(state)
    assert_agree(plain, fast, inputs)


def test_an_input_that_requires_a_gradient_gets_it(small):
    plain, fast, (x,) = small
    x.requires_grad_()
    got, wanted = (torch.autograd.grad(module(x).square().sum(), x) for module in (fast, plain))
    assert_close(got, wanted)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_tangent_is_carried_forward(small):
    plain, fast, (x,) = small
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.randn_like(x))
        got, wanted = (forward_ad.unpack_dual(module(dual)).tangent for module in (fast, plain))
    assert_close([got], [wanted.detach()])


@pytest.mark.parametrize(
    ("shape", "says"),
    [((3, 5, 5), "channels"), ((4, 2, 2), "Kernel size"), ((4, 6, 6), "cannot be multiplied")],
)
def test_an_input_that_does_not_fit_gets_the_usual_error(shape, says):
    network = load_text("input: [4, 5, 5]\nlayers: [{conv: {out: 2, kernel: 3}}, {linear: 2}]")
    with pytest.raises(RuntimeError, match=says):
        archspec.build(network, optimize=True)(torch.randn(2, *shape))


@pytest.mark.parametrize("layer", ["maxpool: {kernel: 4, stride: 3}", "avgpool: {kernel: 4}"])
@pytest.mark.parametrize("size", [0, 1, 2, 3])
def test_an_input_smaller_than_a_window_is_refused_as_in_pytorch(layer, size):
    fast = archspec.build(load_text(f"input: [8, 16, 16]\nlayers: [{layer}]"), optimize=True)
    with pytest.raises(RuntimeError, match="too small" if size else "got"):
        fast(torch.randn(1, 8, size, size))


@pytest.mark.parametrize("pool", ["maxpool", "avgpool"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_map_that_shrinks_as_the_input_grows_is_refused_before_its_pool(pool, rank, runs):
    sizes = ", ".join(["8"] * rank)
    axis = "length" if rank == 1 else "width"
    network = load_text(f"""
        input: [16, {sizes}]
        layers: [adaptive_avgpool: 14 - $prev.{axis}, {pool}: {{kernel: 4, stride: 2}}]
    """)
    plain, fast = pair(network)
    assert_agree(plain, fast, [torch.randn(2, 16, *[10] * rank)])
    runs.clear()
    for size in 11, 12, 13:
        with pytest.raises(RuntimeError):
            fast(torch.randn(2, 16, *[size] * rank))
    assert not runs


@pytest.mark.parametrize("after", ["relu", "maxpool: {kernel: 4, stride: 3}"])
def test_a_crop_to_more_than_there_is_is_refused(after, runs):
    network = load_text(f"""
        inputs: {{a: [16, 16, 16], b: [1, 16, 16]}}
        layers: [crop: {{from: a, like: b}}, {after}]
    """)
    plain, fast = pair(network)
    assert_agree(plain, fast, [torch.randn(2, 16, 21, 20), torch.randn(2, 1, 18, 19)])
    assert runs
    with pytest.raises(RuntimeError):
        fast(torch.randn(2, 16, 16, 16), torch.randn(2, 1, 18, 18))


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
    for other in copy.copy(fast), copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)):
        assert_agree(plain, other, inputs)
        assert_agree(copy.deepcopy(plain).double(), other.double(), [inputs[0].double()])
        runs.clear()
        assert_agree(plain, other.float(), inputs)
        assert len(runs) >= 2
        other.load_state_dict({key: x * 0 for key, x in other.state_dict().items()})
    assert_agree(plain, fast, inputs)


@pytest.mark.slow
def test_a_fresh_process_can_unpickle_it(small, tmp_path):
    _, fast, inputs = small
    (tmp_path / "saved").write_bytes(pickle.dumps((fast, inputs[0], fast(*inputs))))
    code = "import pickle; m, x, y = pickle.load(open('saved', 'rb')); assert m(x).allclose(y)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_pickle_names_no_class_of_the_engine(small):
    opcodes = pickletools.genops(pickle.dumps(small[1], protocol=2))
    names = {name for opcode, name, _ in opcodes if opcode.name == "GLOBAL"}
    assert {name for name in names if name.startswith(("archspec.backends", "onnx", "numpy"))} == {
        "archspec.backends.pytorch.optimize Optimized",
        "archspec.backends.pytorch.live restore",
    }


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("wrap", [lambda x: x, torch.nn.Sequential], ids=["alone", "as a child"])
def test_loaded_weights_take_effect_and_are_copied(small, runs, wrap, assign):
    _, fast, inputs = small
    plain = responsive(load_text(SMALL))
    plain.linear1.bias.data.add_(0.5)
    state = wrap(archspec.build(load_text(SMALL), weights=plain, optimize=True)).state_dict()
    assert not fast(*inputs).allclose(plain(*inputs), atol=1e-2)
    wrap(fast).load_state_dict(state, assign=assign)
    for x in (*state.values(), *wrap(fast).state_dict(keep_vars=True).values()):
        x.zero_()
    runs.clear()
    assert_agree(plain, fast, inputs)
    assert runs
    assert_agree(plain.double(), fast.double(), [inputs[0].double()])


def test_a_childs_keys_are_reported_under_its_name(small):
    _, fast, _ = small
    parent = torch.nn.ModuleDict({"body": fast, "body2": torch.nn.Linear(5, 2)})
    state = parent.state_dict()
    assert [*state] == [*(f"body.{key}" for key in fast.state_dict()), "body2.weight", "body2.bias"]
    state["body.other"] = state.pop("body.conv1.bias")
    assert parent.load_state_dict(state, strict=False) == (["body.conv1.bias"], ["body.other"])
    with pytest.raises(RuntimeError, match=r"size mismatch for conv1\.bias"):
        parent.load_state_dict({"body.conv1.bias": torch.zeros(3)}, strict=False)


def test_a_parent_converts_it_and_trains_around_it(small):
    plain, fast, (x,) = small
    before = torch.nn.Conv2d(4, 4, 1)
    parent = torch.nn.Sequential(before, fast).double()
    wanted = torch.autograd.grad(plain.double()(before(x.double())).sum(), before.weight)
    assert_close(torch.autograd.grad(parent(x.double()).sum(), before.weight), wanted)


REACHES = {
    "reading a layer": lambda m: m.conv1,
    "reading a folded layer": lambda m: m.bn1,
    "a path": lambda m: m.get_submodule("conv1"),
    "a parameter's path": lambda m: m.get_parameter("conv1.weight"),
    "a new layer": lambda m: setattr(m, "conv1", torch.nn.Conv2d(4, 8, 3, 2)),
    "one more layer": lambda m: setattr(m, "head", torch.nn.Tanh()),
    "no layer": lambda m: setattr(m, "conv1_act", None),
    "a function for a layer": lambda m: setattr(m, "bn1", torch.tanh),
    "deleting": lambda m: delattr(m, "conv1"),
    "add_module": lambda m: m.add_module("head", torch.nn.Tanh()),
    "set_submodule": lambda m: m.set_submodule("conv1", torch.nn.Tanh()),
    "a parameter": lambda m: setattr(m, "scale", torch.nn.Parameter(torch.ones(1))),
    "a buffer": lambda m: m.register_buffer("scale", torch.ones(1)),
}


@pytest.mark.parametrize("reach", REACHES)
def test_reaching_for_a_layer_says_to_build_again(small, reach):
    plain, fast, inputs = small
    with pytest.raises(AttributeError, match="change the plain module and build again"):
        REACHES[reach](fast)
    assert_agree(plain, fast, inputs)


def test_it_holds_nothing_to_edit(small):
    _, fast, _ = small
    assert [*fast.children(), *fast.parameters(), *fast.buffers()] == []
    fast.labels = ["a", "b"]
    assert copy.deepcopy(fast).labels == ["a", "b"]


def test_what_changes_nothing_keeps_the_sessions(small, monkeypatch, runs, tmp_path):
    _, fast, inputs = small
    monkeypatch.delattr(Session, "__init__")
    fast.state_dict()
    torch.save(fast, tmp_path / "saved.pt")
    fast.to("cpu").float().share_memory()(*inputs)
    assert len(runs) == 1


def test_constants_that_were_rounded_stay_rounded():
    network = load_text(
        "input: [2, 4, 4]\nlayers: [normalize: {mean: [0.1, 0.7], std: [0.3, 0.9]}]"
    )
    plain, fast = (module.bfloat16().float() for module in pair(network))
    assert_agree(plain, fast, random_inputs(network))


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


def test_data_parallel_runs_it(small):
    plain, fast, inputs = small
    assert_agree(plain, torch.nn.DataParallel(fast), inputs)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_data_parallel_runs_it_on_several_gpus(small):
    plain, fast, (x,) = small
    parallel = torch.nn.DataParallel(fast.double().cuda())
    assert_agree(plain.double().cuda(), parallel, [x.double().cuda()])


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


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_it_exports_as_a_child(strict, tmp_path):
    network = load_text("""
        input: [4, 6, 6]
        outputs: [a, b]
        layers: [conv: {name: a, out: 4, kernel: 1}, batchnorm, tokens, layernorm: {name: b}]
    """)
    (plain, fast), (x,) = pair(network), random_inputs(network)
    parent, wanted = torch.nn.Sequential(torch.nn.Identity(), fast), outputs_of(plain, [x])
    torch.export.save(torch.export.export(parent, (-x,), strict=strict), tmp_path / "saved.pt2")
    assert_close(torch.export.load(tmp_path / "saved.pt2").module()(x), wanted)
    assert_agree(plain, fast, [x])


@pytest.mark.slow
def test_a_compiled_module_follows_loaded_weights(small):
    _, fast, inputs = small
    compiled = torch.compile(fast, fullgraph=True, backend="eager")
    compiled(*inputs)
    fast.load_state_dict({"linear1.bias": torch.full([5], 100)}, strict=False)
    assert compiled(*inputs).eq(1).all()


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
