"""What editors ask of a draft: definitions, names in scope, and what each layer became."""

import pytest

from archspec.frontend.draft import Options, draft_of

TEXT = """\
use: [resnet50]
params: {width: 8}
input: [3, 8, 8]
blocks:
  down:
    params: {out: $width}
    outputs: [skip]
    layers:
      - conv: {name: skip, out: $out, kernel: 1, act: relu}
layers:
  - down: {name: enc, out: 4}
  - residual:
      - tanh: {name: inner}
      - add: [inner, enc.skip]
  - mistake: {name: late}
"""
DRAFT = draft_of(TEXT, Options())


def at(text):
    return DRAFT.source, TEXT.index(text) + 1


@pytest.mark.parametrize(
    ("use", "file", "line"),
    [
        ("$width", "<spec>", 2),
        ("$out", "<spec>", 6),
        ("down: {name", "<spec>", 5),
        ("out: 4", "<spec>", 6),
        ("inner, enc", "<spec>", 13),
        ("enc.skip", "<spec>", 9),
        ("resnet50", "resnet50.yaml", 1),
    ],
)
def test_definitions(use, file, line):
    target = DRAFT.index.definition(*at(use)).target
    assert (target.source.name.endswith(file), target.line) == (True, line)


def test_names_in_scope():
    assert set(DRAFT.index.names_at(*at("inner, enc"))) == {
        "input",
        "prev",
        "enc",
        "enc.skip",
        "inner",
    }
    assert set(DRAFT.index.names_at(*at("mistake"))) == {
        "input",
        "prev",
        "enc",
        "enc.skip",
        "residual1",
    }
    assert set(DRAFT.index.names_at(*at("$out"))) == {"input", "prev"}
    assert set(DRAFT.index.params_at(*at("$out"))) == {"width", "out"}


def test_each_written_layer_has_its_value_even_after_a_mistake():
    values = {
        span.text.split(":")[0]: first.values[0] for span, (first, *_) in DRAFT.index.layers.items()
    }
    assert (values["relu"].path, values["residual"].shape) == ("enc.skip_act", (4, 8, 8))
    assert not DRAFT.is_sure(values["mistake"])
