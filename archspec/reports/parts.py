"""A network as nested parts: boxes, groups of them, and folds of parts that are alike.

    conv bn relu  unit unit unit  pool        [conv bn relu]  [unit ×3]  [pool]

A fold takes only a chain: each copy reads the one before it, and nothing else does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from archspec.diagnostics.source import Span
from archspec.ir.graph import Node, Scope, Tree, scope_tree
from archspec.ir.structure.groups import layer_groups
from archspec.ir.structure.likeness import Signature, signature, steps_of
from archspec.reports.labels import scope_label
from archspec.reports.subject import Subject

_LONGEST_LIST = 100


@dataclass(eq=False)
class Part:
    """Consecutive layers. One without `parts` is a box: a layer with its norm and activation.

    A fold is a chain of `copies` that are alike. `spans` are where it is written, innermost last.
    """

    name: str
    path: str
    kind: str
    nodes: Sequence[Node]
    spans: Sequence[Span] = ()
    parts: Sequence["Part"] = ()
    copies: Sequence["Part"] = ()

    @property
    def prototype(self) -> "Part":
        """The part itself, or the first copy in a fold."""
        return self.copies[0].prototype if self.copies else self

    @property
    def label(self) -> str:
        """Its name, or where that is a bare number, its path from the last real name on."""
        names = self.path.split(".")
        start = max((n for n, name in enumerate(names) if not name[0].isdigit()), default=0)
        return ".".join(names[start:]) if self.name[0].isdigit() else self.name

    @property
    def is_repeat(self) -> bool:
        return bool(self.parts) and all(part.name[0].isdigit() for part in self.parts)

    def holds(self, node: Node | None) -> bool:
        return node is not None and self.nodes[0].index <= node.index <= self.nodes[-1].index

    def reads(self) -> list[Node]:
        """The values that enter it, in the order of their first use."""
        start = self.nodes[0].index
        sources = (source for node in self.nodes for source in operands(node))
        return list(dict.fromkeys(source for source in sources if source.index < start))


def operands(node: Node) -> Sequence[Node]:
    """The values that a layer computes with. One that gives it only a size gets no arrow."""
    return node.inputs[: len(node.inputs) - node.op.measured_inputs]


def outline(subject: Subject) -> list[Part]:
    """The parts of the top level, without the inputs."""
    graph = subject.graph
    return _Outliner(subject).parts(scope_tree(graph.root, graph.layers))


class _Outliner:
    def __init__(self, subject: Subject) -> None:
        self._graph = subject.graph
        self._faulty = subject.faulty

    def parts(self, tree: Tree) -> list[Part]:
        parts: list[Part] = []
        for child in layer_groups(tree, self._graph, lambda _, node: node is not self._faulty):
            if isinstance(child, Tree):
                parts.append(self._group(child))
            else:
                head = child[0]
                parts.append(Part(head.name, head.path, head.op.keyword, child, _at(head)))
        return _shortened([_fold(run) if run[1:] else run[0] for run in self._runs(parts)])

    def _group(self, tree: Tree) -> Part:
        scope, parts = tree.scope, self.parts(tree)
        if len(parts) == 1:  # A frame around a single part would say nothing more.
            spans = [*_at(scope), *parts[0].spans]
            return replace(parts[0], name=scope.name, path=scope.path, spans=spans)
        return Part(scope.name, scope.path, scope_label(tree), _nodes_of(parts), _at(scope), parts)

    def _runs(self, parts: Sequence[Part]) -> Iterator[list[Part]]:
        run: list[Part] = []
        for part in parts:
            if run and not self._continues(run[-1], part):
                yield run
                run = []
            run.append(part)
        if run:
            yield run

    def _continues(self, before: Part, part: Part) -> bool:
        """Whether `part` does to the result of `before` just what that did to its own input."""
        if (before.kind, len(before.nodes)) != (part.kind, len(part.nodes)):
            return False
        if part.holds(self._faulty) or _signature(before) != _signature(part):
            return False
        pairs = zip(before.reads(), part.reads(), strict=False)
        new = [ours for theirs, ours in pairs if ours is not theirs]
        end = part.nodes[-1].index
        is_tapped = any(self._graph.last_reads.get(node, 0) > end for node in before.nodes)
        return new == [before.nodes[-1]] and not is_tapped


def _signature(part: Part) -> Signature:
    def work(node: Node) -> object:
        # The chance of dropping a path usually grows from block to block, so pictures leave it out.
        op = node.op.keyword if node.op.needs_sum else node.op
        return op, node.input_types, node.frozen, node.owner is None

    return signature(steps_of(part.nodes, work))


def _fold(copies: Sequence[Part]) -> Part:
    first = copies[0]
    return replace(_stretch(copies, first.kind), spans=first.spans[:1], copies=copies)


def _shortened(parts: Sequence[Part]) -> list[Part]:
    """A list too long to take in, in groups of ten, of a hundred, and so on."""
    if len(parts) <= _LONGEST_LIST:
        return list(parts)
    size = 10 ** (len(str(len(parts) // 2)) - 1)
    groups = (parts[start : start + size] for start in range(0, len(parts), size))
    return [
        _stretch(group, f"{sum(len(part.nodes) for part in group):,} layers") for group in groups
    ]


def _stretch(parts: Sequence[Part], kind: str) -> Part:
    first, last = parts[0], parts[-1]
    name, path = f"{first.name}–{last.name}", f"{first.path}–{last.name}"
    return Part(name, path, kind, _nodes_of(parts), (), _shortened(parts))


def _nodes_of(parts: Sequence[Part]) -> list[Node]:
    return [node for part in parts for node in part.nodes]


def _at(written: Node | Scope) -> list[Span]:
    return [written.span] if written.span else []
