"""`archspec run --layer`."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support import cli, responsive

import archspec
from archspec.models.opening import open_model
from archspec.passes.cut import cut_after

pytestmark = pytest.mark.slow

SPEC = """
task: classify
input: [3, 16, 16]
preprocess: {mean: 0.5, std: 0.25}
layers:
  - conv: {out: 20, kernel: 3, norm: batchnorm, act: relu}
  - residual: {name: block, body: [conv: {out: 20, kernel: 1, norm: batchnorm}], act: relu}
  - global_avgpool: {name: pool}
  - linear: 4
  - softmax
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder of a model and a picture, and each submodule's values for that."""
    folder, module, values = tmp_path_factory.mktemp("layer"), responsive(archspec.load(SPEC)), {}
    archspec.save(module, folder / "m.safetensors")
    archspec.export_onnx(archspec.load(SPEC), folder / "m.onnx", weights=module)
    for name, option in ("front", "--preprocess"), ("free", "--dynamic"):
        arguments = "m.safetensors", "--export", "onnx", option, "-o", f"{name}.onnx"
        assert cli("build", *arguments, cwd=folder).returncode == 0
    levels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    Image.fromarray(levels).save(folder / "x.png")
    for path, each in module.named_modules():
        each.register_forward_hook(lambda _, __, y, path=path: values.update({path: y.clone()}))
    with torch.no_grad():
        module((torch.from_numpy(levels).movedim(-1, 0)[None] / 255 - 0.5) / 0.25)
    return folder, values


@pytest.mark.parametrize(
    ("model", "layer"),
    [
        ("m.safetensors", "conv1"),
        ("m.safetensors", "block"),
        ("m.onnx", "pool"),
        ("front.onnx", "block"),
        ("free.onnx", "conv1_act"),
    ],
)
def test_a_layers_values_are_those_of_pytorch_without_importing_it(saved, tmp_path, model, layer):
    folder, values = saved
    arguments = "run", model, "x.png", "--layer", layer, "-o", tmp_path / "y.npy"
    command = [sys.executable, "-X", "importtime", "-m", "archspec", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0 and "| torch" not in " ".join(done.stderr.split()), done.stdout
    assert values[layer].std() > 0.01 and "--task" not in done.stdout
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), values[layer], atol=1e-4)


def test_scores_stay_plain_numbers(saved):
    folder, values = saved
    done = cli("run", "m.safetensors", "x.png", "--layer", "linear1", "--json", cwd=folder)
    np.testing.assert_allclose(json.loads(done.stdout)["values"], values["linear1"][0], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m.safetensors", "--layer", "blok"], "did you mean `block`?"),
        (["m.onnx", "--layer", "bn1"], "a norm is part of its conv"),
        (["m.safetensors", "--layer", "pool", "--task", "classify"], "plain numbers"),
    ],
)
def test_mistakes_are_named(saved, arguments, message):
    done = cli("run", *arguments, "x.png", cwd=saved[0], COLUMNS="200")
    assert done.returncode and message in done.stderr


def test_the_input_itself_is_what_the_model_receives(saved, tmp_path):
    cli("run", "m.safetensors", "x.png", "--layer", "input", "-o", tmp_path / "x.npy", cwd=saved[0])
    levels = np.asarray(Image.open(saved[0] / "x.png")).transpose(2, 0, 1)
    np.testing.assert_allclose(np.load(tmp_path / "x.npy")[0], (levels / 255 - 0.5) * 4, atol=1e-5)


def test_a_block_with_several_values_is_refused():
    with pytest.raises(archspec.ArchspecError, match="`maps` gives 3 values"):
        cut_after(archspec.load("detector").graph, {}, "maps")


def test_shared_weights_outlive_their_owner():
    model = open_model(archspec.build("siamese"))
    last = [node for node in model.network.graph.layers if node.owner][-1]
    cut, tensors = cut_after(model.network.graph, model.tensors, last.path)
    assert tensors.keys() >= {key for key, x in cut.weights.items() if x.role != "counter"}
    ours, theirs = next(iter(cut.nodes[-1].weights)), next(iter(last.weights))
    assert ours != theirs and np.array_equal(tensors[ours].read(), model.tensors[theirs].read())
