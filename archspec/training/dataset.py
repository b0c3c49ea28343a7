"""A data set decoded once, and split into what is trained on and what is held out."""

import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from archspec.analysis.memory import available_memory
from archspec.data.copies import Fingerprint, originals
from archspec.data.examples import Example, Part
from archspec.data.files import Unreadable, some_of
from archspec.data.pictures import Picture
from archspec.data.splits import Member, SplitRecord, hold_out, units_of
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.preprocess import Size
from archspec.runtime.evaluation import report_unreadable, usable_examples
from archspec.runtime.items import Item, ItemReader
from archspec.support.display import Display
from archspec.support.threads import in_threads

_MEMORY_SHARE = 0.3


class Entry(NamedTuple):
    """What is known of an example even if its item doesn't fit in memory.

    Of a task that gives maps, it lacks the `truth`.
    """

    example: Example
    fingerprint: Fingerprint
    picture_size: Size | None
    is_deep: bool
    strata: frozenset[Hashable]
    truth: np.ndarray | None
    is_validation: bool


class Dataset:
    """The readable examples of a part to train on and of one for validation, if there is one.

    Items are kept for as long as memory lasts; the others are decoded again when they are needed.
    """

    def __init__(self, reader: ItemReader, parts: Sequence[Part], display: Display) -> None:
        self.reader, self.place = reader, parts[0].place
        self.entries: list[Entry] = []
        self._kept: dict[int, Item] = {}
        processes_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self._budget = available_memory() * _MEMORY_SHARE / processes_here
        listed = [usable_examples(part, reader.task, display) for part in parts]
        errors, total = {}, sum(map(len, listed))
        with display.bar("reading the data", total) as advance:
            for number, examples in enumerate(listed):
                for example, item in zip(examples, reader.each(examples), strict=True):
                    if isinstance(item, Unreadable):
                        errors[example.name] = item
                    else:
                        self._add(item, is_validation=number > 0)
                    advance()
        report_unreadable(errors, total, [x for part in parts for x in part.strays], display)
        kinds = {entry.picture_size is None: entry.example.name for entry in self.entries}
        if len(kinds) > 1:
            raise ArchspecError(
                f"`{kinds[False]}` is a picture and `{kinds[True]}` an array, which would be "
                "prepared in different ways; keep to one kind"
            )

    def _add(self, item: Item, *, is_validation: bool) -> None:
        if item.nbytes <= self._budget:
            self._kept[len(self.entries)] = item
            self._budget -= item.nbytes
        task = self.reader.task
        truth = None if task.gives_maps else item.truth
        is_deep = item.picture_size is not None and item.values.dtype != np.uint8
        strata = task.strata(item.truth)
        self.entries.append(
            Entry(
                item.example,
                item.fingerprint,
                item.picture_size,
                is_deep,
                strata,
                truth,
                is_validation,
            )
        )

    @property
    def holds_pictures(self) -> bool:
        return self.entries[0].picture_size is not None

    def items(self, indices: Iterable[int]) -> Iterator[Item]:
        if len(self._kept) == len(self.entries):
            return map(self._item, indices)
        return in_threads(self._item, indices)

    def _item(self, index: int) -> Item:
        entry = self.entries[index]
        item = self._kept.get(index) or self.reader.read(entry.example)
        if entry.truth is None or entry.truth is item.truth:
            return item
        return item._replace(truth=entry.truth)  # It has the labels of its copies too.

    def truths(self, indices: Iterable[int]) -> np.ndarray:
        """For a task that gives no maps."""
        return np.array([self.entries[index].truth for index in indices])

    def picture(self, index: int) -> Picture:
        picture = self.reader.decode(self.entries[index].example)
        assert isinstance(picture, Picture)
        return picture

    @cached_property
    def digest(self) -> str:
        """Tells whether another run or process has the same examples with the same targets."""
        whole = sha256()
        for entry in self.entries:
            targets = (
                sorted(map(str, entry.strata)) if entry.truth is None else entry.truth.tolist()
            )
            own = (
                entry.example.name,
                entry.example.group,
                entry.fingerprint.digest,
                entry.is_validation,
            )
            whole.update(ascii([own, targets]).encode())
        return whole.hexdigest()


class Split(NamedTuple):
    """Indices of a data set's entries, and the `record` of them for the saved model."""

    training: list[int]
    held_out: list[int]
    record: SplitRecord


def split_dataset(
    dataset: Dataset,
    earlier: SplitRecord,
    seed: int,
    display: Display,
    held_out_names: Collection[str] | None = None,
) -> Split:
    """Hold out the validation part, or those that are named, or else a share of each class.

    Nothing is scored that is trained on, or ever was, or is a copy of such, or shares its group.
    """
    entries = dataset.entries
    firsts = originals([entry.fingerprint for entry in entries], dataset.picture)
    used = _without_conflicts(dataset, firsts, display)
    place = {index: number for number, index in enumerate(used)}
    first_used: dict[int, int] = {}
    members = []
    for index in used:
        example, fingerprint = entries[index].example, entries[index].fingerprint
        original = first_used.setdefault(firsts[index], place[index])
        members.append(
            Member(example.name, fingerprint.digest, original, example.group, entries[index].strata)
        )
    if held_out_names is not None:
        held = {n for n, member in enumerate(members) if member.name in held_out_names}
    elif any(entry.is_validation for entry in entries):
        held = {n for n, index in enumerate(used) if entries[index].is_validation}
    else:
        held = hold_out(members, earlier, seed)
    training = [n for n in range(len(members)) if n not in held]
    scored, known = _fit_to_score(members, held, earlier, display)
    if not (training and scored):
        raise ArchspecError(
            f"`{dataset.place}` leaves nothing to hold out: it needs two or more samples of a "
            "class that are no copies, of no one group, and new to the model; or put some in val/"
        )
    if copies := sum(members[n].original != n for n in training):
        display.say(f"{copies:,} samples to train on are copies of others among them")
    record = earlier.extended(
        (members[n] for n in (*training, *known)), (members[n] for n in held.difference(known))
    )
    return Split([used[n] for n in training], [used[n] for n in scored], record)


def _without_conflicts(dataset: Dataset, firsts: Sequence[int], display: Display) -> list[int]:
    """The entries to use, once the task has settled those that stand under several classes."""
    task, entries, copies = dataset.reader.task, dataset.entries, defaultdict(list)
    for index, first in enumerate(firsts):
        copies[first].append(index)
    conflicts = [x for x in copies.values() if len({entries[index].strata for index in x}) > 1]
    if task.gives_maps or not conflicts:
        return list(range(len(entries)))
    dropped, joined = set(), None
    for indices in conflicts:
        joined = task.joined(dataset.truths(indices))
        if joined is not None:
            for index in indices:
                entries[index] = entries[index]._replace(truth=joined, strata=task.strata(joined))
            dropped.update(indices[1:])
        elif len({entries[index].fingerprint.digest for index in indices}) < len(indices):
            dropped.update(indices)
    names = [" = ".join(entries[index].example.name for index in x[:3]) for x in conflicts]
    opening = f"{len(conflicts):,} of the samples stand under several classes"
    if joined is None:
        display.warn(
            f"{opening}, and those that are the same to the bit are left out: {some_of(names)}. "
            "If each has all those labels, use --task multilabel"
        )
    else:
        display.say(f"{opening}, and have all those labels: {some_of(names)}")
    return [index for index in range(len(entries)) if index not in dropped]


def _fit_to_score(
    members: Sequence[Member], held: set[int], earlier: SplitRecord, display: Display
) -> tuple[list[int], list[int]]:
    """Those of the held-out that are new to the model, each once, and those that it knows."""
    scored, known = [], []
    for unit in units_of(members):
        own = [number for number in unit if number in held]
        is_new = all(members[number].keys.isdisjoint(earlier.trained) for number in own)
        if is_new and len(own) == len(unit):
            scored += [number for number in own if members[number].original == number]
        else:
            known += own
    if known:
        display.warn(
            f"{len(known):,} of the {len(held):,} held-out samples don't add to the score, as the "
            "model is trained on them, on a copy or on their group: "
            + some_of([members[number].name for number in known])
        )
    return sorted(scored), known
