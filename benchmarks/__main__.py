"""Time archspec beside its peers, and print the table for docs/performance.md.

python -m benchmarks                 # everything
python -m benchmarks check export    # some jobs
"""

import argparse
import os
import platform
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

from benchmarks.rows import Row, progress, rows_of

JOBS = {
    "check": "processes",
    "load": "warm",
    "export": "processes",
    "export_onnx": "warm",
    "convert": "processes",
    "build": "warm",
    "train": "running",
    "optimize": "running",
    "runtime": "running",
    "scale": "scale",
}
"""The module in which each job is a function."""


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Time archspec beside its peers."
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of: {', '.join(JOBS)}")
    parser.add_argument("--networks", nargs="+", metavar="NAME", help="instead of each job's own")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - JOBS.keys():
        parser.error(f"there is no job `{min(unknown)}`; there are {', '.join(JOBS)}")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # PyTorch's profiler is talkative.
    rows, start = [], perf_counter()
    for number, job in enumerate(jobs := arguments.jobs or JOBS, 1):
        progress(f"[{number}/{len(jobs)}, {perf_counter() - start:.0f} s] {job}")
        # A process each, so that no job inherits another's imports, heap or peak memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rows += pool.submit(rows_of, JOBS[job], job, arguments.networks).result()
    header = [name.capitalize() if name != "archspec" else name for name in Row._fields]
    for cells in header, ["---"] * len(header), *rows:
        print(f"| {' | '.join(cells)} |")
    print(f"\n{_machine()}")


def _machine() -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    threads = os.environ.get("OMP_NUM_THREADS")
    packages = ("torch", "torchvision", "timm", "onnx", "onnxruntime")
    return (
        f"{processor}, {os.cpu_count()} cores{f' (OMP_NUM_THREADS={threads})' if threads else ''}, "
        f"{platform.system()}, Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in packages)}."
    )


if __name__ == "__main__":
    main()
