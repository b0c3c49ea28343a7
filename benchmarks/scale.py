"""Ten times the layers should cost ten times as much. Imports are left out of both sides."""

import gc
import resource
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout, suppress
from functools import partial
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import psutil

import archspec
from archspec.__main__ import main
from benchmarks.processes import RSS_UNIT
from benchmarks.rows import Row, duration, progress, times

_BLOCK = """\
  - residual:
      body: [{{conv: {{out: 8, kernel: {kernel}, padding: half, norm: batchnorm, act: relu}}}}]
      act: tanh
"""
_LAYERS_A_BLOCK = 5


def scale(networks: Sequence[str] = ()) -> Iterator[Row]:
    """The networks are always its own: residual blocks, each written out."""
    for job in "check", "build", "export", "import":
        small, large = (min(_apart(job, n) for _ in range(2)) for n in (1_000, 10_000))
        sizes = f"{large[1] / 1e6:.0f} MB against {small[1] / 1e6:.1f} MB"
        row = Row(
            f"Scaling: {job}",
            "10,000 layers; as the peer, 1,000",
            duration(large[0]),
            duration(small[0]),
            f"{times(large[0] / small[0])} the time",
            f"{sizes} ({times(large[1] / small[1])})",
        )
        progress("  " + ", ".join(row))
        yield row


def _apart(job: str, layers: int) -> tuple[float, int]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_cost, job, layers).result()


def _cost(job: str, layers: int) -> tuple[float, int]:
    """CPU seconds, and how far the peak memory rose."""
    with TemporaryDirectory() as folder, chdir(folder), redirect_stdout(StringIO()):
        _prepared(job, 20)()
        work = _prepared(job, layers)
        gc.collect()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the earlier peak.
        before, start = psutil.Process().memory_info().rss, process_time()
        work()
        seconds = process_time() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT - before


def _prepared(job: str, layers: int) -> Callable[[], object]:
    blocks = (_BLOCK.format(kernel=1 + 2 * (i % 2)) for i in range(layers // _LAYERS_A_BLOCK))
    Path("spec.yaml").write_text("input: [8, 6, 6]\nlayers:\n" + "".join(blocks))
    if job == "check":
        return _check
    if job == "build":
        return archspec.build
    if job == "export":
        return partial(archspec.export_onnx, "spec.yaml", "model.onnx")
    model = archspec.build().eval()
    return partial(archspec.import_model, model, "new.yaml", input=[8, 6, 6], force=True)


def _check() -> None:
    sys.argv = ["archspec", "check"]
    try:
        main()
    except SystemExit as ending:
        if ending.code:
            raise
