"""What the engine prepares for a stream of shapes, and which of several sessions it keeps."""

import numpy as np
import pytest
import torch
from support import assert_close, load_text, responsive

import archspec
from archspec.backends.onnx.inference import calibration, engine, sessions, tuning
from archspec.backends.onnx.passes.tiling import Costs
from archspec.verify.compare import outputs_of

WIDE = "input: [128, 24, 24]\nlayers: [conv: {out: 128, kernel: 3, padding: 1, act: relu}]"


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def prepared(monkeypatch, threads):
    """The kind of each session that was opened. The first candidate wins every race."""
    kinds = []

    def session(model, threads, shards):
        is_tiled = any(node.op_type == "Gather" for node in model.structure.graph.node)
        kind = "tiled" if is_tiled else "plain"
        kinds.append(kind if shards == 1 else f"{kind} in {shards}")
        return sessions.Session(model, threads, shards)

    monkeypatch.setattr(tuning, "Session", session)
    monkeypatch.setattr(tuning, "measured_costs", lambda threads: Costs(1.1, 1.4, 10, threads))
    monkeypatch.setattr(tuning, "fastest", lambda plain, others, feed: [*others, plain][0])
    return kinds


@pytest.fixture
def call():
    plain = responsive(network := load_text(WIDE))
    fast = archspec.build(network, weights=plain, optimize=True)

    def call(batch, *size):
        x = torch.randn(batch, 128, *size)
        assert_close([fast(x)], outputs_of(plain, [x]), must_respond=batch > 1)

    return call


def test_the_specs_size_is_tuned_once_for_a_class_of_batches(prepared, call):
    for batch in 4, 4, 7, 5, 15, 4:
        call(batch, 24, 24)
    assert prepared == ["plain", "tiled"]


def test_only_a_few_workloads_are_tuned_at_once(prepared, call):
    for batch in 1, 2, 4, 16, 1, 2, 4, 16:
        call(batch, 24, 24)
    assert prepared == ["plain", "tiled"] * 3 + ["plain"]


def test_changing_sizes_share_one_general_session(prepared, call):
    for size in range(3, 15):
        for _ in range(3):
            call(1, size, size + 1)
    assert prepared == ["plain"]


def test_other_sizes_earn_their_tuning_and_push_out_the_oldest(prepared, call, monkeypatch):
    monkeypatch.setattr(engine, "_PATIENCE", 1e-9)
    for size, tunings in (22, 1), (23, 2), (25, 3), (22, 3), (26, 4), (23, 4), (22, 5):
        call(2, size, 25)
        call(2, size, 25)
        assert prepared.count("tiled") == tunings


@pytest.mark.parametrize(
    ("count", "batch", "kind"),
    [(2, 4, "tiled in 2"), (2, 3, "tiled"), (4, 6, "tiled in 2"), (4, 4, "tiled in 4")],
)
def test_a_batch_is_shared_out_evenly_among_threads(prepared, call, threads, count, batch, kind):
    threads(count)
    call(batch, 24, 24)
    assert prepared[:2] == ["plain", kind]


def test_nothing_is_tiled_without_the_memory_for_it(prepared, call, monkeypatch):
    monkeypatch.setattr(tuning, "available_memory", lambda: 10**6)
    call(4, 24, 24)
    assert prepared == ["plain"]


def test_a_model_that_onnx_runtime_refuses_runs_in_pytorch(call, monkeypatch, caplog):
    def refuse(model, settings):
        raise archspec.ArchspecError("it is too old")

    monkeypatch.setattr(sessions, "open_session", refuse)
    call(2, 24, 24)
    call(2, 24, 24)
    assert caplog.text.count("it is too old") == 1


def test_every_candidate_agrees_and_takes_its_class_of_batches(monkeypatch, threads):
    network = load_text("""
        input: [128, 14, 14]
        layers:
          - conv: {out: 128, kernel: 3, padding: 1}
          - conv: {out: 32, kernel: 1, groups: 4}
          - se: 2
    """)
    plain, raced = responsive(network), []
    monkeypatch.setattr(tuning, "measured_costs", lambda threads: Costs(1, 1, 1, threads))
    monkeypatch.setattr(tuning, "fastest", lambda plain, others, feed: raced.extend(others))
    threads(2)
    for first, later, count in (1, 1, 2), (2, 2, 3), (4, 6, 3):
        raced.clear()
        archspec.build(network, weights=plain, optimize=True)(torch.randn(first, 128, 14, 14))
        assert len(raced) == count
        x = torch.randn(later, 128, 14, 14)
        for session in raced:
            (y,) = session.run({"input": x.numpy()})
            assert_close([torch.from_numpy(y)], outputs_of(plain, [x]), must_respond=False)


def test_costs_are_the_probes_times_beside_a_convs(monkeypatch):
    def timed(session, feed):
        assert session.run(feed)
        return 1.0, None

    monkeypatch.setattr(sessions.Session, "timed", timed)
    conv = 24 * 24 * 128 * 128 * 9
    costs = calibration.measured_costs.__wrapped__(1)
    assert costs == pytest.approx((1, conv / (192 * 36 * 36 * 96), conv / (5 * 4096 * 96), 1))


class Stub:
    def __init__(self, clock, seconds, value):
        self.clock, self.seconds, self.value = clock, seconds, value

    def timed(self, feed):
        self.clock[0] += self.seconds
        return self.seconds, [np.full(3, self.value)]


@pytest.mark.parametrize(
    ("seconds", "value", "wins"),
    [(1, 1.00001, True), (3, 1, False), (1, 1.001, False), (1, np.nan, False)],
)
def test_a_candidate_must_be_both_faster_and_right(monkeypatch, seconds, value, wins):
    clock = [0]
    monkeypatch.setattr(tuning, "perf_counter", lambda: clock[0])
    plain, candidate = Stub(clock, 2, 1), Stub(clock, seconds, value)
    assert tuning.fastest(plain, [candidate], {}) is (candidate if wins else plain)
