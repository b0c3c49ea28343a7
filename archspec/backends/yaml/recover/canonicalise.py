"""Canonicalisation: rewrites that keep a graph's values and weights, and make it shorter to write.

    before                                  after
    linear(flatten(x))                      linear(x)
    concat(a, b), concat(a, b, c)           d = concat(a, b), concat(d, c)
    norm(block(x)), ending in a conv        block(x), with the norm inside
    add(add(f(x), g(x)), h(x))              add(f(x), g(x), h(x))

Sizes that can't change become numbers, too. The last three are for imported graphs only.
"""

from collections.abc import Sequence

from archspec.backends.yaml.instances import is_identity_layer
from archspec.backends.yaml.names import Naming, usable_name
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Graph, Node, Scope
from archspec.ir.structure.groups import followers
from archspec.ops.base import Op, acts_as
from archspec.ops.layout import Flatten
from archspec.ops.merge import Concat
from archspec.ops.size_dependent import SizeDependent, mapped, size_dependent
from archspec.ops.stochastic import Dropout
from archspec.ops.symbolic import Operand, SizeExpr
from archspec.support.names import UniqueNames

_NewOperands = dict[Node, tuple[Node, ...]]


def canonicalise(graph: Graph, naming: Naming) -> tuple[Graph, dict[str, str]]:
    """The graph after these rewrites, and the new `state_dict` key for each old one."""
    is_imported = naming is not Naming.EXACT
    results = {output.node for output in graph.outputs}
    dropped = _implied_flattens(graph, results)
    new_operands: _NewOperands = {}
    hoisted: dict[Node, tuple[Node, Scope]] = {}
    if is_imported:
        dropped.update(filter(is_identity_layer, graph.layers))
        concats = _chain_concats(graph)
        new_operands = concats | _flatten_sums(graph, results)
        hoisted = _hoist_concats(concats, graph)
    new_places = _move_norms_into_blocks(graph) if naming is Naming.FREE else {}

    builder = GraphBuilder(graph.root)
    port_names = UniqueNames()
    copies: dict[Node, Node] = {}
    for position, node in enumerate(graph.inputs):
        name = node.name
        if position > 0 or name != "input":
            name = port_names.unique(usable_name(name), start=1)
        copies[node] = builder.input(name, node.type, node.span)

    def copy(node: Node, scope: Scope, name: str) -> None:
        op, sources = _fold_fixed_sizes(node, graph)
        inputs = [copies[source] for source in new_operands.get(node, sources)]
        owner = node.owner and copies[node.owner]
        copies[node] = builder.add(
            op, inputs, name, scope, span=node.span, owner=owner, frozen=node.frozen
        )

    for node in graph.layers:
        if node in dropped:
            copies[node] = copies[node.inputs[0]]
        elif node not in copies:  # A hoisted concat has been copied already.
            scope, name = new_places.get(node, (node.scope, node.name))
            copy(node, scope, name)
        if node in hoisted:
            concat, scope = hoisted[node]
            copy(concat, scope, Concat.keyword)

    outputs = []
    for output in graph.outputs:
        name = output.name
        if is_imported:
            name = port_names.unique(usable_name(name), start=1)
        outputs.append(output._replace(name=name, node=copies[output.node]))
    keys: dict[str, str] = {}
    for node in graph.layers:
        if node.tensors:
            keys.update(zip(node.weights, copies[node].weights, strict=True))
    return builder.finish(graph.name, outputs, graph.description), keys


def _fold_fixed_sizes(node: Node, graph: Graph) -> tuple[Op, Sequence[Node]]:
    """A node's operator and inputs after constant folding of the sizes that can't change."""
    op = node.op
    if not acts_as(op, SizeDependent):
        return op, node.inputs

    def size(operand: int, axis: int) -> Operand:
        value = node.inputs[operand]
        return SizeExpr.of(value, axis) if graph.free_axes[value][axis] else value.shape[axis]

    def apply(operation: str, *operands: Operand) -> Operand:
        result = SizeExpr(operation, operands)
        return result if any(result.leaves()) else result.evaluate(lambda *_: 0)

    fields = {name: getattr(op.op, name) for name in op.op.model_fields_set}
    fields |= mapped(op.following, lambda expression: expression.fold(size, apply))
    return size_dependent(type(op.op), fields, node.inputs[: op.operands], lambda x: x.type)


def _move_norms_into_blocks(graph: Graph) -> dict[Node, tuple[Scope, str]]:
    """A scope and a name inside a block for the norm and activation that follow its last layer."""

    def is_just_outside(first: Node, follower: Node) -> bool:
        is_in_outer_scope = follower.scope in first.scope.lineage()[:-1]
        is_adjacent = follower.index == follower.inputs[0].index + 1
        return is_in_outer_scope and is_adjacent and not follower.owner

    places: dict[Node, tuple[Scope, str]] = {}
    for node in graph.layers:
        if not node.op.takes_norm_and_act or node.owner or node.scope.recompute:
            continue
        following = followers(node, graph, is_just_outside)
        if following and following[0].op.family == "norm":
            for follower in following:
                places[follower] = node.scope, f"{node.name} {follower.op.family}"
    return places


def _implied_flattens(graph: Graph, results: set[Node]) -> set[Node]:
    """The `flatten`s whose readers all flatten for themselves, perhaps after a dropout."""
    if any(map(_involves_tokens, graph.nodes)):
        return set()  # There a `linear` acts at each position, or must say that it doesn't.
    flattened_later: set[Node] = set()
    for node in reversed(graph.layers):
        ignores_shape = (
            is_identity_layer(node) or acts_as(node.op, Flatten) or acts_as(node.op, Dropout)
        )
        if ignores_shape and node not in results:
            readers = graph.readers[node]
            if all(reader.op.flattens or reader in flattened_later for reader in readers):
                flattened_later.add(node)
    return {node for node in flattened_later if acts_as(node.op, Flatten)}


def _involves_tokens(node: Node) -> bool:
    acts_by_position = node.op.family == "linear" and len(node.shape) > 1
    return node.op.mixes_tokens or acts_by_position or node.type.layout == "channels_last"


def _chain_concats(graph: Graph) -> _NewOperands:
    """New operands for concats that each join one more value than the last, as in DenseNet."""
    by_operands: dict[tuple[object, ...], Node] = {}
    chained: _NewOperands = {}
    for node in graph.layers:
        if acts_as(node.op, Concat):
            previous = by_operands.get((node.op.axis, *node.inputs[:-1]))
            if previous:
                chained.setdefault(previous, previous.inputs)
                chained[node] = previous, node.inputs[-1]
            by_operands[node.op.axis, *node.inputs] = node
    return chained


def _hoist_concats(concats: _NewOperands, graph: Graph) -> dict[Node, tuple[Node, Scope]]:
    """Move each chained concat up, to the end of the scope that made its last operand.

    Maps that operand to the concat and the scope. A dense layer then has one input and one output.
    """
    hoisted: dict[Node, tuple[Node, Scope]] = {}
    new_index: dict[Node, int] = {}
    for concat in sorted(concats, key=lambda node: node.index):
        *earlier, last = concats[concat]
        others_ready = max(new_index.get(source, source.index) for source in earlier)
        if last in concats or last in hoisted or last.is_input or others_ready >= last.index:
            continue
        still_open = graph.nodes[last.index + 1].scope.lineage()
        ending_here = [scope for scope in last.scope.lineage() if scope not in still_open]
        if ending_here:
            hoisted[last] = concat, ending_here[0]
            new_index[concat] = last.index
    return hoisted


def _flatten_sums(graph: Graph, results: set[Node]) -> _NewOperands:
    """New operands that make `(a + b) + c` one `add`, if all three branch from one value."""

    def fork_of(node: Node) -> Node:
        while len(node.inputs) == len(graph.readers[node]) == 1:
            node = node.inputs[0]
        return node

    sums: _NewOperands = {}
    forks: dict[Node, Node] = {}  # For each sum of branches, the value that they start from.
    for node in graph.layers:
        if not node.op.is_sum or len(node.inputs) != 2:
            continue
        first, second = node.inputs
        if second in forks and first not in forks:
            first, second = second, first
        has_one_use = len(graph.readers[first]) == 1 and first not in results
        if has_one_use and forks.get(first) is fork_of(second):
            sums[node] = (*sums.get(first, first.inputs), second)
            forks[node] = forks[first]
        elif fork_of(first) is fork_of(second):
            forks[node] = fork_of(first)
    return sums
