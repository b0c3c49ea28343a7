"""The example operator, registered by a program and by an installed package.

Both run in processes of their own, since a registered operator stays registered.
"""

import json
import os
import subprocess
import sys
import tomllib

import jsonschema
import pytest
import torch
import yaml
from safetensors.torch import save_file
from support import ROOT, assert_close, cli, run_onnx

import archspec
from archspec.ops import Op

PACKAGE = ROOT / "examples/own_operator"
SPEC = "input: [4, 5, 6]\nlayers:\n  - gem_pool: {name: pool, p: 2}\n"
X = torch.randn(3, 4, 5, 6, generator=torch.Generator().manual_seed(0))


def generalised_mean(x, p):
    values = x.double().numpy().clip(1e-6)
    return torch.from_numpy((values**p).mean(axis=(2, 3)) ** (1 / p))


def install(folder, entry_points):
    """What an installer leaves behind. Returns the environment in which Python finds it."""
    record = folder / "archspec_gem-0.1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: archspec-gem\nVersion: 0.1.0\n")
    with (record / "entry_points.txt").open("w") as file:
        for group, entries in entry_points.items():
            print(f"[{group}]", *map("=".join, entries.items()), sep="\n", file=file)
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(PACKAGE)])}


@pytest.fixture
def installed(tmp_path):
    """The command line, in a folder with `spec.yaml` and with the example package installed."""
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text("utf-8"))["project"]
    environment = install(tmp_path, project["entry-points"])
    (tmp_path / "spec.yaml").write_text(SPEC)
    return lambda *arguments: cli(*arguments, cwd=tmp_path, **environment)


def test_the_layer_is_unknown_without_its_package():
    done = cli("check", PACKAGE / "retrieval.yaml", "--json")
    assert [each["code"] for each in json.loads(done.stdout)["diagnostics"]] == ["unknown-layer"]


def test_check_knows_an_installed_operator(installed):
    report = json.loads(installed("check", PACKAGE / "retrieval.yaml", "--json").stdout)
    (row,) = [layer for layer in report["layers"] if layer["op"] == "gem_pool"]
    assert (row["shape"], row["params"], row["receptive_field"]) == ([512], 1, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "shape", "code", "words"),
    [
        ("gem_pool", [8], "shape-mismatch", "not 8 flat features"),
        ("gem_pool: 0.5", [8, 4, 4], "bad-value", "`p`"),
        ("gem_pool: {esp: 0.1}", [8, 4, 4], "unknown-field", "`eps`"),
        ("gem_pol", [8], "unknown-layer", "`gem_pool`"),
    ],
)
def test_its_faults_are_reported_like_any_other(installed, tmp_path, layer, shape, code, words):
    (tmp_path / "bad.yaml").write_text(f"input: {shape}\nlayers:\n  - {layer}\n")
    (fault,) = json.loads(installed("check", "bad.yaml", "--json").stdout)["diagnostics"]
    assert (fault["code"], fault["line"]) == (code, 3)
    assert words in fault["message"]


def test_the_schema_has_an_installed_operator(installed):
    validator = jsonschema.Draft7Validator(json.loads(installed("schema").stdout))
    assert validator.is_valid(yaml.safe_load(SPEC))
    assert not validator.is_valid(yaml.safe_load(SPEC.replace("p: 2", "power: 2")))


@pytest.mark.slow
def test_an_installed_operator_exports_to_onnx(installed, tmp_path):
    save_file({"pool.p": torch.tensor([3.5])}, tmp_path / "w.safetensors")
    options = "--weights", "w.safetensors", "--dynamic", "--verify"
    done = installed("build", "--export", "onnx", *options)
    assert done.returncode == 0, done.stderr
    for x in X, X[:, :, :3].contiguous():
        assert_close(run_onnx(tmp_path / "spec.onnx", [x]), [generalised_mean(x, 3.5)])


def test_its_generated_source_runs_without_the_package(installed, tmp_path):
    done = installed("build", "--export", "torch", "-o", "pooled.py")
    assert done.returncode == 0, done.stderr
    generated = {}
    exec((tmp_path / "pooled.py").read_text("utf-8"), generated)
    assert_close([generated["Model"]()(X).detach()], [generalised_mean(X, 2)])


@pytest.mark.slow
def test_a_program_registers_by_importing(tmp_path):
    program = """
import json, sys
import archspec, archspec_gem
from archspec.frontend.schema import json_schema

network = archspec.load("spec.yaml")
assert (network.params, network.outputs) == (1, {"output": [4]})
assert "The power at which learning starts." in json.dumps(json_schema())
assert not {"torch", "onnx", "numpy"} & sys.modules.keys()
archspec.export_onnx(network, "spec.onnx", opset=13)
import torch
torch.save(archspec.build(network), "model.pt")
"""
    (tmp_path / "spec.yaml").write_text(SPEC)
    environment = os.environ | {"PYTHONPATH": str(PACKAGE)}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    wanted = [generalised_mean(X, 2)]
    assert_close(run_onnx(tmp_path / "spec.onnx", [X]), wanted)
    model = torch.load(tmp_path / "model.pt", weights_only=False)
    assert_close([model(X).detach()], wanted)
    model(X).sum().backward()
    assert model.pool.p.grad.item() > 0


def test_a_broken_package_is_named_and_spares_other_specs(tmp_path):
    environment = install(tmp_path, {"archspec.operators": {"gem_pool": "archspec_gem:Absent"}})
    (tmp_path / "spec.yaml").write_text(SPEC)
    done = cli("check", cwd=tmp_path, **environment)
    assert done.returncode == 1
    assert "archspec_gem:Absent" in done.stderr
    assert cli("check", "resnet18", **environment).returncode == 0


@pytest.mark.parametrize("word", ["conv", "residual", "Not a word"])
def test_a_keyword_must_be_free_and_plain(word):
    class Mine(Op):
        keyword = word

    with pytest.raises(ValueError, match=r"is already|lower-case `keyword`"):
        archspec.register(Mine)
