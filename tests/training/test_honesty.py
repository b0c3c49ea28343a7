"""Figures are true. Noise with arbitrary labels can't be predicted, so it scores near chance."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from data_sets import CLASSIFIER, MLP, noise, put, table
from PIL import Image

import archspec

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.slow]

CHANCE = 0.72


@pytest.fixture(autouse=True)
def spec(folder):
    Path("spec.yaml").write_text(MLP)


def noise_folders(root, numbers):
    for number in numbers:
        put(f"{root}/{'ab'[number % 2]}/{number}.png", noise(number))


def test_copies_stay_on_one_side():
    noise_folders("data", range(300))
    for path in list(Path("data").rglob("*.png")):
        picture = Image.open(path)
        put(path.with_name(f"copy{path.stem}.jpg"), picture, quality=90)
        put(path.with_name(f"large{path.stem}.png"), picture.resize((32, 32)))
    result = archspec.train(MLP, "data", epochs=10)
    assert result.count == 60 and result.metrics["accuracy"] < CHANCE


def test_validation_files_that_are_trained_on_are_counted_and_left_out(command):
    noise_folders("data/train", range(100))
    noise_folders("data/val", range(20, 160))
    done = command("train --data data --json --epochs 15")
    *epochs, result = map(json.loads, done.stdout.splitlines())
    assert [each["epoch"] for each in epochs] == list(range(1, 16))
    assert result["count"] == 60 and result["metrics"]["accuracy"] < CHANCE
    assert "80 of the 140 held-out samples" in done.stderr
    assert archspec.load("best.safetensors").task == "classify"
    again = archspec.evaluate("best.safetensors", "data")
    assert (again.metrics, again.seen) == (pytest.approx(result["metrics"]), 80)


def test_groups_stay_on_one_side():
    rows = [["file", "label", "group"]]
    for number in range(300):
        patient = number // 3
        put(f"data/{number}.png", noise(patient, high=200) + noise(1000 + number, high=50))
        rows.append([f"{number}.png", "ab"[patient % 2], f"p{patient}"])
    table("data/t.csv", rows)
    assert archspec.train(MLP, "data", epochs=10).metrics["accuracy"] < 0.8


@pytest.mark.parametrize("source", ["one.safetensors", "spec.yaml --weights one.safetensors"])
def test_further_training_keeps_the_split_and_the_head(source, command):
    noise_folders("data", range(200))
    archspec.train(MLP, "data", "one.safetensors", epochs=15, seed=4)
    noise_folders("data", range(200, 220))
    for path in list(Path("data").rglob("*.png")):
        path.rename(path.with_stem(f"renamed{path.stem}"))
    done = command(f"train {source} --data data --epochs 1 --rate 1e-9 --json")
    assert json.loads(done.stdout.splitlines()[-1])["metrics"]["accuracy"] < CHANCE
    assert "(100.0%); the head is kept" in done.stderr and "may include" not in done.stderr
    old, new = (archspec.build(f"{name}.safetensors") for name in ("one", "best"))
    torch.testing.assert_close(new.linear2.weight, old.linear2.weight)
    command("build best.safetensors --export onnx")
    assert archspec.evaluate("best.onnx", "data").count == 44


def test_weights_without_a_record_are_called_so_and_their_share_is_given(command):
    noise_folders("data", range(20))
    model = archspec.build(MLP.replace("[1, 16, 16]", "[1, 8, 8]"))
    torch.save({key: value + 1 for key, value in model.state_dict().items()}, "old.pt")
    said = command("train --data data --weights old.pt --partial --epochs 1").stdout
    assert "give 64 of 16,578 parameters (0.4%)" in said and "fine-tuning" not in said
    assert "may include samples that it has seen" in said


def test_a_file_in_two_class_folders_is_named(command):
    noise_folders("data", range(20))
    shutil.copy("data/a/0.png", "data/b/also.png")
    done = command("train --data data --epochs 1")
    assert "a/0.png = b/also.png" in done.stderr and "on 15 pictures" in done.stdout


def test_rare_classes_are_found_unless_that_is_switched_off(command):
    def part(number, is_rare):
        pixels = noise(number, high=200)
        pixels[4:10, 4:10] += np.uint8(35 * is_rare)
        return pixels

    for number in range(500):
        put(
            f"data/train/{'rare' if number < 20 else 'usual'}/{number}.png",
            part(number, number < 20),
        )
        put(
            f"data/test/{'rare' if number % 2 else 'usual'}/{number}.png",
            part(900 + number, number % 2),
        )
    recalls = []
    for option in "", "--no-balance":
        said = command(f"train --data data --epochs 4 --force {option}").stdout
        assert ("overstates the rare" in said) == (not option)
        recalls.append(archspec.evaluate("best.safetensors", "data").classes[0]["recall"])
    assert recalls[0] > recalls[1] + 0.15


@pytest.mark.parametrize("source", ["", "--weights old.safetensors"])
def test_no_default_crop_cuts_most_of_a_picture_away(source, command):
    for number in range(60):
        pixels = noise(number, (16, 64), 60)
        pixels[8 * (number % 2) : 8 * (number % 2) + 8, :12] = 255
        put(f"data/{'ab'[number % 2]}/{number}.png", pixels)
    old = archspec.build(MLP)
    torch.nn.init.normal_(old.linear1.weight, std=0.05)
    archspec.save(old, "old.safetensors", preprocess={"resize": 18, "crop": 16})
    assert "held-out accuracy: 100" in command(f"train --data data --epochs 20 {source}").stdout


@pytest.mark.parametrize(
    ("spec", "options", "cause"),
    [
        (MLP.replace("[linear", "[affine: {name: off, mul: 0}, linear"), "", "`off`"),
        (CLASSIFIER.replace("norm: batchnorm, ", "repeat: 3, "), "--rate 1", "lower learning rate"),
    ],
    ids=["spec", "rate"],
)
def test_one_class_for_all_is_noticed_with_its_cause(spec, options, cause, command):
    noise_folders("data", range(40))
    Path("spec.yaml").write_text(spec)
    said = command(f"train --data data --epochs 3 {options}").stderr
    assert "every picture for one class" in said and cause in said


def test_a_folder_saved_in_another_format_keeps_its_split():
    noise_folders("data", range(200))
    archspec.train(MLP, "data", "one.safetensors", epochs=15, seed=4)
    for path in list(Path("data").rglob("*.png")):
        put(path.with_suffix(".jpg"), Image.open(path), quality=90)
        path.unlink()
    result = archspec.train("one.safetensors", "data", epochs=1, rate=1e-9)
    assert result.metrics["accuracy"] < CHANCE


def test_eval_leaves_out_the_groups_that_were_trained_on():
    rows = [[put(f"data/{n}.png", noise(n)).name, "ab"[n % 2], f"p{n // 4}"] for n in range(60)]
    header = ["file", "label", "group"]
    table("data/train.csv", [header, *rows[:38]])
    table("data/val.csv", [header, *rows[38:]])
    assert archspec.train(MLP, "data", epochs=1).count == 20
    assert archspec.evaluate("best.safetensors", "data").count == 20
