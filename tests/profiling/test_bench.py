"""`archspec bench`, and the timing that it shares with the benchmarks."""

import json
from itertools import count, groupby

import pytest
from support import cli

from archspec.support import timing


def test_jobs_take_turns_and_the_warm_up_is_not_counted(monkeypatch):
    ticks, calls, shares = count(), [], []
    monkeypatch.setattr(timing, "perf_counter", lambda: next(ticks))
    jobs = {name: lambda name=name: calls.append(name) for name in "ab"}
    times = timing.take_turns(jobs, seconds=1, least=3, progress=shares.append)
    assert "".join(name for name, _ in groupby(calls)) == "ab" * 4
    assert times == {"a": [1, 1, 1], "b": [1, 1, 1]}
    assert shares == [1 / 3, 2 / 3, 1]


def test_bench_shows_its_progress_and_a_row_for_each_way():
    done = cli("bench", "lenet5", "--seconds", "0.1", "--batch", "2", "--threads", "1")
    title, _, *rows = done.stdout.splitlines()
    assert title == "lenet5 on 2×1×32×32, 1 CPU thread"
    assert [row[:14].strip() for row in rows] == ["eager PyTorch", "optimize=True", "ONNX Runtime"]
    typical, best, per_second = (float(x.replace(",", "")) for x in rows[0][14:].split()[:3])
    assert 0 < best <= typical
    assert per_second == pytest.approx(2000 / typical, rel=0.02)
    assert "preparing ONNX Runtime" in done.stderr


def test_bench_prints_json_for_a_network_with_two_inputs():
    report = json.loads(cli("bench", "siamese", "--seconds", "0.1", "--json").stdout)
    for way in "eager", "optimized", "onnx":
        assert 0 < report[way]["best_ms"] <= report[way]["median_ms"]
        assert report[way]["runs"] >= 3


@pytest.mark.parametrize(
    ("option", "status", "says"),
    [
        ("--batch=0", 2, "--batch"),
        ("--seconds=nan", 2, "--seconds"),
        ("--batch=1000000", 1, "memory"),
    ],
)
def test_bench_refuses_what_it_cannot_run(option, status, says):
    done = cli("bench", "vgg16", option)
    assert (done.returncode, says in done.stderr) == (status, True)
