"""The working input sizes, in words."""

from collections.abc import Sequence

from archspec.analysis.sizes import Sizes
from archspec.ir.graph import Graph, Node
from archspec.ops.fields import either
from archspec.ops.shapes import Shape, axis_names

_LISTED = 16


def describe(sizes: Sizes, shape: Shape, nodes: Sequence[Node]) -> str:
    """The rule for each axis of the input whose `shape` was varied."""
    span = sizes.searched
    alike: dict[tuple[int, ...], dict[str, int]] = {}
    for axis, size, fitting in zip(axis_names(shape)[1:], shape[1:], sizes.by_axis, strict=True):
        alike.setdefault(tuple(fitting), {})[axis] = size
    lines = []
    for working, axes in alike.items():
        parts = [f"{either(list(axes), 'and')}: {rule(working, span)}"]
        for size in dict.fromkeys(axes.values()):
            near = [*[n for n in working if n < size][-1:], *[n for n in working if n > size][:1]]
            if size not in working and size in span and near:
                parts.append(f"nearest to {size}: {either([str(n) for n in near], 'and')}")
        lines.append("; ".join(parts))
    if not set(sizes.equal) <= set(sizes.by_axis[0]):
        lines.append(f"with all axes equal: {rule(sizes.equal, span)}")
    free = Graph("", nodes, []).free_axes
    if tied := next(
        (n for n in nodes if n.op.flattens and n.tensors and any(free[n.inputs[0]])), None
    ):
        lines.append(
            f"`{tied.path}` ties the weights to one size: those made for {nodes[0].type} fit only "
            f"where it receives {tied.inputs[0].type}"
        )
    return "\n".join(lines)


def rule(sizes: Sequence[int], span: range) -> str:
    """As in "multiples of 32, from 64"."""
    if not sizes:
        return f"no size from {span[0]} to {span[-1]} works"
    period = _period(sizes)
    if period is None:
        runs = _runs(sizes)
        more = [f"{len(runs) - _LISTED} more"] if len(runs) > _LISTED else []
        return either([*runs[:_LISTED], *more], "and")
    offsets = sorted({size % period for size in sizes})
    ends = f"from {sizes[0]}" + ("" if sizes[-1] + period > span[-1] else f" to {sizes[-1]}")
    if period == 1:
        return f"any size, {ends}"
    plus = "" if offsets == [0] else f" plus {either(_runs(offsets))}"
    return f"multiples of {period}{plus}, {ends}"


def _period(sizes: Sequence[int]) -> int | None:
    """The shortest step by which the sizes repeat, if they do so at least twice."""
    members, low, high = set(sizes), sizes[0], sizes[-1]
    for period in (size - low for size in sizes[1 : (len(sizes) + 1) // 2]):
        steps = (size + way * period for size in sizes for way in (1, -1))
        if all(size in members for size in steps if low <= size <= high):
            return period
    return None


def _runs(numbers: Sequence[int]) -> list[str]:
    members = set(numbers)
    starts = [n for n in numbers if n - 1 not in members]
    ends = [n for n in numbers if n + 1 not in members]
    return [str(a) if a == b else f"{a} to {b}" for a, b in zip(starts, ends, strict=True)]
