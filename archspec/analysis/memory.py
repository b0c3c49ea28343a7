"""Refusing a network that won't fit in memory, before any of it is allocated."""

from contextlib import suppress
from math import prod
from pathlib import Path

from archspec.diagnostics.errors import SpecError
from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.source import Source, Span
from archspec.ir.graph import Graph
from archspec.support.quantities import size_in_bytes

_ALWAYS_FITS = 2**27
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def weight_bytes(graph: Graph) -> int:
    return 4 * sum(prod(weight.shape) for weight in graph.weights.values())


def activation_bytes(graph: Graph, batch: int) -> int:
    """The least that running it takes: the largest layer's inputs and output at once."""
    return 4 * batch * max(sum(map(prod, (n.shape, *n.input_shapes))) for n in graph.nodes)


def require_memory(graph: Graph, needed: int, purpose: str) -> None:
    if needed < _ALWAYS_FITS or needed <= (available := _available()):
        return
    largest = max(graph.nodes, key=lambda node: (node.params, prod(node.shape)))
    message = (
        f"`{graph.name}` needs {size_in_bytes(needed)} for {purpose}, but only "
        f"{size_in_bytes(available)} of memory is free; its largest layer is `{largest.path}`, "
        f"with {largest.params:,} parameters"
    )
    span = largest.span or Span(Source(graph.name, ""), 0, 0)
    raise SpecError([Diagnostic("limit", message, span, largest.path)])


def _available() -> int:
    import psutil

    process = psutil.Process()
    bounds = [psutil.virtual_memory().available]
    with suppress(OSError, ValueError):
        bounds.append(int(_CONTAINER_LIMIT.read_text()) - process.memory_info().rss)
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        bounds.append(cap - process.memory_info().vms)
    return max(min(bounds), 0)
