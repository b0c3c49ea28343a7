"""Summing up, in few entries, where each of an imported spec's tensors came from.

    origins:  stage1.conv.weight ← blocks.0.conv.weight    stage1.conv.bias ← blocks.0.conv.bias
              stage2.conv.weight ← blocks.1.conv.weight    fc.weight ← fc.weight    ...
    section:  {blocks.*: stage*}

Entries are lifted from tensors to the scopes above them, gathered into patterns, and dropped where
they only say that a name stays. The section is read back before it is given out.
"""

from collections.abc import Collection, Mapping
from itertools import product

from archspec.weights.source_keys import (
    NUMBER,
    UNUSED,
    Entry,
    KeyTerm,
    Names,
    Terms,
    paired,
    paths_to,
    read,
    taken_pairs,
)

_MOST_STARS = 5


def section_for(
    origins: Mapping[str, Terms], ours: Collection[str], theirs: Collection[str]
) -> dict[str, str]:
    """The `source_keys` section of a spec with the keys `ours`, whose source has the keys `theirs`.

    `origins` says which of the source's tensors make up each of the spec's.
    """

    def is_right(section: Mapping[str, str]) -> bool:
        said = read(section, ours, theirs).origins
        used = {term.name for terms in said.values() for term in terms}
        staying = {key: (KeyTerm(key),) for key in origins if key not in used}
        return all(origins.get(key) == terms for key, terms in said.items()) and all(
            (staying | said).get(key) == terms for key, terms in origins.items()
        )

    section = _gathered(_lifted(origins, ours, theirs), ours, theirs)
    if not is_right(section):
        section = {_text(terms): key for key, terms in origins.items()}
    for source in [source for source in reversed(section) if source == section[source]]:
        shorter = {each: key for each, key in section.items() if each != source}
        if shorter and is_right(shorter):
            section = shorter
    used = {term.name for terms in origins.values() for term in terms if term.name}
    return section | dict.fromkeys(_unused_patterns(theirs, used), UNUSED)


def _text(terms: Terms) -> str:
    return " + ".join(map(str, terms))


def _lifted(
    origins: Mapping[str, Terms], ours: Collection[str], theirs: Collection[str]
) -> dict[str, Terms]:
    """Each tensor's entry as one for the highest scopes for which that says nothing wrong."""
    names, entries, sources = Names(ours), dict[str, Terms](), set[Terms]()

    def misleads(scope: str, terms: Terms) -> bool:
        for key in names.keys_of(scope):
            implied = tuple(term.renamed(f"{term.name}{key[len(scope) :]}") for term in terms)
            if all(term.name in theirs for term in implied) and origins.get(key) != implied:
                return True
        return False

    for key, terms in origins.items():
        for scope in paths_to(key):
            ending = key[len(scope) :]
            above = tuple(term.renamed(str(term.name).removesuffix(ending)) for term in terms)
            if ending and not all(
                x.name and x.name.endswith(ending) and not x.elements for x in terms
            ):
                continue
            if entries.get(scope) == above:
                break
            if not (ending and (scope in entries or above in sources or misleads(scope, above))):
                entries[scope] = above
                sources.add(above)
                break
    return entries


def _gathered(
    entries: dict[str, Terms], our_keys: Collection[str], their_keys: Collection[str]
) -> dict[str, str]:
    """The entries as a section, with `*` patterns wherever one can stand for several."""
    families, ours, theirs = _families(entries), Names(our_keys), Names(their_keys)
    section: dict[str, str] = {}
    while entries:
        pattern, patterns = _next_entry(entries, families, ours, theirs)
        section.setdefault(_text(patterns), pattern)
        for name in pattern, *dict(taken_pairs(pattern, patterns, ours, theirs)):
            entries.pop(name, None)
    return section


def _families(entries: Mapping[str, Terms]) -> dict[Entry, set[str]]:
    """For each entry with `*`s that could stand for several of these, which."""
    families: dict[Entry, set[str]] = {}
    for name, terms in entries.items():
        for ours, theirs in product(range(1, _MOST_STARS + 1), repeat=2):
            general = tuple(term.renamed(_starred(term.name or "", theirs)) for term in terms)
            families.setdefault((_starred(name, ours), general), set()).add(name)
    return {entry: names for entry, names in families.items() if len(names) > 1}


def _next_entry(
    entries: Mapping[str, Terms], families: Mapping[Entry, set[str]], ours: Names, theirs: Names
) -> Entry:
    """The pattern that says the most, or else an exception that stands in its way."""
    best, merit = next(iter(entries.items())), 0.0
    by_source = {terms[0].name: name for name, terms in entries.items()}
    for (pattern, patterns), names in families.items():
        members = {name: entries[name] for name in names if name in entries}
        if len(members) <= max(merit, 1):
            continue
        sources = theirs.matching(patterns[0].name or "")
        matched = [*ours.matching(pattern), *(by_source.get(name, "") for name in sources)]
        exceptions = [name for name in dict.fromkeys(matched) if name not in members]
        share = len(members) / (1 + len(exceptions))
        if not exceptions and dict(paired(pattern, patterns, ours, theirs)) == members:
            best, merit = (pattern, patterns), share
        elif exceptions and share > merit and all(name in entries for name in exceptions):
            best, merit = (exceptions[0], entries[exceptions[0]]), share
    return best


def _starred(name: str, count: int = 0) -> str:
    """With `*` for the first `count` numbers, or for all."""
    return NUMBER.sub("*", name, count)


def _unused_patterns(keys: Collection[str], used: Collection[str]) -> list[str]:
    """The shortest paths under which nothing is used."""
    needed = {path for key in used for path in paths_to(key)}
    idle = (key for key in keys if key not in used and not key.endswith("num_batches_tracked"))
    paths = [next(path for path in paths_to(key) if path not in needed) for key in idle]
    general = set(map(_starred, needed))
    return list(dict.fromkeys(x if _starred(x) in general else _starred(x) for x in paths))
