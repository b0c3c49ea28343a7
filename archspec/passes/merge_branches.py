"""Merging a linear combination of branches into one conv, as in RepVGG and FastViT.

    conv3×3(x) + conv1×1(x) + x       becomes    conv3×3(x), with the others in its centre tap
    x + s · (conv3×3(x) − norm(x))    becomes    conv3×3(x)

A branch is a conv of some value, or the value itself. It merges into a conv of the same value, its
*host*, whose kernel has a tap wherever the branch has one, so merging never adds work.
"""

from collections.abc import Callable, Iterator, Set
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from archspec.ir.graph import Graph, Node
from archspec.ops.capabilities import LinearMap
from archspec.ops.merge import Add, Sub
from archspec.ops.window import Window
from archspec.passes.combination import Combination, signs_of
from archspec.passes.rewriter import (
    Model,
    Rewriter,
    fingerprint,
    keeping_weights_shared,
    linear_map,
)
from archspec.passes.scaling import absorb, bias_of, by_group, cancels, composed, weight_of


class Merger(NamedTuple):
    """What a host takes in of a combination: other `convs`, and perhaps its own input.

    One host of each combination also takes the shifts of its `scalings`.
    """

    combination: Combination
    convs: list[Node]
    takes_input: bool
    scalings: list[Node]

    def terms(self, host: Node) -> list[Node]:
        """The terms of the combination for which the host will stand."""
        return [host, *self.convs, *(host.inputs if self.takes_input else ())]


def merge_branches(model: Model, scalings: Set[Node]) -> Model:
    """The model with parallel branches merged into convs.

    `scalings` are the layers that may stand between a branch and its sum.
    """
    mergers = _keeping_weights_shared(model.graph, dict(_all_mergers(model, scalings)))
    if not mergers:
        return model
    by_sum: dict[Node, dict[Node, Merger]] = {}
    for host, merger in mergers.items():
        by_sum.setdefault(merger.combination.result, {})[host] = merger
    rewriter = Rewriter(model)
    for node in model.graph.layers:
        if node in mergers:
            _absorb_branches(rewriter, node, mergers[node])
        elif node in by_sum:
            _sum_the_rest(rewriter, node, by_sum[node])
        else:
            rewriter.keep(node)
    return rewriter.finish()


def _all_mergers(model: Model, scalings: Set[Node]) -> Iterator[tuple[Node, Merger]]:
    """Every host, with what it absorbs."""
    covered = set[Node]()
    for node in reversed(model.graph.layers):
        if signs_of(node) and node not in covered:
            combination, mergers = _widest_merge(
                model.graph, node, lambda x: x in scalings and not cancels(model, x)
            )
            covered.update(combination.steps)
            yield from mergers.items()


def _widest_merge(
    graph: Graph, result: Node, may_dissolve: Callable[[Node], bool]
) -> tuple[Combination, dict[Node, Merger]]:
    """The combination that ends in `result`, through only those scalings whose terms all merge."""
    staying = set[Node]()
    while True:
        combination = Combination(graph, result, lambda x: x not in staying and may_dissolve(x))
        mergers = _mergers(combination)
        merged = {term for host, merger in mergers.items() for term in merger.terms(host)}
        still_needed = combination.scalings_of(set(combination.terms) - merged)
        if not still_needed:
            return combination, mergers
        staying.update(still_needed)


def _mergers(combination: Combination) -> dict[Node, Merger]:
    """The hosts among the terms of one combination. Large, dense kernels come first."""
    by_source: dict[Node, list[Node]] = {}
    for term in combination.terms:
        if _is_conv(term) and combination.is_only_reader_of(term):
            by_source.setdefault(term.inputs[0], []).append(term)
    mergers: dict[Node, Merger] = {}
    claimed = set[Node]()
    for source, convs in by_source.items():
        convs.sort(key=lambda node: -prod(node.tensors[0].shape))
        while convs := [node for node in convs if node not in claimed]:
            host, *convs = convs
            absorbed = [node for node in convs if _fits(node, host)]
            is_term = source in combination.terms and source not in claimed
            takes_input = is_term and _taps(_pointwise(host), host) is not None
            if absorbed or takes_input:
                scalings = [] if mergers else combination.scalings
                mergers[host] = Merger(combination, absorbed, takes_input, scalings)
                claimed.update(mergers[host].terms(host))
    return mergers


def _keeping_weights_shared(graph: Graph, mergers: dict[Node, Merger]) -> dict[Node, Merger]:
    """The mergers that part no shared weights. Those of one combination stand or fall together."""

    def recipe(merger: Merger) -> object:
        absorbed = fingerprint([*merger.convs, *merger.scalings])
        return absorbed, merger.takes_input, merger.combination.formula()

    while parting := mergers.keys() - keeping_weights_shared(graph, mergers, recipe).keys():
        dropped = {mergers[host].combination for host in parting}
        mergers = {host: each for host, each in mergers.items() if each.combination not in dropped}
    return mergers


def _is_conv(node: Node) -> bool:
    product = linear_map(node)
    return bool(product and product.kind == "conv")


def _conv(node: Node) -> LinearMap:
    product = linear_map(node)
    assert product
    return product


def _pointwise(host: Node) -> tuple[Window, ...]:
    """The windows of the identity on a conv's input."""
    return tuple(Window(size, 1, 1, 1, 0, 0) for size in host.inputs[0].shape[1:])


def _fits(branch: Node, host: Node) -> bool:
    """Whether at every input size the host reads all that another conv does."""
    ours, theirs = _conv(branch), _conv(host)
    if ours.groups % theirs.groups or _taps(ours.windows, host) is None:
        return False
    if ours.padding_follows_size or theirs.padding_follows_size:
        return ours._replace(groups=theirs.groups) == theirs
    return ours.pad_mode == theirs.pad_mode or not ours.is_padded


def _taps(windows: tuple[Window, ...], host: Node) -> list[list[int]] | None:
    """For each axis, the host's taps that read what these windows do, if it has them all."""
    places = []
    for ours, theirs in zip(windows, _conv(host).windows, strict=True):
        taps = range(-theirs.before, theirs.span - theirs.before, theirs.dilation)
        offsets = range(-ours.before, ours.span - ours.before, ours.dilation)
        if ours.stride != theirs.stride or not all(offset in taps for offset in offsets):
            return None
        places.append([taps.index(offset) for offset in offsets])
    return places


def _absorb_branches(rewriter: Rewriter, host: Node, merger: Merger) -> None:
    absorbed = [*merger.convs, *merger.scalings]
    absorb(rewriter, host, absorbed, partial(_weight, merger), partial(_bias, merger))
    for layer in absorbed:
        rewriter.note("merged into a parallel conv", layer)


def _sum_the_rest(rewriter: Rewriter, result: Node, mergers: dict[Node, Merger]) -> None:
    """Give the combination's result from its hosts and the terms that they didn't absorb."""
    combination = next(iter(mergers.values())).combination
    counts = combination.counts()
    for host, merger in mergers.items():
        counts |= dict.fromkeys(merger.terms(host), 0) | {host: 1}
    added = [rewriter.values[term] for term, count in counts.items() for _ in range(count)]
    subtracted = [rewriter.values[term] for term, count in counts.items() for _ in range(-count)]

    def total(values: list[Node]) -> Node:
        if len(values) == 1:
            return values[0]
        return rewriter.insert(Add(), values, f"{result.name}_add", result.scope)

    if subtracted:
        rewriter.replace(result, Sub(), [total(added), total(subtracted)])
    elif len(added) > 1:
        rewriter.replace(result, Add(), added)
    else:
        rewriter.values[result] = added[0]
        rewriter.note("removed, one conv now giving the whole sum", result)
        return
    rewriter.note("left with fewer terms to sum", result)


def _weight(merger: Merger, model: Model, host: Node, _: list[Node]) -> np.ndarray:
    factors = merger.combination.factors(model)
    weight = np.zeros(model.weights_of(host)["weight"].shape, np.float32)
    for conv in (host, *merger.convs):
        kernel = weight_of(model, conv)
        by_group(conv, kernel)[...] *= factors[conv].reshape(_conv(conv).groups, -1, 1, 1)
        _add_kernel(weight, host, kernel, _conv(conv).groups, _conv(conv).windows)
    if merger.takes_input:
        diagonal = factors[host.inputs[0]].reshape(-1, *[1] * (weight.ndim - 1))
        _add_kernel(weight, host, diagonal, len(diagonal), _pointwise(host))
    return weight


def _add_kernel(
    weight: np.ndarray, host: Node, kernel: np.ndarray, groups: int, windows: tuple[Window, ...]
) -> None:
    """Add a branch's kernel to the host's `weight`, at the inputs and taps that it reads."""
    outputs, inputs = len(kernel) // groups, kernel.shape[1]
    taps: Any = ..., *np.ix_(*_taps(windows, host) or ())
    for group in range(groups):
        rows = slice(group * outputs, (group + 1) * outputs)
        first = group * inputs % weight.shape[1]
        weight[rows, first : first + inputs][taps] += kernel[rows]


def _bias(merger: Merger, model: Model, host: Node, _: list[Node]) -> np.ndarray:
    factors = merger.combination.factors(model)
    shifts = [factors[conv] * bias_of(model, conv) for conv in (host, *merger.convs)]
    shifts += [factors[x] * composed(model, [x], host.shape[0])[1] for x in merger.scalings]
    return np.asarray(sum(shifts), np.float32)
