import os
import subprocess
import sys

import pytest

TORCHRUN = [
    *("-m", "torch.distributed.run"),
    *("--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"),
]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


@pytest.fixture
def one_process(tmp_path):
    """Runs Python with these arguments in the test's folder, and gives what it printed."""

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | LOOPBACK,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def two_processes(one_process):
    return lambda *arguments: one_process(*TORCHRUN, *arguments)
