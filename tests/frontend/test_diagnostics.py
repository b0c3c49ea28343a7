"""Each mistake gets one located report, in plain words, with fixes that work."""

import textwrap

import pytest
from support import errors_in, load_text

import archspec
from archspec.diagnostics.render import render

HEAD = "params: {width: 8, sizes: [4, 8]}\ninput: [3, 32, 32]\nlayers:\n"


def spec_of(layers):
    return HEAD + textwrap.indent(textwrap.dedent(layers).strip("\n"), "  ") + "\n"


# The layers, the one error's code, what it underlines, and words of its message.
TYPOS = [
    ("- conv:\n  out: 8\n  kernel: 3", "yaml-syntax", "out", "indent"),
    ("- relu\ntanh", "yaml-syntax", "tanh", "dash"),
    ("- relu\n  tanh", "yaml-syntax", "tanh", "dash"),
    ("- relu\n  maxpool: 2", "yaml-syntax", "maxpool: 2", "dash"),
    ("- maxpool: 2\n  avgpool: 2", "yaml-syntax", "avgpool", "dash"),
    ("maxpool: 2\nconv:\n  out: 8\n  kernel: 1\nmaxpool: 2", "yaml-syntax", "maxpool: 2", "dash"),
    ("-relu", "yaml-syntax", "-", "space"),
    ("- conv:\n\tout: 8\n\tkernel: 3", "yaml-syntax", "  \t", "tab"),
    ("- conv: {out: 8, kernel:3}", "yaml-syntax", ":", "space"),
    ("- conv:{out: 8, kernel: 3}", "yaml-syntax", ":", "space"),
    ("- conv {out: 8, kernel: 3}", "yaml-syntax", " ", "colon"),
    ("- conv: {out: 8 kernel: 3}", "yaml-syntax", " ", "comma"),
    ("- conv：{out：8，kernel：3}", "yaml-syntax", "：", "full-width"),
    ("- conv: {out: 8，kernel: 3}  # 卷积，好", "yaml-syntax", "，", "full-width"),
    ("- linear: {out: 1,000}", "yaml-syntax", "1,000", "comma"),
    ("- dropout: {p: 0,5}", "yaml-syntax", "0,5", "comma"),
    ("- conv: {out: 8, kernel: (3, 3)}", "bad-expression", "(3, 3)", "[3, 3]"),
    ("- conv:\n    out: 8\n    kernel: (3, 3)", "bad-expression", "(3, 3)", "[3, 3]"),
    ("- linear: {out: max($width, 8)}", "bad-expression", "max($width, 8)", "quotes"),
    ("- linear: {out: $sizes[0] * 2}", "bad-expression", "$sizes[0] * 2", "quotes"),
    ("- maxpool: [$sizes[0], 2]", "bad-expression", "$sizes[0]", "quotes"),
    ("- conv: {out: $sizes[0], kernel: $sizes[1]}", "bad-expression", "$sizes[0]", "quotes"),
    ("- linear: {out: [4, 8][$width - 8]}", "bad-expression", "[4, 8][$width - 8]", "quotes"),
    ("- linear: [4, 8][$width - 8]", "bad-expression", "[4, 8][$width - 8]", "quotes"),
    ("- maxpool: [n // 2 for n in $sizes]", "bad-expression", "[n // 2 for n in $sizes]", "quotes"),
    (
        "- se:\n    act: 'elu' if $width else none",
        "bad-expression",
        "'elu' if $width else none",
        "quotes",
    ),
    ("- se: {act: elu if $width else tanh}", "bad-expression", "elu if $width else tanh", "'elu'"),
    ("- linear: {out: ${width}}", "bad-expression", "${width}", "braces"),
    ("- relu: {nmae: a}\n- add: [prev, a]", "unknown-field", "nmae", "`name`"),
    ("- linear: {out: 2, form: input}", "unknown-field", "form", "`from`"),
    ("- residual: {body: [relu], norm: batchnrom}", "unknown-layer", "batchnrom", "batchnorm"),
    ("- linear: width * 2", "bad-expression", "width * 2", "$width"),
    ("- linear: width", "bad-value", "width", "$width"),
    ("- linear: $widht", "unknown-name", "$widht", "$width"),
    ("- conv: {out: 8, kernel: 3x3}", "bad-value", "3x3", "list"),
    ("- conv: {out: 8, kernel: 3, padding: sme}", "bad-value", "sme", "same"),
    ("- conv: {out: 8, kernel: 3, act: rleu}", "unknown-layer", "rleu", "relu"),
    ("- conv: {filters: 8, kernel: 3}", "unknown-field", "filters", "`out`"),
    ("- conv: {out: 8, kernel: 3, activation: relu}", "unknown-field", "activation", "`act`"),
    ("- conv: {in_channels: 3, out: 8, kernel: 3}", "unknown-field", "in_channels", "inferred"),
    (
        "- conv:\n    out: 8\n    kernel: 3\n    in_channels: 3",
        "unknown-field",
        "in_channels",
        "remove",
    ),
    ("- maxpool: {kernel: 3, ceil_mode: true}", "unknown-field", "ceil_mode", "round: ceil"),
    (
        "- nn.Conv2d: {in_channels: 3, out_channels: 8, kernel_size: 3}",
        "unknown-layer",
        "nn.Conv2d",
        "`conv`",
    ),
    ("- dense: {units: 10}", "unknown-layer", "dense", "`linear`"),
    ("- GlobalAveragePooling2D", "unknown-layer", "GlobalAveragePooling2D", "global_avgpool"),
    ("- maxpool: 3", "window-misfit", "maxpool: 3", "(32 − 3 + 0) / 3 + 1 = 10.667"),
    (
        "- maxpool:\n    kernel: 3  # wide",
        "window-misfit",
        "maxpool:\n      kernel: 3",
        "30×30 and 3×33×33",
    ),
    (
        "- maxpool: {kernel: 3, round: exact,}",
        "window-misfit",
        "maxpool: {kernel: 3, round: exact,}",
        "exact",
    ),
    ("- maxpool: 40", "window-too-large", "maxpool: 40", "smallest input that works is 3×40×40"),
    (
        "- residual: [conv: {out: 8, kernel: 1}]",
        "shape-mismatch",
        "residual: [conv: {out: 8, kernel: 1}]",
        "8×32×32",
    ),
    (
        "- residual:\n  - maxpool: 2",
        "shape-mismatch",
        "residual:\n    - maxpool: 2",
        "the shortcut",
    ),
    (
        "- global_avgpool\n- add: [prev, input]",
        "shape-mismatch",
        "add: [prev, input]",
        "parted at `input`",
    ),
]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("layers", "code", "marked", "words"), TYPOS)
def test_typos(layers, code, marked, words, newline):
    text = spec_of(layers).replace("\n", newline)
    (error,) = errors_in(text)
    assert (error.code, error.span.text) == (code, marked.replace("\n", newline))
    assert words in error.message
    assert error.fixes
    for fix in error.fixes:
        fixed = fix.apply(text)
        assert load_text(fixed).layers
        assert fixed.count("\n") == fixed.count(newline)


@pytest.mark.parametrize(
    ("text", "code", "line", "words"),
    [
        ("", "missing-field", 1, "empty"),
        ("- relu", "bad-value", 1, "mapping"),
        ("layers: [relu]", "missing-field", 1, "`input`"),
        (HEAD + "  - relu\n---\nname: b", "yaml-syntax", 5, "second YAML document"),
        (HEAD + "  - !!python/object/apply:print [1]", "yaml-syntax", 4, "tag"),
        (HEAD + "  - conv: {out: 8, kernel: 3\n  - relu", "yaml-syntax", 4, "isn't closed"),
        (HEAD + "  - conv: {out: 8, kernel: 3, bias}", "yaml-syntax", 4, "no value"),
        (HEAD + "  - *nowhere", "yaml-syntax", 4, "&nowhere"),
        (HEAD + "  - &loop {group: [*loop]}", "cycle", 4, "*loop"),
        (HEAD + "  - relu: {if: maybe}", "bad-value", 4, "maybe"),
        (HEAD + "  - add: [later, input]\n  - relu: {name: later}", "unknown-name", 4, "earlier"),
        (HEAD + "  - conv: {out: 8, kernel: 1, groups: 2}", "shape-mismatch", 4, "3 / 2 = 1.5"),
        (HEAD + "  - flatten\n  - maxpool: 2", "shape-mismatch", 5, "flat features"),
        ("name: ../up\n" + HEAD + "  - relu", "bad-name", 1, "file"),
        ("blocks: {Conv: {layers: [relu]}}\n" + HEAD + "  - relu", "bad-name", 1, "built-in"),
        (
            "blocks: {a: {layers: [b]}, b: {layers: [a]}}\n" + HEAD + "  - a",
            "cycle",
            1,
            "a → b → a",
        ),
        (
            "blocks: {a: {layers: [b]}, b: {layers: [a]}}\n" + HEAD + "  - relu",
            "cycle",
            1,
            "a → b → a",
        ),
    ],
)
def test_mistakes_without_a_fix(text, code, line, words):
    (error,) = errors_in(text)
    assert (error.code, error.line) == (code, line)
    assert words in error.message


def test_independent_mistakes_come_in_one_run_without_cascades():
    errors = errors_in(
        spec_of("""
        - conv: {out: max($width, 8), kernel: 5, stride: 2}
        - maxpool: 2
        - conv: {out: 6, kernel: 1, groups: 3}
        - maxpol: 2
        - conv: {out: $in, kernel: 99}
        - conv: {out: 4, kernel: 0, bias: sure}
        - add: [prev, input]
    """)
    )
    assert [(error.code, error.line) for error in errors] == [
        ("window-misfit", 4),
        ("bad-expression", 4),
        ("shape-mismatch", 6),
        ("unknown-layer", 7),
        ("bad-value", 9),
        ("bad-value", 9),
    ]


def test_a_fix_that_only_uncovers_the_next_misfit_is_not_offered():
    (error,) = errors_in("input: [1, 15, 15]\nlayers:\n  - maxpool: 2\n  - maxpool: 2\n")
    titles = [fix.title for fix in error.fixes]
    assert "set `round: floor`, as PyTorch and Keras do" not in titles
    assert titles[0].startswith("set `round: floor` for the whole file")


def test_a_size_fix_edits_the_param_that_the_input_reads():
    text = "params: {size: 9}\ninput: [1, $size, $size]\nlayers: [maxpool: 2]\n"
    assert errors_in(text)[0].fixes[-2].apply(text) == text.replace("9", "8")


def test_a_fault_in_a_block_is_reported_once_with_the_calls_across_files(tmp_path):
    (tmp_path / "lib.yaml").write_text(
        "blocks:\n  halve:\n    layers:\n      - maxpool: 2\n  stage:\n    layers:\n"
        "      - halve: {repeat: 16}\n"
    )
    (tmp_path / "main.yaml").write_text("use: lib.yaml\ninput: [1, 12, 12]\nlayers:\n  - stage\n")
    with pytest.raises(archspec.SpecError) as caught:
        archspec.load(tmp_path / "main.yaml")
    (error,) = caught.value.diagnostics
    assert (error.file, error.line, error.layer) == (
        str(tmp_path / "lib.yaml"),
        4,
        "stage1.2.maxpool1",
    )
    assert [(note.span.source.path.name, note.span.line) for note in error.notes] == [
        ("lib.yaml", 7),
        ("main.yaml", 4),
    ]
    assert "repetition 2" in error.notes[0].text


def test_a_bad_argument_is_reported_once_where_it_was_written():
    (error,) = errors_in("use: resnet50\ninput: [3, 8, 8]\nlayers: [stage: {width: 6.5, depth: 4}]")
    assert (error.file, error.span.text) == ("spec.yaml", "6.5")


def test_blocks_that_nothing_calls_are_checked():
    errors = errors_in("""
        input: [3, 8, 8]
        blocks:
          spare:
            params: {n: required}
            layers:
              - conv: {out: $n * $in, kernel: 99, strid: 1}
              - relu: {if: $n > 1, repeat: $n}
              - add: [prev, missing]
        layers: [relu]
    """)
    assert [(error.code, error.line) for error in errors] == [
        ("unknown-field", 6),
        ("unknown-name", 8),
    ]


def test_files_that_use_each_other_are_named(tmp_path):
    (tmp_path / "a.yaml").write_text("use: b.yaml\ninput: [4]\nlayers: [mine]")
    (tmp_path / "b.yaml").write_text("use: a.yaml")
    with pytest.raises(archspec.SpecError, match=r"a.yaml → .*b.yaml → .*a.yaml") as caught:
        archspec.load(tmp_path / "a.yaml")
    assert [error.code for error in caught.value.diagnostics] == ["cycle"]


def test_rendering():
    (error,) = errors_in(
        "input: [3, 8, 8]\nlayers:\n  - {名: x}\n".replace("{名: x}", "relu: {name: 名字}")
    )
    assert render(error).splitlines()[1:5] == [
        " --> spec.yaml:3:18",
        "  |",
        "3 |   - relu: {name: 名字}",
        "  |                  ^^^^",
    ]


def test_escape_sequences_in_a_spec_do_not_reach_the_terminal():
    (error,) = errors_in('input: [3]\nlayers: ["\\e[2Jrelu"]')
    assert "\x1b" not in render(error)


def test_a_misspelt_section_is_one_mistake():
    text = "parms: {a: 2}\ndefault: {conv: {kernel: 1}}\ninput: [1, 8, 8]\nlayers: [conv: $a]"
    assert [(error.code, len(error.fixes)) for error in errors_in(text)] == [
        ("unknown-field", 1)
    ] * 2


def test_a_layer_that_keeps_its_shape_hides_no_later_mistake():
    text = spec_of("- dropout: 2\n- conv: {out: 4, kernel: 1, act: rleu}\n- maxpool: 3")
    assert [error.code for error in errors_in(text)] == [
        "bad-value",
        "unknown-layer",
        "window-misfit",
    ]


def test_each_residual_that_needs_a_projection_is_told_so():
    errors = errors_in(spec_of("- residual: [conv: {out: 8, kernel: 1}]\n- residual: [maxpool: 2]"))
    assert [[fix.title for fix in error.fixes] for error in errors] == [
        ["set `shortcut: project`"]
    ] * 2


def test_defaults_that_attach_layers_without_end():
    text = "defaults: {conv: {kernel: 1, act: {conv: 4}}}\ninput: [1, 8, 8]\nlayers: [conv: 3]"
    assert [error.code for error in errors_in(text)] == ["limit"]


@pytest.mark.parametrize("text", ["```yaml\n%s```\n", "description:\u00a0小，网络\n%s"])
def test_text_pasted_from_a_page(text):
    text %= "input: [4]\nlayers: [relu]\n"
    (error,) = errors_in(text)
    assert (error.code, error.line) == ("yaml-syntax", 1)
    assert load_text(error.fixes[0].apply(text)).layers
