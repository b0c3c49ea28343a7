"""Recognising the branches that the language has one word for: `se` and `inception`.

    mul(x, conv(conv(global_avgpool(x))))                       se: {ratio: 16}
    concat(1×1, 1×1 then 3×3, 1×1 then 5×5, maxpool then 1×1)   inception: {b1: 64, ...}

Each matcher takes a merge and its branches from `x`, and gives None unless they are just that.
"""

from archspec.backends.yaml.instances import Instance, involves_sharing, nodes_of
from archspec.backends.yaml.values import as_argument, whole_if_exact
from archspec.ir.graph import Node
from archspec.ir.structure.columns import is_constant
from archspec.ops.adaptive import GlobalAvgPool
from archspec.ops.base import Op, acts_as
from archspec.ops.conv import Conv
from archspec.ops.norm import BatchNorm
from archspec.ops.pool import MaxPool

Branch = list[Instance]
_SE_KINDS = [GlobalAvgPool.keyword, Conv.keyword, Conv.keyword]
_SE_FIELDS = ("bias", "init", "bias_init")
_INCEPTION_KINDS = [["conv"], ["conv", "conv"], ["conv", "conv"], ["maxpool", "conv"]]
_INCEPTION_KERNELS = (1, 1, 3, 1, 5, 1)


def computes(node: Node, op: Op) -> bool:
    """Whether a layer is this operator, however its fields are written."""
    shape = node.input_shape
    return node.op.meaning(shape) == op.bound(node.input_types).meaning(shape)


def squeeze_excite(merge: Instance, branches: list[Branch], x: Node) -> Instance | None:
    """The `se` that a product of `x` and a gate on `x` is, if it is one."""
    *others, gate = sorted(branches, key=len)
    if others != [[]] or _kinds(gate) != _SE_KINDS or any(map(involves_sharing, gate)):
        return None
    _, reduce, expand = gate
    channels, hidden = x.shape[0], reduce.value.shape[0]
    common = {name: vars(reduce.nodes[0].op)[name] for name in _SE_FIELDS}
    for instance, out in (reduce, hidden), (expand, channels):
        conv, *attached = instance.nodes
        if instance.fields["norm"] is not None or any(node.tensors for node in attached):
            return None
        if not computes(conv, Conv(out=out, kernel=1, **common)):
            return None
    if reduce.fields["freeze"] != expand.fields["freeze"]:
        return None
    fields = {
        "ratio": whole_if_exact(channels / hidden),
        "hidden": hidden,
        "act": reduce.fields["act"],
        "gate": expand.fields["act"],
        **{name: as_argument(reduce.fields[name]) for name in _SE_FIELDS},
        "freeze": reduce.fields["freeze"],
        "recompute": False,
    }
    return Instance("se", (x,), merge.outputs, [*nodes_of(gate), merge.value], fields)


def inception(merge: Instance, branches: list[Branch], x: Node) -> Instance | None:
    """The `inception` that a concat of four branches from `x` is, if it is one."""
    if [_kinds(branch) for branch in branches] != _INCEPTION_KINDS:
        return None
    layers = [instance for branch in branches for instance in branch]
    *convs, pool, projection = layers
    convs.append(projection)
    if any(map(involves_sharing, layers)):
        return None
    if not computes(pool.value, MaxPool(kernel=3, stride=1, padding=1)):
        return None
    first = convs[0]
    common = {name: first.fields[name] for name in ("norm", "act", "init", "freeze")}
    bias = not any(acts_as(node.op, BatchNorm) for node in first.nodes)
    init = vars(first.nodes[0].op)["init"]
    for conv, kernel in zip(convs, _INCEPTION_KERNELS, strict=True):
        wanted = Conv(
            out=conv.out_channels, kernel=kernel, padding=kernel // 2, bias=bias, init=init
        )
        if not computes(conv.nodes[0], wanted):
            return None
        if not all(is_constant([conv.fields[name], value]) for name, value in common.items()):
            return None
    b1, b3_reduced, b3, b5_reduced, b5, pooled = (conv.out_channels for conv in convs)
    widths = {"b1": b1, "b3": (b3_reduced, b3), "b5": (b5_reduced, b5), "pool": pooled}
    fields = {**widths, **common, "recompute": False}
    return Instance("inception", (x,), merge.outputs, [*nodes_of(layers), merge.value], fields)


def _kinds(branch: Branch) -> list[str]:
    return [instance.kind for instance in branch]
