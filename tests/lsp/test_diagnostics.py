import random

import pytest

import archspec
from archspec.frontend.parse.library import BUNDLED

LIBRARY = "blocks:\n  unit:\n    layers:\n      - conv: {out: 8, kernel: 3}\n"
USER = "use: [lib.yaml]\ninput: [3, 8, 8]\nlayers:\n  - unit\n"


def codes(file):
    return [each["code"] for each in file.diagnostics()]


def test_errors_come_and_go_as_one_types(opened):
    file = opened("input: [3, 8, 8]\nlayers:\n  - relu\n")
    assert file.diagnostics() == []
    file.replace("relu", "rleu")
    (error,) = file.diagnostics()
    assert (error["code"], error["severity"]) == ("unknown-layer", 1)
    assert file.covered(error["range"]) == "rleu" and "did you mean `relu`" in error["message"]
    file.replace("rleu", "linear: 4\n  - linear: 2")
    assert [(x["code"], x["severity"]) for x in file.diagnostics()] == [("stacked-linear", 2)]
    file.close()
    assert file.diagnostics() == []


@pytest.mark.parametrize("layer", ["rl▮eu", "conv: {out: 4, ker▮nl: 3}", "max▮pool: 2"])
def test_the_quick_fixes_are_checks_and_each_cures_its_error(opened, tmp_path, layer):
    text = f"input: [3, 9, 9]\nlayers:\n  - {layer}\n"
    file = opened(text)
    (tmp_path / "saved.yaml").write_text(file.text)
    with pytest.raises(archspec.SpecError) as caught:
        archspec.load(tmp_path / "saved.yaml")
    (wanted,) = caught.value.diagnostics
    actions = file.fixes()
    assert actions and [(x["title"], x["isPreferred"]) for x in actions] == [
        (fix.title, fix.safe) for fix in wanted.fixes
    ]
    for action in actions:
        file.rewrite(text)
        file.apply(action["edit"]["changes"][file.uri])
        assert file.diagnostics() == []


def test_a_spec_in_keras_words_is_fixed_step_by_step_or_at_once(opened):
    text = "input: [1, 8, 8]\nlayers:\n  - Con▮v2D: {filters: 4, kernel_size: 3}  # First.\n"
    file = opened(text)
    assert file.fixes()[0]["isPreferred"]
    (action,) = file.fixes(only=["source.fixAll"])
    file.apply(action["edit"]["changes"][file.uri])
    assert file.text.endswith("  - conv: {out: 4, kernel: 3}  # First.\n")
    assert file.fixes(only=["source.fixAll"]) == []


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_columns_count_utf16_units(opened, newline):
    line = '{description: "😀😀 é", input: [4], layers: [rl▮eu]}'
    file = opened(f"# 😀\u2028# {newline}{line}{newline}")
    (error,) = file.diagnostics()
    assert error["range"]["start"] == {"line": 1, "character": line.index("rl") + 2}
    file.replace("rleu", "rleu, tanh")
    file.apply(file.fixes()[0]["edit"]["changes"][file.uri])
    assert "[relu, tanh]" in file.text and file.diagnostics() == []


def test_a_used_file_counts_with_its_unsaved_text(opened, editor, tmp_path):
    user = opened(USER)
    assert codes(user) == ["unknown-file"]
    (tmp_path / "lib.yaml").write_text(LIBRARY)
    editor.tell("workspace/didChangeWatchedFiles", changes=[])
    assert codes(user) == [] and user.hinted()[3] == "  - unit ⟨8×6×6⟩"
    editor.unasked.clear()
    library = opened(LIBRARY.replace("8", "5"), "lib.yaml")
    assert user.hinted()[3] == "  - unit ⟨5×6×6⟩" and library.hinted()[3].endswith("⟨5×6×6⟩")
    assert codes(library) == [] and "workspace/inlayHint/refresh" in editor.unasked
    library.replace("kernel: 3", "kernel: 30")
    assert codes(library) == codes(user) == ["window-too-large"]
    assert user.diagnostics()[0]["message"].startswith("lib.yaml:4: ")
    library.close()
    assert codes(library) == codes(user) == []


def test_a_mistake_in_a_used_file_is_marked_once_and_fixed_there(opened):
    library = opened(LIBRARY.replace("kernel", "ker▮nl"), "lib.yaml")
    user = opened(USER)
    assert codes(library) == codes(user) == ["unknown-field"]
    (action,) = library.fixes()
    library.apply(action["edit"]["changes"][library.uri])
    assert codes(user) == []


@pytest.mark.parametrize(
    "text",
    [
        "on: push\njobs:\n  test:\n    steps: [{run: make}]\n",
        "name: Greet\ninputs:\n  who: {required: true}\nruns: {using: node20}\n",
        "service: api\nlayers:\n  common: {path: layer}\n",
        "input: data.csv\nlayers: [64, 32]\nepochs: 3\n",
        "a: [1, 2\nb: }",
        "",
    ],
)
def test_other_yaml_gets_silence(opened, text):
    file = opened(text)
    assert not file.diagnostics() and "⟨" not in "".join(file.hinted())
    assert not any(
        [file.ask("hover"), file.ask("completion"), file.ask("definition"), file.fixes()]
    )


@pytest.mark.parametrize("character", ["\x00", "\x0c", "\ud83d"])
def test_a_character_that_yaml_refuses_is_an_error(opened, character):
    assert codes(opened(f"input: [4]\nlayers: [relu]\n# {character}\n")) == ["yaml-syntax"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "unet", "yolo"])
def test_half_typed_text_breaks_nothing(opened, name):
    text, chance = (BUNDLED / f"{name}.yaml").read_text("utf-8"), random.Random(0)
    file = opened(text)
    for _ in range(40):
        at = chance.randrange(len(text))
        rest = chance.choice(["", text[at:], text[text.index("\n", at) :]])
        file.rewrite(text[:at] + chance.choice(["", *"{[\"'$:-\t*&"]) + "▮" + rest)
        for request in "hover", "completion", "definition":
            file.ask(request)
        file.hinted()
        file.fixes()
    file.rewrite(text)
    assert file.diagnostics() == []
