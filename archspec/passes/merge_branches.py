"""Merging summed branches into one conv, as in RepVGG.

    conv3×3(x) + conv1×1(x) + x    becomes    conv3×3(x), with the others in its centre tap

A branch is a conv of some value, a scaling of it, or the value itself. It merges into a conv of
the same value whose kernel has a tap wherever the branch has one, so merging never adds work.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from archspec.ir.graph import Node
from archspec.ops.capabilities import LinearMap
from archspec.ops.window import Window
from archspec.passes.rewriter import (
    Model,
    Rewriter,
    fingerprint,
    keeping_weights_shared,
    linear_map,
    sole_readers,
)
from archspec.passes.scaling import absorb, bias_of, cancels, composed, weight_of


class Merger(NamedTuple):
    """What a conv takes in: `branches`, and its own input `identities` times."""

    branches: list[Node]
    identities: int


def merge_branches(model: Model, scalings: Set[Node]) -> Model:
    """The model with parallel branches merged into convs, their *hosts*.

    `scalings` are the layers besides convs that may count as branches.
    """
    graph, reader_of = model.graph, sole_readers(model.graph)
    inner = {node for node, reader in reader_of.items() if node.op.is_sum and reader.op.is_sum}
    sums = {n: _terms(n, inner) for n in graph.layers if n.op.is_sum and n not in inner}
    summed = {term for terms in sums.values() for term in terms}
    scalings = {node for node in summed & scalings if not cancels(model, node)}
    mergers = dict(each for terms in sums.values() for each in _mergers(terms, reader_of, scalings))
    mergers = keeping_weights_shared(
        graph, mergers, lambda each: (fingerprint(each.branches), each.identities)
    )
    if not mergers:
        return model
    rewriter = Rewriter(model)
    for node in graph.layers:
        if merger := mergers.get(node):
            weight = partial(_weight, identities=merger.identities)
            absorb(rewriter, node, merger.branches, weight, _bias)
            for branch in merger.branches:
                rewriter.note("merged into a parallel conv", branch)
        elif any(term in mergers for term in sums.get(node, ())):
            _shorten(rewriter, node, sums[node], mergers)
        else:
            rewriter.keep(node)
    return rewriter.finish()


def _terms(total: Node, inner: Set[Node]) -> list[Node]:
    """Its operands, with those of the `inner` sums that only serve it."""
    terms, pending = [], [total]
    for node in pending:
        pending += [source for source in node.inputs if source in inner]
        terms += [source for source in node.inputs if source not in inner]
    return terms


def _mergers(
    terms: list[Node], reader_of: Mapping[Node, Node], scalings: Set[Node]
) -> Iterator[tuple[Node, Merger]]:
    """The hosts among the terms of one sum, each with what it absorbs. Large kernels come first."""
    counts = Counter(terms)
    by_source: dict[Node, list[Node]] = {}
    for term in terms:
        if term in reader_of and (_conv(term) or term in scalings):
            by_source.setdefault(term.inputs[0], []).append(term)
    for source, branches in by_source.items():
        branches.sort(key=lambda node: -prod(window.kernel for window in _windows(node)))
        while host := next(filter(_conv, branches), None):
            fits = {node: _place(node, host) is not None for node in branches if node is not host}
            identities = counts.pop(source, 0) if _place(None, host) is not None else 0
            absorbed = [node for node in fits if fits[node]]
            if absorbed or identities:
                yield host, Merger(absorbed, identities)
            branches = [node for node in fits if not fits[node]]


def _windows(node: Node) -> tuple[Window, ...]:
    return conv.windows if (conv := _conv(node)) else _pointwise(node)


def _conv(node: Node) -> LinearMap | None:
    product = linear_map(node)
    return product if product and product.kind == "conv" else None


def _pointwise(node: Node) -> tuple[Window, ...]:
    return tuple(Window(size, 1, 1, 1, 0, 0) for size in node.inputs[0].shape[1:])


def _place(branch: Node | None, host: Node) -> list[list[int]] | None:
    """Per axis, the host's taps that read what the branch's do, if at every input size they do.

    No branch stands for the identity.
    """
    windows = _windows(branch) if branch else _pointwise(host)
    if branch and not _are_alike(_conv(branch), _conv(host)):
        return None
    places = []
    for ours, theirs in zip(windows, _windows(host), strict=True):
        taps = range(-theirs.before, theirs.span - theirs.before, theirs.dilation)
        offsets = range(-ours.before, ours.span - ours.before, ours.dilation)
        if ours.stride != theirs.stride or not all(offset in taps for offset in offsets):
            return None
        places.append([taps.index(offset) for offset in offsets])
    return places


def _are_alike(branch: LinearMap | None, host: LinearMap | None) -> bool:
    """Whether two convs pad and group so alike that their kernels can be added."""
    if not (branch and host):
        return True
    if branch.padding_follows_size or host.padding_follows_size:
        return branch == host
    same_fill = branch.pad_mode == host.pad_mode or not branch.is_padded
    return same_fill and branch.groups == host.groups


def _shorten(
    rewriter: Rewriter, total: Node, terms: list[Node], mergers: Mapping[Node, Merger]
) -> None:
    """Sum the terms that are left."""
    left = Counter(terms)
    for host in terms:
        if merger := mergers.get(host):
            left.subtract(merger.branches)
            left[host.inputs[0]] -= merger.identities
    operands = [rewriter.values[term] for term in left.elements()]
    if len(operands) > 1:
        rewriter.keep(total, operands)
        rewriter.note("left with fewer terms to sum", total)
    else:
        rewriter.values[total] = operands[0]
        rewriter.note("removed, one conv now giving the whole sum", total)


def _weight(model: Model, host: Node, branches: list[Node], identities: int) -> np.ndarray:
    weight = weight_of(model, host)
    channels = np.arange(len(weight))
    diagonal = np.full(len(weight), float(identities))
    for branch in branches:
        if _conv(branch):
            taps: Any = ..., *np.ix_(*_place(branch, host) or ())
            weight[taps] += model.weights_of(branch)["weight"].read()
        else:
            diagonal += composed(model, [branch], len(weight))[0]
    if diagonal.any():
        weight[channels, channels % weight.shape[1], *_place(None, host) or ()] += diagonal
    return weight


def _bias(model: Model, host: Node, branches: list[Node]) -> np.ndarray:
    shifts = [
        bias_of(model, node) if _conv(node) else composed(model, [node], host.shape[0])[1]
        for node in (host, *branches)
    ]
    return np.asarray(sum(shifts), np.float32)
