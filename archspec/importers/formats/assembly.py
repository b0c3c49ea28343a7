"""A graph and its weights, put together one layer of a file at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from pydantic import ValidationError

from archspec.importers.formats.records import FormatError
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Graph, Node, Output, Scope
from archspec.ops.base import Op
from archspec.ops.shapes import Fault, Shape
from archspec.ops.size_dependent import size_dependent
from archspec.support.names import UniqueNames
from archspec.weights.tensors import Tensor


class Assembly:
    """The nodes made so far, with their tensors by key.

    `notes` say where the spec differs from its source.
    """

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.notes: list[str] = []
        self._builder = GraphBuilder()
        self._scope = self._builder.root
        self._paths = UniqueNames()
        self._name = ""

    @contextmanager
    def layer(self, title: str, line: int, name: str = "") -> Iterator[None]:
        """One layer of the file. Errors inside get `title`, and its first weights `name`."""
        self._name = name
        try:
            yield
        except (FormatError, Fault) as refusal:
            raise FormatError(f"{title} can't be imported: {refusal}", line) from None
        except ValidationError as error:
            fault = error.errors()[0]
            reason = f"its `{fault['loc'][0]}` can't be {fault['input']}"
            raise FormatError(f"{title} can't be imported: {reason}", line) from None

    @contextmanager
    def block(self, name: str, label: str, **inputs: Node) -> Iterator[None]:
        """The nodes added inside form one call of a block, which may name its inputs."""
        outer = self._scope
        self._scope = Scope(self._unique(name), outer, "block", label)
        self._scope.ports = {node.path: port for port, node in inputs.items()}
        try:
            yield
        finally:
            self._scope = outer

    def input(self, name: str, shape: Shape) -> Node:
        return self._builder.input(self._unique(name), shape)

    def add(self, op: Op, *inputs: Node, owner: Node | None = None, frozen: bool = False) -> Node:
        name = f"{op.keyword}_{len(self._paths)}"  # The YAML writer drops such names.
        if self._name and op.takes_norm_and_act:
            name, self._name = identifier(self._name, op.keyword), ""
        name = self._unique(name)
        return self._builder.add(op, inputs, name, self._scope, owner=owner, frozen=frozen)

    def add_sized(self, kind: type[Op], x: Node, **fields: object) -> Node:
        """A layer whose fields hold size expressions."""
        op, inputs = size_dependent(kind, fields, [x], lambda node: node.type)
        return self.add(op, *inputs)

    def chain(self, x: Node, *ops: Op) -> Node:
        for op in ops:
            x = self.add(op, x)
        return x

    def fill(self, node: Node, name: str, values: np.ndarray) -> None:
        """Give a node's weight its values, in the order in which PyTorch stores them."""
        key = f"{node.path}.{name}"
        self.tensors[key] = Tensor.of(values.reshape(node.weights[key].shape))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def finish(self, name: str, outputs: Sequence[Output]) -> Graph:
        return self._builder.finish(name, outputs)

    def _unique(self, name: str) -> str:
        """`name` as an identifier that is not yet taken in the present scope."""
        path = self._paths.unique(self._scope.path_of(identifier(name)), separator="_")
        return path.removeprefix(self._scope.path_of(""))


def identifier(text: str, stem: str = "layer") -> str:
    """A name that a spec can use; one such as `3x3` gets the stem in front."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    return name if name[:1].isalpha() else stem + name


def shape_of(node: Node, weight: str) -> Shape:
    return node.weights[f"{(node.owner or node).path}.{weight}"].shape
