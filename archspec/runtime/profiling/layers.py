"""The time that each layer takes within a pass through a plain PyTorch module."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from statistics import median
from time import perf_counter
from typing import NamedTuple

from torch import Tensor, nn

from archspec.ir.graph import Graph, Node
from archspec.runtime.probe import layer_modules
from archspec.verify.compare import outputs_of

_MOST_PASSES = 200


class _Call(NamedTuple):
    module: nn.Module | None
    start: float
    end: float


def layer_seconds(
    graph: Graph, model: nn.Module, inputs: Sequence[Tensor], seconds: float
) -> dict[Node, float]:
    """Each layer's median time, over passes that take about `seconds` in all."""
    called = layer_modules(graph, model)
    layers = [node for node in graph.eval_nodes if not node.is_input]
    modules = {node: called[node] for node in layers}
    calls: list[_Call] = []
    passes: list[dict[Node, float]] = []
    with ExitStack() as hooks:
        for module in set(modules.values()):
            _record(module, calls, hooks)
        deadline = perf_counter() + seconds
        while not passes or (perf_counter() < deadline and len(passes) < _MOST_PASSES):
            calls[:] = [_Call(None, 0, perf_counter())]
            outputs_of(model, inputs)
            calls.append(_Call(None, perf_counter(), 0))
            passes.append(dict(_attributed(modules, calls)))
    return {node: median(times.get(node, 0) for times in passes) for node in layers}


def _record(module: nn.Module, calls: list[_Call], hooks: ExitStack) -> None:
    start = 0.0

    def before(*_: object) -> None:
        nonlocal start
        start = perf_counter()

    def after(*_: object) -> None:
        calls.append(_Call(module, start, perf_counter()))

    hooks.enter_context(module.register_forward_pre_hook(before))
    hooks.enter_context(module.register_forward_hook(after))


def _attributed(
    modules: dict[Node, nn.Module], calls: Sequence[_Call]
) -> Iterator[tuple[Node, float]]:
    """Walk the layers and the calls together; `calls` opens and closes with the pass's two ends."""
    position, between = 1, list[Node]()
    for node, module in (*modules.items(), (None, None)):
        if node and (module is None or module is not calls[position].module):
            between.append(node)
            continue
        gap = calls[position].start - calls[position - 1].end
        yield from ((inline, gap / len(between)) for inline in between)
        if node:
            yield node, calls[position].end - calls[position].start
        position, between = position + 1, []
