import pytest
import yaml
from jsonschema import Draft202012Validator
from operator_cases import CASES
from random_specs import RandomSpec

from archspec.frontend.parse.library import BUNDLED, bundled_names
from archspec.frontend.schema import json_schema

SCHEMA = json_schema()
VALIDATOR = Draft202012Validator(SCHEMA)


def accepts(layer):
    return VALIDATOR.is_valid(yaml.safe_load(f"input: 3x8x8\nlayers:\n  - {layer}"))


@pytest.mark.slow
def test_it_is_a_2020_12_schema_with_descriptions():
    Draft202012Validator.check_schema(SCHEMA)
    for keyword in CASES:
        assert all(
            field["description"] for field in SCHEMA["$defs"][keyword]["properties"].values()
        )


@pytest.mark.parametrize("name", bundled_names())
def test_bundled_specs_are_accepted(name):
    VALIDATOR.validate(yaml.safe_load((BUNDLED / f"{name}.yaml").read_text("utf-8")))


def test_every_operator_case_and_random_specs_are_accepted():
    rows = [f"{keyword}: {{{case.fields}}}" for keyword, cases in CASES.items() for case in cases]
    assert [row for row in rows if not accepts(row)] == []
    for seed in range(10):
        VALIDATOR.validate(RandomSpec(seed).spec)


@pytest.mark.parametrize(
    "layer",
    [
        "ReLU",
        "Conv: {out: 64 * 4, kernel: [$k, 3], padding: SAME, act: {leaky_relu: $slope}, bias: yes}",
        "$block: {anything: 1}",
        "mine: {width: 3, repeat: $n, from: [a, b]}",
        "add: [prev, x.*]",
        "dropout: $p",
    ],
)
def test_accepted(layer):
    assert accepts(layer)


@pytest.mark.parametrize(
    "layer",
    [
        "conv: {out: 8, kernal: 3}",
        "Conv: {out: 8, kernal: 3}",
        "conv: {out: 8, kernel: 3, padding: sane}",
        "conv: {out: -8, kernel: 3}",
        "conv: {out: 8, kernel: 3, norm: {batchnorm: {epsilon: 1}}}",
        "residual: {body: [maxpool: {size: 2}]}",
        "parallel: [[relu: {inplace: true}]]",
        "{relu: null, tanh: null}",
    ],
)
def test_rejected(layer):
    assert not accepts(layer)
