"""What the engine prepares for a stream of shapes, and which of several sessions it keeps."""

import numpy as np
import pytest
import torch
from support import assert_close, load_text, responsive

import archspec
from archspec.backends.pytorch.inference import engine, sessions
from archspec.verify.compare import outputs_of

WIDE = "input: [96, 24, 24]\nlayers: [conv: {out: 96, kernel: 3, padding: 1, act: relu, repeat: 2}]"


@pytest.fixture
def prepared(monkeypatch):
    """For each session made, whether its convs are tiled. The last candidate wins every race."""
    made = []

    def session(model, threads):
        made.append(all(node.op_type != "Conv" for node in model.structure.graph.node))
        return sessions.Session(model, threads)

    monkeypatch.setattr(engine, "opened", session)
    monkeypatch.setattr(engine, "fastest", lambda plain, rivals, feed: [plain, *rivals][-1])
    return made


@pytest.fixture
def call():
    plain = responsive(network := load_text(WIDE))
    fast = archspec.build(network, weights=plain, optimize=True)

    def call(batch, *size):
        x = torch.randn(batch, 96, *size)
        assert_close([fast(x)], outputs_of(plain, [x]), must_respond=batch > 1)

    call.module = fast
    return call


def test_the_specs_size_is_tuned_once_for_a_class_of_batches(prepared, call):
    for batch in 4, 4, 7, 5, 15, 4:
        call(batch, 24, 24)
    assert prepared == [False, True]


def test_another_class_of_batch_is_tuned_when_it_keeps_coming(prepared, call):
    for batch in 1, 4, 1, 4, 4:
        call(batch, 24, 24)
    assert prepared.count(True) == 1
    call(4, 24, 24)
    assert prepared.count(True) == 2


def test_changing_sizes_share_one_plain_session(prepared, call):
    for size in range(3, 15):
        for _ in range(3):
            call(1, size, size + 1)
    assert prepared == [False]


def test_another_size_is_tuned_once_it_has_earned_that(prepared, call, monkeypatch):
    monkeypatch.setattr(engine, "_PATIENCE", 0)
    for size in 22, 22, 22, 27, 27, 27:
        call(2, size, 25)
    assert prepared == [False, True, True]
    assert len(call.module._accelerator._engine._tuned) == 1


def test_nothing_is_tiled_without_the_memory_for_it(prepared, call, monkeypatch):
    monkeypatch.setattr(engine, "available_memory", lambda: 10**6)
    call(4, 24, 24)
    assert prepared == [False]


def test_a_model_that_onnx_runtime_refuses_runs_in_pytorch(call, monkeypatch, caplog):
    def refuse(model, settings):
        raise archspec.ArchspecError("it is too old")

    monkeypatch.setattr(sessions, "open_session", refuse)
    call(2, 24, 24)
    call(2, 24, 24)
    assert caplog.text.count("it is too old") == 1


class Stub:
    def __init__(self, clock, seconds, value):
        self.clock, self.seconds, self.value = clock, seconds, value

    def run(self, feed):
        self.clock[0] += self.seconds
        return [np.full(3, self.value)]


@pytest.mark.parametrize(
    ("seconds", "value", "wins"),
    [(1, 1.00001, True), (3, 1, False), (1, 1.001, False), (1, np.nan, False)],
)
def test_a_rival_must_be_both_faster_and_right(monkeypatch, seconds, value, wins):
    clock = [0]
    monkeypatch.setattr(sessions, "perf_counter", lambda: clock[0])
    plain, rival = Stub(clock, 2, 1), Stub(clock, seconds, value)
    assert sessions.fastest(plain, [rival], {}) is (rival if wins else plain)
