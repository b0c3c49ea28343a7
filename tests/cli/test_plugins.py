"""`--plugin FILE.py`: layers of one's own, without a package."""

import json
import subprocess
import sys

import pytest
from support import cli
from typer.main import get_command

from archspec.cli.app import COMMANDS, make_app

PLUGIN = '''
import archspec
from amounts import AMOUNT
from archspec.ops import Module, Op

print("loading")


@archspec.register
class Shrink(Op):
    """Moves each value toward 0."""

    keyword = "shrink"

    def to_torch(self, site):
        return Module("nn.Softshrink", {"amount": AMOUNT})
'''


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/my-layers.py").write_text(PLUGIN)
    (tmp_path / "own/amounts.py").write_text("AMOUNT = 0.5")
    (tmp_path / "spec.yaml").write_text("{input: [8], layers: [shrink, linear: 2]}")
    return tmp_path


def test_every_command_takes_the_option():
    commands = get_command(make_app()).commands
    for name in COMMANDS:
        context = commands[name].context_class(commands[name])
        assert any("--plugin" in each.opts for each in commands[name].get_params(context)), name


@pytest.mark.parametrize(
    "arguments",
    [
        "check --json --plugin own/my-layers.py --plugin own/my-layers.py",
        "--plugin own/my-layers.py check --json",
    ],
)
def test_a_plug_in_adds_its_layers_and_leaves_the_output_clean(arguments, folder):
    done = cli(*arguments.split(), cwd=folder)
    assert (done.returncode, done.stderr) == (0, "loading\n")
    assert json.loads(done.stdout)["params"] == 18


def test_a_spec_runs_no_code_and_its_error_names_the_option(folder):
    (folder / "shrink.py").write_text(PLUGIN)
    done = cli("check", cwd=folder)
    assert done.returncode == 1
    assert "--plugin FILE.py" in done.stderr
    assert "loading" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("absent.py", None, "absent.py doesn't exist"),
        ("spec.yaml", None, "isn't a `.py` file"),
        ("own/os.py", "", "has the name of another module"),
        ("wrong.py", "\n1 / 0", "wrong.py:2 failed: ZeroDivisionError"),
        ("unfinished.py", "def", "failed: SyntaxError"),
    ],
)
def test_a_bad_plug_in_is_one_clear_error(name, text, message, folder):
    if text is not None:
        (folder / name).write_text(text)
    done = cli("check", "--plugin", name, cwd=folder)
    assert done.returncode == 1
    assert message in done.stderr


def test_generated_source_imports_a_module_from_a_file_with_a_hyphen(folder):
    (folder / "my-modules.py").write_text(
        "import archspec, torch\n"
        "class Gate(torch.nn.Tanh): ...\n"
        "archspec.register_module('gate', Gate)\n"
    )
    (folder / "spec.yaml").write_text("{input: [8], layers: [gate]}")
    cli("build", "--plugin", "my-modules.py", "--export", "torch", "-o", "made.py", cwd=folder)
    program = [sys.executable, "-c", "import made; print(made.Model())"]
    assert "Gate()" in subprocess.check_output(program, cwd=folder, text=True)
