"""`archspec eval`, held to scikit-learn's figures."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from data_sets import noise, put, table
from PIL import Image
from scipy.stats import binomtest
from sklearn import metrics

import archspec

pytestmark = pytest.mark.usefixtures("folder")

COUNT = 30
PICTURES = np.stack([noise(seed, (8, 8)) for seed in range(COUNT)])
RANDOM = np.random.default_rng(0)


@pytest.fixture
def scores(saved):
    """Saves a model and the pictures, and gives its outputs for them."""

    def save(header, layers="linear: 3"):
        model = saved(
            f"{header}\npreprocess: {{}}\ninput: [1, 8, 8]\nlayers: [instancenorm, {layers}]"
        )
        for number, pixels in enumerate(PICTURES):
            put(f"data/images/{number}.png", pixels)
        return model(torch.tensor(PICTURES)[:, None] / 255).detach().numpy()

    return save


def with_targets(columns, rows):
    table("data/labels.csv", [["file", *columns], *([f"{n}.png", *x] for n, x in enumerate(rows))])


@pytest.mark.parametrize("export", [None, "", "--preprocess --batch 4"])
def test_classify(export, scores, command):
    labels = np.array(["z", "$x^$", "y"])
    predicted = labels[scores("labels: [z, $x^$, y]").argmax(1)]
    true = RANDOM.choice(labels, COUNT, p=[0.6, 0.3, 0.1])
    with_targets(["label"], true[:, None])
    if export is not None:
        command(f"build m.safetensors --export onnx {export}")
    done = command(
        f"eval m.{'safetensors' if export is None else 'onnx'} --data data --json -o a.png"
    )
    result = json.loads(done.stdout)
    assert (result["task"], result["count"]) == ("classify", COUNT)
    assert result["metrics"] == {
        "accuracy": pytest.approx(metrics.accuracy_score(true, predicted)),
        "balanced_accuracy": pytest.approx(metrics.balanced_accuracy_score(true, predicted)),
    }
    interval = binomtest(int((true == predicted).sum()), COUNT).proportion_ci(method="wilson")
    assert result["intervals"]["accuracy"] == pytest.approx(interval, abs=1e-4)
    recalls = metrics.recall_score(true, predicted, labels=labels, average=None)
    assert [row["recall"] for row in result["classes"]] == pytest.approx(recalls)
    assert "may include samples that it has seen" in done.stderr
    assert Path("a.png").exists()


@pytest.mark.parametrize("separator", [None, ";", " ", ", "])
def test_multilabel(separator, scores):
    logits, true = scores("task: multilabel\nlabels: [c, a, b]"), RANDOM.random((COUNT, 3)) < 0.4
    if separator:
        with_targets(["tags"], [[separator.join(np.array(list("cab"))[x])] for x in true])
    else:
        with_targets("abc", true[:, [1, 2, 0]].astype(int))
    result = archspec.evaluate("m.safetensors", "data", figure="a.png")
    wanted = metrics.average_precision_score(true, logits)
    assert result.metrics == {"mean_average_precision": pytest.approx(wanted)}


def test_regress(scores):
    predicted = scores("", "linear: 2")
    true = predicted + RANDOM.normal(size=predicted.shape)
    with_targets(["age", "height"], true)
    result = archspec.evaluate("m.safetensors", "data/labels.csv", figure="a.svg")
    assert result.metrics == {
        "mae": pytest.approx(metrics.mean_absolute_error(true, predicted), abs=1e-5),
        "r2": pytest.approx(metrics.r2_score(true, predicted), abs=1e-5),
    }
    low, high = result.intervals["mae"]
    assert low < result.metrics["mae"] < high


def test_segment_leaves_out_what_is_ignored_or_not_predicted(scores, command):
    predicted = scores("", "conv: {out: 3, kernel: 3}").argmax(1)
    masks = RANDOM.choice(np.uint8([0, 1, 2, 255]), PICTURES.shape)
    for number, mask in enumerate(masks):
        put(f"data/masks/{number}.png", mask)
    true = masks[:, 1:-1, 1:-1]
    wanted = metrics.jaccard_score(true[true < 255], predicted[true < 255], average="macro")
    assert archspec.evaluate("m.safetensors", "data").metrics == {"mean_iou": pytest.approx(wanted)}
    assert "lie beyond the map" in command("eval m.safetensors --data data -o a.png").stdout


def test_restore_makes_an_upscalers_inputs(saved):
    saved("input: [1, 8, 8]\npreprocess: {}\nlayers: [upsample: 2]")
    ratios = []
    for number, size in enumerate([(21, 30), (40, 18)]):
        put(f"data/{number}.png", pixels := noise(number, size))
        true = pixels[: size[0] // 2 * 2]
        small = Image.fromarray(pixels).resize(
            (size[1] // 2, size[0] // 2), Image.BICUBIC, (0, 0, *true.shape[::-1])
        )
        errors = np.asarray(small).repeat(2, 0).repeat(2, 1) - true.astype(float)
        ratios.append(10 * np.log10(255**2 / (errors**2).mean()))
    result = archspec.evaluate("m.safetensors", "data", figure="a.png")
    assert result.metrics == {"psnr": pytest.approx(np.mean(ratios), abs=1e-3)}


def test_it_takes_the_test_part_and_refuses_classes_that_the_model_lacks(scores):
    scores("labels: [a, b, c]")
    for name in "train/a/0", "train/b/1", "val/a/2", "test/a/3", "test/c/4", "test/c/5":
        put(f"split/{name}.png", PICTURES[int(name[-1])])
    assert archspec.evaluate("m.safetensors", "split").count == 3
    put("split/test/d/6.png", PICTURES[6])
    with pytest.raises(archspec.ArchspecError, match="has the classes `d`"):
        archspec.evaluate("m.safetensors", "split")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["m.safetensors", "m.onnx"])
def test_it_runs_without_torch(model, scores, command):
    scores("labels: [a, b, c]")
    with_targets(["label"], ["abc"[number % 3] for number in range(COUNT)])
    command("build m.safetensors --export onnx")
    program = "import sys; sys.modules['torch'] = None; from archspec.__main__ import main; main()"
    line = [sys.executable, "-c", program, "eval", model, "--data", "data"]
    assert "of 30; 95% interval" in subprocess.check_output(line, encoding="utf-8")


def test_a_test_table_without_the_targets_is_not_scored(scores, command):
    scores("task: regress", "linear: 1")
    rows = [[f"{number}.png", 640 + number, number * 1.5] for number in range(COUNT)]
    table("data/train.csv", [["file", "width", "price"], *rows[:20]])
    table("data/test.csv", [["file", "width"], *(row[:2] for row in rows[20:])])
    with pytest.raises(archspec.ArchspecError, match="width, price; or choose fewer columns"):
        command("eval m.safetensors --data data")


def test_a_sample_that_is_listed_for_each_of_its_labels_counts_once(scores):
    logits, true = scores("task: multilabel\nlabels: [a, b, c]"), RANDOM.random((COUNT, 3)) < 0.4
    true[:, 0] |= ~true.any(1)
    rows = [[f"{number}.png", "abc"[label]] for number, label in np.argwhere(true)]
    table("data/labels.csv", [["file", "label"], *rows])
    result = archspec.evaluate("m.safetensors", "data")
    assert result.count == COUNT
    wanted = metrics.average_precision_score(true, logits)
    assert result.metrics == {"mean_average_precision": pytest.approx(wanted)}


def test_a_missing_colour_does_not_shift_the_classes(scores):
    scores("task: segment", "conv: {out: 3, kernel: 1}")
    for number in range(COUNT):
        put(
            f"data/masks/{number}.png",
            np.uint8(PICTURES[number, ..., None] > 99) * np.uint8([9, 0, 0]),
        )
    with pytest.raises(archspec.ArchspecError, match="has 3 classes; list the colour"):
        archspec.evaluate("m.safetensors", "data")
    result = archspec.evaluate("m.safetensors", "data", masks="#000000,#000900,#090000")
    assert [row["count"] > 0 for row in result.classes] == [True, False, True]
