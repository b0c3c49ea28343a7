"""Small changes to a graph that keep its values and its weights, and make it shorter to write.

    linear(flatten(x))                      linear(x)
    concat(a, b), concat(a, b, c)           d = concat(a, b), concat(d, c)
    norm(block(x)), ending in a conv        block(x), with the norm inside
    add(add(f(x), g(x)), h(x))              add(f(x), g(x), h(x))

Sizes that can't change become numbers, too. The last three are for imported graphs only.
"""

from collections.abc import Sequence

from archspec.backends.yaml.instances import Naming, is_identity_layer, usable_name
from archspec.frontend.parse.names import Namespace
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Graph, Node, Output, Scope
from archspec.ir.structure.groups import followers
from archspec.ops.base import Op, acts_as
from archspec.ops.layout import Flatten
from archspec.ops.merge import Concat
from archspec.ops.size_dependent import SizeDependent, mapped, size_dependent
from archspec.ops.stochastic import Dropout
from archspec.ops.symbolic import Operand, SizeExpr


def tidied(graph: Graph, naming: Naming) -> tuple[Graph, dict[str, str]]:
    """The graph after these changes, and the new `state_dict` key for each old one."""
    is_foreign = naming is not Naming.EXACT
    results = {output.node for output in graph.outputs}
    dropped = _implied_flattens(graph, results)
    operands: dict[Node, tuple[Node, ...]] = {}
    moved: dict[Node, tuple[Node, Scope]] = {}
    if is_foreign:
        dropped |= set(filter(is_identity_layer, graph.layers))
        links = _concat_chains(graph)
        operands = links | _long_sums(graph, results)
        moved = _homes(links, graph)

    places = _with_their_layers(graph) if naming is Naming.FREE else {}

    builder, names = GraphBuilder(graph.root), Namespace()
    copies: dict[Node, Node] = {}
    for node in graph.inputs:
        is_default = node.name == "input" and not copies
        name = node.name if is_default else names.derive(usable_name(node.name))
        copies[node] = builder.input(name, node.type, node.span)

    def copy(node: Node, scope: Scope, name: str) -> None:
        op, sources = _with_fixed_sizes(node, graph)
        inputs = [copies[source] for source in operands.get(node, sources)]
        owner = node.owner and copies[node.owner]
        copies[node] = builder.add(
            op, inputs, name, scope, span=node.span, owner=owner, frozen=node.frozen
        )

    for node in graph.layers:
        if node in dropped:
            copies[node] = copies[node.inputs[0]]
        elif node not in copies:
            copy(node, *places.get(node, (node.scope, node.name)))
        if node in moved:
            copy(*moved[node], Concat.keyword)
    outputs = [
        Output(names.derive(usable_name(name)) if is_foreign else name, copies[node], *modes)
        for name, node, *modes in graph.outputs
    ]
    pairs = (zip(x.weights, copies[x].weights, strict=True) for x in graph.layers if x.tensors)
    keys = {old: new for each in pairs for old, new in each}
    return builder.finish(graph.name, outputs, graph.description), keys


def _with_fixed_sizes(node: Node, graph: Graph) -> tuple[Op, Sequence[Node]]:
    """Its operator and inputs, with numbers for the sizes that can't change, as a spec has them."""
    op = node.op
    if not acts_as(op, SizeDependent):
        return op, node.inputs

    def size(operand: int, axis: int) -> Operand:
        value = node.inputs[operand]
        return SizeExpr.of(value, axis) if graph.free_axes[value][axis] else value.shape[axis]

    def applied(operation: str, *operands: Operand) -> Operand:
        result = SizeExpr(operation, operands)
        return result if any(result.leaves()) else result.evaluate(lambda *_: 0)

    fields = {name: getattr(op.op, name) for name in op.op.model_fields_set}
    fields |= mapped(op.following, lambda expression: expression.fold(size, applied))
    return size_dependent(type(op.op), fields, node.inputs[: op.operands], lambda x: x.type)


def _with_their_layers(graph: Graph) -> dict[Node, tuple[Scope, str]]:
    """Places inside a block for the norm, and the activation, that follow its last layer."""

    def is_next(first: Node, follower: Node) -> bool:
        is_around = follower.scope in first.scope.lineage()[:-1]
        return is_around and follower.index == follower.inputs[0].index + 1 and not follower.owner

    places: dict[Node, tuple[Scope, str]] = {}
    for node in graph.layers:
        if node.op.takes_norm_and_act and not node.owner and not node.scope.recompute:
            tail = followers(node, graph, is_next)
            if tail and tail[0].op.family == "norm":
                places |= {x: (node.scope, f"{node.name} {x.op.family}") for x in tail}
    return places


def _implied_flattens(graph: Graph, results: set[Node]) -> set[Node]:
    """Those that only layers which flatten for themselves read, perhaps through a dropout."""
    if any(map(_makes_tokens, graph.nodes)):
        return set()  # There a `linear` acts at each position, or must say that it doesn't.
    indifferent: set[Node] = set()
    for node in reversed(graph.layers):
        passes = is_identity_layer(node) or any(acts_as(node.op, x) for x in (Flatten, Dropout))
        if passes and node not in results:
            readers = graph.readers[node]
            if all(reader.op.flattens or reader in indifferent for reader in readers):
                indifferent.add(node)
    return {node for node in indifferent if acts_as(node.op, Flatten)}


def _makes_tokens(node: Node) -> bool:
    acts_by_position = node.op.family == "linear" and len(node.shape) > 1
    return node.op.mixes_tokens or acts_by_position or node.type.layout == "channels_last"


def _concat_chains(graph: Graph) -> dict[Node, tuple[Node, ...]]:
    """New operands for concats that each join one more value than the last, as in DenseNet."""
    earlier: dict[tuple[object, ...], Node] = {}
    links: dict[Node, tuple[Node, ...]] = {}
    for node in graph.layers:
        if acts_as(node.op, Concat):
            if start := earlier.get((node.op.axis, *node.inputs[:-1])):
                links.setdefault(start, start.inputs)
                links[node] = start, node.inputs[-1]
            earlier[node.op.axis, *node.inputs] = node
    return links


def _homes(links: dict[Node, tuple[Node, ...]], graph: Graph) -> dict[Node, tuple[Node, Scope]]:
    """Each link of a chain moves to the end of the scope that made its new value, by that value."""
    homes: dict[Node, tuple[Node, Scope]] = {}
    made: dict[Node, int] = {}
    for link, (*earlier, newest) in sorted(links.items(), key=lambda pair: pair[0].index):
        ready = max(made.get(source, source.index) for source in earlier)
        if newest in links or newest in homes or newest.is_input or ready >= newest.index:
            continue
        goes_on = graph.nodes[newest.index + 1].scope.lineage()
        ended = [scope for scope in newest.scope.lineage() if scope not in goes_on]
        if ended:
            homes[newest], made[link] = (link, ended[0]), newest.index
    return homes


def _long_sums(graph: Graph, results: set[Node]) -> dict[Node, tuple[Node, ...]]:
    """One `add` for `(a + b) + c`, where all three are branches from one value."""

    def fork_of(node: Node) -> Node:
        while len(node.inputs) == len(graph.readers[node]) == 1:
            node = node.inputs[0]
        return node

    sums: dict[Node, tuple[Node, ...]] = {}
    forks: dict[Node, Node] = {}
    for node in graph.layers:
        if not node.op.is_sum or len(node.inputs) != 2:
            continue
        first, second = sorted(node.inputs, key=lambda source: source not in forks)
        is_private = len(graph.readers[first]) == 1 and first not in results
        if is_private and forks.get(first) is fork_of(second):
            sums[node] = (*sums.get(first, first.inputs), second)
            forks[node] = forks[first]
        elif fork_of(first) is fork_of(second):
            forks[node] = fork_of(first)
    return sums
