"""Refusing a network that won't fit in memory, before any of it is allocated."""

import re
from collections.abc import Iterator
from contextlib import suppress
from math import prod
from pathlib import Path, PurePosixPath

from archspec.diagnostics.errors import SpecError
from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.source import Source, Span
from archspec.ir.graph import Graph
from archspec.support.quantities import size_in_bytes

_ALWAYS_FITS = 2**27


def weight_bytes(graph: Graph) -> int:
    return 4 * sum(prod(weight.shape) for weight in graph.weights.values())


def activation_bytes(graph: Graph, batch: int) -> int:
    """The least that running it takes: the largest layer's inputs and output at once."""
    return 4 * batch * max(sum(map(prod, (n.shape, *n.input_shapes))) for n in graph.nodes)


def require_memory(graph: Graph, needed: int, purpose: str) -> None:
    if needed < _ALWAYS_FITS or needed <= (available := available_memory()):
        return
    largest = max(graph.nodes, key=lambda node: (node.params, prod(node.shape)))
    message = (
        f"`{graph.name}` needs {size_in_bytes(needed)} for {purpose}, but only "
        f"{size_in_bytes(available)} of memory is free; its largest layer is `{largest.path}`, "
        f"with {largest.params:,} parameters"
    )
    span = largest.span or Span(Source(graph.name, ""), 0, 0)
    raise SpecError([Diagnostic("limit", message, span, largest.path)])


def available_memory() -> int:
    """The bytes that this process may still take, under the machine's and a container's limits."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    bounds = [psutil.virtual_memory().available, *cgroup_headroom(used.rss)]
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        bounds.append(cap - used.vms)
    return int(max(min(bounds), 0))


def cgroup_headroom(own: int, root: Path = Path("/")) -> Iterator[int]:
    """What is left under each limit of this process's control group and of those around it.

    Cached files don't count as used, since they give way. `own` is the least that is used.
    """
    for folder, limit, used in _cgroups(root):
        with suppress(OSError, ValueError):  # There is no such group here, or its limit is `max`.
            most = int((folder / limit).read_text())
            taken = re.search(rf"(?m)^{used} (\d+)", _text(folder / "memory.stat"))
            yield most - max(int(taken[1]) if taken else 0, own)


def _cgroups(root: Path) -> Iterator[tuple[Path, str, str]]:
    """Each group's folder, with its version's names for the limit and for the memory in use.

    A container may be told its full path and yet see only its own group, at the top of the mount.
    """
    mount = root / "sys/fs/cgroup"
    for line in _text(root / "proc/self/cgroup").splitlines() or ["0::/"]:
        controllers, _, path = line.partition(":")[2].partition(":")
        group = PurePosixPath(path.lstrip("/"))
        for each in group, *group.parents:
            if not controllers:
                yield mount / each, "memory.max", "anon"
            elif "memory" in controllers.split(","):
                yield mount / controllers / each, "memory.limit_in_bytes", "total_rss"


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
