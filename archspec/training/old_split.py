"""The split of a run of release 0.2.0, whose checkpoint holds only a digest of it."""

import random
from collections import defaultdict
from collections.abc import Sequence
from hashlib import sha256

from archspec.training.dataset import Entry

_HELD_OUT_SHARE = 0.2


def old_split(entries: Sequence[Entry], seed: int) -> tuple[set[str], str]:
    """The names that were held out, and the digest."""

    def by_class(is_validation: bool) -> list[list[str]]:
        names = defaultdict(list)
        for entry in entries:
            if entry.is_validation == is_validation:
                names[int(entry.truth or 0)].append(entry.example.name)
        return [names[label] for label in sorted(names)]

    training = [name for names in by_class(False) for name in names]
    held_out = [name for names in by_class(True) for name in names]
    if not held_out:
        chooser, chosen = random.Random(seed), set()
        for names in by_class(False):
            count = min(max(round(_HELD_OUT_SHARE * len(names)), 1), len(names) - 1)
            chosen.update(chooser.sample(names, count))
        held_out = [name for name in training if name in chosen]
        training = [name for name in training if name not in chosen]
    return set(held_out), sha256(ascii([training, held_out]).encode()).hexdigest()
