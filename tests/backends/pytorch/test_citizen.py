"""Built modules work wherever a hand-written `nn.Module` does."""

import copy
import subprocess
import sys
from functools import cache

import pytest
import torch
from support import assert_close, load_text, random_inputs, responsive
from torch import nn
from zoo_references import reference_of, responsive_pair, small

import archspec
from archspec.verify.compare import error_of, on_floats, outputs_of

# Between them these reach the helper classes of generated source, and every kind of wiring.
SPECS = {
    "windows": """
        input: [3, 17, 19]
        layers:
          - random_flip
          - random_rotate: 10
          - random_brightness: 0.2
          - normalize: {mean: [0.1, 0.2, 0.3], std: 0.5}
          - conv: {name: fine, out: 8, kernel: 4, padding: same, pad_mode: reflect, act: prelu}
          - conv: {out: 8, kernel: 3, stride: 2, padding: same, norm: {groupnorm: 2}, act: mish}
          - maxpool: {kernel: 2, stride: 1, padding: same}
          - avgpool: {kernel: 2, stride: 1, padding: same}
          - medianpool: {kernel: 2, stride: 1, padding: same}
          - lrn: 4
          - conv_transpose: {name: up, out: 8, kernel: 3, stride: 2, padding: same, norm: layernorm}
          - crop: {like: fine}
          - upsample: {from: up, like: fine, mode: bilinear}
          - add: [crop1, prev]
          - pad: {padding: [[0, 1], [1, 0]], channels: [2, 2]}
          - channel_shuffle: 2
          - pixel_unshuffle: 2
          - slice: {start: 4, end: -4}
          - pixel_shuffle: 2
          - crop: 12
          - instancenorm
          - adaptive_maxpool: 5
          - l2norm
          - reshape: [-1, 5]
          - linear: 6
    """,
    "wiring": """
        use: [cbam]
        inputs: {left: [3, 12, 12], right: [3, 12, 12]}
        outputs: [score, map, {name: aux, train_only: true}]
        blocks:
          unit:
            params: {drop: 0}
            layers:
              - residual:
                  body:
                    - conv: {out: 8, kernel: 3, padding: same, norm: batchnorm, act: gelu}
                    - se: 4
                    - layer_scale
                  shortcut: project
                  drop_path: $drop
          tower:
            layers:
              - conv: {out: 4, kernel: 3, norm: batchnorm, act: relu, freeze: true}
              - unit: {name: units, repeat: 3, drop: 0.1 * $i}
              - concat: [units.*]
              - conv: {out: 8, kernel: 1, act: relu, repeat: 2}
        layers:
          - tower: {name: first}
          - linear: {name: aux, out: 4}
          - tower: {name: second, from: right, share: first}
          - sub: [first, second]
          - abs
          - cbam: {name: map, ratio: 2, kernel: 3}
          - inception: {b1: 2, b3: [2, 2], b5: [2, 2], pool: 2}
          - channel_dropout: 0.1
          - linear: {name: score, out: 4}
    """,
    "tokens": """
        inputs: {image: [3, 12, 10], words: {length: 5, dtype: int}, time: []}
        blocks:
          unit:
            inputs: [x, text]
            layers:
              - residual: [rmsnorm, attention: {from: [prev, text], heads: 2}]
              - residual: [layernorm, conv: {out: 8, kernel: 3, padding: 1}]
        layers:
          - pad: [[0, -$image.height % 8], [0, -$image.width % 8]]
          - conv: {out: 8, kernel: 2, stride: 2, reparam: weight}
          - attention: {name: map, heads: 2, window: 4, shift: true, relative_bias: true}
          - tokens
          - class_token
          - position: {name: patches, like: map}
          - embedding: {from: words, count: 7, out: 8}
          - sinusoidal_position: {name: text}
          - unit: {from: [patches, text], repeat: 2, recompute: true}
          - select: {name: first, index: 0}
          - sinusoidal: {name: when, from: time, out: 8}
          - parameter: {name: free, shape: [8]}
          - linear: {each: [first, when, free], out: 8}
          - add
          - split: 2
          - mul
          - linear: 3
    """,
}
BUNDLED = {"resnet18": {}, "tcn": {"levels": 2}, "c3d": {"width": 4}, "dcgan": {"width": 4}}
NAMES = [*SPECS, *BUNDLED]
every_network = pytest.mark.parametrize("name", NAMES)
both_modes = pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])


@cache
def network_named(name):
    return load_text(SPECS[name]) if name in SPECS else small(name, params=BUNDLED[name])


def model_and_inputs(name, training=False):
    network = network_named(name)
    return responsive(network).train(training), random_inputs(network, batch=3)


def seeded_outputs(model, inputs):
    """The outputs under one fixed draw of dropout and augmentation."""
    torch.manual_seed(7)
    result = model(*inputs)
    return tuple(result) if isinstance(result, tuple) else (result,)


def backpropagate(model, inputs):
    """Fill in the gradients of a loss to which every output adds, and return the outputs."""
    outputs = seeded_outputs(model, inputs)
    sum(output.sin().mean() for output in outputs).backward()
    return [output.detach() for output in outputs]


def gradients(model):
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])


def equal_tensors(model, reference):
    """Each weight or statistic with the reference's, told by their values, which are random."""
    ours, theirs = (
        {tensor.detach().numpy().tobytes(): tensor for tensor in tensors if tensor.ndim}
        for tensors in (each.state_dict(keep_vars=True).values() for each in (model, reference))
    )
    assert ours.keys() == theirs.keys()
    return [(ours[values], theirs[values]) for values in ours]


def assert_same_behaviour(model, other, inputs):
    with torch.no_grad():
        assert_close(seeded_outputs(other, inputs), seeded_outputs(model, inputs))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["resnet18", "efficientnet_b0", "convnext_tiny", "mobilenet_v3_small", "shufflenet_v2_x1_0"],
)
def test_training_steps_give_the_references_gradients(name):
    network = small(name, params={"classes": 10})
    model, reference = (
        each.double() for each in responsive_pair(network, reference_of(name, num_classes=10))
    )
    batches = [[x.double() for x in random_inputs(network, 4, seed)] for seed in range(2)]
    pairs = equal_tensors(model, reference)
    optimizer = torch.optim.SGD([*model.parameters(), *reference.parameters()], lr=0.01)
    for inputs in batches:
        optimizer.zero_grad()
        assert_close(
            backpropagate(model.train(), inputs), backpropagate(reference.train(), inputs), 1e-8
        )
        assert gradients(reference).abs().max() > 1e-3
        optimizer.step()
        for ours, theirs in pairs:
            torch.testing.assert_close(ours.flatten(), theirs.flatten())
            if theirs.requires_grad:
                torch.testing.assert_close(ours.grad.flatten(), theirs.grad.flatten())


@pytest.mark.parametrize("name", [name for name in NAMES if name != "tokens"])
def test_hooks_see_every_layer_with_its_checked_shape(name):
    network, seen = network_named(name), []
    model, inputs = model_and_inputs(name, training=True)
    for module in model.modules():
        if not list(module.children()):
            module.register_forward_hook(lambda _, __, out: seen.append(list(out.shape[1:])))
    model(*inputs)
    assert sorted(seen) == sorted(layer.shape for layer in network.layers)


def test_hooks_keep_values_and_gradients_that_later_layers_leave_alone():
    model, inputs = model_and_inputs("resnet18")
    norm, kept = model.get_submodule("layer2.0.bn1"), {}
    norm.register_forward_hook(lambda _, __, out: kept.update(value=out))
    norm.register_full_backward_hook(lambda _, __, grads: kept.update(gradient=grads[0]))
    backpropagate(model, inputs)
    assert kept["value"].min() < 0
    torch.testing.assert_close(kept["gradient"].sum((0, 2, 3)), norm.bias.grad)


def test_scopes_can_be_called_like_the_references():
    model, reference = responsive_pair(network_named("resnet18"), reference_of("resnet18"))
    inputs = [torch.randn(2, 64, 8, 8)]
    for path in "layer2", "layer2.0", "layer2.0.downsample", "layer1.1":
        assert_same_behaviour(reference.get_submodule(path), model.get_submodule(path), inputs)
    assert_same_behaviour(reference.layer1[1:], model.layer1[1:], inputs)


def test_submodules_can_be_replaced_like_the_references():
    network = network_named("resnet18")
    model, reference = responsive_pair(network, reference_of("resnet18"))
    head = nn.Linear(512, 3)
    for each in model, reference:
        each.fc = head
        each.layer3[1] = nn.Identity()
        each.layer2[0].bn2 = nn.Tanh()
    assert_same_behaviour(reference, model, random_inputs(network))


@every_network
def test_a_deep_copy_is_equal_and_separate(name):
    model, inputs = model_and_inputs(name)
    clone = copy.deepcopy(model)
    assert_same_behaviour(model, clone, inputs)
    assert len(list(clone.parameters())) == len(list(model.parameters()))
    assert not {p.data_ptr() for p in clone.parameters()} & {
        p.data_ptr() for p in model.parameters()
    }


@pytest.mark.slow
def test_pickles_load_in_a_fresh_process(tmp_path):
    cases = [model_and_inputs(name) for name in NAMES]
    torch.save(cases, tmp_path / "in.pt")
    program = """
import torch
cases = torch.load("in.pt", weights_only=False)
with torch.no_grad():
    torch.save([model(*inputs) for model, inputs in cases], "out.pt")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    results = torch.load(tmp_path / "out.pt", weights_only=False)
    for (model, inputs), result in zip(cases, results, strict=True):
        assert_close(result if isinstance(result, tuple) else [result], outputs_of(model, inputs))
    assert results[NAMES.index("wiring")]._fields == ("score", "map")


@every_network
@both_modes
def test_fx_traces(name, training):
    model, inputs = model_and_inputs(name, training)
    assert_same_behaviour(model, torch.fx.symbolic_trace(model), inputs)


@pytest.mark.slow
@every_network
def test_torch_export_gives_a_program_for_any_batch(name):
    model, inputs = model_and_inputs(name)
    batch = [{0: torch.export.Dim.DYNAMIC} for _ in inputs]
    program = torch.export.export(model, tuple(inputs), dynamic_shapes=batch).module()
    assert_same_behaviour(model, program, random_inputs(network_named(name), batch=5))


@pytest.mark.slow
@every_network
@both_modes
def test_compile_takes_the_whole_graph(name, training):
    torch.compiler.reset()
    model, inputs = model_and_inputs(name, training)
    eager = copy.deepcopy(model)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager" if training else "eager")
    assert_close(backpropagate(compiled, inputs), backpropagate(eager, inputs))
    if training:
        assert gradients(eager).abs().max() > 1e-3
        assert error_of(gradients(model), gradients(eager)) < 1e-3


@pytest.mark.slow
@every_network
def test_autocast_trains_in_bfloat16(name, monkeypatch):
    # oneDNN's bfloat16 gradients of some convs come from uninitialised memory.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    model, inputs = model_and_inputs(name)
    learner = copy.deepcopy(model).train()
    with torch.autocast("cpu", torch.bfloat16):
        outputs = outputs_of(model, inputs)
        trained = backpropagate(learner, inputs)
    assert outputs[0].dtype == trained[0].dtype == torch.bfloat16
    assert_close(outputs, outputs_of(model, inputs), 0.1)
    assert gradients(learner).dtype == torch.float32
    assert gradients(learner).isfinite().all()


@pytest.mark.slow
@every_network
def test_double(name):
    model, inputs = model_and_inputs(name)
    single, doubles = outputs_of(model, inputs), on_floats(torch.Tensor.double, inputs)
    assert_close(outputs_of(model.double(), doubles), single)
    assert {output.dtype for output in backpropagate(model.train(), doubles)} == {torch.float64}


@pytest.mark.slow
@every_network
def test_the_meta_device_gives_shapes_and_then_takes_weights(name):
    network, (real, inputs) = network_named(name), model_and_inputs(name)
    with torch.device("meta"):
        model = archspec.build(network)
    assert all(tensor.is_meta for tensor in model.state_dict().values())
    outputs = outputs_of(model, [x.to("meta") for x in inputs])
    shapes = [list(output.shape[1:]) for output in outputs]
    assert shapes[: len(network.outputs)] == list(network.outputs.values())
    model.to_empty(device="cpu").load_state_dict(real.state_dict())
    assert_same_behaviour(real, model.eval(), inputs)


def test_frozen_norms_survive_the_conversion_to_sync_batchnorm():
    model, inputs = model_and_inputs("wiring", training=True)
    before = model.first.bn1.running_mean.clone()
    nn.SyncBatchNorm.convert_sync_batchnorm(model)(*inputs)
    assert torch.equal(model.first.bn1.running_mean, before)


@pytest.mark.slow
@every_network
@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
def test_jit_traces_as_tensorboard_does(name):
    model, inputs = model_and_inputs(name)
    traced = torch.jit.trace(model, tuple(inputs), check_trace=False)
    assert_same_behaviour(model, traced, random_inputs(network_named(name), batch=3, seed=2))
