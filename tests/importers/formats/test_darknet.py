"""Darknet files of our own with random weights, against OpenCV and against Darknet's formulas."""

import numpy as np
import pytest
import torch
from support import assert_close, cli, outputs_of

import archspec
from archspec import ArchspecError
from archspec.importers.formats.config_file import read_config

cv2 = pytest.importorskip("cv2")

RANDOM = np.random.default_rng(0)
NET = "[net]\nwidth=16\nheight=12\nchannels=3\n"


def conv(filters, size=1, activation="linear", **options):
    options = {"filters": filters, "size": size, "pad": 1, "activation": activation} | options
    return section("convolutional", **options)


def section(kind, **options):
    return f"\n[{kind}]\n" + "".join(f"{name}={value}\n" for name, value in options.items())


def numbers(out, inputs, normed=False):
    """A conv's part of a weights file: the bias, the batch norm, the filters."""
    norm = [RANDOM.uniform(0.5, 1.5, out), RANDOM.normal(0, 0.3, out), RANDOM.uniform(1, 2, out)]
    filters = RANDOM.normal(0, inputs**-0.5, out * inputs)
    return [RANDOM.normal(0, 0.3, out), *norm * normed, filters]


def write(folder, text, *parts, header=(0, 2, 0, 0, 0), name="net.weights"):
    (folder / "net.cfg").write_text(text)
    values = np.concatenate([each.ravel() for part in parts for each in part] or [[]])
    (folder / name).write_bytes(np.int32(header).tobytes() + np.float32(values).tobytes())
    return folder / "net.cfg", folder / name


def imported(cfg, weights=None, **options):
    spec = cfg.with_suffix(".yaml")
    network = archspec.import_model(cfg, spec, weights=weights)
    saved = spec.with_suffix(".safetensors") if network.params and weights else None
    return archspec.build(spec, weights=saved, **options).eval()


def pictures(*shape):
    return torch.randn(2, *shape or (3, 12, 16), generator=torch.Generator().manual_seed(0))


def opencv(cfg, weights, x):
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    samples = []
    for sample in x.split(1):  # Some of its layers take no batch, and its heads drop that axis.
        net.setInput(sample.numpy())
        samples.append([torch.tensor(y) for y in net.forward(net.getUnconnectedOutLayersNames())])
    return [torch.stack(each) for each in zip(*samples, strict=True)]


NETWORKS = {
    "convs": (
        conv(4, 3, "leaky", batch_normalize=1, stride=2) + conv(6, 3, "mish", groups=2)
        + conv(4, 1, "swish", batch_normalize=1) + conv(4, 3, "logistic", pad=0),
        [numbers(4, 27, True), numbers(6, 18), numbers(4, 6, True), numbers(4, 36)],
    ),
    "pools": (
        conv(4) + section("maxpool", size=2, stride=2) + section("maxpool", size=2, stride=1)
        + section("maxpool", size=3, stride=2) + section("maxpool", size=5, stride=1),
        [numbers(4, 3)],
    ),
    "routes": (
        conv(4) + section("route", layers=-1, groups=2, group_id=1) + conv(2, 3, stride=2)
        + section("upsample", stride=2) + section("route", layers="-1, 0") + conv(4)
        + section("shortcut", activation="leaky", **{"from": 0}),
        [numbers(4, 3), numbers(2, 18), numbers(4, 6)],
    ),
    "shortcut from fewer channels": (
        conv(2) + conv(4) + section("shortcut", **{"from": -2}),
        [numbers(2, 3), numbers(4, 2)],
    ),
    "shortcut from more channels": (
        conv(4) + conv(2) + section("shortcut", **{"from": -2}),
        [numbers(4, 3), numbers(2, 4)],
    ),
    "gates": (
        conv(4) + section("avgpool") + conv(4, 1, "logistic")
        + section("scale_channels", **{"from": -3}) + conv(4, 1, "logistic")
        + section("sam", **{"from": -2}),
        [numbers(4, 3), numbers(4, 4), numbers(4, 4)],
    ),
    "classifier": (
        conv(5, 3) + section("avgpool") + section("softmax") + section("cost", type="sse"),
        [numbers(5, 27)],
    ),
    "connected": (
        conv(2, 3, stride=4) + section("connected", output=5, activation="leaky"),
        [numbers(2, 27), numbers(5, 24)],
    ),
    "reorg": (conv(8) + section("reorg", stride=2), [numbers(8, 3)]),
}  # fmt: skip


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_equals_opencvs(name, tmp_path):
    text, parts = NETWORKS[name]
    files, x = write(tmp_path, NET + text, *parts), pictures()
    (got,), (wanted,) = outputs_of(imported(*files), [x]), opencv(*files, x)
    assert_close([got.flatten(1)], [wanted.flatten(1)])


ANCHORS = {"anchors": "3,4, 7,5, 9,14", "num": 3, "classes": 2, "thresh": 0, "nms_threshold": 0}
HEADS = {
    "yolo": conv(14) + section("yolo", mask="1,2", **ANCHORS),
    "scaled": conv(14) + section("yolo", mask="0,2", scale_x_y=1.2, **ANCHORS),
    "new coordinates": conv(14, 1, "logistic")
    + section("yolo", mask="0,1", scale_x_y=2, new_coords=1, **ANCHORS),
    "region": conv(21) + section("region", softmax=1, **ANCHORS),
}


@pytest.mark.parametrize("size", [(12, 16), (22, 10)])
@pytest.mark.parametrize("name", HEADS)
def test_a_head_decodes_as_opencvs_at_any_size(name, size, tmp_path):
    parts = numbers(4, 27), numbers(21 if name == "region" else 14, 4)
    files, x = write(tmp_path, NET + conv(4, 3, stride=2) + HEADS[name], *parts), pictures(3, *size)
    _, boxes = outputs_of(imported(*files), [x])
    (wanted,) = opencv(*files, x)
    if name == "region":  # Here OpenCV can't be kept from clearing the scores of overlapping boxes.
        assert wanted[..., 5:].count_nonzero() > 100
        boxes[..., 5:] *= wanted[..., 5:] > 0
    assert_close([boxes], [wanted])


def test_several_heads_give_raw_maps_and_in_eval_mode_all_boxes(tmp_path):
    second = (
        section("route", layers=0) + conv(14, 3, stride=2) + section("yolo", mask="0,1", **ANCHORS)
    )
    parts = numbers(4, 3), numbers(14, 4), numbers(14, 36)
    files, x = write(tmp_path, NET + conv(4) + HEADS["yolo"] + second, *parts), pictures()
    model = imported(*files)
    *maps, boxes = outputs_of(model, [x])
    assert [each.shape[1:] for each in maps] == [(14, 12, 16), (14, 6, 8)]
    assert_close([boxes], [torch.cat(opencv(*files, x), 1)])
    assert len(outputs_of(model.train(), [x])) == 2


@pytest.mark.parametrize("new_coords", [0, 1])
@pytest.mark.parametrize("between", ["", section("route", layers=-1)])
def test_a_layer_reads_a_yolo_section_with_its_activations(between, new_coords, tmp_path):
    head = section("yolo", mask="0,1", scale_x_y=1.5, new_coords=new_coords, **ANCHORS)
    text = NET + conv(14) + head + between + section("activation", activation="tanh")
    raw, output, _ = outputs_of(imported(*write(tmp_path, text, numbers(14, 3))), [pictures()])
    wanted = raw.unflatten(1, (2, 7)).clone()
    for field in () if new_coords else (0, 1, 4, 5, 6):
        wanted[:, :, field].sigmoid_()
    wanted[:, :, :2] = wanted[:, :, :2] * 1.5 - 0.25
    assert_close([output], [wanted.flatten(1, 2).tanh()])


@pytest.mark.parametrize(
    ("text", "task"),
    [
        (NETWORKS["classifier"][0], "classify"),
        (conv(2) + section("softmax"), None),
        (conv(2) + section("avgpool"), None),
        (HEADS["yolo"], None),
    ],
)
def test_only_a_classifier_has_a_task(text, task, tmp_path):
    assert read_config(write(tmp_path, NET + text)[0], None, None, "net").processing.task == task


def test_batch_norms_have_darknets_epsilon(tmp_path):
    """OpenCV's is ten times smaller, which shows only where variances are tiny."""
    bias, scale, mean, variance, filters = np.float32([[0.5], [2], [0.1], [1e-5], [1]])
    text = NET.replace("channels=3", "channels=1") + conv(1, batch_normalize=1)
    model, x = (
        imported(*write(tmp_path, text, [bias, scale, mean, variance, filters])),
        pictures(1, 12, 16),
    )
    assert_close(outputs_of(model, [x]), [(x - 0.1) / (2e-5) ** 0.5 * 2 + 0.5])


def test_a_dilated_conv_keeps_the_size_and_a_shared_one_reads_no_weights(tmp_path):
    bias, filters = parts = numbers(3, 27)
    text = NET + conv(3, 3, dilation=2) + conv(3, 3, dilation=2, share_index=0)
    model, x = imported(*write(tmp_path, text, parts)), pictures()
    weights = torch.tensor(filters).float().view(3, 3, 3, 3), torch.tensor(bias).float()
    wanted = torch.conv2d(torch.conv2d(x, *weights, 1, 2, 2), *weights, 1, 2, 2)
    assert_close(outputs_of(model, [x]), [wanted])


def test_a_shortcut_from_a_larger_map_is_sampled(tmp_path):
    bias, filters = parts = numbers(3, 3)
    text = (
        NET
        + section("activation", activation="relu")
        + conv(3, stride=2)
        + section("shortcut", **{"from": 0})
    )
    model, x = imported(*write(tmp_path, text, parts)), pictures()
    small = x.relu()[..., ::2, ::2]
    wanted = torch.conv2d(
        small, torch.tensor(filters).float().view(3, 3, 1, 1), torch.tensor(bias).float()
    )
    assert_close(outputs_of(model, [x]), [wanted + small])


def test_the_header_of_old_files_is_shorter(tmp_path):
    files, x = write(tmp_path, NET + conv(4), numbers(4, 3), header=(0, 1, 0, 0)), pictures()
    assert_close(outputs_of(imported(*files), [x]), [opencv(*files, x)[0][:, 0]])


def test_a_backbones_file_fills_the_first_layers(tmp_path):
    bias, _ = parts = numbers(4, 3)
    cfg, weights = write(tmp_path, NET + conv(4) + conv(2), parts, name="net.conv.1")
    assert torch.equal(imported(cfg, weights).conv1.bias, torch.tensor(bias).float())
    assert "from number 1 on are untrained" in cfg.with_suffix(".yaml").read_text()


@pytest.mark.parametrize("parts", [[numbers(4, 3)], [numbers(4, 3), numbers(3, 4)]])
def test_weights_for_another_network_are_refused(parts, tmp_path):
    with pytest.raises(ArchspecError, match=r"holds \d+ numbers, and this network has 26"):
        imported(*write(tmp_path, NET + conv(4) + conv(2), *parts))
    assert not (tmp_path / "net.yaml").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_file_as_people_save_it(encoding, tmp_path):
    text = (
        "# Réseau\n" + NET + "[conv]\n filters = 4 # wider\n; note\nactivation = leaky\nfilters=9"
    )
    (tmp_path / "net.cfg").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert imported(tmp_path / "net.cfg")(pictures()).shape == (2, 4, 12, 16)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "starts with `\\[net\\]`"),
        (NET + "[lstm]", r"net.cfg:5: `\[lstm\]` \(layer 0\) can't be imported: no layer"),
        (NET + "filters", "net.cfg:5: this is neither"),
        (NET + conv("many"), "`filters` must be a number, not `many`"),
        (NET + conv(0), "`filters` must be 1 or more, not 0"),
        (NET + conv(4, activation="plse"), "the activation `plse`"),
        (NET + conv(4, xnor=1), "`xnor=1`"),
        (NET + conv(4, groups=2), "groups"),
        (NET + conv(4) + section("route", layers=-2), "reads layer -2"),
        (NET + conv(4) + section("yolo", mask="0", **ANCHORS), "filters=7"),
        (NET + conv(7) + section("yolo", mask="3", **ANCHORS), "anchors"),
        ("[net]\n" + conv(4), "--input"),
        (NET.replace("12", "1e9") + conv(4), "`height` must be a whole number in plain digits"),
        (NET.replace("12", str(10**9)) + HEADS["yolo"], "has an axis beyond"),
        (NET + conv(2**31), "`filters` must be a whole number"),
        (NET + conv(4, batch_normalize="true"), "`batch_normalize` must be a number"),
        (NET + section("upsample", scale="1e39"), "float32"),
        (NET + section("softmax", temperature=0), "`temperature` can't be 0"),
        (NET + HEADS["region"] + conv(2), r"reads the `\[region\]` at layer 1"),
        (NET + section("cost") + section("route", layers=0), r"reads the `\[cost\]`"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(text, message, tmp_path):
    with pytest.raises(ArchspecError, match=message):
        imported(write(tmp_path, text)[0])


@pytest.mark.slow
def test_the_command_says_what_it_checked_and_needs_no_torch(tmp_path):
    write(tmp_path, NET + conv(4), numbers(4, 3))
    done = cli(
        "import", "net.cfg", "--weights", "net.weights", cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1"
    )
    assert "checked shapes and weight counts (16 numbers) only" in done.stdout
    assert "verified" not in done.stdout
    assert "| torch\n" not in done.stderr.replace("  ", "")
