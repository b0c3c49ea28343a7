"""No library that archspec uses may report on that use."""

import os
import subprocess
import sys

import pytest

SWITCHES = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "huggingface_hub": "HF_HUB_DISABLE_TELEMETRY"}
WATCHED = """
import os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == {library!r}:  # The process ends before the library runs any code.
            os._exit(0 if os.environ.get({switch!r}) == "1" else 2)

sys.meta_path.insert(0, Watch())
{program}
sys.exit("the library was never imported")
"""


@pytest.mark.parametrize(
    ("library", "program"),
    [
        ("onnxruntime", "import archspec, onnxruntime"),  # As a source's own code may.
        pytest.param(
            "onnxruntime", "import archspec.importers.onnx.runtime", marks=pytest.mark.slow
        ),
        ("huggingface_hub", "import archspec; archspec.load('hf://me/net')"),
    ],
)
def test_telemetry_is_off_before_a_library_loads(library, program):
    environment = {k: v for k, v in os.environ.items() if k not in SWITCHES.values()}
    text = WATCHED.format(library=library, switch=SWITCHES[library], program=program)
    done = subprocess.run([sys.executable, "-c", text], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
