import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest


class Runtime:
    """A runtime behind `server.py`. After a crash, the next file gets a new process."""

    def __init__(self, name):
        self.name = name
        self._start()

    def _start(self):
        command = [sys.executable, Path(__file__).with_name("server.py"), self.name]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.release = ".".join(pickle.load(self._process.stdout).split(".")[:2])

    def run(self, path, feed, outputs):
        """The outputs as arrays, or as text the runtime's reason for refusing the file."""
        pickle.dump((str(path), feed, outputs), self._process.stdin)
        self._process.stdin.flush()
        with suppress(EOFError):
            return pickle.load(self._process.stdout)
        self.close()
        self._start()
        raise AssertionError(f"{self.name} crashed")

    def close(self):
        self._process.communicate()


@pytest.fixture(scope="module")
def runtimes():
    started = [Runtime("OpenCV"), Runtime("OpenVINO")]
    yield started
    for runtime in started:
        runtime.close()
