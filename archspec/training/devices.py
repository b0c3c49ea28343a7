"""The device, the other processes of a run, and the precision that suits them."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeVar, cast

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.training.precision import cpu_gains_from_bfloat16
from archspec.training.request import Precision

T = TypeVar("T")

_ACCELERATE_PRECISIONS: dict[str, Precision] = {
    "no": "float32",
    "bf16": "bfloat16",
    "fp16": "float16",
}


class Processes:
    """This process among those of a run. Only the first reads and writes the run's files."""

    def __init__(self) -> None:
        # Several processes on one MPS device would each take itself for the only one.
        can_join = torch.cuda.is_available() or torch.xpu.is_available()
        is_one_of_several = int(os.environ.get("WORLD_SIZE", 1)) > 1
        use_cpu = (
            os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
            or not torch.accelerator.is_available()
            or (is_one_of_several and not can_join)
        )
        self._state = PartialState(cpu=use_cpu)
        self.device: torch.device = self._state.device
        self.count: int = self._state.num_processes
        self.rank: int = self._state.process_index
        self.is_first_here: bool = self._state.is_local_main_process
        if self.count > 1 and self.device.type == "cpu":
            # Gloo's threads can abort a process that exits while they run.
            atexit.register(self.finish)

    def gathered(self, value: T) -> list[T]:
        """Each process's value."""
        return list(gather_object([value]))

    def on_first(self, job: Callable[..., T], *arguments: Any) -> T:
        """Run a job in the first process, and give its result or its error to all."""
        outcome = _attempt(job, *arguments) if self.rank == 0 else None
        (outcome,) = broadcast_object_list([outcome])
        if isinstance(outcome, ArchspecError):
            raise outcome
        return cast(T, outcome)

    def on_each(self, job: Callable[..., T], *arguments: Any) -> T:
        """Run a job in every process. If it fails in one, it does in all."""
        outcome = _attempt(job, *arguments)
        errors = self.gathered(str(outcome) if isinstance(outcome, ArchspecError) else None)
        if isinstance(outcome, ArchspecError):
            raise outcome
        for rank, error in enumerate(errors):
            if error:
                raise ArchspecError(f"in process {rank}: {error}")
        return outcome

    def finish(self) -> None:
        self._state.destroy_process_group()

    def default_precision(self, graph: Graph, is_sensitive: bool) -> Precision:
        """The same in all processes, and on every run: it follows from facts, never from timing.

        A CPU keeps float32 for a task that `is_sensitive` to rounding.
        """
        if told := _ACCELERATE_PRECISIONS.get(os.environ.get("ACCELERATE_MIXED_PRECISION", "")):
            own = told
        elif self.device.type == "cuda":
            own = (
                "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
            )
        elif self.device.type == "cpu" and not is_sensitive and cpu_gains_from_bfloat16(graph):
            own = "bfloat16"
        else:
            own = "float32"
        return own if set(self.gathered(own)) == {own} else "float32"


def _attempt(job: Callable[..., T], *arguments: Any) -> T | ArchspecError:
    try:
        return job(*arguments)
    except ArchspecError as error:
        return error
    except OSError as error:
        return ArchspecError(
            f"{error.filename}: {error.strerror}" if error.filename else str(error)
        )


def relaunch_if_alone() -> None:
    """`accelerate launch --cpu --num_processes N` starts one process unless it has MPI. If this is
    that one, it becomes `torchrun` with N."""
    is_launched_alone = (
        os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
        and "MASTER_ADDR" in os.environ
        and not {"WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"} & os.environ.keys()
    )
    if not is_launched_alone:
        return
    options = _launcher_options()
    if "num_processes" not in options or options.get("num_machines", "1") != "1":
        raise ArchspecError(
            "on CPUs, Accelerate starts only one process on each machine; use "
            "`torchrun --nproc-per-node N -m archspec train ...`"
        )
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    launcher.append(f"--nproc-per-node={options['num_processes']}")
    os.execv(sys.executable, [sys.executable, *launcher, "-m", "archspec", *sys.argv[1:]])


def _launcher_options() -> dict[str, str]:
    """The options on the parent's command line. Accelerate passes these on in no other way."""
    import psutil

    words: list[str] = []
    with suppress(psutil.Error):
        words = " ".join(psutil.Process(os.getppid()).cmdline()).replace("=", " ").split()
    pairs = pairwise(words)
    return {name[2:].replace("-", "_"): value for name, value in pairs if name.startswith("--")}
