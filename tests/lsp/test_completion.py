import pytest

HEAD = """\
params: {width: 8}
input: [3, 16, 16]
blocks:
  down:
    params: {depth: required}
    outputs: [skip, small]
    layers: [relu: {name: skip}, maxpool: {name: small, kernel: 2}]
layers:
  - conv: {out: $width, kernel: 1}
  - down: {name: enc, depth: 1}
"""
LATER = "\n  - tanh: {name: later}\n"


def offered(file):
    return [item["label"] for item in file.ask("completion")]


@pytest.mark.slow
@pytest.mark.parametrize("later", ["", LATER], ids=["at the end", "in the middle"])
@pytest.mark.parametrize(
    ("typed", "wanted", "unwanted"),
    [
        ("  - ▮", "conv residual down", "kernel"),
        ("  - max▮", "maxpool", "layers"),
        ("  - residual: [relu, ▮", "conv down", "body"),
        ("  - parallel:\n      - [▮]", "conv", "merge"),
        ("  - conv: {▮", "out kernel act from", "conv"),
        ("  - conv: {out: 8, ker▮}", "kernel", "out"),
        ("  - conv:\n      ▮", "out kernel", "conv"),
        ("  - conv:\n      out: 8\n      ke▮", "kernel", "out"),
        ("  - conv: {out: 8, padding: ▮", "same half", "kernel"),
        ("  - conv: {out: 8, bias: ▮}", "true false", "same"),
        ("  - conv: {out: 8, act: ▮", "relu none", "kernel"),
        ("  - conv: {out: 8, norm: {batchnorm: {▮", "eps", "kernel"),
        ("  - residual: {body: [relu], shortcut: ▮}", "project", "relu"),
        ("  - down: {swap: {relu: ▮", "silu", "depth"),
        ("  - relu: {each: [▮", "enc.skip", "later"),
        ("  - upsample: {size: $enc.▮", "enc.height", "later.height"),
        ("  - down: {▮", "depth name", "kernel"),
        ("  - relu: {from: ▮", "conv1 enc enc.skip prev input", "later skip"),
        ("  - add: [prev, en▮", "enc.skip", "later"),
        ("  - add: [prev, enc.▮]", "enc.skip enc.small", "later"),
        ("  - upsample: {like: ▮}", "conv1", "later"),
        ("  - conv: {out: $▮", "width in", "depth"),
        ('  - conv: {out: "max($w▮', "width", "depth"),
        ("  - linear: {out: [\n  - conv: {▮", "kernel", "conv"),
    ],
)
def test_in_a_half_typed_layer(opened, typed, wanted, unwanted, later):
    labels = set(offered(opened(HEAD + typed + later)))
    assert labels >= set(wanted.split()) and not labels & set(unwanted.split())


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (HEAD + "▮", "outputs"),
        (HEAD + "outputs: [▮", "enc.skip"),
        (HEAD + "defaults: {conv: {▮", "padding"),
        (HEAD + "variants: {wide: {▮", "width"),
        (HEAD.replace("8}", "8, kind: down}") + "  - $kind: {▮", "depth"),
        (HEAD + "preprocess: {▮", "mean"),
        ("use: [resnet18]\n" + HEAD + "  - resnet18: {▮", "until"),
        ("use: [▮]\n" + HEAD, "resnet50"),
        (HEAD.replace("    outputs", "    ▮\n    outputs"), "inputs"),
        (HEAD.replace("kernel: 2", "kernel: $▮"), "depth"),
        (HEAD.replace("kernel: 2", "from: ▮"), "skip"),
    ],
)
def test_elsewhere(opened, text, wanted):
    assert wanted in offered(opened(text))


def test_a_comment_and_free_text_get_nothing(opened):
    assert not offered(opened(HEAD + "  # a ▮")) and not offered(opened(HEAD + "name: ▮"))


@pytest.mark.parametrize(
    ("typed", "label", "wanted"),
    [
        ("conv: {ker▮", "kernel", "conv: {kernel: "),
        ("conv: {k▮ernl: 3}", "kernel", "conv: {kernel: 3}"),
        ("co▮", "conv", "conv: "),
        ("re▮", "relu", "relu"),
        ("add: [prev, enc.s▮]", "enc.skip", "add: [prev, enc.skip]"),
    ],
)
def test_accepting_replaces_the_word(opened, typed, label, wanted):
    file = opened(f"{HEAD}  - {typed}")
    file.apply([x["textEdit"] for x in file.ask("completion") if x["label"] == label])
    assert file.text.endswith(f"  - {wanted}")


def test_what_fits_best_comes_first(opened):
    assert opened(HEAD + "  - conv: {norm: ▮").ask("completion")[0]["detail"] == "norm"
    items = opened(HEAD + "  - relu: {from: ▮").ask("completion")
    assert {item["label"]: item["detail"] for item in items}["enc.small"] == "8×8×8"
