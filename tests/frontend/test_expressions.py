import pytest
from support import errors_in, load_text
from torchvision.models._utils import _make_divisible

from archspec.frontend.evaluate.bindings import Bindings, Param
from archspec.frontend.evaluate.expressions import evaluate
from archspec.frontend.limits import Budget
from archspec.frontend.parse.syntax import resolve

PARAMS = {"a": 6, "xs": (1, 2, 3), "act": "ReLU", "off": "no", "nothing": None}


def value_of(text):
    return evaluate(text, Bindings(Budget(), {k: Param(v, None) for k, v in PARAMS.items()}))


@pytest.mark.parametrize(
    "text",
    [
        "$a * 4 - 2 ** 3 // 3 % 2",
        "-$a / 4",
        "2 ** -1",
        "1 if 2 < $a <= 6 else 0",
        "not $a or 3 and 0",
        "$nothing or 5",
        "$xs[-1] + len($xs[1:]) + sum($xs[::2])",
        "max($xs) - min(4, $a, 5)",
        "round(2.5) + round(2.567, 1) + int(-1.5) + abs(-2)",
        "sum([x * y for x in $xs for y in range(x) if y != 1])",
        "len($xs + $xs * 2)",
        "2 in $xs and 5 not in $xs",
    ],
)
def test_arithmetic_is_pythons(text):
    assert value_of(text) == eval(text.replace("$", ""), dict(PARAMS))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("010 + 1", 11),
        ("floor(2.5) + ceil(2.5)", 5),
        ("$act == 'relu'", True),
        ("1 if $off else 2", 2),
        ("$nothing == null and true", True),
        ("[$w + 1 for $w in $xs]", (2, 3, 4)),
        ("'$a' == '$a'", True),
    ],
)
def test_what_is_not_pythons(text, value):
    assert value_of(text) == value


def test_divisible_is_torchvisions():
    for step in 4, 8:
        for tenths in range(1, 2000, 7):
            assert value_of(f"divisible({tenths / 10}, {step})") == _make_divisible(
                tenths / 10, step
            )


@pytest.mark.parametrize(
    "text",
    [
        "$a.real",
        "__import__('os').getpid()",
        "(lambda: 1)()",
        "'a' * 3",
        "'a' + 'b'",
        "$a +",
        "1 / 0",
        "(-8) ** 0.5",
        "$xs[3]",
        "$xs + 1",
        "max([])",
        "abs(1, 2)",
        "1 if 'maybe' else 2",
        "f'{$a}'",
        "(y := 3)",
        "2 ^ 3",
        "${a}",
    ],
)
def test_anything_else_is_a_bad_expression(text):
    spec = f'params: {{a: 6, xs: [1, 2, 3]}}\ninput: [4]\nlayers:\n  - linear: "{text}"'
    assert [(error.code, error.line) for error in errors_in(spec)] == [("bad-expression", 4)]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("1e-5", 1e-5), ("010", 10), ("8.0", 8), ("1_000", 1000), (".5", 0.5), ("TRUE", True)],
        *[
            ("None", None),
            ("null", None),
            ("no", "no"),
            ("on", "on"),
            ("nan", "nan"),
            ("1:30", "1:30"),
        ],
    ],
)
def test_scalars_are_read_as_people_mean_them(text, value):
    assert repr(resolve(text)) == repr(value)


@pytest.mark.parametrize(
    ("value", "works"),
    [("8.0", True), ("'8'", True), ("2 * 4", True), ("8.5", False), ("true", False)],
)
def test_integer_fields(value, works):
    spec = f"input: [4]\nlayers: [linear: {value}]"
    if works:
        assert load_text(spec).outputs == {"output": [8]}
    else:
        assert errors_in(spec)[0].code == "bad-value"


@pytest.mark.parametrize(
    ("word", "layers"), [("yes", 2), ("Off", 1), ("'false'", 1), ("0.5", 2), ("1 > 2", 1)]
)
def test_conditions(word, layers):
    assert len(load_text(f"input: [4]\nlayers: [relu, tanh: {{if: {word}}}]").layers) == layers
