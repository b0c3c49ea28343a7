"""What the protocol's specification asks of any server."""

import pytest

MISSPELT = "input: [4]\nlayers: [rl▮eu]"
SOMEWHERE = {"textDocument": {"uri": "untitled:a"}, "position": {"line": 0, "character": 0}}


@pytest.mark.parametrize(
    ("only", "kinds"),
    [
        (["refactor"], []),
        (["source.organizeImports", "quick"], []),
        (["quickfix"], ["quickfix"]),
        (["source"], ["source.fixAll"]),
        (["quickfix", "source.fixAll"], ["quickfix", "source.fixAll"]),
        ([""], ["quickfix", "source.fixAll"]),
    ],
)
def test_only_the_kinds_of_action_that_were_asked_for(opened, only, kinds):
    assert [action["kind"] for action in opened(MISSPELT).fixes(only=only)] == kinds


@pytest.mark.parametrize("name", ["my%20net.yaml", "%E7%BD%91.yaml", "a%2520b.yaml"])
def test_diagnostics_have_the_version_of_an_escaped_uri(editor, tmp_path, name):
    uri = f"{tmp_path.as_uri()}/{name}"
    document = {"uri": uri, "languageId": "yaml", "version": 7, "text": "layers: [relu]"}
    editor.tell("textDocument/didOpen", textDocument=document)
    published = editor.wait(lambda message: (message.get("params") or {}).get("uri") == uri)
    editor.tell("textDocument/didClose", textDocument={"uri": uri})
    assert published["params"]["version"] == 7


@pytest.mark.slow
@pytest.mark.parametrize("formats", [["plaintext"], ["plaintext", "markdown"]])
def test_plain_text_for_an_editor_that_prefers_it(new_editor, tmp_path, formats):
    stated = {
        "hover": {"contentFormat": formats},
        "completion": {"completionItem": {"documentationFormat": formats}},
    }
    editor = new_editor({"textDocument": stated})
    file = editor.open(tmp_path / "a.yaml", "input: [4]\nlayers:\n  - lin▮ear: {out: 2, name: a_b}")
    hover = file.ask("hover")["contents"]
    assert hover["value"].startswith("a_b · linear")
    assert "\n4 → 2\n" in hover["value"]
    for content in hover, *(item["documentation"] for item in file.ask("completion")):
        assert content["kind"] == "plaintext"
        assert not any(mark in content["value"] for mark in ("`", "**", "---"))


@pytest.mark.slow
@pytest.mark.parametrize("takes_folders", [False, True])
def test_used_files_are_watched(new_editor, tmp_path, takes_folders):
    support = {"dynamicRegistration": True, "relativePatternSupport": takes_folders}
    editor = new_editor({"workspace": {"didChangeWatchedFiles": support}})
    file = editor.open(tmp_path / "net/a.yaml", "use: ../lib.yaml\ninput: [4]\nlayers: [mine]")
    (tmp_path / "net").mkdir()
    assert file.diagnostics()
    library = tmp_path / "lib.yaml"
    pattern = {"baseUri": tmp_path.as_uri(), "pattern": "lib.yaml"}
    assert {"globPattern": pattern if takes_folders else str(library)} in editor.watchers
    library.write_text("blocks: {mine: {layers: [relu]}}")
    editor.tell("workspace/didChangeWatchedFiles", changes=[{"uri": library.as_uri(), "type": 1}])
    assert file.diagnostics() == []


def test_no_watcher_is_registered_with_an_editor_that_takes_none(editor, opened):
    opened("use: lib.yaml\ninput: [4]\nlayers: [relu]").diagnostics()
    assert "client/registerCapability" not in editor.unasked


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["exit", "end of input"])
def test_leaving_without_a_shutdown_is_a_failure(new_editor, ending):
    editor = new_editor({})
    if ending == "exit":
        editor.tell("exit")
    else:
        editor.process.stdin.close()
    assert editor.process.wait(60) == 1


@pytest.mark.slow
def test_requests_out_of_turn_are_refused(new_editor):
    editor = new_editor(None)
    assert editor.reply_to("textDocument/hover", **SOMEWHERE)["error"]["code"] == -32002
    editor.ask("initialize", capabilities={})
    assert editor.reply_to("initialize", capabilities={})["error"]["code"] == -32600
    assert editor.reply_to("$/unheardOf", x=1)["error"]["code"] == -32601
    editor.ask("shutdown")
    assert editor.reply_to("textDocument/hover", **SOMEWHERE)["error"]["code"] == -32600
    editor.tell("exit")
    assert editor.process.wait(60) == 0


def test_task_and_padding_are_completed_and_explained(opened):
    rest = "\ninput: [3, 8, 8]\nlayers: [relu]"
    file = opened(rest)

    def offered(text):
        file.rewrite(text + rest)
        return {item["label"] for item in file.ask("completion")}

    assert "task" in offered("ta▮")
    assert offered("task: ▮") == {"classify", "multilabel", "regress", "segment", "restore"}
    assert {"pad", "fill"} <= offered("preprocess: {▮}")
    assert offered("preprocess: {pad: ▮}") == {"true", "false"}
    for text, words in [
        ("ta▮sk: segment", "is for"),
        ("task: seg▮ment", "each pixel"),
        ("preprocess: {fi▮ll: 1}", "colour"),
    ]:
        file.rewrite(text + rest)
        assert words in file.ask("hover")["contents"]["value"]
