"""Exports for deployment, and the files that an export may replace."""

import json
import logging
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from support import assert_close, load_text, responsive, run_onnx
from torchvision import transforms

import archspec
from archspec.backends.onnx import export
from archspec.backends.onnx import preprocessing as frames
from archspec.backends.onnx.front import remove_front
from archspec.backends.onnx.quantising import judging

pytestmark = pytest.mark.usefixtures("folder")

HEAD = "params: {n: 2}\ninput: [3, 4, 4]\nlayers: [conv: {out: 4, kernel: 3}, linear: $n]"


def write(kind, path="m.onnx", **options):
    source = load_text(HEAD, params={"n": 3 if kind == "partial" else 2})
    weights = None if kind == "untrained" else responsive(source)
    return archspec.export_onnx(HEAD, path, weights=weights, partial=kind == "partial", **options)


@pytest.mark.parametrize("old", ["untrained", "partial", "trained", "edited", "foreign"])
@pytest.mark.parametrize("new", ["untrained", "partial", "trained"])
def test_random_weights_never_replace_real_ones(old, new, folder):
    if old == "foreign":
        Path("m.onnx").write_text("someone's")
    elif old == "edited":
        onnx.save(onnx.load(write("untrained")), "m.onnx")
    else:
        write(old)
    before = Path("m.onnx").read_bytes()
    if not (old in ("untrained", new) or new == "trained"):
        with pytest.raises(archspec.ArchspecError, match="force"):
            write(new)
        assert [path.read_bytes() for path in folder.iterdir()] == [before]
    write(new, opset=17, force=not (old in ("untrained", new) or new == "trained"))
    assert onnx.load("m.onnx").opset_import[0].version == 17


@pytest.mark.parametrize(
    "way",
    ["convert --to fused -o new.yaml", "build --export torch -o new.py", "import -o new.yaml"],
)
@pytest.mark.parametrize("kind", ["untrained", "partial"])
def test_random_weights_stay_random_in_a_saved_model(kind, way, command):
    write("trained", "real.onnx")
    command(f"{way} {write(kind)}")
    with pytest.raises(archspec.ArchspecError, match="force"):
        archspec.export_onnx("new.safetensors", "real.onnx")
    np.save("x.npy", np.zeros((3, 4, 4)))
    with pytest.raises(
        archspec.ArchspecError, match="untrained" if kind != "partial" else "partly"
    ):
        command("run new.safetensors x.npy")
    model = archspec.build("new.safetensors")
    model(torch.ones(2, 3, 4, 4)).sum().backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    archspec.save(model, "new.safetensors")
    assert command("run new.safetensors x.npy").exit_code == 0


@pytest.mark.parametrize(
    ("path", "error"), [("new/deep/m.onnx", "opset"), ("file/m.onnx", "m.onnx` ")]
)
def test_a_failed_export_names_its_file_and_leaves_no_folder(path, error, folder):
    Path("file").touch()
    with pytest.raises(archspec.ArchspecError, match=error):
        write("untrained", path, opset=99)
    assert [each.name for each in folder.iterdir()] == ["file"]


@pytest.mark.parametrize("index", [-1, 5])
@pytest.mark.parametrize("first", ["identity", "slice: {start: 1}"])
def test_real_inputs_with_an_index_out_of_range_are_refused(first, index):
    spec = f"input: {{length: 3, dtype: int}}\nlayers: [{first}, embedding: {{count: 5, out: 2}}]"
    with pytest.raises(archspec.ArchspecError, match=r"takes 0 to 4|out of range"):
        archspec.export_onnx(spec, "m.onnx", verify=np.array([0, 1, index]))


def test_real_inputs_may_be_tensors_by_name(caplog):
    spec = "inputs: {a: [2], b: [3]}\nlayers: [concat: {from: [a, b]}, linear: 2]"
    a, b = torch.randn(5, 2, requires_grad=True), np.ones((5, 3))
    with caplog.at_level(logging.INFO, "archspec"):
        archspec.export_onnx(spec, "m.onnx", verify={"b": b, "a": a})
    assert "on 5 real inputs" in caplog.text
    with pytest.raises(archspec.ArchspecError, match="arrays named `a`, `b`"):
        archspec.export_onnx(spec, "m.onnx", verify=a)
    with pytest.raises(TypeError, match="arrays by input name"):
        archspec.export_onnx(spec, "m.onnx", verify=[a, b])


def test_a_converted_spec_keeps_its_preprocessing_and_labels(saved):
    saved()
    archspec.convert("m.safetensors", "fused.yaml", to="fused")
    assert archspec.load("fused.yaml").processing == archspec.load("m.safetensors").processing


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_file_that_takes_frames_opens_as_the_network_alone(dtype, saved):
    model, x = saved().eval(), torch.rand(2, 3, 16, 16)
    path = archspec.export_onnx("m.safetensors", "m.onnx", preprocess=True, dtype=dtype)
    preprocess, labels, _ = archspec.load(path).processing
    assert (preprocess.resize, labels[0]) == (20, "cat")
    torch.testing.assert_close(archspec.build(path).eval()(x), model(x), atol=0.01, rtol=0.01)


def test_a_front_comes_off_as_it_went_on(saved):
    saved()
    plain = onnx.load(archspec.export_onnx("m.safetensors", "plain.onnx"))
    whole = onnx.load(archspec.export_onnx("m.safetensors", "whole.onnx", preprocess=True))
    assert len(whole.graph.node) > len(plain.graph.node)
    remove_front(whole.graph)
    assert whole == plain


def test_files_of_other_kinds_are_kept(monkeypatch):
    monkeypatch.setattr(export, "SINGLE_FILE_BYTES", 500)
    for name in "best.pt", "m.onnx.data":
        Path(name).write_text("mine")
    Path("link.onnx").symlink_to("best.pt")
    for path, words in ("best.pt", "force"), ("m.onnx", "m.onnx.data"), ("link.onnx", "link"):
        with pytest.raises(archspec.ArchspecError, match=words):
            write("trained", path, force=path == "link.onnx")
    assert Path("best.pt").read_text() == Path("m.onnx.data").read_text() == "mine"


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("key", ["conv1.weight", "bn1.running_var", "linear1.bias"])
def test_weights_that_are_not_finite_are_named_before_force_is(key, value, saved):
    model = saved()
    model.state_dict()[key].view(-1)[0] = value
    Path("m.bin").write_text("mine")
    with pytest.raises(archspec.WeightsError, match=f"`{key}` holds NaN or infinity"):
        archspec.export_onnx(model, "m.bin")


def test_float16_overflow_is_an_error(saved):
    model = saved()
    model.linear1.bias.data[0] = 1e5
    with pytest.raises(archspec.ArchspecError, match=r"`linear1\.bias` reaches 1e\+05"):
        archspec.export_onnx(model, "m.onnx", dtype="float16")


def test_labels_and_preparation_are_in_the_metadata(saved):
    stored = {
        e.key: e.value for e in onnx.load(archspec.export_onnx(saved(), "m.onnx")).metadata_props
    }
    assert json.loads(stored["archspec.labels"])[:2] == ["cat", "dog"]
    assert json.loads(stored["archspec.preprocess"])["mean"] == [0.5, 0.4, 0.3]


@pytest.mark.parametrize("options", ["", "--preprocess"])
def test_a_fixed_batch_is_in_every_shape(options, saved, command):
    saved()
    done = command(f"build m.safetensors --export onnx --batch 5 --verify {options}")
    assert "at batch 5\n" in done.stdout
    graph = onnx.load("m.onnx").graph
    values = [*graph.input, *graph.output, *graph.value_info]
    assert {value.type.tensor_type.shape.dim[0].dim_value for value in values} == {5}


@pytest.mark.slow
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize(("resize", "opset"), [(37, 13), ([35, 50], 18)])
def test_frames_of_any_size_are_prepared_as_torchvision_does(interpolation, resize, opset, photos):
    mean, std = [0.5, 0.4, 0.3], [0.2, 0.3, 0.4]
    fields = {"resize": resize, "interpolation": interpolation, "mean": mean, "std": std}
    spec = {"preprocess": fields, "input": [3, 32, 32], "layers": ["identity"]}
    path = archspec.export_onnx(spec, "m.onnx", preprocess=True, opset=opset, verify=True)
    prepare = transforms.Compose(
        [
            transforms.Resize(resize, transforms.InterpolationMode(interpolation)),
            transforms.CenterCrop(32),
            transforms.ToTensor(),
            transforms.Normalize(mean, std),
        ]
    )
    for size in (639, 427), (201, 333), (21, 17), (1, 1):
        with Image.open(photos[0]) as photo:
            picture = photo.resize(size)
        (got,) = run_onnx(path, [torch.from_numpy(np.array(picture))[None]])
        levels = (got[0] - prepare(picture)).abs() * 255 * torch.tensor(std).view(3, 1, 1)
        assert levels.max() < 2.01
        assert levels.mean() < 0.02


@pytest.mark.parametrize("channels", [1, 4])
def test_frames_suit_channels_last_and_half_precision(channels, saved, caplog):
    model = saved(f"""
        input: {{channels: {channels}, height: 6, width: 9, layout: channels_last}}
        layers: [conv: {{out: 2, kernel: 3}}]
    """)
    archspec.export_onnx(model, "m.onnx", preprocess=True, dtype="float16", verify=True)
    x = torch.randint(256, (2, 6, 9, channels), dtype=torch.uint8)
    assert_close(run_onnx("m.onnx", [x]), [model(x / 255).detach()], 1e-2)
    assert "add `preprocess:`" in caplog.text


def test_verification_catches_wrong_preprocessing(saved, monkeypatch, folder):
    model, right = saved(), frames._filter
    monkeypatch.setattr(frames, "_filter", lambda site, t, _: right(site, t, "bilinear"))
    with pytest.raises(archspec.ArchspecError, match="levels from Pillow's"):
        archspec.export_onnx(model, "m.onnx", preprocess=True, verify=True)
    assert [path.name for path in folder.iterdir()] == ["m.safetensors"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"preprocess": True}, "takes 8"),
        ({"dtype": "int8"}, "calibrate"),
        ({"calibrate": "."}, "int8"),
        ({"dtype": "int8", "calibrate": "."}, "holds no pictures"),
        ({"verify": "absent.npy"}, "No such file"),
        ({"batch": 0}, "above 0"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, words):
    with pytest.raises(archspec.ArchspecError, match=words):
        archspec.export_onnx({"input": [8], "layers": ["relu"]}, "m.onnx", **options)


@pytest.fixture
def crops(photos, monkeypatch):
    """Pieces of real photos, in `crops/`."""
    monkeypatch.setattr(judging, "_TIMING_SECONDS", 0.01)
    Path("crops").mkdir()
    Path("crops/broken.png").touch()
    for path in photos:
        with Image.open(path) as photo:
            for n in range(10):
                photo.crop((50 * n, 30 * n, 50 * n + 90, 30 * n + 90)).save(
                    f"crops/{path.stem}{n}.png"
                )


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--preprocess --batch 3 --verify crops"])
def test_int8_reports_the_agreement_that_run_shows(options, saved, crops, command):
    saved()
    done = command(f"build m.safetensors --export onnx --dtype int8 --calibrate crops {options}")
    Path("crops/broken.png").unlink()
    for model in "onnx", "safetensors":
        command(f"run m.{model} crops -o {model}.npy")
    int8, float32 = np.load("onnx.npy"), np.load("safetensors.npy")
    assert 0 < np.abs(int8 - float32).max() < 0.05 * np.abs(float32).max()
    same = (int8.argmax(1) == float32.argmax(1))[1::4]
    assert f"class on {same.sum()} of 5 held-out inputs" in done.stdout
    assert "speed on this CPU" in done.stdout
    assert done.stderr.count("skipped 1 stray or unreadable file: crops/broken.png") == 1
    weights = [each for each in onnx.load("m.onnx").graph.initializer if len(each.dims) > 1]
    assert [w.data_type for w in weights if "weight" in w.name] == [onnx.TensorProto.INT8] * 2


@pytest.mark.parametrize("seconds", [(1.0, 2.0), (2.0, 1.0)])
def test_slower_int8_is_told(seconds, saved, crops, monkeypatch, caplog):
    monkeypatch.setattr(judging.Judge, "seconds", lambda *_: seconds)
    with caplog.at_level(logging.INFO, "archspec"):
        archspec.export_onnx(saved(), "m.onnx", dtype="int8", calibrate="crops")
    assert f"{seconds[1] / seconds[0]:.2f}×" in caplog.text
    assert ("int8 is slower" in caplog.text) == (seconds[0] > seconds[1])


def test_int8_that_has_lost_the_function_is_an_error(saved, crops):
    model = saved("input: [3, 8, 8]\nlayers: [linear: 2, linear: 5]")
    # The result is a difference between two sums, far finer than their weights' steps.
    model.linear1.weight.data[1] = model.linear1.weight[0] + 1e-4 * model.linear1.weight[1]
    model.linear1.bias.data[:] = 0
    model.linear2.weight.data[:, 1] = -model.linear2.weight[:, 0]
    with pytest.raises(archspec.ArchspecError, match="lost its function"):
        archspec.export_onnx(model, "m.onnx", dtype="int8", calibrate="crops")
    assert not Path("m.onnx").exists()


def test_exported_source_comes_with_a_saved_model(saved, command):
    model = saved()
    before = Path("m.safetensors").read_bytes()
    assert "for m.safetensors" in command("build m.safetensors --export torch").stdout
    assert Path("m.safetensors").read_bytes() == before
    command("build m.safetensors --export torch -o shipped.py")
    torch.testing.assert_close(
        archspec.build("shipped.safetensors").state_dict(), model.state_dict()
    )
    assert archspec.load("shipped.safetensors").processing.labels[0] == "cat"


@pytest.mark.slow
def test_openvino_prepares_frames_alike(saved, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # It would report the import.
    import openvino

    path = archspec.export_onnx(saved(), "m.onnx", preprocess=True)
    with Image.open(photos[0]) as first, Image.open(photos[1]) as second:
        x = np.stack([first, second])
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    got = torch.from_numpy(compiled(x)[0])
    assert_close([got], run_onnx(path, [torch.from_numpy(x)]), 1e-3)
