"""Finding the part of a checkpoint that holds a network's weights.

    network:     conv1.weight, fc.weight
    checkpoint:  {"state_dict": {"net.conv1.weight", "net.fc.weight", "loss.weight"}, "ema": {...}}
    part:        the tensors under `state_dict.net.`

Every prefix under which some of the network's keys appear is a candidate, and the best one wins.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from archspec.diagnostics.errors import WeightsError
from archspec.models.matching.report import listed
from archspec.models.matching.target import Target
from archspec.weights.checkpoints import Checkpoint
from archspec.weights.origin import Training
from archspec.weights.record import Record
from archspec.weights.tensors import Tensor

_WRAPPER = re.compile(r"(?<![^.])(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_USUAL_WORDS = {
    *("", "state_dict", "model_state_dict", "model_state", "model", "net", "network", "module"),
    *("weights", "params"),
}
_AVERAGE = re.compile(r"ema.*|swa|avg|averaged?|averaging|shadow|polyak")
_LIGHTNING_OWN = "current_model_state."
"""Where Lightning puts the model's own weights once `state_dict` holds their average."""


class CheckpointPart(NamedTuple):
    """The tensors under one prefix, without it. They fill `scope` in `record`'s network.

    `origin` tells whether they were learned.
    """

    tensors: dict[str, Tensor]
    record: Record | None
    scope: str
    notes: list[str]
    origin: Training


def part_for(target: Target, checkpoint: Checkpoint) -> CheckpointPart:
    """The part of a checkpoint that fits the target best, with notes on what was passed over."""
    checkpoint = _without_wrappers(checkpoint)
    wanted = {key.removeprefix(target.prefix): target.weights[key].shape for key in target.needed}
    named, fitting = Counter[str](), Counter[str]()
    containers: dict[str, set[str]] = {}
    for name, tensor in checkpoint.tensors.items():
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name))):
            if name[start:] in wanted:
                named[name[:start]] += 1
                fitting[name[:start]] += tensor.shape == wanted[name[start:]]
                containers.setdefault(name[:start], set()).add(checkpoint.containers[name])
    fits = {p: (named[p], f".{p}".endswith(f".{target.prefix}"), fitting[p]) for p in named}
    best = max(fits.values(), default=None)
    rivals = [prefix for prefix, fit in fits.items() if fit == best] or [_fullest(checkpoint)]
    prefix = _preferred(rivals, checkpoint, list(wanted) if fitting[rivals[0]] else [])
    held = containers.get(prefix) or set(checkpoint.containers.values())
    beside = {k: t for k, t in checkpoint.tensors.items() if checkpoint.containers[k] in held}
    tensors = {k.removeprefix(prefix): t for k, t in beside.items() if k.startswith(prefix)}

    notes = []
    if others := [each for each in rivals if not each.startswith(prefix)]:
        notes.append(f"took {_shown(prefix)}, and not {' or '.join(map(_shown, others[:3]))}")
    # A checkpoint of the whole network can fill one scope; the other scopes' tensors aren't news.
    accounted = (prefix.removesuffix(target.prefix), *others)
    if outside := [name for name in beside if not name.startswith(accounted)]:
        notes.append(listed(f"passed over, outside {_shown(prefix)}", outside))
    recorded = max((p for p in checkpoint.records if prefix.startswith(p)), key=len, default=None)
    origin = checkpoint.origin(prefix)
    if recorded is None:
        return CheckpointPart(tensors, None, "", notes, origin)
    scope = prefix[len(recorded) : -1]
    return CheckpointPart(tensors, checkpoint.records[recorded], scope, notes, origin)


def _without_wrappers(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint without what `torch.compile` and FSDP put into names."""
    names = {_WRAPPER.sub("", name): name for name in checkpoint.tensors}
    if len(names) < len(checkpoint.tensors):
        return checkpoint
    return replace(
        checkpoint,
        tensors={new: checkpoint.tensors[old] for new, old in names.items()},
        containers={new: checkpoint.containers[old] for new, old in names.items()},
        records={_WRAPPER.sub("", prefix): each for prefix, each in checkpoint.records.items()},
    )


def _fullest(checkpoint: Checkpoint) -> str:
    """The prefix at which to look when no name is the network's."""
    containers = Counter(checkpoint.containers.values())
    return next(iter(checkpoint.records), max(containers, key=containers.__getitem__, default=""))


def _preferred(rivals: Sequence[str], checkpoint: Checkpoint, keys: Sequence[str]) -> str:
    """Of prefixes that fit equally well, that of the model's own weights.

    Rivals of the same rank are an error, unless they hold equal values under `keys`.
    """

    def rank(prefix: str) -> tuple[bool, ...]:
        is_inner = any(prefix.startswith(other) for other in rivals if other != prefix)
        is_usual = _USUAL_WORDS.issuperset(prefix.split("."))
        return not _is_average(prefix, checkpoint), not is_inner, prefix == _LIGHTNING_OWN, is_usual

    def values(prefix: str, key: str) -> np.ndarray:
        tensor = checkpoint.tensors.get(prefix + key)
        return tensor.read() if tensor else np.empty(0)

    best = max(map(rank, rivals))
    first, *others = [prefix for prefix in rivals if rank(prefix) == best]
    for other in others:
        if not all(np.array_equal(values(first, key), values(other, key)) for key in keys):
            names = [first, *others]
            how = "give only that part of it"
            if checkpoint.files:
                how = f"name it after a `#`, as in `{checkpoint.name}#{first.rstrip('.')}`"
            raise WeightsError(
                f"`{checkpoint.name}` holds several sets of weights that fit equally well: "
                f"{' and '.join(map(_shown, names[:8]))}. To choose one, {how}"
            )
    return first


def _is_average(prefix: str, checkpoint: Checkpoint) -> bool:
    """Whether a prefix holds a moving average of the weights."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*", prefix)
    counter = prefix.removesuffix("module.") + "n_averaged"  # As torch's `AveragedModel` has.
    return counter in checkpoint.tensors or any(_AVERAGE.fullmatch(w.lower()) for w in words)


def _shown(prefix: str) -> str:
    return f"`{prefix.rstrip('.')}`" if prefix else "its top level"
