"""Fitting a checkpoint's named tensors to a graph's weights."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from archspec.diagnostics.errors import WeightsError
from archspec.models.matching.by_record import compare_with_record
from archspec.models.matching.by_source_keys import under_our_keys
from archspec.models.matching.history import current_training
from archspec.models.matching.parts import part_for
from archspec.models.matching.report import Loaded, Misfit
from archspec.models.matching.resizing import resize_into
from archspec.models.matching.target import Target
from archspec.weights.checkpoints import Checkpoint
from archspec.weights.tensors import Tensor, Tensors

_COUNTED = re.compile(r"(\D*)\d+")


def match_by_name(target: Target, checkpoint: Checkpoint, *, partial: bool) -> Loaded:
    """Give each of the target's weights the checkpoint's tensor of the same name.

    The names may have any one prefix. If they have a record, layers pair through that instead,
    and with `partial` they may be of other widths and depths.
    """
    part = part_for(target, under_our_keys(target, checkpoint))
    recorded = compare_with_record(target, part)
    names: dict[str, str | None] = {key: key.removeprefix(target.prefix) for key in target.weights}
    loaded = Loaded(notes=part.notes, processing=checkpoint.processing, files=checkpoint.files)
    loaded.origin = part.origin
    if part.record and recorded:
        names |= recorded.names
        loaded.changes, loaded.processing = recorded.changes, part.record.processing
        loaded.notes += recorded.notes
        loaded.is_compared = True
        loaded.training = current_training(part.record, part.tensors)
        loaded.spec_processing = recorded.spec_processing
        loaded.scaling = list(recorded.scaling)
    for key, weight in target.weights.items():
        tensor = part.tensors.get(names[key] or "")
        if tensor and tensor.shape == weight.shape:
            loaded.tensors[key] = tensor if weight.role == "counter" else _real(key, tensor)
        elif weight.role == "counter":
            continue
        elif tensor:
            layer = recorded.layers.get(key) if recorded else None
            loaded.misfits.append(Misfit(key, _real(key, tensor), weight.shape, layer))
        else:
            loaded.missing.append(key)
    used = {*names.values(), *_aliases(target, part.tensors, loaded.tensors)}
    loaded.unused = [
        name for name in part.tensors if name not in used and "num_batches_tracked" not in name
    ]
    if target.is_backbone and loaded.unused:
        is_the_start = bool(recorded and not recorded.changes)
        loaded.pass_over(_after_the_end(target, list(part.tensors), is_the_start), target.scope)
    if partial and recorded and recorded.source and recorded.changes:
        resize_into(target, loaded, recorded.source)
    if recorded and not loaded.steps:
        loaded.notes += recorded.hints
    if partial and not recorded and _has_other_widths(target, loaded):
        loaded.notes.append(
            "the weights don't record their network, so they aren't carried across widths; for "
            "that, give their module or a name such as `timm:resnet18`"
        )
    if not recorded and (family := _shifting_names(target, part.tensors, loaded)):
        loaded.notes.append(
            f"the weights don't record their network, and have another count of `{family}` "
            "layers: if one was put in or taken out before others, those counted names have "
            "shifted, and got the wrong weights"
        )
    return loaded


def _has_other_widths(target: Target, loaded: Loaded) -> bool:
    """Whether the tensors that only have other numbers of channels are more than a head's."""
    matrices = 0
    for _, given, wanted, _ in loaded.misfits:
        if len(wanted) > 1 and given.shape[:1] != wanted[:1] and given.shape[2:] == wanted[2:]:
            matrices += 1
    return matrices > len(target.graph.outputs)


def _real(key: str, tensor: Tensor) -> Tensor:
    """The tensor, which is refused when it is read unless it holds real numbers."""

    def read() -> np.ndarray:
        array = tensor.read()
        if array.dtype.kind in "iubc":
            raise WeightsError(f"`{key}` is {array.dtype}; quantised weights can't be loaded")
        return array

    return Tensor(tensor.shape, read)


def _aliases(target: Target, given: Tensors, loaded: Tensors) -> Iterator[str]:
    """The second names of shared weights: PyTorch stores a shared module under each name."""
    for node in target.nodes:
        for key, weight in node.weights.items() if node.owner else ():
            alias = f"{node.path}.{weight.name}".removeprefix(target.prefix)
            if alias not in given or key not in loaded:
                continue
            if np.array_equal(given[alias].read(), loaded[key].read()):
                yield alias


def _after_the_end(target: Target, names: Sequence[str], is_the_start: bool) -> set[str]:
    """Of a source's names, those of layers that come after a backbone's end.

    They are what its own spec goes on with. A head under another name counts too, if the source
    shows that it comes last: by its record (`is_the_start`), or by the order of its names.
    """
    kept = {_top(node.path.removeprefix(target.prefix)) for node in target.nodes}
    whole = target.spec.graph if target.spec else None
    own = whole.weights if whole else {}
    later = {_top(key) for key in own} - kept
    if is_the_start:
        later |= set(map(_top, names)) - kept
    elif list(names) != sorted(names):
        last = max((i for i, name in enumerate(names) if _top(name) in kept), default=len(names))
        later |= set(map(_top, names[last + 1 :]))
    return {name for name in names if name in own or _top(name) in later}


def _top(path: str) -> str:
    return path.partition(".")[0]


def _shifting_names(target: Target, given: Iterable[str], loaded: Loaded) -> str | None:
    """A family of counted names, such as `conv*`, that loaded though its two lengths differ."""
    if not (loaded.missing or loaded.unused):
        return None
    ours = _families(key.removeprefix(target.prefix) for key in target.needed)
    theirs = _families(given)
    filled = _families(key.removeprefix(target.prefix) for key in loaded.tensors)
    doubtful = _families([*loaded.unused, *(k.removeprefix(target.prefix) for k in loaded.missing)])
    shifting = (f for f in filled if f in doubtful and ours.get(f) != theirs.get(f))
    return next((target.prefix + family for family in shifting), None)


def _families(keys: Iterable[str]) -> dict[str, set[str]]:
    """The counted names in these keys, by what stands before the number."""
    families: dict[str, set[str]] = {}
    for key in keys:
        names = key.split(".")[:-1]
        for depth, name in enumerate(names):
            if counted := _COUNTED.fullmatch(name):
                families.setdefault(".".join([*names[:depth], f"{counted[1]}*"]), set()).add(name)
    return families
