"""The examples in the docs run, and the generated pages are current.

Each page runs from top to bottom in an empty folder. A block with a `title` is saved under that
name. Other Python blocks share one program. In a console block, each command must print what
stands under it, in that order, where `...` matches anything.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
import reference_docs
from support import ROOT

from archspec.diagnostics.codes import Code

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
PYTHON_RUNNER = (
    "import sys\nfor line in sys.stdin:\n exec(eval(line), globals())\n print('\\0', flush=True)"
)


def page_params():
    for page in PAGES:
        downloads = re.search("timm:|hf://", page.read_text("utf-8"))
        if page.name not in reference_docs.PAGES:
            yield pytest.param(page, id=page.name, marks=[pytest.mark.hub] if downloads else [])


def run_console(block, folder, environment):
    for example in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, *shown = example.replace("\\\n", " ").splitlines()
        done = subprocess.run(
            command,
            shell=True,
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        assert (done.returncode != 0) == "".join(shown).startswith("error"), done.stdout
        assert shows(done.stdout, shown), f"`{command}` printed:\n{done.stdout}"


def shows(printed, lines):
    """Whether the lines stand in what was printed, in their order, however it is wrapped."""
    rest = " ".join(printed.split())
    for part in (" ".join(part.split()) for line in lines for part in line.split("...")):
        if part not in rest:
            return False
        rest = rest[rest.index(part) + len(part) :]
    return True


def test_shown_lines_must_come_in_order():
    assert shows("one two\nthree", ["one ...", "three"])
    assert not shows("one two\nthree", ["three", "one ..."])


def run_python(block, interpreter):
    print(repr(block), file=interpreter.stdin, flush=True)
    assert any("\0" in line for line in interpreter.stdout), f"this failed:\n{block}"


@pytest.mark.slow
@pytest.mark.parametrize("page", list(page_params()))
def test_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONUTF8": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    command = [sys.executable, "-c", PYTHON_RUNNER]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes) as interpreter:
        for language, title, block in BLOCK.findall(page.read_text("utf-8")):
            if title:
                (tmp_path / title).parent.mkdir(exist_ok=True)
                (tmp_path / title).write_text(block, "utf-8")
            elif language == "console":
                run_console(block, tmp_path, environment)
            elif language == "python":
                run_python(block, interpreter)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def without_chaotic_figures(text):
    """Where a gradient explodes so does rounding, so those figures differ between processors."""
    report = r"warning\[exploding-gradient\].*?\nfix:"
    return re.sub(report, lambda found: re.sub(r"\d+", "N", found[0]), text, flags=re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("name", reference_docs.FILES)
def test_generated_files_are_current(name):
    stored, written = (ROOT / name).read_text("utf-8"), reference_docs.FILES[name]()
    assert without_chaotic_figures(stored) == without_chaotic_figures(written), "run `make docs`"


@pytest.mark.slow
@pytest.mark.parametrize("code", get_args(Code))
def test_each_code_has_a_wrong_and_a_right_example(code):
    example = reference_docs.error_examples()[code]
    report = reference_docs.report_on(example["wrong"], example["run"])
    assert re.findall(r"^\w+\[(.*?)\]", report, re.MULTILINE) == [code]
    assert reference_docs.report_on(example["right"], example["run"]) == ""
