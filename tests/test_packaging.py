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
        *(
            "save",
            "convert",
            "copy_weights",
            "register_module",
            "train",
            "sweep",
            "evaluate",
            "inspect",
        ),
        "prune",
        *("Network", "Diagnostic", "ArchspecError", "SpecError", "WeightsError"),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status", "unwanted"),
    [
        ("check resnet50", 0, {"torch", "onnx", "numpy"}),
        ("check alexnet --input 3x224x224", 1, {"torch", "onnx", "numpy"}),
        ("check vit_tiny swin_tiny detector", 0, {"torch", "onnx", "numpy"}),
        ("build swin_tiny --export onnx", 0, {"torch"}),
        ("sizes unet", 0, {"torch", "onnx", "numpy"}),
        ("diff resnet18 resnet34", 0, {"torch", "onnx", "numpy"}),
        ("schema", 0, {"torch", "onnx", "numpy"}),
        ("--help", 0, {"torch", "onnx", "numpy"}),
        ("build lenet5 --export torch", 0, {"torch", "onnx", "numpy"}),
        ("build lenet5 --export onnx", 0, {"torch"}),
    ],
)
def test_light_paths_stay_light(arguments, status, unwanted, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "archspec", *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status, done.stderr[-2000:]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "archspec.ir.graph" in imported
    assert not imported & unwanted


@pytest.mark.slow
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
