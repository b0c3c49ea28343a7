"""Hover, and going to a definition."""

import pytest

from archspec.frontend.parse.library import BUNDLED

SPEC = """\
use: [lib.yaml, resnet18]
params: {width: 8}
input: [3, 16, 16]
blocks:
  down:
    params: {out: 4}
    outputs: [skip, small]
    layers:
      - conv: {name: skip, out: $out, kernel: 1}
      - maxpool: {name: small, kernel: 2}
layers:
  - conv: {name: stem, out: $width, kernel: 3, stride: 2, padding: 1, act: relu}
  - down: {name: enc, out: 6}
  - unit
  - upsample: {like: stem}
  - concat: [prev, enc.skip, stem]
"""
LIBRARY = "blocks:\n  unit:\n    layers: [tanh]\n"


@pytest.fixture
def pointing(opened):
    """Opens the spec with the pointer where `▮` stands in some of its words."""
    opened(LIBRARY, "lib.yaml")
    return lambda words: opened(SPEC.replace(words.replace("▮", ""), words, 1))


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        (
            "co▮nv: {name: stem",
            ["3×16×16 → 8×8×8", "stride 2 + 1", "224 parameters", "13,824 MACs", "field 3×3"],
        ),
        ("do▮wn: {", ["**enc**", "8×8×8 → 6×4×4", "54 parameters", "field 5×5", "out: 4"]),
        ("stri▮de", ["**stride**", "a whole number above 0", "By default `1`"]),
        ("na▮me: stem", ["Its name in this scope"]),
        ("o▮ut: 6", ["A param of `down`", "out: 4"]),
        ("act: re▮lu", ["stem_act", "8×8×8 → 8×8×8"]),
        ("$wid▮th", ["width: 8"]),
        ("enc.sk▮ip", ["6×8×8"]),
        ("out▮puts", ["callers can read"]),
    ],
)
def test_hover(pointing, words, wanted):
    text = pointing(words).ask("hover")["contents"]["value"]
    assert [each for each in wanted if each not in text] == []


@pytest.mark.parametrize(
    ("words", "file", "line"),
    [
        ("like: st▮em", "spec.yaml", 12),
        ("enc.sk▮ip", "spec.yaml", 9),
        ("[skip, sm▮all]", "spec.yaml", 10),
        ("do▮wn: {", "spec.yaml", 5),
        ("o▮ut: 6", "spec.yaml", 6),
        ("$o▮ut", "spec.yaml", 6),
        ("$wid▮th", "spec.yaml", 2),
        ("un▮it", "lib.yaml", 2),
        ("li▮b.yaml", "lib.yaml", 1),
        ("res▮net18", BUNDLED / "resnet18.yaml", 1),
    ],
)
def test_definition(pointing, tmp_path, words, file, line):
    found = pointing(words).ask("definition")
    assert (found["uri"], found["range"]["start"]["line"] + 1) == ((tmp_path / file).as_uri(), line)


def test_after_a_mistake_no_cost_is_a_guess(opened):
    file = opened("input: [3, 8, 8]\nlayers: [maxpool: 3, flatten, lin▮ear: 10]")
    text = file.ask("hover")["contents"]["value"]
    assert "**linear1**" in text and "MACs" not in text
