"""`archspec run`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import cli
from torch import nn
from torchvision import transforms

import archspec

pytestmark = pytest.mark.usefixtures("folder")

PREPARE = transforms.Compose(
    [
        transforms.Resize(20, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(16),
        transforms.ToTensor(),
        transforms.Normalize([0.5, 0.4, 0.3], 0.25),
    ]
)
SEGMENTER = "task: segment\ninput: [3, 12, 16]\nlayers: [instancenorm, conv: {out: 4, kernel: 1}]"


def prepared(path):
    with Image.open(path) as picture:
        return PREPARE(picture)


def records(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def probabilities(record, labels):
    found = {each["label"]: each["probability"] for each in record["top"]}
    assert list(found.values()) == sorted(found.values(), reverse=True)
    return [found[label] for label in labels]


@pytest.mark.parametrize("export", [None, "", "--preprocess", "--batch 3", "--dynamic"])
def test_every_form_of_a_model_gives_pytorchs_probabilities(export, saved, photos, command):
    model = saved()
    if export is not None:
        command(f"build m.safetensors --export onnx {export}")
    done = command(f"run m.{'safetensors' if export is None else 'onnx'} photos --json")
    labels = ["cat", "dog", "größe, \x1b[31m"]
    for record, path in zip(records(done), photos, strict=True):
        assert record.keys() == {"file", "top"} and record["file"] == str(path)
        wanted = model(prepared(path)[None]).softmax(1)[0].tolist()
        assert probabilities(record, labels) == pytest.approx(wanted, abs=2e-3)
    assert not done.stderr


def test_labels_reach_the_terminal_as_text(saved, photos, command):
    saved()
    lines = command(f"run m.safetensors {photos[0]}").stdout.splitlines()
    assert lines[0] == str(photos[0])
    assert sorted(line.split("%  ")[1] for line in lines[1:]) == ["cat", "dog", "größe, ?[31m"]


@pytest.mark.parametrize(
    ("ending", "to_probabilities"),
    [
        ("identity", lambda y: y.softmax(1)),
        ("softmax", lambda y: y),
        ("softmax, dropout, flatten", lambda y: y),
        ("softmax, global_avgpool", lambda y: y),
        ("log_softmax", lambda y: y.exp()),
        ("sigmoid", lambda y: y),
    ],
)
def test_probabilities_suit_the_last_layer(ending, to_probabilities, saved, command):
    model = saved(
        f"task: classify\ninput: [2, 3, 3]\nlayers: [conv: {{out: 3, kernel: 3}}, {ending}]"
    )
    x = torch.randn(2, 2, 3, 3)
    np.save("x.npy", x.double())
    got = records(command("run m.safetensors x.npy --json"))
    assert [record["index"] for record in got] == [0, 1]
    wanted = to_probabilities(model(x).flatten(1)).detach()
    np.testing.assert_allclose([probabilities(each, "012") for each in got], wanted, atol=1e-5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_another_exporters_channels_last_file_runs_with_a_warning(photos, command):
    module = nn.Sequential(nn.Flatten(), nn.Linear(8 * 8 * 3, 2), nn.Softmax(1))
    torch.onnx.export(module, (torch.rand(1, 8, 8, 3),), "other.onnx", dynamo=False)
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    np.save("a.npy", pixels)
    done = command("run other.onnx a.png a.npy --json")
    wanted = module(torch.from_numpy(pixels)[None] / 255)[0].tolist()
    assert [probabilities(each, "01") for each in records(done)] == [pytest.approx(wanted)] * 2
    assert "add `preprocess:`" in done.stderr


def test_untrained_weights_are_refused_unless_asked_for(saved, photos, command):
    saved()
    command("build lenet5 --export onnx")
    for model in (
        "lenet5",
        "lenet5.onnx",
        "lenet5.onnx --input 1x32x32",
        "m.safetensors --set n=4 --partial",
    ):
        with pytest.raises(archspec.ArchspecError, match="--untrained"):
            command(f"run {model} photos")
        assert len(records(command(f"run {model} photos --untrained --json"))) == 2


def test_a_bad_file_fails_alone(saved, photos, command):
    saved()
    Path("photos/broken.JPEG").write_text("no picture")
    Path("photos/notes.txt").write_text("passed over")
    np.save("photos/wide.npy", np.zeros((3, 16, 17)))
    np.save("photos/objects.npy", np.array([{}]))
    done = command("run m.safetensors photos --json")
    assert done.exit_code == 1
    assert ["top" in record for record in records(done)] == [False, True, True, False, False]
    assert "takes 3×16×16" in done.stderr
    with pytest.raises(archspec.ArchspecError, match="rows would be missing"):
        command("run m.safetensors photos -o y.npy")


def test_named_arrays_go_in_and_come_out(saved, command):
    model = saved("""
        inputs: {a: [2, 4], b: [2, 4]}
        outputs: [file, total]
        layers: [relu: {name: file, from: a}, add: {name: total, from: [a, b]}]
    """)
    a, b = torch.randn(2, 5, 2, 4)
    np.savez("x.npz", b=b, a=a)
    command("run m.safetensors x.npz -o y.npz")
    with np.load("y.npz") as got:
        for name, wanted in model(a, b)._asdict().items():
            np.testing.assert_allclose(got[name], wanted)
    with pytest.raises(archspec.ArchspecError, match=r"name an \.npz file"):
        command("run m.safetensors x.npz -o y.npy")


def test_a_class_map_covers_the_whole_picture_at_its_size(saved, photos, command):
    model = saved(SEGMENTER)
    command(f"run m.safetensors {photos[0]} -o map.png")
    with Image.open(photos[0]) as photo, Image.open("map.png") as picture:
        x = transforms.ToTensor()(photo.resize((16, 12), Image.Resampling.BILINEAR))
        classes = Image.fromarray(model(x[None])[0].argmax(0).byte().numpy())
        assert len(np.unique(classes)) > 1
        np.testing.assert_array_equal(picture, classes.resize(photo.size, Image.Resampling.NEAREST))


def test_outputs_replace_no_file_and_namesakes_stay_apart(saved, photos, command):
    saved(SEGMENTER)
    shutil.copytree("photos", "more")
    command("run m.safetensors photos more -o out")
    stems = "china", "china-2", "flower", "flower-2"
    names = {f"{stem}.{suffix}" for stem in stems for suffix in ("npy", "png")}
    assert {path.name for path in Path("out").iterdir()} == names
    with pytest.raises(archspec.ArchspecError, match="--force"):
        command("run m.safetensors photos -o out")
    with pytest.raises(archspec.ArchspecError, match="one of the inputs"):
        command("run m.safetensors out/china.png -o out --force")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["m.safetensors", "m.onnx"])
def test_it_runs_without_torch(model, saved, photos, command):
    saved()
    command("build m.safetensors --export onnx")
    program = "import sys; sys.modules['torch'] = None; from archspec.__main__ import main; main()"
    line = [sys.executable, "-c", program, "run", model, "photos"]
    assert "dog" in subprocess.run(line, capture_output=True, encoding="utf-8", check=True).stdout


@pytest.mark.hub
@pytest.mark.slow
def test_a_published_model_equals_timms_own_pipeline(photos):
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    archspec.export_onnx("timm:resnet18.a1_in1k", "frames.onnx", preprocess=True)
    for source in "timm:resnet18.a1_in1k", "frames.onnx":
        got = records(cli("run", source, "photos", "--json"))
        for record, path in zip(got, photos, strict=True):
            with Image.open(path) as picture:
                wanted = model(prepare(picture)[None]).softmax(1).topk(5).values[0].tolist()
            assert [each["probability"] for each in record["top"]] == pytest.approx(
                wanted, abs=3e-3
            )
        assert "daisy" in [each["label"] for each in got[1]["top"]]


@pytest.mark.parametrize(
    ("input", "layer", "values", "words"),
    [
        ("[2]", "linear: 2", [0, np.nan], "`x.npy` holds NaN"),
        ("[2]", "linear: 2", [0, 1e300], "too large for float32"),
        ("{length: 2, dtype: int}", "embedding: {count: 5, out: 2}", [-1, 4], "takes 0 to 4"),
    ],
)
def test_bad_values_are_blamed_on_their_file(input, layer, values, words, saved, command):
    saved(f"input: {input}\nlayers: [{layer}]")
    np.save("x.npy", values)
    done = command("run m.safetensors x.npy")
    assert done.exit_code == 1
    assert words in done.stderr
