"""The command line against a script, as whole processes. This module must stay light: a child's
peak memory starts from its parent's."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import psutil

from benchmarks.rows import IN_CPU_TIME, Row, compared

PEERS = str(Path(__file__).with_name("peers.py"))
_TURNS = 3
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int
    lines: list[tuple[float, str]]
    """What it printed, and when."""


def measure(arguments: Sequence[str], folder: str) -> Usage:
    start = perf_counter()
    command = [sys.executable, *arguments]
    # An installed package has its bytecode, so a checkout must be allowed to keep its own.
    options = {"cwd": folder, "env": os.environ | {"PYTHONDONTWRITEBYTECODE": ""}}
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8", **options) as child:
        process = psutil.Process(child.pid)

        def now() -> float:
            return sum(process.cpu_times()[:2]) if IN_CPU_TIME else perf_counter() - start

        lines = [(now(), line) for line in child.stdout or ()]
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"`{' '.join(command)}` failed")
    seconds = usage.ru_utime + usage.ru_stime if IN_CPU_TIME else perf_counter() - start
    return Usage(seconds, usage.ru_maxrss * RSS_UNIT, lines)


def _race(title: str, job: str, name: str, command: str, folder: str) -> Row:
    ours, theirs = ["-m", "archspec", *command.split()], [PEERS, job, name]
    measure(ours, folder)  # These two also fill the file cache.
    clocked = measure([*theirs, "--imports"], folder)
    share = float(clocked.lines[-1][1]) / clocked.seconds
    our_runs, their_runs = [], []
    for _ in range(_TURNS):
        our_runs += [measure(ours, folder) for _ in range(3)]
        their_runs.append(measure(theirs, folder))
    seconds = [median(each.seconds for each in runs) for runs in (our_runs, their_runs)]
    peaks = [max(each.peak_bytes for each in runs) / 1e6 for runs in (our_runs, their_runs)]
    notes = (
        f"{peaks[0]:,.0f} MB against {peaks[1]:,.0f} MB ({peaks[0] / peaks[1]:.0%}); "
        f"{share:.0%} of the peer's time is imports"
    )
    return compared(title, name, *seconds, notes)


def check(networks: Sequence[str] = ("squeezenet1_1", "resnet50", "vit_tiny")) -> Iterator[Row]:
    for name in networks:
        with TemporaryDirectory() as folder:
            yield _race("`check`, process", "check", name, f"check {name}", folder)


def export(networks: Sequence[str] = ("resnet50", "vit_tiny", "vgg16")) -> Iterator[Row]:
    for name in networks:
        with TemporaryDirectory() as folder:
            command = f"build {name} --export onnx"
            yield _race("ONNX export, process", "export", name, command, folder)


def run(networks: Sequence[str] = ("resnet18", "resnet50", "vit_tiny")) -> Iterator[Row]:
    for name in networks:
        with TemporaryDirectory() as folder:
            measure([PEERS, "prepare", name], folder)
            command = "run ours.safetensors photo.jpg --untrained"
            yield _race("`run`, process", "run", name, command, folder)


def convert(networks: Sequence[str] = ("repvgg_a0",)) -> Iterator[Row]:
    for name in networks:
        with TemporaryDirectory() as folder:
            measure([PEERS, "prepare", name], folder)
            command = f"convert {name} --to fused -o new.yaml --weights ours.safetensors --force"
            yield _race("`convert --to fused`, process", "convert", name, command, folder)
