"""`archspec sweep`: what it leaves out, what it trains, and how workers share a study."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from data_sets import noise, put, with_stripes
from PIL import Image
from support import cli

import archspec
from archspec.training.sweep.axes import axis_of
from archspec.training.sweep.findings import Outcome
from archspec.training.sweep.halving import Job, open_jobs, pareto_front, rounds

pytestmark = pytest.mark.usefixtures("folder")

SPEC = """
params: {classes: 1000, width: 4, act: relu, pool: 2, drop: 0, unread: 1}
input: [1, 16, 16]
layers:
  - conv: {out: $width, kernel: 3, padding: 1, norm: batchnorm, act: $act}
  - maxpool: $pool
  - dropout: $drop
  - global_maxpool
  - linear: $classes
"""


@pytest.fixture(autouse=True)
def spec(folder):
    Path("spec.yaml").write_text(SPEC)


@pytest.fixture
def data(folder):
    for number in range(80):
        put(f"data/{'ab'[number % 2]}/{number}.png", with_stripes(number, [number % 2]))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("8, 16,16,32", "8 16 32"),
        ("2..5", "2 3 4 5"),
        ("8..30:8,100", "8 16 24 100"),
        ("0.1..0.3:0.1", "0.1 0.2 0.3"),
        ("1e-3..1e-1x10", "0.001 0.01 0.1"),
        ("[2,2],[3,4],{a:1},'x,y'", "[2,2] [3,4] {a:1} 'x,y'"),
        (range(2, 4), "2 3"),
        (["relu", True, None, 0.5], "relu true null 0.5"),
    ],
)
def test_lists_and_ranges(text, values):
    assert " ".join(axis_of("x", text).values) == values


@pytest.mark.parametrize("text", ["", "5..2", "1:4", "1-4", "0.1..0.5", "0..8x2", "1..1e9", "[1"])
def test_unclear_values_are_refused(text):
    with pytest.raises(archspec.ArchspecError, match="`x"):
        axis_of("x", text)


def test_what_fails_costs_too_much_or_repeats_is_left_out_with_its_reason():
    vary = {"width": [4, 400], "pool": [2, 3], "unread": [1, 2]}
    variants = archspec.sweep(SPEC, vary, max_macs="100K").variants
    assert [each["status"] for each in variants] == ["valid", *["left out"] * 7]
    assert variants[0]["macs"] == archspec.load(SPEC).macs
    assert variants[0]["values"] == {"width": 4, "pool": 2, "unread": 1}
    assert variants[1]["reason"] == f"equals {variants[0]['options']}"
    assert variants[2]["reason"].startswith("doesn't check: maxpool1")
    assert variants[4]["reason"].startswith("over the budget of 100,000 MACs")


def test_each_variants_options_give_its_network(command):
    done = command("sweep --vary input=8,1x12x20 --vary width=2..3 --max-params 90% --json -o out")
    variants = json.loads(done.stdout)["variants"]
    for each in variants:
        checked = json.loads(command(f"check --json {each['options']}").stdout)
        assert (each["macs"], each["params"]) == (checked["macs"], checked["params"])
    assert len({each["macs"] for each in variants}) == 4
    with Path("out/results.csv").open() as file:
        assert [row["width"] for row in csv.DictReader(file)] == ["2", "3", "2", "3"]


def test_a_mistaken_name_or_spec_is_an_error():
    with pytest.raises(archspec.ArchspecError, match=r"no param `widht`.*`width`"):
        archspec.sweep(SPEC, {"widht": [1]})
    with pytest.raises(archspec.SpecError, match="kernal"):
        archspec.sweep(SPEC.replace("kernel", "kernal"), {"width": [1, 2]})
    with pytest.raises(archspec.ArchspecError, match="over the limit"):
        archspec.sweep(SPEC, {"width": "1..1000", "pool": "1..1000"})


@pytest.mark.slow
def test_costs_need_no_torch():
    program = "import sys; sys.modules['torch'] = None; from archspec.__main__ import main; main()"
    line = [sys.executable, "-c", program, "sweep", "--vary", "width=1..3"]
    assert "MACs" in subprocess.check_output(line, encoding="utf-8")


@pytest.mark.slow
def test_a_budget_of_latency_is_measured():
    small, large = archspec.sweep(SPEC, {"width": [2, 4]}, max_latency="0.001us").variants
    assert small["latency"] > 0 and "over the budget" in large["reason"]


def test_the_front_has_what_no_cheaper_point_reaches():
    points = {"a": (1, 5), "b": (1, 6), "c": (2, 6), "d": (3, 9), "e": (4, 8)}
    assert pareto_front(points) == ["b", "d"]


def test_noise_is_judged_by_the_sides_of_the_intervals_that_face_each_other():
    poor, good = Outcome(-0.3, (-1.8, -0.1)), Outcome(0.4, (0.2, 0.5))
    assert not poor.is_within_noise_of(good) and not good.is_within_noise_of(poor)
    assert Outcome(0.9, (0.3, 0.92)).is_within_noise_of(good)


@pytest.mark.parametrize(("finish", "finished"), [("best", "h"), ("front", "abcdefgh")])
def test_halving_finishes_the_best_that_does_not_fail(finish, finished):
    costs, scores = {key: n for n, key in enumerate("abcdefghi")}, {}
    lengths = rounds(len(costs), 16, 100, finish)
    assert lengths == [1, 4, 16]
    while jobs := open_jobs(costs, lengths, scores, finish):
        scores[jobs[0]] = None if jobs[0] == Job("i", 16) else costs[jobs[0].key]
    assert sorted(job.key for job in scores if job.epochs == 16) == [*finished, "i"]


@pytest.mark.slow
def test_a_study_trains_as_train_does_and_goes_on(data, monkeypatch, caplog):
    opened = []
    monkeypatch.setattr(Image, "open", lambda file, read=Image.open: opened.append(1) or read(file))
    vary = {"width": [2, 8], "drop": [0, 1], "rate": [0.01, 0.02, 1e38]}
    result = archspec.sweep("spec.yaml", vary, "data", epochs=8, max_params=1000)
    assert len(opened) == 80
    statuses = sorted(each["status"] for each in result.variants)
    assert statuses == [*["failed"] * 2, *["left out"] * 6, *["stopped"] * 2, *["trained"] * 2]
    assert all("can't learn" in x["reason"] for x in result.variants if x["values"]["drop"])
    values = dict(result.best["values"])
    alone = archspec.train(SPEC, "data", epochs=8, rate=values.pop("rate"), params=values)
    assert result.best["metrics"] == alone.metrics
    assert archspec.load("study/best.safetensors").params == result.best["params"]
    assert archspec.evaluate("study/best.safetensors", "data").metrics == alone.metrics
    assert Path("study/front.png").exists()
    with caplog.at_level("INFO", "archspec"):
        assert archspec.sweep("spec.yaml", vary, "data", epochs=8, max_params=1000) == result
    assert "going on after 8 runs" in caplog.text


@pytest.mark.slow
def test_differences_on_noise_are_called_noise():
    for number in range(60):
        put(f"data/{'ab'[number % 2]}/{number}.png", noise(number))
    result = archspec.sweep(SPEC, {"width": [2, 3, 4]}, "data", epochs=2)
    assert sum(each["within_noise"] for each in result.variants) == 2


@pytest.mark.slow
def test_a_study_with_the_epochs_of_an_earlier_short_round_has_its_model(data):
    archspec.sweep(SPEC, {"width": range(2, 6)}, "data", epochs=4)
    result = archspec.sweep(SPEC, {"width": range(2, 6)}, "data", epochs=1)
    assert archspec.evaluate(result.model, "data").metrics == result.best["metrics"]


@pytest.mark.slow
def test_costs_are_those_with_the_datas_classes(data):
    [trained] = archspec.sweep(SPEC, {"width": [4]}, "data", epochs=1).variants
    assert trained["params"] == archspec.load(SPEC, params={"classes": 2}).params


@pytest.mark.slow
def test_a_study_replaces_no_model_that_is_not_its_own(data):
    archspec.save(archspec.build(SPEC), "study/best.safetensors")
    with pytest.raises(archspec.ArchspecError, match="--force"):
        archspec.sweep(SPEC, {"width": [2]}, "data")


@pytest.mark.slow
def test_other_masks_begin_another_study():
    spec = SPEC.partition("  - maxpool")[0] + "  - conv: {out: $classes, kernel: 1}"
    scores = []
    for shift in 0, 4:
        for number in range(20):
            mask = np.zeros((16, 16), np.uint8)
            mask[:8] = 255
            put(f"data/images/{number}.png", mask // 2 + noise(number, high=100))
            put(f"data/masks/{number}.png", np.roll(mask, shift, 0))
        result = archspec.sweep(spec, {"width": [4]}, "data", epochs=2)
        assert archspec.evaluate(result.model, "data").metrics == result.best["metrics"]
        scores.append(result.best["score"])
    assert scores[0] != scores[1]


@pytest.mark.slow
def test_weights_that_misfit_fail_only_their_variant_and_partial_tries_it_again(data):
    archspec.train(SPEC, "data", "start.safetensors", epochs=1)
    options = {"data": "data", "epochs": 1, "weights": "start.safetensors"}
    narrow, same = archspec.sweep(SPEC, {"width": [2, 4]}, **options).variants
    assert "--partial" in narrow["reason"] and same["status"] == "trained"
    variants = archspec.sweep(SPEC, {"width": [2, 4]}, partial=True, **options).variants
    assert [each["status"] for each in variants] == ["trained"] * 2
    with pytest.raises(archspec.WeightsError, match="--partial"):
        archspec.sweep(SPEC, {"width": [2, 3]}, **options)


@pytest.mark.slow
def test_a_module_with_other_weights_begins_another_study(data):
    for _ in range(2):
        archspec.sweep(
            archspec.build(SPEC, params={"classes": 2}), {"rate": [0.01]}, "data", epochs=1
        )
    assert len(list(Path("study/models").glob("*.safetensors"))) == 2


@pytest.mark.slow
def test_an_earlier_best_does_not_pass_for_that_of_a_sweep_that_failed(data):
    archspec.sweep(SPEC, {"rate": [0.01]}, "data", epochs=1)
    with pytest.raises(archspec.ArchspecError, match="every run failed"):
        archspec.sweep(SPEC, {"rate": [1e38]}, "data", epochs=1)
    assert sorted(x.name for x in Path("study").iterdir()) == ["models", "results.csv", "study.db"]


@pytest.mark.slow
def test_a_studys_plot_is_not_trained_on(data):
    archspec.sweep(SPEC, {"width": [2]}, "data", "data/study", epochs=1)
    with pytest.raises(archspec.ArchspecError, match="taken for a sample"):
        archspec.sweep(SPEC, {"width": [2]}, "data", "data/study", epochs=1)


@pytest.fixture
def postgres():
    """The URL of a server of its own. PostgreSQL refuses to run as root."""
    found = shutil.which("pg_ctl") or max(
        Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=""
    )
    if not (found or os.environ.get("CI")):
        pytest.skip("PostgreSQL isn't installed")
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as home, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        if user:
            shutil.chown(home, user)

        def control(*words):
            line = [found, "-D", f"{home}/db", *words]
            subprocess.run(line, user=user, cwd=home, check=True, stdout=subprocess.DEVNULL)

        control("init", "-o", "-A trust -U tester --no-sync")
        control("start", "-l", f"{home}/log", "-o", f"-h 127.0.0.1 -p {port} -k {home} -F")
        yield f"postgresql://tester:secret@127.0.0.1:{port}/postgres"
        control("stop", "-m", "immediate")


def worker(*options):
    line = [
        "-m",
        "archspec",
        "sweep",
        "--vary",
        "width=2..5",
        "--data",
        "data",
        "--finish",
        "all",
        "--json",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([sys.executable, *line, *options], **pipes)


@pytest.mark.slow
def test_two_workers_share_a_study_on_postgresql(data, postgres):
    workers = [worker("--epochs", "20", "--storage", postgres, "-o", name) for name in "ab"]
    said = [each.communicate(timeout=600) for each in workers]
    assert [each.returncode for each in workers] == [0, 0], said
    first, second = (json.loads(output) for output, _ in said)
    assert first["variants"] == second["variants"]
    assert sum(words.count(", 20 epochs: ") for _, words in said) == 4
    assert len(list(Path().glob("?/best.safetensors"))) == 1
    assert "secret" not in str(said)
    assert not any(b"secret" in path.read_bytes() for path in Path().glob("?/**/*.*"))


@pytest.mark.slow
def test_a_killed_worker_loses_no_finished_trial(data):
    with worker("--epochs", "20") as first:
        assert any(", 20 epochs: " in line for line in first.stderr)
        while first.poll() is None and not list(Path("study/models").glob("*.resume")):
            time.sleep(0.01)
        first.kill()
    output, words = worker("--epochs", "20").communicate(timeout=600)
    assert "going on after" in words and "width=2, 20 epochs" not in words
    assert [each["status"] for each in json.loads(output)["variants"]] == ["trained"] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("storage", "words"),
    [
        ("postgresql://me:secret@/db?host={}/none", "can't be used"),
        ("postgresql://me@/db?host={}/none&password=secret", "can't be used"),
        ("sqlite://me@/trials.db?password=secret", "can't be used"),
        ("sqlite://me:top@secret@/trials.db", "%40"),
        ("sqlite://", "needs a file"),
    ],
)
def test_a_storage_that_fails_is_named_without_its_password(data, storage, words):
    with pytest.raises(archspec.ArchspecError, match=words) as raised:
        archspec.sweep(SPEC, {"width": [2]}, "data", storage=storage.format(Path.cwd()))
    assert "secret" not in str(raised.value)


def test_a_variants_options_include_those_of_the_whole_sweep():
    result = archspec.sweep(SPEC, {"width": [2]}, params={"act": "gelu"}, input="1x8x8")
    assert result.variants[0]["options"] == "--set act=gelu --input 1x8x8 --set width=2"


def test_classes_that_the_data_sets_are_not_varied(data):
    with pytest.raises(archspec.ArchspecError, match="the data sets it to 2"):
        archspec.sweep(SPEC, {"classes": [2, 3]}, "data")


OWN_LAYER = """
import archspec, torch

class Louder(torch.nn.Module):
    def forward(self, x):
        return x * {}

archspec.register_module("louder", Louder)
"""


def test_an_edited_layer_of_ones_own_is_trained_again(data):
    Path("spec.yaml").write_text(SPEC.replace("dropout: $drop", "louder"))
    command = "sweep --plugin own.py --vary width=2 --data data --epochs 1"
    printed = []
    for factor in 2, 2, 30:
        Path("own.py").write_text(OWN_LAYER.format(factor))
        printed.append(cli(*command.split()).stdout)
    assert ["going on" in each for each in printed] == [False, True, False]
    assert ["earlier best model stays" in each for each in printed] == [False, False, True]
