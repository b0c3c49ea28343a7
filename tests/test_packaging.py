"""The public names, what light paths import, and the wheel."""

import os
import subprocess
import sys

import pytest
from support import ROOT

import archspec


def test_the_public_names():
    assert all(getattr(archspec, name) for name in archspec.__all__)
    assert set(dir(archspec)) == {
        *("load", "build", "export_onnx", "import_model", "register", "__version__"),
        *("Network", "Diagnostic", "ArchspecError", "SpecError", "WeightsError"),
    }


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("check resnet50", {"torch", "onnx", "numpy"}),
        ("check alexnet --input 3x224x224", {"torch", "onnx", "numpy"}),
        ("sizes unet", {"torch", "onnx", "numpy"}),
        ("diff resnet18 resnet34", {"torch", "onnx", "numpy"}),
        ("schema", {"torch", "onnx", "numpy"}),
        ("--help", {"torch", "onnx", "numpy"}),
        ("build lenet5 --export torch", {"torch", "onnx", "numpy"}),
        ("build lenet5 --export onnx", {"torch"}),
    ],
)
def test_light_paths_stay_light(arguments, unwanted, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "archspec", *arguments.split()]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "archspec.ir.graph" in imported
    assert not imported & unwanted


def test_the_wheel_works_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", ROOT], check=True)
    program = (
        "import archspec.frontend.parse.library as library, archspec;"
        "print(library.BUNDLED, archspec.load('resnet101').params)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    options = {"cwd": tmp_path, "env": environment, "text": True}
    said = subprocess.check_output([sys.executable, "-c", program], **options)
    assert said.split() == [str(tmp_path / "site/archspec/specs"), "44549160"]
    subprocess.check_output(
        [tmp_path / "site/bin/archspec", "draw", "lenet5", "-o", "a.html"], **options
    )
