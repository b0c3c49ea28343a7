"""OpenCV and OpenVINO run an export rightly or refuse it, and docs/runtimes.md says which.

To try another release, put it first on the path:

    pip install --no-deps --target other opencv-python-headless==4.10.0.84
    PYTHONPATH=other pytest tests/backends/onnx/runtimes

Refusals are compared with the page only for the releases that it has a column for.
"""

import re
from collections import defaultdict
from functools import cache

import onnx
import pytest
import torch
from operator_cases import CASES, spec_for
from random_networks import well_conditioned
from random_specs import RandomSpec
from support import ROOT, load_text, random_inputs, responsive
from twins import small

import archspec
from archspec.frontend.parse.library import bundled_names
from archspec.verify.compare import Mismatch, compare, on_floats, outputs_of

pytestmark = pytest.mark.slow


@cache
def documented_cells():
    """By runtime and release, the cell of each layer or network that the page's tables name."""
    cells, headings = defaultdict(dict), []
    for line in (ROOT / "docs/runtimes.md").read_text("utf-8").splitlines():
        row = [cell.strip() for cell in line.strip("|").split("|")]
        if row[0] in ("layer", "network"):
            headings = row
        elif line.startswith("| `"):
            for heading, cell in zip(headings, row, strict=False):
                cells[heading] |= dict.fromkeys(re.findall(r"`(\w+)`", row[0]), cell)
    return cells


def assert_documented(runtime, name, cell):
    if column := documented_cells().get(f"{runtime.name} {runtime.release}"):
        assert column.get(name, "") == cell, f"{runtime.name} {runtime.release}, `{name}`"


def spread(x):
    """Past ReLU6's corner, but clear of where `x < tanh(x)` and `log(softplus(x))` are rounding."""
    return x.sign() * (0.05 + 6.4 * x.abs().div(2).tanh())


def refusing(runtimes, network, path, inputs=None, **options):
    """The runtimes that refuse the export. The others must give PyTorch's outputs."""
    model = responsive(network)
    inputs = inputs or on_floats(spread, random_inputs(network))
    archspec.export_onnx(network, path, weights=model, **options)
    names = [output.name for output in onnx.load(path).graph.output]
    feed = {name: x.numpy() for name, x in zip(network.inputs, inputs, strict=True)}
    refused, wanted = [], outputs_of(model, inputs)
    for runtime in runtimes:
        if isinstance(got := runtime.run(path, feed, names), str):
            refused.append(runtime)
            continue
        # OpenCV 4 has no arrays of one axis.
        got = [y.ravel() if x.ndim == 1 else y for x, y in zip(wanted, got, strict=True)]
        try:
            compare(names, [torch.from_numpy(y) for y in got], wanted)
        except Mismatch as mismatch:
            pytest.fail(f"{runtime.name} differs {mismatch}: {network.graph.layers[-1].op!r}")
    return refused


@pytest.mark.parametrize("keyword", CASES)
def test_every_operator_case(keyword, runtimes, tmp_path):
    ranks = {runtime: set() for runtime in runtimes}
    for case in CASES[keyword]:
        for rank in case.ranks:
            network = load_text(spec_for(keyword, case, rank))
            for runtime in refusing(runtimes, network, tmp_path / "model.onnx"):
                ranks[runtime].add(rank)
    for runtime, refused in ranks.items():
        assert_documented(runtime, keyword, ", ".join(f"{rank}-D" for rank in sorted(refused)))


@pytest.mark.parametrize("keyword", CASES)
def test_operator_cases_with_free_sizes(keyword, runtimes, tmp_path):
    for case in CASES[keyword]:
        if case.dynamic and (rank := min(case.ranks[-1], 2)) and rank in case.ranks:
            network = load_text(spec_for(keyword, case, rank))
            refused = refusing(runtimes, network, tmp_path / "model.onnx", dynamic=True)
            assert "OpenVINO" not in [runtime.name for runtime in refused]


@pytest.mark.parametrize("name", bundled_names())
def test_every_bundled_network(name, runtimes, tmp_path):
    network = small(name)
    refused = refusing(runtimes, network, tmp_path / "model.onnx", random_inputs(network))
    for runtime in runtimes:
        assert_documented(runtime, name, "refused" * (runtime in refused))


@pytest.mark.parametrize(
    "layers",
    [
        "se: {ratio: 2, gate: hardsigmoid}",
        "channel_shuffle: 2, conv: {out: 4, kernel: 1}",
        "gather: {indices: [1, 2, 3, 4, 5, 6, 7, 0]}, conv: {out: 4, kernel: 1}",
        "reduce: {op: mean, axis: [channels, height, width]}",
        "conv_transpose: {out: 4, kernel: 3, stride: 2, padding: 1, output_padding: 1}",
    ],
)
def test_forms_that_a_runtime_has_mistaken(layers, runtimes, tmp_path):
    network = load_text(f"input: [3, 9, 9]\nlayers: [conv: {{out: 8, kernel: 3}}, {layers}]")
    assert not refusing(runtimes, network, tmp_path / "model.onnx")


def test_random_specs(runtimes, tmp_path):
    networks = list(well_conditioned(RandomSpec(seed).spec for seed in range(60)))
    refusals = [
        refusing(runtimes, network, tmp_path / "model.onnx", random_inputs(network))
        for network in networks
    ]
    assert refusals.count([]) > len(networks) / 3
