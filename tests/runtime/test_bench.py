"""`archspec bench`, and the timing that it shares with the benchmarks."""

import json
import re
from itertools import count, groupby

import pytest
from support import cli, load_text, random_inputs
from torch.overrides import TorchFunctionMode

import archspec
from archspec.runtime.profiling import layers
from archspec.runtime.profiling.report import layer_shares
from archspec.runtime.profiling.training import training_step
from archspec.support import timing


def test_jobs_take_turns_and_the_warm_up_is_not_counted():
    ticks, calls, shares = count(), [], []
    jobs = {name: lambda name=name: calls.append(name) for name in "ab"}
    times = timing.take_turns(
        jobs, seconds=1, least=3, progress=shares.append, clock=ticks.__next__
    )
    assert "".join(name for name, _ in groupby(calls)) == "ab" * 4
    assert times == {"a": [1, 1, 1], "b": [1, 1, 1]}
    assert shares == [1 / 3, 2 / 3, 1]


@pytest.mark.slow
def test_bench_shows_its_progress_and_a_row_for_each_way():
    done = cli("bench", "lenet5", "--seconds", "0.1", "--batch", "2", "--threads", "1")
    latencies, by_layer, training = done.stdout.split("\n\n")
    title, _, *rows = latencies.splitlines()
    assert title == "lenet5 on 2×1×32×32, 1 CPU thread"
    assert [row[:14].strip() for row in rows] == ["eager PyTorch", "optimize=True", "ONNX Runtime"]
    typical, best, per_second = (float(x.replace(",", "")) for x in rows[0][14:].split()[:3])
    assert 0 < best <= typical
    assert per_second == pytest.approx(2000 / typical, rel=0.02)
    assert "preparing ONNX Runtime" in done.stderr
    shares = [float(re.search(r"([\d.]+)%", line)[1]) for line in by_layer.splitlines()[2:]]
    assert sum(shares) == pytest.approx(100, abs=1)
    assert re.match(r"training memory at batch 2: .*, of which 247 kB are weights", training)


@pytest.mark.slow
def test_bench_prints_json_for_a_network_with_two_inputs():
    report = json.loads(cli("bench", "siamese", "--seconds", "0.1", "--json").stdout)
    for way in "eager", "optimized", "onnx":
        assert 0 < report[way]["best_ms"] <= report[way]["median_ms"]
        assert report[way]["runs"] >= 3
    for share in "time_share", "mac_share":
        assert sum(layer[share] for layer in report["layers"]) == pytest.approx(1)
    assert report["training"]["peak_bytes"] > 2 * report["training"]["weight_bytes"]


def test_each_layer_gets_its_own_time_and_a_sum_the_time_between(monkeypatch):
    network = load_text("""
        input: [4]
        layers:
          - linear: {name: a, out: 4}
          - residual: {name: block, body: [linear: {name: b, out: 4}, linear: {share: b, out: 4}]}
          - tanh: {name: last}
    """)
    clock = [0]
    costs = {"linear": 5, "add": 2, "tanh": 1}

    class Ticking(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            clock[0] += costs.get(function.__name__, 0)
            return function(*args, **(kwargs or {}))

    monkeypatch.setattr(layers, "perf_counter", lambda: clock[0])
    model, inputs = archspec.build(network), random_inputs(network)
    with Ticking():
        seconds = layers.layer_seconds(network.graph, model, inputs, 0)
    assert list(seconds.values()) == [5, 5, 5, 2, 1]
    shares = layer_shares(network.graph, seconds, depth=1)
    assert [(row.path, row.ms) for row in shares] == [("a", 5000), ("block", 12000), ("last", 1000)]


def test_training_memory_is_what_the_backward_pass_needs():
    """Each tanh keeps its result, of 4 MB."""
    depths, peaks = (4, 12), []
    for depth in depths:
        network = load_text(
            f"input: [1, 500, 500]\nlayers: [layer_scale, tanh: {{repeat: {depth}}}]"
        )
        peaks.append(training_step(archspec.build(network), random_inputs(network, 4)).peak_bytes)
    assert peaks[1] - peaks[0] == 8 * 4_000_000


def test_a_network_without_weights_has_no_training_step():
    network = load_text("input: [4]\nlayers: [relu]")
    assert training_step(archspec.build(network), random_inputs(network)) is None


@pytest.mark.parametrize(
    ("option", "status", "says"),
    [
        ("--batch=0", 2, "--batch"),
        ("--seconds=nan", 2, "--seconds"),
        ("--batch=1000000", 1, "memory"),
    ],
)
@pytest.mark.slow
def test_bench_refuses_what_it_cannot_run(option, status, says):
    done = cli("bench", "vgg16", option)
    assert (done.returncode, says in done.stderr) == (status, True)
