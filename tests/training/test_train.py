"""`archspec train`."""

import json
import re
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from support import ROOT, cli, load_text, responsive
from typer.testing import CliRunner

import archspec
from archspec.cli.app import make_app
from archspec.training import dataset
from archspec.training.loop import Trainer

SPEC = """
params: {classes: 7, act: relu}
input: [3, 8, 8]
layers:
  - random_flip
  - conv: {out: 8, kernel: 3, norm: {batchnorm: {momentum: 0.001}}, act: $act}
  - global_avgpool
  - dropout: 0.1
  - linear: {name: fc, out: $classes}
"""
COLOURS = {"blue": (40, 40, 200), "no": (40, 200, 40), "röt: #1": (200, 40, 40)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spec.yaml").write_text(SPEC)
    random = np.random.default_rng(0)
    for label, colour in COLOURS.items():
        Path("data", label).mkdir(parents=True)
        for index in range(20):
            pixels = colour + random.integers(-40, 40, (10, 12, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(f"data/{label}/{index}.PNG")


def command(line):
    return CliRunner().invoke(make_app(line.split()[0]), line.split(), catch_exceptions=False)


def train(options=""):
    return command(f"train --data data {options}")


def accuracy(output):
    return float(re.search(r"held-out accuracy: ([\d.]+)%", output)[1])


def last_weights(name="best"):
    return torch.load(f"{name}.resume")["model"]


@pytest.mark.slow
def test_digits_go_from_a_folder_to_a_shipped_model():
    runpy.run_path(str(ROOT / "examples/digits.py"), run_name="__main__")
    done = cli("train", "lenet5", "--data", "digits/", "-o", "best.safetensors")
    assert accuracy(done.stdout) > 95
    assert re.search(r"most confused: \d taken for \d \(\d+ of 100\)", done.stdout)
    assert cli("build", "best.safetensors", "--export", "onnx", "--preprocess").returncode == 0
    for model in "best.safetensors", "best.onnx":
        lines = cli("run", model, "digits/3", "--json").stdout.splitlines()
        assert sum(json.loads(line)["top"][0]["label"] == "3" for line in lines) > 475


@pytest.mark.slow
def test_the_saved_model_has_the_folders_classes_and_strays_get_one_note():
    for name in "data/LICENSE", "data/no/Thumbs.db", "data/no/empty.jpg", "data/no/.DS_Store":
        Path(name).touch()
    done = train("--epochs 4 --rate 0.02")
    assert "48 pictures of 3 classes, with 12 held out" in done.stdout
    assert len(re.findall("^epoch", done.stdout, re.MULTILINE)) == 4
    assert re.fullmatch("warning: skipped 3 stray or unreadable files: .*\n", done.stderr)
    assert accuracy(done.stdout) == 100
    for line in command("run best.safetensors data/blue --json").stdout.splitlines():
        assert json.loads(line)["top"][0]["label"] == "blue"
    assert archspec.load("best.safetensors").processing.labels == tuple(COLOURS)
    with Image.open("best.curves.png") as curves:
        assert curves.width > 500


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["softmax", "log_softmax", "softmax, flatten"])
def test_a_closing_softmax_changes_nothing_that_is_learned(ending):
    train("--epochs 1 -o plain.safetensors")
    Path("spec.yaml").write_text(SPEC + "".join(f"  - {x}\n" for x in ending.split(", ")))
    train("--epochs 1")
    torch.testing.assert_close(last_weights(), last_weights("plain"), atol=1e-4, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_a_confident_mistake_behind_a_sigmoid_still_teaches(precision):
    Path("spec.yaml").write_text(
        SPEC.replace("7", "3") + "  - affine: {add: [40, -40, -40]}\n  - sigmoid\n"
    )
    train(f"--epochs 1 --precision {precision} --rate 1e-9 -o start.safetensors")
    train(f"--epochs 1 --precision {precision}")
    moved = last_weights()["fc.bias"] - last_weights("start")["fc.bias"]
    assert moved[0] < -0.01 and moved[1:].min() > 0.01


@pytest.mark.slow
def test_precision_follows_the_network_unless_it_is_told(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True}, raising=False)
    wide = SPEC.replace("out: 8,", "out: 64, repeat: 4, padding: 1,")
    Path("spec.yaml").write_text(wide)
    assert "bfloat16" in train("--epochs 1").stdout
    assert "bfloat16" not in train("--epochs 1 --force --precision float32").stdout
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    assert "bfloat16" not in train("--epochs 1 --force").stdout
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION")
    Path("spec.yaml").write_text(
        wide.replace("- global", "- conv: {out: 64, kernel: 3, groups: 64}\n  - global")
    )
    assert "bfloat16" not in train("--epochs 1 --force").stdout


def test_a_rotation_in_bfloat16_is_as_exact_as_its_values():
    layer, x = (
        archspec.build("{input: [1, 200, 200], layers: [random_rotate: 30]}"),
        torch.rand(2, 1, 200, 200),
    )
    torch.manual_seed(0)
    wanted = layer(x)
    torch.manual_seed(0)
    with torch.autocast("cpu", torch.bfloat16):
        assert (layer(x.bfloat16()) - wanted).abs().max() < 0.01


@pytest.mark.slow
def test_auxiliary_outputs_learn_too():
    auxiliary = "  - linear: {name: aux, from: conv1, out: $classes, init: zeros}\n"
    Path("spec.yaml").write_text(f"outputs: [{{name: aux, train_only: true}}, fc]{SPEC}{auxiliary}")
    train("--epochs 2")
    model = archspec.build("best.safetensors")
    x = torch.tensor(list(COLOURS.values())).view(3, 3, 1, 1).expand(3, 3, 8, 8) / 255
    assert model(x).aux.argmax(1).tolist() == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("classes", [3, 7])
@pytest.mark.parametrize("source", ["--weights old.safetensors", "old.safetensors"])
def test_fine_tuning_keeps_the_body_and_the_preparation_and_renews_the_head(classes, source):
    old = responsive(load_text(SPEC, params={"classes": classes}))
    archspec.save(old, "old.safetensors", preprocess={"mean": 0.25}, labels="abcdefg"[:classes])
    assert "preprocess" not in train(f"{source} --epochs 1 --rate 1e-9").stderr
    new = archspec.build("best.safetensors")
    torch.testing.assert_close(new.conv1.weight, old.conv1.weight)
    assert not torch.allclose(new.fc.weight, old.fc.weight[:3], atol=0.01)
    preprocess, labels, _ = archspec.load("best.safetensors").processing
    assert (preprocess.mean, labels) == (0.25, tuple(COLOURS))


@pytest.mark.slow
def test_fine_tuning_in_grey_keeps_the_preparation():
    preprocess = {"resize": 10, "mean": [0.3, 0.4, 0.8], "std": 0.2}
    archspec.save(responsive(load_text(SPEC)), "old.safetensors", preprocess=preprocess)
    train("--weights old.safetensors --input 1x8x8 --partial --epochs 1")
    kept = archspec.load("best.safetensors").processing.preprocess
    assert kept.to_fields() == preprocess | {"mean": 0.5}


@pytest.mark.slow
def test_another_bodys_weights_need_partial():
    archspec.save(responsive(load_text(SPEC, params={"act": "silu"})), "old.safetensors")
    with pytest.raises(archspec.WeightsError, match=r"(?s)silu.*--partial"):
        train("--weights old.safetensors")
    assert "silu" in train("--weights old.safetensors --partial --epochs 1").stdout


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_a_resumed_run_ends_as_an_unbroken_one(precision, monkeypatch):
    train(f"--epochs 3 --seed 5 --precision {precision} -o whole.safetensors")
    unbroken = Trainer.train

    def interrupted(trainer, epoch, advance):
        loss = unbroken(trainer, epoch, advance)
        if epoch == 1:
            raise KeyboardInterrupt
        return loss

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train", interrupted)
        stopped = train(f"--epochs 3 --seed 5 --precision {precision}")
    assert (stopped.exit_code, "--resume" in stopped.stderr) == (130, True)
    with pytest.raises(archspec.ArchspecError, match=r"--resume, .* --force"):
        train()
    monkeypatch.setattr(dataset, "available_memory", lambda: 10_000)  # Most pictures aren't kept.
    assert "going on after epoch 1" in train("--resume").stdout
    torch.testing.assert_close(last_weights(), last_weights("whole"), rtol=0, atol=0)
    torch.testing.assert_close(load_file("best.safetensors"), load_file("whole.safetensors"))


@pytest.mark.slow
def test_resuming_refuses_what_is_not_the_same_run():
    train("--epochs 1")
    for options, words in ("--set act=silu", "another spec"), ("--seed 1", "the seed 0"):
        with pytest.raises(archspec.ArchspecError, match=words):
            train(f"--resume {options}")
    archspec.save(archspec.build("lenet5"), "best.safetensors", force=True)
    with pytest.raises(archspec.ArchspecError, match="already exists"):
        train("--resume")
    Path("data/no/0.PNG").unlink()
    with pytest.raises(archspec.ArchspecError, match="other samples"):
        train("--resume")
    whole = Path("best.resume").read_bytes()
    weight = last_weights()["fc.weight"].numpy().tobytes()
    for damaged in b"damaged", whole[:-99], whole.replace(weight, weight[::-1]):
        Path("best.resume").write_bytes(damaged)
        with pytest.raises(archspec.ArchspecError, match="is damaged"):
            train("--resume")
    assert archspec.load("best.safetensors").name == "lenet5"


@pytest.mark.slow
def test_a_kill_leaves_a_whole_model_to_go_on_from():
    line = [sys.executable, "-m", "archspec", "train", "--data", "data", "--epochs", "9999"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        assert any(re.match("epoch +2/", each) for each in process.stdout)
        process.send_signal(signal.SIGKILL)
    assert archspec.build("best.safetensors").fc.out_features == 3
    done = len(torch.load("best.resume")["history"])
    assert done >= 2
    assert f"going on after epoch {done}" in train(f"--resume --epochs {done + 1}").stdout


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        (SPEC, "--rate 1e30", "(?s)loss became.*lower learning rate"),
        (SPEC + "  - batchnorm", "--batch 1", "raise --batch"),
        (
            SPEC.replace("$classes", "4").replace("classes: 7, ", ""),
            "",
            r"gives 4 .* needs 3 .*\$classes",
        ),
        ("input: [3, 8, 8]\nlayers: [conv: {out: 3, kernel: 1}]", "", "needs some numbers"),
        ("input: [3, 8]\nlayers: [linear: 3]", "", "can't be the model's input"),
        ("input: [3, 8, 8]\nlayers: [global_avgpool]", "", "no weights that can learn"),
    ],
    ids=["diverging", "batch of one", "fixed classes", "maps", "sequences", "weightless"],
)
def test_what_cannot_learn_stops_with_advice(spec, options, words):
    Path("spec.yaml").write_text(spec)
    with pytest.raises(archspec.ArchspecError, match=words):
        train(options)
    assert sorted(path.name for path in Path().iterdir()) == ["data", "spec.yaml"]


@pytest.mark.slow
def test_two_processes_learn_what_one_does_on_the_joined_batch(two_processes):
    # Nothing random and no batch statistics, which differ from process to process.
    text = "input: [3, 8, 8]\nlayers: [conv: {out: 4, kernel: 3, act: tanh}, linear: 3]"
    Path("spec.yaml").write_text(text)
    alone = train("--epochs 2 --batch 8 -o alone.safetensors").stdout
    joined = two_processes("-m", "archspec", "train", "--data=data", "--epochs=2", "--batch=8")
    assert joined.count("2 processes") == joined.count("epoch 2/2") == 1
    assert re.findall(r"loss [\d.]+|\d+ of \d+", joined) == re.findall(
        r"loss [\d.]+|\d+ of \d+", alone
    )
    torch.testing.assert_close(last_weights(), last_weights("alone"), atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_accelerate_starts_several_processes_on_a_cpu(one_process):
    launch = "-m", "accelerate.commands.launch", "--cpu", "--num_processes", "2"
    said = one_process(*launch, "-m", "archspec", "train", "--data=data", "--epochs=1")
    assert said.count("2 processes") == 1


@pytest.mark.slow
def test_processes_with_other_data_do_not_start(two_processes):
    shutil.copytree("data", "data1")
    Path("data1/no/3.PNG").unlink()
    Path("main.py").write_text(
        "import os, archspec\n"
        "try:\n"
        "    archspec.train('spec.yaml', 'data' + os.environ['RANK'].strip('0'))\n"
        "except archspec.ArchspecError as error:\n"
        "    print(error)\n"
    )
    assert two_processes("main.py").count("only one of them has `no/3.PNG`") == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on the size of files")
def test_a_full_disk_is_an_error_that_leaves_no_draft():
    program = (
        "import resource, signal; from archspec.__main__ import main;"
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN);"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)); main()"
    )
    line = [sys.executable, "-B", "-c", program, "train", "--data=data", "--epochs=1"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("error: `best.resume` can't be written")
    assert sorted(path.name for path in Path().iterdir()) == ["data", "spec.yaml"]


@pytest.mark.slow
def test_a_run_of_release_0_2_goes_on_from_its_weights_and_on_its_split():
    shutil.copytree(ROOT / "tests/released/0.2.0", ".", dirs_exist_ok=True)
    before = last_weights("run")["conv1.weight"]
    options = {"output": "run.safetensors", "resume": True, "rate": 1e-6}
    archspec.train("pictures.yaml", "colours", epochs=3, **options)
    result = archspec.train("pictures.yaml", "colours", epochs=4, **options)
    torch.testing.assert_close(last_weights("run")["conv1.weight"], before, atol=1e-4, rtol=0)
    held_out = Path("run.held-out.txt").read_text().split()
    assert result.count == 6 and {each["sample"] for each in result.worst} < set(held_out)
