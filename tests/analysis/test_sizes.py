import json

import pytest
from support import cli, errors_in, load_text

import archspec
from archspec.analysis.sizes import SEARCH_STEPS, other_size
from archspec.frontend.draft import Draft
from archspec.frontend.repair import size_search

SPECS = {
    "skips": """
input: [2, 32, 32]
layers:
  - conv: {name: top, out: 2, kernel: 3, padding: 1}
  - conv: {out: 2, kernel: 3, stride: 2, padding: 1, repeat: 3}
  - upsample: 8
  - add: [prev, top]
""",
    "broken as written": """
input: [2, 30, 30]
layers: [conv: {out: 2, kernel: 11, stride: 4}, maxpool: 2]
""",
    "reshape": "input: [2, 12, 12]\nlayers: [flatten, reshape: [-1, 3, 3]]",
    "flat and broken": "input: [2, 15, 15]\nlayers: [flatten, groupnorm: 8]",
    "structure reads the size": """
input: [1, 12, 12]
layers: [maxpool: 2, flatten, residual: [linear: $in], linear: $in // 50 + 1]
""",
    "fields read the size": """
input: [1, 12, 12]
layers: [maxpool: 2, flatten, linear: $in // 9, tanh, linear: $in - 2, tanh, groupnorm: 2]
""",
    "a call reads the size": """
input: [1, 12, 12]
blocks: {b: {params: {n: $in // 3}, layers: [linear: $n, groupnorm: 2]}}
layers: [maxpool: 2, flatten, linear: $in // 2, tanh, b]
""",
    "shared linear": """
inputs: {a: [1, 12, 12], b: [1, 24, 24]}
layers:
  - linear: {name: first, out: 2}
  - maxpool: {from: b, kernel: 3, stride: 2, padding: 1}
  - linear: {out: 2, share: first}
  - add: [prev, first]
""",
}


def passes(path, size):
    inputs = {"a": [1, size, size], "b": [1, 2 * size, 2 * size]}
    channels = 1 if "[1," in path.read_text() else 2
    try:
        return archspec.load(
            path, input=inputs if "inputs" in path.read_text() else [channels, size, size]
        )
    except archspec.SpecError:
        return False


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECS)
def test_the_listed_sizes_are_those_that_pass_check(name, tmp_path):
    (path := tmp_path / "spec.yaml").write_text(SPECS[name])
    listed = json.loads(cli("sizes", path, "--range", "1..48", "--json").stdout)["sizes"]
    assert listed
    assert listed == [size for size in range(1, 49) if passes(path, size)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layers", "shape", "said"),
    [
        (
            "maxpool: {kernel: 2, repeat: 5}",
            "[3, 720, 1280]",
            "height and width: multiples of 32, from 32; nearest to 720: 704 and 736",
        ),
        (
            "maxpool: [2, 3]",
            "[3, 64, 96]",
            "height: multiples of 2, from 32\nwidth: multiples of 3, from 33",
        ),
        (
            "conv: {out: 1, kernel: 11, stride: 4}",
            "[3, 227]",
            "length: multiples of 4 plus 3, from 35",
        ),
        ("conv: {out: 1, kernel: 50}", "[3, 64, 64]", "height and width: any size, from 50"),
        ("reshape: [3, 64, 64]", "[3, 64, 64]", "height and width: 64"),
        ("linear: 3", "[3, 64, 64]", "`linear1` ties the weights to one size"),
    ],
)
def test_rules(layers, shape, said, tmp_path):
    (path := tmp_path / "spec.yaml").write_text(f"input: {shape}\nlayers: [{layers}]")
    assert said in cli("sizes", path).stdout


def test_other_errors_come_first(tmp_path):
    (path := tmp_path / "spec.yaml").write_text("input: [3, 8, 8]\nlayers: [rleu]")
    done = cli("sizes", path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "unknown-layer" in done.stderr


@pytest.mark.parametrize(
    "tail",
    [
        "conv: {out: $in, kernel: 1}",
        "linear: $in // 2, groupnorm: 4099",
        "groupnorm: {groups: $in + 1}",
    ],
)
def test_a_search_that_cannot_succeed_is_cut_short(tail, monkeypatch):
    drafts = []
    monkeypatch.setattr(
        size_search, "Draft", lambda *given: drafts.append(Draft(*given)) or drafts[-1]
    )
    layers = f"[resnet18: {{until: layer4}}, flatten, {tail}]"
    (error,) = errors_in(f"{{use: resnet18, input: [3, 224, 224], layers: {layers}}}")
    assert "input that works" not in error.message
    assert sum(draft.cost for draft in drafts) <= SEARCH_STEPS


@pytest.mark.slow
def test_sizes_says_what_it_had_no_time_for(tmp_path):
    (path := tmp_path / "spec.yaml").write_text(
        "input: [1, 40]\nlayers: [flatten, relu: {if: $in > 0}]"
    )
    done = cli("sizes", path, "--json")
    report = json.loads(done.stdout)
    first, last = report["unsearched"]
    assert (report["sizes"], last) == (list(range(32, first)), 1024)
    assert f"--range {first}..1024" in done.stderr
    rest = json.loads(cli("sizes", path, "--json", "--range", f"{first}..1024").stdout)
    assert rest["sizes"] == list(range(first, 1025))


def test_the_length_of_integers_is_a_size(tmp_path):
    (path := tmp_path / "spec.yaml").write_text(
        "input: {length: 7, dtype: int}\nlayers: [embedding: {count: 5, out: 2}, maxpool: 4]"
    )
    assert "length: multiples of 4, from 32" in cli("sizes", path).stdout
    (error,) = errors_in(path.read_text())
    assert load_text(error.fixes[-1].apply(path.read_text())).inputs == {"input": [8]}


@pytest.mark.parametrize(
    ("layers", "other"),
    [
        ("maxpool: 4", ((3, 12, 16),)),
        ("linear: 2", None),
        ("maxpool: {kernel: 4, round: floor}, linear: 2", ((3, 9, 10),)),
    ],
)
def test_another_size_keeps_the_weights(layers, other):
    assert other_size(load_text(f"input: [3, 8, 8]\nlayers: [{layers}]").graph) == other


def test_a_size_outside_the_usual_range_is_pointed_out(tmp_path):
    (path := tmp_path / "spec.yaml").write_text("{input: [4, 12], layers: [relu]}")
    assert "`--range 1..1024` includes" in cli("sizes", path).stderr
    assert not cli("sizes", path, "--range", "32..64").stderr
