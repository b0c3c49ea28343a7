"""Holding samples out, and the record of a split that a saved model keeps."""

from base64 import b64decode, b64encode
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from hashlib import sha256
from pathlib import PurePosixPath
from typing import NamedTuple

from archspec.data.copies import Clusters
from archspec.diagnostics.errors import ArchspecError

HELD_OUT_SHARE = 0.2
_KEY_BYTES = 5
"""Enough that even beside a million samples, a new one is rarely mistaken for a known one."""


class Member(NamedTuple):
    """What a split needs to know of a sample.

    `original` is the index of the first of its copies, and `strata` are the classes that it has.
    """

    name: str
    digest: bytes
    original: int
    group: str
    strata: frozenset[Hashable]

    @property
    def keys(self) -> set[bytes]:
        """What a record knows it by: its content, and its group."""
        return _keys_of(self.digest, self.group)

    @property
    def name_key(self) -> bytes:
        """A hint at which sample it is, once its file has been saved in another format or size."""
        return _rank(self.name, "name")[:_KEY_BYTES]


def _keys_of(digest: bytes, group: str) -> set[bytes]:
    groups = [sha256(group.encode(errors="replace")).digest()] if group else []
    return {each[:_KEY_BYTES] for each in (digest, *groups)}


class SplitRecord(NamedTuple):
    """The keys of all that a model has been trained on, and of what was held out from it.

    It `is_complete` unless the training began from weights that had no record.
    """

    trained: frozenset[bytes] = frozenset()
    held_out: frozenset[bytes] = frozenset()
    is_complete: bool = True

    def has_seen(self, digest: bytes, group: str) -> bool:
        return not self.trained.isdisjoint(_keys_of(digest, group))

    def extended(self, training: Iterable[Member], held_out: Iterable[Member]) -> "SplitRecord":
        trained = self.trained.union(*(member.keys for member in training))
        held = self.held_out.union(*({*member.keys, member.name_key} for member in held_out))
        return SplitRecord(trained, held - trained, self.is_complete)

    @staticmethod
    def joined(records: Sequence["SplitRecord"]) -> "SplitRecord":
        """For a model that learns from all of theirs."""
        trained = frozenset[bytes]().union(*(each.trained for each in records))
        held_out = frozenset[bytes]().union(*(each.held_out for each in records))
        return SplitRecord(trained, held_out - trained, all(each.is_complete for each in records))

    def to_json(self) -> dict[str, object]:
        trained, held_out = (b64encode(b"".join(sorted(keys))).decode() for keys in self[:2])
        return {"trained": trained, "held_out": held_out, "complete": self.is_complete}

    @staticmethod
    def of_training(training: Mapping[str, object] | None) -> "SplitRecord | None":
        """The split in a model's record of its training, if it has one."""
        split = (training or {}).get("split")
        if not isinstance(split, dict):
            return None
        try:
            trained, held_out = (_keys(split[name]) for name in ("trained", "held_out"))
        except (LookupError, TypeError, ValueError):
            raise ArchspecError("the model's record of its training split is damaged") from None
        return SplitRecord(trained, held_out, bool(split.get("complete")))


def _keys(text: str) -> frozenset[bytes]:
    data = b64decode(text, validate=True)
    return frozenset(data[at : at + _KEY_BYTES] for at in range(0, len(data), _KEY_BYTES))


def units_of(members: Sequence[Member]) -> list[list[int]]:
    """The indices of the samples that must stay together: copies, and each group."""
    clusters, first_in = Clusters(len(members)), dict[str, int]()
    for index, member in enumerate(members):
        clusters.join(index, member.original)
        if member.group:
            clusters.join(index, first_in.setdefault(member.group, index))
    units = defaultdict(list)
    for index in range(len(members)):
        units[clusters.find(index)].append(index)
    return list(units.values())


def hold_out(members: Sequence[Member], earlier: SplitRecord, seed: int) -> set[int]:
    """The indices to hold out: a fifth of each class, and what an `earlier` split held out.

    Each class that has two units keeps one on each side. The rarest classes choose first, each in
    the order of its files' hashed names, so that adding a file changes little. Names that were held
    out before come first.
    """
    units = units_of(members)
    strata = [frozenset().union(*(members[index].strata for index in unit)) for unit in units]
    keys = [set[bytes]().union(*(members[index].keys for index in unit)) for unit in units]
    free = [number for number, own in enumerate(keys) if own.isdisjoint(earlier.trained)]
    held = {number for number in free if not keys[number].isdisjoint(earlier.held_out)}
    totals = Counter(stratum for own in strata for stratum in own)
    taken = Counter(stratum for number in held for stratum in strata[number])
    by_stratum = defaultdict(list)

    def turn(number: int) -> tuple[bool, bytes]:
        own = [members[index] for index in units[number]]
        is_new_name = all(member.name_key not in earlier.held_out for member in own)
        return is_new_name, _rank(own[0].name, seed)

    for number in sorted(free, key=turn):
        for stratum in strata[number]:
            by_stratum[stratum].append(number)
    for stratum in sorted(totals, key=lambda each: (totals[each], str(each))):
        wanted = max(round(HELD_OUT_SHARE * totals[stratum]), 1)
        for number in by_stratum[stratum]:
            if taken[stratum] >= wanted:
                break
            if number not in held and all(taken[x] + 1 < totals[x] for x in strata[number]):
                held.add(number)
                taken.update(strata[number])
    return {index for number in held for index in units[number]}


def _rank(name: str, seed: int | str) -> bytes:
    """A file keeps its place when it is saved in another format."""
    path = PurePosixPath(name)
    stem = name if ":" in path.name else path.with_suffix("")
    return sha256(ascii((seed, str(stem))).encode()).digest()
