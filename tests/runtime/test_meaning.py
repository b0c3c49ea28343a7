"""What `run` makes of an output: classes, numbers, class maps and pictures."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from support import cli, load_text
from torch import nn

import archspec
from archspec.analysis.probabilities import distribution_of
from archspec.backends.onnx.probabilities import output_distribution
from archspec.runtime import tiles

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]


def noise(*shape, name="a.png", dtype=np.uint8):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    Image.fromarray(pixels).save(name)
    return pixels


def written(name="out.png"):
    with Image.open(name) as picture:
        return np.asarray(picture)


TWO = "softmax: {name: a}, softmax: {name: b, from: conv1}"
INDEPENDENT = "independent_probabilities"


@pytest.mark.parametrize(
    ("ending", "form"),
    [
        ("relu", None),
        ("softmax: width", INDEPENDENT),
        ("softmax, slice: {start: 1}", "probabilities"),
        ("softmax, upsample: {scale: 1.5, mode: bilinear}, crop: 4", "probabilities"),
        ("softmax, avgpool: 2, adaptive_avgpool: 2, tokens", "probabilities"),
        ("softmax, reduce: {op: mean, axis: positions}", "probabilities"),
        ("softmax, reduce: {op: sum, axis: positions}", None),
        (f"{TWO}, add: [a, b], affine: {{mul: 0.5}}", "probabilities"),
        (f"{TWO}, add: [a, b]", None),
        ("softmax, concat: [prev, conv1]", None),
        ("log_softmax, exp", "probabilities"),
        ("softmax, log, slice: {end: 2}", "log_probabilities"),
        ("log_softmax, global_avgpool", "logits"),
        ("sigmoid, upsample: 2, maxpool: 2", INDEPENDENT),
        ("sigmoid, affine: {mul: -1, add: 1}", INDEPENDENT),
        ("sigmoid, affine: {mul: 640}", None),
        ("sigmoid, conv: {out: 2, kernel: 1}", None),
    ],
)
def test_a_graph_and_its_export_agree_on_what_is_a_probability(ending, form):
    network = load_text(f"input: [2, 8, 8]\nlayers: [conv: {{out: 3, kernel: 1}}, {ending}]")
    assert distribution_of(network.graph, network.graph.outputs[0].node) == form
    assert output_distribution(onnx.load(archspec.export_onnx(network, "m.onnx")), 3) == form


@pytest.mark.parametrize(
    ("header", "ending", "options", "shown"),
    [
        ("", "linear: 3", "", None),
        ("params: {classes: 4}", "linear: $classes, linear: 3", "", None),
        ("task: regress\nlabels: [a, b, c]", "linear: 3", "", None),
        ("params: {classes: 3}", "linear: $classes", "", lambda y: y.softmax(0)),
        ("labels: [a, b, c]", "linear: 3", "", lambda y: y.softmax(0)),
        ("", "linear: 3", "--task classify", lambda y: y.softmax(0)),
        ("task: multilabel", "linear: 3", "", torch.sigmoid),
        ("labels: [a, b]", "linear: 1", "", lambda y: torch.cat([-y, y]).sigmoid()),
        ("labels: [a, b]", "linear: 3, log_softmax, slice: {start: 1}", "", torch.exp),
    ],
)
@pytest.mark.parametrize("suffix", ["safetensors", "onnx"])
def test_only_certain_classes_are_shown_as_probabilities(
    header, ending, options, shown, suffix, saved, command
):
    model = saved(f"{header}\ninput: [5]\nlayers: [{ending}]")
    command("build m.safetensors --export onnx")
    np.save("x.npy", x := torch.randn(5))
    record = json.loads(command(f"run m.{suffix} x.npy --json {options}").stdout)
    y = model(x[None])[0].detach()
    if shown is None:
        assert "top" not in record and record["values"] == pytest.approx(y.tolist(), abs=1e-5)
    else:
        got = [each["probability"] for each in record["top"]]
        assert got == pytest.approx(shown(y).sort(descending=True).values.tolist(), abs=1e-5)


@pytest.mark.parametrize("ending", ["upsample: 2", "sigmoid"])
def test_a_map_of_no_certain_meaning_is_written_as_no_picture(ending, saved, command):
    saved(f"input: [1, 8, 8]\nlayers: [{ending}]")
    noise(8, 8)
    with pytest.raises(archspec.ArchspecError, match="--task segment"):
        command("run m.safetensors a.png -o out.png")


def passing_its_centre(text):
    """A segmenter whose class is 1 just where the input is bright."""
    model = archspec.build(text).eval()
    for conv in model.modules():
        if isinstance(conv, nn.Conv2d):
            conv.weight.data.zero_()[:, :, conv.kernel_size[0] // 2, conv.kernel_size[1] // 2] = 1
            conv.bias.data.zero_()
    return model


@pytest.mark.parametrize(
    ("preprocess", "size", "layers", "predicted"),
    [
        ("{}", (32, 32), "conv: {kernel: 9}", np.s_[4:28, 4:28]),
        ("{}", (64, 96), "conv: {kernel: 17}", np.s_[16:48, 24:72]),
        ("{}", (32, 32), "conv: {kernel: 9}, maxpool: 2, conv: {kernel: 3}", np.s_[6:26, 6:26]),
        ("{}", (32, 32), "slice: {axis: width, start: 8}", np.s_[:, 8:]),
        ("{}", (32, 32), "conv: {kernel: 3, stride: 2, padding: 1}", np.s_[:, :]),
        ("{}", (32, 32), "pad: 4, conv: {kernel: 3}", np.s_[:, :]),
        ("{crop: 32}", (32, 48), "conv: {kernel: 5}", np.s_[2:30, 10:38]),
        ("{pad: true}", (16, 32), "conv: {kernel: 5}", np.s_[:, 2:30]),
    ],
)
@pytest.mark.parametrize("export", [None, "--preprocess"])
def test_a_class_map_lies_over_its_picture(preprocess, size, layers, predicted, export, command):
    text = f"""
        task: segment
        input: [1, 32, 32]
        preprocess: {preprocess}
        defaults: {{conv: {{out: 1}}}}
        layers: [{layers}, affine: {{add: -0.5}}]
    """
    archspec.save(passing_its_centre(load_text(text)), "m.safetensors")
    square = np.zeros(size, np.uint8)
    square[size[0] // 4 : size[0] // 2, size[1] // 2 : size[1] * 3 // 4] = 1
    Image.fromarray(square * 255).save("a.png")
    if export:
        command(f"build m.safetensors --export onnx {export}")
    command(f"run m.{'onnx' if export else 'safetensors'} a.png -o out.png")
    wanted = np.full(size, 255)
    wanted[predicted] = square[predicted]
    np.testing.assert_array_equal(written(), wanted)


@pytest.mark.slow
def test_a_foreign_files_map_lies_over_its_picture(command):
    model = passing_its_centre("{input: [1, 32, 32], layers: [conv: {out: 1, kernel: 17}]}")
    model.conv1.bias.data -= 0.5
    torch.onnx.export(model.conv1, (torch.rand(1, 1, 32, 32),), "m.onnx", dynamo=False)
    wanted = np.full((32, 32), 255)
    wanted[8:24, 8:24] = noise(32, 32)[8:24, 8:24] > 127
    command("run m.onnx a.png --task segment -o out.png")
    np.testing.assert_array_equal(written(), wanted)


def test_the_bundled_unets_map_leaves_out_its_margin(command):
    noise(188, 188)
    command("run unet a.png --set width=2 --set size=188 --untrained -o out.png")
    assert np.array_equal(np.argwhere(written() != 255)[[0, -1]], [[92, 92], [95, 95]])


RESTORERS = {
    "upscaler": "conv: {out: 12, kernel: 3, padding: 1}, pixel_shuffle: 2",
    "unpadded": "conv: {out: 4, kernel: 5, act: tanh}, conv: {out: 3, kernel: 3}",
    "hourglass": "conv: {name: a, out: 4, kernel: 3, padding: 1}, maxpool: 4, "
    "conv: {out: 4, kernel: 3, padding: 1}, upsample: 4, add: [prev, a], conv: {out: 3, kernel: 1}",
}


@pytest.mark.parametrize("name", RESTORERS)
@pytest.mark.parametrize("export", [None, "", "--dynamic", "--preprocess"])
def test_a_picture_is_restored_at_its_own_size_and_tiles_leave_no_seam(
    name, export, saved, command, monkeypatch
):
    model = saved(f"task: restore\ninput: [3, 48, 48]\nlayers: [{RESTORERS[name]}, sigmoid]")
    x = np.pad(noise(92, 131, 3), [(0, 0), (0, name == "hourglass"), (0, 0)], "symmetric")
    x = np.pad(x, [(3, 3), (3, 3), (0, 0)], "symmetric") if name == "unpadded" else x
    y = model(torch.tensor(x).permute(2, 0, 1)[None] / 255)[0].permute(1, 2, 0).detach().numpy()
    wanted = y if name == "upscaler" else y[:, :131]
    if export is not None:
        command(f"build m.safetensors --export onnx {export}")
    line = f"run m.{'safetensors' if export is None else 'onnx'} a.png -o out.png --force"
    for memory in 2**31, 2**19:
        monkeypatch.setattr(tiles, "available_memory", lambda memory=memory: memory)
        command(line)
        assert written().shape == wanted.shape
        # At the far edges, a tile of a fixed size is mirrored where the network would pad.
        edge = -16 if export in ("", "--preprocess") else None
        assert np.abs(written() - wanted * 255)[:edge, :edge].max() < 0.51


@pytest.mark.parametrize(
    ("names", "best"), [("{0: 'red', 1: 'green', 2: 'blue'}", "green"), ("{0: 'a', 1: 'b'}", "1")]
)
def test_the_class_names_of_ultralytics_count_if_they_fit(names, best, command):
    nodes = "p = GlobalAveragePool(x) f = Flatten(p) y = Softmax(f)"
    graph = f"g (float[1, 3, 8, 8] x) => (float[1, 3] y) {{ {nodes} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    onnx.helper.set_model_props(model, {"task": "classify", "names": names})
    onnx.save(model, "m.onnx")
    Image.new("RGB", (8, 8), "lime").save("a.png")
    assert json.loads(command("run m.onnx a.png --json").stdout)["top"][0]["label"] == best


def test_a_foreign_file_with_free_sides_restores_any_size(command):
    module = nn.Sequential(nn.PixelUnshuffle(4), nn.PixelShuffle(4), nn.Upsample(scale_factor=2))
    options = {"input_names": ["x"], "dynamic_axes": {"x": [2, 3]}, "dynamo": False}
    torch.onnx.export(module, (torch.rand(1, 3, 8, 8),), "m.onnx", **options)
    pixels = noise(13, 22, 3)
    command("run m.onnx a.png --task restore -o out.png")
    np.testing.assert_array_equal(written()[::2, ::2], pixels)


def test_a_restored_picture_is_on_its_inputs_scale_and_keeps_its_depth(saved, command):
    saved("task: restore\npreprocess: {mean: 0.4, std: 0.2}\ninput: [1, 8, 8]\nlayers: [identity]")
    pixels = noise(5, 11, dtype=np.uint16)
    command("run m.safetensors a.png -o out.png")
    np.testing.assert_array_equal(written(), pixels)


def test_a_network_of_one_size_gives_a_picture_of_the_pictures_size(saved, command):
    saved("task: restore\ninput: [1, 8, 8]\nlayers: [flatten, reshape: [1, 8, 8]]")
    picture = Image.fromarray(noise(20, 32))
    command("run m.safetensors a.png -o out.png")
    wanted = picture.resize((8, 8), Image.BILINEAR).resize(picture.size, Image.BILINEAR)
    assert np.abs(written() - np.asarray(wanted, int)).max() <= 1


@pytest.mark.slow
@pytest.mark.parametrize("pool", [nn.AvgPool2d(7, 1), nn.MaxPool2d(7, 2), nn.MaxPool2d(3, 1, 0, 3)])
def test_an_input_too_small_for_a_pool_is_an_error(pool):
    module = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), pool, nn.AdaptiveAvgPool2d(1))
    options = {"input_names": ["x"], "dynamic_axes": {"x": [2, 3]}, "dynamo": False}
    torch.onnx.export(module, (torch.rand(1, 3, 32, 32),), "m.onnx", **options)
    np.save("small.npy", np.ones((3, 12, 40), np.float32))
    np.save("least.npy", x := torch.rand(3, 13, 13))
    done = cli("run", "m.onnx", "small.npy", "least.npy", "--json")
    assert done.returncode == 1 and "needs a map of at least 7×7" in done.stderr
    got = json.loads(done.stdout.splitlines()[1])["values"]
    assert got == pytest.approx(module(x[None]).flatten().tolist(), abs=1e-5)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "lanczos"])
@pytest.mark.parametrize("fields", ["", ", resize: 9"])
def test_a_file_pads_frames_as_run_does(bits, interpolation, fields, saved, command):
    section = f"{{pad: true, fill: 0.3, bits: {bits}, interpolation: {interpolation}{fields}}}"
    saved(f"preprocess: {section}\ninput: [1, 12, 16]\nlayers: [identity]")
    assert (
        "equals Pillow's"
        in command("build m.safetensors --export onnx --preprocess --verify").stdout
    )
    for shape in (41, 15), (7, 53), (301, 1):
        grey = np.random.default_rng(0).integers(80, 176, shape)
        Image.fromarray(grey.astype("u1") if bits == 8 else grey.astype("u2")).save("a.png")
        for model in "safetensors", "onnx":
            command(f"run m.{model} a.png -o {model}.npy --force")
        level = 1 / (2**bits - 1)
        np.testing.assert_allclose(
            np.load("onnx.npy"), np.load("safetensors.npy"), atol=2.1 * level
        )


def test_a_file_of_8_bits_refuses_a_picture_that_would_be_lost(saved, command):
    saved("preprocess: {}\ninput: [1, 8, 8]\nlayers: [identity]")
    command("build m.safetensors --export onnx --preprocess")
    Image.fromarray(noise(8, 8).astype(np.uint16)).save("a.png")
    assert "`bits: 16`" in command("run m.onnx a.png").stderr


@pytest.mark.parametrize("model", ["pictures.safetensors", "pictures.onnx", "pictures.frames.onnx"])
def test_released_models_answer_as_they_did(model, command):
    folder = Path(__file__).parents[1] / "released/0.2.0"
    wanted = json.loads((folder / "photo.json").read_text())["top"]
    got = json.loads(command(f"run {folder / model} {folder / 'photo.png'} --json").stdout)["top"]
    assert got == [pytest.approx(each, abs=2e-3) for each in wanted]
