"""Residuals that make no sum.

    conv conv conv  residual[conv conv conv]      two residuals, with `shortcut: if_same`

A stage's first block often changes the shape, and so has no sum. Written as a residual all the
same, it can be a call of the same block as the others.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from archspec.backends.yaml.inlining import inline_sole_call
from archspec.backends.yaml.instances import INHERITED_FLAGS, Instance, calls_in, nodes_of
from archspec.backends.yaml.names import Naming
from archspec.backends.yaml.recover.fingerprints import list_fingerprint
from archspec.frontend.expand.containers import total_strides
from archspec.ir.graph import Node
from archspec.ir.structure.columns import ABSENT, choice


def residual(body: list[Instance], x: Node, **fields: Any) -> Instance:
    """A residual on `x` that so far holds only its body."""
    blank = {
        "shortcut": ABSENT,
        "norm": ABSENT,
        "init": ABSENT,
        "drop_path": ABSENT,
        "act": None,
        **INHERITED_FLAGS,
    }
    return Instance("residual", (x,), (body[-1].value,), nodes_of(body), blank | fields, [body, []])


def residual_without_sum(body: list[Instance], x: Node) -> Instance:
    shortcuts = ["if_same", "none"] if changes_shape(x, body[-1].value) else ["none"]
    return residual(body, x, shortcut=choice(shortcuts))


def changes_shape(x: Node, out: Node) -> bool:
    """Whether a body from `x` to `out` makes `project` project, and `if_same` leave out the sum."""
    return out.shape[:1] != x.shape[:1] or any(stride != 1 for stride in total_strides(x, out))


def could_be_body(instances: Sequence[Instance]) -> bool:
    """Whether a residual without a sum may hold these: they neither make a sum nor need one."""
    for instance in instances:
        if instance.kind == "residual" or instance.fields.get("merge") == "add":
            return False
    return not any(node.op.needs_sum for node in nodes_of(instances))


def complete_residuals(instances: Sequence[Instance], naming: Naming) -> None:
    """Where some calls with a label are one residual, make the others one that has no sum."""
    by_label: dict[str, list[Instance]] = defaultdict(list)
    for call in calls_in(instances):
        by_label[call.label].append(call)
    for calls in by_label.values():
        residuals = [call.lists[0][0] for call in calls if _is_one_residual(call)]
        if not residuals:
            continue
        if naming is Naming.FREE and any(each.lists[1] for each in residuals):
            _list_projections(residuals)
        bodies = {list_fingerprint(each.lists[0]) for each in residuals}
        for call in calls:
            (body,) = call.lists
            if naming is not Naming.FREE and any(instance.would_unnest for instance in body):
                continue  # The residual would give those a scope, and so other keys.
            is_same_design = call.label != "block" or list_fingerprint(body) in bodies
            if is_same_design and call.is_unary and could_be_body(body):
                if naming is Naming.FREE:
                    body = inline_sole_call(body)
                call.lists[0] = [residual_without_sum(body, call.inputs[0])]


def _is_one_residual(call: Instance) -> bool:
    (body,) = call.lists
    return len(body) == 1 and body[0].kind == "residual" and body[0].name is None


def _list_projections(residuals: Sequence[Instance]) -> None:
    """Write each `project` as a list of layers, since one block can't have shortcuts both ways."""
    for instance in residuals:
        if instance.projection:
            instance.lists[1] = instance.projection
            instance.fields |= dict.fromkeys(("shortcut", "norm", "init"), ABSENT)
