"""Bundled and imported networks are pruned, and what is written computes what the pruning made."""

import pytest
import timm
import torchvision

import archspec
from archspec.backends.pytorch.build import build_module
from archspec.runtime.pruning import job
from archspec.verify.compare import outputs_of
from tests.helpers.support import ROOT, assert_close, random_inputs, responsive

QUICK = "lenet5", "tcn", "vae"
SMALL_INPUTS = [3, 64, 64], [3, 96, 96]
IMPORTED = {
    "shufflenet": lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=10),
    "mobilenet_v3": lambda: timm.create_model("mobilenetv3_small_050", num_classes=10),
    "vit": lambda: timm.create_model("vit_tiny_patch16_224", img_size=64, depth=3, num_classes=10),
    "swin": lambda: torchvision.models.SwinTransformer(
        [4, 4], 48, [2, 2], [3, 6], [4, 4], num_classes=10
    ),
}


def small_network(name):
    """A bundled network, on a smaller picture if it takes one."""
    network = archspec.load(name)
    if list(network.inputs.values()) in ([[3, size, size]] for size in range(128, 1025)):
        for shape in SMALL_INPUTS:
            try:
                return archspec.load(name, input=shape)
            except archspec.SpecError:
                continue
    return network


def assert_halves(network, folder, monkeypatch):
    made, write = [], job.write_spec_files
    monkeypatch.setattr(job, "write_spec_files", lambda *x: made.append(x[1]) or write(*x))
    small = archspec.prune(responsive(network), folder / "small.yaml", max_macs="50%")
    assert 0.45 * network.macs <= small.macs <= 0.5 * network.macs
    assert small.outputs == network.outputs
    assert small.graph.weights.keys() <= network.graph.weights.keys()
    written = archspec.build(folder / "small.yaml", weights=folder / "small.safetensors").eval()
    inputs = random_inputs(network)
    wanted = outputs_of(build_module(*made[0][:2]).eval(), inputs)
    assert_close(outputs_of(written, inputs), wanted, 1e-3)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[] if path.stem in QUICK else pytest.mark.slow)
        for path in sorted((ROOT / "specs").glob("*.yaml"))
    ],
)
def test_a_bundled_network(name, tmp_path, monkeypatch):
    assert_halves(small_network(name), tmp_path, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("name", IMPORTED)
def test_an_imported_network(name, tmp_path, monkeypatch):
    network = archspec.import_model(IMPORTED[name](), tmp_path / "net.yaml", input=[3, 64, 64])
    assert_halves(network, tmp_path, monkeypatch)
