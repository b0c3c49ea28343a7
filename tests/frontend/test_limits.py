"""Large specs pass, and vast ones are refused under a memory cap."""

import json
import resource
import subprocess
import sys

import pytest
from support import load_text

import archspec
from archspec.backends.pytorch.codegen.python_file import torch_source

HEAD = "input: [3, 8, 8]\n"
END = f"{HEAD}layers: [relu]\n"


def chain(count, layers):
    blocks = "".join(
        f"  b{i}: {{layers: {layers.replace('NEXT', f'b{i + 1}')}}}\n" for i in range(count)
    )
    return f"{HEAD}blocks:\n{blocks}  b{count}: {{layers: [relu]}}\nlayers: [b0]\n"


def doubling(count, item):
    rows = "".join(f"  a{i + 1}: &a{i + 1} [{item}{i}, {item}{i}]\n" for i in range(count))
    return f"params:\n  a0: &a0 [1, 1]\n{rows}{END}"


def layer(text):
    return f"{HEAD}layers:\n  - {text}\n"


VAST = {
    "bytes": lambda: END + "#" * 17_000_000,
    "list": lambda: f"{HEAD}layers:\n" + "- relu\n" * 1_000_000,
    "nesting": lambda: f"{HEAD}layers: " + "[" * 300 + "]" * 300,
    "parser nesting": lambda: f"{HEAD}layers: " + "[" * 100_000,
    "aliases": lambda: doubling(40, "*a"),
    "params": lambda: doubling(40, "$a"),
    "repeats": lambda: layer("relu: {repeat: 10 ** 9, if: false}"),
    "nested repeats": lambda: layer("group: {repeat: 999, layers: [relu: {repeat: 999 + $i}]}"),
    "doubling blocks": lambda: chain(40, "[NEXT, NEXT: {if: 1 < 2}]"),
    "doubling by params": lambda: chain(40, "[$t, $t], params: {t: NEXT}"),
    "doubling by arguments": lambda: chain(
        40, "[NEXT: {a: 1}, NEXT: {a: 2}], params: {a: 0}"
    ).replace("[relu]", "[relu], params: {a: 0}"),
    "two halves": lambda: layer("relu: {repeat: 300000}\n  - tanh: {repeat: 300000}"),
    "sizes": lambda: layer("affine: {mul: 'sum([$input.width] * 5000)'}"),
    "parts": lambda: "input: [9000000]\nlayers: [split: 9000000]",
    "operands": lambda: layer("relu: {name: a, repeat: 9999}\n  - add: {from: a.*, repeat: 9999}"),
    "deep blocks": lambda: chain(3000, "[NEXT]"),
    "power": lambda: layer("linear: 9 ** 9 ** 9"),
    "long list": lambda: layer("linear: len([0] * 10 ** 9)"),
    "loops": lambda: layer("linear: len([1 for a in range(9999) for b in range(9999) if false])"),
    "repeated work": lambda: layer("linear: {repeat: 99999, out: 'sum([1] * 50000)'}"),
    "brackets": lambda: layer("linear: " + "(" * 900 + "1" + ")" * 900),
    "axis": lambda: layer("upsample: 10 ** 9"),
}


def capped(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "archspec", *arguments],
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", VAST)
def test_vast_specs_are_refused(kind, tmp_path):
    (path := tmp_path / "spec.yaml").write_text(VAST[kind]())
    report = json.loads(capped("check", path, "--json").stdout)
    assert [each["code"] for each in report["diagnostics"]] == ["limit"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "layers",
    ["  - relu\n" * 100_000, "  - conv: {out: 3, kernel: 1, repeat: 100000}"],
    ids=["written", "repeated"],
)
def test_100_000_layers_pass(layers, tmp_path):
    (path := tmp_path / "spec.yaml").write_text(f"{HEAD}layers:\n{layers}")
    assert len(json.loads(capped("check", path, "--json").stdout)["layers"]) == 100_000


def test_checking_stops_after_100_errors():
    with pytest.raises(archspec.SpecError) as caught:
        load_text(f"{HEAD}layers:\n" + "  - rleu\n" * 5000)
    assert len(caught.value.diagnostics) == 101


def test_the_deepest_network_builds():
    network = load_text(chain(48, "[NEXT]"))
    assert archspec.build(network).get_submodule(network.layers[0].name)


def test_a_long_repeat_is_a_short_loop():
    network = load_text(layer("conv: {out: 3, kernel: 1, act: relu, repeat: 5000}"))
    assert torch_source(network.graph).count("\n") < 40


def test_a_network_beyond_memory_is_refused_before_it_is_allocated(tmp_path):
    network = load_text("input: [1000000]\nlayers: [linear: {name: vast, out: 1000000}]")
    with pytest.raises(archspec.SpecError, match=r"limit.*4 TB.*`vast`"):
        archspec.build(network)
    with pytest.raises(archspec.SpecError, match="limit"):
        archspec.export_onnx(network, tmp_path / "vast.onnx")
    (path := tmp_path / "spec.yaml").write_text("input: [3, 40000, 40000]\nlayers: [relu]")
    assert "error[limit]" in capped("build", path).stderr
