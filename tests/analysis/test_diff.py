import json
import random
import subprocess
import sys

import pytest
import torch
import torchvision
from support import cli, load_text

import archspec
from archspec.analysis.diff import Difference
from archspec.reports.diff import diff_json, diff_text

LAYERS = ["conv: 32", "conv: 32", "maxpool: 2", "conv: 64", "conv: 64", "linear: 10"]
DILATED = "conv: {out: 32, dilation: 2, padding: 2}"


def spec(layers, more=""):
    defaults = "{conv: {kernel: 3, padding: 1, norm: batchnorm, act: relu}}"
    listed = "".join(f"  - {layer}\n" for layer in layers)
    return f"input: [3, 16, 16]\ndefaults: {defaults}\n{more}\nlayers:\n{listed}"


def compare(a, b, more_a="", more_b=""):
    return Difference(load_text(spec(a, more_a)).graph, load_text(spec(b, more_b)).graph)


def paths(nodes):
    return [node.path for node in nodes]


def changes(difference):
    return {pair.b.path: pair.changes for pair in difference.changed}


def test_a_spec_equals_itself_however_it_is_written():
    spelled_out = ["conv: {out: 32, kernel: [3, 3], init: {normal: 0.02}}", *LAYERS[1:]]
    difference = compare(["conv: {out: 32, init: {normal: 0.02}}", *LAYERS[1:]], spelled_out)
    assert difference.is_empty
    assert "the layers are the same" in diff_text(difference)


def test_an_inserted_layer_is_one_row_and_its_renames_one_note():
    difference = compare(LAYERS, [LAYERS[0], DILATED, *LAYERS[1:]])
    assert paths(difference.added) == ["conv2", "bn2", "conv2_act"]
    assert not difference.removed and not difference.changed
    renamed = {pair.a.path: pair.b.path for pair in difference.renamed}
    assert (renamed["conv2"], renamed["bn4"]) == ("conv3", "bn5")
    text = diff_text(difference)
    assert [line.split()[:2] for line in text.splitlines() if line[:1] in set("+-~")] == [
        ["+", "conv2"]
    ]
    assert max(map(len, text.splitlines())) <= 80


def test_weights_that_would_load_into_the_wrong_layer_are_warned_of():
    difference = compare(LAYERS, [LAYERS[0], DILATED, *LAYERS[1:]])
    assert {key.split(".")[0] for key in difference.weights.misplaced} == {"conv2", "bn2", "bn4"}
    assert "warning: some would load into the wrong layer" in diff_text(difference)
    named = compare(LAYERS, [LAYERS[0], DILATED.replace("{", "{name: wide, "), *LAYERS[1:]])
    assert not named.renamed and not named.weights.misplaced
    assert "warning" not in diff_text(named)


@pytest.mark.parametrize("seed", range(25))
def test_any_one_insertion_or_removal_is_found(seed):
    rng = random.Random(seed)
    layers = [f"conv: {{out: 8, kernel: {rng.choice([1, 3])}, padding: same}}" for _ in range(8)]
    place, new = rng.randrange(9), "conv: {out: 8, kernel: 5, padding: 2}"
    longer = [*layers[:place], new, *layers[place:]]
    wanted = [f"conv{place + 1}", f"bn{place + 1}", f"conv{place + 1}_act"]
    grown, shrunk = compare(layers, longer), compare(longer, layers)
    assert (paths(grown.added), grown.removed) == (wanted, [])
    assert (paths(shrunk.removed), shrunk.added) == (wanted, [])
    assert not any(pair.changes for pair in grown.pairs + shrunk.pairs)


def test_a_changed_field_and_the_weights_that_follow_it():
    difference = compare(LAYERS, ["conv: 16", *LAYERS[1:]])
    assert changes(difference) == {"conv1": {"out": (32, 16)}, "bn1": {}, "conv2": {}}
    assert [pair.b.path for pair in difference.resized] == ["conv1_act"]
    assert "receives 32×16×16 → 16×16×16, -4,608 params" in diff_text(difference)


def test_widening_every_layer_shifts_none():
    difference = compare(["conv: 8", "conv: 16", "conv: 32"], ["conv: 16", "conv: 32", "conv: 64"])
    assert not (difference.added or difference.removed or difference.renamed)


@pytest.mark.parametrize(
    ("a", "b", "wanted"),
    [
        ("conv: 3", "conv: {out: 3, act: gelu}", {"type": ("relu", "gelu")}),
        ("maxpool: 2", "avgpool: 2", {"type": ("maxpool", "avgpool")}),
        ("linear: 3", "linear: {out: 3, freeze: true}", {"freeze": (False, True)}),
        (
            "conv: {out: 3, norm: none}",
            "conv: {out: 3, norm: none, share: one}",
            {"share": (None, "one")},
        ),
    ],
)
def test_changes_beyond_numbers(a, b, wanted):
    first = "conv: {name: one, out: 3, norm: none}"
    assert list(changes(compare([first, a], [first, b])).values()) == [wanted]


def test_rewiring_and_other_outputs():
    layers = ["conv: 3", "conv: 3", "conv: 3"]
    difference = compare([*layers, "add: [prev, conv1]"], [*layers, "add: [prev, conv2]"])
    assert changes(difference) == {
        "add1": {"from": (["conv3_act", "conv1_act"], ["conv3_act", "conv2_act"])}
    }
    tapped = compare(layers, layers, "outputs: [conv3]", "outputs: [conv1, conv3]")
    assert diff_json(tapped)["outputs"] == {"conv1": {"a": None, "b": "conv1_act"}}
    assert not tapped.is_empty


def test_layers_moved_into_a_group_are_only_renamed():
    difference = compare(LAYERS, ["group: {name: stem, layers: [conv: 32, conv: 32]}", *LAYERS[2:]])
    assert not (difference.added or difference.removed or difference.changed)
    assert difference.renamed[0].b.path == "stem.conv1"


def test_a_layer_between_a_conv_and_its_activation():
    conv = "conv: {out: 8, act: none}"
    difference = compare([conv, "relu"], [conv, "dropout", "relu"])
    assert (paths(difference.added), difference.removed) == (["dropout1"], [])


@pytest.mark.slow
def test_a_long_list_with_an_insertion_at_its_start():
    layers = [f"conv: {{out: 4, kernel: {1 + 2 * (i % 2)}, padding: same}}" for i in range(1500)]
    difference = compare(["conv: 4", *layers], ["conv: 4", DILATED.replace("32", "4"), *layers])
    assert paths(difference.added) == ["conv2", "bn2", "conv2_act"]
    assert len(diff_text(difference).splitlines()) < 20


@pytest.mark.slow
@pytest.mark.parametrize("names", [("resnet18", "resnet34"), ("resnet50", "resnet18")])
def test_what_loads_is_what_torchvision_state_dicts_have_in_common(names):
    with torch.device("meta"):
        models = [getattr(torchvision.models, name)() for name in names]
    a, b = (
        {key: x.shape for key, x in model.state_dict().items() if "num_batches" not in key}
        for model in models
    )
    report = diff_json(Difference(*(archspec.load(name).graph for name in names)))
    weights = report["weights"]
    assert set(weights["loads"]) == {key for key in b if a.get(key) == b[key]}
    assert set(weights["misshapen"]) == {key for key in a.keys() & b.keys() if a[key] != b[key]}
    assert (set(weights["missing"]), set(weights["unused"])) == (b.keys() - a, a.keys() - b)
    counts = [sum(x.numel() for x in model.parameters()) for model in models]
    assert report["params"] == {"a": counts[0], "b": counts[1], "change": counts[1] - counts[0]}


@pytest.mark.parametrize(
    ("a", "b", "wanted"),
    [
        ("maxpool: 2", "maxpool: {kernel: [2, 2], stride: 2}", {}),
        ("reshape: [4, -1]", "reshape: [4, 4, -1]", {"shape": {"a": [4, -1], "b": [4, 4, -1]}}),
        ("upsample: {size: $input.size}", "upsample: {size: $input.size}", {}),
        (
            "affine: {mul: $input.width}",
            "affine: {mul: $input.height}",
            {"mul": {"a": "input.width", "b": "input.height"}},
        ),
    ],
)
def test_fields_are_compared_by_what_they_mean(a, b, wanted):
    report = json.loads(json.dumps(diff_json(compare([a], [b]))))
    assert [each["fields"] for each in report["changed"]] == ([wanted] if wanted else [])


def test_one_change_of_init_throughout_is_one_row():
    layers = ["conv: {out: 4, init: kaiming}"] * 3
    difference = compare(layers, ["conv: 4"] * 3)
    rows = [line for line in diff_text(difference).splitlines() if line.startswith("~")]
    assert rows == ["~ conv1  init kaiming → default, and so in 2 more"]
    assert len(diff_json(difference)["changed"]) == 3


def test_shapes_are_as_stored_and_modes_count():
    layers = ["tokens", "linear: {name: fc, out: 4}"]
    eval_only = "outputs: [tokens1, {name: fc, eval_only: true}]"
    report = diff_json(compare(layers, layers, "outputs: [tokens1, fc]", eval_only))
    assert report["outputs"] == {"fc": {"a": "fc", "b": "fc (eval)"}}
    assert diff_json(compare(["relu"], ["relu", "tokens"]))["added"][0]["shape"] == (256, 3)


@pytest.mark.slow
def test_the_command():
    text = cli("diff", "resnet50", "resnet101").stdout
    assert text.startswith("resnet50 → resnet101\n")
    assert "+ layer3.6–22  bottleneck ×17" in text and "+18,992,128" in text
    done = cli("diff", "resnet18", "--set", "classes=5", "--set-b", "classes=7", "--json")
    report = json.loads(done.stdout)
    assert [(each["name"], each["fields"]) for each in report["changed"]] == [
        ("fc", {"out": {"a": 5, "b": 7}})
    ]
    assert report["macs"]["change"] == 2 * 512
    assert report["receptive_field"] == {"a": [435, 435], "b": [435, 435]}


@pytest.mark.slow
def test_wrong_calls_and_faulty_specs(tmp_path):
    assert cli("diff", "resnet18").returncode == 2
    (tmp_path / "bad.yaml").write_text("input: [3, 8, 8]\nlayers: [rleu]\n")
    done = cli("diff", "resnet18", "bad.yaml", cwd=tmp_path)
    assert done.returncode == 1 and "unknown-layer" in done.stderr and not done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "codes"),
    [
        (["lenet5", "bad.yaml"], ["unknown-layer"]),
        (["nowhere.yaml", "bad.yaml"], ["unknown-file", "unknown-layer"]),
        (["bad.yaml", "--input-b", "3x9x9"], ["unknown-layer"]),
    ],
)
def test_json_holds_the_errors_of_both_sides(tmp_path, arguments, codes):
    (tmp_path / "bad.yaml").write_text("input: [3, 8, 8]\nlayers: [rleu]\n")
    done = cli("diff", *arguments, "--json", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert done.returncode == 1 and not done.stderr and report["ok"] is False
    assert [each["code"] for each in report["diagnostics"]] == codes
    assert report["diagnostics"][-1]["fixes"][0]["edits"][0]["text"] == "relu"


@pytest.mark.slow
def test_it_takes_saved_models_and_onnx_files(tmp_path):
    model = archspec.build("lenet5", params={"classes": 7})
    archspec.save(model, tmp_path / "run.safetensors")
    archspec.export_onnx("lenet5", tmp_path / "net.onnx")
    text = cli("diff", "net.onnx", "run.safetensors", cwd=tmp_path).stdout
    assert text.splitlines()[0].endswith("lenet5 (classes=7)")
    assert [line.split("  ")[-1] for line in text.splitlines() if line[:1] in set("+-~")] == [
        "out 10 → 7, -255 params"
    ]
    (tmp_path / "broken.onnx").write_bytes(b"\xff" * 9)
    report = json.loads(cli("diff", "broken.onnx", "lenet5", "--json", cwd=tmp_path).stdout)
    assert not report["ok"] and report["diagnostics"][0]["file"] == "broken.onnx"


@pytest.mark.slow
def test_it_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "archspec", "diff", "resnet18", "resnet34"]
    log = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "archspec.reports.diff" in imported
    assert not imported & {"torch", "onnx", "numpy"}
