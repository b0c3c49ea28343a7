"""Large numbers as people read and write them."""

import re

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9, "t": 10**12}


def parsed_count(text: str) -> int | None:
    """The number in a text such as `600M`, `4.1G` or `25,000`."""
    found = re.fullmatch(
        r"(\d{1,30}\.?\d*(?:e\d{1,2})?) ?([kmgbt]?)", re.sub("[,_]", "", text.lower())
    )
    return round(float(found[1]) * _MULTIPLES[found[2]]) if found else None


def short(
    count: float, units: tuple[str, ...] = ("", "K", "M", "G", "T", "P"), gap: str = ""
) -> str:
    """Three figures, as in `25.6M`."""
    for unit in units:
        if abs(count) < 999.5 or unit == units[-1]:
            return f"{count:.3g}{gap}{unit}"
        count /= 1000
    raise AssertionError


def size_in_bytes(count: int) -> str:
    return short(count, ("B", "kB", "MB", "GB", "TB", "PB"), " ")
