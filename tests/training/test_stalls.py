"""`train` inspects its network at the start and when it stalls, which changes nothing."""

from pathlib import Path

import pytest
import torch
from data_sets import noise, put, table

import archspec
from archspec.training.stalls import StallWatch

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.slow]

PLAIN = """\
input: [3, 16, 16]
layers:
  - maxpool: 4
  - conv: {out: 8, kernel: 3, padding: same, act: relu, repeat: 30}
  - linear: 2
"""
NOISY = """\
input: [3, 16, 16]
layers:
  - conv: {out: 4, kernel: 4, stride: 4, norm: batchnorm, act: relu}
  - dropout
  - linear: {out: 2, init: zeros, bias_init: 0}
"""


@pytest.fixture(autouse=True)
def data(folder):
    for number in range(40):
        put(f"data/{'ab'[number % 2]}/{number}.png", noise(number))


def numbers(offset):
    rows = [[f"data/{'ab'[n % 2]}/{n}.png", offset + n % 7] for n in range(40)]
    table("numbers.csv", [["file", "y"], *rows])


def test_a_hopeless_network_gets_its_line_and_fixes_once_before_the_first_epoch(caplog):
    Path("spec.yaml").write_text(PLAIN)
    with caplog.at_level("INFO", "archspec"):
        archspec.train("spec.yaml", "data", epochs=2)
    before, _, after = caplog.text.partition("epoch 1")
    assert "vanishing-signal" in before and "spec.yaml:4:" in before and "fix: set" in before
    assert "vanishing-signal" not in after


def test_the_model_is_the_same_as_without_the_inspection(monkeypatch, caplog):
    def trained(name):
        archspec.train(NOISY, "data", output=f"{name}.safetensors", epochs=3)
        return torch.load(f"{name}.resume")["model"]

    watched = trained("watched")
    assert "warning[" not in caplog.text
    monkeypatch.setattr(StallWatch, "before_first_step", lambda self: None)
    monkeypatch.setattr(StallWatch, "after_epoch", lambda self, outcomes: None)
    assert all(value.equal(watched[key]) for key, value in trained("alone").items())


def test_a_regression_that_dies_is_told_where(command):
    numbers(0)
    Path("spec.yaml").write_text(PLAIN.replace("30", "4").replace("linear: 2", "linear: 1"))
    said = command("train --data numbers.csv --task regress --epochs 8 --rate 3").stderr
    assert "spec.yaml:4:" in said and "has stopped falling" in said and "lower learning" in said


def test_large_targets_are_no_explosion(command):
    numbers(10**7)
    Path("spec.yaml").write_text(NOISY.replace("out: 2", "out: 1"))
    assert "warning[" not in command("train --data numbers.csv --task regress --epochs 2").stderr


def test_only_the_first_process_reports(two_processes):
    Path("spec.yaml").write_text(PLAIN)
    Path("train.py").write_text(
        "import logging, sys, archspec\n"
        "logging.basicConfig(stream=sys.stdout)\n"
        "archspec.train('spec.yaml', 'data', epochs=2)\n"
    )
    assert two_processes("train.py").count("warning[vanishing-signal]") == 1
