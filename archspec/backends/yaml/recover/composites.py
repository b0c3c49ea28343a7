"""Recognising the branches that the language has one word for: `se` and `inception`."""

from archspec.backends.yaml.instances import Instance, involves_sharing, nodes_of
from archspec.backends.yaml.recover.fields import whole_if_exact
from archspec.backends.yaml.values import portable
from archspec.ir.graph import Node
from archspec.ir.structure.columns import is_constant
from archspec.ops.adaptive import GlobalAvgPool
from archspec.ops.base import Op, acts_as
from archspec.ops.conv import Conv
from archspec.ops.norm import BatchNorm
from archspec.ops.pool import MaxPool

Branch = list[Instance]
_SE_FIELDS = ("bias", "init", "bias_init")
_INCEPTION = [["conv"], ["conv", "conv"], ["conv", "conv"], ["maxpool", "conv"]]
_INCEPTION_KERNELS = (1, 1, 3, 1, 5, 1)


def computes(node: Node, op: Op) -> bool:
    """Whether a layer is this operator, however its fields are written."""
    x = node.input_shape
    return node.op.meaning(x) == op.bound(node.input_types).meaning(x)


def squeeze_excite(merge: Instance, branches: list[Branch], x: Node) -> Instance | None:
    *others, gate = sorted(branches, key=len)
    kinds = [GlobalAvgPool.keyword, Conv.keyword, Conv.keyword]
    if (
        others != [[]]
        or [instance.kind for instance in gate] != kinds
        or any(map(involves_sharing, gate))
    ):
        return None
    _, first, second = gate
    hidden = first.value.shape[0]
    common = {name: vars(first.nodes[0].op)[name] for name in _SE_FIELDS}
    for instance, out in (first, hidden), (second, x.shape[0]):
        is_bare = instance.fields["norm"] is None and not any(n.tensors for n in instance.nodes[1:])
        if not (is_bare and computes(instance.nodes[0], Conv(out=out, kernel=1, **common))):
            return None
    if first.fields["freeze"] != second.fields["freeze"]:
        return None
    fields = {
        "ratio": whole_if_exact(x.shape[0] / hidden),
        "hidden": hidden,
        "act": first.fields["act"],
        "gate": second.fields["act"],
        **{name: portable(first.fields[name]) for name in _SE_FIELDS},
        "freeze": first.fields["freeze"],
        "recompute": False,
    }
    return Instance("se", (x,), merge.outputs, [*nodes_of(gate), merge.value], fields)


def inception(merge: Instance, branches: list[Branch], x: Node) -> Instance | None:
    if [[instance.kind for instance in branch] for branch in branches] != _INCEPTION:
        return None
    layers = [instance for branch in branches for instance in branch]
    *convs, pool, projection = layers
    convs.append(projection)
    first, widths = convs[0], [conv.out_channels for conv in convs]
    common = {name: first.fields[name] for name in ("norm", "act", "init", "freeze")}
    bias = not any(acts_as(node.op, BatchNorm) for node in first.nodes)
    init = vars(first.nodes[0].op)["init"]
    is_standard = computes(pool.value, MaxPool(kernel=3, stride=1, padding=1)) and all(
        computes(conv.nodes[0], Conv(out=out, kernel=k, padding=k // 2, bias=bias, init=init))
        and all(is_constant([conv.fields[name], value]) for name, value in common.items())
        for conv, out, k in zip(convs, widths, _INCEPTION_KERNELS, strict=True)
    )
    if not is_standard or any(map(involves_sharing, layers)):
        return None
    sizes = {"b1": widths[0], "b3": (*widths[1:3],), "b5": (*widths[3:5],), "pool": widths[5]}
    fields = {**sizes, **common, "recompute": False}
    return Instance("inception", (x,), merge.outputs, [*nodes_of(layers), merge.value], fields)
