"""Trying a draft at other input sizes."""

from collections.abc import Sequence

from archspec.analysis.sizes import Shapes, Sizer, fitting
from archspec.diagnostics.record import errors_of
from archspec.frontend.draft import Draft
from archspec.frontend.emitter import Placeholder
from archspec.graph import Graph, Node
from archspec.ops.shapes import axis_names


def has_only_size_faults(draft: Draft) -> bool:
    emitter = draft.emitter
    sized = [emitter.faults[node] for node in emitter.size_faults if node in emitter.faults]
    return all(error in sized for error in errors_of(draft.diagnostics))


def sizer(draft: Draft) -> Sizer:
    """Tells at which input shapes the draft has no fault of size.

    As a rule only the shape rules run again. A spec whose structure reads the size, as by `$in`
    after `flatten`, has to be expanded anew each time.
    """
    known = []
    unknown = set[Node]()
    for node in draft.nodes:
        broken = node in draft.emitter.faults and node not in draft.emitter.size_faults
        if broken or isinstance(node.op, Placeholder) or not unknown.isdisjoint(node.inputs):
            unknown.add(node)
        else:
            known.append(node)
    graph = Graph("", known, [])
    if not any(
        graph.free_axes[node][0]
        for node in draft.emitter.channels_read - unknown
        if node in graph.free_axes
    ):
        return lambda candidates: fitting(known, candidates)

    def expand_again(candidates: Sequence[Shapes]) -> list[bool]:
        verdicts = []
        for shapes in candidates:
            named = zip(graph.inputs, shapes, strict=True)
            input = {x.name: dict(zip(axis_names(s), s, strict=True)) for x, s in named}
            again = Draft(draft.source, draft.options._replace(input=input))
            others = len(errors_of(draft.diagnostics)) - len(draft.emitter.size_faults)
            verdicts.append(
                not again.emitter.size_faults
                and len(errors_of(again.diagnostics)) <= max(others, 0)
            )
        return verdicts

    return expand_again
