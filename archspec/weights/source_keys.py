"""The `source_keys` of an imported spec: which of its source's tensors are which of its own.

    source_keys:
      conv_stem: conv1                          # and so conv_stem.weight is conv1.weight
      blocks.*.*.conv_dw: stage*.*.conv2        # `*` is a number; the two sides pair in order
      blocks.*.q + blocks.*.kv: layer*.qkv      # laid end to end
      head.kernel^T: fc.weight                  # transposed
      packed.weight[0:64]: q.weight             # these elements
      aux_head: unused

A `*` stands only for names that no earlier entry took, so exceptions come first. Keys of which
the section says nothing are the same on both sides.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from archspec.diagnostics.errors import WeightsError
from archspec.ops.shapes import Shape, show
from archspec.weights.tensors import Tensor, Tensors

UNUSED = "unused"
_ZEROS = "zeros"
_TERM = re.compile(r"(.*?)(\^T)?(?:\[(\d{1,12}):(\d{1,12})\])?")
NUMBER = re.compile(r"\d+")


class KeyTerm(NamedTuple):
    """A source's tensor, or a layer of them, or a pattern of either. Without a name it is zeros."""

    name: str | None
    is_transposed: bool = False
    elements: tuple[int, int] | None = None

    @staticmethod
    def parse(text: str) -> "KeyTerm":
        name, transposed, start, stop = _TERM.fullmatch(text.strip()).groups()  # type: ignore[union-attr]
        elements = (int(start), int(stop)) if start else None
        return KeyTerm(None if name == _ZEROS and elements else name, bool(transposed), elements)

    def __str__(self) -> str:
        text = self.name or _ZEROS
        if self.is_transposed:
            text += "^T"
        if self.elements:
            text += "[{}:{}]".format(*self.elements)
        return text

    def renamed(self, name: str | None) -> "KeyTerm":
        return self._replace(name=self.name and name)


Terms = tuple[KeyTerm, ...]
Entry = tuple[str, Terms]
"""A name or a pattern of the spec's, and what it is made of."""


class Reading(NamedTuple):
    """What a section says about one set of a source's keys.

    `origins` are by the spec's key, and `unused` are the source's. If it `is_complete`, the source
    has everything that the section names.
    """

    origins: dict[str, Terms]
    unused: set[str]
    is_complete: bool

    def applied(self, given: Tensors, shapes: Mapping[str, Shape]) -> Tensors:
        """The source's tensors under the spec's keys. The others keep their names."""
        used = self.unused | {term.name for terms in self.origins.values() for term in terms}
        renamed = {key: joined(terms, given, shapes[key]) for key, terms in self.origins.items()}
        return {key: given[key] for key in given if key not in used} | renamed


def read(
    section: Mapping[str, str], our_keys: Iterable[str], their_keys: Collection[str]
) -> Reading:
    """What a `source_keys` section says about a spec with `our_keys` and a source with theirs."""
    ours, theirs = Names(our_keys), Names(their_keys)
    origins, unused, is_complete = {}, set[str](), True
    for source, pattern in section.items():
        if pattern == UNUSED:
            unused.update(key for name in theirs.matching(source) for key in theirs.keys_of(name))
            continue
        pairs = taken_pairs(pattern, tuple(map(KeyTerm.parse, source.split(" + "))), ours, theirs)
        is_complete &= bool(pairs)
        for name, terms in pairs:
            for key in ours.keys_of(name):
                own = tuple(term.renamed(f"{term.name}{key[len(name) :]}") for term in terms)
                if all(term.name in their_keys for term in own if term.name):
                    origins[key] = own
    return Reading(origins, unused, is_complete)


class Names:
    """Keys, and the paths above them, that haven't been taken yet."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys: dict[str, list[str]] = {}
        for key in keys:
            for path in paths_to(key):
                self._keys.setdefault(path, []).append(key)
        self._taken = set[str]()
        self._all_matching = cache(self._search)

    def matching(self, pattern: str) -> list[str]:
        """The names that a pattern stands for, in the order of their numbers."""
        return [name for name in self._all_matching(pattern) if name not in self._taken]

    def sources(self, pattern: str) -> list[str]:
        """As `matching`, but a name that is written out may be taken again, as tied weights are."""
        return self.matching(pattern) if "*" in pattern else self._all_matching(pattern)

    def keys_of(self, name: str) -> list[str]:
        return self._keys[name]

    def take(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def _search(self, pattern: str) -> list[str]:
        if "*" not in pattern:
            return [pattern] if pattern in self._keys else []
        found = filter(re.compile(_expression(pattern)).fullmatch, self._keys)
        return sorted(found, key=lambda name: [*map(int, NUMBER.findall(name))])


def prefixes_in(section: Mapping[str, str], keys: Iterable[str]) -> list[str]:
    """The prefixes under which the section's longest name appears, the shortest first."""
    terms = (KeyTerm.parse(each.split(" + ")[0]) for each in section if section[each] != UNUSED)
    name = max((term.name or "" for term in terms), key=len, default="")
    whole_parts = re.compile(rf"(?<![^.]){_expression(name)}(?![^.])")
    return sorted({key[: at.start()] for key in keys for at in whole_parts.finditer(key)}, key=len)


def _expression(pattern: str) -> str:
    return r"\d++".join(map(re.escape, pattern.split("*")))


def paths_to(key: str) -> list[str]:
    """`a.b.c` gives `a`, `a.b` and itself."""
    return [*(key[:end] for end, character in enumerate(key) if character == "."), key]


def paired(pattern: str, patterns: Terms, ours: Names, theirs: Names) -> list[Entry]:
    """The names that an entry stands for; none unless both sides have equally many."""
    names = ours.matching(pattern)
    columns = [theirs.sources(term.name) if term.name else names for term in patterns]
    if any(len(column) != len(names) for column in columns):
        return []
    return [
        (name, tuple(map(KeyTerm.renamed, patterns, row)))
        for name, *row in zip(names, *columns, strict=True)
    ]


def taken_pairs(pattern: str, patterns: Terms, ours: Names, theirs: Names) -> list[Entry]:
    """The pairs that an entry stands for. Its names are then taken, even if they didn't pair."""
    pairs = paired(pattern, patterns, ours, theirs)
    ours.take(ours.matching(pattern))
    for term in patterns:
        theirs.take(theirs.matching(term.name) if term.name and not term.elements else ())
    return pairs


def transposed(array: np.ndarray, shape: Shape) -> np.ndarray | None:
    """What `^T` makes of a source's tensor for a weight of this shape, if it can be that."""
    rows = next((size for size in shape if size > 1), 1)
    return None if array.size % rows else array.reshape(-1, rows).T


def joined(terms: Sequence[KeyTerm], given: Tensors, shape: Shape) -> Tensor:
    """The weight of this shape that the terms make of the `given` tensors."""

    def count(term: KeyTerm) -> int:
        whole = prod(given[term.name].shape) if term.name else prod(shape)
        return len(range(whole)[slice(*term.elements or (None,))])

    def values(term: KeyTerm) -> np.ndarray:
        if term.name is None:
            return np.zeros(count(term), np.float32)
        array = given[term.name].read()
        if term.is_transposed:
            turned = transposed(array, shape)
            if turned is None:
                raise WeightsError(f"`{term.name}` can't be transposed into a {show(shape)} weight")
            array = turned
        return array.reshape(-1)[slice(*term.elements or (None,))]

    if sum(map(count, terms)) != prod(shape):  # Its own shape then shows in the report.
        return given.get(terms[0].name or "") or Tensor.of(np.zeros(0))
    return Tensor(shape, lambda: np.concatenate(list(map(values, terms))).reshape(shape))
