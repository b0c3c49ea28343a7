"""Bundled and imported networks are pruned, and what is written computes what the pruning made."""

import pytest
import timm
import torchvision

import archspec
from archspec.backends.pytorch.build import build_module
from archspec.runtime.pruning import job
from archspec.verify.compare import outputs_of
from tests.helpers.support import ROOT, assert_close, load_text, random_inputs, responsive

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
    # Items of an `each` that no longer fit one line are written apart, as `paths_1` for `paths.1`.
    kept, names = ({key.replace("_", ".") for key in x.graph.weights} for x in (small, network))
    assert kept <= names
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


WRITTEN = {
    "tied table": """
        input: {length: 8, dtype: int}
        layers:
          - embedding: {name: words, count: 200, out: 64}
          - residual: [rmsnorm, attention: {heads: 8, kv_heads: 4, causal: true}]
          - linear: {share: words}
    """,
    "deformable": """
        input: [3, 8, 8]
        layers:
          - conv: {name: map, out: 64, kernel: 1, act: relu}
          - conv: {name: offsets, out: 18, kernel: 1}
          - deform_conv: {from: [map, offsets], out: 64, kernel: 3, padding: 1, act: relu}
          - conv: {out: 2, kernel: 1}
    """,
    "weight norm": """
        input: [16]
        layers: [linear: {out: 64, act: relu, reparam: weight, repeat: 3}, linear: 2]
    """,
}


@pytest.mark.parametrize("name", WRITTEN)
def test_a_network_whose_matrices_are_not_plain(name, tmp_path, monkeypatch):
    assert_halves(load_text(WRITTEN[name]), tmp_path, monkeypatch)


@pytest.mark.parametrize("name", WRITTEN)
def test_data_brings_such_a_network_closer_than_its_weights_do(name, tmp_path):
    network = load_text(WRITTEN[name])
    module, (samples,), unseen = (
        responsive(network),
        *(random_inputs(network, 256, n) for n in (0, 1)),
    )
    errors = []
    for data in None, samples.numpy():
        small = archspec.prune(module, tmp_path / "s.yaml", max_macs="70%", data=data, force=True)
        got, wanted = (outputs_of(x, unseen)[0] for x in (archspec.build(small).eval(), module))
        errors.append((got - wanted).norm())
    assert errors[1] < errors[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", IMPORTED)
def test_an_imported_network(name, tmp_path, monkeypatch):
    network = archspec.import_model(IMPORTED[name](), tmp_path / "net.yaml", input=[3, 64, 64])
    assert_halves(network, tmp_path, monkeypatch)
