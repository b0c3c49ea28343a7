import json
import os
import signal
import subprocess
import sys
from queue import Empty, Queue
from threading import Thread

import pytest
from support import cli

from archspec.cli.watch import on_every_save

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it sends SIGINT and makes links")


def spec(out, use=""):
    tail = ", tail" if use else ""
    return f"input: [4]\n{use}\nlayers: [linear: {{out: {out}, bias: false}}{tail}]\n"


def library(out):
    return f"blocks: {{tail: {{layers: [linear: {{out: {out}, bias: false}}]}}}}\n"


class Watcher:
    def __init__(self, folder, *flags):
        command = [sys.executable, "-m", "archspec", "check", "--watch", *flags]
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            # A test run in the background would pass on that it ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.lines = Queue()
        Thread(target=lambda: [*map(self.lines.put, self.process.stdout)], daemon=True).start()

    def sees(self, text):
        """Waits for a line that holds `text`, and returns it."""
        while text not in (line := self.lines.get(timeout=60)):
            pass
        return line

    def sees_output(self, features):
        assert json.loads(self.sees(f'"outputs": {{"output": [{features}]}}'))["ok"]


@pytest.fixture
def watch(tmp_path):
    started = []

    def start(*flags):
        started.append(Watcher(tmp_path, *flags))
        return started[-1]

    yield start
    for watcher in started:
        watcher.process.kill()
        watcher.process.wait()


@pytest.mark.slow
def test_it_survives_every_way_of_saving(tmp_path, watch):
    path = tmp_path / "spec.yaml"
    path.write_text(spec(1))
    watcher = watch("--json")
    watcher.sees_output(1)
    path.write_text(spec(2))
    watcher.sees_output(2)
    for out in 3, 4:
        (tmp_path / "new").write_text(spec(out))
        (tmp_path / "new").replace(path)
        watcher.sees_output(out)
    path.rename(tmp_path / "backup")
    watcher.sees("unknown-file")
    path.write_text("input: [4]\n  layers: - relu")
    watcher.sees("yaml-syntax")
    path.write_text(spec(5))
    watcher.sees_output(5)


@pytest.mark.slow
def test_it_follows_the_files_in_use(tmp_path, watch):
    path, used, real = tmp_path / "spec.yaml", tmp_path / "lib" / "b.yaml", tmp_path / "real.yaml"
    path.write_text(spec(1))
    watcher = watch("--json")
    watcher.sees_output(1)
    path.write_text(spec(1, "use: [lib/b.yaml]"))
    watcher.sees("unknown-file")
    real.write_text(library(6))
    used.parent.mkdir()
    used.symlink_to(real)
    watcher.sees_output(6)
    real.write_text(library(7))
    watcher.sees_output(7)
    path.write_text(spec(2))
    watcher.sees_output(2)
    real.write_text(library(8))
    with pytest.raises(Empty):
        watcher.lines.get(timeout=0.5)


def test_ctrl_c_ends_it_cleanly(tmp_path, watch):
    (tmp_path / "spec.yaml").write_text(spec(3))
    watcher = watch()
    watcher.sees("12 parameters")
    watcher.sees("ok; watching")
    watcher.process.send_signal(signal.SIGINT)
    assert watcher.process.wait(timeout=60) == 0
    assert watcher.process.stderr.read() == ""


def test_a_save_during_a_check_is_not_missed(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")

    reads = []

    def read():
        reads.append(path.read_text())
        if len(reads) == 2:  # The first read only finds out which files there are.
            path.write_text("newest")
        return reads[-1]

    saves = on_every_save(read, lambda text: [path])
    assert [next(saves), next(saves)] == ["old", "newest"]


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    done = cli("check", "pipe", "--watch", cwd=tmp_path)
    assert done.returncode == 1 and "can't be watched" in done.stderr
