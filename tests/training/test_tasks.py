"""Each task learns, and every form of the saved model agrees with it."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from data_sets import (
    CLASSIFIER,
    CONVS,
    MLP,
    SEGMENTER,
    noise,
    put,
    table,
    with_square,
    with_stripes,
)
from PIL import Image

import archspec

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.slow]

KINDS = [(), (0,), (1,), (0, 1)]


def answers(command, line):
    return [json.loads(each) for each in command(f"run {line} --json").stdout.splitlines()]


@pytest.mark.parametrize("form", ["cell", "columns", "rows", "folders"])
def test_multilabel(form):
    names, rows = ["row", "column"], []
    for number in range(120):
        kinds, file = KINDS[number % 4], f"{number}.png"
        for folder in [names[kind] for kind in kinds] if form == "folders" else ["images"]:
            put(f"data/{folder}/{file}", with_stripes(number, kinds))
        if form == "rows":
            rows += [[file, names[kind]] for kind in kinds]
        elif form == "cell":
            rows.append([file, "|".join(names[kind] for kind in kinds)])
        else:
            rows.append([file, *(int(kind in kinds) for kind in (0, 1))])
    if form != "folders":
        table("data/t.csv", [["file", *(names if form == "columns" else ["tags"])], *rows])
    task = None if form in ("cell", "columns") else "multilabel"
    result = archspec.train(CLASSIFIER, "data", task=task, epochs=8)
    assert result.task == "multilabel" and result.metrics["mean_average_precision"] > 0.95
    model = archspec.load("best.safetensors")
    assert (model.task, sorted(model.labels)) == ("multilabel", ["column", "row"])


def priced_pictures(count=150):
    rows = [["file", "price", "left"]]
    for number in range(count):
        pixels, mask = with_square(number)
        gain = 0.4 + 0.6 * (number * 0.618 % 1)
        put(f"data/{number}.png", (pixels * gain).astype(np.uint8))
        rows.append([f"{number}.png", round(250_000 + 90_000 * gain, 1), mask.any(0).argmax()])
    table("data/t.csv", rows)
    return np.array([row[1:] for row in rows[1:]], float)


def test_regress_predicts_in_the_datas_own_units(command):
    true = priced_pictures()
    Path("spec.yaml").write_text(f"{MLP}# Mine.\n")
    said = command("train --data data --epochs 30").stdout
    assert "augmentation: none" in said  # A flip or a crop would move the square.
    assert "numbers to predict (2): price, left" in said
    command("build best.safetensors --export onnx --preprocess")
    for model in "best.safetensors", "best.onnx":
        got = np.array([x["values"] for x in answers(command, f"{model} data/0.png data/1.png")])
        assert (abs(got - true[:2]) < true.std(0) / 2).all()
    command("new best.safetensors -o again.yaml")
    assert "# Mine." in Path("again.yaml").read_text()
    again = archspec.train("best.safetensors", "data", "two.safetensors", epochs=1, rate=1e-6)
    assert again.metrics["r2"] > 0.6


def test_data_that_contradicts_the_task_names_the_option():
    priced_pictures(30)
    with pytest.raises(archspec.ArchspecError, match="--task regress"):
        archspec.train(f"task: classify{MLP}", "data", columns="price")
    with pytest.raises(archspec.ArchspecError, match=r"`price`, `left`; choose with --column"):
        archspec.train(MLP, "data", params={"classes": 3})
    with pytest.raises(archspec.ArchspecError, match="--task classify or multilabel or regress"):
        archspec.train(SEGMENTER, "data", task="segment")
    archspec.train(f"task: classify{MLP}", "data", task="regress", columns="price", epochs=1)
    assert archspec.load("best.safetensors").outputs == {"output": [1]}


@pytest.mark.parametrize(
    "text",
    [
        "input: [2, 24]\nlayers:\n- conv: {out: 8, kernel: 3, act: relu}  # a\n- linear: 1  # b\n",
        "input: [2, 24]\r\nlayers:\r\n - tanh\r\n - add: [prev, input]\r\n - linear:\r\n    out: 1",
        "{inputs: {x: [2, 24]}, outputs: [y], layers: [linear: {name: y, from: x, out: 1}]}",
    ],
)
def test_the_scaling_of_signals_and_numbers_is_part_of_the_network(text):
    random = np.random.default_rng(0)
    signals = (random.normal(size=(80, 2, 1)) + random.normal(size=(80, 2, 24)) / 9) * [
        [30],
        [0.01],
    ]
    signals = (signals + np.array([[900], [-0.2]])).astype(np.float32)
    targets = signals[:, 1].mean(1) * 1e5
    for number, signal in enumerate(signals):
        put(f"data/{number}.npy", signal)
    table("data/t.csv", [["file", "y"], *([f"{n}.npy", y] for n, y in enumerate(targets))])
    Path("spec.yaml").write_bytes(text.encode())
    archspec.train("spec.yaml", "data", epochs=20)
    got = archspec.build("best.safetensors").eval()(torch.from_numpy(signals)).detach().numpy()
    assert np.abs(got[:, 0] - targets).mean() < 0.2 * targets.std()


def test_a_table_of_signals_trains_and_runs(command):
    steps, random = np.arange(40), np.random.default_rng(0)
    header = ["label", *(f"t{step}" for step in steps)]
    for split in "train", "test":
        waves = (
            [n % 2 + 9, *(500 + np.sin(steps / (1 + n % 2) + random.random() * 6))]
            for n in range(60)
        )
        table(f"data/{split}.csv", [header, *waves])
    archspec.train(CLASSIFIER.replace("16, 16", "40"), "data", epochs=8)
    assert archspec.evaluate("best.safetensors", "data").metrics["accuracy"] == 1
    labels = [x["top"][0]["label"] for x in answers(command, "best.safetensors data/test.csv")]
    assert labels == ["9", "10"] * 30


@pytest.mark.parametrize(
    ("first", "last", "size", "options"),
    [
        ("random_flip", "conv: $classes", (16, 16), ""),
        ("random_rotate: 90", "conv: {out: 1, act: sigmoid}", (16, 16), ""),
        (
            "identity",
            "conv: {out: $classes, kernel: 5, padding: 0}",
            (16, 16),
            "--augment crop,flip",
        ),
        ("identity", "conv: $classes", (16, 24), "--input 1x32x32"),
    ],
)
def test_masks_follow_their_pictures(first, last, size, options, command):
    for number in range(50):
        pixels, mask = with_square(number, size)
        split = "test" if number >= 40 else "train"
        put(f"data/{split}/images/{number}.tif", pixels.astype(np.uint16))
        put(f"data/{split}/masks/{number}.png", mask * 255)
    Path("spec.yaml").write_text(CONVS.replace("layers:", f"layers:\n  - {first}") + f"  - {last}")
    assert "masks: binary" in command(f"train --data data --epochs 12 {options}").stdout
    command("build best.safetensors --export onnx --preprocess")
    scores = [archspec.evaluate(f"best.{x}", "data").metrics for x in ("safetensors", "onnx")]
    assert scores[0]["mean_iou"] > 0.93 and scores[1] == pytest.approx(scores[0], abs=0.005)


def test_volumes_are_segmented():
    for number in range(20):
        volume, mask = with_square(number, (8, 8))
        put(f"data/images/{number}.npy", np.stack([volume] * 6).astype(np.int16) - 1000)
        put(f"data/masks/{number}.npy", np.stack([mask] * 6))
    assert (
        archspec.train(SEGMENTER.replace("16, 16", "6, 8, 8"), "data", epochs=10).metrics[
            "mean_iou"
        ]
        > 0.9
    )


def test_an_upscaler_learns_from_clean_pictures(photos):
    for number in range(8):
        photo = Image.open(photos[number % 2])
        put(f"data/{number}.png", photo.crop((70 * number, 150, 70 * number + 65, 230)))
    spec = """
        input: [3, 16, 16]
        layers:
          - conv: {out: 12, kernel: 3, padding: 1, init: zeros}
          - pixel_shuffle: {name: detail, factor: 2}
          - upsample: {from: input, scale: 2}
          - add: [prev, detail]
    """.replace("\n        ", "\n")
    result = archspec.train(spec, "data", epochs=20)
    assert archspec.evaluate("best.safetensors", "data").metrics == pytest.approx(result.metrics)
    trained = archspec.evaluate("best.safetensors", "data").metrics["psnr"]
    again = archspec.train(spec, "data", "plain.safetensors", epochs=1, rate=1e-9)
    assert result.task == "restore" and trained > again.metrics["psnr"] + 0.5


@pytest.mark.parametrize("ending", ["", "\n  - flatten\n  - reshape: [1, 16, 16]"])
def test_targets_follow_their_pictures(ending, command):
    for number in range(30):
        pixels, _ = with_square(number)
        put(f"data/images/{number}.png", pixels)
        put(f"data/targets/{number}.png", 255 - pixels)
    spec = f"input: [1, 16, 16]\nlayers:\n  - random_flip\n  - conv: {{out: 1, kernel: 1}}{ending}"
    assert archspec.train(spec, "data", rate=0.1, epochs=30).metrics["psnr"] > 30
    command("run best.safetensors data/images/0.png -o out.png")
    assert np.abs(np.asarray(Image.open("out.png"), int) - 255 + with_square(0)[0]).max() < 12


def test_a_student_takes_its_teachers_answers_by_their_labels(command):
    for number in range(100):
        put(f"data/{'ab'[number % 2]}/{number}.png", with_stripes(number, [number % 2]))
        put(f"unlearnable/{'ab'[number // 2 % 2]}/{number}.png", with_stripes(number, [number % 2]))
    archspec.train(
        f"labels: [b, a]{CLASSIFIER}", "data", "teacher.safetensors", input=[1, 24, 24], epochs=8
    )
    archspec.train(CLASSIFIER, "unlearnable", teacher="teacher.safetensors", epochs=8)
    for number in range(20):
        put(f"new/{number:02}.png", with_stripes(500 + number, [number % 2]))
    got = [x["top"][0]["label"] for x in answers(command, "best.safetensors new")]
    assert sum(map(str.__eq__, got, "ab" * 10)) >= 18


def test_a_flip_that_decides_the_answer_is_left_out(command):
    for number in range(160):
        pixels, (top, left) = (
            noise(number, high=60),
            np.random.default_rng(number).integers(2, 9, 2),
        )
        arrow = np.triu(np.full((5, 5), 190, np.uint8))
        pixels[top : top + 5, left : left + 5] += arrow[:, ::-1] if number % 2 else arrow
        put(f"arrows/{'ab'[number % 2]}/{number}.png", pixels)
        put(f"stripes/{'ab'[number % 2]}/{number}.png", with_stripes(number, [number % 2]))
    Path("spec.yaml").write_text(CLASSIFIER)
    said = command("train --data arrows --epochs 6").stdout
    assert "a flip seems to change the answer" in said and "held-out accuracy: 100" in said
    assert "augmentation: flip, crop" in command("train --data stripes --epochs 1 --force").stdout
    said = command("train --data stripes --epochs 1 --force --augment brightness").stdout
    assert "augmentation: brightness (±20%)\n" in said


SIGNAL_MODEL = "task: regress\ninput: [2, 12]\nlayers: [linear: {out: 16, act: tanh}, linear: 1]"


def signal_table(path, unit=1.0, order=slice(None)):
    """Two channels with their columns in turns, and a target that follows the first step."""
    signals = np.random.default_rng(0).normal(size=(120, 24))
    names = [f"{channel}{step}" for step in range(12) for channel in "xy"]
    rows = [[*row * unit, 10 + 2 * row[1]] for row in signals]
    table(path, [row[order] for row in [[*names, "load"], *rows]])
    return (signals * unit).reshape(120, 12, 2).transpose(0, 2, 1), np.array(rows)[:, -1]


def test_a_signals_columns_are_read_by_name(command):
    signals, true = signal_table("t.csv")
    Path("spec.yaml").write_text(SIGNAL_MODEL)
    said = command("train --data t.csv").stdout
    assert "the signal is in 24, from `x0` to `y11`; the target is in `load`" in said
    signal_table("turned.csv", order=slice(None, None, -1))
    got = [answer["value"] for answer in answers(command, "best.safetensors turned.csv")]
    model = archspec.build("best.safetensors").eval()
    np.testing.assert_allclose(got, model(torch.tensor(signals).float())[:, 0].detach(), atol=1e-4)
    assert np.abs(got - true).mean() < true.std() / 3
    assert archspec.evaluate("best.safetensors", "turned.csv").metrics["r2"] > 0.7
    turned = archspec.inspect("best.safetensors", "turned.csv", output="turned.html")
    assert turned == archspec.inspect("best.safetensors", "t.csv")


def test_signals_in_other_units_are_scaled_anew():
    signal_table("volts.csv")
    archspec.train(SIGNAL_MODEL, "volts.csv", "one.safetensors")
    signal_table("millivolts.csv", unit=1000)
    again = archspec.train("one.safetensors", "millivolts.csv", epochs=1, rate=1e-9)
    assert again.metrics["r2"] > 0.7


@pytest.mark.parametrize("last", ["relu", "softplus"])
def test_a_closing_activation_leaves_all_targets_within_reach(last):
    signal_table("t.csv")
    spec = SIGNAL_MODEL.replace("linear: 1]", f"linear: {{out: 1, bias_init: 0.5}}, {last}]")
    assert archspec.train(spec, "t.csv").metrics["r2"] > 0.7


@pytest.mark.parametrize(
    ("fields", "is_measured"), [("crop: 16", True), ("crop: 16, mean: 0", False)]
)
def test_a_stated_mean_stays_even_if_it_is_the_default(fields, is_measured):
    for number in range(20):
        put(f"data/{'ab'[number % 2]}/{number}.png", noise(number))
    archspec.train(f"preprocess: {{{fields}}}{MLP}", "data", epochs=1)
    preprocess = archspec.load("best.safetensors").processing.preprocess
    assert ((preprocess.mean, preprocess.std) != (0, 1)) == is_measured
