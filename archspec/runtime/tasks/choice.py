"""Which task a model and its data are for."""

from collections.abc import Sequence

from archspec.data.examples import Layout, Part
from archspec.data.ports import Port
from archspec.diagnostics.errors import ArchspecError
from archspec.ir import preprocess
from archspec.ops.capabilities import Distribution
from archspec.runtime.tasks import columns
from archspec.runtime.tasks.base import Context, Task, contradiction
from archspec.runtime.tasks.classify import Classify
from archspec.runtime.tasks.multilabel import Multilabel
from archspec.runtime.tasks.regress import Regress
from archspec.runtime.tasks.restore import Restore
from archspec.runtime.tasks.segment import Segment

_TASKS: dict[preprocess.Task, type[Task]] = {
    kind.name: kind for kind in (Classify, Multilabel, Regress, Segment, Restore)
}
_SUITED: dict[Layout, tuple[preprocess.Task, ...]] = {
    "classes": ("classify", "multilabel", "regress", "restore"),
    "table": ("classify", "multilabel", "regress"),
    "masks": ("segment",),
    "targets": ("restore",),
    "samples": ("restore",),
}
_HOLDS: dict[Layout, str] = {
    "classes": "has class folders",
    "table": "is a table",
    "masks": "has pictures with masks",
    "targets": "has pictures with targets",
    "samples": "has samples without labels",
}


def task_for(
    stated: preprocess.Task | None,
    parts: Sequence[Part],
    output: Port,
    form: Distribution | None,
    context: Context,
) -> Task:
    """The `stated` task, or else the one that the data and the network's output both suit."""
    first = parts[0]
    name = stated or _inferred(first, output, form, context)
    for part in parts:
        if name not in _SUITED[part.layout]:
            raise _misfit(name, part)
    kind = _TASKS[name]
    if kind.gives_maps == output.is_vector:
        needed = "a map" if kind.gives_maps else "some numbers for each sample"
        raise ArchspecError(
            f"`{first.place}` {_HOLDS[first.layout]}, so the task is taken to be `{name}`, which "
            f"needs {needed}; but the network gives {output}. Change its last layers, or choose "
            "another --task"
        )
    return kind(parts, context)


def _misfit(name: preprocess.Task, part: Part) -> ArchspecError:
    if part.layout != "samples":
        return contradiction(name, part, _HOLDS[part.layout], " or ".join(_SUITED[part.layout][:3]))
    found = "samples without labels" if part.examples else "none"
    return ArchspecError(
        f"for the task `{name}`, `{part.place}` needs class folders, a table of files and labels, "
        f"or images/ and masks/, but has {found}. Pictures alone train an upscaler, with "
        "--task restore"
    )


def _inferred(
    part: Part, output: Port, form: Distribution | None, context: Context
) -> preprocess.Task:
    if part.layout in ("masks", "targets"):
        return _SUITED[part.layout][0]
    if not output.is_vector and context.scale > 1 and part.layout != "table":
        return "restore"
    if part.layout != "table":
        return "classify"
    first, *others = names = columns.target_columns(part, context)
    if others and all(columns.holds_flags(part, name) for name in names):
        flags = [[columns.FLAGS[cell.lower()] for cell in part.cells(name)] for name in names]
        is_one_hot = all(sum(row) == 1 for row in zip(*flags, strict=True))
        return "classify" if is_one_hot else "multilabel"
    if not others and columns.separator_in(part.cells(first), columns.CERTAIN_SEPARATORS):
        return "multilabel"
    are_numbers = all(part.numbers(name) is not None for name in names)
    is_binary = not others and len(set(part.cells(first)) - {""}) == 2
    gives_classes = form in ("probabilities", "log_probabilities", "logits")
    if are_numbers and len(names) == context.outputs and not (is_binary or gives_classes):
        return "regress"
    return "classify"
