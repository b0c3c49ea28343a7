"""A model's insides: Grad-CAM against pytorch-grad-cam, and the files that `inspect -o` writes."""

import json
import re
from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from support import cli, responsive

import archspec
from archspec.models.opening import open_model
from archspec.runtime.insides.canvas import canvas_of
from archspec.runtime.insides.grad_cam import explaining_layer, heat_maps
from archspec.runtime.insides.maps import Maps
from archspec.runtime.insides.trial import trial_of
from archspec.runtime.insides.writing import InsidesWriter

pytestmark = pytest.mark.slow

CONV = {"conv": {"out": 8, "kernel": 3, "padding": 1, "act": "relu"}}
HEAD = ["global_avgpool", {"linear": 5}]


def noise(path, shape):
    np.save(path, np.random.default_rng(0).normal(size=shape).astype(np.float32))
    return path


def our_heat(module, file, classes):
    """The layer that is explained, and each class's heat map at the input's size."""
    trial = trial_of(open_model(module), file)
    maps = Maps(trial.graph)
    layer, sizes = explaining_layer(trial.graph, maps), trial.graph.inputs[0].shape[1:]
    heats = heat_maps(trial, maps, layer, classes)
    return layer.path, [canvas_of(trial).heat_at(x, maps.coverage(layer), sizes) for x in heats]


def data_of(path):
    return json.loads(re.search('id="data">(.*?)</script>', path.read_text())[1])["insides"]


def decoded(url):
    return Image.open(BytesIO(b64decode(url.partition(",")[2])))


@pytest.mark.parametrize(
    ("name", "params", "target", "as_map"),
    [
        ("resnet18", {}, "layer4.1.act", None),
        (
            "vit_tiny",
            {"depth": 2, "width": 24},
            "blocks.1.attend.layernorm1",
            lambda x: x[:, 1:].unflatten(1, (4, 6)).movedim(-1, 1),
        ),
        ("swin_tiny", {"depths": [2, 2], "width": 32}, "layernorm2", lambda x: x.movedim(-1, 1)),
    ],
)
def test_heat_maps_equal_those_of_pytorch_grad_cam(tmp_path, name, params, target, as_map):
    module = responsive(archspec.load(name, params=params | {"classes": 6}, input=[3, 64, 96]))
    file = noise(tmp_path / "x.npy", (3, 64, 96))
    path, heats = our_heat(module, file, range(6))
    assert path == target
    x, compared = torch.from_numpy(np.load(file))[None], 0
    with GradCAM(module, [module.get_submodule(target)], reshape_transform=as_map) as reference:
        for index, heat in enumerate(heats):
            wanted = reference(x, [ClassifierOutputTarget(index)])[0]
            # The reference stretches its map once more after enlarging it.
            stretched = (heat - heat.min()) / (np.ptp(heat) or 1)
            np.testing.assert_allclose(stretched, wanted, atol=2e-3)
            compared += wanted.std() > 0.05
    assert compared >= 2


@pytest.mark.parametrize("ending", ["softmax", "log_softmax", "sigmoid"])
def test_the_scores_are_taken_before_a_softmax(tmp_path, ending):
    spec = {"input": [3, 8, 8], "layers": [CONV, *HEAD]}
    plain = responsive(archspec.load(spec))
    ended = archspec.build(spec | {"layers": [CONV, *HEAD, ending]})
    ended.load_state_dict(dict(plain.state_dict()))
    file = noise(tmp_path / "x.npy", (3, 8, 8))
    wanted = our_heat(plain, file, range(5))[1]
    assert np.std(wanted) > 0.05
    np.testing.assert_allclose(our_heat(ended, file, range(5))[1], wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("layers", "target"),
    [
        ([CONV, {"adaptive_avgpool": 2}, {"linear": 5}], "conv1_act"),
        ([CONV, {"permute": [0, 2, 1]}, "attention", *HEAD], "conv1_act"),
        ([CONV, {"concat": {"from": ["prev", "prev"], "axis": "width"}}, *HEAD], "conv1_act"),
        ([CONV, "tokens", "attention", {"to_map": 8}, "tanh", *HEAD], "tanh1"),
        ([CONV, "tokens", "class_token", "attention", "tanh", *HEAD], "tanh1"),
        ([CONV, "tokens", "class_token", "tanh", "attention", "relu", {"select": 0}], "tanh1"),
    ],
    ids=["adaptive", "transposed", "side by side", "map again", "pooled tokens", "class token"],
)
def test_the_layer_is_the_last_whose_positions_are_known_and_matter(layers, target):
    graph = archspec.load({"input": [3, 8, 8], "layers": layers}).graph
    assert explaining_layer(graph, Maps(graph)).path == target


def brightness_detector(**fields):
    """Its class 0 has the input's brightness as its score."""
    layers = [{"conv": {"out": 1, "kernel": 4, "stride": 4, "bias": False}}, "global_avgpool"]
    spec = {"input": [3, 32, 32], "layers": [*layers, {"linear": {"out": 2, "bias": False}}]}
    module = archspec.build(spec | {"task": "classify"} | fields)
    with torch.no_grad():
        module.conv1.weight.fill_(1)
        module.linear1.weight.copy_(torch.tensor([[1.0], [-1.0]]))
    return open_model(module)


@pytest.mark.parametrize(
    ("preprocess", "sees_the_left"),
    [({"resize": 40}, False), ({"pad": True}, True), ({"resize": [32, 32]}, True)],
    ids=["cropped", "padded", "stretched"],
)
def test_the_heat_lies_on_the_evidence_in_the_picture(tmp_path, preprocess, sees_the_left):
    levels = np.zeros((400, 800, 3), np.uint8)
    levels[100:200, 400:500] = 60
    Image.fromarray(levels).save(tmp_path / "x.png")
    model = brightness_detector(preprocess=preprocess)
    said = InsidesWriter(model, [tmp_path / "x.png"], tmp_path / "heat.png").write()
    assert said.startswith("Grad-CAM of 0 (") and " at conv1 " in said
    heat = np.asarray(Image.open(tmp_path / "heat.png"), int)
    assert heat.shape == levels.shape
    rows, columns = np.nonzero((heat[..., 0] - heat[..., 2] > 70) & (heat[..., 1] < 110))
    assert abs(rows.mean() - 150) < 15 and abs(columns.mean() - 450) < 15
    assert heat[200, 20].any() == sees_the_left


def test_a_model_with_no_task_has_its_largest_output_explained(tmp_path):
    module = responsive(archspec.load({"input": [3, 8, 8], "layers": [CONV, *HEAD]}))
    file = noise(tmp_path / "x.npy", (3, 8, 8))
    value, index = module(torch.from_numpy(np.load(file))[None])[0].detach().max(0)
    said = InsidesWriter(open_model(module), [file], tmp_path / "heat.png").write()
    assert said.startswith(f"Grad-CAM of output {index} ({value:.3g}) at conv1_act")


@pytest.mark.parametrize("name", ["alexnet", "inception_v3", "lenet5"])
def test_an_unpadded_networks_heat_is_centred_on_what_its_positions_see(name):
    graph = archspec.load(name).graph
    maps = Maps(graph)
    layer = explaining_layer(graph, maps)
    stretch, middle = maps.coverage(layer)[0], maps.sizes(layer)[0] // 2
    first, last = maps.fields[layer].axes[0].at(middle)
    centre = stretch.start + (middle + 0.5) * stretch.length / maps.sizes(layer)[0]
    assert centre == (first + last + 1) / 2


def test_the_command_and_the_function_write_the_page_and_the_heat_map(tmp_path):
    spec = {"task": "classify", "input": [3, 8, 8], "layers": [CONV, *HEAD]}
    archspec.save(responsive(archspec.load(spec)), model := tmp_path / "m.safetensors")
    file = noise(tmp_path / "x.npy", (3, 8, 8))
    for name in "x.html", "x.png":
        done = cli("inspect", model.name, file.name, "-o", name, cwd=tmp_path)
        assert done.stdout.startswith(f"wrote {name} ("), done.stderr
    assert len(data_of(tmp_path / "x.html")["classes"]) == 5
    assert archspec.inspect(model, file, output=tmp_path / "y.png").layers
    assert (tmp_path / "y.png").read_bytes() == (tmp_path / "x.png").read_bytes()


def test_a_sheet_holds_the_channels_that_vary_most_and_the_filters(tmp_path):
    conv = {"conv": {"out": 40, "kernel": 3}}
    module = responsive(archspec.load({"input": [3, 9, 12], "layers": [conv, CONV, *HEAD]}))
    file = noise(tmp_path / "x.npy", (3, 9, 12))
    InsidesWriter(open_model(module), [file], tmp_path / "page.html").write()
    layers = data_of(tmp_path / "page.html")["layers"]
    values = module.conv1(torch.from_numpy(np.load(file))).detach().numpy()
    sheet, histogram = layers["1"]["sheet"], layers["1"]["histogram"]
    assert sheet["channels"] == sorted(np.argsort(values.var((1, 2)))[-32:])
    shown = values[sheet["channels"]]
    tiles = np.asarray(decoded(sheet["image"])).reshape(32, 7, 10) / 31 - 1
    np.testing.assert_allclose(tiles, shown / abs(shown).max((1, 2), keepdims=True), atol=0.017)
    assert histogram["counts"] == np.histogram(values.astype(float), 40)[0].tolist()
    weight = module.conv1.weight.detach().numpy().transpose(0, 2, 3, 1)
    filters = (np.asarray(decoded(layers["1"]["filters"]["image"]), float) - 128) / 127
    wanted = weight / abs(weight).max((1, 2, 3), keepdims=True)
    np.testing.assert_allclose(filters.reshape(weight.shape), wanted, atol=0.004)
    assert [index for index, layer in layers.items() if "filters" in layer] == ["1"]


def test_resnet50s_page_stays_within_a_few_megabytes_even_for_noise(tmp_path):
    path = tmp_path / "page.html"
    InsidesWriter(open_model("resnet50"), [noise(tmp_path / "x.npy", (3, 224, 224))], path).write()
    layers = data_of(path)["layers"].values()
    assert path.stat().st_size < 4.5e6 and len(layers) == len(archspec.load("resnet50").layers) + 1
    maps = [layer["sheet"] for layer in list(layers)[1:] if layer["sheet"]["kind"] == "maps"]
    assert len(maps) > 170 and min(len(sheet["channels"]) for sheet in maps) >= 16


def test_what_cant_be_written_is_refused(tmp_path):
    file, picture = noise(tmp_path / "x.npy", (3, 32, 32)), tmp_path / "x.png"
    Image.new("RGB", (32, 32)).save(picture)
    (tmp_path / "old.html").write_text("mine")
    model = brightness_detector()
    flat = open_model({"task": "classify", "input": [3, 32, 32], "layers": [{"linear": 3}]})
    for each, files, name, message in [
        (model, [file], "x.jpg", "must end in .html"),
        (model, [], "x.html", "name a picture"),
        (model, [file], "old.html", "already exists"),
        (open_model({"input": [3, 32, 32], "layers": [CONV]}), [file], "y.png", "is a map"),
        (flat, [file], "y.png", "positions lie over the input"),
    ]:
        with pytest.raises(archspec.ArchspecError, match=message):
            InsidesWriter(each, files, tmp_path / name)
    before = picture.read_bytes()
    with pytest.raises(archspec.ArchspecError):
        InsidesWriter(model, [picture], picture, force=True)
    assert picture.read_bytes() == before and (tmp_path / "old.html").read_text() == "mine"
