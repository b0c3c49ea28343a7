"""Inputs that have the batch as their second axis, as recurrent layers' states do."""

from collections.abc import Iterable, Mapping


def batch_second_choices(ranks: Mapping[str, int]) -> list[tuple[str, ...]]:
    """Which inputs may have the batch second, the likeliest first. `ranks` count the batch.

    That is none, all but the first, all, or one of the later ones. Each needs three axes.
    """
    able = tuple(name for name, rank in ranks.items() if rank > 2)
    later = tuple(name for name in able if name != next(iter(ranks)))
    return [*dict.fromkeys([(), later, able, *((name,) for name in later)])] if later else [()]


def batch_second_notes(names: Iterable[str]) -> list[str]:
    return [
        f"the source takes `{name}` with the batch as axis 1; in the spec the batch comes first"
        for name in names
    ]
