"""Time archspec beside its peers, and print the table for docs/performance.md.

python -m benchmarks                          # everything
python -m benchmarks check export --update    # some jobs, written into the page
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

from benchmarks.rows import CPU_TIME_SWITCH, progress, rows_of, table, updated

JOBS = {
    "optimize_1": "inference",
    "optimize_8": "inference",
    "winograd": "inference",
    "eager": "inference",
    "shapes": "inference",
    "runtime": "inference",
    "attention": "inference",
    "check": "processes",
    "export": "processes",
    "run": "processes",
    "convert": "processes",
    "epoch": "training",
    "step": "training",
    "recompute": "training",
    "import_model": "warm",
    "load": "warm",
    "export_onnx": "warm",
    "build": "warm",
    "lsp": "editor",
    "scale": "scale",
}
"""The module in which each job is a function."""

PAGE = Path(__file__).parents[1] / "docs/performance.md"


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Time archspec beside its peers."
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of: {', '.join(JOBS)}")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--networks", nargs="+", metavar="NAME", help="instead of each job's own")
    choice.add_argument("--update", action="store_true", help=f"write the rows into {PAGE.name}")
    parser.add_argument("--cpu-time", action="store_true", help="one thread, for a busy machine")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - JOBS.keys():
        parser.error(f"there is no job `{min(unknown)}`; there are {', '.join(JOBS)}")
    if arguments.cpu_time:
        os.environ.update({CPU_TIME_SWITCH: "1", "OMP_NUM_THREADS": "1"})
    rows, start = [], perf_counter()
    for number, job in enumerate(jobs := arguments.jobs or JOBS, 1):
        progress(f"[{number}/{len(jobs)}, {perf_counter() - start:.0f} s] {job}")
        # A process each, so that no job inherits another's imports, heap or peak memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rows += pool.submit(rows_of, JOBS[job], job, arguments.networks).result()
        if arguments.update:  # After each job, so that an interrupted run keeps what it has.
            PAGE.write_text(updated(PAGE.read_text("utf-8"), rows, _machine()), "utf-8")
    print(table(rows, _machine()))


def _machine() -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    packages = ("torch", "torchvision", "timm", "onnx", "onnxruntime")
    return (
        f"{processor}, {os.cpu_count()} cores, "
        f"{platform.system()}, Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in packages)}."
    )


if __name__ == "__main__":
    main()
