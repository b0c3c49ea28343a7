"""Whether blocks are alike: they do the same steps, wired in the same way.

A block is a list of steps, and each caller says what counts as a step's kind. Numbering the
values leaves a signature that doesn't depend on where the block stands:

    b = conv(a); c = add(b, a)          1 = conv(0); 2 = add(1, 0)
    q = conv(p); r = add(q, p)          1 = conv(0); 2 = add(1, 0)
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from archspec.ir.graph import Node


class Operation(NamedTuple):
    """A layer or a call: what it does, the values that it reads, and those that it gives."""

    kind: object
    reads: Sequence[Hashable]
    gives: Sequence[Hashable]


class Signature(NamedTuple):
    """A block with numbers for its values. It is hashable if the kinds of its steps are."""

    inputs: int
    steps: tuple[Operation, ...]
    outputs: tuple[Hashable, ...]


def steps_of(nodes: Iterable[Node], kind_of: Callable[[Node], object]) -> list[Operation]:
    return [Operation(kind_of(node), node.inputs, (node,)) for node in nodes]


def entering(nodes: Sequence[Node]) -> list[Node]:
    """The values that consecutive nodes read from before them, in the order of first use."""
    start = nodes[0].index
    return list(dict.fromkeys(x for node in nodes for x in node.inputs if x.index < start))


def signature(
    steps: Iterable[Operation], inputs: Sequence[Hashable] = (), outputs: Sequence[Hashable] = ()
) -> Signature:
    """A key that is equal for alike blocks. Values are numbered as they appear, `inputs` first."""
    numbers: dict[Hashable, int] = {}

    def numbered(values: Sequence[Hashable]) -> tuple[int, ...]:
        return tuple([numbers.setdefault(value, len(numbers)) for value in values])

    numbered(inputs)
    body = [Operation(kind, numbered(reads), numbered(gives)) for kind, reads, gives in steps]
    return Signature(len(inputs), tuple(body), numbered(outputs))


def correspondence(model: Sequence[Operation], copy: Sequence[Operation]) -> dict[Any, Any] | None:
    """The copy's value for each of the model's, if calling the model again would give the copy.

    Unlike equal signatures, this lets the copy take one value where the model takes two.
    """
    if len(model) != len(copy):
        return None
    values: dict[Hashable, Hashable] = {}
    for ours, theirs in zip(model, copy, strict=True):
        if ours.kind != theirs.kind or len(ours.reads) != len(theirs.reads):
            return None
        pairs = zip((*ours.reads, *ours.gives), (*theirs.reads, *theirs.gives), strict=True)
        for our, their in pairs:
            if values.setdefault(our, their) != their:
                return None
    return values


def switched_off(block: Signature, is_off: Callable[[Any], bool]) -> Signature | None:
    """The block without the steps of some kinds, each of which passes its first input on.

    None if one of them couldn't, as it has no input or several results.
    """
    replacements: dict[Hashable, Hashable] = {}

    def replaced(values: Sequence[Hashable]) -> list[Hashable]:
        return [replacements.get(value, value) for value in values]

    kept = []
    for kind, reads, gives in block.steps:
        if not is_off(kind):
            kept.append(Operation(kind, replaced(reads), gives))
        elif reads and len(gives) == 1:
            replacements[gives[0]] = replaced(reads)[0]
        else:
            return None
    return signature(kept, range(block.inputs), replaced(block.outputs))
