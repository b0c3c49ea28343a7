"""OpenCV and OpenVINO run an export rightly, or refuse just what `refusals.json` lists.

`test_refusal_docs.py` holds docs/runtimes.md to that list. To try another release, put it first on
the path. `PIN_REFUSALS=1` then writes what it refuses into the list:

    pip install --no-deps --target other opencv-python-headless==4.10.0.84
    PYTHONPATH=other PIN_REFUSALS=1 pytest tests/backends/onnx/runtimes/test_runtimes.py

A release that isn't listed may refuse only what the nearest earlier one does.
"""

import os

import onnx
import pytest
import torch
from masked_attention import LAYERS, masked_inputs, masked_spec
from operator_cases import ROWS, spec_for
from random_networks import well_conditioned
from random_specs import RandomSpec
from refusals import nearest_release, pin, pinned
from support import load_text, random_inputs, responsive
from zoo_references import small

import archspec
from archspec.frontend.parse.library import bundled_names
from archspec.verify.compare import Mismatch, compare, on_floats, outputs_of

pytestmark = pytest.mark.slow

DYNAMIC_ROWS = [
    row
    for row in ROWS
    if row.values[1].dynamic and 0 < row.values[2] == min(row.values[1].ranks[-1], 2)
]


def spread(x):
    """Past ReLU6's corner, but clear of where `x < tanh(x)` and `log(softplus(x))` are rounding."""
    return x.sign() * (0.05 + 6.4 * x.abs().div(2).tanh())


def assert_is_pinned(runtime, key, reason):
    """`reason` is the runtime's for refusing the case `key`, or None if it ran."""
    release = f"{runtime.name} {runtime.release}"
    if os.environ.get("PIN_REFUSALS"):
        pin(release, key, is_refused=reason is not None)
    elif reason is not None:
        assert key in pinned()[nearest_release(release)], f"{release} refuses {key}: {reason}"
    else:
        assert key not in pinned().get(release, ()), f"{release} now runs {key}"


@pytest.fixture
def check(runtimes, tmp_path):
    """Exports a network. Each runtime must give PyTorch's outputs, or refuse it as is pinned."""

    def run(key, network, inputs=None, **options):
        model, path = responsive(network), tmp_path / "model.onnx"
        inputs = inputs or on_floats(spread, random_inputs(network))
        archspec.export_onnx(network, path, weights=model, **options)
        names = [output.name for output in onnx.load(path).graph.output]
        feed = {name: x.numpy() for name, x in zip(network.inputs, inputs, strict=True)}
        wanted = outputs_of(model, inputs)
        for runtime in runtimes:
            got = runtime.run(path, feed, names)
            is_refused = isinstance(got, str)
            assert_is_pinned(runtime, key, got if is_refused else None)
            if is_refused:
                continue
            # OpenCV 4 has no arrays of one axis.
            got = [y.ravel() if x.ndim == 1 else y for x, y in zip(wanted, got, strict=True)]
            try:
                compare(names, [torch.from_numpy(y) for y in got], wanted)
            except Mismatch as mismatch:
                pytest.fail(f"{runtime.name} differs {mismatch}")

    return run


@pytest.mark.parametrize(("keyword", "case", "rank"), ROWS)
def test_every_operator_case(keyword, case, rank, check):
    check(f"layer {keyword}({case.fields}) {rank}-D", load_text(spec_for(keyword, case, rank)))


@pytest.mark.parametrize(("keyword", "case", "rank"), DYNAMIC_ROWS)
def test_operator_cases_with_free_sizes(keyword, case, rank, check):
    network = load_text(spec_for(keyword, case, rank))
    check(f"dynamic {keyword}({case.fields}) {rank}-D", network, dynamic=True)


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("fields", [*LAYERS, "all_masked: mean"])
def test_queries_whose_keys_are_all_masked(fields, keeps, check):
    key = f"layer attention({fields}, mask: m, mask_keeps: {str(keeps).lower()}) 1-D"
    check(key, load_text(masked_spec(fields, keeps)), masked_inputs(fields, keeps))


@pytest.mark.parametrize("name", bundled_names())
def test_every_bundled_network(name, check):
    network = small(name)
    check(f"network {name}", network, random_inputs(network))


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
def test_forms_that_a_runtime_has_mistaken(layers, check):
    network = load_text(f"input: [3, 9, 9]\nlayers: [conv: {{out: 8, kernel: 3}}, {layers}]")
    check(f"form {layers}", network)


@pytest.mark.parametrize("seed", range(60))
def test_random_specs(seed, check):
    network = next(well_conditioned([RandomSpec(seed).spec]), None)
    if network is None:
        pytest.skip("the spec is faulty, ignores its input or magnifies rounding")
    check(f"random {seed}", network, random_inputs(network))
