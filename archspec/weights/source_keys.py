"""The `source_keys` of an imported spec: which of its source's tensors are which of its own.

    source_keys:
      conv_stem: conv1                          # and so conv_stem.weight is conv1.weight
      blocks.*.*.conv_dw: stage*.*.conv2        # `*` is a number; the two sides pair in order
      blocks.*.q + blocks.*.kv: layer*.qkv      # laid end to end
      head.kernel^T: fc.weight                  # transposed
      packed.weight[0:64]: q.weight             # these elements
      aux_head: unused

An entry takes only names that no earlier one took, so exceptions come first.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from archspec.ops.shapes import Shape
from archspec.weights.tensors import Tensor, Tensors

UNUSED = "unused"
_MOST_STARS = 5
_ZEROS = "zeros"
_TERM = re.compile(r"(.*?)(\^T)?(?:\[(\d{1,12}):(\d{1,12})\])?")
_NUMBER = re.compile(r"\d+")


class Term(NamedTuple):
    """A source's tensor, or a layer of them, or a pattern of either. Without a name it is zeros."""

    name: str | None
    is_transposed: bool = False
    elements: tuple[int, int] | None = None

    @staticmethod
    def parse(text: str) -> "Term":
        name, transposed, start, stop = _TERM.fullmatch(text.strip()).groups()  # type: ignore[union-attr]
        elements = (int(start), int(stop)) if start else None
        return Term(None if name == _ZEROS and elements else name, bool(transposed), elements)

    def __str__(self) -> str:
        elements = "[{}:{}]".format(*self.elements) if self.elements else ""
        return (self.name or _ZEROS) + "^T" * self.is_transposed + elements

    def renamed(self, name: str | None) -> "Term":
        return self._replace(name=self.name and name)


Terms = tuple[Term, ...]
_Entry = tuple[str, Terms]
"""A name or a pattern of the spec's, and what it is made of."""


def written(
    origins: Mapping[str, Terms], ours: Collection[str], theirs: Collection[str]
) -> dict[str, str]:
    """The section for a spec with the keys `ours`; those in `origins` come from `theirs`."""
    entries = _by_layer(origins, ours)
    families, names = _families(entries), (_Names(ours), _Names(theirs))
    section = {}
    while entries:
        our_pattern, patterns = _next_entry(entries, families, *names)
        section.setdefault(" + ".join(map(str, patterns)), our_pattern)
        for our_name, _ in _paired(our_pattern, patterns, *names):
            names[0].take([our_name])
            names[1].take(term.name for term in entries.pop(our_name) if not term.elements)
        entries.pop(our_pattern, None)  # Its source is taken, as when two layers have one.
    used = {term.name for terms in origins.values() for term in terms if term.name}
    return section | dict.fromkeys(_unused_patterns(theirs, used), UNUSED)


def translated(section: Mapping[str, str], given: Tensors, shapes: Mapping[str, Shape]) -> Tensors:
    """A source's tensors under the keys of the spec, whose weights have these `shapes`.

    Those of which the section says nothing keep their names.
    """
    ours, theirs = _Names(shapes), _Names(given)
    result: dict[str, Tensor] = {}
    used = set[str]()
    for source, pattern in section.items():
        patterns = tuple(map(Term.parse, source.split(" + ")))
        if pattern == UNUSED:
            used.update(key for name in theirs.matching(source) for key in theirs.keys_of(name))
            continue
        for name, terms in _paired(pattern, patterns, ours, theirs):
            ours.take([name])
            theirs.take(term.name for term in terms if not term.elements)
            for key in ours.keys_of(name):
                own = [term.renamed(f"{term.name}{key[len(name) :]}") for term in terms]
                if all(term.name in given for term in own if term.name):
                    result[key] = _joined(own, given, shapes[key])
                    used.update(term.name for term in own if term.name)
    return {key: given[key] for key in given if key not in used} | result


class _Names:
    """Keys, and the paths above them, that haven't been taken yet."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys: dict[str, list[str]] = {}
        for key in keys:
            for path in _paths(key):
                self._keys.setdefault(path, []).append(key)
        self._taken = set[str | None]()
        self._all_matching = cache(self._search)

    def matching(self, pattern: str) -> list[str]:
        return [name for name in self._all_matching(pattern) if name not in self._taken]

    def keys_of(self, name: str) -> list[str]:
        return self._keys[name]

    def take(self, names: Iterable[str | None]) -> None:
        self._taken.update(names)

    def _search(self, pattern: str) -> list[str]:
        if "*" not in pattern:
            return [pattern] * (pattern in self._keys)
        found = filter(re.compile(_expression(pattern)).fullmatch, self._keys)
        return sorted(found, key=lambda name: [*map(int, _NUMBER.findall(name))])


def prefixes_in(section: Mapping[str, str], keys: Iterable[str]) -> list[str]:
    """The prefixes under which the section's longest name appears, the shortest first."""
    terms = (Term.parse(each.split(" + ")[0]) for each in section if section[each] != UNUSED)
    name = max((term.name or "" for term in terms), key=len, default="")
    whole_parts = re.compile(rf"(?<![^.]){_expression(name)}(?![^.])")
    return sorted({key[: at.start()] for key in keys for at in whole_parts.finditer(key)}, key=len)


def _expression(pattern: str) -> str:
    return r"\d++".join(map(re.escape, pattern.split("*")))


def _paths(key: str) -> list[str]:
    """`a.b.c` gives `a`, `a.b` and itself."""
    return [*(key[:end] for end, character in enumerate(key) if character == "."), key]


def _paired(pattern: str, patterns: Terms, ours: _Names, theirs: _Names) -> list[tuple[str, Terms]]:
    """The names that an entry stands for; none unless both sides have equally many."""
    names = ours.matching(pattern)
    columns = [theirs.matching(term.name) if term.name else names for term in patterns]
    if any(len(column) != len(names) for column in columns):
        return []
    return [
        (name, tuple(map(Term.renamed, patterns, row)))
        for name, *row in zip(names, *columns, strict=True)
    ]


def _by_layer(origins: Mapping[str, Terms], ours: Collection[str]) -> dict[str, Terms]:
    """One entry for all tensors of a layer, where they keep their own names."""

    def above(key: str) -> Terms | None:
        ending = "." + key.rpartition(".")[2]
        terms = origins.get(key, ())
        if terms and all(t.name and t.name.endswith(ending) and not t.elements for t in terms):
            return tuple(term.renamed(str(term.name).removesuffix(ending)) for term in terms)
        return None

    names, entries = _Names(ours), {}
    for key, terms in origins.items():
        layer = key.rpartition(".")[0]
        shared = {above(each) for each in names.keys_of(layer) if each in origins}
        entries |= {layer: whole} if len(shared) == 1 and (whole := shared.pop()) else {key: terms}
    return entries


def _families(entries: Mapping[str, Terms]) -> dict[_Entry, set[str]]:
    """For each entry with `*`s that could stand for several of these, which."""
    families: dict[_Entry, set[str]] = {}
    for name, terms in entries.items():
        for ours, theirs in product(range(1, _MOST_STARS + 1), repeat=2):
            general = tuple(term.renamed(_starred(term.name or "", theirs)) for term in terms)
            families.setdefault((_starred(name, ours), general), set()).add(name)
    return {entry: names for entry, names in families.items() if len(names) > 1}


def _next_entry(
    entries: Mapping[str, Terms], families: Mapping[_Entry, set[str]], ours: _Names, theirs: _Names
) -> _Entry:
    """The pattern that says the most, or else an exception that stands in its way."""
    best, merit = next(iter(entries.items())), 0.0
    by_source = {terms[0].name: name for name, terms in entries.items()}
    for (pattern, patterns), names in families.items():
        members = {name: entries[name] for name in names if name in entries}
        if len(members) <= max(merit, 1):
            continue
        matched = [
            *ours.matching(pattern),
            *map(by_source.get, theirs.matching(patterns[0].name or "")),
        ]
        exceptions = [name for name in dict.fromkeys(matched) if name not in members]
        share = len(members) / (1 + len(exceptions))
        if not exceptions and dict(_paired(pattern, patterns, ours, theirs)) == members:
            best, merit = (pattern, patterns), share
        elif exceptions and share > merit and all(name in entries for name in exceptions):
            best, merit = (str(exceptions[0]), entries[str(exceptions[0])]), share
    return best


def _starred(name: str, count: int = 0) -> str:
    """With `*` for the first `count` numbers, or for all."""
    return _NUMBER.sub("*", name, count)


def _unused_patterns(keys: Collection[str], used: Collection[str]) -> list[str]:
    """The shortest paths under which nothing is used."""
    needed = {path for key in used for path in _paths(key)}
    idle = (key for key in keys if key not in used and not key.endswith("num_batches_tracked"))
    paths = [next(path for path in _paths(key) if path not in needed) for key in idle]
    general = {_starred(path) for path in needed}
    return list(dict.fromkeys(x if _starred(x) in general else _starred(x) for x in paths))


def _joined(terms: Sequence[Term], given: Tensors, shape: Shape) -> Tensor:
    def count(term: Term) -> int:
        whole = prod(given[term.name].shape) if term.name else prod(shape)
        return len(range(whole)[slice(*term.elements or (None,))])

    def values(term: Term) -> np.ndarray:
        if term.name is None:
            return np.zeros(count(term), np.float32)
        array = given[term.name].read()
        if term.is_transposed:
            array = array.reshape(-1, next((size for size in shape if size > 1), 1)).T
        return array.reshape(-1)[slice(*term.elements or (None,))]

    if sum(map(count, terms)) != prod(shape):  # Its own shape then shows in the report.
        return given.get(terms[0].name or "") or Tensor.of(np.zeros(0))
    return Tensor(shape, lambda: np.concatenate(list(map(values, terms))).reshape(shape))
