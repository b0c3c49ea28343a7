"""The commands, run as users run them."""

import json
import os
import pty
import subprocess
import sys

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file
from support import ROOT, cli, responsive

import archspec
from archspec.cli.app import COMMANDS

TINY = "input: [1, 32, 32]\nlayers:\n  - conv: {out: 6, kernel: 5}\n"
BROKEN = "input: [1, 10, 10]\nlayers:\n  - conv: {out: 4, kernel: 3, stride: 2}  # 卷积\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.yaml").write_text("name: tiny\n" + TINY)
    (tmp_path / "broken.yaml").write_text(BROKEN, "utf-8")
    return tmp_path


def test_json_has_one_line_for_each_spec():
    done = cli("check", "spec.yaml", "broken.yaml", "absent.yaml", "--json")
    good, broken, absent = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 1
    row = {"name": "conv1", "op": "conv", "shape": [6, 28, 28], "params": 156, "macs": 117600}
    assert good == {
        "ok": True,
        "name": "tiny",
        "params": 156,
        "macs": 117600,
        "inputs": {"input": [1, 32, 32]},
        "outputs": {"output": [6, 28, 28]},
        "layers": [row | {"receptive_field": [5, 5], "line": 4}],
        "diagnostics": [],
    }
    place = [broken["diagnostics"][0][key] for key in ("code", "file", "line", "column", "layer")]
    assert place == ["window-misfit", "broken.yaml", 3, 5, "conv1"]
    assert (absent["ok"], absent["diagnostics"][0]["code"]) == (False, "unknown-file")


@pytest.mark.slow
@pytest.mark.parametrize("depth", [1, 2, 5])
def test_the_table_fits_80_columns(depth):
    done = cli("check", "resnet50", "googlenet", "efficientnet_b0", "c3d", "--depth", depth)
    assert "25,557,032" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_overrides():
    arguments = "efficientnet_b0", "--variant", "b1", "--set", "classes=7", "--input", "3×96×64"
    report = json.loads(cli("check", *arguments, "--json").stdout)
    assert (report["inputs"], report["outputs"]) == ({"input": [3, 96, 64]}, {"output": [7]})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("--version", 0, archspec.__version__),
        ("list", 0, "resnet50"),
        ("build", 0, "2×6×28×28"),
        ("check --max-params 156 --max-macs 0.2M", 0, "156"),
        ("check --max-macs 100K", 1, "17,600 over the budget"),
        ("check resnet50 --strict", 1, "window-misfit"),
        ("check resnet50 --set clases=3", 1, "did you mean `classes`"),
        ("check resnet_50", 1, "did you mean `resnet50`"),
        ("check .", 1, "directory"),
        ("build --weights absent.pt", 1, "can't be read"),
        ("build --export onnx --opset 98", 1, "opset must be"),
        ("build --export onnx -o spec.yaml --force", 1, "one of the inputs"),
        ("build --export onnx -o broken.yaml", 1, "--force"),
        ("build --export onnx -o spec.yaml/x.onnx", 1, "can't be written"),
        ("check --set classes", 2, "K=V"),
        ("check --max-macs lots", 2, "600M"),
        ("build --verify", 2, "--export"),
        ("build --export onnx --dtype int8", 2, "--calibrate"),
        ("build spec.yaml broken.yaml", 2, "--verify"),
        ("train --data . -o best.pt", 2, ".safetensors"),
        ("build --export tflite", 2, "onnx"),
        ("check --depth x", 2, "a whole number from 0"),
        ("build --export torch -o x.safetensors", 2, "Python file"),
        ("build --export ONNX -o out/", 0, "out/tiny.onnx"),
        ("sizes --range 9..3", 2, "32..1024"),
    ],
)
def test_exit_status(arguments, status, words):
    done = cli(*arguments.split())
    assert done.returncode == status
    assert words in done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert f"Example: archspec {command}" in cli(command, "--help").stdout


@pytest.mark.slow
def test_new_starts_a_spec_that_is_wired_to_the_schema(folder):
    assert cli("new").returncode == 1
    assert cli("new", "resnet18", "-o", "my nets/mine.yaml").returncode == 0
    assert cli("new", "starter").returncode == 0
    assert archspec.load("my nets/mine.yaml").params == archspec.load("resnet18").params
    assert not archspec.load("starter.yaml").diagnostics
    schema = (folder / "starter.yaml").read_text().splitlines()[0].partition("$schema=")[2]
    assert json.loads((folder / schema).read_text()) == json.loads(cli("schema").stdout)


@pytest.mark.slow
def test_a_trained_export_is_replaced_only_by_name_or_by_force(folder):
    save_file(responsive(archspec.load()).state_dict(), "w.safetensors")
    assert "untrained" in cli("build", "--export", "onnx").stdout
    trained = cli("build", "--export", "onnx", "--weights", "w.safetensors", "--verify")
    assert "verified" in trained.stdout
    saved = (folder / "tiny.onnx").read_bytes()
    assert cli("build", "--export", "onnx").returncode == 1
    assert cli("build", "--export", "onnx", "-o", "tiny.onnx").returncode == 1
    assert cli("build", "--export", "onnx", "--weights", "w.safetensors").returncode == 1
    assert (folder / "tiny.onnx").read_bytes() == saved
    assert cli("build", "--export", "onnx", "--force").returncode == 0
    assert (folder / "tiny.onnx").read_bytes() != saved


@pytest.mark.slow
def test_exported_source_stands_alone_and_edits_are_kept(folder):
    state = responsive(archspec.load()).state_dict()
    torch.save(state, "w.pt")
    for _ in range(2):
        assert cli("build", "--export", "torch").returncode == 0
    assert cli("build", "--export", "torch", "--weights", "w.pt").returncode == 0
    torch.testing.assert_close(load_file("tiny.safetensors"), dict(state))
    assert cli("build", "--export", "torch", "--weights", "tiny.safetensors", "--force").returncode
    program = (
        "import sys, tiny, safetensors.torch as st;"
        "tiny.Model().load_state_dict(st.load_file('tiny.safetensors'));"
        "assert 'archspec' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    with (folder / "tiny.py").open("a") as file:
        file.write("# mine\n")
    assert cli("build", "--export", "torch").returncode == 1
    assert "# mine" in (folder / "tiny.py").read_text()


@pytest.mark.parametrize("name", ["torch", "random"])
def test_a_default_name_never_shadows_a_module(name, folder):
    (folder / f"{name}.yaml").write_text(TINY)
    assert "shadow" in cli("build", f"{name}.yaml", "--export", "torch").stderr
    assert not (folder / f"{name}.py").exists()


def on_a_terminal(**environment):
    ours, theirs = pty.openpty()
    base = {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
    command = [sys.executable, "-m", "archspec", "check", "broken.yaml"]
    subprocess.run(command, stderr=theirs, env=base | {"TERM": "xterm"} | environment)
    output = os.read(ours, 2**16)
    os.close(ours)
    os.close(theirs)
    return output


@pytest.mark.slow
def test_colour_only_on_a_terminal_that_wants_it():
    assert b"\x1b[" in on_a_terminal()
    assert b"\x1b[" not in on_a_terminal(NO_COLOR="1")
    assert "\x1b[" not in cli("check", "broken.yaml").stderr


@pytest.mark.slow
def test_output_survives_an_ascii_locale_and_a_closed_pipe(folder):
    done = cli("check", "spec.yaml", "broken.yaml", PYTHONIOENCODING="ascii")
    assert "6x28x28" in done.stdout
    assert "(10 - 3 + 0) / 2 + 1 = 4.5" in done.stderr
    assert cli("check", "--help", PYTHONIOENCODING="ascii").returncode == 0
    (folder / "long.yaml").write_text("input: [4]\nlayers: [relu: {repeat: 20000}]")
    pipeline = f"'{sys.executable}' -m archspec check long.yaml --depth 2 | head -1"
    done = subprocess.run(pipeline, shell=True, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("long\n", "")


def test_the_pre_commit_hook_is_a_working_command():
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    arguments = hook["entry"].split()[1:]
    assert [cli(*arguments, file).returncode for file in ("spec.yaml", "broken.yaml")] == [0, 1]
