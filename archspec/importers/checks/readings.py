"""Readings: a source at the inputs on which it is checked, which needn't be the spec's.

Most sources are read at their own input. Two kinds are better read at another:

    a waveform of 16000 values      as 1×16000, whose length is free, as a vector's isn't
    a large network on 3×546×546    on 3×126×126, where the checks take a fraction of the work
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from math import gcd
from typing import NamedTuple

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.checks.boundaries import free_axes, length, resized
from archspec.importers.checks.protocol import Original
from archspec.importers.core.guards import InputSize
from archspec.importers.graphs import at_size, with_vector_inputs
from archspec.importers.results import Imported, Types
from archspec.ir.graph import Graph, Node
from archspec.ops.base import acts_as
from archspec.ops.resize import RequireSize
from archspec.ops.size_dependent import SizeDependent
from archspec.verify.inputs import random_inputs

HEAVY_MACS = 5 * 10**10
"""A source that takes more for one sample is checked on a smaller input."""
_SHRINKING = 16
"""By how much that input's values are fewer."""
_SHORTEST = 16
_MOST_SIZES = 6


class Reading(NamedTuple):
    """A `source` at some inputs, and its translation there.

    `restored` gives a checked translation the spec's own inputs, and raises if it doesn't hold
    at those. A reading `is_smaller` if it was chosen to save work.
    """

    source: Original
    imported: Imported
    restored: Callable[[Imported], Imported] = lambda checked: checked
    is_smaller: bool = False


def other_readings(source: Original, imported: Imported) -> Iterator[Reading]:
    """The readings to try before the one at the source's own inputs, whose result is `imported`."""
    if imported.is_declared:
        return
    restored = partial(_if_unlimited, source.types)
    signals = None
    if names := _signals(source.types, imported.graph):
        types = {
            k: x._replace(shape=(1, *x.shape)) if k in names else x for k, x in source.types.items()
        }
        restored = partial(_with_vectors, types, [k in names for k in types])
        try:
            source = source.at(types)
            imported = source.capture()
        except ArchspecError:
            return
        signals = Reading(source, imported, restored)
    if imported.graph.macs > HEAVY_MACS and (smaller := _smaller(source, imported)):
        yield Reading(*smaller, restored, is_smaller=True)
    if signals:
        yield signals


def _signals(types: Types, graph: Graph) -> list[str]:
    """The vectors of floats among the inputs that reach weights only as one channel."""
    names = []
    for name, x in zip(types, graph.inputs, strict=True):
        if x.type.dtype == "float" and len(x.shape) == 1:
            shapes = [value.shape for value in _before_weights(graph, x)]
            if shapes and all(len(each) == 2 and each[0] == 1 < each[1] for each in shapes):
                names.append(name)
    return names


def _before_weights(graph: Graph, x: Node) -> Iterator[Node]:
    """The values in which an input comes to its first layers with weights."""
    reached = {x}
    for node in graph.layers:
        if node.tensors:
            yield from reached.intersection(node.inputs)
        elif not reached.isdisjoint(node.inputs):
            reached.add(node)


def _if_unlimited(types: Types, checked: Imported) -> Imported:
    """The translation on these inputs, unless the checks held it to certain sizes."""
    own = at_size(checked, types)
    if own is None or any(acts_as(node.op, RequireSize) for node in checked.graph.layers):
        raise ArchspecError("the translation holds only near the size at which it was read")
    return own


def _with_vectors(types: Types, are_signals: list[bool], checked: Imported) -> Imported:
    """The same, with vectors for its signals."""
    own = _if_unlimited(types, checked)
    if any(acts_as(node.op, SizeDependent) for node in own.graph.layers):
        raise ArchspecError("a spec's formulas can't follow the length of a vector")
    return own._replace(graph=with_vector_inputs(own.graph, are_signals))


def _smaller(source: Original, imported: Imported) -> tuple[Original, Imported] | None:
    """The source at the first of some smaller sizes that it takes, and its translation there."""
    for size in _smaller_sizes(InputSize(2, tuple(source.types.values())))[:_MOST_SIZES]:
        types = size.named(source.types)
        if there := at_size(imported, types):
            with suppress(ArchspecError):
                other = source.at(types)
                other.run(random_inputs(there.graph, size.batch))
                return other, other.capture()
    return None


def _smaller_sizes(own: InputSize) -> list[InputSize]:
    """Sizes in whole steps that divide the own one, as a patch or a stride does; coarsest first."""
    lengths = {axis: length(own, axis) for axis in free_axes(own.types)}
    if not lengths:
        return []
    rank = max(sum(axis[0] == number for axis in lengths) for number in range(len(own.types)))
    wanted = {x: max(n / _SHRINKING ** (1 / rank), _SHORTEST) for x, n in lengths.items()}
    common, sizes = gcd(*lengths.values()), []
    for step in range(int(min(wanted.values())), 0, -1):
        if common % step == 0:
            size = resized(own, {x: int(n / step) * step for x, n in wanted.items()})
            if all(length(size, axis) < lengths[axis] for axis in lengths):
                sizes.append(size)
    return [*dict.fromkeys(sizes)]
