"""What an unknown word was meant to be: a spelling, or another framework's name for it."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from os.path import commonprefix

from archspec.diagnostics.record import Basis, Edit, Fix
from archspec.diagnostics.source import Span
from archspec.frontend.vocabulary import FIELDS, NEAR, SYNONYMS

_MOST_COMPARED = 2_000

_SHORTEST_MISSPELLING = 6


@lru_cache(maxsize=4096)
def plain(word: str) -> str:
    """`nn.MaxPooling2D` and `max_pool` are both `maxpool`."""
    word = re.sub(r"^.*\.|[_\- ]|[123]d(?=$|_?transpose)", "", word[:200].lower())
    return word.replace("pooling", "pool").replace("average", "avg").replace("alization", "")


def our_field(name: str, known: Collection[str]) -> str | None:
    """The known field for which this is another framework's name."""
    return _synonym(name, known, FIELDS)


def _synonym(word: str, known: Collection[str], table: Mapping[str, str]) -> str | None:
    word = plain(word)
    return next((k for k, v in table.items() if k in known and word in map(plain, v.split())), None)


def closest(word: str, known: Collection[str]) -> str | None:
    """The known word that was most likely meant."""
    return _best(word, known)[0]


def _best(word: str, known: Collection[str]) -> tuple[str | None, Basis]:
    """The known word that was most likely meant, and why."""
    from difflib import get_close_matches  # A sound spec is spared the import.

    word, names = word[:60], list(known)[-_MOST_COMPARED:]
    by_plain = {plain(name): name for name in names}
    if name := by_plain.get(plain(word)):
        alike = [each for each in names if letters(each) == letters(word)]
        return (alike[0], "spelling") if len(alike) == 1 else (name, "guess")
    if name := _synonym(word, known, SYNONYMS):
        return name, "spelling"
    if name := our_field(word, known) or _synonym(word, known, NEAR):
        return name, "guess"
    if len(mistyped := [name for name in names if _is_slip(word.lower(), name.lower())]) == 1:
        return mistyped[0], "spelling"
    swapped = [each for each in by_plain if sorted(each) == sorted(plain(word))]
    matches = swapped or get_close_matches(plain(word), by_plain, 1, 0.65)
    return by_plain[matches[0]] if matches else None, "guess"


def letters(word: str) -> str:
    """`Leaky_ReLU` and `leakyrelu` are both `leakyrelu`."""
    return re.sub(r"[_\- ]", "", word.lower())


def _is_slip(typed: str, meant: str) -> bool:
    """Whether one slip of the hand makes `typed` of `meant`, and hardly another real word.

    Two letters may have changed places. In a long word one may be missing, extra or wrong, though
    not a digit or a suffix, by which names differ on purpose. `glu` is no slip for `gelu`.
    """
    if abs(len(typed) - len(meant)) > 1:
        return False
    start = len(commonprefix([typed, meant]))  # noqa: RUF071 (these are words, not paths)
    end = len(commonprefix([typed[start:][::-1], meant[start:][::-1]]))  # noqa: RUF071
    ours, theirs = typed[start : len(typed) - end], meant[start : len(meant) - end]
    if not (ours + theirs).isalpha():
        return False
    if len(ours) == 2:
        return ours == theirs[::-1]
    is_suffix = not end and (typed[start - 1 : start] == "_" or len(ours) == len(theirs))
    is_long = max(len(typed), len(meant)) >= _SHORTEST_MISSPELLING
    return is_long and start > 0 and len(ours) <= 1 and len(theirs) <= 1 and not is_suffix


def respell(
    word: str, known: Collection[str], span: Span, prefix: str = ""
) -> tuple[str, list[Fix]]:
    """The end of a message about an unknown word at `span`, and the fix if there is a guess."""
    guess, basis = _best(word, known)
    if guess is None:
        listed = ", ".join(f"`{prefix}{name}`" for name in known)
        return (f"; the choices are {listed}" if 0 < len(known) <= 30 else ""), []
    pattern = re.escape(prefix + word) + r"(?!\w)"
    edits = tuple(
        Edit(span.start + found.start(), span.start + found.end(), prefix + guess)
        for found in re.finditer(pattern, span.text)
    )
    fixes = [Fix(f"write `{prefix}{guess}`", edits, basis)] if edits else []
    return f"; did you mean `{prefix}{guess}`?", fixes


def add_dollars(span: Span, params: Collection[str]) -> list[Fix]:
    """The fix for params written without their `$`."""
    words = [w for w in re.finditer(r"(?<![$\w])[A-Za-z]\w*", span.text) if w[0] in params]
    edits = tuple(Edit(span.start + word.start(), span.start + word.start(), "$") for word in words)
    return [Fix(f"write `${words[0][0]}`", edits, "spelling")] if words else []
