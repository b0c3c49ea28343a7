"""What many tests need: specs from text, the command line, and comparisons that can fail."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import onnx
import pytest
import torch

import archspec
from archspec.backends.onnx.runtime import open_session
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft, Options
from archspec.network import network_of
from archspec.verify.compare import error_of, outputs_of, responds
from archspec.verify.inputs import random_inputs as typed_inputs
from archspec.verify.responsive import make_responsive

ROOT = Path(__file__).parents[2]


def load_text(text, **options):
    """The network of a spec's text, which may be indented as a whole."""
    source = Source("spec.yaml", textwrap.dedent(text).lstrip("\n"))
    return network_of(Draft(source, Options(**options)))


def errors_in(text, **options):
    with pytest.raises(archspec.SpecError) as caught:
        load_text(text, **options)
    return [each for each in caught.value.diagnostics if each.severity == "error"]


def cli(*arguments, cwd=None, **environment):
    """Run the command in a process of its own. No run may end in a traceback."""
    done = subprocess.run(
        [sys.executable, "-m", "archspec", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def random_inputs(network, batch=2, seed=0):
    generator = torch.Generator().manual_seed(seed)
    typed = typed_inputs(network.graph, batch, seed)
    return [
        torch.randn(x.shape, generator=generator) if x.is_floating_point() else x for x in typed
    ]


def responsive(network):
    """The built module in eval mode, with weights under which every layer bears on the output."""
    torch.manual_seed(0)
    return make_responsive(archspec.build(network), random_inputs(network, seed=1))


def run_onnx(path, inputs):
    onnx.checker.check_model(path, full_check=True)
    session = open_session(path)
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return [torch.from_numpy(output) for output in session.run(None, feed)]


def assert_close(got, wanted, tolerance=1e-4, *, must_respond=True):
    """Outputs agree relative to their scale, and the wanted ones differ from sample to sample."""
    for ours, theirs in zip(got, wanted, strict=True):
        assert ours.shape == theirs.shape
        assert not must_respond or responds(theirs), "the reference ignores its input"
        assert error_of(ours, theirs) < tolerance


def assert_onnx_agrees(network, model, path, inputs=None, *, must_respond=True, **options):
    inputs = inputs or random_inputs(network)
    archspec.export_onnx(network, path, weights=model, **options)
    assert_close(run_onnx(path, inputs), outputs_of(model, inputs), must_respond=must_respond)
