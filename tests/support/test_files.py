"""Files as people really save them, and writes that fail."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import yaml

import archspec
from archspec.support.files import replacing

CLEAN = """\
description: "a net, 网络：小 😀"
params: {width: 8}
input: [3, 16, 16]  # größe 😀
layers:
  - conv: &wide {out: $width, kernel: 3, padding: 1}
  - conv: {<<: *wide, kernel: 1}
  - maxpool: 2
"""
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "markers": lambda text: f"%YAML 1.1\n---\n{text}...\n".encode(),
    "closing marker": lambda text: f"{text}---\n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "trailing blanks": lambda text: text.replace("\n", " \t\n").encode(),
    "indented": lambda text: ("  " + text.replace("\n", "\n  ")).encode(),
    "quoted numbers": lambda text: text.replace("3", "'3'").replace("8", '"8"').encode(),
    "times sign": lambda text: text.replace("[3, 16, 16]", "3×16×16").encode(),
    "json": lambda text: json.dumps(yaml.safe_load(text), separators=(",", ":")).encode(),
    "tabbed json": lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(),
}


def shapes(spec):
    return [(row.name, row.shape, row.params) for row in archspec.load(spec).layers]


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_like_the_clean_one(form, tmp_path):
    (path := tmp_path / "my net.yaml").write_bytes(SAVED[form](CLEAN))
    assert shapes(path) == shapes(yaml.safe_load(CLEAN))


@pytest.mark.parametrize("form", ["bom", "crlf", "cr", "notepad", "utf-16-be"])
def test_places_and_edits_count_characters_of_the_decoded_file(form, tmp_path):
    (path := tmp_path / "spec.yaml").write_bytes(SAVED[form](CLEAN.replace("maxpool", "maxpol")))
    with pytest.raises(archspec.SpecError) as caught:
        archspec.load(path)
    (error,) = caught.value.diagnostics
    assert (error.line, error.column) == (7, 5)
    encoding = "utf-16" if form in ("notepad", "utf-16-be") else "utf-8-sig"
    assert error.fixes[0].apply(path.read_bytes().decode(encoding)) == SAVED[form](CLEAN).decode(
        encoding
    )


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16-le", 1), ("utf-32", 1)])
def test_other_encodings_are_named(encoding, line, tmp_path):
    (path := tmp_path / "spec.yaml").write_bytes(
        "input: [4]\n# größe\nlayers: [relu]".encode(encoding)
    )
    with pytest.raises(archspec.SpecError, match="UTF-8") as caught:
        archspec.load(path)
    assert caught.value.diagnostics[0].line == line


def test_python_data_may_hold_tuples_and_numpy_numbers():
    spec = {"params": {"n": 1}, "input": (3, np.int64(8), 8), "layers": [{"linear": "$n"}]}
    assert archspec.load(spec, params={"n": np.float32(4)}).outputs == {"output": [4]}
    with pytest.raises(archspec.SpecError, match="plain data, not a `object`"):
        archspec.load(spec, params={"n": object()})


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_write_leaves_the_old_files_whole(failure, tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    paths[0].write_text("old")
    with pytest.raises((KeyboardInterrupt, archspec.ArchspecError)), replacing(*paths) as drafts:
        drafts[0].write_text("new")
        raise failure
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    with replacing(tmp_path / "link") as (draft,):
        draft.write_text("new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_to_a_file_of_another_kind_is_not(exists, tmp_path):
    if exists:
        (tmp_path / "spec.yaml").write_text("mine")
    (link := tmp_path / "m.onnx").symlink_to("spec.yaml")
    with pytest.raises(archspec.ArchspecError, match="another kind"), replacing(link) as (draft,):
        draft.write_text("new")
    assert [path.read_text() for path in tmp_path.glob("*.yaml")] == ["mine"] * exists


def test_new_files_follow_the_umask_and_replaced_ones_keep_their_rights(tmp_path):
    paths = [tmp_path / "new", tmp_path / "old"]
    paths[1].touch()
    paths[1].chmod(0o604)
    before = os.umask(0o027)
    try:
        with replacing(*paths) as drafts:
            for draft in drafts:
                draft.touch(0o600)
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o640, 0o604]


@pytest.mark.parametrize("kind", [OSError, archspec.ArchspecError])
def test_errors_name_the_target(kind, tmp_path):
    with pytest.raises(archspec.ArchspecError) as caught, replacing(tmp_path / "a") as (draft,):
        raise kind(f"no room for {draft}")
    assert str(caught.value).endswith(f"no room for {tmp_path / 'a'}")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_end_leaves_no_draft(number, tmp_path):
    program = f"""if True:
        import pathlib, signal
        from archspec.support.files import replacing
        signal.signal({int(number)}, signal.SIG_DFL)  # Under `nohup` it starts out ignored.
        with replacing(pathlib.Path("a")) as (draft,):
            draft.write_text("half")
            signal.raise_signal({int(number)})
    """
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -number
    assert not list(tmp_path.iterdir())
