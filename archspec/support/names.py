"""Unique names: the one allocator for layers, Python identifiers, ONNX values and files.

    names = UniqueNames()
    names.numbered("conv")      conv1, then conv2, ...
    names.unique("head")        head, then head2, head3, ...

Layers' names are `state_dict` keys, so the rule never changes: a number is the lowest that is free.
"""

from collections.abc import Container, Iterable, Iterator


class UniqueNames:
    """The names that are taken in one namespace, and a supply of new ones.

    `reserved` names are never given out, though they can be taken with `add`. With `ignore_case`,
    names that differ only in case clash, as they do in many file systems.
    """

    def __init__(
        self, taken: Iterable[str] = (), *, reserved: Container[str] = (), ignore_case: bool = False
    ) -> None:
        self._reserved = reserved
        self._ignore_case = ignore_case
        self._taken = set(map(self._key, taken))
        # Names are never released, so a search resumes where the last one ended: linear time.
        self._resume_at: dict[tuple[str, int, str], int] = {}

    def __contains__(self, name: str) -> bool:
        return self._key(name) in self._taken

    def __iter__(self) -> Iterator[str]:
        return iter(self._taken)

    def __len__(self) -> int:
        return len(self._taken)

    def add(self, name: str) -> None:
        """Take this very name, whether or not it is free."""
        self._taken.add(self._key(name))

    def is_free(self, name: str) -> bool:
        return name not in self and name not in self._reserved

    def unique(
        self, *candidates: str, separator: str | None = None, start: int = 2, suffix: str = ""
    ) -> str:
        """Take the first candidate that is free, or else the last one `numbered`."""
        for candidate in candidates:
            name = candidate + suffix
            if self.is_free(name):
                self.add(name)
                return name
        return self.numbered(candidates[-1], separator=separator, start=start, suffix=suffix)

    def numbered(
        self, stem: str, *, separator: str | None = None, start: int = 1, suffix: str = ""
    ) -> str:
        """Take the name that `next_numbered` gives."""
        name = self.next_numbered(stem, separator=separator, start=start, suffix=suffix)
        self.add(name)
        return name

    def next_numbered(
        self, stem: str, *, separator: str | None = None, start: int = 1, suffix: str = ""
    ) -> str:
        """Stem, separator, the lowest free number from `start` on, and suffix. It stays free.

        By default only a stem that ends in a digit gets a separator: `conv1`, but `relu6_1`.
        """
        if separator is None:
            separator = "_" if stem[-1:].isdigit() else ""
        prefix = stem + separator
        series = self._key(prefix), start, self._key(suffix)
        number = self._resume_at.get(series, start)
        while not self.is_free(f"{prefix}{number}{suffix}"):
            number += 1
        self._resume_at[series] = number
        return f"{prefix}{number}{suffix}"

    def _key(self, name: str) -> str:
        return name.casefold() if self._ignore_case else name
