"""`archspec check`: fixing, formats, the commit hook, and unusual streams and file names."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import ROOT, cli

from archspec.cli import console

BLOCKS = "blocks:\n  stem:\n    layers: [conv: {out: 4, kernel: 3}]\n"
USER = "use: ../parts/lib.yaml\ninput: [3, 8, 8]\nlayers: [stem]\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in ("parts/lib.yaml", BLOCKS), ("nets/a.yaml", USER), ("ci.yaml", "jobs: {}"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_fix_rewrites_used_files_too_in_their_encoding(encoding):
    right = f"# 卷积\n{BLOCKS}".replace("\n", "\r\n")
    Path("parts/lib.yaml").write_bytes(
        right.replace("conv: {out", "Conv2D: {filters").encode(encoding)
    )
    assert "--fix" in cli("check", "nets/a.yaml").stderr
    report = json.loads(cli("check", "nets/a.yaml", "--fix", "--json").stdout)
    assert (report["ok"], [each["line"] for each in report["fixed"]]) == (True, [4])
    assert Path("parts/lib.yaml").read_bytes() == right.encode(encoding)


def test_fix_reports_what_is_left():
    Path("spec.yaml").write_text("input: [4]\nlayers: [Dense: 2, celu]")
    done = cli("check", "--fix", "--json")
    (left,) = json.loads(done.stdout)["diagnostics"]
    assert (done.returncode, [fix["safe"] for fix in left["fixes"]]) == (1, [False])
    assert Path("spec.yaml").read_text() == "input: [4]\nlayers: [linear: 2, celu]"


@pytest.mark.slow
def test_formats():
    assert cli("check", "lenet5", "--format", "csv").stdout.startswith("layer,type,output,")
    assert "| --- |" in cli("check", "lenet5", "--format", "markdown").stdout
    assert cli("check", "lenet5", "--format", "csv", "--json").returncode == 2


def hook(*changed):
    (entry,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    return cli(*entry["entry"].split()[1:], *(n for n in changed if re.search(entry["files"], n)))


@pytest.mark.slow
@pytest.mark.parametrize("in_git", [False, True])
def test_the_hook_checks_the_specs_that_use_a_changed_file(in_git):
    if in_git:
        subprocess.run(["git", "init", "-q"], check=True)
    assert hook("parts/lib.yaml", "ci.yaml").returncode == 0
    Path("parts/lib.yaml").write_text(BLOCKS.replace("3", "9"))
    assert "nets/a.yaml" in hook("parts/lib.yaml").stderr
    assert hook("ci.yaml").returncode == 0
    Path("parts/lib.yaml").unlink()
    assert "unknown-file" in hook().stderr


def test_a_file_of_blocks_is_checked_by_itself():
    assert cli("check", "parts/lib.yaml").returncode == 0
    Path("parts/lib.yaml").write_text(BLOCKS.replace("kernel", "kernl"))
    assert "unknown-field" in cli("check", "parts/lib.yaml").stderr


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="it needs a POSIX shell")
@pytest.mark.parametrize(("spec", "status"), [("lenet5", 0), ("ci.yaml", 1)])
@pytest.mark.parametrize("closed", [">&-", "2>&-"])
def test_a_closed_stream(spec, status, closed):
    command = f'"{sys.executable}" -m archspec check {spec} {closed}'
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)


def test_a_terminal_without_a_size_is_none(monkeypatch):
    with Path(os.devnull).open("w") as nul:
        monkeypatch.setattr(nul, "isatty", lambda: True)  # As on Windows.
        assert (console.width(nul), console.painter(nul)("a", "error")) == (None, "a")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_latin_1_file_name():
    name = os.fsdecode("café.yaml".encode("latin-1"))
    Path(name).write_text("input: [4]\nlayers: [relu]")
    assert json.loads(cli("check", name, "--json").stdout)["name"] == "caf_"
    assert cli("draw", name, "-o", "page.html").returncode == 0
